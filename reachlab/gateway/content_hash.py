"""A tool's content hash, which binds an approval to the approved definition, settings and code."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import PurePath
from types import CodeType
from typing import Any

from reachlab.core.digest import compute_digest
from reachlab.core.jsonable import to_json
from reachlab.core.tool import Tool
from reachlab.executors.base import Executor
from reachlab.executors.python.invocation import find_module_file

_MAX_DEPTH = 12
_UNHASHED_FIELDS = {"examples", "title", "mcp_server", "instructions", "app_only"}
"""These affect which tool is selected, not what an approved call does."""


def compute_content_hash(tool: Tool, executor: Executor | None) -> str:
    """Hash the definition, the settings and the code, but not where or when the code was compiled."""
    definition = tool.model_dump(exclude=_UNHASHED_FIELDS, exclude_defaults=True)
    options = tool.executor or {}
    source_path = (
        find_module_file(str(options["function"]).partition(":")[0], tool.directory)
        if "function" in options
        else None
    )
    return compute_digest(
        [
            to_json(definition)[1],
            # Relative paths resolve against the spec's directory, so that is part of the hash.
            str(tool.directory.resolve())
            if tool.origin or tool.settings.confine or tool.settings.folders
            else None,
            _describe_value(tool.function, 0),
            source_path and sha256(source_path.read_bytes()).hexdigest(),
            executor and executor.compute_code_hash(),
        ]
    )


def _describe_value(value: Any, depth: int) -> Any:
    """Describe code and constants as JSON. A mutable value is described by its type only."""
    if isinstance(value, int):
        return hex(value)
    if value is None or isinstance(value, str | bytes | float | complex | PurePath):
        return ascii(value)
    if depth > _MAX_DEPTH:
        return None
    describe_nested = partial(_describe_value, depth=depth + 1)
    if isinstance(value, tuple):
        return list(map(describe_nested, value))
    if isinstance(value, frozenset):
        return sorted(map(describe_nested, value), key=str)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, value.co_varnames, describe_nested(value.co_consts)]
    if isinstance(value, partial):
        return describe_nested((value.func, value.args, tuple(value.keywords.items())))
    if inspect.ismethod(value):
        return describe_nested(value.__func__)
    if inspect.isfunction(value):
        defaults = (value.__defaults__, tuple((value.__kwdefaults__ or {}).items()))
        return [
            describe_nested(value.__code__),
            describe_nested(defaults),
            describe_nested(tuple(_iterate_closure_values(value, depth))),
        ]
    if inspect.isbuiltin(value) or inspect.isclass(value):
        return f"{value.__module__}.{value.__qualname__}"
    if depth == 0:
        return describe_nested(getattr(value, "__wrapped__", type(value).__call__))
    return type(value).__name__


def _iterate_closure_values(function: Any, depth: int) -> Iterator[Any]:
    """Yield the closure values that `function` does not assign, such as the function that it wraps."""
    code = function.__code__
    if not code.co_freevars or depth > _MAX_DEPTH // 2:
        return
    assigned_names = {
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "STORE_DEREF"
    }
    for name, cell in zip(code.co_freevars, function.__closure__, strict=True):
        with suppress(ValueError):  # The cell has no value yet.
            # A recursive function's own cell is still empty while its decorator runs.
            if name not in assigned_names and cell.cell_contents is not function:
                yield cell.cell_contents
