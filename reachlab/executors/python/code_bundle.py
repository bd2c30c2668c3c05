"""Find the code that a Python tool needs in another process, without running any of it."""

import dataclasses
import dis
import io
import sys
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from importlib.machinery import PathFinder, all_suffixes
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from reachlab.core.errors import ToolError
from reachlab.executors.process.python_paths import get_library_directories
from reachlab.executors.python.invocation import Invocation


def pickle_function(function: Callable[..., Any]) -> tuple[bytes, set[str]]:
    """Pickle the function's `Invocation` with the globals that it uses. Also return the required modules."""
    import cloudpickle

    modules: set[str] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # A copy of this sentinel would be treated as a field's default.
            if value is dataclasses.MISSING:
                return getattr, (dataclasses, "MISSING")
            try:
                reduced = super().reducer_override(value)
            except NameError:  # cloudpickle evaluates annotations, which may use TYPE_CHECKING-only names.
                if not isinstance(value, FunctionType):
                    raise
                value.__annotations__ = get_annotations(value, format=Format.STRING)
                reduced = super().reducer_override(value)
            if isinstance(value, CodeType):
                modules.update(_iter_imports(value))
            elif isinstance(value, ModuleType):
                modules.add(value.__name__)
            elif reduced is NotImplemented and isinstance(name := getattr(value, "__module__", None), str):
                modules.add(name)
            return reduced

    function_module = sys.modules.get(getattr(getattr(function, "func", function), "__module__", ""))
    by_value_modules = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        # Pickle the user's module by value: importing it in a worker would rerun it, including its Lab().
        source_path = getattr(function_module, "__file__", None)
        if (
            function_module
            and source_path
            and not _is_installed(Path(source_path))
            and function_module.__name__ not in by_value_modules
        ):
            cloudpickle.register_pickle_by_value(function_module)
            stack.callback(cloudpickle.unregister_pickle_by_value, function_module)
            by_value_modules.add(function_module.__name__)
        try:
            # Resolve type hints before pickling: the copy lacks globals that only a quoted hint uses.
            Pickler(buffer := io.BytesIO()).dump(Invocation(function))
        except Exception as error:
            raise ToolError(
                f"The function references an object that cannot be pickled for a worker ({error}). "
                "Create connections, locks and file objects inside the function."
            ) from None
    return buffer.getvalue(), modules - by_value_modules


def find_source_files(modules: Iterable[str], search_path: list[str]) -> set[Path]:
    """Return the source files of `modules` and their transitive imports, excluding installed packages."""
    pending, visited, files = list(modules), {"__main__", "reachlab"}, set()
    while pending:
        if (name := pending.pop().partition(".")[0]) in visited:
            continue
        visited.add(name)
        for file in _iter_module_files(name, search_path):
            files.add(file)
            if file.suffix == ".py":
                with suppress(SyntaxError, ValueError, OSError):  # The worker will report it.
                    pending += _iter_imports(compile(file.read_bytes(), file, "exec"))
    return files


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(directory) for directory in get_library_directories())


def _iter_module_files(name: str, search_path: list[str]) -> Iterator[Path]:
    if not name or (spec := PathFinder.find_spec(name, search_path)) is None:
        return
    locations = spec.submodule_search_locations or [spec.origin or ""]
    for location in map(Path, locations):
        if not _is_installed(location):
            candidates = location.rglob("*") if location.is_dir() else [location]
            yield from (file for file in candidates if _is_module(file, location.parent))


def _is_module(file: Path, root: Path) -> bool:
    is_hidden = any(part.startswith((".", "__pycache__")) for part in file.relative_to(root).parts)
    return not is_hidden and file.name.endswith(tuple(all_suffixes())) and file.is_file()


def _iter_imports(code: CodeType) -> Iterator[str]:
    yield from (
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "IMPORT_NAME"
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_imports(constant)
