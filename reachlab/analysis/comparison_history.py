"""List the saved comparisons from their stored totals, without reading a trial or a case."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from reachlab.analysis.report import Report, format_local_times
from reachlab.core.errors import InputError
from reachlab.display.text import format_count
from reachlab.store.comparisons import ComparisonRow, ComparisonStore
from reachlab.store.database import Database

_HASH_LENGTH = 8
_COLUMNS = {
    "id": "int64",
    "time": "float64",
    "kind": "str",
    "git_commit": "str",
    "model": "str",
    "variant": "str",
    "cases": "int64",
    "scorer": "str",
    "accuracy": "float64",
    "low": "float64",
    "high": "float64",
    "input_tokens": "float64",
    "cost_per_1k_requests": "float64",
    "verdict": "str",
    "non_inferior": "boolean",
    "tool_set": "str",
    "case_set": "str",
}
_NUMBER_FORMATS = {
    "accuracy": ("accuracy", "{:.1%}"),
    "input tokens": ("input_tokens", "{:,.0f}"),
    "cost/1k": ("cost_per_1k_requests", "${:,.3f}"),
}


def build_history_report(db: Database, last: int | None, *, by_variant: bool) -> Report:
    """Return the newest `last` comparisons: one row each, or one per model and variant."""
    if last is not None and (type(last) is not int or not 0 <= last < 2**63):
        raise InputError(f"last must be a non-negative integer, not {last!r:.40}.")
    rows = ComparisonStore(db).list_rows(last)
    arms = _build_arm_frame(rows)
    frame = arms if by_variant else _select_baselines(arms, rows)

    def create_plot() -> Any:
        from reachlab.analysis.comparison_plot import plot_history

        return plot_history(arms)

    headline = f"{format_count(len(rows), 'saved comparison')}, newest first."
    notes = [] if by_variant or not rows else ["Accuracy, tokens and cost are those of the baseline."]
    return Report(
        frame, headline if rows else "No saved comparisons.", _format_rows, create_plot, notes=notes
    )


def _build_arm_frame(rows: Mapping[int, ComparisonRow]) -> pd.DataFrame:
    records = [
        {
            "id": comparison_id,
            "time": row.created_at,
            "kind": row.kind,
            "git_commit": row.git_commit,
            "tool_set": row.part_keys["tools"][:_HASH_LENGTH],
            "case_set": row.part_keys["cases"][:_HASH_LENGTH],
            **totals,
        }
        for comparison_id, row in rows.items()
        for totals in row.totals
    ]
    frame = pd.DataFrame(records, columns=list(_COLUMNS)).astype(_COLUMNS)
    return frame.assign(time=pd.to_datetime(frame["time"], unit="s", utc=True))


def _select_baselines(arms: pd.DataFrame, rows: Mapping[int, ComparisonRow]) -> pd.DataFrame:
    """Return the first model's baseline for each comparison, with all its variants and its whole verdict."""
    variants = [
        ", ".join(dict.fromkeys(totals["variant"] for totals in row.totals if totals["verdict"] != "base"))
        for row in rows.values()
    ]
    return (
        arms.drop_duplicates("id", ignore_index=True)
        .assign(variant=variants, verdict=[row.verdict for row in rows.values()])
        .astype(_COLUMNS | {"time": arms["time"].dtype})
        .drop(columns="non_inferior")
        .rename(columns={"variant": "variants"})
    )


def _format_rows(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows[["id"]].assign(
        time=format_local_times(rows["time"]), commit=rows["git_commit"].str[:7], model=rows["model"]
    )
    if "variant" in rows:
        table["variant"] = rows["variant"]
    table["cases"] = rows["cases"]
    for title, (column, template) in _NUMBER_FORMATS.items():
        table[title] = rows[column].map(template.format, na_action="ignore")
    if "variant" in rows:
        is_no_worse = rows["non_inferior"].fillna(False) & (rows["verdict"] == "undecided")
        table["verdict"] = rows["verdict"].mask(is_no_worse, "no worse")
    else:
        table["evidence"] = rows["verdict"]  # `Report` prints this column untruncated, below its row.
    return table.dropna(axis="columns", how="all").fillna("")
