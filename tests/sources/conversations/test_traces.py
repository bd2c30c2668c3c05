"""Traces from real instrumentations (see traces/README.md), and the span layouts that those do not cover."""

import gzip
import json
import random
from pathlib import Path

import pandas as pd
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, get_tool_descriptions

DIRECTORY = Path(__file__).parent / "traces"
TRACE_NAMES = sorted(path.name for path in DIRECTORY.glob("*_*.*") if path.is_file())
# These instrument only the model's client, so they have no tool spans.
CLIENT_TRACE_NAMES = [f"{a}_{b}.json" for a in ("otel", "openinference") for b in ("openai", "anthropic")]
QUERY = "Where is parcel 7, and is it raining in Oslo?"
USER = {"role": "user", "content": "Where is parcel 7?"}
CALL = {"role": "assistant", "tool_calls": [{"id": "c1", "name": "track", "args": {"number": 7}}]}
START_TIME = 1_799_000_000


def build_span(span_id, attributes, start, end, parent_id=None, **fields):
    times = {"start_time": START_TIME + start, "end_time": START_TIME + end}
    return (
        {"trace_id": "t", "span_id": span_id, "parent_id": parent_id, "attributes": attributes}
        | times
        | fields
    )


def build_model_span(span_id, reply, start, end, parent_id=None, **fields):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    if reply:
        attributes |= {"gen_ai.input.messages": json.dumps([USER]), "gen_ai.output.messages": [reply]}
    return build_span(span_id, attributes, start, end, parent_id, **fields)


def build_tool_span(span_id, start, end, parent_id=None, *, tool="track", call_id=None, **fields):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    return build_span(span_id, attributes | {"gen_ai.tool.call.id": call_id}, start, end, parent_id, **fields)


def list_labelled_cases(lab):
    for selection_id in lab.picks()["id"]:
        lab.mark(selection_id, "right")
    return lab.marked_cases()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", TRACE_NAMES)
def test_recorded_trace_keeps_calls_tools_errors_and_timings(lab, name):
    first, second = lab.import_log(DIRECTORY / name), lab.import_log(DIRECTORY / name)
    assert (first.calls, first.answers, first.failed, first.without_request) == (2, 1, 0, 0)
    assert (second.calls, second.answers, second.timings) == (0, 0, 0)
    call_case, answer_case = list_labelled_cases(lab)
    assert call_case.expected == ("track_parcel", "get_weather")
    assert [message["content"] for message in call_case.messages] == ["You are a help desk.", QUERY]
    assert [tool.description for tool in call_case.tools] == ["Find a parcel.", "Get the weather."]
    _, _, reply, result, _ = answer_case.messages
    assert [call["function"]["arguments"] for call in reply["tool_calls"]] == [
        '{"number": 7}',
        '{"city": "Oslo"}',
    ]
    assert "In Bergen" in result["content"]
    assert result["tool_call_id"] == reply["tool_calls"][0]["id"]
    assert lab.accuracy()[["model", "marked", "final_marked"]].to_numpy().tolist() == [["scripted", 2, 1]]
    if name == "otel_gemini.json":  # One span covers both model calls, and it has no schemas.
        assert "2 tool definitions had no parameter schema" in repr(first)
    else:
        assert [list(tool.input_schema["properties"]) for tool in call_case.tools] == [["number"], ["city"]]
        assert lab.latency("model")[["model", "replies"]].to_numpy().tolist() == [["scripted", 2]]
    if name not in CLIENT_TRACE_NAMES:
        latency = lab.latency().set_index("tool")
        assert latency[["calls", "errors"]].to_numpy().tolist() == [[1, 1], [1, 0]]
        assert 50 <= latency["p50_ms"]["track_parcel"] < 1000  # The recorded tool sleeps for 50 ms.
        (error,) = lab.picks(tool="get_weather")["error"]
        assert "Station offline" in error or "Error running tool" in error


def test_one_trace_in_several_export_formats_is_imported_once(lab, tmp_path):
    frame = pd.read_json(DIRECTORY / "phoenix_frame.jsonl", lines=True, dtype=False)
    frame.to_parquet(tmp_path / "spans.parquet")
    lines = (DIRECTORY / "phoenix_spans.jsonl").read_text().splitlines()
    random.Random(0).shuffle(lines)
    (tmp_path / "a.jsonl").write_text("\n".join(lines[:4]))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress("\n".join(lines[4:]).encode()))
    assert lab.import_log(tmp_path / "b.jsonl.gz", tmp_path / "a.jsonl").timings == 4
    for source in (
        frame.set_index("context.span_id"),
        tmp_path / "spans.parquet",
        DIRECTORY / "openinference_agents.json",
    ):
        summary = lab.import_log(source)
        assert (summary.calls, summary.known, summary.timings) == (0, 2, 0)


def test_spans_from_an_in_memory_exporter(lab):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    attributes = {"gen_ai.input.messages": json.dumps([USER]), "gen_ai.output.messages": json.dumps([CALL])}
    provider.get_tracer("agent").start_span("chat", attributes=attributes).end()
    assert lab.import_log(exporter.get_finished_spans()).calls == 1


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": USER["content"],
            "gen_ai.completion.0.finish_reason": "tool_calls",
            "gen_ai.completion.0.tool_calls.0.name": "track",
            "gen_ai.completion.0.tool_calls.0.arguments": "{}",
        },
        {
            "gen_ai.operation.name": "chat",
            "events": json.dumps(
                [
                    {"event.name": "gen_ai.user.message", **USER},
                    {"event.name": "gen_ai.choice", "message": CALL},
                ]
            ),
        },
        {
            "openinference": {"span": {"kind": "LLM"}},
            "llm": {
                "input_messages": [{"message": USER}],
                "output_messages": [
                    {"message": {"tool_calls": [{"tool_call": {"function": {"name": "track"}}}]}}
                ],
            },
        },
        {
            "openinference.span.kind": "CHAIN",
            "input.value": json.dumps({"messages": [USER]}),
            "output.value": json.dumps({"messages": [USER, CALL]}),
        },
    ],
    ids=["indexed attributes", "events", "nested attributes", "transcript in a chain span"],
)
def test_other_attribute_layouts(lab, attributes):
    lab.import_log([build_span("a", attributes, 0, 1)])
    assert [(case.query, case.expected) for case in list_labelled_cases(lab)] == [
        (USER["content"], ("track",))
    ]


GENERATION = {"id": "g", "type": "GENERATION", "input": [USER], "output": CALL}
TIMES = {"startTime": "2027-01-03T10:00:01Z", "endTime": "2027-01-03T10:00:01.250Z"}
OBSERVATIONS = [
    GENERATION | {"startTime": "2027-01-03T10:00:00Z"},
    {"id": "s", "type": "SPAN", "name": "track"} | TIMES,
]
TRACE = {
    "id": "t",
    "timestamp": "2027-01-03T10:00:00Z",
    "sessionId": "chat",
    "input": "Where?",
    "output": "Bergen",
}
BLOB_ROWS = [
    GENERATION | {"trace_id": "t", "session_id": "chat", "start_time": "2027-01-03 10:00:00.000000"},
    {"id": "s", "trace_id": "t", "type": "TOOL", "name": "track", "parent_observation_id": ""}
    | {"start_time": "2027-01-03 10:00:01.000000", "end_time": "2027-01-03 10:00:01.250000"},
]


@pytest.mark.parametrize(
    "export",
    [
        TRACE | {"observations": OBSERVATIONS},
        {"trace": TRACE, "observations": OBSERVATIONS},
        {"trace": TRACE | {"observations": OBSERVATIONS}},
        {"id": "chat", "traces": [TRACE | {"observations": OBSERVATIONS}]},
        BLOB_ROWS,
    ],
)
def test_langfuse_export_layouts(lab, export):
    lab.import_log(export)
    assert [(case.expected, case.group) for case in list_labelled_cases(lab)] == [(("track",), "chat")]
    assert lab.latency()[["tool", "p50_ms"]].to_numpy().tolist() == [["track", 250]]


@pytest.mark.parametrize("rename_column", [str, str.upper, lambda name: name.replace("Id", " ID")])
def test_langfuse_table_export(lab, tmp_path, rename_column):
    frame = pd.DataFrame(json.loads((DIRECTORY / "langfuse_openai.json").read_text())["data"])
    frame.rename(columns=rename_column).to_csv(tmp_path / "a.csv", index=False)
    summary = lab.import_log(tmp_path / "a.csv")
    assert (summary.calls, summary.answers, summary.timings) == (2, 1, 4)


def test_labelled_trace_compares_a_rewording(lab):
    lab.import_log(DIRECTORY / "otel_pydantic_ai.json")
    cases = list_labelled_cases(lab)
    lab.load(cases[0].tools)
    lab.variant("precise", {"track_parcel": "Locate a parcel by its number."})
    with FakeOpenAIServer(build_answer("No.")) as server:
        lab.compare(cases, model=server.create_model())
    descriptions = {
        get_tool_descriptions(body)["track_parcel"] for body in server.requests if "tools" in body
    }
    assert descriptions == {"Find a parcel.", "Locate a parcel by its number."}


def test_traces_without_their_observations_are_not_answers(lab):
    with pytest.raises(rl.InputError, match=r"No span \(of 1\) .* export the observations"):
        lab.import_log({"data": [TRACE | {"observations": ["g", "s"]}], "meta": {}})


def test_repeated_spans_are_one_call_and_repeated_requests_are_two(lab):
    spans = [
        build_model_span("outer", CALL, 0, 1),
        build_model_span("inner", CALL, 0.1, 0.9, "outer"),
        build_model_span("sibling", CALL, 0.2, 0.8),
        build_tool_span("tool", 1, 2, call_id="c1"),
        build_tool_span("client", 1.1, 1.9, "tool", status_code="ERROR", status_message="Timed out"),
        build_model_span("again", CALL, 3, 4),
        build_tool_span("second", 4, 7, call_id="c1"),
    ]
    assert lab.import_log(spans).calls == 2
    assert lab.picks()["status"].tolist() == ["timeout", "ok"]
    assert lab.latency()[["calls", "timeouts", "p50_ms"]].to_numpy().tolist() == [[2, 1, 2000]]
    assert lab.latency("model")["replies"].tolist() == [2]


def test_model_call_inside_a_tool_is_its_own_call(lab):
    spans = [
        build_model_span("a", CALL, 0, 9),
        build_tool_span("b", 1, 8, "a"),
        build_model_span("c", CALL, 2, 3, "b"),
    ]
    assert lab.import_log(spans).calls == 2


def test_tool_that_code_called_has_a_timing_but_is_no_selection(lab):
    summary = lab.import_log([build_tool_span("a", 0, 1, tool="log_in"), build_model_span("b", CALL, 1, 2)])
    assert (summary.calls, lab.latency()["tool"].tolist()) == (1, ["log_in"])


def test_trace_without_content_capture_keeps_calls_and_says_so(lab):
    failed_span = build_model_span("c", None, 2, 3, status={"code": "2", "message": "429"})
    summary = lab.import_log([build_model_span("a", None, 0, 1), build_tool_span("b", 1, 2), failed_span])
    assert (summary.calls, summary.answers, summary.without_request, summary.failed) == (1, 0, 1, 1)
    assert "1 model call had no messages" in repr(summary)
    assert lab.latency()["p50_ms"].tolist() == [1000]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"gen_ai.output.messages": '[{"role": "assistant", "par'}, "incomplete JSON"),
        ({"gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "act"}]}]}, "unknown type"),
        ({"output.value": '{"action": "track"}'}, "no other known form of reply, but 'action'"),
        ({"output.value": "Reply(tool_calls=[Call(name='track')])"}, "Log the complete reply as JSON"),
        ({"output.value": "Sure.", "llm.finish_reason": "tool_calls"}, "has no tool call in a known format"),
        (
            {"output.value": "Sure.", "gen_ai.tool.definitions": [{"name": "a", "spec": {"properties": {}}}]},
            "'spec'",
        ),
    ],
)
def test_unknown_span_content_is_an_error_with_its_location(lab, tmp_path, attributes, message):
    bad_span = build_span("b2", {"gen_ai.operation.name": "chat", **attributes}, 0, 1, name="chat")
    (tmp_path / "a.jsonl").write_text(
        f"{json.dumps(build_model_span('a', CALL, 0, 1))}\n{json.dumps(bad_span)}"
    )
    with pytest.raises(rl.InputError, match=rf"a.jsonl, line 2: span 'chat' \(b2\): .*{message}"):
        lab.import_log(tmp_path / "a.jsonl")
    assert lab.picks().empty


@pytest.mark.filterwarnings("error::UserWarning")
def test_latency_filters_apply_to_imported_and_logged_calls(lab):
    lab.tool(lambda: 1, name="ping", description="Ping.", read_only=True)
    lab.call("ping", {})
    lab.import_log([build_tool_span("a", 0, 1), build_tool_span("b", 5, 8)], agent="desk", variant="v2")
    assert lab.latency("agent")[["agent", "calls"]].to_numpy().tolist() == [["desk", 2], ["owner", 1]]
    assert lab.latency(tool="track", variant="v2", status="ok")["p50_ms"].tolist() == [2000]
    assert lab.latency(last=2)[["tool", "calls"]].to_numpy().tolist() == [["ping", 1], ["track", 1]]
    assert lab.latency(until="2020-01-01").empty
    assert [label.get_text() for label in lab.plot().axes[0].get_yticklabels()] == ["ping", "track"]
    assert lab.calls()["tool"].tolist() == ["ping"]


def test_secrets_in_a_span_error_are_redacted(lab):
    reply = {"role": "assistant", "tool_calls": [{"name": "track", "args": {"password": "hunter2hunter2"}}]}
    tool_span = build_tool_span("b", 1, 2, status_code="ERROR", status_message="hunter2hunter2 is wrong")
    lab.import_log([build_model_span("a", reply, 0, 1), tool_span])
    assert lab.picks()["error"].tolist() == ["[secret] is wrong"]
    assert not any(b"hunter2" in path.read_bytes() for path in lab.folder.glob("lab.sqlite*"))


@pytest.mark.parametrize("layout", ["lines", "array", "batch"])
def test_large_file_is_streamed_with_the_same_result(lab, tmp_path, layout):
    spans = [
        json.dumps(
            build_model_span(str(index), CALL, index, index + 1, padding="é" * 9999), ensure_ascii=False
        )
        for index in range(900)
    ]
    array = "[" + ",\n".join(spans) + "]"
    batch = '{"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": ' + array + "}]}]}"
    text = {"lines": "\n".join(spans), "array": array, "batch": batch}[layout]
    (tmp_path / "a.json").write_text(text[:-9000])
    with pytest.raises(rl.InputError, match=r"a\.json, line 900: not JSON"):
        lab.import_log(tmp_path / "a.json")
    (tmp_path / "a.json").write_text(text, encoding="utf-8-sig")
    assert lab.import_log(tmp_path / "a.json").calls == 900


def test_file_over_the_limit_is_refused_before_it_is_read(lab, tmp_path):
    with (tmp_path / "a.jsonl").open("wb") as file:
        file.truncate(2**32 + 1)
    with pytest.raises(rl.InputError, match="over the limit of 4 GB"):
        lab.import_log(tmp_path / "a.jsonl")


@pytest.mark.parametrize("convert_path", [Path, str])
def test_iterable_of_paths_is_imported_as_files(lab, convert_path):
    paths = [DIRECTORY / "otel_pydantic_ai.json", DIRECTORY / "otel_vercel.json"]
    assert lab.import_log(map(convert_path, paths)).calls == 4


@pytest.mark.parametrize("name", ["phoenix_spans.jsonl", "phoenix_frame.jsonl"])
def test_spans_are_not_loaded_as_tools(lab, name):
    with pytest.raises(rl.InputError, match=r"line 1.*is a span of a trace.*import_log"):
        lab.load(DIRECTORY / name)
