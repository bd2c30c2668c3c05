"""`%reach trace`: display a stored run with its label controls."""

from typing import Any

from reachlab.commands.command import CommandContext
from reachlab.commands.runs import TRACE
from reachlab.notebook.trace import display_run


def _handle_trace(context: CommandContext, **options: Any) -> object:
    run = context.lab.trace(**options)
    if run.has_ended:
        display_run(context.lab, run)
    return run


COMMANDS = [TRACE.wrap(_handle_trace)]
