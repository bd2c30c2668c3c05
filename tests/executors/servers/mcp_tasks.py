"""An SDK server that declares the tasks extension, with a tool for each level of task support."""

import asyncio

from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import ListToolsResult, Tool, ToolExecution


async def list_tools(*_):
    tools = [
        Tool(name=level, input_schema={"type": "object"}, execution=ToolExecution(task_support=level))
        for level in ("forbidden", "optional", "required")
    ]
    return ListToolsResult(tools=tools)


server = Server("jobs", on_list_tools=list_tools)
server.extensions["io.modelcontextprotocol/tasks"] = {}


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(serve_stdio())
