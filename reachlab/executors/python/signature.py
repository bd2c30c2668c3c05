"""Read a function's parameters, and resolve their type hints."""

import ast
import inspect
import linecache
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import (
    Annotated,
    Any,
    NotRequired,
    ReadOnly,
    Required,
    Unpack,
    get_args,
    get_origin,
    get_type_hints,
)

HINT_ERRORS = (NameError, TypeError, AttributeError, SyntaxError, ImportError)
"""The exceptions that `resolve_hint` raises for a hint that cannot be resolved."""


class NoDefault:
    """The default of a parameter that a call may omit, and for which the function then gets no value."""


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function`, with `**kwargs: Unpack[TypedDict]` expanded to its keys.

    An undefined name in an annotation becomes a `ForwardRef`.
    """
    parameters = dict(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)
    for name, parameter in list(parameters.items()):
        if parameter.kind is parameter.VAR_KEYWORD:
            with suppress(*HINT_ERRORS):
                if get_origin(hint := resolve_hint(function, parameter.annotation)) is Unpack:
                    keys = {key.name: key for key in _iter_typed_dict_keys(get_args(hint)[0], parameter)}
                    del parameters[name]
                    parameters |= keys
    return parameters


def unwrap_partial(function: Callable[..., Any]) -> tuple[Any, set[str]]:
    """Return the callable inside any partials, and the names of the arguments that they bind."""
    bound_names: set[str] = set()
    while isinstance(function, partial):
        bound_names.update(function.keywords)
        function = function.func
    return function, bound_names


def resolve_hint(function: Callable[..., Any], annotation: Any) -> Any:
    """Resolve `annotation`, which may be a string, in the global namespace of `function`.

    A name that the module imports only under `if TYPE_CHECKING:` is imported now.
    """
    target = inspect.unwrap(getattr(function, "func", function))
    namespace = getattr(target, "__globals__", None) or getattr(inspect.getmodule(target), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    while True:
        try:
            return get_type_hints(holder, namespace, include_extras=True)["hint"]
        except NameError as error:
            if error.name in namespace or not (statement := _find_deferred_import(namespace, error.name)):
                raise
        namespace = dict(namespace)  # The module's own globals stay unchanged.
        exec(ast.unparse(statement), namespace)


def _find_deferred_import(namespace: Mapping[str, Any], name: str | None) -> ast.stmt | None:
    """Return a statement that imports only `name`, from the module's `if TYPE_CHECKING:` blocks."""
    source = "".join(linecache.getlines(namespace.get("__file__") or ""))
    for block in ast.parse(source).body:
        if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
            for statement in block.body:
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    statement.names = [
                        alias
                        for alias in statement.names
                        if (alias.asname or alias.name.partition(".")[0]) == name
                    ]
                    if statement.names:
                        return statement
    return None


def _iter_typed_dict_keys(typed_dict: Any, kwargs: inspect.Parameter) -> Iterator[inspect.Parameter]:
    for name, annotation in get_annotations(typed_dict, format=Format.FORWARDREF).items():
        hint = resolve_hint(typed_dict, annotation)
        metadata: list[Any] = []
        # `__required_keys__` overlooks a qualifier in a string annotation.
        is_required = name in typed_dict.__required_keys__
        while (origin := get_origin(hint)) in (Annotated, Required, NotRequired, ReadOnly):
            is_required = origin is Required or (is_required and origin is not NotRequired)
            hint, *inner_metadata = get_args(hint)
            metadata[:0] = inner_metadata
        yield _KeyParameter(name, Annotated[(hint, *metadata)] if metadata else hint, is_required)
    # A TypedDict that declares `extra_items` (PEP 728) accepts other keys too.
    extra_items = getattr(typed_dict, "__extra_items__", None)
    if isinstance(extra_items, type) or get_origin(extra_items):
        yield kwargs.replace(annotation=extra_items)


class _KeyParameter(inspect.Parameter):
    """A key of a `TypedDict`. Unlike a parameter's name, it can be any string, such as `from`."""

    def __init__(self, key: str, annotation: Any, is_required: bool) -> None:
        default = self.empty if is_required else NoDefault
        super().__init__("key", self.KEYWORD_ONLY, default=default, annotation=annotation)
        self._key = key

    @property
    def name(self) -> str:
        return self._key
