"""The spans of one trace, and the removal of the calls that several instrumentations repeat."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from reachlab.core.case import Message
from reachlab.sources.conversations.conversation import Conversation, Omission
from reachlab.sources.conversations.parts import ToolCall
from reachlab.sources.conversations.traces.conventions import SpanKind


@dataclass(slots=True, eq=False)
class Span:
    """The fields of a span that an import uses. Times are Unix seconds."""

    id: str
    parent_id: str | None
    kind: SpanKind
    name: str
    start_time: float | None
    end_time: float | None
    error: str | None = None
    model: str | None = None
    agent: str | None = None
    thread_id: str | None = None
    response_id: str | None = None
    conversation: Conversation | None = None
    reply_index: int = 0
    """The index in `conversation.messages` of the first message that the span produced."""
    omissions: Counter[Omission] | None = None
    call: ToolCall | None = None
    result: Any = None
    enclosing_call: Span | None = None
    """The nearest ancestor that is a model call or a tool execution."""


class SpanTree:
    """Orders the `spans` of one trace by start time, and passes each span's context to its descendants."""

    def __init__(self, spans: dict[str, Span]) -> None:
        thread_id = next((span.thread_id for span in spans.values() if span.thread_id), None)
        children: dict[str | None, list[Span]] = defaultdict(list)
        for span in spans.values():
            children[span.parent_id if span.parent_id in spans else None].append(span)
        self._top_down_spans = list(children[None])
        for parent in self._top_down_spans:
            parent.thread_id = parent.thread_id or thread_id
            is_call = parent.kind in (SpanKind.MODEL, SpanKind.TOOL)
            for child in children.get(parent.id, ()):
                child.enclosing_call = parent if is_call else parent.enclosing_call
                child.agent, child.thread_id = (
                    child.agent or parent.agent,
                    child.thread_id or parent.thread_id,
                )
                self._top_down_spans.append(child)
        self.spans = sorted(spans.values(), key=lambda span: span.start_time or 0)

    def list_distinct_spans(self) -> list[Span]:
        """Return the spans in order of their start, with one span for each model call or tool execution."""
        repeated_spans = {*self._iter_repeated_model_spans(), *self._iter_repeated_tool_spans()}
        spans = [span for span in self.spans if span not in repeated_spans]
        repeated_spans = set(_iter_overlapping_copies(spans))
        return [span for span in spans if span not in repeated_spans]

    def _iter_repeated_model_spans(self) -> Iterator[Span]:
        """Of nested model spans, keep the innermost ones that have messages: they show the real request."""
        inner_spans: dict[Span, list[Span]] = defaultdict(list)
        for span in reversed(self._top_down_spans):
            if span.kind is not SpanKind.MODEL:
                continue
            kept_spans = inner_spans.pop(span, [])
            inner_names = {name for inner in kept_spans for name in _list_called_tools(inner)}
            lacks_messages = span.conversation and not any(inner.conversation for inner in kept_spans)
            lacks_calls = not inner_names and _list_called_tools(
                span
            )  # A framework may parse them from text.
            if not kept_spans or lacks_messages or lacks_calls:
                yield from kept_spans
                kept_spans = [span]
            else:
                yield span
                for inner in kept_spans:
                    _copy_missing_fields(span, inner)
            if span.enclosing_call and span.enclosing_call.kind is SpanKind.MODEL:
                inner_spans[span.enclosing_call] += kept_spans

    def _iter_repeated_tool_spans(self) -> Iterator[Span]:
        """Of nested spans for one tool call, keep the outermost, which has the caller's latency."""
        for span in reversed(self._top_down_spans):
            outer = span.enclosing_call
            if span.call and outer and outer.call:
                has_ids = span.call.id and outer.call.id
                if span.call.id == outer.call.id if has_ids else span.name == outer.name:
                    outer.error = outer.error or span.error
                    outer.call = outer.call if outer.call.id or not span.call.id else span.call
                    yield span


def compute_reply_signature(message: Message) -> tuple[str, ...]:
    """Return what the copies of a reply share, even if their call ids or accompanying text differ."""
    calls = (call["function"] for call in message.get("tool_calls", ()))
    return tuple(text for call in calls for text in call.values()) or (str(message["content"]),)


def _list_called_tools(span: Span) -> list[str]:
    reply = span.conversation.messages[-1] if span.conversation else {}
    return [call["function"]["name"] for call in reply.get("tool_calls", ())]


def _copy_missing_fields(source: Span, target: Span) -> None:
    target.model = target.model or source.model
    if target.end_time is None:
        target.start_time, target.end_time = source.start_time, source.end_time
    if source.conversation and target.conversation:
        target.conversation.tools = target.conversation.tools or source.conversation.tools


def _iter_overlapping_copies(spans: list[Span]) -> Iterator[Span]:
    """Yield each span that repeats a call within the duration of another, but is not its descendant."""
    latest_spans: dict[Any, Span] = {}
    for span in spans:
        if span.conversation and span.kind is SpanKind.MODEL:
            *history, reply = span.conversation.messages
            call_ids = tuple(call["id"] for call in reply.get("tool_calls", ()))
            key: Any = (compute_reply_signature(reply), call_ids, *(str(m["content"]) for m in history[-1:]))
        elif span.call and span.call.id:
            key = span.call
        else:
            continue
        outer = span.enclosing_call
        key = (key, outer if outer and outer.kind is SpanKind.TOOL else None)  # A tool may run its own agent.
        other = latest_spans.get(key)
        if (
            other
            and span.end_time
            and (span.start_time or 0) < span.end_time <= (other.end_time or 0)
            and len({span.response_id, other.response_id} - {None}) < 2
        ):
            _copy_missing_fields(span, other)
            yield span
        else:
            latest_spans[key] = span
