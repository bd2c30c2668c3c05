"""What the Responses and Messages formats add to the backend contract."""

import asyncio
import json

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.responses import Response, ResponseStreamEvent

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import RequestError
from reachlab.models.backend import Request, ToolSet
from tests.support import fake_messages_api, fake_responses_api
from tests.support.fake_api import get_type_adapter
from tests.support.fake_openai_server import (
    RawResponse,
    build_answer,
    build_http_error,
    build_tool_call,
    build_tool_calls,
)
from tests.support.fake_provider_server import REASONING_TOKENS, FakeProviderServer, build_event_stream
from tests.support.scripted_models import serve_model

MESSAGES = [{"role": "user", "content": "Go."}]
TOOL_SET = ToolSet([rl.Tool(name="ping")])
LARGE_TOOL_SET = ToolSet(rl.Tool(name=name, description="Does a thing. " * 210) for name in ("ping", "pong"))
REQUEST = Request(MESSAGES, TOOL_SET)
CALL_REPLY = build_tool_call("ping")
FAKE_APIS = {"responses": fake_responses_api, "messages": fake_messages_api}
for_each_api = pytest.mark.parametrize("api", FAKE_APIS)
whole_and_streamed = pytest.mark.parametrize("on_text", [None, lambda _: None], ids=["whole", "streamed"])


def get_reply(model, request=REQUEST, on_text=None):
    return run_blocking(model.generate_reply(request, on_text))


def build_body(spec, request=REQUEST, **options):
    return json.loads(rl.Model(spec, **options).build_body(request))


def build_next_request(reply):
    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in reply.calls]
    return Request([*MESSAGES, reply.message, *results], TOOL_SET)


def build_native_response(api, completion):
    return FAKE_APIS[api].encode_response(completion, (90, 20, 0, 0, 5), "Thinking.")


@pytest.mark.parametrize(
    ("api", "response_type", "event_type"),
    [("responses", Response, ResponseStreamEvent), ("messages", Message, RawMessageStreamEvent)],
)
def test_fake_responses_match_the_sdk_types(api, response_type, event_type):
    response = build_native_response(api, build_tool_calls(("ping", {"host": "a"}), text="Checking."))
    get_type_adapter(response_type).validate_python(response)
    events = [event for event in FAKE_APIS[api].encode_events(response) if event["type"] != "ping"]
    assert [get_type_adapter(event_type).validate_python(event).type for event in events] == [
        event["type"] for event in events
    ]


@for_each_api
@whole_and_streamed
def test_reasoning_is_sent_back_unchanged(api, on_text):
    calls = build_tool_calls(("ping", {"host": "a"}), ("ping", {"host": "b"}), text=" Checking.\n")
    with serve_model(api, calls, is_reasoning_model=True) as (model, server):
        reply = get_reply(model, on_text=on_text)
        get_reply(model, build_next_request(reply), on_text)
    assert (reply.thought, reply.reasoning_tokens) == ("I need to think.", REASONING_TOKENS)
    assert reply.adjustments == ("temperature was dropped, because the server rejected it",)
    if api == "responses":
        assert server.bodies[-1]["input"][1:-2] == server.responses[0]["output"]
    else:
        assert server.bodies[-1]["messages"][1]["content"] == server.responses[0]["content"]


@for_each_api
def test_rejected_reasoning_is_dropped_from_that_request_only(api):
    with serve_model(api, CALL_REPLY, is_reasoning_model=True) as (model, server):
        valid_request, invalid_request = (build_next_request(get_reply(model)) for _ in range(2))
        invalid_request.messages[1]["native_output"][api][0] |= {
            "encrypted_content" if api == "responses" else "signature": "from another model"
        }
        replies = [get_reply(model, request) for request in (invalid_request, valid_request)]
    assert ["earlier reasoning" in str(reply.adjustments) for reply in replies] == [True, False]
    assert "I need to think." in str(server.bodies[-1])


@pytest.mark.parametrize(
    ("source", "target"), [("messages", "responses"), ("responses", "messages"), ("messages", "chat")]
)
def test_reasoning_is_not_sent_to_another_api(source, target):
    with serve_model(source, CALL_REPLY, is_reasoning_model=True) as (model, _):
        request = build_next_request(get_reply(model))
    with serve_model(target, CALL_REPLY) as (model, server):
        get_reply(model, request)
    assert "think" not in str(server.bodies)
    assert server.requests[0]["messages"][1]["tool_calls"][0]["function"]["name"] == "ping"


@for_each_api
def test_reply_with_only_reasoning_is_malformed(api):
    with serve_model(api, build_answer(""), is_reasoning_model=True) as (model, server):
        assert get_reply(model).kind == "malformed"
    assert server.request_count == 1


@pytest.mark.parametrize(("api", "name"), [("responses", "gpt-5"), ("responses", "gpt-6"), ("messages", "m")])
@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be brief."}]])
@whole_and_streamed
def test_tool_list_is_written_to_the_prompt_cache_and_then_read(api, name, system, on_text):
    with FakeProviderServer(CALL_REPLY) as server:
        model = server.create_model(name, api, prices=(1, 1))
        first, second = (
            get_reply(model, Request([*system, {"role": "user", "content": query}], LARGE_TOOL_SET), on_text)
            for query in ("One.", "Two.")
        )
    assert (first.cached_tokens, second.cache_write_tokens) == (0, 0)
    assert 1400 < first.cache_write_tokens == second.cached_tokens < second.input_tokens == first.input_tokens
    assert server.bodies[0].get("prompt_cache_key") == server.bodies[1].get("prompt_cache_key")
    assert server.requests[1]["messages"] == [*system, {"role": "user", "content": "Two."}]


@pytest.mark.parametrize(
    ("name", "has_breakpoint"),
    [
        ("gpt-5.6-sol", True),
        ("gpt-6.2", True),
        ("gpt-5.5", False),
        ("gpt-4o", False),
        ("gpt-oss-120b", False),
    ],
)
def test_only_models_that_support_a_cache_breakpoint_get_one(name, has_breakpoint):
    assert ("prompt_cache_breakpoint" in str(build_body(f"openai:{name}"))) == has_breakpoint


@pytest.mark.parametrize(
    ("api", "message", "removed_text"),
    [
        ("responses", "prompt_cache_breakpoint is not supported on this model", "prompt_cache_breakpoint"),
        ("responses", "Encrypted content is not supported with this model.", "encrypted_content"),
        ("responses", "Unknown parameter: 'prompt_cache_key'.", "prompt_cache_key"),
        ("messages", "tools.0.cache_control: Extra inputs are not permitted", "cache_control"),
        ("messages", "`temperature` may only be set to 1 when thinking is enabled.", "temperature"),
    ],
)
def test_rejected_feature_is_omitted_from_later_requests(api, message, removed_text):
    with FakeProviderServer(build_http_error(400, message), CALL_REPLY) as server:
        model = server.create_model("gpt-6", api, prices=(1, 1))
        get_reply(model), get_reply(model)
    assert [removed_text in str(body) for body in server.bodies] == [True, False, False]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("max_tokens", "fields", "expected_kind"),
    [
        (12, {}, "malformed"),
        (13, {}, "answer"),
        (None, {}, "answer"),
        (12, {"incomplete_details": None}, "answer"),
    ],
)
def test_truncation_is_inferred_if_the_server_cannot_report_it(
    max_tokens, fields, expected_kind, is_streamed
):
    """llama.cpp's Responses endpoint reports `completed` for a reply that stopped at `max_output_tokens`."""
    message = {"type": "message", "content": [{"type": "output_text", "text": "The number is 41"}]}
    usage = {"input_tokens": 137, "output_tokens": 12}
    body = {"status": "completed", "output": [message], "usage": usage} | fields
    response = (
        build_event_stream({"type": "response.completed", "response": body})
        if is_streamed
        else RawResponse(json.dumps(body))
    )
    request = Request(MESSAGES, ToolSet([]), max_tokens=max_tokens)
    with serve_model("responses", response) as (model, _):
        reply = run_blocking(model.generate_reply(request, [].append if is_streamed else None))
    assert reply.kind == expected_kind


@for_each_api
def test_json_schema_is_sent_and_moved_to_the_prompt_if_rejected(api):
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    field = "text.format" if api == "responses" else "output_config.format"
    with serve_model(api, build_http_error(400, f"Invalid {field}.schema"), build_answer("{}")) as (
        model,
        server,
    ):
        reply = get_reply(model, Request(MESSAGES, ToolSet([]), json_schema=schema))
    assert server.bodies[0][field.partition(".")[0]]["format"]["schema"] == schema
    assert json.dumps(schema) in server.requests[-1]["messages"][0]["content"]
    assert (reply.text, reply.adjustments) == (
        "{}",
        ("the JSON schema was moved to the prompt, because the server rejected it",),
    )


@for_each_api
@pytest.mark.parametrize("failure", ["cut", "error event", "other format"])
def test_incomplete_response_is_retried(api, failure):
    events = FAKE_APIS[api].encode_events(build_native_response(api, build_answer("Partial.")))[:-2]
    error = {"type": "api_error", "message": "Internal error."}
    error_event = {"type": "error", "error": error} if api == "messages" else error | {"type": "error"}
    response = {
        "cut": build_event_stream(*events),
        "error event": build_event_stream(*events, error_event),
        "other format": RawResponse(json.dumps(CALL_REPLY)),
    }[failure]
    with serve_model(api, response, CALL_REPLY) as (model, server):
        assert (get_reply(model).kind, server.request_count) == ("calls", 2)


@pytest.mark.parametrize(
    ("api", "fields", "expected_message"),
    [
        ("responses", {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "filter"),
        ("responses", {"status": "failed", "error": {"code": "server_error", "message": "Oops."}}, "Oops"),
        ("responses", {"status": "cancelled"}, "aborted"),
        ("messages", {"stop_reason": "refusal"}, "filter"),
    ],
)
def test_call_in_an_unfinished_response_is_a_provider_failure(api, fields, expected_message):
    response = RawResponse(json.dumps(build_native_response(api, CALL_REPLY) | fields))
    with (
        serve_model(api, response, retries=0) as (model, _),
        pytest.raises(rl.ProviderError, match=expected_message),
    ):
        get_reply(model)


@for_each_api
def test_conversation_in_chat_format_is_translated(api):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "functions.ping:0", "type": "function", "function": {"name": "ping", "arguments": {"a": 1}}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "text", "text": "Look."}, image]},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": [{"type": "text", "text": "Up."}]},
        *MESSAGES,
    ]
    with serve_model(api, CALL_REPLY) as (model, server):
        get_reply(model, Request(messages, TOOL_SET))
        with pytest.raises(RequestError, match="no 'tool_call_id'"):
            get_reply(model, Request([{"role": "tool", "content": "Up."}], TOOL_SET))
    assert all(text in str(server.bodies[0]) for text in ("Be brief.", "Look.", "AAAA", "Up.", "Go."))


def test_chat_endpoint_that_requires_responses_is_switched_once():
    async def gather_replies(model):
        return await asyncio.gather(*(model.generate_reply(REQUEST) for _ in range(4)))

    with FakeProviderServer(CALL_REPLY, is_reasoning_model=True) as server:
        model = rl.Model("openai:m", base_url=server.url, reasoning_effort="high", seed=7)
        cache_key = model.build_body(REQUEST), run_blocking(model.get_identity())
        replies = asyncio.run(gather_replies(model))
        server.paths.clear()
        replies.append(get_reply(model))
    assert server.paths == ["/v1/responses"]
    assert {reply.adjustments for reply in replies} == {
        (
            "the Responses API was used, because the server required it",
            "seed was dropped, because the Responses API has no such field",
            "temperature was dropped, because the server rejected it",
        )
    }
    assert server.bodies[-1] == json.loads(model.build_body(REQUEST, as_sent=True))
    assert server.bodies[-1]["reasoning"] == {"effort": "high"}
    assert (model.build_body(REQUEST), run_blocking(model.get_identity())) == cache_key


@pytest.mark.parametrize(
    ("spec", "options", "expected_field"),
    [
        ("openai:m", {}, "input"),
        ("openai:m", {"base_url": "https://eu.api.openai.com/v1"}, "input"),
        ("openai:m", {"api": "chat"}, "messages"),
        ("openai:m", {"seed": 1}, "messages"),
        ("openai-text:m", {}, "messages"),
        ("openai:m", {"base_url": "http://localhost:1/v1"}, "messages"),
    ],
)
def test_default_api_depends_on_host_and_options(spec, options, expected_field):
    assert expected_field in build_body(spec, **options)


def test_strict_and_store_are_off_unless_the_user_sets_them():
    bodies = build_body("openai:m"), build_body("openai:m", strict=True, store=True)
    assert [(body["tools"][0]["strict"], body["store"]) for body in bodies] == [(False, False), (True, True)]
    assert "strict" not in bodies[1]


def test_default_max_tokens_leaves_room_beyond_the_thinking_budget():
    assert (
        build_body("anthropic:m", thinking={"type": "enabled", "budget_tokens": 10_000})["max_tokens"]
        == 18_192
    )
    assert build_body("anthropic:m", max_tokens=50)["max_tokens"] == 50


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"total_tokens": 915}, (300, 615, None, None, 600)),
        (
            {"total_tokens": 315, "completion_tokens_details": {"reasoning_tokens": 9}},
            (300, 15, None, None, 9),
        ),
        (
            {"prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 50}},
            (300, 15, 200, 50, None),
        ),
        ({"prompt_cache_hit_tokens": 256, "prompt_tokens_details": None}, (300, 15, 256, None, None)),
        ({"cache_read_input_tokens": 1000, "total_tokens": 1315}, (1300, 15, 1000, None, None)),
        ({"prompt_tokens": "300", "completion_tokens": True, "total_tokens": 9}, (None,) * 5),
    ],
)
@whole_and_streamed
def test_chat_usage_is_read_as_inclusive_totals(usage, expected, on_text):
    completion = CALL_REPLY | {"usage": {"prompt_tokens": 300, "completion_tokens": 15} | usage}
    with serve_model("chat", completion) as (model, _):
        reply = get_reply(model, on_text=on_text)
    names = ("input", "output", "cached", "cache_write", "reasoning")
    assert tuple(getattr(reply, f"{name}_tokens") for name in names) == expected
