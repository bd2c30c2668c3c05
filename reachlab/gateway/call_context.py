"""The state of one call. Checks only read it, and `CallPipeline` records their findings in it."""

import time
from collections.abc import Callable
from typing import Any, Self

from reachlab.core.jsonable import dump_json
from reachlab.core.redaction import MARKER_PATTERN, MARKER_PREFIX, SECRET_MARKER
from reachlab.core.result import Result
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.execution.waiters import Waiter
from reachlab.gateway.fallback import format_fallback_error, format_fallback_note
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.gateway.result_handles import HANDLE_SCHEME
from reachlab.store.redactions import LITERAL_MARKER, REDACTED_ARGUMENTS, REDACTED_OUTPUT, REDACTED_STREAM


class CallContext:
    """Only its methods assign its fields. Defaults are class attributes, which keeps construction fast."""

    registered_tool: RegisteredTool
    """Set only if `has_tool` is true."""
    has_tool = False
    original_arguments: Any = None
    """The caller's arguments as JSON values, before handles and paths are resolved."""
    arguments: Any = None
    """The arguments that the tool receives, with handles and confined paths resolved."""
    logged_arguments = "null"
    has_handles = False
    has_markers = False
    has_checked_markers = False
    """Whether these arguments were admitted before, so that a `[secret]` in them is the caller's own text."""
    is_reading_redacted = False
    """Whether this is a `read_result` of a result that has markers instead of secrets."""
    redaction_flags = 0
    """The bit flags of the log's `redacted` column."""
    secrets: tuple[str, ...] = ()
    """The values of this call's secret arguments."""
    needs_approval = False
    is_unattended = False
    """Whether this is a fallback or a smoke test, which cannot wait for approval and has no fallback."""
    cause: str | None = None
    limit_rate: str | None = None
    is_sampled = True
    is_awaited = False
    """Whether a repeated request or a second approver may be waiting for this call's outcome."""
    pool_busy: int | None = None
    fallback_result: Result | None = None
    """The fallback's result, if the fallback succeeded."""
    on_attempt: Callable[[bool], None] | None = None
    """A task's callback: see `BackgroundCall.set_attempt_callback`."""
    is_deferred = False
    """Whether this is an unstarted task that is deferred to another process, and so has no outcome."""

    def __init__(self, call: Call, waiter: Waiter, registered_tool: RegisteredTool | None) -> None:
        self.start_time = time.perf_counter()
        self.timestamp = time.time()
        self.call = call
        self.waiter = waiter
        self.result = result = Result("pending", call.tool, None)
        if registered_tool:
            self.registered_tool, self.has_tool = registered_tool, True
            result.tool, result.version = registered_tool.tool.name, registered_tool.tool.version

    @classmethod
    def create_for_smoke_test(cls, registered_tool: RegisteredTool, waiter: Waiter) -> Self:
        """Create the context of the smoke test of `registered_tool`."""
        call = Call(registered_tool.tool.name, registered_tool.settings.smoke_test)
        context = cls(call, waiter, registered_tool)
        context.is_unattended = True
        return context

    def create_for_fallback(self, call: Call, registered_tool: RegisteredTool | None) -> CallContext:
        """Create the context of `call`, the fallback of this failed call."""
        context = CallContext(call, self.waiter, registered_tool)
        context.is_unattended, context.secrets, context.on_attempt = True, self.secrets, self.on_attempt
        context.result.fallback = format_fallback_note(self.result.tool, self.result.status, call.tool)
        return context

    def resume_logged_call(
        self, call_id: int, ticket_id: str | None, approval_ms: float, *, has_checked_markers: bool
    ) -> None:
        """Continue the log row `call_id`, of an approved call or of a task whose process has exited."""
        self.result.id, self.result.ticket, self.result.approval_ms = call_id, ticket_id, approval_ms
        self.has_checked_markers = has_checked_markers

    def set_background(self, waiter: Waiter, on_attempt: Callable[[bool], None]) -> None:
        """Run the rest of the call as a task, which waits with `waiter`."""
        self.waiter, self.on_attempt = waiter, on_attempt

    def set_deferred(self) -> None:
        """Leave the call to another process, so that no outcome is logged."""
        self.is_deferred = True

    def set_original_arguments(
        self, arguments: Any, text: str, redacted: Any, secrets: tuple[str, ...]
    ) -> None:
        """Record the caller's `arguments`, their JSON `text`, their `redacted` copy and their `secrets`."""
        self.original_arguments = self.arguments = arguments
        self.has_handles, self.has_markers = HANDLE_SCHEME in text, MARKER_PREFIX in text
        self.result.arguments, self.logged_arguments, self.secrets = redacted, text, secrets
        if redacted is not arguments and redacted != arguments:
            self.logged_arguments = dump_json(redacted)
            self.redaction_flags |= REDACTED_ARGUMENTS | (LITERAL_MARKER if SECRET_MARKER in text else 0)

    def set_arguments(self, arguments: Any, secrets: tuple[str, ...]) -> None:
        """Record the `arguments` that the tool will receive, and all the `secrets` of the call."""
        self.arguments, self.secrets = arguments, secrets

    def set_stored_result(self, value: Any, is_redacted: bool) -> None:
        """Replace the `handle` argument of `read_result` with the `value` that it refers to."""
        self.arguments, self.is_reading_redacted = self.arguments | {"handle": value}, is_redacted

    def set_admitted(self, needs_approval: bool) -> None:
        """Record whether the call, whose arguments passed every check, needs approval."""
        self.needs_approval = needs_approval

    def set_pending(self, ticket_id: str) -> None:
        """Record that the call waits for the ticket `ticket_id`."""
        self.result.ticket, self.cause = ticket_id, "approval"
        self.result.error = f"The call waits for a person to approve ticket {ticket_id}."

    def set_started(self, is_sampled: bool) -> None:
        """Record that the call is about to run. An awaited call is sampled whatever `is_sampled` is."""
        self.is_awaited = self.result.ticket is not None or self.call.request_id is not None
        self.is_sampled = is_sampled or self.is_awaited

    def set_replayed(self, outcome: Result, wait_ms: float) -> None:
        """Record that the call repeats the one whose `outcome` it waited `wait_ms` for."""
        result = self.result
        result.status, result.error, result.ticket = outcome.status, outcome.error, outcome.ticket
        result.replayed, result.queue_ms, self.cause = True, wait_ms, "replay"

    def set_metrics(self, attempts: int, queue_ms: float, execution_ms: float, pool_busy: int | None) -> None:
        """Record the counters of an execution that has ended."""
        result, self.pool_busy = self.result, pool_busy
        result.attempts, result.queue_ms, result.execution_ms = attempts, queue_ms, execution_ms

    def set_stream_redacted(self) -> None:
        """Record that a chunk of streamed output had a secret."""
        self.redaction_flags |= REDACTED_STREAM

    def set_success(self, value: Any, text: str, is_redacted: bool) -> None:
        """Set the result to `ok` with `value`, whose JSON is `text` after redaction."""
        result = self.result
        result.status, result.value, result.encoded, result.redacted = "ok", value, text, is_redacted
        if is_redacted or (self.is_reading_redacted and MARKER_PATTERN.search(text)):
            self.redaction_flags |= REDACTED_OUTPUT

    def set_content(self, blocks: list[dict[str, Any]], is_redacted: bool) -> None:
        """Record the content `blocks` that accompany the value. Like streamed output, they are not in it."""
        self.result.content = blocks
        if is_redacted:
            self.set_stream_redacted()

    def set_error(self, error: CallError) -> None:
        """Set the result's status and error fields from `error`."""
        result = self.result
        result.status, result.error, self.cause = error.status, str(error), error.cause
        result.field, result.retry_after = error.field, error.retry_after
        self.limit_rate = error.limit_rate

    def set_cancelled(self) -> None:
        """Set the result to an error with the cause `cancelled`."""
        outcome_note = "Its outcome is unknown." if self.result.attempts else "It had not started."
        self.set_error(CallError("error", "cancelled", f"The call was cancelled. {outcome_note}"))

    def set_fallback_outcome(self, tool: str, outcome: Result) -> None:
        """Record the `outcome` of this failed call's fallback, which is named `tool`."""
        # Exclude the fallback's duration from gateway_ms.
        self.start_time += (outcome.queue_ms + outcome.execution_ms) / 1000
        if outcome.ok:
            self.fallback_result, outcome.ticket = outcome, self.result.ticket
        else:
            self.result.error = format_fallback_error(self.result, tool, outcome)

    def finalize_result(self, redact_text: Callable[..., str]) -> None:
        """Prepare the result for the log: redact its free text, and set `gateway_ms`."""
        result = self.result
        if result.error is not None:
            marker_count = result.error.count(SECRET_MARKER)
            result.error = redact_text(result.error, self.secrets)
            if result.error.count(SECRET_MARKER) > marker_count:
                self.redaction_flags |= REDACTED_OUTPUT
            result.field = result.field and redact_text(result.field, self.secrets)
        if not self.has_tool:
            result.tool = redact_text(result.tool, max_length=200)
        elapsed_ms = (time.perf_counter() - self.start_time) * 1000
        result.gateway_ms = max(0.0, elapsed_ms - result.queue_ms - result.execution_ms)

    def set_logged(self, call_id: int | None, handle: str | None = None, note: str | None = None) -> None:
        """Record the call's row in the log, its result's `handle`, and a `note` if the write failed."""
        result = self.result
        result.id, result.handle, result.note = call_id, handle, note
