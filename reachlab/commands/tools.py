"""Commands that register and list tools."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING, Any

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.formatters import Listing, build_tool_details, build_tool_listing
from reachlab.core.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    from reachlab.sources.tools.load_result import LoadResult


def _handle_load(context: CommandContext, source: list[Any], **options: Any) -> LoadResult:
    """Register the tools and variants of a spec file, a tool list, a Python module or a URL."""
    from reachlab.lab.module_tools import load_tool_source
    from reachlab.sources.tools.load_result import LoadResult

    load_results = [load_tool_source(context.lab, item, **options) for item in source]
    return LoadResult(chain(*load_results), [name for loaded in load_results for name in loaded.variants])


def _handle_tools(context: CommandContext, query: str, variant: str = "base") -> Listing:
    """List the registered tools.

    Args:
        query: List only the tools that contain all these terms.
        variant: Show the tools with this variant applied.
    """
    return build_tool_listing(context.lab.tools(), context.lab.variant(variant), query)


def show_tool(context: CommandContext, name: str) -> Listing:
    """Show one tool in full. To add one, use `load`.

    Args:
        name: The tool's name.
    """
    tools = {tool.name: tool for tool in context.lab.tools()}
    if name not in tools:
        raise InputError(format_unknown_name("tool", name, tools))
    return build_tool_details(tools[name])


LOAD = Command("load", {"source": "SOURCE...", "text": None}, _handle_load)
TOOLS = Command("tools", {"query": "[WORD...]"}, _handle_tools)
COMMANDS = [LOAD, TOOLS, Command("tool", {"name": "TOOL"}, show_tool)]
