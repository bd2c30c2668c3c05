"""Saving, listing and reopening comparisons. A fake server replaces the model."""

import json
import sqlite3
import subprocess
import sys
import zlib
from contextlib import closing

import pandas as pd
import pytest

import reachlab as rl
from reachlab.cli.main import main
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_http_error, build_tool_call
from tests.support.repositories import commit_files, select_by_keyword

TOOLS = [{"name": "air", "description": "Weather."}, {"name": "sea", "description": "Get the tide."}]
PRECISE = {"precise": {"air": "Get the wind."}}
CASES = [
    {"query": f"{keyword} confidential {index}", "expected": name}
    for index in range(20)
    for keyword, name in (("wind", "air"), ("tide", "sea"))
]


@pytest.fixture
def server():
    with FakeOpenAIServer(select_by_keyword) as server:
        yield server


@pytest.fixture
def model(lab, server):
    lab.load(TOOLS)
    return server.create_model(prices=(2, 8))


def query_lab(lab, sql, values=()):
    with closing(sqlite3.connect(lab.folder / "lab.sqlite", isolation_level=None)) as connection:
        return connection.execute(sql, values).fetchall()


def read_parts(lab):
    return {
        key: zlib.decompress(content) for key, content in query_lab(lab, "SELECT * FROM comparison_parts")
    }


def assert_same_comparison(reopened, original):
    assert (reopened.id, reopened.verdict, repr(reopened)) == (original.id, original.verdict, repr(original))
    for name in ("summary", "trials", "changes", "tools", "orders", "failures", "suspect_labels"):
        pd.testing.assert_frame_equal(getattr(reopened, name), getattr(original, name))
    assert reopened.scored_trials == [
        trial._replace(calls=list(trial.calls)) for trial in original.scored_trials
    ]
    assert list(reopened.cases) == list(original.cases)
    assert reopened.to_markdown() == original.to_markdown()


def score_by_name(case, calls):
    return [call.name for call in calls] == list(case.expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"repeats": 7, "margin": 0.05},
        {"max_trials": 30},
        {"scorer": score_by_name},
        {"scorer": lambda case, calls: not calls},
        {"results": {"air": "calm", "sea": "high"}, "max_steps": 2},
    ],
    ids=["default", "margin", "budget", "function", "lambda", "multi_step"],
)
def test_reopened_comparison_equals_original(lab, model, server, reopen_lab, options):
    original = lab.compare(CASES, PRECISE, model, **options)
    request_count = len(server.requests)
    assert_same_comparison(reopen_lab().get_comparison(original.id), original)
    assert len(server.requests) == request_count


def test_failed_trials_and_unusual_arguments_are_preserved(lab, reopen_lab):
    tools = [{"name": "air", "inputSchema": {"type": "object", "properties": {"n": {"maximum": 10**30}}}}]
    cases = [
        {
            "query": f"wind {index}",
            "expected": "air",
            "arguments": {"n": 10**25},
            "tools": tools,
            "group": "g",
        }
        for index in range(3)
    ]
    replies = build_tool_call("air", n=1), build_http_error(400), build_answer("雨")
    with FakeOpenAIServer(*replies) as server:
        original = lab.compare(cases, model=server.create_model())
    assert set(original.trials["outcome"]) == {"correct", "provider_error", "no_call"}
    assert_same_comparison(reopen_lab().get_comparison(), original)


def test_variant_that_changes_the_tool_set_is_preserved(lab, model, reopen_lab):
    added = [{"name": "outdoors", "description": "Get the wind or the tide."}]
    lab.variant(
        "merged",
        add_tools=added,
        remove_tools=["air", "sea"],
        label_map={"air": "outdoors", "sea": "outdoors"},
    )
    original = lab.compare(CASES, "merged", model)
    reopened = reopen_lab().get_comparison()
    assert reopened.summary["accuracy"].tolist() == [0.5, 1]
    assert reopened.plan.variants == original.plan.variants
    assert_same_comparison(reopened, original)


def test_refresh_does_not_change_a_saved_verdict(lab, model, server):
    original = lab.compare(CASES, PRECISE, model)
    server.replies = [build_answer("No.")]
    assert lab.compare(CASES, PRECISE, model, refresh=True).summary["accuracy"].tolist() == [0, 0]
    lab.prune("0s")
    assert original.verdict.startswith("precise beats base")
    assert_same_comparison(lab.get_comparison(original.id), original)


def test_reopening_and_listing_record_nothing(lab, model):
    lab.compare(CASES, PRECISE, model)
    tables = ("looks", "exposures", "confirmations", "comparisons")
    before = [query_lab(lab, f"SELECT * FROM {table}") for table in tables]
    assert "precise beats base" in repr(lab.get_comparison()) + repr(lab.list_comparisons())
    assert [query_lab(lab, f"SELECT * FROM {table}") for table in tables] == before
    assert [len(rows) for rows in before] == [1, 0, 0, 1]


def test_reopened_comparison_follows_the_holdout_rules(lab, model, reopen_lab):
    lab.compare(CASES, PRECISE, model)
    working_queries = {case.query for case in lab.study(CASES, model).working}
    reopened = reopen_lab().get_comparison()
    page = reopened.show_details()._repr_html_()
    shown_queries = {case["query"] for case in CASES if f"{case['query']}<" in page}
    assert shown_queries and shown_queries <= working_queries
    assert len(reopened.trials) == 80
    lab.variant("later", {"air": "The wind."})
    with pytest.raises(rl.InputError, match="exposed before this variant was written"):
        lab.confirm(CASES, "later", model)


@pytest.mark.parametrize("has_case_tools", [False, True])
def test_confirmation_stays_concealed(lab, server, reopen_lab, tmp_path, has_case_tools):
    if not has_case_tools:
        lab.load(TOOLS)
    cases = [case | {"tools": TOOLS} for case in CASES] if has_case_tools else CASES
    lab.variant("precise", PRECISE["precise"])
    original = lab.confirm(cases, "precise", server.create_model())
    reopened = reopen_lab().get_comparison(original.id)
    assert reopened.verdict.startswith("On the held-out cases (confirmation 1)")
    assert_same_comparison(reopened, original)
    reopened.to_html(tmp_path / "report.html")
    assert "confidential" not in (tmp_path / "report.html").read_text()
    assert b"confidential" not in b"".join(read_parts(lab).values())
    assert query_lab(lab, "SELECT * FROM exposures") == []
    assert lab.study(cases, server.create_model()).confirmation_count == 1


def test_concealed_confirmation_fails_the_gate_on_arguments(lab):
    def reply_with_unit(body):
        return build_tool_call("air", unit="mi" if "miles" in json.dumps(body["tools"]) else "km")

    lab.load([{"name": "air", "inputSchema": {"type": "object", "properties": {"unit": {"type": "string"}}}}])
    lab.variant("miles", {"air": "Get the wind in miles."})
    cases = [
        {"query": f"wind {index}", "expected": "air", "arguments": {"unit": "km"}} for index in range(20)
    ]
    with FakeOpenAIServer(reply_with_unit) as server:
        original = lab.confirm(cases, "miles", server.create_model())
    for comparison in (original, lab.get_comparison()):
        assert "km" not in json.dumps([case.arguments for case in comparison.cases])
        with pytest.raises(AssertionError, match=r"drops 100\.0 points in argument accuracy"):
            comparison.assert_no_regression()


def test_exploration_is_saved_with_its_label(lab, model, reopen_lab):
    lab.variant("precise", PRECISE["precise"])
    original = lab.explore(CASES, "precise", model=model)
    assert lab.list_comparisons()["kind"].tolist() == ["explore"]
    assert_same_comparison(reopen_lab().get_comparison(), original)


def test_rows_share_equal_parts(lab, model):
    for _ in range(2):
        lab.compare(CASES, PRECISE, model)
    parts = read_parts(lab)
    lab.compare(CASES, PRECISE, model)
    assert read_parts(lab) == parts
    lab.compare(CASES, {"other": {"air": "Air."}}, model)
    assert sum(b'"query"' in content for content in read_parts(lab).values()) == 1
    assert sum(b"Get the tide." in content for content in read_parts(lab).values()) == 1
    assert lab.list_comparisons()["id"].tolist() == [4, 3, 2, 1]


def test_no_credential_is_saved(lab):
    lab.secret("open sesame")
    executor = {"kind": "http", "url": "http://127.0.0.1/", "headers": {"X-Team": "literal-header"}}
    lab.tool(name="air", description="Say open sesame.", executor=executor)
    with FakeOpenAIServer(build_tool_call("air", text="open sesame")) as server:
        lab.compare([{"query": "wind open sesame", "expected": "air"}], model=server.create_model())
    content = b"".join(read_parts(lab).values())
    assert b"sesame" not in content and b"literal-header" not in content
    assert lab.get_comparison().trials["arguments"].tolist() == ['[{"text": "[secret]"}]']


def test_missing_and_unknown_fields_are_tolerated(lab, model):
    original = lab.compare(CASES, PRECISE, model)
    part_keys = json.loads(query_lab(lab, "SELECT part_keys FROM comparisons")[0][0])
    [table] = json.loads(read_parts(lab)[part_keys["trials"]])
    table["constants"]["unknown"] = table["constants"].pop("error")
    content = zlib.compress(json.dumps([table]).encode())
    query_lab(lab, "UPDATE comparison_parts SET content = ? WHERE key = ?", (content, part_keys["trials"]))
    assert_same_comparison(lab.get_comparison(), original)


def test_list_has_totals_commit_and_plot(lab, model, tmp_path, program):
    program("git")
    first_commit = commit_files(tmp_path, {"a.txt": "1"})
    lab.compare(CASES, PRECISE, model, margin=0.05)
    second_commit = commit_files(tmp_path, {"a.txt": "2"})
    lab.tool(name="air", description="Get the wind.")(lambda: None)
    latest = lab.compare(CASES[:30], model=model)
    frame = lab.list_comparisons()
    assert frame["git_commit"].tolist() == [second_commit, first_commit]
    assert frame[["variants", "cases", "accuracy"]].values.tolist() == [["", 30, 1], ["precise", 40, 0.5]]
    assert frame["cost_per_1k_requests"].tolist() == pytest.approx([(90 * 2 + 20 * 8) / 1000] * 2)
    assert frame["tool_set"].nunique() == frame["case_set"].nunique() == 2
    assert lab.get_comparison(frame["id"].iloc[0]).verdict == frame["verdict"].iloc[0] == latest.verdict
    by_variant = lab.list_comparisons(by_variant=True)
    assert by_variant["accuracy"].tolist() == [1, 0.5, 1]
    assert by_variant["non_inferior"].dropna().tolist() == [True]
    assert repr(by_variant).endswith("better")
    assert lab.list_comparisons(last=1)["id"].tolist() == [latest.id]
    accuracy, tokens, cost = (panel.lines[0].get_ydata().tolist() for panel in frame.plot().axes)
    assert (accuracy, tokens, cost) == ([0.5, 1], [90, 90], pytest.approx([0.34, 0.34]))


def test_plot_has_no_solid_line_between_scorers(lab, model):
    for scorer in ("selection", "selection", "first_call"):
        lab.compare(CASES, model=model, scorer=scorer)
    frame = lab.list_comparisons()
    assert frame["scorer"].tolist() == ["first_call", "selection", "selection"]
    lines = frame.plot().axes[0].lines
    assert [len(line.get_ydata()) for line in lines if line.get_linestyle() == "-"] == [2, 1]


def test_invalid_arguments_are_named(lab, model):
    assert lab.list_comparisons().empty
    with pytest.raises(rl.InputError, match="no saved comparison"):
        lab.get_comparison()
    lab.compare(CASES[:2], model=model)
    for comparison_id in (2, "first", 10**30, True):
        with pytest.raises(rl.InputError, match=r"comparison_id=.*The newest is 1"):
            lab.get_comparison(comparison_id)
    with pytest.raises(rl.InputError, match="last must be"):
        lab.list_comparisons(-1)


def test_commands_list_reopen_and_gate(lab, model, tmp_path, capsys):
    lab.compare(CASES, {"broken": {"sea": "Water."}}, model)
    lab_option, output_directory = f"--lab={lab.folder}", tmp_path / "new" / "reports"
    assert main(["list-comparisons", lab_option, "--json", f"--plot={output_directory}/history.png"]) == 0
    assert [row["variants"] for row in json.loads(capsys.readouterr().out)] == ["broken"]
    process = subprocess.run(
        [
            *(sys.executable, "-m", "reachlab", "get-comparison", "1", lab_option, "--fail-on-regression"),
            f"--junit={output_directory}/junit/tools.xml",
        ],
        capture_output=True,
        text=True,
    )
    assert (process.returncode, "is worse than base" in process.stderr) == (1, True)
    assert "<failure" in (output_directory / "junit/tools.xml").read_text()
    assert (output_directory / "history.png").read_bytes().startswith(b"\x89PNG")
