"""Query tool selections across calls, run steps and imported logs, and store their labels."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from reachlab.store.database import Database

NO_TOOL, MALFORMED = "none", "(malformed)"
Conditions = Mapping[str, Any]
"""Maps SQL conditions on a selection's columns to the value of each condition's single placeholder."""

# All sources have the same columns. Replays and fallbacks come from the gateway, so they are excluded.
_CALLS_SQL = """SELECT CAST(c.id AS TEXT) AS id, 'call' AS kind, c.tool AS picked, c.at, c.agent, c.variant,
    c.model, c.conversation, c.id AS call, c.run, c.step, NULL AS imported, NULL AS reply, c.status, c.ticket,
    c.error, 0 AS is_final_answer, m.correct, m.should_be,
    c.model IS NOT NULL OR c.agent != 'owner' OR m.pick IS NOT NULL AS counted,
    c.id AS position
    FROM calls c LEFT JOIN marks m ON m.call = c.id
    WHERE NOT c.replayed AND NOT c.fallback AND c.load_test IS NULL"""
_ANSWERS_SQL = f"""SELECT s.run || ':' || s.step AS id, 'answer' AS kind,
    iif(s.kind = 'answer', '{NO_TOOL}', '{MALFORMED}') AS picked, s.started_at AS at, r.agent, r.variant,
    r.model, r.conversation, NULL AS call, s.run, s.step, NULL AS imported, NULL AS reply, NULL AS status,
    NULL AS ticket, NULL AS error,
    s.kind = 'answer' AND EXISTS (SELECT 1 FROM steps WHERE run = s.run AND kind = 'calls')
    AS is_final_answer, m.correct, m.should_be, 1 AS counted, s.rowid AS position
    FROM steps s JOIN runs r ON r.id = s.run
    LEFT JOIN marks m ON m.run = s.run AND m.step = s.step AND m.call IS NULL
    WHERE s.kind IN ('answer', 'malformed')"""
_IMPORTED_SQL = f"""SELECT 'i' || p.id AS id, iif(p.tool IS NULL, 'answer', 'call') AS kind,
    coalesce(p.tool, '{NO_TOOL}') AS picked, r.at, r.agent, r.variant, r.model, r.conversation, NULL AS call,
    NULL AS run, NULL AS step, p.id AS imported, p.reply, o.status, NULL AS ticket, o.error,
    r.is_final_answer, m.correct, m.should_be, 1 AS counted, p.id AS position
    FROM imported_picks p JOIN imported_replies r ON r.id = p.reply LEFT JOIN marks m ON m.imported = p.id
    LEFT JOIN imported_operations o ON o.id = (SELECT max(id) FROM imported_operations WHERE pick = p.id)"""
_SOURCE_QUERIES = (_CALLS_SQL, _ANSWERS_SQL, _IMPORTED_SQL)
_FIRST_MONDAY, _WEEK_SECONDS = 4 * 86400, 7 * 86400

LABELLED: Conditions = {"correct >= ?": 0}
UNLABELLED: Conditions = {"correct IS ?": None}
REJECTED: Conditions = {"status = ?": "rejected", **UNLABELLED}
WRONG: Conditions = {"correct = ?": 0}
MISSING_EXPECTED: Conditions = {"should_be IS ?": None, **WRONG}
UNLABELLED_CALLS: Conditions = {"kind IS ?": "call", **UNLABELLED}


def build_value_condition(column: str, values: Sequence[str]) -> Conditions:
    """Return the condition that `column`, a field of `LoggedSelection`, is in `values`."""
    return {f"{column} IN (SELECT value FROM json_each(?))": json.dumps(values)}


def build_time_condition(bound: str, seconds: float) -> Conditions:
    """Return the condition for the `bound` `since` (inclusive) or `until` (exclusive), in Unix seconds."""
    return {{"since": "at >= ?", "until": "at < ?"}[bound]: seconds}


@dataclass(frozen=True, slots=True)
class LoggedSelection:
    """One tool call that a model selected, or one reply without a tool call."""

    id: str
    kind: Literal["call", "answer"]
    picked: str
    at: float | None
    agent: str | None
    variant: str | None
    model: str | None
    conversation: str | None
    call: int | None
    run: str | None
    step: int | None
    imported: int | None
    reply: int | None
    status: str | None
    ticket: str | None
    error: str | None
    is_final_answer: bool
    """Whether it is an answer that follows a tool result, and so not a decision to use no tool."""
    correct: bool | None
    should_be: tuple[str, ...] | None

    @property
    def expected(self) -> tuple[str, ...] | None:
        """The correct tools, or `None` if the label does not specify them."""
        if self.correct:
            return (self.picked,) if self.kind == "call" else ()
        return self.should_be

    @property
    def label(self) -> str:
        """The label as text, or an empty string if unlabelled."""
        if self.should_be is not None:
            return f"wrong, should be {';'.join(self.should_be) or NO_TOOL}"
        return {None: "", True: "right", False: "wrong"}[self.correct]

    @property
    def week_start(self) -> float | None:
        """The Unix time of Monday 00:00 UTC in the selection's week."""
        return None if self.at is None else self.at - (self.at - _FIRST_MONDAY) % _WEEK_SECONDS


class LabelStore:
    """The owner's direct calls are not model selections, so they are listed only if labelled."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def find_selections(self, where: Conditions, limit: int | None = None) -> list[LoggedSelection]:
        """Return up to `limit` selections that match `where`, newest first."""
        order_sql = "" if limit is None else f"ORDER BY position DESC LIMIT {limit:d}"
        rows = self._query_all_sources("*", {"counted = ?": 1, **where}, order_sql)
        rows.sort(key=lambda row: (row[3] or 0, row[-1]), reverse=True)
        return [_parse_row(row) for row in rows[:limit]]

    def get_call_selection(self, call_id: int) -> LoggedSelection | None:
        """Return the selection for row `call_id` of the call log, or `None`."""
        return next(iter(self._query_source(_CALLS_SQL, call=call_id)), None)

    def get_imported_selection(self, imported_id: int) -> LoggedSelection | None:
        """Return the imported selection with `imported_id`, or `None`."""
        return next(iter(self._query_source(_IMPORTED_SQL, imported=imported_id)), None)

    def list_run_selections(self, run_id: str) -> list[LoggedSelection]:
        """Return the run's selections: calls first, then answers."""
        return self._query_source(_CALLS_SQL, run=run_id) + self._query_source(_ANSWERS_SQL, run=run_id)

    def list_reply_selections(self, selection: LoggedSelection) -> list[LoggedSelection]:
        """Return all selections from the same model reply as `selection`, including itself."""
        if selection.reply is not None:
            return self._query_source(_IMPORTED_SQL, reply=selection.reply)
        if selection.run is not None and selection.call is not None:
            return self._query_source(_CALLS_SQL, run=selection.run, step=selection.step)
        return [selection]

    def count_selections(self, where: Conditions) -> int:
        """Return the number of selections that match `where`."""
        return sum(
            row_count for (row_count,) in self._query_all_sources("count(*)", {"counted = ?": 1, **where})
        )

    def count_unlabelled(self, where: Conditions) -> list[tuple[Any, ...]]:
        """Return (variant, model, agent, week, call count, answer count, rejected count) tuples."""
        week_sql = (
            f"CAST((at - {_FIRST_MONDAY}) / {_WEEK_SECONDS} AS INTEGER) * {_WEEK_SECONDS} + {_FIRST_MONDAY}"
        )
        columns = f"variant, model, agent, {week_sql}, sum(kind = 'call'), sum(kind = 'answer')"
        where = {"counted = ?": 1, **where, **UNLABELLED}
        return self._query_all_sources(f"{columns}, sum(status IS 'rejected')", where, "GROUP BY 1, 2, 3, 4")

    def save_label(self, selection: LoggedSelection) -> None:
        """Store the label of `selection`, or delete the label if `selection.correct` is `None`."""
        if selection.correct is None:
            self._db.execute("DELETE FROM marks WHERE pick = ?", (selection.id,))
            return
        should_be = None if selection.should_be is None else json.dumps(selection.should_be)
        self._db.execute(
            "INSERT OR REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                selection.id,
                selection.call,
                selection.run,
                selection.step,
                selection.imported,
                selection.correct,
                should_be,
                time.time(),
            ),
        )

    def _query_source(self, source_sql: str, **column_values: Any) -> list[LoggedSelection]:
        condition = " AND ".join(f"{column} = ?" for column in column_values)
        sql = f"SELECT * FROM ({source_sql}) WHERE {condition} ORDER BY position"
        return [_parse_row(row) for row in self._db.query(sql, list(column_values.values()))]

    def _query_all_sources(self, columns: str, where: Conditions, suffix_sql: str = "") -> list[Any]:
        queries = [
            f"SELECT {columns} FROM ({source_sql}) WHERE {' AND '.join(where)} {suffix_sql}"
            for source_sql in _SOURCE_QUERIES
        ]
        with self._db.open_reader() as connection:
            return [row for sql in queries for row in connection.execute(sql, list(where.values()))]


def _parse_row(row: Sequence[Any]) -> LoggedSelection:
    *values, is_final_answer, correct, should_be, _, _ = row
    values.append(bool(is_final_answer))
    values += [None if correct is None else bool(correct), should_be and tuple(json.loads(should_be))]
    return LoggedSelection(*values)
