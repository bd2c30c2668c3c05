"""Validate the executor options that several kinds share, and format the values of their placeholders."""

from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import dump_json
from reachlab.core.tool import Tool


def format_location(tool: Tool) -> str:
    """Return the prefix of an error message about the executor options of `tool`."""
    return f"tool {tool.name!r}: executor"


def validate_function_reference(tool: Tool, reference: str, option_name: str = "function") -> None:
    """Raise `InputError` unless `reference`, the value of `option_name`, has the form `module:name`."""
    module, _, name = reference.partition(":")
    if not (module and name) or module.endswith(".py"):
        raise InputError(
            f'{format_location(tool)}: write {option_name} as "module:name", such as "files:compress".'
        )


def restore_placeholder(value: Any) -> Any:
    """Undo YAML's parsing of an unquoted `{name}` as a mapping. Return any other value unchanged.

    >>> restore_placeholder({"city": None})
    '{city}'
    """
    is_placeholder = isinstance(value, dict) and list(value.values()) == [None]
    return f"{{{next(iter(value))}}}" if is_placeholder else value


def format_value(value: Any, integer_limit: float = 2**63) -> str:
    """Return a string unchanged, `None` as an empty string, and any other value as JSON.

    JSON Schema counts 3.0 as an integer, so an integral float below `integer_limit` is formatted as one.
    """
    if isinstance(value, float) and value.is_integer() and abs(value) < integer_limit:
        value = int(value)
    return value if isinstance(value, str) else "" if value is None else dump_json(value)
