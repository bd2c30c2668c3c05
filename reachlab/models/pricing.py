"""Find a model's prices, and compute the cost of a request from its token counts."""

import ipaddress
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from math import inf
from typing import Any, Protocol
from urllib.parse import urlsplit

from reachlab.core.errors import InputError

_TOKENS_PER_PRICE = 1e6
_PRICES_CACHE_SIZE = 8
_ANTHROPIC_CACHE_MULTIPLES = (0.1, 1.25)
_PRICE_OPTIONS = ("service_tier", "speed")
# A model with closed weights can only be proxied, so its vendor's prices apply at any unlisted endpoint.
_CLOSED_MODEL = re.compile(
    r"(?:[\w-]+/)?(?P<name>(?:(?P<openai>gpt-\d|chatgpt-|o\d(?:$|-))|(?P<anthropic>claude-)"
    r"|(?P<google>gemini-)|(?P<x_ai>grok-)).*)"
)
_VENDORS = ("openai", "anthropic", "google", "x_ai")


class TokenCounts(Protocol):
    """The usage that a server reported. `input_tokens` includes the cached and cache-write tokens."""

    @property
    def input_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def cached_tokens(self) -> int | None: ...
    @property
    def cache_write_tokens(self) -> int | None: ...


@dataclass(frozen=True, slots=True)
class Rates:
    """US dollars per million tokens of each kind, and per request."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    request: float = 0.0


@dataclass(frozen=True, slots=True)
class Prices:
    """A model's rates. Some are higher for a long prompt, and then apply to all of its tokens."""

    tiers: tuple[tuple[int, Rates], ...]
    """In ascending order, the input tokens above which each set of rates applies."""

    def compute_cost(
        self,
        input_tokens: float,
        output_tokens: float,
        cached_tokens: float = 0,
        cache_write_tokens: float = 0,
        request_count: int = 1,
    ) -> float:
        """Return the cost of `request_count` requests with these total token counts."""
        rates = self.tiers[0][1]
        for start, tier_rates in self.tiers[1:]:
            if input_tokens > start * request_count:
                rates = tier_rates
        token_cost = (
            max(0, input_tokens - cached_tokens - cache_write_tokens) * rates.input
            + cached_tokens * rates.cache_read
            + cache_write_tokens * rates.cache_write
            + output_tokens * rates.output
        )
        return token_cost / _TOKENS_PER_PRICE + request_count * rates.request


FREE = Prices(((0, Rates(0, 0, 0, 0)),))


class Pricing:
    """The prices of one model: `user_prices` if given, else those in the `genai-prices` package.

    `spec` is the model spec, `address` its endpoint, and `options` its additional request fields.
    """

    def __init__(
        self,
        user_prices: Sequence[float] | None,
        spec: str,
        address: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        _check_user_prices(user_prices)
        self._kind, _, name = spec.partition(":")
        is_embedded = self._kind == "local"
        self._user_prices = tuple(user_prices or (0, 0) * is_embedded)
        self._name, self._address = "" if is_embedded else name, address or ""
        self._context = {key: str(options[key]) for key in _PRICE_OPTIONS if options and key in options}
        self._cached_prices = lru_cache(_PRICES_CACHE_SIZE)(self._resolve_prices)

    def find_prices(self, reported_name: str | None = None) -> Prices | None:
        """Return the current prices, or `None` if they are unknown. This uses no network.

        `reported_name`, the model that a reply names, takes precedence: an Azure deployment has any name.
        """
        # Some listed prices depend on the time of day.
        return self._cached_prices(reported_name, int(time.time() // 60))

    def compute_costs(
        self, counts: TokenCounts, reported_name: str | None = None, request_count: int = 1
    ) -> tuple[float, float] | tuple[None, None]:
        """Return the billed cost of a reply, and its cost without the prompt cache. `None` is unknown."""
        prices = self.find_prices(reported_name)
        if prices == FREE:
            return 0.0, 0.0
        if prices is None or counts.input_tokens is None or counts.output_tokens is None:
            return None, None
        totals = counts.input_tokens, counts.output_tokens
        cache_counts = counts.cached_tokens or 0, counts.cache_write_tokens or 0
        return (
            prices.compute_cost(*totals, *cache_counts, request_count=request_count),
            prices.compute_cost(*totals, request_count=request_count),
        )

    def _resolve_prices(self, reported_name: str | None, minute: int) -> Prices | None:
        timestamp, names = datetime.fromtimestamp(60 * minute, UTC), filter(None, (reported_name, self._name))
        candidates = (_find_listed_prices(name, self._address, self._context, timestamp) for name in names)
        listed_prices = next(filter(None, candidates), None)
        if not self._user_prices:
            return listed_prices
        # An omitted cache price is a multiple of the input price.
        multiples = _ANTHROPIC_CACHE_MULTIPLES if self._kind == "anthropic" else (1.0, 1.0)
        if listed_prices and (rates := listed_prices.tiers[0][1]).input:
            multiples = rates.cache_read / rates.input, rates.cache_write / rates.input
        cache_prices = [self._user_prices[0] * multiple for multiple in multiples]
        return Prices(((0, Rates(*self._user_prices, *cache_prices[len(self._user_prices) - 2 :])),))


def format_cost(cost: float | None) -> str:
    """Format US dollars with at least three significant digits.

    >>> [format_cost(cost) for cost in (1234.5, 0.5, 0.0000123, 0, None)]
    ['$1,234.50', '$0.500', '$0.0000123', '$0', 'unknown']
    """
    if cost is None or cost != cost:
        return "unknown"
    exponent = int(f"{cost:.2e}".partition("e")[2])
    return f"${cost:,.{max(2, 2 - exponent)}f}" if cost else "$0"


def _check_user_prices(prices: object) -> None:
    if prices is None:
        return
    if not isinstance(prices, tuple | list) or not 2 <= len(prices) <= 4:
        raise InputError(
            "prices must be the costs per million input and output tokens, such as prices=(0.15, 0.60),"
            " optionally followed by the costs per million tokens read from and written to the prompt cache."
        )
    for price in prices:
        if not isinstance(price, int | float) or not 0 <= price < inf:
            raise InputError(f"price is {price!r}. It must be a number, 0 or more.")


def _find_listed_prices(
    name: str, address: str, context: dict[str, str], timestamp: datetime
) -> Prices | None:
    closed_match = _CLOSED_MODEL.fullmatch(name.lower())
    if not closed_match and not _is_public_address(address):
        return None  # No provider can match, and importing the list takes half a second.
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    try:
        provider = snapshot.find_provider(None, None, address)
    except LookupError:
        if not closed_match:
            return None
        vendor = next(vendor for vendor in _VENDORS if closed_match[vendor])
        provider, name = snapshot.find_provider(None, vendor.replace("_", "-"), None), closed_match["name"]
    model = provider.find_model(name.removeprefix("models/"), all_providers=snapshot.providers)
    return _convert_prices(model.get_prices(timestamp, context), name) if model else None


def _convert_prices(listed: Any, name: str) -> Prices | None:
    """Convert a `ModelPrice` to floats, since its own `calc_price` would add 0.2 ms to each trial."""
    if listed.input_mtok is None or listed.output_mtok is None:
        return FREE if name.endswith(":free") else None
    columns = (
        listed.input_mtok,
        listed.output_mtok,
        listed.input_mtok if listed.cache_read_mtok is None else listed.cache_read_mtok,
        listed.input_mtok if listed.cache_write_mtok is None else listed.cache_write_mtok,
    )
    starts = sorted({0, *(tier.start for price in columns for tier in getattr(price, "tiers", ()))})

    def build_rates(start: int) -> Rates:
        rates = Rates(*(_get_tier_price(price, start) for price in columns))
        return replace(rates, request=_get_tier_price(listed.requests_kcount or 0, start) / 1000)

    return Prices(tuple((start, build_rates(start)) for start in starts))


def _get_tier_price(price: Any, start: int) -> float:
    """Return the value of a number or a `TieredPrices` for a prompt of just over `start` tokens."""
    tier_prices = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
    return float(tier_prices[-1] if tier_prices else getattr(price, "base", price))


def _is_public_address(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host
