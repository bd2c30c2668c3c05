"""Derive a command's parameters from the signatures and docstrings of its `Lab` method and its handler."""

import inspect
import re
from annotationlib import Format, ForwardRef
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Union, get_args, get_origin

from reachlab.commands.command import Command
from reachlab.sources.tools.docstrings import split_docstring


@dataclass(frozen=True)
class Parameter:
    """A parameter of a method or a handler."""

    name: str
    annotation: Any
    default: Any
    """`inspect.Parameter.empty` if there is none."""
    description: str
    passes_default: bool
    """Whether the default must be passed explicitly, because a handler inherited it from the method."""


def describe_command(command: Command) -> tuple[str, dict[str, Parameter]]:
    """Return the help text of `command`, and its parameters by name."""
    from reachlab.lab import Lab

    summary, parameters = "", dict[str, Parameter]()
    if command.wrapped:
        summary, parameters = describe_command(command.wrapped)
    elif method := getattr(Lab, command.get_method_name(), None):
        summary, parameters = _describe_function(method, {})
    if command.handler:
        handler_summary, handler_parameters = _describe_function(command.handler, parameters)
        accepts_options = command.handler.__code__.co_flags & inspect.CO_VARKEYWORDS
        summary = handler_summary or summary
        parameters = (parameters if accepts_options else {}) | handler_parameters
    return command.help or summary, parameters


def list_union_members(annotation: Any) -> list[Any]:
    """Return the types that `annotation` allows, without `None`.

    >>> list_union_members(int | str | None)
    [<class 'int'>, <class 'str'>]
    """
    members = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    return [member for member in members if member is not type(None)]


def _describe_function(
    function: Callable[..., Any], inherited: dict[str, Parameter]
) -> tuple[str, dict[str, Parameter]]:
    """Return the summary and the parameters of `function`. `inherited` supplies what they omit."""
    _, *declarations = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values()
    docstring = re.sub(r"(?m)^ {4}\*(?=\w+:)", " " * 4, inspect.getdoc(function) or "")  # `*name:` entries
    text, descriptions = split_docstring(docstring, [declaration.name for declaration in declarations])
    parameters = {}
    for declaration in declarations:
        if declaration.kind is declaration.VAR_KEYWORD:
            continue
        name, annotation, default = declaration.name, declaration.annotation, declaration.default
        if isinstance(annotation, str):
            # A name that is imported only under TYPE_CHECKING stays a `ForwardRef`.
            annotation = ForwardRef(annotation).evaluate(
                globals=inspect.unwrap(function).__globals__, format=Format.FORWARDREF
            )
        base = inherited.get(name)
        parameters[name] = Parameter(
            name,
            annotation,
            base.default if base and default is declaration.empty else default,
            descriptions.get(name, base.description if base else ""),
            passes_default=base is not None and default is declaration.empty,
        )
    return " ".join(text.partition("\n\n")[0].split()), parameters
