"""Order requests so that the provider writes each shared prefix to its prompt cache only once.

A cache entry is readable only after the reply that wrote it has begun, so concurrent requests all miss it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import inf

from reachlab.models.backend import Request
from reachlab.models.model import Model
from reachlab.models.prompt_size import Prefix, compute_prefix
from reachlab.store.trials import TrialReply

# No provider caches a prefix of under 512 tokens.
_MIN_CACHEABLE_BYTES = 2000
# Anthropic's entries, the shortest-lived, expire five minutes after their last use.
_CACHE_LIFETIME_SECONDS = 240
# A prefix is written at most this many rounds of requests before its first read, so that it has not expired.
_MAX_ROUNDS_PER_STAGE = 16


def find_cacheable_prefix(request: Request) -> Prefix | None:
    """Return the prefix of `request`, unless it is too short for a provider to cache."""
    prefix = compute_prefix(request)
    return prefix if prefix.size >= _MIN_CACHEABLE_BYTES else None


class CacheWarmer:
    """Tracks which prefixes one model's provider has cached. `get_request` takes a trial's key."""

    def __init__(self, model: Model, get_request: Callable[[bytes], Request]) -> None:
        self._model, self._get_request = model, get_request
        self._prefix_by_key: dict[bytes, Prefix | None] = {}
        self._last_used_at: dict[Prefix | None, float] = {}
        self._reply_count = self._cache_report_count = 0

    def record_reply(self, key: bytes, reply: TrialReply) -> None:
        """Record that the provider has processed the request `key`."""
        if prefix := self._prefix_by_key.get(key):
            self._last_used_at[prefix] = time.monotonic()
            self._reply_count += 1
            self._cache_report_count += reply.cached_tokens is not None

    def iter_stages(self, keys: Sequence[bytes], *, send_first_alone: bool) -> Iterator[Sequence[bytes]]:
        """Split `keys` into stages. The caller must finish each stage before it takes the next."""
        groups: dict[Prefix | None, list[bytes]] = defaultdict(list)
        for key in keys if self._model.concurrency > 1 else ():
            prefix = self._prefix_by_key[key] = find_cacheable_prefix(self._get_request(key))
            groups[prefix].append(key)
        if send_first_alone and keys:
            yield keys[:1]
            next(iter(groups.values()), [b""]).pop(0)
            keys = keys[1:]
        if not any(groups):
            yield keys
            return
        first_keys: list[bytes] = []
        other_keys: list[bytes] = []
        for prefix, group in groups.items():
            if len(group) > 1 and self._needs_warming(prefix) and len(other_keys) >= self._get_stage_size():
                yield from (first_keys, other_keys)
                first_keys, other_keys = [], []
            first_count = int(len(group) > 1 and self._needs_warming(prefix))
            first_keys += group[:first_count]
            other_keys += group[first_count:]
        yield from (first_keys, other_keys)

    def _needs_warming(self, prefix: Prefix | None) -> bool:
        if (
            prefix is None
            or time.monotonic() - self._last_used_at.get(prefix, -inf) < _CACHE_LIFETIME_SECONDS
        ):
            return False
        # Waiting saves nothing on a server that neither charges nor reports a cache.
        return self._reply_count < 2 or self._cache_report_count > 0 or self._has_prices()

    def _get_stage_size(self) -> int:
        # A self-hosted server may keep only its latest prefix, so finish one prefix before the next.
        return _MAX_ROUNDS_PER_STAGE * self._model.concurrency if self._has_prices() else 1

    def _has_prices(self) -> bool:
        return self._model.pricing.find_prices() is not None
