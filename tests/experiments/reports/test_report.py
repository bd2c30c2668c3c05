"""The text and HTML reports, the headline for several models, and the plots."""

import re

import pytest

import reachlab as rl
from tests.support.scripted_selection import build_scripted_cases

CASES = [
    *build_scripted_cases(12, "air", "weather", "air"),
    *build_scripted_cases(2, "rate", "none"),
    *build_scripted_cases(26, "weather"),
]


def test_text_report_is_verdict_scores_and_ranked_confusions(lab, model):
    report = repr(lab.compare(CASES, model=model))
    verdict, scores, confusions, notes = report.split("\n\n")
    assert verdict.startswith("new beats base: +30.0 points")
    assert scores.split()[:6] == ["variant", "accuracy", "difference", "fixed", "broken", "tokens"]
    assert [line.split() for line in confusions.splitlines()[1:]] == [
        ["expected", "picked", "base", "new"],
        ["air", "weather", "12", "0"],
        ["rate", "none", "2", "2"],
    ]
    assert "14 of 40 scored cases failed, 2 under every variant" in notes
    assert len(report.splitlines()) <= 15


def test_details_are_collapsed_until_requested(lab, model):
    comparison = lab.compare(CASES, model=model)
    details = comparison.show_details()
    titles = ("Cases broken and fixed", "Failures", "Suspect labels", "Precision / recall", "median latency")
    assert all(title in repr(details) and title not in repr(comparison) for title in titles)
    html = comparison._repr_html_()
    assert all(html.index(title) > html.index("<details>") for title in titles)
    assert "<details open>" not in html and "<details>" not in details._repr_html_()
    assert "Failures" in repr(comparison.expose_cases())


def test_large_tool_set_has_whole_names_and_no_matrix(lab, model):
    names = [f"github_repository_pull_request_{index}_review_comment_reaction_create" for index in range(20)]
    lab.load(dict.fromkeys(names, "Reacts."))
    cases = [case for name in names for case in build_scripted_cases(1, name, names[0])]
    comparison = lab.compare(cases, "base", model)
    assert names[10] in repr(comparison) and "... and 14 more" in repr(comparison)
    html = comparison._repr_html_()
    assert "All confusions (19)" in html and "Confusion matrices" not in html


@pytest.mark.parametrize(
    ("model_names", "variants", "expected"),
    [
        ("a b c", "new", "new beats base on all 3 models (+30.0 points); 40 cases."),
        (
            "a b reversed blind offline",
            "new",
            "new beats base on 2 of 5 models (+30.0 points), loses to base on openai:reversed,"
            " is undecided on openai:blind and has no verdict on openai:offline; 40 cases.",
        ),
        (
            "a reversed",
            {name: {"air": f"NEW {name}."} for name in "wxyz"},
            "w beats base on openai:a (+30.0 points) and loses to base on openai:reversed;"
            " x beats base on openai:a (+30.0 points) and loses to base on openai:reversed;"
            " 2 more variants, 2 with a loss, are in the table; 40 cases.",
        ),
        (
            "a reversed offline",
            "base",
            "base is right in 65.0% (openai:a) to 95.0% (openai:reversed) of 40 cases;"
            " no trial got a reply on openai:offline.",
        ),
    ],
    ids=["unanimous", "mixed", "many_variants", "baseline_only"],
)
def test_headline_summarizes_several_models(lab, server, model_names, variants, expected):
    models = [server.create_model(name, retries=0) for name in model_names.split()]
    assert lab.compare(CASES, variants, models).verdict == expected


def test_margin_is_in_the_headline_and_the_scores_table(lab, server):
    models = [server.create_model(name) for name in "ab"]
    comparison = lab.compare(build_scripted_cases(40, "air"), model=models, margin=0.2)
    assert (
        comparison.verdict
        == "new is no worse than base within 20 points on both models (+0.0 points); 40 cases."
    )
    assert repr(comparison).count("no worse\n") == 2


def test_tokens_plot_has_a_point_for_each_variant(lab, model):
    lab.variant("_draft $x^$", {"air": "Draft."})
    comparison = lab.compare(CASES, ["new", "_draft $x^$"], model)
    plot = comparison.plot("tokens")
    [axes] = plot.axes
    assert [tuple(line.get_xydata()[0]) for line in axes.lines] == [(110, 0.65), (110, 0.95), (110, 0.65)]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["base", "new", r"_draft \$x^\$"]
    assert re.search('<img class="rl-plot"[^>]+data:image/png', plot._repr_html_())
    with pytest.raises(rl.InputError, match="Did you mean 'tokens'"):
        comparison.plot("token")


def test_cost_is_reported_and_plotted_where_known(lab, server, model):
    priced_model = server.create_model("priced", prices=(10, 5))  # 90 input and 20 output tokens: $0.001.
    comparison = lab.compare(CASES, model=[priced_model, model])
    assert comparison.summary["cost_per_1k_requests"].fillna(-1).tolist() == pytest.approx([1, 1, -1, -1])
    assert re.findall(r"110 +(\S+)", repr(comparison)) == ["$1.00", "$1.00", "unknown", "unknown"]
    assert "Spent at least $0.0800." in repr(comparison)
    assert comparison.plot("cost").axes[0].lines[0].get_xydata().tolist() == [pytest.approx([1, 0.65])]
    assert "Spent" not in repr(lab.compare(CASES, model=priced_model))
    with pytest.raises(rl.InputError, match="no cost is known"):
        lab.compare(CASES, model=model).plot("cost")
