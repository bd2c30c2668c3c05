"""A fake OpenAI-compatible server on loopback, for protocol tests and overhead benchmarks.

    with FakeOpenAIServer(build_tool_call("get_rate", base="EUR"), build_answer("160 yen.")) as server:
        lab.run("What is a euro in yen?", model=server.create_model())
        server.requests[0]["tools"]

Replies are sent in order, and the last one repeats. Each is a response body (`build_tool_call`,
`build_tool_calls`, `build_answer`, `build_completion`, or any dict), a `RawResponse` (`build_http_error`),
or a sync or async function from the request body to one of those. A body is streamed if the request
sets `stream`.

    FakeOpenAIServer(lambda body: build_answer("Yes." if "rain" in get_query(body) else "No."))

Run as a script, it prints its URL and always calls the first tool in the request:

    python -m tests.support.fake_openai_server [DELAY_SECONDS]
"""

import asyncio
import inspect
import sys
import threading
from dataclasses import dataclass, field

import orjson
from aiohttp import web


@dataclass
class RawResponse:
    """An HTTP response that is sent unmodified."""

    body: bytes | str
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    after_body: str = "end"
    """After the body: `end` the response, `drop` the connection, or `stall`."""


def build_completion(message, finish_reason="stop", prompt_tokens=90):
    """Build a chat completion body around the assistant `message`."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 20, "total_tokens": prompt_tokens + 20}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": "scripted"}
    return {**envelope, "choices": [choice], "usage": usage}


def build_answer(text):
    """Build a completion with plain `text`."""
    return build_completion({"content": text})


def build_tool_call(name, arguments=None, /, **keywords):
    """Build a completion with one tool call. String `arguments` are sent unmodified."""
    return build_tool_calls((name, keywords if arguments is None else arguments))


def build_tool_calls(*pairs, text=None):
    """Build a completion with one tool call for each `(name, arguments)` pair."""
    tool_calls = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else _encode_json(arguments),
            },
        }
        for index, (name, arguments) in enumerate(pairs)
    ]
    return build_completion({"content": text, "tool_calls": tool_calls}, "tool_calls")


def build_http_error(status, message="Something went wrong.", *, code=None, headers=None):
    """Build an HTTP error response in OpenAI's format."""
    return RawResponse(
        _encode_json({"error": {"message": message, "code": code}}), status, headers=headers or {}
    )


def build_stream(*chunks, send_done=True, after_body="end"):
    """Build a server-sent event stream of exactly `chunks`."""
    lines = [*map(_encode_json, chunks), *(["[DONE]"] if send_done else [])]
    return RawResponse(
        "".join(f"data: {line}\n\n" for line in lines),
        content_type="text/event-stream",
        after_body=after_body,
    )


def build_chunk(finish_reason=None, **fields):
    """Build one stream chunk whose delta is `fields`."""
    choice = {"index": 0, "delta": fields, "finish_reason": finish_reason}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": "scripted"}
    return {**envelope, "choices": [choice]}


def split_into_chunks(body, size=7):
    """Split the completion `body` into stream chunks, with at most `size` characters of a string each."""
    if not body.get("choices"):
        return [body]

    def split_text(value):
        if not value or not isinstance(value, str):
            return [value]
        return [value[start : start + size] for start in range(0, len(value), size)]

    choice = body["choices"][0]
    message = dict(choice["message"])
    tool_calls = message.pop("tool_calls", None) or []
    chunks = [build_chunk(role=message.pop("role", "assistant"))]
    chunks += [
        build_chunk(**{key: fragment}) for key, value in message.items() for fragment in split_text(value)
    ]
    for index, tool_call in enumerate(tool_calls):
        first_fragment, *fragments = split_text(tool_call["function"].get("arguments"))
        first_delta = {
            **tool_call,
            "index": index,
            "function": {**tool_call["function"], "arguments": first_fragment},
        }
        chunks.append(build_chunk(tool_calls=[first_delta]))
        chunks += [
            build_chunk(tool_calls=[{"index": index, "function": {"arguments": fragment}}])
            for fragment in fragments
        ]
    chunks += [
        build_chunk(choice.get("finish_reason")),
        {**build_chunk(), "choices": [], "usage": body.get("usage")},
    ]
    return [chunk | {"model": body.get("model")} for chunk in chunks]


def get_query(body):
    """Return the last user message in the request `body`."""
    return next(message["content"] for message in reversed(body["messages"]) if message["role"] == "user")


def get_tool_descriptions(body):
    """Return each tool's description in the request `body`, by name and in order."""
    return {
        tool["function"]["name"]: tool["function"].get("description", "") for tool in body.get("tools", [])
    }


class FakeOpenAIServer:
    """Serves `replies` at `url`, and records `requests`, their `headers` and `peak_concurrency`.

    `delay` is the latency of each reply in seconds. With `record=False`, requests are only counted.
    """

    def __init__(self, *replies, delay=0.0, record=True, ssl_context=None):
        self._ssl_context = ssl_context
        self.replies, self.delay, self.record = list(replies), delay, record
        self.requests, self.headers = [], []
        self.request_count = self.peak_concurrency = self._active_count = 0

    def create_model(self, name="scripted", **options):
        """Create an `rl.Model` that sends its requests to this server."""
        from reachlab.models.model import Model

        return Model(f"openai:{name}", base_url=self.url, **options)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start_site(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start_site(self):
        server = web.Server(self._handle_request, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024, ssl_context=self._ssl_context).start()
        scheme = "https" if self._ssl_context else "http"
        self.url = f"{scheme}://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle_request(self, request):
        if request.path != "/v1/chat/completions":
            return web.Response(status=404, text="Not Found")
        body = orjson.loads(await request.content.read())
        return await send_response(encode_reply(await self._get_reply(body, request), body), request)

    async def _get_reply(self, body, request):
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        self.request_count += 1
        if self.record:
            self.requests.append(body)
            self.headers.append(request.headers)
        self._active_count += 1
        self.peak_concurrency = max(self.peak_concurrency, self._active_count)
        try:
            if self.delay:
                await asyncio.sleep(self.delay)
            reply = reply(body) if callable(reply) else reply
            return await reply if inspect.isawaitable(reply) else reply
        finally:
            self._active_count -= 1


def encode_reply(reply, body):
    """Return `reply` as a `RawResponse`, streamed if the request `body` asks for it."""
    if isinstance(reply, RawResponse):
        return reply
    return build_stream(*split_into_chunks(reply)) if body.get("stream") else RawResponse(orjson.dumps(reply))


async def send_response(reply, request):
    """Send the `RawResponse` `reply`."""
    data = reply.body.encode() if isinstance(reply.body, str) else reply.body
    headers = {"Content-Type": reply.content_type, **reply.headers}
    if reply.after_body == "end":
        return web.Response(body=data, status=reply.status, headers=headers)
    response = web.StreamResponse(status=reply.status, headers=headers)
    await response.prepare(request)
    await response.write(data)
    if reply.after_body == "stall":
        await asyncio.Event().wait()
    request.transport.close()
    return response


def _encode_json(value):
    return orjson.dumps(value).decode()


def _call_first_tool(body):
    return (
        build_tool_call(body["tools"][0]["function"]["name"]) if body.get("tools") else build_answer("Done.")
    )


if __name__ == "__main__":
    with FakeOpenAIServer(
        _call_first_tool, delay=float(sys.argv[1]) if sys.argv[1:] else 0.0, record=False
    ) as server:
        print(server.url, flush=True)
        threading.Event().wait()
