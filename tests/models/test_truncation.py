"""A server that truncates prompts stops the work, and no other token accounting raises an alarm."""

import json

import pytest

from reachlab.core.errors import ModelError
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_http_error,
    build_tool_call,
    get_query,
)

CONTEXT_LENGTH = 4096
LONGER_VARIANT = {"longer": {"a": "A longer, clearer note. " * 300}}


def count_tokens(value, bytes_per_token=4):
    return int(len(json.dumps(value, ensure_ascii=False).encode()) / bytes_per_token)


def count_prompt_tokens(body, bytes_per_token=4):
    return count_tokens([body.get("tools"), body["messages"]], bytes_per_token)


def add_usage(reply, prompt_tokens, **details):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 9, "prompt_tokens_details": details}
    return reply | {"usage": usage}


def build_cases(case_count):
    return [{"query": f"request {index}", "expected": "a"} for index in range(case_count)]


def load_tools(lab, description="A short note. " * 1000):
    lab.load([{"name": "a", "description": "Tool A."}, {"name": "b", "description": description}])


class TruncatingModel:
    """Calls `a` if the prompt fits `context_length`. Otherwise it reports `kept_tokens` and calls `b`."""

    def __init__(self, context_length=CONTEXT_LENGTH, kept_tokens=2050, bytes_per_token=4):
        self.context_length, self.kept_tokens, self.bytes_per_token = (
            context_length,
            kept_tokens,
            bytes_per_token,
        )

    def __call__(self, body):
        token_count = count_prompt_tokens(body, self.bytes_per_token)
        if token_count > self.context_length:
            return add_usage(build_tool_call("b"), self.kept_tokens)
        return add_usage(build_tool_call("a"), token_count)


@pytest.mark.parametrize(
    ("context_length", "kept_tokens", "bytes_per_token"),
    [(4096, 2050, 4), (4096, 4096, 4), (4096, 4095, 4), (5000, 5000, 4), (3700, 3700, 4), (8192, 4098, 2)],
)
def test_truncated_variant_stops_the_comparison_and_is_not_cached(
    lab, context_length, kept_tokens, bytes_per_token
):
    load_tools(lab)
    respond = TruncatingModel(context_length, kept_tokens, bytes_per_token)
    with FakeOpenAIServer(respond) as server:
        model = server.create_model()
        with pytest.raises(ModelError, match=rf"truncated.* {kept_tokens:,} tokens.*OLLAMA_CONTEXT_LENGTH"):
            lab.compare(build_cases(12), LONGER_VARIANT, model)
        respond.context_length = 32768
        assert lab.compare(build_cases(12), LONGER_VARIANT, model).summary["accuracy"].tolist() == [1, 1]


@pytest.mark.parametrize("kept_tokens", [2050, 4096])
@pytest.mark.parametrize(
    "description", ["A short note. " * 1250, "查询指定城市的天气。" * 600], ids=["english", "chinese"]
)
def test_truncation_of_the_first_request_is_detected(lab, description, kept_tokens):
    load_tools(lab, description)
    with FakeOpenAIServer(TruncatingModel(kept_tokens=kept_tokens)) as server:
        with pytest.raises(ModelError, match="truncated"):
            lab.compare(build_cases(12), model=server.create_model())
        assert server.request_count <= 4
        assert lab.estimate(build_cases(12), model=server.create_model()).requests == 12


def test_truncated_reply_of_a_run_executes_no_tool(lab):
    load_tools(lab, "A short note. " * 2000)
    with FakeOpenAIServer(TruncatingModel()) as server:
        run = lab.run("Use A.", model=server.create_model())
    assert (run.status, run.steps) == ("provider_error", [])
    assert "OLLAMA_CONTEXT_LENGTH" in run.error


@pytest.mark.parametrize("result_length", [1500, 2500, 4000])
def test_run_stops_when_the_server_drops_its_oldest_messages(lab, result_length):
    @lab.tool(read_only=True)
    def read_page(number: int) -> str:
        """Read one page."""
        return "text " * (result_length // 5)

    whole_prompt_sizes = set()

    def respond(body):
        messages = body["messages"]
        while count_prompt_tokens(body | {"messages": messages}) > CONTEXT_LENGTH:
            messages = messages[1:]
        if messages == body["messages"]:
            whole_prompt_sizes.add(len(messages))
        reply = build_tool_call("read_page", number=len(body["messages"]))
        return add_usage(reply, count_prompt_tokens(body | {"messages": messages}))

    with FakeOpenAIServer(respond) as server:
        run = lab.run("Read every page.", model=server.create_model(), max_steps=30)
    assert "truncated" in run.error
    assert len(run.steps) == len(whole_prompt_sizes)


def test_truncated_prompt_stops_the_writer(lab):
    load_tools(lab, "A short note. " * 2000)

    def respond(body):
        return add_usage(build_answer('{"messages": ["Use it."]}'), min(count_prompt_tokens(body), 512))

    with FakeOpenAIServer(respond) as server, pytest.raises(ModelError, match="truncated"):
        lab.suggest_cases(model=server.create_model())


class PrefixCachingModel:
    """Counts a tool list only the first time. With `reports_cache`, later replies report it separately."""

    def __init__(self, reports_cache):
        self._reports_cache, self._seen_tools = reports_cache, []

    def __call__(self, body):
        cached_tokens = count_tokens(body["tools"]) * (body["tools"] in self._seen_tools)
        self._seen_tools.append(body["tools"])
        details = {"cached_tokens": cached_tokens} if self._reports_cache else {}
        return add_usage(build_tool_call("a"), count_prompt_tokens(body) - cached_tokens, **details)


def create_responder(count_function):
    return lambda body: add_usage(build_tool_call("a"), count_function(body))


@pytest.mark.parametrize(
    ("create_respond", "max_probe_count"),
    [
        pytest.param(lambda: create_responder(count_prompt_tokens), 0, id="true count"),
        pytest.param(lambda: create_responder(lambda body: 90), 0, id="small constant"),
        pytest.param(lambda: create_responder(lambda body: 2048), 3, id="large constant"),
        pytest.param(lambda: create_responder(lambda body: None), 0, id="no count"),
        pytest.param(
            lambda: create_responder(lambda body: count_prompt_tokens(body, 11)), 1, id="compact tokens"
        ),
        pytest.param(
            lambda: create_responder(lambda body: count_tokens(body["tools"], 9)), 4, id="tools only"
        ),
        pytest.param(
            lambda: PrefixCachingModel(reports_cache=True), 0, id="cached tokens reported separately"
        ),
        pytest.param(lambda: PrefixCachingModel(reports_cache=False), 2, id="cached tokens omitted"),
    ],
)
@pytest.mark.parametrize("sentence", ["A short note. ", "यह एक छोटी टिप्पणी है। "], ids=["english", "hindi"])
def test_whole_prompt_raises_no_alarm(lab, create_respond, max_probe_count, sentence):
    load_tools(lab, sentence * 500)
    cases = [*build_cases(8), {"query": sentence * 200, "expected": "a"}]
    with FakeOpenAIServer(create_respond()) as server:
        comparison = lab.compare(cases, LONGER_VARIANT, server.create_model())
    assert comparison.summary["accuracy"].tolist() == [1, 1]
    assert comparison.summary["provider_errors"].sum() == 0
    assert 0 <= server.request_count - 18 <= max_probe_count


def test_prompt_that_exactly_fills_a_rejecting_server_is_whole(lab):
    load_tools(lab)

    def respond(body):
        if get_query(body) != "request 0":
            return build_http_error(400, "This model's maximum context length is 4096 tokens.")
        return add_usage(build_tool_call("a"), 4096)

    with FakeOpenAIServer(respond) as server:
        assert lab.compare(build_cases(1), model=server.create_model()).summary["accuracy"].tolist() == [1]
    assert server.request_count == 2
