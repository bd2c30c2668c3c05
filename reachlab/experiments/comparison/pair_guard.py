"""Request trials again until both sides of each pair come from one model snapshot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice

from reachlab.display.text import format_count, truncate_text
from reachlab.experiments.comparison.cohorts import Cohorts
from reachlab.experiments.comparison.dispatch import TrialDispatcher, TrialFailure
from reachlab.experiments.comparison.plan import TrialSpec
from reachlab.experiments.comparison.requester import Requester, iter_batches
from reachlab.experiments.comparison.snapshots import SnapshotTracker, is_dated, is_mixed
from reachlab.experiments.comparison.usage_notes import describe_adjustments, describe_cost_caveats
from reachlab.experiments.statistics.drift import DriftCheck, Pair, ReplyScore, get_initial_sample_size
from reachlab.store.trials import TrialReply, TrialStore

_MAX_RETRIES_PER_TRIAL = 3
_MAX_LISTED_SNAPSHOTS = 3
_NOT_REQUESTED = "Not requested, because of consecutive provider failures."
_OVER_BUDGET = "The model changed, and the budget does not cover requesting this trial again."
_UNCHECKED = "The budget or the provider prevented checking this cached trial for a model change."
_MIXED_RUN = "The model snapshot changed between the steps of this run."

OnProgress = Callable[[], None]


class PairGuard:
    """Compares reported model names, and runs a drift check if they do not identify the snapshot."""

    def __init__(
        self,
        requester: Requester,
        store: TrialStore,
        score_reply: Callable[[TrialSpec, TrialReply], ReplyScore],
    ) -> None:
        self._requester, self._score_reply = requester, score_reply
        self._cohorts = Cohorts(store)
        self._snapshots = SnapshotTracker(())
        self._started_specs: list[TrialSpec] = []
        self._retry_counts: Counter[bytes] = Counter()
        self._checks: dict[int, DriftCheck] = defaultdict(DriftCheck)
        self._sampled_replies: dict[bytes, TrialReply] = {}
        self._scores: dict[TrialSpec, tuple[TrialReply, ReplyScore]] = {}
        self._errors: dict[bytes, str] = {}
        self._unchecked_keys: set[bytes] = set()
        self._stale_snapshots: set[str] = set()
        self._sample_request_count = self._drifted_count = self._replaced_count = 0

    def filter_cache(self, identity: str) -> None:
        """Discard the cached replies that are known, without a request, to come from an earlier snapshot."""
        requester = self._requester
        loaded_count = len(requester.cached_replies)
        requester.cached_replies = self._cohorts.load_replies(requester.cached_replies, identity)
        self._drifted_count = loaded_count - len(requester.cached_replies)
        self._snapshots = SnapshotTracker(requester.cached_replies.values())
        self._discard_stale_replies()

    async def run_trials(
        self, specs: Sequence[TrialSpec], dispatch: TrialDispatcher, on_progress: OnProgress
    ) -> None:
        """Request the missing trials of `specs`, and repeat any earlier trial from another snapshot."""
        requester = self._requester
        self._started_specs += specs
        await self._request_trials(list(requester.find_missing(specs)), dispatch, on_progress, is_retry=False)
        while True:
            if self._discard_stale_replies() or await self._check_drift(dispatch, on_progress):
                # Sort by case, so that exhausting the budget leaves complete pairs.
                missing_specs = requester.find_missing(self._started_specs)
                keys = sorted(missing_specs, key=lambda key: missing_specs[key].case_index)
                affordable_count = requester.count_affordable(keys)
                self._errors |= dict.fromkeys(keys[affordable_count:], _OVER_BUDGET)
                keys = sorted(keys[:affordable_count], key=missing_specs.__getitem__)
                await self._request_trials(keys, dispatch, on_progress, is_retry=True)
            else:
                return

    def get_usable_reply(self, key: bytes) -> TrialReply | None:
        """Return the reply for `key`, or `None` if there is none that may be scored."""
        reply = self._requester.get_reply(key)
        return None if reply is None or key in self._unchecked_keys or is_mixed(reply) else reply

    def get_error(self, key: bytes) -> str:
        """Return the reason why `get_usable_reply` returns `None` for `key`."""
        if self._requester.get_reply(key):
            return _UNCHECKED if key in self._unchecked_keys else _MIXED_RUN
        return str(self._requester.failures.get(key) or self._errors.get(key, _NOT_REQUESTED))

    def list_reserved_keys(self) -> list[bytes]:
        """Return as many cached keys as the first stage of a drift check may still sample."""
        requester = self._requester
        if requester.model.is_pinned or not requester.total_count:
            return []
        keys = [key for key, reply in requester.cached_replies.items() if not is_dated(reply.model)]
        return keys[: max(0, get_initial_sample_size(len(keys)) - self._sample_request_count)]

    def list_notes(self) -> Iterator[str]:
        """Yield report notes on which trials were requested again and why, on settings, and on cost."""
        yield from describe_adjustments(self._requester)
        yield from describe_cost_caveats(self._requester)
        if self._retry_counts:
            names = islice(sorted(self._stale_snapshots - {self._snapshots.current}), _MAX_LISTED_SNAPSHOTS)
            yield (
                f"{format_count(len(self._retry_counts), 'trial')} reported a snapshot other than"
                f" {self._snapshots.current} ({truncate_text(', '.join(names), 200)}),"
                " and had to be replaced."
            )
        replies = chain(self._requester.cached_replies.values(), self._requester.new_replies.values())
        if self._retry_counts and (stale_count := sum(map(self._snapshots.is_stale, replies))):
            yield (
                f"{format_count(stale_count, 'trial')} still reported another snapshot after"
                f" {_MAX_RETRIES_PER_TRIAL} retries. Pass a model name that pins one snapshot."
            )
        if self._drifted_count:
            yield (
                "the model changed under the same name, so"
                f" {format_count(self._drifted_count, 'cached trial')} had to be requested again."
            )
        elif self._replaced_count:
            yield (
                "a model change could not be ruled out, so"
                f" {format_count(self._replaced_count, 'cached trial')} had to be requested again."
            )
        elif self._sample_request_count:
            yield (
                f"{format_count(self._sample_request_count, 'request')} checked cached trials"
                " for a model change."
            )

    async def _request_trials(
        self, keys: Sequence[bytes], dispatch: TrialDispatcher, on_progress: OnProgress, *, is_retry: bool
    ) -> None:
        def record_outcome(key: bytes, outcome: TrialReply | TrialFailure) -> None:
            if isinstance(outcome, TrialReply):
                self._save_reply(key, outcome)
            else:
                self._requester.failures[key] = outcome.with_traceback(None)
            on_progress()

        replies = await self._requester.send_batch(keys, dispatch, record_outcome)
        self._snapshots.observe_batch(replies, is_retry=is_retry)

    def _save_reply(self, key: bytes, reply: TrialReply) -> None:
        self._requester.save_reply(key, reply._replace(cohort_id=self._cohorts.current_id))
        self._unchecked_keys.discard(key)

    def _discard_stale_replies(self) -> bool:
        """Discard the replies that report another snapshot, and return whether there were any."""
        stale_replies = [
            (key, reply)
            for key, reply in chain(
                self._requester.cached_replies.items(), self._requester.new_replies.items()
            )
            if self._snapshots.is_stale(reply) and self._retry_counts[key] < _MAX_RETRIES_PER_TRIAL
        ]
        for key, reply in stale_replies:
            self._requester.discard_reply(key)
            self._retry_counts[key] += 1
            self._stale_snapshots.update((reply.model or "").splitlines())
        return bool(stale_replies)

    async def _check_drift(self, dispatch: TrialDispatcher, on_progress: OnProgress) -> bool:
        """Check each group of cached trials that is paired with another. Return whether replies changed."""
        if self._requester.model.is_pinned or not self._requester.cached_replies:
            return False
        self._unchecked_keys.clear()
        for group_id, pairs in (await self._find_unverified_pairs()).items():
            check = self._checks[group_id]
            check.set_pairs(pairs)
            # If every trial is cached, send requests only when a verdict depends on the check.
            if (self._requester.billed_replies or check.affects_verdict) and await self._run_check(
                group_id, pairs, dispatch, on_progress
            ):
                return True
        return False

    async def _find_unverified_pairs(self) -> dict[int, list[Pair]]:
        requester, get_group_id = self._requester, self._cohorts.get_group_id
        pairs: dict[int, list[Pair]] = defaultdict(list)
        if not requester.new_replies and len(set(map(get_group_id, requester.cached_replies.values()))) == 1:
            return pairs
        async for specs in iter_batches(spec for spec in self._started_specs if spec.variant_index):
            for spec in specs:
                base_spec = spec._replace(variant_index=0)
                reply = self.get_usable_reply(requester.key_by_spec.get(spec, b""))
                base_reply = self.get_usable_reply(requester.key_by_spec.get(base_spec, b""))
                if not reply or not base_reply or get_group_id(reply) == get_group_id(base_reply):
                    continue
                if (
                    reply.model
                    and base_reply.model
                    and (reply.model != base_reply.model or is_dated(reply.model))
                ):
                    continue
                sides = (spec, reply), (base_spec, base_reply)
                for side, partner_side in (sides, sides[::-1]):
                    if (key := requester.key_by_spec[side[0]]) in requester.cached_replies:
                        scores = self._get_score(*side), self._get_score(*partner_side)
                        pairs[get_group_id(side[1])].append(
                            Pair(key, *scores, (side[0].variant_index, partner_side[0].variant_index))
                        )
        return pairs

    def _get_score(self, spec: TrialSpec, reply: TrialReply) -> ReplyScore:
        if spec not in self._scores or self._scores[spec][0] is not reply:
            self._scores[spec] = reply, self._score_reply(spec, reply)
        return self._scores[spec][1]

    async def _run_check(
        self, group_id: int, pairs: Sequence[Pair], dispatch: TrialDispatcher, on_progress: OnProgress
    ) -> bool:
        requester, check = self._requester, self._checks[group_id]
        self._cohorts.unlink_group(group_id)
        while isinstance(step := check.get_next_step(), list):
            outcome_count = self._sample_request_count
            await self._request_sample(check, step[: requester.count_affordable(step)], dispatch, on_progress)
            if self._discard_stale_replies():
                return True
            if outcome_count == self._sample_request_count:
                if not check.is_partial_sample_enough():
                    self._unchecked_keys.update(pair.key for pair in pairs)
                return False
        if step == "keep":
            self._cohorts.link_group(group_id)
            return False
        if step == "changed":
            self._cohorts.invalidate_group(group_id)
            keys = {
                key
                for key, cached_reply in requester.cached_replies.items()
                if self._cohorts.get_group_id(cached_reply) == group_id
            }
            self._drifted_count += len(keys)
        else:
            keys = {pair.key for pair in pairs}
            self._replaced_count += len(keys)
        for key in keys:
            requester.discard_reply(key)
            if key in self._sampled_replies:
                self._save_reply(key, self._sampled_replies[key])
        del self._checks[group_id]
        return True

    async def _request_sample(
        self, check: DriftCheck, keys: Sequence[bytes], dispatch: TrialDispatcher, on_progress: OnProgress
    ) -> None:
        # A sampled reply is not stored while the cached one is in use: replacing only the replies of
        # discordant pairs would bias the difference.
        def record_outcome(key: bytes, outcome: TrialReply | TrialFailure) -> None:
            if isinstance(outcome, TrialReply):
                self._sampled_replies.setdefault(key, outcome)
                check.new_scores[key].append(self._score_reply(self._requester.spec_by_key[key], outcome))
            else:
                check.failed_keys.add(key)
            self._sample_request_count += 1
            on_progress()

        if keys:
            replies = await self._requester.send_batch(keys, dispatch, record_outcome)
            self._snapshots.observe_batch(replies, is_retry=False)
