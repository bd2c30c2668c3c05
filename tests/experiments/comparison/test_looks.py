"""Repeated looks and missing pairs. A fake server replaces the model."""

import pytest

from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_completion,
    build_http_error,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

VARIANTS = {"new": {"a": "Reworded."}}


def build_cases(stop, start=0):
    return [{"query": str(index), "expected": "a"} for index in range(start, stop)]


class Responder:
    """The baseline is incorrect on `fixed`. The variant is incorrect on `broken`, and fails on `failed`."""

    def __init__(self):
        self.fixed, self.broken, self.failed = range(7), (), ()
        self.failure = build_http_error(500)

    def __call__(self, body):
        index, is_base = int(get_query(body)), get_tool_descriptions(body)["a"] == "Tool A."
        if not is_base and index in self.failed:
            return self.failure
        return build_tool_call("b" if index in (self.fixed if is_base else self.broken) else "a")


@pytest.fixture
def responder():
    return Responder()


@pytest.fixture
def compare(lab, responder):
    lab.load({"a": "Tool A.", "b": "Tool B."})
    with FakeOpenAIServer(responder) as server:

        def run_comparison(cases, variants=VARIANTS, model="scripted", **options):
            return lab.compare(cases, variants, server.create_model(model, retries=0), **options)

        yield run_comparison


def get_look_number(comparison):
    return comparison.scores[-1].look_number


def test_added_cases_count_as_new_look_under_any_variant_name(compare):
    first = compare(build_cases(30))
    assert first.verdict.startswith("new beats base")
    second = compare(build_cases(40), {"renamed": VARIANTS["new"]})
    assert second.summary["verdict"][1] == "undecided"
    assert "7 fixed, 0 broken, look 2" in second.verdict
    assert "are adjusted for earlier looks" in repr(second)
    assert get_look_number(compare(build_cases(60, start=35))) == 3
    assert compare(build_cases(30)[::-1]).verdict == first.verdict


def test_other_cases_variants_and_models_start_at_first_look(compare):
    compare(build_cases(30))
    assert get_look_number(compare(build_cases(60, start=30))) == 1
    assert get_look_number(compare(build_cases(40), {"new": {"a": "Reworded again."}})) == 1
    assert get_look_number(compare(build_cases(40), model="other")) == 1


def test_system_message_does_not_reset_look_count(compare):
    compare(build_cases(30))
    system = {"messages": [{"role": "system", "content": "Be brief."}]}
    assert get_look_number(compare([case | system for case in build_cases(30)])) == 2


def test_look_too_small_for_verdict_is_not_counted(compare):
    compare(build_cases(5))
    assert get_look_number(compare(build_cases(30))) == 1


def test_refresh_is_another_look_only_if_results_change(compare, responder):
    compare(build_cases(30))
    assert get_look_number(compare(build_cases(30), refresh=True)) == 1
    responder.fixed = range(8)
    assert get_look_number(compare(build_cases(30), refresh=True)) == 2
    assert get_look_number(compare(build_cases(30), repeats=2)) == 3


@pytest.mark.parametrize("stop_early", [False, True])
def test_resuming_after_budget_counts_as_new_look(compare, responder, stop_early):
    responder.fixed = ()
    options = {"max_trials": 80, "stop_early": stop_early}
    assert [get_look_number(compare(build_cases(100), **options)) for _ in range(4)] == [1, 2, 3, 3]


def test_stopping_early_is_one_look(compare, responder):
    responder.fixed = range(30)
    results = [compare(build_cases(200), stop_early=True) for _ in range(2)]
    assert [(get_look_number(result), result.stop_reason) for result in results] == [(1, "early")] * 2


def test_more_cases_are_estimated_at_the_next_looks_level(compare, responder):
    responder.fixed, responder.broken = range(8), range(8, 12)
    first, second = compare(build_cases(40)), compare(build_cases(40), repeats=2)
    assert 300 < first.summary["more_cases"][1] < second.summary["more_cases"][1]


def test_identical_requests_get_no_sample_size_estimate(compare):
    result = compare(build_cases(30), {"same": {"a": "Tool A."}})
    assert result.summary["more_cases"].isna().all()
    assert "more case" not in repr(result)
    assert result.verdict.endswith("its requests equal those of base, so nothing can differ.")


@pytest.mark.parametrize("direction", ["fixed", "broken"])
def test_missing_pairs_count_against_verdict(compare, responder, direction):
    responder.fixed, responder.failed = (), range(100, 110)
    responder.failure = build_completion({"content": ""}, "content_filter")
    setattr(responder, direction, range(7))
    result = compare(build_cases(200))
    row = result.summary.iloc[1]
    assert (row.verdict, row.difference_low <= 0 <= row.difference_high) == ("undecided", True)
    assert "provider failures took 10 pairs" in result.verdict
    assert "more case" not in result.verdict
    responder.failed = ()
    completed = compare(build_cases(200))
    assert get_look_number(completed) == 1
    assert completed.summary["verdict"][1] == ("better" if direction == "fixed" else "worse")


def test_large_gain_stays_significant_and_reports_missing_pairs(compare, responder):
    responder.fixed, responder.failed = range(20), [30]
    verdict = compare(build_cases(40)).verdict
    assert verdict.startswith("new beats base")
    assert "provider failures took 1 pair" in verdict


def test_replies_from_two_snapshots_are_not_paired(lab):
    def respond_with_snapshot(body):
        is_base = get_tool_descriptions(body)["a"] == "Tool A."
        return build_tool_call("b" if is_base else "a") | {"model": "m-1" if is_base else "m-2"}

    lab.load({"a": "Tool A.", "b": "Tool B."})
    with FakeOpenAIServer(respond_with_snapshot) as server:
        result = lab.compare(build_cases(20), VARIANTS, server.create_model())
    assert result.verdict.startswith("No verdict on new: replies from different model snapshots took 100.0%")
    assert set(result.trials["reported_model"]) == {"m-1", "m-2"}
