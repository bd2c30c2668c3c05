"""Commands that start, continue and display a run."""

from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.core.errors import InputError


def _read_request(context: CommandContext, line: str) -> str:
    if line and context.cell_text:
        raise InputError(
            f"specify the request on the line or in the cell, not in both. The line has {line!r}."
        )
    return line or context.cell_text


def _handle_run(context: CommandContext, query: str, **options: Any) -> object:
    return context.lab.run(_read_request(context, query), **options)


def _handle_reply(context: CommandContext, run: Any, query: str, **options: Any) -> object:
    """Send a follow-up request in a run's conversation.

    Args:
        query: The user's request.
    """
    return context.lab.trace(run).reply(_read_request(context, query), **options)


RUN_COMMANDS = [
    Command("run", {"query": "[REQUEST...]", "show": None}, _handle_run, accepts_cell=True),
    Command("resume", {"run": "RUN", "show": None}),
    Command(
        "reply",
        {"run": "RUN", "query": "[REQUEST...]", "show": None, "max_steps": None},
        _handle_reply,
        method_name="resume",  # `Run.reply` has the same `model` and `show`.
        accepts_cell=True,
    ),
]
TRACE = Command("trace", {"run": "[RUN]"})
COMMANDS = [*RUN_COMMANDS, TRACE]
