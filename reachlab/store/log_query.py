"""Filter and read the `calls` and `runs` tables. Table and column names must never come from user input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Self

from reachlab.store.calls import TOTAL_MS_SQL
from reachlab.store.database import Database

_TIME_COLUMNS = {"calls": "at", "runs": "started_at"}
_ORDER_COLUMNS = {"calls": "id", "runs": "started_at"}
_COLUMN_EXPRESSIONS = {
    "calls": {
        "time": "at",
        "arguments": "whole_arguments",
        "result": "whole_result",
        "total_ms": TOTAL_MS_SQL,
        "decided_by": "(SELECT decided_by FROM tickets WHERE tickets.id = call_log.ticket)",
        "asked_arguments": "(SELECT nullif(asked, 'null') FROM tickets WHERE tickets.id = call_log.ticket)",
    },
    "runs": {"time": "started_at", "total_ms": "(ended_at - started_at) * 1000"},
}
_IMPORTED_VIEWS = {"calls": "imported_calls", "runs": "imported_runs"}
_BATCH_SIZE = 20_000


@dataclass(frozen=True)
class LogQuery:
    """The rows of `table` that match `where`. Each filter method returns a narrower copy."""

    db: Database
    table: str
    where: str = "1"
    values: tuple[Any, ...] = ()
    """The parameters of `where`."""
    min_id: int = 0
    """A lower bound on the ids of matching calls."""
    includes_imported: bool = False
    """Whether the timings from imported traces also match. `iter_row_batches` never yields them."""

    @property
    def sources(self) -> list[str]:
        """`table`, and its view of imported timings if they are included."""
        return [self.table, _IMPORTED_VIEWS[self.table]] if self.includes_imported else [self.table]

    def filter_by_values(self, column: str, values: Sequence[Any]) -> Self:
        """Keep the rows whose `column` is in `values`."""
        return self._add_condition(f"{column} IN ({', '.join('?' * len(values))})", *values)

    def filter_by_time(self, since: float | None = None, until: float | None = None) -> Self:
        """Keep the rows that started at or after `since` and before `until`, in Unix seconds."""
        column = _TIME_COLUMNS[self.table]
        query = self if since is None else self._add_condition(f"{column} >= ?", since)
        return query if until is None else query._add_condition(f"{column} < ?", until)

    def filter_by_calls(self, calls: LogQuery) -> Self:
        """Keep the runs that made at least one of `calls`."""
        return self._add_condition(f"id IN (SELECT run FROM calls WHERE {calls.where})", *calls.values)

    def exclude_load_tests(self) -> Self:
        """Keep the calls that are not part of a load test."""
        return self._add_condition("load_test IS NULL")

    def exclude_unfinished(self) -> Self:
        """Keep the calls that have an outcome. Constant fallback values execute no tool, and are excluded."""
        return self._add_condition(
            "attempts OR replayed"
            " OR (status NOT IN ('running', 'pending') AND NOT (fallback AND status = 'ok'))"
        )

    def limit_to_newest(self, row_count: int) -> Self:
        """Keep the newest `row_count` matching rows."""
        if self.includes_imported and self._has_rows_in(self.sources[1]):
            return self._limit_by_time(row_count)
        newest_sql = (
            f"SELECT id FROM {self.table} WHERE {self.where}"
            f" ORDER BY {_ORDER_COLUMNS[self.table]} DESC LIMIT {row_count:d}"
        )
        if self.table == "runs":
            return self._add_condition(f"id IN ({newest_sql})", *self.values)
        [(min_id, max_id)] = self._fetch_rows(f"SELECT min(id), max(id) FROM ({newest_sql})")
        # The unary plus stops SQLite from choosing this id range over a narrower one.
        return replace(self._add_condition("+id <= ?", max_id), min_id=min_id or 2**62)

    def has_rows(self) -> bool:
        """Return whether any row matches. The scan starts at the newest row."""
        sql = f"SELECT 1 FROM {self.table} WHERE {self.where} ORDER BY rowid DESC LIMIT 1"
        return bool(self._fetch_rows(sql)) or any(map(self._has_rows_in, self.sources[1:]))

    def list_distinct_values(self, column: str, limit: int) -> list[Any]:
        """Return up to `limit` distinct non-NULL values of `column`."""
        suffix_sql = f"WHERE {self.where} AND {column} NOTNULL LIMIT {limit:d}"
        queries = (f"SELECT DISTINCT {column} FROM {source} {suffix_sql}" for source in self.sources)
        return list(dict.fromkeys(value for sql in queries for (value,) in self._fetch_rows(sql)))[:limit]

    def iter_row_batches(self, columns: Iterable[str]) -> Iterator[list[Any]]:
        """Yield the rows in batches, oldest first. `columns` may include `time` and `total_ms`."""
        query, source = self, self.table
        if self.table == "calls":
            query, source = self._add_condition("id >= ?", self.min_id), "call_log"
        expressions = ", ".join(_COLUMN_EXPRESSIONS[self.table].get(name, name) for name in columns)
        sql = f"SELECT {expressions} FROM {source} WHERE {query.where} ORDER BY {_ORDER_COLUMNS[self.table]}"
        with self.db.open_reader() as connection:
            cursor = connection.execute(sql, query.values)
            while batch := cursor.fetchmany(_BATCH_SIZE):
                yield batch

    def _has_rows_in(self, source: str) -> bool:
        return bool(self._fetch_rows(f"SELECT 1 FROM {source} WHERE {self.where} LIMIT 1"))

    def _limit_by_time(self, row_count: int) -> Self:
        """Keep the `row_count` rows that started last. Imported rows have no order in common with the log."""
        column = _TIME_COLUMNS[self.table]
        suffix_sql = f"WHERE {self.where} ORDER BY 1 DESC LIMIT {row_count:d}"
        queries = (f"SELECT {column} FROM {source} {suffix_sql}" for source in self.sources)
        times = sorted((time for sql in queries for (time,) in self._fetch_rows(sql)), reverse=True)
        return self.filter_by_time(since=min(times[:row_count], default=inf))

    def _add_condition(self, condition: str, *values: Any) -> Self:
        return replace(self, where=f"{self.where} AND ({condition})", values=(*self.values, *values))

    def _fetch_rows(self, sql: str) -> list[Any]:
        with self.db.open_reader() as connection:
            return connection.execute(sql, self.values).fetchall()
