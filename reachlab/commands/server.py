"""Commands that serve a lab in the background, and that manage its tokens."""

from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.core.errors import InputError

SERVE_SYNTAX = {"allow_hosts": "--allow-host NAME", "approval_wait": "--approval-wait SECONDS"}


def _handle_serve(context: CommandContext, spec: Any, stop: bool = False, **options: Any) -> object:
    """Serve the lab's tools over MCP and REST, in the background.

    Args:
        stop: Stop the server.
    """
    if not stop:
        return context.lab.serve(spec, **options)
    if context.lab.server is None:
        raise InputError("--stop: this lab has not started a server.")
    context.lab.server.stop()
    return context.lab.server


def _handle_token(context: CommandContext, agent: str, revoke: bool = False) -> object:
    """Issue or revoke an agent's server token. A new token is shown once, and replaces the previous one.

    Args:
        revoke: Revoke the agent's token instead.
    """
    if not revoke:
        return context.lab.token(agent)
    context.lab.revoke_token(agent)
    return context.lab.tokens()


COMMANDS = [
    Command("serve", {"spec": "[SPEC]", **SERVE_SYNTAX}, _handle_serve),
    Command("token", {"agent": "AGENT"}, _handle_token),
    Command("tokens", help="List the agents that have a token."),
]
