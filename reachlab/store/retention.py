"""Delete old calls and runs, and free their disk space."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from reachlab.core.interrupts import sleep_interruptibly
from reachlab.display.text import format_count
from reachlab.store.calls import CallStore
from reachlab.store.database import Database
from reachlab.store.tickets import LIVE_CONDITION

REQUEST_RETENTION_SECONDS = 7 * 86400
"""The minimum retention of a request id's outcome. It is also the maximum duration of a call."""
_CALL_BATCH_SIZE, _CONVERSATION_BATCH_SIZE = 20_000, 2000
_PAGE_BATCH_SIZE = 5000
_PAUSE_SECONDS = 0.03

# ?1 is the pruning cutoff, ?2 is the current time, and ?3 is the request id retention cutoff.
_LIVE_TICKETS = f"tickets WHERE {LIVE_CONDITION} AND expires_at > ?2"
# Follow-up turns, and cases built from labelled calls, need the conversation's earlier turns.
_RETAINED_CONVERSATIONS = f"""SELECT conversation FROM runs
    WHERE status IN ('waiting', 'running') OR ifnull(ended_at, started_at) >= ?1
    OR id IN (SELECT run FROM marks UNION ALL SELECT run FROM {_LIVE_TICKETS})"""
_RETAINED_CALL_CONDITION = f"""at + approval_ms / 1000 >= ?1
    OR EXISTS (SELECT 1 FROM runs WHERE runs.id = calls.run)
    OR EXISTS (SELECT 1 FROM marks WHERE marks.call = calls.id)
    OR id IN (SELECT call FROM {_LIVE_TICKETS})
    OR id IN (SELECT call FROM runners)
    OR id IN (SELECT call FROM tasks WHERE status = 'PENDING' OR ended_at >= ?1)
    OR ((request_id NOTNULL OR status = 'running') AND at + approval_ms / 1000 >= ?3)
    OR id = (SELECT max(id) FROM calls)"""


@dataclass(frozen=True, repr=False)
class PruneSummary:
    """The number of calls and runs that pruning deleted, and the disk space freed."""

    calls: int
    runs: int
    kept: int
    """The number of calls older than the cutoff that are still referenced."""
    freed_bytes: int

    def to_dict(self) -> dict[str, Any]:
        """Return the counts as JSON values."""
        return asdict(self)

    def __repr__(self) -> str:
        text = f"Deleted {format_count(self.calls, 'call')} and {format_count(self.runs, 'run')}"
        text += f", and freed {self.freed_bytes / 1e6:,.1f} MB."
        return f"{text} Kept {format_count(self.kept, 'older call')}, still in use." if self.kept else text


def prune_log(db: Database, before: float) -> PruneSummary:
    """Delete unreferenced calls and runs older than `before`, in Unix seconds.

    Each batch selects and deletes in one transaction, so concurrent use of the lab is safe.
    """
    initial_size, now = _get_database_size(db), time.time()
    cutoffs = (before, now, now - REQUEST_RETENTION_SECONDS)
    run_count, call_count = _prune_runs(db, cutoffs), _prune_calls(db, cutoffs)
    db.execute("DELETE FROM deliveries WHERE state != 'pending' AND due_at < ?", (before,))
    for free_page_count in range(db.query("PRAGMA freelist_count")[0][0], 0, -_PAGE_BATCH_SIZE):
        with _batch_transaction(db):
            # Python's sqlite3 steps the statement only once, which frees one page.
            for _ in range(min(free_page_count, _PAGE_BATCH_SIZE)):
                db.execute("PRAGMA incremental_vacuum(1)")
    db.query("PRAGMA wal_checkpoint(TRUNCATE)")
    kept_count = db.query("SELECT count(*) FROM calls WHERE at < ?", (before,))[0][0]
    return PruneSummary(call_count, run_count, kept_count, max(0, initial_size - _get_database_size(db)))


def _prune_runs(db: Database, cutoffs: tuple[float, float, float]) -> int:
    old_conversations = db.query("SELECT DISTINCT conversation FROM runs WHERE started_at < ?", cutoffs[:1])
    run_ids_sql = f"""SELECT id FROM runs WHERE conversation IN (SELECT value FROM json_each(?4))
        AND conversation NOT IN ({_RETAINED_CONVERSATIONS})"""
    deleted_count = 0
    for start in range(0, len(old_conversations), _CONVERSATION_BATCH_SIZE):
        values = (
            *cutoffs,
            json.dumps([name for (name,) in old_conversations[start : start + _CONVERSATION_BATCH_SIZE]]),
        )
        with _batch_transaction(db):
            db.execute(f"DELETE FROM steps WHERE run IN ({run_ids_sql})", values)
            deleted_count += db.execute(f"DELETE FROM runs WHERE id IN ({run_ids_sql})", values).rowcount
    # A run that awaits a model reply has saved its tool set, but not yet the step that references it.
    db.execute(
        """DELETE FROM offers WHERE hash NOT IN (SELECT offer FROM steps)
        AND NOT EXISTS (SELECT 1 FROM runs WHERE status = 'running')"""
    )
    return deleted_count


def _prune_calls(db: Database, cutoffs: tuple[float, float, float]) -> int:
    first_id, last_id = CallStore(db).get_id_range()
    # A fallback row holds the outcome of the failed call, which has a lower id and so is scanned first.
    fallback_ids: set[int] = set()
    deleted_count = 0
    for start in range(first_id, last_id + 1, _CALL_BATCH_SIZE):
        id_range = (start, start + _CALL_BATCH_SIZE - 1)
        with _batch_transaction(db):
            rows = db.query(
                f"SELECT id, instead, ({_RETAINED_CALL_CONDITION}) FROM calls WHERE id BETWEEN ?4 AND ?5",
                (*cutoffs, *id_range),
            )
            fallback_ids |= {
                fallback_id for _, fallback_id, is_retained in rows if is_retained and fallback_id
            }
            deleted_ids = [
                call_id for call_id, _, is_retained in rows if not is_retained and call_id not in fallback_ids
            ]
            call_ids_sql, values = "(SELECT value FROM json_each(?1))", (json.dumps(deleted_ids),)
            # A replay references the original call's ticket, so also match on the ticket's `call`.
            ticket_ids_sql = f"SELECT ticket FROM calls WHERE id IN {call_ids_sql}"
            db.execute(
                f"DELETE FROM tickets WHERE id IN ({ticket_ids_sql}) AND call IN {call_ids_sql}", values
            )
            db.execute(f"DELETE FROM tasks WHERE call IN {call_ids_sql}", values)
            db.execute(f"DELETE FROM payloads WHERE call IN {call_ids_sql}", values)
            # Keep request ids, so that a late repeat gets a "pruned" error instead of executing again.
            db.execute(f"DELETE FROM calls WHERE id IN {call_ids_sql}", values)
        deleted_count += len(deleted_ids)
    return deleted_count


@contextmanager
def _batch_transaction(db: Database) -> Iterator[None]:
    """Run a transaction, then sleep for up to `_PAUSE_SECONDS` so that blocked writers can proceed."""
    start_time = time.monotonic()
    with db.transaction():
        yield
    sleep_interruptibly(min(_PAUSE_SECONDS, time.monotonic() - start_time))


def _get_database_size(db: Database) -> int:
    return sum(
        file.stat().st_size for file in (db.path, db.path.with_name(f"{db.path.name}-wal")) if file.exists()
    )
