"""`%reach approvals`: a card for each open ticket. A decided ticket's run continues in the same output."""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from reachlab.commands.calls import APPROVALS
from reachlab.commands.command import CommandContext
from reachlab.core.errors import ReachlabError
from reachlab.notebook.approval_cards import ApprovalCardList
from reachlab.notebook.live_output import LiveOutput, is_interactive
from reachlab.views.tickets import TicketList, TicketView

if TYPE_CHECKING:
    from reachlab.agent.run import Run
    from reachlab.core.result import Result
    from reachlab.lab import Lab


class ApprovalPanel:
    """Tracks the initial `tickets` and resumable runs, and the tickets that their runs open later."""

    def __init__(self, lab: Lab, tickets: TicketList, model: Any) -> None:
        self._lab, self._model = lab, model
        self._lock = threading.RLock()
        self._undecided_ids = {ticket.id for ticket in tickets}
        self._ticket_ids = [ticket.id for ticket in tickets]
        self._tracked_run_ids = {ticket.run for ticket in tickets} | {
            run.id for run in tickets.resumable_runs
        }
        self._runs: dict[str, Run] = {}
        self._results: list[Result] = []
        self._errors: list[str] = []
        self._resumable_runs = tickets.resumable_runs
        self._cards = ApprovalCardList(lab, self._refresh_output, self._resume_run)
        self._cards.show_tickets(tickets, self._resumable_runs)
        self._output = LiveOutput(self, self._cards.widget)
        for ticket in tickets:
            lab.add_decision_callback(ticket, partial(self._handle_decision, ticket))

    def _handle_decision(self, ticket: TicketView, result: Result) -> None:
        try:
            if ticket.run:
                self._resume_run(ticket.run)
        except ReachlabError as error:
            self._errors.append(str(error))
        with self._lock:
            if ticket.run not in self._runs:
                self._results.append(result)
            self._undecided_ids.discard(ticket.id)
            self._refresh_output()

    def _resume_run(self, run_id: str) -> None:
        """Resume the run in the background, and display its trace."""
        run = self._lab.trace(run_id)
        run.resume_in_background(self._model)
        with self._lock:
            if run.id not in self._runs:
                self._runs[run.id] = run
                run.add_watcher(self._handle_run_change)

    def _handle_run_change(self, run: Run) -> None:
        if run.status == "running":
            self._output.set_content(self)
        else:
            self._refresh_output()

    def _list_standalone_tickets(self) -> list[TicketView]:
        """Return the undecided tickets that no displayed run includes."""
        undecided_tickets = (
            self._lab.ticket(ticket_id) for ticket_id in self._ticket_ids if ticket_id in self._undecided_ids
        )
        return [ticket for ticket in undecided_tickets if ticket.run not in self._runs]

    def _refresh_output(self) -> None:
        with self._lock:
            runs = list(self._runs.values())
            # A decision that could not resume its run, for lack of a tool or a model, adds that run here.
            tracked_ids = self._tracked_run_ids - self._runs.keys()
            self._resumable_runs = [
                run for run in self._lab.approvals().resumable_runs if run.id in tracked_ids
            ]
            if self._undecided_ids or self._resumable_runs or not all(run.has_ended for run in runs):
                self._cards.show_tickets(
                    [
                        *(ticket for run in runs for ticket in run.get_pending_tickets()),
                        *self._list_standalone_tickets(),
                    ],
                    self._resumable_runs,
                )
                self._output.flush()
            else:
                self._output.finalize_output()

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        items: list[Result | Run] = [*self._results, *self._runs.values()]
        outcomes = [item._repr_html_() for item in items]
        return "".join(
            [
                *outcomes,
                render_html(
                    "notebook/approvals.html",
                    tickets=self._list_standalone_tickets(),
                    runs=self._resumable_runs,
                    errors=self._errors,
                ),
            ]
        )

    def __repr__(self) -> str:
        items = [*self._results, *self._runs.values(), *self._list_standalone_tickets()]
        run_summaries = (run.summary for run in self._resumable_runs)
        return "\n\n".join([*map(repr, items), *run_summaries, *self._errors])


def _handle_approvals(context: CommandContext, ticket: Any = None, model: Any = None) -> object:
    """
    Args:
        model: Replaces the model of resumed runs, whose API key is never stored.
    """
    lab = context.lab
    tickets = TicketList([lab.ticket(ticket)]) if ticket is not None else lab.approvals()
    if is_interactive() and (tickets.resumable_runs or any(item.state == "open" for item in tickets)):
        ApprovalPanel(lab, tickets, model)
        return None
    return APPROVALS.execute(context, ticket=ticket)


COMMANDS = [APPROVALS.wrap(_handle_approvals)]
