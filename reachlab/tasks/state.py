"""Derive a task's state from its call's log row, which records its process and outcome."""

from dataclasses import replace

from reachlab.gateway.call import CallError
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.notifications import webhooks
from reachlab.notifications.dispatcher import NotificationDispatcher
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.tasks import Task, TaskStatus, TaskStore
from reachlab.tasks import recovery

_MAX_SUMMARY_CHARACTERS = 1000


class TaskStateTracker:
    """Reports the phase of a pending task, and stores the end of one whose call has ended."""

    def __init__(self, db: Database, gateway: Gateway, dispatcher: NotificationDispatcher) -> None:
        self._db, self._gateway, self._dispatcher = db, gateway, dispatcher
        self._approvals = gateway.approvals
        self._store, self._calls = TaskStore(db), CallStore(db)

    def find_executable_tool(self, task: Task) -> RegisteredTool | None:
        """Return the tool version of `task`, if this process can execute it."""
        registered_tool = self._gateway.find_tool(task.tool, task.version)
        return registered_tool if registered_tool and registered_tool.executor else None

    def is_orphaned(self, task: Task) -> bool:
        """Whether the call of `task` is logged as running, and no live process runs it."""
        is_alive = self._gateway.process_locks.is_alive
        return task.call_status == "running" and not (task.runner and is_alive(task.runner))

    def add_phase(self, task: Task, is_orphaned: bool) -> Task:
        """Return `task`, which has not ended, with its `phase` and `summary`."""
        if unlogged_result := self._gateway.find_unlogged_result(task.call):
            return replace(task, phase="stranded", summary=unlogged_result.note)
        stranded_message = (
            f"No process has adopted the task. It runs once {task.tool} is loaded in any process on this lab"
        )
        if (
            task.call_status == "pending"
            and (ticket := self._approvals.get_ticket(task.ticket or "")).state != "closed"
        ):
            self._approvals.request_poll()
            if ticket.state != "approved":
                return replace(
                    task, phase="approval", summary=f"It waits for a person to approve ticket {ticket.id}."
                )
            if self._approvals.find_exact_arguments(ticket) is None:
                message = "It is approved, but only the process that submitted it has its secret arguments."
                return replace(task, phase="stranded", summary=f"{message} If it exited, submit again.")
            if (
                not (registered_tool := self.find_executable_tool(task))
                or registered_tool.hash != ticket.hash
            ):
                return replace(
                    task, phase="stranded", summary=f"{stranded_message}, as it was when it was approved."
                )
        if is_orphaned and not self.find_executable_tool(task):
            return replace(task, phase="stranded", summary=f"{stranded_message}.")
        return replace(task, phase="running" if task.started_at and not is_orphaned else "queued")

    def finalize_task(self, stale_task: Task) -> Task:
        """End the task if its call has ended or cannot be recovered, and return its current row."""
        with self._db.transaction():
            task = self._store.get_task(stale_task.id) or stale_task
            if (
                not task.done
                and self.is_orphaned(task)
                and (error := recovery.find_unrecoverable_error(task))
            ):
                self.close_call(task, error)
                task = self._store.get_task(stale_task.id) or stale_task
            if task.call_status == "ok":
                self.end_task(task, "SUCCEEDED", None)
            elif task.call_status not in ("pending", "running"):
                message = task.call_error or "Its call has been pruned from the log."
                self.end_task(
                    task,
                    "FAILED",
                    self._gateway.redact_text(message, max_length=_MAX_SUMMARY_CHARACTERS),
                )
        self._dispatcher.send_due_deliveries()
        return self._store.get_task(stale_task.id) or stale_task

    def close_call(self, task: Task, error: CallError) -> None:
        """Log `error` as the outcome of the call of `task`, which no process runs."""
        message = self._gateway.redact_text(str(error))
        row = {"status": error.status, "cause": error.cause, "error": message}
        self._calls.save_call(task.call, row | {"attempts": task.recoveries + bool(task.started_at)})
        self._calls.set_runner(task.call, None)

    def end_task(self, task: Task, status: TaskStatus, summary: str | None) -> None:
        """Store the final `status` of `task`, and queue its webhook. Call this in a transaction."""
        if self._store.record_end(task.id, status, summary) and (ended_task := self._store.get_task(task.id)):
            self._dispatcher.outbox.enqueue_delivery(task.id, task.agent, webhooks.build_body(ended_task))
