"""Rate limits, counted in the lab's database so that they apply across processes and restarts."""

import math
import time
from collections.abc import Callable
from functools import lru_cache

from reachlab.gateway.call import OWNER, CallError
from reachlab.gateway.policy.model import Policy, RateLimit, format_scope
from reachlab.gateway.registered_tool import RegisteredTool
from reachlab.store.database import Database
from reachlab.store.policy import RateLimitStore


class RateLimiter:
    """A sliding-window rate limiter. Only calls that proceed to execution are counted."""

    def __init__(self, db: Database, policy: Policy, clock: Callable[[], float] = time.time) -> None:
        self._hits = RateLimitStore(db)
        self._policy = policy
        self._clock = clock
        self._default_rate: str | None = None

    def set_default_rate(self, rate: str | None) -> None:
        """Limit each agent's calls to each tool to `rate`, unless another limit names that agent or tool."""
        self._default_rate = rate and RateLimit.parse_fields({"rate": rate}, "the default limit").rate

    def find_limits(self, agent: str, registered_tool: RegisteredTool) -> list[RateLimit]:
        """Return the limits that apply when `agent` calls `registered_tool`."""
        tool, vendor = registered_tool.tool.name, registered_tool.settings.vendor
        limits = [registered_tool.rate_limit] if registered_tool.rate_limit else []
        for limit in self._policy.get_snapshot().limits:
            if limit.agent in (None, agent) and limit.tool in (None, tool) and limit.vendor in (None, vendor):
                limits.append(limit)
        if self._default_rate and agent != OWNER and not any(limit.agent or limit.tool for limit in limits):
            limits.append(_build_default_limit(self._default_rate, agent, tool))
        return limits

    def check_limits(self, limits: list[RateLimit]) -> None:
        """Raise `CallError` if any of `limits` is exhausted. Its `retry_after` is the longest wait."""
        if not limits:
            return
        wait_seconds, limit = max(
            ((self._compute_wait_seconds(candidate), candidate) for candidate in limits),
            key=lambda pair: pair[0],
        )
        if wait_seconds > 0:
            scope_text = format_scope(limit.scope)
            seconds = math.ceil(wait_seconds * 10) / 10
            message = f"The limit of {limit.rate} for {scope_text} is exhausted. Retry after {seconds} s."
            raise CallError(
                "limited", f"limit:{limit.scope}", message, retry_after=wait_seconds, limit_rate=limit.rate
            )

    def record_call(self, limits: list[RateLimit]) -> None:
        """Count a call against `limits`. Call this in the same transaction as `check_limits`."""
        max_calls_by_scope: dict[str, int] = {}
        for limit in limits:
            max_calls_by_scope[limit.scope] = max(max_calls_by_scope.get(limit.scope, 0), limit.window[0])
        for scope, max_calls in max_calls_by_scope.items():
            self._hits.record_hit(scope, self._clock(), max_calls)

    def consume_limits(self, limits: list[RateLimit]) -> None:
        """Check `limits`, and count a call against them. Call this in a transaction."""
        self.check_limits(limits)
        self.record_call(limits)

    def _compute_wait_seconds(self, limit: RateLimit) -> float:
        max_calls, seconds = limit.window
        oldest_time = self._hits.get_hit_time(limit.scope, max_calls)
        return 0 if oldest_time is None else oldest_time + seconds - self._clock()


@lru_cache(maxsize=4096)
def _build_default_limit(rate: str, agent: str, tool: str) -> RateLimit:
    return RateLimit(rate=rate, agent=agent, tool=tool)
