"""Call a Python function with JSON arguments, in the kernel or in a worker."""

import inspect
import sys
import threading
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Annotated, Any, get_origin

from reachlab.core.errors import ToolError
from reachlab.executors.errors import ArgumentError, convert_to_tool_error
from reachlab.executors.python.signature import (
    HINT_ERRORS,
    NoDefault,
    get_parameters,
    resolve_hint,
    unwrap_partial,
)

EmitCallback = Callable[[Any], None] | None
_JSON_TYPES = frozenset({str, int, float, bool, list, dict, type(None)})


class Invocation:
    """Calls a function with JSON arguments. A generator's items are streamed, and returned as a list.

    >>> from datetime import date
    >>> def weekday(day: date) -> str:
    ...     return f"{day:%A}"
    >>> Invocation(weekday).call_function({"day": "2025-09-01"})
    'Monday'
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.is_async = any(
            inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)
            for target in (function, type(function).__call__)
        )
        try:
            parameters = list(get_parameters(function).values())
        except ValueError:  # Some built-in functions have no signature.
            parameters = []
        self._hints = {parameter.name: _get_parameter_hint(function, parameter) for parameter in parameters}
        self._adapters: dict[str, Callable[..., Any]] = {}
        self._positional_only = [
            parameter for parameter in parameters if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        _, bound_names = unwrap_partial(function)
        self._default_fields = {
            parameter.name: field
            for parameter in parameters
            if parameter.name not in bound_names
            and (field := _find_default_field(parameter, self._hints[parameter.name]))
        }

    def call_function(self, arguments: dict[str, Any], emit: EmitCallback = None) -> Any:
        """Run the function on this thread. Any exception is converted to `ToolError` or `TimeoutError`."""
        try:
            value = self._apply_arguments(arguments)
            if isinstance(value, GeneratorType):
                return [_emit_item(item, emit) for item in value]
            if isinstance(value, (CoroutineType, AsyncGeneratorType)):
                import asyncio

                return asyncio.run(_await_result(value, emit))
            return _fetch_rows(value)
        except BaseException as error:
            raise convert_to_tool_error(error) from None

    async def acall_function(self, arguments: dict[str, Any], emit: EmitCallback = None) -> Any:
        """Run an async function on this loop."""
        try:
            result = self._apply_arguments(arguments)
            return _fetch_rows(
                await (result if type(result) is CoroutineType else _await_result(result, emit))
            )
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            # Only the main thread receives SIGINT. On any other thread, the tool raised this itself.
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            raise convert_to_tool_error(error) from None

    def _apply_arguments(self, arguments: dict[str, Any]) -> Any:
        keyword_arguments = dict(arguments)
        for name, value in arguments.items():
            hint = self._hints.get(name, Any)
            if hint is not Any and type(value) is not hint:
                keyword_arguments[name] = self._convert_argument(name, value)
        for name, field in self._default_fields.items():
            if name not in keyword_arguments:
                keyword_arguments[name] = field.get_default(
                    call_default_factory=True, validated_data=keyword_arguments
                )
        if not self._positional_only:
            return self._function(**keyword_arguments)
        positional_arguments = [
            keyword_arguments.pop(parameter.name, parameter.default) for parameter in self._positional_only
        ]
        return self._function(
            *(parameter for parameter in positional_arguments if parameter is not inspect.Parameter.empty),
            **keyword_arguments,
        )

    def _convert_argument(self, name: str, value: Any) -> Any:
        from pydantic import PydanticUserError, TypeAdapter, ValidationError

        try:
            if name not in self._adapters:
                self._adapters[name] = TypeAdapter(self._hints[name]).validate_python
            return self._adapters[name](value, strict=False)
        # pydantic cannot validate this type, so pass the value unconverted.
        except PydanticUserError:
            self._hints[name] = Any
            return value
        except ValidationError as error:
            if value is None:  # The schema allowed it, as in `limit: int = None`.
                return None
            first_error = error.errors()[0]
            raise ArgumentError(
                f"{'.'.join(map(str, [name, *first_error['loc']]))}: {first_error['msg']}."
            ) from None


def import_function(reference: str, directory: Path) -> Callable[..., Any]:
    """Import `reference`, which has the form `module:name`, searching `directory` first."""
    module, _, name = reference.partition(":")
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    local_file = find_module_file(module, directory)
    loaded_file = getattr(sys.modules.get(module), "__file__", None)
    if local_file and loaded_file and Path(loaded_file).resolve() != local_file.resolve():
        raise ToolError(
            f"{local_file}: another module named {module!r} is already imported. Rename the file."
        )
    function: Any = reduce(getattr, name.split("."), import_module(module))
    if not callable(function):
        raise ToolError(f"{reference} is not a function.")
    return function  # type: ignore[no-any-return]


def find_module_file(module: str, directory: Path) -> Path | None:
    """Return the source file of `module` in `directory` without importing it, or `None`."""
    stem = directory.joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()), None)


def _get_parameter_hint(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty or parameter.kind is parameter.VAR_KEYWORD:
        return Any
    try:
        return resolve_hint(function, parameter.annotation)
    except HINT_ERRORS:
        return Any


def _find_default_field(parameter: inspect.Parameter, hint: Any) -> Any:
    """Return the pydantic `Field` that has the default of `parameter`, in its place or in `Annotated`."""
    # pydantic is imported only when a value needs conversion, so that a worker starts faster.
    if (field_type := getattr(sys.modules.get("pydantic.fields"), "FieldInfo", None)) is None:
        return None
    if isinstance(parameter.default, field_type):
        field = field_type.from_annotated_attribute(hint, parameter.default)
    elif get_origin(hint) is Annotated and (
        parameter.default is parameter.empty or parameter.default is NoDefault
    ):
        field = field_type.from_annotation(hint)
    else:
        return None
    return None if field.is_required() else field


def _fetch_rows(value: Any) -> Any:
    """Return the rows of a database cursor, which can be read only once, and often only on this thread."""
    if type(value) in _JSON_TYPES or not inspect.isroutine(
        fetchall := getattr(type(value), "fetchall", None)
    ):
        return value
    return value if inspect.iscoroutinefunction(fetchall) else value.fetchall()


async def _await_result(result: Any, emit: EmitCallback) -> Any:
    if inspect.isasyncgen(result):
        return [_emit_item(item, emit) async for item in result]
    return await result


def _emit_item(item: Any, emit: EmitCallback) -> Any:
    if emit:
        emit(item)
    return item
