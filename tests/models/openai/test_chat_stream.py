import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionChunk

import reachlab as rl
from reachlab.core.errors import ProviderError
from reachlab.models.backend import ToolSet
from reachlab.models.openai.chat_stream import ChatReader
from reachlab.models.parsing.response import parse_message
from tests.support.fake_openai_server import (
    build_answer,
    build_chunk,
    build_stream,
    build_tool_calls,
    split_into_chunks,
)

TOOL_SET = ToolSet([rl.Tool(name="add"), rl.Tool(name="sub")])
FIRST_ARGUMENTS, SECOND_ARGUMENTS = '{"n": 1}', '{"n": 2}'


def accumulate_stream(text, chunk_size=1 << 20):
    accumulator, data = ChatReader(None), text.encode()
    for start in range(0, len(data), chunk_size):
        accumulator.feed_bytes(data[start : start + chunk_size])
    return accumulator.build_body()


def parse_stream(text, chunk_size=1 << 20):
    choice = accumulate_stream(text, chunk_size)["choices"][0]
    return parse_message(choice["message"], choice["finish_reason"], TOOL_SET)


def build_call_delta(name=None, arguments=None, **fields):
    return build_chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def test_fake_server_output_matches_sdk_types():
    body = build_tool_calls(("add", FIRST_ARGUMENTS), text="Adding.")
    assert (
        ChatCompletion.model_validate(body).choices[0].message.tool_calls[0].function.arguments
        == FIRST_ARGUMENTS
    )
    assert [ChatCompletionChunk.model_validate(chunk) for chunk in split_into_chunks(body)][
        -1
    ].usage.prompt_tokens == 90


@pytest.mark.parametrize(
    ("deltas", "expected"),
    [
        (
            [
                build_call_delta("add", '{"n"'),
                build_call_delta(None, ": 1}"),
                build_call_delta("sub", SECOND_ARGUMENTS),
            ],
            "add1 sub2",
        ),
        (
            [
                build_call_delta("add", FIRST_ARGUMENTS, index=0, id="a"),
                build_call_delta("add", SECOND_ARGUMENTS, index=0, id="b"),
            ],
            "add1 add2",
        ),
        (
            [
                build_call_delta("add", FIRST_ARGUMENTS, index=0),
                build_call_delta("add", SECOND_ARGUMENTS, index=0),
            ],
            "add1 add2",
        ),
        ([build_call_delta("add", {"n": 1}), build_call_delta("add", {"n": 2})], "add1 add2"),
        (
            [
                build_call_delta("add", "", index=0),
                build_call_delta("sub", SECOND_ARGUMENTS, index=1),
                build_call_delta(None, FIRST_ARGUMENTS, index=0),
            ],
            "add1 sub2",
        ),
        (
            [
                build_call_delta("add", "", id="a"),
                build_call_delta("sub", SECOND_ARGUMENTS, id="b"),
                build_call_delta(None, FIRST_ARGUMENTS, id="a"),
            ],
            "add1 sub2",
        ),
        (
            [
                build_call_delta("add", '{"n"', index=0, id="a"),
                build_call_delta("add", ": 1}", index=0, id="a"),
            ],
            "add1",
        ),
        (
            [
                build_call_delta("add", '{"n"', index=0, id="a"),
                build_call_delta("add", ": 1}", index=0, id="b"),
            ],
            "add1",
        ),
        (
            [build_call_delta("add", '{"n"', index=0, id="a"), build_call_delta("", ": 1}", index=1, id="")],
            "add1",
        ),
        (
            [
                build_call_delta("a", index=0),
                build_call_delta("dd", index=0),
                build_call_delta(None, FIRST_ARGUMENTS, index=0),
            ],
            "add1",
        ),
        (
            [
                build_call_delta("add", FIRST_ARGUMENTS, index=0, id="a"),
                build_call_delta("add", FIRST_ARGUMENTS, index=0, id="a"),
            ],
            "add1",
        ),
        (
            [
                build_chunk(function_call={"name": "add"}),
                build_chunk(function_call={"arguments": FIRST_ARGUMENTS}),
            ],
            "add1",
        ),
    ],
)
def test_deltas_are_merged_into_the_correct_call(deltas, expected):
    reply = parse_stream(build_stream(*deltas, build_chunk("tool_calls")).body)
    assert " ".join(f"{call.name}{call.arguments['n']}" for call in reply.calls) == expected


@pytest.mark.parametrize("first", [FIRST_ARGUMENTS, {"n": 1}])
@pytest.mark.parametrize("second", [SECOND_ARGUMENTS, {"n": 2}])
def test_second_arguments_object_makes_reply_malformed(first, second):
    assert (
        parse_stream(
            build_stream(
                build_call_delta("add", first, index=0), build_call_delta(None, second, index=0)
            ).body
        ).kind
        == "malformed"
    )


@given(st.text(min_size=1), st.integers(1, 9), st.sampled_from(["\n\n", "\r\n\r\n", "\n", "\n\n: ping\n\n"]))
def test_text_is_preserved_for_any_chunking_and_framing(text, chunk_size, ending):
    stream = build_stream(*split_into_chunks(build_answer(text), chunk_size)).body.replace("\n\n", ending)
    body = accumulate_stream(stream, chunk_size)
    assert (body["choices"][0]["message"]["content"], body["usage"]["prompt_tokens"]) == (text, 90)


def test_multiline_event_is_parsed():
    lines = json.dumps(build_chunk("stop", content="Hi."), indent=1).splitlines()
    assert parse_stream("".join(f"data: {line}\n" for line in lines) + "\n").text == "Hi."


def test_surrogate_pair_split_between_deltas_is_joined():
    surrogate_deltas = [build_chunk(content="\ud83d"), build_chunk("stop", content="\ude00")]
    assert (
        parse_stream(
            "".join(f"data: {json.dumps(surrogate_delta)}\n\n" for surrogate_delta in surrogate_deltas)
        ).text
        == "😀"
    )


def test_reasoning_details_are_merged_into_one_block():
    block = {"type": "reasoning.text", "index": 0}
    fragments = [{"text": "Ad"}, {"text": "d."}, {"signature": "s"}]
    stream = build_stream(
        *(build_chunk(reasoning_details=[block | fragment]) for fragment in fragments),
        build_call_delta("add", FIRST_ARGUMENTS),
    )
    assert parse_stream(stream.body).message["reasoning_details"] == [
        block | {"text": "Add.", "signature": "s"}
    ]


@pytest.mark.parametrize("ending", ["", 'data: {"choi', "data: garbled\n\ndata: [DONE]\n\n"])
def test_incomplete_stream_raises_provider_error(ending):
    with pytest.raises(ProviderError):
        accumulate_stream(
            build_stream(build_call_delta("add", FIRST_ARGUMENTS), send_done=False).body + ending
        )
