"""One conversation in each message format, in each kind of record."""

import json
from datetime import UTC, datetime

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

import reachlab as rl
from reachlab.sources.conversations.reader import read_conversations

QUERY, ARGUMENTS = "Where is parcel 7?", {"number": 7}
USER, ANSWER = {"role": "user", "content": QUERY}, {"role": "assistant", "content": "In Bergen."}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"number":7}'}}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "track", "input": ARGUMENTS}
VERCEL_CALL = {"toolCallId": "c1", "toolName": "track"}
OPENAI_RESULT = {"role": "tool", "tool_call_id": "c1", "content": "Bergen"}
LANGCHAIN_MESSAGES = [
    HumanMessage(QUERY),
    AIMessage([TOOL_USE], tool_calls=[{"id": "c1", "name": "track", "args": ARGUMENTS}]),
    ToolMessage("Bergen", tool_call_id="c1"),
]
# The user's message, the call and its result.
MESSAGE_FORMATS = {
    "anthropic": [
        USER,
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, TOOL_USE]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Bergen"}]},
    ],
    "anthropic content as JSON": [
        USER,
        {"role": "assistant", "content": json.dumps([TOOL_USE])},
        OPENAI_RESULT,
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": QUERY}]},
        {"role": "model", "parts": [{"functionCall": {"name": "track", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "track", "response": "Bergen"}}]},
    ],
    "bedrock": [
        {"role": "user", "content": [{"text": QUERY}]},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "c1", "name": "track", "input": ARGUMENTS}}],
        },
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "Bergen"}]}}]},
    ],
    "langchain dumpd": dumpd(LANGCHAIN_MESSAGES),
    "langchain messages_to_dict": messages_to_dict(LANGCHAIN_MESSAGES),
    "langchain model_dump": [message.model_dump() for message in LANGCHAIN_MESSAGES],
    "langchain additional_kwargs": [
        USER,
        {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [OPENAI_CALL]}},
        OPENAI_RESULT,
    ],
    "vercel": [
        USER,
        {"role": "assistant", "content": [{"type": "tool-call", **VERCEL_CALL, "input": ARGUMENTS}]},
        {
            "role": "tool",
            "content": [
                {"type": "tool-result", **VERCEL_CALL, "output": {"type": "text", "value": "Bergen"}}
            ],
        },
    ],
    "vercel toolCalls": [
        USER,
        {"role": "assistant", "toolCalls": [VERCEL_CALL | {"args": ARGUMENTS}]},
        OPENAI_RESULT,
    ],
    "opentelemetry": [
        {"role": "user", "parts": [{"type": "text", "content": QUERY}]},
        {
            "role": "assistant",
            "parts": [{"type": "tool_call", "id": "c1", "name": "track", "arguments": ARGUMENTS}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "Bergen"}]},
    ],
}


def build_records(record_format, messages):
    exchanges = [(messages[:1], messages[1]), (messages, ANSWER)]
    match record_format:
        case "transcript":
            return [{"messages": [*messages, ANSWER]}]
        case "pairs":
            return [{"input": request, "output": reply} for request, reply in exchanges]
        case "pairs as JSON":
            return [
                {"input": json.dumps(request), "output": json.dumps([reply])} for request, reply in exchanges
            ]
    return [
        {
            "id": str(index),
            "traceId": "t",
            "type": "GENERATION",
            "input": json.dumps(request),
            "output": reply,
        }
        for index, (request, reply) in enumerate(exchanges)
    ]


@pytest.mark.parametrize("record_format", ["transcript", "pairs", "pairs as JSON", "spans"])
@pytest.mark.parametrize("message_format", MESSAGE_FORMATS)
def test_each_message_format_gives_the_same_conversation(message_format, record_format):
    log = read_conversations(build_records(record_format, MESSAGE_FORMATS[message_format]))
    user, reply, result, answer = log.conversations[-1].messages
    (call,) = reply["tool_calls"]
    assert (user, answer, call["function"]) == (USER, ANSWER, {"name": "track", "arguments": '{"number": 7}'})
    assert result == {"role": "tool", "content": "Bergen", "tool_call_id": call["id"]}
    assert log.conversations[0].messages[1]["tool_calls"][0]["function"] == call["function"]


def test_call_without_an_id_is_not_imported_again_from_history(lab):
    summary = lab.import_log(build_records("pairs", MESSAGE_FORMATS["gemini"]))
    assert (summary.calls, summary.answers) == (1, 1)


def test_vercel_ui_message_is_split_into_its_steps():
    tool_part = {"type": "tool-track", "toolCallId": "c1", "input": ARGUMENTS, "output": "Bergen"}
    parts = [{"type": "step-start"}, tool_part, {"type": "text", "text": "In Bergen."}]
    (conversation,) = read_conversations([USER, {"role": "assistant", "parts": parts}]).conversations
    assert conversation.messages[1]["tool_calls"][0]["function"]["name"] == "track"
    assert conversation.messages[2:] == [OPENAI_RESULT, ANSWER]


def test_system_prompt_image_and_tools_of_an_anthropic_request():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": "R0lG"}}
    tools = [
        {"name": "track", "input_schema": {"type": "object"}},
        {"type": "web_search_1", "name": "web_search"},
    ]
    request = {"system": "Be brief.", "messages": [{"role": "user", "content": [image]}], "tools": tools}
    response = {"type": "message", "role": "assistant", "content": [TOOL_USE], "stop_reason": "tool_use"}
    (conversation,) = read_conversations([{"request": request, "response": response}]).conversations
    image_url = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lG"}}
    assert [message["content"] for message in conversation.messages] == ["Be brief.", [image_url], None]
    assert [tool.name for tool in conversation.tools] == ["track"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": [{"role": "user", "body": QUERY}]}, "message 1: it has no 'content' or 'parts'"),
        (
            {"messages": [USER, {"role": "assistant", "content": [{"act": "track"}]}]},
            "message 2: .*unknown type",
        ),
        ({"messages": [USER, ANSWER | {"used_tool_calls": [OPENAI_CALL]}]}, "message 2: .*'used_tool_calls'"),
        (
            {"messages": [USER | {"content": [TOOL_USE]}]},
            "message 1: it has a tool call, but its role is 'user'",
        ),
        ({"messages": [USER], "result": {"role": "assistant"}}, "the field 'result' has a reply"),
        ({"input": QUERY, "output": "Done.", "tool_calls": [OPENAI_CALL]}, "the field 'tool_calls' has"),
        ({"input": QUERY, "output": {"action": "track"}}, "the response has no .* but 'action'"),
        ({"input": QUERY, "output": '{"role": "assis'}, "the response is incomplete JSON"),
        ({"input": QUERY, "response": {"choices": [{"delta": {}}]}}, "the response has no .* not chunks"),
        ({"messages": [USER, ANSWER], "tools": [{"description": "x"}]}, "a tool has no 'name'"),
    ],
)
def test_unknown_shape_is_an_error_with_its_location(record, message):
    with pytest.raises(rl.InputError, match=f"the records, item 2: {message}"):
        read_conversations([[USER, ANSWER], record])


def test_summary_reports_everything_that_is_not_imported(lab):
    summary = lab.import_log(
        [
            {"messages": [USER]},
            {"custom_id": "q", "body": {"messages": [USER]}},
            {"input": QUERY, "response": {"choices": [{"message": ANSWER}] * 3}},
            {
                "input": "News?",
                "tools": [{"type": "web_search"}],
                "output": [{"type": "web_search_call"}, ANSWER],
            },
        ]
    )
    assert summary.omitted == {
        "without_reply": 2,
        "extra_choices": 2,
        "built_in_calls": 1,
        "built_in_tools": 1,
    }
    assert "2 requests had no reply" in repr(summary)


def read_timestamp(value):
    return read_conversations([{"timestamp": value, "messages": [USER]}]).conversations[0].timestamp


@pytest.mark.parametrize(
    "value",
    [
        *(1774947600, 1774947600_000, "1774947600000000000", [1774947600, 0], {"$date": 1774947600_000}),
        *("2026-03-31T09:00:00.000000000Z", "2026-03-31 09:00:00 UTC", "2026-03-31 11:00:00 +02:00"),
        *("2026-03-31 09:00:00,000", "2026-03-31 11:00:00 +0200 CEST", "2026/03/31 09:00", "20260331090000"),
        *(
            "Tue, 31 Mar 2026 09:00:00 GMT",
            "Tue Mar 31 2026 11:00:00 GMT+0200 (Central European Summer Time)",
        ),
        *(
            "31/Mar/2026:09:00:00 +0000",
            "March 31, 2026 9:00 AM",
            "3/31/2026, 9:00:00 AM",
            "31.03.2026 09:00",
        ),
        "2026-03-31T11:00:00+02:00[Europe/Oslo]",
    ],
)
def test_timestamp_spellings(value):
    assert read_timestamp(value) == datetime(2026, 3, 31, 9, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("value", ["03/04/2026", "09:00", "March 2026", "2026-03-31 09:00 CST", "soon", -1])
def test_ambiguous_timestamp_is_an_error(value):
    with pytest.raises(rl.InputError, match=r"item 1: the time .* is ambiguous or invalid"):
        read_timestamp(value)
