"""Read a variant's definition, from a document or from Python values."""

import os
from collections.abc import Mapping
from typing import Any

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.core.tool_override import ToolOverride
from reachlab.core.variant import BASE, TOOL_SET_FIELDS, Variant
from reachlab.sources.formats.documents import Document, load_document
from reachlab.sources.formats.files import fetch_file
from reachlab.sources.formats.yaml_values import KeyPath
from reachlab.sources.tools.definitions import DefinitionReader, emit_source_warning, find_unknown_keys
from reachlab.sources.tools.schemas import find_compile_error, read_override_schema

_SECTION_NAMES = ("tools", "system", "instructions", *TOOL_SET_FIELDS)


def build_variant(name: str, tools: Any, fields: Mapping[str, Any]) -> Variant:
    """Build a variant from the arguments of `lab.variant`. `tools` is overrides, or a `Variant` to copy."""
    subject, fields = f"variant {name!r}", dict(fields)
    if isinstance(name, str) and not name.strip():
        raise InputError("The variant name must not be empty.")
    if isinstance(tools, str | os.PathLike):
        raise InputError(
            f"{subject}: tools must be {{tool: description}}. For a file, use `lab.load_variant`."
        )
    if "add_tools" in fields:
        definitions = fields["add_tools"]
        fields["add_tools"] = read_added_tools(Document(definitions, f"{subject}, add_tools"), definitions)
    if "label_map" in fields:
        fields["label_map"] = read_label_map(fields["label_map"], f"{subject}: label_map")
    if isinstance(tools, Variant):
        return Variant.parse_fields(dict(tools) | fields | {"name": name}, subject)
    if isinstance(tools, Mapping):
        tools = {
            tool: read_override_schema(override, f"{subject}, tool {tool!r}")
            for tool, override in tools.items()
        }
    return Variant.parse_fields(fields | {"name": name, "tools": tools or {}}, subject)


def read_variant(document: Document, name: str, body: Any, keys: KeyPath = ()) -> Variant:
    """Read `{tools: {TOOL: override}, system: ..., add_tools: ...}`. `tools` may be flattened into it."""
    document.check_comments()
    subject, location = f"variant {name!r}", document.format_location(*keys)
    if name == BASE.name:
        raise InputError(f"{location}: 'base' is reserved for the registered tools. Use another name.")
    if not isinstance(body, Mapping) or not body:
        raise InputError(f"{location}: {subject} should map each tool's name to its new description.")
    fields, tool_keys = dict(body), keys
    if isinstance(fields.get("tools"), list):
        raise InputError(
            f"{location}, {subject}: `tools` must map each tool's name to its override. List new tools under "
            "`add_tools`, or pass an edited copy and its label map as separate files."
        )
    if isinstance(fields.get("tools"), Mapping):
        tool_keys = (*keys, "tools")
    else:
        sections = {key: fields.pop(key) for key in _SECTION_NAMES[1:] if key in fields}
        _check_section_names(document, fields, keys, subject)
        fields = sections | {"tools": fields}
    fields = {key: value for key, value in fields.items() if value is not None}
    overrides = {}
    for tool, override in fields["tools"].items():
        label = f"{subject}, tool {tool!r}"
        if isinstance(override, Mapping) and "input_schema" in override:
            override = read_override_schema(
                override, f"{document.format_location(*tool_keys, tool)}, {label}"
            )
        overrides[tool] = document.parse_record(ToolOverride, override, (*tool_keys, tool), label)
    if "add_tools" in fields:
        fields["add_tools"] = read_added_tools(document, fields["add_tools"], (*keys, "add_tools"))
    return document.parse_record(Variant, {**fields, "name": name, "tools": overrides}, keys, subject)


def read_added_tools(document: Document, definitions: Any, keys: KeyPath = ()) -> list[Tool]:
    """Read tool definitions in any format. An invalid one is an error, since skipping it would hide it."""
    if isinstance(definitions, Tool) or callable(definitions):
        definitions = [definitions]
    tools = DefinitionReader(document, definitions, keys, spec=True).read_tools()
    for tool in tools:
        if error := find_compile_error(tool.input_schema):
            raise InputError(
                f"{document.format_location(*keys)}: tool {tool.name!r}: "
                f"its schema is not JSON Schema: {error}."
            )
        if tool.executor:
            emit_source_warning(
                f"{document.format_location(*keys)}: the executor of {tool.name!r} is ignored, since a "
                "variant never changes what runs."
            )
    return tools


def read_label_map(source: Any, location: str) -> Any:
    """Return the label map in the YAML or JSON file `source`, or `source` itself if it is not a path.

    The file contains the map alone, or a variant's definition with a `label_map`.
    """
    if not isinstance(source, str | os.PathLike):
        return source
    try:
        value = load_document(fetch_file(source)).value
    except InputError as error:
        raise InputError(f"{location} must be a mapping, or the path of a file with one. {error}") from None
    is_variant_definition = isinstance(value, dict) and value.keys() <= {*TOOL_SET_FIELDS, "tools", "system"}
    return value.get("label_map", value) if is_variant_definition else value


def has_tool_set_sections(value: Any) -> bool:
    """Return whether `value` has a key that only a variant's definition has."""
    return isinstance(value, Mapping) and not value.keys().isdisjoint(TOOL_SET_FIELDS)


def is_tool_list(value: Any) -> bool:
    """Return whether `value` lists tool definitions, in a layout that no variant's definition has."""
    match value:
        case {"tools": list()} | {"functions": list()} | {"result": {"tools": list()}}:
            return not has_tool_set_sections(value)
        case list() | {"toolConfig": {"tools": list()}} | {"openapi": _, "paths": _}:
            return True
    return False


def _check_section_names(document: Document, fields: Mapping[str, Any], keys: KeyPath, subject: str) -> None:
    """Raise `InputError` for a misspelled section, which would otherwise be read as a tool's name."""
    # An override is a string, or a mapping that has some of `ToolOverride`'s fields.
    suspect_keys = [
        key
        for key, value in fields.items()
        if isinstance(value, list)
        or (isinstance(value, Mapping) and value and value.keys().isdisjoint(ToolOverride.model_fields))
    ]
    for key, is_mistake in find_unknown_keys(suspect_keys, _SECTION_NAMES, strict=False):
        if is_mistake:
            message = format_unknown_name("section", key, _SECTION_NAMES)
            raise InputError(f"{document.format_location(*keys, key)}, {subject}: {message}")
