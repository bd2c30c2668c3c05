"""Remove one sentence of a description at a time, to measure its effect on accuracy."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.case import Case
from reachlab.core.errors import InputError, ProviderError
from reachlab.core.tokens import estimate_tokens
from reachlab.core.unicode_escape import escape_invisible
from reachlab.core.variant import Variant
from reachlab.display import html, text
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.optimization.study import ComparisonSetup
from reachlab.experiments.statistics.verdict import MAX_MISSING_SHARE

if TYPE_CHECKING:
    import pandas as pd

_SENTENCE = re.compile(
    r"\S.*?(?:(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!^\d)[.!?][\"')”]*(?=\s)|[。！？]|$(?=\s*\n\s*(?:\n|[-*•]|\d+[.)])|\Z))\s*",
    re.DOTALL | re.MULTILINE,
)
_INTERPRETATIONS = {
    "worse": "raises accuracy",
    "better": "lowers accuracy",
    "undecided": "no significant effect",
}


def split_sentences(description: str) -> list[str]:
    """Split a description into sentences and list items, each with its trailing whitespace.

    >>> split_sentences("Takes a code, e.g. USD. Not 1.5 or 2.\\n- Fast\\n- Free")
    ['Takes a code, e.g. USD. ', 'Not 1.5 or 2.\\n', '- Fast\\n', '- Free']
    """
    return _SENTENCE.findall(description.strip())


async def run_ablation(
    setup: ComparisonSetup, tool: str, baseline: Variant, cases: Sequence[Case]
) -> Ablation:
    """Compare the full description with each copy that lacks one sentence, on the cases of all tools."""
    if not (sentences := split_sentences(setup.get_tool(tool, baseline).description)):
        raise InputError(f"Tool {tool!r} has no description to ablate.")
    if not setup.has_one_description(tool):
        raise InputError(f"The cases define several tools named {tool!r}. Pass the cases of only one.")
    ablated_variants = [
        baseline.copy_with_descriptions(
            f"without sentence {dropped_index + 1}",
            {tool: "".join(sentences[:dropped_index] + sentences[dropped_index + 1 :]).strip()},
        )
        for dropped_index in range(len(sentences))
    ]
    comparison = await setup.explore_variants([baseline, *ablated_variants], cases)
    if any(score.missing_share > MAX_MISSING_SHARE for score in comparison.scores):
        reason = next(trial.error for trial in comparison.scored_trials if trial.error)
        raise ProviderError(
            f"Too many trials failed to evaluate the sentences. Rerun to retry them. {reason}"
        )
    return Ablation(tool, [sentence.strip() for sentence in sentences], comparison)


@defer_interrupts_in_methods
@dataclass(repr=False)
class Ablation:
    """The effect of each sentence of one description."""

    tool: str
    sentences: list[str]
    comparison: Comparison

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per sentence. `effect` is the accuracy with it minus the accuracy without it.

        With the sentence, `own_calls` is the increase in the tool's calls on cases that expect it, and
        `calls_taken` the increase on cases that expect another tool or no call.
        """
        import pandas as pd

        baseline_score, *ablated_scores = self.comparison.scores
        baseline_calls = self._get_tool_calls(baseline_score.variant)
        rows = []
        trials = [trial for arm in self.comparison.arms.values() for trial in arm if trial.reply]
        expected_by_case = {trial.case_index: trial.expected for trial in trials}
        # Of a case's alternatives, each trial expects only the one that it selected.
        own_case_indexes = {trial.case_index for trial in trials if self.tool in trial.expected}
        for sentence, score in zip(self.sentences, ablated_scores, strict=True):
            ablated_calls = self._get_tool_calls(score.variant)
            gained_calls: Counter[str] = Counter()
            for trial_key in baseline_calls.keys() & ablated_calls.keys():
                expected, is_expected = (
                    expected_by_case.get(trial_key[0], ()),
                    trial_key[0] in own_case_indexes,
                )
                gained_calls[self.tool if is_expected else format_selection(expected)] += (
                    baseline_calls[trial_key] - ablated_calls[trial_key]
                )
            own_calls, taken_calls = (
                gained_calls.pop(self.tool, 0),
                sorted((+gained_calls).items(), key=lambda item: (-item[1], item[0])),
            )
            value, low, high = score.difference
            rows.append(
                {
                    "sentence": sentence,
                    "tokens": estimate_tokens(sentence.encode()),
                    "effect": 0 - value,
                    "effect_low": 0 - high,
                    "effect_high": 0 - low,
                    "reading": _INTERPRETATIONS[score.verdict],
                    "own_calls": own_calls,
                    "calls_taken": sum(call_count for _, call_count in taken_calls),
                    "taken_from": ", ".join(name for name, _ in taken_calls),
                }
            )
        return pd.DataFrame(rows)

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        interpretation_counts = Counter(self.summary["reading"])
        return (
            f"Exploratory: of {text.format_count(len(self.sentences), 'sentence')} in {self.tool},"
            f" {interpretation_counts[_INTERPRETATIONS['worse']]} significantly raised accuracy,"
            f" {interpretation_counts[_INTERPRETATIONS['better']]} significantly lowered it"
            f" and {(self.summary['calls_taken'] > 0).sum()} increased incorrect calls,"
            f" on {text.format_count(self.comparison.scores[0].case_count, 'case')}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the summary, for JSON."""
        return {"verdict": self.verdict, "summary": self.summary}

    def __repr__(self) -> str:
        truncated = self.summary.assign(
            sentence=[text.truncate_text(sentence, 48) for sentence in self.sentences]
        )
        return f"{escape_invisible(self.verdict)}\n\n{text.format_table(truncated)}"

    def _repr_html_(self) -> str:
        return html.render_html("display/finding.html", lead=self.verdict, frame=self.summary)

    def _get_tool_calls(self, variant: str) -> dict[tuple[int, int], bool]:
        """Return whether the tool was called, for each trial of `variant` that has a reply."""
        trials = self.comparison.arms[self.comparison.scores[0].model, variant]
        return {
            (trial.case_index, trial.repeat): self.tool in trial.selected_tools
            for trial in trials
            if trial.is_correct is not None
        }
