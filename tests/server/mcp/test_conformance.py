"""The server scenarios of @modelcontextprotocol/conformance that concern tools, against the real server."""

import asyncio
import base64
import io
import json
import subprocess
import wave
from contextlib import suppress

import pytest
from PIL import Image

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.server import caller

SCENARIOS = [
    "server-initialize",
    "ping",
    "dns-rebinding-protection",
    "json-schema-2020-12",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "tools-call-with-logging",
    "tools-call-sampling",
    "tools-call-elicitation",
]


def register_scenario_tools(lab):
    png, wav = io.BytesIO(), io.BytesIO()
    Image.new("RGB", (1, 1)).save(png, "png")
    with wave.open(wav, "wb") as wav_writer:
        wav_writer.setparams((1, 1, 8000, 0, "NONE", ""))
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png.getvalue()).decode()}
    audio = {"type": "audio", "mimeType": "audio/wav", "data": base64.b64encode(wav.getvalue()).decode()}
    resource = {
        "type": "resource",
        "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."},
    }

    def raise_tool_error():
        raise rl.ToolError("It failed.")

    async def stream_progress():
        for progress in (0, 50, 100):
            yield {"progress": progress, "total": 100}
            await asyncio.sleep(0.05)

    async def send_logs():
        for message in ("started", "working", "ended"):
            await caller.log(message)
        return "Logged."

    async def request_sampling(prompt: str):
        return await caller.sample(prompt)

    async def request_elicitation(message: str):
        properties = {"username": {"type": "string"}, "email": {"type": "string"}}
        return await caller.elicit(message, {"type": "object", "properties": properties})

    tools = {
        "test_simple_text": lambda: "Some text.",
        "test_image_content": lambda: image,
        "test_audio_content": lambda: audio,
        "test_embedded_resource": lambda: resource,
        "test_multiple_content_types": lambda: [{"type": "text", "text": "Both:"}, image, resource],
        "test_error_handling": raise_tool_error,
        "test_tool_with_progress": stream_progress,
        "test_tool_with_logging": send_logs,
        "test_sampling": request_sampling,
        "test_elicitation": request_elicitation,
    }
    for name, function in tools.items():
        lab.tool(function, name=name, description="For a scenario.", read_only=True)
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    }
    lab.tool(
        lambda **_: "", name="json_schema_2020_12_tool", description="For a scenario.", input_schema=schema
    )
    return set(tools)


async def start_auth_proxy(port, token):
    """Start a proxy that only adds an Authorization header, which the conformance CLI cannot send."""
    request_line_end = b" HTTP/1.1\r\n"

    async def copy_stream(source, sink, extra_header=b""):
        with suppress(ConnectionError):
            while data := await source.read(65536):
                sink.write(data.replace(request_line_end, request_line_end + extra_header))
        sink.close()

    async def relay_connection(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        header = f"authorization: Bearer {token}\r\n".encode()
        await asyncio.gather(copy_stream(from_client, to_server, header), copy_stream(from_server, to_client))

    return await asyncio.start_server(relay_connection, "127.0.0.1", 0)


@pytest.fixture
def url(lab):
    lab.grant("*", "conformance")
    port = int(lab.serve(port=0).url.rpartition(":")[2])
    proxy = run_blocking(start_auth_proxy(port, lab.token("conformance")))
    yield f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/mcp"
    proxy.get_loop().call_soon_threadsafe(proxy.close)


def test_conformance_scenarios_pass(lab, url, program, tmp_path):
    tools = register_scenario_tools(lab)
    # Run the whole suite in one process: CLI start-up takes longer than all the scenarios.
    command = [program("conformance"), "server", "--url", url, "--suite", "all", "-o", tmp_path / "results"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=150)
    for scenario in SCENARIOS:
        reports = list(tmp_path.glob(f"results/server-{scenario}-2*/checks.json"))
        assert reports, process.stdout + process.stderr
        checks = json.loads(reports[0].read_text(encoding="utf-8"))
        assert {check["status"] for check in checks} == {"SUCCESS"}, checks
    log = lab.calls()
    assert set(log.tool[log.status == "ok"]) == tools - {"test_error_handling"}
