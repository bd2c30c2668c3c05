"""Detect the format of each row of a dataset, and build its cases."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from reachlab.core.case import Case
from reachlab.core.errors import InputError
from reachlab.core.jsonable import to_json
from reachlab.display.text import format_count
from reachlab.sources.cases.bfcl import BfclReader, is_bfcl_question
from reachlab.sources.cases.call_objects import convert_call_objects
from reachlab.sources.cases.fields import CaseBuilder, find_field_columns, map_columns
from reachlab.sources.cases.fine_tuning import FineTuningReader, is_fine_tuning_example
from reachlab.sources.cases.promptfoo.reader import PromptfooReader, is_promptfoo_test
from reachlab.sources.cases.restbench import RestBenchReader, is_restbench_query
from reachlab.sources.cases.xlam import build_xlam_fields, is_xlam_record
from reachlab.sources.conversations.values import decode_json_text
from reachlab.sources.formats.documents import Document
from reachlab.sources.tools.definitions import emit_source_warning

_FORMAT_COLUMNS = ("id", "query", "answers", "tools", "solution", "messages", "functions")


@lru_cache(maxsize=256)
def _has_label_column(names: tuple[Any, ...]) -> bool:
    return bool(find_field_columns(names, "expected"))


def normalize_column_name(column: Any) -> str:
    """Strip `column`, and lowercase it if it identifies a format. A promptfoo variable keeps its case."""
    name = str(column).strip()
    return name.lower() if name.startswith("__") or name.lower() in _FORMAT_COLUMNS else name


def is_foreign_header(names: Iterable[Any]) -> bool:
    """Return whether a table with the columns `names` has another program's records, and not case fields."""
    row = dict.fromkeys(map(normalize_column_name, names))
    detectors = (is_xlam_record, is_restbench_query, is_fine_tuning_example)
    return is_promptfoo_test(row) or (
        not _has_label_column(tuple(row)) and any(is_format(row) for is_format in detectors)
    )


class RowReader:
    """Builds the cases of the `rows` in `document`. `config` is their promptfoo configuration, if any."""

    def __init__(self, document: Document, rows: list[Any], config: Mapping[str, Any]) -> None:
        self._document, self._rows, self._is_promptfoo = document, rows, bool(config)
        self._builder, self._bfcl, self._fine_tuning = CaseBuilder(), BfclReader(document), FineTuningReader()
        self.promptfoo = PromptfooReader(document, config)

    def read_row(self, row: Any, location: str) -> list[Case]:
        """Return the cases in `row`, a mapping or a pydantic model such as DeepEval's `Golden`."""
        row = to_json(row)[0] if hasattr(row, "model_dump") else row
        if not isinstance(row, Mapping):
            raise InputError(f"{location}: expected a case, with 'query' and 'expected', not {row!r:.60}.")
        if is_bfcl_question(row):
            return [self._builder.build_case(self._bfcl.build_case_fields(row, location), location)]
        try:
            cases = self._list_case_fields(row)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        return [self.build_case(fields, location) for fields in cases]

    def build_case(self, fields: Mapping[str, Any], location: str, *, has_label: bool = True) -> Case:
        """Build a case from `fields`. Unless `has_label`, their `expected` came from a `tools` column."""
        try:
            if not has_label:
                _check_tool_names(fields["expected"])
            fields = convert_call_objects(fields)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        return self._builder.build_case(fields, location)

    def warn_of_skipped_content(self) -> None:
        """Warn about the parts of the rows that are in no case."""
        if skipped_count := self._fine_tuning.skipped_count:
            emit_source_warning(
                f"{self._document.name}: no case was made from "
                f"{format_count(skipped_count, 'reply', 'replies')}: "
                "final answers after a tool result, greetings, and replies with weight 0."
            )
        if unread_types := self.promptfoo.unread_types:
            counts_text = ", ".join(f"{name:.40} ({count:,})" for name, count in unread_types.most_common(12))
            emit_source_warning(
                f"{self._document.name}: these assertions are ignored, in whole or in part: {counts_text}."
            )

    @cached_property
    def _restbench(self) -> RestBenchReader:
        return RestBenchReader(self._rows)

    def _list_case_fields(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        has_label = _has_label_column(tuple(row))
        is_own_format = has_label and ("assert" in row or "vars" in row) and find_field_columns(row, "query")
        if self._is_promptfoo or (is_promptfoo_test(row) and not is_own_format):
            return self.promptfoo.list_case_fields(row)
        if not has_label:
            if is_xlam_record(row):
                return [build_xlam_fields(row)]
            if is_restbench_query(row):
                return [self._restbench.build_case_fields(row)]
            if is_fine_tuning_example(row):
                return self._fine_tuning.list_case_fields(row)
        values = list(row.values())
        fields = {field: values[index] for field, index in map_columns(tuple(row)).items()}
        if not has_label:
            _check_tool_names(fields["expected"])
        return [fields]


def _check_tool_names(tools: Any) -> None:
    if isinstance(tools := decode_json_text(tools), list) and any(isinstance(tool, dict) for tool in tools):
        raise InputError("'tools' has tool definitions, but there is no 'expected'. Add the expected tool.")
