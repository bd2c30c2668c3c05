"""Pair each variant's trials with the baseline's."""

from collections.abc import Sequence

from reachlab.core.tool import dump_definition, join_instructions
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.statistics.verdict import Pairing


def pair_trials(plan: Plan, baseline: Sequence[Trial], variant: Sequence[Trial]) -> Pairing:
    """Pair two arms whose trials are in the same order. Equal requests share one `TrialReply` object."""
    pairs = list(zip(baseline, variant, strict=True))
    mismatched, baseline_tokens, variant_tokens = set(), 0, 0
    for baseline_trial, variant_trial in pairs:
        if not (baseline_reply := baseline_trial.reply) or not (variant_reply := variant_trial.reply):
            continue
        if None not in (baseline_reply.model, variant_reply.model) and (
            baseline_reply.model != variant_reply.model
        ):
            mismatched.add((baseline_trial.case_index, baseline_trial.repeat))
        elif baseline_reply.input_tokens and variant_reply.input_tokens:
            baseline_tokens += baseline_reply.input_tokens
            variant_tokens += variant_reply.input_tokens
    is_identical = any(trial.reply for trial in variant) and all(
        baseline_trial.reply is variant_trial.reply and baseline_trial.outcome == variant_trial.outcome
        for baseline_trial, variant_trial in pairs
    )
    return Pairing(
        mismatched,
        is_identical,
        is_unchanged=is_identical and _is_unchanged(plan, variant[0].variant),
        token_reduction=1 - variant_tokens / baseline_tokens if baseline_tokens else None,
    )


def _is_unchanged(plan: Plan, variant_name: str) -> bool:
    """Return whether the variant also equals the baseline on requests that did not run.

    With `top_k` or per-case tools, the trials that ran may not have included the changed tool.
    """
    variant_index = [variant.name for variant in plan.variants].index(variant_name)
    case_indexes = range(len(plan.cases))
    catalog_cases = {id(plan.get_case_tools(index)): index for index in case_indexes}

    def describe_variant(index: int) -> object:
        catalogs = [plan.get_variant_tools(index, case_index) for case_index in catalog_cases.values()]
        return (
            plan.variants[index].system,
            [{name: dump_definition(tool) for name, tool in tools.items()} for tools in catalogs],
            [join_instructions(tools.values()) for tools in catalogs],
            [plan.get_case(index, case_index) for case_index in case_indexes],
        )

    return describe_variant(0) == describe_variant(variant_index)
