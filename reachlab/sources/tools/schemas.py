"""Normalize informal and third-party schemas to JSON Schema, and validate them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.json_schema import map_children
from reachlab.core.schema_references import VALUE_KEYWORDS, Schema
from reachlab.sources.formats.documents import check_depth
from reachlab.sources.formats.yaml_values import Numeral

BOOLEAN_STRINGS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}

# Python's, Java's and JavaScript's names for each type, in lower case.
_TYPE_ALIASES = {
    "string": "str char character",
    "integer": "int byte short long bigint",
    "number": "float double",
    "boolean": "bool",
    "array": "list tuple arraylist set queue stack",
    "object": "dict map hashmap hashtable",
    "null": "none",
}
_TYPES_BY_ALIAS = {
    alias: name for name, aliases in _TYPE_ALIASES.items() for alias in (name, *aliases.split())
}
_STRING_KEYWORDS = {"title", "description", "pattern", "format"}
_STRUCTURE_KEYWORDS = {
    "properties",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "additionalProperties",
    "patternProperties",
}
_BOOLEAN_KEYWORDS = {
    *("required", "additionalProperties", "uniqueItems", "exclusiveMinimum", "exclusiveMaximum"),
    *("nullable", "readOnly", "writeOnly", "deprecated"),
}
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]{1,30})?")
_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/(2019-09|2020-12))/schema#?")


def normalize_schema(schema: Schema) -> Schema:
    """Recursively rewrite non-standard but unambiguous constructs as JSON Schema.

    >>> normalize_schema({"type": "dict", "properties": {"n": {"type": "float", "required": True}}})
    {'type': 'object', 'properties': {'n': {'type': 'number'}}, 'required': ['n']}
    """
    schema = schema | {
        key: parse_boolean(schema[key])
        for key in _BOOLEAN_KEYWORDS & schema.keys()
        if _is_boolean_string(schema[key])
    }
    required_names = _find_required_properties(schema)
    schema = map_children(schema, normalize_schema)
    if isinstance(declared_type := schema.get("type"), list):
        schema["type"] = [_normalize_type_name(name or "null") for name in declared_type]
    elif isinstance(declared_type, str) and declared_type.lower() in ("any", ""):
        del schema["type"]
    elif declared_type is not None:
        schema["type"] = _normalize_type_name(declared_type)
    for key, value in list(schema.items()):
        if key in VALUE_KEYWORDS:
            schema[key] = coerce_value(value, schema)
        elif (key == "required" and isinstance(value, bool)) or (value is None and key != "type"):
            del schema[key]
        elif key in _STRING_KEYWORDS:
            schema[key] = str(value) if type(value) in (int, float, Numeral) else value
        elif key == "required" and isinstance(value, list):
            schema[key] = list(dict.fromkeys(map(str, value)))
        elif key.startswith(("min", "max", "exclusiveM", "multipleOf")):
            schema[key] = coerce_value(value, {"type": "number"})
            if str(value).strip("-.") == "inf":  # Infinity is not valid JSON, and means no bound.
                del schema[key]
    if required_names and isinstance(required := schema.get("required", []), list):
        schema["required"] = list(dict.fromkeys([*required, *required_names]))
    enum_values, items = schema.get("enum"), schema.get("items", {})
    is_string_enum = isinstance(enum_values, list) and all(
        isinstance(enum_value, str) for enum_value in enum_values
    )
    if schema.get("type") == "array" and is_string_enum and isinstance(items, dict):
        schema["items"] = {"enum": schema.pop("enum")} | items
    return schema


def coerce_value(value: Any, schema: Any) -> Any:
    """Coerce an ambiguous YAML `value`, such as `1.10` or `no`, to the type that `schema` declares."""
    schema = schema if isinstance(schema, dict) else {}
    declared_types = (
        declared_type if isinstance(declared_type := schema.get("type"), list) else [declared_type]
    )
    if isinstance(value, list):
        return [coerce_value(item, schema.get("items", schema)) for item in value]
    if isinstance(value, dict):
        properties = raw_value if isinstance(raw_value := schema.get("properties"), dict) else {}
        return {key: coerce_value(item, properties.get(key)) for key, item in value.items()}
    if isinstance(value, Numeral) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        is_number = "string" not in declared_types and (
            "number" in declared_types or "integer" in declared_types
        )
        return coerce_value(Numeral(value).number, {}) if is_number else str(value)
    if declared_types == ["string"] and type(value) in (int, float, bool):
        return json.dumps(value)
    if declared_types == ["boolean"] and _is_boolean_string(value):
        return parse_boolean(value)
    # Wider integers cannot be sent as JSON.
    return float(value) if type(value) is int and 2**63 <= abs(value) < 1e308 else value


def parse_boolean(value: Any) -> bool:
    """Convert `value` to a boolean, accepting the strings in `BOOLEAN_STRINGS`, such as `yes`."""
    return BOOLEAN_STRINGS.get(value.lower(), False) if isinstance(value, str) else bool(value)


def find_compile_error(schema: Schema) -> str | None:
    """Return why `schema` does not compile, such as a dangling `$ref` or an invalid pattern, or `None`."""
    import jsonschema_rs

    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except ValueError as error:
        return str(error).partition("\n")[0][:200]
    return None


def read_schema(schema: Any) -> Schema:
    """Return `schema` as valid JSON Schema, or raise `InputError` with the cause."""
    if isinstance(schema, str):
        schema = _parse_schema_text(schema)
    if not isinstance(schema, dict):
        raise InputError(f"it is {schema!r:.60}, where an object is needed")
    check_depth(schema, "it is")
    result = normalize_schema(schema)
    # The validator would fetch any other `$schema` from the network.
    if not _DRAFT.fullmatch(str(result.get("$schema"))):
        result.pop("$schema", None)
    _validate_schema(result)
    return result


def read_input_schema(schema: Any) -> Schema:
    """Like `read_schema`, for a tool's arguments. A bare map or list of parameters becomes `properties`."""
    if schema is None:
        schema = {}
    if isinstance(schema, list) and all(
        isinstance(parameter, dict) and "name" in parameter for parameter in schema
    ):
        schema = {
            "properties": {str(parameter["name"]): _build_parameter_schema(parameter) for parameter in schema}
        }
    if isinstance(schema, dict) and _is_parameter_map(schema):
        schema = {
            "properties": {
                key: value if isinstance(value, dict) else {"type": value} for key, value in schema.items()
            }
        }
    schema = read_schema(schema)
    if schema.get("type", "object") not in ("object", ["object"]):
        raise InputError(f"its type is {schema['type']!r}, but a tool's arguments are an object")
    return {"type": "object", **schema} | ({} if _STRUCTURE_KEYWORDS & schema.keys() else {"properties": {}})


def read_override_schema(override: Any, location: str) -> Any:
    """Return `override` with its `input_schema` normalized and validated like a tool's."""
    if not isinstance(override, Mapping) or override.get("input_schema") is None:
        return override
    try:
        schema = read_input_schema(override["input_schema"])
        if compile_error := find_compile_error(schema):
            raise InputError(compile_error)
    except InputError as error:
        raise InputError(f"{location}: input_schema is not JSON Schema: {error}.") from None
    return {**override, "input_schema": schema}


def is_sample_arguments(schema: Any) -> bool:
    """Return whether `schema` is really sample arguments, such as `{"image": "...", "force": false}`."""
    if not isinstance(schema, dict) or not _is_parameter_map(schema):
        return False
    return not all(isinstance(value, dict) or is_type_name(value) for value in schema.values())


def _build_parameter_schema(parameter: Schema) -> Schema:
    schema = raw_value if isinstance(raw_value := parameter.get("schema"), dict) else {}
    return schema | {key: value for key, value in parameter.items() if key not in ("name", "schema", "in")}


def _is_parameter_map(schema: Schema) -> bool:
    if isinstance(schema.get("type"), (str, list)) or _STRUCTURE_KEYWORDS & schema.keys():
        return False
    metadata_keys = {
        "$schema",
        "$defs",
        "$id",
        "required",
        *(key for key in _STRING_KEYWORDS if isinstance(schema.get(key), str)),
    }
    return bool(schema.keys() - metadata_keys)


def is_type_name(name: Any) -> bool:
    """Return whether `name` is a type's name in JSON Schema, Python, Java or JavaScript."""
    return isinstance(name, str) and name.lower() in _TYPES_BY_ALIAS


def _normalize_type_name(name: Any) -> Any:
    return _TYPES_BY_ALIAS[name.lower()] if is_type_name(name) else name


def _find_required_properties(schema: Schema) -> list[str]:
    properties = raw_value if isinstance(raw_value := schema.get("properties"), dict) else {}
    return [key for key, child in properties.items() if isinstance(child, dict) and _has_required_flag(child)]


def _has_required_flag(schema: Schema) -> bool:
    return not isinstance(schema.get("required"), list) and parse_boolean(schema.get("required"))


def _is_boolean_string(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in BOOLEAN_STRINGS


def _parse_schema_text(text: str) -> Any:
    """Decode `text` if it is a JSON-encoded schema, as in some tool lists."""
    try:
        schema = json.loads(text)
    except ValueError, RecursionError:
        return text
    return (
        schema
        if isinstance(schema, dict)
        and (schema.get("type") == "object" or _STRUCTURE_KEYWORDS & schema.keys())
        else text
    )


def _validate_schema(schema: Schema) -> None:
    import jsonschema_rs

    try:
        if jsonschema_rs.meta.is_valid(schema):
            return
    except ValueError as error:
        raise InputError(f"it contains a value that is not JSON ({error})") from None
    # `jsonschema` is slower, but locates the error inside the meta-schema's `anyOf` branches.
    from jsonschema import Draft7Validator, Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for

    def find_error(validator_class: Any) -> Any:
        return best_match(validator_class(validator_class.META_SCHEMA).iter_errors(schema))

    if (schema_error := find_error(validator_for(schema, Draft202012Validator))) is None:
        return
    if "$schema" not in schema and find_error(Draft7Validator) is None:
        schema["$schema"] = Draft7Validator.META_SCHEMA["$schema"]
        return
    raise InputError(
        f"at {'.'.join(map(str, schema_error.absolute_path)) or 'the root'}, {schema_error.message:.200}"
    )
