"""What identifies a model: the name that a reply reports, and the request settings that can route."""

import pytest

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.models.backend import Request, ToolSet
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer

URL = "http://127.0.0.1:1/v1"
REQUEST = Request([{"role": "user", "content": "Hello."}], ToolSet([]))


def get_identity(query="", **options):
    return run_blocking(rl.Model("openai:m", base_url=URL + query, **options).get_identity())


@pytest.mark.parametrize(
    "name", ["X-Model", "x-portkey-provider", "x-portkey-virtual-key", "OpenAI-Project", "anthropic-beta"]
)
def test_routing_header_is_part_of_the_identity(name):
    first, second = (get_identity(headers={name: value}) for value in ("value-one", "value-two"))
    assert len({first, second, get_identity()}) == 3
    assert first == get_identity(headers={name.upper(): "value-one"})
    assert "value-one" not in first


@pytest.mark.parametrize(
    "name",
    [
        *("Authorization", "Proxy-Authorization", "api-key", "X-Api-Key", "Cookie", "Helicone-Auth"),
        *("Ocp-Apim-Subscription-Key", "X-Amz-Security-Token", "X-Request-Id", "traceparent"),
    ],
)
def test_credential_and_tracing_headers_keep_format_1_identity(name):
    assert get_identity("?key=1", api_key="2", headers={name: "3"}) == f"{URL} m"


def test_query_parameters_are_part_of_the_identity():
    assert get_identity("?api-version=1&x=2") == get_identity("?x=2&api-version=1&api-key=3")
    assert get_identity("?api-version=1") != get_identity("?api-version=2")


@pytest.mark.parametrize(
    ("variable", "value", "header"),
    [
        ("OPENAI_ORG_ID", "one", "OpenAI-Organization"),
        ("OPENAI_PROJECT_ID", "one", "OpenAI-Project"),
        ("OPENAI_CUSTOM_HEADERS", "X-Route: one", "X-Route"),
    ],
)
def test_environment_header_is_sent_and_part_of_the_identity(monkeypatch, variable, value, header):
    with FakeOpenAIServer(build_answer("Hi.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        plain_identity = run_blocking(rl.Model("openai:m").get_identity())
        monkeypatch.setenv(variable, value)
        model = rl.Model("openai:m")
        run_blocking(model.generate_reply(REQUEST))
    assert server.headers[0][header] == "one"
    assert run_blocking(model.get_identity()) != plain_identity
    assert get_identity() == f"{URL} m"


@pytest.mark.parametrize("protocol", ["native", "text"])
@pytest.mark.parametrize("on_text", [None, lambda _: None], ids=["whole", "streamed"])
@pytest.mark.parametrize(("reported", "expected"), [("m-1", "m-1"), ("", None), (None, None), (7, None)])
def test_reply_has_the_reported_model(protocol, on_text, reported, expected):
    with FakeOpenAIServer(build_answer("Hi.") | {"model": reported}) as server:
        assert (
            run_blocking(server.create_model(protocol=protocol).generate_reply(REQUEST, on_text)).model
            == expected
        )
