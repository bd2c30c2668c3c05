"""The keyword arguments that filter the call log and the tool selections."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Literal, TypedDict

TimeSpec = datetime | date | timedelta | str
Names = str | Iterable[str]


class _CommonFilters(TypedDict, total=False):
    since: TimeSpec | None
    """Exclude rows before this time: a datetime, ISO 8601 text or an age such as `2h`."""
    until: TimeSpec | None
    """Exclude rows from this time on, in the same formats as `since`."""
    tool: Names | None
    """One or more tool names."""
    agent: Names | None
    """One or more agent names."""
    variant: Names | None
    """One or more variant names."""
    model: Names | None
    """One or more model names."""
    run: Names | None
    """One or more run ids."""


class Filters(_CommonFilters, total=False):
    """The filters of calls and runs."""

    version: Names | None
    """One or more tool versions."""
    status: Names | None
    """One or more statuses."""
    load_test: Names | None
    """One or more load test ids."""
    last: int | None
    """Keep only this many of the newest rows that match the other filters."""


class SelectionFilters(_CommonFilters, total=False):
    """The filters of tool selections."""

    kind: Literal["call", "answer"] | None
    """Keep only tool calls (`call`), or only replies without a call (`answer`)."""
    only: Literal["marked", "unlabelled", "rejected", "wrong", "unnamed"] | None
    """Keep only the selections in this state. `unnamed` is wrong, without `should_be`."""
