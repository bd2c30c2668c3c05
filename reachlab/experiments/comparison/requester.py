"""Store one model's replies in a comparison by cache key, and request the missing ones."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from hashlib import sha256
from itertools import islice

from reachlab.core.errors import RequestError
from reachlab.experiments.comparison.cache_warming import CacheWarmer
from reachlab.experiments.comparison.dispatch import (
    OutcomeCallback,
    TrialDispatcher,
    TrialFailure,
    TrialJob,
    TrialJobs,
)
from reachlab.experiments.comparison.plan import Plan, TrialSpec
from reachlab.models.model import Model
from reachlab.store.trials import TrialReply, TrialStore

_SPEC_BATCH_SIZE = 500
_MAX_CONSECUTIVE_FAILURES = 20


class Requester:
    """The cached, new and failed requests of one model. A key is in at most one of the three."""

    def __init__(self, plan: Plan, model: Model, store: TrialStore) -> None:
        self.plan, self.model, self._store = plan, model, store
        self.key_by_spec: dict[TrialSpec, bytes] = {}
        self.spec_by_key: dict[bytes, TrialSpec] = {}
        """For each cache key, the first spec that produces it."""
        self.cached_replies: dict[bytes, TrialReply] = {}
        self.new_replies: dict[bytes, TrialReply] = {}
        self.failures: dict[bytes, TrialFailure] = {}
        self.billed_replies: list[tuple[bytes, TrialReply]] = []
        """Every received reply, including drift checks and replies that were later replaced."""
        self.pending_keys: set[bytes] = set()
        """The requests of the current batch that have no outcome yet."""
        self.count_affordable: Callable[[Sequence[bytes]], int] = len
        """Returns how many of these unplanned requests may be sent. `Budget` replaces it."""
        self._outcome_count = self._consecutive_failures = 0
        self._is_sampling = False
        self._warmer = CacheWarmer(model, lambda key: self.build_job(key).request)

    async def load_cache(self, identity: str) -> None:
        """Compute each trial's cache key, and load the cached replies."""
        identity_hash = sha256(identity.encode())
        async for specs in iter_batches(self.plan.iter_specs(range(len(self.plan.cases)))):
            keys = {}
            for spec in specs:
                if (job := self.plan.build_job(spec)) is not None:
                    key = identity_hash.copy()
                    key.update(self.plan.get_key_salt(spec))
                    key.update(self.model.build_body(job.request))
                    keys[spec] = key.digest()[:20]
                    self.spec_by_key.setdefault(keys[spec], spec)
            self.key_by_spec |= keys
            if not self.plan.options.refresh:
                replies = self._store.find_replies(keys.values())
                self.cached_replies |= {key: self._set_cost(reply) for key, reply in replies.items()}

    @property
    def total_count(self) -> int:
        """The number of requests that were sent, are pending, or are still missing from the plan."""
        missing_count = (
            len(self.spec_by_key) - len(self.cached_replies) - len(self.new_replies) - len(self.failures)
        )

        return self._outcome_count + missing_count + (len(self.pending_keys) if self._is_sampling else 0)

    def build_job(self, key: bytes) -> TrialJob:
        """Build the job whose cache key is `key`."""
        job = self.plan.build_job(self.spec_by_key[key])
        assert job is not None
        return job

    def get_reply(self, key: bytes) -> TrialReply | None:
        """Return the new or cached reply for `key`."""
        return self.new_replies.get(key) or self.cached_replies.get(key)

    def save_reply(self, key: bytes, reply: TrialReply) -> None:
        """Store a new reply, replacing any cached one."""
        self._store.save_reply(key, reply)
        self.cached_replies.pop(key, None)
        self.new_replies[key] = reply

    def discard_reply(self, key: bytes) -> None:
        """Mark a request as missing. Its stored row remains until a new reply replaces it."""
        self.cached_replies.pop(key, None)
        self.new_replies.pop(key, None)

    def find_missing(self, specs: Iterable[TrialSpec]) -> dict[bytes, TrialSpec]:
        """Return the distinct requests among `specs` that have neither a reply nor a failure."""
        return {
            key: spec
            for spec in specs
            if (key := self.key_by_spec.get(spec)) is not None
            and not (key in self.cached_replies or key in self.new_replies or key in self.failures)
        }

    async def send_batch(
        self, keys: Sequence[bytes], dispatch: TrialDispatcher, on_outcome: OutcomeCallback
    ) -> list[TrialReply]:
        """Send the requests, unless the provider keeps failing. Return the replies in order of arrival."""
        start_index = len(self.billed_replies)

        def record_outcome(key: bytes, outcome: TrialReply | TrialFailure) -> None:
            if isinstance(outcome, TrialReply):
                outcome = self._set_cost(outcome)
                self.billed_replies.append((key, outcome))
                self._warmer.record_reply(key, outcome)
            # A variant that exceeds the context of an available model must not abort the other variants.
            is_model_available = isinstance(outcome, TrialReply) or (
                isinstance(outcome, RequestError) and (self.billed_replies or self.cached_replies)
            )
            self._consecutive_failures = 0 if is_model_available else self._consecutive_failures + 1
            self._outcome_count += 1
            self.pending_keys.discard(key)
            on_outcome(key, outcome)

        # A batch is either all missing trials, or all a drift check of cached ones.
        self.pending_keys, self._is_sampling = set(keys), bool(keys) and keys[0] in self.cached_replies
        # Send the first request alone, so that an invalid API key or model name fails only once.
        send_first_alone = not (self.billed_replies or self.model.is_verified)
        for stage_keys in self._warmer.iter_stages(keys, send_first_alone=send_first_alone):
            if stage_keys:
                await dispatch(self.model, self._iter_jobs(stage_keys), record_outcome)
        self.pending_keys = set()
        return [reply for _, reply in self.billed_replies[start_index:]]

    def raise_if_all_rejected(self) -> None:
        """Raise the first `RequestError` if no request has a reply."""
        if not (self.billed_replies or self.cached_replies):
            for failure in self.failures.values():
                if isinstance(failure, RequestError):
                    raise failure

    def _iter_jobs(self, keys: Sequence[bytes]) -> TrialJobs:
        for key in keys:
            if self._consecutive_failures >= max(_MAX_CONSECUTIVE_FAILURES, 3 * self.model.concurrency):
                return
            yield key, self.build_job(key)

    def _set_cost(self, reply: TrialReply) -> TrialReply:
        """Return `reply` at the current prices, so that cached and new trials are comparable."""
        cost, uncached_cost = self.model.pricing.compute_costs(reply, reply.model, reply.request_count)
        is_unchanged = cost == reply.cost and uncached_cost == reply.uncached_cost
        return reply if is_unchanged else reply._replace(cost=cost, uncached_cost=uncached_cost)


async def iter_batches(specs: Iterable[TrialSpec]) -> AsyncIterator[list[TrialSpec]]:
    """Yield `specs` in batches. Between them, let the event loop run other tasks and cancellations."""
    iterator = iter(specs)
    while batch := list(islice(iterator, _SPEC_BATCH_SIZE)):
        yield batch
        await asyncio.sleep(0)
