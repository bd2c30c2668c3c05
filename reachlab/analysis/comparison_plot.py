"""Plot the accuracy, tokens and cost of the saved comparisons over time."""

from datetime import datetime

import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from reachlab.analysis.plots import plot_placeholder
from reachlab.display.plots import NEUTRAL, Plot, format_label

_MAX_SERIES = 10
_PANEL_LABELS = {
    "accuracy": "accuracy",
    "input_tokens": "input tokens\nper request",
    "cost_per_1k_requests": "US dollars per\n1,000 requests",
}


def plot_history(arms: pd.DataFrame) -> Plot:
    """Plot one series per model and variant in `arms`, whose rows are newest first."""
    columns = [name for name in _PANEL_LABELS if arms[name].notna().any()]
    if not columns:
        return plot_placeholder()
    plot = Plot(9, 0.8 + 1.7 * len(columns))
    panels = plot.subplots(len(columns), sharex=True, squeeze=False)[:, 0]
    all_series = [series[::-1] for _, series in arms.groupby(["model", "variant"], sort=False)]
    handles, labels = [], []
    for index, series in enumerate(all_series[:_MAX_SERIES]):
        for panel, column in zip(panels, columns, strict=True):
            _draw_series(panel, series, column, f"C{index}")
        model, variant = map(format_label, series[["model", "variant"]].iloc[0])
        handles.append(Line2D([], [], color=f"C{index}", marker="o"))
        labels.append(f"{variant} on {model}" if arms["model"].nunique() > 1 else variant)
    if any(len(_split_comparable_segments(series)) > 1 for series in all_series[:_MAX_SERIES]):
        handles.append(Line2D([], [], color=NEUTRAL, linestyle=":"))
        labels.append("cases or scorer changed")
    plot.legend(handles, labels, loc="outside right upper", frameon=False, fontsize=9)
    if len(all_series) > _MAX_SERIES:
        panels[0].set_title(f"The {_MAX_SERIES} most recent of {len(all_series):,} series", size=10)
    for panel, column in zip(panels, columns, strict=True):
        panel.set_ylabel(_PANEL_LABELS[column])
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.2)
        if column == "accuracy":
            panel.yaxis.set_major_formatter(PercentFormatter(1))
        else:
            panel.set_ylim(0, 1.1 * arms[column].max() or 1)
    # Without a margin, matplotlib gives a single time an axis of several years.
    start, end = arms["time"].min(), arms["time"].max()
    margin = max((end - start) / 25, pd.Timedelta(seconds=5))
    panels[-1].set_xlim(start - margin, end + margin)
    time_zone = datetime.now().astimezone().tzinfo
    locator = dates.AutoDateLocator(tz=time_zone)  # type: ignore[no-untyped-call]
    panels[-1].xaxis.set_major_locator(locator)
    panels[-1].xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=time_zone))  # type: ignore[no-untyped-call]
    return plot


def _split_comparable_segments(series: pd.DataFrame) -> list[pd.DataFrame]:
    """Split `series` into runs of consecutive rows with the same cases and scorer."""
    keys = series[["case_set", "scorer"]]
    return [segment for _, segment in series.groupby(keys.ne(keys.shift()).any(axis=1).cumsum())]


def _draw_series(panel: Axes, series: pd.DataFrame, column: str, color: str) -> None:
    """Join the points with a solid line where they are comparable, else with a dotted one."""
    panel.plot(series["time"], series[column], color=color, linestyle=":", marker="o", markersize=4)
    for segment in _split_comparable_segments(series):
        panel.plot(segment["time"], segment[column], color=color)
    if column == "accuracy":
        panel.vlines(series["time"], series["low"], series["high"], color=color, alpha=0.3)
