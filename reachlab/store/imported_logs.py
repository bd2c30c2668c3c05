"""Storage for conversations imported from other agents' logs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from reachlab.core.case import Message
from reachlab.store.database import Database
from reachlab.store.statements import build_insert_sql, build_update_sql

Row = dict[str, Any]

_HISTORY_SQL = """WITH RECURSIVE chain (depth, parent, body) AS (
    SELECT 0, parent, body FROM imported_messages
    WHERE hash = (SELECT message FROM imported_replies WHERE id = ?)
    UNION ALL SELECT depth + 1, m.parent, m.body FROM chain JOIN imported_messages m ON m.hash = chain.parent
) SELECT body FROM chain ORDER BY depth DESC"""

_USER_MESSAGE_SQL = """WITH RECURSIVE chain (parent, body, role) AS (
    SELECT message, NULL, '' FROM imported_replies WHERE id = ?
    UNION ALL SELECT m.parent, m.body, json_extract(m.body, '$.role')
    FROM chain JOIN imported_messages m ON m.hash = chain.parent WHERE chain.role != 'user'
) SELECT body FROM chain WHERE role = 'user'"""

_IMPORT_CACHE_KIB = 128 * 1024
_OPERATION_COLUMNS = ("key", "tool", "at", "duration_ms", "status", "agent", "variant", "model", "error")
_INSERT_OPERATION_SQL = f"""INSERT OR IGNORE INTO imported_operations ({", ".join(_OPERATION_COLUMNS)}, pick)
    VALUES ({"?, " * len(_OPERATION_COLUMNS)}
    (SELECT id FROM imported_picks WHERE reply = ? ORDER BY id LIMIT 1 OFFSET ?))"""


class ImportStore:
    """Callers must write inside `open_transaction`, so that an import is atomic."""

    def __init__(self, db: Database) -> None:
        self._db = db

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Open a transaction with a larger page cache, since inserts under hash keys touch random pages."""
        with self._db.transaction():
            [(cache_size,)] = self._db.query("PRAGMA cache_size")
            self._db.execute(f"PRAGMA cache_size = -{_IMPORT_CACHE_KIB}")
            try:
                yield
            finally:
                self._db.execute(f"PRAGMA cache_size = {cache_size:d}")

    def add_message(self, message_hash: str, parent_hash: str | None, body: str, *, replace: bool) -> None:
        """Store `body` under `message_hash`, the hash of the conversation up to and including it."""
        conflict_action = "REPLACE" if replace else "IGNORE"
        self._db.execute(
            f"INSERT OR {conflict_action} INTO imported_messages VALUES (?, ?, ?)",
            (message_hash, parent_hash, body),
        )

    def add_tools(self, tool_set_hash: str, tools_json: str) -> None:
        """Store `tools_json` under `tool_set_hash`."""
        self._db.execute("INSERT OR IGNORE INTO imported_tools VALUES (?, ?)", (tool_set_hash, tools_json))

    def find_reply(self, key: str, *, only_from_history: bool = False) -> tuple[int, bool, bool] | None:
        """Return the reply's id, whether it was seen only as history, and whether its request is stored."""
        rows = self._db.query(
            "SELECT id, secondhand, parent IS NOT NULL FROM imported_replies"
            " JOIN imported_messages ON hash = message WHERE key = ? AND secondhand >= ?",
            (key, only_from_history),
        )
        return rows[0] if rows else None

    def has_history_key(self, history_key: str) -> bool:
        """Return whether a reply has `history_key`, the hash of the reply and the message before it."""
        return bool(self._db.query("SELECT 1 FROM imported_replies WHERE echo = ? LIMIT 1", (history_key,)))

    def add_reply(self, row: Row, calls: Sequence[tuple[str | None, str | None]]) -> int:
        """Insert `row` into `imported_replies`, and each (tool, arguments) pair in `calls`. Return its id."""
        reply_id = self._db.execute(build_insert_sql("imported_replies", *row), list(row.values())).lastrowid
        for call in calls or [(None, None)]:
            self._db.execute("INSERT INTO imported_picks VALUES (NULL, ?, ?, ?)", (reply_id, *call))
        return int(reply_id or 0)

    def add_operation(self, row: Row, reply_id: int | None, call_index: int) -> bool:
        """Insert `row` into `imported_operations`, linked to its call. Return whether it is new."""
        values = (*(row[name] for name in _OPERATION_COLUMNS), reply_id, call_index)
        return self._db.execute(_INSERT_OPERATION_SQL, values).rowcount > 0

    def update_reply(self, reply_id: int, row: Row) -> None:
        """Update the reply's columns from `row`. Its tool selections and their labels are unchanged."""
        self._db.execute(build_update_sql("imported_replies", *row), [*row.values(), reply_id])

    def load_messages(self, reply_id: int) -> list[Message]:
        """Return the conversation up to and including the reply."""
        return [json.loads(body) for (body,) in self._db.query(_HISTORY_SQL, (reply_id,))]

    def find_user_message(self, reply_id: int) -> Message | None:
        """Return the last user message before the reply, or `None` if the log has none."""
        return next((json.loads(body) for (body,) in self._db.query(_USER_MESSAGE_SQL, (reply_id,))), None)

    def get_tools_json(self, reply_id: int) -> str | None:
        """Return the JSON of the tools available for the reply, or `None` if they were not logged."""
        sql = "SELECT t.tools FROM imported_replies r JOIN imported_tools t ON t.hash = r.tools WHERE id = ?"
        return next((str(tools) for (tools,) in self._db.query(sql, (reply_id,))), None)

    def get_arguments(self, selection_id: int) -> str | None:
        """Return the arguments of an imported call, or `None` for an answer."""
        arguments: str | None = self._db.query(
            "SELECT arguments FROM imported_picks WHERE id = ?", (selection_id,)
        )[0][0]
        return arguments
