"""Convert a span of any export format to one structure, with OpenTelemetry's flat attributes."""

from dataclasses import dataclass
from typing import Any

from reachlab.core.errors import InputError
from reachlab.sources.conversations.timestamps import parse_timestamp
from reachlab.sources.conversations.values import Fields, decode_json_text, find_first_value, parse_object

_SPAN_ID_KEYS = ("spanId", "span_id", "context.span_id")
_TRACE_ID_KEYS = ("traceId", "trace_id", "context.trace_id")
_PARENT_ID_KEYS = (
    *("parentSpanId", "parent_span_id", "parent_id", "parentId"),
    *("parentObservationId", "parent_observation_id"),
)
_START_KEYS = (
    *("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime", "start_timestamp"),
    *("timeUnixNano", "timestamp"),
)
_END_KEYS = ("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime", "end_timestamp")
_OBSERVATION_TYPES = {
    *("GENERATION", "TOOL", "AGENT", "SPAN", "EVENT", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING"),
    "GUARDRAIL",
}
_LANGFUSE_TRACE_KEYS = ("observations", "htmlPath", "bookmarked")
# The attributes that have these suffixes hold the user's own objects, which are not namespaces.
_VALUE_SUFFIXES = (
    *(".value", ".arguments", ".args", ".result", ".json_schema", ".content", "parameters"),
    *(".observation.input", ".observation.output"),
)


@dataclass(slots=True)
class SpanRecord:
    """One span. Times are Unix seconds."""

    trace_id: str
    id: str
    parent_id: str | None
    name: str
    start_time: float | None
    end_time: float | None
    error: str | None
    """The error message if the span failed, or `None`."""
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]]
    """The name and the attributes of each event."""


def read_span_record(record: dict[str, Any]) -> SpanRecord | None:
    """Return `record` as a span, or `None` if it is not one."""
    context = record.get("context")
    ids = (record, context) if isinstance(context, dict) else (record,)
    trace_id, span_id = find_first_value(_TRACE_ID_KEYS, *ids), find_first_value(_SPAN_ID_KEYS, *ids)
    parent_id = find_first_value(_PARENT_ID_KEYS, record)
    if "type" in record and _is_observation(record, trace_id):
        span_id, attributes = span_id or record.get("id"), _convert_observation(record)
    elif not span_id and "id" in record and _is_langfuse_trace(record):
        trace_id, span_id, attributes = record["id"], "trace", _convert_observation(record)
    elif span_id and record.keys().isdisjoint(("messages", "request", "response", "output")):
        attributes = _read_attributes(record.get("attributes")) or _read_attribute_columns(record)
        if kind := record.get("span_kind"):
            attributes.setdefault("openinference.span.kind", kind)
        if "timeUnixNano" in record or "observedTimeUnixNano" in record:
            # A log record has the id of the span that emitted it.
            parent_id, span_id = span_id, f"{span_id}:{record.get('timeUnixNano')}"
    else:
        return None
    if not span_id:
        raise InputError("a Langfuse observation has no 'id'. Export it with its core fields.")
    events = [_read_event(event) for event in _read_list(record.get("events"), "events")]
    return SpanRecord(
        _normalize_id(trace_id or ""),
        _normalize_id(span_id),
        _normalize_id(parent_id) if parent_id else None,
        str(record.get("name") or record.get("span_name") or ""),
        parse_timestamp(find_first_value(_START_KEYS, record)),
        parse_timestamp(find_first_value(_END_KEYS, record)),
        _find_error(record, attributes, events),
        attributes,
        events,
    )


def flatten_attributes(fields: Fields, prefix: str = "") -> dict[str, Any]:
    """Join the keys of nested namespaces with dots, and drop null values.

    >>> flatten_attributes({"tool": {"name": "track"}, "input": {"value": {"number": 7}}})
    {'tool.name': 'track', 'input.value': {'number': 7}}
    """
    attributes: dict[str, Any] = {}
    for name, value in fields.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and not f".{key}".endswith(_VALUE_SUFFIXES):
            attributes |= flatten_attributes(value, f"{key}.")
        elif value is not None:
            attributes[key] = value
    return attributes


def _normalize_id(value: Any) -> str:
    return str(value).removeprefix("0x")  # The Python SDK's console format has this prefix.


def _is_observation(record: Fields, trace_id: Any) -> bool:
    if str(record["type"]).upper() in _OBSERVATION_TYPES:
        return bool(trace_id or "id" in record)
    return bool(trace_id and "id" in record and find_first_value(("startTime", "start_time"), record))


def _is_langfuse_trace(record: Fields) -> bool:
    has_trace_columns = "timestamp" in record and not record.keys().isdisjoint(("projectId", "project_id"))
    return "messages" not in record and (
        not record.keys().isdisjoint(_LANGFUSE_TRACE_KEYS) or (has_trace_columns and "tags" in record)
    )


def _convert_observation(record: Fields) -> dict[str, Any]:
    """Return the attributes from which Langfuse would build the observation or trace `record`."""
    metadata = parse_object(record.get("metadata"))
    parameters = parse_object(find_first_value(("modelParameters", "model_parameters"), record))
    model = find_first_value(("model", "providedModelName", "provided_model_name"), record)
    observation_type = str(record.get("type") or "span").upper()
    if model and observation_type not in _OBSERVATION_TYPES - {"GENERATION"}:
        observation_type = "EMBEDDING" if "embed" in str(model) else "GENERATION"
    attributes = {
        "langfuse.observation.type": observation_type,
        "langfuse.observation.input": record.get("input"),
        "langfuse.observation.output": record.get("output"),
        "langfuse.observation.level": record.get("level"),
        "langfuse.observation.status_message": find_first_value(("statusMessage", "status_message"), record),
        "langfuse.observation.model.name": model,
        "langfuse.observation.metadata.tools": find_first_value(
            ("tools", "toolDefinitions", "tool_definitions"), metadata, parameters, record
        ),
        "session.id": find_first_value(("sessionId", "session_id"), record),
    }
    # Langfuse keeps the attributes of a span from another instrumentation in its metadata.
    original_attributes = flatten_attributes(parse_object(metadata.get("attributes")))
    return (original_attributes or _read_attribute_columns(metadata)) | {
        name: value for name, value in attributes.items() if value is not None
    }


def _read_attribute_columns(record: Fields) -> dict[str, Any]:
    prefix = "attributes."
    return flatten_attributes(
        {name.removeprefix(prefix): value for name, value in record.items() if name.startswith(prefix)}
    )


def _read_attributes(value: Any) -> dict[str, Any]:
    if isinstance(value := decode_json_text(value), dict):
        return flatten_attributes(value)
    try:
        return _decode_key_values(_read_list(value, "attributes"))
    except AttributeError, KeyError, TypeError, ValueError:
        raise InputError(f"a span's attributes are not OTLP key-value pairs: {value!r:.80}.") from None


def _decode_key_values(pairs: list[Any]) -> dict[str, Any]:
    return {
        pair["key"]: (wrapper := pair.get("value") or {}).get("stringValue") or _decode_any_value(wrapper)
        for pair in pairs
    }


def _decode_any_value(wrapper: Any) -> Any:
    """Decode OTLP's `AnyValue`, an object in which one field is set."""
    for value_type, value in wrapper.items() if wrapper else ():
        if value is None:
            continue
        if value_type in ("kvlistValue", "kvlist_value"):
            return _decode_key_values(value.get("values") or [])
        if value_type in ("arrayValue", "array_value"):
            return [_decode_any_value(item) for item in value.get("values") or ()]
        return int(value) if value_type in ("intValue", "int_value") else value
    return None


def _read_list(value: Any, name: str) -> list[Any]:
    if not isinstance(value := decode_json_text(value) or [], list):
        raise InputError(f"a span's {name!r} should be a list, not {value!r:.60}.")
    return value


def _read_event(event: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(event, dict):
        raise InputError(f"a span's event should be an object, not {event!r:.60}.")
    return str(event.get("name")), _read_attributes(event.get("attributes"))


def _find_error(record: Fields, attributes: Fields, events: list[tuple[str, dict[str, Any]]]) -> str | None:
    status = record["status"] if isinstance(record.get("status"), dict) else record
    code = find_first_value(("code", "status_code", "statusCode", "status"), status)
    error_type = attributes.get("error.type")
    has_error_level = str(attributes.get("langfuse.observation.level")).upper() == "ERROR"
    if not (error_type or has_error_level or code in (2, "2") or str(code).upper().endswith("ERROR")):
        return None
    exception: Fields = next((fields for name, fields in reversed(events) if name == "exception"), {})
    message = (
        exception.get("exception.message")
        or attributes.get("langfuse.observation.status_message")
        or find_first_value(("message", "description", "status_message"), status)
    )
    error_type = error_type or exception.get("exception.type")
    return ": ".join(str(part) for part in (error_type, message) if part) or "The span has an error status."
