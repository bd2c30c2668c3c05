"""`reachlab serve`, as a process."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from reachlab.cli.main import main
from tests.support.server_clients import (
    COMMAND,
    REVISIONS,
    connect_mcp_client,
    create_rest_client,
    start_server_process,
)
from tests.support.waiting import wait_until

TOOLS_SOURCE = """
import os, pathlib, time
print("imported")

def uppercase_text(text, seconds=0):
    print("noise")
    os.write(1, b"more noise\\n")
    pathlib.Path(__file__).with_name("started").touch()
    time.sleep(seconds)
    return text.upper()

def draw_dot():
    return [{"type": "text", "text": "A dot:"}, {"type": "image", "data": "AAAA", "mimeType": "image/png"}]

def get_width():
    return {"width": 3}

def stream_progress():
    yield "halfway"
"""
SPEC = """
tools:
  - name: uppercase_text
    description: Shout.
    input_schema: {type: object, properties: {text: {type: string}, seconds: {type: number}}}
    read_only: true
    isolation: none
    smoke_test: {text: hi}
    executor: {kind: python, function: "served_tools:uppercase_text"}
  - name: draw_dot
    description: Draw.
    isolation: none
    executor: {kind: python, function: "served_tools:draw_dot"}
  - name: get_width
    read_only: true
    isolation: none
    executor: {kind: python, function: "served_tools:get_width"}
  - name: stream_progress
    read_only: true
    executor: {kind: python, function: "served_tools:stream_progress"}
agents:
  ann: [uppercase_text]
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "served_tools.py").write_text(TOOLS_SOURCE)
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tmp_path / "spec.yaml"


def build_stdio_command(spec, lab, *options):
    return [*COMMAND, "serve", str(spec), "--stdio", "--lab", str(lab), *options]


@pytest.mark.anyio
async def test_stdio_owner_call_requires_approval(lab, spec, mode):
    command, *arguments = build_stdio_command(spec, lab.folder, "--approval-wait", "0")
    async with Client(StdioServerParameters(command=command, args=arguments), mode=mode) as client:
        assert client.protocol_version == REVISIONS[mode]
        assert len((await client.list_tools()).tools) == 4
        assert (await client.call_tool("uppercase_text", {"text": "hi"})).content[0].text == "HI"
        assert (await client.call_tool("draw_dot")).is_error
        (ticket,) = lab.approvals()
        await lab.aapprove(ticket)
        assert "image" in [block.type for block in (await client.call_tool("draw_dot")).content]


def test_stdout_has_only_responses_and_eof_drains_calls(lab, spec):
    initialize_params = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": initialize_params},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
        {
            "id": 3,
            "method": "tools/call",
            "params": {"name": "uppercase_text", "arguments": {"text": "é", "seconds": 0.5}},
        },
    ]
    lines = [json.dumps({"jsonrpc": "2.0", **message}) for message in messages]
    lines[2:2] = ["not JSON", "", '"' + "x" * (9 << 20)]
    process = subprocess.run(
        build_stdio_command(spec, lab.folder, "--agent", "ann"),
        input="\n".join(lines),
        capture_output=True,
        encoding="utf-8",
    )
    responses = [json.loads(line) for line in process.stdout.splitlines()]
    results = {message["id"]: message["result"] for message in responses if "result" in message}
    assert [tool["name"] for tool in results[2]["tools"]] == ["uppercase_text"]
    assert results[3]["content"][0]["text"] == "É"
    malformed, oversized = [message["error"]["message"] for message in responses if "error" in message]
    assert "not JSON" in malformed and "over the limit" in oversized
    assert process.returncode == 0 and "more noise" in process.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_spec_edits_hot_reload_and_sigterm_drains_calls(lab, spec, capfd):
    spec.write_text(SPEC.replace("    smoke_test: {text: hi}\n", ""))
    valid_spec = spec.read_text()
    with start_server_process(spec, lab.folder) as (process, url):
        ann = create_rest_client(url, lab.token("ann"))

        def list_descriptions():
            return [tool["description"] for tool in ann.get("/v1/tools").json()["tools"]]

        spec.write_text(
            valid_spec.replace("Shout.", "Yell.").replace("[uppercase_text]", "[uppercase_text, draw_dot]")
        )
        wait_until(lambda: list_descriptions() == ["Yell.", "Draw."])
        lab.ban("draw_dot")
        wait_until(lambda: list_descriptions() == ["Yell."])
        for invalid_spec in ("tools: [", ""):
            spec.write_text(invalid_spec)
            wait_until(lambda: "last valid version" in capfd.readouterr().err)
            assert list_descriptions() == ["Yell."]
        spec.write_text(valid_spec)
        wait_until(lambda: list_descriptions() == ["Shout."])
        with ThreadPoolExecutor() as pool:
            slow_response = pool.submit(
                ann.post, "/v1/tools/uppercase_text", json={"text": "bye", "seconds": 0.7}
            )
            wait_until(spec.with_name("started").exists)
            process.terminate()
        assert slow_response.result().json()["value"] == "BYE"
        assert process.wait(30) == 0
    assert list(lab.calls().status) == ["ok"]


@pytest.mark.anyio
async def test_proxy_applies_variant_and_grants_to_upstream_server(lab, spec, tmp_path):
    spec.write_text(SPEC.replace("Draw.\n", "Draw.\n    read_only: true\n"))
    command, *arguments = build_stdio_command(spec, tmp_path / "upstream")
    proxy_spec = {
        "mcpServers": {"upstream": {"command": command, "args": arguments, "trusted": True}},
        "variants": {"plain": {"draw_dot": {"name": "sketch", "description": "Sketch a dot."}}},
        "agents": {"bob": ["draw_dot", "get_width", "stream_progress"]},
    }
    (tmp_path / "front.json").write_text(json.dumps(proxy_spec))
    server, messages = lab.serve(tmp_path / "front.json", variant="plain", port=0), []

    async def record_progress(progress, total, message):
        messages.append(message)

    async with connect_mcp_client(server.url, lab.token("bob")) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == [
            "sketch",
            "get_width",
            "stream_progress",
        ]
        assert [block.type for block in (await client.call_tool("sketch")).content] == ["text", "image"]
        assert (await client.call_tool("get_width")).structured_content == {"width": 3}
        await client.call_tool("stream_progress", progress_callback=record_progress)
        assert messages == ["halfway"]
        with pytest.raises(MCPError, match="no tool is named 'uppercase_text'"):
            await client.call_tool("uppercase_text", {"text": "hi"})


def test_new_lab_prints_working_token_and_grant_commands(lab, capsys):
    lab.tool(lambda: "pong", name="ping", read_only=True)
    server = lab.serve(port=0)
    commands = [line.split("%reach ")[1] for line in repr(server).splitlines() if "%reach" in line]
    assert [main([*shlex.split(command), "--lab", str(lab.folder)]) for command in commands] == [0, 0]
    client = create_rest_client(server.url, capsys.readouterr().out.split()[0])
    assert client.post("/v1/tools/ping").json()["value"] == "pong"
    assert "assistant has a token and 1 tool." in repr(server)
    assert main(["token", "assistant", "--revoke", "--lab", str(lab.folder)]) == 0
    wait_until(lambda: client.post("/v1/tools/ping").status_code == 401)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_drains_stdio_call(lab, spec):
    spec.write_text(SPEC.replace("    smoke_test: {text: hi}\n", ""))
    client_fields = {"protocolVersion": REVISIONS["auto"], "clientCapabilities": {}}
    meta = {f"io.modelcontextprotocol/{name}": value for name, value in client_fields.items()}
    params = {"name": "uppercase_text", "arguments": {"text": "bye", "seconds": 0.5}, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with subprocess.Popen(
        build_stdio_command(spec, lab.folder), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(json.dumps(request).encode() + b"\n")
        process.stdin.flush()
        wait_until(spec.with_name("started").exists)
        process.terminate()
        assert json.loads(process.stdout.read())["result"]["content"][0]["text"] == "BYE"
        assert process.wait(30) == 0
