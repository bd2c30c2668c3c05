"""Build a unified diff that applies a variant to its tools' source files."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from difflib import unified_diff
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from reachlab.core.errors import InputError
from reachlab.core.json_schema import is_same_schema
from reachlab.core.listing import join_truncated
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.export.patch_document import patch_definitions, patch_document
from reachlab.export.patch_python import get_function_file, patch_python
from reachlab.export.patch_tool_set import patch_tool_set, remove_applied_variant
from reachlab.export.text_edits import DescriptionChange, FailureReasons, UnpatchableError

_BOM = "\ufeff"
_OTHER_FIELD_REASON = "a patch changes only descriptions and schemas"
_FileContents = dict[Path, tuple[str, str]]
"""Maps each path to its original and its patched text."""


class UnpatchedText(NamedTuple):
    """A change that the patch omits and that must be applied manually."""

    tool: str
    part: str
    reason: str
    text: str


class Patch(NamedTuple):
    """A unified diff whose paths are relative to `directory`."""

    text: str
    directory: Path
    unpatched: list[UnpatchedText]
    notes: list[str]

    def format_apply_command(self, patch_path: Path) -> str:
        """Return the shell command that applies the patch saved at `patch_path`."""
        if self.directory == Path.cwd().resolve():
            return shlex.join(["git", "apply", os.path.relpath(patch_path)])
        return shlex.join(["git", "-C", str(self.directory), "apply", str(patch_path)])


def build_patch(tools: dict[str, Tool], variant: Variant) -> Patch:
    """Build the diff, and list each unpatchable text with its reason. No file is modified.

    An unpatchable schema or tool set raises `InputError`, since it has no text to apply manually.
    """
    changes_by_file: dict[Path, list[DescriptionChange]] = defaultdict(list)
    schemas: dict[str, dict[str, Any]] = {}
    failures: FailureReasons = {}
    unpatched, notes = [], []
    added_names = {tool.name for tool in variant.add_tools}
    for name, override in variant.tools.items():
        if name in added_names:
            continue
        tool = tools[name]
        for part, value in override.model_dump(include={"title", "examples", "strict"}).items():
            if value is not None:
                value_text = "\n".join(value) if isinstance(value, tuple) else str(value)
                unpatched.append(UnpatchedText(name, part, _OTHER_FIELD_REASON, value_text))
        if override.name not in (None, name):
            reason = "callers, grants and cases use the name, so rename it everywhere"
            unpatched.append(UnpatchedText(name, "name", reason, str(override.name)))
        parameters: dict[str, str] | None = override.parameters
        if override.changes_schema:
            schema = variant.apply_to_tool(tool).input_schema
            if (parameters := _get_description_changes(tool, schema)) is None:
                schemas[name] = schema
        for field, text in [(None, override.description), *(parameters or {}).items()]:
            if (
                text is not None
                and (change := DescriptionChange(name, field, text)).apply_to_tool(tool) != tool
            ):
                try:
                    changes_by_file[_get_patchable_file(tool, field)].append(change)
                except UnpatchableError as error:
                    failures[change] = str(error)
    file_contents: _FileContents = {}
    for path, changes in changes_by_file.items():
        try:
            original = _read_source_text(path)
            source = original.removeprefix(_BOM)
            if tools[changes[0].tool].function:
                patched, file_failures, file_notes = patch_python(source, tools, changes)
                notes += file_notes
            else:
                patched, file_failures = patch_document(source, path, tools, changes)
                if cleared_tools := {
                    change.tool for change in changes if change.parameter is None and not change.text
                }:
                    with suppress(UnpatchableError):  # An empty description parses like a deleted one.
                        patched = patch_definitions(patched, path, tools, dict.fromkeys(cleared_tools))
        except UnpatchableError as error:
            failures |= dict.fromkeys(changes, str(error))
            continue
        failures |= file_failures
        if patched != source:
            file_contents[path] = original, _BOM * original.startswith(_BOM) + patched
    _patch_schemas(tools, variant, schemas, file_contents)
    notes += _patch_tool_set(tools, variant, file_contents)
    if variant.tool_order:
        order = ", ".join(tool.name for tool in variant.select_tools(tools.values(), include_app_only=True))
        notes.append(f"A patch does not reorder tools. The variant's order is: {order}.")
    for change, reason in failures.items():
        field = "description" if change.parameter is None else f"parameter {change.parameter}"
        unpatched.append(UnpatchedText(change.tool, field, reason, change.text))
    if variant.system is not None:
        unpatched.append(
            UnpatchedText("", "system prompt", "it is defined in your application", variant.system)
        )
    if (texts := variant.instructions) is not None:
        unpatched += [
            UnpatchedText(server, "instructions", _OTHER_FIELD_REASON, text)
            for server, text in (texts if isinstance(texts, dict) else {"": texts}).items()
        ]
    directory = Path.cwd().resolve()
    if not all(path.is_relative_to(directory) for path in file_contents):
        directory = Path(os.path.commonpath([path.parent for path in file_contents]))
    diff = "".join(
        _format_diff(path.relative_to(directory).as_posix(), *contents)
        for path, contents in file_contents.items()
    )
    return Patch(diff, directory, unpatched, notes)


def _get_description_changes(tool: Tool, schema: dict[str, Any]) -> dict[str, str] | None:
    """Return the changed top-level parameter descriptions, or `None` if `schema` has other changes."""
    descriptions, properties = {}, dict(schema.get("properties", {}))
    for name, old in tool.parameters.items():
        new = properties.get(name)
        if not (isinstance(old, dict) and isinstance(new, dict) and (text := new.get("description"))):
            continue
        keywords = (
            {key: parameter_schema[key] for key in parameter_schema if key != "description"}
            for parameter_schema in (old, new)
        )
        if text != old.get("description") and is_same_schema(*keywords):
            descriptions[name], properties[name] = text, old
    return descriptions if is_same_schema(schema | {"properties": properties}, tool.input_schema) else None


def _patch_schemas(
    tools: dict[str, Tool],
    variant: Variant,
    schemas: dict[str, Any],
    file_contents: _FileContents,
) -> None:
    """Apply `schemas` to `file_contents`."""
    schemas_by_file: dict[Path, dict[str, Any]] = defaultdict(dict)
    names: list[str] = []
    try:
        for name, schema in schemas.items():
            names = [name]
            if not is_same_schema(schema, tools[name].input_schema):
                if tools[name].function:
                    raise UnpatchableError("a Python function's schema comes from its signature")
                schemas_by_file[_get_patchable_file(tools[name])][name] = schema
        for path, file_schemas in schemas_by_file.items():
            names = list(file_schemas)
            _edit_file(file_contents, path, partial(patch_definitions, tools=tools, schemas=file_schemas))
    except UnpatchableError as error:
        raise _build_error(
            variant, f"it changes the schema of {join_truncated(names, 5)}, and {error}"
        ) from None


def _patch_tool_set(tools: dict[str, Tool], variant: Variant, file_contents: _FileContents) -> list[str]:
    """Add and remove tools in `file_contents`, and return notes. Added tools join those that they replace."""
    names_by_file: dict[Path, list[str]] = defaultdict(list)
    notes: list[str] = []
    added_tools = [variant.apply_to_tool(tool) for tool in variant.add_tools]
    try:
        for name in variant.remove_tools:
            names_by_file[_get_document_file(tools[name])].append(name)
        if added_tools and not names_by_file:
            names_by_file[_get_document_file(list(tools.values())[-1])] = []
        for index, (path, names) in enumerate(names_by_file.items()):
            added = added_tools if index == 0 else []
            _edit_file(
                file_contents, path, partial(patch_tool_set, tools=tools, removed_names=names, added=added)
            )
    except UnpatchableError as error:
        raise _build_error(variant, f"it {variant.describe_tool_set_change()}, and {error}") from None
    if not (names_by_file or any(override.changes_schema for override in variant.tools.values())):
        return notes
    function_paths = {path for path in file_contents if path.suffix == ".py"}
    for path in file_contents.keys() - function_paths:
        previous_contents = file_contents[path]
        try:
            _edit_file(file_contents, path, partial(remove_applied_variant, variant=variant, tools=tools))
        except UnpatchableError as error:
            raise _build_error(variant, str(error)) from None
        if file_contents[path] != previous_contents:
            notes.append(
                f"The patch removes the variant {variant.name!r} from {path.name}, since it applies it."
            )
    return notes


def _edit_file(file_contents: _FileContents, path: Path, edit: Callable[[str, Path], str]) -> None:
    original, current = file_contents.get(path) or (text := _read_source_text(path), text)
    file_contents[path] = original, _BOM * original.startswith(_BOM) + edit(current.removeprefix(_BOM), path)


def _get_document_file(tool: Tool) -> Path:
    if tool.function:
        raise UnpatchableError("a patch neither writes nor deletes Python functions")
    return _get_patchable_file(tool)


def _build_error(variant: Variant, reason: str) -> InputError:
    return InputError(
        f"variant {variant.name!r} cannot be written as a patch: {reason}. "
        "Export it in the spec, mcp or openai format."
    )


def _get_patchable_file(tool: Tool, parameter: str | None = None) -> Path:
    if "server" in (tool.executor or {}):
        raise UnpatchableError("its descriptions come from a live server, so edit them in that server")
    return get_source_path(tool, parameter)


def get_source_path(tool: Tool, parameter: str | None = None) -> Path:
    """Return the path of the file that defines `tool`, or its `parameter`."""
    if tool.function is not None:
        return get_function_file(tool, parameter).resolve()
    if tool.origin is None:
        raise UnpatchableError("it came from a server, a URL, a cell or Python values, not from a file")
    return tool.origin.resolve()


def _read_source_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode()
    except OSError as error:
        raise UnpatchableError(f"{path.name} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UnpatchableError(f"{path.name} is not UTF-8") from None
    if re.search(r"\r(?!\n)", text):
        raise UnpatchableError(f"{path.name} has lines that end in a bare carriage return")
    return text


def _format_diff(name: str, old: str, new: str) -> str:
    # With no `diff --git` line, git resolves paths from the working directory, even outside a repository.
    name += "\t" * (" " in name)
    old_lines, new_lines = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    lines = unified_diff(old_lines, new_lines, f"a/{name}", f"b/{name}")
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
