"""Rendering and escaping of user-supplied text in plots and tables."""

import pandas as pd
import pytest
from matplotlib.font_manager import fontManager

from reachlab.display import html
from reachlab.display.confusion import build_confusion_matrix, plot_confusion_matrix


def test_different_chinese_names_render_different_plots():
    if not any(name.startswith("Noto Sans CJK") for name in fontManager.get_font_names()):
        pytest.skip("no Chinese font is installed")
    weather, air = (
        plot_confusion_matrix(build_confusion_matrix({(name, name): 1}), "base") for name in ("天气", "空气")
    )
    assert weather._repr_png_() != air._repr_png_()


def test_table_escapes_bidi_override_and_html():
    assert r"safe\u202e&lt;b&gt;" in html.render_table(pd.DataFrame({"query": ["safe\u202e<b>"]}))
