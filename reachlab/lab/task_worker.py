"""Let a short-lived process leave a lab's background tasks to a worker process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from reachlab.lab import Lab
from reachlab.tasks.handle import TaskHandle

_POLL_SECONDS = 0.2
_MAX_RETRY_WAIT_SECONDS = 120
"""A worker waits for a webhook retry only if it is due within this time."""


def disable_task_adoption(lab: Lab) -> None:
    """Stop `lab` from executing the pending tasks of processes that have exited."""
    lab._tasks.adopts_orphans = False


def has_adoptable_tasks(lab: Lab) -> bool:
    """Return whether there are pending tasks whose process has exited and whose tools are loaded."""
    return bool(lab._tasks.list_adoptable_tasks())


@contextmanager
def watch_tasks(lab: Lab) -> Iterator[None]:
    """Adopt and execute pending tasks while the block runs."""
    stop_watching = lab._tasks.start_watching()
    try:
        yield
    finally:
        stop_watching()


def wait_until_idle(lab: Lab, task: TaskHandle | None) -> None:
    """Block until `task` and the lab's running tasks have ended, and no webhook retry is due soon."""
    while (
        (task and not task.done)
        or lab._tasks.is_busy
        or lab._dispatcher.is_due_within(_MAX_RETRY_WAIT_SECONDS)
    ):
        time.sleep(_POLL_SECONDS)
