"""Convert user-supplied tool selection filters to `LabelStore` conditions."""

from collections.abc import Mapping
from typing import Any

from reachlab.analysis.filters import parse_names, parse_time
from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.store.labels import (
    LABELLED,
    MISSING_EXPECTED,
    REJECTED,
    UNLABELLED,
    WRONG,
    Conditions,
    LabelStore,
    build_time_condition,
    build_value_condition,
)

_COLUMNS = {
    "tool": "picked",
    "agent": "agent",
    "model": "model",
    "variant": "variant",
    "run": "run",
    "kind": "kind",
}
_MAX_SCANNED_SELECTIONS = 2000
_TIME_FILTERS = ("since", "until")
_STATE_CONDITIONS: dict[str, Conditions] = {
    "marked": LABELLED,
    "unlabelled": UNLABELLED,
    "rejected": REJECTED,
    "wrong": WRONG,
    "unnamed": MISSING_EXPECTED,
}


def build_conditions(store: LabelStore, filters: Mapping[str, Any]) -> Conditions:
    """Return the `LabelStore` conditions for `since`, `until`, `only` and the name filters."""
    where: dict[str, Any] = {}
    for name, value in filters.items():
        if value is None:
            continue
        if name in _TIME_FILTERS:
            where |= build_time_condition(name, parse_time(value, name))
        elif name not in (*_COLUMNS, "only"):
            raise InputError(format_unknown_name("filter", name, [*_TIME_FILTERS, *_COLUMNS, "only"]))
        elif name != "only":
            names = parse_names(value)
            _warn_unknown_names(store, name, names)
            where |= build_value_condition(_COLUMNS[name], names)
        elif str(value) in _STATE_CONDITIONS:
            where |= _STATE_CONDITIONS[value]
        else:
            raise InputError(f"only: {format_unknown_name('choice', value, _STATE_CONDITIONS)}")
    return where


def _warn_unknown_names(store: LabelStore, filter_name: str, names: list[str]) -> None:
    """Warn about each of `names` that matches no selection, since an empty result would hide a typo."""
    column = _COLUMNS[filter_name]
    for name in names:
        if not store.find_selections(build_value_condition(column, [name]), 1) and (
            newest := store.find_selections({}, _MAX_SCANNED_SELECTIONS)
        ):
            known_names = sorted({getattr(selection, column) for selection in newest} - {None})
            warn_caller(f"Among the picks, {format_unknown_name(filter_name, name, known_names)}")
