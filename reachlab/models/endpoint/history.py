"""Read a history, which is in the Chat Completions format, for translation to another API.

An assistant message may hold the items that its API returned, such as signed reasoning, under
`NATIVE_OUTPUT_FIELD`. A tool call among them has no name or arguments: those are only in `tool_calls`,
where secrets are redacted.
"""

from collections.abc import Callable, Collection
from typing import Any

from reachlab.core.case import Message
from reachlab.core.errors import RequestError
from reachlab.models.backend import ToolSet
from reachlab.models.encoding import encode_json
from reachlab.models.tool_names import build_wire_names, sanitize_name

NATIVE_OUTPUT_FIELD = "native_output"
SYSTEM_ROLES = ("system", "developer")

Item = dict[str, Any]
"""An item of the Responses API, or a content block of the Messages API."""


def encode_function(call: Message, tool_set: ToolSet) -> dict[str, str]:
    """Return the wire `name` and the JSON `arguments` of an entry of `tool_calls`."""
    name, arguments = call["function"]["name"], call["function"].get("arguments") or "{}"
    return {
        "name": tool_set.compute_cached(build_wire_names).get(name) or sanitize_name(name),
        "arguments": arguments if isinstance(arguments, str) else encode_json(arguments).decode(),
    }


def read_call_id(message: Message, key: str) -> str:
    """Return the call id under `key`, which both APIs require to pair a result with its call."""
    if not (call_id := message.get(key)):
        raise RequestError(f"A tool call or result in the conversation has no {key!r}. Add one.")
    return str(call_id)


def list_content_parts(message: Message) -> list[Item]:
    """Return the content of `message` as a list of parts, without empty text."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    return [part if isinstance(part, dict) else {"type": "text", "text": str(part)} for part in parts if part]


def convert_parts(message: Message, converters: dict[str, Callable[[Item], Item]]) -> list[Item]:
    """Convert each content part by its type. A part of another type is left for the server to judge."""
    try:
        return [converters.get(part.get("type", "text"), dict)(part) for part in list_content_parts(message)]
    except (KeyError, TypeError) as error:
        raise RequestError(
            f"A content part of a {message['role']} message is not in OpenAI's format ({error!r})."
        ) from None


def strip_call_fields(items: list[Item], call_type: str, call_fields: Collection[str]) -> list[Item]:
    """Return `items` as they are stored: those of `call_type` lose their `call_fields`."""
    return [
        {key: value for key, value in item.items() if key not in call_fields}
        if item.get("type") == call_type
        else item
        for item in items
    ]


def build_assistant_message(thought: str, text: str, calls: list[Message]) -> Message:
    """Return the parser's input. As a content part, `thought` is not copied into the history."""
    content = [{"thinking": thought}, {"text": text}] if thought else text or None
    return {"content": content, "tool_calls": calls}


def get_native_items(message: Message, api: str) -> list[Item]:
    """Return the stored items of `message` if they came from `api`, else an empty list."""
    items: list[Item] = message.get(NATIVE_OUTPUT_FIELD, {}).get(api, [])
    return items


def merge_native_items(
    native_items: list[Item], texts: list[Item], calls: list[Item], text_type: str, call_type: str
) -> list[Item]:
    """Return an assistant turn: `native_items` in their order, completed with `texts` and `calls`."""
    if not native_items:
        return texts + calls
    types = [item.get("type") for item in native_items]
    if types.count(call_type) != len(calls) or (texts and text_type not in types):
        # The parser repaired the reply, so its own text and calls are replaced.
        reasoning = [item for item in native_items if item.get("type") not in (text_type, call_type)]
        return [*reasoning, *texts, *calls]
    remaining_calls = iter(calls)
    return [item | next(remaining_calls) if item.get("type") == call_type else item for item in native_items]
