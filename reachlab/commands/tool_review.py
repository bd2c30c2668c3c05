"""Commands that lint, search and export tools."""

from typing import Any, Literal

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.formatters import NO_TOOLS_MESSAGE, Listing
from reachlab.display.text import format_count


def _handle_lint(context: CommandContext, fail: bool = False, **options: Any) -> object:
    """
    Args:
        fail: Fail if there is any finding, for CI.
    """
    report = context.lab.lint(**options)
    if fail and (len(report) or not context.lab.tools()):
        context.failure_message = (
            f"Lint has {format_count(len(report), 'finding')}." if len(report) else "Nothing was linted."
        )
    return report


def _handle_search(context: CommandContext, variant: str, **options: Any) -> Listing:
    applied_variant = context.lab.variant(variant)
    tools = context.lab.search(variant=applied_variant, **options)
    rows = [
        {"tool": tool.name, "description": applied_variant.apply_to_tool(tool).description} for tool in tools
    ]
    return Listing("tools", "The nearest tools, best first." if tools else NO_TOOLS_MESSAGE, rows, tools)


def _handle_export(
    context: CommandContext,
    path: str | None,
    format: Literal["spec", "mcp", "openai", "responses", "anthropic", "patch"] | None,
    **options: Any,
) -> object:
    """
    Args:
        path: The output file. Without it, the text is shown.
    """
    return context.lab.export(path=path, format=format, **options)


EXPORT = Command("export", {"variant": "VARIANT", "path": "[FILE]"}, _handle_export)
COMMANDS = [
    Command("lint", handler=_handle_lint),
    Command("search", {"query": "WORD...", "k": "-k --top-k K"}, _handle_search),
    EXPORT,
]
