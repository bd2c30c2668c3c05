"""Both trials of a pair come from one model snapshot. A fake server replaces the model."""

import itertools
import random
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from reachlab.core.background_loop import run_blocking
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_answer,
    build_http_error,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

JANUARY, SEPTEMBER = "m-2026-01-15", "m-2026-09-15"
CASES = [{"query": f"request {index}", "expected": "a"} for index in range(100)]
EQUIVALENT_VARIANT = {"same": {"a": "Tool A!"}}
BETTER_VARIANT = {"better": {"a": "Better."}}


class Provider:
    """Correct on the first `correct_count` requests, and on 25 more if tool `a` is described as "Better."."""

    def __init__(self):
        self.name, self.correct_count, self.flip_rate = JANUARY, 60, 0.0
        self.before_reply = lambda: None
        self._random = random.Random(0)

    def deploy_snapshot(self, name, correct_count=80):
        self.name, self.correct_count = name, correct_count

    def __call__(self, body):
        self.before_reply()
        threshold = self.correct_count + 25 * (get_tool_descriptions(body)["a"] == "Better.")
        is_correct = (int(get_query(body).split()[1]) < threshold) != (self._random.random() < self.flip_rate)
        return build_tool_call("a" if is_correct else "b") | {
            "model": self.name,
            "system_fingerprint": f"fp_{self._random.random()}",
        }


@pytest.fixture
def lab(lab):
    lab.load([{"name": "a", "description": "Tool A."}, {"name": "b", "description": "Tool B."}])
    return lab


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
def server(provider):
    with FakeOpenAIServer(provider) as server:
        yield server


@pytest.fixture
def compare(lab, server):
    """Run a comparison, and return it with the number of requests that it sent."""

    def run_comparison(variants=None, cases=CASES, **options):
        start_count = server.request_count
        options.setdefault("model", server.create_model(retries=0, prices=(1, 1)))
        return lab.compare(cases, variants, **options), server.request_count - start_count

    return run_comparison


def get_difference(comparison):
    return comparison.summary["difference"].iloc[-1]


def get_verdict(comparison):
    return comparison.summary["verdict"].iloc[-1]


def list_snapshots(comparison):
    return {trial.reply.model for trial in comparison.scored_trials if trial.reply}


def execute_sql(lab, sql):
    with closing(sqlite3.connect(lab._db.path, autocommit=True)) as connection:
        return connection.execute(sql).fetchall()


def test_dated_snapshot_needs_no_drift_check_whatever_its_fingerprint(compare):
    compare()
    assert compare(BETTER_VARIANT)[1] == 100
    assert compare(BETTER_VARIANT)[1] == 0


def test_cached_trials_of_a_moved_alias_are_requested_again(compare, provider):
    compare()
    provider.deploy_snapshot(SEPTEMBER)
    comparison, request_count = compare(EQUIVALENT_VARIANT)
    assert (get_difference(comparison), request_count, list_snapshots(comparison)) == (0, 200, {SEPTEMBER})
    assert not comparison.summary["cached"].any()
    assert compare(EQUIVALENT_VARIANT)[1] == 0


@pytest.mark.parametrize(("old_name", "new_name"), [(JANUARY, SEPTEMBER), ("tag", "tag")])
def test_trials_of_other_variants_are_replaced_after_a_change(
    lab, compare, provider, server, old_name, new_name
):
    provider.name = old_name
    compare(EQUIVALENT_VARIANT)
    provider.deploy_snapshot(new_name)
    compare(BETTER_VARIANT)
    start_count = server.request_count
    assert lab.estimate(CASES, EQUIVALENT_VARIANT, model=server.create_model()).requests == 100
    assert server.request_count == start_count
    assert get_difference(compare(EQUIVALENT_VARIANT)[0]) == 0


@pytest.mark.parametrize("correct_count", [60, 80], ids=["unchanged", "swapped"])
def test_cached_arms_of_separate_comparisons_are_checked_once(lab, compare, provider, correct_count):
    provider.name = "tag"
    compare()
    provider.deploy_snapshot("tag", correct_count)
    lab.load([{"name": "a", "description": "Better."}])
    compare()
    lab.load([{"name": "a", "description": "Tool A."}])
    assert get_difference(compare(BETTER_VARIANT)[0]) == pytest.approx(0.25 if correct_count == 60 else 0.2)
    assert compare(BETTER_VARIANT)[1] == 0


@pytest.mark.parametrize("move_index", [1, 50, 100, 130, 198])
@pytest.mark.parametrize("options", [{}, {"max_tokens": 10**6}], ids=["one_batch", "several_batches"])
def test_alias_change_during_comparison_leaves_one_snapshot(compare, provider, move_index, options):
    counter = itertools.count()
    provider.before_reply = lambda: next(counter) == move_index and provider.deploy_snapshot(SEPTEMBER)
    comparison, request_count = compare(EQUIVALENT_VARIANT, **options)
    assert (get_difference(comparison), list_snapshots(comparison)) == (0, {SEPTEMBER})
    assert comparison.summary["cases"].tolist() == [100, 100]
    assert request_count <= 200 + move_index + 16


@pytest.mark.parametrize("snapshot_count", [2, 1000])
def test_load_balancer_gets_bounded_retries_and_no_winner(compare, provider, snapshot_count):
    indexes = itertools.cycle(range(snapshot_count))
    provider.before_reply = lambda: provider.deploy_snapshot(
        f"m-{(index := next(indexes))}", 100 * (index % 2)
    )
    comparison, request_count = compare(EQUIVALENT_VARIANT)
    assert get_verdict(comparison) == "undecided"
    assert request_count <= 4 * 200


@pytest.mark.parametrize("name", ["tag", None])
@pytest.mark.parametrize("correct_count", [40, 63, 80])
def test_swap_under_one_name_is_detected(compare, provider, name, correct_count):
    provider.name = name
    compare()
    provider.deploy_snapshot(name, correct_count)
    assert get_difference(compare(EQUIVALENT_VARIANT)[0]) == 0
    assert compare(EQUIVALENT_VARIANT)[1] == 0


def test_unchanged_undated_model_costs_a_small_sample_once(compare, provider):
    provider.name = "tag"
    compare()
    assert compare(EQUIVALENT_VARIANT)[1] == 100 + 14
    comparison, request_count = compare(BETTER_VARIANT)
    assert 100 + 14 <= request_count <= 100 + 20
    assert (get_verdict(comparison), comparison.summary["cached"][0]) == ("better", 100)
    assert compare(EQUIVALENT_VARIANT)[1] == compare(BETTER_VARIANT)[1] == 0


def test_new_cases_are_not_paired_with_cached_trials_and_need_no_check(compare, provider):
    provider.name = "tag"
    compare(BETTER_VARIANT, CASES[:50])
    assert compare(BETTER_VARIANT)[1] == 100


def test_sampling_noise_does_not_discard_the_cache(compare, provider, server):
    provider.name, provider.flip_rate = "tag", 0.05
    model = server.create_model(concurrency=1)
    compare(model=model)
    comparison, request_count = compare(BETTER_VARIANT, model=model)
    assert (get_verdict(comparison), comparison.summary["cached"][0]) == ("better", 100)
    assert request_count < 180


@pytest.mark.parametrize("correct_count", [60, 80], ids=["unchanged", "swapped"])
def test_rows_without_a_model_or_cohort_are_sampled(lab, compare, provider, correct_count):
    compare()
    execute_sql(lab, "UPDATE trials SET model = NULL, cohort_id = NULL")
    assert compare()[1] == 0
    provider.deploy_snapshot(SEPTEMBER, correct_count)
    comparison, _ = compare(EQUIVALENT_VARIANT)
    assert get_difference(comparison) == 0
    assert comparison.summary["cached"][0] == (100 if correct_count == 60 else 0)


def test_cached_trials_that_cannot_be_checked_give_no_verdict(lab, provider):
    provider.name, is_down = "tag", False

    def fail_baseline_if_down(body):
        return (
            build_http_error(500)
            if is_down and get_tool_descriptions(body)["a"] == "Tool A."
            else provider(body)
        )

    with FakeOpenAIServer(fail_baseline_if_down) as server:
        lab.compare(CASES, model=server.create_model())
        provider.deploy_snapshot("tag")
        is_down = True
        assert (
            get_verdict(lab.compare(CASES, EQUIVALENT_VARIANT, model=server.create_model(retries=0)))
            == "undecided"
        )
        is_down = False
        assert get_difference(lab.compare(CASES, EQUIVALENT_VARIANT, model=server.create_model())) == 0


@pytest.mark.parametrize("budget", [{"max_trials": 110}, {"max_cost": 0.01211}], ids=str)
@pytest.mark.parametrize(("old_name", "new_name"), [(JANUARY, SEPTEMBER), ("tag", "tag")])
def test_budget_covers_checks_and_retries(compare, provider, budget, old_name, new_name):
    provider.name = old_name
    compare()
    provider.deploy_snapshot(new_name, 90)
    comparison, request_count = compare(EQUIVALENT_VARIANT, **budget)
    assert request_count <= 110  # Each scripted reply is billed 110 tokens.
    assert get_verdict(comparison) == "undecided"


def test_budget_reserves_requests_for_the_check(compare, provider):
    provider.name = "tag"
    compare()
    comparison, request_count = compare(BETTER_VARIANT, max_trials=90)
    assert (get_verdict(comparison), comparison.stop_reason) == ("better", "budget")
    assert request_count <= 90


@pytest.mark.parametrize("new_name", ["tag", SEPTEMBER])
def test_progress_total_includes_checks_and_retries(lab, provider, server, new_name):
    provider.name = "tag"
    study = lab.study(CASES, server.create_model())
    run_blocking(study.explore_variants())
    provider.deploy_snapshot(new_name, 90)
    start_count, updates = server.request_count, []
    study.setup = replace(study.setup, on_progress=lambda *update: updates.append(update))
    run_blocking(study.explore_variants(lab.variant("same", EQUIVALENT_VARIANT["same"])))
    assert all(done_count <= total for done_count, total in updates)
    assert updates[-1] == (server.request_count - start_count,) * 2


def test_run_whose_steps_report_two_snapshots_is_repeated(lab):
    replies = [build_tool_call("a") | {"model": JANUARY}, build_answer("Done.") | {"model": SEPTEMBER}]
    with FakeOpenAIServer(*replies, replies[0] | {"model": SEPTEMBER}, replies[1]) as server:
        comparison = lab.compare(CASES[:1], model=server.create_model(), results={"a": 1})
    assert (server.request_count, list_snapshots(comparison)) == (4, {SEPTEMBER})
