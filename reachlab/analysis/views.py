"""Compact reports of calls, runs and latency, for command output.

`plots` is imported inside each plot factory, since it is slow to import and terminal output does not use it.
"""

from collections.abc import Callable
from typing import Any

import pandas as pd

from reachlab.analysis.durations import format_duration
from reachlab.analysis.frames import read_waterfall_frame
from reachlab.analysis.latency import GROUPINGS, PHASES
from reachlab.analysis.report import Report, format_local_times
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count, truncate_text
from reachlab.store.database import Database

PlotFactory = Callable[[], Any]


def build_calls_report(calls: pd.DataFrame, create_plot: PlotFactory, last: int | None) -> Report:
    """Return a report with one line per call."""

    def format_rows(rows: pd.DataFrame) -> pd.DataFrame:
        columns = rows[["id", "time", "tool", "agent", "status"]]
        if rows["decided_by"].notna().any():
            edit_notes = rows["asked_arguments"].notna().map({True: " (edited)", False: ""})
            columns = columns.assign(decided_by=(rows["decided_by"] + edit_notes).fillna(""))
        return columns.assign(
            time=format_local_times(rows["time"]),
            ms=rows["total_ms"].where(rows["attempts"] > 0),
            outcome=_truncate_cells(rows["error"].fillna(rows["result"])),
        )

    return Report(calls, _format_headline(calls, "call", last), format_rows, create_plot, max_rows=last or 20)


def build_runs_report(runs: pd.DataFrame, last: int | None) -> Report:
    """Return a report with one line per run."""

    def format_rows(rows: pd.DataFrame) -> pd.DataFrame:
        columns = rows[["id", "time", "variant", "status", "steps", "calls"]]
        return columns.assign(time=format_local_times(rows["time"]), query=_truncate_cells(rows["query"]))

    def create_plot() -> Any:
        from reachlab.analysis.plots import plot_runs

        return plot_runs(runs)

    return Report(runs, _format_headline(runs, "run", last), format_rows, create_plot, max_rows=last or 20)


def build_latency_report(latency: pd.DataFrame, create_plot: PlotFactory) -> Report:
    """Return a report sorted by descending p95, with each row's dominant phase."""
    if latency.empty:
        return Report(latency, "No log entries match the filters.", lambda rows: rows)
    latency = latency.sort_values("p95_ms", ascending=False, ignore_index=True)
    label_columns = [name for name in (*GROUPINGS, "model") if name in latency]
    slowest, headline = latency.iloc[0], "No call ran."
    if pd.notna(slowest["p95_ms"]):
        name = " ".join(slowest[label_columns].dropna()) or "(none)"
        headline = (
            f"The slowest is {name}: p50 {format_duration(slowest['p50_ms'])}, "
            f"p95 {format_duration(slowest['p95_ms'])}."
        )

    def create_percentile_plot() -> Any:
        from reachlab.analysis.plots import plot_percentiles

        return plot_percentiles(latency, label_columns)

    if "model" in latency:
        return Report(latency, headline, lambda rows: rows, create_percentile_plot)

    def format_rows(rows: pd.DataFrame) -> pd.DataFrame:
        phases = pd.DataFrame({phase: rows[f"{phase}_p95_ms"] for phase in ("gateway", "queue", "execution")})
        dominant_phase = phases.fillna(0).idxmax(axis=1).where(rows["calls"] > 0)
        return rows[
            [*label_columns, "calls", "timeouts", "errors", "refused", "p50_ms", "p95_ms", "p99_ms"]
        ].assign(mostly=dominant_phase)

    note = f"The frame and --json split each percentile into {', '.join(PHASES[:-1])} and {PHASES[-1]}."
    if label_columns != ["tool"]:
        create_plot = create_percentile_plot
    return Report(latency, headline, format_rows, create_plot, notes=[note])


def build_waterfall_report(db: Database, run_id: str | None) -> Report:
    """Return a report with one line per phase of the run."""
    phases = read_waterfall_frame(db, run_id)
    ms_by_phase = phases.groupby("part")["ms"].sum().sort_values(ascending=False)
    breakdown = ", ".join(f"{phase} {format_duration(ms)}" for phase, ms in ms_by_phase.items())
    headline = f"Run {phases['run'][0]}: {breakdown}." if len(phases) else "The run has no steps."

    def create_plot() -> Any:
        from reachlab.analysis.plots import plot_waterfall

        return plot_waterfall(phases)

    return Report(phases, headline, lambda rows: rows.drop(columns="run"), create_plot)


def _format_headline(rows: pd.DataFrame, noun: str, last: int | None) -> str:
    if rows.empty:
        return f"No {noun}s match the filters."
    statuses = ", ".join(
        f"{row_count:,} {status}" for status, row_count in rows["status"].value_counts().items()
    )
    return f"{'The last ' * (len(rows) == last != 1)}{format_count(len(rows), noun)}: {statuses}."


def _truncate_cells(texts: pd.Series[Any]) -> list[str]:
    return [truncate_text(escape_invisible(text[:1000]), 120) for text in texts.fillna("")]
