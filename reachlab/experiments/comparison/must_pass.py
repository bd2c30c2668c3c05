"""Find the must-pass cases that a variant fails."""

from collections.abc import Iterable

from reachlab.core.listing import join_truncated
from reachlab.display.text import format_count
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.trials import Trial

_MAX_LISTED_CASES = 5


def describe_must_pass_failures(plan: Plan, trials: Iterable[Trial]) -> list[str]:
    """Return predicates such as "fails 1 must-pass case (cases.csv, row 4)" for the trials of one arm.

    A must-pass case is never held out, so its location may be shown.
    """
    must_pass_indexes = {index for index, case in enumerate(plan.cases) if case.must_pass}
    run_indexes, failed_indexes, missing_indexes = set(), set(), set()
    for trial in trials if must_pass_indexes else ():
        run_indexes.add(trial.case_index)
        has_wrong_arguments = trial.has_correct_arguments is False and not plan.options.has_custom_scorer
        if trial.is_correct is None:
            missing_indexes.add(trial.case_index)
        elif not trial.is_correct or has_wrong_arguments:
            failed_indexes.add(trial.case_index)
    unknown_indexes = (missing_indexes | (must_pass_indexes - run_indexes)) - failed_indexes
    predicates = []
    for verb, indexes in (("fails", failed_indexes), ("has no result for", unknown_indexes)):
        if locations := [
            plan.cases[index].place or f"case {index + 1}" for index in sorted(indexes & must_pass_indexes)
        ]:
            predicates.append(
                f"{verb} {format_count(len(locations), 'must-pass case')}"
                f" ({join_truncated(locations, _MAX_LISTED_CASES, '; ')})"
            )
    return predicates
