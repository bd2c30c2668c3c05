"""List what a variant changes, for reports and diffs."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reachlab.core.argument_mapping import build_argument_mapping
from reachlab.core.tool import Tool, join_instructions
from reachlab.core.variant import BASE, Variant


class DefinitionChange(NamedTuple):
    """One part of the model's input, before and after a variant is applied."""

    tool: str
    part: str
    before: str
    after: str

    @property
    def label(self) -> str:
        """The tool's name, followed by the part unless that is its description."""
        return self.tool if self.part == "description" else f"{self.tool} ({self.part})".lstrip()


def list_changes(variant: Variant, tools: Mapping[str, Tool]) -> Iterator[DefinitionChange]:
    """Yield each difference between `tools` and the model's input under `variant`, and each mapped label."""
    if variant.system is not None:
        yield DefinitionChange("", "system prompt", "", variant.system)
    instructions = join_instructions(map(variant.apply_instructions, variant.select_tools(tools.values())))
    if instructions != (registered_instructions := join_instructions(BASE.select_tools(tools.values()))):
        yield DefinitionChange("", "server instructions", registered_instructions, instructions)
    added_names = {tool.name for tool in variant.add_tools}
    for name in variant.tools:
        if name in tools and name not in added_names:
            yield from _list_override_changes(variant, tools[name])
    for name in variant.remove_tools:
        if name in tools:
            yield DefinitionChange(name, "removed", format_definition(tools[name]), "")
    for tool in variant.add_tools:
        yield DefinitionChange(tool.name, "added", "", format_definition(variant.apply_to_tool(tool)))
    for label in variant.label_map:
        yield DefinitionChange(label, "label", label, format_label_entry(variant, label))
    if variant.tool_order:
        order = dict.fromkeys(
            tool.name for tool in variant.select_tools(tools.values(), include_app_only=True)
        )
        yield DefinitionChange("", "tool order", ", ".join(tools), ", ".join(order))


def format_definition(tool: Tool) -> str:
    """Return the description and the input schema of `tool` as one text."""
    return f"{tool.description} {json.dumps(tool.input_schema, ensure_ascii=False)}".lstrip()


def format_label_entry(variant: Variant, label: str) -> str:
    """Return the replacement of `label`, such as `set_star(starred=true), with repo as repository`."""
    entry = variant.get_label_entry(label)
    arguments = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in entry.arguments.items()]
    renames = [f"{path} as {name}" for path, name in entry.rename_parameters.items()]
    call = f"{entry.tool}({', '.join(arguments)})" if arguments else entry.tool
    return f"{call}, with {', '.join(renames)}" if renames else call


def _list_override_changes(variant: Variant, tool: Tool) -> Iterator[DefinitionChange]:
    override = variant.tools[tool.name]
    before, after = _get_parts(tool), _get_parts(variant.apply_to_tool(tool))
    if override.input_schema is None:
        del before["input schema"]
        for path, text in override.parameters.items():
            schema = tool.parameters.get(path)
            before[f"parameter {path}"] = schema.get("description", "") if isinstance(schema, dict) else ""
            after[f"parameter {path}"] = text
    for part, text in before.items():
        if text != after[part]:
            yield DefinitionChange(tool.name, part, text, after[part])
    if override.changes_schema:
        for path, new_name in build_argument_mapping(variant, tool, tool).renames.items():
            yield DefinitionChange(tool.name, f"name of parameter {path}", path.rpartition(".")[2], new_name)


def _get_parts(tool: Tool) -> dict[str, str]:
    return {
        "name": tool.name,
        "title": tool.title or "",
        "description": tool.description,
        "input schema": json.dumps(tool.input_schema, ensure_ascii=False),
        "examples": "\n".join(tool.examples),
        "strict": "" if tool.strict is None else json.dumps(tool.strict),
    }
