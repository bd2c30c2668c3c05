"""Assign each case permanently to the working set or the holdout set."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product

from reachlab.core.case import Case
from reachlab.core.errors import InputError
from reachlab.display.text import format_count
from reachlab.experiments.statistics.sampling_units import (
    INSTRUCTION_ROLES,
    compute_fingerprint,
    compute_request_key,
    compute_sampling_units,
)
from reachlab.store.holdout import HoldoutStore

MIN_UNITS_PER_SIDE = 8
"""With fewer units, even fixing every holdout case could hardly reach significance."""


def split_cases(cases: Sequence[Case], store: HoldoutStore) -> tuple[list[Case], list[Case]]:
    """Return the working and holdout cases: half of each tool's sampling units, with no unit divided."""
    holdout_flags = assign_sides(cases, [compute_request_key(case) for case in cases], store, check_size=True)
    working = [case for case, is_holdout in zip(cases, holdout_flags, strict=True) if not is_holdout]
    return working, [case for case, is_holdout in zip(cases, holdout_flags, strict=True) if is_holdout]


def assign_sides(
    cases: Sequence[Case], request_keys: Sequence[str], store: HoldoutStore, *, check_size: bool = False
) -> list[bool]:
    """Return whether each case is held out. New units are assigned a side, which is stored."""
    _migrate_format_1(cases, request_keys, store)
    indexes_by_unit = defaultdict(list)
    for index, unit in enumerate(compute_sampling_units(cases, request_keys)):
        indexes_by_unit[unit].append(index)

    def assign_new_units(stored_sides: Mapping[str, bool]) -> dict[str, bool]:
        side_by_unit: dict[str, bool] = {}
        for unit, indexes in indexes_by_unit.items():
            if stored_flags := [
                stored_sides[request_keys[index]] for index in indexes if request_keys[index] in stored_sides
            ]:
                side_by_unit[unit] = all(stored_flags)  # One working paraphrase reveals the unit.
            if any(cases[index].must_pass for index in indexes):
                side_by_unit[unit] = False  # Every comparison reports a must-pass case that fails.
        labels = {
            unit: min(cases[index].expected for index in indexes) for unit, indexes in indexes_by_unit.items()
        }
        imbalance: Counter[tuple[str, ...]] = Counter()
        for unit, is_holdout in side_by_unit.items():
            imbalance[labels[unit]] += 1 if is_holdout else -1
        total_imbalance = imbalance.total()
        for unit in sorted(indexes_by_unit.keys() - side_by_unit.keys()):
            side_by_unit[unit] = (imbalance[labels[unit]], total_imbalance) < (0, 0)
            imbalance[labels[unit]] += 1 if side_by_unit[unit] else -1
            total_imbalance += 1 if side_by_unit[unit] else -1
        if check_size:
            _validate_split_size(sum(side_by_unit.values()), len(side_by_unit))
        return {
            request_keys[index]: side_by_unit[unit]
            for unit, indexes in indexes_by_unit.items()
            for index in indexes
        }

    sides = store.update_assignments(assign_new_units)
    return [sides[key] for key in request_keys]


def exclude_holdout_cases(cases: Sequence[Case], store: HoldoutStore) -> list[Case]:
    """Return the cases that are not held out, without assigning a side to new ones."""
    _migrate_format_1(cases, [compute_request_key(case) for case in cases], store)
    return exclude_units(cases, {key for key, is_holdout in store.get_assignments().items() if is_holdout})


def exclude_units(cases: Sequence[Case], excluded_keys: Collection[str]) -> list[Case]:
    """Return the cases whose unit has no key in `excluded_keys`, since a paraphrase reveals its unit."""
    keys = [compute_request_key(case) for case in cases]
    units = compute_sampling_units(cases, keys)
    excluded_units = {unit for unit, key in zip(units, keys, strict=True) if key in excluded_keys}
    return [case for case, unit in zip(cases, units, strict=True) if unit not in excluded_units]


def _migrate_format_1(cases: Sequence[Case], request_keys: Sequence[str], store: HoldoutStore) -> None:
    if stored_fingerprints := store.list_format_1_fingerprints():
        matches = {
            candidate: key
            for case, key in zip(cases, request_keys, strict=True)
            for candidate in _generate_fingerprints(case)
            if candidate in stored_fingerprints
        }
        if matches:
            store.migrate_fingerprints(matches)


def _generate_fingerprints(case: Case) -> Iterator[str]:
    """Yield the fingerprints of a case and of its common spellings, since format 1 stored no text."""
    yield compute_fingerprint(case)
    dialogue = [message for message in case.conversation if message.get("role") not in INSTRUCTION_ROLES]
    stem = re.sub(r"(?<![\s.?!。？！])[\s.?!。？！]+$", "", " ".join(case.query.split()))
    stems = {stem, stem.lower(), stem.capitalize(), stem[:1].upper() + stem[1:]}
    queries = {case.query, *map("".join, product(stems, ("", *".?!。？")))}
    for messages, query in product([case.conversation, dialogue] if case.messages else [dialogue], queries):
        edited_messages = [
            message | {"content": query} if message.get("content") == case.query else message
            for message in messages
        ]
        yield compute_fingerprint(case.model_copy(update={"messages": edited_messages}))


def _validate_split_size(holdout_count: int, unit_count: int) -> None:
    if min(holdout_count, unit_count - holdout_count) < MIN_UNITS_PER_SIDE:
        raise InputError(
            f"Too few cases to split: {format_count(unit_count, 'distinct request')} (a group counts once)"
            f" give {holdout_count} holdout and {unit_count - holdout_count} working units,"
            f" and each side requires {MIN_UNITS_PER_SIDE}."
            " A must-pass case is never held out."
            " Add cases (`suggest_cases` generates some); 100 or more give a useful verdict."
        )
