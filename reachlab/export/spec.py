"""Export a variant as a spec file that loads to tools with the same executors and settings."""

import os
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.executors.factory import resolve_isolation
from reachlab.export.credentials import CredentialRedactor


def build_spec(
    tools: dict[str, Tool], variant: Variant, directory: Path, add_note: Callable[[str], None]
) -> dict[str, Any]:
    """Build the spec of `tools` for a file in `directory`. `add_note` receives messages for the user."""
    spec: dict[str, Any] = {
        "tools": [_build_entry(name, tool, directory, add_note) for name, tool in tools.items()]
    }
    _move_instructions(spec)
    redactor = CredentialRedactor(add_note)
    for entry in spec["tools"]:
        if "executor" in entry:
            entry["executor"] = redactor.redact_executor(entry["name"], entry["executor"])
    names = {name: {"name": tool.name} for name, tool in tools.items() if tool.name != name}
    if names or variant.system is not None:
        # Executors, fallbacks, grants and cases refer to the registered names, so those must not change.
        system = {} if variant.system is None else {"system": variant.system}
        spec["variants"] = {variant.name: {"tools": names, **system}}
        add_note(f"Name overrides and the system prompt are exported as the variant {variant.name!r}.")
    return spec


def _move_instructions(spec: dict[str, Any]) -> None:
    """Replace each tool's copy of its server's instructions with the section `instructions`."""
    entries = spec["tools"]
    texts = [entry.pop("instructions", "") for entry in entries]
    if len(set(texts)) > 1:
        spec["instructions"] = {
            entry.setdefault("mcp_server", entry["name"]): text
            for entry, text in zip(entries, texts, strict=True)
            if text
        }
    elif any(texts):
        spec["instructions"] = texts[0]


def _build_entry(name: str, tool: Tool, directory: Path, add_note: Callable[[str], None]) -> dict[str, Any]:
    entry = {"name": name} | tool.model_dump(
        exclude_defaults=True, exclude={"name", "settings", "executor", "root"}
    )
    entry |= tool.settings.model_dump(exclude_unset=True)
    executor, root = tool.executor, tool.directory
    if executor is None and tool.function is not None:
        if import_target := _find_import_target(tool.function):
            executor = {"kind": "python", "function": import_target[0]}
            # Relative paths in the settings resolve against the tool's root, which changes here.
            entry |= _rebase_path_settings(tool, root := import_target[1])
            entry["isolation"] = resolve_isolation(tool)
        else:
            entry.pop("smoke_test", None)
            add_note(
                f"{name} has no executor in the spec: its function cannot be imported. Move it to a module."
            )
    if executor is not None:
        entry["executor"] = executor
    uses_paths = executor is not None or tool.settings.confine or tool.settings.folders
    if uses_paths and root.resolve() != directory:
        entry["root"] = _format_relative_path(root, directory)
    return entry


def _rebase_path_settings(tool: Tool, root: Path) -> dict[str, Any]:
    def rebase_path(path: str) -> str:
        return (
            path
            if Path(path).expanduser().is_absolute()
            else _format_relative_path(tool.directory / path, root)
        )

    confine = {name: rebase_path(path) for name, path in tool.settings.confine.items()}
    directories = {rebase_path(path): access for path, access in tool.settings.folders.items()}
    return {key: value for key, value in {"confine": confine, "folders": directories}.items() if value}


def _format_relative_path(path: Path, start: Path) -> str:
    path, start = path.resolve(), start.resolve()
    return Path(os.path.relpath(path, start)).as_posix() if path.drive == start.drive else str(path)


def _find_import_target(function: Callable[..., Any]) -> tuple[str, Path] | None:
    """Return the `module:name` of `function` and its import root, or `None` if it is not importable."""
    module_name, qualified_name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    module: Any = sys.modules.get(module_name) if module_name != "__main__" else None
    if (
        reduce(lambda owner, attribute: getattr(owner, attribute, None), qualified_name.split("."), module)
        is not function
    ):
        return None
    file = Path(getattr(module, "__file__", None) or sys.prefix).resolve()
    if any(file.is_relative_to(prefix) for prefix in (sys.prefix, sys.base_prefix)):
        return f"{module_name}:{qualified_name}", Path.cwd()
    return f"{module_name}:{qualified_name}", file.parents[module_name.count(".") + (file.stem == "__init__")]
