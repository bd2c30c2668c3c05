"""Parse a tool's arguments from `NAME=VALUE` pairs or JSON."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.core.errors import InputError, format_unknown_name

_JSON_HINT = "Quote the object, or write NAME=VALUE."


def parse_tool_arguments(
    context: CommandContext, tool_name: str, tokens: list[str], base_arguments: Any = None
) -> Any:
    """Parse a tool's arguments from `tokens` or the cell body. Return `None` if there are none.

    NAME=VALUE pairs update `base_arguments`, and a JSON object replaces it.
    """
    if context.cell_body and context.cell_text:
        if tokens:
            raise InputError("specify the arguments on the line or in the cell, not in both.")
        return parse_json_arguments(context.cell_body, _JSON_HINT)
    if not tokens:
        return None
    if len(tokens) == 1 and isinstance(variable := context.variables.get(tokens[0]), Mapping):
        return variable
    if tokens[0].lstrip().startswith("{"):
        return parse_json_arguments(" ".join(tokens), _JSON_HINT)
    schemas = next(
        (tool.parameters for tool in context.lab.tools() if tool.name == tool_name.partition("@")[0]), {}
    )
    pairs: dict[str, Any] = {}
    for token in tokens:
        name, separator, text = token.partition("=")
        if not separator or name in pairs:
            raise InputError(f"{token!r}: specify each argument once, as NAME=VALUE.")
        if base_arguments is not None and name not in (known_names := {*base_arguments, *schemas}):
            # Otherwise a misspelled name would approve the original value instead of changing it.
            message = format_unknown_name("argument", name, sorted(known_names))
            raise InputError(f"{message} To add one, pass a complete JSON object.")
        pairs[name] = _parse_value(text, schemas.get(name), (base_arguments or {}).get(name))
    return (base_arguments or {}) | pairs


def _parse_value(text: str, schema: Any, previous_value: Any) -> Any:
    """Parse `text` as JSON if possible, unless the parameter is a string: `zip=10115` stays a string."""
    alternatives = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
    if any(
        "string" in alternative.get("type", ())
        for alternative in alternatives
        if isinstance(alternative, dict)
    ):
        return text
    try:
        return text if schema is None and isinstance(previous_value, str) else json.loads(text)
    except ValueError, RecursionError:
        return text


def parse_json_arguments(text: str, hint: str = "") -> Any:
    """Parse `text` as JSON. If it is invalid, raise an `InputError` that ends with `hint`."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The arguments are not JSON: {error}. {hint}".rstrip()) from None


def add_tool_arguments(command: Command) -> Command:
    """Wrap a command whose method takes a tool's `name` and `arguments`, so that it parses them."""

    def handle_command(context: CommandContext, name: str, arguments: list[str], **options: Any) -> object:
        """
        Args:
            arguments: NAME=VALUE pairs, or one JSON object. A %%reach cell may contain the object.
        """
        if (parsed_arguments := parse_tool_arguments(context, name, arguments)) is not None:
            options["arguments"] = parsed_arguments
        return command.execute(context, name=name, **options)

    syntax = {"name": "TOOL", "arguments": "[NAME=VALUE...]"}
    return replace(command.wrap(handle_command, syntax), accepts_cell=True)
