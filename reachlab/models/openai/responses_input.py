"""Translate a history and options from the Chat Completions format to the Responses API's."""

from collections.abc import Callable, Iterable
from typing import Any

from reachlab.core.case import Message
from reachlab.models.backend import ToolSet
from reachlab.models.encoding import coerce_dict, join_strings
from reachlab.models.endpoint.history import (
    SYSTEM_ROLES,
    Item,
    convert_parts,
    encode_function,
    get_native_items,
    list_content_parts,
    merge_native_items,
    read_call_id,
)

_PART_CONVERTERS: dict[str, Callable[[Item], Item]] = {
    "text": lambda part: {"type": "input_text", "text": part["text"]},
    "image_url": lambda part: {
        "type": "input_image",
        "image_url": part["image_url"]["url"],
        "detail": part["image_url"].get("detail", "auto"),
    },
    "file": lambda part: {"type": "input_file", **part["file"]},
}
_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def build_input_items(messages: Iterable[Message], tool_set: ToolSet, include_reasoning: bool) -> list[Item]:
    """Return the `input` field of a request."""
    items: list[Item] = []
    for message in messages:
        role, content = message["role"], message.get("content")
        if role == "assistant":
            items += _build_assistant_items(message, tool_set, include_reasoning)
            continue
        if not isinstance(content, str):
            content = convert_parts(message, _PART_CONVERTERS) or ""
        items.append(
            {
                "type": "function_call_output",
                "call_id": read_call_id(message, "tool_call_id"),
                "output": content,
            }
            if role == "tool"
            else {"role": role, "content": content}
        )
    return items


def _build_assistant_items(message: Message, tool_set: ToolSet, include_reasoning: bool) -> list[Item]:
    text = message.get("content") or ""
    if not isinstance(text, str):
        text = join_strings(list_content_parts(message), "text", "\n")
    texts = [{"type": "message", "role": "assistant", "content": text}] if text else []
    calls = [
        {"type": "function_call", "call_id": read_call_id(call, "id"), **encode_function(call, tool_set)}
        for call in message.get("tool_calls") or ()
    ]
    native_items = get_native_items(message, "responses") if include_reasoning else []
    return merge_native_items(native_items, texts, calls, "message", "function_call")


def add_cache_breakpoint(items: list[Item]) -> list[Item]:
    """Mark the end of the prefix that trials share: the tools, and any leading system message.

    Only a content part can be marked, so without a system message an empty part precedes the user's.
    """
    if not items or items[0].get("role") not in (*SYSTEM_ROLES, "user"):
        return items
    first_item, *other_items = items
    content = first_item["content"]
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    if first_item["role"] == "user":
        parts = [{"type": "input_text", "text": "", **_BREAKPOINT}, *parts]
    else:
        parts = [*parts[:-1], parts[-1] | _BREAKPOINT]
    return [first_item | {"content": parts}, *other_items]


def translate_options(chat_options: dict[str, Any]) -> dict[str, Any]:
    """Rename the options that are spelled as in Chat Completions, so that they work with either API.

    >>> translate_options({"reasoning_effort": "low", "top_p": 0.9})
    {'top_p': 0.9, 'reasoning': {'effort': 'low'}}
    """
    options = dict(chat_options)
    if "max_completion_tokens" in options:
        options["max_output_tokens"] = options.pop("max_completion_tokens")
    for name, nested_key in (("response_format", "json_schema"), ("tool_choice", "function")):
        if isinstance(value := options.get(name), dict) and nested_key in value:
            options[name] = {"type": nested_key, **coerce_dict(value[nested_key])}
    for name, parent, key in (
        ("reasoning_effort", "reasoning", "effort"),
        ("verbosity", "text", "verbosity"),
        ("response_format", "text", "format"),
    ):
        if name in options:
            options[parent] = coerce_dict(options.get(parent)) | {key: options.pop(name)}
    return options
