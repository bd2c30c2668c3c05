"""Commands that call a tool, and that approve or reject tickets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reachlab.commands.command import Command, CommandContext
from reachlab.commands.tool_arguments import add_tool_arguments, parse_tool_arguments
from reachlab.core.errors import InputError

if TYPE_CHECKING:
    from reachlab.core.result import Result


def _check_status(context: CommandContext, result: Result, *expected_statuses: str) -> Result:
    result = result.allow_redacted()
    if result.status not in expected_statuses:
        context.failure_message = f"The call's status is {result.status}."
    return result


def _handle_call(context: CommandContext, **options: Any) -> Result:
    """Call a tool through the gateway."""
    return _check_status(context, context.lab.call(emit=context.on_chunk, **options), "ok", "pending")


def _handle_why(context: CommandContext, **options: Any) -> object:
    """Explain why a call would be allowed or denied. It is not executed."""
    if not context.lab.tools():  # A server may have loaded them, so "denied" could be wrong.
        raise InputError(
            "no tools or spec agents are loaded in this process. Add them with the `load` command."
        )
    return context.lab.why(**options)


def _handle_approvals(context: CommandContext, ticket: Any = None) -> object:
    """List the calls that wait for approval.

    Args:
        ticket: Show this ticket, in any state.
    """
    return context.lab.ticket(ticket) if ticket is not None else context.lab.approvals()


def _handle_outcome(context: CommandContext, **options: Any) -> Result:
    return _check_status(context, context.lab.outcome(**options), "ok", "pending")


def _handle_approve(context: CommandContext, ticket: Any, arguments: list[str], **options: Any) -> Result:
    """Approve a pending call, and execute it if its tool is loaded.

    Args:
        arguments: NAME=VALUE pairs that change the call's arguments, or one JSON object that replaces them.
            A %%reach cell may contain the object.
    """
    ticket = context.lab.ticket(ticket)
    edited_arguments = parse_tool_arguments(context, ticket.tool, arguments, ticket.arguments)
    return _check_status(context, context.lab.approve(ticket, edited_arguments, **options), "ok", "pending")


def _handle_reject(context: CommandContext, reason: str, **options: Any) -> Result:
    result = context.lab.reject(reason=reason or context.cell_text, **options)
    return _check_status(context, result, "rejected")


APPROVALS = Command("approvals", {"ticket": "[TICKET]"}, _handle_approvals)
COMMANDS = [
    add_tool_arguments(Command("call", {"emit": None}, _handle_call)),
    add_tool_arguments(Command("why", handler=_handle_why)),
    Command("health"),
    APPROVALS,
    Command(
        "approve", {"ticket": "TICKET", "arguments": "[NAME=VALUE...]"}, _handle_approve, accepts_cell=True
    ),
    Command("reject", {"ticket": "TICKET", "reason": "[REASON...]"}, _handle_reject, accepts_cell=True),
    Command("outcome", {"ticket": "TICKET"}, _handle_outcome),
]
