"""A connection to an MCP server, which reopens its session when that is lost."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp import Client, MCPError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import CallToolResult, Implementation, ToolListChangedNotification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from reachlab.core.errors import MissingDependencyError, ReachlabError, ToolError, TransientError
from reachlab.executors.connection_cache import ConnectionCache
from reachlab.executors.environment import Environment
from reachlab.executors.mcp.results import convert_protocol_error
from reachlab.executors.mcp.task_support import hides_task_support, merge_task_support
from reachlab.executors.mcp.transports import McpServerOptions, open_http_transport, open_stdio_transport

START_TIMEOUT_SECONDS = 55
"""Allows `npx` or `uvx` to download a server, and is shorter than the gateway's startup timeout."""
MAX_TOOLS = 20_000
MAX_PAGES = 2000
_REFRESH_INTERVAL_SECONDS = 0.2


class _Session:
    """Runs in its own task, since the SDK's context managers must exit in the task that entered them."""

    def __init__(
        self, transport_factory: Callable[[_Session], Any], tools_changed: asyncio.Event, mode: str
    ) -> None:
        self.client: Client | None = None
        self.error: ReachlabError | None = None
        """The reason that the session accepts no more calls."""
        self.active_call_count = 0
        self.startup_finished = asyncio.Event()
        self._close_requested = asyncio.Event()
        self._tools_changed = tools_changed
        self.task = asyncio.create_task(self._run_client(transport_factory(self), mode))

    def mark_lost(self, error: ReachlabError) -> None:
        """Accept no more calls, and close when the active calls finish."""
        self.error = self.error or error
        if not self.active_call_count:
            self._close_requested.set()

    async def close(self) -> None:
        self.mark_lost(TransientError("The connection was closed."))
        self._close_requested.set()
        if not self.startup_finished.is_set():
            self.task.cancel()
        await asyncio.wait([self.task])

    async def _run_client(self, transport: Any, mode: str) -> None:
        client_info = Implementation(name="reachlab", version="1")
        client = Client(
            transport,
            message_handler=self._handle_notification,
            client_info=client_info,
            mode=mode,
            cache=None,
            validate_tool_results=False,
        )
        try:
            async with (
                asyncio.timeout(START_TIMEOUT_SECONDS) as startup_timeout,
                client,
                asyncio.TaskGroup() as task_group,
            ):
                listening = asyncio.Event()
                listener = task_group.create_task(self._watch_tool_changes(client, listening))
                await listening.wait()
                startup_timeout.reschedule(None)
                self.client = client
                self.startup_finished.set()
                await self._close_requested.wait()
                listener.cancel()
        except TimeoutError:
            detail = f" {self.error}" if self.error else ""
            self.error = TransientError(
                f"The server did not respond within {START_TIMEOUT_SECONDS} s.{detail}"
            )
        except Exception as error:
            self.mark_lost(_convert_error(error))
        finally:
            self.startup_finished.set()

    async def _watch_tool_changes(self, client: Client, listening: asyncio.Event) -> None:
        """Subscribe to tool list changes. Since protocol 2026-07-28, only subscribers are notified."""
        tools_capability = client.server_capabilities.tools
        try:
            if (
                client.protocol_version in MODERN_PROTOCOL_VERSIONS
                and tools_capability
                and tools_capability.list_changed
            ):
                async with client.listen(tools_list_changed=True) as events:
                    listening.set()
                    async for _ in events:
                        self._tools_changed.set()
        except SubscriptionLost, MCPError:
            if listening.is_set():
                self.mark_lost(TransientError("The connection to the server was lost."))
        finally:
            listening.set()

    async def _handle_notification(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._tools_changed.set()


class McpConnection:
    """The connection that all tools of one server share. Use it only on the background loop."""

    def __init__(self, server: McpServerOptions, directory: Path, mode: str = "auto") -> None:
        self.environment = Environment()
        self.server_name = ""
        """The name in the server's `serverInfo`."""
        self.instructions = ""
        """The server's `instructions`, which only a new session can change."""
        self._server, self._directory, self._mode = server, directory, mode
        self._session: _Session | None = None
        self._sessions: set[_Session] = set()
        self._tools_changed = asyncio.Event()
        self._refresh_task: asyncio.Task[None] | None = None
        self._is_closed = False

    async def ensure_session(self) -> tuple[_Session, Client]:
        """Return the session and its client. Start a new session if there is none or it was lost."""
        if self._is_closed:
            raise TransientError("The connection was closed.")
        if (session := self._session) is None or session.error:
            new_session = self._session = _Session(self._create_transport, self._tools_changed, self._mode)
            self._sessions.add(new_session)
            new_session.task.add_done_callback(lambda _: self._sessions.discard(new_session))
            await new_session.startup_finished.wait()
            if session and new_session.client:  # The tool list may differ after a reconnect.
                self._tools_changed.set()
            session = new_session
        await session.startup_finished.wait()
        if session.client is None:
            raise self._redact_error(session.error or TransientError("The connection was closed."))
        self.server_name = server_info.name if (server_info := session.client.server_info) else ""
        self.instructions = session.client.instructions or ""
        return session, session.client

    async def list_tools(self) -> list[dict[str, Any]]:
        """Return the tool definitions from all pages of `tools/list`."""
        session, client = await self.ensure_session()
        tools: list[dict[str, Any]] = []
        cursors: list[str | None] = [None]
        while client.server_capabilities.tools is not None:
            try:
                page = await asyncio.wait_for(client.list_tools(cursor=cursors[-1]), START_TIMEOUT_SECONDS)
            except Exception as error:
                raise self._redact_error(session.error or _convert_error(error)) from None
            tools += [tool.model_dump(mode="json", by_alias=True, exclude_unset=True) for tool in page.tools]
            if page.next_cursor is None or (page.next_cursor == "" and page.next_cursor in cursors):
                break
            if page.next_cursor in cursors or len(cursors) > MAX_PAGES or len(tools) > MAX_TOOLS:
                raise ToolError(
                    f"Its tool list repeats a cursor, or exceeds {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages."
                )
            cursors.append(page.next_cursor)
        if hides_task_support(client):
            legacy_connection = McpConnection(self._server, self._directory, "legacy")
            try:
                with suppress(ReachlabError):  # The server may support no earlier revision.
                    return merge_task_support(tools, await legacy_connection.list_tools())
            finally:
                await legacy_connection.close()
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], progress_callback: Any) -> CallToolResult:
        """Call the tool `name`. On cancellation, the SDK notifies the server."""
        for is_last_attempt in (False, True):
            session, client = await self.ensure_session()
            session.active_call_count += 1
            try:
                return await client.call_tool(name, arguments, progress_callback=progress_callback)
            except SessionNotFoundError:  # The server has restarted, and did not run the call.
                session.mark_lost(TransientError("The server no longer recognizes the session id."))
                if not is_last_attempt:
                    continue
            except Exception as error:
                raise self._redact_error(session.error or _convert_error(error)) from None
            finally:
                session.active_call_count -= 1
                if session.error:
                    session.mark_lost(session.error)
        raise TransientError("The server rejected the session id twice in a row.")

    def subscribe_tools(self, callback: Callable[[list[dict[str, Any]]], Awaitable[None]]) -> None:
        """Call `callback` with the tool list whenever it may have changed."""

        async def refresh_tools() -> None:
            while await self._tools_changed.wait():
                self._tools_changed.clear()
                # A disconnected server is listed again when a call reconnects to it.
                if self._session and not self._session.error:
                    with suppress(ReachlabError):
                        await callback(await self.list_tools())
                await asyncio.sleep(_REFRESH_INTERVAL_SECONDS)

        self._refresh_task = asyncio.create_task(refresh_tools())

    async def close(self, *, wait_for_calls: bool = False) -> None:
        """Close the sessions, and stop the server if this connection started it."""
        self._is_closed = True
        if self._refresh_task:
            self._refresh_task.cancel()
        for session in list(self._sessions):
            if wait_for_calls and session.active_call_count:
                session.mark_lost(TransientError("The connection was closed."))
            else:
                await session.close()

    def _create_transport(self, session: _Session) -> Any:
        if self._server.url:
            return open_http_transport(self._server, self._directory, self.environment, session.mark_lost)
        return open_stdio_transport(self._server, self._directory, self.environment, session.mark_lost)

    def _redact_error(self, error: ReachlabError) -> ReachlabError:
        return type(error)(self.environment.redact_secrets(str(error)))


connections: ConnectionCache[McpConnection] = ConnectionCache()
"""Keyed by the lab's directory, the name that the server was loaded under, and `build_cache_key`."""


def _convert_error(error: BaseException) -> ReachlabError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ToolError | MissingDependencyError):
        return error
    if isinstance(error, ConnectionClosedError):
        if "limit" in (cause := str(error.__cause__ or error)) and "SSE" in cause:
            return ToolError(f"The server's reply is too large: {cause}")
        return TransientError(f"The connection to the server failed: {cause}")
    if isinstance(error, MCPError):
        return convert_protocol_error(error)
    return ToolError(f"The server cannot be used: {type(error).__name__}: {str(error)[:2000]}".rstrip(": "))
