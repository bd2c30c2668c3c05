"""Locate the lab directory, restrict its permissions, and diagnose write errors."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from reachlab.core.lab_directory import DEFAULT_LAB_DIRECTORY

DATABASE_FILENAME = "lab.sqlite"
_LAB_FILE_PREFIXES = ("lab.", "runners", "sources.", "demo", ".gitignore", ".DS_Store")


def ensure_database_file(directory: Path) -> Path:
    """Return the database path, creating the file if needed.

    If `directory` has the user's own files or is the working directory, use a `.reachlab` subdirectory.
    """
    names = os.listdir(directory) if directory.exists() else []
    is_in_use = bool(names) or (directory.exists() and directory.samefile("."))
    if is_in_use and DATABASE_FILENAME not in names and directory.name != DEFAULT_LAB_DIRECTORY:
        directory /= DEFAULT_LAB_DIRECTORY
    if not (path := directory / DATABASE_FILENAME).exists():
        # Create the database file first, so that another process never mistakes a new lab for user files.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
    return path


def restrict_directory_access(directory: Path) -> None:
    """Remove group and other permissions, and add a `.gitignore`. A copied lab lacks both.

    If `directory` also contains the user's files, only the database files are changed.
    """
    with suppress(OSError):  # A lab whose permissions cannot be changed is still readable.
        for file in directory.glob(f"{DATABASE_FILENAME}*"):
            with suppress(FileNotFoundError):
                file.chmod(file.stat().st_mode & 0o700)
        if directory.name == DEFAULT_LAB_DIRECTORY or all(
            name.startswith(_LAB_FILE_PREFIXES) for name in os.listdir(directory)
        ):
            gitignore = directory / ".gitignore"
            if not (gitignore.exists() and gitignore.stat().st_size):
                gitignore.write_text("*\n")
            directory.chmod(directory.stat().st_mode & 0o700)


def probe_write_error(path: Path) -> str | None:
    """Return the OS error that prevents writes to `path`, or `None`.

    SQLite reports only "disk I/O error" or "unable to open".
    """
    try:
        with tempfile.TemporaryFile(dir=path.parent, buffering=0) as probe:
            for _ in range(2):  # The write that fills the disk is partial; only the next one fails.
                probe.write(bytes(1 << 16))
    except OSError as error:
        return error.strerror
    return "Permission denied" if path.exists() and not os.access(path, os.W_OK) else None
