"""Serve one MCP client on standard input and output."""

import asyncio
import json
import os
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
import mcp_types as types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from reachlab.server.limits import MAX_BODY_BYTES
from reachlab.server.mcp.handlers import McpServer
from reachlab.server.service import CallService
from reachlab.server.task_service import TaskService

_MAX_QUEUED_LINES = 16
_POLL_SECONDS = 0.02


class StdioTransport:
    """Takes over stdin and stdout permanently, before any tool loads, so a tool's output goes to stderr."""

    def __init__(self) -> None:
        sys.stdout.flush()
        self._input = open(os.dup(0), "rb")  # noqa: SIM115
        self._output = open(os.dup(1), "w", encoding="utf-8", newline="\n")  # noqa: SIM115
        with open(os.devnull, "rb") as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()
        self._queue_slots = threading.Semaphore(_MAX_QUEUED_LINES)
        self._pending_request_ids: set[str] = set()

    def stop_serving(self) -> None:
        """Stop reading requests. Call this on the server's event loop."""
        self._lines.put_nowait(b"")

    async def serve_requests(self, service: CallService, tasks: TaskService, agent: str) -> None:
        """Serve until end of input or `stop_serving`, and then until every request has a response."""
        threading.Thread(target=self._read_input, args=(asyncio.get_running_loop(),), daemon=True).start()
        with suppress(ConnectionError, anyio.BrokenResourceError):  # The client disconnected.
            await self._relay_messages(McpServer(service, tasks, agent), service)

    async def _relay_messages(self, server: McpServer, service: CallService) -> None:
        to_server, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
        responses, from_server = anyio.create_memory_object_stream[SessionMessage]()
        lines: Any = self._iter_lines(responses.send)
        async with (
            stdio_server(lines, anyio.wrap_file(self._output)) as (incoming, outgoing),
            anyio.create_task_group() as task_group,
            to_server,
        ):
            task_group.start_soon(server.run, requests, responses, server.create_initialization_options())
            task_group.start_soon(self._forward_responses, from_server, outgoing)
            async for item in incoming:
                self._track_request(item)
                await to_server.send(item)
            service.close()
            # The SDK cancels in-flight requests as soon as its input stream closes.
            while self._pending_request_ids:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)

    def _track_request(self, item: SessionMessage | Exception) -> None:
        match getattr(item, "message", None):
            case types.JSONRPCRequest(id=request_id, method=method) if method != "subscriptions/listen":
                self._pending_request_ids.add(str(request_id))
            case types.JSONRPCNotification(
                method="notifications/cancelled", params={"requestId": request_id}
            ):
                self._pending_request_ids.discard(str(request_id))

    async def _forward_responses(self, responses: Any, outgoing: Any) -> None:
        async with outgoing, responses:
            async for response in responses:
                await outgoing.send(response)
                if isinstance(response.message, types.JSONRPCResponse | types.JSONRPCError):
                    self._pending_request_ids.discard(str(response.message.id))

    async def _iter_lines(
        self, send_response: Callable[[SessionMessage], Awaitable[None]]
    ) -> AsyncIterator[str]:
        while line := await self._lines.get():
            self._queue_slots.release()
            text = line.decode("utf-8-sig", errors="replace")
            if not text.strip():
                continue
            if error_message := _find_parse_error(line, text):
                error = types.ErrorData(code=types.PARSE_ERROR, message=error_message)
                await send_response(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=None, error=error)))
            else:
                yield text

    def _read_input(self, loop: asyncio.AbstractEventLoop) -> None:
        """Queue input lines. This runs on a daemon thread, because a blocking read cannot be cancelled."""
        with suppress(RuntimeError):  # The loop has closed.
            while self._queue_slots.acquire() and (line := self._input.readline(MAX_BODY_BYTES + 1)):
                remainder = line
                while len(remainder) > MAX_BODY_BYTES and not remainder.endswith(b"\n"):
                    remainder = self._input.readline(MAX_BODY_BYTES + 1)
                loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self.stop_serving)


def _find_parse_error(line: bytes, text: str) -> str | None:
    """Return the error message for an oversized or non-JSON line, which the SDK would silently ignore."""
    if len(line) > MAX_BODY_BYTES:
        return f"The message is over the limit of {MAX_BODY_BYTES:,} bytes."
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return f"The line is not JSON: {error}."
    except ValueError, RecursionError:
        pass  # The SDK sends its own error response for these.
    return None
