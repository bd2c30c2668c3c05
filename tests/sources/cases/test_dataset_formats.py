"""Datasets from DeepEval, OpenAI fine-tuning, xLAM and RestBench."""

import json

import pandas as pd
import pytest
from pydantic import BaseModel

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call, get_tool_descriptions

QUERY = "Where is parcel 7?"
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "track", "description": "Find it.", "parameters": SCHEMA}}]
USER = {"role": "user", "content": QUERY}
FUNCTION_CALL = {"name": "track", "arguments": '{"number": 7}'}
CALL = {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": FUNCTION_CALL}]}
RESULT = {"role": "tool", "tool_call_id": "c1", "content": "Bergen"}
XLAM_TOOL = {"name": "track", "description": "Find it.", "parameters": {"number": {"type": "int"}}}
GOLDEN = {"input": QUERY, "expected_output": "Bergen", "tools_called": [{"name": "other"}], "name": "first"}
RECORDS = {
    "deepeval": GOLDEN | {"expected_tools": [{"name": "track", "input_parameters": {"number": 7}}]},
    "deepeval aliases": {
        "input": QUERY,
        "expectedTools": [{"name": "track", "inputParameters": {"number": 7}}],
    },
    "fine-tuning": {"messages": [USER, CALL], "tools": TOOLS, "parallel_tool_calls": False},
    "fine-tuning with functions": {
        "messages": [USER, {"role": "assistant", "function_call": FUNCTION_CALL}],
        "functions": [TOOLS[0]["function"]],
    },
    "preference": {
        "input": {"messages": [USER], "tools": TOOLS},
        "preferred_output": [CALL],
        "non_preferred_output": [{"role": "assistant", "content": "No idea."}],
    },
    "xlam": {
        "id": 0,
        "query": QUERY,
        "answers": json.dumps([{"name": "track", "arguments": {"number": 7}}]),
        "tools": json.dumps([XLAM_TOOL]),
    },
}


@pytest.mark.parametrize("container", ["list", "frame", "a.json", "a.jsonl", "a.csv"])
@pytest.mark.parametrize("dataset_format", RECORDS)
def test_each_format_gives_the_same_case(tmp_path, dataset_format, container):
    record, source = RECORDS[dataset_format], tmp_path / container
    if container in ("list", "frame"):
        source = [record] if container == "list" else pd.DataFrame([record])
    elif container == "a.csv":
        cells = {name: cell if isinstance(cell, str) else json.dumps(cell) for name, cell in record.items()}
        pd.DataFrame([cells]).rename(columns={"answers": " Answers"}).to_csv(source, index=False)
    else:
        source.write_text(json.dumps(record))
    (case,) = rl.read_cases(source)
    assert (case.conversation, case.expected, case.arguments) == ([USER], ("track",), ({"number": 7},))
    if "deepeval" not in dataset_format:
        assert case.tools[0].input_schema["properties"] == SCHEMA["properties"]


def test_golden_object_without_arguments_or_tools():
    class Golden(BaseModel):
        input: str
        expected_tools: list[dict]

    goldens = [Golden(input=QUERY, expected_tools=[{"name": "track"}]), Golden(input="Hi", expected_tools=[])]
    assert [(case.expected, case.arguments) for case in rl.read_cases(goldens)] == [
        (("track",), ()),
        ((), ()),
    ]


def test_fine_tuning_conversation_gives_a_case_for_each_tool_selection():
    answer, thanks = {"role": "assistant", "content": "In Bergen."}, {"role": "user", "content": "Thanks"}
    messages = [USER, CALL, RESULT, answer, thanks, answer, USER, CALL | {"weight": 0}]
    with pytest.warns(UserWarning, match="no case was made from 2 replies"):
        first, second = rl.read_cases([{"messages": messages, "tools": TOOLS}])
    assert [(case.query, case.expected) for case in (first, second)] == [(QUERY, ("track",)), ("Thanks", ())]
    assert first.group == second.group is not None
    assert len(second.messages) == 5


def test_xlam_python_types_become_json_schema():
    parameters = {
        "type": {"description": "Kinds.", "type": "List[Union[int, float]]"},
        "unit": {"type": "str, optional"},
        "limit": {"type": "int", "default": 5},
        "key": {"type": "Callable[[float], float]"},
    }
    (case,) = rl.read_cases(
        [{"query": "Hi", "answers": [], "tools": [XLAM_TOOL | {"parameters": parameters}]}]
    )
    items = {"anyOf": [{"type": "integer"}, {"type": "number"}]}
    assert case.expected == ()
    assert case.tools[0].input_schema == {
        "type": "object",
        "properties": {
            "type": {"description": "Kinds.", "type": "array", "items": items},
            "unit": {"type": "string"},
            "limit": {"type": "integer", "default": 5},
            "key": {},
        },
        "required": ["type", "key"],
    }


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "parts": [{"text": QUERY}]},
        {"role": "user", "content": [{"type": "text", "content": QUERY}]},
        {"role": "user", "content": [{"type": "input_text", "text": QUERY}]},
        {"type": "human", "content": QUERY},
    ],
)
def test_messages_of_other_formats_keep_the_query(message):
    (case,) = rl.read_cases([{"messages": [message], "expected": "track"}])
    assert case.conversation == [USER]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"input": QUERY, "expected_tools": [{"description": "x"}]}, "an expected call has no 'name'"),
        ({"input": QUERY, "expected_tools": None}, "'expected' is empty"),
        ({"messages": [USER], "tools": TOOLS}, "a case needs 'expected', or an assistant message"),
        ({"query": QUERY, "tools": TOOLS}, "'tools' has tool definitions, but there is no 'expected'"),
        ({"query": QUERY, "answers": '[{"name": "tr'}, "'answers' is incomplete JSON"),
        ({"query": QUERY, "answers": ["Bergen"]}, "'answers' should be a list of"),
        ({"query": QUERY, "solution": "42"}, "'solution' should be a list of operations"),
        ({"messages": [{"role": "user", "content": [{"type": "x"}]}], "expected": "a"}, ".*unknown type"),
    ],
)
def test_unknown_shape_is_an_error_with_its_line(tmp_path, record, message):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(RECORDS['xlam'])}\n{json.dumps(record)}")
    with pytest.raises(rl.InputError, match=f"a.jsonl, line 2: {message}"):
        rl.read_cases(tmp_path / "a.jsonl")


def test_restbench_operations_are_named_like_its_tools():
    solutions = [[" GET /search/person", "GET /person/{person_id}/images "]] * 2 + [
        ["GET /person/{id}/images"]
    ]
    first, _, last = rl.read_cases([{"query": "Who?", "solution": solution} for solution in solutions])
    assert (first.expected, first.ordered) == (("GET_search_person", "GET_person_person_id_images"), True)
    assert last.expected == ("GET_person_person_id_images",)


@pytest.mark.filterwarnings("error::UserWarning")
def test_restbench_compares_its_two_wordings(lab, shared_directory):
    directory = shared_directory / "data/restbench-tmdb"
    tools = {tool.name: tool for tool in lab.load(directory / "TMDB_Initial.json")}
    assert tools["GET_movie_movie_id_keywords"].input_schema["required"] == ["movie_id"]
    with FakeOpenAIServer(build_tool_call("GET_search_person", query="x")) as server:
        comparison = lab.compare(
            directory / "tmdb.json",
            variants=[directory / "TMDB_DRAFT.json"],
            model=server.create_model(),
            scorer="first_call",
        )
    descriptions = {
        get_tool_descriptions(body)["GET_tv_popular"][:16] for body in server.requests if "tools" in body
    }
    assert descriptions == {"Get a list of th", "The API provides"}
    solutions = [row["solution"] for row in json.loads((directory / "tmdb.json").read_text())]
    correct_count = sum(solution[0].strip() == "GET /search/person" for solution in solutions)
    assert comparison.trials.groupby("variant")["correct"].mean().tolist() == [correct_count / 100] * 2
