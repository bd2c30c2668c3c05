"""Compute load test metrics, and compare each version with the first (the baseline)."""

from typing import Any

import numpy as np
import pandas as pd

from reachlab.analysis.call_metrics import format_top_error
from reachlab.analysis.durations import format_duration
from reachlab.analysis.latency import compute_percentiles
from reachlab.analysis.load_test.runner import LoadTest
from reachlab.analysis.load_test.t_distribution import compute_t_critical_value
from reachlab.analysis.report import Report
from reachlab.core.errors import StoreError
from reachlab.core.wilson_interval import compute_wilson_interval
from reachlab.store.database import Database
from reachlab.store.log_columns import ERROR, OK, REFUSED, TIMEOUT, read_columns
from reachlab.store.log_query import LogQuery

_LOG_COLUMNS = ("version", "status", "id", "outcome", "busy", "size", "total", "queue", "execution")
_COMPARED_METRICS = ("p50_ms", "p95_ms", "error_rate", "pool_use")
_MIN_ROUNDS = 3
_MIN_RELATIVE_CHANGE, _MIN_CHANGE_MS = 0.05, 1
_UNKNOWN_INTERVAL: tuple[float, ...] = (np.nan, np.nan, np.nan)


def build_load_test_report(db: Database, load_test: LoadTest) -> Report:
    """Return one row per version. Compared metrics have `_difference`, `_low` and `_high` columns."""
    round_by_call = {
        call_id: batch.round for batch in load_test.batches for call_id in batch.call_ids if call_id
    }
    if not round_by_call:
        raise StoreError(f"{db.path} cannot be written, so no call of the load test ran.")
    query = LogQuery(db, "calls", min_id=min(round_by_call)).filter_by_values("load_test", [load_test.id])
    log = read_columns(query, _LOG_COLUMNS)
    log["round"] = log["id"].map(round_by_call)
    # Bonferroni correction: a verdict tests three metrics for each non-baseline version.
    alpha = 0.05 / (3 * max(1, len(load_test.versions) - 1))
    rows, notes, plot_frames, baseline = [], [], [], None
    for version in load_test.versions:
        version_calls = log[log["version"] == version]
        seconds_by_round = {
            batch.round: batch.seconds for batch in load_test.batches if batch.version == version
        }
        # Exclude the first round's timings as warm-up: they include worker start-up.
        if (
            len(seconds_by_round) > _MIN_ROUNDS
            and (version_calls["outcome"][version_calls["round"] > 0] == OK).any()
        ):
            del seconds_by_round[0]
        timed_calls = version_calls[version_calls["round"].isin(list(seconds_by_round))]
        row = {
            "tool": load_test.tool,
            "version": version,
            **_count_outcomes(version_calls),
            **_compute_timing_metrics(timed_calls, sum(seconds_by_round.values())),
        }
        round_metrics = pd.DataFrame(
            [
                _compute_timing_metrics(version_calls[version_calls["round"] == round_index], round_seconds)
                for round_index, round_seconds in seconds_by_round.items()
            ]
        )
        plot_frames.append(timed_calls.assign(name=f"version {version}"))
        baseline = baseline or (row, round_metrics)
        rows.append(
            row | _compare_with_baseline(row, round_metrics, *baseline, alpha) | {"load_test": load_test.id}
        )
        if len(failed_calls := version_calls[version_calls["outcome"] != OK]):
            notes.append(
                f"Version {version}: {len(failed_calls):,} calls did not "
                f"succeed.{format_top_error(db, failed_calls)}"
            )

    def create_plot() -> Any:
        from reachlab.analysis.plots import plot_distribution

        return plot_distribution(pd.concat(plot_frames), "name")

    headline = " ".join(_format_verdict(row, rows[0], load_test) for row in rows[1:] or rows)
    display_columns = [
        "version",
        "calls",
        "p50_ms",
        "p95_ms",
        "error_rate",
        "per_second",
        "pool_use",
        "verdict",
    ]
    return Report(
        pd.DataFrame(rows), headline, lambda frame: frame[display_columns], create_plot, notes=notes
    )


def _count_outcomes(calls: pd.DataFrame) -> dict[str, Any]:
    outcome = calls["outcome"]
    ok_count, limited_count = int((outcome == OK).sum()), int((calls["status"] == "limited").sum())
    return {
        "calls": len(calls),
        "ok": ok_count,
        "timeouts": int((outcome == TIMEOUT).sum()),
        "errors": int((outcome == ERROR).sum()),
        "refused": int((outcome == REFUSED).sum()),
        "limited": limited_count,
        # Versions share the tool's rate limit, so rate-limited calls are excluded from the error rate.
        "error_rate": 1 - ok_count / (len(calls) - limited_count) if len(calls) > limited_count else np.nan,
    }


def _compute_timing_metrics(calls: pd.DataFrame, seconds: float) -> dict[str, Any]:
    outcome, pool_size = calls["outcome"], int(calls["size"].to_numpy().max(initial=0))
    # Exclude errors, which are often fast and would lower the percentiles.
    p50, p95, p99 = compute_percentiles(calls["total"][outcome.isin([OK, TIMEOUT])].to_numpy())
    return {
        "p50_ms": p50,
        "p95_ms": p95,
        "p99_ms": p99,
        "per_second": (outcome == OK).sum() / seconds,
        "queue_p95_ms": compute_percentiles(calls["queue"][outcome < REFUSED].to_numpy())[1],
        "pool_size": pool_size,
        "pool_peak": min(pool_size, int(calls["busy"].to_numpy().max(initial=0)) + 1),
        "pool_use": min(1, calls["execution"].sum() / 1000 / seconds / pool_size) if pool_size else np.nan,
    }


def _compare_with_baseline(
    row: dict[str, Any],
    round_metrics: pd.DataFrame,
    baseline: dict[str, Any],
    baseline_round_metrics: pd.DataFrame,
    alpha: float,
) -> dict[str, Any]:
    if row is baseline:
        intervals, verdict = dict.fromkeys(_COMPARED_METRICS, _UNKNOWN_INTERVAL), "base"
    else:
        intervals = {
            name: _compute_paired_interval(round_metrics[name] - baseline_round_metrics[name], alpha)
            if name in round_metrics
            else _compute_error_rate_interval(row, baseline, alpha)
            for name in _COMPARED_METRICS
        }
        verdict = _decide_verdict(intervals, baseline)
    suffixes = ("difference", "low", "high")
    return {
        f"{name}_{suffix}": value
        for name, interval in intervals.items()
        for suffix, value in zip(suffixes, interval, strict=True)
    } | {"verdict": verdict}


def _compute_paired_interval(differences: pd.Series[float], alpha: float) -> tuple[float, ...]:
    """Return the mean and t interval of per-round `differences`, since concurrent calls are correlated."""
    values = differences.dropna().to_numpy()
    mean = float(values.mean()) if len(values) else np.nan
    if len(values) < _MIN_ROUNDS:
        return mean, np.nan, np.nan
    standard_error = float(values.std(ddof=1) / np.sqrt(len(values)))
    half_width = compute_t_critical_value(len(values) - 1, alpha) * standard_error
    return mean, mean - half_width, mean + half_width


def _compute_error_rate_interval(
    row: dict[str, Any], baseline: dict[str, Any], alpha: float
) -> tuple[float, ...]:
    """Return the error rate difference and its Newcombe interval, built from two Wilson intervals."""
    new, old = row["error_rate"], baseline["error_rate"]
    if np.isnan(new - old):
        return _UNKNOWN_INTERVAL
    (low, high), (old_low, old_high) = (
        compute_wilson_interval(
            version_row["error_rate"], version_row["calls"] - version_row["limited"], alpha
        )
        for version_row in (row, baseline)
    )
    return (
        new - old,
        new - old - np.hypot(new - low, old_high - old),
        new - old + np.hypot(high - new, old - old_low),
    )


def _decide_verdict(intervals: dict[str, tuple[float, ...]], baseline: dict[str, Any]) -> str:
    directions = set()
    for name in _COMPARED_METRICS[:3]:
        difference, low, high = intervals[name]
        if abs(difference) >= (
            0 if name == "error_rate" else max(_MIN_CHANGE_MS, _MIN_RELATIVE_CHANGE * baseline[name])
        ):
            directions |= {"worse"} if low > 0 else {"better"} if high < 0 else set()
    return "mixed" if len(directions) > 1 else directions.pop() if directions else "undecided"


def _format_verdict(row: dict[str, Any], baseline: dict[str, Any], load_test: LoadTest) -> str:
    concurrency_text = f"at concurrency {load_test.plan.concurrency:,}"
    if row is baseline:
        latency_text = (
            f"p50 {format_duration(row['p50_ms'])}, p95 {format_duration(row['p95_ms'])}, "
            if row["ok"]
            else ""
        )
        return (
            f"{load_test.tool} {concurrency_text}: {latency_text}{row['ok']:,} of {row['calls']:,} calls ok."
        )
    verdict_phrases = {
        "undecided": "is not significantly different from",
        "mixed": "has mixed results against",
    }
    metric_texts = []
    for name in _COMPARED_METRICS[:3]:
        interval = [row[f"{name}_{suffix}"] for suffix in ("difference", "low", "high")]
        if not np.isnan(interval).any():
            texts = [
                f"{value:+.1%}" if name == "error_rate" else "+" * bool(value > 0) + format_duration(value)
                for value in interval
            ]
            metric_texts.append(
                f"{name.removesuffix('_ms').replace('_', ' ')} {texts[0]} ({texts[1]} to {texts[2]})"
            )
    verdict = verdict_phrases.get(row["verdict"], f"is {row['verdict']} than")
    details = f": {', '.join(metric_texts)}" if metric_texts else ""
    return (
        f"Version {row['version']} of {load_test.tool} {verdict} version {baseline['version']} "
        f"{concurrency_text}{details}."
    )
