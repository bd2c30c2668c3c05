"""Recommend a timeout and a rate limit for each tool that has enough logged calls."""

from collections.abc import Callable
from math import ceil, floor, log10
from typing import Any

import numpy as np
import pandas as pd

from reachlab.analysis.call_metrics import (
    compute_slow_threshold,
    flag_starved_calls,
    flag_timed_calls,
    read_call_metrics,
)
from reachlab.analysis.columns import group_by_tool
from reachlab.analysis.durations import format_duration
from reachlab.analysis.frames import TEXT_DTYPE, build_frame
from reachlab.analysis.latency import compute_percentiles
from reachlab.analysis.report import Report
from reachlab.core.listing import join_truncated
from reachlab.display.text import format_count
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.store.log_columns import REFUSED, TIMEOUT
from reachlab.store.log_query import LogQuery

COLUMNS: dict[str, Any] = {
    "tool": TEXT_DTYPE,
    "topic": TEXT_DTYPE,
    "advice": TEXT_DTYPE,
    "value": "float64",
    "evidence": TEXT_DTYPE,
}
MIN_CALLS = 60
"""With fewer calls, the probability that none has reached the true p95 exceeds 5%."""
MIN_MINUTES = 10
SAFETY_FACTOR = 1.5
_MIN_TIMEOUT_SECONDS = 0.1
_TAIL_RATIO, _CENSORED_TAIL_RATIO, _MIN_TAIL_MS, _MIN_TAIL_CALLS = 10, 5, 100, 3
_MIN_STARVED_FRACTION = 0.05

AdviceRow = tuple[str, str, float | None, str]


def build_advice_report(
    query: LogQuery, get_registered_tool: Callable[[str], RegisteredTool | None]
) -> Report:
    """Return one row per recommendation. `value` is seconds (timeout) or calls per minute (rate limit)."""
    log = read_call_metrics(query)
    log = log[log["hash"].notna()]
    rows: list[Any] = []
    tools_by_requirement: dict[str, list[str]] = {}
    for tool, tool_calls in group_by_tool(log):
        # Use one version only: an older version's durations do not predict the current one's.
        registered_tool, hashes = get_registered_tool(tool), tool_calls["hash"]
        has_current_calls = registered_tool is not None and (hashes == registered_tool.hash).any()
        version_calls = tool_calls[
            hashes == (registered_tool.hash if registered_tool and has_current_calls else hashes.iloc[-1])
        ]
        advice_by_requirement = {
            f"A timeout needs {MIN_CALLS} calls of one version": _advise_timeout(
                version_calls, registered_tool if has_current_calls else None
            ),
            f"A rate limit needs calls in {MIN_MINUTES} different minutes": _advise_rate_limit(tool_calls),
        }
        for requirement, advice in advice_by_requirement.items():
            rows += [(tool, *row) for row in advice]
            if not advice:
                tools_by_requirement.setdefault(requirement, []).append(tool)
    notes = [
        f"{requirement}. Insufficient data: {join_truncated(tools, 5)}."
        for requirement, tools in tools_by_requirement.items()
    ]

    def create_plot() -> Any:
        from reachlab.analysis.plots import plot_distribution

        timed_calls = log[flag_timed_calls(log)]
        return plot_distribution(
            timed_calls.assign(total=timed_calls["execution"] / timed_calls["attempts"]), "tool"
        )

    count_text = format_count(len(rows), "recommendation") if rows else "No advice yet"
    headline = f"{count_text}, from {format_count(len(log), 'call')}."
    return Report(
        build_frame(rows, COLUMNS),
        headline,
        lambda rows: rows.drop(columns="value"),
        create_plot,
        notes=notes,
        max_rows=6,
    )


def _advise_timeout(calls: pd.DataFrame, registered_tool: RegisteredTool | None) -> list[AdviceRow]:
    timed_calls = calls[flag_timed_calls(calls)]
    if len(timed_calls) < MIN_CALLS:
        return []
    durations = (timed_calls["execution"] / timed_calls["attempts"]).to_numpy()
    p50, p95, p99 = compute_percentiles(durations)
    timeout_count = int((timed_calls["outcome"] == TIMEOUT).sum())
    is_censored = timeout_count >= 0.01 * len(timed_calls)
    summary = (
        f"Over {len(timed_calls):,} calls: p50 {format_duration(p50)}, p95 {format_duration(p95)}, "
        f"p99 {format_duration(p99)}"
    )
    summary += f"; {timeout_count:,} timed out." if timeout_count else "."
    rows: list[AdviceRow] = []
    if (starved_mask := flag_starved_calls(calls)).mean() >= _MIN_STARVED_FRACTION:
        starved_calls = calls[starved_mask]
        evidence = (
            f"{len(starved_calls):,} of {len(calls):,} calls waited for the pool of "
            f"{starved_calls['size'].max():,}, "
            f"for a median of {format_duration(starved_calls['queue'].median())}. "
            f"A longer timeout would only hold pool slots for longer. {summary}"
        )
        is_slow = starved_calls["execution"].median() >= compute_slow_threshold(p50)
        recommendation = (
            "find why the tool slows down, which fills its pool" if is_slow else "raise concurrency"
        )
        rows.append(("full pool", recommendation, None, evidence))
    # Timeouts censor the tail, so a lower ratio to p50 applies to censored data.
    tail_threshold = max(p50 * (_CENSORED_TAIL_RATIO if is_censored else _TAIL_RATIO), p50 + _MIN_TAIL_MS)
    if p99 >= tail_threshold and (tail_count := int((durations >= tail_threshold).sum())) >= _MIN_TAIL_CALLS:
        evidence = (
            f"{summary} {tail_count:,} took over {format_duration(tail_threshold)}. "
            "A timeout long enough for them would hide that."
        )
        rows.append(("long tail", "find what the slowest calls have in common", None, evidence))
    if rows:
        return rows
    target_seconds = (p95 + SAFETY_FACTOR * (p99 - p50)) / 1000
    evidence = f"{summary} This is p95 plus {SAFETY_FACTOR} times the jitter (p99 minus p50)"
    if is_censored:
        target_seconds = max(
            target_seconds,
            SAFETY_FACTOR * float(np.median(durations[timed_calls["outcome"] == TIMEOUT])) / 1000,
        )
        evidence += f", and at least {SAFETY_FACTOR} times the timeout that cancelled the slowest calls"
    elif target_seconds < _MIN_TIMEOUT_SECONDS:
        evidence += f", raised to the minimum of {_MIN_TIMEOUT_SECONDS} s"
    seconds = _round_up(max(target_seconds, _MIN_TIMEOUT_SECONDS))
    evidence += (
        f". {int((durations > seconds * 1000).sum()):,} of these calls would have timed out."
        if not is_censored
        else "."
    )
    evidence += f" The current timeout is {registered_tool.timeout:g} s." if registered_tool else ""
    return [("timeout", f"timeout={seconds:g}", seconds, evidence)]


def _advise_rate_limit(calls: pd.DataFrame) -> list[AdviceRow]:
    timestamps = calls["at"][calls["outcome"] < REFUSED].to_numpy()
    _, calls_per_minute = np.unique(timestamps // 60, return_counts=True)
    if len(calls_per_minute) < MIN_MINUTES or len(timestamps) < MIN_CALLS:
        return []
    peak = int(np.percentile(calls_per_minute, 95, method="lower"))
    limit = ceil(SAFETY_FACTOR * peak)
    evidence = (
        f"This is {SAFETY_FACTOR} times the normal peak of {peak:,} calls per minute: "
        f"p95 of the {len(calls_per_minute):,} minutes that had calls. "
        f"The busiest had {calls_per_minute.max():,}, "
        f"and {int((calls_per_minute > limit).sum()):,} had more than this limit."
    )
    if limited_count := int((calls["status"] == "limited").sum()):
        evidence += f" Rate limits refused {limited_count:,} more calls, so the demand is higher."
    return [("rate limit", f'rate_limit="{limit}/minute"', limit, evidence)]


def _round_up(number: float) -> float:
    """Round `number` up to three significant digits."""
    digits = 2 - floor(log10(number))
    return float(ceil(round(number * 10**digits, 6)) / 10**digits)
