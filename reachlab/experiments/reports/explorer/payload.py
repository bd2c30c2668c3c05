"""Build the explorer's payload. It has nothing from a case outside `case_indexes`.

Repeated values are stored once, in the tables `texts`, `definitions`, `trials` and `catalogs`, and referenced
by index. `rows.js` decodes them.
"""

import json
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from reachlab.core.case import Case, split_label
from reachlab.core.digest import compute_digest
from reachlab.core.tool import Tool
from reachlab.core.unicode_escape import escape_invisible
from reachlab.experiments.comparison.argument_matching import matches_expected
from reachlab.experiments.comparison.exposure import HELD_OUT_PLACEHOLDER, find_variant_index
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.result_data import ComparisonData
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.reports.failures import describe_selection, format_json, format_reply
from reachlab.experiments.reports.variant_changes import list_changes
from reachlab.experiments.statistics.verdict import VariantScore
from reachlab.sources.cases.writer import build_row

_ArgumentRow = tuple[str, str, str, bool | None]
"""A parameter's name, its expected and actual values, and whether they match (`None`: not scored)."""


class _InternTable[T: Hashable](dict[T, int]):
    """Looking a value up adds it if it is new, and returns its index."""

    def __missing__(self, value: T) -> int:
        index = self[value] = len(self)
        return index


class PayloadBuilder:
    """Collects the grid's columns for the cases of `plan` at `case_indexes`."""

    def __init__(self, plan: Plan, case_indexes: Sequence[int]) -> None:
        self._plan = plan
        self._rows_by_case = {case_index: row for row, case_index in enumerate(case_indexes)}
        self._texts = _InternTable[str]()
        self._definitions = _InternTable[tuple[int, ...]]()
        self._trials = _InternTable[tuple[object, ...]]()
        self._columns: list[dict[str, Any]] = []
        self._scopes: list[dict[str, Any]] = []
        catalogs = (plan.get_case_tools(case_index) for case_index in case_indexes)
        self._catalogs = {id(catalog): catalog for catalog in catalogs}

    def add_column(self, label: str, plan: Plan, trials: Sequence[Trial]) -> int:
        """Add the `trials` of one model and variant of `plan`, and return the column's index."""
        cells: list[list[int]] = [[] for _ in self._rows_by_case]
        variant_index = find_variant_index(plan, trials[0]) if trials else 0
        for trial in sorted(trials, key=lambda trial: trial.repeat):
            if (row := self._rows_by_case.get(trial.case_index)) is not None:
                cells[row].append(self._trials[self._encode_trial(trial, plan, variant_index)])
        tools = {name: tool for catalog in self._catalogs.values() for name, tool in catalog.items()}
        changes = [
            [self._texts[text] for text in change]
            for change in list_changes(plan.variants[variant_index], tools)
            if change.part != "description"  # `definitions` has those.
        ]
        self._columns.append({"label": escape_invisible(label), "cells": cells, "changes": changes})
        return len(self._columns) - 1

    def add_scope(self, label: str, column: int, score: VariantScore) -> None:
        """Add a filter for one column, with the cases that it fixed and broke according to `score`."""
        fixed, broken = (
            [self._rows_by_case[index] for index in case_indexes if index in self._rows_by_case]
            for case_indexes in (score.fixed, score.broken)
        )
        self._scopes.append(
            {"label": escape_invisible(label), "column": column, "fixed": fixed, "broken": broken}
        )

    def build_payload(self) -> dict[str, Any]:
        """Return the payload as JSON-compatible values."""
        plan, texts = self._plan, self._texts
        catalog_indexes = {key: index for index, key in enumerate(self._catalogs)}
        cases = [
            (
                case_index,
                texts[(case := plan.cases[case_index]).query],
                texts[format_selection(case.expected)],
                texts[case.place],
                texts[_format_conversation(case)],
                catalog_indexes[id(plan.get_case_tools(case_index))],
            )
            for case_index in self._rows_by_case
        ]
        return {
            "casesKey": compute_cases_key(plan),
            "omittedCount": len(plan.cases) - len(cases),
            "cases": cases,
            "columns": self._columns,
            "scopes": self._scopes,
            "trials": list(self._trials),
            "definitions": list(self._definitions),
            "catalogs": [list(catalog) for catalog in self._catalogs.values()],
            "texts": list(map(escape_invisible, texts)),
        }

    def _encode_trial(self, trial: Trial, plan: Plan, variant_index: int) -> tuple[object, ...]:
        texts, tools = self._texts, plan.get_variant_tools(variant_index, trial.case_index)
        baseline_tools = plan.get_variant_tools(0, trial.case_index)

        def encode_definitions(names: Iterable[str]) -> tuple[int, ...]:
            return tuple(
                self._definitions[
                    texts[name],
                    texts[tools[name].description],
                    texts[baseline_tools[name].description if name in baseline_tools else ""],
                ]
                for name in dict.fromkeys(names)
                if name in tools
            )

        case = plan.get_case(variant_index, trial.case_index)
        return (
            texts[trial.outcome],
            texts[format_selection(trial.expected)],
            texts[describe_selection(trial) if trial.is_correct is not None else "(provider error)"],
            texts[trial.error or format_reply(trial)],
            texts[trial.reply.reasoning if trial.reply else ""],
            encode_definitions(name for label in trial.expected for name in split_label(label, tools)),
            encode_definitions(trial.selected_tools),
            tuple(
                (texts[name], texts[expected], texts[actual], is_match)
                for name, expected, actual, is_match in _compare_arguments(case, trial, tools)
            ),
        )


def build_comparison_payload(
    comparison: ComparisonData, hidden_indexes: Collection[int] = ()
) -> dict[str, Any] | None:
    """Return the payload without the cases in `hidden_indexes`, or `None` if no case can be displayed."""
    plan, arms = comparison.plan, comparison.arms
    case_indexes = [
        index
        for index, case in enumerate(plan.cases)
        if index not in hidden_indexes and case.query != HELD_OUT_PLACEHOLDER
    ]
    if not case_indexes:
        return None
    builder = PayloadBuilder(plan, case_indexes)
    has_several_models = len({score.model for score in comparison.scores}) > 1
    for score in comparison.scores:
        label = score.variant + f" on {score.model}" * has_several_models
        column = builder.add_column(label, plan, arms.get((score.model, score.variant), ()))
        builder.add_scope(label, column, score)
    return builder.build_payload() | _encode_records([plan.cases[index] for index in case_indexes])


def compute_cases_key(plan: Plan) -> str:
    """Hash the requests and labels of `plan`, to match label corrections with their cases."""
    return compute_digest([plan.request_keys, [case.expected for case in plan.cases]])


def _encode_records(cases: Sequence[Case]) -> dict[str, Any]:
    """Encode each case's fields for a downloaded file, as JSON text, which keeps large integers exact."""
    fields = _InternTable[tuple[str, str]]()
    tool_fields: dict[tuple[int, ...], int] = {}
    records = []
    for case in cases:
        tools_key = None if case.tools is None else tuple(map(id, case.tools))
        row = build_row(case.model_copy(update={"tools": None}) if tools_key in tool_fields else case)
        if row.get("query") == escape_invisible(case.query):
            del row["query"]  # `texts` has it.
        record = {name: fields[name, format_json(value)] for name, value in row.items()}
        if tools_key is not None:
            record["tools"] = tool_fields.setdefault(tools_key, record.get("tools", 0))
        records.append(list(record.values()))
    return {"fields": list(fields), "records": records}


def _format_conversation(case: Case) -> str:
    """Format the messages of a case that has more than its query, one per line."""
    if len(case.messages) < 2:
        return ""
    return "\n".join(
        f"{message.get('role')}: {content if isinstance(content, str) else json.dumps(content, default=str)}"
        for message in case.messages
        for content in filter(None, [message.get("content"), message.get("tool_calls")])
    )


def _compare_arguments(case: Case, trial: Trial, tools: Mapping[str, Tool]) -> Iterator[_ArgumentRow]:
    """Pair each expected call with the most similar remaining call to its tool, and yield its parameters."""
    if not any(case.arguments):
        return
    remaining_calls = [(name, arguments or {}) for name, arguments in trial.calls if name in tools]

    def list_matches(expected: Mapping[str, Any], call: tuple[str, dict[str, Any]]) -> list[bool]:
        schema = tools[call[0]].input_schema
        return [matches_expected({key: value}, call[1], schema) for key, value in expected.items()]

    for label, expected in zip(case.expected, case.arguments, strict=True):
        if not expected:
            continue
        candidates = [call for call in remaining_calls if call[0] in split_label(label, tools)]
        call = max(candidates, key=lambda call: sum(list_matches(expected, call)), default=None)
        actual = call[1] if call else {}
        if call:
            remaining_calls.remove(call)
        matches = dict(zip(expected, list_matches(expected, call), strict=True)) if call else {}
        # A matcher for the whole call, such as `$any`, has no parameter names.
        if any(key.startswith("$") for key in expected):
            is_match = call and matches_expected(expected, actual, tools[call[0]].input_schema)
            yield label, format_json(expected), format_json(actual), is_match
            continue
        for key in {**expected, **actual}:
            values = (format_json(side[key]) if key in side else "" for side in (expected, actual))
            yield f"{label}: " * (len(case.expected) > 1) + key, next(values), next(values), matches.get(key)
