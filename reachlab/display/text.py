"""Text for a terminal."""

from __future__ import annotations

import json
import unicodedata
from typing import TYPE_CHECKING

from reachlab.core.unicode_escape import escape_invisible

if TYPE_CHECKING:
    import pandas as pd


def truncate_text(text: str, width: int) -> str:
    """Collapse the whitespace in `text`, and truncate it to `width` characters.

    >>> truncate_text("Will it  rain today?", 12)
    'Will it rai…'
    """
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1] + "…"


def format_chunk_lines(chunk: object) -> list[str]:
    r"""Split a `chunk` of a tool's streamed output into truncated, escaped lines.

    >>> format_chunk_lines("one\ntwo\n"), format_chunk_lines({"step": 1})
    (['one', 'two'], ['{"step": 1}'])
    """
    text = chunk if isinstance(chunk, str) else json.dumps(chunk, ensure_ascii=False)
    return [escape_invisible(line[:500]) for line in text.splitlines()]


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    """Format `number` with the singular or plural form of `noun`.

    >>> format_count(1, "case"), format_count(1200, "reply", "replies")
    ('1 case', '1,200 replies')
    """
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_table(frame: pd.DataFrame) -> str:
    """Format `frame` without its index. Numeric columns are right-aligned, and the others left-aligned."""
    if frame.empty:
        return "(none)"
    columns = []
    for name, column in frame.items():
        values = [str(name), *column.astype(object).where(column.notna(), "")]
        cells = [
            escape_invisible(f"{v:,.3f}" if isinstance(v, float) else " ".join(str(v).split()))
            for v in values
        ]
        widths = [sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in cell) for cell in cells]
        column_width, is_numeric = max(widths), column.dtype.kind in "iuf"
        paddings = (" " * (column_width - width) for width in widths)
        columns.append(
            [
                padding + cell if is_numeric else cell + padding
                for cell, padding in zip(cells, paddings, strict=True)
            ]
        )
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
