"""Commands that query the call log, prune it and run load tests."""

from typing import Any, Literal

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.reports import add_report_options
from reachlab.commands.tool_arguments import parse_tool_arguments

DEFAULT_ROW_LIMIT, _PLOT_ROW_LIMIT = 20, 100_000


def _handle_calls(context: CommandContext, all: bool = False, **filters: Any) -> object:
    """List the logged calls.

    Args:
        all: List all rows, not only the newest.
    """
    from reachlab.analysis.views import build_calls_report

    lab, limited_filters = context.lab, _apply_row_limit(context, all, filters, DEFAULT_ROW_LIMIT)
    # The default row limit is too small for a timeline, so the plot has its own limit.
    plot_filters = _apply_row_limit(context, all, filters, _PLOT_ROW_LIMIT)
    return build_calls_report(
        lab.calls(**limited_filters), lambda: lab.plot("timeline", **plot_filters), limited_filters["last"]
    )


def _handle_runs(context: CommandContext, all: bool = False, **filters: Any) -> object:
    """List the stored runs.

    Args:
        all: List all rows, not only the newest.
    """
    from reachlab.analysis.views import build_runs_report

    limited_filters = _apply_row_limit(context, all, filters, DEFAULT_ROW_LIMIT)
    return build_runs_report(context.lab.runs(**limited_filters), limited_filters["last"])


def _apply_row_limit(context: CommandContext, lists_all: bool, filters: dict[str, Any], limit: int) -> Any:
    """Return `filters` with `last=limit`, unless the user passed `--last` or needs all rows."""
    return {"last": None if lists_all or context.needs_all_rows else limit} | filters


def _handle_latency(
    context: CommandContext,
    by: list[Literal["tool", "version", "agent", "variant", "model"]],
    **filters: Any,
) -> object:
    from reachlab.analysis.views import build_latency_report

    return build_latency_report(context.lab.latency(by, **filters), lambda: context.lab.plot(**filters))


def _handle_load_test(context: CommandContext, tool: str, arguments: list[str], **options: Any) -> object:
    """
    Args:
        arguments: NAME=VALUE pairs, one JSON object, or a notebook variable with a list of objects.
    """
    variable = context.variables.get(arguments[0]) if len(arguments) == 1 else None
    return context.lab.load_test(
        tool,
        variable if isinstance(variable, list) else parse_tool_arguments(context, tool, arguments),
        **options,
    )


_REPORT_COMMANDS = [
    Command("calls", handler=_handle_calls),
    Command("runs", handler=_handle_runs),
    Command("latency", handler=_handle_latency),
    Command("waterfall", {"run": "[RUN]"}),
    Command("advise"),
    Command("diagnose"),
    Command(
        "load-test",
        {"tool": "TOOL", "arguments": "[NAME=VALUE...]", "versions": "--version VERSION"},
        _handle_load_test,
        accepts_cell=True,
    ),
]
COMMANDS = [*map(add_report_options, _REPORT_COMMANDS), Command("prune", {"before": "TIME"})]
