"""Convert any Python value to JSON. Worker processes import this module, so it loads no heavy library."""

import base64
import dataclasses
import json
import math
from collections import deque
from collections.abc import Mapping, Set, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson

from reachlab.core.library_values import unwrap_library_value

_MAX_DEPTH = 200
_MAX_INTEGER_BITS = 14_000  # Python refuses to print or parse more than 4,300 digits.


class NotJSONError(Exception):
    """The value at `field` cannot be represented in JSON. `description` names the kind of value."""

    def __init__(self, field: str, description: str) -> None:
        self.field = field
        self.description = description


def to_json(value: Any, *, strict: bool = False) -> tuple[Any, str, bool]:
    """Return the closest JSON value to `value`, its JSON text, and whether it equals `value`.

    >>> to_json({"ratio": float("nan"), "raw": bytes([255])})[1:]
    ('{"ratio":"NaN","raw":{"base64":"/w=="}}', False)
    """
    try:
        data = orjson.dumps(value)
        copy = orjson.loads(data)
        # orjson writes NaN as null, so only a round trip shows that nothing was lost.
        if copy == value:
            return copy, data.decode(), True
    except TypeError, ValueError:
        pass
    copy = _Converter(strict).convert_value(value, ())
    return copy, dump_json(copy), False


def dump_json(value: Any) -> str:
    """Serialize a JSON value without whitespace."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def escape_surrogates(text: str) -> str:
    """Backslash-escape the lone surrogates in `text`, which UTF-8 cannot encode."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


class _Converter:
    """Converts a value recursively. An unsupported value gets a substitute, or raises if `strict`."""

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._ancestor_ids: set[int] = set()

    def convert_value(self, value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, Enum):
            return self.convert_value(value.value, path)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            text = escape_surrogates(str.__str__(value))
            return (
                text if text == value else self._substitute_or_raise(text, "text with a lone surrogate", path)
            )
        if isinstance(value, int):
            is_in_range = value.bit_length() <= _MAX_INTEGER_BITS
            return (
                int(value)
                if is_in_range
                else self._substitute_or_raise(hex(value), "an integer this large", path)
            )
        if isinstance(value, float):
            literal = json.dumps(value)
            return float(value) if math.isfinite(value) else self._substitute_or_raise(literal, literal, path)
        if id(value) in self._ancestor_ids:
            return self._substitute_or_raise("<cycle>", "a value that contains itself", path)
        if len(self._ancestor_ids) > _MAX_DEPTH:
            return self._substitute_or_raise("<nested too deep>", "values nested this deep", path[:1])
        self._ancestor_ids.add(id(value))
        try:
            return self._convert_object(value, path)
        except NotJSONError:
            raise
        except Exception:  # An object's own methods can raise anything.
            return self._substitute_or_raise(f"<{type(value).__name__}>", f"a {type(value).__name__}", path)
        finally:
            self._ancestor_ids.remove(id(value))

    def _convert_object(self, value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, Mapping):
            pairs = ((self.convert_value(key, path), item) for key, item in value.items())
            return {
                k if isinstance(k, str) else dump_json(k): self.convert_value(v, (*path, k)) for k, v in pairs
            }
        if type(value) is not list and (unwrapped := unwrap_library_value(value)) is not value:
            return self.convert_value(unwrapped, path)
        if isinstance(value, list | tuple | Set | ValuesView | deque):
            return [self.convert_value(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, PurePath | UUID | Decimal):
            return escape_surrogates(str(value))
        if isinstance(value, timedelta):
            return value.total_seconds()
        if isinstance(value, bytes | bytearray | memoryview):
            return self._substitute_or_raise(_encode_bytes(bytes(value)), "bytes", path)
        if (unwrapped := _unwrap_container(value)) is not value:
            return self.convert_value(unwrapped, path)
        return self._substitute_or_raise(escape_surrogates(repr(value)), f"a {type(value).__name__}", path)

    def _substitute_or_raise(self, substitute: Any, description: str, path: tuple[Any, ...]) -> Any:
        if not self._strict:
            return substitute
        raise NotJSONError(".".join(map(str, path)), description)


def _encode_bytes(data: bytes) -> dict[str, str]:
    """Keep valid UTF-8 as text, so that a model can read it and redaction can scan it."""
    try:
        return {"utf8": data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _unwrap_container(value: Any) -> Any:
    """Convert a pydantic model or a dataclass to a `dict`. Return others unchanged."""
    if hasattr(type(value), "model_dump"):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value
