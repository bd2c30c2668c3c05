"""Text and HTML representations of tickets."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from reachlab.core.jsonable import dump_json
from reachlab.core.result import Result
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import truncate_text
from reachlab.store.tickets import Ticket

_MAX_OUTCOME_CHARACTERS = 600
ArgumentField = tuple[str, str, bool]
"""A name, a value as text, and whether that text is the string itself. Otherwise it is JSON."""


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class TicketView(Ticket):
    """A ticket as it is shown to an approver."""

    outcome: str | None = field(default=None, compare=False)
    """The status, and the redacted value or the error, of an approved call that has ended."""

    @classmethod
    def from_ticket(cls, ticket: Ticket, result: Result | None = None) -> Self:
        """Return a view with the fields of `ticket`, and the outcome `result` of its call."""
        outcome = None
        if result:
            text = truncate_text(
                (result.encoded if result.ok else result.error) or "", _MAX_OUTCOME_CHARACTERS
            )
            outcome = f"{result.status}: {text}" if text else result.status
        return cls(**Ticket.to_dict(ticket), outcome=outcome)

    def to_dict(self) -> dict[str, Any]:
        """Return the ticket as JSON values."""
        return super().to_dict() | {"outcome": self.outcome}

    @property
    def formatted_arguments(self) -> str:
        """The complete arguments as JSON, never truncated, with invisible characters escaped."""
        return _format_json(self.arguments)

    @property
    def decision(self) -> str | None:
        """The decision and its author, such as `Edited and approved by ann`, or `None` if there is none."""
        if self.decided_by is None:
            return None
        approval = "Edited and approved" if self.is_edited else "Approved"
        verb = "Rejected" if self.state == "rejected" else approval
        return escape_invisible(" ".join(f"{verb} by {self.decided_by}".split()))

    def list_argument_sections(self) -> list[tuple[str, list[ArgumentField]]]:
        """Return (heading, fields) for the requested arguments, and for the approver's edit if any."""
        return [
            (heading, [item for name, value in arguments.items() for item in _iter_fields(name, value)])
            for heading, arguments in self._list_argument_versions()
        ]

    def _list_argument_versions(self) -> list[tuple[str, Any]]:
        if not self.is_edited:
            return [("", self.arguments)]
        return [("Asked for", self.asked), ("Changed by the approver to", self.arguments)]

    @property
    def details(self) -> dict[str, str]:
        """Context to display with the arguments, as single-line values by heading."""
        applied_defaults = {
            name: value for name, value in self.defaults.items() if name not in self.arguments
        }
        texts = {
            "Defaults": ", ".join(f"{name}={dump_json(value)}" for name, value in applied_defaults.items()),
            "Request": self.request,
            "Reasoning": self.reasoning,
            "Expires": _format_timestamp(self.expires_at) if self.is_live else None,
            "Decided": self.decided_at and f"by {self.decided_by}, {_format_timestamp(self.decided_at)}",
            "Reason": self.reason,
            "Outcome": self.outcome,
        }
        return {name: escape_invisible(" ".join(text.split())) for name, text in texts.items() if text}

    @property
    def headline(self) -> str:
        """A one-line summary with the state, the requester and the tool."""
        requester = f"{self.model}, as {self.agent}," if self.model else self.agent
        return escape_invisible(
            " ".join(f"Ticket {self.id} ({self.state}): {requester} asks to call {self.tool}".split())
        )

    def __repr__(self) -> str:
        detail_lines = (f"{name}: {text}" for name, text in self.details.items())
        argument_lines = (
            f"{heading}: " * bool(heading) + _format_json(arguments)
            for heading, arguments in self._list_argument_versions()
        )
        return "\n".join([self.headline, *argument_lines, *detail_lines])

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html("views/tickets.html", tickets=[self])


@dataclass(frozen=True)
class ResumableRun:
    """A waiting run whose tickets were decided, or expired, while no process was waiting for them."""

    id: str
    query: str

    @property
    def summary(self) -> str:
        """A sentence with the run's id and request."""
        request = escape_invisible(truncate_text(self.query, 120))
        return f'Run {self.id} ("{request}") has no open ticket, and is waiting to be resumed.'


class TicketList(list[TicketView]):
    """A list of open tickets. `resumable_runs` has the runs that wait only to be resumed, newest first."""

    def __init__(
        self, tickets: Iterable[TicketView] = (), resumable_runs: Iterable[ResumableRun] = ()
    ) -> None:
        super().__init__(tickets)
        self.resumable_runs = list(resumable_runs)

    def to_dict(self) -> dict[str, Any]:
        """The tickets, and the ids of the resumable runs, as JSON values."""
        run_ids = [run.id for run in self.resumable_runs]
        return {"tickets": [ticket.to_dict() for ticket in self], "resumable_runs": run_ids}

    def __repr__(self) -> str:
        ticket_text = "\n\n".join(map(repr, self)) or "No call is waiting for approval."
        run_lines = (f"{run.summary} Use: resume {run.id}" for run in self.resumable_runs)
        return "\n\n".join([ticket_text, *run_lines])

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html("views/ticket_list.html", tickets=self)


def _format_json(value: Any) -> str:
    return escape_invisible(json.dumps(value, indent=2, ensure_ascii=False))


def _iter_fields(name: str, value: Any) -> Iterator[ArgumentField]:
    """Yield one field, or one for each member of a container that has a line break in a string."""
    if isinstance(value, dict | list) and "\\n" in dump_json(value):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_fields(f"{name}.{key}" if isinstance(key, str) else f"{name}[{key}]", member)
    elif isinstance(value, str) and escape_invisible(value) != value:
        # Quotes and doubled backslashes distinguish an escaped character from text that looks like one.
        lines = (json.dumps(line, ensure_ascii=False)[1:-1] for line in value.split("\n"))
        yield name, f'"{"\n".join(lines)}"', False
    elif isinstance(value, str) and value.strip():
        yield name, value, True
    else:
        yield name, json.dumps(value, ensure_ascii=False), False


def _format_timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
