"""The notes below a comparison's tables."""

import time
from collections import Counter
from collections.abc import Collection, Sequence

from reachlab.core.case import NO_CALL_LABEL
from reachlab.display import text
from reachlab.display.text import format_count
from reachlab.experiments.comparison.cost import TrialCosts, compute_trial_costs
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.result_data import ComparisonData, group_by_arm
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.statistics.sampling_units import find_label_conflicts
from reachlab.models.pricing import format_cost

_AGE_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
_MAX_CONFLICTS_LISTED = 5


def list_notes(comparison: ComparisonData, hidden_indexes: Collection[int] = ()) -> list[str]:
    """Return all the notes of `comparison`."""
    return [
        *list_method_notes(comparison),
        *list_caveats(comparison, hidden_indexes),
        *describe_holdout(hidden_indexes),
    ]


def describe_scope(comparison: ComparisonData) -> str:
    """Return the sentence that names the models to which the results apply."""
    models = " and ".join(dict.fromkeys(score.model for score in comparison.scores))
    return f"These results apply to {models}; another model may rank the variants differently."


def list_method_notes(comparison: ComparisonData) -> list[str]:
    """Return the notes that hold for most comparisons, which only the detailed report shows."""
    sentences, options = [describe_scope(comparison)], comparison.plan.options
    if options.repeats == 1 and options.orders > 1:
        sentences.append(
            "Each case used one tool order. repeats=2 measures how often order changes the selection."
        )
    if any(costs.cost is None for costs in _list_arm_costs(comparison)):
        sentences.append("Cost unknown: pass Model(..., prices=(input, output)).")
    return sentences


def describe_holdout(hidden_indexes: Collection[int]) -> list[str]:
    """Return the warning that precedes an exposure, if the report omits any case."""
    sentences = [
        f"The totals cover all the cases; the rows omit the {len(hidden_indexes):,} that are held out.",
        "`.failures`, `.trials` and exports show those too, which then cannot confirm a later variant.",
    ]
    return sentences if hidden_indexes else []


def list_caveats(comparison: ComparisonData, hidden_indexes: Collection[int] = ()) -> list[str]:
    """Return the notes that are specific to the results of `comparison`, which every report shows."""
    plan, trials = comparison.plan, comparison.scored_trials
    run_indexes = {trial.case_index for trial in trials}
    candidate_count = sum(score.verdict != "base" for score in comparison.scores)
    sentences = list(comparison.notes)
    if comparison.stop_reason:
        reason = (
            "early, with every variant decided," if comparison.stop_reason == "early" else "at the budget"
        )
        sentences.append(
            f"It stopped {reason} after {len(run_indexes):,} of {format_count(len(plan.cases), 'case')}."
        )
    if identical_variants := dict.fromkeys(
        score.variant for score in comparison.scores if score.is_identical
    ):
        sentences.append(
            f"{' and '.join(identical_variants)} sent exactly the same requests as {plan.variants[0].name},"
            " so the results cannot differ."
        )
    if plan.is_single_reply and any(case.ordered or case.forbidden or case.canned for case in plan.cases):
        sentences.append(
            "Each trial is one reply. `ordered`, `forbidden` and `canned` apply only to whole runs."
        )
    if (unit_count := len({plan.units[index] for index in run_indexes})) < len(run_indexes):
        sentences.append(
            "A group or a repeated request counts once:"
            f" {len(run_indexes):,} cases make {format_count(unit_count, 'unit')}."
        )
    corrections = [f"{candidate_count} comparisons"] * (candidate_count > 1)
    corrections += ["early stopping"] * plan.options.stop_early
    if any(score.look_number > 1 for score in comparison.scores):
        corrections.append("earlier looks at the same variant on these cases")
    if corrections:
        sentences.append(f"The intervals are adjusted for {' and for '.join(corrections)}.")
    if any(NO_CALL_LABEL in trial.selected_tools for trial in trials):
        sentences.append(
            "In a case, none means that no call is expected. The tool named none is shown as none()."
        )
    if failures := Counter(trial.error for trial in trials if trial.error):
        # An error may quote its request, so show a holdout case's error only if other trials share it.
        private_errors = {
            trial.error
            for trial in trials
            if trial.case_index in hidden_indexes and failures[trial.error] == 1
        }
        errors = (error for error, _ in failures.most_common() if error not in private_errors)
        common_error = text.truncate_text(next(errors, "provider errors on held-out cases."), 300)
        sentences.append(
            f"{format_count(failures.total(), 'trial')} failed without a score; a rerun retries them."
            f" Most frequent error: {common_error}"
        )
    if cached_times := [trial.reply.asked_at for trial in trials if trial.is_cached and trial.reply]:
        sentences.append(
            f"{len(cached_times):,} of {format_count(len(trials), 'trial')} came from the cache, the oldest"
            f" {_format_age(time.time() - min(cached_times))} old. `refresh` requests them again."
        )
    return sentences + _describe_spending(_list_arm_costs(comparison))


def describe_label_conflicts(plan: Plan) -> list[str]:
    """Return a sentence for each request that has several labels, with the locations of its cases."""
    conflicts = find_label_conflicts(plan.cases, plan.request_keys)
    sentences = [
        "One request has conflicting labels, so no reply can be correct for all of them: "
        + " but ".join(
            f"{plan.cases[index].place or f'case {index + 1}'}"
            f" expects {format_selection(plan.cases[index].expected)}"
            for index in indexes[:_MAX_CONFLICTS_LISTED]
        )
        + "."
        for indexes in conflicts[:_MAX_CONFLICTS_LISTED]
    ]
    if len(conflicts) > _MAX_CONFLICTS_LISTED:
        sentences.append(f"In all, {len(conflicts):,} requests have conflicting labels.")
    return sentences


def _list_arm_costs(comparison: ComparisonData) -> list[TrialCosts]:
    arms = group_by_arm([trial for trial in comparison.scored_trials if trial.reply])
    return list(map(compute_trial_costs, arms.values()))


def _describe_spending(arm_costs: Sequence[TrialCosts]) -> list[str]:
    if not (total := sum(costs.cost or 0 for costs in arm_costs)):
        return []
    spent, uncached = format_cost(total), format_cost(sum(costs.uncached_cost or 0 for costs in arm_costs))
    bound = "at least " * any(costs.cost is None for costs in arm_costs)
    return [f"Spent {bound}{spent}" + f" ({uncached} without prompt caching)" * (uncached != spent) + "."]


def _format_age(seconds: float) -> str:
    for unit, unit_seconds in _AGE_UNITS:
        if seconds >= unit_seconds:
            return format_count(int(seconds // unit_seconds), unit)
    return "under a minute"
