import http.client
import json

import pytest

import reachlab as rl
from tests.support.server_clients import build_auth_headers, create_rest_client
from tests.support.waiting import wait_until

MCP_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
INITIALIZE_PARAMS = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}
ADD_PARAMS = {"name": "add", "arguments": {"a": 1, "b": 2}}


def build_message(method, params=None, **extra_fields):
    return {"jsonrpc": "2.0", "method": method, "params": params or {}, **extra_fields}


def open_session(client):
    response = client.post(
        "/mcp", headers=MCP_HEADERS, json=build_message("initialize", INITIALIZE_PARAMS, id=0)
    )
    headers = MCP_HEADERS | {
        "mcp-session-id": response.headers["mcp-session-id"],
        "mcp-protocol-version": "2025-11-25",
    }
    client.post("/mcp", headers=headers, json=build_message("notifications/initialized"))
    return headers


def send_headers_only(lab, path, headers):
    """Send a request's headers but no body, and return the response's status and error."""
    connection = http.client.HTTPConnection(lab.server.url.removeprefix("http://"), timeout=20)
    connection.request("POST", path, headers=headers)
    response = connection.getresponse()
    return response.status, json.load(response)["error"]


def test_all_paths_except_health_require_token(lab, served_lab):
    invalid_client = create_rest_client(lab.server.url, "rlab_guess")
    assert invalid_client.get("/health").json() == {"status": "ok"}
    for path in ("/mcp", "/v1/tools", "/openapi.json", "/health/", "/other"):
        response = invalid_client.get(path)
        assert (response.status_code, response.headers["www-authenticate"][:6]) == (401, "Bearer")
    status, message = send_headers_only(lab, "/mcp", {"content-length": "1000"})
    assert status == 401 and "reachlab token" in message


def test_token_is_stored_hashed_and_replaced_on_reissue(lab, served_lab):
    stored = b"".join(path.read_bytes() for path in lab.folder.glob("lab.sqlite*"))
    assert served_lab.tokens["ann"].encode() not in stored
    assert served_lab.create_client().get("/v1/tools").status_code == 200
    lab.token("ann")
    assert served_lab.create_client().get("/v1/tools").status_code == 401
    assert list(lab.tokens().agent) == ["ann", "bob"]
    with pytest.raises(rl.InputError, match="cannot have a token"):
        lab.token("owner")
    with pytest.raises(rl.InputError, match="Did you mean 'ann'"):
        lab.revoke_token("anne")


def test_token_revocation_closes_open_stream(lab, served_lab):
    ann = served_lab.create_client()
    with ann.stream("GET", "/mcp", headers=open_session(ann)) as stream, rl.Lab(lab.folder) as other_lab:
        assert stream.status_code == 200
        other_lab.revoke_token("ann")
        stream.read()
    assert ann.get("/v1/tools").status_code == 401


def test_session_is_bound_to_agent_and_ends_on_delete(served_lab):
    ann, call = served_lab.create_client(), build_message("tools/call", ADD_PARAMS, id=1)
    headers = open_session(ann)
    wait_until(lambda: ann.post("/mcp", headers=headers, json=call).text.startswith("{"))
    assert served_lab.create_client("bob").post("/mcp", headers=headers, json=call).status_code == 404
    ann.delete("/mcp", headers=headers)
    wait_until(lambda: ann.post("/mcp", headers=headers, json=call).status_code == 404)


def test_host_and_origin_are_checked(lab, served_lab):
    assert lab.server.url.startswith("http://127.0.0.1:")
    lab.serve(port=0, allow_hosts="tools.example")
    ann = served_lab.create_client()
    for name, value, status in [
        ("host", "localhost:1", 200),
        ("host", "[::1]", 200),
        ("host", "Tools.Example", 200),
        ("host", "other.example", 421),
        ("host", "localhost.other.example", 421),
        ("host", "localhost:1@other.example", 421),
        ("origin", "http://localhost:3000", 200),
        ("origin", "https://tools.example", 200),
        ("origin", "https://other.example", 403),
        ("origin", "null", 403),
    ]:
        assert ann.get("/v1/tools", headers={name: value}).status_code == status, value


@pytest.mark.parametrize("path", ["/mcp", "/v1/tools/add"])
def test_oversized_and_malformed_bodies_are_refused(lab, served_lab, path):
    ann = served_lab.create_client()
    status, message = send_headers_only(
        lab, path, build_auth_headers(served_lab.tokens["ann"]) | {"content-length": str(10**12)}
    )
    assert status == 413 and "8,388,608" in message
    assert ann.post(path, headers=MCP_HEADERS, content=(b" " * 2**20 for _ in range(9))).status_code == 413
    for body, cause in [(b"{", "EOF"), (b"[" * 100_000, "too deep"), (b"\xff", "JSON"), (b"NaN", "JSON")]:
        response = ann.post(path, headers=MCP_HEADERS, content=body)
        assert response.status_code == 400 and cause in response.text
    assert lab.calls().empty


def test_oversized_headers_are_rejected(lab, served_lab):
    connection = http.client.HTTPConnection(lab.server.url.removeprefix("http://"), timeout=20)
    connection.send(b"GET /health HTTP/1.1\r\nx: " + b"x" * 65536)
    assert b"over the limit" in connection.sock.recv(1000)


def test_call_with_mismatched_headers_and_body_is_rejected(lab, served_lab):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = MCP_HEADERS | {
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "add",
    }
    call, ann = build_message("tools/call", ADD_PARAMS | {"_meta": meta}, id=1), served_lab.create_client()
    assert ann.post("/mcp", headers=headers | {"mcp-name": "sleep_seconds"}, json=call).status_code == 400
    assert (
        ann.post("/mcp", headers=[("mcp-name", "sleep_seconds"), *headers.items()], json=call).status_code
        == 400
    )
    assert ann.post("/mcp", headers=headers, json=[call]).status_code == 400
    schema = {"type": "object", "properties": {"a": {"type": "integer", "x-mcp-header": "A"}, "b": {}}}
    lab.tool(lambda a, b: a + b, name="add", input_schema=schema, read_only=True)
    assert ann.post("/mcp", headers=headers | {"mcp-param-a": "7"}, json=call).status_code == 400
    assert lab.calls().empty
    headers["mcp-param-a"] = "1"
    assert ann.post("/mcp", headers=headers, json=call).json()["result"]["content"][0]["text"] == "3"
