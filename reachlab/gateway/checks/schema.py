"""Validate arguments and results against a JSON Schema, with errors that a model can act on."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, time
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import dump_json
from reachlab.core.schema_references import SchemaResolver
from reachlab.core.tool import Tool
from reachlab.gateway.call import CallError
from reachlab.gateway.checks.schema_cost import can_list_errors

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

MAX_BACKTRACKS = 100_000
"""A value that needs more backtracking steps fails. Only lookarounds and backreferences backtrack."""
_MAX_REPORTED_ERRORS = 5
_VALUE_PLACEHOLDER = "\0value\0"
_FORMAT_EXAMPLES = {
    "date": "2025-09-01",
    "date-time": "2025-09-01T14:30:00Z",
    "time": "14:30:00Z",
    "duration": "P1DT2H",
    "email": "name@example.com",
    "uri": "https://example.com/page",
    "uuid": "123e4567-e89b-12d3-a456-426614174000",
    "ipv4": "192.0.2.1",
}


def _is_iso_format(time_type: type[datetime | time], text: str) -> bool:
    try:
        time_type.fromisoformat(text.upper())
    except ValueError:
        return False
    return ":" in text  # `fromisoformat` also accepts a date alone, and digits with no separator.


# JSON Schema requires a UTC offset in these formats, but pydantic uses them for naive values too.
_NAIVE_TIME_FORMATS: dict[str, Callable[..., bool]] = {
    "date-time": partial(_is_iso_format, datetime),
    "time": partial(_is_iso_format, time),
}


class SchemaValidator:
    """A compiled schema. Formats are checked, and no `$ref` is ever fetched."""

    def __init__(self, tool: Tool, *, output: bool = False) -> None:
        import jsonschema_rs

        # Like MCP clients, treat `format` in an output schema as an annotation.
        schema_field, self._root_label = (
            ("output_schema", "result") if output else ("input_schema", "arguments")
        )
        self._parameters = None if output else list(tool.parameters)
        self._resolver = SchemaResolver(getattr(tool, schema_field))
        try:
            self._validator = jsonschema_rs.validator_for(
                self._resolver.root,
                validate_formats=not output,
                formats=_NAIVE_TIME_FORMATS if tool.accepts_naive_times else None,
                offline=True,
                mask=_VALUE_PLACEHOLDER,
                pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=MAX_BACKTRACKS),
            )
        except ValueError as error:
            location = ".".join(map(str, [schema_field, *getattr(error, "instance_path", [])]))
            message = (
                self._format_error(error) if isinstance(error, jsonschema_rs.ValidationError) else str(error)
            )
            message = message.replace(_VALUE_PLACEHOLDER, _format_preview(getattr(error, "instance", None)))
            raise InputError(f"tool {tool.name!r}: {location} is not valid JSON Schema: {message}.") from None
        self.is_valid = self._validator.is_valid

    def build_error(self, arguments: Any, redacted_arguments: Any) -> CallError:
        """Build the validation error of `arguments`. It quotes values from `redacted_arguments` only."""
        if not (errors := [_find_closest_error(error) for error in self._list_errors(arguments)]):
            message = "the value violates the schema, and is too large or deep to locate the error."
            return CallError("invalid", "schema:size", f"{self._root_label}: {message}")
        messages = []
        for error in errors:
            preview = _format_preview(_get_at_path(redacted_arguments, error.instance_path))
            message = self._format_error(error).replace(_VALUE_PLACEHOLDER, preview)
            messages.append(f"{_get_field_path(error) or self._root_label}: {message}.")
        first_error = errors[0]
        return CallError(
            "invalid",
            f"schema:{first_error.kind.name}",
            " ".join(messages),
            field=_get_field_path(first_error) or None,
        )

    def _list_errors(self, arguments: Any) -> list[ValidationError]:
        import jsonschema_rs

        if can_list_errors(self._resolver, arguments):
            return list(islice(self._validator.iter_errors(arguments), _MAX_REPORTED_ERRORS))
        try:
            # `validate` stops at the first error, but inside `anyOf` and `oneOf` it still collects all.
            if not any(keyword in dump_json(self._resolver.root) for keyword in ('"anyOf"', '"oneOf"')):
                self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return [error]
        return []

    def _format_error(self, error: ValidationError) -> str:
        details: dict[str, Any] = error.kind.as_dict()
        match error.kind.name:
            case "required":
                return "this is required, and missing"
            case "enum":
                options = ", ".join(map(dump_json, details["options"]))
                return f"{_VALUE_PLACEHOLDER} is not allowed. Use one of {options}"
            case "format" if details["format"] in _FORMAT_EXAMPLES:
                example = _FORMAT_EXAMPLES[details["format"]]
                return f"{_VALUE_PLACEHOLDER} is not a valid {details['format']}. Write it like {example}"
            case "additionalProperties" if not error.instance_path and self._parameters is not None:
                return f"there is no such parameter. The tool takes {', '.join(self._parameters) or 'none'}"
            case "anyOf" | "oneOf" if branches := [
                branch for branch in details.get("context") or [] if branch
            ]:
                messages = dict.fromkeys(
                    self._format_branch_error(error, _select_best_error(branch)) for branch in branches
                )
                return (
                    f"no allowed alternative matches ({'; or '.join(messages)})"
                    if all(details["context"])
                    else error.message
                )
        return error.message

    def _format_branch_error(self, outer_error: ValidationError, branch_error: ValidationError) -> str:
        if _get_field_path(branch_error) == _get_field_path(outer_error):
            return self._format_error(branch_error)
        message = self._format_error(branch_error).replace(_VALUE_PLACEHOLDER, "the value")
        return f"{_get_field_path(branch_error)}: {message}"


def _find_closest_error(error: ValidationError) -> ValidationError:
    """If exactly one branch has the value's type, as in an optional argument, return that branch's error."""
    if error.kind.name not in ("anyOf", "oneOf"):
        return error
    details: dict[str, Any] = error.kind.as_dict()
    branches = details.get("context") or []
    depth = len(error.instance_path)
    matching_branches = [
        branch
        for branch in branches
        if not any(
            branch_error.kind.name == "type" and len(branch_error.instance_path) == depth
            for branch_error in branch
        )
    ]
    return (
        _find_closest_error(_select_best_error(matching_branches[0]))
        if len(matching_branches) == 1 and matching_branches[0]
        else error
    )


def _select_best_error(errors: list[ValidationError]) -> ValidationError:
    """Prefer an `enum` error, since the allowed values are more informative than their type."""
    return min(errors, key=lambda error: error.kind.name != "enum")


def _get_field_path(error: ValidationError) -> str:
    details: dict[str, Any] = error.kind.as_dict()
    property_names = (
        [details["property"]] if error.kind.name == "required" else list(details.get("unexpected", []))[:1]
    )
    suffix = property_names if error.kind.name in ("required", "additionalProperties") else []
    return ".".join(map(str, [*error.instance_path, *suffix]))[:200]


def _get_at_path(value: Any, path: list[Any]) -> Any:
    for key in path:
        try:
            value = value[key if isinstance(value, list) else str(key)]
        except LookupError, TypeError:  # The path leads into a redacted value.
            break
    return value


def _format_preview(value: Any) -> str:
    text = dump_json(value)
    return text if len(text) <= 80 else f"{text[:80]}…"
