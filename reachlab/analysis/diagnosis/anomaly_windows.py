"""Find windows with a high density of flagged calls.

Windows are measured in calls, not seconds, so detection is independent of the time scale.
"""

import heapq
from collections.abc import Iterator
from math import log

import numpy as np

from reachlab.analysis.columns import BoolArray

MIN_FLAGGED_CALLS = 6
"""The minimum number of flagged calls in a finding."""
MIN_LOG_RATIO = 7.0
"""The minimum log-likelihood ratio for significance: about 1,000 to 1."""

_DENSITY_THRESHOLDS = (0.3, 0.75)
_MIN_RATE_INCREASE = 0.25
_TOLERATED_RATE, _CHRONIC_RATE = 0.25, 0.5
_MAX_CANDIDATES = 50


def find_anomaly_windows(mask: BoolArray, chronic_mask: BoolArray | None = None) -> list[slice]:
    """Return the windows in which the rate of `mask` is significantly higher than elsewhere, in order.

    A window in which at least half of `chronic_mask` is set qualifies without a baseline.

    >>> find_anomaly_windows(np.array([False] * 30 + [True] * 10 + [False] * 30))
    [slice(30, 40, None)]
    """
    flagged_count = int(mask.sum())
    # Multiple-comparison correction: the threshold grows with the number of candidate positions.
    min_log_ratio = MIN_LOG_RATIO + log(len(mask) + 1)

    def is_anomalous(window: slice) -> bool:
        size, inside_count = window.stop - window.start, int(mask[window].sum())
        if chronic_mask is not None and exceeds_rate(
            int(chronic_mask[window].sum()), size, _CHRONIC_RATE, _TOLERATED_RATE, min_log_ratio
        ):
            return True
        other_size, outside_count = len(mask) - size, flagged_count - inside_count
        has_increased = (
            other_size > 0 and inside_count / size >= outside_count / other_size + _MIN_RATE_INCREASE
        )
        return (
            has_increased
            and compute_log_ratio(inside_count, size, outside_count, other_size) >= min_log_ratio
        )

    def search_windows(bounds: slice, thresholds: tuple[float, ...]) -> Iterator[slice]:
        for window in _iter_dense_windows(mask, bounds, thresholds[0]):
            if is_anomalous(window):
                subwindows = list(filter(is_anomalous, _split_window(mask, window)))
                yield from subwindows or [window]
            elif thresholds[1:]:  # A high constant rate can contain a much denser window.
                yield from search_windows(window, thresholds[1:])

    return (
        sorted(search_windows(slice(0, len(mask)), _DENSITY_THRESHOLDS), key=lambda window: window.start)
        if flagged_count >= MIN_FLAGGED_CALLS
        else []
    )


def compute_log_ratio(hit_count: int, size: int, other_hit_count: int, other_size: int) -> float:
    """Return the log-likelihood ratio of a separate rate for each sample against one pooled rate."""
    return (
        _compute_log_likelihood(hit_count, size)
        + _compute_log_likelihood(other_hit_count, other_size)
        - _compute_log_likelihood(hit_count + other_hit_count, size + other_size)
    )


def exceeds_rate(
    hit_count: int, size: int, min_rate: float, tolerated_rate: float, min_log_ratio: float = MIN_LOG_RATIO
) -> bool:
    """Return whether `hit_count / size` is at least `min_rate` and significantly above `tolerated_rate`."""
    if hit_count < max(MIN_FLAGGED_CALLS, min_rate * size):
        return False
    return (
        _compute_log_likelihood(hit_count, size)
        - hit_count * log(tolerated_rate)
        - (size - hit_count) * log(1 - tolerated_rate)
        >= min_log_ratio
    )


def _compute_log_likelihood(hit_count: int, size: int) -> float:
    return sum(count * log(count / size) for count in (hit_count, size - hit_count) if count)


def _iter_dense_windows(mask: BoolArray, bounds: slice, threshold: float) -> Iterator[slice]:
    """Yield disjoint windows in descending order of their sum of `mask - threshold`."""
    candidates: list[tuple[float, int, int, int, int]] = []

    def push_candidate(low: int, high: int) -> None:
        sums = np.concatenate([[0], np.cumsum(mask[low:high] - threshold)])
        gains = sums - np.minimum.accumulate(sums)
        stop = int(gains.argmax())
        start = int(sums[: stop + 1].argmin())
        if mask[low + start : low + stop].sum() >= MIN_FLAGGED_CALLS:
            heapq.heappush(candidates, (-gains[stop], low + start, low + stop, low, high))

    push_candidate(bounds.start, bounds.stop)
    for _ in range(_MAX_CANDIDATES):
        if not candidates:
            return
        *_, start, stop, low, high = heapq.heappop(candidates)
        yield slice(start, stop)
        push_candidate(low, start)
        push_candidate(stop, high)


def _split_window(mask: BoolArray, window: slice) -> list[slice]:
    """Split `window` at each run of unflagged calls that is too long to occur by chance."""
    indices = np.flatnonzero(mask[window]) + window.start
    unflagged_rate = 1 - len(indices) / (window.stop - window.start + 1)
    max_gap = (MIN_LOG_RATIO + log(len(indices))) / -log(unflagged_rate)
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > max(max_gap, 4 * MIN_FLAGGED_CALLS)) + 1)
    return [slice(int(group[0]), int(group[-1]) + 1) for group in groups if len(group) >= MIN_FLAGGED_CALLS]
