"""Inspect the child processes that a test starts."""

from contextlib import suppress

import psutil

from tests.support.waiting import wait_until


def filter_running(processes):
    """Return the `processes` that are still running. A zombie counts as exited."""
    running_processes = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running_processes.add(process)
    return running_processes


def list_descendants(pid=None):
    return filter_running(psutil.Process(pid).children(recursive=True))


def wait_for_exit(processes):
    return wait_until(lambda: not filter_running(processes))
