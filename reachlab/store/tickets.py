"""Storage for tickets: calls that await approval."""

import json
from dataclasses import dataclass, fields
from typing import Any, Literal

from reachlab.core.jsonable import dump_json, escape_surrogates
from reachlab.store.database import Database
from reachlab.store.statements import build_insert_sql

LIVE_CONDITION = "state IN ('open', 'approved')"


@dataclass(frozen=True, slots=True, kw_only=True)
class Ticket:
    """A call that requires approval, with its context and decision. Timestamps are Unix seconds."""

    id: str
    state: Literal["open", "approved", "rejected", "expired", "withdrawn", "closed"]
    """`approved` has not yet run. `closed` was approved, and then ran or was refused by a later check.

    `withdrawn` belongs to a run that was cancelled because its notebook cell was executed again.
    """
    call: int
    """The call's id in the log."""
    agent: str
    tool: str
    version: str
    hash: str
    created_at: float
    expires_at: float
    may_allow: bool
    """Whether the approver may grant a standing approval for the tool."""
    sealed: bool
    """Whether `arguments` has a redacted secret, whose value only the requesting process holds."""
    always: bool = False
    decided_by: str | None = None
    decided_at: float | None = None
    reason: str | None = None
    run: str | None = None
    step: int | None = None
    variant: str | None = None
    conversation: str | None = None
    model: str | None = None
    request: str | None = None
    reasoning: str | None = None
    asked: Any = None
    """The original arguments, if the approver edited them."""
    arguments: Any
    defaults: dict[str, Any]
    """The tool's default values for omitted arguments."""

    @property
    def is_live(self) -> bool:
        """Whether the call can still be executed."""
        return self.state in ("open", "approved")

    @property
    def is_edited(self) -> bool:
        """Whether the approver changed the arguments."""
        return self.asked is not None

    @property
    def requested_arguments(self) -> Any:
        """The arguments that the caller asked for, before any edit."""
        return self.asked if self.is_edited else self.arguments

    def to_dict(self) -> dict[str, Any]:
        """Return the ticket as JSON values."""
        return {name: getattr(self, name) for name in _COLUMNS}


_COLUMNS = [field.name for field in fields(Ticket)]
_JSON_COLUMNS = ("asked", "arguments", "defaults")
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM tickets"


class TicketStore:
    """Callers must read a ticket and save its next state inside one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def save_ticket(self, ticket: Ticket) -> None:
        """Insert or replace `ticket`."""
        row = ticket.to_dict()
        row.update({name: escape_surrogates(dump_json(row[name])) for name in _JSON_COLUMNS})
        self._db.execute(build_insert_sql("tickets", *row, replace=True), list(row.values()))

    def get_ticket(self, ticket_id: str) -> Ticket | None:
        """Return the ticket with `ticket_id`, or `None`."""
        return next(map(_parse_row, self._db.query(f"{_SELECT} WHERE id = ?", (ticket_id,))), None)

    def list_live(self) -> list[Ticket]:
        """Return the open and approved tickets, oldest first."""
        return [
            _parse_row(row) for row in self._db.query(f"{_SELECT} WHERE {LIVE_CONDITION} ORDER BY created_at")
        ]

    def list_live_summaries(self) -> list[tuple[str, str, str, float]]:
        """Return (id, state, tool hash, expiry) for each live ticket. This is cheap enough to poll."""
        return self._db.query(f"SELECT id, state, hash, expires_at FROM tickets WHERE {LIVE_CONDITION}")

    def list_decided_runs(self, now: float) -> list[tuple[str, str]]:
        """Return (id, query) for each waiting run that has no unexpired open ticket, newest first."""
        return self._db.query(
            f"""SELECT id, query FROM runs WHERE status = 'waiting' AND id NOT IN (
                SELECT run FROM tickets
                WHERE {LIVE_CONDITION} AND state = 'open' AND expires_at > ? AND run NOTNULL
            ) ORDER BY started_at DESC""",
            (now,),
        )

    def count_live(self, agent: str, now: float) -> int:
        """Return the number of unexpired open and approved tickets of `agent`."""
        sql = f"SELECT count(*) FROM tickets WHERE {LIVE_CONDITION} AND agent = ? AND expires_at > ?"
        return int(self._db.query(sql, (agent, now))[0][0])


def _parse_row(values: tuple[Any, ...]) -> Ticket:
    row = dict(zip(_COLUMNS, values, strict=True))
    row.update({name: json.loads(row[name]) for name in _JSON_COLUMNS})
    row.update({name: bool(row[name]) for name in ("may_allow", "sealed", "always")})
    return Ticket(**row)
