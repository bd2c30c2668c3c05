"""An SDK server with instructions, titles, an app-only tool, and results of every content type."""

import base64
import os
import sys
from typing import Annotated

from mcp import MCPError
from mcp.server import MCPServer
from mcp_types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)
from pydantic import BaseModel

INSTRUCTIONS = "Prices are in cents. Read the cart first."
BASE64 = base64.b64encode(bytes(range(256)) * 100).decode()
IMAGE = ImageContent(data=BASE64, mime_type="image/png")
server = MCPServer("shop", instructions=INSTRUCTIONS)


class Cart(BaseModel):
    total: int


@server.tool(title="Shopping cart")
def get_cart(note: str = "Two items are out of stock.") -> Annotated[CallToolResult, Cart]:
    """Get the cart."""
    return CallToolResult(content=[TextContent(text=note), IMAGE], structured_content={"total": 800})


@server.tool(title="Capture the page")
def capture_page() -> CallToolResult:
    return CallToolResult(
        content=[
            IMAGE,
            TextContent(text="The cart is empty"),
            AudioContent(data=BASE64, mime_type="audio/wav"),
            EmbeddedResource(resource=BlobResourceContents(uri="file:///a.pdf", blob=BASE64)),
            EmbeddedResource(resource=TextResourceContents(uri="file:///a.txt", text="Page text")),
            ResourceLink(uri="file:///b.txt", name="b"),
        ]
    )


@server.tool()
def list_totals() -> list[Cart]:
    """List the totals."""
    return [Cart(total=1), Cart(total=2)]


@server.tool()
def pay(failure: str) -> CallToolResult:
    """Pay."""
    reason = {"reason": "card_expired"}
    if failure == "protocol":
        raise MCPError(-32000, "Payment failed.", reason)
    content = [TextContent(text="Payment failed."), IMAGE] if failure == "text" else []
    return CallToolResult(content=content, structured_content=reason, is_error=True)


@server.tool()
def get_process() -> dict[str, str | list[str]]:
    """Get the working directory, the arguments and the variable `SHOP`."""
    return {"cwd": os.getcwd(), "args": sys.argv[1:], "shop": os.environ.get("SHOP", "")}


@server.tool(meta={"ui": {"visibility": ["app"]}})
def refresh_view() -> str:
    """Refresh the app's view."""
    return "refreshed"


if __name__ == "__main__":
    server.run()
