"""Storage for finished comparisons. Large values are content-addressed parts, which rows share."""

import json
import zlib
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from reachlab.core.errors import InputError, StoreError
from reachlab.store.database import Database

ComparisonKind = Literal["compare", "explore", "confirm"]


class ComparisonRow(NamedTuple):
    """A saved comparison, without the content of its parts."""

    created_at: float
    kind: ComparisonKind
    git_commit: str | None
    verdict: str
    totals: list[dict[str, Any]]
    """The accuracy, tokens and cost of each model and variant. The first is the first model's baseline."""
    part_keys: Mapping[str, str]


class ComparisonStore:
    """Rows and parts are immutable, so a refreshed or replaced trial changes no saved comparison."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def save_part(self, content: bytes, redact_content: Callable[[bytes], bytes] | None = None) -> str:
        """Store the JSON `content`, and return its key. Only a new part is redacted and compressed."""
        key = sha256(content).hexdigest()[:32]
        if not self._db.query("SELECT 1 FROM comparison_parts WHERE key = ?", (key,)):
            compressed = zlib.compress(redact_content(content) if redact_content else content, level=1)
            self._db.execute("INSERT OR IGNORE INTO comparison_parts VALUES (?, ?)", (key, compressed))
        return key

    def read_part(self, key: str) -> Any:
        """Return the JSON value that is stored under `key`."""
        try:
            [(content,)] = self._db.query("SELECT content FROM comparison_parts WHERE key = ?", (key,))
            return json.loads(zlib.decompress(content))
        except (ValueError, zlib.error) as error:
            raise StoreError(
                "a part of the saved comparison is missing or corrupt. Restore a backup.", self._db.path
            ) from error

    def save_row(self, row: ComparisonRow) -> int:
        """Store `row`, and return its id."""
        values = (*row[:4], json.dumps(row.totals), json.dumps(row.part_keys))
        [(comparison_id,)] = self._db.query(
            "INSERT INTO comparisons VALUES (NULL, ?, ?, ?, ?, ?, ?) RETURNING id", values
        )
        return int(comparison_id)

    def list_rows(self, limit: int | None = None) -> dict[int, ComparisonRow]:
        """Return the newest `limit` rows by id, newest first. `None` returns all."""
        rows = self._db.query(
            "SELECT * FROM comparisons ORDER BY id DESC LIMIT ?", (-1 if limit is None else limit,)
        )
        return dict(map(_parse_row, rows))

    def get_row(self, comparison_id: int | str | None) -> tuple[int, ComparisonRow]:
        """Return the id and the row of `comparison_id`, or of the newest if it is `None`."""
        [(newest_id,)] = self._db.query("SELECT max(id) FROM comparisons")
        if newest_id is None:
            raise InputError("The lab has no saved comparison. `compare` saves each one that it runs.")
        # The column's integer affinity converts numeric text, so this also accepts a NumPy integer.
        id_text = str(newest_id if comparison_id is None else comparison_id)
        if not (rows := self._db.query("SELECT * FROM comparisons WHERE id = ?", (id_text,))):
            raise InputError(
                f"No saved comparison has comparison_id={id_text!r:.40}. The newest is {newest_id};"
                " `list_comparisons` lists them all."
            )
        return _parse_row(rows[0])


def _parse_row(row: tuple[Any, ...]) -> tuple[int, ComparisonRow]:
    comparison_id, created_at, kind, git_commit, verdict, totals, part_keys = row
    return comparison_id, ComparisonRow(
        created_at, kind, git_commit, verdict, json.loads(totals), json.loads(part_keys)
    )
