"""The workbench as static text and HTML, which is what a saved notebook keeps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from reachlab.core.tool import Tool
from reachlab.core.unicode_escape import escape_invisible
from reachlab.core.variant import Variant
from reachlab.display import html
from reachlab.display.diff import render_word_diff
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.optimization.draft_edits import list_edited_texts
from reachlab.experiments.reports.failures import describe_selection
from reachlab.experiments.reports.variant_changes import list_changes

_MAX_CONFUSIONS = 10
_NO_RESULT_TEXT = "Nothing has run yet."
_UNEVALUATED_TEXT = "The draft has changed since, and has not been run."


class WorkbenchReport(NamedTuple):
    """Each verdict is displayed with the texts that it evaluated, apart from a draft that has not run."""

    exploration: Comparison | None
    confirmation: Comparison | None
    unevaluated_draft: Variant | None
    tools: Mapping[str, Tool]
    notes: Sequence[str]

    def format_text(self) -> str:
        """Format the verdicts and the most frequent confusions."""
        confusions = [
            f"{expected} -> {selected}: {len(queries)}"
            for expected, selected, queries in self._list_confusions()
        ]
        verdicts = [comparison.verdict for comparison in self._list_comparisons()]
        warnings = [_UNEVALUATED_TEXT] * bool(verdicts and self.unevaluated_draft)
        return escape_invisible(
            "\n".join([*(verdicts or [_NO_RESULT_TEXT]), *confusions, *self.notes, *warnings])
        )

    def render_html(self) -> str:
        """Render each verdict with its diffs, and then the texts of a draft that has not run."""
        evaluated_texts = set(
            list_edited_texts(self.exploration.plan.variants[-1]) if self.exploration else ()
        )
        draft = self.unevaluated_draft
        return html.render_html(
            "experiments/optimization/workbench.html",
            results=[
                (
                    comparison.verdict,
                    compute_diffs(comparison.plan.variants[-1], {**self.tools, **comparison.plan.tools}),
                    self._list_confusions() if comparison is self.exploration else [],
                )
                for comparison in self._list_comparisons()
            ],
            notes=self.notes,
            no_result_text=_NO_RESULT_TEXT,
            warning=_UNEVALUATED_TEXT if draft and self.exploration else "",
            unevaluated_texts=[text for text in list_edited_texts(draft) if text not in evaluated_texts]
            if draft
            else [],
        )

    def _list_comparisons(self) -> list[Comparison]:
        return [comparison for comparison in (self.exploration, self.confirmation) if comparison]

    def _list_confusions(self) -> list[tuple[str, str, list[str]]]:
        """Return the latest edit's most frequent confusions, each with one query per trial."""
        if self.exploration is None:
            return []
        score, queries = self.exploration.scores[-1], defaultdict(list)
        for trial in sorted(
            self.exploration.arms[score.model, score.variant], key=lambda trial: trial.case_index
        ):
            if trial.is_correct is False:
                confusion = format_selection(trial.expected), describe_selection(trial)
                queries[confusion].append(self.exploration.cases[trial.case_index].query)
        ranked = sorted(queries, key=lambda confusion: (-len(queries[confusion]), confusion))
        return [(*confusion, queries[confusion]) for confusion in ranked[:_MAX_CONFUSIONS]]


def compute_diffs(variant: Variant, tools: Mapping[str, Tool]) -> dict[str, Markup]:
    """Return a word diff for each part of `variant` that differs from `tools`."""
    return {
        change.label: render_word_diff(change.before, change.after) for change in list_changes(variant, tools)
    }
