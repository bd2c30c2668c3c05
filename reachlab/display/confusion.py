"""The confusion matrix of expected and selected tools, and its plot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from reachlab.display.plots import Plot

_MAX_ROWS = 24
_MAX_EXTRA_COLUMNS = 12
_OTHER_ROWS_LABEL = "(misses of the others)"
_OTHER_COLUMNS_LABEL = "(others)"


def build_confusion_matrix(cells: Mapping[tuple[str, str], int]) -> pd.DataFrame:
    """Tabulate `cells` by expected tool (rows) and selected tool (columns). The diagonal is correct."""
    rows = sorted({expected for expected, _ in cells}, key=get_label_sort_key)
    columns = rows + sorted({selected for _, selected in cells} - set(rows), key=get_label_sort_key)
    matrix = pd.Series(cells, dtype="int64").unstack(fill_value=0) if cells else pd.DataFrame()
    return matrix.reindex(
        index=pd.Index(rows, name="expected"), columns=pd.Index(columns, name="picked"), fill_value=0
    )


def plot_confusion_matrix(matrix: pd.DataFrame, title: str) -> Plot:
    """Plot `matrix` as a heat map, with correct selections in green and errors in red. It drops no miss."""
    from matplotlib.colors import LinearSegmentedColormap

    from reachlab.display.plots import BAD, GOOD, Plot, format_label, format_labels, measure_max_width

    title += f" (the {_MAX_ROWS} most missed)" if len(matrix) > _MAX_ROWS else ""
    matrix = _aggregate_overflow(matrix)
    counts = matrix.to_numpy()
    is_correct = _find_diagonal(matrix)
    intensities = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1) * np.where(is_correct, 1, -1)
    labels = format_labels([*matrix.index, *matrix.columns])
    rows, columns = labels[: len(matrix)], labels[len(matrix) :]
    title = format_label(title, 128)
    width, label_width = (
        max(0.28 * max(len(columns), 6), measure_max_width([title], 10)),
        measure_max_width(labels, 8),
    )
    plot = Plot(width, 0.28 * max(len(rows), 3), (0.5 + label_width, 0.55 + 0.77 * label_width, 0.15, 0.35))
    axes = plot.subplots()
    colormap = LinearSegmentedColormap.from_list("picks", [BAD, "white", GOOD])
    axes.imshow(intensities, cmap=colormap, vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    for row, column in zip(*counts.nonzero(), strict=True):
        text_color = "white" if abs(intensities[row, column]) > 0.7 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", size=8, color=text_color)
    axes.set_xticks(range(len(columns)), columns, rotation=50, ha="right", rotation_mode="anchor", size=8)
    axes.set_yticks(range(len(rows)), rows, size=8)
    plot.supxlabel("picked", x=(1 + plot.subplotpars.left) / 2, size=10)
    plot.supylabel("expected", y=(1 + plot.subplotpars.bottom) / 2, size=10)
    axes.set_title(title, size=10, y=1)
    return plot


def get_label_sort_key(name: str) -> tuple[bool, bool, str]:
    """Sort key: tool names first, then `none`, then parenthesized labels that are not tools."""
    return name.startswith("("), name == "none", name


def _aggregate_overflow(matrix: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows with the most misses and the most selected extra columns, and sum the other misses."""
    misses = matrix.mask(_find_diagonal(matrix), 0)
    is_kept = matrix.index.isin(misses.sum(axis=1).nlargest(_MAX_ROWS).index)
    row_labels, kept = matrix.index[is_kept], matrix[is_kept]
    if (other_misses := misses[~is_kept].sum()).any():
        kept = pd.concat([kept, other_misses.to_frame(_OTHER_ROWS_LABEL).T])
    extra_counts = kept.drop(columns=row_labels).sum()
    extra_counts = extra_counts[extra_counts > 0]
    extra_labels = extra_counts.nlargest(_MAX_EXTRA_COLUMNS).index
    plotted = kept[[*row_labels, *extra_labels]]
    if len(other_labels := extra_counts.index.difference(extra_labels)):
        plotted = pd.concat([plotted, kept[other_labels].sum(axis=1).rename(_OTHER_COLUMNS_LABEL)], axis=1)
    return plotted


def _find_diagonal(matrix: pd.DataFrame) -> np.ndarray:
    return np.equal.outer(matrix.index.to_numpy(), matrix.columns.to_numpy())
