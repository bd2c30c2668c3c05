"""The `ToolProvider` that executes each of a run's calls through the gateway, at most once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reachlab.agent.run_record import RunRecord
from reachlab.agent.transcript import Action, Step
from reachlab.core.jsonable import dump_json
from reachlab.core.result import Result
from reachlab.core.settings import Settings
from reachlab.core.tool import Tool
from reachlab.display.text import truncate_text
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.gateway.call import Call
from reachlab.gateway.gateway import Gateway
from reachlab.gateway.redaction.prompts import ToolRedactor
from reachlab.store.calls import CallStore
from reachlab.store.tasks import Task
from reachlab.tasks.service import TaskCoordinator

_REDACTED_ARGUMENTS_ERROR = (
    "The call did not run: the run was restarted, and a secret in its arguments was not stored."
)
_MAX_PROGRESS_CHARACTERS = 200


class GatewayToolProvider:
    """Lists and calls the tools that are granted to a run's agent or conversation."""

    def __init__(
        self,
        gateway: Gateway,
        approvals: ApprovalService,
        tasks: TaskCoordinator,
        calls: CallStore,
        record: RunRecord,
        tool_redactor: ToolRedactor,
    ) -> None:
        self._tasks = tasks
        self._gateway = gateway
        self._approvals = approvals
        self._calls = calls
        self._record = record
        self._tool_redactor = tool_redactor
        self._has_large_result = any(
            action.large for turn in record.list_turns() for action in turn.transcript.actions
        )

    def get_tools(self) -> Mapping[str, Tool]:
        """Return the granted tools, plus `read_result` once any result has been too large to send whole."""
        granted_tools = self._gateway.get_allowed_tools(self._record.setup.agent, self._record.conversation)
        if (tools := self._tool_redactor.redact_tools(granted_tools)) is not granted_tools:
            self._record.prompt_is_redacted = True
        if self._has_large_result and (reader := self._gateway.read_result_tool).name not in tools:
            return {**tools, reader.name: reader}
        return tools

    async def execute_call(self, step: Step, index: int) -> tuple[Result, str]:
        """Execute `step.actions[index]`, or return its recorded outcome if it was already executed."""
        action, request_id = step.actions[index], f"{self._record.id}:{step.number}:{index}"
        registered_tool = self._gateway.find_tool(action.tool)
        settings = registered_tool.settings if registered_tool else None
        if settings and settings.task and (task := self._find_or_submit_task(step, action, request_id)):
            result = await self._wait_for_task(task)
        elif action.result and action.result.ticket:
            result = await self._get_ticket_result(action.result.ticket)
        elif logged_call := self._calls.find_request(self._record.setup.agent, request_id):
            # Skip the checks: a call that already ran must not be reported as denied on resume.
            result = await self._gateway.wait_for_outcome(logged_call[0])
        elif action.concealed:
            result = Result("invalid", action.tool, action.arguments, error=_REDACTED_ARGUMENTS_ERROR)
        else:
            result = await self._gateway.call_tool(
                self._build_call(step, action, None if _is_safe_to_repeat(settings) else request_id)
            )
        action.large = self._gateway.is_large_result(result)
        self._has_large_result |= action.large
        return result, self._gateway.format_result_text(result)

    def _find_or_submit_task(self, step: Step, action: Action, request_id: str) -> Task | None:
        task = self._tasks.find_by_request_id(self._record.setup.agent, request_id)
        return task or (
            None if action.concealed else self._tasks.submit_task(self._build_call(step, action, request_id))
        )

    async def _wait_for_task(self, task: Task) -> Result:
        if task.phase != "approval":
            task = await self._tasks.wait_for_task(task.id)
        if task.ticket:
            return await self._get_ticket_result(task.ticket)
        return self._tasks.get_result(task) if task.done else await self._gateway.wait_for_outcome(task.call)

    async def _get_ticket_result(self, ticket: str) -> Result:
        result = await self._approvals.get_outcome(ticket)
        # An approved call that is rate-limited keeps its ticket, and runs later.
        is_deferred = result.status == "limited" and self._approvals.get_ticket(ticket).is_live
        return replace(result, status="pending" if is_deferred else result.status, ticket=ticket)

    def _build_call(self, step: Step, action: Action, request_id: str | None) -> Call:
        record = self._record

        def report_progress(chunk: Any) -> None:
            action.progress = truncate_text(
                chunk if isinstance(chunk, str) else dump_json(chunk), _MAX_PROGRESS_CHARACTERS
            )
            record.notify_watchers()

        return Call(
            action.tool,
            action.arguments,
            record.setup.agent,
            request_id,
            conversation=record.conversation,
            emit=report_progress if record.is_streaming else None,
            by_model=True,
            saw_redaction=any(turn.prompt_is_redacted for turn in record.list_turns()),
            model=record.model["spec"],
            run=record.id,
            step=step.number,
            tool_call_id=action.id,
            model_ms=step.model_ms,
            variant=record.setup.variant.name,
            request=record.query,
            reasoning="\n".join(filter(None, (record.steps[-1].thought, record.steps[-1].text))) or None,
        )


def _is_safe_to_repeat(settings: Settings | None) -> bool:
    """Return whether the call may run again after a crash, so needs no request id and no disk sync."""
    return bool(
        settings
        and settings.read_only
        and settings.is_repeatable
        and not (settings.approval or settings.fallback)
    )
