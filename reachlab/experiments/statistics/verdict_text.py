"""Format the verdict as a sentence."""

from collections.abc import Sequence

from reachlab.display.text import format_count
from reachlab.experiments.statistics.intervals import MIN_EFFECT_SIZE
from reachlab.experiments.statistics.verdict import MAX_MISSING_SHARE, VariantScore

_MIN_STATED_TOKEN_CHANGE = 0.01
_STATUSES = ("better", "no worse", "worse", "undecided")
"""The most notable first."""


def format_verdict(scores: Sequence[VariantScore]) -> str:
    """Format one model's verdict as one sentence: the most notable variant, then the others."""
    return _format_clauses(scores) + "."


def format_margin(margin: float) -> str:
    """Format a fraction as percentage points.

    >>> format_margin(0.03), format_margin(0.01)
    ('3 points', '1 point')
    """
    points = f"{margin * 100:g}"
    return f"{points} point" if points == "1" else f"{points} points"


def format_required_cases(score: VariantScore) -> str:
    """Format the number of cases that an undecided test for non-inferiority needs."""
    additional = f"{format_count(score.additional_case_count or 0, 'more case')} in the next look"
    if (required_count := score.required_case_count or 0) > score.case_count:
        additional = f"{format_count(required_count, 'case')} in a first look, or {additional}"
    return f"if they are equally accurate, that margin needs about {additional}"


def _get_status(score: VariantScore) -> str:
    return "no worse" if score.is_non_inferior and score.verdict == "undecided" else score.verdict


def _format_clauses(scores: Sequence[VariantScore]) -> str:
    base, *candidates = scores
    if not candidates:
        if not base.case_count:
            return "No verdict: no trial got a reply"
        value, low, high = base.accuracy
        return (
            f"{base.variant} is right in {value:.1%} of {format_count(base.case_count, 'case')}"
            f" (95% interval {low:.1%} to {high:.1%})"
        )
    leading_score, *other_scores = sorted(
        candidates,
        key=lambda score: (
            _STATUSES.index(_get_status(score)),
            -(score.token_reduction or 0) if _get_status(score) == "no worse" else 0,
            score.missing_share > MAX_MISSING_SHARE,
            -abs(score.difference.value),
        ),
    )
    clauses = [_format_variant_clause(leading_score)]
    for status in _STATUSES:
        if names := [other.variant for other in other_scores if _get_status(other) == status]:
            subject = " and ".join(names) if len(names) <= 2 else format_count(len(names), "other")
            also = "also " if status == _get_status(leading_score) else ""
            clauses.append(f"{subject} {'is' if len(names) == 1 else 'are'} {also}{status}")
    return "; ".join(clauses)


def _format_variant_clause(score: VariantScore) -> str:
    variant, baseline = score.variant, score.baseline
    if not score.case_count and not score.missing_share:
        return f"No verdict on {variant}: no case was tried"
    if score.missing_share > MAX_MISSING_SHARE:
        return (
            f"No verdict on {variant}: {_describe_missing(score)} took {score.missing_share:.1%}"
            f" of its pairs with {baseline}, and at most {MAX_MISSING_SHARE:.0%} may be missing"
        )
    value, low, high = (100 * fraction for fraction in score.difference)
    statistics = (
        f"{value:+.1f} points (95% interval {low:+.1f} to {high:+.1f}),"
        f" {format_count(score.case_count, 'case')},"
        f" {len(score.fixed):,} fixed, {len(score.broken):,} broken"
    )
    if score.look_number > 1:
        statistics += f", look {score.look_number}"
    if missing_count := score.failed_pair_count + score.mismatched_pair_count:
        statistics += (
            f"; {_describe_missing(score)} took {format_count(missing_count, 'pair')},"
            " counted against any verdict"
        )
    if score.margin is not None:
        return _format_margin_clause(score, format_margin(score.margin), statistics)
    if score.verdict != "undecided":
        return f"{variant} {'beats' if score.verdict == 'better' else 'loses to'} {baseline}: {statistics}"
    if score.is_identical:
        advice = f"its requests equal those of {baseline}, so nothing can differ"
    elif score.is_overturned:
        advice = "the difference does not survive the missing pairs"
    else:
        is_small_effect = abs(score.difference.value) < MIN_EFFECT_SIZE
        goal = f"show a {MIN_EFFECT_SIZE * 100:.0f}-point difference" if is_small_effect else "settle it"
        advice = f"about {format_count(score.additional_case_count or 0, 'more case')} would {goal}"
    return f"{variant} against {baseline} is undecided: {statistics}; {advice}"


def _format_margin_clause(score: VariantScore, margin: str, statistics: str) -> str:
    variant, baseline = score.variant, score.baseline
    if score.is_non_inferior:
        claim = f"is no worse than {baseline} within {margin}"
        if score.verdict == "better":
            claim = f"beats {baseline}, so it is no worse within {margin}"
        elif score.verdict == "worse":
            claim += ", though significantly less accurate"
        if abs(reduction := score.token_reduction or 0) >= _MIN_STATED_TOKEN_CHANGE:
            claim += f", with {abs(reduction):.0%} {'fewer' if reduction > 0 else 'more'} tokens"
        return f"{variant} {claim}: {statistics}"
    if score.verdict == "worse":
        extent = " by" if score.is_inferior else ", possibly by"
        return f"{variant} loses to {baseline}{extent} more than {margin}: {statistics}"
    advice = (
        "non-inferiority does not survive the missing pairs"
        if score.is_overturned
        else format_required_cases(score)
    )
    return f"{variant} against {baseline} is undecided at a margin of {margin}: {statistics}; {advice}"


def _describe_missing(score: VariantScore) -> str:
    causes = {
        "provider failures": score.failed_pair_count,
        "replies from different model snapshots": score.mismatched_pair_count,
    }
    return " and ".join(cause for cause, pair_count in causes.items() if pair_count)
