"""A comparison as Markdown, for a pull request comment or a job summary."""

from collections.abc import Sequence

from reachlab.display.markdown import format_sentence, format_table
from reachlab.experiments.comparison.result_data import ComparisonData
from reachlab.experiments.reports.notes import describe_scope, list_caveats
from reachlab.experiments.reports.tables import build_confusions_table, build_scores_table, list_case_sections

_MAX_LENGTH = 65_000  # GitHub rejects a comment of over 65,536 characters.
_MAX_SCORE_ROWS = 100
_MAX_CONFUSION_ROWS = 5
_MAX_CASE_ROWS = 20
_CODE_COLUMNS = {"model", "variant", "query", "expected", "picked", "before", "after", "reply", "reasoning"}


def format_markdown_report(comparison: ComparisonData, gate_failures: Sequence[str] | None) -> str:
    """Format the report. `gate_failures` is `None` if no rule of the CI gate applies."""
    blocks = [f"### {format_sentence(comparison.verdict)}"]
    if gate_failures is not None:
        blocks.append(f"**The gate {'failed' if gate_failures else 'passed'}.**")
        blocks.append("\n".join(f"- {format_sentence(failure)}" for failure in gate_failures))
    blocks.append(format_table(build_scores_table(comparison), _MAX_SCORE_ROWS, _CODE_COLUMNS))
    if not (confusions := build_confusions_table(comparison)).empty:
        blocks += [
            "**Most frequent confusions**",
            format_table(confusions, _MAX_CONFUSION_ROWS, _CODE_COLUMNS),
        ]
    notes = [describe_scope(comparison), *list_caveats(comparison)]
    blocks.append("\n".join(f"- {format_sentence(note.replace('`', ''))}" for note in notes))
    for title, table, _ in list_case_sections(comparison):
        blocks += [
            f"<details><summary>{title} ({len(table):,})</summary>",
            format_table(table, _MAX_CASE_ROWS, _CODE_COLUMNS),
            "</details>",
        ]
    report = "\n\n".join(filter(None, blocks))
    if len(report) > _MAX_LENGTH:
        # Cut between lines, since an unclosed code span would turn its text into markup.
        report = (
            report[: report.rindex("\n", 0, _MAX_LENGTH)] + "\n\nThe rest exceeds a comment's size limit."
        )
    return report + "\n"
