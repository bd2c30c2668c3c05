"""Detect a server that truncates a long prompt and answers anyway, as Ollama does.

A token count that is low for the prompt's size is only a suspicion, since tokenizers, scripts and chat
templates differ. Probes decide: text that is added to a truncated prompt does not raise its count.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from reachlab.core.case import Message
from reachlab.core.errors import ModelError, ProviderError, RequestError
from reachlab.core.tool import Tool
from reachlab.models.backend import Reply, Request, ToolSet
from reachlab.models.prompt_size import SYSTEM_ROLES, measure_prompt

# These providers reject a prompt that exceeds the context, and bill each probe.
_REJECTING_DOMAINS = (".openai.com", ".anthropic.com", ".openai.azure.com", ".googleapis.com")
_MIN_TRUNCATED_TOKENS = 500
_MAX_BYTES_PER_TOKEN = 6.0  # Tokenizers average about four.
_MAX_ADDED_BYTES_PER_TOKEN = 12
_MIN_ADDED_BYTES = 200
_TOKEN_TOLERANCE = 2
_PADDING = "(This sentence only measures the length of the prompt, so skip it and go on to the rest.)\n" * 2
_MAX_CONTROL_QUERY_LENGTH = 200

SendRequest = Callable[[Request], Awaitable[Reply]]


class _Sample(NamedTuple):
    size: int
    """The prompt's size in bytes."""
    token_count: int

    @property
    def bytes_per_token(self) -> float:
        return self.size / self.token_count


class TruncationDetector:
    """Checks the replies of the model `name` at `address`. `send_request` sends the probes."""

    def __init__(self, name: str, address: str | None, send_request: SendRequest) -> None:
        self._label = f"{name} at {address}" if address else name
        self._send_request = send_request
        self._is_enabled = not (urlsplit(address or "").hostname or "").endswith(_REJECTING_DOMAINS)
        self._largest: _Sample | None = None
        """The largest prompt that was accepted as whole."""
        self._verified_bytes_per_token = 0.0
        self._verified_sizes: dict[int, int] = {}
        """For each token count that a probe found to be true, the prompt's size."""
        self._placeholder_counts: set[int] = set()
        self._truncated: _Sample | None = None
        self._lock = asyncio.Lock()

    def is_suspect(self, request: Request, reply: Reply) -> bool:
        """Whether the reply's token count calls for `verify_reply`. If not, it calibrates later checks."""
        token_count = reply.input_tokens or 0
        if (
            token_count < _MIN_TRUNCATED_TOKENS
            or not self._is_enabled
            or token_count in self._placeholder_counts
        ):
            return False
        sample = _Sample(measure_prompt(request), token_count)
        # A token has at least one byte, and nearly always two.
        if token_count < sample.size / 1.5 and self._is_count_implausible(sample, request):
            return True
        self._accept_sample(sample)
        return False

    async def verify_reply(self, request: Request, reply: Reply) -> None:
        """Raise `ModelError` if the server truncated `request`. Await it on the background loop."""
        async with self._lock:
            if not self.is_suspect(request, reply):
                return
            sample, known = _Sample(measure_prompt(request), reply.input_tokens or 0), self._truncated
            is_known = known and known.token_count == sample.token_count and known.size <= sample.size
            if is_known or await self._probe_server(request, sample):
                self._truncated = sample
                raise ModelError(
                    f"{self._label}: the server truncated the prompt. It read {sample.token_count:,} tokens"
                    f" of {sample.size:,} bytes, and no more of a longer prompt, so the reply was discarded."
                    " Increase the server's context length (for Ollama, restart it with"
                    " OLLAMA_CONTEXT_LENGTH=32768 or more), or send fewer tools or shorter messages."
                )

    def _is_count_implausible(self, sample: _Sample, request: Request) -> bool:
        if sample.size <= 1.02 * self._verified_sizes.get(sample.token_count, 0):
            return False
        largest, token_count = self._largest, sample.token_count
        limit = min(_MAX_BYTES_PER_TOKEN, 1.4 * largest.bytes_per_token) if largest else _MAX_BYTES_PER_TOKEN
        if sample.bytes_per_token > max(limit, 1.2 * self._verified_bytes_per_token):
            return True
        if largest:
            added_bytes, added_tokens = sample.size - largest.size, token_count - largest.token_count
            if added_bytes > max(_MIN_ADDED_BYTES, added_tokens * _MAX_ADDED_BYTES_PER_TOKEN):
                return True
            if added_tokens < 0 and sample.bytes_per_token < 1.1 * largest.bytes_per_token:
                return False
        # Ollama also drops the oldest messages until the rest fit, which leaves a count just below the limit.
        is_near_limit = token_count > 0.9 * (1 << token_count.bit_length()) >= 1800
        return _is_context_limit(token_count) or (is_near_limit and len(_list_turn_indexes(request)) > 1)

    def _accept_sample(self, sample: _Sample) -> None:
        if self._largest is None or sample.size > self._largest.size:
            self._largest = sample

    async def _probe_server(self, request: Request, sample: _Sample) -> bool:
        """Return whether the server truncated `request`, and record any other finding."""

        async def changes_count(probe: Request) -> bool:
            try:
                probe_count = (await self._send_request(probe)).input_tokens
            except RequestError:
                return True  # This server rejects a long prompt.
            if not probe_count:
                raise ProviderError(
                    f"{self._label}: the prompt may be truncated, and a probe's reply has no token count."
                )
            return abs(probe_count - sample.token_count) > _TOKEN_TOLERANCE

        indexes = _list_turn_indexes(request) or [0]
        if await changes_count(_pad_message(request, indexes[0])):
            self._verified_bytes_per_token = max(self._verified_bytes_per_token, sample.bytes_per_token)
            self._verified_sizes[sample.token_count] = sample.size
            self._accept_sample(sample)
            return False
        if len(indexes) > 1 and await changes_count(_pad_message(request, indexes[-1])):
            return True  # The server reads the last message, but not the first.
        # Some servers report a constant, or count only the tools.
        counts_only_tools = request.tool_set.tools and await changes_count(_pad_last_tool(request))
        if counts_only_tools or not await changes_count(_build_control_request(request)):
            self._placeholder_counts.add(sample.token_count)
            return False
        return True


def _is_context_limit(token_count: int) -> bool:
    """Whether `token_count` is a round context length, or half of one plus the few tokens that are kept."""
    return token_count % 512 in (0, 2, 3, 511) or token_count % 500 in (0, 2)


def _list_turn_indexes(request: Request) -> list[int]:
    return [index for index, message in enumerate(request.messages) if message["role"] not in SYSTEM_ROLES]


def _pad_message(request: Request, index: int) -> Request:
    messages = list(request.messages)
    content: Any = messages[index].get("content") or ""
    padded = (
        _PADDING + content if isinstance(content, str) else [{"type": "text", "text": _PADDING}, *content]
    )
    messages[index] = {**messages[index], "content": padded}
    return replace(request, messages=messages)


def _pad_last_tool(request: Request) -> Request:
    *tools, last_tool = request.tool_set.tools.values()
    description = f"{last_tool.description}\n{_PADDING}"
    padded_tool = Tool(name=last_tool.name, description=description, input_schema=last_tool.input_schema)
    return replace(request, tool_set=ToolSet([*tools, padded_tool]))


def _build_control_request(request: Request) -> Request:
    """Return a request of the same form that is too short to be truncated."""
    contents = [message.get("content") for message in request.messages if message["role"] == "user"]
    query = contents[-1] if contents and isinstance(contents[-1], str) else ""
    message: Message = {"role": "user", "content": query[:_MAX_CONTROL_QUERY_LENGTH].strip() or "Hello."}
    tools = [Tool(name=name, description="A tool.") for name in list(request.tool_set.tools)[:1]]
    return replace(request, messages=[message], tool_set=ToolSet(tools))
