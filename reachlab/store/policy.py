"""Storage for the policy and for rate limit counters."""

import time

from reachlab.store.database import Database


class PolicyStore:
    """The table is append-only, so a process synchronizes by reading the new rows."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def save_changes(self, changes: dict[str, str | None]) -> None:
        """Set the body of each key in `changes`. A body of `None` removes the key."""
        with self._db.transaction(durable=True):
            for key, body in changes.items():
                self._db.execute("INSERT INTO policy VALUES (NULL, ?, ?, ?)", (time.time(), key, body))

    def list_changes_since(self, revision: int) -> list[tuple[int, str, str | None]]:
        """Return the changes after `revision`, oldest first."""
        return self._db.query("SELECT revision, key, body FROM policy WHERE revision > ?", (revision,))


class RateLimitStore:
    """Counters shared by all processes. Check and record a hit inside one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get_hit_time(self, counter: str, offset: int) -> float | None:
        """Return the time of the hit at `offset` from the end, where 1 is the latest, or `None`."""
        rows = self._db.query(
            "SELECT at FROM hits WHERE counter = ?1"
            " AND number = (SELECT max(number) FROM hits WHERE counter = ?1) - ?2 + 1",
            (counter, offset),
        )
        return rows[0][0] if rows else None

    def record_hit(self, counter: str, timestamp: float, keep_count: int) -> None:
        """Record a hit, and delete all but the latest `keep_count`."""
        last_number = self._db.query("SELECT max(number) FROM hits WHERE counter = ?", (counter,))[0][0] or 0
        self._db.execute("INSERT INTO hits VALUES (?, ?, ?)", (counter, last_number + 1, timestamp))
        self._db.execute(
            "DELETE FROM hits WHERE counter = ? AND number <= ?", (counter, last_number + 1 - keep_count)
        )
