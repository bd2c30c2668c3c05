"""Convert one trace to conversations and timed operations, and match each tool span to the model's call."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial

from reachlab.core.case import Message
from reachlab.core.digest import compute_digest
from reachlab.sources.conversations.conversation import Conversation, ConversationLog, Omission, Operation
from reachlab.sources.conversations.messages import normalize_messages
from reachlab.sources.conversations.traces.conventions import SpanKind
from reachlab.sources.conversations.traces.span_tree import Span, SpanTree, compute_reply_signature

_MAX_PENDING_CALLS = 1000  # For each tool. It bounds the search in a long trace with few tool spans.
_MAX_PARALLEL_GAP_SECONDS = 0.02  # No model call fits between two tool spans that are this close.
_TIMEOUT_ERROR = re.compile(r"(?i)^[\w.]*timeout|timed out|deadline.?exceeded")


@dataclass(slots=True, eq=False)
class _SelectedCall:
    """A tool call in the last message of `conversation`."""

    conversation: Conversation
    index: int
    id: str
    arguments: str
    is_executed: bool = False


class TraceAssembler:
    """Adds the content of the trace `trace_id` to `log`."""

    def __init__(self, log: ConversationLog, trace_id: str, tree: SpanTree) -> None:
        self._log, self._trace_id, self._spans = log, trace_id, tree.list_distinct_spans()
        self._calls_by_id: dict[str, _SelectedCall] = {}
        self._calls_by_tool: dict[str, deque[_SelectedCall]] = defaultdict(
            partial(deque, maxlen=_MAX_PENDING_CALLS)
        )
        self._reply_signatures: set[tuple[str, ...]] = set()
        self._unmatched_spans: dict[Span | None, list[tuple[Span, Operation]]] = defaultdict(list)
        """Tool spans whose selection is in no logged reply, by the model span that encloses them."""

    def assemble_trace(self) -> None:
        """Add each model call and tool execution, in order of their start."""
        model_spans = [span for span in self._spans if span.kind is SpanKind.MODEL]
        has_all_replies = any(span.conversation for span in self._spans) and all(
            span.conversation or span.error for span in model_spans
        )
        has_tool_spans = any(span.kind is SpanKind.TOOL for span in self._spans)
        for span in self._spans:
            if span.conversation:
                self._add_conversation(span, span.conversation)
            if span.kind is SpanKind.TOOL:
                self._add_tool_span(span, has_all_replies)
            elif span.kind is not SpanKind.MODEL and not span.conversation:
                # Before Langfuse had a type for tools, their spans had only the tool's name.
                if span.kind is SpanKind.OTHER and not has_tool_spans and (call := self._match_call(span)):
                    self._add_operation(span, span.name, call)
                else:
                    self._log.omissions[Omission.OTHER_SPANS] += 1
        for model_span, tool_spans in self._unmatched_spans.items():
            self._add_inferred_replies(model_span, tool_spans)
        for span in model_spans:
            self._add_model_span(span)

    def _add_conversation(self, span: Span, conversation: Conversation) -> None:
        """Add a conversation for each reply that `span` produced. An agent's transcript has several."""
        messages = conversation.messages
        for index in range(span.reply_index, len(messages)):
            if messages[index]["role"] == "assistant":
                is_last = index == len(messages) - 1
                current = conversation if is_last else Conversation(messages[: index + 1], conversation.tools)
                self._add_reply(span, current, "" if is_last else str(index))

    def _add_reply(self, span: Span, conversation: Conversation, key_suffix: str = "") -> None:
        *history, reply = conversation.messages
        conversation.model, conversation.agent = conversation.model or span.model, span.agent
        conversation.timestamp, conversation.thread_id = span.start_time, span.thread_id or self._trace_id
        conversation.response_key = compute_digest([self._trace_id, span.id, key_suffix])
        conversation.repeated_indexes = tuple(
            index
            for index, message in enumerate(history)
            if message["role"] == "assistant" and compute_reply_signature(message) in self._reply_signatures
        )
        self._reply_signatures.add(compute_reply_signature(reply))
        self._log.conversations.append(conversation)
        for index, call in enumerate(reply.get("tool_calls", ())):
            selected_call = _SelectedCall(conversation, index, call["id"], call["function"]["arguments"])
            self._calls_by_id[call["id"]] = selected_call
            self._calls_by_tool[call["function"]["name"]].append(selected_call)

    def _add_tool_span(self, span: Span, has_all_replies: bool) -> None:
        call = self._match_call(span)
        operation = self._add_operation(span, span.name, call)
        outer = span.enclosing_call
        is_in_model_span = outer is not None and outer.kind is SpanKind.MODEL
        if outer and is_in_model_span and call and span.start_time and outer.end_time:
            outer.end_time = min(outer.end_time, span.start_time)  # The Vercel AI SDK nests them.
        # If no logged reply selected the tool, either the reply is missing or code called the tool.
        if not call and (is_in_model_span or not (has_all_replies or outer)):
            self._unmatched_spans[outer].append((span, operation))

    def _match_call(self, span: Span) -> _SelectedCall | None:
        """Return the call that `span` executed: by id, or else the tool's pending call with its arguments."""
        pending_calls = [call for call in self._calls_by_tool.get(span.name, ()) if not call.is_executed]
        call_id, arguments = (span.call.id, span.call.arguments) if span.call else (None, None)
        match = (
            next((call for call in reversed(pending_calls) if call.id == call_id), None)
            or self._calls_by_id.get(call_id or "")
            or next((call for call in pending_calls if call.arguments == arguments), None)
            or next((c for c in pending_calls if c.conversation is pending_calls[-1].conversation), None)
        )
        if match:
            match.is_executed = True
            calls = self._calls_by_tool.get(span.name)
            while calls and calls[0].is_executed:
                calls.popleft()
        return match

    def _add_inferred_replies(
        self, model_span: Span | None, tool_spans: list[tuple[Span, Operation]]
    ) -> None:
        """Build the replies that selected `tool_spans`, as with Gemini's automatic function calling."""
        outer = model_span.conversation if model_span else None
        history, tools, model = (outer.messages[:-1], outer.tools, outer.model) if outer else ([], None, None)
        for group in _group_parallel_spans(tool_spans):
            reply, *results = _build_exchange([span for span, _ in group])
            conversation = Conversation([*history, reply], tools, model)
            self._add_reply(group[0][0], conversation)
            for index, (_, operation) in enumerate(group):
                operation.conversation, operation.call_index = conversation, index
                operation.model = conversation.model
            history = [*history, reply, *results] if outer else []
        if model_span and outer:
            outer.repeated_indexes += tuple(range(len(outer.messages) - 1, len(history)))
            outer.messages = [*history, outer.messages[-1]]
            outer.timestamp = model_span.end_time or outer.timestamp
        if model_span:
            model_span.end_time = None  # Its duration covers several model calls and the tools.

    def _add_model_span(self, span: Span) -> None:
        self._add_operation(span, None, None)
        self._log.failed_count += span.error is not None
        if span.omissions:
            self._log.omissions.update(span.omissions)
        elif not (span.conversation or span.error):
            self._log.omissions[Omission.WITHOUT_MESSAGES] += 1

    def _add_operation(self, span: Span, tool: str | None, call: _SelectedCall | None) -> Operation:
        has_duration = span.start_time and span.end_time and span.end_time >= span.start_time
        operation = Operation(
            compute_digest([self._trace_id, span.id]),
            tool,
            call.conversation.model if call else span.model,
            span.agent,
            span.start_time,
            ((span.end_time or 0) - (span.start_time or 0)) * 1000 if has_duration else None,
            "ok" if span.error is None else "timeout" if _TIMEOUT_ERROR.search(span.error[:200]) else "error",
            span.error,
            call.conversation if call else span.conversation,
            call.index if call else 0,
        )
        self._log.operations.append(operation)
        return operation


def _group_parallel_spans(tool_spans: list[tuple[Span, Operation]]) -> list[list[tuple[Span, Operation]]]:
    groups: list[list[tuple[Span, Operation]]] = []
    end_time = 0.0
    for span, operation in tool_spans:
        if not span.start_time or span.start_time > end_time + _MAX_PARALLEL_GAP_SECONDS:
            groups.append([])
        groups[-1].append((span, operation))
        end_time = max(end_time, span.end_time or 0)
    return groups


def _build_exchange(spans: list[Span]) -> list[Message]:
    """Return the reply that called the tools of `spans`, followed by their results."""
    calls = [
        {"id": span.call.id or f"call_{span.id}", "name": span.name, "arguments": span.call.arguments}
        for span in spans
        if span.call
    ]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": span.result or span.error}
        for call, span in zip(calls, spans, strict=True)
    ]
    return normalize_messages([{"role": "assistant", "tool_calls": calls}, *results])
