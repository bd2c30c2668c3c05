"""Limit concurrent requests, and back off when the provider rate-limits them."""

import asyncio
import time
from collections import deque

from reachlab.core.backoff import compute_backoff
from reachlab.models.errors import NonRetryableError, RateLimitedError

MAX_RETRY_AFTER_SECONDS = 120.0
_INITIAL_PAUSE_SECONDS = 0.5


class AdaptiveLimiter:
    """A concurrency limit that halves when the provider rate-limits, and recovers as requests succeed.

    A rate limit pauses every request. After `max_pauses` pauses with no success between them,
    all waiting requests fail.
    """

    def __init__(self, max_concurrency: int, max_pauses: int) -> None:
        self._max_concurrency, self._max_pauses = max_concurrency, max_pauses
        self._limit = float(max_concurrency)
        self._active_count = self._pause_count = 0
        self._paused_at = self._resume_at = self._reject_until = float("-inf")
        self._rejection_reason = ""
        self._waiters: deque[asyncio.Future[None]] = deque()

    async def acquire_slot(self, requested_at: float) -> None:
        """Wait for a free slot. The caller must then call `release_slot`."""
        was_woken = False
        try:
            while True:
                pause_seconds = self._resume_at - time.monotonic()
                if requested_at <= self._reject_until:
                    raise NonRetryableError(self._rejection_reason)
                if pause_seconds > 0:
                    await asyncio.sleep(pause_seconds)
                elif self._active_count < int(self._limit) and (was_woken or not self._waiters):
                    self._active_count += 1
                    return
                else:
                    waiter = asyncio.get_running_loop().create_future()
                    (self._waiters.appendleft if was_woken else self._waiters.append)(waiter)
                    self._wake_next_waiter()
                    await waiter
                    was_woken = True
        finally:
            self._wake_next_waiter()

    def release_slot(self) -> None:
        """Release a slot, and wake the next waiter."""
        self._active_count -= 1
        self._wake_next_waiter()

    def record_success(self) -> None:
        """Record a successful request. About `_limit` successes raise the limit by one."""
        self._pause_count = 0
        self._limit = min(self._max_concurrency, self._limit + 1 / self._limit)

    def record_rate_limit(self, error: RateLimitedError, sent_at: float) -> None:
        """Record a rate-limit response to the request sent at `sent_at`, and pause all requests."""
        now = time.monotonic()
        # Halve the limit once per burst: ignore responses to requests sent before `_paused_at`.
        if sent_at > self._paused_at:
            self._paused_at = now
            self._pause_count += 1
            self._limit = max(1.0, self._limit / 2)
        delay = error.retry_after
        if (delay or 0) > MAX_RETRY_AFTER_SECONDS:
            # Reject requests unsent, but only temporarily, since the user may raise the provider's limit.
            self._reject_until = now + MAX_RETRY_AFTER_SECONDS
            self._rejection_reason, delay = (
                f"the provider requested a retry delay of {delay:.0f} s ({error})",
                0,
            )
        elif self._pause_count > self._max_pauses:
            self._reject_until = max(self._reject_until, now)
            self._rejection_reason = f"the provider keeps rate-limiting requests ({error})"
            self._pause_count = 0
        elif delay is None:
            delay = compute_request_backoff(self._pause_count, _INITIAL_PAUSE_SECONDS)
        self._resume_at = max(self._resume_at, now + (delay or 0))

    def _wake_next_waiter(self) -> None:
        while self._waiters and self._active_count < int(self._limit):
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)
                return


def compute_request_backoff(failure_count: int, initial_seconds: float) -> float:
    """Return the delay in seconds before a request to a provider is retried."""
    return compute_backoff(failure_count, initial_seconds, max_seconds=30, jitter=(0.75, 1))
