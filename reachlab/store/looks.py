"""Storage for the looks (interim analyses) at each hypothesis."""

import json
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import NamedTuple

from reachlab.core.digest import compute_digest
from reachlab.store.database import Database

MISSING_SCORE = "?"


class Look(NamedTuple):
    """The data on which one variant was compared with its baseline."""

    hypothesis_key: str
    request_keys: Collection[str]
    design_key: str
    """Equal for looks with the same trials, labels and sampling units."""
    scores: str
    """One character per trial: its score, or `MISSING_SCORE`."""


class LookStore:
    """A look that only repeats an earlier one, or fills in its missing scores, has the same number."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def transaction(self) -> AbstractContextManager[None]:
        """Open a transaction, so that two processes never assign one number to different looks."""
        return self._db.transaction()

    def get_numbers(self, look: Look) -> tuple[int, int]:
        """Return the number of `look`, and the number of the next look at the same cases."""
        keys = set(look.request_keys)
        rows = self._db.query(
            "SELECT max(number), request_keys FROM looks JOIN case_sets USING (case_set_key)"
            " WHERE hypothesis_key = ? GROUP BY case_set_key",
            (look.hypothesis_key,),
        )
        last_number = max(
            (number for number, keys_json in rows if not keys.isdisjoint(json.loads(keys_json))), default=0
        )
        repeated = self._find_repeated(look)
        return (repeated[1], last_number + 1) if repeated else (last_number + 1, last_number + 2)

    def save_look(self, look: Look, number: int) -> None:
        """Store `look` under `number`, which comes from `get_numbers`."""
        if repeated := self._find_repeated(look):
            look_id, _, stored_scores = repeated
            scores = "".join(
                new if old == MISSING_SCORE else old
                for old, new in zip(stored_scores, look.scores, strict=True)
            )
            self._db.execute("UPDATE looks SET marks = ? WHERE id = ?", (scores, look_id))
            return
        keys = sorted(set(look.request_keys))
        case_set_key = compute_digest(keys)
        self._db.execute("INSERT OR IGNORE INTO case_sets VALUES (?, ?)", (case_set_key, json.dumps(keys)))
        self._db.execute(
            "INSERT INTO looks VALUES (NULL, ?, ?, ?, ?, ?)",
            (look.hypothesis_key, number, case_set_key, look.design_key, look.scores),
        )

    def _find_repeated(self, look: Look) -> tuple[int, int, str] | None:
        """Return the id, number and scores of the first look whose non-missing scores match `look`."""
        rows = self._db.query(
            "SELECT id, number, marks FROM looks WHERE hypothesis_key = ? AND design_key = ? ORDER BY id",
            (look.hypothesis_key, look.design_key),
        )
        for look_id, number, scores in rows:
            if all(
                pair[0] == pair[1] or MISSING_SCORE in pair for pair in zip(scores, look.scores, strict=True)
            ):
                return look_id, number, scores
        return None
