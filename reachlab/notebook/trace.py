"""A run's live trace, with its approval cards, in the output of the cell that started it."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from reachlab.core.errors import InputError
from reachlab.notebook.approval_cards import ApprovalCardList
from reachlab.notebook.live_output import LiveOutput, is_in_kernel, is_interactive

if TYPE_CHECKING:
    from reachlab.agent.run import Run
    from reachlab.lab import Lab


def display_run(lab: Lab, run: Run) -> None:
    """Display `run` under the executing cell. Only the main thread is associated with a cell."""
    if is_in_kernel() and threading.current_thread() is threading.main_thread():
        LiveTrace(lab, run)


class LiveTrace:
    """Updates until the run ends. Tool selections can be labelled until the lab or the kernel closes."""

    def __init__(self, lab: Lab, run: Run) -> None:
        shell: Any = get_ipython()
        request_id = shell.kernel.get_parent().get("msg_id")
        # Otherwise a run that is the cell's last expression would be displayed twice.
        run.is_displayed = lambda: shell.kernel.get_parent().get("msg_id") == request_id
        self._run = run
        self._ticket_ids: list[str] = []
        self._cards = ApprovalCardList(lab, self._refresh_output) if is_interactive() else None
        self._lab, self._labels = lab, lab.get_labels(run)
        self._widget: Any = None
        if self._cards:
            from reachlab.notebook.widgets.page import PageWidget

            self._widget = PageWidget(
                "trace", self._handle_label_message, options={"tools": [tool.name for tool in lab.tools()]}
            )
        self._output = LiveOutput(self, self._cards and self._cards.widget, mirror=self._widget)
        self._unsubscribe = run.add_watcher(lambda _: self._handle_run_change())
        lab.add_close_callback(self._finalize_output)
        if self._cards:
            lab.add_label_callback(self._refresh_labels)

    def _handle_label_message(self, message: dict[str, Any]) -> None:
        self._lab.mark(message["pick"], message.get("verdict"), message.get("should_be"))
        self._refresh_labels()

    def _refresh_labels(self) -> None:
        with suppress(InputError):  # The run has been pruned.
            if (labels := self._lab.get_labels(self._run)) != self._labels:
                self._labels = labels
                self._output.flush()

    def _finalize_output(self) -> None:
        self._unsubscribe()
        self._output.finalize_output()

    def __repr__(self) -> str:
        return repr(self._run)

    def _repr_html_(self) -> str:
        from reachlab.agent.trace_report import render_trace

        return render_trace(self._run, self._labels)

    def _handle_run_change(self) -> None:
        run = self._run
        if run.has_ended:
            self._unsubscribe()
            self._show_cards()
            self._output.flush()
        elif run.status == "waiting":
            self._refresh_output()
        else:
            if self._ticket_ids:
                self._show_cards()
            self._output.set_content(self)

    def _refresh_output(self) -> None:
        if not self._run.has_ended:
            self._show_cards()
            self._output.flush()

    def _show_cards(self) -> None:
        self._ticket_ids = self._run.tickets
        if self._cards:
            self._cards.show_tickets([] if self._run.has_ended else self._run.get_pending_tickets())
