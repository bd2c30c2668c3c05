"""Look up logged tool selections, load their context, and label them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from reachlab.agent.transcript import Step, Transcript
from reachlab.core.case import Message
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.result import Result
from reachlab.core.tool import Tool
from reachlab.core.unicode_escape import escape_invisible
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.imported_logs import ImportStore
from reachlab.store.labels import MALFORMED, NO_TOOL, LabelStore, LoggedSelection
from reachlab.store.runs import RunStore
from reachlab.store.tickets import TicketStore

if TYPE_CHECKING:
    from reachlab.agent.run import Run

_VERDICTS = {"right": True, "wrong": False, "clear": None}


@dataclass
class SelectionContext:
    """The model's input and output for one tool selection."""

    history: list[Message] = field(default_factory=list)
    tools: dict[str, Tool] | None = None
    output: str = ""
    """The call's arguments, or the answer text."""
    rejection_reason: str = ""
    """The approver's reason, if the call was rejected."""
    approver_edit: str = ""
    """A sentence with the approver's name and arguments, if they differ from the model's."""


@dataclass(frozen=True, repr=False)
class LabelResult:
    """A tool selection with its updated label."""

    selection: LoggedSelection

    def to_dict(self) -> dict[str, Any]:
        """Return the selection and its label as JSON values."""
        return asdict(self.selection)

    def __repr__(self) -> str:
        selection = self.selection
        subject = (
            f"Call {selection.id} to {selection.picked}"
            if selection.kind == "call"
            else f"The answer {selection.id}"
        )
        hint = " To use it as a case, set should_be." * (selection.label == "wrong")
        return escape_invisible(f"{subject}: {selection.label or 'unlabelled'}.{hint}")


class SelectionService:
    """Access to tool selections from runs, other agents' gateway calls, and imported logs."""

    def __init__(
        self,
        db: Database,
        open_run: Callable[[str], Run],
        get_registered_tools: Callable[[], Mapping[str, Tool]],
    ) -> None:
        self.store, self.get_registered_tools = LabelStore(db), get_registered_tools
        self._calls, self._runs, self._tickets = CallStore(db), RunStore(db), TicketStore(db)
        self._imports, self._open_run = ImportStore(db), open_run
        self._tool_sets: dict[str, dict[str, Tool]] = {}

    def get_selection(self, reference: Any) -> LoggedSelection:
        """Resolve a result, run, selection or id to a selection. A run resolves to its last step."""
        if hasattr(reference, "steps"):
            reference = f"{reference.id}:{reference.steps[-1].number if reference.steps else 0}"
        selection_id = str(
            reference.id if isinstance(reference, Result | LoggedSelection) else reference
        ).strip()
        selection: LoggedSelection | None = None
        if id_match := re.fullmatch(r"(i?)([0-9]{1,18})", selection_id):
            selection = (self.store.get_imported_selection if id_match[1] else self.store.get_call_selection)(
                int(id_match[2])
            )
        elif step_match := re.fullmatch(r"(\w+):([0-9]{1,9})", selection_id):
            selections = [
                candidate
                for candidate in self.store.list_run_selections(step_match[1])
                if candidate.step == int(step_match[2])
            ]
            if len(selections) > 1:
                calls_text = ", ".join(f"{candidate.id} ({candidate.picked})" for candidate in selections)
                raise InputError(f"Step {selection_id} made several calls. Mark each one: {calls_text}.")
            selection = next(iter(selections), None)
        if selection is None:
            raise InputError(
                f"No pick has the id {selection_id!r:.60}. `picks` lists the ids: 17 for a call, "
                "RUN:STEP for an answer, i17 for an imported pick. "
                "Replays, fallbacks and load tests are not picks."
            )
        return selection

    def set_label(
        self, reference: Any, verdict: str | bool | None, should_be: str | Iterable[str] | None
    ) -> LoggedSelection:
        """Set, change or clear the label of the selection that `reference` identifies."""
        if verdict not in (*_VERDICTS, True, False, None):
            raise InputError(
                f"{format_unknown_name('mark', verdict, _VERDICTS)} Pass a tool name as should_be."
            )
        is_correct = _VERDICTS[verdict] if isinstance(verdict, str) else verdict
        selection = self.get_selection(reference)
        names = (
            None if should_be is None else self._validate_tool_names(selection, _parse_tool_names(should_be))
        )
        if names is not None:
            is_same_tool = (";".join(names) or NO_TOOL) == selection.picked
            if verdict is not None and is_correct != is_same_tool:
                raise InputError(
                    f"{selection.id} picked {selection.picked}, so it cannot be marked {verdict} "
                    f"with should_be={';'.join(names) or NO_TOOL}. "
                    "A mark applies to the tool selection, not the arguments."
                )
            is_correct, names = is_same_tool, None if is_same_tool else names
        elif verdict is None:
            raise InputError("Pass verdict='right', 'wrong' or 'clear', or pass should_be.")
        elif is_correct and (selection.kind == "call" or selection.picked == MALFORMED):
            self._validate_tool_names(selection, (selection.picked,))
        labelled = replace(
            selection, correct=None if is_correct is None else bool(is_correct), should_be=names
        )
        self.store.save_label(labelled)
        return labelled

    def list_candidate_tools(self, selection: LoggedSelection) -> dict[str, Tool]:
        """Return the tools that were available to the model, followed by the other registered tools."""
        available_tools = self._load_available_tools(selection) or {}
        return available_tools | {
            name: tool for name, tool in self.get_registered_tools().items() if name not in available_tools
        }

    def load_context(self, selection: LoggedSelection) -> SelectionContext:
        """Load the context of `selection`. Outside a run, a call's only history is its ticket's request."""
        context = SelectionContext(tools=self._load_available_tools(selection))
        if selection.reply is not None and selection.imported is not None:
            *context.history, reply = self._imports.load_messages(selection.reply)
            context.output = self._imports.get_arguments(selection.imported) or format_message(reply)
        if step := self._find_step(selection):
            context.history = _build_history(self._open_run(str(selection.run)), step.number)
            context.output = step.text
        if selection.call is not None:
            context.output = (self._calls.get_call(selection.call) or {}).get("arguments") or ""
        if ticket := selection.ticket and self._tickets.get_ticket(selection.ticket):
            context.rejection_reason = (ticket.reason or "") if ticket.state == "rejected" else ""
            if ticket.is_edited:
                context.output = json.dumps(ticket.asked, ensure_ascii=False)
                context.approver_edit = (
                    f"{ticket.decided_by or 'An approver'} changed the arguments to "
                    f"{json.dumps(ticket.arguments, ensure_ascii=False)}"
                )
            if ticket.request and not context.history:
                context.history = [{"role": "user", "content": ticket.request}]
        return context

    def list_queries(self, selections: Iterable[LoggedSelection]) -> list[str | None]:
        """Return the user's last message before each selection, or `None` where it was not logged."""
        get_run = cache(self._runs.get_run)

        def find_query(selection: LoggedSelection) -> str | None:
            if selection.reply is not None:
                message = self._imports.find_user_message(selection.reply)
                return format_message(message) if message else None
            if selection.run and (run := get_run(selection.run)):
                return str(run["query"])
            ticket = self._tickets.get_ticket(selection.ticket) if selection.ticket else None
            return ticket.request or None if ticket else None

        return list(map(find_query, selections))

    def _find_step(self, selection: LoggedSelection) -> Step | None:
        if selection.run is None or self._runs.get_run(selection.run) is None:
            return None
        return next(
            (step for step in self._open_run(selection.run).steps if step.number == selection.step), None
        )

    def _load_available_tools(self, selection: LoggedSelection) -> dict[str, Tool] | None:
        read_definitions: Callable[[], list[Any]]
        if step := self._find_step(selection):
            key, read_definitions = step.offer, lambda: self._runs.get_tool_set(step.offer)
        elif selection.reply is not None and (text := self._imports.get_tools_json(selection.reply)):
            key, read_definitions = text, lambda: json.loads(text)
        else:
            return None
        if key not in self._tool_sets:
            tools = (
                Tool(
                    name=definition.get("tool", definition["name"]),
                    description=definition["description"],
                    input_schema=definition["input_schema"],
                )
                for definition in read_definitions()
            )
            self._tool_sets[key] = {tool.name: tool for tool in tools}
        return self._tool_sets[key]

    def _validate_tool_names(self, selection: LoggedSelection, names: tuple[str, ...]) -> tuple[str, ...]:
        candidate_tools = self.list_candidate_tools(selection)
        # If the log does not record the available tools, any name is accepted.
        if self._load_available_tools(selection) is not None or (
            candidate_tools and selection.imported is None
        ):
            for name in names:
                if name not in candidate_tools and (
                    name != selection.picked or self._load_available_tools(selection) is not None
                ):
                    raise InputError(f"{selection.id}: {format_unknown_name('tool', name, candidate_tools)}")
        return names


def format_message(message: Message) -> str:
    """Format the text and tool calls of `message`."""
    content = message.get("content") or ""
    parts = (
        [content]
        if isinstance(content, str)
        else [part.get("text") or f"[{part.get('type')}]" for part in content]
    )
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return "\n".join(
        filter(None, [*parts, *(f"{function['name']}({function['arguments']})" for function in functions)])
    )


def _parse_tool_names(should_be: str | Iterable[str]) -> tuple[str, ...]:
    is_collection = isinstance(should_be, Iterable) and not isinstance(should_be, str)
    names = sorted(
        {str(name).strip() for name in (should_be if is_collection else str(should_be).split(";"))}
    )
    if "" in names or (len(names) > 1 and NO_TOOL in map(str.lower, names)):
        raise InputError(
            f"should_be={should_be!r} is invalid. Pass tool names joined by ';', or none for no call."
        )
    return tuple(name for name in names if name.lower() != NO_TOOL)


def _build_history(run: Run, step_number: int) -> list[Message]:
    """Return the messages before `step_number`, without the variant's system prompt and tool names.

    Those would otherwise leak into the evaluation of another variant.
    """
    turns = run.record.list_turns()
    messages = turns[0].transcript.prefix_messages
    for turn in turns:
        steps = [_restore_tool_names(step) for step in turn.steps]
        messages = Transcript(turn.query, messages, steps).build_messages(
            step_number if turn is run.record else None
        )
    return messages


def _restore_tool_names(step: Step) -> Step:
    if not step.actions:
        return step
    calls = [
        call | {"function": call["function"] | {"name": action.tool}}
        for call, action in zip(step.message["tool_calls"], step.actions, strict=False)
    ]
    return replace(step, message=step.message | {"tool_calls": calls})
