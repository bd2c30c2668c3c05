"""Confidence intervals over independent units with scores from 0 to 1. docs/verdicts.md has the method."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import ceil, fsum, gcd, log2, nan, sqrt
from statistics import NormalDist
from typing import NamedTuple

from reachlab.core.wilson_interval import compute_effective_sample_size, compute_wilson_interval

MIN_EFFECT_SIZE = 0.02
"""The smallest difference for which a sample size is estimated."""

_NORMAL = NormalDist()
POWER_Z_SCORE = _NORMAL.inv_cdf(0.8)
"""Sample sizes are estimated for 80% power."""
_WEIGHT_STEPS = 24
_MAX_EXACT_TEST_SIZE = 2000
_INTERIM_FRACTIONS = (0.125, 0.2, 0.33, 0.55)
_INTERIM_ALPHA_SHARE = 0.15
_MIN_INTERIM_UNITS = 20
_FIRST_LOOK_SHARE = 0.88


class Interval(NamedTuple):
    """An estimate and its bounds."""

    value: float
    low: float
    high: float


NAN_INTERVAL = Interval(nan, nan, nan)


def compute_accuracy_interval(scores: Sequence[float], alpha: float) -> Interval:
    """Compute Wilson's interval. Scores that average several trials raise the effective sample size."""
    if not scores:
        return NAN_INTERVAL
    mean = fsum(scores) / len(scores)
    sum_of_squares = fsum((score - mean) ** 2 for score in scores)
    return Interval(
        mean,
        *compute_wilson_interval(
            mean, compute_effective_sample_size(len(scores), mean, sum_of_squares), alpha
        ),
    )


def compute_difference_interval(differences: Sequence[float], alpha: float) -> Interval:
    """Compute the paired interval of Bonett and Price. It excludes zero only if an exact test agrees."""
    if not differences:
        return NAN_INTERVAL
    mean = fsum(differences) / len(differences)
    center, variance = _compute_adjusted_moments(differences)
    half_width = compute_z_score(alpha) * sqrt(variance / (len(differences) + 2))
    low, high = max(-1.0, min(mean, center - half_width)), min(1.0, max(mean, center + half_width))
    if (low > 0 or high < 0) and _compute_sign_flip_p_value(differences) > alpha:
        low, high = min(low, 0.0), max(high, 0.0)
    return Interval(mean, low, high)


def estimate_sample_size(differences: Sequence[float], alpha: float) -> int:
    """Return how many more units would detect the observed difference with 80% power."""
    effect_size = max(abs(fsum(differences)) / len(differences), MIN_EFFECT_SIZE)
    variance = max(_compute_adjusted_moments(differences)[1], effect_size * (1 - effect_size))
    normal_size = (compute_z_score(alpha) + POWER_Z_SCORE) ** 2 * variance / effect_size**2
    exact_test_size = compute_minimum_units(alpha) / effect_size
    return max(1, ceil(max(normal_size, exact_test_size)) - len(differences))


def plan_interim_analyses(unit_count: int, alpha: float, *, stop_early: bool) -> list[tuple[int, float]]:
    """Return `(unit count, alpha)` for each analysis, including the final one."""
    sizes = [round(unit_count * share) for share in _INTERIM_FRACTIONS] if stop_early else []
    interim_analyses = [(size, alpha * _INTERIM_ALPHA_SHARE) for size in sizes if size >= _MIN_INTERIM_UNITS]
    return [*interim_analyses, (unit_count, alpha - sum(spent_alpha for _, spent_alpha in interim_analyses))]


def compute_look_share(look_number: int) -> float:
    """Return the share of alpha for the nth comparison of one variant. The shares sum to 1.

    >>> [round(0.05 * compute_look_share(number), 4) for number in (1, 2, 3)]
    [0.044, 0.003, 0.001]
    """
    if look_number == 1:
        return _FIRST_LOOK_SHARE
    return (1 - _FIRST_LOOK_SHARE) / (look_number * (look_number - 1))


def compute_minimum_units(alpha: float) -> float:
    """Return the number of changed units below which the exact test cannot give a verdict."""
    return log2(2 / alpha)


def compute_z_score(alpha: float) -> float:
    """Return the critical value of a two-sided test at `alpha`."""
    return _NORMAL.inv_cdf(1 - alpha / 2)


def _compute_adjusted_moments(differences: Sequence[float]) -> tuple[float, float]:
    """Return the mean and variance with one win and one loss added, so that the variance is never 0."""
    size = len(differences) + 2
    center = fsum(differences) / size
    return center, (fsum(difference * difference for difference in differences) + 2) / size - center**2


def _compute_sign_flip_p_value(differences: Sequence[float]) -> float:
    """Return the two-sided p-value for the hypothesis that each difference is equally likely to be negated.

    With one trial per unit, this is McNemar's exact test.
    """
    changes = [
        (ceil(abs(difference) * _WEIGHT_STEPS - 1e-6), difference > 0)
        for difference in differences
        if abs(difference) > 1e-6
    ]
    divisor = gcd(*(weight for weight, _ in changes))
    weights = Counter(weight // divisor for weight, _ in changes)
    total = sum(weight * weight_count for weight, weight_count in weights.items())
    positive_total = sum(weight // divisor for weight, is_positive in changes if is_positive)
    smaller_total = min(positive_total, total - positive_total)
    if len(changes) > _MAX_EXACT_TEST_SIZE:
        standard_deviation = (
            sqrt(sum(weight * weight * weight_count for weight, weight_count in weights.items())) / 2
        )
        return 2 * _NORMAL.cdf((smaller_total + 0.5 - total / 2) / standard_deviation)
    return 2 * _compute_weighted_sum_cdf(tuple(sorted(weights.items())), total, smaller_total)


@lru_cache(maxsize=4096)
def _compute_weighted_sum_cdf(weights: tuple[tuple[int, int], ...], total: int, bound: int) -> float:
    """Return the probability that the weights, each included with probability 1/2, sum to at most `bound`."""
    import numpy as np

    roots_of_unity = np.exp(-2j * np.pi * np.fft.rfftfreq(total + 1))
    spectrum = np.prod(
        [((1 + roots_of_unity**weight) / 2) ** weight_count for weight, weight_count in weights], axis=0
    )
    return float(np.fft.irfft(spectrum, total + 1)[: bound + 1].sum())
