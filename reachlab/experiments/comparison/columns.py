"""Convert records to JSON columns by field name, and back. A missing column gets its field's default."""

import json
from collections.abc import Mapping, Sequence, Set
from functools import cache
from operator import attrgetter
from typing import Any, get_type_hints

import orjson
from pydantic import BaseModel, TypeAdapter

from reachlab.core.jsonable import to_json
from reachlab.core.tool import Tool

Table = dict[str, Any]
"""`row_count`; `columns`, with one value per row; and `constants`, the fields that are equal in all rows."""


def to_columns(records: Sequence[Any], field_names: Sequence[str]) -> dict[str, Sequence[Any]]:
    """Return the values of each of `field_names` in `records`."""
    if records and field_names == getattr(records[0], "_fields", None):
        return dict(zip(field_names, zip(*records, strict=True), strict=True))
    return {name: list(map(attrgetter(name), records)) for name in field_names}


def build_table(columns: Mapping[str, Sequence[Any]]) -> Table:
    """Store each constant column as one value, which makes most tables several times smaller."""
    constants = {
        name: values[0]
        for name, values in columns.items()
        # Equality of containers would confuse `true` with `1` in a call's arguments.
        if values and (isinstance(values[0], str | int | float) or not values[0])
        if values[-1] == values[0] and values.count(values[0]) == len(values)
    }
    return {
        "row_count": len(next(iter(columns.values()))),
        "columns": {name: values for name, values in columns.items() if name not in constants},
        "constants": constants,
    }


def get_column(table: Table, name: str) -> list[Any]:
    """Return the JSON value of the field `name` in each row."""
    columns = table["columns"]
    return list(columns[name]) if name in columns else [table["constants"][name]] * table["row_count"]


def read_records(record_type: type, table: Table) -> list[dict[str, Any]]:
    """Return each row's fields, converted to their declared types. Unknown columns are ignored."""
    columns = {
        name: adapter.validate_python(get_column(table, name))
        for name, adapter in _build_adapters(record_type).items()
        if name in table["columns"] or name in table["constants"]
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@cache
def _build_adapters(record_type: type) -> dict[str, TypeAdapter[list[Any]]]:
    return {
        name: TypeAdapter(list[hint], config={"defer_build": True})  # type: ignore[valid-type]
        for name, hint in get_type_hints(record_type).items()
    }


def encode_json(value: Any) -> bytes:
    """Serialize `value` quickly. NaN becomes `null`."""
    try:
        return orjson.dumps(value, default=_convert_object)
    except TypeError:  # An integer beyond 64 bits, a lone surrogate, or a key that is no string.
        return encode_exact_json(value)


def encode_exact_json(value: Any) -> bytes:
    """Serialize `value` as Python's `json` module does, which preserves NaN."""
    return json.dumps(value, default=_convert_object).encode()


def dump_without_execution(tool: Tool) -> dict[str, Any]:
    """Return the fields of `tool` except its executor and settings, which may contain credentials."""
    return tool.model_dump(exclude={"executor", "settings", "root"}, exclude_defaults=True)


def _convert_object(value: Any) -> Any:
    if isinstance(value, Tool):
        return dump_without_execution(value)
    if isinstance(value, BaseModel | Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple | Set) else to_json(value)[0]
