"""The gateway's interface to the other layers, and the entry point of every tool call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reachlab.core.errors import InputError
from reachlab.core.result import Result
from reachlab.core.tool import Tool
from reachlab.gateway import result_handles
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.gateway.background_calls import BackgroundCallFactory
from reachlab.gateway.call import Call, CallError, validate_call_names
from reachlab.gateway.execution.waiters import LOOP_WAITER, Waiter
from reachlab.gateway.explanation import Explanation, explain_call
from reachlab.gateway.pipeline import CallPipeline
from reachlab.gateway.policy.model import Policy
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.gateway.registry import ToolRegistry
from reachlab.store.database import Database
from reachlab.store.tickets import Ticket

if TYPE_CHECKING:
    from reachlab.gateway.telemetry import SpanRecorder


@dataclass(frozen=True, slots=True)
class Admission:
    """What the checks found about a call that was not executed."""

    error: CallError | None
    """The error of the first check that failed. Its message may contain `secrets`."""
    tool: Tool | None
    """`None` if no such tool is registered."""
    arguments: Any
    """The caller's arguments as JSON values, unredacted."""
    is_redacted: bool
    """Whether the log would redact a part of `arguments`."""
    secrets: tuple[str, ...]
    """The values of the call's secret arguments."""
    needs_approval: bool


class Gateway:
    """Checks, executes and logs every call. It may be used from any thread and any event loop.

    Other layers use its methods, and the services that its constructor assigns to public attributes.
    `CallPipeline.process_call` lists the stages of a call.
    """

    format_result_text = staticmethod(result_handles.format_result_text)
    is_large_result = staticmethod(result_handles.is_large_result)

    def __init__(self, db: Database, registry: ToolRegistry) -> None:
        self.secrets = Secrets()
        self.policy = Policy(db)
        self._pipeline = pipeline = CallPipeline(db, registry, self.policy, self.secrets)
        self.approvals = ApprovalService(db, pipeline, registry)
        self.background_calls = BackgroundCallFactory(db, pipeline)
        self.tickets = pipeline.ticket_issuer.tickets
        self.outbox = pipeline.ticket_issuer.outbox
        self.process_locks = pipeline.call_log.process_locks
        registry.run_smoke_test, registry.lab_directory = pipeline.run_smoke_test, db.path.parent

    async def call_tool(self, call: Call, waiter: Waiter = LOOP_WAITER) -> Result:
        """Call a tool. A failed check or a tool error is reported in the result, not raised."""
        validate_call_names(call)
        pipeline = self._pipeline
        context = pipeline.create_context(call, waiter)
        try:
            return await pipeline.trace_stage(pipeline.process_call, context)
        except BaseException as error:
            pipeline.abort_call(context, error)
            raise

    def check_call(self, call: Call) -> Admission:
        """Run the checks that have no side effects. Nothing is executed, counted or logged."""
        context, error = self._pipeline.create_context(call), None
        try:
            self._pipeline.admit_call(context)
        except CallError as call_error:
            error = call_error
        arguments = context.original_arguments
        is_redacted = context.result.arguments != arguments
        tool = context.registered_tool.tool if context.has_tool else None
        return Admission(error, tool, arguments, is_redacted, context.secrets, context.needs_approval)

    def log_refusal(self, call: Call) -> bool:
        """If `call` is invalid or denied, log that and return `True`. It is never executed."""
        validate_call_names(call)
        context = self._pipeline.create_context(call)
        try:
            self._pipeline.admit_call(context)
        except CallError as error:
            if error.status != "unavailable":
                context.set_error(error)
                self._pipeline.end_call(context)
                return True
        return False

    def explain_call(self, call: Call) -> Explanation:
        """Describe the result of each check. If `call.arguments` is `None`, skip the argument checks."""
        return explain_call(self._pipeline, call)

    def find_tool(self, name: str, version: str | None = None) -> RegisteredTool | None:
        """Return the tool named `name`, or `None`. `name@2` pins a version."""
        return self._pipeline.checker.find_tool(name, version)

    def find_granted_tool(self, agent: str, name: str) -> RegisteredTool | None:
        """Return the tool named `name`, even if it is banned, or `None` if `agent` has no grant for it."""
        return self._pipeline.checker.find_granted_tool(agent, name)

    def get_allowed_tools(self, agent: str, conversation: str | None = None) -> dict[str, Tool]:
        """Return the tools that `agent` may call, by name."""
        return self._pipeline.checker.get_allowed_tools(agent, conversation)

    @property
    def read_result_tool(self) -> Tool:
        """The built-in `read_result` tool, with which a model pages through a large result."""
        return self._pipeline.checker.read_result_tool.tool

    def read_result(self, call_id: int) -> Result:
        """Read the result of `call_id` from the log, or its fallback's result if one was used."""
        return self._pipeline.call_log.read_result(call_id)

    def find_unlogged_result(self, call_id: int) -> Result | None:
        """Return the result of `call_id` if the call has ended here and its outcome is not yet logged."""
        return self._pipeline.call_log.find_unlogged_result(call_id)

    async def wait_for_outcome(self, call_id: int) -> Result:
        """Return the result of `call_id`, waiting for as long as a live process is running the call."""
        return await self._pipeline.deduplicator.wait_for_outcome(call_id, LOOP_WAITER)

    def redact_arguments(self, tool: str, arguments: Any) -> Any:
        """Return `arguments` redacted as they would be in the log."""
        return self._pipeline.redact_arguments(tool, arguments)

    def redact_text(self, text: str, secrets: tuple[str, ...] = (), max_length: int | None = None) -> str:
        """Redact the known secrets and `secrets` in `text`, and truncate it as the log does an error."""
        return self._pipeline.call_log.redact_text(text, secrets, max_length)

    def add_ticket_listener(self, listener: Callable[[Ticket], None]) -> None:
        """Call `listener` with each ticket that this process opens."""
        self._pipeline.ticket_issuer.on_opened.append(listener)

    def set_default_rate(self, rate: str | None) -> None:
        """Limit each agent's calls to each tool to `rate`, unless another limit names that agent or tool."""
        self._pipeline.rate_limiter.set_default_rate(rate)

    def set_sample_rate(self, share: float) -> None:
        """Set the fraction of successful calls whose arguments and results are stored."""
        if not 0 <= share <= 1:
            raise InputError(f"share must be a number from 0 to 1, not {share}.")
        self._pipeline.call_log.sample_rate = share

    @property
    def span_recorder(self) -> SpanRecorder | None:
        """The recorder of OpenTelemetry spans, or `None` if telemetry is disabled."""
        return self._pipeline.span_recorder

    @span_recorder.setter
    def span_recorder(self, recorder: SpanRecorder | None) -> None:
        self._pipeline.span_recorder = recorder

    def close(self) -> None:
        """Retry unlogged outcomes, then release the lock that marks this process as alive."""
        self._pipeline.call_log.close()
