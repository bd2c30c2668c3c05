"""Read a server object of FastMCP or the MCP SDK, through a client in this process."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from mcp import Client, MCPError
from mcp.server import MCPServer, Server
from mcp.server.mcpserver.tools import Tool as SdkTool

from reachlab.core.background_loop import run_blocking, run_in_background
from reachlab.core.tool import Tool
from reachlab.executors.mcp.results import convert_protocol_error, convert_result
from reachlab.executors.mcp.task_support import hides_task_support, merge_task_support
from reachlab.executors.python.framework_function import FrameworkFunction, FrameworkSource
from reachlab.executors.python.mcp_session import InProcessSession, sessions
from reachlab.sources.tools.mcp_listing import read_server_tools


def read_object(value: Any) -> Iterator[Tool]:
    """Yield the tools of a server, or of a FastMCP tool or provider, as `tools/list` returns them."""
    adapter = _SdkAdapter(value) if isinstance(value, MCPServer | Server) else _FastMcpAdapter(value)
    definitions = run_blocking(_list_definitions(adapter))
    schemas = {definition["name"]: definition["inputSchema"] for definition in definitions}
    for tool in read_server_tools(adapter.server.name, adapter.server.instructions or "", definitions):
        changes = {
            "input_schema": schemas[tool.name],
            # The server validates its results, and a call returns them without the `result` wrapper.
            "output_schema": None,
            "function": _build_function(adapter, tool.name, run_blocking(adapter.find_source(tool.name))),
            "accepts_naive_times": True,
        }
        yield tool.model_copy(update=changes)


class _SdkAdapter:
    def __init__(self, server: Any) -> None:
        self.server = server

    def create_client(self, mode: str = "auto") -> Any:
        return Client(self.server, mode=mode, cache=None)

    async def list_page(self, client: Any, cursor: str | None) -> Any:
        return await client.list_tools(cursor=cursor)

    async def call_tool(self, client: Any, name: str, arguments: dict[str, Any]) -> Any:
        return await client.call_tool(name, arguments)

    async def find_source(self, name: str) -> FrameworkSource:
        tool = self.server._tool_manager.get_tool(name) if isinstance(self.server, MCPServer) else None
        return FrameworkSource(tool.fn, partial(_build_definition, SdkTool)) if tool else FrameworkSource()


class _FastMcpAdapter(_SdkAdapter):
    def __init__(self, value: Any) -> None:
        from fastmcp import FastMCP, tools

        if not isinstance(value, FastMCP):
            contents: Any = {
                "tools" if isinstance(value, tools.Tool) or callable(value) else "providers": [value]
            }
            value = FastMCP(type(value).__name__, **contents)
        super().__init__(value)

    def create_client(self, mode: str = "auto") -> Any:
        import fastmcp

        return fastmcp.Client(self.server, mode=mode)

    async def list_page(self, client: Any, cursor: str | None) -> Any:
        return await client.list_tools_mcp(cursor=cursor)

    async def call_tool(self, client: Any, name: str, arguments: dict[str, Any]) -> Any:
        return await client.call_tool_mcp(name, arguments)

    async def find_source(self, name: str) -> FrameworkSource:
        from fastmcp.tools import FunctionTool

        tool = await self.server.get_tool(name)
        while hasattr(tool, "_original_name") and hasattr(tool, "_server"):  # A mounted server's tool.
            tool = await tool._server.get_tool(tool._original_name)
        if not isinstance(tool, FunctionTool):
            return FrameworkSource()
        return FrameworkSource(tool.fn, partial(_build_definition, FunctionTool))


async def _list_definitions(adapter: _SdkAdapter, mode: str = "auto") -> list[dict[str, Any]]:
    async with adapter.create_client(mode) as client:
        needs_legacy_list = hides_task_support(client)
        pages = [await adapter.list_page(client, None)]
        while pages[-1].next_cursor:
            pages.append(await adapter.list_page(client, pages[-1].next_cursor))
    definitions = [
        tool.model_dump(mode="json", by_alias=True, exclude_unset=True)
        for page in pages
        for tool in page.tools
    ]
    if needs_legacy_list:
        return merge_task_support(definitions, await _list_definitions(adapter, "legacy"))
    return definitions


def _build_function(adapter: _SdkAdapter, name: str, source: FrameworkSource) -> FrameworkFunction:
    owner = object()

    async def call_in_session(arguments: dict[str, Any]) -> Any:
        create_session = partial(InProcessSession, adapter.create_client)
        session = sessions.acquire_connection(id(adapter.server), owner, create_session)
        try:
            return convert_result(await adapter.call_tool(await session.ensure_client(), name, arguments))
        except MCPError as error:
            raise convert_protocol_error(error) from None

    async def call_tool(arguments: dict[str, Any]) -> Any:
        return await run_in_background(call_in_session(arguments))

    return FrameworkFunction(call_tool, source, release=partial(sessions.release_connections, owner))


def _build_definition(
    tool_class: Any, function: Callable[..., Any], _: Mapping[str, Any]
) -> tuple[str | None, dict[str, Any]]:
    tool = tool_class.from_function(function, name="tool")
    return tool.description, tool.parameters
