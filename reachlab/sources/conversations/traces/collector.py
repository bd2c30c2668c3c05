"""Reduce each span to the fields that an import keeps, and group the spans by trace."""

import sys
from collections import Counter, defaultdict
from collections.abc import Hashable
from contextlib import suppress
from functools import reduce
from typing import Any

from reachlab.core.case import Message
from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError
from reachlab.sources.conversations.conversation import Conversation, ConversationLog, Omission
from reachlab.sources.conversations.exchanges import (
    check_finish_reason,
    get_finish_reason,
    is_content_filtered,
    join_exchange,
    read_history,
    read_reply,
)
from reachlab.sources.conversations.messages import merge_replies
from reachlab.sources.conversations.parts import normalize_result_content, read_call
from reachlab.sources.conversations.tool_lists import ToolListReader
from reachlab.sources.conversations.traces import conventions
from reachlab.sources.conversations.traces.assembly import TraceAssembler
from reachlab.sources.conversations.traces.conventions import SpanKind
from reachlab.sources.conversations.traces.span_tree import Span, SpanTree
from reachlab.sources.conversations.traces.spans import SpanRecord
from reachlab.sources.conversations.values import Fields, decode_json_text, find_first_value

_TOOL_SPAN_PREFIXES = ("execute_tool ", "running tool: ")


class TraceCollector:
    """Collects spans in any order and from several files. `finish_traces` adds their content to `log`."""

    def __init__(self, log: ConversationLog, tool_lists: ToolListReader) -> None:
        self._log, self._tool_lists = log, tool_lists
        self._traces: dict[str, dict[str, Span]] = defaultdict(dict)
        self._messages: dict[Hashable, Message] = {}
        self._wrapper_records: dict[str, list[SpanRecord] | None] = {}
        """By trace id, the spans that may have a transcript, or `None` once a model span has messages."""

    def add_span(self, record: SpanRecord) -> None:
        """Add `record`. A span that was already added is replaced."""
        for name, fields in record.events:
            if name.startswith(("gen_ai.client.inference", "gen_ai.content.")):
                record.attributes |= fields
        attributes = record.attributes
        kind = conventions.classify_span(attributes)
        span = Span(record.id, record.parent_id, kind, record.name, record.start_time, record.end_time)
        span.error, span.model = record.error, _find_text(conventions.MODEL_KEYS, attributes)
        span.thread_id = _find_text(conventions.THREAD_ID_KEYS, attributes)
        span.agent = _find_text(conventions.AGENT_KEYS, attributes)
        if kind is SpanKind.AGENT and "gen_ai.operation.name" not in attributes:
            span.agent = span.agent or record.name
        try:
            if kind is SpanKind.MODEL:
                self._read_model_call(record, span)
            elif kind is SpanKind.TOOL:
                _read_tool_execution(attributes, span)
            elif (wrapper_records := self._wrapper_records.setdefault(record.trace_id, [])) is not None:
                wrapper_records.append(record)
        except InputError as error:
            raise InputError(f"span {record.name!r:.60} ({record.id:.40}): {error}") from None
        self._traces[record.trace_id][record.id] = span

    def finish_traces(self) -> None:
        """Add the conversations and operations of each trace to the log."""
        operation_count, span_count = len(self._log.operations), sum(map(len, self._traces.values()))
        for trace_id, spans in self._traces.items():
            self._read_transcript(self._wrapper_records.get(trace_id) or [], spans)
            TraceAssembler(self._log, trace_id, SpanTree(spans)).assemble_trace()
        if span_count and len(self._log.operations) == operation_count and not self._log.conversations:
            raise InputError(
                f"No span (of {span_count:,}) is a model call or a tool call with OpenTelemetry GenAI, "
                "OpenInference or Langfuse attributes. Export all spans of each trace, not only its root; "
                "from Langfuse, export the observations. Nothing was imported."
            )

    def _read_model_call(self, record: SpanRecord, span: Span) -> None:
        response = conventions.find_response(record)
        finish_reason = conventions.find_finish_reason(record.attributes) or get_finish_reason(response)
        if is_content_filtered(finish_reason):
            span.error = span.error or "A content filter ended the reply."
        if span.error:
            return
        request = conventions.find_request(record)
        history, tools = read_history(request)
        span.omissions = Counter()
        reply = [] if response is None else read_reply(response, span.omissions)
        if len(reply) > 1 and all(message["role"] == "assistant" for message in reply):
            if conventions.has_several_choices(record.attributes):
                span.omissions[Omission.EXTRA_CHOICES] += len(reply) - 1
                del reply[1:]
            reply = [reduce(merge_replies, reply)]
        if response is not None and not span.omissions[Omission.BUILT_IN_CALLS]:
            check_finish_reason(finish_reason, reply)
        span.omissions = +span.omissions or None
        span.model = span.model or _find_text(("model",), request)
        span.response_id = _find_text(("gen_ai.response.id",), record.attributes)
        if reply and reply[-1]["role"] != "user":
            messages = self._intern_messages(join_exchange(_merge_split_replies(history), reply))
            span.conversation = Conversation(messages, self._tool_lists.read_tools(tools))
            span.reply_index = _find_reply_index(messages, reply)
            self._wrapper_records[record.trace_id] = None

    def _read_transcript(self, records: list[SpanRecord], spans: dict[str, Span]) -> None:
        """Use the longest transcript with tool calls in `records`, the agent and chain spans of a trace.

        One without tool calls may omit them, so it would not show that the model selected no tool.
        """
        transcripts = []
        for record in records:
            # These spans may hold any value. One that is not a transcript is counted as skipped.
            with suppress(InputError):
                history, tools = read_history(conventions.find_request(record))
                reply = read_reply(conventions.find_response(record), Counter())
                if any("tool_calls" in message for message in reply):
                    messages = join_exchange(history, reply)
                    conversation = Conversation(messages, self._tool_lists.read_tools(tools))
                    transcripts.append((spans[record.id], conversation, _find_reply_index(messages, reply)))
        if transcripts:
            span, conversation, reply_index = max(transcripts, key=lambda item: len(item[1].messages))
            span.conversation, span.reply_index = conversation, reply_index

    def _intern_messages(self, messages: list[Message]) -> list[Message]:
        """Share one copy of each message, since every model call repeats the conversation so far."""
        return [self._messages.setdefault(_build_message_key(message), message) for message in messages]


def _build_message_key(message: Message) -> Hashable:
    """Return a key that equal messages share. A tuple of the message's strings is cheaper than a digest."""
    if isinstance(content := message["content"], list):
        return compute_digest(message)
    key: tuple[Any, ...] = (message["role"], content, message.get("tool_call_id"))
    for call in message.get("tool_calls", ()):
        key += (call["id"], *call["function"].values())
    return key


def _merge_split_replies(messages: list[Message]) -> list[Message]:
    """Merge the calls of one reply, which instrumentations of the Responses API log as a message each."""
    merged: list[Message] = []
    for message in messages:
        is_continuation = "tool_calls" in message and merged and merged[-1]["role"] == "assistant"
        merged.append(merge_replies(merged.pop(), message) if is_continuation else message)
    return merged


def _find_reply_index(messages: list[Message], reply: list[Message]) -> int:
    """Return the index at which `reply` starts in `messages`, after any input that it repeats."""
    index = len(messages)
    while index > len(messages) - len(reply) and messages[index - 1]["role"] in ("assistant", "tool"):
        index -= 1
    return index


def _read_tool_execution(attributes: Fields, span: Span) -> None:
    name = _find_text(conventions.TOOL_NAME_KEYS, attributes)
    span.name = name or reduce(str.removeprefix, _TOOL_SPAN_PREFIXES, span.name)
    arguments = decode_json_text(find_first_value(conventions.ARGUMENT_KEYS, attributes))
    if isinstance(arguments, dict) and arguments.keys() == {"args", "kwargs"} and not arguments["args"]:
        arguments = arguments["kwargs"]
    call_id = find_first_value(conventions.CALL_ID_KEYS, attributes)
    span.call = read_call({"id": call_id, "name": span.name, "arguments": arguments})
    span.result = normalize_result_content(find_first_value(conventions.RESULT_KEYS, attributes))


def _find_text(names: tuple[str, ...], attributes: Fields) -> str | None:
    value = find_first_value(names, attributes)
    return None if value is None else sys.intern(str(value))
