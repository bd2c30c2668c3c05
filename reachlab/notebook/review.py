"""`%reach review`: label tool selections by keyboard, each displayed with its request and history."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from reachlab.commands.command import CommandContext
from reachlab.commands.traffic import REVIEW
from reachlab.notebook.live_output import LiveOutput, is_interactive

if TYPE_CHECKING:
    from reachlab.analysis.traffic.review import Review


class ReviewView:
    """The review widget. Each label is stored immediately."""

    def __init__(self, review: Review) -> None:
        from reachlab.notebook.widgets.page import PageWidget

        self._review = review
        self._widget = PageWidget("review", self._handle_message)
        self._sync_widget()
        self._output = LiveOutput(review, self._widget, mirror=False)

    def _handle_message(self, message: dict[str, Any]) -> None:
        """Act on the selection that `message` names, so that a stale or repeated one affects no other."""
        review = self._review
        if "finish" in message:
            review.move_to_selection(None)
            self._output.finalize_output()
            return
        review.move_to_selection(message["pick"])
        try:
            if "move" in message:
                review.move_position(message["move"])
            else:
                typed_names = message.get("typed_tool")
                should_be = review.complete_tool_names(typed_names) if typed_names else None
                review.label_current(message.get("verdict"), message.get("should_be", should_be))
        finally:
            self._output.set_content(review)
            self._sync_widget()

    def _sync_widget(self) -> None:
        selection = self._review.to_dict()["pick"] or {}
        with self._widget.hold_sync():
            self._widget.options = {"pick": selection.get("id"), "tools": selection.get("choices", {})}
            self._widget.value = self._review._repr_html_()


def _handle_review(context: CommandContext, **filters: Any) -> object:
    review = context.lab.review(**filters)
    if not (is_interactive() and review.queue):
        return review
    ReviewView(review)
    return None


COMMANDS = [REVIEW.wrap(_handle_review)]
