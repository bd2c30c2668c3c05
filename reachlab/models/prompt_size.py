"""Measure a request's prompt, and identify the prefix that it shares with other requests."""

from itertools import takewhile
from typing import Any, NamedTuple

import orjson

from reachlab.core.case import Message
from reachlab.models.backend import Request, ToolSet

SYSTEM_ROLES = ("system", "developer")


class Prefix(NamedTuple):
    """The tools and leading system messages of a prompt. Equal prefixes share a prompt cache entry."""

    content_hash: int
    size: int
    """In bytes."""


def measure_prompt(request: Request) -> int:
    """Return the UTF-8 bytes of the tools and of the messages' text, without reasoning or images."""
    return request.tool_set.compute_cached(_describe_tools).size + sum(
        map(_measure_message, request.messages)
    )


def compute_prefix(request: Request) -> Prefix:
    """Return the prefix of `request`. Its hash is valid only in this process."""
    prefix = request.tool_set.compute_cached(_describe_tools)
    for message in takewhile(lambda message: message["role"] in SYSTEM_ROLES, request.messages):
        content_hash = hash((prefix.content_hash, str(message.get("content"))))
        prefix = Prefix(content_hash, prefix.size + _measure_message(message))
    return prefix


def _describe_tools(tool_set: ToolSet) -> Prefix:
    definitions = [
        {"name": name, "description": tool.description, "parameters": tool.input_schema}
        for name, tool in tool_set.tools.items()
    ]
    content = orjson.dumps(definitions)
    return Prefix(hash(content), len(content))


def _measure_message(message: Message) -> int:
    content = message.get("content")
    texts = (
        [part.get("text") for part in content if isinstance(part, dict)]
        if isinstance(content, list)
        else [content]
    )
    texts += [call["function"].get("arguments") for call in message.get("tool_calls") or ()]
    return sum(map(_measure_text, texts))


def _measure_text(text: Any) -> int:
    if not isinstance(text, str):
        return 0
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
