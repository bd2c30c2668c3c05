"""Read cases from tables, documents, data frames and lists."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from reachlab.core.boundary import defer_interrupts
from reachlab.core.case import Case
from reachlab.core.errors import InputError
from reachlab.sources.cases.bfcl import is_bfcl_question
from reachlab.sources.cases.fields import find_field_columns, is_header, map_columns
from reachlab.sources.cases.promptfoo.reader import is_promptfoo_config
from reachlab.sources.cases.rows import RowReader, is_foreign_header, normalize_column_name
from reachlab.sources.formats.documents import (
    JSON_LINES_SUFFIXES,
    YAML_SUFFIXES,
    Document,
    load_document,
    parse_document,
)
from reachlab.sources.formats.files import SourceFile, fetch_file
from reachlab.sources.formats.tables import read_csv_rows, read_excel_rows
from reachlab.sources.formats.yaml_values import KeyPath

if TYPE_CHECKING:
    import pandas as pd

type CaseSource = str | os.PathLike[str] | pd.DataFrame | Iterable[Case | Mapping[str, Any]]


@defer_interrupts
def read_cases(source: CaseSource, *, sheet: str | None = None, encoding: str | None = None) -> list[Case]:
    """Read a path or a URL (CSV, TSV, Excel, JSON Lines, JSON, YAML), a data frame or a list.

    The formats of BFCL, promptfoo, DeepEval, OpenAI fine-tuning, xLAM and RestBench are detected.

    >>> rl.read_cases([{"query": "Rain or smog?", "expected": "get_weather; get_air"}])[0].expected
    ('get_weather', 'get_air')
    """
    if isinstance(source, (str, os.PathLike)):
        return list(_read_file(fetch_file(source), sheet, encoding))
    if hasattr(source, "columns"):
        return list(_read_table(_iter_frame_rows(source)))
    if isinstance(source, (Case, Mapping)):
        return list(
            _read_document(Document(source if isinstance(source, Mapping) else [source], "the cases"))
        )
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"Cases come from a path, a data frame or a list, not from {source!r:.60}.")
    return list(_read_document(Document(list(source), "the cases")))


def _read_file(file: SourceFile, sheet: str | None, encoding: str | None) -> Iterator[Case]:
    if file.suffix in (".xlsx", ".xlsm", ".xls", ".ods") or file.data.startswith(b"PK\x03\x04"):
        return _read_table(read_excel_rows(file, _is_known_header, sheet))
    if file.suffix in (".json", *JSON_LINES_SUFFIXES, *YAML_SUFFIXES):
        return _read_document(load_document(file, encoding))
    text = file.decode_text(encoding)
    if file.suffix not in (".csv", ".tsv") and text.lstrip().startswith(("{", "[", "- ", "---", "cases:")):
        return _read_document(parse_document(text, file.name))
    return _read_table(read_csv_rows(text, file.name, _is_known_header))


def _read_table(rows: Iterator[tuple[str, Sequence[Any]]], reader: RowReader | None = None) -> Iterator[Case]:
    location, header = next(rows, ("", ()))
    if not location:
        return
    document = Document(None, location.rpartition(",")[0] or location)
    if reader or is_foreign_header(header):
        records = {
            location: {
                normalize_column_name(name): cell for name, cell in zip(header, cells, strict=False) if name
            }
            for location, cells in _iter_data_rows(rows, header)
        }
        row_reader = reader or RowReader(document, list(records.values()), {})
        for location, record in records.items():
            yield from row_reader.read_row(record, location)
        if not reader:
            row_reader.warn_of_skipped_content()
        return
    column_indexes, has_label = (
        _map_header(header, location).items(),
        bool(find_field_columns(header, "expected")),
    )
    reader = RowReader(document, [], {})
    for location, cells in _iter_data_rows(rows, header):
        fields = {field: cells[index] if index < len(cells) else None for field, index in column_indexes}
        yield reader.build_case(fields, location, has_label=has_label)


def _iter_data_rows(
    rows: Iterator[tuple[str, Sequence[Any]]], header: Sequence[Any]
) -> Iterator[tuple[str, Sequence[Any]]]:
    column_count = max((index for index, name in enumerate(header, 1) if str(name).strip()), default=0)
    for location, cells in rows:
        # Concatenated tables repeat their header row.
        if all(map(_is_blank, cells)) or cells == header:
            continue
        if len(cells) > len(header) and not all(map(_is_blank, cells[column_count:])):
            raise InputError(
                f"{location}: there are {len(cells)} cells under {column_count} headings. "
                "Put quotes around a cell that holds the separator, or give the last column a heading."
            )
        yield location, cells


def _read_document(document: Document) -> Iterator[Case]:
    config = document.value if is_promptfoo_config(document.value) else {}
    rows, keys = (_coerce_to_list(config.get("tests")), ("tests",)) if config else _extract_rows(document)
    reader = RowReader(document, rows, config)
    document.check_comments()
    for index, row in enumerate(rows):
        if isinstance(row, Case):
            yield row if row.place else row.model_copy(update={"place": document.format_location(index)})
        elif config and isinstance(row, str):
            yield from _read_promptfoo_test_files(row, reader, document.format_location(*keys, index))
        else:
            yield from reader.read_row(row, document.format_location(*keys, index))
    reader.warn_of_skipped_content()


def _read_promptfoo_test_files(reference: str, reader: RowReader, location: str) -> Iterator[Case]:
    """Read the files that an entry of a configuration's `tests` names. It may be a glob pattern."""
    try:
        paths = reader.promptfoo.list_test_files(reference)
    except InputError as error:
        raise InputError(f"{location}: {error}") from None
    for file in map(fetch_file, paths):
        if file.suffix == ".csv":
            yield from _read_table(read_csv_rows(file.decode_text(), file.name, _is_known_header), reader)
            continue
        (document := load_document(file)).check_comments()
        for index, row in enumerate(_coerce_to_list(document.value)):
            yield from reader.read_row(row, document.format_location(index))


def _is_known_header(cells: Sequence[Any]) -> bool:
    return is_header(cells) or is_foreign_header(cells)


def _extract_rows(document: Document) -> tuple[list[Any], KeyPath]:
    value = document.value
    if isinstance(value, Mapping) and not _is_known_header(list(value)) and not is_bfcl_question(value):
        list_keys = [key for key, child in value.items() if isinstance(child, list)]
        if "cases" in value or len(list_keys) == 1:
            key = "cases" if "cases" in value else list_keys[0]
            return _coerce_to_list(value[key]), (key,)
    if isinstance(value, Mapping) and _is_column_oriented(value):
        return _transpose_to_rows(document), ()
    return _coerce_to_list(value), ()


def _is_column_oriented(value: Mapping[str, Any]) -> bool:
    """Return whether `value` maps each column name to a list or mapping, as in pandas' JSON output."""
    with suppress(InputError, KeyError):
        queries = list(value.values())[map_columns(tuple(value))["query"]]
        cells = queries.values() if isinstance(queries, dict) else queries
        return isinstance(queries, list | dict) and all(isinstance(cell, str) for cell in cells)
    return False


def _transpose_to_rows(document: Document) -> list[Any]:
    table = {
        name: dict(enumerate(column)) if isinstance(column, list) else column
        for name, column in document.value.items()
    }
    first_column = next(iter(table.values()))
    if not all(isinstance(cells, dict) and cells.keys() == first_column.keys() for cells in table.values()):
        raise InputError(
            f"{document.name}: give each column one value for each case, or write one object per case."
        )
    return [{name: cells[row] for name, cells in table.items()} for row in first_column]


def _coerce_to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _iter_frame_rows(frame: Any) -> Iterator[tuple[str, Sequence[Any]]]:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Cases need a pandas data frame, not a {type(frame).__name__}. Try .to_pandas().")
    if not is_header(frame.columns) and any(frame.index.names):
        frame = frame.reset_index()
    yield "the data frame", list(frame.columns)
    cells = frame.astype(object).where(frame.notna(), None)
    for label, *row in cells.itertuples(name=None):
        # List columns read from Parquet are NumPy arrays.
        yield (
            f"the data frame, index {label!r}",
            [cell.tolist() if hasattr(cell, "tolist") else cell for cell in row],
        )


def _map_header(names: Iterable[Any], location: str) -> dict[str, int]:
    try:
        return map_columns(tuple(names))
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
