"""Write cases to a file that round-trips through `read_cases`."""

import csv
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reachlab.core.boundary import defer_interrupts
from reachlab.core.case import Case
from reachlab.core.errors import InputError
from reachlab.core.files import parse_path, replace_atomically
from reachlab.sources.formats.documents import JSON_LINES_SUFFIXES, YAML_SUFFIXES
from reachlab.sources.formats.tables import escape_formula
from reachlab.sources.formats.yaml_values import dump_yaml

_COLUMNS = (
    "query",
    "expected",
    "arguments",
    "group",
    "messages",
    "tools",
    "ordered",
    "forbidden",
    "canned",
    "must_pass",
    "id",
    "labelled_by",
)
_TOOL_DEFINITION_FIELDS = {
    "name",
    "description",
    "input_schema",
    "output_schema",
    "annotations",
    "version",
    "examples",
}


@defer_interrupts
def write_cases(
    cases: Iterable[Case], path: str | os.PathLike[str], *, labelled_by: str | None = None
) -> Path:
    """Write CSV, TSV, JSON Lines, JSON or YAML, by the suffix of `path`. `labelled_by` adds a column."""
    target = parse_path(path)
    rows = [build_row(case, labelled_by) for case in cases]
    suffix = target.suffix.lower()
    if suffix in (".csv", ".tsv"):
        text = _format_table(rows, "," if suffix == ".csv" else "\t")
    elif suffix in JSON_LINES_SUFFIXES:
        text = "".join(_dump_json(row) + "\n" for row in rows)
    elif suffix == ".json":
        text = "[\n" + ",\n".join(map(_dump_json, rows)) + "\n]\n"
    elif suffix in YAML_SUFFIXES:
        text = dump_yaml(rows)
    else:
        raise InputError(
            f"{path}: cases are written as .csv, .tsv, .jsonl, .json or .yaml. Use one of these."
        )
    with replace_atomically(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")
    return target


def build_row(case: Case, labelled_by: str | None = None) -> dict[str, Any]:
    """Return the fields of `case` that have a value, as a cases file stores them."""
    can_join_names = all(not {*";；"} & {*name} and not name.startswith("[") for name in case.expected)
    # `read_cases` strips a query and normalizes its line endings, but leaves `messages` unchanged.
    needs_messages = case.messages or case.query != case.query.strip() or "\r" in case.query
    tools = [
        tool.model_dump(include=_TOOL_DEFINITION_FIELDS, exclude_defaults=True) for tool in case.tools or ()
    ]
    row = {
        "query": None if "\r" in case.query else case.query,
        "expected": (";".join(case.expected) or "none") if can_join_names else list(case.expected),
        "arguments": case.arguments[0] if len(case.arguments) == 1 else list(case.arguments) or None,
        "group": case.group,
        "messages": case.conversation if needs_messages else None,
        "tools": None if case.tools is None else tools,
        "ordered": case.ordered or None,
        "forbidden": list(case.forbidden) or None,
        "canned": case.canned,
        "must_pass": case.must_pass or None,
        "id": case.id,
        "labelled_by": labelled_by,
    }
    return {key: value for key, value in row.items() if value is not None}


def _dump_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _format_table(rows: list[dict[str, Any]], delimiter: str) -> str:
    used_columns = {"query", "expected"}.union(*rows)
    header = [column for column in _COLUMNS if column in used_columns]
    buffer = io.StringIO()
    # The BOM tells Excel that this is UTF-8. Quoting keeps cells intact if it uses another delimiter.
    buffer.write("\ufeff" + delimiter.join(header) + "\n")
    writer = csv.writer(buffer, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in rows:
        cells = (row.get(column, "") for column in header)
        writer.writerow(
            escape_formula(cell.strip() if isinstance(cell, str) else _dump_json(cell)) for cell in cells
        )
    return buffer.getvalue()
