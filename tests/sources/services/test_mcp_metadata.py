"""A server's instructions, and a tool's title, visibility and task support."""

import asyncio
import json
import sys

import pytest
from mcp.server import MCPServer

import reachlab as rl
from reachlab.core.errors import InputError
from tests.executors.servers import mcp_shop, mcp_tasks
from tests.executors.servers.mcp_shop import INSTRUCTIONS
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_tool_call,
    get_tool_descriptions,
)
from tests.support.processes import list_descendants
from tests.support.server_clients import REVISIONS, connect_mcp_client

BANK_INSTRUCTIONS = "Amounts are in euros."
BOTH_INSTRUCTIONS = f"{INSTRUCTIONS}\n\n{BANK_INSTRUCTIONS}"
CASE = {"query": "What is in my cart?", "expected": "get_cart"}


def build_stdio_entry(module):
    return {"command": sys.executable, "args": ["-P", module.__file__]}


@pytest.fixture
def shop_lab(lab):
    bank = MCPServer("bank", instructions=BANK_INSTRUCTIONS)
    bank.add_tool(lambda: 1, name="get_balance", description="Get the balance.")
    lab.load(mcp_shop.server, settings={"read_only": True})
    lab.load(bank)
    return lab


@pytest.fixture
def model_server():
    def build_reply(body):
        return (
            build_answer("Done.") if body["messages"][-1]["role"] == "tool" else build_tool_call("get_cart")
        )

    with FakeOpenAIServer(build_reply) as server:
        yield server


@pytest.fixture
def get_request(model_server):
    def compare_variant(lab, variant, case=CASE):
        """Return the request that a comparison sends for `variant`."""
        model = model_server.create_model(f"model-{model_server.request_count}")
        lab.compare([case], ["base"], model=model, orders=1, progress=False)
        index, baseline = model_server.request_count, model_server.requests[-1]
        lab.compare([case], [variant], model=model, orders=1, progress=False)
        return next((request for request in model_server.requests[index:] if request != baseline), baseline)

    return compare_variant


def get_system_prompt(request):
    return next((message["content"] for message in request["messages"] if message["role"] == "system"), None)


def test_live_server_keeps_instructions_titles_and_visibility():
    tools = {tool.name: tool for tool in rl.read_tools({"mcpServers": {"s": build_stdio_entry(mcp_shop)}})}
    assert [name for name, tool in tools.items() if tool.app_only] == ["refresh_view"]
    cart = tools["get_cart"]
    assert (cart.title, cart.mcp_server, cart.instructions) == ("Shopping cart", "s", INSTRUCTIONS)


@pytest.mark.parametrize("source", [build_stdio_entry(mcp_tasks), mcp_tasks.server], ids=["stdio", "object"])
def test_tool_that_requires_a_task_is_refused_at_load(source):
    initial_processes = list_descendants()
    with pytest.warns(UserWarning, match="'required' is skipped: it runs only as an MCP task"):
        assert [tool.name for tool in rl.read_tools(source)] == ["forbidden", "optional"]
    assert not list_descendants() - initial_processes


def test_saved_list_marks_only_the_tools_that_are_hidden_from_models():
    metadata = [{"ui": {"visibility": ["app", "model"]}}, {"ui": {}}, {"openai/visibility": "private"}]
    tools = rl.read_tools([{"name": f"t{index}", "_meta": meta} for index, meta in enumerate(metadata)])
    assert [tool.app_only for tool in tools] == [False, False, True]


def test_app_only_tool_is_callable_and_never_offered(shop_lab, get_request, model_server):
    assert shop_lab.call("refresh_view", {}).value == "refreshed"
    get_request(shop_lab, "base")
    shop_lab.run("Go.", model_server.create_model(), show=False)
    assert not any("refresh_view" in str(request) for request in model_server.requests)
    assert "refresh_view" not in repr(shop_lab.export("base", format="openai"))
    with pytest.raises(InputError, match="'refresh_view' is for its MCP server's app only"):
        get_request(shop_lab, "base", {"query": "Refresh.", "expected": "refresh_view"})


@pytest.mark.parametrize(
    ("fields", "expected_prompt"),
    [
        ({"system": "Be brief."}, f"Be brief.\n\n{BOTH_INSTRUCTIONS}"),
        ({"instructions": "New."}, "New."),
        ({"instructions": ""}, None),
        ({"instructions": {"shop": "New."}}, f"New.\n\n{BANK_INSTRUCTIONS}"),
        ({"remove_tools": ["get_balance"]}, INSTRUCTIONS),
    ],
)
def test_comparison_sends_the_instructions_of_a_variant(shop_lab, get_request, fields, expected_prompt):
    shop_lab.variant("new", **fields)
    assert get_system_prompt(get_request(shop_lab, "new")) == expected_prompt


@pytest.mark.parametrize("system_prompt", ["Be brief.", f"Be brief.\n\n{BOTH_INSTRUCTIONS}"])
def test_instructions_follow_a_case_system_prompt_once(shop_lab, get_request, system_prompt):
    messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": "Cart?"}]
    request = get_request(shop_lab, "base", {"messages": messages, "expected": "get_cart"})
    assert get_system_prompt(request) == f"Be brief.\n\n{BOTH_INSTRUCTIONS}"


def test_title_is_sent_only_in_place_of_a_description(shop_lab, get_request):
    descriptions = get_tool_descriptions(get_request(shop_lab, "base"))
    assert (descriptions["get_cart"], descriptions["capture_page"]) == ("Get the cart.", "Capture the page")
    shop_lab.variant("new", {"capture_page": {"title": "Take a screenshot"}})
    assert get_tool_descriptions(get_request(shop_lab, "new"))["capture_page"] == "Take a screenshot"


def test_run_sends_the_instructions_of_granted_tools(shop_lab, model_server):
    shop_lab.grant("get_cart", "bot")
    shop_lab.variant("new", instructions={"shop": "New."})
    for options in ({}, {"agent": "bot", "system": "Be brief."}, {"agent": "bot", "variant": "new"}):
        shop_lab.run("Go.", model_server.create_model(), show=False, **options)
    prompts = list(map(get_system_prompt, model_server.requests[::2]))
    assert prompts == [BOTH_INSTRUCTIONS, f"Be brief.\n\n{INSTRUCTIONS}", "New."]


@pytest.mark.parametrize("mode", REVISIONS)
def test_proxy_serves_titles_and_the_instructions_of_granted_tools(shop_lab, mode):
    shop_lab.grant("get_cart", "ann")
    shop_lab.grant("refresh_view", "ann")
    shop_lab.grant("get_balance", "bob")
    shop_lab.variant("new", {"get_cart": {"title": "Basket"}}, system="Hi.", instructions={"shop": "New."})
    shop_lab.serve(port=0, variant="new")

    async def describe_server(agent):
        async with connect_mcp_client(shop_lab.server.url, shop_lab.token(agent), mode) as client:
            return client.instructions, [tool.title for tool in (await client.list_tools()).tools]

    assert asyncio.run(describe_server("ann")) == ("Hi.\n\nNew.", ["Basket"])
    assert asyncio.run(describe_server("bob")) == (f"Hi.\n\n{BANK_INSTRUCTIONS}", [None])


@pytest.mark.parametrize("format_name", ["mcp", "spec"])
def test_export_loads_to_the_same_request(shop_lab, get_request, tmp_path, format_name):
    shop_lab.load_variant("new", text="instructions: {shop: New.}\ncapture_page: {title: Screenshot}")
    shop_lab.export("new", path := tmp_path / "export.json", format=format_name)
    expected = get_request(shop_lab, "new")
    with rl.Lab(tmp_path / "other") as other_lab:
        other_lab.load(path)
        requests = [get_request(other_lab, "base"), get_request(shop_lab, shop_lab.wording(path))]
    for request in requests:
        assert (request["messages"], request["tools"]) == (expected["messages"], expected["tools"])


def test_copy_without_instructions_keeps_the_registered_ones(shop_lab, get_request, tmp_path):
    export = shop_lab.export("base", path := tmp_path / "openai.json", format="openai")
    assert INSTRUCTIONS in repr(export)
    assert get_system_prompt(get_request(shop_lab, shop_lab.wording(path))) == BOTH_INSTRUCTIONS


def test_unknown_server_name_is_an_error(shop_lab):
    with pytest.raises(InputError, match=r"instructions: .*Did you mean 'shop'"):
        shop_lab.variant("new", instructions={"shp": "New."})


def test_secret_in_the_instructions_is_redacted(shop_lab, get_request):
    shop_lab.secret("in cents")
    assert get_system_prompt(get_request(shop_lab, "base")).startswith("Prices are [secret].")


def test_approval_survives_a_new_title_and_new_instructions(lab, tmp_path):
    tool = {"name": "ping", "executor": {"kind": "python", "function": "os:getcwd"}, "approval": True}
    (spec := tmp_path / "spec.json").write_text(json.dumps({"tools": [tool]}))
    lab.load(spec)
    lab.grant("ping", "bot")
    ticket = lab.call("ping", {}, agent="bot").ticket
    spec.write_text(json.dumps({"instructions": "New.", "tools": [tool | {"title": "Ping"}]}))
    assert [(tool.title, tool.instructions) for tool in lab.load(spec)] == [("Ping", "New.")]
    assert lab.approve(ticket).status == "ok"


def test_multi_step_trial_sends_each_instruction_once(shop_lab, model_server):
    shop_lab.compare(
        [CASE],
        ["base"],
        model=model_server.create_model(),
        whole_runs=True,
        results={"get_cart": 1},
        repeats=2,
    )
    prompts = set(map(get_system_prompt, model_server.requests))
    assert prompts == {BOTH_INSTRUCTIONS}
