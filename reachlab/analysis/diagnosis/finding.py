"""A detected anomaly, with its likely cause and evidence."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

Cause = Literal[
    "slow downstream",
    "failing downstream",
    "retry storm",
    "exhausted pool",
    "greedy agent",
    "tight limit",
    "version regression",
    "variant regression",
    "confusing argument",
]


@dataclass
class Finding:
    """One anomaly. `calls` are the affected calls, which define its time window."""

    cause: Cause
    calls: pd.DataFrame
    evidence: str
    remedy: str
    subject: str | None = None
    """The version, variant, agent, limit or argument that caused the anomaly."""
    effects: list[str] = field(default_factory=list)
    """The evidence of other findings that this one explains."""

    @property
    def start(self) -> float:
        """The start time of the earliest affected call, in Unix seconds."""
        return float(self.calls["at"].min())

    @property
    def end(self) -> float:
        """The latest end time of the affected calls, in Unix seconds."""
        return float((self.calls["at"] + (self.calls["queue"] + self.calls["execution"]) / 1000).max())

    def explains_finding(self, other: Finding) -> bool:
        """Return whether half of `other`'s calls are in this window, or it is a backlog that began in it."""
        start, end, first_call = self.start, self.end, other.calls.iloc[0]
        has_overlap = first_call["at"] <= end and start <= first_call["at"] + first_call["queue"] / 1000
        # A pool backlog outlasts its cause. Any other anomaly that continues has a separate cause.
        if has_overlap and other.cause == "exhausted pool":
            return True
        return bool(other.calls["at"].between(start, end).mean() >= 0.5)


def format_call_fraction(hit_count: int, call_count: int) -> str:
    """Format `hit_count` as a fraction of `call_count`.

    >>> format_call_fraction(12, 40)
    '12 of 40 calls (30%)'
    """
    return f"{hit_count:,} of {call_count:,} calls ({hit_count / call_count:.0%})"
