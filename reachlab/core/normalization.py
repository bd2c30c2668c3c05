"""Normalize text, so that spellings which differ in letter case, spacing or punctuation compare equal."""

import re
import unicodedata
from functools import cache

_OPERATOR = r"[-+*/^×÷]"
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+")
_EMPHASIS = re.compile(r"(?<![\w*)])(\*{1,3})(?=\w)([^*]+)(?<=\S)\1(?![\w*(])")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# Each alternative of the group is a context in which the punctuation after the group is significant.
_CONTEXTUAL_PUNCTUATION = re.compile(
    rf"""(
        (?<=\d)[.:](?=\d)                       # 1.5, 3:30
      | (?<![\w.])\.(?=\d)                      # .5
      | (?<=[\d)])\ ?-(?=\ ?[$€£¥.(]?\d)        # 2-3, 2 - 3
      | (?<![a-z-])-(?=[$€£¥.(]?\d)             # -5, but not item-5
      | (?:(?<=[+*/^×÷])|(?<=\d-)|(?<=\d\ -))\ ?\(   # 2*(3+4)
      | \)(?=\ ?{_OPERATOR}\ ?[\d(])            # (2+3)*4
      | !(?==) | ~(?=[\d/])                     # !=, ~5, ~/src
    )|[-.,:!~()]""",
    re.VERBOSE,
)
_DIGIT_GAP = re.compile(r"(?<=\d) +(?=\d)")
_RETAINED_PUNCTUATION = "#%&*/@\\′‰-.,:!()"
_MISSING_VALUES = {
    *("na", "n/a", "#n/a", "<na>", "nan", "none", "null", "nil", "blank"),
    *("notapplicable", "notavailable", "nogroup", "ungrouped"),
}


def normalize_text(text: str) -> str:
    """Remove letter case, spacing, and punctuation that carries no meaning. The result is only a key.

    >>> normalize_text("Whats  2 + 3?") == normalize_text("WHAT'S 2+3")
    True
    >>> normalize_text("2+3") == normalize_text("2-3")
    False
    """
    return _strip_punctuation(text) or "".join(unicodedata.normalize("NFKC", text).split())


def normalize_group(group: str | None) -> str | None:
    """The key of a case's `group`, or `None` for a placeholder such as `n/a` or `-`.

    >>> normalize_group("Rain "), normalize_group("N/A")
    ('rain', None)
    """
    key = _strip_punctuation(group or "")
    return key if key and key not in _MISSING_VALUES else None


def _strip_punctuation(text: str) -> str:
    if not text.isascii():
        # NFKC alone would turn 2³ into 23, and an acute accent used as an apostrophe into a combining mark.
        text = unicodedata.normalize("NFKC", _SUPERSCRIPTS.sub(r"^\g<0>", text).replace("´", "'"))
    # Through upper case, so that the Turkish dotless i matches its capital.
    text = text.upper().casefold().replace("i\N{COMBINING DOT ABOVE}", "i")
    text = text.translate(_ASCII_TABLE) if text.isascii() else "".join(map(_normalize_character, text))
    text = " ".join(text.split())
    text = _THOUSANDS_SEPARATOR.sub("", _EMPHASIS.sub(r" \2 ", text))
    text = _CONTEXTUAL_PUNCTUATION.sub(lambda match: match[1] or " ", text)
    return _DIGIT_GAP.sub(",", text).replace(" ", "")


@cache
def _normalize_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Pd" or character == "\N{MINUS SIGN}":
        return "-"
    if category == "Cf" or character == "\N{VARIATION SELECTOR-16}":
        return ""
    is_separator = category.startswith("P") or character in "`\N{MODIFIER LETTER APOSTROPHE}"
    return " " if is_separator and character not in _RETAINED_PUNCTUATION else character


_ASCII_TABLE = {code: _normalize_character(chr(code)) for code in range(128)}
