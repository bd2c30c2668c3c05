"""Render HTML templates. Every value is HTML-escaped, and so are its invisible characters."""

from __future__ import annotations

import base64
import io
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from reachlab.core.boundary import defer_interrupts
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count

if TYPE_CHECKING:
    import jinja2
    import pandas as pd
    from matplotlib.figure import Figure

STYLE = (Path(__file__).parent / "style.css").read_text(encoding="utf-8")


@defer_interrupts
def render_fragment(template: str, **values: Any) -> Markup:
    """Render `template`, a path relative to the package, such as `experiments/reports/report.html`."""
    return Markup(_get_environment().get_template(template).render(values))


def render_html(template: str, **values: Any) -> str:
    """Render `template` as a complete output, with reachlab's stylesheet."""
    return str(
        render_fragment("display/output.html", style=Markup(STYLE), body=render_fragment(template, **values))
    )


def render_table(frame: pd.DataFrame, max_rows: int = 200) -> Markup:
    """Render the first `max_rows` rows of `frame`, without its index. This is the `table` template filter."""
    head = frame.head(max_rows).astype(object)
    cells = head.where(head.notna(), "").to_numpy().tolist()
    return render_fragment(
        "display/table.html", columns=frame.columns, rows=cells, omitted_count=len(frame) - len(cells)
    )


def render_image(figure: Figure, alt: str) -> Markup:
    """Render `figure` as an inline PNG. This is the `image` template filter."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=144)
    return Markup('<img class="rl-plot" alt="{}" width="{}" src="data:image/png;base64,{}">').format(
        escape_invisible(alt), round(figure.get_figwidth() * 88), base64.b64encode(png.getvalue()).decode()
    )


def _escape_value(value: object) -> object:
    return value if isinstance(value, Markup) else escape_invisible(str(value))


@cache
def _get_environment() -> jinja2.Environment:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        finalize=_escape_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        table=render_table, image=render_image, visible=escape_invisible, count=format_count
    )
    return environment
