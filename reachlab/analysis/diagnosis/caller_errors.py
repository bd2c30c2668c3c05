"""Detect problems caused by callers: invalid arguments and exhausted rate limits."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from reachlab.analysis.call_metrics import format_top_error, match_categories
from reachlab.analysis.diagnosis.anomaly_windows import MIN_FLAGGED_CALLS, exceeds_rate, find_anomaly_windows
from reachlab.analysis.diagnosis.finding import Finding, format_call_fraction
from reachlab.core.listing import join_truncated
from reachlab.display.text import format_count
from reachlab.gateway.policy.model import RateLimit, format_scope
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.log_columns import REFUSED, REPLAY

_MIN_INVALID_RATE, _TOLERATED_INVALID_RATE = 0.1, 0.04
_MIN_REFUSED_CALLS = 3
_MAX_SAMPLED_CALLS = 500
_MIN_GREEDY_FRACTION, _MIN_GREEDY_RATIO = 0.5, 3
_MIN_REFUSED_FRACTION = 0.2


def find_confusing_arguments(db: Database, calls: pd.DataFrame, include_chronic: bool) -> Iterator[Finding]:
    """Yield a finding per argument that is invalid in 10% of a tool's calls, or in an anomaly window."""
    original_mask = calls["outcome"].to_numpy() != REPLAY
    if (
        invalid_mask := match_categories(calls, "status", "invalid")[original_mask]
    ).sum() < MIN_FLAGGED_CALLS:
        return
    calls = calls[original_mask]
    fields = calls["field"][invalid_mask].tolist()
    indices_by_field = defaultdict(list)
    for index, field in zip(np.flatnonzero(invalid_mask), fields, strict=True):
        if isinstance(field, str):
            # Replace list indices with [], so that errors in any item count toward one argument.
            indices_by_field[re.sub(r"\.\d+(?=\.|$)", "[]", field)].append(index)
    for name, indices in indices_by_field.items():
        if (invalid_count := len(indices)) < MIN_FLAGGED_CALLS:
            continue
        field_mask = np.zeros(len(calls), bool)
        field_mask[indices] = True
        is_chronic = include_chronic and exceeds_rate(
            invalid_count, len(calls), _MIN_INVALID_RATE, _TOLERATED_INVALID_RATE
        )
        for window in find_anomaly_windows(field_mask) or [slice(None)] * is_chronic:
            affected_calls = calls.iloc[window][field_mask[window]]
            evidence = (
                f"{format_call_fraction(len(affected_calls), len(field_mask[window]))} had an invalid "
                f"{name}.{format_top_error(db, affected_calls)}"
            )
            is_enum_error = (affected_calls["cause"] == "schema:enum").mean() >= 0.5
            remedy = f"List the allowed values of {name}" if is_enum_error else f"Give an example of {name}"
            remedy += " in its description, and compare the wordings on cases."
            yield Finding("confusing argument", affected_calls, evidence, remedy, name)


def find_exhausted_limits(
    db: Database, log: pd.DataFrame, vendors: Mapping[str, str | None]
) -> Iterator[Finding]:
    """Yield a finding per window in which a shared rate limit refused calls.

    `vendors` maps each tool name to its vendor.
    """
    for cause in log["cause"].cat.categories:
        if not cause.startswith("limit:") or cause.startswith("limit:agent:"):
            continue
        refused_calls = log[log["cause"] == cause].sort_values("at")
        # The policy may have changed since, so the rate is read from the log.
        if not (rate := CallStore(db).find_limit_rate(refused_calls["id"].tail(_MAX_SAMPLED_CALLS).tolist())):
            continue
        scope = format_scope(cause.removeprefix("limit:"))
        (capacity, window_seconds) = RateLimit(rate=rate).window
        limit_text = f"the limit of {rate} for {scope}"
        tools = {
            *refused_calls["tool"],
            *(tool for tool, vendor in vendors.items() if cause == f"limit:vendor:{vendor}"),
        }
        scope_mask = log["tool"].isin(tools) | (cause == "limit:lab")
        executed_calls = log.loc[scope_mask & (log["outcome"] < REFUSED), ["at", "agent"]].sort_values("at")
        timestamps = refused_calls["at"].to_numpy()
        for indices in np.split(
            np.arange(len(timestamps)), np.flatnonzero(np.diff(timestamps) > max(window_seconds, 1) * 2) + 1
        ):
            if len(indices) >= _MIN_REFUSED_CALLS:
                first_time, last_time = timestamps[indices[[0, -1]]]
                start, first_refusal_index, stop = executed_calls["at"].searchsorted(
                    [first_time - window_seconds, first_time, last_time]
                )
                # Calls in excess of `capacity` predate the limit, so they are excluded.
                counts_by_agent = (
                    executed_calls["agent"]
                    .iloc[max(start, first_refusal_index - capacity) : stop]
                    .value_counts()
                )
                yield from _classify_exhausted_limit(
                    refused_calls.iloc[indices], counts_by_agent, limit_text, scope
                )


def _classify_exhausted_limit(
    refused_calls: pd.DataFrame, counts_by_agent: pd.Series[int], limit_text: str, scope: str
) -> Iterator[Finding]:
    total_count, top_count = int(counts_by_agent.sum()), int(counts_by_agent.iloc[0])
    agent, second_count = str(counts_by_agent.index[0]), int(counts_by_agent.iloc[1:2].sum())
    other_agent_calls = refused_calls[refused_calls["agent"] != agent]
    is_dominant = top_count >= max(
        _MIN_GREEDY_FRACTION * total_count, _MIN_GREEDY_RATIO * second_count, _MIN_REFUSED_CALLS
    )
    if is_dominant and len(other_agent_calls) >= _MIN_REFUSED_CALLS:
        agents_text = join_truncated(list(other_agent_calls["agent"].unique()), 3)
        evidence = (
            f"{agent} made {format_call_fraction(top_count, total_count)} under {limit_text}, "
            "which then refused "
        )
        evidence += f"{format_count(len(other_agent_calls), 'call')} by {agents_text}."
        remedy = f"Set a per-agent limit for {agent}, below the shared limit."
        yield Finding("greedy agent", refused_calls, evidence, remedy, agent)
    elif len(refused_calls) >= max(
        MIN_FLAGGED_CALLS, _MIN_REFUSED_FRACTION * (total_count + len(refused_calls))
    ):
        evidence = (
            f"{format_call_fraction(len(refused_calls), total_count + len(refused_calls))} were refused by "
            f"{limit_text}, "
        )
        evidence += "and no single agent dominated the usage."
        yield Finding(
            "tight limit", refused_calls, evidence, "Raise the limit, or reduce the call rate.", scope
        )
