"""Convert the tool calls and messages in a case from other programs' formats."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from reachlab.core.errors import InputError
from reachlab.sources.conversations.messages import normalize_messages
from reachlab.sources.conversations.values import decode_json_text, find_first_value

_ARGUMENT_KEYS = ("input_parameters", "inputParameters", "arguments", "args", "input", "parameters")
_FOREIGN_ROLES = ("human", "ai", "model", "function")
_FOREIGN_MESSAGE_KEYS = ("parts", "lc", "additional_kwargs", "function_call", "toolCalls", "toolInvocations")
_CHAT_PART_TYPES = ("image_url", "input_audio", "file", "refusal")


def convert_call_objects(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Split calls in `expected` into names and `arguments`, and convert messages to the chat format.

    >>> convert_call_objects({"expected": [{"name": "track", "input_parameters": {"number": 7}}]})
    {'expected': ['track'], 'arguments': [{'number': 7}]}
    """
    converted = dict(fields)
    for name in ("messages", "query"):
        messages = decode_json_text(fields.get(name)) if name == "messages" else fields.get(name)
        if isinstance(messages, list) and any(map(_is_foreign_message, messages)):
            converted[name] = normalize_messages(messages)
    if calls := _list_call_objects(fields.get("expected")):
        names, arguments = zip(*map(_split_call, calls), strict=True)
        converted["expected"] = list(names)
        if any(item is not None for item in arguments):
            if fields.get("arguments"):
                raise InputError("both 'expected' and 'arguments' have the expected arguments. Keep one.")
            converted["arguments"] = list(arguments)
    return converted


def _list_call_objects(value: Any) -> list[Any]:
    if isinstance(value, str) and "{" in value and isinstance(value := decode_json_text(value), str):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(value[: 2**20])  # pandas writes a list of objects as a Python literal.
    calls = list(value) if isinstance(value, list | tuple) else [value]
    return calls if any(isinstance(call, dict) for call in calls) else []


def _split_call(call: Any) -> tuple[Any, Any]:
    """Return the name and the expected arguments of `call`. The arguments are `None` if it has none."""
    if not isinstance(call, dict):
        return call, None
    function = call["function"] if isinstance(call.get("function"), dict) else call
    if not (name := find_first_value(("name", "tool_name", "toolName", "tool"), function)):
        raise InputError(f"an expected call has no 'name': {call!r:.80}.")
    arguments = decode_json_text(find_first_value(_ARGUMENT_KEYS, function))
    if not isinstance(arguments, dict | None):
        raise InputError(f"the arguments of the expected call {name!r} are not an object: {arguments!r:.60}.")
    return name, arguments


def _is_foreign_message(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    if message.get("role") in _FOREIGN_ROLES or any(message.get(key) for key in _FOREIGN_MESSAGE_KEYS):
        return True
    if "role" not in message:
        return "type" in message
    calls, parts = (message.get(key) for key in ("tool_calls", "content"))
    return (
        (isinstance(calls, list) and any(isinstance(c, dict) and "function" not in c for c in calls))
        or (isinstance(parts, list) and message["role"] != "tool" and not all(map(_is_chat_part, parts)))
        or (isinstance(parts, list) and any(isinstance(p, dict) and "toolCallId" in p for p in parts))
    )


def _is_chat_part(part: Any) -> bool:
    return isinstance(part, dict) and (
        part.get("type") in _CHAT_PART_TYPES or (part.get("type") == "text" and "text" in part)
    )
