"""The task handle that `lab.submit` returns."""

from collections.abc import Generator
from typing import Any, Self

from reachlab.core.background_loop import run_blocking
from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.errors import InputError
from reachlab.core.result import Result
from reachlab.store.tasks import Task
from reachlab.tasks.service import TaskCoordinator


@defer_interrupts_in_methods
class TaskHandle:
    """A task, reloaded on each access until it ends. `await task` is `task.wait()` for async code.

    It has `id`, `status`, `phase`, `done`, `summary`, `ticket`, `estimate_seconds` and `remaining_seconds`.
    """

    def __init__(self, tasks: TaskCoordinator, task: Task) -> None:
        self.id = task.id
        self._tasks = tasks
        self._cached_task = task

    @property
    def result(self) -> Result:
        """The call's result, as `lab.call` returns it. Its status is `pending` until the task ends."""
        return self._tasks.get_result(self._refresh_task()).require_value()

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the task ends, or for `timeout` seconds. An interrupt stops the wait, not the task."""
        return run_blocking(self.await_end(timeout))

    async def await_end(self, timeout: float | None = None) -> Self:
        """`wait`, for async code. With no timeout, a task that no process can run is an error."""
        if timeout is not None and not timeout >= 0:
            raise InputError(f"timeout must be 0 or more seconds, not {timeout}.")
        self._cached_task = await self._tasks.wait_for_task(self.id, timeout)
        if timeout is None and not self._cached_task.done:
            raise InputError(f"Task {self.id} cannot continue. {self._cached_task.summary}")
        return self

    def cancel(self) -> Self:
        """Cancel the task, unless it has ended."""
        self._cached_task = self._tasks.cancel_task(self.id)
        return self

    def to_dict(self) -> dict[str, Any]:
        """The task and its result as JSON values."""
        task = self._refresh_task()
        return task.to_dict() | {"result": self._tasks.get_result(task).to_dict()}

    def __await__(self) -> Generator[Any, None, Self]:
        return self.await_end().__await__()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Task, name):
            raise AttributeError(f"A task has no attribute {name!r}. The tool's result is in task.result.")
        return getattr(self._refresh_task(), name)

    def __repr__(self) -> str:
        task = self._refresh_task()
        return f"{task!r}\n{self._tasks.get_result(task)!r}" if task.status == "SUCCEEDED" else repr(task)

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html("tasks/task.html", lines=repr(self).split("\n", 1))

    def _refresh_task(self) -> Task:
        if not self._cached_task.done:
            self._cached_task = self._tasks.get_task(self.id)
        return self._cached_task
