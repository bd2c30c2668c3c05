"""MCP server options, and the stdio and Streamable HTTP transports for the SDK's client."""

import asyncio
import math
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self

import anyio
import httpx2
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import model_validator

from reachlab.core.errors import ToolError, TransientError
from reachlab.core.loopback import is_loopback
from reachlab.core.record import Record
from reachlab.executors.environment import Environment
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error
from reachlab.executors.mcp.workspace import expand_editor_variables, get_working_directory
from reachlab.executors.process.child_process import ChildProcess, format_exit_status

MAX_MESSAGE_BYTES = 3 * MAX_RESULT_BYTES
"""A message often contains the result twice, as text and as structured content."""
_SHUTDOWN_GRACE_SECONDS = 1

ConnectionLostCallback = Callable[[ToolError], None]


class McpServerOptions(Record):
    """The `command` that starts a stdio server, or the `url` of an HTTP server."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}  # noqa: RUF012
    cwd: str = "."
    url: str | None = None
    headers: dict[str, str] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _require_command_or_url(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("set either a command or a url")
        return self

    def expand_editor_variables(self, directory: Path) -> Self:
        """Return these options, of a file in `directory`, with `${workspaceFolder}` and the like expanded."""

        def expand_value(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand_value(item) for key, item in value.items()}
            if isinstance(value, tuple):
                return tuple(map(expand_value, value))
            return value and expand_editor_variables(value, directory)

        names = McpServerOptions.model_fields
        return self.model_copy(update={name: expand_value(getattr(self, name)) for name in names})

    def build_cache_key(self, directory: Path) -> tuple[Any, ...]:
        """Return a key that is equal for all tools of the same server."""
        working_directory = (directory / self.cwd).resolve() if self.command else None
        return self.command, self.args, working_directory, self.url, *self.env.items(), *self.headers.items()


class _ServerProcess(ChildProcess):
    """Replaces the SDK's stdio transport, which has no line length limit and orphans its server on kill."""

    def __init__(self, on_lost: ConnectionLostCallback) -> None:
        super().__init__()
        self.inbox, self.messages = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        self._on_lost = on_lost
        self._line_buffer = bytearray()

    def handle_stdout(self, data: bytes) -> None:
        *line_ends, remainder = data.split(b"\n")
        for line_end in line_ends:
            line, self._line_buffer = self._line_buffer + line_end, bytearray()
            # Skip lines that are not JSON-RPC: many servers print a banner to stdout.
            with suppress(ValueError, anyio.BrokenResourceError, anyio.ClosedResourceError):
                message = jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
                self.inbox.send_nowait(SessionMessage(message))
        self._line_buffer += remainder
        if len(self._line_buffer) > MAX_MESSAGE_BYTES:
            self._line_buffer.clear()
            self._on_lost(build_size_limit_error())
            self.kill()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._on_lost(
            TransientError(
                f"The server exited with {format_exit_status(self.exit_future.result(), self.stderr_tail)}"
            )
        )
        self.inbox.close()

    async def write_messages(self, outbox: AsyncIterator[SessionMessage]) -> None:
        async for session_message in outbox:
            if self.is_alive:
                self.stdin.write(
                    session_message.message.model_dump_json(by_alias=True, exclude_unset=True).encode()
                    + b"\n"
                )

    async def shut_down(self) -> None:
        """Shut down as the protocol specifies: close stdin, then send SIGTERM, then SIGKILL."""
        for shutdown_step in (self.stdin.close, self._transport.terminate, self.kill):
            with suppress(ProcessLookupError, TimeoutError):
                shutdown_step()
                await asyncio.wait_for(self.wait_for_exit(), _SHUTDOWN_GRACE_SECONDS)
                return


def _build_spawn_arguments(
    server: McpServerOptions, directory: Path, environment: Environment
) -> tuple[list[str], Path, dict[str, str]]:
    """Return the argv, working directory and environment (the SDK's safe defaults plus `server.env`)."""
    server = server.expand_editor_variables(directory)
    variables = get_default_environment() | {
        key: environment.expand_variables(template, key) for key, template in server.env.items()
    }
    cwd = os.path.expanduser(environment.expand_variables(server.cwd))
    directory = get_working_directory(directory) / cwd
    name = os.path.expanduser(environment.expand_variables(server.command or ""))
    program = shutil.which(directory / name if os.path.dirname(name) else name, path=variables.get("PATH"))
    if program is None:
        hint = " Put its arguments in `args`." if " " in name else ""
        raise ToolError(f"The program {name!r} was not found.{hint}")
    arguments = []
    for argument in server.args:
        option, separator, value = environment.expand_variables(argument).partition("=")
        arguments.append(option + separator + value)
        if separator or (arguments[1:] and arguments[-2].startswith("--") and "=" not in arguments[-2]):
            environment.detect_secrets(value if separator else option, option if separator else arguments[-2])
    return [program, *arguments], directory, variables


@asynccontextmanager
async def open_stdio_transport(
    server: McpServerOptions, directory: Path, environment: Environment, on_lost: ConnectionLostCallback
) -> AsyncIterator[Any]:
    """Start the server process, yield its message streams, and shut it down on exit."""
    process = _ServerProcess(on_lost)
    send_stream, outbox = anyio.create_memory_object_stream[SessionMessage](math.inf)
    with send_stream, outbox, process.inbox, process.messages:
        await process.spawn_process(*_build_spawn_arguments(server, directory, environment))
        writer = asyncio.create_task(process.write_messages(outbox))
        try:
            yield process.messages, send_stream
        finally:
            writer.cancel()
            try:
                await process.shut_down()
            finally:
                process.kill()


class _SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, on_lost: ConnectionLostCallback) -> None:
        self._stream, self._on_lost = stream, on_lost

    async def __aiter__(self) -> AsyncIterator[bytes]:
        total_bytes = 0
        async for chunk in self._stream:
            if (total_bytes := total_bytes + len(chunk)) > MAX_MESSAGE_BYTES:
                self._on_lost(build_size_limit_error())
                raise httpx2.ReadError(str(build_size_limit_error()))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def open_http_transport(
    server: McpServerOptions, directory: Path, environment: Environment, on_lost: ConnectionLostCallback
) -> AsyncIterator[Any]:
    """Connect over Streamable HTTP. The SDK follows no redirect to another origin."""

    async def inspect_response(response: httpx2.Response) -> None:
        if response.status_code == 401 and response.request.method == "POST":
            on_lost(
                ToolError("The server returned 401 Unauthorized. Check the credentials in its `headers`.")
            )
        if "event-stream" not in response.headers.get("content-type", ""):  # The SDK caps each event.
            response.stream = _SizeLimitedStream(response.stream, on_lost)

    server = server.expand_editor_variables(directory)
    url = environment.expand_variables(server.url or "")
    headers = {
        name: environment.expand_variables(text, name, is_secret=True)
        for name, text in server.headers.items()
    }
    async with (
        httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity"} | headers,
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [inspect_response]},
            trust_env=not is_loopback(httpx2.URL(url).host),
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams
