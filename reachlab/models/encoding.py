"""JSON encoding of requests and tool definitions, and tolerant access to the JSON of replies."""

from typing import Any

import orjson

from reachlab.core.errors import RequestError
from reachlab.core.json_schema import map_children
from reachlab.core.schema_references import Schema
from reachlab.models.backend import ToolSet
from reachlab.models.tool_names import build_wire_names

MAX_TOOLS = 128
"""OpenAI's limit. Other servers have their own, or none."""


def encode_json(value: Any) -> bytes:
    """Serialize `value` as JSON, or raise `RequestError`."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        raise RequestError(f"The request cannot be serialized as JSON: {error}.") from None


def build_tool_definitions(tool_set: ToolSet, schema_field: str) -> list[dict[str, Any]]:
    """Return each tool's wire name, description, and input schema under the key `schema_field`."""
    names = tool_set.compute_cached(build_wire_names)
    return [
        # Providers reject a schema without `"type": "object"`, and OpenAI one without `properties`.
        {
            "name": names[name],
            **({"description": tool.description} if tool.description else {}),
            schema_field: _add_missing_items({"type": "object", "properties": {}, **tool.input_schema}),
        }
        for name, tool in tool_set.tools.items()
    ]


def _add_missing_items(schema: Schema) -> Schema:
    """Add `items: {}`, which allows any item, to each array schema without `items`. OpenAI requires it."""
    schema = map_children(schema, _add_missing_items)
    types = declared_type if isinstance(declared_type := schema.get("type"), list) else [declared_type]
    return schema | {"items": {}} if "array" in types and "items" not in schema else schema


def coerce_dict(value: Any) -> dict[str, Any]:
    """Return `value` if it is a JSON object, else an empty one."""
    return value if isinstance(value, dict) else {}


def filter_dicts(value: Any) -> list[dict[str, Any]]:
    """Return the objects in `value` if it is a JSON array, else an empty list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def join_strings(objects: list[dict[str, Any]], key: str, separator: str = "") -> str:
    """Join the non-empty strings that `objects` hold under `key`."""
    return separator.join([text for item in objects if isinstance(text := item.get(key), str) and text])
