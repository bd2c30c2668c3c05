"""Convert labelled and rejected tool selections to test cases. Labels are never inferred."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from reachlab.analysis.traffic.tool_selections import SelectionContext, SelectionService, format_message
from reachlab.core.case import Case
from reachlab.core.tool import Tool, dump_definition
from reachlab.display.text import format_count
from reachlab.gateway.call import OWNER
from reachlab.sources.cases.fields import CaseBuilder
from reachlab.store.labels import (
    LABELLED,
    REJECTED,
    UNLABELLED_CALLS,
    Conditions,
    LoggedSelection,
)

_COLUMNS = ["id", "query", "expected", "picked", "why", "group", "messages", "tools"]


class MarkedCases(list[Case]):
    """A list of cases. `unfinished` holds those without a label: fill in `expected`, or use `review`."""

    def __init__(
        self, cases: Iterable[Case], unfinished: pd.DataFrame, without_request: int, unlabelled_count: int
    ) -> None:
        super().__init__(cases)
        self.unfinished, self.without_request, self.unlabelled = unfinished, without_request, unlabelled_count

    def to_dict(self) -> dict[str, Any]:
        """Return the cases and the excluded selections as JSON values."""
        return {
            "cases": [case.model_dump(mode="json", exclude_defaults=True) for case in self],
            "unfinished": self.unfinished.to_dict("records"),
            "without_request": self.without_request,
            "unlabelled": self.unlabelled,
        }

    def __repr__(self) -> str:
        lines = [f"{format_count(len(self), 'case')}. Unlabelled: {format_count(self.unlabelled, 'call')}."]
        if ids := self.unfinished["id"].tolist():
            ids_text = ", ".join(ids[:8]) + ", …" * (len(ids) > 8)
            lines.append(
                f"Unfinished, because the expected tool is not set: {len(ids):,} ({ids_text}). "
                "`review` starts with them."
            )
        if self.without_request:
            lines.append(f"Skipped, because the request is not in the log: {self.without_request:,}.")
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def build_marked_cases(service: SelectionService, where: Conditions) -> MarkedCases:
    """Build one case per model reply, oldest first. Every call in a reply must have a label."""
    selections = service.store.find_selections({**where, **LABELLED})
    selections += service.store.find_selections({**where, **REJECTED})
    case_builder, seen_ids = CaseBuilder(), set[str]()
    cases, unfinished, without_request = [], [], 0
    selections.reverse()  # Selections without a timestamp then keep their log order.
    for selection in sorted(selections, key=lambda item: item.at or 0):
        if selection.id in seen_ids:
            continue
        reply_selections = service.store.list_reply_selections(selection)
        seen_ids.update(item.id for item in reply_selections)
        incomplete = next((item for item in reply_selections if item.expected is None), None)
        context = service.load_context(incomplete or selection)
        expected = _list_expected_tools(reply_selections)
        if not (user_messages := [message for message in context.history if message["role"] == "user"]):
            without_request += 1
            continue
        tools = _resolve_case_tools(service, selection, context, expected)
        if incomplete:
            reason = "marked wrong" if incomplete.correct is False else "another call of its reply is marked"
            reason = (
                f"rejected: {context.rejection_reason}".removesuffix(": ")
                if incomplete.status == "rejected"
                else reason
            )
            tool_definitions = [dump_definition(tool) for tool in tools or ()]
            texts = (
                json.dumps(item, ensure_ascii=False) if item else ""
                for item in (context.history, tool_definitions)
            )
            selected_tools = ";".join(item.picked for item in reply_selections)
            unfinished.append(
                (
                    incomplete.id,
                    format_message(user_messages[-1]),
                    "",
                    selected_tools,
                    reason,
                    selection.conversation or "",
                    *texts,
                )
            )
        else:
            fields = {"messages": context.history, "expected": expected, "tools": tools}
            cases.append(
                case_builder.build_case(
                    fields | {"group": selection.conversation, "id": reply_selections[0].id},
                    f"pick {selection.id}",
                )
            )
    unlabelled_count = service.store.count_selections({**where, **UNLABELLED_CALLS})
    return MarkedCases(cases, pd.DataFrame(unfinished, columns=_COLUMNS), without_request, unlabelled_count)


def _list_expected_tools(reply_selections: Sequence[LoggedSelection]) -> list[str]:
    """Return the tools of the correct calls, plus any other tools named in `should_be`."""
    correct_tools = [
        name for selection in reply_selections if selection.correct for name in selection.expected or ()
    ]
    return correct_tools + sorted(
        {name for selection in reply_selections for name in selection.should_be or ()} - set(correct_tools)
    )


def _resolve_case_tools(
    service: SelectionService, selection: LoggedSelection, context: SelectionContext, expected: list[str]
) -> list[Tool] | None:
    """Return the tools that were available to the model, or `None` if the lab's tools are equivalent."""
    registered_tools = service.get_registered_tools()
    if context.tools is None or (
        selection.run and selection.agent == OWNER and registered_tools.keys() >= set(expected)
    ):
        return None
    if selection.run and context.tools.keys() == registered_tools.keys():
        return None
    candidate_tools = service.list_candidate_tools(selection) | (
        dict(registered_tools) if selection.run else {}
    )
    return [
        candidate_tools[name]
        for name in dict.fromkeys([*context.tools, *expected])
        if name in candidate_tools
    ]
