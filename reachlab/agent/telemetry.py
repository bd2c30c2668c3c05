"""OpenTelemetry spans for a run and its model requests. Imported only when tracing is enabled."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from reachlab.agent.loop import LoopObserver, ReactLoop
from reachlab.agent.run_record import RunRecord
from reachlab.agent.tool_selection import ToolSelection
from reachlab.agent.transcript import Step
from reachlab.core.jsonable import dump_json
from reachlab.gateway.telemetry import SpanRecorder
from reachlab.models.backend import TextCallback


async def run_with_tracing(spans: SpanRecorder, loop: ReactLoop, record: RunRecord) -> None:
    """Run `loop` in an `invoke_agent` span, the parent of its model request and tool call spans."""
    setup, transcript = record.setup, record.transcript
    provider, _, name = record.model["spec"].partition(":")
    common_attributes = {
        "gen_ai.provider.name": "llama.cpp" if provider == "local" else provider,
        "gen_ai.request.model": name or provider,
        "gen_ai.conversation.id": record.conversation,
    }
    with spans.start_span("invoke_agent", setup.agent) as span, ExitStack() as chat_stack:
        agent_attributes = {
            "gen_ai.agent.name": setup.agent,
            "reachlab.run": record.id,
            "reachlab.variant": setup.variant.name,
        }
        spans.set_attributes(span, common_attributes | agent_attributes)
        loop.observer = observer = _ChatSpanObserver(spans, record, common_attributes, chat_stack)
        await loop.run_steps()
        spans.set_attributes(span, {"reachlab.status": transcript.status})
        if transcript.status not in ("answered", "waiting"):
            for failed_span in filter(None, (span, observer.current_span)):
                spans.set_error(
                    failed_span, transcript.status, record.redactor.redact_text(transcript.error or "")
                )
        if spans.include_payloads:
            # Set last: a password in the query is redacted only after the model passes it to a tool.
            answer_steps = record.steps[-1:] if transcript.status == "answered" else []
            input_messages = [{"role": "user", "parts": [{"type": "text", "content": record.query}]}]
            spans.set_attributes(
                span,
                {
                    "gen_ai.input.messages": dump_json(input_messages),
                    "gen_ai.output.messages": _format_output_messages(answer_steps),
                },
            )


class _ChatSpanObserver(LoopObserver):
    """Forwards the loop's events to `record`, and holds a `chat` span open during each model request."""

    def __init__(
        self, spans: SpanRecorder, record: RunRecord, common_attributes: dict[str, Any], chat_stack: ExitStack
    ) -> None:
        self.current_span: Any = None
        self._spans, self._record, self._common_attributes, self._chat_stack = (
            spans,
            record,
            common_attributes,
            chat_stack,
        )

    def on_request(self, selection: ToolSelection) -> TextCallback | None:
        on_text = self._record.on_request(selection)
        self.current_span = self._chat_stack.enter_context(
            self._spans.start_span("chat", self._common_attributes["gen_ai.request.model"])
        )
        self._spans.set_attributes(self.current_span, self._common_attributes)
        return on_text

    def on_reply(self, step: Step) -> None:
        self._record.on_reply(step)
        attributes = {
            "gen_ai.usage.input_tokens": step.input_tokens,
            "gen_ai.usage.output_tokens": step.output_tokens,
            "gen_ai.output.messages": _format_output_messages(self._record.steps[-1:])
            if self._spans.include_payloads
            else None,
            "reachlab.step": step.number,
        }
        self._spans.set_attributes(self.current_span, attributes)
        self._chat_stack.close()
        self.current_span = None

    def on_call_result(self, step: Step, index: int) -> None:
        self._record.on_call_result(step, index)

    def on_step_end(self, step: Step) -> None:
        self._record.on_step_end(step)


def _format_output_messages(steps: Iterable[Step]) -> str | None:
    """Encode redacted `steps` as the `gen_ai.output.messages` attribute of the GenAI conventions."""
    messages = []
    for step in steps:
        parts: list[dict[str, Any]] = [{"type": "text", "content": step.text}] * bool(step.text)
        parts += [
            {"type": "tool_call", "id": action.id, "name": action.name, "arguments": action.arguments}
            for action in step.actions
        ]
        messages.append(
            {"role": "assistant", "parts": parts, "finish_reason": "tool_call" if step.actions else "stop"}
        )
    return dump_json(messages) if messages else None
