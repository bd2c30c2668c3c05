import gc
import json

import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call

FUNCTION = {"name": "get_rate", "description": "A rate.", "parameters": {"type": "object", "properties": {}}}
TOOLS = [{"type": "function", "function": FUNCTION}]
FUNCTION_CALL = {"name": "get_rate", "arguments": '{"base":"USD"}'}
MESSAGES = [
    {"role": "user", "content": "A dollar?"},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION_CALL}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "7.1"},
    {"role": "assistant", "content": "7.1 yuan."},
]
LEGACY_MESSAGES = [
    MESSAGES[0],
    {"role": "assistant", "function_call": FUNCTION_CALL},
    {"role": "function", "name": "get_rate", "content": "7.1"},
    MESSAGES[3],
]
MULTIPART_MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "A dollar?"}]}, *MESSAGES[1:]]
RESPONSES_ITEMS = [
    MESSAGES[0],
    {"type": "function_call", "call_id": "c1", **FUNCTION_CALL},
    {"type": "function_call_output", "call_id": "c1", "output": "7.1"},
]


def build_request(index):
    return {"model": "m", "tools": TOOLS, "messages": MESSAGES[:index]}


def build_response(index, created=1799000000):
    return {
        "id": f"r{index}",
        "created": created + index,
        "choices": [{"message": MESSAGES[index] | {"refusal": None}}],
    }


PAIRS = [{"request": build_request(index), "response": build_response(index)} for index in (1, 3)]
BATCH_INPUT = [{"custom_id": f"q{index}", "method": "POST", "body": build_request(index)} for index in (1, 3)]
BATCH_OUTPUT = [
    {"custom_id": f"q{index}", "response": {"status_code": 200, "body": build_response(index)}, "error": None}
    for index in (1, 3)
]
LOG_FORMATS = {
    "whole": [build_request(4)],
    "growing": [build_request(2), build_request(4)],
    "bare": [MESSAGES],
    "a message a line": MESSAGES,
    "wrapped": [{"conversations": [build_request(4)]}],
    "legacy": [{"messages": LEGACY_MESSAGES, "functions": [FUNCTION]}],
    "parts": [{"messages": MULTIPART_MESSAGES}],
    "pairs": PAIRS,
    "newest first": PAIRS[::-1],
    "last pair only": PAIRS[1:],
    "pairs as text": [{name: json.dumps(part) for name, part in pair.items()} for pair in PAIRS],
    "batch": BATCH_OUTPUT + BATCH_INPUT,
    "responses": [{"request": {"input": RESPONSES_ITEMS}, "response": {"output": [MESSAGES[3]]}}],
}


@pytest.mark.parametrize("log_format", LOG_FORMATS)
def test_each_log_format_imports_same_selections_once(lab, tmp_path, log_format):
    path = tmp_path / ("log.json" if log_format == "wrapped" else "log.jsonl")
    path.write_text("\n".join(map(json.dumps, LOG_FORMATS[log_format])))
    first, second = lab.import_log(path), lab.import_log(path)
    assert (first.calls, first.answers, second.calls, second.answers) == (1, 1, 0, 0)
    for selection_id in lab.picks()["id"]:
        lab.mark(selection_id, "right")
    cases = {case.expected: case for case in lab.marked_cases()}
    assert cases["get_rate",].conversation == MESSAGES[:1]
    _, call_message, tool_message = cases[()].messages
    assert tool_message["tool_call_id"] == call_message["tool_calls"][0]["id"]
    assert lab.latency().empty


def test_later_file_adds_request_and_preserves_label(lab):
    assert lab.import_log(BATCH_OUTPUT[:1]).without_request == 1
    lab.mark("i1", "right")
    assert lab.marked_cases().without_request == 1
    assert lab.import_log(BATCH_INPUT, BATCH_OUTPUT[:1]).calls == 0
    [case] = lab.marked_cases()
    assert (case.query, case.tools[0].description) == ("A dollar?", "A rate.")


def test_reply_first_imported_as_history_is_not_duplicated(lab):
    lab.import_log(PAIRS[1:])
    assert lab.import_log(PAIRS[:1]).calls == 0


def test_same_exchange_in_another_week_is_imported_again(lab):
    sunday, monday = 1799020790, 1799020810
    lab.import_log(
        [
            {"request": build_request(1), "response": build_response(1, timestamp)}
            for timestamp in (sunday, monday)
        ]
    )
    lab.mark("i1", "right")
    weeks = lab.accuracy("week")[["week", "marked", "unlabelled"]].to_numpy().tolist()
    assert weeks == [["2026-12-28", 1, 0], ["2027-01-04", 0, 1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"messages": [', "line 2.*not JSON"),
        ('{"text": "hi"}', "line 2: expected 'messages'"),
        ('{"messages": [{"role": "usr"}]}', "line 2: message 1: .*Did you mean 'user'"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{}]}]}', "line 2: .*no function name"),
        ('{"messages": [], "time": "3/4/26"}', "line 2: the time"),
    ],
)
def test_invalid_line_is_reported_and_nothing_is_imported(lab, tmp_path, line, message):
    (tmp_path / "log.jsonl").write_text(f"{json.dumps(build_request(4))}\n{line}")
    with pytest.raises(rl.InputError, match=message):
        lab.import_log(tmp_path / "log.jsonl")
    assert lab.picks().empty


def test_garbage_collection_is_enabled_after_a_failed_import(lab):
    with pytest.raises(rl.InputError):
        lab.import_log([7])
    assert gc.isenabled()


@pytest.mark.parametrize("number", ["18446744073709551617", "-9223372036854775809", "0.1", "NaN"])
def test_numbers_in_arguments_are_imported_exactly(lab, number):
    arguments = f'{{"id": {number}}}'
    reply = {"role": "assistant", "function_call": {"name": "get_rate", "arguments": arguments}}
    lab.import_log([[MESSAGES[0], reply]])
    assert lab.review().to_dict()["pick"]["output"] == arguments


def test_failed_requests_are_counted_and_passwords_redacted(lab):
    login = {"name": "login", "arguments": '{"password": "hunter2hunter2"}'}
    messages = [
        {"role": "user", "content": "Use hunter2hunter2"},
        {"role": "assistant", "function_call": login},
    ]
    summary = lab.import_log([messages, {"custom_id": "q", "response": None, "error": {"code": "expired"}}])
    assert (summary.calls, summary.failed) == (1, 1)
    assert "Use [secret]" in repr(lab.review())
    assert not any(b"hunter2" in path.read_bytes() for path in lab.folder.glob("lab.sqlite*"))


def test_final_answer_is_not_counted_as_a_tool_selection(lab):
    greeting = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    lab.import_log([greeting, MESSAGES])
    assert "Final answer: 7.1 yuan." in repr(lab.review())
    assert lab.picks()["final_answer"].tolist() == [False, False, True]
    for selection_id, verdict in {"i1": "right", "i2": "wrong", "i3": "right"}.items():
        lab.mark(selection_id, verdict)
    assert repr(lab.accuracy()).startswith("1 of 2 marked picks right: 50.0%")
    assert "Final answers, counted separately: 1 of 1 right." in " ".join(repr(lab.accuracy()).split())
    assert lab.confusion()["count"].sum() == 2


def test_final_answer_of_a_run_is_not_counted_as_a_tool_selection(lab):
    lab.tool(lambda: 7.1, name="get_rate", description="A rate.", read_only=True)
    with FakeOpenAIServer(build_tool_call("get_rate"), build_answer("7.1 yuan.")) as server:
        run = lab.run("A dollar?", model=server.create_model(), show=False)
        lab.run("Hi", model=server.create_model(), show=False)
    assert lab.picks()["final_answer"].tolist() == [False, True, False]
    assert "<b>Final answer</b>" in lab.review(run=run.id)._repr_html_()
    lab.mark(run.calls[0], "wrong")
    lab.mark(run, "right")
    assert lab.accuracy()[["accuracy", "marked", "final_right"]].to_numpy().tolist() == [[0, 1, 1]]
