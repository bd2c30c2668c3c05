"""Summarize a variant, and list its parts as table rows."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from reachlab.commands.formatters import Row
from reachlab.display.text import format_count

if TYPE_CHECKING:
    from reachlab.core.variant import Variant


def summarize_variant(variant: Variant) -> str:
    """Return a short phrase that says what `variant` changes."""
    schema_count = sum(override.changes_schema for override in variant.tools.values())
    reworded_count = len(variant.tools) - schema_count
    reworded = [format_count(reworded_count, "tool")] * bool(reworded_count)
    reworded += ["the system prompt"] * (variant.system is not None)
    reworded += ["the server instructions"] * (variant.instructions is not None)
    clauses = [
        reworded and f"rewords {' and '.join(reworded)}",
        schema_count and f"changes the schema of {format_count(schema_count, 'tool')}",
        variant.describe_tool_set_change(),
        variant.label_map and f"maps {format_count(len(variant.label_map), 'label')}",
        variant.tool_order and "reorders the tools",
    ]
    return "; ".join(str(clause) for clause in clauses if clause) or "is the tools as registered"


def iter_variant_rows(variant: Variant) -> Iterator[Row]:
    """Yield a row for each part of `variant`."""
    for tool, part, text in _iter_parts(variant):
        if text is not None:
            yield {"tool": tool, "part": part, "text": text}


def _iter_parts(variant: Variant) -> Iterator[tuple[str, str, str | None]]:
    from reachlab.experiments.reports.variant_changes import format_definition, format_label_entry

    yield "", "system prompt", variant.system
    if isinstance(variant.instructions, dict):
        yield from (("", f"instructions of {name}", text) for name, text in variant.instructions.items())
    else:
        yield "", "server instructions", variant.instructions
    for name, override in variant.tools.items():
        yield name, "name", override.name
        yield name, "title", override.title
        yield name, "description", override.description
        for part, value in (("input schema", override.input_schema), ("strict", override.strict)):
            yield name, part, None if value is None else json.dumps(value, ensure_ascii=False)
        yield from ((name, f"parameter {path}", text) for path, text in override.parameters.items())
        for path, new_name in override.rename_parameters.items():
            yield name, f"name of parameter {path}", new_name
        yield name, "examples", None if override.examples is None else "\n".join(override.examples)
    yield from ((name, "removed", "(not shown to the model)") for name in variant.remove_tools)
    yield from ((tool.name, "added", format_definition(tool)) for tool in variant.add_tools)
    yield from ((label, "label", format_label_entry(variant, label)) for label in variant.label_map)
    yield "", "tool order", ", ".join(variant.tool_order) or None
