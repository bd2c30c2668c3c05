"""Exponential backoff with jitter."""

import math
import random
from collections.abc import Iterator
from itertools import count

_MAX_EXPONENT = 32  # Keeps the power from overflowing after many attempts.


def compute_backoff(
    attempt_count: int,
    initial_seconds: float,
    *,
    factor: float = 2,
    max_seconds: float = math.inf,
    jitter: tuple[float, float] = (1, 1),
) -> float:
    """Return the delay in seconds after `attempt_count` failed attempts, counting from 1.

    The delay starts at `initial_seconds`, and grows by `factor` up to `max_seconds`. It is then multiplied by
    a random number in the range `jitter`, so that clients do not retry simultaneously.

    >>> [compute_backoff(attempt_count, 0.5, max_seconds=3) for attempt_count in (1, 2, 3, 4)]
    [0.5, 1.0, 2.0, 3.0]
    """
    delay = initial_seconds * factor ** min(attempt_count - 1, _MAX_EXPONENT)
    return min(delay, max_seconds) * random.uniform(*jitter)


def iter_poll_intervals() -> Iterator[float]:
    """Yield the delays in seconds between polls of the store: 2 ms, doubling up to 100 ms."""
    return (compute_backoff(poll_count, 0.002, max_seconds=0.1) for poll_count in count(1))
