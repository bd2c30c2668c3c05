"""Run this process's tasks on the background loop."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from reachlab.core.background_loop import is_on_background_loop, submit_coroutine
from reachlab.core.errors import StoreError
from reachlab.display.text import format_count
from reachlab.gateway.background_calls import BackgroundCall
from reachlab.gateway.call import CallError
from reachlab.store.database import Database
from reachlab.store.tasks import TaskStore

_SILENT_WAIT_SECONDS = 1


@dataclass
class _Job:
    call: BackgroundCall
    done_future: Future[None]
    asyncio_task: asyncio.Task[object] | None = None
    is_started: bool = False
    is_stopped: bool = False
    is_deferred: bool = False


class LocalTaskRunner:
    """Stores a task's start before its tool runs, so that recovery knows whether it may have taken effect."""

    def __init__(self, db: Database, on_end: Callable[[str], None]) -> None:
        self.active_jobs: dict[str, _Job] = {}
        self._db = db
        self._store = TaskStore(db)
        self._on_end = on_end

    def start_task(self, task_id: str, call: BackgroundCall) -> None:
        """Run a call whose start is logged, as the task `task_id`."""
        job = self.active_jobs[task_id] = _Job(call, Future())
        call.set_attempt_callback(partial(self._record_start, task_id, job))
        submit_coroutine(self._run_job(task_id, job))

    def interrupt_task(self, task_id: str) -> None:
        """Cancel the task `task_id`, if it runs in this process."""
        if job := self.active_jobs.get(task_id):
            submit_coroutine(_stop_job(job))

    def drain_tasks(self) -> None:
        """Wait for started tasks to finish, and defer queued ones to the next process."""
        if not self.active_jobs or is_on_background_loop():
            return
        jobs, logger = submit_coroutine(self._defer_queued_jobs()).result(), logging.getLogger("reachlab")
        if deferred_count := sum(job.is_deferred for job in jobs):
            logger.warning(
                "%s not started, and will run when the tool is next loaded.",
                format_count(deferred_count, "task has", "tasks have"),
            )
        if running := wait([job.done_future for job in jobs], _SILENT_WAIT_SECONDS).not_done:
            logger.warning(
                "Waiting for %s to finish. Interrupt to stop at once.", format_count(len(running), "task")
            )
            wait(running)

    async def _defer_queued_jobs(self) -> list[_Job]:
        jobs = list(self.active_jobs.values())
        for job in jobs:
            if job.asyncio_task and not (job.is_started or job.is_stopped):
                job.is_deferred = True
                job.call.defer_to_next_process()
                await _stop_job(job)
        return jobs

    async def _run_job(self, task_id: str, job: _Job) -> None:
        job.asyncio_task = asyncio.current_task()
        try:
            await job.call.execute()
        finally:
            try:
                self._on_end(task_id)
            finally:
                if self.active_jobs.get(task_id) is job:
                    del self.active_jobs[task_id]
                job.done_future.set_result(None)

    def _record_start(self, task_id: str, job: _Job, is_repeatable: bool) -> None:
        try:
            with self._db.transaction(durable=not is_repeatable):
                job.is_started = self._store.record_start(task_id, is_repeatable)
        except StoreError as error:
            message = f"The task's start could not be logged: {error.format_for_caller()}"
            raise CallError("unavailable", "log", message) from None
        if not job.is_started:
            raise CallError("error", "cancelled", "The task was cancelled.")


async def _stop_job(job: _Job) -> None:
    if job.asyncio_task and not job.is_stopped:  # A second cancellation would interrupt the tool's cleanup.
        job.is_stopped = True
        job.asyncio_task.cancel()
