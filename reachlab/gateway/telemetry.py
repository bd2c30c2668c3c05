"""OpenTelemetry spans for calls, in the GenAI conventions. Imported only when telemetry is enabled."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from reachlab.core.errors import require_extra
from reachlab.core.result import Result
from reachlab.gateway.call_context import CallContext

with require_extra("otel"):
    from opentelemetry import trace
    from opentelemetry.context import Context
    from opentelemetry.trace import Span, SpanKind, StatusCode

MAX_PAYLOAD_CHARACTERS = 32_000
_MAX_TRACKED_TICKETS = 10_000


class SpanRecorder:
    """Unless `include_payloads` is set, a span has no arguments, results, messages or error messages."""

    def __init__(self, provider: Any, include_payloads: bool, redact: Callable[[str], str]) -> None:
        self.tracer = trace.get_tracer("reachlab", tracer_provider=provider)
        self.include_payloads = include_payloads
        self._redact = redact
        self._ticket_contexts: OrderedDict[str, tuple[Context, str | None]] = OrderedDict()
        """The span and the model's call id of each pending call, by ticket id."""

    async def trace_call(
        self, context: CallContext, process_call: Callable[[CallContext], Awaitable[Result]]
    ) -> Result:
        """Run `process_call` in a span. An approved call's span is a child of its pending call's span."""
        result = context.result
        parent, tool_call_id = self._ticket_contexts.pop(
            result.ticket or "", (None, context.call.tool_call_id)
        )
        with self.start_span("execute_tool", None, parent) as span:
            try:
                outcome = await process_call(context)
            finally:
                self._set_call_attributes(span, context, tool_call_id)
            if result.status == "pending" and result.ticket and not result.replayed:
                self._ticket_contexts[result.ticket] = trace.set_span_in_context(span), tool_call_id
                if len(self._ticket_contexts) > _MAX_TRACKED_TICKETS:
                    self._ticket_contexts.popitem(last=False)
            if self.include_payloads:
                # The call may have failed before its arguments were encoded.
                arguments = None if result.arguments is None else context.logged_arguments
                payload_attributes = {
                    "gen_ai.tool.call.arguments": arguments,
                    "gen_ai.tool.call.result": result.encoded,
                }
                self.set_attributes(span, payload_attributes)
            return outcome

    @contextmanager
    def start_span(
        self, operation: str, subject: str | None, parent: Context | None = None
    ) -> Iterator[Span]:
        """Start a current span. Only an exception's type is recorded, since its message may be private."""
        with self.tracer.start_as_current_span(
            self._redact(f"{operation} {subject}") if subject else operation,
            parent,
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {"gen_ai.operation.name": operation},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                self.set_error(span, type(error).__name__, None)
                raise

    def set_attributes(self, span: Span, attributes: Mapping[str, Any]) -> None:
        """Set the `attributes` that are not `None`, with secrets redacted."""
        for name, value in attributes.items():
            if value is not None:
                span.set_attribute(
                    name, self._redact(value)[:MAX_PAYLOAD_CHARACTERS] if type(value) is str else value
                )

    def set_error(self, span: Span, error_type: str, message: str | None) -> None:
        """Mark a span as failed."""
        span.set_attribute("error.type", error_type)
        span.set_status(
            StatusCode.ERROR, self._redact(message) if message and self.include_payloads else None
        )

    def _set_call_attributes(self, span: Span, context: CallContext, tool_call_id: str | None) -> None:
        call, result = context.call, context.result
        # An unregistered tool name is arbitrary model output.
        name = result.tool if context.has_tool else "unknown"
        span.update_name(f"execute_tool {name}")
        reachlab_attributes = {
            "call": result.id,
            "status": result.status,
            "version": result.version,
            "variant": call.variant,
            "attempts": result.attempts,
            "queue_ms": result.queue_ms,
            "replayed": result.replayed,
            "ticket": result.ticket,
            "load_test": call.load_test,
        }
        gen_ai_attributes = {
            "tool.name": name,
            "tool.type": "function",
            "tool.call.id": tool_call_id,
            "agent.name": call.agent,
            "conversation.id": call.conversation,
        }
        self.set_attributes(span, {f"gen_ai.{key}": value for key, value in gen_ai_attributes.items()})
        self.set_attributes(span, {f"reachlab.{key}": value for key, value in reachlab_attributes.items()})
        if result.status not in ("ok", "pending"):
            self.set_error(span, result.status, result.error)
