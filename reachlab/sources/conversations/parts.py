"""Read one content part or tool call, in the format of any provider or framework."""

import json
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import escape_surrogates
from reachlab.sources.conversations.values import Fields, find_first_value, format_keys
from reachlab.sources.formats.documents import check_depth

_encode_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
_CALL_ID_KEYS = ("tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "call_id", "id")
_NAME_KEYS = ("name", "toolName", "tool_name")
_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters")
_RESULT_KEYS = ("response", "result", "output", "content", "errorText")
_TEXT_KEYS = ("text", "content", "refusal")
_TEXT_TYPES = {"text", "input_text", "output_text", "refusal"}
_CALL_TYPES = {"tool_call", "tool_use", "function_call", "function", "invalid_tool_call"}
_RESULT_TYPES = {"tool_call_response", "tool_result", "function_response"}
_IGNORED_TYPES = {
    *("reasoning", "thinking", "redacted_thinking", "redacted_reasoning", "reasoning_content", "compaction"),
    *("step_start", "source", "source_url", "source_document", "cachePoint", "tool_approval_request"),
    *("tool_approval_response", "server_tool_call_response", "server_tool_result"),
    *("reasoningContent", "codeExecutionResult", "code_execution_result"),
}
_BUILT_IN_CALL_TYPES = {
    *("server_tool_use", "mcp_tool_use", "server_tool_call"),
    *("executableCode", "executable_code"),
}
_MEDIA_TYPES = {
    *("image", "image_url", "input_image", "audio", "audio_url", "input_audio", "output_audio", "video"),
    *("video_url", "input_video", "file", "input_file", "document", "document_url", "blob", "uri", "binary"),
    *("media", "search_result", "container_upload", "inlineData", "inline_data", "fileData", "file_data"),
}
# Gemini and Bedrock parts have no `type`: the name of their only field is the type.
_TYPES_BY_FIELD = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_call"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **{name: name for name in (*_MEDIA_TYPES, *_IGNORED_TYPES, *_BUILT_IN_CALL_TYPES)},
}


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call, whose `arguments` are JSON text."""

    id: str | None
    name: str
    arguments: str


@dataclass(slots=True)
class ToolResult:
    """The result of the call that has `call_id`, or else of a call to `name`."""

    call_id: str | None
    name: str | None
    content: Any


class Marker(Enum):
    """A part that is understood, and has no equivalent in a chat message."""

    BUILT_IN_CALL = auto()


type Part = str | dict[str, Any] | ToolCall | ToolResult | Marker
"""A string is text, and a dictionary is an image, audio or file part."""


def read_part(part: Any) -> list[Part]:
    """Return the content of `part`. Reasoning has none. Raise `InputError` if its type is unknown.

    >>> read_part({"functionCall": {"name": "track", "args": {"number": 7}}})
    [ToolCall(id=None, name='track', arguments='{"number": 7}')]
    """
    if isinstance(part, str):
        return [part]
    if not isinstance(part, dict):
        raise InputError(f"a content part should be a string or an object, not {part!r:.60}.")
    part_type, fields = _identify_part(part)
    if part_type in _TEXT_TYPES:
        if isinstance(text := find_first_value(_TEXT_KEYS, fields), str):
            return [text]
        if fields.keys().isdisjoint(_TEXT_KEYS):
            raise InputError(f"a text part has no 'text' or 'content', but {format_keys(fields)}.")
        if isinstance(text, list):
            return [item for child in text for item in read_part(child)]
        return [str(text.get("value", text) if isinstance(text, dict) else "" if text is None else text)]
    if part_type in _BUILT_IN_CALL_TYPES or fields.get("providerExecuted") or fields.get("builtin"):
        return [] if part_type in _RESULT_TYPES else [Marker.BUILT_IN_CALL]
    if part_type in _CALL_TYPES:
        return [read_call(fields)]
    if part_type in _RESULT_TYPES:
        return [_read_result(fields)]
    if part_type in _MEDIA_TYPES:
        return [_read_media(part_type, fields)]
    if part_type in _IGNORED_TYPES or part_type.endswith("_tool_result") or part_type.startswith("data_"):
        return []
    if part_type == "tool_invocation":
        return _read_ui_tool_part(fields.get("toolInvocation") or fields)
    if part_type == "dynamic_tool" or (part_type.startswith("tool_") and "toolCallId" in fields):
        return _read_ui_tool_part({"toolName": str(fields.get("type")).removeprefix("tool-"), **fields})
    raise InputError(f"a content part has an unknown type: {part!r:.80}. Convert or remove it.")


def is_known_part(part: Any) -> bool:
    """Return whether `part` is an object that `read_part` accepts."""
    with suppress(InputError):
        return isinstance(part, dict) and read_part(part) is not None
    return False


def read_call(entry: Any) -> ToolCall:
    """Read a tool call whose name and arguments are its own fields, or those of its `function`."""
    function = entry.get("function") or entry.get("custom") or entry if isinstance(entry, dict) else None
    name = find_first_value(_NAME_KEYS, function) if isinstance(function, dict) else None
    if function is None or not isinstance(name, str):
        raise InputError(f"a tool call has no function name: {entry!r:.80}.")
    arguments = find_first_value(_ARGUMENT_KEYS, function) or {}
    if isinstance(arguments, str):
        # Keep malformed arguments verbatim: the tool selection can still be scored.
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    text = arguments if isinstance(arguments, str) else _encode_json(arguments)
    call_id = find_first_value(_CALL_ID_KEYS, entry)
    return ToolCall(str(call_id) if call_id else None, name, escape_surrogates(text))


def normalize_result_content(content: Any) -> Any:
    """Return a tool's result as a string, or as a list of parts if it includes images, audio or files."""
    match content:
        case None | str():
            return content or ""
        case {"type": "text" | "json" | "error-text" | "error-json" | "content", "value": value}:
            return normalize_result_content(value)  # The Vercel AI SDK's wrapper.
        case list() if all(map(_is_result_part, content)):
            return join_content([item for part in content for item in read_part(part)])
    return _encode_json(content)


def join_content(parts: list[Part]) -> Any:
    """Join the text and media in `parts` into the `content` of a chat message."""
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]
    if not any(isinstance(part, dict) for part in parts):
        return "\n".join([part for part in parts if isinstance(part, str)])
    return [
        {"type": "text", "text": part} if isinstance(part, str) else part
        for part in parts
        if isinstance(part, str | dict)
    ]


def _identify_part(part: dict[str, Any]) -> tuple[str, Fields]:
    """Return the type of `part` in snake case, and the object that has its fields."""
    if part_type := part.get("type"):
        return str(part_type).replace("-", "_"), part
    if part.get("text") is not None:
        return "reasoning" if part.get("thought") else "text", part
    for name, value in part.items():
        if isinstance(value, dict) and name in _TYPES_BY_FIELD:
            return _TYPES_BY_FIELD[name], value
    if "toolName" in part:
        return "tool_invocation", part
    if part.get("thoughtSignature") or part.get("thought_signature"):
        return "reasoning", part
    is_call = "function" in part or ("name" in part and not part.keys().isdisjoint(_ARGUMENT_KEYS))
    return "tool_call" if is_call else "", part


def _is_result_part(part: Any) -> bool:
    """Return whether `part` is text or media, and not a row of data that the tool returned."""
    if not isinstance(part, dict):
        return isinstance(part, str)
    if part.get("type") in ("text", "input_text", "output_text") or part.keys() == {"text"}:
        return isinstance(part.get("text"), str)
    return part.get("type") in ("image", "image_url", "input_image", "input_audio", "input_file")


def _read_result(fields: Fields) -> ToolResult:
    call_id = find_first_value(_CALL_ID_KEYS, fields)
    return ToolResult(
        str(call_id) if call_id else None,
        find_first_value(_NAME_KEYS, fields),
        normalize_result_content(find_first_value(_RESULT_KEYS, fields)),
    )


def _read_ui_tool_part(fields: Any) -> list[Part]:
    """Read a tool part of the Vercel AI SDK's `UIMessage`, which has both the call and its result."""
    call = read_call(fields)
    return [call] if fields.keys().isdisjoint(_RESULT_KEYS) else [call, _read_result(fields)]


def _read_media(part_type: str, fields: Fields) -> dict[str, Any]:
    """Convert an image to Chat Completions' `image_url`. Keep any other media as it was logged."""
    check_depth([fields], "a content part")
    source = fields["source"] if isinstance(fields.get("source"), dict) else fields
    media_type = str(find_first_value(("media_type", "mediaType", "mime_type", "mimeType"), source) or "")
    data = find_first_value(
        ("url", "uri", "fileUri", "file_uri", "data", "base64", "content", "image"), source
    )
    if isinstance(data, str) and (part_type == "image" or media_type.startswith("image/")):
        is_url = data.startswith(("data:", "http://", "https://", "gs://"))
        url = data if is_url else f"data:{media_type or 'image/png'};base64,{data}"
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": part_type, **fields}
