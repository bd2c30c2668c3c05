"""Call a unary, client-streaming, server-streaming or bidirectional gRPC method."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf import json_format, message_factory

from reachlab.core.errors import InputError, ToolError, TransientError
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults
from reachlab.executors.connection_cache import ConnectionCache
from reachlab.executors.errors import MAX_RESULT_BYTES, ArgumentError, build_size_limit_error
from reachlab.executors.grpc.channels import ChannelPool, GrpcTarget, convert_rpc_error
from reachlab.executors.grpc.descriptors import ServiceDescription, compile_proto, fetch_description

_MIN_REPLY_BYTES = 16
"""The minimum size counted per reply, so that a stream of empty replies also reaches the size limit."""
_channel_pools: ConnectionCache[ChannelPool] = ConnectionCache()


class _Options(GrpcTarget):
    kind: str
    method: str


def get_payload_argument(method: Any) -> str | None:
    """Return the name of the argument that holds the payload, or `None` if each request field is one."""
    if method.client_streaming:
        return "messages"
    name = method.input_type.full_name
    return "value" if name.startswith("google.protobuf.") and name != "google.protobuf.Empty" else None


class _MethodCodec:
    """Encodes arguments as a method's request messages, and decodes its replies to JSON."""

    def __init__(self, description: ServiceDescription, name: str) -> None:
        method = description.get_method(name)
        self.is_client_streaming, self.is_server_streaming = method.client_streaming, method.server_streaming
        self._payload_argument, self._pool = get_payload_argument(method), description.pool
        self._request_type = message_factory.GetMessageClass(method.input_type)
        self._reply_type = message_factory.GetMessageClass(method.output_type)
        self._path = "/" + name.removeprefix("/")
        self._stubs: dict[Any, Any] = {}

    def get_stub(self, channel: Any) -> Any:
        if channel not in self._stubs:
            call_type = "_".join(
                "stream" if is_streaming else "unary"
                for is_streaming in (self.is_client_streaming, self.is_server_streaming)
            )
            self._stubs[channel] = getattr(channel, call_type)(self._path)
        return self._stubs[channel]

    def encode_requests(self, arguments: dict[str, Any]) -> list[bytes]:
        payload: Any = arguments.get(self._payload_argument) if self._payload_argument else arguments
        try:
            return [
                json_format.ParseDict(
                    message, self._request_type(), descriptor_pool=self._pool
                ).SerializeToString()
                for message in ((payload or []) if self.is_client_streaming else [payload])
            ]
        except Exception as error:  # Each protobuf backend raises its own exception types.
            raise ArgumentError(str(error)[:1000]) from None

    def decode_reply(self, reply: bytes) -> Any:
        try:
            return json_format.MessageToDict(
                self._reply_type.FromString(reply),
                # Include default values, such as a count of 0.
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
                unquote_int64_if_possible=True,
            )
        except Exception as error:
            raise ToolError(f"The method ran, but its reply does not match its descriptor: {error}") from None


class GrpcExecutor(Executor):
    """Fails over a call that may have reached a server only if the tool is idempotent."""

    defaults = ExecutorDefaults(concurrency=64, timeout=30, retries=2)

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._options = self.read_options(_Options)
        if "/" not in self._options.method.strip("/"):
            raise InputError(f"{self.location}: write the method as package.Service/Method.")
        self._directory = tool.directory
        self._codec: _MethodCodec | None = None
        self._channel_pool: ChannelPool | None = None
        self._discovery_lock = asyncio.Lock()

    async def start(self) -> None:
        """Load the method's descriptors on first use."""
        if self._codec:
            return
        async with self._discovery_lock:
            if self._codec is None:
                description = await (
                    asyncio.to_thread(compile_proto, self._options, self._directory)
                    if self._options.proto
                    else fetch_description(self._get_channel_pool(), self._options, self.environment)
                )
                self._codec = _MethodCodec(description, self._options.method)

    async def run(self, attempt: Attempt) -> Any:
        """Call the next available endpoint. Streamed replies are emitted, and returned as a list."""
        assert self._codec
        codec, channel_pool, clock = self._codec, self._get_channel_pool(), asyncio.get_running_loop().time
        deadline, requests = clock() + attempt.timeout, codec.encode_requests(attempt.arguments)
        metadata = self._options.build_metadata(self.environment)
        tried_channels: list[Any] = []
        replies: list[Any] = []
        while True:
            tried_channels.append(channel := await channel_pool.select_channel(tried_channels))
            payload = iter(requests) if codec.is_client_streaming else requests[0]
            call = codec.get_stub(channel)(payload, timeout=deadline - clock(), metadata=metadata)
            try:
                if not codec.is_server_streaming:
                    return codec.decode_reply(await call)
                await _read_stream(call, codec, replies, attempt.emit)
                return replies
            except grpc.aio.AioRpcError as error:
                converted_error = convert_rpc_error(error, self.environment)
                # A retry would emit these replies twice.
                if replies and isinstance(converted_error, TransientError):
                    raise ToolError(
                        f"The stream failed after {len(replies):,} messages: {converted_error}"
                    ) from None
                if error.code() is not grpc.StatusCode.UNAVAILABLE:
                    raise converted_error from None
                if not self.tool.settings.is_repeatable:
                    raise TransientError(
                        f"{converted_error}. The call may or may not have taken effect."
                    ) from None
                if len(tried_channels) == len(channel_pool):
                    raise converted_error from None
            finally:
                call.cancel()

    async def close(self) -> None:
        """Release the channel pool."""
        await _channel_pools.release_connections(self)

    def _get_channel_pool(self) -> ChannelPool:
        addresses = self._options.resolve_addresses(self.environment)
        if self._channel_pool is None or self._channel_pool.addresses != addresses:
            key = addresses, self._options.tls, self._directory
            self._channel_pool = _channel_pools.acquire_connection(
                (self.lab_directory, *key), self, partial(ChannelPool, *key)
            )
        return self._channel_pool


async def _read_stream(
    call: Any, codec: _MethodCodec, replies: list[Any], emit: Callable[[Any], None] | None
) -> None:
    total_bytes = 0
    async for reply in call:
        if (total_bytes := total_bytes + max(len(reply), _MIN_REPLY_BYTES)) > MAX_RESULT_BYTES:
            raise build_size_limit_error()
        replies.append(codec.decode_reply(reply))
        if emit:
            emit(replies[-1])
