"""Commands that change agents, grants, bans and rate limits. Each returns the resulting permissions."""

from typing import Any

from reachlab.commands.command import Command, CommandContext


def _add_permissions_output(command: Command) -> Command:
    def handle_command(context: CommandContext, **options: Any) -> object:
        command.execute(context, **options)
        return context.lab.permissions()

    return command.wrap(handle_command)


def _handle_limit(context: CommandContext, rate: str, **options: Any) -> None:
    context.lab.limit(None if rate.lower() == "none" else rate, **options)


_UPDATE_COMMANDS = [
    Command("agent", {"name": "AGENT"}),
    Command("grant", {"tools": "TOOL...", "rules": "--rule RULE"}),
    Command("revoke", {"tools": "TOOL..."}),
    Command("ban", {"tools": "TOOL..."}),
    Command("unban", {"tools": "TOOL..."}),
    Command("limit", {"rate": "RATE"}, _handle_limit),
]
COMMANDS = [
    Command("permissions", help="List the agents, grants, bans, standing approvals and rate limits."),
    *map(_add_permissions_output, _UPDATE_COMMANDS),
]
