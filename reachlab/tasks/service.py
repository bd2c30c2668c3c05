"""Submit calls as tasks, and complete each one in any process that has its tool."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from reachlab.core.backoff import iter_poll_intervals
from reachlab.core.errors import InputError, StoreError
from reachlab.core.poller import Poller
from reachlab.core.result import Result, Status
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.gateway.background_calls import BackgroundCall, LoggedCall
from reachlab.gateway.call import Call, CallError, validate_call_names
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.registry import ToolRegistry
from reachlab.notifications.dispatcher import NotificationDispatcher
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.tasks import Task, TaskStore
from reachlab.tasks import recovery
from reachlab.tasks.local_runner import LocalTaskRunner
from reachlab.tasks.state import TaskStateTracker

STRANDED_TIMEOUT_SECONDS = 2
"""How long `wait_for_task` waits for another process to adopt a task that cannot run in this one."""


class TaskCoordinator:
    """Submits, awaits and cancels tasks, and adopts those whose process has exited."""

    def __init__(
        self,
        db: Database,
        gateway: Gateway,
        registry: ToolRegistry,
        approvals: ApprovalService,
        dispatcher: NotificationDispatcher,
    ) -> None:
        self.adopts_orphans = True
        """Whether this process adopts tasks whose process has exited. False if it is about to exit itself."""
        self._db, self._gateway, self._approvals, self._dispatcher = db, gateway, approvals, dispatcher
        self._store, self._calls = TaskStore(db), CallStore(db)
        self._state = TaskStateTracker(db, gateway, dispatcher)
        self._local_runner = LocalTaskRunner(db, self._handle_job_end)
        self.drain_tasks = self._local_runner.drain_tasks
        self._poller = Poller("reachlab tasks", self._poll_once, at_exit=self.drain_tasks)
        approvals.run_as_task = self._run_approved_call
        registry.on_added.append(self._handle_tools_added)

    def submit_task(self, call: Call) -> Task:
        """Check a call, store it as a task, and start it. If a check fails, the task is `FAILED`."""
        task_id = f"k{os.urandom(8).hex()}"

        def store_task(logged_call: LoggedCall) -> None:
            nonlocal task_id
            if logged_call.is_repeat and (existing_task := self._store.find_by_call(logged_call.id)):
                task_id = existing_task.id
                return
            seconds = estimate if logged_call.is_admitted else None
            self._store.add_task(
                task_id, logged_call.id, call.agent, logged_call.tool, call.by_model, seconds
            )
            if logged_call.is_repeat:  # The request id belongs to a direct call, which may have started.
                self._store.record_start(task_id, repeatable=False)

        validate_call_names(call)
        registered_tool = self._gateway.find_tool(call.tool, call.version)
        estimate = self._store.estimate_duration(registered_tool.tool.name) if registered_tool else None
        call = replace(call, request_id=call.request_id or task_id)
        if background_call := self._gateway.background_calls.submit_call(call, store_task):
            self._start_task(task_id, background_call)
        return self.get_task(task_id)

    def find_task(self, task_id: str, agent: str | None = None) -> Task | None:
        """Return the task's current state, or `None` if it does not exist or does not belong to `agent`."""
        task = self._store.get_task(task_id) if isinstance(task_id, str) and task_id.isascii() else None
        return self._refresh_task(task) if task and agent in (None, task.agent) else None

    def get_task(self, task_id: str, agent: str | None = None) -> Task:
        """Like `find_task`, but an unknown `task_id` raises `InputError`."""
        if task := self.find_task(task_id, agent):
            return task
        latest_ids = ", ".join(recent_task.id for recent_task in self._store.list_recent(agent, 5)) or "none"
        raise InputError(f"no task has the id {ascii(task_id)[:80]}. The latest: {latest_ids}.")

    def find_by_request_id(self, agent: str, request_id: str) -> Task | None:
        """The task that an agent submitted under a request id."""
        first_call = self._calls.find_request(agent, request_id)
        task = self._store.find_by_call(first_call[0]) if first_call else None
        return task and self._refresh_task(task)

    def list_recent_tasks(self, agent: str | None = None, limit: int = 100) -> list[Task]:
        """List the tasks of `agent`, or of all agents if it is `None`, newest first."""
        return [self._refresh_task(task) for task in self._store.list_recent(agent, limit)]

    def get_result(self, task: Task) -> Result:
        """The result of a task's call, which is `pending` until the task ends."""
        result = self._gateway.read_result(task.call)
        if task.status in ("PENDING", "CANCELLED"):
            status: Status = "error" if task.done else "pending"
            message = task.summary or f"Task {task.id} has not ended yet."
            return Result(
                status, task.tool, result.arguments, error=message, ticket=task.ticket, id=task.call
            )
        return result

    async def wait_for_task(self, task_id: str, timeout: float | None = None) -> Task:
        """Wait until the task ends, `timeout` seconds pass, or no process can run the task."""
        start_time = last_runnable_time = time.monotonic()
        poll_intervals = iter_poll_intervals()
        while not (task := self.get_task(task_id)).done:
            now = time.monotonic()
            last_runnable_time = last_runnable_time if task.phase == "stranded" else now
            if now - last_runnable_time > STRANDED_TIMEOUT_SECONDS or (
                timeout is not None and now - start_time >= timeout
            ):
                break
            if not self.adopts_orphans:
                self._recover_task(task)
            await asyncio.sleep(next(poll_intervals))
        return task

    def cancel_task(self, task_id: str, by: str | None = None) -> Task:
        """Cancel a task in any process. A task that has ended is unchanged."""
        self.get_task(task_id)
        with self._db.transaction(durable=True):
            task = self._store.get_task(task_id)
            if task and not task.done and task.call_status in ("pending", "running"):
                timing_note = (
                    "while it ran, so it may have taken effect" if task.started_at else "before it started"
                )
                summary = f"The task was cancelled {timing_note}."
                self._state.end_task(task, "CANCELLED", summary)
                if task.call_status == "pending" and task.ticket:
                    self._approvals.record_decision(task.ticket, False, by, "its task was cancelled.")
                elif self._state.is_orphaned(task):
                    self._state.close_call(task, CallError("error", "cancelled", summary))
        self._local_runner.interrupt_task(task_id)
        self._dispatcher.send_due_deliveries()
        return self.get_task(task_id)

    def cancel_run_tasks(self, run_id: str) -> None:
        """Cancel the tasks that a run submitted."""
        for task in self._store.list_pending_by_run(run_id):
            self.cancel_task(task.id)

    def list_adoptable_tasks(self) -> list[Task]:
        """List the tasks whose process has exited, and whose tool is loaded in this one."""
        return [
            task
            for task in self._store.list_pending()
            if self._state.is_orphaned(task) and self._state.find_executable_tool(task)
        ]

    @property
    def is_busy(self) -> bool:
        """Whether this process is running a task, or could adopt one."""
        return bool(self.list_adoptable_tasks() or self._local_runner.active_jobs)

    def start_watching(self) -> Callable[[], None]:
        """Poll for other processes' tasks and messages, until the returned callback is called."""
        self.adopts_orphans = True
        release_callbacks = [self._poller.keep_alive(), self._dispatcher.poller.keep_alive()]

        def stop_watching() -> None:
            for release in release_callbacks:
                release()

        return stop_watching

    def close(self) -> None:
        """Stop adopting tasks, and wait for the started ones."""
        self._approvals.run_as_task = None
        self._poller.close()
        self.drain_tasks()

    def _start_task(self, task_id: str, call: BackgroundCall) -> None:
        self._local_runner.start_task(task_id, call)
        self._poller.request_poll()

    def _run_approved_call(self, call: BackgroundCall) -> bool:
        """If the approved call belongs to a task, start that task. Return whether it does."""
        if task := self._store.find_by_call(call.id):
            self._start_task(task.id, call)
        return task is not None

    def _handle_tools_added(self) -> None:
        if self._store.list_pending():
            self._poller.request_poll()

    def _handle_job_end(self, task_id: str) -> None:
        with suppress(StoreError):  # The next poll finalizes the task.
            self.find_task(task_id)

    def _poll_once(self) -> bool:
        running_ids = set(self._local_runner.active_jobs)
        pending = self._store.list_pending()
        for task_id in running_ids - {task.id for task in pending}:
            self._local_runner.interrupt_task(task_id)
        for task in pending:
            if task.id not in running_ids and not self._refresh_task(task).done and self.adopts_orphans:
                self._recover_task(task)
        return bool(pending or self._local_runner.active_jobs)

    def _refresh_task(self, task: Task) -> Task:
        """Finalize `task` if its call has ended. Otherwise set its `phase` and `summary`."""
        if task.done:
            return task
        is_orphaned = self._state.is_orphaned(task)
        if task.call_status not in ("pending", "running") or (
            is_orphaned and recovery.find_unrecoverable_error(task)
        ):
            task = self._state.finalize_task(task)
            if task.done:
                return task
        self._poller.request_poll()
        return self._state.add_phase(task, is_orphaned)

    def _recover_task(self, stale_task: Task) -> None:
        if not (
            self._state.is_orphaned(stale_task)
            and (registered_tool := self._state.find_executable_tool(stale_task))
        ):
            return
        with self._db.transaction():
            task = self._store.get_task(stale_task.id)
            if (
                task is None
                or task.done
                or not self._state.is_orphaned(task)
                or recovery.find_unrecoverable_error(task)
            ):
                return
            try:
                call = recovery.restore_call(task, registered_tool, self._gateway, self._calls)
            except CallError as error:
                self._state.close_call(task, error)
                return
            self._store.record_restart(task.id)
        self._start_task(task.id, call)
