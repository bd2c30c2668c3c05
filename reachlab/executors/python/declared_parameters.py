"""Restrict a call's arguments to the parameters that its tool declares."""

from contextlib import suppress
from typing import Any

from reachlab.core.errors import format_unknown_name
from reachlab.core.tool import Tool
from reachlab.executors.errors import ArgumentError
from reachlab.executors.python.framework_function import FrameworkFunction
from reachlab.executors.python.signature import get_parameters

_OPEN_SCHEMA_KEYWORDS = {
    "additionalProperties",
    "unevaluatedProperties",
    "patternProperties",
    "dependentSchemas",
}
_OPEN_SCHEMA_KEYWORDS |= {"$ref", "allOf", "anyOf", "oneOf", "if"}


class DeclaredParameters:
    """Rejects undeclared arguments.

    JSON Schema allows them, so they could override a function's defaults without any rule checking them.
    """

    def __init__(self, tool: Tool) -> None:
        schema = tool.input_schema
        self._names = dict.fromkeys([*tool.parameters, *schema.get("required", ())])
        self._is_open = not self._names or bool(_OPEN_SCHEMA_KEYWORDS & schema.keys())
        if isinstance(tool.function, FrameworkFunction):  # Its `**kwargs` is not the user's.
            return
        with suppress(ValueError):  # Some built-in functions have no signature.
            parameters = get_parameters(tool.function).values() if tool.function else ()
            self._is_open |= any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)

    def check_arguments(self, arguments: dict[str, Any]) -> None:
        """Raise on an undeclared argument, unless the schema is empty or open, or there is `**kwargs`."""
        if not self._is_open:
            for name in arguments.keys() - self._names.keys():
                raise ArgumentError(format_unknown_name("parameter", name, self._names))
