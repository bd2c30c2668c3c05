"""`%reach telemetry`. The command line runs one process per command, so it reads REACHLAB_TELEMETRY."""

from typing import Literal

from reachlab.commands.command import Command, CommandContext


def _handle_telemetry(context: CommandContext, mode: Literal["off", "on", "payloads"]) -> str:
    """
    Args:
        mode: `off`, `on`, or `payloads`, which also records arguments and results.
    """
    context.lab.telemetry(mode != "off", payloads=mode == "payloads")
    if mode == "off":
        return "Spans are off."
    return f"Spans are on, {'with' if mode == 'payloads' else 'without'} payloads."


COMMANDS = [Command("telemetry", {"mode": "MODE"}, _handle_telemetry)]
