"""Import the Python module that a command names as a tool source."""

import logging
import re
import sys
import traceback
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError, format_unknown_name

_DOTTED_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_modification_times: dict[str, int] = {}
"""For each module that was imported here, the modification time of its file at that moment."""


class ModuleSource(NamedTuple):
    """`FILE.py`, `FILE.py:ATTRIBUTE` or `MODULE:ATTRIBUTE`."""

    location: str
    attribute: str
    is_file: bool

    def __str__(self) -> str:
        return f"{self.location}:{self.attribute}" if self.attribute else self.location


def parse_module_source(source: object) -> ModuleSource | None:
    """Parse `source`, or return `None` if it names no Python module.

    >>> parse_module_source("src/server.py:mcp")
    ModuleSource(location='src/server.py', attribute='mcp', is_file=True)
    >>> parse_module_source("tools.yaml")
    """
    if not isinstance(source, str) or "://" in source:
        return None
    if match := re.fullmatch(rf"(.+\.py)(?::({_DOTTED_NAME}))?", source):
        return ModuleSource(match[1], match[2] or "", is_file=True)
    if (match := re.fullmatch(rf"({_DOTTED_NAME}):({_DOTTED_NAME})", source)) and not Path(source).exists():
        return ModuleSource(match[1], match[2], is_file=False)
    return None


def import_source(source: ModuleSource) -> Any:
    """Import `source`, which executes it. Return its attribute, or the module if it names none."""
    path = Path(source.location).expanduser().resolve()
    if source.is_file and not path.is_file():
        raise InputError(f"{source.location}: there is no such file.")
    # As under `python -m`, the working directory is importable. The `reachlab` script does not add it.
    _prepend_import_path(Path.cwd())
    invalidate_caches()
    log_level = logging.root.level
    try:
        module = _import_file(path) if source.is_file else _import_current(source.location)
    except (Exception, SystemExit) as error:
        raise InputError(f"{source.location} cannot be imported: {_format_import_error(error)}") from error
    finally:
        # An MCP server object sets the root logger to INFO, which would log every model request.
        logging.root.setLevel(log_level)

    def get_attribute(owner: Any, name: str) -> Any:
        if not hasattr(owner, name):
            public_names = [other for other in dir(owner) if not other.startswith("_")]
            raise InputError(f"{source.location}: {format_unknown_name('attribute', name, public_names)}")
        return getattr(owner, name)

    return reduce(get_attribute, filter(None, source.attribute.split(".")), module)


def _import_file(path: Path) -> ModuleType:
    """Import `path` under its package's name, so that its relative and absolute imports resolve."""
    root = next(parent for parent in path.parents if not (parent / "__init__.py").is_file())
    _prepend_import_path(root)
    parts = path.relative_to(root).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")
    if not any("." in part for part in parts):
        loaded_file = getattr(sys.modules[name], "__file__", None) if name in sys.modules else path
        if loaded_file and Path(loaded_file).resolve() == path:
            return _import_current(name)
    # Another module has this name, or the file name is no module name.
    spec = spec_from_file_location(f"_reachlab_source_{compute_digest(str(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_current(name: str) -> ModuleType:
    """Import `name`. Reload it if its file changed since an earlier command in this process."""
    was_imported, module = name in sys.modules, import_module(name)
    if file := getattr(module, "__file__", None):
        modification_time = Path(file).stat().st_mtime_ns
        if was_imported and _modification_times.get(name, modification_time) != modification_time:
            del sys.modules[name]  # `reload` would keep the functions that the edit deleted.
            module = import_module(name)
        _modification_times[name] = modification_time
    return module


def _prepend_import_path(directory: Path) -> None:
    sys.path[:] = [str(directory), *(entry for entry in sys.path if entry != str(directory))]


def _format_import_error(error: BaseException) -> str:
    """Return the exception's type and message, with the innermost module-level line that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    location = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}{location}."
