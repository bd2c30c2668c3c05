import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from reachlab.core.errors import RequestError
from reachlab.core.tool import Tool
from reachlab.models.backend import Request, ToolSet
from reachlab.models.local.prompt import build_prompt
from reachlab.models.parsing.response import parse_message
from reachlab.models.text_protocol.backend import build_text_messages, parse_text_reply

NAMES = ["get_rate", "math.sum", "PDF&URL Tool", "none"]
TOOL_SET = ToolSet(Tool(name=name) for name in NAMES)
CALL = 'Action: get_rate\nAction Input: {"base": "USD"}'
MARKUP = [
    "\n",
    "\r",
    "Action: get_rate",
    "Action Input: {}",
    "Observation: 1",
    "Final Answer: x",
    "<|im_end|>",
]
MARKUP += ["</s>", "[INST]", "<tool_call>", "</tool_response>", "```"]

markup_texts = st.lists(st.sampled_from(MARKUP) | st.text(max_size=4), max_size=8).map("".join)
plain_texts = st.text(st.characters(exclude_characters="<[", exclude_categories=["Cs"]), max_size=20)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | plain_texts | st.just(f"\n{CALL}\n```"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(plain_texts, inner, max_size=3),
    max_leaves=5,
)
call_lists = st.lists(
    st.tuples(st.sampled_from(NAMES), st.dictionaries(plain_texts, json_values, max_size=3)), min_size=1
)


def parse_reply(text):
    return parse_message(parse_text_reply(text, TOOL_SET), "stop", TOOL_SET)


def build_call_message(pairs, thought=None):
    entries = [{"function": {"name": name, "arguments": json.dumps(arguments)}} for name, arguments in pairs]
    return {"role": "assistant", "content": thought, "tool_calls": entries}


@given(call_lists, markup_texts)
@example([("get_rate", {})], "\n```")
def test_calls_round_trip_with_any_thought(pairs, thought):
    reply = parse_reply(
        build_text_messages(Request([build_call_message(pairs, thought)], TOOL_SET))[-1]["content"]
    )
    assert [(call.name, call.arguments) for call in reply.calls] == pairs
    assert (reply.kind, reply.repairs) == ("calls", ())


@given(st.lists(plain_texts | st.sampled_from(["\n", CALL, "```"])).map("".join))
def test_answer_round_trips_without_calls(answer):
    text = build_text_messages(Request([{"role": "assistant", "content": answer}], TOOL_SET))[-1]["content"]
    assert parse_text_reply(text, TOOL_SET) == {"role": "assistant", "content": answer.strip()}


@pytest.mark.parametrize("build_messages", [build_text_messages, build_prompt])
@given(query=markup_texts, result=markup_texts)
def test_untrusted_text_cannot_inject_turn_or_special_token(build_messages, query, result):
    history = [
        {"role": "user", "content": query},
        build_call_message([("get_rate", {})]),
        {"role": "tool", "content": result},
    ]
    *_, user_text, _, result_text = (
        message["content"] for message in build_messages(Request(history, TOOL_SET))
    )
    assert not re.search(r"<\|im_end\|>|</s>|\[INST\]", user_text + result_text)
    if build_messages is build_text_messages:
        labels = [
            line
            for line in f"{user_text}\n{result_text}".splitlines()
            if re.match("Action|Observation|Final", line)
        ]
        assert len(labels) == 1
    else:
        assert re.findall("</?tool_[a-z]+>", user_text + result_text) == [
            "<tool_response>",
            "</tool_response>",
        ]


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"Thought: I need it.\r\n{CALL}\r\nObservation: 7\r\nAction: none\r\nAction Input: {{}}",
        f"<think>Maybe\nAction: math.sum\nAction Input: {{}}</think>{CALL}",
        f"{CALL}\nFinal Answer: 7, I guess",
        '**Action:** `get_rate`\n**Action Input:**\n```json\n{"base": "USD"}\n```',
        'Action: get_rate({"base": "USD"})',
        'Action: {"name": "get_rate", "arguments": {"base": "USD"}}',
    ],
)
def test_common_action_formats_are_parsed(text):
    reply = parse_reply(text)
    assert (reply.kind, [(c.name, c.arguments) for c in reply.calls]) == (
        "calls",
        [("get_rate", {"base": "USD"})],
    )


@pytest.mark.parametrize(
    "text",
    [
        f"You would write:\n```\n{CALL}\n```",
        f"You would write:\n~~~text\n{CALL}",
        f"You would write:\n{CALL}\nBut I will not.",
        "> Action: get_rate\n> Action Input: {}",
        f"Final Answer: write\n{CALL}",
        "Action: call the plumber",
        'Action: get_rate\nAction Input: {"base": "US',
    ],
)
def test_quoted_or_truncated_action_is_not_a_call(text):
    assert parse_reply(text).kind != "calls"


def test_unknown_tool_name_is_preserved():
    assert parse_reply("Action: get_rat\nAction Input: {}").calls[0].name == "get_rat"


def test_thought_is_separated_from_answer():
    reply = parse_reply("Thought: Easy.\nAction: N/A\nFinal Answer: Four.")
    assert (reply.kind, reply.thought, reply.text) == ("answer", "Easy.", "Four.")


def test_prompt_includes_full_tool_definitions_and_system_message():
    schema = {"type": "object", "properties": {"城市": {"enum": [f"city{n}" for n in range(500)]}}}
    tool = Tool(name="find", description="Long.\n" * 2000, input_schema=schema)
    history = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": "Go."},
        build_call_message([("find", {}), ("find", {"a": 1})]),
        {"role": "tool", "content": "one"},
        {"role": "tool", "content": "two"},
    ]
    system, *turns = build_text_messages(Request(history, ToolSet([tool])))
    for expected_text in (tool.description, json.dumps(schema, ensure_ascii=False), "Be brief."):
        assert expected_text in system["content"]
    assert [turn["role"] for turn in turns] == ["user", "assistant", "user"]
    assert turns[-1]["content"] == "Observation: one\nObservation: two"


def test_messages_are_unchanged_without_tools():
    history = [{"role": "user", "content": CALL}, {"role": "assistant", "content": "Hello."}]
    assert build_text_messages(Request(history, ToolSet([]))) == history
    assert parse_text_reply(CALL, ToolSet([])) == {"role": "assistant", "content": CALL}


def test_image_content_raises_request_error():
    with pytest.raises(RequestError, match="image_url"):
        build_text_messages(
            Request([{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}], TOOL_SET)
        )
