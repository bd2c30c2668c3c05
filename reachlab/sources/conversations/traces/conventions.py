"""Find a span's kind, request and response in the attributes that each semantic convention defines."""

from collections import defaultdict
from enum import Enum, auto
from typing import Any

from reachlab.sources.conversations.exchanges import read_request
from reachlab.sources.conversations.traces.spans import SpanRecord, flatten_attributes
from reachlab.sources.conversations.values import (
    Fields,
    decode_complete_json,
    decode_json_text,
    find_first_value,
    parse_object,
)

MODEL_KEYS = (
    *("gen_ai.request.model", "llm.model_name", "langfuse.observation.model.name", "ai.model.id"),
    "gen_ai.response.model",
)
THREAD_ID_KEYS = ("session.id", "gen_ai.conversation.id", "langfuse.session.id")
AGENT_KEYS = ("gen_ai.agent.name", "agent.name", "agent_name")
TOOL_NAME_KEYS = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
CALL_ID_KEYS = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
INPUT_KEYS = ("langfuse.observation.input", "input.value", "traceloop.entity.input")
OUTPUT_KEYS = ("langfuse.observation.output", "output.value", "traceloop.entity.output")
ARGUMENT_KEYS = ("gen_ai.tool.call.arguments", "tool_arguments", "ai.toolCall.args", *INPUT_KEYS)
RESULT_KEYS = ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", *OUTPUT_KEYS)
_TOOL_LIST_KEYS = ("gen_ai.tool.definitions", "ai.prompt.tools", "langfuse.observation.metadata.tools")
_FINISH_REASON_KEYS = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
_REDACTED = "__REDACTED__"  # OpenInference's placeholder for hidden content.


class SpanKind(Enum):
    """What a span measures."""

    MODEL = auto()
    TOOL = auto()
    AGENT = auto()
    OTHER = auto()


_KIND_KEYS = (
    *("gen_ai.operation.name", "openinference.span.kind", "langfuse.observation.type", "ai.operationId"),
    *("traceloop.span.kind", "llm.request.type"),
)
_KINDS_BY_VALUE = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), SpanKind.MODEL),
    **dict.fromkeys(("llm", "generation", "dogenerate", "dostream"), SpanKind.MODEL),
    **dict.fromkeys(("execute_tool", "tool", "toolcall"), SpanKind.TOOL),
    **dict.fromkeys(("invoke_agent", "agent"), SpanKind.AGENT),
}


def classify_span(attributes: Fields) -> SpanKind:
    """Return the kind that the first convention in `attributes` gives the span."""
    values = [str(attributes[key]).rpartition(".")[2].lower() for key in _KIND_KEYS if key in attributes]
    if kind := next((_KINDS_BY_VALUE[value] for value in values if value in _KINDS_BY_VALUE), None):
        return kind
    if "gen_ai.tool.name" in attributes:
        return SpanKind.TOOL
    has_messages = any(
        key.startswith(("gen_ai.output.messages", "gen_ai.completion", "llm.output_messages"))
        for key in attributes
    )
    return SpanKind.MODEL if has_messages and set(values) <= {"unknown", "span"} else SpanKind.OTHER


def find_request(span: SpanRecord) -> dict[str, Any]:
    """Return the model input of `span` as a request body. It is empty if no content was captured."""
    attributes = span.attributes
    if messages := (
        find_first_value(("gen_ai.input.messages", "ai.prompt.messages"), attributes)
        or _read_openinference_messages(attributes, "llm.input_messages")
        or _read_indexed_messages(attributes, "gen_ai.prompt")
        or _read_events(span, is_output=False)
    ):
        request = {"messages": messages}
    else:
        value = find_first_value((*INPUT_KEYS, "gen_ai.prompt", "ai.prompt"), attributes)
        request = read_request(None if value == _REDACTED else value)
    if system := attributes.get("gen_ai.system_instructions"):
        request = {"system": system, **request}
    if tools := _find_tools(attributes):
        request = {**request, "tools": tools}
    return request


def find_response(span: SpanRecord) -> Any:
    """Return the decoded model output of `span`, or `None` if no content was captured."""
    attributes = span.attributes
    if messages := find_first_value(("gen_ai.output.messages", "pydantic_ai.all_messages"), attributes):
        return decode_complete_json(messages, "the output message list") or None
    if messages := (
        _read_openinference_messages(attributes, "llm.output_messages")
        or _read_indexed_messages(attributes, "gen_ai.completion")
        or _read_events(span, is_output=True)
    ):
        return [
            message | {"role": "assistant"} if not message.get("role") else message for message in messages
        ]
    text = find_first_value(("ai.response.text", "ai.response.object"), attributes)
    if (calls := attributes.get("ai.response.toolCalls")) or text:
        return {"role": "assistant", "content": text, "tool_calls": calls}
    value = find_first_value((*OUTPUT_KEYS, "gen_ai.completion"), attributes)
    return None if value == _REDACTED else decode_complete_json(value, "the output") or None


def find_finish_reason(attributes: Fields) -> Any:
    """Return the finish reason of the first choice, or `None`."""
    reasons = decode_json_text(find_first_value(_FINISH_REASON_KEYS, attributes))
    return next(iter(reasons), None) if isinstance(reasons, list) else reasons


def has_several_choices(attributes: Fields) -> bool:
    """Return whether the output messages are alternatives, as opposed to the items of one reply."""
    choice_count = attributes.get("gen_ai.request.choice.count")
    choice_count = choice_count or parse_object(attributes.get("llm.invocation_parameters")).get("n")
    return choice_count not in (None, 1, "1")


def _find_tools(attributes: Fields) -> Any:
    return (
        find_first_value(_TOOL_LIST_KEYS, attributes)
        or [tool.get("tool.json_schema", tool) for tool in _read_indexed(attributes, "llm.tools")]
        or _read_indexed(attributes, "llm.request.functions")
        or parse_object(attributes.get("llm.invocation_parameters")).get("tools")
        or parse_object(attributes.get("model_request_parameters")).get("function_tools")
    )


def _read_indexed(attributes: Fields, name: str) -> list[dict[str, Any]]:
    """Return the flat attributes of each element of the list `name`, whose keys are `name.0.field`."""
    if isinstance(elements := decode_json_text(attributes.get(name)), list):
        return [flatten_attributes(parse_object(element)) for element in elements]
    prefix = f"{name}."
    elements_by_index: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if key.startswith(prefix):
            index, _, field_name = key[len(prefix) :].partition(".")
            if index.isdecimal():
                elements_by_index[int(index[:9])][field_name] = value
    return [elements_by_index[index] for index in sorted(elements_by_index)]


def _read_openinference_messages(attributes: Fields, name: str) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    for fields in _read_indexed(attributes, name):
        if not any(key.startswith("message.") for key in fields):
            messages.append(fields)  # Another format, or an unknown one, which is reported later.
            continue
        calls = [
            {
                "id": call.get("tool_call.id"),
                "name": call.get("tool_call.function.name"),
                "arguments": call.get("tool_call.function.arguments"),
            }
            for call in _read_indexed(fields, "message.tool_calls")
        ]
        if function_name := fields.get("message.function_call_name"):
            calls = calls or [
                {"name": function_name, "arguments": fields.get("message.function_call_arguments_json")}
            ]
        parts = [_convert_openinference_part(part) for part in _read_indexed(fields, "message.contents")]
        message = {
            "role": fields.get("message.role"),
            "content": parts or fields.get("message.content"),
            "tool_calls": calls,
            "tool_call_id": fields.get("message.tool_call_id"),
            "name": fields.get("message.name"),
        }
        if message["tool_call_id"] and not calls:
            message["role"] = "tool"  # Anthropic's results have the role `user`.
        messages.append(message)
    return [] if any(message.get("content") == _REDACTED for message in messages) else messages


def _convert_openinference_part(fields: Fields) -> dict[str, Any]:
    part = {key.rpartition(".")[2]: value for key, value in fields.items()}
    return {"text": "", "type": "text", **part}


def _read_indexed_messages(attributes: Fields, name: str) -> list[dict[str, Any]]:
    """Read the attributes `gen_ai.prompt.0.role` and so on, which preceded `gen_ai.input.messages`."""
    if name in attributes and not isinstance(attributes[name], list):
        return []
    return [
        {
            "content": None,
            **{
                key: value
                for key, value in fields.items()
                if not key.startswith(("tool_calls.", "function_call."))
            },
            "tool_calls": [
                {key.removeprefix("function."): value for key, value in call.items()}
                for call in _read_indexed(fields, "tool_calls")
            ],
            "function_call": "function_call.name" in fields
            and {"name": fields["function_call.name"], "arguments": fields.get("function_call.arguments")},
        }
        for fields in _read_indexed(attributes, name)
    ]


def _read_events(span: SpanRecord, *, is_output: bool) -> list[dict[str, Any]]:
    """Read the events `gen_ai.user.message`, `gen_ai.choice` and so on, which have one message each."""
    logged_events = decode_json_text(span.attributes.get("events"))  # pydantic-ai's first format.
    events = span.events or [
        (str(fields.get("event.name")), fields)
        for fields in map(parse_object, logged_events if isinstance(logged_events, list) else ())
    ]
    messages = []
    for name, fields in events:
        if is_output and name == "gen_ai.choice":
            nested = {key.removeprefix("message."): value for key, value in fields.items()}
            message = fields.get("message", nested)
            messages.append(parse_object(message) or {"content": message})
        elif not is_output and name.startswith("gen_ai.") and name.endswith(".message"):
            messages.append({"role": name.split(".")[1], "tool_call_id": fields.get("id"), **fields})
    return messages
