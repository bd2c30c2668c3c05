"""The cache of trial replies, which avoids paying for the same request twice."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from reachlab.store.database import Database

_MAX_KEYS_PER_QUERY = 900
SNAPSHOT_SEPARATOR = "\n"
"""Joins the names in `TrialReply.model` if the steps of one run reported different models."""


class TrialReply(NamedTuple):
    """A model's reply in one trial."""

    asked_at: float
    kind: str
    calls: list[tuple[str, dict[str, Any] | None]]
    """Each call's tool name, as sent to the model, and its arguments."""
    text: str
    repairs: str
    input_tokens: int | None
    output_tokens: int | None
    seconds: float
    model: str | None = None
    """The model that the reply reported, which for an alias is its snapshot."""
    cohort_id: int | None = None
    """Shared by the trials that one comparison requested from one model."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from the provider's prompt cache."""
    cache_write_tokens: int | None = None
    """The part of `input_tokens` that was written to the provider's prompt cache."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that the model spent on reasoning."""
    reasoning: str = ""
    """The model's reasoning text, if the server returned it."""
    adjustments: str = ""
    """The settings that were changed so that the server accepted the request, one per line."""
    request_count: int = 1
    """The number of model requests that the token counts sum."""
    cost: float | None = None
    """In US dollars, or `None` if the price or the token counts are unknown."""
    uncached_cost: float | None = None
    """The cost without the provider's prompt cache."""


_INSERT_REPLY = f"INSERT OR REPLACE INTO trials VALUES (?{', ?' * len(TrialReply._fields)})"


class TrialStore:
    """Replies are keyed by the hash of the endpoint, model, exact request and repeat index."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def save_reply(self, key: bytes, reply: TrialReply) -> None:
        """Commit `reply` under `key`."""
        row = (key, *reply[:2], json.dumps(reply.calls), *reply[3:])
        self._db.execute(_INSERT_REPLY, row)

    def find_replies(self, keys: Collection[bytes]) -> dict[bytes, TrialReply]:
        """Return the cached replies for `keys`, omitting cache misses."""
        key_list, replies = list(keys), {}
        for start in range(0, len(key_list), _MAX_KEYS_PER_QUERY):
            batch = key_list[start : start + _MAX_KEYS_PER_QUERY]
            rows = self._db.query(f"SELECT * FROM trials WHERE key IN ({','.join('?' * len(batch))})", batch)
            for key, asked_at, kind, calls, *rest in rows:
                replies[key] = TrialReply(asked_at, kind, json.loads(calls), *rest)
        return replies

    def list_cohort_links(self) -> list[tuple[int, int]]:
        """Return the pairs of cohort ids that are known to come from the same model."""
        return self._db.query("SELECT cohort_id, linked_id FROM cohort_links")

    def link_cohorts(self, cohort_id: int, linked_id: int) -> None:
        """Record that two cohorts come from one model."""
        self._db.execute("INSERT OR IGNORE INTO cohort_links VALUES (?, ?)", (cohort_id, linked_id))

    def unlink_cohorts(self, cohort_id: int, linked_id: int) -> None:
        """Undo `link_cohorts`."""
        self._db.execute(
            "DELETE FROM cohort_links WHERE cohort_id = ? AND linked_id = ?", (cohort_id, linked_id)
        )

    def list_stale_cohorts(self) -> set[int]:
        """Return the ids of the cohorts whose model has since changed."""
        return {cohort_id for (cohort_id,) in self._db.query("SELECT cohort_id FROM stale_cohorts")}

    def mark_cohorts_stale(self, cohort_ids: Collection[int]) -> None:
        """Record that the model of these cohorts has changed."""
        with self._db.transaction():
            for cohort_id in cohort_ids:
                self._db.execute("INSERT OR IGNORE INTO stale_cohorts VALUES (?)", (cohort_id,))
