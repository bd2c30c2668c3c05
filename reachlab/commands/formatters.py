"""Format tools and variants as text, HTML and JSON."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count

if TYPE_CHECKING:
    from reachlab.core.tool import Tool
    from reachlab.core.variant import Variant

Row = dict[str, Any]
NO_TOOLS_MESSAGE = "No tools yet. Add some with the `load` command."


@dataclass(frozen=True, repr=False)
class Listing:
    """A headline and a table. Iteration yields `items`, and `to_dict()` serializes them in full."""

    json_key: str
    headline: str
    rows: Sequence[Row] = ()
    items: Sequence[Any] = ()
    max_html_rows: int = 200

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def to_dict(self) -> dict[str, Any]:
        """Serialize the items, without the executor options, which may contain an API key."""
        records = [
            item.model_dump(mode="json", exclude={"executor"}, exclude_none=True) for item in self.items
        ]
        return {"summary": self.headline, self.json_key: records or list(self.rows)}

    def __repr__(self) -> str:
        lines = [self.headline]
        for row in self.rows:
            *heading, text = map(str, row.values())
            lines += ["  ".join(filter(None, heading)), textwrap.indent(text, "    ")]
        return escape_invisible("\n".join(filter(None, lines)))

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        rows = self.rows[: self.max_html_rows]
        return render_html(
            "commands/listing.html",
            headline=self.headline,
            rows=rows,
            omitted_count=len(self.rows) - len(rows),
        )


def build_tool_listing(tools: Sequence[Tool], variant: Variant, query: str = "") -> Listing:
    """List `tools` with `variant` applied, keeping those that contain every term of `query`."""
    search_terms = query.casefold().split()
    matches = []
    shown_tools = variant.select_tools(tools, include_app_only=True)
    for tool in shown_tools:
        variant_tool = variant.apply_to_tool(tool)
        text = " ".join(
            [tool.name, variant_tool.name, variant_tool.description, *variant_tool.parameters]
        ).casefold()
        if all(term in text for term in search_terms):
            matches.append((tool, variant_tool))
    headline = (
        f"{len(matches):,} of {format_count(len(shown_tools), 'tool')}"
        if search_terms
        else format_count(len(shown_tools), "tool")
    )
    if variant.tools or variant.describe_tool_set_change():
        headline += f", with variant {variant.name}"
    rows = [
        {
            "tool": tool.name if variant_tool.name == tool.name else f"{tool.name} → {variant_tool.name}",
            "parameters": _format_signature(variant_tool),
            "description": variant_tool.description,
        }
        for tool, variant_tool in matches
    ]
    # Keep the registered names, which the other commands accept.
    listed_tools = [
        variant_tool.model_copy(update={"name": tool.name}) if variant_tool is not tool else tool
        for tool, variant_tool in matches
    ]
    headline = f"{headline}." if tools else NO_TOOLS_MESSAGE
    return Listing("tools", headline, rows, listed_tools)


def build_tool_details(tool: Tool) -> Listing:
    """List the description, schema, examples, settings and executor of `tool`."""
    fields = {
        "description": tool.description,
        "input schema": json.dumps(tool.input_schema, indent=2, ensure_ascii=False),
        "examples": "\n".join(tool.examples),
        "settings": ", ".join(
            f"{name}={value!r}" for name, value in tool.settings.model_dump(exclude_defaults=True).items()
        ),
        "runs": "a Python function" if tool.function else (tool.executor or {}).get("kind", "nothing yet"),
    }
    rows = [{"part": field, "value": value} for field, value in fields.items() if value]
    return Listing("tools", f"{tool.name}, version {tool.version}.", rows, [tool])


def _format_signature(tool: Tool) -> str:
    required = tool.input_schema.get("required", ())
    return f"({', '.join(name if name in required else f'{name}?' for name in tool.parameters)})"
