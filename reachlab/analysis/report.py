"""A data frame subclass that displays a headline, a table and a plot."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from reachlab.core.boundary import defer_interrupts
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display import html
from reachlab.display.text import format_count, format_table, truncate_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TERMINAL_WIDTH, _MAX_TERMINAL_ROWS = 100, 20
_MIN_CELL_WIDTH = 12
_UNTRUNCATED_COLUMNS = ("time", "start", "end", "advice")
_REPORT_ATTRIBUTES = {"headline", "notes", "_format_rows", "_create_plot", "_max_rows"}


class Report(pd.DataFrame):
    """Displays `headline` and the main columns. Derived frames are plain data frames."""

    _internal_names_set = pd.DataFrame._internal_names_set | _REPORT_ATTRIBUTES  # type: ignore[attr-defined]

    def __init__(
        self,
        frame: pd.DataFrame,
        headline: str,
        format_rows: Callable[[pd.DataFrame], pd.DataFrame],
        create_plot: Callable[[], Figure] | None = None,
        *,
        notes: Sequence[str] = (),
        max_rows: int = _MAX_TERMINAL_ROWS,
    ) -> None:
        """`format_rows` selects the displayed columns. A terminal prints `evidence` untruncated."""
        super().__init__(frame)  # type: ignore[call-arg]
        self.headline = headline
        self.notes = list(notes)
        self._format_rows = format_rows
        self._create_plot = create_plot
        self._max_rows = max_rows

    @defer_interrupts
    def plot(self) -> Figure:  # type: ignore[override]
        """Return the report's plot. Use `pd.DataFrame(report).plot` for pandas plotting."""
        from reachlab.analysis.plots import plot_placeholder

        return self._create_plot() if self._create_plot else plot_placeholder()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return pd.DataFrame, (pd.DataFrame(self),)

    def __repr__(self) -> str:
        displayed_rows = self._format_head(self._max_rows)
        lines = [_wrap_text(self.headline)]
        if "evidence" in displayed_rows:
            table_lines = _format_fitted_table(displayed_rows.drop(columns="evidence")).split("\n")
            lines += table_lines[:1] * len(displayed_rows.head(1))
            for table_line, evidence in zip(table_lines[1:], displayed_rows["evidence"], strict=False):
                lines += [table_line, _wrap_text(evidence, "    ")]
        elif len(displayed_rows):
            lines.append(_format_fitted_table(displayed_rows))
        if omitted_count := len(self) - len(displayed_rows):
            lines.append(
                f"And {format_count(omitted_count, 'more row')}. Use --json, "
                "--out or the data frame for all rows."
            )
        return "\n".join([*lines, *map(_wrap_text, self.notes)])

    def _repr_html_(self) -> str:
        displayed_rows = self._format_head(200)
        figure = self.plot() if self._create_plot and len(self) else None
        context = {
            "rows": displayed_rows,
            "omitted_count": len(self) - len(displayed_rows),
            "max_unscrolled_rows": _MAX_TERMINAL_ROWS,
            "figure": figure,
        }
        return html.render_html("analysis/report.html", report=self, **context)

    def _format_head(self, max_rows: int) -> pd.DataFrame:
        return self._format_rows(pd.DataFrame(self).head(max_rows))


def format_local_times(times: pd.Series[Any]) -> list[str]:
    """Format `times` in the local time zone, with one-second precision."""
    return [
        "" if pd.isna(timestamp) else f"{timestamp.to_pydatetime(warn=False).astimezone():%Y-%m-%d %H:%M:%S}"
        for timestamp in times
    ]


def _wrap_text(text: str, indent: str = "") -> str:
    return textwrap.fill(
        escape_invisible(text), _TERMINAL_WIDTH, initial_indent=indent, subsequent_indent=indent
    )


def _format_fitted_table(frame: pd.DataFrame) -> str:
    """Format `frame` as text, truncating cells until it fits `_TERMINAL_WIDTH`."""
    for width in range(64, _MIN_CELL_WIDTH - 1, -4):

        def truncate_cell(cell: Any, width: int = width) -> Any:
            return truncate_text(escape_invisible(cell[:500]), width) if isinstance(cell, str) else cell

        text = format_table(
            frame.apply(
                lambda column: column if column.name in _UNTRUNCATED_COLUMNS else column.map(truncate_cell)
            )
        )
        if max(map(len, text.split("\n"))) <= _TERMINAL_WIDTH:
            break
    return text
