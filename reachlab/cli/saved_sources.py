"""The tool registry is in memory, so the command line saves the tool sources and reloads them each time."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.tools import LOAD
from reachlab.core.errors import InputError, ReachlabError, StoreError, format_unknown_name
from reachlab.core.files import replace_atomically

if TYPE_CHECKING:
    from reachlab.lab import Lab


def load_saved_sources(lab: Lab) -> None:
    """Load every saved source into `lab`.

    The variants of an unchanged file are skipped, so that they never undo a later `revert` or
    `remove-variant`.
    """
    from reachlab.lab.module_tools import load_tool_source

    for key, saved_hash in _read_sources(lab).items():
        source = _key_to_source(lab, key)
        try:
            current_hash = _hash_source(source)
            load_tool_source(lab, source, variants=current_hash != saved_hash)
        except ReachlabError as error:
            # Continuing without these tools would silently change the tool list that a model receives.
            source_label = "URL" if "://" in source else f'"{source}"'  # A URL may contain an API key.
            raise InputError(
                f"{error} An earlier `reachlab load` added it; `reachlab forget {source_label}` removes it."
            ) from error
        if current_hash != saved_hash:
            with _edit_sources(lab) as sources:
                sources[key] = current_hash


def list_saved_sources(lab: Lab) -> list[str]:
    """Return the saved sources, in the order in which they are loaded."""
    return [_key_to_source(lab, key) for key in _read_sources(lab)]


def _handle_load(context: CommandContext, source: list[str]) -> object:
    """Load tools, and save their source for later commands."""
    # Only the source is saved, so this command does not accept the other options of `Lab.load`.
    lab, loaded = context.lab, LOAD.execute(context, source=source)
    with _edit_sources(lab) as saved_sources:
        for item in source:
            # Move the source to the end: the last one loaded wins a name collision, in later commands too.
            saved_sources.pop(_source_to_key(lab, item), None)
            saved_sources[_source_to_key(lab, item)] = _hash_source(item)
    return loaded


def _handle_forget(context: CommandContext, source: str) -> str:
    """Stop loading a saved source.

    Args:
        source: The source, as `reachlab sources` lists it.
    """
    with _edit_sources(context.lab) as sources:
        if sources.pop(_source_to_key(context.lab, source), None) is None:
            saved_sources = [_key_to_source(context.lab, key) for key in sources]
            raise InputError(format_unknown_name("saved source", source, saved_sources))
    return f"Forgot {source}. Its variants and logs are kept."


def _handle_sources(context: CommandContext) -> list[str]:
    """List the saved tool sources."""
    return list_saved_sources(context.lab)


def _is_path(source: str) -> bool:
    from reachlab.sources.tools.modules import parse_module_source

    module_source = parse_module_source(source)
    return module_source.is_file if module_source else "://" not in source


def _source_to_key(lab: Lab, source: str) -> str:
    """Return the key of `source`. A path inside the project is relative, so the project can be moved."""
    if not _is_path(source):
        return source
    path = Path(source).expanduser().resolve()
    project_directory = lab.folder.parent
    return (
        path.relative_to(project_directory) if path.is_relative_to(project_directory) else path
    ).as_posix()


def _key_to_source(lab: Lab, key: str) -> str:
    if not _is_path(key):
        return key
    path = lab.folder.parent / key
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _hash_source(source: str) -> str:
    path = Path(source).expanduser()
    return sha256(path.read_bytes()).hexdigest() if os.path.isfile(path) else ""


def _read_sources(lab: Lab) -> dict[str, str]:
    path = lab.folder / "sources.json"
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError) as error:
        raise StoreError(f"{path} is corrupt. Delete it, and `reachlab load` your tools again.") from error


@contextmanager
def _edit_sources(lab: Lab) -> Iterator[dict[str, str]]:
    from filelock import FileLock

    with FileLock(lab.folder / "sources.lock"):
        sources = _read_sources(lab)
        yield sources
        with replace_atomically(lab.folder / "sources.json") as temporary_path:
            temporary_path.write_text(json.dumps(sources, indent=2), encoding="utf-8")


COMMANDS = [
    LOAD.wrap(_handle_load),
    Command("forget", {"source": "SOURCE"}, _handle_forget),
    Command("sources", handler=_handle_sources),
]
