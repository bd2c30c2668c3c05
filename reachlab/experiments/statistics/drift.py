"""Decide, from a sample that is requested again, whether cached trials came from the current model.

This module sends nothing. docs/models.md gives the method, its cost and its detection rate.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from math import ceil, comb, sqrt
from typing import Literal, NamedTuple

_DISCORDANT_SAMPLE_SIZE = 6
_MIN_DISCORDANT_SAMPLE_SIZE = 3
_RANDOM_SAMPLE_SIZE = 14
"""Contains a changed reply with 95% probability if 20% of the replies changed."""
_MAX_RANDOM_SHARE = 0.25
_ESCALATED_SAMPLE_SIZE = 32
_CHANGE_P_VALUE = 0.01
_SUSPECT_P_VALUE = 0.15
_NEAR_VERDICT_Z = 1.7
_UPPER_BOUND_Z = 2.0

Decision = Literal["keep", "changed", "replace"]
"""`replace`: the sample covers every cached trial, so its replies replace the cached ones."""


class ReplyScore(NamedTuple):
    """The part of a reply that results depend on. Free text varies too much to compare."""

    metrics: tuple[bool, bool]
    """Whether the selection was correct, and whether both the selection and the arguments were."""
    selection_label: str


class Pair(NamedTuple):
    """A cached trial, and the trial of another cohort that it is paired with."""

    key: bytes
    score: ReplyScore
    partner_score: ReplyScore
    variants: Hashable


def get_initial_sample_size(trial_count: int) -> int:
    """Return the maximum requests of a check of `trial_count` cached trials in which no reply changes."""
    return min(trial_count, _DISCORDANT_SAMPLE_SIZE + _get_random_sample_size(trial_count))


def _get_random_sample_size(trial_count: int) -> int:
    return min(_RANDOM_SAMPLE_SIZE, ceil(_MAX_RANDOM_SHARE * trial_count))


class DriftCheck:
    """A sequential test of one group of cached trials. Its samples persist as pairs are added."""

    def __init__(self) -> None:
        self.new_scores: dict[bytes, list[ReplyScore]] = defaultdict(list)
        """The scores of each sampled trial's new replies. The caller appends to them."""
        self.failed_keys: set[bytes] = set()
        """Sampled trials whose request failed. The caller adds to them."""
        self._cached_scores: dict[bytes, ReplyScore] = {}
        self._discordant_keys: list[bytes] = []
        self._differences: list[tuple[int, float]] = []
        self._discordant_sample: list[bytes] = []
        self._random_sample: list[bytes] = []

    def set_pairs(self, pairs: Sequence[Pair]) -> None:
        """Set the pairs that depend on the cached trials."""
        # Keys are hashes, so their order is a shuffle that is independent of the replies.
        self._cached_scores = dict(sorted((pair.key, pair.score) for pair in pairs))
        self._discordant_keys = sorted(
            {pair.key for pair in pairs if pair.score.metrics != pair.partner_score.metrics}
        )
        self._differences = list(_find_near_verdicts(pairs))

    @property
    def affects_verdict(self) -> bool:
        """Whether the pairs differ by enough that a verdict may depend on the cached trials."""
        return bool(self._differences)

    def get_next_step(self) -> Decision | list[bytes]:
        """Return the decision, or the keys of the trials to request before it can be made."""
        # If a model change caused a difference, the cached side of each discordant pair shows it.
        self._fill_sample(self._discordant_sample, self._discordant_keys, _DISCORDANT_SAMPLE_SIZE)
        self._fill_random_sample(_get_random_sample_size(len(self._cached_scores)))
        if keys := self._list_unanswered_keys():
            return keys
        if not self._list_changed_keys(self._cached_scores):
            return "keep" if self.is_partial_sample_enough() else []
        self._fill_random_sample(_ESCALATED_SAMPLE_SIZE)
        while True:
            if keys := self._list_unanswered_keys():
                return keys
            changed_keys = self._list_changed_keys(self._discordant_sample + self._random_sample)
            if keys := [key for key in changed_keys if len(self.new_scores[key]) < 2]:
                return keys
            if decision := self._make_decision():
                return decision
            self._fill_random_sample(2 * len(self._random_sample))

    def is_partial_sample_enough(self) -> bool:
        """Return whether the cached trials may be used although the sample is incomplete."""
        answered_count = sum(bool(self.new_scores.get(key)) for key in self._discordant_keys)
        required_count = min(_MIN_DISCORDANT_SAMPLE_SIZE, len(self._discordant_keys))
        return not self._list_changed_keys(self._cached_scores) and (
            not self.affects_verdict or answered_count >= required_count
        )

    def _make_decision(self) -> Decision | None:
        # Discordant pairs were selected by their cached replies, so only the random sample is tested.
        p_value = self._compute_p_value()
        is_noisy = any(len(set(scores)) > 1 for scores in self.new_scores.values())
        if p_value <= _CHANGE_P_VALUE:
            return "changed"
        if len(self._random_sample) >= len(self._cached_scores.keys() - self.failed_keys):
            return "changed" if p_value <= _SUSPECT_P_VALUE and not is_noisy else "replace"
        # Noise explains a changed reply only after one request has received two different replies.
        is_large_enough = is_noisy or (
            not self.affects_verdict and len(self._random_sample) >= 2 * _ESCALATED_SAMPLE_SIZE
        )
        if is_large_enough and p_value > _SUSPECT_P_VALUE and not self._can_drift_explain_verdict():
            return "keep"
        return None

    def _compute_p_value(self) -> float:
        """Run a sign test over the changed replies.

        With one model, however noisy, a third reply is as likely to equal the cached one as the second.
        """
        repeat_count = revert_count = 0
        for key in self._list_changed_keys(self._random_sample):
            second, third = self.new_scores[key][:2]
            repeat_count += third == second
            revert_count += third == self._cached_scores[key]
        total = repeat_count + revert_count
        return sum(comb(total, count) for count in range(revert_count + 1)) / (1 << total)

    def _can_drift_explain_verdict(self) -> bool:
        size = len(self._random_sample)
        for metric, difference in self._differences:
            drifts = [
                self.new_scores[key][0].metrics[metric] - self._cached_scores[key].metrics[metric]
                for key in self._random_sample
            ]
            drift = sum(drifts) / size * (1 if difference > 0 else -1)
            # Two changes are added, so that a sample with none does not have a variance of 0.
            if drift + _UPPER_BOUND_Z * sqrt(sum(map(abs, drifts)) + 2) / size >= abs(difference):
                return True
        return False

    def _fill_random_sample(self, size: int) -> None:
        self._fill_sample(self._random_sample, list(self._cached_scores), size)

    def _fill_sample(self, sample: list[bytes], population: list[bytes], size: int) -> None:
        eligible_keys = set(population) - self.failed_keys
        sample[:] = [key for key in sample if key in eligible_keys]
        excluded = self.failed_keys.union(sample)
        sample += islice((key for key in population if key not in excluded), max(0, size - len(sample)))

    def _list_unanswered_keys(self) -> list[bytes]:
        keys = dict.fromkeys(self._discordant_sample + self._random_sample)
        return [key for key in keys if not self.new_scores.get(key)]

    def _list_changed_keys(self, keys: Sequence[bytes] | dict[bytes, ReplyScore]) -> list[bytes]:
        return [
            key
            for key in dict.fromkeys(keys)
            if (scores := self.new_scores.get(key)) and scores[0] != self._cached_scores[key]
        ]


def _find_near_verdicts(pairs: Sequence[Pair]) -> Iterator[tuple[int, float]]:
    """Yield the metric index and mean difference wherever two variants differ almost significantly."""
    differences = defaultdict(list)
    for pair in pairs:
        for metric, value in enumerate(pair.score.metrics):
            differences[pair.variants, metric].append(pair.partner_score.metrics[metric] - value)
    for (_, metric), values in differences.items():
        if abs(sum(values)) > _NEAR_VERDICT_Z * sqrt(sum(map(abs, values))):
            yield metric, sum(values) / len(values)
