"""Figures that do not use pyplot's global state, and whose labels are never parsed as math."""

from __future__ import annotations

import io
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.html import render_html

GOOD, BAD, NEUTRAL, ACCENT = "#2e7d32", "#d32f2f", "#59636e", "#1976d2"

_EAST_ASIAN = re.compile("[\u2e80-\ud7ff\uff00-\uffef]")
_NOT_ASCII = re.compile("[^ -~]")
_EAST_ASIAN_FONT_FAMILIES = (
    *("Noto Sans CJK", "Source Han Sans", "WenQuanYi", "Droid Sans Fallback"),
    *("PingFang", "Hiragino Sans", "Arial Unicode", "Microsoft YaHei", "Malgun Gothic"),
)


class Plot(Figure):
    """A figure that renders as a PNG in a notebook. Sizes are in inches.

    `margins` (left, bottom, right, top) are added around the axes. Fixed margins skip matplotlib's
    constrained layout, which cuts the drawing time to a third.
    """

    def __init__(
        self, width: float, height: float, margins: tuple[float, float, float, float] | None = None
    ) -> None:
        left, bottom, right, top = margins or (0, 0, 0, 0)
        width, height = left + width + right, bottom + height + top
        super().__init__((width, height), layout=None if margins else "constrained", facecolor="white")
        if margins:
            self.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height, 0.14)

    def draw(self, renderer: RendererBase) -> None:
        for text in self.findobj(Text):
            if _EAST_ASIAN.search(text.get_text()):
                text.set_fontfamily(["sans-serif", *_find_east_asian_fonts()])
        super().draw(renderer)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings():
            # matplotlib warns once for each missing glyph, which would flood the output.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=100)
        return png.getvalue()

    def _repr_html_(self) -> str:
        # Unlike a bare PNG, this has the stylesheet that follows a dark theme.
        return render_html("display/plot.html", plot=self)


def format_label(text: str, width: int = 32) -> str:
    r"""Format `text` as a one-line label of at most `width` characters, with `$` escaped for matplotlib.

    Long text is truncated in the middle, since similar tool names often differ only at one end.

    >>> print(format_label("$5 or $9"))
    \$5 or \$9
    >>> format_label("github_pull_request_review_create", 20)
    'github_pul…ew_create'
    """
    line = " ".join(escape_invisible(text).split())
    if len(line) > width:
        line = f"{line[: width // 2]}…{line[-((width - 1) // 2) :]}"
    return line.replace("$", r"\$")


def format_labels(texts: Sequence[str], width: int = 64) -> list[str]:
    """Apply `format_label` to each of `texts`, but truncate none that would then look like another.

    >>> format_labels(["list_open_issues", "list_done_issues", "get_pull_request"], 10)
    ['list_open_issues', 'list_done_issues', 'get_p…uest']
    """
    labels = {text: format_label(text, width) for text in texts}
    label_counts = Counter(labels.values())
    return [
        labels[text] if label_counts[labels[text]] == 1 else format_label(text, sys.maxsize) for text in texts
    ]


def measure_max_width(labels: Iterable[str], font_size: float) -> float:
    """Return the width in inches of the widest of `labels`, at `font_size` points."""
    font = FontProperties(size=font_size)
    # Measure each non-ASCII character as a full-width one, since a fallback font may draw it.
    ascii_labels = (_NOT_ASCII.sub("W", text) for text in labels)
    widths = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] for text in ascii_labels
    )
    return max(widths, default=0) / 72


@cache
def _find_east_asian_fonts() -> list[str]:
    """List the installed CJK fonts. matplotlib's default font has no Chinese, Japanese or Korean glyphs."""
    installed = sorted(fontManager.get_font_names())
    matches = (
        next((name for name in installed if name.startswith(family)), None)
        for family in _EAST_ASIAN_FONT_FAMILIES
    )
    return [name for name in matches if name]
