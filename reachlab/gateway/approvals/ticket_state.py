"""The transitions of a live ticket: expiry, rejection, withdrawal, and consumption by its call."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from reachlab.core.jsonable import dump_json
from reachlab.core.redaction import SECRET_MARKER
from reachlab.core.result import Result
from reachlab.gateway.call import Call, CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.checks.json_limits import encode_arguments
from reachlab.gateway.execution.waiters import Waiter
from reachlab.gateway.pipeline import CallPipeline
from reachlab.gateway.policy.model import StandingApproval
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.tickets import Ticket

Decision = Callable[[Ticket], Ticket]


class TicketStateMachine:
    """Use it in the durable transaction that read the ticket."""

    def __init__(self, db: Database, pipeline: CallPipeline) -> None:
        self._calls = CallStore(db)
        self._pipeline = pipeline
        self._ticket_issuer = pipeline.ticket_issuer
        self._tickets = pipeline.ticket_issuer.tickets

    def advance_ticket(
        self, stored_ticket: Ticket, decide: Decision | None, edited_arguments: Any, waiter: Waiter
    ) -> CallContext | Result | None:
        """Apply `decide` to a live ticket.

        Return the context of a call to execute, a result for the caller, or `None` if the log has the result.
        """
        if stored_ticket.expires_at <= time.time():
            self._close_ticket(
                replace(stored_ticket, state="expired"),
                CallError("rejected", "expired", "The ticket expired."),
            )
            return None
        ticket = decide(stored_ticket) if decide else stored_ticket
        if ticket.state == "rejected":
            reason_text = f": {ticket.reason}" if ticket.reason else "."
            self._close_ticket(
                ticket, CallError("rejected", "rejected", f"A person rejected the call{reason_text}")
            )
        if ticket.state == "withdrawn":
            message = "The ticket was withdrawn, because its cell was executed again."
            self._close_ticket(ticket, CallError("rejected", "withdrawn", message))
        if ticket.state != "approved":
            return None
        registered_tool = self._pipeline.checker.find_tool(ticket.tool, ticket.version)
        context = None
        try:
            if registered_tool is None or registered_tool.executor is None:
                return self._defer_ticket(ticket, edited_arguments)
            if registered_tool.hash != ticket.hash:
                message = f"{ticket.tool} changed while the call waited, so it did not run. Call it again."
                self._close_ticket(replace(ticket, state="closed"), CallError("denied", "changed", message))
                return None
            if (
                ticket.sealed
                and ticket.id not in self._ticket_issuer.secret_arguments
                and edited_arguments is None
            ):
                return self._defer_ticket(ticket, edited_arguments)
            exact_arguments = self._ticket_issuer.secret_arguments.get(ticket.id, ticket.arguments)
            arguments = _apply_edit(ticket, edited_arguments, exact_arguments)
            context = CallContext(_build_call(ticket, arguments), waiter, registered_tool)
            self._consume_ticket(ticket, context, exact_arguments, edited_arguments is not None)
            return context
        except CallError as error:
            message = self._pipeline.call_log.redact_text(str(error), context.secrets if context else ())
            if edited_arguments is None and error.status != "limited":
                error.args = (message,)
                self._close_ticket(replace(ticket, state="closed"), error)
                return None
            # After an invalid edit or an exhausted rate limit, keep the ticket live for another attempt.
            result = _build_pending_result(ticket, message)
            if context and context.result.arguments is not None:
                result.arguments, result.version = context.result.arguments, context.result.version
            if decide:  # Otherwise the approved call will run later, so its caller must not retry.
                result.status = error.status
            result.field, result.retry_after = error.field, error.retry_after
            result.note = f"Nothing ran, and ticket {ticket.id} is still {stored_ticket.state}."
            return result

    def _consume_ticket(
        self, ticket: Ticket, context: CallContext, exact_arguments: Any, has_new_edit: bool
    ) -> None:
        """Repeat every check, close the ticket, and log the call's start."""
        pipeline, is_edited = self._pipeline, has_new_edit or ticket.is_edited
        approval_ms = (time.time() - ticket.created_at) * 1000
        context.resume_logged_call(ticket.call, ticket.id, approval_ms, has_checked_markers=not is_edited)
        pipeline.policy.refresh_snapshot()
        pipeline.admit_call(context)
        if not is_edited and context.arguments != exact_arguments:
            raise CallError(
                "denied",
                "changed",
                "An argument resolves to a different value than the ticket shows. Call again.",
            )
        limits = pipeline.rate_limiter.find_limits(ticket.agent, context.registered_tool)
        pipeline.rate_limiter.consume_limits(limits)
        if context.arguments != exact_arguments:
            ticket = replace(
                ticket,
                asked=ticket.requested_arguments,
                **self._ticket_issuer.build_argument_fields(ticket.id, context),
            )
        if ticket.always:
            standing_approval = StandingApproval(
                tool=ticket.tool, agent=ticket.agent, hash=ticket.hash, by=ticket.decided_by
            )
            pipeline.policy.add_clauses([standing_approval])
        self._tickets.save_ticket(replace(ticket, state="closed"))
        pipeline.start_call(context)

    def _defer_ticket(self, ticket: Ticket, edited_arguments: Any) -> Result:
        """Store an approval whose call cannot run in this process."""
        if edited_arguments is not None:
            arguments = encode_arguments(edited_arguments)[0]
            # Only the tool's schema identifies secret arguments, and it is not loaded here.
            if ticket.sealed or self._pipeline.redact_arguments(ticket.tool, arguments) != arguments:
                raise CallError(
                    "invalid",
                    "secret",
                    "Arguments with a secret can be edited only where the tool is loaded.",
                )
            if arguments != ticket.arguments:
                ticket = replace(ticket, asked=ticket.requested_arguments, arguments=arguments)
        if ticket != self._tickets.get_ticket(ticket.id):
            self._tickets.save_ticket(ticket)
        message = f"Approved. The call will run once {ticket.tool} is loaded, in any process on this lab."
        if ticket.sealed:
            message = (
                "Approved, but the arguments contain a secret, which was not stored. The call will run in "
                "the process that made it. If that has exited, approve again where the tool is loaded, "
                "and pass the complete arguments."
            )
        return _build_pending_result(ticket, message)

    def _close_ticket(self, ticket: Ticket, error: CallError) -> None:
        self._tickets.save_ticket(ticket)
        waited_ms = (min(time.time(), ticket.expires_at) - ticket.created_at) * 1000
        row = {
            "status": error.status,
            "cause": error.cause,
            "field": error.field,
            "error": str(error),
        }
        self._calls.save_call(ticket.call, row | {"approval_ms": waited_ms})


def _build_pending_result(ticket: Ticket, message: str) -> Result:
    return Result("pending", ticket.tool, ticket.arguments, error=message, ticket=ticket.id, id=ticket.call)


def _build_call(ticket: Ticket, arguments: Any) -> Call:
    fields = {
        name: getattr(ticket, name) for name in ("version", "conversation", "model", "run", "step", "variant")
    }
    return Call(ticket.tool, arguments, ticket.agent, by_model=True, **fields)


def _apply_edit(ticket: Ticket, edited_arguments: Any, exact_arguments: Any) -> Any:
    """Return the arguments to call the tool with. `edited_arguments` is `None` if there is no edit."""
    if edited_arguments is None:
        return exact_arguments
    arguments = _restore_secrets(encode_arguments(edited_arguments)[0], ticket.arguments, exact_arguments)
    if ticket.sealed and SECRET_MARKER in dump_json(arguments):
        raise CallError("invalid", "secret", f"Replace {SECRET_MARKER} with the actual value.")
    return arguments


def _restore_secrets(edited: Any, redacted: Any, exact: Any) -> Any:
    """Return `edited`, with the value from `exact` wherever it still equals `redacted`."""
    if dump_json(edited) == dump_json(redacted):
        return exact
    if isinstance(edited, dict) and isinstance(redacted, dict):
        return {
            key: _restore_secrets(value, redacted[key], exact[key])
            if key in redacted and key in exact
            else value
            for key, value in edited.items()
        }
    return edited
