"""Plots of a comparison."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.display.plots import (
    ACCENT,
    BAD,
    GOOD,
    NEUTRAL,
    Plot,
    format_label,
    format_labels,
    measure_max_width,
)
from reachlab.experiments.reports.frames import compute_mean_tokens
from reachlab.experiments.statistics.intervals import Interval
from reachlab.experiments.statistics.verdict import VariantScore

_VERDICT_COLORS = {"base": NEUTRAL, "better": GOOD, "worse": BAD, "undecided": ACCENT}
_KINDS = ("intervals", "tokens", "cost")
_MARKERS = "osD^vPX*<>ph"
_LEGEND_ROW_INCHES = 0.22


def plot_comparison(kind: str, scores: Sequence[VariantScore], summary: pd.DataFrame) -> Plot:
    """Draw the plot that `kind` names. `summary` has one row for each of `scores`."""
    if kind not in _KINDS:
        raise InputError(format_unknown_name("plot kind", str(kind), _KINDS))
    if kind == "intervals":
        return _plot_intervals(scores)
    if kind == "tokens":
        usage, axis_label = compute_mean_tokens(summary), "tokens per request"
        missing_reason = "no reply reported its token usage"
    else:
        usage, axis_label = summary["cost_per_1k_requests"], "US dollars per 1,000 requests"
        missing_reason = "no cost is known. Pass prices=(input, output) to the Model, or plot 'tokens'"
    if usage.isna().all():
        raise InputError(f"kind={kind!r} cannot be plotted: {missing_reason}.")
    return _plot_accuracy_against_usage(scores, usage.tolist(), axis_label)


def _plot_accuracy_against_usage(
    scores: Sequence[VariantScore], usage: Sequence[float], axis_label: str
) -> Plot:
    """A variant has one color and a model one marker. A legend names them, since points often overlap."""
    names = _format_arm_labels(scores)
    variants, models = (
        list(dict.fromkeys(getattr(score, field) for score in scores)) for field in ("variant", "model")
    )
    legend_width = 0.8 + measure_max_width(names, 9)
    plot = Plot(5, max(2.6, _LEGEND_ROW_INCHES * len(names)), (0.8, 0.55, legend_width, 0.15))
    axes, handles = plot.subplots(), []
    for score, amount in zip(scores, usage, strict=True):
        color = NEUTRAL if score.verdict == "base" else f"C{variants.index(score.variant) - 1}"
        marker = _MARKERS[models.index(score.model) % len(_MARKERS)]
        axes.vlines(amount, score.accuracy.low, score.accuracy.high, color=color, alpha=0.5)
        handles += axes.plot(amount, score.accuracy.value, marker, color=color, clip_on=False)
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    axes.set(xlabel=axis_label, ylabel="accuracy, with its interval")
    axes.set_xlim(0, 1.1 * float(np.nanmax(usage)) or 1)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return plot


def _format_arm_labels(scores: Sequence[VariantScore]) -> list[str]:
    variants, models = (
        format_labels([getattr(score, field) for score in scores]) for field in ("variant", "model")
    )
    if len(set(models)) == 1:
        return variants
    return [f"{variant} on {model}" for variant, model in zip(variants, models, strict=True)]


def _plot_intervals(scores: Sequence[VariantScore]) -> Plot:
    """Plot each variant's accuracy and, in a second panel, its paired difference."""
    has_differences = any(score.verdict != "base" for score in scores)
    names = _format_arm_labels(scores)
    plot = Plot(7.8, 0.4 + 0.32 * len(names), (0.3 + measure_max_width(names, 10), 0.55, 0.3, 0.1))
    panels = plot.subplots(1, 1 + has_differences, squeeze=False)[0]
    colors = [_VERDICT_COLORS[score.verdict] for score in scores]
    _draw_intervals(panels[0], [score.accuracy for score in scores], colors)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].set(xlim=(0, 101), xlabel="accuracy")
    panels[0].xaxis.set_major_formatter(PercentFormatter())
    if has_differences:
        _draw_intervals(panels[1], [score.difference for score in scores], colors)
        panels[1].axvline(0, color=NEUTRAL, linewidth=1, linestyle=":")
        panels[1].spines["left"].set_visible(False)
        panels[1].set(yticks=[], xlabel=f"points against {format_label(scores[0].baseline)}")
    return plot


def _draw_intervals(panel: Axes, intervals: Sequence[Interval], colors: Sequence[str]) -> None:
    rows = range(len(intervals))
    values, lows, highs = 100 * np.array(intervals).T
    panel.hlines(rows, lows, highs, list(colors), linewidth=2.5, capstyle="round")
    panel.scatter(values, rows, color=colors, zorder=3)
    panel.set_ylim(len(rows) - 0.4, -0.6)
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(axis="x", alpha=0.2)
