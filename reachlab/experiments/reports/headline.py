"""The opening sentence of a comparison on several models. The table below it has each model's figures."""

from collections import defaultdict
from collections.abc import Sequence

from reachlab.display.text import format_count
from reachlab.experiments.statistics.verdict import MAX_MISSING_SHARE, VariantScore
from reachlab.experiments.statistics.verdict_text import format_margin

_MAX_DESCRIBED_VARIANTS = 2
_MIN_STATED_SAVING = 0.01
_PREDICATES = {
    "better": "beats {baseline}",
    "non_inferior": "is no worse than {baseline} within {margin}",
    "worse": "loses to {baseline}",
    "undecided": "is undecided",
    "missing": "has no verdict",
}
"""By status, the most notable first."""


def format_multi_model_verdict(scores: Sequence[VariantScore]) -> str:
    """Format one sentence whose length does not grow with the number of models or variants."""
    scores_by_variant = defaultdict(list)
    for score in scores:
        scores_by_variant[score.variant].append(score)
    baseline_scores, *candidates = scores_by_variant.values()
    if not candidates:
        return _describe_accuracy(baseline_scores)
    statuses = list(_PREDICATES)
    candidates.sort(key=lambda arms: sorted(statuses.index(_get_status(score)) for score in arms))
    clauses = list(map(_describe_variant, candidates[:_MAX_DESCRIBED_VARIANTS]))
    if others := candidates[_MAX_DESCRIBED_VARIANTS:]:
        losing_count = sum(any(score.verdict == "worse" for score in arms) for arms in others)
        losses = f", {losing_count:,} with a loss," * bool(losing_count)
        verb = "is" if len(others) == 1 else "are"
        clauses.append(f"{format_count(len(others), 'more variant')}{losses} {verb} in the table")
    return f"{'; '.join(clauses)}; {format_count(max(score.case_count for score in scores), 'case')}."


def _get_status(score: VariantScore) -> str:
    if score.missing_share > MAX_MISSING_SHARE or not score.case_count:
        return "missing"
    return "non_inferior" if score.is_non_inferior and score.verdict == "undecided" else score.verdict


def _describe_variant(scores: Sequence[VariantScore]) -> str:
    phrases: list[str] = []
    fields = {"baseline": scores[0].baseline, "margin": format_margin(scores[0].margin or 0)}
    for status, predicate in _PREDICATES.items():
        if matches := [score for score in scores if _get_status(score) == status]:
            phrase = f"{predicate.format(**fields)} on {_describe_models(matches, len(scores))}"
            if status != "missing" and not phrases:
                differences = sorted(100 * score.difference.value for score in matches)
                bounds = dict.fromkeys(f"{value:+.1f}" for value in (differences[0], differences[-1]))
                phrase += f" ({' to '.join(bounds)} points)"
            phrases.append(phrase)
    clause = f"{scores[0].variant} {' and '.join(filter(None, [', '.join(phrases[:-1]), phrases[-1]]))}"
    # Each model has its own tokenizer, so state the saving that holds for all of them.
    saving = min(score.token_reduction or 0 for score in scores)
    if saving >= _MIN_STATED_SAVING and any(score.is_non_inferior for score in scores):
        clause += f", with {saving:.0%} fewer tokens"
    return clause


def _describe_models(scores: Sequence[VariantScore], model_count: int) -> str:
    if len(scores) == 1:
        return scores[0].model
    if len(scores) < model_count:
        return f"{len(scores)} of {model_count} models"
    return "both models" if model_count == 2 else f"all {model_count} models"


def _describe_accuracy(scores: Sequence[VariantScore]) -> str:
    scored = sorted((score for score in scores if score.case_count), key=lambda score: score.accuracy.value)
    if not scored:
        return "No verdict: no trial got a reply."
    extremes = dict.fromkeys(
        f"{score.accuracy.value:.1%} ({score.model})" for score in (scored[0], scored[-1])
    )
    sentence = (
        f"{scored[0].variant} is right in {' to '.join(extremes)}"
        f" of {format_count(max(score.case_count for score in scored), 'case')}"
    )
    if unscored := [score for score in scores if not score.case_count]:
        sentence += f"; no trial got a reply on {_describe_models(unscored, len(scores))}"
    return sentence + "."
