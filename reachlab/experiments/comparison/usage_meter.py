"""Measure one model's usage in a comparison, and extrapolate it to the requests that are not yet sent."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from reachlab.core.tokens import estimate_tokens
from reachlab.experiments.comparison.cache_warming import find_cacheable_prefix
from reachlab.experiments.comparison.requester import Requester
from reachlab.models.pricing import Prices
from reachlab.models.prompt_size import measure_prompt
from reachlab.store.trials import TrialReply

_DEFAULT_OUTPUT_TOKENS = 40
_MAX_CALIBRATION_REPLIES = 200


class Usage(NamedTuple):
    """The totals of some requests."""

    request_count: int = 0
    input_tokens: float = 0
    output_tokens: float = 0
    max_cost: float = 0
    """The billed cost, or for unsent requests their cost if all miss the prompt cache. 0 without prices."""


def sum_usage(usages: Iterable[Usage]) -> Usage:
    """Add `usages` field by field."""
    return Usage(*map(sum, zip(*usages, strict=True)))


class UsageMeter:
    """Estimates are calibrated on the billed replies or, until there is one, on the cached replies."""

    def __init__(self, requester: Requester) -> None:
        self.requester = requester
        self._body_tokens: dict[bytes, int] = {}
        self._input_scale, self._mean_output_tokens = 1.0, float(_DEFAULT_OUTPUT_TOKENS)
        self._prices = requester.model.pricing.find_prices()
        self._calibrate_estimates(list(islice(requester.cached_replies.items(), _MAX_CALIBRATION_REPLIES)))

    def measure_usage(self) -> Usage:
        """Return the usage of the billed replies, and calibrate later estimates on it."""
        self._calibrate_estimates(self.requester.billed_replies)
        return sum_usage(self._measure_reply(key, reply) for key, reply in self.requester.billed_replies)

    def estimate_usage(self, keys: Collection[bytes]) -> Usage:
        """Estimate the usage of the requests with these cache keys."""
        return sum_usage(
            self._build_usage(self._estimate_input_tokens(key), self._mean_output_tokens) for key in keys
        )

    def estimate_costs(self, keys: Collection[bytes]) -> tuple[float, float] | None:
        """Estimate the cost of `keys` without and with the prompt cache, or return `None` without prices."""
        if self._prices is None:
            return None
        uncached_cost = cached_cost = 0.0
        seen_prefixes = set()
        for key in keys:
            request, input_tokens = self.requester.build_job(key).request, self._estimate_input_tokens(key)
            prefix = find_cacheable_prefix(request)
            prefix_tokens = input_tokens * prefix.size / measure_prompt(request) if prefix else 0
            cache_counts = (prefix_tokens, 0.0) if prefix in seen_prefixes else (0.0, prefix_tokens)
            seen_prefixes.add(prefix)
            uncached_cost += self._prices.compute_cost(input_tokens, self._mean_output_tokens)
            cached_cost += self._prices.compute_cost(input_tokens, self._mean_output_tokens, *cache_counts)
        return uncached_cost, cached_cost

    def _calibrate_estimates(self, replies: Sequence[tuple[bytes, TrialReply]]) -> None:
        if input_counts := [(key, reply.input_tokens) for key, reply in replies if reply.input_tokens]:
            body_tokens = sum(self._count_body_tokens(key) for key, _ in input_counts)
            self._input_scale = sum(token_count for _, token_count in input_counts) / body_tokens
        if output_counts := [reply.output_tokens for _, reply in replies if reply.output_tokens]:
            self._mean_output_tokens = sum(output_counts) / len(output_counts)
        if replies:
            self._prices = self.requester.model.pricing.find_prices(replies[-1][1].model) or self._prices

    def _measure_reply(self, key: bytes, reply: TrialReply) -> Usage:
        input_tokens = reply.input_tokens or self._estimate_input_tokens(key)
        output_tokens = reply.output_tokens or self._mean_output_tokens
        if reply.cost is None or not (reply.input_tokens and reply.output_tokens):
            return self._build_usage(input_tokens, output_tokens)
        return Usage(1, input_tokens, output_tokens, reply.cost)

    def _build_usage(self, input_tokens: float, output_tokens: float) -> Usage:
        cost = _compute_miss_cost(self._prices, input_tokens, output_tokens) if self._prices else 0
        return Usage(1, input_tokens, output_tokens, cost)

    def _estimate_input_tokens(self, key: bytes) -> float:
        return self._input_scale * self._count_body_tokens(key)

    def _count_body_tokens(self, key: bytes) -> int:
        if key not in self._body_tokens:
            request = self.requester.build_job(key).request
            self._body_tokens[key] = estimate_tokens(self.requester.model.build_body(request))
        return self._body_tokens[key]


def _compute_miss_cost(prices: Prices, input_tokens: float, output_tokens: float) -> float:
    """Return the cost of a request that misses the prompt cache, and so may be billed for writing to it."""
    return max(
        prices.compute_cost(input_tokens, output_tokens),
        prices.compute_cost(input_tokens, output_tokens, cache_write_tokens=input_tokens),
    )
