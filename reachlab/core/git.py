"""Run git, which is optional except for a baseline from a ref."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from reachlab.core.errors import InputError


class GitError(InputError):
    """git is not installed, or it exited with an error."""


def run_git(directory: Path, *arguments: str, environment: Mapping[str, str] | None = None) -> str:
    """Run git in `directory`, and return its output. `environment` adds to the process's variables."""
    try:
        process = subprocess.run(
            ["git", *arguments],
            cwd=directory,
            env={**os.environ, **environment} if environment else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise GitError(f"git cannot be started: {error.strerror}. Install it, or add it to PATH.") from None
    if process.returncode:
        raise GitError(f"git {arguments[0]} failed: {' '.join(os.fsdecode(process.stderr).split())}")
    return os.fsdecode(process.stdout).rstrip("\r\n")


def find_head_commit(*directories: Path) -> str | None:
    """Return the hash of `HEAD` for the first of `directories` that is in a repository with a commit."""
    for directory in directories:
        with suppress(GitError, OSError):
            # Looking for .git first avoids starting a process outside a repository.
            if any((parent / ".git").exists() for parent in (directory, *directory.absolute().parents)):
                return run_git(directory, "rev-parse", "--verify", "HEAD")
    return None
