"""Storage for tasks: calls that run asynchronously to their caller."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from reachlab.core.unicode_escape import escape_invisible
from reachlab.store.database import Database

TaskStatus = Literal["PENDING", "SUCCEEDED", "FAILED", "CANCELLED"]
Phase = Literal["approval", "queued", "running", "stranded", "ended"]

_PUBLIC_FIELDS = (
    *("id", "status", "phase", "agent", "tool", "ticket", "summary"),
    *("created_at", "started_at", "ended_at", "estimate_seconds", "remaining_seconds"),
)
_SELECT = """SELECT tasks.id, tasks.status, tasks.agent, tasks.tool, ticket, summary, created_at, started_at,
    ended_at, estimate_seconds, tasks.call, by_model, repeatable, recoveries, version,
    CASE WHEN instead THEN 'ok' ELSE calls.status END, error, runner
    FROM tasks LEFT JOIN calls ON calls.id = tasks.call LEFT JOIN runners ON runners.call = tasks.call"""
_ESTIMATE_SAMPLE_SIZE = 25
_MAX_SCANNED_CALLS = 10_000
"""Bounds the scan by tool. An index on `calls.tool` would slow every call."""


@dataclass(frozen=True, slots=True, repr=False)
class Task:
    """A snapshot of a task. Timestamps are Unix seconds."""

    id: str
    status: TaskStatus
    agent: str
    tool: str
    ticket: str | None
    summary: str | None
    """The reason for a failure or cancellation, or what the task is waiting for."""
    created_at: float
    started_at: float | None
    ended_at: float | None
    estimate_seconds: float | None
    """The median duration of the tool's recent successful calls, or `None` if there are none."""
    call: int
    by_model: bool
    repeatable: bool
    recoveries: int
    version: str | None
    call_status: str | None
    call_error: str | None
    runner: str | None
    phase: Phase = "ended"

    @property
    def done(self) -> bool:
        """Whether the task has succeeded, failed or been cancelled."""
        return self.status != "PENDING"

    @property
    def remaining_seconds(self) -> float | None:
        """`estimate_seconds` minus the elapsed running time, or `None` if done or unknown."""
        if self.done or self.estimate_seconds is None:
            return None
        elapsed_seconds = time.time() - self.started_at if self.started_at and self.phase == "running" else 0
        return max(0.0, self.estimate_seconds - elapsed_seconds)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that the task's agent may read, as JSON values."""
        return {name: getattr(self, name) for name in _PUBLIC_FIELDS}

    def __repr__(self) -> str:
        state = self.status if self.done else f"{self.status} ({self.phase})"
        lines = [f"Task {self.id}: {self.tool} for {self.agent}, {state}.", self.summary]
        if self.ended_at and self.started_at:
            lines[0] = f"{lines[0]} It ran for {self.ended_at - self.started_at:,.1f} s."
        elif self.estimate_seconds is not None and not self.done:
            lines[0] = f"{lines[0]} This tool usually takes {self.estimate_seconds:,.1f} s."
        return escape_invisible("\n".join(filter(None, lines)))


class TaskStore:
    """Updates apply only to pending tasks, so the first final status to be written wins."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def add_task(
        self,
        task_id: str,
        call_id: int,
        agent: str,
        tool: str,
        by_model: bool,
        estimate_seconds: float | None,
    ) -> None:
        """Insert a pending task for the logged call `call_id`."""
        self._db.execute(
            "INSERT INTO tasks (id, call, agent, tool, by_model, estimate_seconds, created_at)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            (task_id, call_id, agent, tool, by_model, estimate_seconds, time.time()),
        )

    def get_task(self, task_id: str) -> Task | None:
        """Return the task with `task_id`, or `None`."""
        return next(iter(self._query_tasks("tasks.id = ?", task_id)), None)

    def find_by_call(self, call_id: int | None) -> Task | None:
        """Return the task for `call_id`, or `None`."""
        return next(iter(self._query_tasks("tasks.call = ?", call_id)), None)

    def list_pending(self) -> list[Task]:
        """Return the pending tasks, oldest first."""
        return self._query_tasks("tasks.status = 'PENDING' ORDER BY tasks.call")

    def list_pending_by_run(self, run_id: str) -> list[Task]:
        """Return the pending tasks of the run `run_id`."""
        return self._query_tasks("tasks.status = 'PENDING' AND run = ?", run_id)

    def list_recent(self, agent: str | None, limit: int) -> list[Task]:
        """Return up to `limit` tasks of `agent` (`None`: all agents), newest first."""
        agent_condition = "?1 IS NULL" if agent is None else "tasks.agent = ?1"
        return self._query_tasks(f"{agent_condition} ORDER BY tasks.call DESC LIMIT ?2", agent, limit)

    def record_start(self, task_id: str, repeatable: bool) -> bool:
        """Record the start of an attempt. Return `False` if the task is no longer pending."""
        return self._update_pending(
            task_id,
            "started_at = ifnull(started_at, ?), repeatable = repeatable AND ?",
            time.time(),
            repeatable,
        )

    def record_restart(self, task_id: str) -> None:
        """Increment `recoveries`, if the task had already started."""
        self._update_pending(task_id, "recoveries = recoveries + (started_at NOTNULL)")

    def record_end(self, task_id: str, status: TaskStatus, summary: str | None) -> bool:
        """Set the final `status`. Return `False` if the task is no longer pending."""
        return self._update_pending(
            task_id, "status = ?, summary = ?, ended_at = ?", status, summary, time.time()
        )

    def estimate_duration(self, tool: str) -> float | None:
        """Return the median seconds of recent successful calls to `tool`, including direct calls."""
        success_condition = "status = 'ok' AND attempts AND load_test IS NULL AND tool = ?1"
        rows = self._db.query(
            f"""SELECT * FROM (SELECT id, execution_ms FROM calls
                    WHERE id > (SELECT max(id) FROM calls) - ?2 AND {success_condition}
                    ORDER BY id DESC LIMIT ?3)
                UNION SELECT id, execution_ms FROM calls WHERE {success_condition} AND id IN (
                    SELECT call FROM tasks WHERE tool = ?1 AND status = 'SUCCEEDED'
                    ORDER BY call DESC LIMIT ?3)
                ORDER BY id DESC LIMIT ?3""",
            (tool, _MAX_SCANNED_CALLS, _ESTIMATE_SAMPLE_SIZE),
        )
        from statistics import median

        return median(float(ms) for _, ms in rows) / 1000 if rows else None

    def _query_tasks(self, condition: str, *values: Any) -> list[Task]:
        return [Task(*row) for row in self._db.query(f"{_SELECT} WHERE {condition}", values)]

    def _update_pending(self, task_id: str, assignments: str, *values: Any) -> bool:
        sql = f"UPDATE tasks SET {assignments} WHERE id = ? AND status = 'PENDING'"
        return self._db.execute(sql, (*values, task_id)).rowcount == 1
