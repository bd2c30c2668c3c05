"""Run a comparison, from a plan to its verdict. No tool is ever executed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, count

from reachlab.core.concurrency import gather_or_cancel
from reachlab.core.errors import InputError
from reachlab.display.progress import create_progress_bar
from reachlab.experiments.comparison.budget import Budget, Estimate, estimate_total_usage
from reachlab.experiments.comparison.dispatch import TrialDispatcher, dispatch_locally
from reachlab.experiments.comparison.looks import LookCounter
from reachlab.experiments.comparison.pairing import pair_trials
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.requester import iter_batches
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.result_data import StopReason, group_by_arm
from reachlab.experiments.comparison.scorers import resolve_scorer
from reachlab.experiments.comparison.scoring_notes import list_scoring_notes
from reachlab.experiments.comparison.trials import ModelTrialRunner, Trial
from reachlab.experiments.reports.notes import describe_label_conflicts
from reachlab.experiments.statistics.intervals import plan_interim_analyses
from reachlab.experiments.statistics.verdict import VariantScore, are_decided, score_variants
from reachlab.models.model import Model
from reachlab.store.looks import LookStore
from reachlab.store.trials import TrialStore

ProgressCallback = Callable[[int, int], None]
"""Receives the number of completed requests and the maximum total."""


async def run_comparison(
    plan: Plan,
    models: Sequence[Model],
    store: TrialStore,
    dispatch: TrialDispatcher = dispatch_locally,
    on_progress: ProgressCallback | None = None,
    *,
    look_store: LookStore | None = None,
    next_alpha_share: float = 1.0,
) -> Comparison:
    """Run sampling units in shuffled order until all have run, all variants are decided or the budget ends.

    With a `look_store`, the verdict shares its alpha with earlier comparisons of the same variants. Without
    one, `next_alpha_share` is the share of alpha that a comparison with more cases would get.
    """
    runners = await _create_trial_runners(plan, models, store)
    identities = {runner.name: await runner.model.get_identity() for runner in runners}
    look_counter = (
        LookCounter(look_store, plan, identities) if look_store and len(plan.variants) > 1 else None
    )
    units, budget = plan.group_cases_by_unit(), Budget(plan.options, runners)
    done_count, remaining_alpha = 0, plan.options.alpha
    stop_reason: StopReason | None = None
    request_count = sum(runner.request_count for runner in runners)
    with create_progress_bar(request_count, "Comparing", "trial", enabled=plan.options.progress) as bar:
        reply_counter = count(1)

        def update_progress() -> None:
            # Drift checks and replaced trials add requests.
            bar.total = total = sum(runner.request_count for runner in runners)
            bar.update()
            if on_progress:
                on_progress(next(reply_counter), total)

        async def run_units(pending_units: Sequence[list[int]]) -> int:
            """Run as many of `pending_units` as the budget covers, and return their number."""
            run_count = 0
            while run_count < len(pending_units) and (
                affordable_count := budget.count_affordable_units(plan, pending_units[run_count:])
            ):
                indexes = list(chain.from_iterable(pending_units[run_count : run_count + affordable_count]))
                await gather_or_cancel(
                    [
                        runner.run_trials(plan.iter_specs(indexes), dispatch, update_progress)
                        for runner in runners
                    ]
                )
                run_count += affordable_count
            return run_count

        for look_size, alpha in plan_interim_analyses(
            len(units), plan.options.alpha, stop_early=plan.options.stop_early
        ):
            done_count += await run_units(units[done_count:look_size])
            if not done_count:
                raise InputError(
                    "The budget does not cover one case under every variant."
                    " Increase max_trials, max_tokens or max_cost."
                )
            # A later batch may have replaced earlier replies, so every look scores all trials again.
            trials = await _score_trials(plan, runners, list(chain.from_iterable(units[:done_count])))
            if done_count < look_size:
                alpha, stop_reason = remaining_alpha, "budget"
            scores = _score_arms(
                plan,
                trials,
                alpha,
                look_counter,
                next_alpha_share,
                stop_reason,
                is_interim=look_size < len(units),
            )
            remaining_alpha -= alpha
            if not stop_reason and done_count < len(units) and are_decided(scores):
                stop_reason = "early"
            if stop_reason:
                break
        if stop_reason == "early":
            # The gate needs these cases. They are no random sample, so the scores omit them.
            must_pass_units = [
                [index] for unit in units[done_count:] for index in unit if plan.cases[index].must_pass
            ]
            run_count = await run_units(must_pass_units)
            trials += await _score_trials(plan, runners, list(chain(*must_pass_units[:run_count])))
    comparison = Comparison(plan, trials, scores, stop_reason)
    comparison.notes = [
        *filter(None, [plan.redaction_note]),
        *list_scoring_notes(plan, group_by_arm(trials)),
        *describe_label_conflicts(plan),
        *(note for runner in runners for note in runner.notes),
    ]
    return comparison


async def estimate_cost(plan: Plan, models: Sequence[Model], store: TrialStore) -> Estimate:
    """Estimate the usage of `run_comparison` without sending a request."""
    return estimate_total_usage(
        await _create_trial_runners(plan, models, store), plan.list_specs(range(len(plan.cases)))
    )


async def _create_trial_runners(
    plan: Plan, models: Sequence[Model], store: TrialStore
) -> list[ModelTrialRunner]:
    name_counts: Counter[str] = Counter()
    runners, scorer = [], resolve_scorer(plan.options)
    for model in models:
        name_counts[model.name] += 1
        name = model.name if name_counts[model.name] == 1 else f"{model.name} ({name_counts[model.name]})"
        runners.append(ModelTrialRunner(plan, model, name, store, scorer))
    await gather_or_cancel([runner.load_cache() for runner in runners])
    return runners


async def _score_trials(
    plan: Plan, runners: Sequence[ModelTrialRunner], case_indexes: Sequence[int]
) -> list[Trial]:
    trials: list[Trial] = []
    for runner in runners:
        async for specs in iter_batches(plan.iter_specs(case_indexes)):
            trials += map(runner.score_trial, specs)
    return trials


def _score_arms(
    plan: Plan,
    trials: Sequence[Trial],
    alpha: float,
    look_counter: LookCounter | None,
    next_alpha_share: float,
    stop_reason: StopReason | None,
    *,
    is_interim: bool,
) -> list[VariantScore]:
    arms = group_by_arm(trials)
    results: dict[str, dict[str, dict[tuple[int, int], bool | None]]] = {}
    pairings, baseline = {}, plan.variants[0].name
    for (model, variant), arm in arms.items():
        results.setdefault(model, {})[variant] = {
            (trial.case_index, trial.repeat): trial.is_correct for trial in arm
        }
        if variant != baseline:
            pairing = pair_trials(plan, arms[model, baseline], arm)
            pairings[model, variant] = replace(pairing, next_alpha_share=next_alpha_share)
    if look_counter:
        return look_counter.score_arms(
            results,
            pairings,
            alpha,
            is_budget_stop=bool(stop_reason),
            is_interim=is_interim and not stop_reason,
        )
    return score_variants(results, plan.units, alpha, pairings, plan.options.margin)
