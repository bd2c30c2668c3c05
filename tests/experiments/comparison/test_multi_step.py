"""Multi-step runs on mock results. A fake server replays the steps that each query lists."""

import pytest

import reachlab as rl
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_http_error,
    build_tool_call,
    get_query,
)

RESULTS = {"find": "ACME", "price": 31.5, "wipe": "done"}


def replay_query_steps(body):
    steps = get_query(body).split()[sum(message["role"] == "tool" for message in body["messages"]) :]
    if not steps:
        return build_answer(body["messages"][-1]["content"])
    name, _, text = steps[0].partition(":")
    return build_tool_call(name, {"text": text} if text else {})


@pytest.fixture
def executed_texts(lab):
    executed = []

    def record_call(text: str):
        executed.append(text)
        return f"real {text}"

    for name in RESULTS:
        lab.tool(record_call, name=name, read_only=True)
    return executed


def test_runs_are_scored_by_calls_without_executing_tools(lab, executed_texts, tmp_path):
    outcomes = {
        "find:a price:a": "correct",
        "find price:b find:b nope price:c": "correct",
        "price:a find:a": "wrong_order",
        "find:a price": "missing_call",
        "find:a wipe price:a": "forbidden_call",
        "find:a price:a price:b price:c price:d price:e": "unfinished",
    }
    task = {"expected": "find;price", "ordered": "yes", "forbidden": "wipe"}
    tasks = [task | {"query": steps} for steps in outcomes] + [
        {"query": "price:z find:z", "expected": "find;price"}
    ]
    path = rl.write_cases(rl.read_cases(tasks), tmp_path / "tasks.csv")
    with FakeOpenAIServer(replay_query_steps) as server:
        result = lab.compare(path, model=server.create_model(), results=RESULTS, max_steps=6)
        request_count = server.request_count
        assert (
            lab.compare(path, model=server.create_model(), results=RESULTS, max_steps=6)
            .trials["cached"]
            .all()
        )
        assert server.request_count == request_count
        assert (
            not lab.compare(path, model=server.create_model(), results=RESULTS | {"price": 1})
            .trials["cached"]
            .any()
        )
    assert result.trials["outcome"].tolist() == [*outcomes.values(), "correct"]
    assert result.trials["text"][0] == "31.5"
    assert any("text: this is required" in str(body["messages"]) for body in server.requests)
    assert "forbidden call" in repr(result)
    assert "wrong order" in result._repr_html_()
    assert executed_texts == []


def test_case_mock_results_take_precedence_over_recorded_results(lab, executed_texts):
    lab.call("find", {"text": "a"})
    lab.call("find", {"text": "b"})
    lab.variant("renamed", {"price": {"name": "cost"}})
    mock_results = [{"tool": "find", "arguments": {"text": "a"}, "result": "canned"}]
    tasks = [{"query": f"find:{text}", "expected": "find", "canned": mock_results} for text in "abc"]
    with FakeOpenAIServer(replay_query_steps) as server:
        result = lab.compare(tasks, model=server.create_model(), results="recorded")
    assert (
        result.trials["text"].tolist()
        == ["canned", "real b", "Error: nothing was found for these arguments."] * 2
    )
    assert executed_texts == ["a", "b"]


def test_missing_mock_result_or_invalid_api_key_fails_immediately(lab, executed_texts):
    tasks = [{"query": f"find:{index}", "expected": "find"} for index in range(9)]
    with FakeOpenAIServer(build_http_error(401)) as server:
        with pytest.raises(rl.InputError, match="no result for 'find'"):
            lab.compare(tasks, model=server.create_model(), whole_runs=True)
        with pytest.raises(rl.ModelError):
            lab.compare(tasks, model=server.create_model(), results=RESULTS)
    assert server.request_count == 1
