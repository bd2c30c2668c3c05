"""HTTP tools, against servers on loopback."""

import base64
import gzip
import json
import time
import tracemalloc

import pytest
from pydantic import SecretStr

from reachlab.core.errors import InputError
from tests.executors.servers import find_free_port
from tests.executors.servers.web import RecordingHttpServer
from tests.support.specs import assert_error, assert_ok, load_tool

API_KEY = "sesame-4471"


@pytest.fixture
def server():
    with RecordingHttpServer() as server:
        yield server


@pytest.fixture
def load_http_tool(lab, tmp_path, server, monkeypatch):
    monkeypatch.setenv("SHOP", API_KEY)

    def load_from_spec(path="/x", parameters=(), settings=None, **options):
        executor = {"kind": "http", "url": server.url + path, **options}
        return load_tool(lab, tmp_path, executor, parameters, backoff=0.001, **settings or {})

    return load_from_spec


def test_arguments_map_to_path_query_and_body(load_http_tool, server):
    call = load_http_tool("/pets/{id}?fixed=a%20b&q={text}", ["id", "text", "tag", "on"])
    assert assert_ok(call(id="a b?#é", text="x&y=1", tag=["p", "q"], on=True)) == {"ok": True}
    assert server.last_request.path == "/pets/a%20b%3F%23%C3%A9?tag=p&tag=q&on=true&fixed=a%20b&q=x%26y%3D1"
    assert_ok(load_http_tool("/pets/{id}", ["id", "name"], method="put")(id=3.0, name=None))
    assert (server.last_request.method, server.last_request.path, server.last_request.body) == (
        "PUT",
        "/pets/3",
        b'{"name":null}',
    )


def test_tools_share_connections_but_no_cookies(load_http_tool, server):
    server.set_response(200, {}, Set_Cookie="session=1")
    assert_ok(load_http_tool()())
    assert_ok(load_http_tool(settings={"name": "other"})())
    assert len({request.port for request in server.requests}) == 1
    assert "Cookie" not in server.last_request.headers


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE"])
def test_only_get_runs_without_approval(lab, load_http_tool, method):
    load_http_tool(method=method)
    lab.grant("probe", agent="bot")
    assert lab.call("probe", {}, agent="bot").status == ("ok" if method == "GET" else "pending")


def test_path_traversal_in_argument_is_rejected(load_http_tool, server):
    call = load_http_tool("/pets/{id}/photo", ["id"])
    for value in ("..", ".", "", "../admin", "a/b", "a\\b", "%2e%2e", "a%2Fb", "a%252Fb", "..;x", [], None):
        assert_error(call(id=value), "invalid")
    assert "no parameter is named '_method'" in assert_error(call(id=1, _method="DELETE"), "invalid")
    assert not server.requests
    for slashes, path in (("encode", "/a%2Fb"), ("keep", "/a/b")):
        call = load_http_tool("/{id}", ["id"], slashes=slashes)
        assert_ok(call(id="a/b"))
        assert server.last_request.path == path
        assert_error(call(id="a/../b"), "invalid")


@pytest.mark.parametrize(
    "url", ["{id}", "http://{id}/x", "http://127.0.0.1{id}", "${SHOP}{id}", "ftp://x/{id}"]
)
def test_placeholder_in_host_is_rejected(load_http_tool, url):
    with pytest.raises(InputError, match="only after the host"):
        load_http_tool(parameters=["id"], url=url)


def test_argument_cannot_inject_header_or_expand_variable(load_http_tool, server):
    call = load_http_tool(parameters=["note"], headers={"X-Note": "is {note}"})
    assert "line break" in assert_error(call(note="a\r\nX-Admin: 1"), "invalid")
    assert_ok(call(note="${SHOP}"))
    assert server.last_request.headers["X-Note"] == "is ${SHOP}"
    with pytest.raises(InputError, match="'Host' cannot be set"):
        load_http_tool(parameters=["note"], headers={"Host": "{note}"})
    assert "'key'" in assert_error(
        load_http_tool(parameters=["f"], query={"key": "${SHOP}"})(f={"key": "mine"}), "invalid"
    )


def test_environment_credentials_are_sent_and_redacted(lab, load_http_tool, server, monkeypatch):
    call = load_http_tool(query={"k": "${SHOP}"}, basic_auth="me:${SHOP}")
    server.responder = lambda _, request: (400, {}, [request.path, request.headers["Authorization"]])
    token = base64.b64encode(f"me:{API_KEY}".encode()).decode()
    error = assert_error(call())
    assert (server.last_request.path, server.last_request.headers["Authorization"]) == (
        f"/x?k={API_KEY}",
        f"Basic {token}",
    )
    assert error == 'HTTP 400 Bad Request: ["/x?k=[secret]", "Basic [secret]"]'
    server.responder = lambda _, request: (200, {}, request.path)
    assert call().to_dict()["value"] == "/x?k=[secret]"
    monkeypatch.delenv("SHOP")
    assert "SHOP is not set" in assert_error(call(), "unavailable")


def test_base_url_is_expanded_from_environment(load_http_tool, server, monkeypatch):
    monkeypatch.setenv("BASE", server.url + "/v1/")
    assert_ok(load_http_tool(parameters=["id"], url="${BASE}/pets/{id}")(id=1))
    assert server.last_request.path == "/v1/pets/1"


def test_cross_origin_redirect_forwards_no_credentials(load_http_tool, server):
    options = {"headers": {"X-Key": "${SHOP}"}, "cookies": {"id": "${SHOP}"}, "query": {"k": "${SHOP}"}}
    with RecordingHttpServer() as other_server:
        server.set_response(302, Location=other_server.url + "/file")
        assert "another origin" in assert_error(load_http_tool(**options)())
        assert not other_server.requests
        call = load_http_tool(**options, redirects="anywhere")
        assert_ok(call())
        assert API_KEY not in f"{other_server.last_request.path} {other_server.last_request.headers}"
        server.set_response(302, Location=f"{other_server.url}/file?k={API_KEY}")
        assert_error(call())
        server.set_response(307, Location=other_server.url)
        assert_error(load_http_tool(parameters=["a"], method="POST", redirects="anywhere")(a=1))
        assert len(other_server.requests) == 1


@pytest.mark.parametrize(("status", "method", "body"), [(307, "POST", b'{"a":1}'), (303, "GET", b"")])
def test_same_origin_redirect_is_followed(load_http_tool, server, status, method, body):
    server.responder = lambda _, request: (
        (status, {"Location": "/y"}, b"") if request.path == "/x" else (200, {}, 1)
    )
    call = load_http_tool(parameters=["a"], method="POST", headers={"X-Key": "${SHOP}"})
    assert assert_ok(call(a=1)) == 1
    assert (server.last_request.method, server.last_request.body, server.last_request.headers["X-Key"]) == (
        method,
        body,
        API_KEY,
    )
    server.set_response(status, Location="/x")
    assert "more than 10 times" in assert_error(call(a=1))


@pytest.mark.parametrize(("status", "attempts"), [(429, 3), (500, 3), (503, 3), (404, 1)])
def test_transient_errors_are_retried_only_for_get(load_http_tool, server, status, attempts):
    server.set_response(status, b"no")
    result = load_http_tool()()
    assert f"HTTP {status}" in assert_error(result)
    assert result.attempts == attempts
    assert load_http_tool(method="POST")().attempts == 1


def test_unreachable_server_is_transient_error(load_http_tool):
    result = load_http_tool(url=f"http://127.0.0.1:{find_free_port()}/", query={"k": "${SHOP}"})()
    assert (result.attempts, "cannot be reached" in result.error) == (3, True)


def test_write_is_not_resent_after_dropped_connection(load_http_tool, server):
    call = load_http_tool(method="DELETE")
    assert assert_ok(call())
    server.responder = lambda *_: None
    assert "may or may not" in assert_error(call())
    assert len(server.requests) == 2


def test_timeout_covers_slow_response_body(load_http_tool, server):
    def send_slow_response(handler, _):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not server.shutdown_event.is_set():
            handler.wfile.write(b"x")
            time.sleep(0.02)

    server.responder = send_slow_response
    assert_error(load_http_tool(settings={"timeout": 0.3, "retries": 0})(), "timeout")


def test_size_limit_applies_after_decompression(load_http_tool, server):
    server.set_response(200, gzip.compress(bytes(200 * 2**20), 1), Content_Encoding="gzip")
    call = load_http_tool()
    tracemalloc.start()
    try:
        assert "16 MiB" in assert_error(call())
        assert tracemalloc.get_traced_memory()[1] < 80 * 2**20
    finally:
        tracemalloc.stop()


def test_response_is_decoded_by_content_type(load_http_tool, server):
    call = load_http_tool()
    for body, content_type, value in (
        (json.dumps([2**70]).encode(), "application/problem+json", [2**70]),
        ("é".encode("latin-1"), "text/plain; charset=latin-1", "é"),
        (b"{cut", "application/json", "{cut"),
        (b"\x89PNG\0", "image/png", b"\x89PNG\0"),
        (b"", "text/plain", {"status": 200}),
    ):
        server.set_response(200, body, Content_Type=content_type)
        assert assert_ok(call()) == value


def test_secret_str_is_sent_and_redacted(lab, server):
    lab.tool(
        name="t", executor={"kind": "http", "url": server.url, "headers": {"X-Shop": SecretStr(API_KEY)}}
    )
    server.responder = lambda _, request: (200, {}, request.headers["X-Shop"])
    assert (lab.call("t").to_dict()["value"], server.last_request.headers["X-Shop"]) == ("[secret]", API_KEY)


def test_non_secret_with_credential_like_name_is_not_redacted(load_http_tool, server, monkeypatch):
    monkeypatch.setenv("SHOP_LANGUAGE", "en-US")
    server.set_response(200, reply := {"created_at": "false", "language": "en-US"})
    query = {"sort_key": "created_at", "use_token": "false", "language": "${SHOP_LANGUAGE}"}
    assert assert_ok(load_http_tool(query=query)()) == reply
