"""Added, removed, merged and split tools, and renamed parameters: what is sent, and how it is scored."""

import json
from pathlib import Path

import pytest

import reachlab as rl
from reachlab.cli.main import main
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)
from tests.support.star_tools import MERGE, SET_STAR, TOOLS, build_definition

SPLIT = {
    "add_tools": [
        build_definition("create_issue", title="string"),
        build_definition("update_issue", title="string", number="integer"),
    ],
    "remove_tools": ["issue_write"],
    "label_map": {"issue_write": ["create_issue", "update_issue"]},
}


@pytest.fixture(autouse=True)
def _load_tools(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lab.load(TOOLS)


def call_first_shown_tool(body):
    """Reply to a query that is a JSON object of arguments by tool, with the first tool that is shown."""
    calls, shown_names = json.loads(get_query(body)), get_tool_descriptions(body)
    name = next((name for name in calls if name in shown_names), None)
    return build_tool_call(name, calls[name]) if name else build_answer("No.")


def build_case(expected, arguments=None, **calls):
    return {"query": json.dumps(calls), "expected": expected} | (
        {"arguments": arguments} if arguments else {}
    )


def compare_variant(lab, cases, variant, **options):
    """Return the comparison, and the outcome and argument score of each case under `variant`."""
    with FakeOpenAIServer(call_first_shown_tool) as server:
        comparison = lab.compare(cases, [variant], server.create_model(), orders=1, **options)
    trials = sorted(
        (trial for trial in comparison.scored_trials if trial.variant != "base"),
        key=lambda trial: trial.case_index,
    )
    return comparison, [(trial.outcome, trial.has_correct_arguments) for trial in trials]


def test_merge_is_sent_and_scored_with_mapped_labels(lab):
    lab.variant("merged", **MERGE)
    cases = [
        build_case("star", {"repo": "a"}, star={"repo": "a"}, set_star={"repo": "a", "starred": True}),
        build_case("unstar", {"repo": "a"}, unstar={"repo": "a"}, set_star={"repo": "b"}),
        build_case("unstar", unstar={}, issue_write={}),
        build_case("issue_write", set_star={}, issue_write={}),
    ]
    comparison, scores = compare_variant(lab, cases, "merged")
    assert scores == [("correct", True), ("correct", False), ("wrong_tool", None), ("wrong_tool", None)]
    assert comparison.summary["accuracy"].tolist() == [1, 0.5]
    request = lab.request("Hello", "merged", rl.Model("openai:m", api="chat"))
    assert list(get_tool_descriptions(request)) == ["issue_write", "set_star"]
    reopened = lab.get_comparison(lab.list_comparisons()["id"].iloc[0])
    assert reopened.plan.get_case(1, 0).expected == ("set_star",)


def test_label_map_can_expect_the_argument_that_selects_the_old_behavior(lab):
    label_map = {
        name: {"tool": "set_star", "arguments": {"starred": name == "star"}} for name in ("star", "unstar")
    }
    lab.variant("merged", **MERGE | {"label_map": label_map})
    cases = [build_case(name, **{name: {}, "set_star": {"starred": True}}) for name in ("star", "unstar")]
    assert compare_variant(lab, cases, "merged")[1] == [("correct", True), ("correct", False)]


def test_split_accepts_any_target_and_scores_the_arguments_that_it_has(lab):
    lab.variant("split", **SPLIT)
    expected = {"method": "update", "title": "A", "number": 3}
    cases = [
        build_case("issue_write", expected, create_issue={"title": "A"}),
        build_case("issue_write", expected, update_issue={"title": "A", "number": 3}),
        build_case("issue_write", expected, update_issue={"title": "A", "number": 4}),
        build_case("issue_write", expected, star={}),
    ]
    with pytest.warns(UserWarning, match=r"no parameter for issue_write\.method, so it is not scored"):
        scores = compare_variant(lab, cases, "split")[1]
    assert scores == [("correct", True), ("correct", True), ("correct", False), ("wrong_tool", None)]


def test_each_alternative_is_mapped_and_none_is_kept(lab):
    lab.variant("merged", **MERGE)
    cases = [
        build_case("star|issue_write", set_star={}),
        build_case("star|issue_write", issue_write={}),
        build_case("star|none", unstar={}),
    ]
    assert [outcome for outcome, _ in compare_variant(lab, cases, "merged")[1]] == ["correct"] * 3


def test_label_map_accepts_the_name_that_an_override_shows(lab):
    overrides = {"star": {"name": "set_star"}}
    lab.variant("merged", overrides, remove_tools="unstar", label_map={"unstar": "set_star"})
    assert compare_variant(lab, [build_case("unstar", set_star={})], "merged")[1] == [("correct", None)]


def test_case_with_its_own_tools_gains_only_the_tools_that_replace_them(lab):
    lab.variant("merged", **MERGE)
    cases = [
        build_case("star", set_star={}) | {"tools": TOOLS[:1]},
        build_case("issue_write", set_star={}, issue_write={}) | {"tools": TOOLS[2:]},
    ]
    assert compare_variant(lab, cases, "merged")[1] == [("correct", None)] * 2


@pytest.mark.parametrize(
    "override",
    [
        {"rename_parameters": {"repo": "repository"}},
        {"input_schema": {"repository": "string"}},
        {
            "input_schema": {"owner": "string", "repository": "string"},
            "rename_parameters": {"repo": "repository"},
        },
    ],
)
def test_expected_arguments_follow_a_renamed_parameter(lab, override):
    lab.variant("renamed", {"star": override})
    cases = [
        build_case("star", {"repo": "a"}, star={"repository": "a"}),
        build_case("star", {"repo": "a"}, star={"repo": "a"}),
    ]
    comparison, scores = compare_variant(lab, cases, "renamed")
    assert scores == [("correct", True), ("correct", False)]
    comparison.to_html("report.html")
    assert "name of parameter repo" in Path("report.html").read_text()


def test_rename_reaches_required_lists_references_and_array_items(lab):
    stop = {"type": "object", "properties": {"zip": {"type": "string"}, "city": {}}, "required": ["zip"]}
    schema = {
        "type": "object",
        "properties": {
            "a": {"type": "integer"},
            "b": {"type": "string"},
            "stops": {"type": "array", "items": {"$ref": "#/$defs/Stop"}},
            "home": {"$ref": "#/$defs/Stop"},
        },
        "anyOf": [{"required": ["a"]}, {"required": ["stops"]}],
        "$defs": {"Stop": stop},
    }
    lab.load([{"name": "route", "inputSchema": schema}])
    renames = {"a": "b", "b": "a", "stops": "legs", "stops.zip": "postcode"}
    lab.variant("renamed", {"route": {"rename_parameters": renames}})
    shown = json.loads(lab.export("renamed", format="mcp").text)["tools"][-1]["inputSchema"]
    assert list(shown["properties"]) == ["b", "a", "legs", "home"]
    assert shown["anyOf"] == [{"required": ["b"]}, {"required": ["legs"]}]
    assert shown["properties"]["legs"]["items"]["required"] == ["postcode"]
    assert shown["$defs"] == {"Stop": stop}
    case = build_case(
        "route",
        {"a": 1, "b": "x", "stops": [{"$any": [{"zip": "1"}]}], "home": {"zip": "2"}},
        route={"b": 1, "a": "x", "legs": [{"postcode": "1"}], "home": {"zip": "2"}},
    )
    assert compare_variant(lab, [case], "renamed")[1] == [("correct", True)]


def test_multi_step_run_uses_results_of_replaced_tools(lab):
    def call_then_answer(body):
        is_done = body["messages"][-1]["role"] == "tool"
        return build_answer("Done.") if is_done else call_first_shown_tool(body)

    lab.variant("merged", **MERGE)
    case = build_case("star", star={"repo": "a"}, set_star={"repo": "a"}) | {"forbidden": ["unstar"]}
    with FakeOpenAIServer(call_then_answer) as server:
        comparison = lab.compare([case], ["merged"], server.create_model(), results={"star": "Starred."})
    assert comparison.summary["accuracy"].tolist() == [1, 1]
    messages = [body["messages"][-1] for body in server.requests]
    assert [message["content"] for message in messages if message["role"] == "tool"] == ["Starred."] * 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label_map": {"stra": "set_star"}}, "label_map: no tool is named 'stra'. Did you mean 'star'"),
        ({"label_map": {"star": "set_stra"}}, "label_map entry 'star': no tool is named 'set_stra'"),
        ({"label_map": {"star": "set_star|x"}}, "label_map entry 'star': no tool is named 'x'"),
        (
            {"label_map": {"star": "unstar"}},
            "label_map entry 'star': it maps to 'unstar', which is in remove",
        ),
        ({"label_map": {"star": []}}, "label_map: 'star'.*expected a tool's name"),
        ({"label_map": {"star": None}}, "label_map: 'star'.*expected a tool's name"),
        ({"label_map": {"star": {"name": "set_star"}}}, "label_map: 'star'"),
        ({"label_map": ["star"]}, "label_map: expected a mapping"),
        ({"label_map": "star=set_star"}, "label_map must be a mapping"),
        (
            {"label_map": {"star": {"tool": "set_star", "arguments": {"stared": True}}}},
            "label_map entry 'star', arguments: .*Did you mean 'starred'",
        ),
        (
            {"label_map": {"star": {"tool": "set_star", "rename_parameters": {"repo": "name"}}}},
            "label_map entry 'star', rename_parameters: 'repo' is renamed to 'name', which is not",
        ),
        ({"remove_tools": ["stra"], "label_map": {}}, "remove_tools: no tool is named 'stra'"),
        ({"add_tools": [SET_STAR, TOOLS[2]]}, "add_tools: 'issue_write' is already registered"),
        ({"add_tools": [SET_STAR, SET_STAR]}, "add_tools.*two tools are named 'set_star'"),
        ({"add_tools": [{"name": "set_star", "inputSchema": {"$ref": "#/x"}}]}, "add_tools.*not JSON Schema"),
        ({"tools": {"star": "New."}}, "'star' is in remove_tools"),
        ({"tools": {"issue_write": {"rename_parameters": {"titel": "a"}}}}, "Did you mean 'title'"),
        ({"tools": {"issue_write": {"rename_parameters": {"title": "method"}}}}, "both be named 'method'"),
    ],
)
def test_invalid_variant_is_reported_before_any_request(lab, fields, message):
    with pytest.raises(rl.InputError, match=f"'merged'.*{message}"):
        lab.variant("merged", **MERGE | fields)
    assert list(lab.variants()) == ["base"]
    with FakeOpenAIServer(call_first_shown_tool) as server, pytest.raises(rl.InputError, match=message):
        variant = lab.variant("merged", **MERGE | fields, check=False)
        lab.compare([build_case("star")], [variant], server.create_model())
    assert not server.requests


@pytest.mark.filterwarnings("ignore:.*its tool set differs")
@pytest.mark.parametrize(
    ("options", "status"),
    [("", 1), ("--label-map star=set_star", 1), ("--label-map star=set_star,unstar=set_star", 0)],
)
def test_gate_fails_on_a_removed_tool_unless_it_is_mapped(monkeypatch, capsys, options, status):
    Path("old.json").write_text(json.dumps(TOOLS))
    Path("new.json").write_text(json.dumps([SET_STAR, TOOLS[2]]))
    cases = [build_case(name, **{name: {}, "set_star": {}}) for name in ("star", "unstar")]
    Path("cases.json").write_text(json.dumps(cases))
    with FakeOpenAIServer(call_first_shown_tool) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        command = (
            "compare cases.json --tools old.json --wording new.json --model openai:m --fail-on-regression"
        )
        assert main(f"{command} {options}".split()) == status
    assert ("unstar, expected by" in capsys.readouterr().err) == bool(status)


def test_confirmation_hides_relabeled_cases(lab):
    lab.variant("merged", **MERGE)
    cases = [build_case("star", set_star={"repo": f"secret {index}"}) for index in range(40)]
    with FakeOpenAIServer(call_first_shown_tool) as server:
        confirmation = lab.confirm(cases, "merged", server.create_model(), orders=1)
    assert confirmation.summary["accuracy"].tolist() == [0, 1]
    assert confirmation.plan.get_case(1, 0) == rl.Case(
        query="(held out)", expected=("set_star",), arguments=(None,)
    )
