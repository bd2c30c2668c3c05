"""A connection pool for one database, with read-only enforcement for each dialect."""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, NoSuchModuleError
from sqlalchemy.pool import QueuePool

from reachlab.core.errors import MissingDependencyError, require_extra
from reachlab.executors.errors import MAX_RESULT_BYTES

# psycopg2 is excluded: it allows several statements in one query, and one of them could be COMMIT.
_READ_ONLY_DRIVERS = {"sqlite", "sqlite+pysqlite", "postgresql+psycopg"}
_READ_ONLY_PRAGMAS = {
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "foreign_key_list",
}
_CONNECT_TIMEOUT_SECONDS = 10


def parse_url(text: str) -> URL | None:
    """Parse `text` as a SQLAlchemy URL, or return `None` if it is invalid."""
    with suppress(ArgumentError, ValueError):
        url = make_url(text)
        return (
            url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url
        )
    return None


def enforces_read_only(url: URL) -> bool:
    """Return whether the driver in `url` can enforce read-only access."""
    return url.drivername in _READ_ONLY_DRIVERS


class Database:
    """Wraps a SQLAlchemy engine. The constructor opens no connection."""

    def __init__(self, url: URL, directory: Path, *, is_writable: bool) -> None:
        self.dialect = url.get_backend_name()
        self.is_writable = is_writable
        self.is_read_only_enforced = not is_writable and enforces_read_only(url)
        options: dict[str, Any] = {}
        if self.dialect == "sqlite" and enforces_read_only(url):
            options["creator"] = lambda: self._open_sqlite(url.database, directory)
        elif self.dialect == "postgresql" and "connect_timeout" not in url.query:
            url = url.update_query_dict({"connect_timeout": str(_CONNECT_TIMEOUT_SECONDS)})
        try:
            with require_extra("sql"):
                # Each tool has its own concurrency limit, so the pool is unbounded.
                self.engine = create_engine(
                    url,
                    poolclass=QueuePool,
                    max_overflow=-1,
                    pool_pre_ping=self.dialect != "sqlite",
                    **options,
                )
        except NoSuchModuleError:
            raise MissingDependencyError(
                f"SQLAlchemy has no dialect {url.drivername!r}. Install its package."
            ) from None
        if self.is_read_only_enforced and self.dialect == "postgresql":
            event.listen(self.engine, "connect", lambda driver, _: setattr(driver, "read_only", True))

    def begin_transaction(self, connection: Connection, timeout_seconds: float) -> None:
        """Begin a call's transaction."""
        if self.dialect == "postgresql":
            # `statement_timeout` applies even if this process dies. Also, after its first query a read-only
            # transaction cannot be switched to read-write.
            parameters = {"limit": str(int(timeout_seconds * 1000) + 1000)}
            connection.execute(text("SELECT set_config('statement_timeout', :limit, true)"), parameters)

    async def close(self) -> None:
        """Close the idle connections."""
        self.engine.dispose()

    def _open_sqlite(self, file: str | None, directory: Path) -> sqlite3.Connection:
        is_in_memory = file in (None, "", ":memory:")
        path = (directory / Path(file or "").expanduser()).resolve()
        if not is_in_memory and not path.is_file():
            raise MissingDependencyError(f"There is no database file {str(path)!r}.")
        uri = ":memory:" if is_in_memory else f"{path.as_uri()}?mode={'rw' if self.is_writable else 'ro'}"
        connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 4 * MAX_RESULT_BYTES)
        if self.is_writable:
            connection.execute("PRAGMA foreign_keys = ON")
        else:
            connection.execute("PRAGMA query_only = ON")
            connection.set_authorizer(_authorize_read_only)
        return connection


def _authorize_read_only(action: int, name: str | None, value: str | None, *_: Any) -> int:
    """Deny ATTACH, VACUUM INTO and PRAGMA assignments, which a read-only connection would still allow."""
    if action == sqlite3.SQLITE_PRAGMA:
        return sqlite3.SQLITE_OK if value is None or name in _READ_ONLY_PRAGMAS else sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK
