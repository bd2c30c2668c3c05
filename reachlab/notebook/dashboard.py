"""`%reach dashboard`: a live view of the lab's state, with controls to decide tickets and ban tools."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from IPython.core.getipython import get_ipython

from reachlab.commands.command import CommandContext
from reachlab.commands.traffic import DASHBOARD
from reachlab.core.errors import InputError, ReachlabError
from reachlab.core.poller import Poller
from reachlab.notebook.approval_cards import ApprovalCardList
from reachlab.notebook.live_output import LiveOutput, is_interactive

if TYPE_CHECKING:
    from reachlab.lab import Lab

_POLL_SECONDS = 1.0
_views_by_cell_id: WeakValueDictionary[str, DashboardView] = WeakValueDictionary()


class DashboardView:
    """Polls the lab on a thread, so that it updates while a cell runs, until no view is visible."""

    def __init__(self, lab: Lab) -> None:
        import ipywidgets

        from reachlab.notebook.widgets.page import PageWidget

        self._lab, self._dashboard = lab, lab.dashboard()
        self._lock = threading.RLock()
        self._visible_view_ids: set[float] = set()
        self._expanded_keys: set[str] = set()
        self._is_hidden = self._is_closed = False
        self._poller = Poller("reachlab-dashboard", self._poll_once, interval_seconds=_POLL_SECONDS)
        self._widget = PageWidget("dashboard", self._handle_message)
        self._headline = ipywidgets.HTML()
        self._cards = ApprovalCardList(lab, self._poller.request_poll, displaces_controls=True)
        self._cards.refresh_cards()
        self._sync_widget()
        # The cards are above the tables, so that a new row cannot move another card under the pointer.
        container = ipywidgets.VBox([self._headline, self._cards.widget, self._widget])
        self._output = LiveOutput(self._dashboard, container, mirror=False)
        lab.add_close_callback(self.close)
        self._poller.request_poll()

    def close(self) -> None:
        """Stop polling, and replace the widget with static HTML."""
        self._poller.close()
        with self._lock:
            self._is_closed = True
            self._output.finalize_output()

    def _poll_once(self) -> bool:
        try:
            self._refresh_output()
        except ReachlabError as error:
            self._widget.error_message = str(error)
        return not self._is_hidden

    def _handle_message(self, message: dict[str, Any]) -> None:
        match message:
            case {"view": view_id, "shown": True}:
                self._visible_view_ids.add(view_id)
                self._is_hidden = False
                self._poller.request_poll()
            case {"view": view_id}:
                self._visible_view_ids.discard(view_id)
                self._is_hidden = not self._visible_view_ids
            case {"ban": ban}:
                self._lab.ban(ban["tool"], ban["agent"])
            case {"lift": ban}:
                self._lift_ban(ban)
            case {"expand": key}:
                with self._lock:
                    self._expanded_keys.add(key)
                    self._sync_widget()
        self._refresh_output()

    def _lift_ban(self, ban: dict[str, Any]) -> None:
        """Remove `ban`, a row as it was displayed, and neither its replacement nor a ban that it matches."""
        self._refresh_output()
        if ban not in self._dashboard.bans:
            raise InputError(f"That ban of {ban['tool']!r} has ended or changed, so nothing was lifted.")
        self._lab.unban(ban["tool"], ban["agent"], team=ban["team"], exact=True)

    def _refresh_output(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._cards.refresh_cards()  # A run can become resumable with no change in the snapshot.
            if (dashboard := self._lab.dashboard(self._dashboard)) is not self._dashboard:
                self._dashboard = dashboard
                self._sync_widget()
                self._output.set_content(dashboard)

    def _sync_widget(self) -> None:
        dashboard = self._dashboard
        self._headline.value = dashboard.render_headline()
        sections = dashboard.format_sections(self._expanded_keys)
        with self._widget.hold_sync():
            self._widget.options = {
                "tools": sorted({row["tool"] for row in dashboard.tools}),
                "agents": dashboard.agents,
            }
            # The cards replace the table of tickets.
            self._widget.value = dashboard.render_tables([item for item in sections if item.key != "tickets"])


def _handle_dashboard(context: CommandContext) -> object:
    if not is_interactive():
        return context.lab.dashboard()
    shell: Any = get_ipython()
    cell_id = shell.kernel.get_parent().get("metadata", {}).get("cellId", "")
    if previous_view := _views_by_cell_id.get(cell_id):
        previous_view.close()
    _views_by_cell_id[cell_id] = DashboardView(context.lab)
    return None


COMMANDS = [DASHBOARD.wrap(_handle_dashboard)]
