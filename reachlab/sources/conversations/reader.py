"""Read logs of conversations, request and response pairs, and traces."""

from collections.abc import Callable
from typing import Any

from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError
from reachlab.core.jsonable import dump_json
from reachlab.sources.conversations.conversation import Conversation, ConversationLog, Omission
from reachlab.sources.conversations.exchanges import (
    MESSAGE_LIST_KEYS,
    get_finish_reason,
    is_content_filtered,
    join_exchange,
    read_history,
    read_reply,
    read_request,
)
from reachlab.sources.conversations.messages import is_message
from reachlab.sources.conversations.records import REQUEST_KEYS, RESPONSE_KEYS, LogSource, iter_records
from reachlab.sources.conversations.timestamps import parse_timestamp
from reachlab.sources.conversations.tool_lists import ToolListReader
from reachlab.sources.conversations.traces.collector import TraceCollector
from reachlab.sources.conversations.traces.spans import read_span_record
from reachlab.sources.conversations.values import (
    TOOL_CALL_KEY,
    Fields,
    decode_complete_json,
    find_first_value,
    format_keys,
    parse_object,
)

_TIMESTAMP_KEYS = (
    *("created", "created_at", "timestamp", "time", "ts", "date", "createdAt", "createTime", "create_time"),
    *("start_time", "startTime", "started_at", "@timestamp", "datetime"),
)
_THREAD_ID_KEYS = ("conversation_id", "thread_id", "session_id")


def read_conversations(*sources: LogSource) -> ConversationLog:
    """Read paths, URLs, data frames or lists of records. Batch outputs and spans are joined across them.

    >>> chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    >>> read_conversations([{"model": "m", "messages": chat}]).conversations[0].model
    'm'
    """
    reader = _LogReader()
    batch_outputs = []
    for source in sources:
        for format_location, record in iter_records(source):
            # Read batch requests first, so that the order of `sources` does not matter.
            if isinstance(record, dict) and "custom_id" in record and not _is_batch_request(record):
                batch_outputs.append((format_location, record))
                continue
            _add_located_record(reader, format_location, record)
    for format_location, record in batch_outputs:
        _add_located_record(reader, format_location, record)
    return reader.finish_log()


def _add_located_record(reader: _LogReader, format_location: Callable[[], str], record: Any) -> None:
    try:
        reader.add_record(record)
    except (InputError, RecursionError) as error:
        reason = error if isinstance(error, InputError) else "the record is nested too deeply."
        raise InputError(f"{format_location()}: {reason} Nothing was imported.") from None


def _is_batch_request(record: Fields) -> bool:
    return record.keys() >= {"custom_id", "body"} and "response" not in record


class _LogReader:
    def __init__(self) -> None:
        self._log = ConversationLog()
        self._tool_lists = ToolListReader(self._log.omissions)
        self._traces = TraceCollector(self._log, self._tool_lists)
        self._batch_requests: dict[str, Fields] = {}
        self._answered_batch_ids: set[str] = set()

    def add_record(self, record: Any) -> None:
        if isinstance(record, list):
            record = {"messages": record}
        if not isinstance(record, dict):
            raise InputError(f"expected a conversation, with 'messages', not {record!r:.60}.")
        if span := read_span_record(record):
            self._traces.add_span(span)
            return
        request, response = _find_request(record), _find_response(record)
        if "custom_id" in record:
            name = str(record["custom_id"])
            if _is_batch_request(record):
                if self._batch_requests.setdefault(name, request or {}) != request:
                    raise InputError(f"two requests have the custom_id {name!r}. Import one batch at a time.")
                return
            request = request or self._batch_requests.get(name)
            self._answered_batch_ids.add(name)
        if _is_failure(record, response):
            self._log.failed_count += 1
        elif request is None and response is None:
            raise InputError(
                f"expected 'messages', 'request' and 'response', or a span, but found {format_keys(record)}."
            )
        else:
            self._add_conversation(record, request or {}, response)

    def finish_log(self) -> ConversationLog:
        """Return the log, after joining the records that refer to each other."""
        self._log.omissions[Omission.WITHOUT_REPLY] += len(
            self._batch_requests.keys() - self._answered_batch_ids
        )
        self._traces.finish_traces()
        return self._log

    def _add_conversation(self, record: Fields, request: Fields, response: Any) -> None:
        # The built-in calls in a request's history are counted with the responses that made them.
        history, tools = read_history(request, self._log.omissions if response is None else None)
        reply = [] if response is None else read_reply(response, self._log.omissions)
        response_fields = response if isinstance(response, dict) else {}
        timestamp = parse_timestamp(find_first_value(_TIMESTAMP_KEYS, response_fields, record, request))
        if not any("tool_calls" in message for message in (*history, *reply)):
            _check_unread_calls(record)
        if response is None:
            _check_unread_reply(record, request)
        messages = join_exchange(history, reply)
        if not reply and (not messages or messages[-1]["role"] not in ("assistant", "tool")):
            self._log.omissions[Omission.WITHOUT_REPLY] += 1
        model = find_first_value(("model", "modelId", "modelVersion"), request, record, response_fields)
        thread_id = find_first_value(_THREAD_ID_KEYS, record, parse_object(record.get("metadata")))
        identifiers = [response_fields.get("id"), record.get("custom_id"), timestamp]
        # A batch output has the same key whether or not its request was imported.
        is_batch = "custom_id" in record
        response_key = compute_digest(dump_json(identifiers if is_batch else [*identifiers, history, model]))
        self._log.conversations.append(
            Conversation(
                messages,
                self._tool_lists.read_tools(tools or find_first_value(("tools", "functions"), record)),
                model and str(model),
                timestamp,
                thread_id and str(thread_id),
                response_key if reply else None,
                is_batch,
            )
        )


def _find_request(record: Fields) -> Fields | None:
    for name in REQUEST_KEYS:
        container = parse_object(record.get(name))
        for candidate in (container, parse_object(container.get("body"))):
            if not candidate.keys().isdisjoint((*MESSAGE_LIST_KEYS, "kwargs")) and not is_message(candidate):
                return read_request(candidate)
    if not record.keys().isdisjoint(MESSAGE_LIST_KEYS):
        return record
    if (value := find_first_value(REQUEST_KEYS, record)) is not None:
        return {**record, **read_request(value)} if isinstance(value, list | str) else None
    for value in record.values():  # A transcript under another name, such as `conversation`.
        if isinstance(value, list) and value and is_message(value[0]):
            return {**record, "messages": value} if _find_response(record) is None else None
    return None


def _find_response(record: Fields) -> Any:
    if "choices" in record or "candidates" in record or isinstance(record.get("output"), list):
        return record
    if (value := find_first_value(RESPONSE_KEYS, record)) is None:
        return None
    response = decode_complete_json(value, "the response")
    return (isinstance(response, dict) and parse_object(response.get("body"))) or response


def _is_failure(record: Fields, response: Any) -> bool:
    fields = response if isinstance(response, dict) else {}
    has_reply = any(fields.get(name) for name in ("choices", "candidates", "output", "message", "role"))
    has_error = bool(record.get("error") or fields.get("error")) and (response is None or response is fields)
    return (has_error and not has_reply) or is_content_filtered(get_finish_reason(response))


def _check_unread_reply(record: Fields, request: Fields) -> None:
    """Raise `InputError` if `record`, in which no response was found, has one under another name."""
    for name, value in record.items():
        if value and value is not request.get("messages") and name not in (*MESSAGE_LIST_KEYS, *REQUEST_KEYS):
            fields = value[0] if isinstance(value, list) else value
            if is_message(fields) or (isinstance(fields, dict) and "choices" in fields):
                raise InputError(f"the field {name!r} has a reply. Name it 'response'.")


def _check_unread_calls(record: Fields) -> None:
    """Raise `InputError` if `record`, whose messages have no tool call, lists calls in a field of its own."""
    for name, value in record.items():
        if value and isinstance(value, list | dict) and TOOL_CALL_KEY.search(name):
            raise InputError(f"the field {name!r} has tool calls. Put them in an assistant message.")
