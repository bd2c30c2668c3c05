"""A fake server for Chat Completions, Responses and Messages, also at the paths of Azure, Bedrock and Vertex.

    with FakeProviderServer(build_tool_call("get_rate"), build_answer("160 yen.")) as server:
        lab.run("What is a euro in yen?", model=server.create_model(api="messages"))

Replies are scripted as for `FakeOpenAIServer`, and translated, so one script serves every API.
"""

import base64
import re
import struct
from zlib import crc32

import orjson

from tests.support import fake_messages_api, fake_responses_api
from tests.support.fake_api import InvalidRequestError, count_tokens
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    RawResponse,
    build_http_error,
    encode_reply,
    send_response,
)

APIS = ("chat", "responses", "messages")
REASONING_TOKENS = 5
_MIN_CACHED_TOKENS = 1024
_CLOUD_PATH = re.compile(
    r"/models?/(?P<model>[^/]+)(/invoke(?P<binary_stream>-with-response-stream)?|:\w+Predict)$"
)
_USE_RESPONSES_MESSAGE = (
    "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. "
    "Please use /v1/responses instead."
)


class FakeProviderServer(FakeOpenAIServer):
    """Records each request's `paths` and `bodies`. `requests` has the valid ones, as Chat Completions.

    A reasoning model signs its reasoning, and rejects `temperature`, and tools on Chat Completions.
    With `record=False`, requests are not validated and nothing is cached.
    """

    def __init__(self, *replies, is_reasoning_model=False, **options):
        super().__init__(*replies, **options)
        self.is_reasoning_model = is_reasoning_model
        self.paths, self.bodies, self.responses = [], [], []
        self._cached_prefixes = set()

    @property
    def origin(self):
        return self.url.removesuffix("/v1")

    def create_model(self, name="scripted", api="chat", **options):
        from reachlab.models.model import Model

        if api == "messages":
            return Model(f"anthropic:{name}", base_url=self.origin, **options)
        return Model(f"openai:{name}", base_url=self.url, api=api, **options)

    async def _handle_request(self, request):
        body, cloud_match = orjson.loads(await request.content.read()), _CLOUD_PATH.search(request.path)
        if self.record:
            self.paths.append(request.path_qs)
            self.bodies.append(body)
        if cloud_match:
            is_binary = bool(cloud_match["binary_stream"])
            body = {"model": cloud_match["model"], "stream": is_binary} | body
            reply = await self._translate_reply(fake_messages_api, body, request, is_binary)
        elif request.path.endswith("/v1/messages"):
            reply = await self._translate_reply(fake_messages_api, body, request)
        elif request.path.endswith("/responses"):
            reply = await self._translate_reply(fake_responses_api, body, request)
        elif not request.path.endswith("/chat/completions"):
            reply = RawResponse("Not Found", 404)
        elif self.is_reasoning_model and "tools" in body:
            reply = build_http_error(400, _USE_RESPONSES_MESSAGE)
        else:
            reply = encode_reply(await self._get_reply(body, request), body)
        return await send_response(reply, request)

    async def _translate_reply(self, api, body, request, is_binary=False):
        try:
            if self.record:
                api.check_request(body, self.is_reasoning_model)
        except InvalidRequestError as error:
            return RawResponse(orjson.dumps(api.encode_error(str(error))), 400)
        prefix = orjson.dumps(api.find_cache_prefix(body)) if self.record else b""
        is_cache_hit = prefix in self._cached_prefixes
        completion = await self._get_reply(api.decode_request(body), request)
        if isinstance(completion, RawResponse):
            return completion
        self._cached_prefixes.add(prefix)  # An entry is readable only once its reply has begun.
        prefix_count = len(prefix) // 4 if len(prefix) // 4 >= _MIN_CACHED_TOKENS else 0
        counts = (
            count_tokens(body) if self.record else completion["usage"]["prompt_tokens"],
            completion["usage"]["completion_tokens"],
            *((prefix_count, 0) if is_cache_hit else (0, prefix_count)),
            REASONING_TOKENS * self.is_reasoning_model,
        )
        thought = completion["choices"][0]["message"].get("reasoning_content", "I need to think. ")
        response = api.encode_response(completion, counts, thought if self.is_reasoning_model else "")
        if self.record:
            self.responses.append(response)
        if not body.get("stream"):
            return RawResponse(orjson.dumps(response))
        events = api.encode_events(response)
        if is_binary:
            data = b"".join(map(_encode_aws_event, events))
            return RawResponse(data, content_type="application/vnd.amazon.eventstream")
        return build_event_stream(*events)


def build_event_stream(*events):
    """Build a stream of server-sent events, each named by its `type`."""
    data = b"".join(
        b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event)) for event in events
    )
    return RawResponse(data, content_type="text/event-stream")


def _encode_aws_event(event):
    """Encode one message of AWS's binary event stream, in which header type 7 is a string."""
    payload = orjson.dumps({"bytes": base64.b64encode(orjson.dumps(event)).decode()})
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in ((b":event-type", b"chunk"), (b":message-type", b"event"))
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
    return message + struct.pack(">I", crc32(message))
