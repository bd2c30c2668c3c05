"""Plots of the log: distributions, time series, and a run's waterfall."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from reachlab.analysis.columns import FloatArray
from reachlab.analysis.durations import format_duration
from reachlab.analysis.latency import compute_percentiles
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.display.plots import ACCENT, BAD, GOOD, NEUTRAL, Plot, format_label, format_labels
from reachlab.store.log_columns import ERROR, OK, REFUSED, TIMEOUT, read_columns
from reachlab.store.log_query import LogQuery

WARN = "#e69f00"
_PHASE_COLORS = {"model": ACCENT, "approval": "#9c6ade", "gateway": NEUTRAL, "queue": WARN, "execution": GOOD}
_OUTCOME_STYLES = {
    OK: ("ok", GOOD),
    REFUSED: ("refused", WARN),
    ERROR: ("error", "#7b1f1f"),
    TIMEOUT: ("timeout", BAD),
}
_MAX_ROWS = 20
_MIN_MS = 0.001


def plot_calls(query: LogQuery, kind: str) -> Plot:
    """Plot the matching calls. `kind` is `distribution` or `timeline`."""
    if kind not in ("distribution", "timeline"):
        raise InputError(format_unknown_name("plot", kind, ["distribution", "timeline"]))
    log = read_columns(query.exclude_unfinished(), ["tool", "outcome", "at", "total"])
    return plot_timeline(log) if kind == "timeline" else plot_distribution(log, "tool")


def plot_placeholder(text: str = "There is nothing to plot.") -> Plot:
    """Return a plot that contains only `text`."""
    plot = Plot(5, 0.6)
    plot.text(0.5, 0.5, text, ha="center", va="center", color=NEUTRAL)
    return plot


def plot_distribution(log: pd.DataFrame, by: str) -> Plot:
    """Plot a histogram of `total` per value of `by`, on a shared logarithmic axis. Timeouts are red."""
    log = log[log["outcome"] < REFUSED]
    if log.empty:
        return plot_placeholder()
    groups = sorted(log.groupby(by, observed=True), key=lambda group: -group[1]["total"].quantile(0.95))
    plotted_groups = groups[:_MAX_ROWS]
    plot = Plot(9, 1.2 + 0.42 * len(plotted_groups))
    axes = plot.subplots()
    edges = np.geomspace(max(log["total"].min(), _MIN_MS) / 1.2, log["total"].max() * 1.2 + _MIN_MS, 90)
    for row, (_, calls) in enumerate(reversed(plotted_groups)):
        durations = calls["total"].to_numpy().clip(_MIN_MS)
        all_counts = np.histogram(durations, edges)[0]
        timeout_counts = np.histogram(durations[calls["outcome"] == TIMEOUT], edges)[0]
        for counts, color in ((all_counts, ACCENT), (timeout_counts, BAD)):
            # Square-root scaling keeps low-count tail bins visible.
            heights = 0.8 * np.sqrt(counts / all_counts.max())
            axes.stairs(row + heights, edges, baseline=row, fill=True, color=color, linewidth=0)
        for percentile, marker in zip(compute_percentiles(durations), "osD", strict=True):
            axes.plot(percentile, row, marker, color="black", markerfacecolor="white", markersize=5)
    axes.set_yticks(
        np.arange(len(plotted_groups)) + 0.3,
        format_labels([str(name) for name, _ in reversed(plotted_groups)]),
    )
    axes.set(xscale="log", ylim=(-0.2, len(plotted_groups)))
    if len(groups) > len(plotted_groups):
        axes.set_title(f"The {len(plotted_groups)} slowest of {len(groups):,}", size=10)
    _format_duration_axis(axes.xaxis, edges[-1] / edges[0])
    handles = [*axes.lines[:3], Patch(color=BAD)][: 3 + bool((log["outcome"] == TIMEOUT).any())]
    plot.legend(
        handles,
        ["p50", "p95", "p99", "timeouts"][: len(handles)],
        loc="outside upper right",
        ncols=4,
        frameon=False,
    )
    return _apply_style(plot)


def plot_percentiles(latency: pd.DataFrame, label_columns: list[str]) -> Plot:
    """Plot p50, p95 and p99 of the first `_MAX_ROWS` rows of `latency`, labelled by `label_columns`."""
    if (plotted_rows := latency.dropna(subset="p50_ms").head(_MAX_ROWS)).empty:
        return plot_placeholder()
    plot = Plot(9, 1.2 + 0.3 * len(plotted_rows))
    axes, rows = plot.subplots(), range(len(plotted_rows))
    axes.hlines(rows, plotted_rows["p50_ms"], plotted_rows["p99_ms"], color=ACCENT)
    for name, marker in zip(("p50", "p95", "p99"), "osD", strict=True):
        axes.plot(
            plotted_rows[f"{name}_ms"], rows, marker, color="black", markerfacecolor="white", label=name
        )
    axes.set_yticks(
        rows,
        format_labels(
            [" ".join(row.dropna()) or "(none)" for _, row in plotted_rows[label_columns].iterrows()]
        ),
    )
    axes.set(xscale="log", ylim=(len(plotted_rows) - 0.4, -0.6))
    _format_duration_axis(
        axes.xaxis, plotted_rows["p99_ms"].max() / max(plotted_rows["p50_ms"].min(), _MIN_MS)
    )
    plot.legend(loc="outside upper right", ncols=3, frameon=False)
    return _apply_style(plot)


def plot_timeline(log: pd.DataFrame, windows: Sequence[tuple[float, float, str]] = ()) -> Plot:
    """Plot latency and call counts by outcome over time. Shade each (start, end, name) in `windows`."""
    if log.empty:
        return plot_placeholder()
    plot = Plot(9, 4)
    latency_axes, count_axes = plot.subplots(2, sharex=True, height_ratios=[2, 1])
    timestamps, outcome = log["at"].to_numpy(), log["outcome"].to_numpy()
    edges = np.linspace(timestamps.min(), timestamps.max() + 0.01, int(np.clip(len(log) // 4, 10, 80)) + 1)
    bin_indices = np.searchsorted(edges, timestamps, "right") - 1
    executed_mask = outcome < REFUSED
    bin_centers = _convert_to_date_numbers((edges[:-1] + edges[1:]) / 2)
    if executed_mask.any():
        durations = log["total"][executed_mask].clip(_MIN_MS).groupby(bin_indices[executed_mask])
        for quantile, color in ((0.95, _PHASE_COLORS["approval"]), (0.5, ACCENT)):
            line = durations.quantile(quantile).reindex(range(len(bin_centers)))  # Empty bins are NaN gaps.
            latency_axes.plot(bin_centers, line, ".-", color=color, label=f"p{quantile * 100:.0f}")
        latency_axes.set_yscale("log")
        low, high = latency_axes.get_ylim()
        latency_axes.set_ylim(low, high * (high / low) ** (0.05 + 0.1 * min(len(windows), 4)))
        _format_duration_axis(latency_axes.yaxis, high / low)
    stack_bottom = np.zeros(len(bin_centers))
    for code, (name, color) in _OUTCOME_STYLES.items():
        if (counts := np.bincount(bin_indices[outcome == code], minlength=len(bin_centers))).any():
            count_axes.stairs(
                stack_bottom + counts,
                _convert_to_date_numbers(edges),
                baseline=stack_bottom,
                fill=True,
                color=color,
                label=name,
            )
            stack_bottom = stack_bottom + counts
    for index, (start, end, name) in enumerate(windows):
        left, right = _convert_to_date_numbers(np.array([start, end]))
        for axes in (latency_axes, count_axes):
            axes.axvspan(left, right, color=BAD, alpha=0.08, linewidth=0)
        x, alignment = (right, "right") if start > np.percentile(edges, 75) else (left, "left")
        style: dict[str, Any] = {
            "va": "top",
            "ha": alignment,
            "size": 9,
            "color": BAD,
            "transform": latency_axes.get_xaxis_transform(),
        }
        latency_axes.text(x, 0.98 - 0.09 * (index % 4), format_label(name, 48), **style)
    count_axes.set_ylabel(f"calls in {format_duration((edges[1] - edges[0]) * 1000)}")
    count_axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    _format_time_axis(count_axes)
    if (outcome <= REFUSED).any():
        plot.legend(loc="outside upper right", ncols=6, frameon=False)
    return _apply_style(plot)


def plot_runs(runs: pd.DataFrame) -> Plot:
    """Plot each run's duration against its start time."""
    if (runs := runs.dropna(subset="total_ms")).empty:
        return plot_placeholder()
    plot = Plot(9, 2.6)
    axes = plot.subplots()
    colors = {"answered": GOOD, "waiting": WARN, "cancelled": NEUTRAL, "max_steps": ACCENT}
    for status, status_runs in runs.groupby("status"):
        axes.plot(
            status_runs["time"],
            status_runs["total_ms"],
            "o",
            color=colors.get(str(status), BAD),
            label=status,
        )
    margin = max(pd.Timedelta(seconds=10), (runs["time"].max() - runs["time"].min()) / 30)
    axes.set(xlim=(runs["time"].min() - margin, runs["time"].max() + margin), ylim=(0, None))
    _format_duration_axis(axes.yaxis, np.inf)
    _format_time_axis(axes)
    plot.legend(loc="outside upper right", ncols=5, frameon=False)
    return _apply_style(plot)


def plot_waterfall(phases: pd.DataFrame) -> Plot:
    """Plot a bar per model reply and tool call. `phases` comes from `read_waterfall_frame`."""
    if phases.empty:
        return plot_placeholder()
    bars = [bar for _, bar in phases.groupby(["step", "call"], dropna=False, sort=False)]
    plot = Plot(9, min(1.2 + 0.28 * len(bars), 60))
    axes = plot.subplots()
    names = []
    for row, bar in enumerate(bars):
        colors = [_PHASE_COLORS[phase] for phase in bar["part"]]
        # The edge line keeps very short phases visible.
        axes.barh(row, bar["ms"], 0.6, bar["start_ms"], color=colors, edgecolor=colors, linewidth=1)
        first_phase = bar.iloc[0]
        has_failed = first_phase["part"] != "model" and first_phase["status"] != "ok"
        annotation = f"  {format_duration(bar['ms'].sum())}" + f", {first_phase['status']}" * has_failed
        end = first_phase["start_ms"] + bar["ms"].sum()
        axes.text(end, row, annotation, va="center", size=8, color=BAD if has_failed else NEUTRAL)
        names.append(f"{first_phase['step']}. {first_phase['name']}")
    axes.set_yticks(range(len(bars)), format_labels(names))
    axes.set(ylim=(len(bars) - 0.4, -0.6), xlim=(0, (phases["start_ms"] + phases["ms"]).max() * 1.2 + 0.001))
    _format_duration_axis(axes.xaxis, np.inf)
    handles = [Patch(color=color, label=phase) for phase, color in _PHASE_COLORS.items()]
    plot.legend(handles=handles, loc="outside upper right", ncols=5, frameon=False)
    return _apply_style(plot)


def _convert_to_date_numbers(seconds: FloatArray) -> FloatArray:
    return np.asarray(seconds / 86400 + dates.date2num(datetime.fromtimestamp(0, UTC)))  # type: ignore[no-untyped-call]


def _format_time_axis(axes: Axes) -> None:
    zone = datetime.now().astimezone().tzinfo
    seconds = np.ptp(axes.get_xlim()) * 86400
    locator = dates.AutoDateLocator(zone, minticks=3, maxticks=8)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S" if seconds > 5 else "%S.%f"]
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone, formats))  # type: ignore[no-untyped-call]


def _format_duration_axis(axis: Any, ratio: float) -> None:
    """Format a millisecond axis. A logarithmic axis with a small max/min `ratio` gets minor labels."""
    formatter = FuncFormatter(lambda ms, _: format_duration(ms))
    axis.set_major_formatter(formatter)
    if 3 <= ratio < 300:
        axis.set_minor_locator(LogLocator(subs=(2, 5)))
    axis.set_minor_formatter(formatter if ratio < 300 else NullFormatter())


def _apply_style(plot: Plot) -> Plot:
    for axes in plot.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.15)
    return plot
