"""The contract that every model backend must satisfy. The tests with a `kind` need scripted replies."""

import asyncio
import json

import pytest

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.models.backend import Request, ToolSet
from tests.support.fake_openai_server import (
    build_answer,
    build_completion,
    build_http_error,
    build_tool_call,
    build_tool_calls,
    get_query,
    get_tool_descriptions,
)
from tests.support.scripted_models import BACKEND_KINDS, serve_model

CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL_SET = ToolSet(
    [
        rl.Tool(name="get_time", description="Get the time in a city.", input_schema=CITY_SCHEMA),
        rl.Tool(name="weather.now", description="Get the weather in a city.", input_schema=CITY_SCHEMA),
    ]
)
MESSAGES = [{"role": "user", "content": "What is the weather in Oslo?"}]


def build_reply(body):
    if "weather" not in get_query(body):
        return build_answer("Paris.")
    if "tools" in body:
        return build_tool_call("weather_now", city="Oslo")
    return build_answer('Action: weather.now\nAction Input: {"city": "Oslo"}')


@pytest.fixture(
    scope="module",
    params=[
        *(
            pytest.param((kind, protocol), id=f"{kind}-{protocol}")
            for kind in BACKEND_KINDS
            for protocol in ("native", "text")
        ),
        pytest.param("local", marks=pytest.mark.model),
    ],
)
def model(request):
    if request.param == "local":
        yield rl.Model("local")
    else:
        kind, protocol = request.param
        with serve_model(kind, build_reply, protocol=protocol) as (model, _):
            yield model


def test_cache_key_is_stable_and_depends_on_tool_definitions(model):
    body = model.build_body(Request(MESSAGES, TOOL_SET))
    assert "Get the weather in a city." in json.dumps(json.loads(body))
    assert body == model.build_body(Request(MESSAGES, ToolSet(TOOL_SET.tools.values())))
    assert body != model.build_body(Request(MESSAGES, ToolSet(reversed(TOOL_SET.tools.values()))))
    assert run_blocking(model.get_identity()) == asyncio.run(model.get_identity())


def test_tool_call_uses_registered_name(model):
    reply = run_blocking(model.generate_reply(Request(MESSAGES, TOOL_SET)))
    (tool_call,) = reply.calls
    assert (reply.kind, tool_call.name, reply.repairs) == ("calls", "weather.now", ())
    assert "Oslo" in tool_call.arguments["city"]
    assert reply.message["tool_calls"][0]["id"] == tool_call.id
    assert min(reply.input_tokens, reply.output_tokens, reply.seconds) > 0


def test_name_only_request_selects_the_same_tool(model):
    assert (
        run_blocking(model.generate_reply(Request(MESSAGES, TOOL_SET, name_only=True))).calls[0].name
        == "weather.now"
    )


def test_answer_is_streamed_to_any_event_loop(model):
    chunks = []
    messages = [{"role": "user", "content": "What is the capital of France? Answer in one word."}]
    reply = asyncio.run(model.generate_reply(Request(messages, ToolSet([])), chunks.append))
    assert reply.kind == "answer"
    assert "Paris" in reply.text
    assert "".join(chunks).strip() == reply.text


for_each_backend = pytest.mark.parametrize("kind", BACKEND_KINDS)
whole_and_streamed = pytest.mark.parametrize("on_text", [None, lambda _: None], ids=["whole", "streamed"])
REQUEST = Request(MESSAGES, TOOL_SET)
CALL_REPLY = build_tool_call("weather_now", city="Oslo")


@for_each_backend
@whole_and_streamed
def test_parallel_calls_and_their_results_round_trip(kind, on_text):
    calls = build_tool_calls(("weather_now", {"city": "Tromsø"}), ("get_time", {}), text="Checking.")
    with serve_model(kind, calls, build_answer("Cold.")) as (model, server):
        messages = [{"role": "system", "content": "Be brief."}, *MESSAGES]
        reply = run_blocking(model.generate_reply(Request(messages, TOOL_SET), on_text))
        results = [{"role": "tool", "tool_call_id": call.id, "content": call.name} for call in reply.calls]
        run_blocking(model.generate_reply(Request([*messages, reply.message, *results], TOOL_SET), on_text))
    assert [(call.name, call.arguments) for call in reply.calls] == [
        ("weather.now", {"city": "Tromsø"}),
        ("get_time", {}),
    ]
    assert (reply.text, reply.repairs, reply.adjustments, reply.model) == ("Checking.", (), (), "scripted")
    system, user, assistant, *sent_results = server.requests[1]["messages"]
    assert ([system, user], assistant["content"], sent_results) == (messages, "Checking.", results)
    assert [call["function"]["name"] for call in assistant["tool_calls"]] == ["weather_now", "get_time"]


@for_each_backend
@whole_and_streamed
def test_truncated_call_is_malformed(kind, on_text):
    message = build_tool_call("weather_now", '{"city": "Os')["choices"][0]["message"]
    with serve_model(kind, build_completion(message, "length")) as (model, _):
        reply = run_blocking(model.generate_reply(REQUEST, on_text))
    assert (reply.kind, reply.calls[0].arguments) == ("malformed", None)


@for_each_backend
def test_rate_limit_is_retried_by_reachlab_and_not_by_the_sdk(kind):
    rate_limit = build_http_error(429, headers={"retry-after-ms": "1"})
    with serve_model(kind, rate_limit, CALL_REPLY, build_http_error(500), retries=0) as (model, server):
        assert run_blocking(model.generate_reply(REQUEST)).kind == "calls"
        with pytest.raises(rl.ProviderError, match="HTTP 500"):
            run_blocking(model.generate_reply(REQUEST))
    assert server.request_count == 3


@for_each_backend
def test_authentication_failure_is_not_retried(kind):
    with (
        serve_model(kind, build_http_error(401)) as (model, server),
        pytest.raises(rl.ModelError, match="denied"),
    ):
        run_blocking(model.generate_reply(REQUEST))
    assert server.request_count == 1


@for_each_backend
def test_slow_reply_exceeds_the_timeout(kind):
    with serve_model(kind, CALL_REPLY, timeout=0.05, retries=0) as (model, server):
        server.delay = 5
        with pytest.raises(rl.ProviderError, match=r"timeout=0\.05 s"):
            run_blocking(model.generate_reply(REQUEST))


@for_each_backend
def test_comparison_is_throttled_priced_and_cached(kind, lab):
    def select_described_tool(body):
        return build_tool_call("a" if "precise" in get_tool_descriptions(body)["a"] else "b")

    lab.load({"a": "Vague.", "b": "Other."})
    lab.variant("precise", {"a": "A precise description."})
    cases = [{"query": f"Request {index}", "expected": "a"} for index in range(8)]
    with serve_model(kind, select_described_tool, concurrency=2, prices=(1, 2)) as (model, server):
        server.delay = 0.005
        first, second = (lab.compare(cases, model=model, orders=1) for _ in range(2))
        reply = run_blocking(model.generate_reply(Request(MESSAGES, ToolSet([rl.Tool(name="a")]))))
    assert first.summary["accuracy"].tolist() == second.summary["accuracy"].tolist() == [0, 1]
    assert server.request_count == 16 + 1
    assert server.peak_concurrency <= 2
    assert reply.cost == pytest.approx((reply.input_tokens + 2 * reply.output_tokens) / 1e6)
