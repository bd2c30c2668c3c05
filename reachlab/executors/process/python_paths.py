"""The paths that a child process needs to run this interpreter and import its packages."""

import os
import site
import sys
import sysconfig
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]


def get_import_path() -> list[str]:
    """Return `sys.path` as absolute paths, for a worker with a different working directory."""
    return list(dict.fromkeys([*map(os.path.abspath, sys.path), str(PACKAGE_DIRECTORY.parent)]))


@cache
def get_library_directories() -> list[Path]:
    """Return the directories that contain this interpreter and its installed packages."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).resolve().parent.parent}
    # Exclude the prefixes themselves: a virtual environment may be the project's directory.
    prefix_paths = [
        prefix / subdirectory for prefix in prefixes for subdirectory in ("bin", "lib", "lib64", "pyvenv.cfg")
    ]
    package_paths = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    existing_paths = {path for path in (*prefix_paths, *map(Path, package_paths)) if path.exists()}
    return [path for path in existing_paths if existing_paths.isdisjoint(path.parents)]
