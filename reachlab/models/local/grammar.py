"""Grammars, in llguidance's dialect of Lark, that constrain a local model to well-formed calls."""

from collections.abc import Iterable
from typing import Any

import orjson

from reachlab.core.schema_references import SchemaResolver

_HEADER = "%llguidance {}\n"

LAST_CALL_SUFFIX, MORE_CALLS_SUFFIX = "}]", "},"
STRING = r"""(?:[^"\\]|\\["\\nt])*"""
"""The contents of a JSON string, as a regular expression."""
ANSWER = f'{_HEADER}start: /{STRING}/ "\\"}}{LAST_CALL_SUFFIX}"'
"""The grammar for the rest of the answer action, after the opening quote of its text."""

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_MAX_DEPTH = 8
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def build_choice_grammar(texts: Iterable[str]) -> str:
    """Build a grammar that matches exactly one of `texts`."""
    return f"{_HEADER}start: {' | '.join(map(_dump_json, texts))}"


def build_arguments_grammar(schema: dict[str, Any]) -> str:
    """Build a grammar for a call's arguments, followed by `LAST_CALL_SUFFIX` or `MORE_CALLS_SUFFIX`."""
    simplified = _simplify_schema({"properties": {}, **schema, "type": "object"}, SchemaResolver(schema), 0)
    suffixes = f"{_dump_json(LAST_CALL_SUFFIX)} | {_dump_json(MORE_CALLS_SUFFIX)}"
    return f'{_HEADER}start: " " value ({suffixes})\n{_build_value_rule(simplified)}'


def build_json_grammar(schema: dict[str, Any]) -> str:
    """Build a grammar that matches one JSON value of `schema`."""
    return f"{_HEADER}start: value\n{_build_value_rule(_simplify_schema(schema, SchemaResolver(schema), 0))}"


def _build_value_rule(simplified: dict[str, Any]) -> str:
    return f"value: %json {_dump_json(simplified | {'x-guidance': _LAYOUT})}"


def _simplify_schema(schema: Any, resolver: SchemaResolver, depth: int) -> dict[str, Any]:
    """Keep only the keywords that always compile: property names, types, enums and array lengths.

    The runtime silently ignores a grammar that has an unsupported keyword. Ranges and formats are
    left to the gateway too, since forcing them would turn a wrong value into a plausible one.
    """
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return {}

    def simplify_child(child: Any) -> dict[str, Any]:
        return _simplify_schema(child, resolver, depth + 1)

    if isinstance(schema.get("$ref"), str):
        # A schema may refer to itself, so a reference counts double toward `_MAX_DEPTH`.
        return _simplify_schema(resolver.get_target(schema), resolver, depth + 2)
    if "const" in schema:
        return {"const": schema["const"]}
    if (values := schema.get("enum")) and isinstance(values, list) and schema.get("type") != "array":
        return {"enum": values}
    alternatives = schema.get("anyOf") or schema.get("oneOf")
    if (
        alternatives
        and isinstance(alternatives, list)
        and "type" not in schema
        and "properties" not in schema
    ):
        return {"anyOf": [simplify_child(alternative) for alternative in alternatives]}

    simplified: dict[str, Any] = {}
    declared_type = schema.get("type")
    if types := [
        type_name
        for type_name in (declared_type if isinstance(declared_type, list) else [declared_type])
        if type_name in _TYPES
    ]:
        simplified["type"] = types
    if "items" in schema and "prefixItems" not in schema:
        simplified["items"] = simplify_child(schema["items"])
    min_items, max_items = schema.get("minItems", 0), schema.get("maxItems")
    if type(min_items) is int and min_items > 0:
        simplified["minItems"] = min_items
    if type(max_items) is int and max_items >= simplified.get("minItems", 0):
        simplified["maxItems"] = max_items
    if isinstance(properties := schema.get("properties"), dict) and (properties or depth == 0):
        declared_required = schema.get("required")
        required = (
            [name for name in declared_required if isinstance(name, str)]
            if isinstance(declared_required, list)
            else []
        )
        # The grammar fixes the keys' order, and models write the required ones first.
        names = [*(name for name in properties if name in required), *required, *properties]
        simplified["properties"] = {
            name: simplify_child(properties.get(name)) for name in dict.fromkeys(names)
        }
        simplified["required"] = list(dict.fromkeys(required))
        open_keywords = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf")
        simplified["additionalProperties"] = any(schema.get(key, False) is not False for key in open_keywords)
    return simplified


def _dump_json(value: Any) -> str:
    return orjson.dumps(value).decode()
