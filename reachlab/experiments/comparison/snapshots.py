"""Track which model snapshot serves a comparison, by the model names in the replies."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from reachlab.store.trials import SNAPSHOT_SEPARATOR, TrialReply

_WINDOW_SIZE = 16
_MIN_WINDOW_SHARE = 0.25
_DATE = re.compile(r"(?<!\d)20\d\d(?:-[01]\d|[01]\d[0-3]\d)(?!\d)")


@lru_cache(maxsize=256)
def is_dated(name: str | None) -> bool:
    """Return whether a model name contains a date, and so identifies one snapshot.

    >>> [is_dated(name) for name in ("gpt-4o-2024-08-06", "claude-sonnet-4-20250514", "qwen3:8b", None)]
    [True, True, False, False]
    """
    return bool(name and _DATE.search(name))


def is_mixed(reply: TrialReply) -> bool:
    """Return whether the steps of one run reported different models."""
    return SNAPSHOT_SEPARATOR in (reply.model or "")


class SnapshotTracker:
    """Selects the snapshot that all of a comparison's trials should come from."""

    def __init__(self, cached_replies: Iterable[TrialReply]) -> None:
        named_replies = (reply for reply in cached_replies if reply.model and not is_mixed(reply))
        newest = max(named_replies, key=lambda reply: reply.asked_at, default=None)
        self.current = newest.model if newest else None
        """Until the model replies, the snapshot of the newest cached trial."""
        self._is_alternating = False

    def observe_batch(self, replies: Sequence[TrialReply], *, is_retry: bool) -> None:
        """Update `current` from a batch of replies, in order of arrival."""
        names = [reply.model for reply in replies if reply.model and not is_mixed(reply)]
        if not names or self._is_alternating:
            return
        window = Counter(names[-_WINDOW_SIZE:])
        if window[self.current or ""] < _MIN_WINDOW_SHARE * window.total():
            self.current = window.most_common(1)[0][0]
        # After an alias change, all retries report one name. Tracking a load balancer would never converge.
        self._is_alternating = is_retry and len(window) > 1

    def is_stale(self, reply: TrialReply) -> bool:
        """Return whether `reply` reports a model other than `current`."""
        return reply.model is not None and reply.model != self.current
