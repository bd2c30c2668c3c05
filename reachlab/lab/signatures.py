"""Expand `**options: Unpack[...]` at run time, for `help()`, completion and the command line.

mypy reads the `TypedDict`, but `inspect.signature` and IPython do not.
"""

import ast
import inspect
import sys
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, is_typeddict

from reachlab.lab.keywords import RECORD_BY_KEYWORDS


def expand_keywords[C: type](cls: C) -> C:
    """List each `TypedDict` key of a method's `**` parameter in its signature and its `Args:` section."""
    for name, method in inspect.getmembers_static(cls, inspect.isfunction):
        if not name.startswith("_") and method.__code__.co_flags & inspect.CO_VARKEYWORDS:
            _expand_method(method)
    return cls


def _expand_method(method: Callable[..., Any]) -> None:
    signature = inspect.signature(method)
    *parameters, variadic = signature.parameters.values()
    # The annotation is a string, because the method groups import `annotations` from `__future__`.
    keywords = method.__globals__[variadic.annotation.removeprefix("Unpack[").removesuffix("]")]
    record = RECORD_BY_KEYWORDS.get(keywords)
    fields = record.model_fields if record else {}
    for name, annotation in keywords.__annotations__.items():
        default = fields[name].default if name in fields else False if annotation is bool else None
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
        )
    vars(method)["__signature__"] = signature.replace(parameters=parameters)

    descriptions = (get_field_descriptions(record) if record else {}) | get_field_descriptions(keywords)
    method.__doc__ = _add_argument_entries(
        method.__doc__ or "",
        {item.name: descriptions[item.name] for item in parameters if item.name in descriptions},
    )


def _add_argument_entries(docstring: str, descriptions: dict[str, str]) -> str:
    """Append `descriptions` to the `Args:` section, which is last except for a doctest."""
    text, prompt, doctest = docstring.partition("\n\n>>> ")
    text = text.rstrip() if "\nArgs:\n" in text else f"{text.rstrip()}\n\nArgs:"
    entries = "".join(f"\n    {name}: {description}" for name, description in descriptions.items())
    return text + entries + prompt + doctest


def get_field_descriptions(cls: type) -> dict[str, str]:
    """Return the docstring of each field of a record or a `TypedDict`, including inherited keys."""
    descriptions: dict[str, str] = {}
    for base in filter(is_typeddict, getattr(cls, "__orig_bases__", ())):
        descriptions |= get_field_descriptions(base)
    return descriptions | _parse_field_docstrings(cls.__module__)[cls.__name__]


@cache
def _parse_field_docstrings(module_name: str) -> dict[str, dict[str, str]]:
    """Return each class's field docstrings, which the compiler discards, from the module's source."""
    docstrings: dict[str, dict[str, str]] = {}
    for node in ast.parse(inspect.getsource(sys.modules[module_name])).body:
        if isinstance(node, ast.ClassDef):
            docstrings[node.name] = {}
            for statements in pairwise(node.body):
                match statements:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(
                        value=ast.Constant(value=str(text))
                    ):
                        docstrings[node.name][name] = text
    return docstrings
