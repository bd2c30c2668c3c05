"""Traverse a JSON Schema, and look up the keywords that apply to a value."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from reachlab.core.schema_references import SCHEMA_MAP_KEYWORDS, SUBSCHEMA_KEYWORDS, Schema, SchemaResolver

_PYTHON_TYPES: dict[str, type | tuple[type, ...]] = {
    "object": dict,
    "array": list,
    "string": str,
    "number": (int, float),
    "integer": (int, float),
    "boolean": bool,
    "null": type(None),
}
_COMBINATORS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})


def is_same_schema(first: Any, second: Any) -> bool:
    """Whether a model is sent the same JSON. Unlike `==`, key order matters, and `1` is not `true`."""
    return first is second or json.dumps(first) == json.dumps(second)


def map_children(schema: Schema, transform: Callable[[Schema], Schema]) -> Schema:
    """Return a copy of `schema` with `transform` applied to each direct subschema."""

    def map_value(value: Any) -> Any:
        if isinstance(value, list):
            return [map_value(item) for item in value]
        return transform(value) if isinstance(value, dict) else value

    copy = dict(schema)
    for key, value in schema.items():
        if key in SUBSCHEMA_KEYWORDS:
            copy[key] = map_value(value)
        elif key in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            copy[key] = {name: map_value(child) for name, child in value.items()}
    return copy


def flatten_schema(schema: Any, resolver: SchemaResolver, value: Any = None) -> Schema:
    """Merge `$ref`, `allOf`, `anyOf` and `oneOf` into one schema. Outer keywords take precedence.

    With a `value`, alternatives of another type or discriminator are left out.

    >>> resolver = SchemaResolver({"$defs": {"Size": {"default": 10}}})
    >>> flatten_schema({"$ref": "#/$defs/Size"}, resolver)["default"]
    10
    """
    if not isinstance(schema, dict):
        return {}
    if _COMBINATORS.isdisjoint(schema):
        return schema
    merged: Schema = {}
    properties: Schema = {}
    required: list[str] = []
    for subschema in _iterate_subschemas(schema, resolver, value, set()):
        merged = subschema | merged
        required += subschema.get("required", ())
        for name, property_schema in subschema.get("properties", {}).items():
            properties[name] = (
                {"allOf": [properties[name], property_schema]} if name in properties else property_schema
            )
    return merged | {"properties": properties, "required": required}


def get_property_schema(schema: Schema, name: str) -> Any:
    """The schema of one field of an object, from its flattened `schema`."""
    return schema.get("properties", {}).get(name, schema.get("additionalProperties"))


def get_item_schema(schema: Schema, index: int) -> Any:
    """The schema of one item of an array, from its flattened `schema`."""
    items = schema.get("items")
    if isinstance(items, list):  # Draft 7's form of `prefixItems`.
        return items[index] if index < len(items) else schema.get("additionalItems")
    prefix = schema.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else items


def _iterate_subschemas(
    schema: Any, resolver: SchemaResolver, value: Any, visited: set[int]
) -> Iterator[Schema]:
    if not isinstance(schema, dict) or id(schema) in visited:
        return
    visited.add(id(schema))
    yield schema
    subschemas = [resolver.get_target(schema), *schema.get("allOf", ())]
    if alternatives := [*schema.get("anyOf", ()), *schema.get("oneOf", ())]:
        subschemas += [
            alternative for alternative in alternatives if _is_applicable(alternative, resolver, value)
        ] or alternatives
    for subschema in subschemas:
        yield from _iterate_subschemas(subschema, resolver, value, visited)


def _is_applicable(alternative: Any, resolver: SchemaResolver, value: Any) -> bool:
    if value is None or not isinstance(alternative, dict):
        return True
    target = resolver.get_target(alternative)
    schema = (target if isinstance(target, dict) else {}) | alternative
    types = declared_type if isinstance(declared_type := schema.get("type", []), list) else [declared_type]
    if types and not any(isinstance(value, _PYTHON_TYPES.get(name, object)) for name in types):
        return False
    if not isinstance(value, dict):
        return True
    return all(name in value for name in schema.get("required", ())) and all(
        value[name] in field.get("enum", [field.get("const", value[name])])
        for name, field in schema.get("properties", {}).items()
        if name in value and isinstance(field, dict)
    )
