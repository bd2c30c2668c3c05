"""A circuit breaker, which stops calling a tool that keeps failing."""

import threading
import time
from collections.abc import Callable
from typing import Literal

from reachlab.gateway.call import CallError


class CircuitBreaker:
    """Opens after `failure_threshold` consecutive failures. After `open_seconds`, one probe may close it."""

    def __init__(
        self, failure_threshold: int, open_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.failure_count = 0
        self._failure_threshold = failure_threshold
        self._open_seconds = open_seconds
        self._clock = clock
        self._open_until: float | None = None
        self._is_probing = False
        self._lock = threading.Lock()

    @property
    def state(self) -> Literal["closed", "open", "half-open"]:
        """`half-open` while a probe is due or in flight."""
        open_until = self._open_until
        return "closed" if open_until is None else "open" if self._clock() < open_until else "half-open"

    def admit_call(self) -> bool:
        """Admit a call and return whether it is the probe, or raise `CallError` if the breaker is open."""
        with self._lock:
            if self._open_until is None:
                return False
            remaining_seconds = self._open_until - self._clock()
            if remaining_seconds <= 0 and not self._is_probing:
                self._is_probing = True
                return True
        remaining_seconds = remaining_seconds if remaining_seconds > 0 else min(1, self._open_seconds)
        message = (
            f"The circuit breaker is open after {self.failure_count} consecutive failures "
            f"(breaker_failures={self._failure_threshold}). Retry after {remaining_seconds:.1f} s."
        )
        raise CallError("unavailable", "breaker", message, retry_after=remaining_seconds)

    def record_outcome(self, is_probe: bool, has_responded: bool | None) -> None:
        """Record a call's outcome. `has_responded=None`, as for a cancelled call, is not counted."""
        with self._lock:
            if is_probe:
                self._is_probing = False
            elif self._open_until is not None:
                return  # The call started before the breaker opened.
            if has_responded:
                self.failure_count, self._open_until = 0, None
            elif has_responded is not None:
                self.failure_count += 1
                if self.failure_count >= self._failure_threshold:
                    self._open_until = self._clock() + self._open_seconds
