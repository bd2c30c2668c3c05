"""Render a comparison's report as text and as HTML: a short summary, and the details on request."""

from collections.abc import Collection

import pandas as pd

from reachlab.core.unicode_escape import escape_invisible
from reachlab.display import html, text
from reachlab.display.text import format_count
from reachlab.experiments.comparison.result_data import ComparisonData
from reachlab.experiments.reports import notes, tables
from reachlab.experiments.reports.explorer.assets import SCRIPT_HASH, render_explorer
from reachlab.experiments.reports.explorer.payload import build_comparison_payload
from reachlab.experiments.reports.failures import compute_failure_rates

_MAX_SUMMARY_CONFUSIONS = 5
_MAX_TEXT_ROWS = 14
_MAX_TEXT_CELL_LENGTH = 48
_MAX_HTML_ROWS = 200
_MAX_MATRICES = 3
_MAX_MATRIX_LABELS = 16
_FREE_TEXT_COLUMNS = ("query", "reply", "reasoning")


def format_text_report(
    comparison: ComparisonData, hidden_indexes: Collection[int] = (), *, has_details: bool = False
) -> str:
    """Format the report for a terminal, omitting the rows of the cases in `hidden_indexes`."""
    parts = [comparison.verdict, text.format_table(tables.build_scores_table(comparison))]
    confusions = tables.Section(
        "Most frequent confusions", tables.build_confusions_table(comparison), ".confusion()"
    )
    if not confusions.table.empty:
        parts.append(_format_section(confusions, _MAX_TEXT_ROWS if has_details else _MAX_SUMMARY_CONFUSIONS))
    if has_details:
        sections = [
            *tables.list_case_sections(comparison, hidden_indexes),
            *tables.list_total_sections(comparison),
        ]
        parts += [_format_section(section, _MAX_TEXT_ROWS) for section in sections]
        sentences = notes.list_notes(comparison, hidden_indexes)
    else:
        sentences = [
            *notes.list_caveats(comparison, hidden_indexes),
            f"{_describe_failures(comparison)} `.show_details()` or `--details` shows the rest.",
            *notes.describe_holdout(hidden_indexes),
        ]
    return escape_invisible("\n\n".join([*parts, "\n".join(sentences)]))


def render_html_report(
    comparison: ComparisonData, hidden_indexes: Collection[int] = (), *, has_details: bool = False
) -> str:
    """Render the report for a notebook, omitting the rows of the cases in `hidden_indexes`."""
    confusions = tables.build_confusions_table(comparison)
    plots = {"Each variant's accuracy and its difference from the baseline": comparison.plot()}
    if len(comparison.scores) > 1 and comparison.summary["input_tokens"].notna().any():
        plots["Each variant's accuracy against its tokens"] = comparison.plot("tokens")
    # On one model, cost is nearly proportional to tokens.
    if "model" in tables.list_arm_columns(comparison.scores) and tables.has_costs(comparison.summary):
        plots["Each variant's accuracy against its cost"] = comparison.plot("cost")
    payload = build_comparison_payload(comparison, hidden_indexes)
    return html.render_html(
        "experiments/reports/report.html",
        explorer=render_explorer(payload) if payload else "",
        verdict=comparison.verdict,
        scores=tables.build_scores_table(comparison),
        top_confusions=confusions.head(_MAX_SUMMARY_CONFUSIONS),
        all_confusions=confusions if len(confusions) > _MAX_SUMMARY_CONFUSIONS else None,
        caveats=[*notes.list_caveats(comparison, hidden_indexes), _describe_failures(comparison)],
        case_sections=tables.list_case_sections(comparison, hidden_indexes),
        holdout_notes=notes.describe_holdout(hidden_indexes),
        plots=plots,
        matrices=_plot_matrices(comparison),
        total_sections=tables.list_total_sections(comparison),
        method_notes=notes.list_method_notes(comparison),
        max_rows=_MAX_HTML_ROWS,
        has_details=has_details,
    )


def render_report_page(comparison: ComparisonData) -> str:
    """Render the HTML report as a standalone page, with each variant's changes."""
    return html.render_fragment(
        "experiments/reports/report_page.html",
        verdict=comparison.verdict,
        script_hash=SCRIPT_HASH,
        body=render_html_report(comparison),
        changes=tables.build_variant_changes_table(comparison),
    )


def _format_section(section: tables.Section, max_rows: int) -> str:
    """Truncate only free text, since similar tool names may differ anywhere."""
    head = section.table.head(max_rows)
    head = head.apply(lambda column: _truncate_cells(column) if column.name in _FREE_TEXT_COLUMNS else column)
    omitted_count = len(section.table) - len(head)
    overflow_note = f"\n... and {omitted_count:,} more in {section.attribute}" * bool(omitted_count)
    return f"{section.title}\n{text.format_table(head)}{overflow_note}"


def _truncate_cells(column: pd.Series) -> pd.Series:
    return column.map(lambda cell: text.truncate_text(str(cell), _MAX_TEXT_CELL_LENGTH), na_action="ignore")


def _describe_failures(comparison: ComparisonData) -> str:
    rates = list(compute_failure_rates(comparison.scored_trials).values())
    models = list(dict.fromkeys(score.model for score in comparison.scores))
    scope = models[0] if len(models) == 1 else format_count(len(models), "model")
    failed_count = sum(rate > 0 for rate in rates)
    sentence = f"On {scope}, {failed_count:,} of {format_count(len(rates), 'scored case')} failed"
    if failed_count and len(comparison.plan.variants) > 1:
        sentence += f", {rates.count(1):,} under every variant" + " and model" * (len(models) > 1)
    return sentence + "."


def _plot_matrices(comparison: ComparisonData) -> dict[str, object]:
    """Plot the confusion matrices of a small tool set: baselines, then the variants that change most."""
    from reachlab.display.confusion import plot_confusion_matrix

    # A correct multi-step run may include other calls, which a matrix would show as misses.
    if not comparison.plan.is_single_reply:
        return {}
    ranked_scores = sorted(
        comparison.scores, key=lambda score: (score.verdict != "base", -len(score.fixed + score.broken))
    )
    has_several_models = "model" in tables.list_arm_columns(ranked_scores)
    plots: dict[str, object] = {}
    for score in ranked_scores[:_MAX_MATRICES]:
        if 0 < len(matrix := comparison.confusion(score.variant, score.model)) <= _MAX_MATRIX_LABELS:
            title = score.variant + f" on {score.model}" * has_several_models
            plots[title] = plot_confusion_matrix(matrix, title)
    return plots
