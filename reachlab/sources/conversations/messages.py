"""Normalize logged messages to the Chat Completions format, so that a reply equals its later copies."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from reachlab.core.case import Message
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.sources.conversations.conversation import Omission
from reachlab.sources.conversations.parts import (
    Marker,
    Part,
    ToolCall,
    ToolResult,
    is_known_part,
    join_content,
    normalize_result_content,
    read_call,
    read_part,
)
from reachlab.sources.conversations.values import (
    TOOL_CALL_KEY,
    Fields,
    decode_complete_json,
    decode_json_text,
    find_first_value,
    format_keys,
)

_ROLES = {role: role for role in ("system", "developer", "user", "assistant", "tool")} | {
    "function": "tool",
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
}
_IGNORED_ITEM_TYPES = (
    *("reasoning", "reasoning_deadline", "item_reference", "compaction", "compaction_trigger", "program"),
    *("current_time_reminder", "configuration_update", "additional_tools"),
)
_CALL_ITEM_TYPES = ("function_call", "custom_tool_call")
_CALL_LIST_KEYS = ("tool_calls", "toolCalls", "function_call", "functionCall")
_CONTENT_KEYS = ("refusal", "parts", "content", "text")
_KEYS_WITHOUT_CALLS = {"role", "finish_reason", *_CONTENT_KEYS}
_KNOWN_CALL_KEYS = {*_CALL_LIST_KEYS, "invalid_tool_calls", "toolInvocations"}


def normalize_messages(entries: Any, omissions: Counter[Omission] | None = None) -> list[Message]:
    """Convert messages of any supported format. Calls to built-in tools are counted in `omissions`.

    >>> normalize_messages([{"role": "user", "parts": [{"type": "text", "content": "Hi"}], "weight": 1}])
    [{'role': 'user', 'content': 'Hi'}]
    """
    if not isinstance(entries := decode_complete_json(entries, "the message list"), list):
        raise InputError(f"the messages should be a list, not {entries!r:.60}.")
    messages: list[Message] = []
    pending_calls: list[Message] = []
    for number, entry in enumerate(entries, 1):
        try:
            entry = _unwrap_message(entry)
            role, parts = _read_message(entry)
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
        if omissions is not None and Marker.BUILT_IN_CALL in parts:
            omissions[Omission.BUILT_IN_CALLS] += parts.count(Marker.BUILT_IN_CALL)
        for group in _split_at_results(role, parts):
            if isinstance(group, ToolResult):
                call_id = _link_result_to_call(group, pending_calls)
                messages.append({"role": "tool", "content": group.content, "tool_call_id": call_id})
                continue
            message = _build_message(role, group, len(messages))
            # The Responses API returns each call of one reply as a separate item.
            if entry.get("type") in _CALL_ITEM_TYPES and messages and messages[-1]["role"] == "assistant":
                message = merge_replies(messages.pop(), message)
            pending_calls = list(message.get("tool_calls", ()))
            messages.append(message)
    return messages


def merge_replies(first: Message, second: Message) -> Message:
    """Merge two consecutive assistant messages that are parts of one reply."""
    contents = [message["content"] for message in (first, second) if message["content"]]
    parts = [part for content in contents for part in ([content] if isinstance(content, str) else content)]
    merged = first | {"content": join_content(parts)} if second["content"] else dict(first)
    if calls := [*first.get("tool_calls", ()), *second.get("tool_calls", ())]:
        merged["tool_calls"] = calls
    return merged


def is_message(value: Any) -> bool:
    """Return whether `value` is one message, as opposed to a record or a content part."""
    return isinstance(value, dict) and "role" in _unwrap_message(value)


def _unwrap_message(entry: Any) -> Fields:
    """Remove the wrappers of LangChain's serializations, and convert their message type to a `role`."""
    if isinstance(entry := decode_json_text(entry), dict) and isinstance(entry.get("role"), str):
        return entry
    match entry:
        case {"lc": _, "id": [*_, str(type_name)], "kwargs": dict(fields)}:
            pass
        case {"type": str(type_name), "data": dict(fields)}:
            pass
        case {"type": str(type_name), "content": _}:
            fields = entry
        case [str(role), content]:
            return {"role": role, "content": content}
        case dict():
            return entry
        case _:
            raise InputError(f'it should be like {{"role": ..., "content": ...}}, not {entry!r:.60}.')
    role = type_name.removesuffix("Chunk").removesuffix("Message").lower()
    return fields | {"role": role} if role in _ROLES else fields


def _read_message(entry: Fields) -> tuple[str, list[Part]]:
    """Return the role and the parts of `entry`. The role is empty if it holds no message of its own."""
    role = entry.get("role")
    if role is None or entry.get("type") == "additional_tools":
        return _read_item(entry)
    if (role := _ROLES.get(name := str(role).strip().lower())) is None:
        raise InputError(format_unknown_name("role", name, _ROLES))
    content = find_first_value(_CONTENT_KEYS, entry)
    if role == "tool":
        parts = _read_tool_message(entry, content)
        return "user" if parts else "", parts
    parts = _read_content(content)
    if role == "assistant":
        parts = _add_listed_calls(entry, parts)
    if not parts and entry.keys().isdisjoint(_CONTENT_KEYS):
        raise InputError(f"it has no 'content' or 'parts', but {format_keys(entry)}.")
    if role != "assistant" and ToolCall in map(type, parts):
        raise InputError(f"it has a tool call, but its role is {role!r}. Set the role to 'assistant'.")
    return role, parts


def _read_item(entry: Fields) -> tuple[str, list[Part]]:
    """Read an entry without a role: a Responses API item, or a Gemini message."""
    item_type = str(entry.get("type"))
    if item_type in _CALL_ITEM_TYPES:
        return "assistant", [read_call({"id": entry.get("call_id"), "function": entry})]
    if item_type in ("function_call_output", "custom_tool_call_output"):
        return "", [ToolResult(entry.get("call_id"), None, normalize_result_content(entry.get("output")))]
    if item_type.endswith("_call") and item_type != "tool_call":
        return "", [Marker.BUILT_IN_CALL]
    if item_type in _IGNORED_ITEM_TYPES or item_type.endswith("_output") or item_type.startswith("mcp_"):
        return "", []
    if "parts" in entry and "kind" not in entry:
        return _read_message({**entry, "role": "user"})  # Gemini's default role.
    raise InputError(f"it has no 'role': {entry!r:.60}.")


def _read_tool_message(entry: Fields, content: Any) -> list[Part]:
    call_id = find_first_value(("tool_call_id", "toolCallId"), entry)
    if isinstance(content, list) and content:
        with suppress(InputError):  # A list that is not parts is the tool's own data.
            parts = _read_content(content)
            if not (parts or call_id) or any(isinstance(part, ToolResult) for part in parts):
                return parts
    return [
        ToolResult(str(call_id) if call_id else None, entry.get("name"), normalize_result_content(content))
    ]


def _read_content(content: Any) -> list[Part]:
    if isinstance(content, str):
        # Some instrumentations log a list of parts as its JSON.
        parts = decode_json_text(content) if content.startswith("[") else None
        if not (isinstance(parts, list) and parts and all(map(_is_serialized_part, parts))):
            return [content]
        content = parts
    if isinstance(content, list):
        return [item for part in content for item in read_part(part)]
    if is_known_part(content):
        return read_part(content)
    if isinstance(content, dict) and any(map(TOOL_CALL_KEY.search, content)):
        raise InputError(f"its content has tool calls in an unknown format: {content!r:.80}.")
    return [] if content is None else [json.dumps(content, ensure_ascii=False)]


def _is_serialized_part(part: Any) -> bool:
    # An answer may itself be JSON, such as [{"name": ..., "input": ...}].
    return is_known_part(part) and not part.keys().isdisjoint(
        ("type", "functionCall", "function_call", "functionResponse", "function_response", "toolUse")
    )


def _add_listed_calls(entry: Fields, parts: list[Part]) -> list[Part]:
    """Add the calls that are fields of `entry`. LangChain repeats them in `content`, so those are dropped."""
    if entry.keys() <= _KEYS_WITHOUT_CALLS:
        return parts
    extra_fields = entry.get("additional_kwargs")
    extra_fields = extra_fields if isinstance(extra_fields, dict) else {}
    raw_calls = [*_get_call_list(entry), *_coerce_to_list(entry.get("invalid_tool_calls"))]
    if calls := [read_call(call) for call in raw_calls or _get_call_list(extra_fields)]:
        return [*(part for part in parts if not isinstance(part, ToolCall)), *calls]
    if any(isinstance(part, ToolCall) for part in parts):
        return parts
    if invocations := _coerce_to_list(entry.get("toolInvocations")):
        return [*(item for invocation in invocations for item in read_part(invocation)), *parts]
    for name, value in entry.items():
        if value and name not in _KNOWN_CALL_KEYS and TOOL_CALL_KEY.search(name):
            raise InputError(f"its field {name!r} has tool calls in an unknown format. Use 'tool_calls'.")
    return parts


def _get_call_list(fields: Fields) -> list[Any]:
    return next((calls for name in _CALL_LIST_KEYS if (calls := _coerce_to_list(fields.get(name)))), [])


def _coerce_to_list(value: Any) -> list[Any]:
    value = value and decode_json_text(value)
    return value if isinstance(value, list) else [value] if value else []


def _split_at_results(role: str, parts: list[Part]) -> Iterator[ToolResult | list[Part]]:
    """Yield each tool result, and each run of other parts. One logged message may hold several steps."""
    if ToolResult not in (part_types := set(map(type, parts))):
        if role and part_types != {Marker}:
            yield parts
        return
    for is_result, group in groupby(parts, lambda part: isinstance(part, ToolResult)):
        run = list(group)
        if is_result:
            yield from (part for part in run if isinstance(part, ToolResult))
        elif any(part != "" for part in run):
            yield run


def _build_message(role: str, parts: list[Part], message_index: int) -> Message:
    content = join_content(parts)
    if ToolCall not in map(type, parts):
        return {"role": role, "content": content}
    calls = [
        {
            "id": call.id or f"call_{message_index}_{index}",
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for index, call in enumerate(part for part in parts if isinstance(part, ToolCall))
    ]
    return {"role": role, "content": content or None, "tool_calls": calls}


def _link_result_to_call(result: ToolResult, pending_calls: list[Message]) -> str:
    """Return the id of the call that `result` answers, matched by id, or else by name and order."""
    matches = (
        call
        for call in pending_calls
        if (
            call["id"] == str(result.call_id)
            if result.call_id
            else result.name in (None, call["function"]["name"])
        )
    )
    if call := next(matches, None):
        pending_calls.remove(call)
    return str(call["id"] if call else result.call_id or "")
