"""Report notes on the scorer and on must-pass cases."""

from collections.abc import Iterator, Mapping, Sequence

from reachlab.display.text import format_count
from reachlab.experiments.comparison.must_pass import describe_must_pass_failures
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.statistics.verdict import Arm


def list_scoring_notes(plan: Plan, arms: Mapping[Arm, Sequence[Trial]]) -> Iterator[str]:
    """Yield the failed must-pass cases, the scorer if it is not the default, and advice on choosing one."""
    models = dict.fromkeys(model for model, _ in arms)
    for (model, variant), trials in arms.items():
        subject = f"{variant} on {model}" if len(models) > 1 else variant
        yield from (f"{subject} {predicate}." for predicate in describe_must_pass_failures(plan, trials))
    scorer = plan.options.scorer_name
    if scorer == "arguments" and not _has_expected_arguments(plan):
        yield 'No case has expected arguments, so scorer="arguments" checks only the tool selection.'
    elif scorer != "selection":
        yield f'Accuracy and verdicts use scorer="{scorer}".'
    sequence_count = sum(len(case.expected) > 1 for case in plan.cases)
    if scorer not in ("selection", "arguments") or not plan.is_single_reply:
        return
    if 2 * sequence_count > len(plan.cases) and (
        names := [model for model in models if _makes_single_calls(plan, arms[model, plan.variants[0].name])]
    ):
        yield (
            f"{sequence_count:,} of {format_count(len(plan.cases), 'case')} expect several calls, but"
            f" {' and '.join(names)} mostly {'makes' if len(names) == 1 else 'make'} one call at a time,"
            ' which scores as a miss. Use scorer="first_call" to score the first call from the cached'
            " replies, or whole_runs=True to score every step."
        )


def _makes_single_calls(plan: Plan, trials: Sequence[Trial]) -> bool:
    """Return whether most of the replies with a call have exactly one, where several are expected."""
    call_counts = [
        len(trial.calls) for trial in trials if trial.calls and len(plan.cases[trial.case_index].expected) > 1
    ]
    return 2 * call_counts.count(1) > len(call_counts)


def _has_expected_arguments(plan: Plan) -> bool:
    """Return whether a case expects arguments, itself or through a variant's `label_map`."""
    return any(
        any(plan.get_case(variant_index, case_index).arguments)
        for variant_index in range(len(plan.variants))
        for case_index in range(len(plan.cases))
    )
