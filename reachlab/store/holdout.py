"""Storage for the holdout split, case exposures, and holdout use counts."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping

from reachlab.store.database import Database


class HoldoutStore:
    """Shared by all comparisons and optimizations in a lab. Cases are identified by request key."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def get_assignments(self) -> dict[str, bool]:
        """Return a mapping from each assigned request key to whether it is in the holdout set."""
        return {key: bool(is_held_out) for key, is_held_out in self._db.query("SELECT * FROM request_sides")}

    def update_assignments(
        self, assign_cases: Callable[[Mapping[str, bool]], dict[str, bool]]
    ) -> dict[str, bool]:
        """Call `assign_cases` with the existing assignments, and save and return its result atomically."""
        with self._db.transaction():
            existing = self.get_assignments()
            assignments = assign_cases(existing)
            self._db.execute(
                "INSERT OR REPLACE INTO request_sides SELECT key, value FROM json_each(?)",
                (json.dumps(dict(assignments.items() - existing.items())),),
            )
        return assignments

    def list_format_1_fingerprints(self) -> set[str]:
        """Return the format 1 fingerprints whose assignments have not been migrated to request keys."""
        return {fingerprint for (fingerprint,) in self._db.query("SELECT fingerprint FROM sides")}

    def migrate_fingerprints(self, request_keys: Mapping[str, str]) -> None:
        """Migrate assignments and uses. `request_keys` maps format 1 fingerprints to request keys."""
        with self._db.transaction():
            for fingerprint, key in request_keys.items():
                self._db.execute(
                    "INSERT INTO request_sides SELECT ?, held_out FROM sides WHERE fingerprint = ?"
                    " ON CONFLICT (request_key) DO UPDATE SET held_out = min(held_out, excluded.held_out)",
                    (key, fingerprint),
                )
                self._db.execute("DELETE FROM sides WHERE fingerprint = ?", (fingerprint,))
            for claim, keys_json in self._db.query("SELECT claim, fingerprints FROM confirmations"):
                migrated = json.dumps(sorted({request_keys.get(old, old) for old in json.loads(keys_json)}))
                self._db.execute(
                    "UPDATE confirmations SET fingerprints = ? WHERE claim = ?", (migrated, claim)
                )

    def record_wordings(self, wording_keys: Iterable[str]) -> None:
        """Record `wording_keys` in creation order, ignoring existing keys."""
        self._db.execute(
            "INSERT OR IGNORE INTO wordings (wording_key) SELECT value FROM json_each(?)",
            (json.dumps(list(wording_keys)),),
        )

    def record_exposure(self, request_keys: Iterable[str]) -> None:
        """Record that the results for `request_keys` were read. Only the first exposure is kept."""
        self._db.execute(
            "INSERT OR IGNORE INTO exposures"
            " SELECT value, (SELECT ifnull(max(id), 0) FROM wordings) FROM json_each(?)",
            (json.dumps(list(request_keys)),),
        )

    def list_exposed(self, before_wording: str | None = None) -> set[str]:
        """Return the exposed request keys; with `before_wording`, only those exposed before it existed."""
        rows = self._db.query(
            "SELECT request_key FROM exposures"
            " WHERE ifnull(last_wording_id < (SELECT id FROM wordings WHERE wording_key = ?), TRUE)",
            (before_wording,),
        )
        return {key for (key,) in rows}

    def count_uses(self, request_keys: Collection[str]) -> int:
        """Return the number of claims that were tested on any of `request_keys`."""
        keys, rows = set(request_keys), self._db.query("SELECT fingerprints FROM confirmations")
        return sum(not keys.isdisjoint(json.loads(keys_json)) for (keys_json,) in rows)

    def get_use_number(self, claim: str, request_keys: Collection[str]) -> int:
        """Return the existing or next use number for `claim`. A repeated claim keeps its number."""
        rows = self._db.query("SELECT number FROM confirmations WHERE claim = ?", (claim,))
        return int(rows[0][0]) if rows else self.count_uses(request_keys) + 1

    def record_use(self, claim: str, request_keys: Collection[str]) -> int:
        """Record that `claim` was tested on `request_keys`, and return its use number."""
        with self._db.transaction():
            use_number = self.get_use_number(claim, request_keys)
            row = (claim, use_number, json.dumps(sorted(request_keys)))
            self._db.execute("INSERT OR IGNORE INTO confirmations VALUES (?, ?, ?)", row)
        return use_number
