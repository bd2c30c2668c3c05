"""The cost of a comparison's trials."""

from collections.abc import Sequence
from math import fsum
from typing import NamedTuple

from reachlab.experiments.comparison.trials import Trial


class TrialCosts(NamedTuple):
    """The cost of a set of trials in US dollars. `None` is unknown."""

    cost: float | None
    """The amount billed for the new trials. A trial from the lab's cache costs nothing."""
    uncached_cost: float | None
    """The cost of the same requests without the provider's prompt cache."""
    cost_per_1k_requests: float | None
    """1,000 times the mean cost of a trial, including those from the lab's cache."""


def compute_trial_costs(trials: Sequence[Trial]) -> TrialCosts:
    """Return the cost of one arm's `trials`. A reply without token counts is priced at the others' mean."""
    replies = [(trial.reply, trial.is_cached) for trial in trials if trial.reply]

    def sum_new_costs(costs: Sequence[float | None]) -> tuple[float | None, float | None]:
        known_costs = [cost for cost in costs if cost is not None]
        if not known_costs:
            return None, None
        mean_cost = fsum(known_costs) / len(known_costs)
        new_costs = (cost for cost, (_, is_cached) in zip(costs, replies, strict=True) if not is_cached)
        return fsum(mean_cost if cost is None else cost for cost in new_costs), 1000 * mean_cost

    cost, cost_per_1k_requests = sum_new_costs([reply.cost for reply, _ in replies])
    uncached_cost, _ = sum_new_costs([reply.uncached_cost for reply, _ in replies])
    return TrialCosts(cost, uncached_cost, cost_per_1k_requests)
