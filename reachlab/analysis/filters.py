"""Convert user-supplied log filters to a `LogQuery`."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from numbers import Integral
from typing import Any, get_args

from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.filter_keywords import Filters, TimeSpec
from reachlab.core.jsonable import escape_surrogates
from reachlab.core.result import Status
from reachlab.store.database import Database
from reachlab.store.log_query import LogQuery

_SECONDS_BY_UNIT = {"s|secs?|seconds?": 1, "m|mins?|minutes?": 60, "h|hrs?|hours?": 3600, "d|days?": 86400}
_SECONDS_BY_UNIT["w|weeks?"] = 7 * 86400
_RUN_STATUSES = ("running", "answered", "waiting", "max_steps", "provider_error", "cancelled")
_STATUSES = {"calls": (*get_args(Status), "running"), "runs": _RUN_STATUSES}
_MAX_SUGGESTION_CANDIDATES = 5000


def build_query(
    db: Database,
    table: str,
    filters: Mapping[str, Any],
    tools: Iterable[str] = (),
    *,
    include_load_tests: bool = False,
    include_imported: bool = False,
) -> LogQuery:
    """Build the query for rows of `table` (`calls` or `runs`) that match every filter.

    `tools` are valid names even if absent from the log. Load test calls are excluded unless
    `include_load_tests` is set or `filters` has `load_test`. `include_imported` adds the timings of traces.
    """
    active_filters = {name: value for name, value in filters.items() if value is not None}
    if unknown := active_filters.keys() - Filters.__annotations__.keys():
        raise InputError(format_unknown_name("filter", min(unknown), Filters.__annotations__))
    times = {
        name: parse_time(active_filters.pop(name), name)
        for name in ("since", "until")
        if name in active_filters
    }
    if len(times) == 2 and times["since"] > times["until"]:
        raise InputError(f"since={filters['since']!r} is later than until={filters['until']!r}. Swap them.")
    last, query = active_filters.pop("last", None), LogQuery(db, table, includes_imported=include_imported)
    if table == "calls" and not include_load_tests and "load_test" not in active_filters:
        query = query.exclude_load_tests()
    query = query.filter_by_time(**times)
    calls_query = None
    for name, value in active_filters.items():
        values = parse_names(value)
        filter_table = "calls" if name in ("tool", "version", "load_test") else table
        column = "id" if (filter_table, name) == ("runs", "run") else name
        all_rows = LogQuery(db, filter_table, includes_imported=include_imported)
        _check_filter_values(all_rows, column, name, values, tools if name == "tool" else ())
        if filter_table == table:
            query = query.filter_by_values(column, values)
        else:
            calls_query = (calls_query or LogQuery(db, "calls")).filter_by_values(column, values)
    if calls_query:
        query = query.filter_by_calls(calls_query)
    return query if last is None else query.limit_to_newest(validate_last(last))


def parse_time(value: TimeSpec, parameter_name: str = "time") -> float:
    """Convert `value` to Unix seconds. A naive time is interpreted as local time.

    >>> parse_time("1970-01-02T00:00Z"), round(time.time() - parse_time("2h"))
    (86400.0, 7200)
    """
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, timedelta):
            return time.time() - abs(value.total_seconds())
        if isinstance(value, date):
            # Convert via ISO text, since pandas treats a naive Timestamp as UTC.
            return datetime.fromisoformat(value.isoformat()).timestamp()
        if isinstance(value, str):
            text = value.strip()
            # Reject the unit "M", which may mean months or minutes.
            for unit, seconds in _SECONDS_BY_UNIT.items() if not text.endswith("M") else ():
                if match := re.fullmatch(rf"(\d+(?:\.\d+)?) ?(?:{unit})(?: ago)?", text, re.IGNORECASE):
                    return time.time() - float(match[1]) * seconds
            return time.time() if text == "now" else datetime.fromisoformat(text).timestamp()
    raise InputError(
        f"{parameter_name}: {value!r} is not a valid time. Use a duration such as 90s, 15m, 2h, 7d or 4w, "
        "or a date such as 2027-01-31 or 2027-01-31T14:00."
    )


def validate_last(last: Any) -> int:
    """Return `last` as a non-negative 64-bit integer, or raise `InputError`."""
    if not isinstance(last, Integral) or not 0 <= int(last) < 2**63:
        raise InputError(f"last={last!r} is invalid. Pass a non-negative integer row count, such as 100.")
    return int(last)


def parse_names(value: Any) -> list[str]:
    """Convert a filter value, scalar or iterable, to a list of names. A run is converted to its id."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return [
        escape_surrogates(str(getattr(item, "id", item))) for item in (value if is_collection else [value])
    ]


def _check_filter_values(
    all_rows: LogQuery, column: str, filter_name: str, values: list[str], known_names: Iterable[str]
) -> None:
    """Raise on an unknown status. Only warn on other unknown names, which may be valid but unused."""
    known_names = list(known_names)
    for value in values:
        if filter_name == "status":
            if value not in _STATUSES[all_rows.table]:
                raise InputError(format_unknown_name("status", value, _STATUSES[all_rows.table]))
        elif value not in known_names and not all_rows.filter_by_values(column, [value]).has_rows():
            names = sorted({*known_names, *all_rows.list_distinct_values(column, _MAX_SUGGESTION_CANDIDATES)})
            if names:
                warn_caller(f"In the log, {format_unknown_name(filter_name.replace('_', ' '), value, names)}")
