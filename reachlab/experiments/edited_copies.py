"""Convert an edited copy of the tools to the variant that sends exactly that copy."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.json_schema import is_same_schema
from reachlab.core.tool import Tool, join_instructions
from reachlab.core.tool_override import ToolOverride
from reachlab.core.variant import Variant
from reachlab.sources.tools.schemas import find_compile_error

_EXPORT_FIELDS = ("output_schema", "annotations")
_EXECUTION_FIELDS = ("executor", "settings", "version")


def build_edited_variant(
    name: str, edited_tools: Iterable[Tool], registered: Mapping[str, Tool], label_map: Any = None
) -> Variant:
    """Convert `edited_tools` to a variant. If `registered` is empty, it overrides per-case tools."""
    tools = {tool.name: tool for tool in edited_tools}
    # Unless a tool is app-only on both sides, it is absent from the side on which it is.
    hidden_names = {name for name, tool in registered.items() if tool.app_only}
    hidden_names &= {name for name, tool in tools.items() if tool.app_only}
    tools, registered = (
        {name: tool for name, tool in side.items() if not tool.app_only or name in hidden_names}
        for side in (tools, registered)
    )
    pairs = [(original, tools[original.name]) for original in registered.values() if original.name in tools]
    added = [tool for tool in tools.values() if registered and tool.name not in registered]
    overrides = {
        tool.name: override
        for tool in tools.values()
        if (override := _build_override(tool, registered.get(tool.name), f"{name}: tool {tool.name!r}"))
        and (tool.name in registered or not registered)
    }
    default_order = [tool.name for _, tool in pairs] + [tool.name for tool in added]
    fields = {
        "name": name,
        "tools": overrides,
        "instructions": _get_changed_instructions(tools.values(), [original for original, _ in pairs]),
        "add_tools": added,
        "remove_tools": [tool_name for tool_name in registered if tool_name not in tools],
        "label_map": {} if label_map is None else label_map,
        "tool_order": list(tools) if registered and list(tools) != default_order else (),
        "export_fields": {
            tool.name: values
            for original, tool in pairs
            if (values := _get_changed_fields(original, tool, _EXPORT_FIELDS))
        },
        # A copy that omits one of these, such as a tool list, does not change it.
        "ignored_fields": {
            tool.name: field_names
            for original, tool in pairs
            if (field_names := _list_explicit_fields(tool, _get_changed_fields(original, tool)))
        },
    }
    return Variant.parse_fields(fields, f"variant {name!r}")


def _get_changed_instructions(tools: Collection[Tool], originals: Collection[Tool]) -> str | None:
    """A copy with no instructions changes none, unless it comes from a running server."""
    instructions = join_instructions(tools)
    is_explicit = instructions or any(tool.mcp_server and (tool.executor or tool.function) for tool in tools)
    return instructions if is_explicit and instructions != join_instructions(originals) else None


def _build_override(tool: Tool, original: Tool | None, location: str) -> ToolOverride | None:
    fields: dict[str, Any] = {}
    if original is None or original.description != tool.description:
        fields["description"] = tool.description
    if original is None or not is_same_schema(original.input_schema, tool.input_schema):
        fields["input_schema"] = tool.input_schema
        error = find_compile_error(tool.input_schema)
        if error and not (original and find_compile_error(original.input_schema) == error):
            raise InputError(f"{location}: its schema is not JSON Schema: {error}.")
    if tool.title is not None and (original is None or original.title != tool.title):
        fields["title"] = tool.title
    elif original and original.model_copy(update=fields).model_description != tool.model_description:
        # The model must not receive the registered title in place of a description that the copy lacks.
        fields["title"] = tool.model_description
    if original and original.examples != tool.examples:
        fields["examples"] = tool.examples
    if tool.strict is not None and (original is None or original.strict != tool.strict):
        fields["strict"] = tool.strict
    return ToolOverride.parse_fields(fields, location) if fields else None


def _get_changed_fields(
    original: Tool, tool: Tool, field_names: Iterable[str] = _EXECUTION_FIELDS
) -> dict[str, Any]:
    return {key: getattr(tool, key) for key in field_names if getattr(tool, key) != getattr(original, key)}


def _list_explicit_fields(tool: Tool, field_names: Iterable[str]) -> list[str]:
    return list(tool.model_dump(include=set(field_names), exclude_defaults=True))
