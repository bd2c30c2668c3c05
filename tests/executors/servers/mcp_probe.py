"""An MCP server built on the SDK. It uses stdio, or Streamable HTTP if its argument is a port."""

import os
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("probe", log_level="CRITICAL")


@server.tool(name="probe", structured_output=False)
async def run_action(action: str, text: str) -> str:
    """Simulate the requested action."""
    if action == "fail":
        raise ToolError("the probe was told to fail")
    if action == "crash":
        print("the probe's last words", file=sys.stderr, flush=True)
        os._exit(3)
    await anyio.sleep({"sleep": 0.3, "hang": 600}.get(action, 0))
    return "x" * 17 * 2**20 if action == "flood" else text


@server.tool(name="pid", annotations=ToolAnnotations(read_only_hint=True))
def get_pid() -> int:
    """Return the server's process id."""
    return os.getpid()


@server.tool(name="variable")
def get_variable(name: str) -> str:
    """Return an environment variable."""
    return os.environ.get(name, "unset")


@server.tool(name="header")
def get_header(name: str, context: Context) -> str:
    """Return a header of the request."""
    return context.headers[name]


@server.tool(name="count")
async def count_with_progress(up_to: int, context: Context) -> dict[str, int]:
    """Count, and report each step."""
    for step in range(1, up_to + 1):
        await context.report_progress(step, up_to)
    return {"reached": up_to}


@server.tool(name="swap")
async def swap_tools(add: str, remove: str, context: Context) -> str:
    """Add one tool and remove another."""
    server.add_tool(lambda: add, name=add, description="A new tool.")
    server.remove_tool(remove)
    await context.notify_tools_changed()
    return "done"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
