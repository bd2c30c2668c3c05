"""Approval cards: one for each open ticket, and one for each run that can be resumed."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from reachlab.core.errors import ReachlabError
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import truncate_text
from reachlab.notebook.argument_form import ArgumentForm
from reachlab.views.tickets import ResumableRun, TicketView

if TYPE_CHECKING:
    from reachlab.lab import Lab

_MAX_CARDS = 20
_MOVED_CARD_LOCK_SECONDS = 0.6


class ApprovalCardList:
    """`widget` is a container of cards, each of which keeps its input until its ticket is decided.

    `on_decision` is called, on any thread, after a click has taken effect. `resume_run` replaces the default
    action of a Resume button, and receives the run's id. `displaces_controls` says that a new card appears
    where other controls were.
    """

    def __init__(
        self,
        lab: Lab,
        on_decision: Callable[[], None],
        resume_run: Callable[[str], None] | None = None,
        *,
        displaces_controls: bool = False,
    ) -> None:
        import ipywidgets

        self.widget = ipywidgets.VBox()
        self._lab, self._on_decision = lab, on_decision
        self._resume_run = resume_run or (lambda run_id: lab.trace(run_id).resume_in_background())
        self._cards: dict[str, _Card] = {}
        self._overflow_note: Any = None
        self._lock = threading.Lock()
        self._last_move_time = -math.inf
        self._displaces_controls = displaces_controls

    def refresh_cards(self) -> None:
        """Display the lab's open tickets and resumable runs. Safe to call from any thread."""
        tickets = self._lab.approvals()
        self.show_tickets(tickets, tickets.resumable_runs)

    def show_tickets(self, tickets: Iterable[TicketView], runs: Iterable[ResumableRun] = ()) -> None:
        """Display the open tickets in `tickets`, and then `runs`. Safe to call from any thread."""
        items: list[TicketView | ResumableRun] = [ticket for ticket in tickets if ticket.state == "open"]
        items += runs
        with self._lock:
            previous_cards = self._cards
            self._cards = {
                item.id: previous_cards.get(item.id) or self._create_card(item) for item in items[:_MAX_CARDS]
            }
            has_moved = any(old != new for old, new in zip(previous_cards, self._cards, strict=False))
            if has_moved or (self._displaces_controls and len(self._cards) > len(previous_cards)):
                self._last_move_time = time.monotonic()
            # A card that takes another's position must not receive a click that was aimed at that one.
            if (lock_seconds := self._last_move_time + _MOVED_CARD_LOCK_SECONDS - time.monotonic()) > 0:
                for card in self._cards.values():
                    card.pause_clicks(lock_seconds)
            widgets = [card.widget for card in self._cards.values()]
            if len(items) > _MAX_CARDS:
                widgets.append(self._update_overflow_note(len(items)))
            self.widget.children = widgets
            for removed_id in previous_cards.keys() - self._cards.keys():
                previous_cards[removed_id].widget.close()

    def _create_card(self, item: TicketView | ResumableRun) -> _Card:
        if isinstance(item, TicketView):
            return _ApprovalCard(self._lab, item, self._on_decision)
        return _ResumeCard(self._lab, item, self._on_decision, self._resume_run)

    def _update_overflow_note(self, item_count: int) -> Any:
        import ipywidgets

        self._overflow_note = self._overflow_note or ipywidgets.Label()
        self._overflow_note.value = (
            f"Showing the first {_MAX_CARDS} of {item_count:,}. The others appear as you decide these."
        )
        return self._overflow_note


class _Card:
    """A widget whose controls are locked while it is busy or paused."""

    def __init__(self, kind: str, template: str, options: dict[str, Any], **values: Any) -> None:
        from reachlab.display.html import render_html
        from reachlab.notebook.widgets.page import PageWidget

        self._is_busy = False
        self._paused_until: float | None = None
        html = render_html(template, **values)
        self.widget = PageWidget(kind, self._handle_click, value=html, options=options)

    def pause_clicks(self, seconds: float) -> None:
        """Lock the controls for `seconds`. A click that is already queued still takes effect."""
        self._paused_until = deadline = time.monotonic() + seconds
        self._sync_widget()
        timer = threading.Timer(seconds, self._resume_clicks, [deadline])
        timer.daemon = True
        timer.start()

    def _resume_clicks(self, deadline: float) -> None:
        if self._paused_until == deadline:
            self._paused_until = None
            self._sync_widget()

    def _sync_widget(self) -> None:
        state = {"busy": self._is_busy, "locked": self._is_busy or self._paused_until is not None}
        self.widget.options = self.widget.options | state

    def _handle_click(self, click: dict[str, Any]) -> None:
        raise NotImplementedError


class _ResumeCard(_Card):
    """Resumes or cancels a run whose tickets were decided while no process was waiting for them."""

    def __init__(
        self, lab: Lab, run: ResumableRun, on_decision: Callable[[], None], resume_run: Callable[[str], None]
    ) -> None:
        super().__init__("resume", "notebook/resume_card.html", {}, run=run)
        self._lab, self._run_id, self._on_decision, self._resume_run = lab, run.id, on_decision, resume_run

    def _handle_click(self, click: dict[str, Any]) -> None:
        if click["resume"]:
            self._resume_run(self._run_id)
        else:
            self._lab.trace(self._run_id).cancel()
        self._on_decision()


class _ApprovalCard(_Card):
    """One ticket's card. A click returns immediately, and the call and its run continue in the background.

    The click message contains the form's texts. The kernel's copy of a text widget's value is stale while a
    cell runs, so reading it could approve a partially typed edit.
    """

    def __init__(self, lab: Lab, ticket: TicketView, on_decision: Callable[[], None]) -> None:
        self._lab, self._ticket, self._on_decision = lab, ticket, on_decision
        tool = next(
            (tool for tool in lab.tools() if (tool.name, tool.version) == (ticket.tool, ticket.version)), None
        )
        self._form = ArgumentForm(ticket.arguments, tool.input_schema if tool else {})
        always_tooltip = escape_invisible(
            f"Approve, and let {ticket.agent} call {ticket.tool} without asking"
        )
        super().__init__(
            "card",
            "notebook/card.html",
            {"fields": self._form.fields, "always": ticket.may_allow and always_tooltip},
            ticket=ticket,
            description=tool and truncate_text(tool.description, 160),
        )

    def _handle_click(self, click: dict[str, Any]) -> None:
        from reachlab.core.background_loop import submit_coroutine

        if not self._is_busy:
            self._is_busy = True
            self._sync_widget()
            submit_coroutine(self._apply_decision(click))

    async def _apply_decision(self, click: dict[str, Any]) -> None:
        lab, ticket, reason = self._lab, self._ticket, click["reason"]
        try:
            if click["decision"] == "reject":
                result = await lab.areject(ticket, reason)
            else:
                arguments = click["texts"] and self._form.parse_texts(click["texts"])
                result = await lab.aapprove(ticket, arguments, click["decision"] == "always", reason=reason)
            error_message = result.error if lab.ticket(ticket).state == "open" else None
        except ReachlabError as error:
            error_message = str(error)
        if error_message:
            self._is_busy = False
            self.widget.error_message = escape_invisible(f"The call was not executed. {error_message}")
            self._sync_widget()
        self._on_decision()
