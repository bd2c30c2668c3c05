"""`reachlab run`, `resume` and `reply`: print each step when it completes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reachlab.cli.context import TerminalContext
from reachlab.commands.command import Command
from reachlab.commands.runs import RUN_COMMANDS

if TYPE_CHECKING:
    from reachlab.agent.run import Run


class _StepPrinter:
    """Prints each step when it completes. As the command's result, its `repr` is the run's outcome."""

    def __init__(self, global_options: str) -> None:
        self._global_options = global_options
        self._printed_step_count: int | None = None

    def __call__(self, run: Run) -> None:
        from reachlab.agent.trace_report import format_heading, format_step

        self._run = run
        if self._printed_step_count is None:
            print(format_heading(run), flush=True)
            self._printed_step_count = 0
        for step in run.steps[self._printed_step_count :]:
            if run.status == "running" and any(action.observation is None for action in step.actions):
                break
            print(format_step(run, step), flush=True)
            self._printed_step_count += 1

    def to_dict(self) -> dict[str, Any]:
        return self._run.to_dict()

    def __repr__(self) -> str:
        from reachlab.agent.trace_report import format_footer

        run, global_options = self._run, self._global_options
        hints = [run.error or "approve or reject, and then resume the run."]
        for ticket in run.tickets:
            hints += [
                f"reachlab approve {ticket}{global_options}",
                f"reachlab reject {ticket} WHY{global_options}",
            ]
        if run.status in ("waiting", "provider_error"):
            hints.append(f"reachlab resume {run.id}{global_options}")
        return format_footer(run, hints)


def _add_step_output(command: Command) -> Command:
    def handle_command(context: TerminalContext, **options: Any) -> object:
        printer = _StepPrinter(context.format_global_options())
        status = command.execute(context, show=printer, **options).status
        if status not in ("answered", "waiting"):
            context.failure_message = f"The run's status is {status}."
        return printer

    return command.wrap(handle_command)


COMMANDS = [_add_step_output(command) for command in RUN_COMMANDS]
