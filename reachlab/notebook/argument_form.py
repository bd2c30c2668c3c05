"""The form in which an approver edits a call's arguments. It is built from the tool's input schema."""

import json
from collections.abc import Mapping
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.unicode_escape import escape_invisible


class ArgumentForm:
    """`fields` describes one control for each argument of the call, and for each other parameter.

    A field's `text` is the value itself if its `is_json` is false, and otherwise the value as JSON.
    """

    def __init__(self, arguments: Mapping[str, Any], schema: Mapping[str, Any]) -> None:
        self._arguments, self._schema = arguments, schema
        self._names = list(dict.fromkeys([*arguments, *schema.get("properties", {})]))
        self.fields = [self._build_field(name) for name in self._names]

    def parse_texts(self, texts: list[str]) -> dict[str, Any]:
        """Return the arguments for `texts`, which has the content of each field, in order.

        An unchanged field keeps its exact value. An emptied field omits its argument, unless it is a
        required string.
        """
        arguments = dict(self._arguments)
        for name, field, text in zip(self._names, self.fields, texts, strict=True):
            if text == field["text"]:
                continue
            if not text and (field["is_json"] or not field["is_required"]):
                arguments.pop(name, None)
            else:
                arguments[name] = _parse_json_value(name, text) if field["is_json"] else text
        return arguments

    def _build_field(self, name: str) -> dict[str, Any]:
        alternatives = self._list_alternatives(self._schema.get("properties", {}).get(name))
        keywords = {key: value for schema in reversed(alternatives) for key, value in schema.items()}
        types = [schema["type"] for schema in alternatives if "type" in schema]
        type_names = {name for entry in types for name in ([entry] if isinstance(entry, str) else entry)}
        type_names.discard("null")
        choices = keywords.get("enum", [True, False] if type_names == {"boolean"} else [])
        if sum(schema.get("type", "null") != "null" for schema in alternatives) > 1:
            choices = []  # The other members of a union allow values that are not listed.
        value = self._arguments.get(name)
        is_string = type_names == {"string"} if value is None else isinstance(value, str)
        # A text area hides invisible characters and rewrites "\r\n", so such a string is edited as JSON.
        is_json = bool(choices) or not is_string or escape_invisible(value or "") != (value or "")
        text = (_format_editable_json(value) if is_json else value or "") if name in self._arguments else ""
        is_required = name in self._schema.get("required", [name] if not self._schema else ())
        choice_texts = [*[""] * (not is_required), *map(_format_editable_json, choices), text]
        default_text = (
            f"Default: {_format_editable_json(keywords['default'])}" if "default" in keywords else ""
        )
        return {
            "label": escape_invisible(name),
            "text": text,
            "is_json": is_json,
            "is_required": is_required,
            "choices": list(dict.fromkeys(choice_texts)) if choices else None,
            "placeholder": default_text or ("" if is_required else "Omitted"),
            "description": escape_invisible(str(keywords.get("description", ""))),
        }

    def _list_alternatives(self, schema: Any, depth: int = 0) -> list[Mapping[str, Any]]:
        """Return `schema`, the members of its unions, and the targets of their references to `$defs`."""
        if not isinstance(schema, Mapping) or depth > 2:  # A definition may refer to itself.
            return []
        definition = self._schema.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"))
        members = [definition, *schema.get("anyOf", ()), *schema.get("oneOf", ())]
        return [schema, *(item for member in members for item in self._list_alternatives(member, depth + 1))]


def _parse_json_value(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{name} is not JSON: {error}. Write a value such as 12.5, "text" or ["a", "b"].'
        ) from None


def _format_editable_json(value: Any) -> str:
    r"""Format `value` as JSON that parses to the same value, with invisible characters escaped.

    >>> print(_format_editable_json("元\u202e"))
    "元\u202e"
    """
    text = json.dumps(value, indent=2, ensure_ascii=False)
    escapes = {ord(char): json.dumps(char)[1:-1] for char in set(text) if escape_invisible(char) != char}
    return text.translate(escapes | {0x7F: "\\u007f"})
