"""A queue for labelling tool selections, each shown with its request and history."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from reachlab.analysis.traffic.tool_selections import SelectionService, format_message
from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.errors import InputError
from reachlab.core.listing import join_truncated
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count, truncate_text
from reachlab.store.labels import (
    LABELLED,
    MISSING_EXPECTED,
    NO_TOOL,
    REJECTED,
    UNLABELLED,
    UNLABELLED_CALLS,
    Conditions,
    LoggedSelection,
)

BATCH_SIZE = 500
_MAX_MESSAGES, _MAX_CHARACTERS = 30, 2000


@defer_interrupts_in_methods
class Review:
    """Queues rejected and wrong selections without `should_be` first, then unlabelled ones, newest first."""

    def __init__(self, service: SelectionService, where: Conditions, state_filter: Conditions) -> None:
        """`where` limits the queue and the final accuracy. `state_filter` limits only the queue."""
        state_filters = [state_filter] if state_filter else [REJECTED, MISSING_EXPECTED, UNLABELLED]
        selections = [
            selection
            for conditions in state_filters
            for selection in service.store.find_selections({**where, **conditions}, BATCH_SIZE)
        ]
        self.queue = list({selection.id: selection for selection in selections}.values())[:BATCH_SIZE]
        self.position = 0
        self._service, self._where = service, where
        self._unlabelled_count = service.store.count_selections({**where, **UNLABELLED_CALLS})

    @property
    def current(self) -> LoggedSelection | None:
        """The selection at `position`, or `None` at the end of the queue."""
        return self.queue[self.position] if self.position < len(self.queue) else None

    def move_position(self, offset: int) -> None:
        """Move `position` by `offset`, which may be negative, without labelling."""
        self.position = max(0, min(len(self.queue), self.position + offset))
        if self.current is not None:
            # The label may have changed in a trace or another process. A pruned selection is kept as it was.
            with suppress(InputError):
                self._replace_current(self._service.get_selection(self.current))

    def move_to_selection(self, selection_id: str | None) -> None:
        """Move `position` to the queued selection with `selection_id`, or to the end if it is `None`."""
        self.position = [*(selection.id for selection in self.queue), None].index(selection_id)

    def complete_tool_names(self, text: str) -> str:
        """Complete each `;`-separated prefix in `text` to a tool name. An ambiguous one is an error."""
        tool_names = [*self._service.list_candidate_tools(self.current)] if self.current else []

        def complete_name(prefix: str) -> str:
            if not prefix or prefix in tool_names or prefix.lower() == NO_TOOL:
                return prefix
            matches = [name for name in tool_names if name.startswith(prefix)]
            if len(matches) > 1:
                raise InputError(f"{prefix!r} matches {join_truncated(matches)}. Type more of the name.")
            return matches[0] if matches else prefix

        return ";".join(complete_name(prefix.strip()) for prefix in text.split(";"))

    def label_current(self, verdict: str | None = None, should_be: str | Iterable[str] | None = None) -> None:
        """Label the current selection, and advance unless the label was cleared."""
        if self.current is not None:
            self._replace_current(labelled := self._service.set_label(self.current, verdict, should_be))
            self.move_position(labelled.correct is not None)

    def _replace_current(self, new: LoggedSelection) -> None:
        old, self.queue[self.position] = self.queue[self.position], new
        self._unlabelled_count += (old.kind == "call") * ((new.correct is None) - (old.correct is None))

    def _build_summary(self) -> dict[str, Any]:
        """Return the accuracy of all labelled selections that match the filters, and the next steps."""
        from reachlab.analysis.traffic.accuracy import build_accuracy_report

        store = self._service.store
        labelled_count, unnamed_count, unlabelled_count = (
            store.count_selections({**self._where, **conditions})
            for conditions in (LABELLED, MISSING_EXPECTED, UNLABELLED)
        )
        next_steps = []
        if labelled_count > unnamed_count:
            next_steps.append(
                "Export the labels as test cases with `marked-cases cases.jsonl`, "
                "then test a variant on them with `compare cases.jsonl`."
            )
        if unnamed_count:
            next_steps.append(
                f"Set the expected tool of {format_count(unnamed_count, 'wrong pick')} "
                "with `review --only unnamed`. A test case needs it."
            )
        if unlabelled_count:
            next_steps.append(f"Label the remaining {format_count(unlabelled_count, 'pick')} with `review`.")
        return {
            "accuracy": build_accuracy_report(store, self._where, ()).headline if labelled_count else None,
            "next_steps": next_steps or ["Log tool selections with `run`, or import them with `import-log`."],
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the progress, and the current selection or else the final summary, as JSON values."""
        labelled_count = sum(selection.correct is not None for selection in self.queue)
        position_text = f"{self.position + 1} of {len(self.queue)}" if self.current else "End of queue"
        headline = f"{position_text if self.queue else 'Nothing to review'}. {labelled_count:,} marked."
        if (selection := self.current) is None:
            return {"headline": headline, "pick": None, **self._build_summary()}
        headline += f" Unlabelled: {format_count(self._unlabelled_count, 'call')}."
        context = self._service.load_context(selection)
        history = [
            (message["role"], format_message(message)[:_MAX_CHARACTERS]) for message in context.history
        ]
        request = next((text for role, text in reversed(history) if role == "user"), None)
        choices = {
            name: truncate_text(tool.description, 90)
            for name, tool in self._service.list_candidate_tools(selection).items()
        }
        sibling_tools = [
            sibling.picked
            for sibling in self._service.store.list_reply_selections(selection)
            if sibling.id != selection.id
        ]
        details = {
            "id": selection.id,
            "source": ", ".join(filter(None, [selection.model, selection.variant, selection.agent])),
            "request": request or "(The log does not have the request.)",
            "history": history[-_MAX_MESSAGES:] if len(history) > 1 else [],
            "omitted_message_count": max(0, len(history) - _MAX_MESSAGES),
            "picked": "no tool" if selection.picked == NO_TOOL else selection.picked,
            "is_final_answer": selection.is_final_answer,
            "error": None if selection.status == "rejected" else truncate_text(selection.error or "", 400),
            "output": context.output[:_MAX_CHARACTERS],
            "edit": context.approver_edit[:_MAX_CHARACTERS],
            "sibling_tools": sibling_tools,
            "rejected": context.rejection_reason if selection.status == "rejected" else None,
            "mark": selection.label,
            "choices": choices,
        }
        return {"headline": headline, "pick": details}

    def __repr__(self) -> str:
        state = self.to_dict()
        lines = [state["headline"]]
        if selection := state["pick"]:
            lines += [f"  {role}: {truncate_text(text, 200)}" for role, text in selection["history"]]
            action = "Final answer" if selection["is_final_answer"] else f"Picked {selection['picked']}"
            lines += [
                f"Request: {truncate_text(selection['request'], 400)}",
                f"{action}: {truncate_text(selection['output'], 400)}",
            ]
            lines += [truncate_text(selection["edit"], 400)] * bool(selection["edit"])
            lines += [f"Error: {selection['error']}"] * bool(selection["error"])
            lines += [f"Rejected: {selection['rejected']}"] * (selection["rejected"] is not None)
            lines.append(
                f"Run `mark {selection['id']} right`, or `mark {selection['id']} wrong --should-be TOOL`."
            )
        else:
            lines += filter(None, [state["accuracy"], *(f"Next: {step}" for step in state["next_steps"])])
        return escape_invisible("\n".join(lines))

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html("analysis/traffic/review.html", **self.to_dict())
