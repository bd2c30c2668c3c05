"""Open a ticket for a call that needs approval."""

import os
from collections.abc import Callable
from typing import Any

from reachlab.core.jsonable import dump_json, to_json
from reachlab.gateway.call import CallError
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.call_log import CallLog
from reachlab.gateway.checks.admission import AdmissionChecker
from reachlab.store.database import Database
from reachlab.store.outbox import CHAT_AGENT, Outbox
from reachlab.store.tickets import Ticket, TicketStore

TICKET_LIFETIME_SECONDS = 24 * 3600
MAX_OPEN_TICKETS = 1000
"""The limit per agent."""


class TicketIssuer:
    """Opens tickets. Secret arguments are kept in memory, and never stored in the ticket."""

    def __init__(self, db: Database, admission: AdmissionChecker, call_log: CallLog) -> None:
        self.tickets = TicketStore(db)
        self.outbox = Outbox(db)
        self.secret_arguments: dict[str, Any] = {}
        """The unredacted arguments of this process's tickets that contain a secret, by ticket id."""
        self.on_opened: list[Callable[[Ticket], None]] = []
        self._admission = admission
        self._call_log = call_log

    def generate_ticket_id(self, context: CallContext) -> str:
        """Return the id of a new ticket, or raise `CallError` if the call may not open one."""
        call, result = context.call, context.result
        if context.is_unattended:
            raise CallError(
                "denied", "approval", f"{result.tool} needs approval, which a fallback cannot wait for."
            )
        if self.tickets.count_live(call.agent, context.timestamp) >= MAX_OPEN_TICKETS:
            raise CallError("limited", "tickets", f"{MAX_OPEN_TICKETS:,} calls of this agent await approval.")
        return f"t{os.urandom(5).hex()}"

    def open_ticket(self, context: CallContext) -> Ticket:
        """Save the ticket of a call that is logged as pending. Call this in the same transaction."""
        call, registered_tool, result = context.call, context.registered_tool, context.result
        ticket_id = result.ticket
        assert ticket_id
        ticket = Ticket(
            id=ticket_id,
            state="open",
            call=result.id or 0,
            agent=call.agent,
            tool=result.tool,
            version=registered_tool.tool.version,
            hash=registered_tool.hash,
            created_at=context.timestamp,
            expires_at=context.timestamp
            + (registered_tool.settings.approval_seconds or TICKET_LIFETIME_SECONDS),
            may_allow=registered_tool.settings.approval is None,
            run=call.run,
            step=call.step,
            variant=call.variant,
            conversation=call.conversation,
            model=call.model,
            request=call.request and self._call_log.redact_text(call.request, context.secrets),
            reasoning=call.reasoning and self._call_log.redact_text(call.reasoning, context.secrets),
            **self.build_argument_fields(ticket_id, context),
            defaults=self._admission.redact_arguments(
                context, *to_json(registered_tool.argument_defaults)[:2]
            )[0],
        )
        self.tickets.save_ticket(ticket)
        self.outbox.enqueue_delivery(ticket_id, CHAT_AGENT)
        return ticket

    def notify_listeners(self, ticket: Ticket) -> None:
        """Call the `on_opened` listeners with a ticket whose transaction has committed."""
        for listener in list(self.on_opened):
            listener(ticket)

    def build_argument_fields(self, ticket_id: str, context: CallContext) -> dict[str, Any]:
        """Return a ticket's `arguments` and `sealed`. Keep unredacted arguments in `secret_arguments`."""
        redacted, _ = self._admission.redact_arguments(
            context, context.arguments, dump_json(context.arguments)
        )
        if has_secret := redacted != context.arguments:
            self.secret_arguments[ticket_id] = context.arguments
        return {"arguments": redacted, "sealed": has_secret}
