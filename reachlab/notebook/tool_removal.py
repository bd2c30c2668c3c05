"""`%reach remove`. The command line reloads its tools for each command, so it has `forget` and `ban`."""

from reachlab.commands.command import Command, CommandContext


def _handle_remove(context: CommandContext, name: str, version: str | None) -> str:
    """Remove a tool, or one version of it. For a variant, use `remove-variant`."""
    context.lab.remove(name, version)
    return f"Removed {name}{f', version {version}' if version else ''}."


COMMANDS = [Command("remove", {"name": "TOOL"}, _handle_remove)]
