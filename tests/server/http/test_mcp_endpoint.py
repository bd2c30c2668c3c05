"""The contract with the MCP SDK's internals: a direct call must behave as a call through its transport.

Run this file before raising the upper bound on `mcp` in pyproject.toml.
"""

import json
from typing import get_protocol_members

import pytest
from mcp.server.streamable_http_manager import DEFAULT_SESSION_IDLE_TIMEOUT
from mcp.shared.dispatcher import DispatchContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from reachlab.server import caller
from reachlab.server.http import mcp_endpoint
from reachlab.server.http.mcp_endpoint import McpEndpoint
from reachlab.server.mcp.content import META_KEY
from tests.support.waiting import wait_until

ADD_PARAMS = {"name": "add", "arguments": {"a": 1, "b": 2}}
# The parameters of `tools/call`, and text that the response must contain.
CALLS = [
    (ADD_PARAMS, '"text": "3"'),
    ({"name": "add", "arguments": {"a": 2**70, "b": 1}}, str(2**70 + 1)),
    ({"name": "add", "arguments": {"a": "x", "b": 2}}, '"isError": true'),
    ({"name": "add"}, '"isError": true'),
    ({"name": "missing"}, "no tool is named 'missing'"),
    ({"name": "add", "task": 7}, "error"),
    ({"name": "request_sampling"}, '"isError": true'),
]


class RawMcpClient:
    """Sends `tools/call` in one protocol revision, and exposes the HTTP response."""

    def __init__(self, client, revision):
        self._client = client
        self._headers = {"accept": "application/json, text/event-stream"}
        self._meta = {}
        if revision in MODERN_PROTOCOL_VERSIONS:
            self._meta = {
                "io.modelcontextprotocol/protocolVersion": revision,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        else:
            client_info = {"name": "test", "version": "1"}
            params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": client_info}
            response = self._post_message("initialize", params, id=0)
            self._headers["mcp-session-id"] = response.headers["mcp-session-id"]
            self._post_message("notifications/initialized", {})
        self._headers["mcp-protocol-version"] = revision

    def call_tool(self, params):
        """Return the HTTP status and the JSON-RPC response, without the id that differs in every call."""
        headers = {"mcp-method": "tools/call", "mcp-name": params["name"]}
        response = self._post_message("tools/call", params | {"_meta": self._meta}, headers, id=1)
        is_stream = response.headers["content-type"].startswith("text/event-stream")
        message = json.loads(response.text.rpartition("\ndata:")[2] if is_stream else response.text)
        if "result" in message:
            del message["result"]["_meta"][META_KEY]["id"]
        return response.status_code, message

    def _post_message(self, method, params, headers=(), **fields):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **fields}
        return self._client.post("/mcp", headers=self._headers | dict(headers), json=message)


@pytest.fixture
def direct_calls(monkeypatch):
    """The SDK's `DispatchContext` of each direct call so far."""
    contexts, context_type = [], mcp_endpoint._DirectDispatchContext

    def record_context(*arguments):
        contexts.append(context_type(*arguments))
        return contexts[-1]

    monkeypatch.setattr(mcp_endpoint, "_DirectDispatchContext", record_context)
    return contexts


@pytest.mark.parametrize("revision", [*HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS])
def test_direct_call_response_equals_sdk_transport_response(
    lab, served_lab, revision, direct_calls, monkeypatch
):
    @lab.tool(read_only=True)
    async def request_sampling() -> str:
        "Send a request to the client."
        return await caller.sample("Hello.")

    with served_lab.create_client() as http_client:
        client = RawMcpClient(http_client, revision)
        # The server registers a session after it acknowledges `notifications/initialized`.
        wait_until(lambda: client.call_tool(ADD_PARAMS) and direct_calls)
        direct_calls.clear()
        direct_responses = [client.call_tool(params) for params, _ in CALLS]
        assert len(direct_calls) == len(CALLS)
        monkeypatch.setattr(McpEndpoint, "_parse_direct_call", lambda *_: None)
        transport_responses = [client.call_tool(params) for params, _ in CALLS]
        assert len(direct_calls) == len(CALLS)
    assert direct_responses == transport_responses
    for (_, expected_text), (_, message) in zip(CALLS, direct_responses, strict=True):
        assert expected_text in json.dumps(message)


def test_direct_context_implements_sdk_protocol():
    context = mcp_endpoint._DirectDispatchContext(1, {"type": "http"})
    assert get_protocol_members(DispatchContext) <= set(dir(context))


def test_session_is_refreshed_before_sdk_expires_it():
    assert mcp_endpoint._SESSION_REFRESH_SECONDS < DEFAULT_SESSION_IDLE_TIMEOUT
