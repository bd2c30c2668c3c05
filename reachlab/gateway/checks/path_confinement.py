"""Confine path arguments to their directories."""

import os
from pathlib import Path
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.gateway.call import CallError

_MAX_PATH_CHARACTERS = 4096


def resolve_confined_directories(tool: Tool) -> dict[str, Path]:
    """Return the resolved directory of each argument in `tool.settings.confine`."""
    for name in tool.settings.confine:
        # A misspelt name would otherwise confine nothing.
        if tool.parameters and name not in tool.parameters:
            raise InputError(
                f"tool {tool.name!r}: confine: {format_unknown_name('parameter', name, tool.parameters)}"
            )
    return {
        name: (tool.directory / Path(directory).expanduser()).resolve()
        for name, directory in tool.settings.confine.items()
    }


def confine_path(value: Any, directory: Path, name: str) -> Any:
    """Resolve a path or a list of paths against `directory`. A path outside it raises `CallError`.

    The tool receives the resolved path, so that it opens the same file that was checked.
    """
    if value is None:
        return None
    if isinstance(value, list):
        return [confine_path(item, directory, name) for item in value]
    if not isinstance(value, str) or "\0" in value or len(value) > _MAX_PATH_CHARACTERS:
        raise CallError("invalid", "path", f"{name}: the value is not a valid path.", field=name)
    real_path = os.path.realpath(directory / value)
    # `realpath` stops at a symlink loop, and leaves later symlinks in the path unresolved.
    if not Path(real_path).is_relative_to(directory) or os.path.realpath(real_path) != real_path:
        raise CallError("denied", "path", f"{name}: the path must stay inside {directory}.", field=name)
    return real_path
