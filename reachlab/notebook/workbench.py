"""`%reach workbench`: explore the failing cases, edit the tools, and confirm the edit."""

from typing import Any

from IPython.core.getipython import get_ipython

from reachlab.commands.command import Command, CommandContext
from reachlab.notebook.live_output import is_interactive


def _handle_workbench(context: CommandContext, **options: Any) -> object:
    """Edit descriptions, names, parameters and the system prompt beside the failing cases."""
    from reachlab.core.background_loop import run_blocking

    options.setdefault("progress", not is_interactive())
    workbench = context.lab.workbench(**options)
    if not is_interactive():
        run_blocking(workbench.explore_variant(workbench.prepare_draft()))
        return workbench
    from reachlab.notebook.widgets.workbench import WorkbenchView

    view = WorkbenchView(workbench, context.lab.export)
    shell: Any = get_ipython()
    shell.events.register("post_run_cell", view.check_tools)
    return None


COMMANDS = [Command("workbench", {"cases": "CASES"}, _handle_workbench)]
