import asyncio
from contextlib import asynccontextmanager
from datetime import date

import fastmcp
import pytest
from mcp import Client
from mcp.server import MCPServer, mcpserver

import reachlab as rl

pytestmark = pytest.mark.filterwarnings("error::reachlab.sources.tools.definitions.SourceWarning")


def get_weekday(day: date, code: str = "007") -> str:
    """Name the day of the week.

    Args:
        day: The date.
    """
    return f"{day:%A}"


def create_server(server_class, events):
    @asynccontextmanager
    async def lifespan(_server):
        events.append("start")
        try:
            yield {"cart": []}
        finally:
            events.append("stop")

    server = server_class("shop", lifespan=lifespan)
    server.tool()(get_weekday)
    is_fastmcp = server_class is fastmcp.FastMCP

    @server.tool()
    async def add_item(item: str, context: fastmcp.Context if is_fastmcp else mcpserver.Context) -> list[str]:
        """Add an item to the cart."""
        if not item:
            raise (fastmcp if is_fastmcp else mcpserver).exceptions.ToolError("The item is empty.")
        context.request_context.lifespan_context["cart"].append(item)
        return context.request_context.lifespan_context["cart"]

    return server


@pytest.mark.parametrize(
    ("server_class", "client_class"), [(fastmcp.FastMCP, fastmcp.Client), (MCPServer, Client)]
)
def test_tools_equal_the_servers_tool_list(lab, server, server_class, client_class):
    async def list_tools():
        async with client_class(mcp_server) as client:
            result = await client.list_tools()
        return getattr(result, "tools", result)

    mcp_server = create_server(server_class, [])
    lab.load(mcp_server)
    functions = [tool["function"] for tool in lab.request("Hello.", model=server.create_model())["tools"]]
    assert [
        (function["name"], function["description"], function["parameters"]) for function in functions
    ] == [(tool.name, tool.description, tool.input_schema) for tool in asyncio.run(list_tools())]
    assert list(lab.tools()[1].parameters) == ["item"]


@pytest.mark.parametrize("server_class", [fastmcp.FastMCP, MCPServer])
def test_calls_share_one_lifespan_that_ends_with_the_lab(tmp_path, server_class):
    events = []
    with rl.Lab(tmp_path) as lab:
        lab.load(create_server(server_class, events), settings={"read_only": True})
        assert lab.call("get_weekday", {"day": "2025-09-01"}).value == "Monday"
        assert lab.call("add_item", {"item": "mug"}).value == ["mug"]
        assert asyncio.run(lab.acall("add_item", {"item": "tea"})).value == ["mug", "tea"]
        assert "The item is empty." in lab.call("add_item", {"item": ""}).error
        assert events == ["start", "stop", "start"]
    assert events == ["start", "stop"] * 2


def test_mounted_server_pages_and_single_tool(lab):
    parent = fastmcp.FastMCP("parent", list_page_size=1)
    parent.mount(create_server(fastmcp.FastMCP, []), namespace="shop")
    lab.load([parent, fastmcp.tools.Tool.from_function(get_weekday)], settings={"read_only": True})
    assert [tool.name for tool in lab.tools()] == ["shop_get_weekday", "shop_add_item", "get_weekday"]
    for name in ("shop_get_weekday", "get_weekday"):
        assert lab.call(name, {"day": "2025-09-01"}).value == "Monday"


def test_decorated_function_keeps_the_decorators_options(lab):
    @fastmcp.tools.tool(name="ping", description="Check the line.")
    def check(context: fastmcp.Context) -> str:
        return "pong"

    (tool,) = lab.load([check], settings={"read_only": True})
    assert (tool.description, tool.parameters, lab.call("ping", {}).value) == ("Check the line.", {}, "pong")


def test_failing_lifespan_is_an_error_with_its_cause(lab):
    @asynccontextmanager
    async def lifespan(_server):
        raise OSError("no database")
        yield

    with pytest.raises(rl.InputError, match=r"FastMCP cannot be read.*no database"):
        lab.load(fastmcp.FastMCP("shop", lifespan=lifespan))
