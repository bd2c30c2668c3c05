"""Write a data frame as CSV, JSON Lines or Parquet."""

import csv
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from reachlab.core.errors import InputError, require_extra
from reachlab.core.files import replace_atomically
from reachlab.sources.formats.tables import escape_formula

_CHUNK_SIZE = 20_000


def write_frame(frame: pd.DataFrame, path: str | os.PathLike[str]) -> Path:
    """Write `frame` atomically, in the format that the extension of `path` selects."""
    target, writer = Path(path).expanduser(), get_writer(path)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"frame must be a DataFrame, such as lab.calls(), not {type(frame).__name__}.")
    # A named index, as after a group-by, is data.
    frame = frame.reset_index(drop=not any(frame.index.names))
    with replace_atomically(target) as temporary_path:
        writer(frame, temporary_path)
    return target


def get_writer(path: str | os.PathLike[str]) -> Callable[[pd.DataFrame, Path], None]:
    """Return the writer function for the extension of `path`."""
    writer = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}.get(
        Path(path).suffix.lower()
    )
    if writer is None:
        raise InputError(f"{path}: unsupported file extension. Use .csv, .jsonl or .parquet.")
    if writer is _write_parquet:
        with require_extra("parquet"):
            import pyarrow  # noqa: F401
    return writer


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    # The BOM tells Excel that the file is UTF-8. Quoting keeps a cell intact under another delimiter.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        for start in range(0, max(len(frame), 1), _CHUNK_SIZE):
            chunk = frame.iloc[start : start + _CHUNK_SIZE].rename(columns=_escape_formula)
            for index, dtype in enumerate(chunk.dtypes):
                if dtype.kind == "O":
                    chunk.isetitem(index, chunk.iloc[:, index].map(_escape_formula, na_action="ignore").array)
            chunk.to_csv(file, index=False, header=not start, quoting=csv.QUOTE_NONNUMERIC)


def _escape_formula(cell: Any) -> Any:
    # Some spreadsheets strip leading whitespace before they detect a formula.
    is_formula = isinstance(cell, str) and escape_formula(stripped := cell.lstrip()) != stripped
    return f"'{cell}" if is_formula else cell


def _write_json_lines(frame: pd.DataFrame, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, len(frame), _CHUNK_SIZE):
            chunk = frame.iloc[start : start + _CHUNK_SIZE]
            chunk.to_json(file, orient="records", lines=True, date_format="iso", date_unit="us")


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    frame.to_parquet(path, index=False)
