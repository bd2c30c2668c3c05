"""Translate a history from the Chat Completions format to the Messages API's."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256

import orjson

from reachlab.core.case import Message
from reachlab.core.errors import RequestError
from reachlab.models.backend import ToolSet
from reachlab.models.endpoint.history import (
    SYSTEM_ROLES,
    Item,
    convert_parts,
    encode_function,
    get_native_items,
    merge_native_items,
    read_call_id,
)

_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)
_VALID_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")


def _build_source(url: str) -> Item:
    if match := _DATA_URL.fullmatch(url):
        return {"type": "base64", "media_type": match[1], "data": match[2]}
    return {"type": "url", "url": url}


_PART_CONVERTERS: dict[str, Callable[[Item], Item]] = {
    "text": lambda part: {"type": "text", "text": part["text"]},
    "image_url": lambda part: {"type": "image", "source": _build_source(part["image_url"]["url"])},
    "file": lambda part: {"type": "document", "source": _build_source(part["file"]["file_data"])},
}


def build_turns(
    messages: Iterable[Message], tool_set: ToolSet, include_reasoning: bool
) -> tuple[list[Item], list[Message]]:
    """Return the `system` and `messages` fields of a request. The results of one step share a turn."""
    system_blocks: list[Item] = []
    turns: list[Message] = []
    for message in messages:
        role, blocks = message["role"], _build_content_blocks(message)
        if role in SYSTEM_ROLES:
            system_blocks += blocks
            continue
        if role == "assistant":
            calls = [_build_tool_use(call, tool_set) for call in message.get("tool_calls") or ()]
            native_items = get_native_items(message, "messages") if include_reasoning else []
            blocks = merge_native_items(native_items, blocks, calls, "text", "tool_use")
        elif role == "tool":
            content = message["content"] if isinstance(message.get("content"), str) else blocks
            call_id = _encode_call_id(read_call_id(message, "tool_call_id"))
            role, blocks = "user", [{"type": "tool_result", "tool_use_id": call_id, "content": content}]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    for turn in turns:
        if len(turn["content"]) == 1 and turn["content"][0].keys() == {"type", "text"}:
            turn["content"] = turn["content"][0]["text"]
    return system_blocks, turns


def remove_blank_text(blocks: list[Item]) -> list[Item]:
    """Remove the text blocks that hold only whitespace, which the API rejects."""
    return [block for block in blocks if block.get("type") != "text" or str(block.get("text") or "").strip()]


def _build_content_blocks(message: Message) -> list[Item]:
    content = message.get("content") or ""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content.strip() else []
    return remove_blank_text(convert_parts(message, _PART_CONVERTERS))


def _build_tool_use(call: Message, tool_set: ToolSet) -> Item:
    function = encode_function(call, tool_set)
    try:
        arguments = orjson.loads(function["arguments"])
    except orjson.JSONDecodeError:
        arguments = None
    if not isinstance(arguments, dict):
        raise RequestError(
            f"The arguments of the earlier call to {function['name']!r} are not a JSON object, "
            "which the Messages API requires. Correct them in the conversation."
        )
    call_id = _encode_call_id(read_call_id(call, "id"))
    return {"type": "tool_use", "id": call_id, "name": function["name"], "input": arguments}


def _encode_call_id(call_id: str) -> str:
    """Return a valid id. Those of other providers may contain dots and colons."""
    if _VALID_CALL_ID.fullmatch(call_id):
        return call_id
    return f"call_{sha256(call_id.encode(errors='replace')).hexdigest()[:24]}"
