"""Rank the cases whose trials agree on a selection other than their label."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence

import pandas as pd

from reachlab.core.variant import Variant
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.comparison.trials import Trial

_COLUMNS = {
    "case": "int64",
    "query": "str",
    "expected": "str",
    "picked": "str",
    "agreement": "float64",
    "votes": "int64",
    "trials": "int64",
    "likelihood_ratio": "float64",
    "location": "str",
}
_DISSENTING_OUTCOMES = {"wrong_tool", "no_call", "needless_call", "missing_call", "forbidden_call"}
"""The outcomes that a different label could make correct."""


def build_suspect_labels_frame(plan: Plan, trials: Sequence[Trial]) -> pd.DataFrame:
    """Return the cases in which most trials make the same incorrect selection, the most suspect first."""
    labels = [format_selection(case.expected) for case in plan.cases]
    trial_counts = Counter(trial.case_index for trial in trials)
    votes = _count_votes(plan, trials, labels)
    rates, rows = _SelectionRates(labels, votes), []
    for case_index, case_votes in votes.items():
        [(selected, vote_count)] = case_votes.most_common(1)
        case, label, trial_count = plan.cases[case_index], labels[case_index], trial_counts[case_index]
        if selected != label and 2 * vote_count > trial_count:
            ratio = rates.compute_likelihood_ratio(label, selected, vote_count / case_votes.total())
            counts = (vote_count / trial_count, vote_count, trial_count)
            rows.append((case_index, case.query, label, selected, *counts, ratio, case.place or None))
    frame = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    return frame.sort_values(
        ["agreement", "likelihood_ratio", "case"], ascending=[False, False, True], ignore_index=True
    )


def _count_votes(plan: Plan, trials: Sequence[Trial], labels: Sequence[str]) -> dict[int, Counter[str]]:
    """Count each case's trials by the label that they support, in terms of the baseline's tools."""
    variants = {variant.name: variant for variant in plan.variants}
    baseline_selections = {
        (trial.case_index, name)
        for trial in trials
        if trial.variant == plan.variants[0].name
        for name in trial.selected_tools
    }
    votes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for trial in trials:
        if trial.is_correct:
            votes[trial.case_index][labels[trial.case_index]] += 1
        elif trial.outcome in _DISSENTING_OUTCOMES and not _is_partial_sequence(trial):
            selected = _map_to_baseline(trial, variants[trial.variant], baseline_selections)
            votes[trial.case_index][format_selection(selected)] += 1
    return votes


def _is_partial_sequence(trial: Trial) -> bool:
    """A model that makes one call at a time does not dispute a label of several calls."""
    return bool(trial.selected_tools) and Counter(trial.selected_tools) < Counter(trial.expected)


def _map_to_baseline(
    trial: Trial, variant: Variant, baseline_selections: Container[tuple[int, str]]
) -> tuple[str, ...]:
    """Replace a merged or split tool with the source that the baseline selected for the same case."""
    names = []
    for name in trial.selected_tools:
        sources = variant.get_source_labels(name)
        names.append(
            next((source for source in sources if (trial.case_index, source) in baseline_selections), name)
        )
    return tuple(names)


class _SelectionRates:
    """How often the cases of each label get each selection."""

    def __init__(self, labels: Sequence[str], votes: Mapping[int, Counter[str]]) -> None:
        self._case_counts = Counter(labels[case_index] for case_index in votes)
        self._weights: defaultdict[tuple[str, str], float] = defaultdict(float)
        for case_index, case_votes in votes.items():
            for selected, vote_count in case_votes.items():
                self._weights[labels[case_index], selected] += vote_count / case_votes.total()
        # One pseudo-case, spread over the selections, keeps an unseen confusion's rate above zero.
        self._prior = 1 / max(1, len({name for pair in self._weights for name in pair}))

    def compute_likelihood_ratio(self, label: str, selected: str, case_weight: float) -> float:
        """Return P(`selected` | it is the true label) / P(`selected` | `label` is), from the other cases.

        A confusion that many cases share points to the descriptions, and a rare one to the label.
        `case_weight` is this case's own share of votes for `selected`, which is left out.
        """
        recall = (self._weights[selected, selected] + self._prior) / (self._case_counts[selected] + 1)
        other_weight = self._weights[label, selected] - case_weight
        return recall / ((other_weight + self._prior) / self._case_counts[label])
