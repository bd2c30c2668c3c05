"""`failures` and `suspect_labels`, and their holdout rules."""

import pandas as pd
import pytest

import reachlab as rl
from tests.support.scripted_selection import build_scripted_cases


def test_failures_list_each_miss_with_cases_that_always_fail_first(lab, model):
    cases = [
        *build_scripted_cases(1, "air"),
        *build_scripted_cases(1, "air", "none", "air"),
        *build_scripted_cases(1, "air", "weather:Oslo"),
        *build_scripted_cases(1, "air", "error"),
    ]
    failures = lab.compare(cases, model=model).failures
    assert failures[["case", "variant", "picked", "outcome", "failure_rate"]].to_numpy().tolist() == [
        [2, "base", "weather", "wrong_tool", 1.0],
        [2, "new", "weather", "wrong_tool", 1.0],
        [1, "base", "none", "no_call", 0.5],
    ]
    assert failures["expected_description"].tolist() == ["Vague air.", "NEW air.", "Vague air."]
    assert failures["picked_description"].fillna("").tolist() == ["Vague weather.", "Vague weather.", ""]
    assert failures["reply"][0] == 'weather({"city": "Oslo"})'
    assert failures["reply"][2] == f"No tool fits: {cases[1]['query']}"
    assert failures["reasoning"][0] == f"Thinking about {cases[2]['query']}"


def test_failure_names_each_of_several_descriptions(lab, model):
    cases = build_scripted_cases(1, "rate;air", "invented", arguments=[{"city": "Oslo"}, None])
    [row] = lab.compare(cases, "base", model).failures.itertuples()
    assert row.expected_description == "air: Vague air.\nrate: Vague rate."
    assert row.expected_arguments == '[{"city": "Oslo"}, null]'
    assert (row.outcome, pd.isna(row.picked_description)) == ("invented_tool", True)


def test_search_miss_is_a_failure_without_a_reply(lab, model, monkeypatch):
    monkeypatch.setattr("reachlab.search.index.build_index", lambda tools: lambda query, top_k: tools[:1])
    comparison = lab.compare(build_scripted_cases(1, "rate"), "base", model, top_k=1)
    [row] = comparison.failures.itertuples()
    assert (row.expected, row.outcome, row.expected_description) == ("rate", "search_miss", "Vague rate.")
    assert pd.isna(row.reply) and comparison.suspect_labels.empty


def test_frames_without_failures_keep_their_columns(lab, model):
    comparison = lab.compare(build_scripted_cases(3, "air"), model=model)
    assert comparison.failures.empty and {"query", "reply", "reasoning"} <= set(comparison.failures)
    assert comparison.suspect_labels.empty and {"query", "agreement"} <= set(comparison.suspect_labels)


def test_wrong_label_outranks_frequent_confusion(lab, server):
    cases = [
        *build_scripted_cases(4, "air", "weather"),
        *build_scripted_cases(1, "air", "weather", "rate"),  # Three of four trials select `weather`.
        *build_scripted_cases(1, "weather", "rate"),
        *build_scripted_cases(1, "air", "invented"),
        *(case for name in ("air", "weather", "rate") for case in build_scripted_cases(5, name)),
    ]
    models = [server.create_model(), server.create_model("blind")]
    suspects = lab.compare(cases, model=models).suspect_labels
    assert suspects["case"].tolist() == [5, 0, 1, 2, 3, 4]
    assert suspects["agreement"].tolist() == [1, 1, 1, 1, 1, 0.75]
    assert suspects.loc[0, ["expected", "picked", "votes", "trials"]].tolist() == ["weather", "rate", 4, 4]


def test_label_is_not_suspect_without_a_majority(lab, model):
    cases = [
        *build_scripted_cases(1, "air", "weather", "air"),
        *build_scripted_cases(1, "air", "weather", "rate"),
        *build_scripted_cases(1, "air", "weather", "error"),
        *build_scripted_cases(1, "air;rate", "air"),
        *build_scripted_cases(1, "air", "air:Rome", arguments={"city": "Oslo"}),
    ]
    assert lab.compare(cases, model=model, scorer="arguments").suspect_labels.empty


def test_merged_tool_is_reported_under_its_own_label_and_votes_for_its_source(lab, model):
    lab.variant(
        "merged",
        add_tools=[{"name": "outdoors", "description": "NEW outdoors."}],
        remove_tools=["air", "weather"],
        label_map={"air": "outdoors", "weather": "outdoors"},
    )
    cases = build_scripted_cases(1, "rate", "air", "outdoors") + build_scripted_cases(1, "air", "air", "rate")
    comparison = lab.compare(cases, "merged", model)
    assert comparison.failures.loc[
        1:, ["expected_description", "picked_description"]
    ].to_numpy().tolist() == [
        ["Vague rate.", "NEW outdoors."],
        ["NEW outdoors.", "Vague rate."],
    ]
    assert comparison.confusion("merged").loc["outdoors", "rate"] == 1
    assert comparison.suspect_labels[["case", "picked", "agreement"]].to_numpy().tolist() == [[0, "air", 1]]
    confirmation = lab.confirm(build_scripted_cases(20, "air", "air", "outdoors"), "merged", model)
    assert confirmation.confusion("merged").to_dict() == {"outdoors": {"outdoors": 10}}


def export_to_invalid_path(result, directory):
    (directory / "file").touch()
    with pytest.raises(rl.InputError, match="cannot be written"):
        result.to_junit(directory / "file" / "junit.xml")


@pytest.mark.parametrize(
    ("read_result", "is_exposed"),
    [
        (lambda result, path: result.failures, True),
        (lambda result, path: result.suspect_labels, True),
        (lambda result, path: result.to_markdown(), True),
        (lambda result, path: result.to_junit(path / "junit.xml"), True),
        (lambda result, path: result.assert_no_regression(), False),
        (lambda result, path: repr(result.show_details()), False),
        (export_to_invalid_path, False),
    ],
    ids=["failures", "suspect_labels", "markdown", "junit", "assertion", "details", "invalid_path"],
)
def test_only_per_case_output_exposes_cases(lab, model, tmp_path, read_result, is_exposed):
    cases = build_scripted_cases(20, "air", "weather")
    read_result(lab.compare(cases, model=model), tmp_path)
    lab.variant("late", {"air": "Written later."})
    if is_exposed:
        with pytest.raises(rl.InputError, match="10 of 10 held-out cases were exposed"):
            lab.confirm(cases, "late", model)
    else:
        assert lab.confirm(cases, "late", model).summary["cases"].tolist() == [10, 10]


def test_details_omit_held_out_failures_and_failures_lists_all(lab, model):
    cases = build_scripted_cases(20, "air", "none", text="end")
    comparison = lab.compare(cases, model=model)
    details = comparison.show_details()
    displayed = repr(details) + details._repr_html_()
    working_queries = {case.query for case in lab.study(cases, model).working}
    assert {case["query"] for case in cases if case["query"] in displayed} == working_queries
    assert (len(working_queries), comparison.failures["case"].nunique()) == (10, 20)


def test_confirmation_reveals_no_query_reply_or_arguments(lab, model, tmp_path):
    cases = build_scripted_cases(10, "air", "none", text="private", arguments={"city": "private"})
    cases += build_scripted_cases(10, "air", "weather:private")
    confirmation = lab.confirm(cases, "new", model)
    confirmation.to_junit(tmp_path / "junit.xml")
    frames = (confirmation.failures, confirmation.suspect_labels, confirmation.trials)
    output = [*(frame.to_csv() for frame in frames), confirmation.to_markdown()]
    assert len(confirmation.failures) == 20
    assert "private" not in "".join(output) + (tmp_path / "junit.xml").read_text()
