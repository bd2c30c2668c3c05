"""Read selected columns of a large call log into numpy arrays.

Python's sqlite3 allocates an object per cell. To avoid that, SQLite concatenates each column into one string
per chunk of rows, on a thread pool, and numpy parses the strings.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reachlab.store.calls import TOTAL_MS_SQL, CallStore
from reachlab.store.log_query import LogQuery

OK, TIMEOUT, ERROR, REFUSED, REPLAY = range(5)
"""The codes in column `outcome`. Only `OK`, `TIMEOUT` and `ERROR` calls were executed and have a latency."""

_INTEGER_EXPRESSIONS = {
    "id": "id",
    "outcome": f"""CASE
        WHEN attempts THEN CASE status WHEN 'ok' THEN {OK} WHEN 'timeout' THEN {TIMEOUT} ELSE {ERROR} END
        WHEN replayed THEN {REPLAY} ELSE {REFUSED} END""",
    "attempts": "attempts",
    "busy": "ifnull(pool_busy, 0)",
    "size": "ifnull(pool_size, 0)",
}
# Each is non-negative or NULL, and is rounded to six decimals. Times are Unix seconds; durations are ms.
_FLOAT_EXPRESSIONS = {
    "at": "at",
    "approved_at": "at + approval_ms / 1000",
    "total": TOTAL_MS_SQL,
    "model": "model_ms",
    "gateway": "gateway_ms",
    "queue": "queue_ms",
    "approval": "nullif(approval_ms, 0)",
    "execution": "execution_ms",
}
_CHUNK_SIZE = 32_768
_THREAD_COUNT = min(4, os.cpu_count() or 1)
_NULL, _SEPARATOR = b"\xfe", b"\xff"  # These bytes never occur in UTF-8.


def read_columns(query: LogQuery, names: Sequence[str]) -> pd.DataFrame:
    """Read the columns `names` of the matching calls.

    A name in `_INTEGER_EXPRESSIONS` or `_FLOAT_EXPRESSIONS` is numeric. Any other is a text column of
    `calls`, and is read as a categorical.
    """
    sql = _build_chunk_sql(query, "calls", names)
    first_id, last_id = CallStore(query.db).get_id_range()
    chunk_starts = range(max(first_id, query.min_id), last_id + 1, _CHUNK_SIZE)
    codes = {
        name: defaultdict(count().__next__, {_NULL: -1})
        for name in names
        if name not in _INTEGER_EXPRESSIONS and name not in _FLOAT_EXPRESSIONS
    }
    arrays_by_column: dict[str, list[NDArray[Any]]] = {name: [] for name in names}
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        chunks = executor.map(partial(_read_chunk, query, sql), chunk_starts)
        # Every imported row has the id 0.
        imported_chunks = [
            _read_chunk(query, _build_chunk_sql(query, view, names), 0) for view in query.sources[1:]
        ]
        for chunk in chain(imported_chunks, chunks):
            for (name, arrays), text in zip(arrays_by_column.items(), chunk, strict=True):
                if text is not None and name in codes:
                    arrays.append(np.fromiter(map(codes[name].__getitem__, text.split(_SEPARATOR)), np.int32))
                elif text is not None:
                    arrays.append(np.fromstring(text, np.int64, sep=","))
    columns: dict[str, Any] = {}
    for name in list(arrays_by_column):
        column = np.concatenate(arrays_by_column.pop(name) or [np.empty(0, np.int64)])
        if name in codes:
            categories = pd.Index([value.decode() for value in codes[name] if value != _NULL])
            columns[name] = pd.Categorical.from_codes(column, categories)
        elif name in _FLOAT_EXPRESSIONS:
            columns[name] = np.where(column < 0, np.nan, column / 1e6)
        else:
            columns[name] = column
    return pd.DataFrame(columns, copy=False)


def read_model_durations(runs: LogQuery) -> dict[str, NDArray[np.float64]]:
    """Return the duration in milliseconds of each model reply in `runs`, by model name."""
    runs_sql = f"SELECT id, model FROM runs WHERE {runs.where}"
    queries = [f"SELECT model, model_ms FROM ({runs_sql}) JOIN steps ON run = id"]
    queries += [f"SELECT model, model_ms FROM {view} WHERE {runs.where}" for view in runs.sources[1:]]
    sql = f"SELECT model, group_concat(model_ms) FROM ({' UNION ALL '.join(queries)}) GROUP BY model"
    with runs.db.open_reader() as connection:
        rows = connection.execute(sql, runs.values * len(queries))
        return {model: np.fromstring(text, sep=",") for model, text in rows}


def _build_chunk_sql(query: LogQuery, source: str, names: Sequence[str]) -> str:
    aggregates = ", ".join(map(_build_aggregate_sql, names))
    return f"SELECT {aggregates} FROM {source} WHERE id BETWEEN ? AND ? AND {query.where}"


def _build_aggregate_sql(name: str) -> str:
    if name in _INTEGER_EXPRESSIONS:
        return f"group_concat({_INTEGER_EXPRESSIONS[name]})"
    if name in _FLOAT_EXPRESSIONS:
        # SQLite formats an integer several times faster than a float.
        return f"group_concat(ifnull(CAST(({_FLOAT_EXPRESSIONS[name]}) * 1e6 + 0.5 AS INT), -1))"
    return f"CAST(group_concat(ifnull({name}, x'fe'), x'ff') AS BLOB)"


def _read_chunk(query: LogQuery, sql: str, start_id: int) -> Any:
    with query.db.open_reader() as connection:
        connection.execute("PRAGMA cache_size = 16")  # Each page is read once; a small cache fits the CPU's.
        return connection.execute(sql, (start_id, start_id + _CHUNK_SIZE - 1, *query.values)).fetchone()
