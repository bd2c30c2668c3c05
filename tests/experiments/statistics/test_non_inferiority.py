"""The rate of false claims of non-inferiority when the true loss equals the margin, and the test's power."""

from bisect import bisect_left
from functools import cache, partial
from statistics import NormalDist

import numpy as np
import pytest
from scipy.stats import binom

from reachlab.core.comparison_options import ALPHA
from reachlab.experiments.statistics.intervals import compute_look_share, plan_interim_analyses
from reachlab.experiments.statistics.non_inferiority import compute_lower_bound
from reachlab.experiments.statistics.verdict import Pairing, are_decided, score_variants

RUN_COUNT = 1000
MAX_FALSE_CLAIM_RATE = 0.025


@cache
def score_counts(fixed, broken, case_count, margin, alpha=ALPHA, look=None, missing=0):
    """Score one trial per case. Without `look`, it spends all of `alpha`, as `explore` does."""
    pairs = [(False, True)] * fixed + [(True, False)] * broken + [(True, None)] * missing
    pairs += [(True, True)] * (case_count - len(pairs))
    results = {
        name: {(index, 0): pair[side] for index, pair in enumerate(pairs)}
        for side, name in enumerate(["base", "new"])
    }
    pairing = Pairing()
    if look:
        pairing = Pairing(alpha_share=compute_look_share(look), next_alpha_share=compute_look_share(look + 1))
    return score_variants({"model": results}, range(case_count), alpha, {("model", "new"): pairing}, margin)[
        1
    ]


def compute_claim_rate(case_count, fixed_rate, broken_rate, margin, look=None):
    """Sum the probabilities of the outcomes that claim non-inferiority, with no sampling error."""
    min_fixed, max_fixed = map(int, binom.ppf([1e-5, 1 - 1e-5], case_count, fixed_rate))

    def lacks_claim(fixed, broken):
        return (
            fixed + broken > case_count
            or not score_counts(fixed, broken, case_count, margin, look=look).is_non_inferior
        )

    rate, broken_limit = 0, bisect_left(range(case_count), True, key=partial(lacks_claim, min_fixed))
    for fixed in range(min_fixed, max_fixed + 1):
        # One more fixed case never withdraws a claim, so the limit only rises.
        while not lacks_claim(fixed, broken_limit):
            broken_limit += 1
        broken_share = binom.cdf(broken_limit - 1, case_count - fixed, broken_rate / (1 - fixed_rate))
        rate += binom.pmf(fixed, case_count, fixed_rate) * broken_share
    return rate


def test_false_claim_rate_is_bounded_for_single_trials():
    rates = [
        compute_claim_rate(case_count, fixed_rate, fixed_rate + margin, margin)
        for case_count in (8, 11, 17, 30, 60, 95, 130, 200)
        for margin in (0.02, 0.03, 0.05, 0.1, 0.2)
        for fixed_rate in (0, 0.01, 0.05, 0.39)
    ]
    print(f"single trials: at most {max(rates):.2%} in {len(rates)} designs")
    assert 0.02 < max(rates) <= MAX_FALSE_CLAIM_RATE


@pytest.mark.parametrize(
    ("unit_count", "group_size", "repeats", "variant_count", "fixed_rate", "margin"),
    [
        (50, 3, 1, 1, 0, 0.1),
        (50, 1, 3, 1, 0, 0.1),
        (30, 2, 2, 1, 0.1, 0.1),
        (50, 1, 1, 3, 0.02, 0.1),
        (20, 2, 2, 2, 0.05, 0.2),
    ],
)
def test_false_claim_rate_is_bounded_with_groups_repeats_and_variants(
    unit_count, group_size, repeats, variant_count, fixed_rate, margin
):
    """A variant's effect on a unit is shared by all of its trials, of which a tenth are noise."""
    rng = np.random.default_rng(1)
    keys = [(case, repeat) for case in range(unit_count * group_size) for repeat in range(repeats)]
    units = [case // group_size for case in range(unit_count * group_size)]
    shape, broken_rate = (unit_count, group_size * repeats), fixed_rate + margin / 0.9
    claims = []
    for _ in range(RUN_COUNT):
        is_base_correct = rng.random(unit_count) < 0.7
        flip_rates = np.where(is_base_correct, broken_rate / 0.7, fixed_rate / 0.3)
        outcomes = [is_base_correct]
        outcomes += [is_base_correct ^ (rng.random(unit_count) < flip_rates) for _ in range(variant_count)]
        is_noise, noise = rng.random(shape) < 0.1, rng.random(shape) < 0.5
        results = {
            f"v{arm}": dict(
                zip(keys, np.where(is_noise, noise, outcome[:, None]).ravel().tolist(), strict=True)
            )
            for arm, outcome in enumerate(outcomes)
        }
        claims.append(
            any(score.is_non_inferior for score in score_variants({"model": results}, units, margin=margin))
        )
    print(f"{unit_count} units of {group_size} x {repeats}, {variant_count} variants: {np.mean(claims):.1%}")
    assert np.mean(claims) <= MAX_FALSE_CLAIM_RATE


def draw_differences(seed, case_count, fixed_rate, broken_rate):
    rates = [fixed_rate, broken_rate, 1 - fixed_rate - broken_rate]
    return np.random.default_rng(seed).choice([1, -1, 0], (RUN_COUNT, case_count), p=rates)


def score_differences(differences, margin, **options):
    return score_counts(
        int(np.sum(differences > 0)), int(np.sum(differences < 0)), len(differences), margin, **options
    )


@pytest.mark.parametrize("fixed_rate", [0, 0.03])
def test_false_claim_rate_is_bounded_with_early_stopping(fixed_rate):
    def has_claim(differences):
        for size, alpha in plan_interim_analyses(len(differences), ALPHA, stop_early=True):
            if are_decided([score := score_differences(differences[:size], 0.05, alpha=alpha)]):
                break
        return score.is_non_inferior

    rate = np.mean(list(map(has_claim, draw_differences(2, 400, fixed_rate, fixed_rate + 0.05))))
    print(f"early stopping, {fixed_rate:.0%} fixed: {rate:.1%}")
    assert rate <= MAX_FALSE_CLAIM_RATE


def test_repeated_looks_share_the_false_claim_rate():
    samples = draw_differences(3, 150, 0.03, 0.13)

    def measure_claims(get_look):
        return np.mean(
            [
                any(
                    score_differences(sample[: 30 * look], 0.1, look=get_look(look)).is_non_inferior
                    for look in range(1, 6)
                )
                for sample in samples
            ]
        )

    shared, unshared = measure_claims(lambda look: look), measure_claims(lambda look: None)
    print(f"five looks: {shared:.1%}; without sharing {unshared:.1%}")
    assert shared <= MAX_FALSE_CLAIM_RATE < unshared


def test_margin_chosen_after_the_data_adds_no_false_claims():
    """The true loss is 5 points, so a claim at any of these margins is false."""
    claims = [
        [score_differences(sample, margin).is_non_inferior for margin in (0.05, 0.04, 0.03, 0.02)]
        for sample in draw_differences(4, 150, 0.03, 0.08)
    ]
    assert 0 < np.mean(np.any(claims, axis=1)) == np.mean(claims, axis=0)[0] <= MAX_FALSE_CLAIM_RATE


def test_pairs_that_hide_the_losses_give_no_claim():
    assert score_counts(0, 0, 200, 0.03).is_non_inferior
    score = score_counts(0, 0, 200, 0.03, missing=6)
    assert (score.is_non_inferior, score.is_overturned) == (False, True)
    assert score.difference.low == score_counts(0, 6, 200, 0.03).difference.low
    assert score_counts(0, 0, 200, 0.5, missing=11).is_non_inferior is False


@pytest.mark.parametrize(("fixed", "broken", "case_count"), [(0, 0, 200), (3, 9, 80), (20, 12, 500)])
def test_bound_solves_tango_score_equation(fixed, broken, case_count):
    bound = compute_lower_bound([1] * fixed + [-1] * broken + [0] * (case_count - fixed - broken), ALPHA)
    linear_term = -fixed - broken + (2 * case_count - fixed + broken) * bound
    broken_rate = max(np.roots([2 * case_count, linear_term, -broken * bound * (1 - bound)]))
    variance = case_count * (2 * broken_rate + bound * (1 - bound))
    z_score = (fixed - broken - case_count * bound - (1 + (fixed + broken) / case_count) / 2) / variance**0.5
    assert z_score == pytest.approx(NormalDist().inv_cdf(0.975), abs=1e-4)


@pytest.mark.parametrize(
    ("margin", "changed_share", "normal_approximation"),
    [
        (0.02, 0.05, 981),
        (0.02, 0.1, 1962),
        (0.03, 0.05, 436),
        (0.03, 0.1, 872),
        (0.05, 0.05, 157),
        (0.05, 0.1, 314),
    ],
)
def test_required_case_count_gives_80_percent_power(margin, changed_share, normal_approximation):
    change_count = round(40 * changed_share / 2)
    case_count = score_counts(change_count, change_count, 40, margin, look=1).required_case_count
    power = compute_claim_rate(case_count, changed_share / 2, changed_share / 2, margin, look=1)
    print(f"margin {margin}, {changed_share:.0%} change: {case_count} cases, power {power:.1%}")
    assert normal_approximation <= case_count <= 1.6 * normal_approximation
    assert 0.78 <= power <= 0.86


def test_additional_case_count_gives_80_percent_power_at_the_next_look():
    added_count = score_counts(2, 4, 100, 0.05, look=1).additional_case_count
    claims = [
        score_counts(
            2 + sum(sample > 0), 4 + sum(sample < 0), 100 + added_count, 0.05, look=2
        ).is_non_inferior
        for sample in draw_differences(5, added_count, 0.03, 0.03)[:300]
    ]
    assert 0.74 <= np.mean(claims) <= 0.9
