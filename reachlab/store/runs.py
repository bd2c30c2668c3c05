"""Storage for runs, their steps, and each step's tool set."""

import json
from collections.abc import Callable
from typing import Any

from reachlab.store.database import Database
from reachlab.store.statements import build_insert_sql
from reachlab.store.tickets import LIVE_CONDITION

Row = dict[str, Any]


class RunStore:
    """Only the process that has claimed a run writes to it."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def save_run(self, run: Row) -> None:
        """Insert or replace a row of `runs`."""
        self._upsert_row("runs", run)

    def save_step(self, step: Row) -> None:
        """Insert or replace a row of `steps`."""
        self._upsert_row("steps", step)

    def save_tool_set(self, tool_set_hash: str, serialize_tools: Callable[[], str]) -> None:
        """Store a tool set as JSON. `serialize_tools` is called only if `tool_set_hash` is new."""
        if not self._db.query("SELECT 1 FROM offers WHERE hash = ?", (tool_set_hash,)):
            self._upsert_row("offers", {"hash": tool_set_hash, "tools": serialize_tools()})

    def claim_run(self, run_id: str, runner_id: str, is_alive: Callable[[str], bool]) -> int | None:
        """Claim the run and return its revision, or return `None` if another live runner owns it."""
        with self._db.transaction():
            owner_id, revision = self._db.query("SELECT runner, revision FROM runs WHERE id = ?", (run_id,))[
                0
            ]
            if owner_id not in (None, runner_id) and is_alive(owner_id):
                return None
            self._db.execute("UPDATE runs SET runner = ? WHERE id = ?", (runner_id, run_id))
            return int(revision)

    def release_run(self, run_id: str, runner_id: str) -> None:
        """Release the claim of `runner_id`, so that another runner can claim the run."""
        self._db.execute("UPDATE runs SET runner = NULL WHERE id = ? AND runner = ?", (run_id, runner_id))

    def get_run(self, run_id: str) -> Row | None:
        """Return the row of `runs` with `run_id`, or `None`."""
        with self._db.transaction():
            cursor = self._db.execute("SELECT * FROM runs WHERE id = ?", (run_id,))
            row = cursor.fetchone()
            return row and dict(zip((column[0] for column in cursor.description), row, strict=True))

    def list_steps(self, run_id: str) -> list[Row]:
        """Return the parsed body of each step of the run, in order."""
        rows = self._db.query("SELECT body FROM steps WHERE run = ? ORDER BY step", (run_id,))
        return [json.loads(body) for (body,) in rows]

    def get_start_and_model(self, run_id: str) -> tuple[float, str] | None:
        """Return the run's start time and model name, or `None` if `run_id` is unknown."""
        return next(iter(self._db.query("SELECT started_at, model FROM runs WHERE id = ?", (run_id,))), None)

    def list_step_timings(self, run_id: str) -> list[tuple[int, float, float, str]]:
        """Return (number, start time, model ms, kind) for each step of the run."""
        return self._db.query("SELECT step, started_at, model_ms, kind FROM steps WHERE run = ?", (run_id,))

    def get_tool_set(self, tool_set_hash: str) -> list[Row]:
        """Return the tool definitions stored under `tool_set_hash`."""
        rows = self._db.query("SELECT tools FROM offers WHERE hash = ?", (tool_set_hash,))
        return list(json.loads(rows[0][0])) if rows else []

    def list_recent_ids(self, limit: int, status: str | None = None) -> list[str]:
        """Return up to `limit` run ids by descending start time, optionally filtered by `status`."""
        sql = "SELECT id FROM runs WHERE status = coalesce(?, status) ORDER BY started_at DESC LIMIT ?"
        return [run_id for (run_id,) in self._db.query(sql, (status, limit))]

    def list_superseded_ids(self, cell_key: str, execution_id: str) -> list[str]:
        """Return the runs with a live ticket that the cell started, other than in `execution_id`."""
        sql = f"""SELECT id FROM runs WHERE id IN (SELECT run FROM tickets WHERE {LIVE_CONDITION})
            AND json_extract(setup, '$.cell[0]') = ? AND json_extract(setup, '$.cell[1]') != ?"""
        return [run_id for (run_id,) in self._db.query(sql, (cell_key, execution_id))]

    def _upsert_row(self, table: str, row: Row) -> None:
        self._db.execute(build_insert_sql(table, *row, replace=True), list(row.values()))
