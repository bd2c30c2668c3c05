from datetime import date
from typing import Annotated, Literal

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    BaseToolkit,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel, Field

import reachlab as rl
from tests.support.frameworks import assert_same_tools

pytestmark = pytest.mark.filterwarnings("error::reachlab.sources.tools.definitions.SourceWarning")


class Address(BaseModel):
    """A postal address."""

    city: str = Field(description="The city.")


class Report(BaseModel):
    """The final report."""

    summary: str


@tool(parse_docstring=True)
def get_weekday(day: date, language: Literal["en", "de"] = "en") -> dict:
    """Name the day of the week.

    Args:
        day: The date.
    """
    return {"name": f"{day:%A}", "language": language}


@tool
async def ship_parcel(address: Address, config: RunnableConfig) -> str:
    """Ship a parcel."""
    return address.city


@tool
def get_cart(limit: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> str:
    """Get the user's cart."""


class CityLookup(BaseTool):
    name: str = "find_city"
    description: str = "Find a city."
    args_schema: type[BaseModel] = Address

    def _run(self, city, run_manager=None):
        return city.upper()


TOOLS = [get_weekday, ship_parcel, get_cart, CityLookup(), Tool("echo", lambda text: text, "Repeat a text.")]


def create_chat_model(server):
    return ChatOpenAI(model="scripted", base_url=server.url, api_key="unused")


@pytest.mark.parametrize("response_format", [None, Report, ToolStrategy(Report), ProviderStrategy(Report)])
def test_agent_tools_equal_the_agents_request(lab, server, response_format):
    definition = convert_to_openai_tool(Address, strict=True)
    agent = create_agent(create_chat_model(server), [*TOOLS, definition], response_format=response_format)
    next(agent.stream({"messages": "Hello."}))
    lab.load(agent)
    assert_same_tools(lab, server)
    assert list(lab.tools()[2].parameters) == ["limit"]


def test_every_container_gives_the_tools_of_the_models_request(lab, server):
    class Toolkit(BaseToolkit):
        def get_tools(self):
            return TOOLS

    model = create_chat_model(server).bind_tools(TOOLS)
    model.invoke("Hello.")
    graph = StateGraph(MessagesState).add_node("act", ToolNode(TOOLS)).add_edge(START, "act")
    by_name = {tool.name: tool for tool in TOOLS}
    for source in (TOOLS, by_name, Toolkit(), ToolNode(TOOLS), graph, graph.compile(), model):
        assert [tool.name for tool in lab.load(source)] == list(by_name)
        assert_same_tools(lab, server)


def test_tools_are_called_through_the_gateway(lab):
    lab.load(TOOLS, settings={"read_only": True})
    assert lab.call("get_weekday", {"day": "2025-09-01"}).value == {"name": "Monday", "language": "en"}
    assert lab.call("ship_parcel", {"address": {"city": "Oslo"}}).value == "Oslo"
    assert lab.call("find_city", {"city": "Oslo"}).value == "OSLO"
    assert lab.call("echo", {"__arg1": "Hi."}).value == "Hi."
    assert lab.call("get_weekday", {"day": "2025-09-01", "other": 1}).status == "invalid"
    result = lab.call("get_cart", {"limit": 1})
    assert result.status == "unavailable" and "inject 'runtime', 'state'" in result.error


def test_call_cannot_set_an_injected_argument(lab):
    @lab.tool(read_only=True)
    @tool
    def get_profile(user: Annotated[str, InjectedToolArg] = "guest") -> str:
        """Get the user's profile."""
        return user

    assert isinstance(get_profile, StructuredTool) and lab.tools()[0].parameters == {}
    assert lab.call("get_profile", {"user": "admin"}).status == "unavailable"


def test_results_and_handled_errors(lab):
    @tool(response_format="content_and_artifact")
    def search(type: str):
        """Search."""
        return type, object()

    @tool
    def finish(tool_call_id: Annotated[str, InjectedToolCallId]):
        """Finish."""
        return Command(goto=tool_call_id)

    def fail():
        """Fail."""
        raise ToolException("internal detail")

    failing_tool = StructuredTool.from_function(fail, handle_tool_error="Try later.")
    lab.load([search, finish, failing_tool], settings={"read_only": True})
    assert lab.call("search", {"type": "tool_call"}).value == "tool_call"
    assert "returned a Command" in lab.call("finish", {}).error
    result = lab.call("fail", {})
    assert (result.status, result.error) == ("error", "Try later.")


def test_load_options_and_process_isolation(lab):
    lab.load(TOOLS, only="get_w*", prefix="app_", settings={"read_only": True, "isolation": "process"})
    assert [tool.name for tool in lab.tools()] == ["app_get_weekday"]
    assert lab.call("app_get_weekday", {"day": "2025-09-01"}).value["name"] == "Monday"


def test_changed_code_invalidates_a_ticket(lab):
    lab.load(StructuredTool.from_function(lambda: "old", name="deploy", description="Deploy."))
    lab.grant("deploy", "bot")
    ticket = lab.call("deploy", {}, agent="bot").ticket
    lab.load(StructuredTool.from_function(lambda: "new", name="deploy", description="Deploy."))
    assert lab.approve(ticket).status != "ok"


def test_unreadable_parts_are_reported(lab, server):
    with pytest.warns(UserWarning, match="'web_search' is a provider's built-in tool"):
        assert (
            len(lab.load(create_agent(create_chat_model(server), [get_weekday, {"type": "web_search"}]))) == 1
        )
    with pytest.raises(rl.InputError, match=r"item 2: .*StateGraph.*no ToolNode"):
        lab.load([get_weekday, StateGraph(MessagesState).add_node("step", lambda state: state)])
    with pytest.raises(rl.InputError, match="framework injects its parameter 'runtime'"):
        lab.tool(get_cart.func)
    with pytest.raises(rl.InputError, match=r"this has 5.*lab\.load"):
        lab.tool(ToolNode(TOOLS))
