"""Normalize the fields that determine a case's score: alternatives, flags and expected numbers."""

import re
from typing import Any

from reachlab.core.case import NO_CALL_LABEL
from reachlab.core.errors import InputError
from reachlab.sources.formats.yaml_values import Numeral

_FLAG_VALUES = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0", "x", "✓"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", "-"), False),
}


def parse_labels(labels: tuple[str, ...]) -> tuple[str, ...]:
    """Normalize the alternatives in each of `labels`.

    >>> parse_labels(("get_rate | None",))
    ('get_rate|none',)
    """
    normalized = tuple(
        _parse_alternatives(label) if "|" in label or "｜" in label else label for label in labels
    )
    return () if normalized == (NO_CALL_LABEL,) else normalized


def parse_flag(text: str, field: str) -> bool:
    """Parse a boolean as it is typed in a spreadsheet."""
    if (flag := _FLAG_VALUES.get(text.casefold())) is None:
        raise InputError(f"{field!r} should be true, false or empty, not {text!r:.60}.")
    return flag


def expand_numerals(value: Any) -> Any:
    """Expand each YAML numeral such as `1.10` to match a string or a number: the schema is unknown here."""
    if isinstance(value, Numeral):
        return {"$any": [str(value), value.number]}
    if isinstance(value, dict):
        if not isinstance(value.get("$any", []), list):
            raise InputError(f"'$any' takes a list of the accepted values, not {value['$any']!r:.60}.")
        return {key: _expand_field(key, item) for key, item in value.items()}
    return [expand_numerals(item) for item in value] if isinstance(value, list) else value


def _expand_field(key: Any, value: Any) -> Any:
    if isinstance(value, Numeral) and key in ("$approx", "$tolerance", "$pattern"):
        return str(value) if key == "$pattern" else value.number
    return expand_numerals(value)


def _parse_alternatives(label: str) -> str:
    names = [name.strip() for name in re.split("[|｜]", label)]
    if not all(names):
        raise InputError(f"'expected' has an empty alternative in {label!r:.60}. Write a|b, or a|none.")
    return "|".join(dict.fromkeys(NO_CALL_LABEL if name.lower() == NO_CALL_LABEL else name for name in names))
