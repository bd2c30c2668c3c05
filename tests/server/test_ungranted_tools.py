"""The same requests get the same responses while a tool is ungranted and after its removal."""

import json

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

import reachlab as rl
from tests.support.server_clients import COMMAND, connect_mcp_client, create_rest_client

SCHEMA = {
    "type": "object",
    "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
    "required": ["region"],
}
HIDDEN_TOOLS = {"payroll": {}, "banned": {}, "long": {"task": True}, "internal": {"read_only": True}}
NAMES = [*HIDDEN_TOOLS, "payroll@1", "payroll@9", "payrol", "renamed"]
ARGUMENTS = [{"region": "eu"}, {"region": 1}]


def add_tools(lab):
    lab.tool(lambda: 1, name="public", read_only=True)
    for name, settings in HIDDEN_TOOLS.items():
        lab.tool(lambda region: region, name=name, input_schema=SCHEMA, version="1", **settings)
    lab.grant("public", "bob")
    lab.ban("banned", seconds=600, reason="Under audit.")
    lab.variant("served", {"internal": {"name": "renamed"}})


def remove_hidden_tools(lab, agent):
    lab.server.stop()
    for name in HIDDEN_TOOLS:
        lab.remove(name)
    return lab.serve(port=0).url, lab.token(agent)


def collect_rest_responses(url, token):
    with create_rest_client(url, token) as client:
        responses = []
        for name in NAMES:
            for arguments in ARGUMENTS:
                responses.append(client.post(f"/v1/tools/{name}", json=arguments))
                task = {"tool": name, "arguments": arguments}
                responses.append(client.post("/v1/tasks", json=task, headers={"idempotency-key": "key"}))
        assert {response.status_code for response in responses} == {404}
        responses += [client.get(path) for path in ("/v1/tools", "/v1/tasks", "/openapi.json")]
    return [
        (response.status_code, dict(response.headers) | {"date": ""}, response.text) for response in responses
    ]


async def collect_mcp_errors(client, names=NAMES):
    errors = []
    for name in names:
        for arguments in ARGUMENTS:
            for meta in (None, {"reachlab/task": True}):
                with pytest.raises(MCPError) as raised:
                    await client.call_tool(name, arguments, meta=meta)
                errors.append(raised.value.error)
    return errors, (await client.list_tools()).tools


@pytest.mark.parametrize("agent", ["bob", "agent_without_grants"])
def test_rest_responses_match_those_for_unknown_tools(lab, agent):
    add_tools(lab)
    ungranted = collect_rest_responses(lab.serve(port=0, variant="served").url, lab.token(agent))
    assert ungranted == collect_rest_responses(*remove_hidden_tools(lab, agent))


@pytest.mark.anyio
async def test_mcp_responses_match_those_for_unknown_tools(lab, mode):
    add_tools(lab)
    async with connect_mcp_client(lab.serve(port=0, variant="served").url, lab.token("bob"), mode) as client:
        ungranted = await collect_mcp_errors(client)
    async with connect_mcp_client(*remove_hidden_tools(lab, "bob"), mode) as client:
        assert ungranted == await collect_mcp_errors(client)


@pytest.mark.anyio
async def test_stdio_responses_match_those_for_unknown_tools(tmp_path):
    responses, spec = [], tmp_path / "spec.json"
    for names in (["public", "payroll"], ["public"]):
        tools = [{"name": name, "input_schema": SCHEMA} for name in names]
        spec.write_text(json.dumps({"tools": tools, "agents": {"bob": ["public"]}}))
        arguments = [
            *COMMAND[1:],
            "serve",
            str(spec),
            "--stdio",
            "--agent",
            "bob",
            "--lab",
            str(tmp_path / "lab"),
        ]
        async with Client(StdioServerParameters(command=COMMAND[0], args=arguments)) as client:
            responses.append(await collect_mcp_errors(client, ["payroll", "payrol"]))
    assert responses[0] == responses[1]


def test_log_and_python_caller_get_the_true_cause(lab):
    add_tools(lab)
    with create_rest_client(lab.serve(port=0).url, lab.token("bob")) as client:
        for name in ("payroll", "banned", "absent"):
            client.post(f"/v1/tools/{name}")
            client.post("/v1/tasks", json={"tool": name})
    log = lab.calls().sort_values("id")
    expected = [("denied", "grant"), ("denied", "ban"), ("invalid", "unknown")]
    assert list(zip(log.status, log.cause, strict=True)) == [
        outcome for outcome in expected for _ in range(2)
    ]
    assert [lab.call(name, {}, agent="bob").status for name in ("payroll", "absent")] == ["denied", "invalid"]


def test_ban_on_a_granted_tool_is_reported_with_its_reason(lab):
    add_tools(lab)
    lab.grant("banned", "bob")
    with create_rest_client(lab.serve(port=0).url, lab.token("bob")) as client:
        response = client.post("/v1/tools/banned", json={"region": "eu"})
    assert (response.status_code, "retry-after" in response.headers) == (403, True)
    assert "Under audit." in response.text


def test_error_does_not_reveal_an_ungranted_fallback(lab):
    add_tools(lab)

    @lab.tool(read_only=True, retries=0, fallback={"tool": "payroll"})
    def fail_transiently():
        raise rl.TransientError("The service is down.")

    lab.grant("fail_transiently", "bob")
    with create_rest_client(lab.serve(port=0).url, lab.token("bob")) as client:
        responses = [
            client.post("/v1/tools/fail_transiently"),
            client.post("/v1/tasks?wait=20", json={"tool": "fail_transiently"}),
        ]
    assert all(
        "The service is down." in response.text and "payroll" not in response.text for response in responses
    )
    assert "no grant for payroll" in lab.call("fail_transiently", {}, agent="bob").error
