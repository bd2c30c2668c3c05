"""Estimate a comparison's cost, and enforce its budget."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from math import inf
from typing import Any

from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.errors import InputError
from reachlab.display.text import format_count
from reachlab.experiments.comparison.plan import Plan, TrialSpec
from reachlab.experiments.comparison.trials import ModelTrialRunner
from reachlab.experiments.comparison.usage_meter import Usage, UsageMeter, sum_usage
from reachlab.models.pricing import format_cost

_MAX_RESERVED_SHARE = 0.25


@dataclass(frozen=True)
class Estimate:
    """The requests, tokens and cost of a comparison that runs to completion."""

    trials: int
    requests: int
    """The number of trials that are not cached."""
    input_tokens: int
    output_tokens: int
    cost: float | None
    """In US dollars, without the provider's prompt cache. `None` if the price of any model is unknown."""
    cost_with_prompt_cache: float | None
    """The cost if each shared prefix is written to the provider's prompt cache once, and then read."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a JSON-serializable dictionary."""
        return asdict(self)

    def __repr__(self) -> str:
        if self.cost is None or self.cost_with_prompt_cache is None:
            cost_text = ", at an unknown price"
        elif self.cost_with_prompt_cache != self.cost:
            cost_text = (
                f", costing about {format_cost(self.cost)},"
                f" or {format_cost(self.cost_with_prompt_cache)} with prompt caching"
            )
        else:
            cost_text = f", costing about {format_cost(self.cost)}" if self.cost else ""
        return (
            f"{format_count(self.trials, 'trial')}, {self.requests:,} of them new:"
            f" about {self.input_tokens:,} input and {self.output_tokens:,} output tokens{cost_text}."
        )


def estimate_total_usage(runners: Sequence[ModelTrialRunner], specs: Sequence[TrialSpec]) -> Estimate:
    """Sum the estimated usage of `specs` over all models."""
    missing = [(UsageMeter(runner.requester), runner.find_missing(specs)) for runner in runners]
    usage = sum_usage(meter.estimate_usage(keys) for meter, keys in missing)
    costs = [meter.estimate_costs(keys) for meter, keys in missing]
    known_costs = [pair for pair in costs if pair]
    cost, cost_with_prompt_cache = (
        map(sum, zip(*known_costs, strict=True)) if len(known_costs) == len(costs) else (None, None)
    )
    return Estimate(
        len(specs) * len(runners),
        usage.request_count,
        round(usage.input_tokens),
        round(usage.output_tokens),
        cost,
        cost_with_prompt_cache,
    )


class Budget:
    """Admits whole sampling units, so that every case that runs does so under all variants."""

    def __init__(self, options: ComparisonOptions, runners: Sequence[ModelTrialRunner]) -> None:
        self._limits = [options.max_trials or inf, options.max_tokens or inf, options.max_cost or inf]
        self._runners = runners if options.has_budget else ()
        self._meters = [UsageMeter(runner.requester) for runner in self._runners]
        for meter in self._meters:
            meter.requester.count_affordable = partial(self._count_affordable_requests, meter)
        for runner in runners:
            if options.max_cost and not runner.model.pricing.find_prices():
                raise InputError(
                    f"max_cost={options.max_cost} requires prices, and those of {runner.name} are unknown."
                    " Pass Model(..., prices=(input, output)), each per million tokens."
                )

    def count_affordable_units(self, plan: Plan, units: Sequence[Sequence[int]]) -> int:
        """Return how many of `units` to run next, or 0 if the budget is exhausted."""
        if min(self._limits) == inf:
            return len(units)
        spent = _sum_amounts([meter.measure_usage() for meter in self._meters])
        reserved = _sum_amounts(
            meter.estimate_usage(runner.list_reserved_keys())
            for meter, runner in zip(self._meters, self._runners, strict=True)
        )
        remaining = [
            limit - used - min(reserved_amount, _MAX_RESERVED_SHARE * limit)
            for limit, used, reserved_amount in zip(self._limits, spent, reserved, strict=True)
        ]
        # Token counts are estimates, so admit one unit first, then half of the remainder per batch.
        estimate_share = 0.5 if spent[0] else 0.0
        # Treat requests likewise if cached trials may come from another snapshot and need replacing.
        may_replace = any(
            meter.requester.cached_replies and not meter.requester.model.is_pinned for meter in self._meters
        )
        shares = [estimate_share if may_replace else 1.0, estimate_share, estimate_share]
        batch_usage = [0.0, 0.0, 0.0]
        for unit_count, case_indexes in enumerate(units):
            specs = plan.list_specs(case_indexes)
            added_usage = _sum_amounts(
                [meter.estimate_usage(meter.requester.find_missing(specs)) for meter in self._meters]
            )
            is_first_unit = not any(batch_usage)
            batch_usage = [
                subtotal + increment for subtotal, increment in zip(batch_usage, added_usage, strict=True)
            ]
            if any(
                available != inf and required > max(0.0, available) * (1.0 if is_first_unit else share)
                for required, available, share in zip(batch_usage, remaining, shares, strict=True)
            ):
                return unit_count
        return len(units)

    def _count_affordable_requests(self, meter: UsageMeter, keys: Sequence[bytes]) -> int:
        """Return how many of one model's unplanned requests fit, after all models' pending requests."""
        spent = _sum_amounts([any_meter.measure_usage() for any_meter in self._meters])
        pending = _sum_amounts(
            [any_meter.estimate_usage(any_meter.requester.pending_keys) for any_meter in self._meters]
        )
        used = [
            spent_amount + pending_amount for spent_amount, pending_amount in zip(spent, pending, strict=True)
        ]
        for index, key in enumerate(keys):
            added_usage = _sum_amounts([meter.estimate_usage([key])])
            used = [subtotal + increment for subtotal, increment in zip(used, added_usage, strict=True)]
            if any(total > limit for total, limit in zip(used, self._limits, strict=True)):
                return index
        return len(keys)


def _sum_amounts(usages: Iterable[Usage]) -> list[float]:
    """Return the requests, tokens and cost of `usages`: the amounts that a budget limits."""
    total = sum_usage(usages)
    return [total.request_count, total.input_tokens + total.output_tokens, total.max_cost]
