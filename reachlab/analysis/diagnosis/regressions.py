"""Detect a version or variant that is worse than its baseline from its first calls to its last."""

from collections.abc import Callable, Iterator, Mapping
from math import ceil

import numpy as np
import pandas as pd

from reachlab.analysis.call_metrics import (
    SLOW_RATIO,
    compute_slow_threshold,
    flag_timed_calls,
    format_top_error,
    is_sustained,
    match_categories,
)
from reachlab.analysis.columns import BoolArray, group_by_category
from reachlab.analysis.diagnosis.anomaly_windows import MIN_FLAGGED_CALLS, MIN_LOG_RATIO, compute_log_ratio
from reachlab.analysis.diagnosis.finding import Finding, format_call_fraction
from reachlab.analysis.durations import format_duration
from reachlab.store.database import Database
from reachlab.store.log_columns import REFUSED, REPLAY

Symptom = Callable[[pd.DataFrame], tuple[BoolArray, BoolArray]]
"""Returns two masks: the calls that have the symptom, and the calls that are eligible for it."""


def _flag_executed_calls(calls: pd.DataFrame) -> BoolArray:
    return np.asarray(calls["outcome"].to_numpy() < REFUSED)


def _build_category_symptom(column: str, category: str) -> Symptom:
    return lambda calls: (match_categories(calls, column, category), np.ones(len(calls), bool))


_VERSION_SYMPTOMS: dict[str, Symptom] = {
    "failed": lambda calls: (
        match_categories(calls, "status", "error", "timeout"),
        _flag_executed_calls(calls),
    ),
    "were invalid": _build_category_symptom("status", "invalid"),
    "needed a retry": lambda calls: (calls["attempts"].to_numpy() > 1, _flag_executed_calls(calls)),
}
# A variant changes the model's requests, not the service's behavior.
_VARIANT_SYMPTOMS: dict[str, Symptom] = {
    "were invalid": _build_category_symptom("status", "invalid"),
    "failed": _build_category_symptom("cause", "tool"),
    "were rejected": _build_category_symptom("cause", "rejected"),
}
_MIN_CALLS, _BASELINE_CALL_COUNT = 8, 500
_MIN_RATE_INCREASE = 0.1


def find_variant_regressions(db: Database, calls: pd.DataFrame) -> Iterator[tuple[Finding, pd.DataFrame]]:
    """Yield a finding and all calls of each regressed variant, compared within one tool version.

    The baseline is `base`, or the first variant seen if `base` has too few calls.
    """
    for version_calls in group_by_category(calls, "hash").values() if calls["variant"].nunique() > 1 else ():
        variants = _group_calls(version_calls, "variant")
        if len(variants) > 1:
            baseline_name = "base" if "base" in variants else next(iter(variants))
            baseline_calls = variants.pop(baseline_name)
            for name, new_calls in variants.items():
                if regression := _find_rate_regression(
                    db,
                    new_calls,
                    _select_baseline_calls(new_calls, baseline_calls),
                    _VARIANT_SYMPTOMS,
                    f"under {baseline_name}",
                ):
                    remedy = f"Revert to {baseline_name}, or fix the variant and compare the two on cases."
                    yield (
                        Finding(
                            "variant regression",
                            regression[0],
                            f"Under {name}, {regression[1]}",
                            remedy,
                            name,
                        ),
                        new_calls,
                    )


def find_version_regressions(db: Database, calls: pd.DataFrame) -> Iterator[tuple[Finding, pd.DataFrame]]:
    """Yield a finding and all calls of each version that is worse than the last good version.

    Versions are distinguished by content hash, so an edit under the same version name counts.
    """
    last_good_calls = None
    for new_calls in _group_calls(calls, "hash").values() if calls["hash"].nunique() > 1 else ():
        if last_good_calls is not None:
            version, baseline_version = (
                str(group["version"].iloc[0]) for group in (new_calls, last_good_calls)
            )
            name = f"version {version}" if version != baseline_version else f"version {version} as edited"
            baseline_text = (
                f"on version {baseline_version}" if version != baseline_version else "before the edit"
            )
            baseline_calls = _select_baseline_calls(new_calls, last_good_calls)
            if regression := _find_rate_regression(
                db, new_calls, baseline_calls, _VERSION_SYMPTOMS, baseline_text
            ) or _find_latency_regression(new_calls, baseline_calls, baseline_text):
                remedy = "Revert to the last good version, and compare the two in a load test."
                yield (
                    Finding(
                        "version regression", regression[0], f"On {name}, {regression[1]}", remedy, version
                    ),
                    new_calls,
                )
                continue
        last_good_calls = new_calls


def _group_calls(calls: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Group non-replayed calls by `column`, in order of first appearance, and drop small groups."""
    groups = group_by_category(calls[calls["outcome"].to_numpy() != REPLAY], column)
    return {name: group for name, group in groups.items() if len(group) >= _MIN_CALLS}


def _select_baseline_calls(new_calls: pd.DataFrame, baseline_calls: pd.DataFrame) -> pd.DataFrame:
    """Return the `baseline_calls` concurrent with or just before `new_calls`, to match their conditions."""
    start, stop = baseline_calls["at"].to_numpy().searchsorted(new_calls["at"].to_numpy()[[0, -1]])
    return baseline_calls.iloc[
        max(0, start - _BASELINE_CALL_COUNT) : stop if stop >= _MIN_CALLS else _BASELINE_CALL_COUNT
    ]


def _find_rate_regression(
    db: Database,
    new_calls: pd.DataFrame,
    baseline_calls: pd.DataFrame,
    symptoms: Mapping[str, Symptom],
    baseline_text: str,
) -> tuple[pd.DataFrame, str] | None:
    for description, symptom in symptoms.items():
        (symptom_mask, eligible_mask) = symptom(new_calls)
        (baseline_symptom_mask, baseline_eligible_mask) = symptom(baseline_calls)
        if _has_rate_increased(
            new_mask := symptom_mask[eligible_mask],
            baseline_mask := baseline_symptom_mask[baseline_eligible_mask],
        ):
            affected_calls = new_calls[symptom_mask & eligible_mask]
            evidence = (
                f"{format_call_fraction(len(affected_calls), len(new_mask))} {description}, against "
                f"{format_call_fraction(int(baseline_mask.sum()), len(baseline_mask))} {baseline_text}."
            )
            return affected_calls, evidence + format_top_error(db, affected_calls)
    return None


def _find_latency_regression(
    new_calls: pd.DataFrame, baseline_calls: pd.DataFrame, baseline_text: str
) -> tuple[pd.DataFrame, str] | None:
    new_calls, baseline_calls = (
        new_calls[flag_timed_calls(new_calls)],
        baseline_calls[flag_timed_calls(baseline_calls)],
    )
    new_ms, baseline_ms = new_calls["execution"].median(), baseline_calls["execution"].median()
    if not new_ms >= compute_slow_threshold(baseline_ms):
        return None
    threshold = baseline_ms * (new_ms / baseline_ms if baseline_ms else SLOW_RATIO) ** 0.5
    slow_mask = (new_calls["execution"] > threshold).to_numpy()
    if not (
        _has_rate_increased(slow_mask, (baseline_calls["execution"] > threshold).to_numpy())
        and is_sustained(new_calls[slow_mask])
    ):
        return None
    return (
        new_calls[slow_mask],
        f"{len(new_calls):,} calls took a median of {format_duration(new_ms)}, "
        f"against {format_duration(baseline_ms)} {baseline_text}.",
    )


def _has_rate_increased(new_mask: BoolArray, baseline_mask: BoolArray) -> bool:
    """Return whether the rate increased at the change itself, unlike an outage with unrelated bounds."""
    hit_count = int(new_mask.sum())
    if hit_count < MIN_FLAGGED_CALLS or len(baseline_mask) < _MIN_CALLS:
        return False
    rate, baseline_rate = hit_count / len(new_mask), float(baseline_mask.mean())
    if (
        rate < max(baseline_rate + _MIN_RATE_INCREASE, 2 * baseline_rate)
        or compute_log_ratio(hit_count, len(new_mask), int(baseline_mask.sum()), len(baseline_mask))
        < MIN_LOG_RATIO
    ):
        return False
    sample_size = min(ceil(10 / rate), len(new_mask) // 2)
    threshold = baseline_rate + (rate - baseline_rate) / 3
    return bool(
        np.mean(baseline_mask[-sample_size:]) < (baseline_rate + rate) / 2
        and min(new_mask[:sample_size].mean(), new_mask[-sample_size:].mean()) > threshold
    )
