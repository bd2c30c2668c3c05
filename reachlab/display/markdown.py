"""GitHub Flavored Markdown in which text from users and models stays text.

Backslash escapes do not stop GitHub from linking `@name`, `#12` and URLs, but code spans do.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count, truncate_text

if TYPE_CHECKING:
    import pandas as pd

_MAX_CELL_LENGTH = 300
_MAX_SENTENCE_LENGTH = 1000
_INERT_WORD = re.compile(r"(?!.*(?:www\.|gh-\d))\(?[+-]?[^\W_]+(?:[_,.'-][^\W_]+)*%?\)?", re.IGNORECASE)
_LIST_MARKER = re.compile(r"\d+[.)]")


def format_code(text: str) -> str:
    """Format `text` as a code span on one line.

    >>> print(format_code("@ada <b>"), format_code("`ls`"))
    `@ada <b>` `` `ls` ``
    """
    line = escape_invisible(" ".join(text.split()))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    padding = " " * (len(fence) > 1)
    return line and f"{fence}{padding}{line}{padding}{fence}"


def format_sentence(text: str) -> str:
    """Format `text` on one line. Each word that could be markup becomes a code span.

    >>> print(format_sentence("*slim* loses on openai:a: -4.0 points (95% interval)."))
    `*slim*` loses on `openai:a`: -4.0 points (95% interval).
    """
    words = []
    for index, token in enumerate(escape_invisible(truncate_text(text, _MAX_SENTENCE_LENGTH)).split()):
        word, punctuation = (token[:-1], token[-1]) if token[-1] in ".,;:" else (token, "")
        is_inert = _INERT_WORD.fullmatch(word) and not (index == 0 and _LIST_MARKER.fullmatch(token))
        words.append((word if is_inert else format_code(word)) + punctuation)
    return " ".join(words)


def format_table(frame: pd.DataFrame, max_rows: int, code_columns: Collection[str] = ()) -> str:
    """Format the first `max_rows` rows of `frame`. Each cell of `code_columns` is one code span."""
    formatters = [format_code if name in code_columns else format_sentence for name in frame.columns]
    head = frame.head(max_rows).astype(object)
    rows = [
        [format_sentence(str(name)) for name in frame.columns],
        ["---"] * len(formatters),
        *(
            [
                format_cell(truncate_text(str(cell), _MAX_CELL_LENGTH))
                for format_cell, cell in zip(formatters, row, strict=True)
            ]
            for row in head.where(head.notna(), "").to_numpy()
        ),
    ]
    # A pipe ends a cell even inside a code span.
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    if omitted_count := len(frame) - len(head):
        lines += ["", f"And {format_count(omitted_count, 'more row')}."]
    return "\n".join(lines)
