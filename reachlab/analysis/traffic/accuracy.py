"""Accuracy and confusion counts of labelled tool selections. Groups are unpaired, so there is no verdict."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from math import nan
from typing import TYPE_CHECKING, Any

import pandas as pd

from reachlab.analysis.filters import parse_names
from reachlab.analysis.frames import TEXT_DTYPE, TIME_DTYPE, build_frame
from reachlab.analysis.report import Report
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.wilson_interval import compute_effective_sample_size, compute_wilson_interval
from reachlab.display.confusion import build_confusion_matrix, plot_confusion_matrix
from reachlab.display.text import format_count
from reachlab.store.labels import LABELLED, NO_TOOL, Conditions, LabelStore, LoggedSelection

if TYPE_CHECKING:
    from reachlab.display.plots import Plot

GROUPINGS = ("variant", "model", "agent", "week")
_UNKNOWN = "(unknown)"
_UNLABELLED_COLUMNS = ("unlabelled", "unlabelled_answers", "rejected")
_FINAL_ANSWER_COLUMNS = ("final_marked", "final_right")
_ACCURACY_COLUMNS = dict.fromkeys(["accuracy", "low", "high"], "float64") | dict.fromkeys(
    ["marked", "right", *_UNLABELLED_COLUMNS, *_FINAL_ANSWER_COLUMNS], "int64"
)
_SELECTION_COLUMNS = {
    "id": TEXT_DTYPE,
    "time": TIME_DTYPE,
    **dict.fromkeys(
        ["kind", "picked", "mark", "expected", "status", "agent", "variant", "model", "run"], TEXT_DTYPE
    ),
    "final_answer": "bool",
    "error": TEXT_DTYPE,
    "query": TEXT_DTYPE,
}
_UNPAIRED_NOTE = (
    "The groups had different requests, so there is no verdict. To get one, compare on the marked cases."
)
_MAX_PLOTTED_GROUPS = 40
GroupKey = tuple[str, ...]


def build_selections_frame(
    selections: Sequence[LoggedSelection], queries: Sequence[str | None]
) -> pd.DataFrame:
    """Return one row per tool selection. `queries` has the user's message for each."""
    rows = [
        (
            selection.id,
            selection.at,
            selection.kind,
            selection.picked,
            selection.label.partition(",")[0] or None,
            _format_expected(selection),
            selection.status,
            selection.agent,
            selection.variant,
            selection.model,
            selection.run,
            selection.is_final_answer,
            selection.error,
            query,
        )
        for selection, query in zip(selections, queries, strict=True)
    ]
    return build_frame(rows, _SELECTION_COLUMNS)


def build_accuracy_report(store: LabelStore, where: Conditions, by: str | Sequence[str]) -> Report:
    """Return one row per group in `by`, with its accuracy and its unlabelled counts."""
    by = _parse_groupings(by)
    labelled, other_counts = _group_selections(store, where, by)
    rows = [
        (
            *group,
            *_compute_accuracy(labelled.get(group, [])),
            *(other_counts[group][name] for name in (*_UNLABELLED_COLUMNS, *_FINAL_ANSWER_COLUMNS)),
        )
        for group in sorted({*labelled, *other_counts})
    ]
    frame = build_frame(rows, dict.fromkeys(by, TEXT_DTYPE) | _ACCURACY_COLUMNS)
    all_labelled = [selection for selections in labelled.values() for selection in selections]
    accuracy, low, high, _, correct_count = _compute_accuracy(all_labelled)
    headline = f"{correct_count:,} of {format_count(len(all_labelled), 'marked pick')} right: {accuracy:.1%}"
    headline += f" (95% interval {low:.1%} to {high:.1%})."
    if not all_labelled:
        headline = f"{'No tool selection' if frame['final_marked'].any() else 'Nothing'} is marked yet; "
        headline += "use `review` to label calls."
    headline += f" {_format_other_counts(other_counts)}"

    def format_rows(rows: pd.DataFrame) -> pd.DataFrame:
        percentages = {
            name: rows[name].map(lambda value: "" if pd.isna(value) else f"{value:.1%}")
            for name in ("accuracy", "low", "high")
        }
        return rows.assign(**percentages)

    create_plot = (lambda: _plot_accuracy(frame, by)) if all_labelled else None
    return Report(frame, headline, format_rows, create_plot, notes=[_UNPAIRED_NOTE] * (len(labelled) > 1))


def build_confusion_report(store: LabelStore, where: Conditions, by: str | Sequence[str]) -> Report:
    """Return a count per group, expected tool and selected tool. The plot pools all groups."""
    by = _parse_groupings(by)
    labelled, other_counts = _group_selections(store, where, by)
    cells = Counter(
        (*group, _format_expected(selection) or "(not named)", selection.picked)
        for group, selections in labelled.items()
        for selection in selections
    )
    rows: list[tuple[Any, ...]] = sorted(
        ((*cell, cell_count) for cell, cell_count in cells.items()),
        key=lambda row: (row[: len(by)], row[-3] == row[-2], -row[-1], row),
    )
    frame = build_frame(rows, dict.fromkeys([*by, "expected", "picked"], TEXT_DTYPE) | {"count": "int64"})
    pooled = Counter((str(cell[-2]), str(cell[-1])) for cell in cells.elements())
    wrong_count = sum(
        cell_count for (expected, selected_tool), cell_count in pooled.items() if expected != selected_tool
    )
    headline = (
        f"{wrong_count:,} of {format_count(pooled.total(), 'marked pick')} wrong. "
        f"{_format_other_counts(other_counts)}"
    )
    create_plot = (
        (lambda: plot_confusion_matrix(build_confusion_matrix(pooled), "marked picks")) if pooled else None
    )
    return Report(
        frame, headline, lambda rows: rows, create_plot, notes=[_UNPAIRED_NOTE] * (len(labelled) > 1)
    )


def _format_expected(selection: LoggedSelection) -> str | None:
    return None if selection.expected is None else ";".join(selection.expected) or NO_TOOL


def _parse_groupings(by: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(parse_names(by or ())))
    if unknown := [name for name in names if name not in GROUPINGS]:
        raise InputError(f"by: {format_unknown_name('grouping', unknown[0], GROUPINGS)}")
    return names


def _group_selections(
    store: LabelStore, where: Conditions, by: list[str]
) -> tuple[dict[GroupKey, list[LoggedSelection]], dict[GroupKey, Counter[str]]]:
    def build_group_key(variant: Any, model: Any, agent: Any, week: float | None) -> GroupKey:
        monday = None if week is None else f"{datetime.fromtimestamp(round(week), UTC):%Y-%m-%d}"
        values = dict(zip(GROUPINGS, (variant, model, agent, monday), strict=True))
        return tuple(values[name] or _UNKNOWN for name in by)

    labelled: dict[GroupKey, list[LoggedSelection]] = defaultdict(list)
    other_counts: dict[GroupKey, Counter[str]] = defaultdict(Counter)
    for selection in store.find_selections({**where, **LABELLED}):
        group = build_group_key(selection.variant, selection.model, selection.agent, selection.week_start)
        # Almost every turn ends in a final answer, whichever tools it selected, and most are right.
        if selection.is_final_answer:
            other_counts[group].update(final_marked=1, final_right=int(bool(selection.correct)))
        else:
            labelled[group].append(selection)
    for row in store.count_unlabelled(where):
        other_counts[build_group_key(*row[:4])].update(dict(zip(_UNLABELLED_COLUMNS, row[4:], strict=True)))
    return labelled, other_counts


def _compute_accuracy(selections: Sequence[LoggedSelection]) -> tuple[float, float, float, int, int]:
    """Return the accuracy, its interval bounds, the selection count and the correct count.

    Errors within a conversation are correlated, so the interval uses the effective sample size.
    """
    if not selections:
        return nan, nan, nan, 0, 0
    correct_count = sum(bool(selection.correct) for selection in selections)
    accuracy = correct_count / len(selections)
    residuals: dict[str, float] = defaultdict(float)
    for selection in selections:
        residuals[selection.conversation or selection.id] += bool(selection.correct) - accuracy
    sample_size = min(
        len(selections),
        compute_effective_sample_size(
            len(selections), accuracy, sum(residual**2 for residual in residuals.values())
        ),
    )
    return accuracy, *compute_wilson_interval(accuracy, sample_size), len(selections), correct_count


def _format_other_counts(other_counts: dict[GroupKey, Counter[str]]) -> str:
    call_count, answer_count, rejected_count, final_count, correct_final_count = (
        sum(counts[name] for counts in other_counts.values())
        for name in (*_UNLABELLED_COLUMNS, *_FINAL_ANSWER_COLUMNS)
    )
    final_text = f"Final answers, counted separately: {correct_final_count:,} of {final_count:,} right. "
    rejected_text = f" ({rejected_count:,} of them rejected)" * bool(rejected_count)
    return (
        f"{final_text * bool(final_count)}Unlabelled: {format_count(call_count, 'call')}{rejected_text} and "
        f"{format_count(answer_count, 'answer')}."
    )


def _plot_accuracy(frame: pd.DataFrame, by: list[str]) -> Plot:
    from matplotlib.ticker import PercentFormatter

    from reachlab.display.plots import ACCENT, Plot, format_label

    rows = frame[frame["marked"] > 0].tail(_MAX_PLOTTED_GROUPS)
    plot, positions = Plot(7.5, 1.1 + 0.3 * len(rows)), range(len(rows))
    axes = plot.subplots()
    axes.hlines(positions, rows["low"], rows["high"], color=ACCENT, linewidth=2.5)
    axes.plot(rows["accuracy"], positions, "o", color=ACCENT, clip_on=False)
    names = [
        f"{', '.join(format_label(row[name]) for name in by) or 'all'} ({row['marked']:,} marked)"
        for row in rows.to_dict("records")
    ]
    axes.set_yticks(positions, names)
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlim=(0, 1), xlabel="accuracy, with its 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.2)
    return plot
