"""The texts of a draft variant that the workbench's editors show and change."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.json_schema import flatten_schema
from reachlab.core.parameter_paths import get_properties
from reachlab.core.schema_references import SchemaResolver
from reachlab.core.tool import Tool
from reachlab.core.tool_override import ToolOverride
from reachlab.core.variant import Variant

_MAX_PARAMETER_DEPTH = 3


class DraftText(NamedTuple):
    """One editable text. `field` is `system`, or a field of `ToolOverride`."""

    tool: str
    field: Literal["system", "name", "description", "parameters", "rename_parameters"]
    path: str
    """The parameter's dotted path, or "" for the other fields."""
    text: str


def list_original_texts(tool: Tool, variant: Variant) -> Iterator[DraftText]:
    """Yield the editable texts of `tool` as registered, or as in the input schema that `variant` sets."""
    yield DraftText(tool.name, "name", "", tool.name)
    yield DraftText(tool.name, "description", "", tool.description)
    new_schema = variant.tools[tool.name].input_schema if tool.name in variant.tools else None
    root = tool.input_schema if new_schema is None else new_schema
    resolver = SchemaResolver(root)

    def list_parameter_texts(schema: Any, prefix: str, depth: int) -> Iterator[DraftText]:
        for name, child in get_properties(schema, resolver).items():
            if new_schema is None:  # A variant's own schema has its final names.
                yield DraftText(tool.name, "rename_parameters", prefix + name, name)
            description = flatten_schema(child, resolver).get("description", "")
            yield DraftText(tool.name, "parameters", prefix + name, description)
            if depth < _MAX_PARAMETER_DEPTH:
                yield from list_parameter_texts(child, f"{prefix}{name}.", depth + 1)

    yield from list_parameter_texts(root, "", 1)


def list_edited_texts(variant: Variant) -> Iterator[DraftText]:
    """Yield the texts that `variant` sets."""
    if variant.system is not None:
        yield DraftText("", "system", "", variant.system)
    for tool, override in variant.tools.items():
        if override.name is not None:
            yield DraftText(tool, "name", "", override.name)
        if override.description is not None:
            yield DraftText(tool, "description", "", override.description)
        for path, text in override.parameters.items():
            yield DraftText(tool, "parameters", path, text)
        for path, text in override.rename_parameters.items():
            yield DraftText(tool, "rename_parameters", path, text)


def apply_edit(variant: Variant, edit: DraftText, tools: Mapping[str, Tool]) -> Variant:
    """Return `variant` with `edit`. The original text, or a blank name, removes the override.

    Names may collide while they are typed, so they are validated only when the variant is used.
    """
    if edit.field == "system":
        return Variant.parse_fields(dict(variant) | {"system": edit.text or None}, "the draft")
    shown_tools = {tool.name: tool for tool in variant.select_tools(tools.values())}
    if edit.tool not in shown_tools:
        raise InputError(format_unknown_name("tool", edit.tool, shown_tools))
    is_name = edit.field in ("name", "rename_parameters")
    text = edit.text.strip() if is_name else edit.text
    is_original = (is_name and not text) or edit._replace(text=text) in list_original_texts(
        shown_tools[edit.tool], variant
    )
    fields = dict(variant.tools.get(edit.tool) or ToolOverride())
    if edit.field in ("name", "description"):
        fields[edit.field] = None if is_original else text
    else:
        fields[edit.field] = fields[edit.field] | {edit.path: text}
        if is_original:
            del fields[edit.field][edit.path]
    overrides = variant.tools | {edit.tool: ToolOverride.parse_fields(fields, f"tool {edit.tool!r}")}
    if overrides[edit.tool] == ToolOverride():
        del overrides[edit.tool]
    return variant.model_copy(update={"tools": overrides})
