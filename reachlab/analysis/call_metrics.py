"""Per-call metrics shared by advice and diagnosis, and the thresholds for slow and starved calls."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from reachlab.analysis.columns import BoolArray, FloatArray
from reachlab.display.text import truncate_text
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.log_columns import OK, REFUSED, TIMEOUT, read_columns
from reachlab.store.log_query import LogQuery

SLOW_RATIO, SLOW_MARGIN_MS = 2, 50
"""A call is slow above both `SLOW_RATIO` times the baseline and the baseline plus `SLOW_MARGIN_MS`."""
_CATEGORY_COLUMNS = ("tool", "hash", "version", "variant", "agent", "status", "cause", "field")
_NUMERIC_COLUMNS = ("id", "outcome", "attempts", "busy", "size", "approved_at", "queue", "execution")
_MAX_SAMPLED_ERRORS = 500


def read_call_metrics(query: LogQuery) -> pd.DataFrame:
    """Return one row per finished call. Column `at` is the call's start time plus its approval wait."""
    log = read_columns(query.exclude_unfinished(), [*_CATEGORY_COLUMNS, *_NUMERIC_COLUMNS])
    return log.rename(columns={"approved_at": "at"})


def match_categories(calls: pd.DataFrame, column: str, *categories: str) -> BoolArray:
    """Return a mask of the calls whose `column` is in `categories`.

    `Series.isin` has a per-call overhead that is significant across 1,000 tools.
    """
    values: Any = calls[column].array
    is_match_by_code = np.array([*(name in categories for name in values.categories.tolist()), False])
    return np.asarray(is_match_by_code[values.codes])


def flag_timed_calls(calls: pd.DataFrame) -> BoolArray:
    """Flag timeouts and first-attempt successes. Fast failures and retries would bias the durations."""
    outcome = calls["outcome"].to_numpy()
    return np.asarray(((outcome == OK) & (calls["attempts"].to_numpy() == 1)) | (outcome == TIMEOUT))


def compute_slow_threshold(baseline_ms: float | FloatArray) -> FloatArray:
    """Return the duration in milliseconds above which a call is slow."""
    return np.asarray(np.maximum(baseline_ms * SLOW_RATIO, baseline_ms + SLOW_MARGIN_MS))


def is_sustained(slow_calls: pd.DataFrame) -> bool:
    """Return whether `slow_calls` span too long to result from one pause of the host.

    A host pause delays every in-flight call at the same time, so overlapping intervals count once.
    """
    durations = slow_calls["execution"].to_numpy()
    starts = (slow_calls["at"] * 1000 + slow_calls["queue"]).to_numpy()
    order = np.argsort(starts)
    starts, ends = starts[order], np.maximum.accumulate((starts + durations)[order])
    covered_ms = (ends - np.maximum(starts, np.concatenate([starts[:1], ends[:-1]]))).sum()
    return bool(covered_ms >= np.clip(2.5 * np.median(durations), 300, 2000))


def flag_starved_calls(calls: pd.DataFrame) -> BoolArray:
    """Flag calls that a full pool refused, or queued for long relative to the median execution time."""
    executed_mask = calls["outcome"].to_numpy() < REFUSED
    baseline_ms = np.median(calls["execution"].to_numpy()[executed_mask]) if executed_mask.any() else 0
    queue_ms, pool_busy, pool_size = (calls[name].to_numpy() for name in ("queue", "busy", "size"))
    # A burst that drains quickly is normal queueing, not starvation.
    deep_queue_mask = (pool_busy >= 2 * pool_size) & (queue_ms >= max(100, 3 * baseline_ms))
    long_wait_mask = (pool_busy >= pool_size) & (queue_ms >= max(1000, baseline_ms / 2))
    return np.asarray(
        ((pool_size > 0) & (deep_queue_mask | long_wait_mask)) | match_categories(calls, "cause", "pool")
    )


def find_top_error(db: Database, calls: pd.DataFrame) -> str:
    """Return the most frequent error among the last `_MAX_SAMPLED_ERRORS` of `calls`, or an empty string."""
    errors = CallStore(db).list_errors(calls["id"].tail(_MAX_SAMPLED_ERRORS).tolist())
    return truncate_text(Counter(errors).most_common(1)[0][0], 240) if errors else ""


def format_top_error(db: Database, calls: pd.DataFrame) -> str:
    """Return a sentence that quotes the most frequent error of `calls`, or an empty string."""
    return f' Most frequent error: "{error}"' if (error := find_top_error(db, calls)) else ""
