"""Commands that label real traffic, analyze the labels and show the dashboard."""

from typing import Any, Literal

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.logs import DEFAULT_ROW_LIMIT
from reachlab.commands.reports import add_report_options
from reachlab.core.errors import InputError

_Groupings = list[Literal["variant", "model", "agent", "week"]]


def _handle_mark(
    context: CommandContext,
    call: Any,
    verdict: Literal["right", "wrong", "clear"] | None,
    should_be: str | None,
) -> object:
    """
    Args:
        should_be: The expected tool, several joined by `;`, or `none` if no call was expected.
    """
    return context.lab.mark(call, verdict, should_be)


def _handle_picks(context: CommandContext, last: int = DEFAULT_ROW_LIMIT, **filters: Any) -> object:
    """List the logged tool selections and their labels."""
    return context.lab.picks(last, **filters)


def _handle_accuracy(context: CommandContext, by: _Groupings, **filters: Any) -> object:
    """Show the accuracy of the labelled tool selections."""
    return context.lab.accuracy(by, **filters)


def _handle_confusion(context: CommandContext, by: _Groupings, **filters: Any) -> object:
    """Show the confusion matrix of the labelled tool selections."""
    return context.lab.confusion(by, **filters)


def _handle_marked_cases(
    context: CommandContext, path: str | None = None, unfinished: str | None = None, **filters: Any
) -> object:
    """Convert labelled and rejected calls to test cases.

    Args:
        path: The output file: .csv, .jsonl, .json or .yaml.
        unfinished: Write the cases that still need a label to this file.
    """
    from reachlab.sources.cases.writer import write_cases

    cases = context.lab.marked_cases(**filters)
    if unfinished:
        context.lab.export_frame(cases.unfinished, unfinished)
    if path:
        if not cases:
            raise InputError(f"{path} was not written. {cases!r}")
        write_cases(cases, path)
    return cases


def _handle_import_log(context: CommandContext, sources: list[Any], **options: Any) -> object:
    return context.lab.import_log(*sources, **options)


REVIEW = Command("review", help="Review the tool selections that need a label.")
DASHBOARD = Command("dashboard", {"previous": None})
COMMANDS = [
    Command("mark", {"call": "PICK", "verdict": "[VERDICT]", "should_be": "--should-be TOOL"}, _handle_mark),
    Command("picks", handler=_handle_picks),
    add_report_options(Command("accuracy", handler=_handle_accuracy)),
    add_report_options(Command("confusion", handler=_handle_confusion)),
    Command("marked-cases", {"path": "[FILE]", "unfinished": "--unfinished FILE"}, _handle_marked_cases),
    Command("import-log", {"sources": "LOG..."}, _handle_import_log),
    REVIEW,
    DASHBOARD,
]
