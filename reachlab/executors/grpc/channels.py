"""gRPC channels to a service's endpoints, with round-robin selection."""

import asyncio
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import grpc
from pydantic import field_validator

from reachlab.core.errors import MissingDependencyError, ToolError, TransientError
from reachlab.core.loopback import is_loopback
from reachlab.core.record import Record
from reachlab.executors.environment import Environment
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error

_READY = grpc.ChannelConnectivity.READY
_DOWN_STATES = (grpc.ChannelConnectivity.TRANSIENT_FAILURE, grpc.ChannelConnectivity.SHUTDOWN)
_TRANSIENT_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.ABORTED)
_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": MAX_RESULT_BYTES,
    "grpc.lb_policy_name": "round_robin",  # Across the addresses of one DNS name.
    "grpc.service_config_disable_resolution": 1,  # A retry policy from DNS could run a call twice.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 2000,
}


class GrpcTarget(Record):
    """The endpoints and connection options of a gRPC service, and the source of its descriptors."""

    endpoints: tuple[str, ...] = ()
    proto: str | None = None
    """The path of the .proto file. If `None`, descriptors are fetched by server reflection."""
    include: tuple[str, ...] = ()
    """Additional directories to search for the .proto file's imports."""
    tls: bool | str | None = None
    """Whether to use TLS, or the path of a CA certificate. `None` uses TLS except for local addresses."""
    metadata: dict[str, str] = {}  # noqa: RUF012

    @field_validator("endpoints", "include", mode="before")
    @classmethod
    def _coerce_to_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("metadata")
    @classmethod
    def _validate_metadata_keys(cls, metadata: dict[str, str]) -> dict[str, str]:
        for key in metadata:
            if not re.fullmatch(r"(?i)(?!grpc-)[a-z0-9_.-]+", key, re.ASCII):
                raise ValueError(
                    f"{key!r} is not a valid key: use letters, digits and _.-, and no grpc- prefix"
                )
        return metadata

    def resolve_addresses(self, environment: Environment) -> tuple[str, ...]:
        """Return `endpoints` with variables expanded. A variable may hold a comma-separated list."""
        addresses = [
            address.strip()
            for endpoint in self.endpoints
            for address in environment.expand_variables(endpoint).split(",")
        ]
        if not any(addresses):
            raise MissingDependencyError(
                "The tool has no server to call. Load it with endpoints=['HOST:PORT']."
            )
        return tuple(filter(None, addresses))

    def build_metadata(self, environment: Environment) -> tuple[tuple[str, str | bytes], ...]:
        """Return the metadata for a call, with variables expanded."""
        expanded = {
            key.lower(): environment.expand_variables(text, key, is_secret=True)
            for key, text in self.metadata.items()
        }
        for key, text in expanded.items():
            if not key.endswith("-bin") and not (text.isascii() and text.isprintable()):
                raise ToolError(f"The metadata {key!r} must contain only printable ASCII.")
        return tuple((key, text.encode() if key.endswith("-bin") else text) for key, text in expanded.items())


class ChannelPool:
    """Holds one channel per address. Use it only on the background loop."""

    def __init__(self, addresses: tuple[str, ...], tls: bool | str | None, directory: Path) -> None:
        self.addresses = addresses
        self._channels = [_create_channel(address, tls, directory) for address in addresses]
        self._next_index = 0

    def __len__(self) -> int:
        return len(self._channels)

    async def select_channel(self, excluded_channels: Collection[Any] = ()) -> Any:
        """Return the next connected channel that is not in `excluded_channels`, skipping failed channels."""
        channel_count = len(self._channels)
        while True:
            connecting_states = {}
            for index in range(self._next_index, self._next_index + channel_count):
                if (channel := self._channels[index % channel_count]) in excluded_channels:
                    continue
                if (state := channel.get_state(try_to_connect=True)) is _READY:
                    self._next_index = (index + 1) % channel_count
                    return channel
                if state not in _DOWN_STATES:
                    connecting_states[channel] = state
            if not connecting_states:
                raise TransientError(f"No endpoint can be reached: {', '.join(self.addresses)}.")
            state_waiters = [
                asyncio.create_task(pending_channel.wait_for_state_change(last_state))
                for pending_channel, last_state in connecting_states.items()
            ]
            try:
                await asyncio.wait(state_waiters, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for waiter in state_waiters:
                    waiter.cancel()

    async def close(self) -> None:
        """Close the channels, which cancels their calls."""
        await asyncio.gather(*(channel.close() for channel in self._channels))


def convert_rpc_error(error: grpc.aio.AioRpcError, environment: Environment) -> Exception:
    """Convert an RPC error to the exception type that the gateway handles."""
    code, details = error.code(), environment.redact_secrets(error.details() or "")[:1000]
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return TimeoutError()
    if code is grpc.StatusCode.RESOURCE_EXHAUSTED and f"vs. {MAX_RESULT_BYTES})" in details:
        return build_size_limit_error()
    if code is grpc.StatusCode.INTERNAL and details == "Internal error from Core":  # A failed write.
        return TransientError("The server ended the call before all its messages were sent.")
    return (TransientError if code in _TRANSIENT_CODES else ToolError)(
        f"{code.name}: {details}".removesuffix(": ")
    )


def _create_channel(address: str, tls: bool | str | None, directory: Path) -> Any:
    is_local = address.startswith("unix:") or is_loopback(address.rpartition(":")[0])
    options = [*_CHANNEL_OPTIONS.items(), ("grpc.enable_http_proxy", int(not is_local))]
    if tls is False or (tls is None and is_local):
        return grpc.aio.insecure_channel(address, options)
    try:
        root_certificates = (directory / tls).read_bytes() if isinstance(tls, str) else None
    except OSError as error:
        raise ToolError(f"tls: {tls} cannot be read: {error.strerror}.") from None
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(root_certificates), options)
