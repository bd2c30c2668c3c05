"""Look up fields under their alternative names, and decode values that were logged as JSON strings."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import to_json

type Fields = Mapping[str, Any]

TOOL_CALL_KEY = re.compile(r"(?i)tool.?(calls?|uses?|invocations?)\b|tools.?(called|used)|function.?calls?\b")
"""Matches a field name under which a format may store tool calls."""
SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
"""Truncating a string can leave half of a surrogate pair, which `to_json` escapes."""
_JSON_CONTAINER_START = re.compile(r'\s*(\[\s*)*\{\s*"|\s*\[\s*"[{\[]')
_JSON_START = re.compile(r'\s*[{\["]')
_decode_json = json.JSONDecoder().decode


def find_first_value(names: Iterable[str], *mappings: Fields) -> Any:
    """Return the first value under one of `names` that is neither `None` nor an empty string."""
    for mapping in mappings:
        for name in names:
            if name in mapping and (value := mapping[name]) is not None and value != "":
                return value
    return None


def decode_json_text(value: Any) -> Any:
    """Decode `value` if it is a JSON object, array or string literal. Return any other value unchanged.

    >>> decode_json_text('"[1]"'), decode_json_text("7"), decode_json_text("[sic]")
    ([1], '7', '[sic]')
    """
    while isinstance(value, str) and _JSON_START.match(value):
        try:
            decoded = _decode_json(value)
        except ValueError, RecursionError:
            break
        value = to_json(decoded)[0] if SURROGATE_ESCAPE.search(value) else decoded
    return value


def decode_complete_json(value: Any, subject: str) -> Any:
    """Like `decode_json_text`, but raise `InputError` for a string that only starts like JSON."""
    if isinstance(value := decode_json_text(value), str) and _JSON_CONTAINER_START.match(value):
        raise InputError(
            f"{subject} is incomplete JSON that ends with {value[-40:]!r}. "
            "If the exporter truncated it, raise its length limit or remove the record."
        )
    return value


def parse_object(value: Any) -> dict[str, Any]:
    """Return `value` if it is an object or the JSON of one, and otherwise an empty dictionary."""
    return decoded if value is not None and isinstance(decoded := decode_json_text(value), dict) else {}


def format_keys(mapping: Fields) -> str:
    """Format the first keys of `mapping` for an error message."""
    return ", ".join(f"{name!r:.30}" for name in list(mapping)[:12]) or "nothing"
