"""Each format deviation is parsed or rejected identically in streamed and non-streamed replies."""

import json

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.core.errors import ProviderError
from reachlab.models.backend import Request, ToolSet
from reachlab.models.parsing.response import parse_message
from tests.support.fake_openai_server import FakeOpenAIServer, build_completion


def build_schema(*required, **types):
    properties = {name: {"type": type_name} for name, type_name in types.items()}
    return {"type": "object", "properties": properties, "required": list(required)}


TOOL_SET = ToolSet(
    [
        rl.Tool(name="get_rate", input_schema=build_schema("base", "quote", base="string", quote="string")),
        rl.Tool(name="list_currencies"),
        rl.Tool(name="bank.pay", input_schema=build_schema(to="string", cents="integer", now="boolean")),
    ]
)
PAIR = {"base": "SEK", "quote": "NOK"}
ARGS, OTHER_ARGS = json.dumps(PAIR), '{"base": "PLN", "quote": "CZK"}'
CALL = f'{{"name": "get_rate", "arguments": {ARGS}}}'
TAGGED_CALL = f"<tool_call>{CALL}</tool_call>"
RATE_CALL, LIST_CALL = ("get_rate", PAIR), ("list_currencies", {})


def build_native_message(arguments=ARGS, name="get_rate", **fields):
    return {"tool_calls": [{"id": "a", "function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.fixture(scope="module")
def server_and_model():
    with FakeOpenAIServer(None) as server:
        yield server, server.create_model(retries=0)


@pytest.fixture(params=["whole", "streamed"])
def request_reply(request, server_and_model):
    server, model = server_and_model

    def send_request(body, *history):
        server.replies = [body]
        model_request = Request([{"role": "user", "content": "Go."}, *history], TOOL_SET)
        return run_blocking(
            model.generate_reply(model_request, [].append if request.param == "streamed" else None)
        )

    return send_request


@pytest.fixture
def parse_reply(request_reply):
    def parse_served_message(message, finish_reason="stop"):
        reply = request_reply(
            build_completion({"content": message} if isinstance(message, str) else message, finish_reason)
        )
        check_history(reply)
        return reply

    return parse_served_message


def check_history(reply):
    calls = ChatCompletionMessage.model_validate(orjson.loads(orjson.dumps(reply.message))).tool_calls or []
    assert [call.id for call in calls] == [call.id for call in reply.calls]
    assert len({call.id for call in calls if call.id}) == len(calls)
    assert all(isinstance(json.loads(call.function.arguments), dict) for call in calls)
    assert calls or ("tool_calls" not in reply.message and isinstance(reply.message["content"], str))


def list_calls(reply):
    assert reply.kind == "calls", reply
    return [(call.name, call.arguments) for call in reply.calls]


def test_example_replies_are_parsed_as_expected(shared_directory, request_reply):
    for line in map(json.loads, (shared_directory / "inputs/replies.jsonl").read_text().splitlines()):
        try:
            reply = request_reply(line["body"])
        except ProviderError:
            actual = {"provider_error": True}
        else:
            check_history(reply)
            calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
            actual = {reply.kind: {"calls": calls, "answer": reply.text, "malformed": True}[reply.kind]}
        assert actual == line["expect"], line["id"]


@pytest.mark.parametrize("finish_reason", ["tool_calls", "stop", None, "length"])
def test_complete_call_needs_no_repair_for_any_finish_reason(parse_reply, finish_reason):
    reply = parse_reply(build_native_message(), finish_reason)
    assert (list_calls(reply), reply.repairs, reply.calls[0].id) == ([RATE_CALL], (), "a")


@pytest.mark.parametrize(
    "message",
    [
        build_native_message(PAIR),
        build_native_message(json.dumps(ARGS)),
        build_native_message(f"```json\n{ARGS}\n```"),
        build_native_message(repr(PAIR)),
        build_native_message('{base: "SEK", quote: "NOK"}'),
        build_native_message(ARGS[:-1] + ",}"),
        build_native_message(ARGS + "<|call|>"),
        build_native_message(ARGS + "\n</tool_call>"),
        build_native_message(ARGS + '{"quote":"NOK","base":"SEK"}'),
        build_native_message("{}" + ARGS),
        build_native_message(f"[{ARGS}]"),
        build_native_message(id=""),
        build_native_message(id=None, type="function"),
        build_native_message(name="default_api.get_rate"),
        build_native_message(name="functions.get_rate:0"),
        build_native_message(name=" get_rate\n"),
        {"function_call": {"name": "get_rate", "arguments": ARGS}},
        build_native_message(
            {"tool_uses": [{"recipient_name": "functions.get_rate", "parameters": PAIR}]},
            "multi_tool_use.parallel",
        ),
        {"content": [{"type": "text", "text": TAGGED_CALL}]},
        TAGGED_CALL,
        f"Let me check.\n{TAGGED_CALL}",
        f"<think>Perhaps <tool_call>{OTHER_ARGS}</tool_call></think>{TAGGED_CALL}",
        f"<tool_call>{CALL}",
        f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
        CALL,
        CALL + CALL,
        CALL.replace("arguments", "parameters") + "<|eom_id|>",
        f"```json\n{CALL}\n```",
        f"[TOOL_CALLS] [{CALL}]",
        f"[TOOL_CALLS]get_rate[ARGS]{ARGS}",
        f"<|python_tag|>{CALL}<|eom_id|>",
        f"<function=get_rate>{ARGS}</function>",
        '[get_rate(base="SEK", quote="NOK")]',
        '<|tool_call_start|>[get_rate(base="SEK", quote="NOK")]<|tool_call_end|>',
        "<tool_call>get_rate\n<arg_key>base</arg_key><arg_value>SEK</arg_value>"
        "<arg_key>quote</arg_key><arg_value>NOK</arg_value></tool_call>",
        '<function_calls><invoke name="get_rate"><parameter name="base">SEK</parameter>'
        '<parameter name="quote">NOK</parameter></invoke></function_calls>',
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get_rate\n"
        f"```json\n{ARGS}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_rate:0"
        f"<|tool_call_argument_begin|>{ARGS}<|tool_call_end|><|tool_calls_section_end|>",
        "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant<|channel|>commentary "
        f"to=functions.get_rate <|constrain|>json<|message|>{ARGS}<|call|>",
    ],
)
def test_unambiguous_deviation_is_parsed_and_recorded_as_repair(parse_reply, message):
    reply = parse_reply(message)
    assert list_calls(reply) == [RATE_CALL]
    assert reply.repairs


@pytest.mark.parametrize(
    ("message", "expected_calls"),
    [
        *(
            (build_native_message(empty, "list_currencies"), [LIST_CALL])
            for empty in (None, "", "null", " ", "[]", {})
        ),
        (f"{TAGGED_CALL}\n<tool_call>list_currencies</tool_call>", [RATE_CALL, LIST_CALL]),
        (f"[TOOL_CALLS]get_rate{ARGS}[TOOL_CALLS]list_currencies{{}}", [RATE_CALL, LIST_CALL]),
        ({"content": TAGGED_CALL, **build_native_message("{}", "list_currencies")}, [LIST_CALL]),
        (build_native_message("{}"), [("get_rate", {})]),
        (build_native_message(name="Get_Rate"), [("Get_Rate", PAIR)]),
        (build_native_message(name="forex.get_rate"), [("forex.get_rate", PAIR)]),
        (CALL.replace("get_rate", "get_rat"), [("get_rat", PAIR)]),
        (
            build_native_message("{'to': 'a,}', 'now': True,}", "bank_pay"),
            [("bank.pay", {"to": "a,}", "now": True})],
        ),
        (
            "<function=bank_pay><parameter=to>\n007\n</parameter><parameter=cents>12</parameter>"
            "<parameter=now>True</parameter></function>",
            [("bank.pay", {"to": "007", "cents": 12, "now": True})],
        ),
        (
            '<tool_call>{"name": "bank_pay", "arguments": {"to": "```x</think></tool_call>"}}</tool_call>',
            [("bank.pay", {"to": "```x</think></tool_call>"})],
        ),
    ],
)
def test_names_and_arguments_are_preserved(parse_reply, message, expected_calls):
    assert list_calls(parse_reply(message)) == expected_calls


@pytest.mark.parametrize(
    "message",
    [
        build_native_message(None),
        build_native_message(ARGS[:-1]),
        build_native_message(ARGS + OTHER_ARGS),
        build_native_message(ARGS + OTHER_ARGS[:9]),
        build_native_message(f"[{ARGS}, {OTHER_ARGS}]"),
        build_native_message(ARGS + " or rather DKK"),
        build_native_message('{"base": "SEK", "base": "DKK", "quote": "NOK"}'),
        build_native_message('{"base": ["SEK" "DKK"]}'),
        build_native_message('{"base": NaN}'),
        build_native_message('{"base": 1e999}'),
        build_native_message('{"base": "C:\\new\\dir"}'),
        build_native_message('{"base": open("x")}'),
        build_native_message('"SEK"'),
        build_native_message(name=""),
        build_native_message('{"cents": 1}{"cents": true}', "bank_pay"),
        build_native_message('{}{"cents": 1}', "bank_pay"),
        {"tool_calls": build_native_message()["tool_calls"] + build_native_message(ARGS[:9])["tool_calls"]},
        CALL[:-1],
        f"{TAGGED_CALL}\n<tool_call>{CALL[:30]}",
        "I will check.\n<tool_call>",
        "<function=get_rate><parameter=base>SEK</parameter><parameter=quote>NO",
        "<function=get_rate><parameter=base>SEK<parameter=quote>NOK</parameter></function>",
        f"One could write:\n{TAGGED_CALL}\nBut I did not.",
        f"<think>{TAGGED_CALL}</think>",
        f"<think>Maybe {TAGGED_CALL}",
        {"content": "", "reasoning_content": TAGGED_CALL},
        'get_rate("SEK", "NOK")',
    ],
)
def test_ambiguous_or_incomplete_call_is_malformed(parse_reply, message):
    reply = parse_reply(message)
    assert reply.kind == "malformed"
    assert reply.problem


@pytest.mark.parametrize(
    "message", [{"content": None}, "The rate is 1", build_native_message("", "list_currencies")]
)
def test_reply_truncated_at_token_limit_is_malformed(parse_reply, message):
    assert "cut off" in parse_reply(message, "length").problem


@pytest.mark.parametrize(
    "text",
    [
        f"Write `{TAGGED_CALL}` for that.",
        f"Like this:\n~~~xml\n{TAGGED_CALL}\n~~~",
        f"Like this:\n```\n{TAGGED_CALL}",
        f"The page says:\n> {TAGGED_CALL}",
        f'It said "{TAGGED_CALL}"',
        f"The call would be {CALL}",
        "Calls go in <tool_call> tags.",
        "End your reasoning with `</think>` and go on.",
        "The <think>tag</think> holds reasoning.",
        '{"name": "Oslo", "population": 700000}',
        '{"name": "list_currencies"}',
        '{"name": "get_rate", "description": "Rates.", "parameters": {}}',
        "[1, 2]",
    ],
)
def test_quoted_or_mentioned_call_is_an_answer(parse_reply, text):
    reply = parse_reply(text)
    assert (reply.kind, reply.text) == ("answer", text)


@pytest.mark.parametrize(
    "message",
    [
        "<think>Easy.</think>\nFour.",
        "Easy.\n</think>\n\nFour.",
        "[THINK]Easy.[/THINK]Four.",
        "<|channel|>analysis<|message|>Easy.<|end|><|start|>assistant<|channel|>final<|message|>Four.<|return|>",
        {"content": "Four.", "reasoning": "Easy."},
        {
            "content": [
                {"type": "thinking", "thinking": [{"text": "Easy."}]},
                {"type": "text", "text": "Four."},
            ]
        },
    ],
)
def test_reasoning_is_separated_from_answer(parse_reply, message):
    reply = parse_reply(message)
    assert (reply.kind, reply.thought, reply.text) == ("answer", "Easy.", "Four.")


def test_refusal_is_an_answer(parse_reply):
    assert parse_reply({"content": None, "refusal": "I cannot help."}).text == "I cannot help."


@pytest.mark.parametrize(
    ("message", "finish_reason"),
    [
        ("", "stop"),
        ("", "tool_calls"),
        ("Par", "content_filter"),
        (build_native_message(), "error"),
        ("Par", "abort"),
    ],
)
def test_provider_failure_raises_provider_error(parse_reply, message, finish_reason):
    with pytest.raises(ProviderError):
        parse_reply(message, finish_reason)


def test_next_request_echoes_unknown_fields_with_wire_names_and_unique_ids(request_reply, server_and_model):
    body = build_completion(
        {
            "reasoning_content": "Pay it now.",
            **build_native_message("{}", "bank_pay", extra_content={"a": "b"}),
        }
    )
    first = request_reply(body)
    second = request_reply(body, first.message, {"role": "tool", "tool_call_id": "a", "content": "Paid."})
    sent_message = server_and_model[0].requests[-1]["messages"][1]
    assert sent_message["reasoning_content"] == "Pay it now."
    assert sent_message["tool_calls"][0]["extra_content"] == {"a": "b"}
    assert sent_message["tool_calls"][0]["function"]["name"] == "bank_pay"
    assert second.calls[0].id != first.calls[0].id


@pytest.mark.parametrize(
    "text",
    [
        "[" * 300_000,
        '{"a": "' + '\\"' * 150_000,
        "`" * 300_000,
        "a <tool_call> " * 20_000,
        "{" + " " * 300_000,
    ],
    ids=range(5),
)
def test_degenerate_text_yields_no_calls(text):
    for message in ({"content": text}, build_native_message(text)):
        assert parse_message(message, "stop", TOOL_SET).kind != "calls"


scalars = st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text(max_size=12)
values = st.recursive(
    scalars | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(st.text(max_size=8), values, min_size=1, max_size=3)
markup_tokens = st.sampled_from(
    [
        *"{}[]\"'`\\,\n",
        "```",
        "<think>",
        "</think>",
        "<tool_call>",
        "[TOOL_CALLS]",
        "<function=a>",
        CALL,
        "get_rate(",
    ]
)
markup_texts = st.lists(markup_tokens | st.text(max_size=3), max_size=8).map("".join)


@given(objects)
def test_arguments_round_trip_in_each_notation(arguments):
    text = json.dumps(arguments)
    tagged = {"content": f'<tool_call>{{"name": "get_rate", "arguments": {text}}}</tool_call>'}
    for message in (
        *map(build_native_message, (arguments, text, json.dumps(text), text + text, f"```\n{text}\n```")),
        tagged,
    ):
        assert list_calls(parse_message(message, "stop", TOOL_SET)) == [("get_rate", arguments)]


@given(objects, st.data())
def test_truncated_arguments_are_never_completed(arguments, data):
    text = json.dumps(arguments)
    truncated = text[: data.draw(st.integers(1, len(text) - 1))]
    assert parse_message(build_native_message(truncated), "stop", TOOL_SET).kind == "malformed"


@given(
    markup_texts | values,
    values
    | st.builds(
        lambda a, n: build_native_message(a, n)["tool_calls"], markup_texts | values, markup_texts | values
    ),
)
def test_any_message_yields_valid_history(content, tool_calls):
    for message in ({"content": content}, {"content": content, "tool_calls": tool_calls}):
        check_history(parse_message(message, "stop", TOOL_SET))
