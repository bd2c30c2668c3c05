import asyncio
import json
import time
from email.utils import formatdate

import pytest
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from pydantic import TypeAdapter

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import ModelError, ProviderError, RequestError
from reachlab.models.backend import Request, ToolSet
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    RawResponse,
    build_answer,
    build_chunk,
    build_completion,
    build_http_error,
    build_stream,
    build_tool_call,
)

TOOL_SET = ToolSet(rl.Tool(name=f"tool_{number}", description="Does a thing. " * 9) for number in range(10))
REQUEST = Request([{"role": "user", "content": "Go."}], TOOL_SET)
CALL_REPLY = build_tool_call("tool_1")
API_KEY = "sk-not-a-real-key"


def get_reply(model, request=REQUEST, on_text=None):
    return run_blocking(model.generate_reply(request, on_text))


def get_concurrent_replies(model, count):
    async def gather_replies():
        return await asyncio.gather(
            *(model.generate_reply(REQUEST) for _ in range(count)), return_exceptions=True
        )

    return asyncio.run(gather_replies())


def test_sent_request_equals_built_body_and_matches_sdk_types():
    with FakeOpenAIServer(CALL_REPLY) as server:
        model = server.create_model(seed=7, max_tokens=50, temperature=0.5)
        get_reply(model)
        get_reply(model, on_text=[].append)
    unstreamed, streamed = server.requests
    assert unstreamed == json.loads(model.build_body(REQUEST))
    assert (unstreamed["seed"], unstreamed["max_tokens"], unstreamed["temperature"]) == (7, 50, 0.5)
    adapter = TypeAdapter(CompletionCreateParamsStreaming)
    validated = adapter.validate_python(streamed)
    assert validated.keys() == streamed.keys()
    assert list(validated["tools"]) == streamed["tools"]


@pytest.mark.parametrize(
    ("reply", "error_type", "expected_message"),
    [
        (build_http_error(401, f"Incorrect API key provided: {API_KEY}"), ModelError, "Check api_key"),
        (RawResponse('[{"error": {"message": "API key not valid."}}]', 400), ModelError, "Check api_key"),
        (build_http_error(404, "The model `x` does not exist."), ModelError, "no such model"),
        (build_http_error(400, "Invalid model: x"), ModelError, "no such model"),
        (RawResponse("<html><title>Lost</title>", 404, "text/html"), ModelError, "base_url"),
        (RawResponse("", 307, headers={"Location": "/v1/chat/completions"}), ModelError, "base_url"),
        (
            build_http_error(429, "You exceeded your quota.", code="insufficient_quota"),
            ModelError,
            "no quota",
        ),
        ({"error": {"code": 402, "message": "Pay."}}, ModelError, "no quota"),
        (build_http_error(400, "gemma does not support tools"), ModelError, 'protocol="text"'),
        (
            build_http_error(400, "Unrecognized request argument supplied: sed"),
            ModelError,
            "Remove the option 'sed'",
        ),
        (
            build_http_error(400, "This model's maximum context length is 8 tokens."),
            RequestError,
            "Nothing was truncated",
        ),
        (
            build_http_error(400, "Invalid schema for function 'tool_1'.\x1b[2J"),
            RequestError,
            "Invalid schema",
        ),
        (build_http_error(400, "Filtered.", code="content_filter"), ProviderError, "filter"),
        (build_http_error(429, headers={"Retry-After": "86400"}), ProviderError, "86400 s"),
    ],
)
def test_non_retryable_error_fails_after_one_request(reply, error_type, expected_message):
    with FakeOpenAIServer(reply) as server, pytest.raises(error_type, match=expected_message) as caught:
        get_reply(server.create_model(api_key=API_KEY, sed=1))
    assert (type(caught.value), server.request_count) == (error_type, 1)
    assert API_KEY not in str(caught.value)
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("echoed_key", ["sk/not+a=key", "sk%2Fnot%2Ba%3Dkey"])
def test_echoed_api_key_is_redacted_in_plain_and_url_encoded_form(echoed_key):
    reply = build_http_error(401, f"Unknown key {echoed_key} in request")
    with FakeOpenAIServer(reply) as server, pytest.raises(ModelError, match=r"key \[secret\] in request"):
        get_reply(server.create_model(api_key="sk/not+a=key"))


def test_connection_failure_is_model_error_only_before_first_response():
    with FakeOpenAIServer(CALL_REPLY) as server:
        connected_model = server.create_model(retries=0)
        get_reply(connected_model)
    with pytest.raises(ModelError, match="Check base_url"):
        get_reply(server.create_model())
    with pytest.raises(ProviderError):
        get_reply(connected_model)


@pytest.mark.parametrize(
    "failure",
    [
        build_http_error(500),
        RawResponse("<!DOCTYPE html><title>Sign in</title>", content_type="text/html"),
        RawResponse("<html>Bad gateway</html>", 502, "text/html"),
        RawResponse(""),
        RawResponse('{"choices": [', after_body="drop"),
        RawResponse(" ", after_body="stall"),
        build_stream(build_chunk(content="Par"), send_done=False, after_body="drop"),
        build_stream(build_chunk(content="Par"), send_done=False),
        build_stream(build_chunk(content="Par"), {"error": {"message": "Overloaded."}}),
    ],
)
def test_transient_error_is_retried_and_never_returned_as_reply(failure):
    timeout = 1 if failure.after_body == "stall" else 60
    with FakeOpenAIServer(failure, failure, CALL_REPLY) as server:
        with pytest.raises(ProviderError):
            get_reply(server.create_model(retries=0, timeout=timeout))
        assert get_reply(server.create_model(timeout=timeout)).calls[0].name == "tool_1"


def test_response_format_is_detected_from_body():
    chunks = []
    with FakeOpenAIServer(
        RawResponse(json.dumps(build_answer("Whole."))),
        build_stream(build_chunk("stop", content="Streamed.")),
    ) as server:
        model, request = server.create_model(), Request(REQUEST.messages, ToolSet([]))
        assert get_reply(model, request, chunks.append).text == "Whole." == "".join(chunks)
        assert get_reply(model, request).text == "Streamed."


def test_server_side_parse_failure_is_a_malformed_reply():
    body = {
        "error": {"message": "Failed.", "code": "tool_use_failed", "failed_generation": "<function=tool_1>{"}
    }
    with FakeOpenAIServer(RawResponse(json.dumps(body), 400)) as server:
        assert get_reply(server.create_model()).kind == "malformed"


def test_peak_concurrency_equals_limit():
    with FakeOpenAIServer(CALL_REPLY, delay=0.2) as server:
        assert {reply.kind for reply in get_concurrent_replies(server.create_model(concurrency=4), 12)} == {
            "calls"
        }
    assert server.peak_concurrency == 4


@pytest.mark.parametrize("header_format", ["seconds", "milliseconds", "date"])
def test_retry_after_delays_every_request(header_format):
    request_times = []

    def build_reply(_):
        request_times.append(time.time())
        if len(request_times) > 1:
            return CALL_REPLY
        headers = {
            "seconds": {"Retry-After": "1"},
            "milliseconds": {"retry-after-ms": "1000"},
            "date": {"Retry-After": formatdate(time.time() + 2, usegmt=True)},
        }
        return build_http_error(429, headers=headers[header_format])

    with FakeOpenAIServer(build_reply) as server:
        assert {reply.kind for reply in get_concurrent_replies(server.create_model(concurrency=1), 3)} == {
            "calls"
        }
    assert min(request_times[1:]) - request_times[0] > 0.95


def test_rate_limit_lowers_concurrency_until_all_requests_succeed():
    active_count = 0

    async def limit_to_two_requests(_):
        nonlocal active_count
        if active_count == 2:
            return build_http_error(429, headers={"retry-after-ms": "20"})
        active_count += 1
        await asyncio.sleep(0.01)
        active_count -= 1
        return CALL_REPLY

    with FakeOpenAIServer(limit_to_two_requests) as server:
        assert {reply.kind for reply in get_concurrent_replies(server.create_model(concurrency=16), 60)} == {
            "calls"
        }
    assert server.request_count < 150


def test_persistent_rate_limit_fails_waiting_requests_then_recovers():
    with FakeOpenAIServer(build_http_error(429, headers={"Retry-After": "0"})) as server:
        model = server.create_model(concurrency=2)
        assert {type(outcome) for outcome in get_concurrent_replies(model, 50)} == {ProviderError}
        assert server.request_count < 20
        server.replies = [CALL_REPLY]
        assert get_reply(model).kind == "calls"


def test_cancelled_requests_release_their_slots():
    async def cancel_requests(model):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(model.generate_reply(REQUEST) for _ in range(5))), 0.3)

    with FakeOpenAIServer(RawResponse(" ", after_body="stall")) as server:
        model = server.create_model(concurrency=2)
        asyncio.run(cancel_requests(model))
        server.replies = [CALL_REPLY]
        assert {reply.kind for reply in get_concurrent_replies(model, 5)} == {"calls"}


def test_unsupported_fields_are_remembered():
    def reject_unsupported_fields(body):
        if "max_tokens" in body:
            return build_http_error(
                400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
            )
        if "temperature" in body:
            return build_http_error(400, "Unsupported value: 'temperature' does not support 0.")
        return CALL_REPLY

    with FakeOpenAIServer(reject_unsupported_fields) as server:
        model = server.create_model(max_tokens=99)
        original_body = model.build_body(REQUEST)
        assert [get_reply(model).kind, get_reply(model).kind] == ["calls", "calls"]
    assert (
        server.request_count,
        server.requests[-1]["max_completion_tokens"],
        model.build_body(REQUEST),
    ) == (
        4,
        99,
        original_body,
    )


def create_token_counter(*fields):
    def build_reply(body):
        size = sum(len(json.dumps(body.get(field, ""))) for field in fields)
        return build_completion({"content": "No."}, prompt_tokens=size // 4)

    return build_reply


def test_server_that_drops_tools_is_rejected_until_fixed():
    with FakeOpenAIServer(create_token_counter("messages")) as server:
        model = server.create_model()
        for request in (REQUEST, Request([{"role": "user", "content": "Go on. " * 999}], TOOL_SET)):
            with pytest.raises(ModelError, match=r'drops the tools.*protocol="text"'):
                get_reply(model, request)
        assert get_reply(server.create_model(protocol="text")).text == "No."
        server.replies = [create_token_counter("messages", "tools")]
        assert get_reply(model).text == "No."


@pytest.mark.parametrize(
    ("reply", "probe_count"),
    [(build_answer("No."), 1), (CALL_REPLY, 0), (create_token_counter("messages", "tools"), 0)],
)
def test_dropped_tools_check_has_no_false_positives(reply, probe_count):
    with FakeOpenAIServer(reply) as server:
        assert not any(
            isinstance(outcome, Exception) for outcome in get_concurrent_replies(server.create_model(), 4)
        )
    assert server.request_count == 4 + probe_count


def test_tool_limit_applies_only_to_openai_and_drops_no_tool():
    large_request = Request(
        REQUEST.messages, ToolSet(rl.Tool(name=f"tool_{number}") for number in range(129))
    )
    with pytest.raises(RequestError, match=r"129 tools.*128"):
        get_reply(rl.Model("openai:any"), large_request)  # Rejected before connecting; no API key is set.
    with FakeOpenAIServer(CALL_REPLY) as server:
        get_reply(server.create_model(), large_request)
    assert len(server.requests[0]["tools"]) == 129


def test_array_schema_is_sent_with_items():
    tags = {"anyOf": [{"type": "array"}, {"type": ["array", "null"], "items": {"type": "array"}}]}
    tool_set = ToolSet([rl.Tool(name="t", input_schema={"properties": {"tags": tags}})])
    (sent_tool,) = json.loads(
        rl.Model("openai:m", api="chat").build_body(Request(REQUEST.messages, tool_set))
    )["tools"]
    bare, nested = sent_tool["function"]["parameters"]["properties"]["tags"]["anyOf"]
    assert bare == nested["items"] == {"type": "array", "items": {}}


@pytest.mark.parametrize(
    ("name", "suggestion"), [("baseUrl", "base_url"), ("api_base", "base_url"), ("apikey", "api_key")]
)
def test_misspelled_connection_setting_is_rejected_with_suggestion(name, suggestion):
    with pytest.raises(rl.InputError, match=f"Did you mean '{suggestion}'"):
        rl.Model("openai:m", **{name: "x"})
