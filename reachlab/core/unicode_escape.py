"""Escape invisible and control characters."""

import re
import unicodedata

_ESCAPE_CANDIDATE = re.compile(r"[^\n\t\x20-\x7e\u3000]")  # The ideographic space is visibly wide.
_INVISIBLE_CATEGORIES = {"Cc", "Cf", "Co", "Cs", "Cn", "Zl", "Zp", "Zs"}
# Characters with no glyph: fillers, and variation selectors, which can encode hidden text.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\uffa0\ufffc\ufe00-\ufe0f"
    "\U0001d159\U000e0100-\U000e01ef]"
)


def escape_invisible(text: str) -> str:
    r"""Backslash-escape terminal control characters, invisible characters, and non-standard spaces.

    >>> print(escape_invisible("red\x1b[31m 元\u202e\xa0"))
    red\x1b[31m 元\u202e\xa0
    """
    return _ESCAPE_CANDIDATE.sub(_escape_match, text)


def _escape_match(match: re.Match[str]) -> str:
    char = match[0]
    is_invisible = unicodedata.category(char) in _INVISIBLE_CATEGORIES or _BLANK.match(char)
    return char.encode("unicode_escape").decode() if is_invisible else char
