"""Run a named, parameterised query through SQLAlchemy."""

import asyncio
import re
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from typing import Any

from pydantic import PositiveInt
from sqlalchemy import Connection, CursorResult, TextClause, bindparam, text
from sqlalchemy.exc import DBAPIError, StatementError

from reachlab.core.errors import (
    InputError,
    MissingDependencyError,
    ToolError,
    TransientError,
    format_unknown_name,
)
from reachlab.core.jsonable import dump_json
from reachlab.core.record import Record
from reachlab.core.tool import Tool
from reachlab.executors.base import Attempt, Executor, ExecutorDefaults
from reachlab.executors.connection_cache import ConnectionCache
from reachlab.executors.errors import MAX_RESULT_BYTES, build_size_limit_error
from reachlab.executors.sql.database import Database, enforces_read_only, parse_url

_WRITE_ERROR_PATTERN = re.compile(r"read-?only|not authorized|authorization denied|data-modifying", re.I)
# Lost connection, deadlock or serialization failure, insufficient resources, shutdown, lock unavailable.
_TRANSIENT_SQLSTATES = ("08", "40", "53", "57P", "55P03")
_CANCEL_INTERVAL_SECONDS = 0.05
_CLOSE_TIMEOUT_SECONDS = 5
_databases: ConnectionCache[Database] = ConnectionCache()


class _Options(Record):
    kind: str
    url: str
    query: str
    max_rows: PositiveInt = 1000


class _QueryHandle:
    """A handle through which another thread can cancel a running query."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._lock = threading.Lock()
        self._driver_connection: Any = None

    def set_connection(self, driver_connection: Any) -> None:
        # The lock prevents a late cancellation from reaching the connection's next query.
        with self._lock:
            self._driver_connection = driver_connection
        if self.is_cancelled and driver_connection is not None:
            raise TimeoutError

    def cancel_until_done(self, future: Future[Any]) -> None:
        """Cancel repeatedly until `future` is done: a cancellation before the query starts has no effect."""
        while not future.done():
            with self._lock, suppress(Exception):
                name = next(
                    name
                    for name in ("cancel_safe", "interrupt", "cancel")
                    if hasattr(self._driver_connection, name)
                )
                getattr(self._driver_connection, name)()
            wait([future], _CANCEL_INTERVAL_SECONDS)


class SqlExecutor(Executor):
    """Runs a query in read-only mode, unless its tool sets `read_only: false`."""

    defaults = ExecutorDefaults(concurrency=5, timeout=30, retries=2)

    def __init__(self, tool: Tool) -> None:
        super().__init__(tool)
        self._options = self.read_options(_Options)
        self._directory = tool.directory.resolve()
        self._statement = _compile_statement(self._options.query, tool, self.location)
        self._defaults = {
            name: schema.get("default") if isinstance(schema := tool.parameters[name], dict) else None
            for name in text(self._options.query).compile().params
        }
        self._is_writable = "read_only" in tool.settings.model_fields_set and not tool.settings.read_only
        self._thread_pool = ThreadPoolExecutor(2 * self.concurrency, "reachlab-sql")
        self._active_queries: dict[Future[Any], _QueryHandle] = {}
        self.read_only = not self._is_writable
        # The variable may be set later; `_get_database` then validates the URL.
        with suppress(MissingDependencyError):
            if (url := parse_url(self.environment.expand_variables(self._options.url))) is None:
                raise InputError(
                    f"{self.location}: url must be a database URL, such as sqlite:///shop.db or postgresql://host/shop."
                )
            self.read_only &= enforces_read_only(url)

    async def run(self, attempt: Attempt) -> Any:
        """Run the query on a thread. On cancellation, cancel it in the database."""
        query = _QueryHandle()
        future = self._thread_pool.submit(self._run_transaction, self._get_database(), query, attempt)
        self._active_queries[future] = query
        future.add_done_callback(self._active_queries.pop)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            _cancel_query(query, future)
            raise

    async def close(self) -> None:
        """Cancel the active queries, and release the connection pool."""
        active_queries = self._active_queries.copy()
        for future, query in active_queries.items():
            _cancel_query(query, future)
        if active_queries:
            await asyncio.to_thread(wait, list(active_queries), _CLOSE_TIMEOUT_SECONDS)
        self._thread_pool.shutdown(wait=False)
        await _databases.release_connections(self)

    def _get_database(self) -> Database:
        if (url := parse_url(self.environment.expand_variables(self._options.url))) is None:
            raise ToolError("The tool's url is not a database URL, such as postgresql://host/shop.")
        if self.read_only and not self.tool.settings.read_only and not enforces_read_only(url):
            raise MissingDependencyError(
                f"{url.drivername} cannot enforce read-only access. Reload the tool now that its url is set."
            )
        factory = partial(Database, url, self._directory, is_writable=self._is_writable)
        return _databases.acquire_connection(
            (self.lab_directory, url, self._directory, self._is_writable), self, factory
        )

    def _run_transaction(self, database: Database, query: _QueryHandle, attempt: Attempt) -> Any:
        values = {
            name: _to_bind_value(attempt.arguments.get(name, default))
            for name, default in self._defaults.items()
        }
        is_connected = False
        try:
            # Exiting the block rolls back any uncommitted changes.
            with database.engine.connect() as connection:
                is_connected = True
                try:
                    query.set_connection(connection.connection.driver_connection)
                    database.begin_transaction(connection, attempt.timeout)
                    value = self._execute_statement(connection, values)
                finally:
                    query.set_connection(None)
                    if query.is_cancelled:
                        connection.invalidate()
                if self._is_writable and not query.is_cancelled:
                    connection.commit()
                return value
        except StatementError as error:
            raise self._convert_error(
                error, is_connected=is_connected, is_read_only_enforced=database.is_read_only_enforced
            ) from None
        except OverflowError:
            raise ToolError("A number is too large for the database.") from None

    def _execute_statement(self, connection: Connection, values: dict[str, Any]) -> dict[str, Any]:
        # A server-side cursor sends only the fetched rows, but accepts only a single SELECT.
        is_streamed = not self._is_writable or bool(
            re.match(r"\s*select\b(?!.*\binto\b)", self._options.query, re.I | re.S)
        )
        options = {"stream_results": is_streamed, "max_row_buffer": min(self._options.max_rows + 1, 250)}
        with closing(connection.execute(self._statement, values, execution_options=options)) as result:
            return self._fetch_rows(result) if result.returns_rows else {"changed": max(result.rowcount, 0)}

    def _fetch_rows(self, result: CursorResult[Any]) -> dict[str, Any]:
        column_names: list[str] = []
        # A join often produces duplicate column names.
        for column_number, name in enumerate(result.keys(), 1):
            column_names.append(f"{name}_{column_number}" if name in column_names else name)
        rows: list[dict[str, Any]] = []
        total_bytes = 0
        for row in result:
            if len(rows) == self._options.max_rows:
                return {
                    "truncated": True,
                    "note": f"Only the first {len(rows):,} rows are returned.",
                    "rows": rows,
                }
            total_bytes += sum(len(cell) if isinstance(cell, str | bytes) else len(str(cell)) for cell in row)
            if total_bytes > MAX_RESULT_BYTES:
                raise build_size_limit_error()
            rows.append(dict(zip(column_names, row, strict=True)))
        return {"truncated": False, "rows": rows}

    def _convert_error(
        self, error: StatementError, *, is_connected: bool, is_read_only_enforced: bool
    ) -> ToolError:
        full_message = self.environment.redact_secrets(str(error.orig))
        # After its first line, PostgreSQL quotes the query.
        message = " ".join(
            line.strip() for line in full_message.splitlines() if not re.match(r"LINE \d|\s*\^", line)
        )[:1000]
        sqlstate = getattr(error.orig, "sqlstate", None) or ""
        if sqlstate == "57014":
            return TransientError(f"The database cancelled the query: {message}")
        if "string or blob too big" in message:
            return build_size_limit_error()
        is_disconnected = isinstance(error, DBAPIError) and error.connection_invalidated
        is_unreachable = not is_connected and not re.search("authentication|does not exist|password", message)
        if (
            is_disconnected
            or is_unreachable
            or sqlstate.startswith(_TRANSIENT_SQLSTATES)
            or "database is locked" in message
        ):
            return TransientError(f"The database is not available: {message}")
        is_non_select = sqlstate == "42601" and not re.match(
            r"\s*\(*(select|values|table)\b", self._options.query, re.I
        )
        if is_read_only_enforced and (_WRITE_ERROR_PATTERN.search(message) or is_non_select):
            message += ". This tool is read-only, so it runs one SELECT. To write, set `read_only: false`."
        return ToolError(f"The database refused the query: {message}")


def _compile_statement(query: str, tool: Tool, location: str) -> TextClause:
    statement = text(query)
    for name in statement.compile().params:
        if name not in tool.parameters:
            cause = format_unknown_name("parameter", name, tool.parameters)
            raise InputError(f"{location}: query: {cause} For a literal colon, write \\:.")
        if re.search(rf"\bIN\s+:{name}\b", query, re.IGNORECASE):
            statement = statement.bindparams(bindparam(name, expanding=True))
    for name in tool.parameters:
        if re.search(rf"(?<!:):{re.escape(name)}::", query):
            raise InputError(f"{location}: query: write CAST(:{name} AS TYPE), not :{name}::TYPE.")
        if re.search(rf"['%]:{re.escape(name)}\b|\{{{re.escape(name)}\}}", query):
            raise InputError(
                f"{location}: query: write :{name} outside quotes and braces, as in '%' || :{name}."
            )
    return statement


def _to_bind_value(value: Any) -> Any:
    return dump_json(value) if isinstance(value, dict) else value


def _cancel_query(query: _QueryHandle, future: Future[Any]) -> None:
    query.is_cancelled = True
    threading.Thread(
        target=query.cancel_until_done, args=[future], name="reachlab-sql-stop", daemon=True
    ).start()
