"""Latency percentiles of tool calls and model replies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from reachlab.analysis.columns import FloatArray, IndexArray
from reachlab.analysis.filters import parse_names
from reachlab.analysis.frames import TEXT_DTYPE, build_frame
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.store.log_columns import REFUSED, read_columns, read_model_durations
from reachlab.store.log_query import LogQuery

PERCENTILES = (50, 95, 99)
PHASES = ("model", "gateway", "queue", "approval", "execution")
GROUPINGS = ("tool", "version", "agent", "variant")
_COUNT_COLUMNS = ("calls", "timeouts", "errors", "refused", "replays")
_PERCENTILE_COLUMNS = [f"p{percentile}_ms" for percentile in PERCENTILES]
_PHASE_COLUMNS = [f"{phase}_{name}" for phase in PHASES for name in _PERCENTILE_COLUMNS]


def build_latency_table(query: LogQuery, by: str | Sequence[str] = "tool") -> pd.DataFrame:
    """Return one row per group in `by`, with outcome counts and total and per-phase percentiles."""
    by = list(dict.fromkeys(parse_names(by))) or ["tool"]
    for name in by:
        if name not in GROUPINGS:
            raise InputError(
                f"by: {format_unknown_name('grouping', name, GROUPINGS)} Or pass by='model' alone."
            )
    log = read_columns(query.exclude_unfinished(), [*by, "outcome", *PHASES])
    outcomes, durations = log["outcome"].to_numpy(), {phase: log[phase].to_numpy() for phase in PHASES}
    rows = []
    for indices in _group_indices(log, by):
        outcome = outcomes[indices]
        ok, timeouts, errors, refused, replays = np.bincount(outcome, minlength=len(_COUNT_COLUMNS))
        executed_indices = indices[outcome < REFUSED]
        group_durations = {phase: column[executed_indices] for phase, column in durations.items()}
        total = group_durations["gateway"] + group_durations["queue"] + group_durations["execution"]
        group_key = [log[name].array[indices[0]] for name in by]
        values = [
            value for column in (total, *group_durations.values()) for value in compute_percentiles(column)
        ]
        rows.append([*group_key, ok + timeouts + errors, timeouts, errors, refused, replays, *values])
    dtypes: dict[str, Any] = dict.fromkeys(by, TEXT_DTYPE) | dict.fromkeys(_COUNT_COLUMNS, "int64")
    table = build_frame(rows, dtypes | dict.fromkeys([*_PERCENTILE_COLUMNS, *_PHASE_COLUMNS], "float64"))
    return table.sort_values(by, ignore_index=True)


def build_model_latency_table(query: LogQuery) -> pd.DataFrame:
    """Return one row per model, with latency percentiles of its replies, including final answers."""
    rows = [
        [model, len(durations), *compute_percentiles(durations)]
        for model, durations in read_model_durations(query).items()
    ]
    return build_frame(
        rows, {"model": TEXT_DTYPE, "replies": "int64", **dict.fromkeys(_PERCENTILE_COLUMNS, "float64")}
    )


def compute_percentiles(durations: FloatArray) -> list[float]:
    """Return p50, p95 and p99 of the non-NaN `durations`, using numpy's default method."""
    sorted_durations = np.sort(durations[~np.isnan(durations)])  # np.sort is vectorized; partitioning is not.
    return (
        list(np.percentile(sorted_durations, PERCENTILES))
        if len(sorted_durations)
        else [np.nan] * len(PERCENTILES)
    )


def _group_indices(log: pd.DataFrame, by: list[str]) -> list[IndexArray]:
    # Group by category code, so that calls with a NULL version or variant also form a group.
    sizes = [len(log[name].cat.categories) + 1 for name in by]
    keys = np.ravel_multi_index([log[name].cat.codes.to_numpy(np.int64) + 1 for name in by], sizes)
    keys = keys.astype(np.min_scalar_type(keys.max(initial=0)))  # Small integers sort in linear time.
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []
