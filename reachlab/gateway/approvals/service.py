"""Decide tickets, and run each approved call once."""

import getpass
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import dump_json
from reachlab.core.result import Result
from reachlab.gateway.approvals.ticket_state import Decision, TicketStateMachine
from reachlab.gateway.approvals.ticket_watcher import TicketWatcher
from reachlab.gateway.background_calls import BackgroundCall
from reachlab.gateway.call_context import CallContext
from reachlab.gateway.execution.waiters import LOOP_WAITER, THREAD_WAITER, Waiter, run_coroutine_inline
from reachlab.gateway.pipeline import CallPipeline
from reachlab.gateway.registry import ToolRegistry
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.tickets import Ticket


class ApprovalService:
    """Reads, checks and consumes a ticket in one transaction, so concurrent decisions use it only once."""

    def __init__(self, db: Database, pipeline: CallPipeline, registry: ToolRegistry) -> None:
        self._db = db
        self._calls = CallStore(db)
        self._pipeline = pipeline
        self._state_machine = TicketStateMachine(db, pipeline)
        self._ticket_issuer = pipeline.ticket_issuer
        self._tickets = pipeline.ticket_issuer.tickets
        self._watcher = TicketWatcher(
            self._tickets,
            registry,
            lambda ticket_id: run_coroutine_inline(self.get_outcome(ticket_id, THREAD_WAITER)),
        )
        self._ticket_issuer.on_opened.append(lambda _: self.request_poll())
        self.add_decision_listener = self._watcher.add_decision_listener
        self.run_as_task: Callable[[BackgroundCall], bool] | None = None
        """Called with each approved call. It returns `True` if it runs the call as a task."""

    def request_poll(self) -> None:
        """Watch for the decisions of other processes, until no ticket is live."""
        self._watcher.request_poll()

    def find_exact_arguments(self, ticket: Ticket) -> Any:
        """Return the unredacted arguments of `ticket`, or `None` if only another process has them."""
        return self._ticket_issuer.secret_arguments.get(
            ticket.id, None if ticket.sealed else ticket.arguments
        )

    def close(self) -> None:
        """Stop watching for decisions."""
        self._watcher.close()

    def get_ticket(self, ticket_id: str) -> Ticket:
        """Return the ticket with `ticket_id`, or raise `InputError`."""
        if not isinstance(ticket_id, str):
            raise InputError(
                f"{ticket_id!r} is not a ticket id. Only a call that needs approval has a ticket."
            )
        if (ticket := self.find_ticket(ticket_id)) is None:
            # List the open ids, and suggest none: a similar id belongs to a different call.
            open_ids = ", ".join(open_ticket.id for open_ticket in self.list_open_tickets()[:12]) or "none"
            raise InputError(f"no ticket has the id {ticket_id!r}. Open now: {open_ids}.")
        return ticket

    def find_ticket(self, ticket_id: str) -> Ticket | None:
        """Return the ticket with `ticket_id`, or `None` if it is unknown or pruned."""
        ticket = self._tickets.get_ticket(ticket_id)
        is_expired = ticket and ticket.is_live and ticket.expires_at <= time.time()
        return replace(ticket, state="expired") if ticket and is_expired else ticket

    def read_outcome(self, ticket: Ticket) -> Result | None:
        """Return the logged result of an approved call, or `None` if it has not ended. Nothing is run."""
        if ticket.state != "closed":
            return None
        call_log = self._pipeline.call_log
        status, runner_id = self._calls.get_status_and_runner(ticket.call)
        if status in ("running", "pending") and (not runner_id or call_log.process_locks.is_alive(runner_id)):
            return call_log.find_unlogged_result(ticket.call)
        return call_log.read_result(ticket.call)

    def list_decided_runs(self) -> list[tuple[str, str]]:
        """Return (id, query) for each waiting run whose tickets are all decided or expired, newest first."""
        return self._tickets.list_decided_runs(time.time())

    def list_open_tickets(self) -> list[Ticket]:
        """The tickets that await a decision, oldest first."""
        now = time.time()
        return [
            ticket
            for ticket in self._tickets.list_live()
            if ticket.state == "open" and ticket.expires_at > now
        ]

    async def approve_ticket(
        self,
        ticket_id: str,
        arguments: Any = None,
        always: bool = False,
        by: str | None = None,
        reason: str | None = None,
        waiter: Waiter = LOOP_WAITER,
    ) -> Result:
        """Approve a call and run it. If its tool is not loaded in this process, only store the decision."""
        if always and not self.get_ticket(ticket_id).may_allow:
            raise InputError(
                "This tool is declared to need approval, so always=True is not allowed. Approve each call."
            )

        def mark_approved(stored_ticket: Ticket) -> Ticket:
            if stored_ticket.state == "approved" and arguments is None and not always:
                return stored_ticket
            return replace(
                self._add_decision_fields(stored_ticket, by, reason), state="approved", always=always
            )

        return await self._resolve_ticket(ticket_id, mark_approved, arguments, waiter)

    async def reject_ticket(
        self, ticket_id: str, reason: str = "", by: str | None = None, waiter: Waiter = LOOP_WAITER
    ) -> Result:
        """Reject a call that has not run. The call's error message includes `reason`."""
        return await self._resolve_ticket(
            ticket_id,
            lambda stored_ticket: replace(
                self._add_decision_fields(stored_ticket, by, reason), state="rejected"
            ),
            None,
            waiter,
        )

    async def withdraw_ticket(self, ticket_id: str) -> Result:
        """Close a ticket whose call is no longer requested. The log names no approver."""
        return await self._resolve_ticket(
            ticket_id, lambda stored_ticket: replace(stored_ticket, state="withdrawn"), None, LOOP_WAITER
        )

    def record_decision(self, ticket_id: str, is_approved: bool, by: str | None, reason: str | None) -> None:
        """Store a decision without running the call. A process that has the unchanged tool runs it."""
        with self._db.transaction(durable=True):
            stored_ticket = self.get_ticket(ticket_id)
            decided_ticket = self._add_decision_fields(stored_ticket, by, reason)
            if is_approved and stored_ticket.state == "open":
                self._tickets.save_ticket(replace(decided_ticket, state="approved"))
            elif stored_ticket.is_live and not is_approved:
                self._state_machine.advance_ticket(
                    replace(decided_ticket, state="rejected"), None, None, THREAD_WAITER
                )
                self._ticket_issuer.secret_arguments.pop(ticket_id, None)
        self._watcher.request_poll()

    async def get_outcome(self, ticket_id: str, waiter: Waiter = LOOP_WAITER) -> Result:
        """Return the result of a ticket's call. If another process approved it, run it here if possible."""
        return await self._resolve_ticket(ticket_id, None, None, waiter)

    async def _resolve_ticket(
        self, ticket_id: str, decide: Decision | None, edited_arguments: Any, waiter: Waiter
    ) -> Result:
        pipeline, next_step, result = self._pipeline, None, None
        self.get_ticket(ticket_id)
        try:
            with self._db.transaction(durable=True):
                ticket = self._tickets.get_ticket(ticket_id)
                assert ticket
                if ticket.is_live:
                    next_step = self._state_machine.advance_ticket(ticket, decide, edited_arguments, waiter)
            if isinstance(next_step, CallContext) and not (
                self.run_as_task and self.run_as_task(BackgroundCall(pipeline, next_step))
            ):
                result = await pipeline.trace_stage(pipeline.execute_call, next_step)
        except BaseException as error:
            if isinstance(next_step, CallContext) and not next_step.on_attempt:  # A task logs its own end.
                pipeline.abort_call(next_step, error)
            raise
        if result is None:
            result = (
                next_step
                if isinstance(next_step, Result)
                else await pipeline.deduplicator.wait_for_outcome(ticket.call, waiter)
            )
            result.replayed = decide is not None and not ticket.is_live
        ticket = self.get_ticket(ticket_id)
        if ticket.is_edited and result.status != "pending" and not result.note:
            result.note = f"The approver changed the arguments to {dump_json(ticket.arguments)[:1000]}"
        if not ticket.is_live and result.status != "pending" and not isinstance(next_step, Result):
            self._ticket_issuer.secret_arguments.pop(ticket_id, None)
            self._watcher.notify_listeners(ticket_id, result)
        return result

    def _add_decision_fields(self, ticket: Ticket, by: str | None, reason: str | None) -> Ticket:
        redact_text = self._pipeline.call_log.redact_text
        return replace(
            ticket,
            decided_by=redact_text(by or _get_user_name()),
            decided_at=time.time(),
            reason=redact_text(reason or "") or None,
        )


def _get_user_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container's user may have no name.
        return "owner"
