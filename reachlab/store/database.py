"""Open and migrate a lab's SQLite database, and share the connection between threads."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from reachlab.core.errors import StoreError
from reachlab.core.interrupts import is_interrupted, raise_pending_interrupt
from reachlab.core.stack_safety import mark_uninterruptible
from reachlab.store.directory import ensure_database_file, probe_write_error, restrict_directory_access
from reachlab.store.mounts import is_on_network

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*"))
"""One numbered directory of SQL files per format version. Released migrations never change."""
BUSY_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.1
"""SQLite's busy wait cannot be interrupted, so it is repeated with this short timeout."""
_INTERRUPT_CHECK_INSTRUCTIONS = 200_000
_DISK_ERROR_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)


class Database:
    """A lock-protected connection. Statements outside `transaction` are autocommitted."""

    def __init__(self, directory: Path) -> None:
        self._lock = threading.RLock()
        try:
            self.path = ensure_database_file(directory)
            self._connection = self._connect(_POLL_SECONDS)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"{directory}: cannot open the lab: {getattr(error, 'strerror', error)}."
            ) from error
        try:
            format_version = self._read_format_version()
            restrict_directory_access(self.path.parent)
            self._configure_pragmas(is_new=not format_version)
            if format_version < len(MIGRATIONS):
                self._apply_migrations()
        except BaseException:
            self.close()
            raise

    @mark_uninterruptible
    def execute(self, sql: str, values: Sequence[Any] = ()) -> sqlite3.Cursor:
        """Execute `sql`, retrying for up to `BUSY_TIMEOUT_SECONDS` while the database is locked."""
        self._acquire_lock()
        try:
            deadline = 0.0
            while True:
                try:
                    return self._connection.execute(sql, values)
                except sqlite3.IntegrityError:
                    raise
                except sqlite3.DatabaseError as error:
                    deadline = deadline or time.monotonic() + BUSY_TIMEOUT_SECONDS
                    if _get_error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise self._convert_error(error) from error
                self._abort_if_interrupted()
                time.sleep(0.001)  # A journal mode change bypasses SQLite's busy timeout.
        finally:
            self._lock.release()

    @mark_uninterruptible
    def query(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        """Execute `sql` and return all rows."""
        self._acquire_lock()
        try:
            return self.execute(sql, values).fetchall()
        finally:
            self._lock.release()

    @contextmanager
    @mark_uninterruptible
    def transaction(self, *, durable: bool = False) -> Iterator[None]:
        """Run the block atomically. Every commit survives a crash; a `durable` one also survives power loss.

        The block holds the lock, so never await inside it. A nested transaction joins the outer one.
        """
        self._acquire_lock()
        try:
            if self._connection.in_transaction:
                yield
                return
            if durable:
                self.execute("PRAGMA synchronous = FULL")
            try:
                self.execute("BEGIN IMMEDIATE")
                yield
                self.execute("COMMIT")
            finally:
                self._connection.rollback()
                if durable:
                    self.execute(f"PRAGMA synchronous = {self._default_synchronous}")
        finally:
            self._lock.release()

    @contextmanager
    def open_reader(self) -> Iterator[sqlite3.Connection]:
        """Open a separate connection for a long read, so that it does not block gateway calls."""
        try:
            with closing(self._connect(BUSY_TIMEOUT_SECONDS)) as connection:
                # Signal handlers run only with Python code. A true result aborts the statement.
                connection.set_progress_handler(is_interrupted, _INTERRUPT_CHECK_INSTRUCTIONS)
                yield connection
        except sqlite3.DatabaseError as error:
            if _get_error_code(error) == sqlite3.SQLITE_INTERRUPT:
                raise_pending_interrupt()
                raise KeyboardInterrupt from None
            raise self._convert_error(error) from error

    def get_write_counters(self) -> tuple[int, int]:
        """Return two counters, at least one of which changes whenever any connection writes."""
        # data_version tracks other connections' commits, and total_changes() this connection's writes.
        [(version, changes)] = self.query("SELECT data_version, total_changes() FROM pragma_data_version")
        return version, changes

    def close(self) -> None:
        """Close the connection."""
        self._acquire_lock()
        try:
            self._connection.close()
        finally:
            self._lock.release()

    def _acquire_lock(self) -> None:
        """Acquire the lock interruptibly, since its holder may be blocked on another process."""
        while not self._lock.acquire(True, _POLL_SECONDS):
            self._abort_if_interrupted()

    def _abort_if_interrupted(self) -> None:
        """On an interrupt, raise `StoreError`, which callers handle. The interrupt is raised afterwards."""
        if is_interrupted():
            raise StoreError("the database is locked, and the wait was interrupted.", self.path)

    def _connect(self, timeout_seconds: float) -> sqlite3.Connection:
        return sqlite3.connect(
            self.path, timeout=timeout_seconds, isolation_level=None, check_same_thread=False
        )

    def _convert_error(self, error: sqlite3.DatabaseError) -> StoreError:
        message, code = f"{error}.", _get_error_code(error)
        if code in _DISK_ERROR_CODES and (disk_error := probe_write_error(self.path)):
            message = f"{disk_error}. Free disk space or grant write access, or use another lab directory."
        elif code == sqlite3.SQLITE_BUSY:
            message = (
                f"another process has held the lock for {BUSY_TIMEOUT_SECONDS} s. "
                "Resume or stop that process."
            )
        elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            message = f"the database is corrupt ({error}). Restore a backup, or use another lab directory."
        return StoreError(message, self.path)

    def _read_format_version(self) -> int:
        """Return the format version, 0 for a new file. Raise `StoreError` if it is unsupported."""
        sql = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        format_version, table_count = self.query(sql)[0]
        if format_version > (max_version := len(MIGRATIONS)):
            raise StoreError(
                f"{self.path} has format {format_version}, and this reachlab reads up to {max_version}. "
                "Upgrade reachlab."
            )
        if table_count and format_version < 1:
            raise StoreError(f"{self.path} is another program's database. Use another lab directory.")
        return int(format_version)

    def _configure_pragmas(self, is_new: bool) -> None:
        # Small pages and rare checkpoints halve the cost of logging a call.
        self.execute("PRAGMA page_size = 2048")
        self.execute("PRAGMA wal_autocheckpoint = 8000")
        if is_new:  # Lets pruning free space incrementally, without copying the file.
            self.execute("PRAGMA auto_vacuum = INCREMENTAL")
        # WAL requires shared memory between all connections, which a network file system does not provide.
        # Enable it only for a new file: the file server sees a local disk, and must not switch back to WAL.
        assignment = " = delete" if is_on_network(self.path) else " = wal" if is_new else ""
        journal_mode = self.query(f"PRAGMA journal_mode{assignment}")[0][0]
        self._default_synchronous = "NORMAL" if journal_mode == "wal" else "FULL"
        self.execute(f"PRAGMA synchronous = {self._default_synchronous}")

    def _apply_migrations(self) -> None:
        with self.transaction(durable=True):
            # Read the version again, since another process may have migrated before the transaction began.
            for migration in MIGRATIONS[self._read_format_version() :]:
                for script in sorted(migration.glob("*.sql")):
                    for statement in _split_statements(script.read_text(encoding="utf-8")):
                        self.execute(statement)
            self.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _get_error_code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _split_statements(script: str) -> Iterator[str]:
    """Yield each statement in `script`. `executescript` would commit the open transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        if sqlite3.complete_statement(statement := statement + line):
            yield statement
            statement = ""
    yield statement
