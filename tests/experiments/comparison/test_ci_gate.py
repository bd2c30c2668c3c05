"""The CI gate's exit status and message. A fake server replaces the model."""

import json
from pathlib import Path

import pytest

from reachlab.cli.main import main
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_completion,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

SCHEMA = {"type": "object", "properties": {"unit": {"enum": ["km", "mi"]}}}
FILTERED = build_completion({"content": ""}, "content_filter")


def respond_with_errors(body):
    """The description of `route` maps each failure mode to the indexes of the requests that have it."""
    name, index = get_query(body).split()[1:]
    if name not in get_tool_descriptions(body):
        return build_answer("No.")
    failure_modes = json.loads(get_tool_descriptions(body).get("route") or "{}")
    active_modes = {failure_mode for failure_mode, indexes in failure_modes.items() if int(index) in indexes}
    if "filtered" in active_modes:
        return FILTERED
    if "tool" in active_modes or f"tool on {body['model']}" in active_modes:
        return build_tool_call("other")
    return build_tool_call(name, unit="mi" if "argument" in active_modes else "km")


@pytest.fixture
def run_gate(tmp_path, monkeypatch, capsys):
    """Compare two copies of the tools, and return the exit status and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_compare_command(
        baseline_errors,
        variant_errors,
        options="--fail-on-regression",
        *,
        case_count=100,
        extra_cases=(),
        removed=(),
    ):
        for path, failure_modes, removed_names in (
            ("old.json", baseline_errors, ()),
            ("new.json", variant_errors, removed),
        ):
            description = json.dumps(
                {failure_mode: list(indexes) for failure_mode, indexes in failure_modes.items()}
            )
            tools = [
                {"name": name, "description": description * (name == "route"), "inputSchema": SCHEMA}
                for name in ("route", "other", "rare", "unused")
                if name not in removed_names
            ]
            Path(path).write_text(json.dumps(tools))
        cases = [
            {"query": f"Confidential route {index}", "expected": "route", "arguments": {"unit": "km"}}
            for index in range(case_count)
        ]
        Path("cases.json").write_text(json.dumps([*cases, *extra_cases]))
        command = f"compare cases.json --tools old.json --wording new.json --model openai:m {options}"
        status, message = main(command.split()), capsys.readouterr().err
        assert "Confidential" not in message
        return status, message

    with FakeOpenAIServer(respond_with_errors) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield run_compare_command


@pytest.mark.parametrize(
    ("baseline_errors", "variant_errors", "case_count", "reason"),
    [
        ({}, {"tool": range(5)}, 10, "drops 50.0 points in tool selection"),
        ({}, {"tool": range(4)}, 100, "drops 4.0 points in tool selection"),
        ({}, {"tool": range(30)}, 40, "is worse than base"),
        ({}, {"argument": range(10)}, 10, "drops 100.0 points in argument accuracy"),
        ({}, {"argument": range(4)}, 100, "drops 4.0 points in argument accuracy"),
        ({"tool": range(5)}, {"argument": range(5, 8)}, 20, "drops 20.0 points in argument accuracy"),
        ({"tool": range(5)}, {"argument": range(5), "tool": range(5, 10)}, 20, "in argument accuracy"),
        ({}, {"tool": range(2), "filtered": range(2, 4)}, 100, "2 missing trials counted against it"),
        ({}, {"filtered": range(2)}, 20, "could not be evaluated"),
    ],
)
def test_regression_fails_with_its_reason(run_gate, baseline_errors, variant_errors, case_count, reason):
    status, message = run_gate(baseline_errors, variant_errors, case_count=case_count)
    assert status == 1 and reason in message


@pytest.mark.parametrize(
    ("baseline_errors", "variant_errors"),
    [
        ({}, {}),
        ({"tool": range(30), "argument": range(60), "filtered": range(90, 94)},) * 2,
        ({}, {"tool": range(3)}),
        ({}, {"argument": range(3)}),
        ({"tool": range(20)}, {"argument": range(20)}),
    ],
    ids=["unchanged", "unchanged_with_errors", "three_points", "three_argument_points", "only_fixes"],
)
def test_edit_without_regression_passes(run_gate, baseline_errors, variant_errors):
    assert run_gate(baseline_errors, variant_errors)[0] == 0


@pytest.mark.filterwarnings("ignore:new.json lacks")
def test_removed_tool_fails_only_if_a_case_expects_it(run_gate):
    rare_cases = [{"query": "Confidential rare 0", "expected": "rare"}]
    status, message = run_gate({}, {}, extra_cases=rare_cases, removed=["rare", "unused"])
    assert status == 1 and "new.json removes rare, expected by 1 case." in message
    assert run_gate({}, {}, extra_cases=rare_cases, removed=["unused"])[0] == 0


@pytest.mark.parametrize(
    ("flag", "expected"), [("--fail-on-regression", 1), ("--fail-under 0.5", 1), ("", 0)]
)
def test_exhausted_budget_fails_either_gate(run_gate, flag, expected):
    status, message = run_gate({}, {"harmless": []}, f"{flag} --max-trials 20")
    assert status == expected
    assert ("the budget stopped it after 10 of 100 cases" in message) == bool(expected)


def test_early_stop_fails_if_interval_is_below_minimum(run_gate):
    baseline_errors, variant_errors = {"tool": range(400)}, {"tool": range(0, 400, 10)}
    assert (
        run_gate(
            baseline_errors,
            variant_errors,
            "--stop-early --fail-on-regression --fail-under 0.5",
            case_count=400,
        )[0]
        == 0
    )
    status, message = run_gate(baseline_errors, {}, "--stop-early --fail-under 0.99", case_count=400)
    assert status == 1 and "Remove --stop-early" in message


def test_regression_on_one_of_two_models_fails(run_gate):
    status, message = run_gate({}, {"tool on n": [0]}, "--fail-on-regression --model openai:n", case_count=10)
    assert status == 1 and "n drops 10.0 points" in message and "m drops" not in message


def test_missing_trials_count_against_minimum_accuracy(run_gate):
    assert run_gate({}, {"filtered": range(3)}, "--fail-under 0.97")[0] == 0
    status, message = run_gate({}, {"filtered": range(3)}, "--fail-under 0.98")
    assert status == 1 and "3 missing trials counted as incorrect" in message


def test_argument_regression_in_whole_runs_fails(tmp_path, monkeypatch, capsys):
    def run_task(body):
        if body["messages"][-1]["role"] == "tool":
            return build_answer("Done.")
        return build_tool_call("route", unit=get_tool_descriptions(body)["route"])

    monkeypatch.chdir(tmp_path)
    for unit in ("km", "mi"):
        Path(f"{unit}.json").write_text(
            json.dumps([{"name": "route", "description": unit, "schema": SCHEMA}])
        )
    task = {"query": "How far?", "expected": "route", "arguments": {"unit": "km"}, "canned": {"route": 5}}
    Path("tasks.json").write_text(json.dumps([task]))
    command = (
        "compare tasks.json --tools km.json --model openai:m --whole-runs --fail-on-regression --wording"
    )
    with FakeOpenAIServer(run_task) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert [main([*command.split(), path]) for path in ("km.json", "mi.json")] == [0, 1]
    assert "100.0 points in argument accuracy" in capsys.readouterr().err
