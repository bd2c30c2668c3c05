"""Requests through the official SDK clients: reachlab's own, and the user's."""

import asyncio
import gzip
import inspect
import json
import pickle
import ssl
import subprocess

import anthropic
import openai
import pytest

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.models.backend import Request, ToolSet
from tests.support.fake_openai_server import RawResponse, build_answer, build_http_error
from tests.support.fake_provider_server import APIS, FakeProviderServer
from tests.support.scripted_models import TOKEN, create_client, create_model, serve_model

REQUEST = Request([{"role": "user", "content": "Go."}], ToolSet([]))
ANSWER = build_answer("Hi.")
ORIGIN = "http://127.0.0.1:1"
VERTEX_PATH = "/v1/projects/demo/locations/us-east5/publishers/anthropic/models/scripted"


def get_reply(model, on_text=None):
    return run_blocking(model.generate_reply(REQUEST, on_text))


@pytest.mark.parametrize("api", APIS)
def test_requests_go_through_the_sdk_client(api):
    with serve_model(api, ANSWER, api_key=TOKEN) as (model, server):
        assert [get_reply(model).text, get_reply(model, [].append).text] == ["Hi.", "Hi."]
    for headers in server.headers:
        assert headers["User-Agent"].startswith("AsyncAnthropic/" if api == "messages" else "AsyncOpenAI/")
        assert (headers["X-Stainless-Lang"], headers["Authorization"]) == ("python", f"Bearer {TOKEN}")
        assert ("anthropic-version" in headers) == (api == "messages")


@pytest.mark.parametrize(
    ("kind", "expected_paths"),
    [
        ("azure", ["/openai/deployments/scripted/chat/completions?api-version=2026-01-01"] * 2),
        ("azure-responses", ["/openai/responses?api-version=2026-01-01"] * 2),
        ("bedrock", ["/model/scripted/invoke", "/model/scripted/invoke-with-response-stream"]),
        ("vertex", [f"{VERTEX_PATH}:rawPredict", f"{VERTEX_PATH}:streamRawPredict"]),
    ],
)
def test_cloud_client_supplies_path_and_credentials(kind, expected_paths):
    chunks = []
    with serve_model(kind, build_answer("A long answer.")) as (model, server):
        get_reply(model), get_reply(model, chunks.append)
    assert (server.paths, chunks) == (expected_paths, ["A long ", "answer."])
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {TOKEN}"}
    assert (
        TOKEN not in f"{model} {model.dump_settings()} {run_blocking(model.get_identity())} {server.bodies}"
    )


def test_token_provider_is_called_for_each_request_and_its_token_is_redacted():
    tokens = iter(["first-token", "eyJhbGciOiJub25lIn0.e30.made-up"])
    with FakeProviderServer(
        ANSWER, build_http_error(401, "eyJhbGciOiJub25lIn0.e30.made-up has expired")
    ) as server:
        client = create_client("azure", server.origin, azure_ad_token_provider=lambda: next(tokens))
        model = rl.Model("openai:m", client=client)
        get_reply(model)
        with pytest.raises(rl.ModelError, match=r"\[secret\] has expired"):
            get_reply(model)
    assert server.headers[0]["Authorization"] == "Bearer first-token"


@pytest.mark.parametrize("kind", ["bedrock", "vertex"])
def test_static_credential_of_a_client_is_redacted(kind):
    with (
        serve_model(kind, build_http_error(403, f"{TOKEN} has expired")) as (model, _),
        pytest.raises(rl.ModelError, match=r"\[secret\] has expired"),
    ):
        get_reply(model)


def test_token_provider_failure_is_a_model_error():
    def get_token():
        raise PermissionError("not signed in")

    client = create_client("azure", ORIGIN, azure_ad_token_provider=get_token)
    with pytest.raises(rl.ModelError, match=r"PermissionError \(not signed in\)"):
        get_reply(rl.Model("openai:m", client=client))


@pytest.mark.parametrize("kind", ["messages", "azure", "vertex"])
def test_unreachable_server_is_a_model_error(kind):
    with FakeProviderServer(ANSWER) as server:
        model = create_model(kind, server)
    with pytest.raises(rl.ModelError, match="cannot connect"):
        get_reply(model)


@pytest.mark.parametrize("kind", ["messages", "vertex"])
def test_dropped_connection_is_retried(kind):
    with serve_model(kind, RawResponse('{"content": [', after_body="drop"), ANSWER) as (model, _):
        assert get_reply(model).text == "Hi."


@pytest.mark.parametrize(
    ("kind", "routing_option", "credential_option"),
    [
        ("azure", {"api_version": "2027-01-01"}, {"azure_ad_token_provider": lambda: "other"}),
        ("azure", {"azure_deployment": "other"}, {"default_headers": {"X-Request-Id": "1"}}),
        ("vertex", {"project_id": "other"}, {"access_token": "other"}),
        ("bedrock", {"default_headers": {"anthropic-beta": "other"}}, {"api_key": "other"}),
    ],
)
def test_identity_has_the_routing_of_a_client_but_not_its_credentials(
    kind, routing_option, credential_option
):
    def get_identity(options):
        spec = "openai:m" if kind == "azure" else "anthropic:m"
        return run_blocking(rl.Model(spec, client=create_client(kind, ORIGIN, **options)).get_identity())

    assert get_identity(routing_option) != get_identity({}) == get_identity(credential_option)


def test_client_that_was_used_on_another_event_loop_works():
    async def use_client_twice(client):
        await client.chat.completions.create(model="m", messages=REQUEST.messages)
        return await rl.Model("openai:m", client=client).generate_reply(REQUEST)

    with FakeProviderServer(ANSWER) as server:
        assert asyncio.run(use_client_twice(create_client("azure", server.origin))).text == "Hi."


def test_only_a_client_factory_can_be_pickled():
    with serve_model("azure", ANSWER) as (model, server):
        with pytest.raises(rl.InputError, match=r"client=lambda: AsyncAzureOpenAI\("):
            pickle.dumps(model)
        origin = server.origin
        factory_model = rl.Model("openai:m", client=lambda: create_client("azure", origin))
        assert get_reply(pickle.loads(pickle.dumps(factory_model))).text == "Hi."


def test_invalid_client_is_rejected_with_the_fix():
    with pytest.raises(rl.InputError, match="Use AsyncOpenAI"):
        rl.Model("openai:m", client=openai.OpenAI(base_url=ORIGIN, api_key=TOKEN))
    with pytest.raises(rl.InputError, match=r"anthropic\.AsyncAnthropic, not AsyncAzureOpenAI"):
        rl.Model("anthropic:m", client=create_client("azure", ORIGIN))
    with pytest.raises(rl.InputError, match="api_key cannot be combined with client"):
        rl.Model("openai:m", client=create_client("azure", ORIGIN), api_key=TOKEN)


def test_no_constructor_parameter_of_an_sdk_client_becomes_a_request_field():
    classes = [openai.AsyncOpenAI, openai.AsyncAzureOpenAI, anthropic.AsyncAnthropic]
    classes += [anthropic.AsyncAnthropicBedrock, anthropic.AsyncAnthropicVertex]
    names = {name for client_class in classes for name in inspect.signature(client_class).parameters}
    # `provider` is also a request field of OpenRouter.
    for name in names - {"provider", *inspect.signature(rl.Model).parameters}:
        if not name.startswith("_"):
            with pytest.raises(rl.InputError, match=name):
                rl.Model("openai:m", **{name: "value"})


@pytest.mark.parametrize(("api", "prefix"), [("chat", "OPENAI"), ("messages", "ANTHROPIC")])
def test_environment_key_and_headers_go_only_to_the_default_endpoint(monkeypatch, api, prefix):
    with FakeProviderServer(ANSWER) as default_server, FakeProviderServer(ANSWER) as other_server:
        monkeypatch.setenv(f"{prefix}_BASE_URL", default_server.url)
        monkeypatch.setenv(f"{prefix}_API_KEY", TOKEN)
        monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", f"x-gateway-KEY: {TOKEN}")
        get_reply(rl.Model(f"{prefix.lower()}:m"))
        get_reply(other_server.create_model(api=api))
    assert [default_server.headers[0][name] for name in ("Authorization", "X-Gateway-Key")] == [
        f"Bearer {TOKEN}",
        TOKEN,
    ]
    assert TOKEN not in str(other_server.headers)
    assert "Authorization" not in other_server.headers[0]


def test_proxy_variable_applies_except_to_loopback(monkeypatch):
    with FakeProviderServer(ANSWER) as proxy, FakeProviderServer(ANSWER) as server:
        monkeypatch.setenv("http_proxy", proxy.origin.replace("//", "//me:password@"))
        monkeypatch.setenv("no_proxy", "other.invalid")
        get_reply(server.create_model())
        get_reply(rl.Model("openai:m", base_url="http://model.invalid/v1"))
    assert (server.request_count, [headers["Host"] for headers in proxy.headers]) == (1, ["model.invalid"])
    assert proxy.headers[0]["Proxy-Authorization"].startswith("Basic ")


@pytest.mark.parametrize("kind", ["chat", "azure"])
def test_compressed_response_is_decoded(kind):
    response = RawResponse(gzip.compress(json.dumps(ANSWER).encode()), headers={"Content-Encoding": "gzip"})
    with serve_model(kind, response) as (model, _):
        assert get_reply(model).text == "Hi."


def test_user_information_and_query_of_base_url_are_sent():
    with FakeProviderServer(ANSWER) as server:
        get_reply(rl.Model("openai:m", base_url=f"{server.url.replace('//', '//me:p%40ss@')}?version=1"))
    assert (server.paths, server.headers[0]["Authorization"]) == (
        ["/v1/chat/completions?version=1"],
        "Basic bWU6cEBzcw==",
    )


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_ssl_cert_file_is_trusted(api, monkeypatch, tmp_path, program):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    arguments = "req -x509 -newkey ed25519 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *arguments.split(), "-keyout", key, "-out", certificate], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with FakeProviderServer(ANSWER, ssl_context=context) as server:
        with pytest.raises(rl.ModelError, match="certificate"):
            get_reply(server.create_model(api=api))
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert get_reply(server.create_model(api=api)).text == "Hi."
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        with pytest.raises(rl.ModelError, match="Check SSL_CERT_FILE"):
            get_reply(server.create_model(api=api))
