"""Storage for the call log and for idempotent request ids."""

import json
import time
from collections.abc import Sequence
from typing import Any

from reachlab.store.database import Database
from reachlab.store.redactions import RedactionStore
from reachlab.store.statements import build_insert_sql, build_update_sql

TOTAL_MS_SQL = "gateway_ms + queue_ms + execution_ms"
"""The caller's total latency, excluding the approval wait."""
_MAX_INLINE_CHARACTERS = 256
_PAYLOAD_COLUMNS = ("arguments", "result")


class CallStore:
    """Reads and writes rows of `calls` as dicts keyed by column name."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.redactions = RedactionStore(db)

    def save_call(self, call_id: int | None, row: dict[str, Any]) -> int:
        """Update the row `call_id`, or insert a row if it is `None`. Return the row's id."""
        if max(len(row.get("arguments") or ""), len(row.get("result") or "")) <= _MAX_INLINE_CHARACTERS:
            return self._write_row(call_id, row)
        long_payloads = {
            column: row[column]
            for column in _PAYLOAD_COLUMNS
            if len(row.get(column) or "") > _MAX_INLINE_CHARACTERS
        }
        with self._db.transaction():
            call_id = self._write_row(call_id, row | dict.fromkeys(long_payloads))
            for column, body in long_payloads.items():
                self._db.execute("INSERT OR REPLACE INTO payloads VALUES (?, ?, ?)", (call_id, column, body))
        return call_id

    def save_call_with_content(self, call_id: int | None, row: dict[str, Any], content: str) -> int:
        """Like `save_call`, and store `content`: the JSON of the blocks that accompany the call's result."""
        with self._db.transaction():
            call_id = self.save_call(call_id, row)
            self._db.execute("INSERT OR REPLACE INTO payloads VALUES (?, 'content', ?)", (call_id, content))
        return call_id

    def get_content(self, call_id: int) -> list[dict[str, Any]] | None:
        """Return the content blocks that accompany the result of `call_id`, or `None`."""
        rows = self._db.query("SELECT body FROM payloads WHERE call = ? AND part = 'content'", (call_id,))
        return json.loads(rows[0][0]) if rows else None

    def get_call(self, call_id: int) -> dict[str, Any] | None:
        """Return the row `call_id` with its complete `arguments` and `result`, or `None`."""
        rows = self._db.query("SELECT * FROM call_log WHERE id = ?", (call_id,))
        if not rows:
            return None
        *values, arguments, result = rows[0]
        names = [column[1] for column in self._db.query("PRAGMA table_info(calls)")]
        return dict(zip(names, values, strict=True)) | {"arguments": arguments, "result": result}

    def get_status_and_runner(self, call_id: int) -> tuple[str | None, str | None]:
        """Return the call's status and the id of the runner that is executing it."""
        rows = self._db.query(
            "SELECT status, runner FROM calls LEFT JOIN runners ON call = id WHERE id = ?", (call_id,)
        )
        return rows[0] if rows else (None, None)

    def get_id_range(self) -> tuple[int, int]:
        """Return the lowest and the highest call id, or (0, 0) if the log is empty."""
        [(first_id, last_id)] = self._db.query(
            "SELECT (SELECT min(id) FROM calls), (SELECT max(id) FROM calls)"
        )
        return first_id or 0, last_id or 0

    def list_recent_summaries(self, limit: int) -> list[tuple[int, float, str, str, str, float, str]]:
        """Return (id, time, agent, tool, status, total ms, truncated error) per call, newest first."""
        columns = f"id, at, agent, tool, status, {TOTAL_MS_SQL}, coalesce(substr(error, 1, 200), '')"
        return self._db.query(f"SELECT {columns} FROM calls ORDER BY id DESC LIMIT ?", (limit,))

    def list_agents(self, min_id: int) -> list[str]:
        """Return the distinct agents of the calls with an id of at least `min_id`."""
        rows = self._db.query("SELECT DISTINCT agent FROM calls WHERE id >= ?", (min_id,))
        return [agent for (agent,) in rows]

    def list_errors(self, call_ids: Sequence[int]) -> list[str]:
        """Return the error message of each of `call_ids` that has one, oldest first."""
        sql = "SELECT error FROM calls WHERE id IN (SELECT value FROM json_each(?)) AND error NOTNULL"
        return [error for (error,) in self._db.query(f"{sql} ORDER BY id", (json.dumps(call_ids),))]

    def find_limit_rate(self, call_ids: Sequence[int]) -> str | None:
        """Return the rate of the limit that refused the largest number of `call_ids`."""
        rows = self._db.query(
            "SELECT limit_rate FROM calls WHERE id IN (SELECT value FROM json_each(?)) AND limit_rate NOTNULL"
            " GROUP BY 1 ORDER BY count(*) DESC LIMIT 1",
            (json.dumps(call_ids),),
        )
        return rows[0][0] if rows else None

    def set_runner(self, call_id: int, runner_id: str | None) -> None:
        """Record `runner_id` as the call's runner, or clear the runner if it is `None`."""
        if runner_id is None:
            self._db.execute("DELETE FROM runners WHERE call = ?", (call_id,))
        else:
            self._db.execute("INSERT OR REPLACE INTO runners VALUES (?, ?)", (call_id, runner_id))

    def find_request(self, agent: str, request_id: str) -> tuple[int, str] | None:
        """Return the id and fingerprint of the first call that `agent` made with `request_id`."""
        rows = self._db.query(
            "SELECT call, fingerprint FROM requests WHERE agent = ? AND request_id = ?", (agent, request_id)
        )
        return rows[0] if rows else None

    def claim_request_id(self, agent: str, request_id: str, fingerprint: str, call_id: int) -> None:
        """Bind `request_id` to `call_id`."""
        self._db.execute(
            "INSERT INTO requests VALUES (?, ?, ?, ?, ?)",
            (agent, request_id, fingerprint, call_id, time.time()),
        )

    def release_request_id(self, agent: str, request_id: str) -> None:
        """Delete the `request_id` of a call that was never executed, so that it can be reused."""
        self._db.execute("DELETE FROM requests WHERE agent = ? AND request_id = ?", (agent, request_id))

    def _write_row(self, call_id: int | None, row: dict[str, Any]) -> int:
        if call_id is None:
            return self._db.execute(build_insert_sql("calls", *row), (*row.values(),)).lastrowid or 0
        self._db.execute(build_update_sql("calls", *row), (*row.values(), call_id))
        return call_id
