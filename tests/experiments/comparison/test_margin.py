"""Non-inferiority and must-pass cases, from `compare` to the CI gate. A fake server replaces the model."""

import pytest

from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.errors import InputError
from reachlab.experiments.comparison.ci_gate import list_gate_failures
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_completion,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

VARIANTS = {"slim": {"a": "Short."}}


def build_cases(case_count, must_pass=()):
    return [
        {"query": str(index), "expected": "a", "must_pass": index in must_pass} for index in range(case_count)
    ]


def list_failures(comparison):
    return list(list_gate_failures(comparison, fail_on_regression=True, min_accuracy=None))


@pytest.fixture
def server(lab):
    """The baseline is incorrect on `fixed`. The variant is incorrect on `broken`, and fails on `failed`."""

    def respond(body):
        index, is_base = int(get_query(body)), get_tool_descriptions(body)["a"] == "Tool A."
        if not is_base and index in server.failed:
            return build_completion({"content": ""}, "content_filter")
        reply = build_tool_call("b" if index in (server.fixed if is_base else server.broken) else "a")
        return reply | {"usage": {"prompt_tokens": 1000 if is_base else 470, "completion_tokens": 5}}

    lab.load({"a": "Tool A.", "b": "Tool B."})
    with FakeOpenAIServer(respond) as server:
        server.fixed = server.broken = server.failed = ()
        yield server


@pytest.fixture
def compare(lab, server):
    model = server.create_model(retries=0)
    return lambda cases, variants=VARIANTS, **options: lab.compare(cases, variants, model, **options)


def test_headline_states_margin_and_token_saving(compare):
    result = compare(build_cases(170), margin=0.03)
    assert result.verdict.startswith(
        "slim is no worse than base within 3 points, with 53% fewer tokens: +0.0"
    )
    assert list(result.summary["verdict"]) == ["base", "undecided"]
    assert result.summary["non_inferior"][1]
    assert list_failures(result) == []


def test_no_changed_case_in_a_small_sample_is_undecided(compare):
    assert list_failures(compare(build_cases(100))) == []
    result = compare(build_cases(100), margin=0.03)
    assert not result.summary["non_inferior"][1]
    assert result.summary["difference_low"][1] < -0.03
    assert "no worse" not in result.verdict
    assert f"needs about {result.summary['cases_needed'][1]} cases in a first look" in result.verdict
    (failure,) = list_failures(result)
    assert "is not shown to be within 3 points of base" in failure


@pytest.mark.parametrize(
    ("fixed", "broken", "margin", "opening", "is_passed"),
    [
        (9, 0, 0.03, "slim beats base, so it is no worse within 3 points, with 53% fewer", True),
        (0, 20, 0.03, "slim loses to base by more than 3 points", False),
        (0, 7, 0.1, "slim loses to base, possibly by more than 10 points", False),
        (0, 7, 0.3, "slim is no worse than base within 30 points, though significantly less", False),
    ],
)
def test_margin_with_significant_difference(compare, server, fixed, broken, margin, opening, is_passed):
    server.fixed, server.broken = range(fixed), range(broken)
    result = compare(build_cases(60), margin=margin)
    assert result.verdict.startswith(opening)
    assert (list_failures(result) == []) == is_passed


def test_changing_margin_is_same_look_and_adding_cases_is_not(compare, server):
    strict, request_count = compare(build_cases(60), margin=0.03), server.request_count
    lenient = compare(build_cases(60), margin=0.1)
    assert server.request_count == request_count
    assert [result.scores[1].is_non_inferior for result in (strict, lenient)] == [False, True]
    assert lenient.scores[1].difference == strict.scores[1].difference
    second_look = compare(build_cases(61), margin=0.1).scores[1]
    assert (second_look.look_number, second_look.is_non_inferior) == (2, False)


def test_missing_pairs_count_against_non_inferiority(compare, server):
    server.failed = range(2)
    result = compare(build_cases(60), margin=0.1)
    assert result.verdict.endswith("non-inferiority does not survive the missing pairs.")
    assert list_failures(result)[-1].endswith("rerun to complete the missing pairs.")


def test_unchanged_variant_is_non_inferior_without_enough_cases(compare):
    result = compare(build_cases(10), {"same": {"a": "Tool A."}}, margin=0.01)
    assert result.verdict.startswith("same is no worse than base within 1 point: ")
    assert list_failures(result) == []


def test_change_that_no_trial_sent_is_not_proof(compare):
    cases = build_cases(200)
    cases[0]["tools"] = [{"name": name, "description": "Tool A."} for name in ("a", "rare")]
    result = compare(cases, {"slim": {"rare": "Short."}}, margin=0.01, max_trials=10)
    assert (result.scores[1].is_identical, result.scores[1].is_non_inferior) == (True, False)


def test_early_stop_still_runs_must_pass_cases(compare, server):
    first = compare(build_cases(200), margin=0.3, stop_early=True)
    assert (first.stop_reason, first.scores[1].is_non_inferior) == ("early", True)
    skipped_index = min(set(range(200)) - set(first.trials["case"]))
    server.broken = [skipped_index]
    second = compare(build_cases(200, [skipped_index]), margin=0.3, stop_early=True)
    assert second.scores == first.scores
    assert any("fails 1 must-pass case" in failure for failure in list_failures(second))


def test_must_pass_case_fails_gate_even_if_baseline_fails_it(compare, server):
    server.fixed = server.broken = [4, 5]
    server.failed = [6]
    result = compare(build_cases(40, must_pass=[3, 4, 6]))
    assert list_failures(result) == [
        f"slim on openai:scripted fails 1 must-pass case ({result.cases[4].place}).",
        f"slim on openai:scripted has no result for 1 must-pass case ({result.cases[6].place}).",
    ]
    assert "slim fails 1 must-pass case" in repr(result)


def test_must_pass_cases_are_never_held_out(lab, server):
    study = lab.study(build_cases(60, must_pass=range(12)), model=server.create_model())
    assert sum(case.must_pass for case in study.working) == 12


def test_explore_and_confirm_take_margin(lab, server):
    lab.variant("slim", VARIANTS["slim"])
    cases, model = build_cases(100), server.create_model()
    explored = lab.explore(cases, "slim", model=model, margin=0.15)
    assert explored.verdict.startswith("Exploratory: slim is no worse than base within 15 points")
    verdicts = [lab.confirm(cases, "slim", model=model, margin=margin).verdict for margin in (0.03, 0.15)]
    assert verdicts[0].startswith("On the held-out cases (confirmation 1): slim against base is undecided")
    assert verdicts[1].startswith("On the held-out cases (confirmation 1): slim is no worse")


@pytest.mark.parametrize("margin", [0, -0.03, 1, 3, "3%", True, float("nan"), [0.03]], ids=repr)
def test_invalid_margin_is_rejected_before_any_request(compare, server, margin):
    with pytest.raises(InputError, match=r"margin: .* such as 0\.03 for 3 points, not "):
        compare(build_cases(10), margin=margin)
    assert server.request_count == 0


def test_unused_options_are_absent_from_stored_keys():
    """Look keys and confirmation claims hash this dump, so a new entry would orphan the stored ones."""
    assert list(ComparisonOptions().model_dump()) == [
        *("orders", "repeats", "stop_early", "refresh", "top_k", "max_steps"),
        *("max_trials", "max_tokens", "max_cost", "alpha", "progress"),
    ]
