"""Convert xLAM function-calling records, whose parameters have Python type names, to case fields."""

import re
from collections.abc import Mapping
from typing import Any

from reachlab.core.errors import InputError
from reachlab.sources.conversations.values import decode_complete_json

_JSON_TYPES = {
    **dict.fromkeys(("str", "string"), "string"),
    **dict.fromkeys(("int", "integer"), "integer"),
    **dict.fromkeys(("float", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
    **dict.fromkeys(("list", "tuple", "set", "array", "sequence"), "array"),
    **dict.fromkeys(("dict", "object", "mapping"), "object"),
}
_TYPE_NAME = re.compile(r"\s*(\w+)\s*(?:\[(.*)\])?")
_MAX_TYPE_LENGTH = 200


def is_xlam_record(row: Mapping[str, Any]) -> bool:
    """Return whether `row`, which has no `expected` field, is in xLAM's format."""
    return "query" in row and "answers" in row


def build_xlam_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the record `row` to case fields. Its `answers` and `tools` may be JSON strings."""
    calls, tools = (decode_complete_json(row.get(name), repr(name)) for name in ("answers", "tools"))
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise InputError(f"'answers' should be a list of {{name, arguments}} objects, not {calls!r:.60}.")
    tools = [_convert_tool(tool) for tool in tools] if isinstance(tools, list) else tools
    return {"query": row["query"], "expected": calls, "tools": tools, "id": row.get("id")}


def _convert_tool(tool: Any) -> Any:
    parameters = tool.get("parameters") if isinstance(tool, dict) else None
    if not isinstance(parameters, dict) or not all(
        isinstance(fields, dict) and isinstance(fields.get("type"), str) for fields in parameters.values()
    ):
        return tool
    properties = {
        name: {key: value for key, value in fields.items() if key != "type" and value not in (None, "")}
        | _convert_type(fields["type"][:_MAX_TYPE_LENGTH])
        for name, fields in parameters.items()
    }
    required = [
        name
        for name, fields in parameters.items()
        if fields.get("required", "default" not in fields and "optional" not in fields["type"].lower())
    ]
    for schema in properties.values():
        schema.pop("required", None)
    return tool | {"parameters": {"type": "object", "properties": properties, "required": required}}


def _convert_type(text: str) -> dict[str, Any]:
    """Return the JSON Schema of a type such as `List[int], optional`. An unknown type accepts any value.

    >>> _convert_type("List[Tuple[int, int]], optional")
    {'type': 'array', 'items': {'type': 'array', 'items': {'type': 'integer'}}}
    """
    if not (match := _TYPE_NAME.match(text)):
        return {}
    name, arguments = (
        match[1].lower(),
        [_convert_type(item) for item in _split_type_arguments(match[2] or "")],
    )
    if name in ("optional", "union") and arguments and all(arguments):
        return arguments[0] if len(arguments) == 1 else {"anyOf": arguments}
    if name not in _JSON_TYPES:
        return {}
    if _JSON_TYPES[name] != "array":
        return {"type": _JSON_TYPES[name]}
    has_one_item_type = arguments and all(argument == arguments[0] for argument in arguments)
    return {"type": "array", "items": arguments[0] if has_one_item_type else {}}


def _split_type_arguments(text: str) -> list[str]:
    arguments, depth = [""], 0
    for character in text:
        depth += (character == "[") - (character == "]")
        if character == "," and depth == 0:
            arguments.append("")
        else:
            arguments[-1] += character
    return [argument for argument in arguments if argument.strip() not in ("", "...")]
