"""Call a tool of an MCP server."""

from collections.abc import Callable
from functools import partial
from typing import Any

from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults
from reachlab.executors.mcp.connection import McpConnection, connections
from reachlab.executors.mcp.results import convert_result
from reachlab.executors.mcp.transports import McpServerOptions


class _Options(McpServerOptions):
    kind: str
    tool: str | None = None
    """The tool's name on the server, if it differs from the registered name."""
    server: str | None = None
    """The name of the server that the tool was loaded from."""
    trusted: bool = False


class McpExecutor(Executor):
    """Applies a server's `readOnlyHint` only if the server has `trusted` set."""

    defaults = ExecutorDefaults(concurrency=16, timeout=60, retries=2)

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._options = self.read_options(_Options)
        self._directory = tool.directory
        self._key = self._options.build_cache_key(self._directory)
        self._connection: McpConnection | None = None
        self.read_only = self._options.trusted and tool.annotations.get("readOnlyHint") is True

    async def start(self) -> None:
        """Start or connect to the server, unless the shared connection is already open."""
        await self._get_connection().ensure_session()

    async def run(self, attempt: Attempt) -> Any:
        """Call the tool, and emit its progress notifications as streamed output."""
        progress_callback = partial(_emit_progress, attempt.emit) if attempt.emit else None
        name = self._options.tool or self.tool.name
        return convert_result(
            await self._get_connection().call_tool(name, attempt.arguments, progress_callback)
        )

    async def close(self) -> None:
        """Release the connection, which closes when its last tool releases it."""
        await connections.release_connections(self)

    def get_secrets(self) -> list[str]:
        """Return the credentials in the server's `env`, `args` and `headers`."""
        return super().get_secrets() + (self._connection.environment.secrets if self._connection else [])

    def _get_connection(self) -> McpConnection:
        factory = partial(McpConnection, self._options, self._directory)
        self._connection = connections.acquire_connection(
            (self.lab_directory, self._options.server, self._key), self, factory
        )
        return self._connection


async def _emit_progress(
    emit: Callable[[Any], None], progress: float, total: float | None, message: str | None
) -> None:
    emit({"progress": progress, "total": total, "message": message})
