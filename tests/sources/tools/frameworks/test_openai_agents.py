import asyncio
import json
from datetime import date

import pytest
from agents import (
    Agent,
    FunctionTool,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunContextWrapper,
    Runner,
    WebSearchTool,
    function_tool,
    tool_input_guardrail,
    tool_namespace,
)
from agents.mcp import MCPServerStdio
from agents.tool_context import ToolContext
from openai import AsyncOpenAI
from pydantic import BaseModel

from tests.support.frameworks import assert_same_tools

pytestmark = pytest.mark.filterwarnings("error::reachlab.sources.tools.definitions.SourceWarning")


class Address(BaseModel):
    city: str
    floor: int | None = None


@function_tool
def get_weekday(day: date, language: str = "en") -> dict:
    """Name the day of the week.

    Args:
        day: The date.

    Returns:
        The name.
    """
    return {"name": f"{day:%A}", "language": language}


@function_tool(name_override="ship_parcel", strict_mode=False, needs_approval=True, timeout=7)
async def ship(address: Address) -> str:
    """Ship a parcel."""
    return address.city


@function_tool
def get_cart(context: RunContextWrapper[dict], limit: int) -> str:
    """Get the user's cart."""


async def echo_arguments(_context, text):
    return json.loads(text)


TOOLS = [
    get_weekday,
    ship,
    get_cart,
    FunctionTool("echo", "Repeat.", Address.model_json_schema(), echo_arguments),
]


def test_agent_tools_and_handoffs_equal_the_agents_request(lab, server):
    specialist = Agent(name="Billing agent", handoff_description="Handles invoices.")
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=server.url, api_key="unused"))
    tools = [*TOOLS, specialist.as_tool("ask_billing", "Ask about invoices.")]
    agent = Agent(name="Triage", model=model, tools=tools, handoffs=[specialist])
    asyncio.run(Runner.run(agent, "Hello.", run_config=RunConfig(tracing_disabled=True)))
    assert lab.load(agent)[-1].name == "transfer_to_billing_agent"
    assert_same_tools(lab, server)
    assert list(lab.tools()[2].parameters) == ["limit"] and agent.tools == tools


def test_tools_are_called_through_the_gateway(lab):
    lab.load(TOOLS, settings={"read_only": True})
    assert lab.call("get_weekday", {"day": "2025-09-01", "language": "de"}).value == {
        "name": "Monday",
        "language": "de",
    }
    assert lab.call("echo", {"city": "Oslo", "floor": None}).value == {"city": "Oslo", "floor": None}
    result = lab.call("get_cart", {"limit": 1})
    assert result.status == "unavailable" and "inject 'context'" in result.error


def test_needs_approval_and_timeout_become_settings(lab):
    (tool,) = lab.load(ship, settings={"read_only": True})
    lab.grant("ship_parcel", "bot")
    result = lab.call("ship_parcel", {"address": {"city": "Oslo"}}, agent="bot")
    assert tool.settings.timeout == 7
    assert lab.approve(result.ticket).value == "Oslo"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "KeyError: 'row'"),
        ({"failure_error_function": lambda context, error: "Try later."}, "Try later."),
    ],
)
def test_exception_is_an_error_and_not_a_result(lab, options, message):
    @lab.tool(read_only=True)
    @function_tool(**options)
    def fail():
        raise KeyError("row")

    result = lab.call("fail", {})
    assert (result.status, result.error) == ("error", message)
    context = ToolContext(None, tool_name="fail", tool_call_id="1", tool_arguments="{}")
    assert isinstance(asyncio.run(fail.on_invoke_tool(context, "{}")), str)  # The user's tool is unchanged.


@pytest.mark.parametrize(
    "options",
    [
        {"is_enabled": lambda context, agent: context.context.is_admin},
        {"tool_input_guardrails": [tool_input_guardrail(lambda data: None)]},
    ],
)
def test_tool_whose_checks_need_a_run_is_loaded_but_not_called(lab, options):
    tool = function_tool(lambda: "deleted", name_override="delete", **options)
    lab.load(Agent(name="Admin", tools=[tool]), settings={"read_only": True})
    assert lab.call("delete", {}).status == "unavailable"


def test_skipped_tools_and_options_are_reported(lab):
    tools = [
        WebSearchTool(),
        function_tool(lambda: None, name_override="hidden", is_enabled=False),
        *tool_namespace(name="calendar", description="Dates.", tools=[get_weekday]),
    ]
    mcp_server = MCPServerStdio({"command": "unused"}, name="files")
    with pytest.warns(UserWarning) as warnings:
        loaded = lab.load(Agent(name="Triage", tools=tools, mcp_servers=[mcp_server]))
    assert [tool.name for tool in loaded] == ["get_weekday"]
    for text in ("'web_search'", "'hidden'", "namespace", "'files'"):
        assert sum(text in str(warning.message) for warning in warnings) == 1
