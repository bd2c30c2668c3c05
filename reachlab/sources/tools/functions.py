"""Build a tool from a Python function's type hints and docstring."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.settings import Settings
from reachlab.core.tool import Tool
from reachlab.executors.python.signature import HINT_ERRORS, get_parameters, resolve_hint, unwrap_partial
from reachlab.sources.tools.docstrings import split_docstring
from reachlab.sources.tools.schemas import read_input_schema
from reachlab.sources.tools.signature_schema import build_input_schema, build_model_schema

_OPTIONS = (
    "name",
    "description",
    "input_schema",
    "output_schema",
    "annotations",
    "version",
    "examples",
    "executor",
)


def build_function_tool(function: Callable[..., Any], **options: Any) -> Tool:
    """Build a tool from a function, method, partial or other callable. `options` are those of `lab.tool`.

    >>> def ping(host: str, tries: int = 3): ...
    >>> build_function_tool(ping).parameters
    {'host': {'type': 'string'}, 'tries': {'default': 3, 'type': 'integer'}}
    """
    if not callable(function):
        raise InputError(f"lab.tool takes a function or a Tool, not {function!r:.60}. A name goes in name=.")
    # The model must not see or set a partial's bound arguments, such as an API key or a connection.
    target, bound_names = unwrap_partial(function)
    name = options.get("name") or getattr(
        function, "__name__", getattr(target, "__name__", type(target).__name__)
    )
    if name == "<lambda>":
        raise InputError("A lambda has no name. Give it one: lab.tool(f, name=...).")
    all_parameters = _try_get_parameters(target)
    if options.get("input_schema") is None and _is_foreign_tool(target, all_parameters or {}):
        raise InputError(
            f"tool {name!r}: this {type(target).__name__} declares its parameters outside its signature, in "
            "an unsupported form. Register its function, or pass input_schema= to lab.tool."
        )
    description, descriptions = split_docstring(_get_docstring(function, target), all_parameters or {})
    _resolve_local_hints(target)
    fields = {"name": name, "description": description, "function": function}
    if options.get("input_schema") is None:
        if all_parameters is None:
            raise InputError(f"tool {name!r}: its parameters cannot be read. Pass input_schema=.")
        parameters = [
            parameter
            for key, parameter in (_try_get_parameters(function) or {}).items()
            if key not in bound_names
        ]
        schema = fields["input_schema"] = build_input_schema(
            target, parameters, descriptions, f"tool {name!r}"
        )
        fields["accepts_naive_times"] = True
        if bound_names and "additionalProperties" not in schema:
            schema["propertyNames"] = {"not": {"enum": sorted(bound_names)}}
    return apply_tool_options(Tool.parse_fields(fields, f"tool {name!r}"), options)


def apply_tool_options(tool: Tool, options: Mapping[str, Any]) -> Tool:
    """Return `tool` with the `options` of `lab.tool` applied. An option that is `None` is ignored."""
    location = f"tool {options.get('name') or tool.name!r}"
    known_options = (*_OPTIONS, *Settings.model_fields)
    if unknown_options := [key for key in options if key not in known_options]:
        raise InputError(f"{location}: {format_unknown_name('option', unknown_options[0], known_options)}")
    fields = {key: value for key, value in options.items() if value is not None}
    if settings := {key: fields.pop(key) for key in Settings.model_fields if key in fields}:
        fields["settings"] = Settings.parse_fields(
            tool.settings.model_dump(exclude_unset=True) | settings, location
        )
    if isinstance(fields.get("version"), int):
        fields["version"] = str(fields["version"])
    if isinstance(fields.get("examples"), str):
        fields["examples"] = [fields["examples"]]
    if isinstance(schema := fields.get("input_schema"), type) and issubclass(schema, BaseModel):
        fields["input_schema"] = build_model_schema(schema)
        fields["accepts_naive_times"] = True
    elif schema is not None:
        fields["accepts_naive_times"] = False
        try:
            fields["input_schema"] = read_input_schema(schema)
        except InputError as error:
            raise InputError(f"{location}: its schema is not JSON Schema: {error}.") from None
    return Tool.parse_fields(dict(tool) | fields, location) if fields else tool


def _is_foreign_tool(target: Any, parameters: Mapping[str, inspect.Parameter]) -> bool:
    """Return whether `target` is another library's tool object, whose `__call__` accepts any arguments."""
    kinds = {parameter.kind for parameter in parameters.values() if parameter.default is parameter.empty}
    return (
        bool(kinds)
        and kinds <= {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}
        and not inspect.isroutine(target)
        and not {"args_schema", "inputs", "metadata", "parameters"}.isdisjoint(dir(target))
    )


def _get_docstring(function: Any, target: Any) -> str:
    if function is not target and (docstring := vars(function).get("__doc__")):
        return str(docstring)
    call_method = type(target).__call__
    if hasattr(target, "__wrapped__") or inspect.isclass(target) or not inspect.isfunction(call_method):
        return inspect.getdoc(target) or ""
    return "\n\n".join(inspect.cleandoc(owner.__doc__ or "") for owner in (target, call_method))


def _try_get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    try:
        return get_parameters(function)
    except ValueError:
        return None


def _resolve_local_hints(function: Any) -> None:
    """Resolve string annotations now, since they may name locals of a function that is about to return."""
    function = inspect.unwrap(function)
    if "<locals>" not in getattr(function, "__qualname__", "") or not inspect.isfunction(function):
        return
    frame = inspect.currentframe()
    while frame and function.__code__ not in frame.f_code.co_consts:
        frame = frame.f_back
    if frame is None:
        return
    scope: Any = SimpleNamespace(__globals__={**function.__globals__, **frame.f_locals})
    # Update `__annotations__`, since the executor needs the same types to convert a call's arguments.
    with suppress(NameError):
        for name, hint in dict(function.__annotations__).items():
            with suppress(*HINT_ERRORS):
                if isinstance(hint, str):
                    function.__annotations__[name] = resolve_hint(scope, hint)
