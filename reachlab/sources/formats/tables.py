"""Locate the table in a CSV, TSV or Excel file, and yield its rows as strings."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, time
from functools import cache
from importlib.util import find_spec, module_from_spec
from itertools import islice
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.sources.formats.files import MAX_FILE_BYTES, SourceFile

Row = tuple[str, Sequence[str]]
"""A row's source location and its cells."""
HeaderPredicate = Callable[[Sequence[str]], bool]

MAX_UNPACKED_BYTES = 4 * MAX_FILE_BYTES
_HEADER_SEARCH_ROWS = 30
_MAX_EXCEL_ROWS = 2**20
_DELIMITERS = ",\t;|"
_FORMULA = re.compile(r"'*[=+\-@＝＋－＠]")
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


def escape_formula(cell: str) -> str:
    """Prefix `cell` so that a spreadsheet does not evaluate it. `read_csv_rows` removes the prefix.

    >>> escape_formula("=1+1")
    "'=1+1"
    """
    return f"'{cell}" if _FORMULA.match(cell) else cell


def read_csv_rows(text: str, name: str, is_header: HeaderPredicate) -> Iterator[Row]:
    """Yield the header and the rows below it. If no row satisfies `is_header`, the first is the header."""
    csv = _load_private_csv_module()
    first_lines = text[: 2**16].split("\n")[:_HEADER_SEARCH_ROWS]
    for header_index, line in enumerate(first_lines):
        for delimiter in _DELIMITERS:
            if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                return _iter_csv_rows(text, name, delimiter, header_index)
    return _iter_csv_rows(text, name, max(_DELIMITERS, key=first_lines[0].count), 0)


@cache
def _load_private_csv_module() -> Any:
    """Return a separate instance of the standard CSV parser, in which a cell may be as large as a file.

    `field_size_limit` is state of the `_csv` module instance, so the host program keeps its own limit.
    """
    spec: Any = find_spec("_csv")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_FILE_BYTES)
    return module


def _iter_csv_rows(text: str, name: str, delimiter: str, header_index: int) -> Iterator[Row]:
    csv = _load_private_csv_module()
    lines = islice(io.StringIO(text), header_index, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    row = line = header_index + 1

    def format_location() -> str:
        # After a multi-line cell, the spreadsheet row number differs from the line number.
        return f"{name}, row {row}" if row == line else f"{name}, row {row} (line {line})"

    try:
        for cells in reader:
            yield (
                format_location(),
                [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells],
            )
            row, line = row + 1, header_index + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{format_location()}: a quotation mark is not closed, or has text after it ({error}). "
            'Put the whole cell in quotes, and write each " inside it as "".'
        ) from None


def read_excel_rows(file: SourceFile, is_header: HeaderPredicate, sheet: str | None) -> Iterator[Row]:
    """Yield the header and rows of `sheet`, or of the only visible sheet that has a header row."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{file.name} unpacks past the limit of {MAX_UNPACKED_BYTES >> 20} MB. Split it."
            )
        workbook = openpyxl.load_workbook(io.BytesIO(file.data), read_only=True, data_only=True)
        worksheets = {worksheet.title: worksheet for worksheet in workbook.worksheets}
        if sheet is not None and sheet not in worksheets:
            raise InputError(f"{file.name}: {format_unknown_name('sheet', sheet, worksheets)}")
        titles = (
            [sheet]
            if sheet
            else [title for title, worksheet in worksheets.items() if worksheet.sheet_state == "visible"]
        )
        header_indexes = {
            title: index
            for title in titles
            if (index := _find_header_index(_iter_sheet_rows(worksheets[title]), is_header)) is not None
        }
        if len(header_indexes) > 1:
            raise InputError(
                f"{file.name}: the sheets {', '.join(map(repr, header_indexes))} all contain cases. "
                f"Choose one: read_cases(path, sheet={next(iter(header_indexes))!r})."
            )
        title, header_index = next(iter(header_indexes.items()), (titles[0], 0))
        name = f"{file.name}, sheet {title!r}" if len(worksheets) > 1 else file.name
        rows = enumerate(
            islice(_iter_sheet_rows(worksheets[title]), header_index, _MAX_EXCEL_ROWS), header_index + 1
        )
        for row_number, cells in _fill_merged_cells(
            rows, _read_merged_ranges(worksheets[title], header_index + 1)
        ):
            yield f"{name}, row {row_number}", cells
    except InputError:
        raise
    except (zipfile.BadZipFile, LookupError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"{file.name} cannot be read as an Excel workbook ({error}). Save it as .xlsx, with no password."
        ) from None


def _read_merged_ranges(worksheet: Any, header_row: int) -> dict[int, list[tuple[int, int]]]:
    """Return the column index and last row of each merged range below `header_row`, by its first row."""
    from openpyxl.utils import column_index_from_string

    ranges = defaultdict(list)
    # In read-only mode, which bounds memory, openpyxl does not expose merged ranges.
    with worksheet._get_source() as source:
        for column, first_row, last_row in _MERGED_RANGE.findall(source.read()):
            if header_row < int(first_row) < int(last_row):
                ranges[int(first_row)].append((column_index_from_string(column.decode()) - 1, int(last_row)))
    return ranges


def _fill_merged_cells(
    rows: Iterable[tuple[int, list[str]]], ranges: dict[int, list[tuple[int, int]]]
) -> Iterator[tuple[int, list[str]]]:
    """Copy the value of each merged range, which only its first row stores, to its other non-empty rows."""
    active_ranges: dict[int, tuple[int, str]] = {}
    for row_number, cells in rows:
        if any(map(str.strip, cells)):
            active_ranges = {
                column: merged for column, merged in active_ranges.items() if merged[0] >= row_number
            }
            for column, (_, value) in active_ranges.items():
                cells.extend([""] * (column + 1 - len(cells)))
                cells[column] = value
        for column, last_row in ranges.get(row_number, ()):
            if column < len(cells):
                active_ranges[column] = (last_row, cells[column])
        yield row_number, cells


def _find_header_index(rows: Iterable[Sequence[str]], is_header: HeaderPredicate) -> int | None:
    return next(
        (index for index, cells in enumerate(islice(rows, _HEADER_SEARCH_ROWS)) if is_header(cells)), None
    )


def _iter_sheet_rows(worksheet: Any) -> Iterator[list[str]]:
    # Some programs write incorrect sheet dimensions, which would truncate the rows.
    worksheet.reset_dimensions()
    return ([_format_cell(cell) for cell in row] for row in worksheet.iter_rows())


def _format_cell(cell: Any) -> str:
    """Format `cell` as the spreadsheet displays it: 7 with the number format `000` is `007`."""
    value = cell.value
    if isinstance(value, str):
        return value.replace("_x000D_", "").replace("\r\n", "\n")
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if type(value) in (int, float) and (digits := re.fullmatch(r"0+(?:\.(0+))?", cell.number_format)):
        return f"{value:0{len(digits[0])}.{len(digits[1] or '')}f}"
    return "" if value is None else str(value)
