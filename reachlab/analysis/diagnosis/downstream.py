"""Detect downstream service problems and pool exhaustion in one tool's calls."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from reachlab.analysis.call_metrics import (
    SLOW_RATIO,
    compute_slow_threshold,
    flag_starved_calls,
    flag_timed_calls,
    format_top_error,
    is_sustained,
    match_categories,
)
from reachlab.analysis.columns import BoolArray, FloatArray
from reachlab.analysis.diagnosis.anomaly_windows import MIN_FLAGGED_CALLS, find_anomaly_windows
from reachlab.analysis.diagnosis.finding import Finding, format_call_fraction
from reachlab.analysis.durations import format_duration
from reachlab.display.text import format_count
from reachlab.store.database import Database
from reachlab.store.log_columns import ERROR, REFUSED, REPLAY, TIMEOUT

_MIN_STORM_ATTEMPT_RATIO = 1.5
_MIN_BASELINE_CALLS = 8


def find_slowdowns(calls: pd.DataFrame, include_chronic: bool) -> Iterator[Finding]:
    """Yield a finding per window in which one tool version was much slower than its baseline."""
    outcome, breaker_mask = calls["outcome"].to_numpy(), _flag_breaker_refusals(calls)
    indices = np.flatnonzero((outcome < REFUSED) | breaker_mask)
    timeout_mask = _forward_fill_flags(outcome[indices] == TIMEOUT, breaker_mask[indices])
    keep_mask = flag_timed_calls(calls)[indices] | timeout_mask
    indices, timeout_mask = indices[keep_mask], timeout_mask[keep_mask]
    breaker_mask = breaker_mask[indices]
    durations = (calls["execution"].to_numpy() / calls["attempts"].to_numpy().clip(1))[indices]
    threshold_ms = compute_slow_threshold(_estimate_baseline_ms(durations[~breaker_mask]))
    slow_mask = (durations >= threshold_ms) | timeout_mask
    windows = find_anomaly_windows(slow_mask, timeout_mask if include_chronic else None)
    baseline_mask = ~breaker_mask
    for window in windows:
        baseline_mask[window] = False
    for window in windows:
        executed_mask, affected_calls = ~breaker_mask[window], calls.iloc[indices[window][slow_mask[window]]]
        is_shifted = (
            baseline_mask.any()
            and executed_mask.any()
            and _has_shifted(durations[window][executed_mask], durations[baseline_mask])
            and is_sustained(affected_calls)
        )
        slow_durations = durations[window][slow_mask[window] & executed_mask]
        if not (is_shifted or timeout_mask[window].sum() >= MIN_FLAGGED_CALLS) or not len(slow_durations):
            continue
        evidence = (
            f"{format_call_fraction(len(slow_durations), int(executed_mask.sum()))} were slow, "
            f"at a median of {format_duration(np.median(slow_durations))}"
        )
        evidence += (
            f" against {format_duration(np.median(durations[baseline_mask]))} at other times."
            if baseline_mask.any()
            else "."
        )
        if timeout_count := int((timeout_mask[window] & executed_mask).sum()):
            evidence += f" {timeout_count:,} timed out."
        remedy = "Check the downstream service. A longer timeout or a larger pool only adds to its load."
        yield Finding(
            "slow downstream", affected_calls, evidence + _format_breaker_note(affected_calls), remedy
        )


def find_retry_storms(db: Database, calls: pd.DataFrame, include_chronic: bool) -> Iterator[Finding]:
    """Yield a finding per window of frequent gateway retries, or of resends with the same request id."""
    outcome = calls["outcome"].to_numpy()
    resent_mask = (outcome == REPLAY) & match_categories(calls, "status", "error", "timeout")
    indices = np.flatnonzero((outcome < REFUSED) | resent_mask)
    retry_mask = ((calls["attempts"].to_numpy() > 1) | resent_mask)[indices]
    for window in find_anomaly_windows(retry_mask, retry_mask if include_chronic else None):
        window_calls = calls.iloc[indices[window]]
        resend_count = int((window_calls["outcome"] == REPLAY).sum())
        attempt_count = int(window_calls["attempts"].sum())
        call_count = len(window_calls) - resend_count
        if attempt_count + resend_count < _MIN_STORM_ATTEMPT_RATIO * call_count:
            continue
        sentences = []
        if resend_count:
            sentences.append(f"Callers resent failed requests {format_count(resend_count, 'time')}.")
        if attempt_count > call_count:
            failed_count = int(window_calls["outcome"].isin([ERROR, TIMEOUT]).sum())
            sentences.append(
                f"Retries made {attempt_count:,} attempts of {format_count(call_count, 'call')}; "
                f"{failed_count:,} still failed."
            )
        remedy = "Lower retries or raise backoff. A lower breaker_failures opens the circuit breaker sooner."
        yield Finding(
            "retry storm",
            window_calls[retry_mask[window]],
            " ".join(sentences) + format_top_error(db, window_calls),
            remedy,
        )


def find_outages(db: Database, calls: pd.DataFrame, include_chronic: bool) -> Iterator[Finding]:
    """Yield a finding per window in which the tool returned errors."""
    indices = np.flatnonzero((calls["outcome"].to_numpy() < REFUSED) | _flag_breaker_refusals(calls))
    breaker_mask = _flag_breaker_refusals(calls)[indices]
    failed_mask = _forward_fill_flags(
        match_categories(calls, "cause", "tool", "transient")[indices], breaker_mask
    )
    for window in find_anomaly_windows(failed_mask, failed_mask if include_chronic else None):
        window_calls, executed_mask = calls.iloc[indices[window]], ~breaker_mask[window]
        affected_calls = window_calls[failed_mask[window]]
        failed_calls = window_calls[failed_mask[window] & executed_mask]
        if len(failed_calls):
            evidence = (
                f"{format_call_fraction(len(failed_calls), int(executed_mask.sum()))} "
                f"failed.{_format_breaker_note(affected_calls)}"
            )
            remedy = "Check the downstream service, or set a fallback for the tool."
            yield Finding(
                "failing downstream", affected_calls, evidence + format_top_error(db, failed_calls), remedy
            )


def find_pool_exhaustion(calls: pd.DataFrame) -> Iterator[Finding]:
    """Yield a finding per window in which calls queued for long for a pool slot."""
    indices = np.flatnonzero(calls["size"].to_numpy() > 0)
    starved_mask = flag_starved_calls(calls)[indices]
    for window in find_anomaly_windows(starved_mask, starved_mask):
        window_calls = calls.iloc[indices[window]]
        affected_calls = window_calls[starved_mask[window]]
        executed_calls = window_calls[window_calls["outcome"] < REFUSED]
        evidence = (
            f"{format_call_fraction(len(affected_calls), len(window_calls))} waited for the pool of "
            f"{affected_calls['size'].max():,}, for a median of "
            f"{format_duration(affected_calls['queue'].median())}, "
            f"with up to {affected_calls['busy'].max() + 1:,} concurrent calls."
        )
        if len(executed_calls):
            evidence += f" The tool itself took {format_duration(executed_calls['execution'].median())}."
        if refused_count := int((affected_calls["cause"] == "pool").sum()):
            evidence += f" {refused_count:,} were refused."
        remedy = "Raise the tool's concurrency if the service has capacity, or reduce the call rate."
        yield Finding("exhausted pool", affected_calls, evidence, remedy)


def _estimate_baseline_ms(durations: FloatArray) -> float:
    """Return the minimum median over prefixes of `durations`, since a slowdown may cover most of the log."""
    medians, prefix_size = [np.median(durations) if len(durations) else np.nan], _MIN_BASELINE_CALLS
    while prefix_size < len(durations):
        medians.append(np.median(durations[:prefix_size]))
        prefix_size *= 2
    return float(min(medians))


def _has_shifted(window_durations: FloatArray, baseline_durations: FloatArray) -> bool:
    return bool(
        (
            np.percentile(window_durations, [50, 75])
            >= SLOW_RATIO * np.percentile(baseline_durations, [50, 75])
        ).any()
    )


def _flag_breaker_refusals(calls: pd.DataFrame) -> BoolArray:
    return match_categories(calls, "cause", "breaker")


def _forward_fill_flags(mask: BoolArray, breaker_mask: BoolArray) -> BoolArray:
    """Give each call that the open circuit breaker refused the flag of the last executed call."""
    return np.asarray(mask[np.maximum.accumulate(np.where(breaker_mask, 0, np.arange(len(mask))))])


def _format_breaker_note(calls: pd.DataFrame) -> str:
    refused_count = int(_flag_breaker_refusals(calls).sum())
    return f" The circuit breaker opened, and refused {refused_count:,} more." if refused_count else ""
