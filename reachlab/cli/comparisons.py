"""`--baseline REF`: compare the tools in the working tree with those at a git ref."""

from typing import Any

from reachlab.cli.context import TerminalContext
from reachlab.cli.saved_sources import list_saved_sources
from reachlab.commands.command import Command
from reachlab.commands.comparisons import COMPARE, ESTIMATE
from reachlab.commands.variants import parse_label_map_options
from reachlab.core.errors import InputError

_VARIANT_NAME = "working tree"


def _add_baseline_options(command: Command) -> Command:
    def handle_command(
        context: TerminalContext,
        baseline: str | None = None,
        baseline_tools: list[str] | None = None,
        **options: Any,
    ) -> object:
        """
        Args:
            baseline: Use the tools at this git ref as `base`, and the loaded tools as a variant.
            baseline_tools: A tool source at that ref, if the sources have changed since.
        """
        if baseline is None:
            if baseline_tools:
                raise InputError("--baseline-tools requires --baseline REF.")
            return command.execute(context, **options)
        from reachlab.cli.git_baseline import read_baseline_tools

        lab, current_tools = context.lab, context.lab.tools()
        if not current_tools:
            raise InputError("--baseline requires the current tools. Pass their source with --tools.")
        sources = baseline_tools or [*list_saved_sources(lab), *context.tool_sources]
        previous_tools = read_baseline_tools(baseline, sources)
        for tool in current_tools:
            lab.remove(tool.name)
        for tool in previous_tools:
            lab.tool(tool)
        label_map = parse_label_map_options(options.get("label_map", ()))
        variant = lab.wording(current_tools, _VARIANT_NAME, label_map=label_map)
        options["wording"] = [variant, *options.get("wording", ())]
        return command.execute(context, **options)

    return command.wrap(
        handle_command, {"baseline": "--baseline REF", "baseline_tools": "--baseline-tools SOURCE"}
    )


COMMANDS = [_add_baseline_options(COMPARE), _add_baseline_options(ESTIMATE)]
