"""A fake server with the documented prompt caching rules of three APIs. It always calls one tool.

A prompt is a list of blocks: the tools, the system prompt, then the messages. A cache entry is a prefix that
ends at a breakpoint and has at least 1,024 tokens. It is readable only once its reply has begun.

| API | Breakpoints |
|---|---|
| Anthropic Messages | Blocks with `cache_control` |
| Responses, for gpt-5.6 and later | Blocks with `prompt_cache_breakpoint`, and the last block |
| Chat Completions, for earlier models | Every block. Reads are rounded to 128 tokens, and writes are free. |
"""

import asyncio
from hashlib import sha256

import orjson
from aiohttp import web

from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call

MIN_CACHED_TOKENS = 1024
OUTPUT_TOKENS = 50
_MARKERS = {"cache_control", "prompt_cache_breakpoint"}


class PromptCacheServer(FakeOpenAIServer):
    """Records each request's `(input, cache read, cache write)` tokens in `usages`.

    With `keeps_one_prompt`, each request evicts the other entries, as on a server with one slot.
    """

    def __init__(self, tool_name, *, delay=0.01, keeps_one_prompt=False):
        super().__init__(delay=delay)
        self.usages, self._entries = [], set()
        self._tool_name, self._keeps_one_prompt = tool_name, keeps_one_prompt

    async def _handle_request(self, request):
        body, api = orjson.loads(await request.content.read()), request.path.rpartition("/")[2]
        total, breakpoints = _find_breakpoints(body, api)
        read = max((tokens for digest, tokens in breakpoints.items() if digest in self._entries), default=0)
        written = max(breakpoints.values(), default=0) - read
        if api == "completions":
            read, written = read // 128 * 128, 0
        self.usages.append((total, read, written))
        self._active_count += 1
        self.peak_concurrency = max(self.peak_concurrency, self._active_count)
        await asyncio.sleep(self.delay)
        self._active_count -= 1
        if self._keeps_one_prompt:
            self._entries.clear()
        self._entries.update(breakpoints)
        return web.json_response(
            _build_reply(api, self._tool_name, total, read, written) | {"model": body["model"]}
        )


def _find_breakpoints(body, api):
    """Return the prompt's tokens, and the tokens up to each breakpoint by the hash of that prefix."""
    messages = [{"content": body.get("system") or []}, *(body.get("messages") or body["input"])]
    blocks = list(body.get("tools", []))
    for message in messages:
        content = message["content"]
        blocks += [{"text": content}] if isinstance(content, str) else content
    prefix_hash, size, breakpoints = sha256(body["model"].encode()), 0, {}
    for block in blocks:
        data = orjson.dumps({key: value for key, value in block.items() if key not in _MARKERS})
        prefix_hash.update(data)
        size += len(data)
        is_implicit = api == "completions" or (api == "responses" and block is blocks[-1])
        if (is_implicit or _MARKERS & block.keys()) and size // 4 >= MIN_CACHED_TOKENS:
            breakpoints[prefix_hash.digest()] = size // 4
    return size // 4, breakpoints


def _build_reply(api, tool_name, total, read, written):
    if api == "messages":
        usage = {
            "input_tokens": total - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "output_tokens": OUTPUT_TOKENS,
        }
        content = [{"type": "tool_use", "id": "toolu_1", "name": tool_name, "input": {}}]
        return {
            "type": "message",
            "role": "assistant",
            "content": content,
            "stop_reason": "tool_use",
            "usage": usage,
        }
    if api == "responses":
        details = {"cached_tokens": read, "cache_write_tokens": written}
        usage = {"input_tokens": total, "input_tokens_details": details, "output_tokens": OUTPUT_TOKENS}
        output = [{"type": "function_call", "call_id": "call_1", "name": tool_name, "arguments": "{}"}]
        return {"object": "response", "status": "completed", "output": output, "usage": usage}
    details = {"cached_tokens": read}
    usage = {"prompt_tokens": total, "prompt_tokens_details": details, "completion_tokens": OUTPUT_TOKENS}
    return build_tool_call(tool_name) | {"usage": usage}
