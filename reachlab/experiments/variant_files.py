"""Read a variant from a file or other source: a variant's definition, or an edited copy of the tools."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reachlab.core.argument_mapping import check_variant
from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.experiments.edited_copies import build_edited_variant
from reachlab.sources.formats.documents import Document, load_document
from reachlab.sources.formats.files import fetch_file
from reachlab.sources.tools.edited_tools import read_edited_tools
from reachlab.sources.tools.variants import has_tool_set_sections, is_tool_list, read_label_map, read_variant

_DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml")


def read_edited_variant(
    source: Any, name: str, registered: Mapping[str, Tool], label_map: Any = None
) -> Variant:
    """Read the edited copy `source`. Warn if it changes the tool set and `label_map` does not say how."""
    tools = read_edited_tools(source, registered)
    label_map = read_label_map(label_map, f"variant {name!r}: label_map")
    variant = build_edited_variant(name, tools, registered, label_map)
    if registered:
        check_variant(variant, registered)
    if not variant.label_map and (change := variant.describe_tool_set_change()):
        warn_caller(f"{name} {change}, so its tool set differs from the baseline's.")
    return variant


def read_variant_document(document: Document, name: str, registered: Mapping[str, Tool]) -> Variant:
    """Read `document` as a variant's definition, or as an edited copy if it is a list of tools."""
    if is_tool_list(document.value):
        return read_edited_variant(document, name, registered)
    return read_variant(document, name, document.value)


def read_variant_file(path: str | os.PathLike[str], registered: Mapping[str, Tool]) -> Variant:
    """Read `path` as an edited copy, unless it has a section that only a variant's definition has."""
    name = os.fspath(path)
    if Path(name).suffix.lower() not in _DOCUMENT_SUFFIXES:
        return read_edited_variant(path, name, registered)
    document = load_document(fetch_file(path))
    if has_tool_set_sections(document.value):
        variant = read_variant(document, name, document.value)
        if registered:
            check_variant(variant, registered)
        return variant
    if _could_be_overrides(document.value, registered):
        raise InputError(
            f"{name} could be a variant's overrides or a whole tool list. For overrides, define a variant "
            "from it with `lab.load_variant` or `variant NAME FILE`. For a tool list, use `lab.wording` or "
            "--wording."
        )
    return read_edited_variant(document, name, registered)


def _could_be_overrides(value: Any, registered: Mapping[str, Tool]) -> bool:
    """Return whether `value` has only descriptions of registered tools, and omits a tool or a schema."""
    if isinstance(value, dict):
        value = {key: section for key, section in value.items() if key != "instructions"}
    descriptions = value.get("tools", value) if isinstance(value, dict) else None
    if not isinstance(descriptions, dict) or not all(isinstance(text, str) for text in descriptions.values()):
        return False
    return descriptions.keys() - {"system"} <= registered.keys() and any(
        tool.name not in descriptions or tool.parameters for tool in registered.values()
    )
