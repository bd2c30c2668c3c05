"""Path parsing and atomic file replacement."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from reachlab.core.errors import InputError


def parse_path(path: object) -> Path:
    """Validate a user-supplied `path`, and expand `~` to the home directory."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a file path (str or os.PathLike), not {path!r:.60}.")
    return Path(os.path.expanduser(path))  # pathlib would raise for an unknown ~name.


def prepare_output_path(path: str | os.PathLike[str]) -> Path:
    """Create the missing directories of the output file `path`, or raise `InputError`.

    Call it before expensive work, so that an invalid path does not discard the result.
    """
    target = parse_path(path)
    if os.path.isdir(target):
        raise InputError(f"{target} cannot be written: it is a directory. Pass a file path.")
    try:
        target.resolve().parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{target} cannot be written: its directory cannot be created ({error.strerror or error})."
        ) from None
    return target


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """`rename_on_success` for a user's file, which raises `InputError`.

    It creates missing directories, and keeps symlinks and permissions.
    """
    resolved_target = prepare_output_path(target).resolve()
    temporary_path = resolved_target.with_name(f".{uuid4().hex}.part")
    try:
        with rename_on_success(temporary_path, resolved_target):
            temporary_path.touch()
            if resolved_target.exists():
                temporary_path.chmod(resolved_target.stat().st_mode & 0o666)
            yield temporary_path
    except OSError as error:
        raise InputError(f"{target} cannot be written: {error.strerror or error}.") from None


@contextmanager
def rename_on_success(temporary_path: Path, target: Path) -> Iterator[Path]:
    """Yield `temporary_path`, and rename it to `target` if the block succeeds. A failure keeps `target`."""
    try:
        yield temporary_path
        # Without fsync, a power failure could leave `target` empty.
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        with suppress(OSError):
            temporary_path.unlink()
