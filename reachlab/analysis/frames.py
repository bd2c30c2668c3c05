"""Read calls and runs as data frames, and declare their columns and dtypes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.store.database import Database
from reachlab.store.log_query import LogQuery
from reachlab.store.runs import RunStore

TEXT_DTYPE = pd.StringDtype(na_value=np.nan)
TIME_DTYPE = "datetime64[us, UTC]"

CALL_COLUMNS: dict[str, Any] = {
    "id": "int64",
    "time": TIME_DTYPE,
    **dict.fromkeys(
        ["tool", "agent", "status", "version", "variant", "arguments", "result", "error"], TEXT_DTYPE
    ),
    **dict.fromkeys(
        ["total_ms", "model_ms", "gateway_ms", "queue_ms", "approval_ms", "execution_ms"], "float64"
    ),
    "attempts": "int64",
    **dict.fromkeys(["pool_busy", "pool_size"], "Int64"),
    **dict.fromkeys(["replayed", "fallback"], "bool"),
    **dict.fromkeys(["cause", "field", "model", "run"], TEXT_DTYPE),
    "step": "Int64",
    **dict.fromkeys(["conversation", "request_id", "ticket", "hash", "load_test"], TEXT_DTYPE),
    **dict.fromkeys(["decided_by", "asked_arguments"], TEXT_DTYPE),
}

RUN_COLUMNS: dict[str, Any] = {
    "id": TEXT_DTYPE,
    "time": TIME_DTYPE,
    **dict.fromkeys(["agent", "model", "variant", "status", "query", "answer", "error"], TEXT_DTYPE),
    **dict.fromkeys(["steps", "calls"], "int64"),
    **dict.fromkeys(["total_ms", "model_ms"], "float64"),
    **dict.fromkeys(["input_tokens", "output_tokens"], "Int64"),
    **dict.fromkeys(["conversation", "parent"], TEXT_DTYPE),
}
_WATERFALL_COLUMNS: dict[str, Any] = {
    "run": TEXT_DTYPE,
    "step": "int64",
    "call": "Int64",
    **dict.fromkeys(["name", "part", "status"], TEXT_DTYPE),
    **dict.fromkeys(["start_ms", "ms"], "float64"),
}


def read_calls_frame(query: LogQuery) -> pd.DataFrame:
    """Return one row per call, oldest first."""
    return _read_frame(query, CALL_COLUMNS)


def read_runs_frame(query: LogQuery) -> pd.DataFrame:
    """Return one row per run, oldest first."""
    return _read_frame(query, RUN_COLUMNS)


def read_waterfall_frame(db: Database, run_id: str | None) -> pd.DataFrame:
    """Return one row per phase of a run (default: the latest). `start_ms` is relative to its start."""
    store = RunStore(db)
    recent_ids = store.list_recent_ids(50)
    if not (run_id := run_id or next(iter(recent_ids), None)):
        raise InputError("There are no runs yet.")
    if not (start_and_model := store.get_start_and_model(run_id)):
        raise InputError(format_unknown_name("run", run_id, recent_ids))
    start_time, model = start_and_model
    rows: list[tuple[Any, ...]] = [
        (run_id, step, None, model, "model", kind, (started_at - start_time) * 1000, ms)
        for step, started_at, ms, kind in store.list_step_timings(run_id)
    ]
    calls = read_calls_frame(LogQuery(db, "calls").filter_by_values("run", [run_id]))
    for call in calls.to_dict("records"):
        start_ms = (call["time"].timestamp() - start_time) * 1000
        for phase in ("approval", "gateway", "queue", "execution"):
            if ms := call[f"{phase}_ms"]:
                rows.append(
                    (run_id, call["step"], call["id"], call["tool"], phase, call["status"], start_ms, ms)
                )
                start_ms += ms
    frame = build_frame(rows, _WATERFALL_COLUMNS)
    return frame.sort_values(["step", "call", "start_ms"], na_position="first", ignore_index=True)


def build_frame(rows: Sequence[Sequence[Any]], dtypes: Mapping[str, Any]) -> pd.DataFrame:
    """Build a frame with exactly the columns in `dtypes`. Timestamps in `rows` are Unix seconds."""
    columns = zip(*rows, strict=True) if rows else [()] * len(dtypes)
    return pd.DataFrame(
        {
            name: _build_column(cells, dtype)
            for (name, dtype), cells in zip(dtypes.items(), columns, strict=True)
        }
    )


def _build_column(cells: Sequence[Any], dtype: Any) -> Any:
    if dtype is TIME_DTYPE:
        microseconds = (np.array(cells, float) * 1e6).astype("datetime64[us]")
        return pd.DatetimeIndex(microseconds).tz_localize("UTC")
    return np.array(cells, dtype) if dtype in ("int64", "float64", "bool") else pd.array(list(cells), dtype)


def _read_frame(query: LogQuery, dtypes: Mapping[str, Any]) -> pd.DataFrame:
    frames = [build_frame(rows, dtypes) for rows in query.iter_row_batches(dtypes)]
    return pd.concat(frames or [build_frame([], dtypes)], ignore_index=True)
