"""Format a command's result as text or as JSON."""

import dataclasses
import json
import math
import sys
from collections.abc import Mapping, Set
from datetime import date
from typing import Any

from reachlab.commands.command import wrap_data_frame
from reachlab.core.unicode_escape import escape_invisible


def format_text(result: object) -> str:
    """Format `result` for a terminal, with control characters escaped."""
    if isinstance(result, list | tuple) and not hasattr(result, "to_dict"):
        return "\n".join(map(format_text, result)) or "(none)"
    if type(result) is dict:
        return escape_invisible(json.dumps(_to_json_value(result), indent=2, ensure_ascii=False))
    return escape_invisible(result if isinstance(result, str) else repr(wrap_data_frame(result)))


def format_json(result: object) -> str:
    """Format `result` as strict JSON. It is ASCII, so it is safe to print in any terminal.

    >>> print(format_json([float("nan")]))
    [
      null
    ]
    """
    return json.dumps(_to_json_value(result), indent=2, allow_nan=False)


def _is_frame(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if _is_frame(value):
        return _to_json_value(value.astype(object).where(value.notna(), None).to_dict("records"))
    for method in ("to_dict", "model_dump", "tolist"):
        if hasattr(value, method):
            return _to_json_value(getattr(value, method)())
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        return [_to_json_value(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: _to_json_value(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return value.isoformat() if isinstance(value, date) else str(value)
