"""The `$pattern` and `$approx` matchers, which may replace any value in a case's expected arguments."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from fractions import Fraction
from functools import lru_cache
from math import isfinite
from typing import TYPE_CHECKING, Any

from reachlab.core.errors import InputError

if TYPE_CHECKING:
    from jsonschema_rs import Validator

_MATCHER_KEYS = ("$pattern", "$approx", "$tolerance")
_PERCENTAGE = re.compile(r"(\d{1,18}(?:\.\d{1,18})?) ?%")


def is_matcher(expected: Any) -> bool:
    """Return whether `expected` is a pattern, or a number with a tolerance."""
    return isinstance(expected, dict) and not expected.keys().isdisjoint(_MATCHER_KEYS)


def apply_matcher(matcher: Mapping[str, Any], actual: Any) -> bool:
    """Return whether `actual` satisfies a valid `matcher`.

    >>> apply_matcher({"$pattern": "^INV-[0-9]+$"}, "INV-7")
    True
    >>> apply_matcher({"$approx": 0.3, "$tolerance": 0.1}, 0.4)
    True
    """
    if "$pattern" in matcher:
        return isinstance(actual, str) and _compile_pattern(matcher["$pattern"]).is_valid(actual)
    if not _is_finite_number(actual):
        return False
    return abs(_convert_exactly(actual) - _convert_exactly(matcher["$approx"])) <= _parse_tolerance(matcher)


def validate_matchers(expected: Any) -> None:
    """Raise `InputError` for an invalid or misspelled matcher at any depth of `expected`."""
    if is_matcher(expected):
        _validate_matcher(expected)
    elif isinstance(expected, dict):
        for key, value in expected.items():
            # Other keys with a `$`, such as MongoDB's operators, are ordinary fields.
            if str(key).startswith("$") and (matches := get_close_matches(key, _MATCHER_KEYS, 1, 0.85)):
                raise InputError(f"unknown matcher {key!r}. Did you mean {matches[0]!r}?")
            validate_matchers(value)
    elif isinstance(expected, list | tuple):
        for item in expected:
            validate_matchers(item)


def _validate_matcher(matcher: Mapping[str, Any]) -> None:
    keys = matcher.keys() - {"$optional"}
    if keys == {"$pattern"}:
        if not isinstance(pattern := matcher["$pattern"], str):
            raise InputError(f"'$pattern' takes a regular expression as a string, not {pattern!r:.60}.")
        _compile_pattern(pattern)
    elif keys == {"$approx", "$tolerance"}:
        if not _is_finite_number(matcher["$approx"]):
            raise InputError(f"'$approx' takes a finite number, not {matcher['$approx']!r:.60}.")
        _parse_tolerance(matcher)
    else:
        raise InputError(
            f"a matcher has either '$pattern', or both '$approx' and '$tolerance', unlike {matcher!r:.80}."
        )


@lru_cache(maxsize=4096)
def _compile_pattern(pattern: str) -> Validator:
    """Compile with JSON Schema's engine, which limits backtracking on a model's text, unlike `re`."""
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        raise InputError(f"'$pattern' is not a valid regular expression: {pattern!r:.80}.") from None


def _parse_tolerance(matcher: Mapping[str, Any]) -> Fraction:
    tolerance = matcher["$tolerance"]
    if isinstance(tolerance, str) and (percentage := _PERCENTAGE.fullmatch(tolerance)):
        return abs(_convert_exactly(matcher["$approx"])) * Fraction(percentage[1]) / 100
    if not _is_finite_number(tolerance) or tolerance < 0:
        raise InputError(
            f"'$tolerance' takes a non-negative number, or a percentage such as '5%', not {tolerance!r:.60}."
        )
    return _convert_exactly(tolerance)


def _is_finite_number(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and isfinite(value))


def _convert_exactly(number: float) -> Fraction:
    """Use the decimal digits, so that a value at the bound is not rejected by binary rounding."""
    return Fraction(number if isinstance(number, int) else str(number))
