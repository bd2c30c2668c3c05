"""Compare the workbench's latest edit with the edit before it, from the trials that both already have."""

from typing import Any

from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.reports.explorer.payload import PayloadBuilder
from reachlab.experiments.statistics.verdict import Pairing, VariantScore, score_variants


def score_against_previous(latest: Comparison, previous: Comparison) -> VariantScore:
    """Score the edit of `latest` with the edit of `previous` as its baseline. Both have the same cases."""
    before, after = (
        {(trial.case_index, trial.repeat): trial for trial in _get_edit_trials(comparison)}
        for comparison in (previous, latest)
    )
    mismatched = {
        key
        for key in before.keys() & after.keys()
        if len({reply.model for reply in (before[key].reply, after[key].reply) if reply and reply.model}) > 1
    }
    results = {
        name: {key: trial.is_correct for key, trial in trials.items()}
        for name, trials in (("before", before), ("after", after))
    }
    return score_variants({"": results}, latest.plan.units, pairings={("", "after"): Pairing(mismatched)})[-1]


def build_workbench_payload(latest: Comparison, previous: Comparison | None) -> dict[str, Any]:
    """Return the explorer's payload, with a column for the baseline, the previous edit and the latest.

    The first scope is the latest edit against the baseline.
    """
    builder = PayloadBuilder(latest.plan, range(len(latest.cases)))
    baseline, score = latest.scores[0], latest.scores[-1]
    column = builder.add_column(baseline.variant, latest.plan, _get_trials(latest, baseline))
    if score is not baseline:
        if previous:
            builder.add_column(previous.scores[-1].variant, previous.plan, _get_edit_trials(previous))
        column = builder.add_column(score.variant, latest.plan, _get_edit_trials(latest))
        builder.add_scope(f"{score.variant} against {baseline.variant}", column, score)
        if previous:
            label = f"{score.variant} against {previous.scores[-1].variant}"
            builder.add_scope(label, column, score_against_previous(latest, previous))
    builder.add_scope(baseline.variant, 0, baseline)
    return builder.build_payload()


def _get_edit_trials(comparison: Comparison) -> list[Trial]:
    return _get_trials(comparison, comparison.scores[-1])


def _get_trials(comparison: Comparison, score: VariantScore) -> list[Trial]:
    return comparison.arms.get((score.model, score.variant), [])
