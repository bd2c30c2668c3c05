"""Seeded simulations of the verdict's false positive rate, power and interval coverage."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import binomtest

from reachlab.core.comparison_options import ALPHA
from reachlab.experiments.statistics.intervals import (
    compute_difference_interval,
    compute_look_share,
    plan_interim_analyses,
)
from reachlab.experiments.statistics.verdict import Pairing, score_variants

RUN_COUNT = 1000


@dataclass(frozen=True)
class Scenario:
    unit_count: int
    group_size: int = 1
    repeats: int = 1
    variant_count: int = 1

    def simulate_comparison(self, rng, gain):
        """Score results whose true accuracy is 0.65 for the baseline and 0.65 + `gain` for each variant.

        Units differ in difficulty and in which variant is correct on them. A unit's trials share both.
        """
        difficulty = rng.choice([-0.15, 0.15], self.unit_count)
        case_count = self.unit_count * self.group_size
        keys = [(case, repeat) for case in range(case_count) for repeat in range(self.repeats)]
        results = {}
        for arm in range(1 + self.variant_count):
            probability = 0.65 + (gain if arm else 0) + difficulty
            unit_outcomes = rng.random(self.unit_count) < probability
            follows_unit = rng.random((self.unit_count, self.group_size * self.repeats)) < 0.8
            is_correct = np.where(
                follows_unit,
                unit_outcomes[:, None],
                rng.random(follows_unit.shape) < probability[:, None],
            )
            results[f"v{arm}"] = dict(zip(keys, is_correct.ravel().tolist(), strict=True))
        return score_variants({"model": results}, [case // self.group_size for case in range(case_count)])


SCENARIOS = [
    Scenario(8),
    Scenario(20),
    Scenario(120),
    Scenario(60, repeats=3),
    Scenario(30, group_size=4),
    Scenario(12, group_size=3, repeats=2),
    Scenario(60, variant_count=4),
    Scenario(30, group_size=2, repeats=2, variant_count=3),
]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=repr)
def test_false_positive_rate_is_at_most_five_percent(scenario):
    rng = np.random.default_rng(1)
    false_verdicts = [
        any(score.verdict in ("better", "worse") for score in scenario.simulate_comparison(rng, 0))
        for _ in range(RUN_COUNT)
    ]
    assert np.mean(false_verdicts) <= 0.05


@pytest.mark.parametrize("scenario", SCENARIOS, ids=repr)
def test_interval_coverage_is_about_95_percent(scenario):
    rng = np.random.default_rng(2)
    simulations = [scenario.simulate_comparison(rng, 0.1) for _ in range(RUN_COUNT)]
    accuracy = np.mean([base.accuracy.low <= 0.65 <= base.accuracy.high for base, *_ in simulations])
    difference = np.mean(
        [
            all(score.difference.low <= 0.1 <= score.difference.high for score in variant_scores)
            for _, *variant_scores in simulations
        ]
    )
    print(f"{scenario}: accuracy {accuracy:.1%}, difference {difference:.1%}")
    assert 0.93 <= accuracy <= 0.985
    assert 0.93 <= difference <= 0.985


def simulate_early_stopping(rng, fixed, broken):
    """Return the number of units used, of 1,000, and the last interval."""
    differences = rng.choice([1, -1, 0], 1000, p=[fixed, broken, 1 - fixed - broken]).tolist()
    for case_count, alpha in plan_interim_analyses(1000, 0.05, stop_early=True):
        interval = compute_difference_interval(differences[:case_count], alpha)
        if interval.low > 0 or interval.high < 0:
            break
    return case_count, interval


def test_early_stopping_false_positive_rate_is_at_most_five_percent():
    rng = np.random.default_rng(3)
    false_rate = np.mean(
        [
            not interval.low <= 0 <= interval.high
            for _, interval in (simulate_early_stopping(rng, 0.125, 0.125) for _ in range(RUN_COUNT))
        ]
    )
    print(f"false verdicts {false_rate:.1%}")
    assert false_rate <= 0.05


def test_early_stopping_detects_ten_points_with_one_third_of_trials():
    rng = np.random.default_rng(4)
    sizes, intervals = zip(
        *(simulate_early_stopping(rng, 0.175, 0.075) for _ in range(RUN_COUNT)), strict=True
    )
    coverage = np.mean([interval.low <= 0.1 <= interval.high for interval in intervals])
    print(f"share of trials {np.mean(sizes) / 1000:.1%}, coverage {coverage:.1%}")
    assert np.mean(sizes) <= 1000 / 3
    assert np.mean([interval.low > 0 for interval in intervals]) >= 0.99
    assert coverage >= 0.95


def has_verdict(differences, alpha):
    interval = compute_difference_interval(differences, alpha)
    return interval.low > 0 or interval.high < 0


def test_ten_looks_share_five_percent():
    rng = np.random.default_rng(6)
    samples = rng.choice([1, -1, 0], (RUN_COUNT, 1000), p=[0.125, 0.125, 0.75]).tolist()

    def measure_false_verdicts(get_share):
        return np.mean(
            [
                any(has_verdict(sample[: 100 * look], ALPHA * get_share(look)) for look in range(1, 11))
                for sample in samples
            ]
        )

    shared, unshared = measure_false_verdicts(compute_look_share), measure_false_verdicts(lambda look: 1)
    print(f"false verdicts in ten looks {shared:.1%}; with 5% for each look {unshared:.1%}")
    assert shared <= 0.05 < unshared
    assert sum(map(compute_look_share, range(1, 10_000))) <= 1


@pytest.mark.parametrize(("case_count", "gain"), [(50, 0.15), (100, 0.1), (200, 0.1), (400, 0.05)])
def test_first_look_loses_at_most_three_points_of_power(case_count, gain):
    rng = np.random.default_rng(7)
    counts = rng.multinomial(case_count, [0.125 + gain / 2, 0.125 - gain / 2, 0.75], 20 * RUN_COUNT)
    outcomes, frequencies = np.unique(counts, axis=0, return_counts=True)
    samples = [np.repeat([1, -1, 0], outcome).tolist() for outcome in outcomes]
    full_power, first_look_power = (
        np.average(
            [compute_difference_interval(sample, alpha).low > 0 for sample in samples], weights=frequencies
        )
        for alpha in (ALPHA, ALPHA * compute_look_share(1))
    )
    print(
        f"{case_count} cases, gain {gain}: power {first_look_power:.1%} on the first look,"
        f" {full_power:.1%} at 5%"
    )
    assert full_power - first_look_power <= 0.03


@pytest.mark.parametrize("unchanged_count", [0, 5, 200])
def test_verdict_requires_significant_mcnemar_exact_test(unchanged_count):
    for fixed in range(1, 25):
        for broken in range(fixed):
            if compute_difference_interval([1] * fixed + [-1] * broken + [0] * unchanged_count, 0.05).low > 0:
                assert binomtest(fixed, fixed + broken).pvalue <= 0.05
    assert compute_difference_interval([1] * 6 + [0] * unchanged_count, 0.05).low > 0


def test_estimated_sample_size_gives_about_80_percent_power():
    def score_differences(differences, look):
        baseline_results = {(case, 0): change < 1 for case, change in enumerate(differences)}
        variant_results = {(case, 0): change > -1 for case, change in enumerate(differences)}
        pairing = Pairing(alpha_share=compute_look_share(look), next_alpha_share=compute_look_share(look + 1))
        results = {"model": {"base": baseline_results, "new": variant_results}}
        return score_variants(results, range(len(differences)), ALPHA, {("model", "new"): pairing})[1]

    small_sample_score = score_differences([1] * 10 + [-1] * 5 + [0] * 45, 1)
    assert small_sample_score.verdict == "undecided"
    rng = np.random.default_rng(5)
    larger_samples = [
        rng.choice([1, -1, 0], 60 + small_sample_score.additional_case_count, p=[10 / 60, 5 / 60, 45 / 60])
        for _ in range(200)
    ]
    assert (
        0.7
        <= np.mean(
            [score_differences(differences.tolist(), 2).verdict == "better" for differences in larger_samples]
        )
        <= 0.92
    )
