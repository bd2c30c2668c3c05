"""Protocol-independent handling of served tasks, shared by MCP and REST."""

from typing import Any

from reachlab.core.result import Result
from reachlab.gateway.call import Call
from reachlab.server.service import CallService, NotFoundError, ServedCall, canonicalize_arguments
from reachlab.store.tasks import Task
from reachlab.tasks.service import TaskCoordinator


class TaskService:
    """Gives each agent access to only the tasks that it submitted."""

    def __init__(self, service: CallService, tasks: TaskCoordinator) -> None:
        self._service = service
        self._tasks = tasks

    def submit_task(self, call: ServedCall) -> Task:
        """Submit `call` as a task. An identical call that is awaiting approval returns the existing task."""
        self._service.check_granted(call)  # A failed task would show its cause in the agent's list.
        return (None if call.request_id else self._find_pending_duplicate(call)) or self._tasks.submit_task(
            call
        )

    async def wait_for_task(self, agent: str, task_id: str, timeout: float = 0) -> Task:
        """Return the task once it has ended or `timeout` seconds have passed."""
        if not (task := self._get_owned_task(agent, task_id)).done and timeout:
            await self._service.wait_until_done_or_closed(
                self._tasks.wait_for_task(task_id, timeout), timeout
            )
            return self._get_owned_task(agent, task_id)
        return task

    def cancel_task(self, agent: str, task_id: str) -> Task:
        """Cancel the task. A task that has already ended is returned unchanged."""
        return self._tasks.cancel_task(self._get_owned_task(agent, task_id).id, by=agent)

    def list_recent(self, agent: str) -> list[Task]:
        """Return `agent`'s most recent tasks, newest first."""
        return list(self._tasks.list_recent_tasks(agent))

    def get_result(self, task: Task) -> Result:
        """Return the result of `task`'s call."""
        return self._service.visibility.rewrite_error(self._tasks.get_result(task), task.agent)

    def serialize_task(self, task: Task) -> dict[str, Any]:
        """Return the fields of `task` that are sent to its agent."""
        visibility = self._service.visibility
        summary = task.summary and visibility.hide_ungranted_fallback(task.summary, task.agent, task.tool)
        return task.to_dict() | {"tool": visibility.get_exposed_name(task.tool), "summary": summary}

    def _get_owned_task(self, agent: str, task_id: str) -> Task:
        if (task := self._tasks.find_task(task_id, agent)) is None:
            raise NotFoundError("This agent has no such task.")
        return task

    def _find_pending_duplicate(self, call: Call) -> Task | None:
        gateway = self._service.gateway
        for task in self._tasks.list_recent_tasks(call.agent):
            is_candidate = task.phase == "approval" and task.tool == call.tool
            if is_candidate and (ticket := gateway.tickets.get_ticket(task.ticket or "")):
                ticket_arguments = gateway.approvals.find_exact_arguments(ticket) or ticket.arguments
                if canonicalize_arguments(ticket_arguments) == canonicalize_arguments(call.arguments):
                    return task
        return None
