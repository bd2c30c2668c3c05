"""Storage for variants and their revision history."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from reachlab.core.variant import Variant
from reachlab.store.database import Database


@dataclass(frozen=True, slots=True)
class Revision:
    """One saved version of a variant."""

    number: int
    saved_at: datetime
    variant: Variant


class VariantStore:
    """The table is append-only, so every earlier revision can be restored."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def save_variant(self, variant: Variant) -> None:
        """Save `variant` as a new revision, unless it equals the latest revision."""
        self._append_revision(variant.name, variant.model_dump_json(exclude_defaults=True))

    def remove_variant(self, name: str) -> None:
        """Mark the variant `name` as removed. Its revisions are retained."""
        self._append_revision(name, None)

    def list_current(self) -> dict[str, Variant]:
        """Return the active variants by name, in the order in which they were first saved."""
        rows = self._db.query(
            "SELECT name, body FROM variants JOIN (SELECT name, max(revision) AS revision,"
            " min(rowid) AS first FROM variants GROUP BY name) USING (name, revision)"
            " WHERE body IS NOT NULL ORDER BY first"
        )
        return {name: Variant.model_validate_json(body) for name, body in rows}

    def get_variant(self, name: str) -> Variant | None:
        """Return the latest revision of the variant `name`, or `None` if it is unknown or removed."""
        body = self._get_latest_revision(name)[1]
        return None if body is None else Variant.model_validate_json(body)

    def list_revisions(self, name: str) -> list[Revision]:
        """Return the revisions of the variant `name`, oldest first."""
        rows = self._db.query(
            "SELECT revision, saved_at, body FROM variants WHERE name = ? AND body IS NOT NULL ORDER BY 1",
            (name,),
        )
        return [_parse_revision(*row) for row in rows]

    def mark_loaded(self, name: str) -> None:
        """Record that a spec defined the latest revision of the variant `name`."""
        self._db.execute(
            "INSERT OR REPLACE INTO variant_loads VALUES (?, ?)", (name, self._get_latest_revision(name)[0])
        )

    def get_loaded_revision(self, name: str) -> Revision | None:
        """Return the revision of the variant `name` that a spec defined last, if there is one."""
        rows = self._db.query(
            "SELECT revision, saved_at, body FROM variant_loads JOIN variants USING (name, revision)"
            " WHERE name = ? AND body IS NOT NULL",
            (name,),
        )
        return _parse_revision(*rows[0]) if rows else None

    def _get_latest_revision(self, name: str) -> tuple[int, str | None]:
        rows = self._db.query(
            "SELECT revision, body FROM variants WHERE name = ? ORDER BY 1 DESC LIMIT 1", (name,)
        )
        return rows[0] if rows else (0, None)

    def _append_revision(self, name: str, body: str | None) -> None:
        with self._db.transaction():
            number, latest_body = self._get_latest_revision(name)
            if body != latest_body:
                self._db.execute(
                    "INSERT INTO variants VALUES (?, ?, ?, ?)", (name, number + 1, time.time(), body)
                )


def _parse_revision(number: int, saved_at: float, body: str) -> Revision:
    return Revision(number, datetime.fromtimestamp(saved_at, UTC), Variant.model_validate_json(body))
