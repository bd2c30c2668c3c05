"""The directories and environment variables granted to a sandboxed or WASM tool."""

import os
from pathlib import Path
from typing import NamedTuple

from reachlab.core.errors import ToolError
from reachlab.core.tool import Tool


class Mount(NamedTuple):
    """A granted directory or single file."""

    name: str
    """The path as written in `settings.folders`."""
    path: Path
    """The absolute path, with symlinks unresolved."""
    is_writable: bool


def resolve_mounts(tool: Tool, base_directory: Path) -> list[Mount]:
    """Resolve `settings.folders` against `base_directory`. A missing writable directory is created."""
    mounts = []
    for name, access in tool.settings.folders.items():
        path = Path(os.path.normpath(base_directory / Path(name).expanduser()))
        if not path.exists():
            if access == "read":
                raise ToolError(f"The granted directory {path} does not exist.")
            try:
                path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise ToolError(f"Cannot create the granted directory {path}: {error.strerror}.") from None
        mounts.append(Mount(name, path, access == "write"))
    return mounts


def get_granted_variables(tool: Tool) -> dict[str, str]:
    """Return the variables listed in `settings.env` that are set in this process."""
    return {name: os.environ[name] for name in tool.settings.env if name in os.environ}
