"""Decide whether a comparison fails a CI job. No message quotes a case, since it may be held out."""

from collections.abc import Callable, Iterable, Iterator
from statistics import fmean

from reachlab.core.case import split_label
from reachlab.core.listing import join_truncated
from reachlab.display.text import format_count
from reachlab.experiments.comparison.must_pass import describe_must_pass_failures
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.result_data import ComparisonData, copy_without_guard
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.statistics.sampling_units import average_by_unit, compute_group_means
from reachlab.experiments.statistics.verdict import MAX_MISSING_SHARE, VariantScore
from reachlab.experiments.statistics.verdict_text import format_margin, format_required_cases

MAX_DROP = 0.03
"""The largest observed drop in selection or argument accuracy that passes."""
_ROUNDING_ERROR = 1e-9
_MAX_LISTED_TOOLS = 5

TrialPairs = list[tuple[Trial, Trial]]
"""The baseline's trial and the variant's, for each case and repeat."""


def list_gate_failures(
    comparison: ComparisonData, *, fail_on_regression: bool, min_accuracy: float | None
) -> Iterator[str]:
    """Yield each failure. `min_accuracy` applies to the variants, or to `base` if there are none."""
    if not fail_on_regression and min_accuracy is None:
        return
    comparison = copy_without_guard(comparison)  # Only totals are reported, so no case is exposed.
    if comparison.stop_reason not in (None, "early"):
        run_count = len({trial.case_index for trials in comparison.arms.values() for trial in trials})
        yield (
            f"The comparison did not finish: the {comparison.stop_reason} stopped it after {run_count:,} of "
            f"{format_count(len(comparison.plan.cases), 'case')}. Increase the budget, or rerun to resume."
        )
    if fail_on_regression:
        yield from _check_removed_tools(comparison.plan)
    candidates = [score for score in comparison.scores if score.verdict != "base"]
    for score in candidates or comparison.scores:
        trials = comparison.arms[score.model, score.variant]
        missing_share = max(
            score.missing_share, sum(trial.is_correct is None for trial in trials) / len(trials)
        )
        reasons: list[str] = []
        if missing_share > MAX_MISSING_SHARE:
            cause = "the model's snapshot changed" if score.mismatched_pair_count else "the provider failed"
            reasons += [
                f"could not be evaluated, because {cause}: {missing_share:.1%} of its trials are missing, "
                f"and the limit is {MAX_MISSING_SHARE:.0%}"
            ]
        else:
            reasons += _check_regression(comparison, score) if fail_on_regression and candidates else ()
            reasons += _check_non_inferiority(score) if candidates else ()
            reasons += (
                _check_min_accuracy(comparison, score, min_accuracy) if min_accuracy is not None else ()
            )
        reasons += describe_must_pass_failures(comparison.plan, trials)
        yield from (f"{score.variant} on {score.model} {reason}." for reason in reasons)


def _check_removed_tools(plan: Plan) -> Iterator[str]:
    """Report removed tools that any case expects, including cases that did not run."""
    for variant_index, variant in enumerate(plan.variants[1:], 1):
        removed_labels = [
            _find_unavailable_labels(plan, variant_index, case_index)
            for case_index in range(len(plan.cases))
            if not _find_unavailable_labels(plan, 0, case_index)
        ]
        if labels := sorted({label for case_labels in removed_labels for label in case_labels}):
            yield (
                f"{variant.name} removes {join_truncated(labels, _MAX_LISTED_TOOLS)}, "
                f"expected by {format_count(sum(map(bool, removed_labels)), 'case')}."
                " Restore the tools, add a label_map, or relabel the cases."
            )


def _find_unavailable_labels(plan: Plan, variant_index: int, case_index: int) -> list[str]:
    """Return the case's labels for which the variant has none of the alternatives."""
    case, tools = plan.get_case(variant_index, case_index), plan.get_variant_tools(variant_index, case_index)
    return [
        label
        for label in (() if case.allows_no_call else case.expected)
        if not any(name in tools for name in split_label(label, tools))
    ]


def _check_non_inferiority(score: VariantScore) -> Iterator[str]:
    if score.margin is not None and not score.is_non_inferior and score.verdict != "worse":
        advice = (
            format_required_cases(score)
            if score.additional_case_count
            else "rerun to complete the missing pairs"
        )
        yield (
            f"is not shown to be within {format_margin(score.margin)} of {score.baseline}:"
            f" its interval reaches {score.difference.low * 100:+.1f} points; {advice}"
        )


def _check_regression(comparison: ComparisonData, score: VariantScore) -> Iterator[str]:
    plan, baseline = comparison.plan, score.baseline
    baseline_trials = {
        (trial.case_index, trial.repeat): trial for trial in comparison.arms[score.model, baseline]
    }
    pairs = [
        (baseline_trial, variant_trial)
        for variant_trial in comparison.arms[score.model, score.variant]
        # A pair with both trials missing favors neither side.
        if (baseline_trial := baseline_trials[variant_trial.case_index, variant_trial.repeat]).is_correct
        is not None
        or variant_trial.is_correct is not None
    ]
    limit_text = f"and the limit is {MAX_DROP * 100:.0f}"
    metric, drop = "accuracy", _compute_drop(plan, pairs, lambda trial: trial.is_correct)
    if (
        not plan.options.has_custom_scorer
        and (selection_drop := _compute_drop(plan, pairs, _has_correct_selection)) >= drop
    ):
        metric, drop = "tool selection", selection_drop
    if score.verdict == "worse":
        yield f"is worse than {baseline}"
    elif drop > MAX_DROP + _ROUNDING_ERROR:
        missing_count = sum(
            baseline_trial.is_correct is None or variant_trial.is_correct is None
            for baseline_trial, variant_trial in pairs
        )
        caveat = f" ({format_count(missing_count, 'missing trial')} counted against it)" * bool(missing_count)
        yield (f"drops {drop * 100:.1f} points in {metric} against {baseline}{caveat}, {limit_text}")
    if plan.options.has_custom_scorer:
        return  # The function decides which arguments matter.
    variant_index = [variant.name for variant in plan.variants].index(score.variant)
    has_arguments = [
        any(
            arguments is not None
            for side in (0, variant_index)
            for arguments in plan.get_case(side, case_index).arguments
        )
        for case_index in range(len(plan.cases))
    ]
    pairs = [pair for pair in pairs if has_arguments[pair[0].case_index]]
    if (argument_drop := _compute_argument_drop(plan, pairs)) > MAX_DROP + _ROUNDING_ERROR:
        yield f"drops {argument_drop * 100:.1f} points in argument accuracy against {baseline}, {limit_text}"
    if comparison.stop_reason == "early" and any(has_arguments) and not pairs:
        yield "was stopped before any case with expected arguments. Remove --stop-early"


def _has_correct_selection(trial: Trial) -> bool | None:
    return trial.outcome == "wrong_arguments" or trial.is_correct


def _compute_argument_drop(plan: Plan, pairs: TrialPairs) -> float:
    """Return the larger of the paired and the unpaired drop in argument accuracy.

    The paired drop covers the pairs in which both sides' arguments were scored. The unpaired drop covers all
    scored trials, and is capped at the drop in fully correct calls: selecting the correct tool for more
    cases, with incorrect arguments, lowers argument accuracy but is no regression.
    """
    scored_pairs = [
        pair
        for pair in pairs
        if all(trial.has_correct_arguments is not None or trial.is_correct is None for trial in pair)
    ]
    paired_drop = _compute_drop(plan, scored_pairs, lambda trial: trial.has_correct_arguments)
    baseline_scores, variant_scores = (
        [
            (pair[side].case_index, is_correct)
            for pair in pairs
            if (is_correct := pair[side].has_correct_arguments) is not None
        ]
        for side in (0, 1)
    )
    if not baseline_scores or not variant_scores:
        return paired_drop
    unpaired_drop = _compute_mean_score(plan, baseline_scores) - _compute_mean_score(plan, variant_scores)
    whole_call_drop = _compute_drop(
        plan, pairs, lambda trial: trial.is_correct and trial.has_correct_arguments
    )
    return max(paired_drop, min(unpaired_drop, whole_call_drop))


def _compute_drop(plan: Plan, pairs: TrialPairs, get_score: Callable[[Trial], bool | None]) -> float:
    """Return the mean drop. A missing trial is correct for the baseline and incorrect for the variant."""
    return _compute_mean_score(
        plan,
        (
            (
                variant_trial.case_index,
                (get_score(baseline_trial) is not False) - (get_score(variant_trial) is True),
            )
            for baseline_trial, variant_trial in pairs
        ),
    )


def _check_min_accuracy(
    comparison: ComparisonData, score: VariantScore, min_accuracy: float
) -> Iterator[str]:
    trials = comparison.arms[score.model, score.variant]
    accuracy = _compute_mean_score(
        comparison.plan, ((trial.case_index, bool(trial.is_correct)) for trial in trials)
    )
    if accuracy < min_accuracy - _ROUNDING_ERROR:
        missing_count = sum(trial.is_correct is None for trial in trials)
        caveat = (
            f" ({format_count(missing_count, 'missing trial')} counted as incorrect)" if missing_count else ""
        )
        yield f"scores {accuracy:.1%}{caveat}, below the --fail-under threshold of {min_accuracy:.1%}"
    elif comparison.stop_reason == "early" and score.accuracy.low < min_accuracy:
        yield (
            f"was stopped early, and its interval's lower bound is {score.accuracy.low:.1%}, "
            f"below the --fail-under threshold of {min_accuracy:.1%}. Remove --stop-early"
        )


def _compute_mean_score(plan: Plan, scores: Iterable[tuple[int, float]]) -> float:
    """Average `(case_index, score)` pairs, weighting sampling units equally, as the verdict does."""
    unit_means = average_by_unit(compute_group_means(scores), plan.units)
    return fmean(unit_means) if unit_means else 0.0
