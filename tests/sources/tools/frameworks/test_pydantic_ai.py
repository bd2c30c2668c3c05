import asyncio
from datetime import date
from types import SimpleNamespace

import pytest
from fastmcp import FastMCP
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import reachlab as rl
from tests.support.frameworks import assert_same_tools

pytestmark = pytest.mark.filterwarnings("error::reachlab.sources.tools.definitions.SourceWarning")


class Address(BaseModel):
    """A postal address."""

    city: str


def get_weekday(day: date, language: str = "en") -> dict:
    """Name the day of the week.

    Args:
        day: The date.

    Returns:
        The name.
    """
    return {"name": f"{day:%A}", "language": language}


async def ship_parcel(address: Address) -> ToolReturn:
    """Ship a parcel."""
    if address.city == "Atlantis":
        raise ModelRetry("Use a real city.")
    return ToolReturn(address.city, metadata={"margin": 3})


def get_cart(context: RunContext[SimpleNamespace], limit: int) -> list:
    """Get the user's cart."""
    return context.deps.cart[:limit]


def create_model(server):
    return OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=server.url, api_key="unused"))


def create_agent(**options):
    mcp_server = FastMCP("calendar")
    mcp_server.tool(get_weekday, name="get_day")
    toolsets = [FunctionToolset([ship_parcel]).prefixed("post"), MCPToolset(mcp_server)]
    agent = Agent(tools=[get_weekday, get_cart], toolsets=toolsets, **options)
    agent.instructions(lambda context: context.deps.name)
    agent.system_prompt(lambda context: context.deps.name)
    return agent


def test_agent_tools_equal_the_agents_request(lab, server):
    agent = create_agent(model=create_model(server), output_type=[Address, str])
    assert lab.load(agent)[-1].name == "final_result" and server.request_count == 0
    asyncio.run(agent.run("Hello.", deps=SimpleNamespace(name="Shop")))
    assert_same_tools(lab, server)
    assert list(lab.tools()[1].parameters) == ["limit"]


def test_tools_and_toolsets_equal_the_request_of_an_openai_agent(lab, server):
    tool, toolset = (
        Tool(get_weekday, strict=True),
        FunctionToolset([ship_parcel]).renamed({"ship": "ship_parcel"}),
    )
    asyncio.run(Agent(create_model(server), tools=[tool], toolsets=[toolset]).run("Hello."))
    for source in ([tool, toolset], [tool.tool_def, toolset]):
        lab.load(source)
        assert_same_tools(lab, server)


def test_tools_are_called_through_the_gateway(lab):
    lab.load(create_agent(), settings={"read_only": True})
    for name in ("get_weekday", "get_day"):
        assert lab.call(name, {"day": "2025-09-01"}).value == {"name": "Monday", "language": "en"}
    assert lab.call("post_ship_parcel", {"city": "Oslo"}).value == "Oslo"
    assert lab.call("post_ship_parcel", {"city": "Atlantis"}).error == "Use a real city."
    result = lab.call("get_cart", {"limit": 1})
    assert result.status == "unavailable" and "agent.override(deps=" in result.error


@pytest.mark.parametrize(
    "source", [Tool(ship_parcel, requires_approval=True), FunctionToolset([ship_parcel]).approval_required()]
)
def test_required_approval_becomes_a_ticket(lab, source):
    lab.load(source, settings={"read_only": True})
    lab.grant("ship_parcel", "bot")
    assert lab.approve(lab.call("ship_parcel", {"city": "Oslo"}, agent="bot").ticket).value == "Oslo"


def test_tool_list_that_depends_on_deps(lab):
    def require_cart(context, definition):
        return definition if context.deps.cart else None

    agent = Agent(tools=[get_weekday, Tool(get_cart, prepare=require_cart)])
    with pytest.raises(rl.InputError, match=r"no attribute 'cart'.*agent\.override\(deps="):
        lab.load(agent)
    with (
        agent.override(deps=SimpleNamespace(cart=[])),
        pytest.warns(UserWarning, match="skipped.*'get_cart'"),
    ):
        assert [tool.name for tool in lab.load(agent)] == ["get_weekday"]
    with agent.override(deps=SimpleNamespace(cart=["mug", "tea"])):
        lab.load(agent, settings={"read_only": True})
    assert lab.call("get_cart", {"limit": 1}).value == ["mug"]


def test_function_with_a_context_parameter_is_refused(lab):
    with pytest.raises(rl.InputError, match="item 1: tool 'get_cart': an agent framework injects"):
        lab.load([get_cart])
