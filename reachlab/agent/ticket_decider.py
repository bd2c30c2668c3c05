"""Approve or reject a ticket, and continue the run that is waiting for it."""

import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from reachlab.core.background_loop import is_on_background_loop
from reachlab.core.errors import InputError
from reachlab.core.result import Result
from reachlab.gateway.approvals.service import ApprovalService
from reachlab.gateway.execution.waiters import LOOP_WAITER, THREAD_WAITER, run_coroutine_inline
from reachlab.store.tickets import Ticket

if TYPE_CHECKING:
    from reachlab.agent.run import Run
    from reachlab.agent.runner import Runner

TicketReference = str | Ticket | Result
_Decision = Callable[..., Coroutine[Any, Any, Result]]


@dataclass(frozen=True)
class TicketDecider:
    """Implements `lab.approve` and `lab.reject`."""

    approvals: ApprovalService
    get_runner: Callable[[], Runner]
    """Called only for a ticket that belongs to a run, since the runner is slow to import."""

    def decide_ticket(self, decision: _Decision, ticket: TicketReference, *arguments: Any) -> Result:
        """Run `decision(ticket_id, *arguments, waiter)`, then the run that is waiting in this process."""
        ticket_id = get_ticket_id(ticket)
        run = self._find_waiting_run(ticket_id)
        result = run_coroutine_inline(decision(ticket_id, *arguments, THREAD_WAITER))
        if run and not is_on_background_loop():
            self.get_runner().execute_run(run, False, retry_failed=False)
        return (result if run else self._add_resume_hint(result)).require_value()

    async def adecide_ticket(self, decision: _Decision, ticket: TicketReference, *arguments: Any) -> Result:
        """Async version of `decide_ticket`."""
        ticket_id = get_ticket_id(ticket)
        run = self._find_waiting_run(ticket_id)
        result = await decision(ticket_id, *arguments, LOOP_WAITER)
        if run:
            await self.get_runner().aexecute_run(run, False, retry_failed=False)
        return (result if run else self._add_resume_hint(result)).require_value()

    def _find_waiting_run(self, ticket_id: str) -> Run | None:
        run_id = self.approvals.get_ticket(ticket_id).run
        return None if run_id is None else self.get_runner().find_waiting_run(run_id)

    def _add_resume_hint(self, result: Result) -> Result:
        run_id = result.ticket and self.approvals.get_ticket(result.ticket).run
        row = self.get_runner().store.get_run(run_id) if run_id else None
        if not row or row["status"] != "waiting":
            return result
        from reachlab.models.settings import format_unstored_model

        model_call = format_unstored_model(json.loads(row["setup"])["model"])
        command = f"lab.resume({run_id!r}, model={model_call})" if model_call else f"resume {run_id}"
        hint = f"Its run continues in the notebook that has it open. Otherwise, use: {command}"
        return replace(result, note=" ".join(filter(None, (result.note, hint))))


def get_ticket_id(ticket: TicketReference) -> str:
    """Return the id of a ticket, or of the ticket of a `pending` result."""
    if isinstance(ticket, Result):
        if ticket.ticket is None:
            raise InputError(
                f"The call has no ticket, because it was never pending: its status is {ticket.status}."
            )
        return ticket.ticket
    if hasattr(ticket, "tickets"):
        # A run's open tickets change, so approving a run twice would approve an unreviewed call.
        raise InputError(
            f"ticket must be a ticket, not a run. Its open tickets: {', '.join(ticket.tickets) or 'none'}."
        )
    return ticket.id if isinstance(ticket, Ticket) else ticket
