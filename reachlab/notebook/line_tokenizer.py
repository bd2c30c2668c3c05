"""Split a magic's line into tokens. Unlike in a shell, backslashes and apostrophes are literal."""

import json
import re
from contextlib import suppress

from reachlab.core.errors import InputError

_WHITESPACE = re.compile(r"\s*")
_KEY_PREFIXES = re.compile(r"(?:[\w.-]+=)*")
_UNQUOTED_TEXT = re.compile(r"\S*")
_CLOSING_QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’"}


def tokenize_line(line: str) -> list[str]:
    r"""Split `line` into tokens.

    A quote opens only at the start of a token or after `key=`, and closes only at the end of a token. A JSON
    value is one token. `# ` starts a comment.

    >>> tokenize_line(r'''C:\new\bob's.csv --system "Don't guess." {"city": "New York"}  # why''')
    ["C:\\new\\bob's.csv", '--system', "Don't guess.", '{"city": "New York"}']
    """
    tokens: list[str] = []
    position = _skip_pattern(_WHITESPACE, line, 0)
    while position < len(line) and line[position : position + 2].rstrip() != "#":
        start = _skip_pattern(_KEY_PREFIXES, line, position)
        value, end = _read_value(line, start)
        tokens.append(line[position:start] + value)
        position = _skip_pattern(_WHITESPACE, line, end)
    return tokens


def _read_value(line: str, start: int) -> tuple[str, int]:
    first_character, end = line[start : start + 1], start
    if first_character in _CLOSING_QUOTES:
        if not (
            closing_quote := re.compile(rf"{_CLOSING_QUOTES[first_character]}(?!\S)").search(line, start + 1)
        ):
            raise InputError(f"the quote in {line[start : start + 30]!r} is never closed.")
        return line[start + 1 : closing_quote.start()], closing_quote.end()
    if first_character in ("{", "["):
        with suppress(ValueError, RecursionError):
            end = json.JSONDecoder().raw_decode(line, start)[1]
    end = _skip_pattern(_UNQUOTED_TEXT, line, end)
    return line[start:end], end


def _skip_pattern(pattern: re.Pattern[str], line: str, position: int) -> int:
    return match.end() if (match := pattern.match(line, position)) else position
