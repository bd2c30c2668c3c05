"""Detect a server that ignores `tools`, as llama.cpp does when the chat template omits them."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from reachlab.core.errors import ModelError, RequestError
from reachlab.models.backend import Reply, Request, ToolSet
from reachlab.models.errors import TEXT_PROTOCOL_HINT
from reachlab.models.tool_names import build_wire_names

_MAX_BYTES_PER_TOKEN = 8  # Tokenizers average about four.
_PADDING_MESSAGES = (
    {"role": "assistant", "content": "OK"},
    {"role": "user", "content": "Reply with the one word OK, and with nothing else at all. " * 3},
)

TokenCounter = Callable[[Request], Awaitable[int | None]]
"""Sends a request, and returns its input token count."""


class ToolSupportCheck:
    """Checks one model's replies until one shows that the model sees the tools."""

    def __init__(self) -> None:
        self.is_confirmed = self._has_dropped_tools = False
        self._probe_lock = asyncio.Lock()

    async def check_reply(
        self, request: Request, body_size: int, reply: Reply, count_tokens: TokenCounter
    ) -> None:
        """Raise `ModelError` if the server dropped the tools from `request`, which has `body_size` bytes."""
        input_tokens = reply.input_tokens
        if _mentions_tool(reply, request):
            self.is_confirmed = True
            return
        if not input_tokens or not (
            self._has_dropped_tools or input_tokens * _MAX_BYTES_PER_TOKEN < body_size
        ):
            return
        async with self._probe_lock:
            self.is_confirmed = self.is_confirmed or await _probe_server(request, input_tokens, count_tokens)
        self._has_dropped_tools = not self.is_confirmed
        if self._has_dropped_tools:
            raise ModelError(
                "the server silently drops the tools: it counts as many prompt tokens without them, "
                f"so the model never sees them. {TEXT_PROTOCOL_HINT}"
            )


async def _probe_server(request: Request, input_tokens: int, count_tokens: TokenCounter) -> bool:
    """Return `False` if `request` has `input_tokens` tokens even without its tools."""
    toolless_request = replace(request, tool_set=ToolSet(()), max_tokens=16)
    padded_request = replace(toolless_request, messages=[*request.messages, *_PADDING_MESSAGES])
    try:
        # A token count that does not grow with a longer message is a placeholder, and proves nothing.
        if (await count_tokens(padded_request) or 0) <= input_tokens:
            return True
        return await count_tokens(toolless_request) != input_tokens
    except RequestError:
        return True


def _mentions_tool(reply: Reply, request: Request) -> bool:
    """Whether `reply` calls a tool, or mentions a tool name that has `_` and is not in the messages."""
    if any(call.name in request.tool_set.tools for call in reply.calls):
        return True
    words = set(re.findall(r"[\w-]+", f"{reply.thought} {reply.text}"))
    mentioned_names = words.intersection(request.tool_set.compute_cached(build_wire_names).values())
    return any("_" in name and name not in str(request.messages) for name in mentioned_names)
