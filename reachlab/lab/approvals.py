"""Approve or reject the calls that require approval."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from reachlab.agent.ticket_decider import TicketReference, get_ticket_id
from reachlab.core.result import Result
from reachlab.gateway.execution.waiters import THREAD_WAITER, run_coroutine_inline
from reachlab.lab.base import LabBase
from reachlab.views.tickets import ResumableRun, TicketList, TicketView


class ApprovalMethods(LabBase):
    """Methods that list, approve and reject tickets."""

    def approvals(self) -> TicketList:
        """List the open tickets, oldest first, and the runs that wait only to be resumed.

        >>> lab.approvals()
        No call is waiting for approval.
        """
        resumable_runs = (
            ResumableRun(run_id, query)
            for run_id, query in self._approvals.list_decided_runs()
            if not self._runner.find_waiting_run(run_id)
        )
        return TicketList(map(TicketView.from_ticket, self._approvals.list_open_tickets()), resumable_runs)

    def ticket(self, ticket: TicketReference) -> TicketView:
        """Return a ticket in any state, with its decision, the approver's edit and the call's outcome.

        Args:
            ticket: A ticket id, a `Ticket`, or the `pending` result of the call.
        """
        stored_ticket = self._approvals.get_ticket(get_ticket_id(ticket))
        return TicketView.from_ticket(stored_ticket, self._approvals.read_outcome(stored_ticket))

    def approve(
        self,
        ticket: TicketReference,
        arguments: Mapping[str, Any] | None = None,
        always: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> Result:
        """Approve a pending call, execute it and return its result.

        Every gateway check runs again. If a run in this process is waiting for the call, the run continues
        before this method returns.

        Args:
            ticket: A ticket id, a `Ticket`, or the `pending` result of the call.
            arguments: Arguments that replace those of the call.
            always: Also create a standing approval: the agent may call the tool without approval until the
                tool changes or `revoke` removes it.
            by: The name to record as the decision's author. Default: your login name.
            reason: A comment to store with the decision.
        """
        return self._decider.decide_ticket(
            self._approvals.approve_ticket, ticket, arguments, always, by, reason
        )

    async def aapprove(
        self,
        ticket: TicketReference,
        arguments: Mapping[str, Any] | None = None,
        always: bool = False,
        by: str | None = None,
        reason: str | None = None,
    ) -> Result:
        """Async version of `approve`, with the same parameters."""
        return await self._decider.adecide_ticket(
            self._approvals.approve_ticket, ticket, arguments, always, by, reason
        )

    def reject(self, ticket: TicketReference, reason: str = "", by: str | None = None) -> Result:
        """Reject a pending call and return its result.

        If a run in this process is waiting for the call, the run continues.

        Args:
            ticket: A ticket id, a `Ticket`, or the `pending` result of the call.
            reason: The explanation that the caller receives.
            by: The name to record as the decision's author. Default: your login name.
        """
        return self._decider.decide_ticket(self._approvals.reject_ticket, ticket, reason, by)

    async def areject(self, ticket: TicketReference, reason: str = "", by: str | None = None) -> Result:
        """Async version of `reject`, with the same parameters."""
        return await self._decider.adecide_ticket(self._approvals.reject_ticket, ticket, reason, by)

    def outcome(self, ticket: TicketReference) -> Result:
        """Return the result of a ticket's call, which is `pending` until it is decided and has finished.

        Args:
            ticket: A ticket id, a `Ticket`, or the `pending` result of the call.
        """
        return run_coroutine_inline(
            self._approvals.get_outcome(get_ticket_id(ticket), THREAD_WAITER)
        ).require_value()

    async def aoutcome(self, ticket: TicketReference) -> Result:
        """Async version of `outcome`, with the same parameter."""
        return (await self._approvals.get_outcome(get_ticket_id(ticket))).require_value()

    def add_decision_callback(
        self, ticket: TicketReference, callback: Callable[[Result], None]
    ) -> Callable[[], None]:
        """Register a callback for a ticket's final result, and return a function that unregisters it.

        Args:
            ticket: A ticket id, a `Ticket`, or the `pending` result of the call.
            callback: Called once with the `Result`, on any thread.
        """
        return self._approvals.add_decision_listener(
            self.ticket(ticket).id, lambda result: callback(result.require_value())
        )
