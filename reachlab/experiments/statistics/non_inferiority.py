"""The score test for non-inferiority: its lower bound and its sample size. docs/verdicts.md has the method.

The test uses the variance that the differences would have if their mean were at the margin. The observed
variance is too small when few cases change, since the losses that the margin implies may not have occurred.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from math import fsum, sqrt

from reachlab.experiments.statistics.intervals import POWER_Z_SCORE, compute_minimum_units, compute_z_score

_BISECTION_STEPS = 24
_MAX_SAMPLE_SIZE = 10**12
_MIN_PLANNED_CHANGES = 2


def compute_lower_bound(differences: Sequence[float], alpha: float) -> float:
    """Return a lower bound on the mean difference, which errs with a probability of at most `alpha / 2`.

    With one trial per unit, this is Tango's score bound with a continuity correction.

    >>> round(compute_lower_bound([0] * 200, 0.05), 4)
    -0.0235
    """
    unit_count = len(differences)
    if unit_count < compute_minimum_units(alpha):
        return -1.0
    counts, z_score = Counter(differences), compute_z_score(alpha)
    corrected_mean = (fsum(differences) - _compute_continuity_correction(counts)) / unit_count
    low, high = -1.0, max(-1.0, corrected_mean)
    for _ in range(_BISECTION_STEPS if low < high else 0):
        null_mean = (low + high) / 2
        max_variance = unit_count * ((corrected_mean - null_mean) / z_score) ** 2
        if _is_null_variance_below(counts, null_mean, max_variance):
            low = null_mean
        else:
            high = null_mean
    return low


def estimate_unit_count(
    differences: Sequence[float], margin: float, alpha: float, *, is_extension: bool
) -> int:
    """Return how many new units would show non-inferiority with 80% power, if the true difference is 0.

    They change as often as `differences` do. With `is_extension`, they are tested together with those.
    """
    counts = Counter(differences) + Counter(-difference for difference in differences)
    if sum(difference != 0 for difference in differences) < _MIN_PLANNED_CHANGES:
        counts.update({1: 1, -1: 1})  # A sample without a change does not show that no case can change.
    variance, correction = _compute_mean_square(counts), _compute_continuity_correction(counts)
    kept_count, kept_sum = (len(differences), fsum(differences)) if is_extension else (0, 0.0)
    z_score = compute_z_score(alpha)

    def has_power(new_count: int) -> bool:
        unit_count = kept_count + new_count
        excess = kept_sum + unit_count * margin - correction
        excess -= POWER_Z_SCORE * sqrt(new_count * variance)
        return (
            excess > 0
            and unit_count >= compute_minimum_units(alpha)
            and _is_null_variance_below(counts, -margin, (excess / z_score) ** 2 / unit_count)
        )

    return bisect_left(range(_MAX_SAMPLE_SIZE), True, lo=1, key=has_power)


def _compute_mean_square(counts: Mapping[float, int]) -> float:
    return fsum(value * value * count for value, count in counts.items()) / sum(counts.values())


def _compute_continuity_correction(counts: Mapping[float, int]) -> float:
    """Return half the step of the differences' sum: the step is 1 if few units change, and 2 if all do."""
    return (1 + _compute_mean_square(counts)) / 2


def _is_null_variance_below(counts: Mapping[float, int], null_mean: float, limit: float) -> bool:
    """Return whether the most likely distribution on [-1, 1] with `null_mean` has a variance below `limit`.

    That distribution weights each observed value by `1 / (1 + t (value - null_mean))`, and puts any remaining
    probability at -1. Its variance is `(observed mean - null_mean) / t`, so it suffices to check that the `t`
    which `limit` implies is too small to move the mean to `null_mean`.
    """
    deviations = [(value - null_mean, count) for value, count in counts.items()]
    tilt = sum(deviation * count for deviation, count in deviations) / sum(counts.values()) / limit
    return (
        tilt * (1 + null_mean) < 1
        and sum(count * deviation / (1 + tilt * deviation) for deviation, count in deviations) > 0
    )
