"""An MCP server that knows the shop's stock."""

from typing import Literal

from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("stock")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def count_stock(product: Literal["kettle", "lamp", "mug"]) -> int:
    """Count how many of one product are in the warehouse."""
    return {"kettle": 12, "lamp": 0, "mug": 140}[product]


if __name__ == "__main__":
    server.run()
