"""Compute each variant's verdict from per-trial results."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import Literal

from reachlab.core.comparison_options import ALPHA
from reachlab.experiments.statistics.intervals import (
    NAN_INTERVAL,
    Interval,
    compute_accuracy_interval,
    compute_difference_interval,
    compute_look_share,
    estimate_sample_size,
)
from reachlab.experiments.statistics.non_inferiority import compute_lower_bound, estimate_unit_count
from reachlab.experiments.statistics.sampling_units import average_by_unit, compute_group_means

MAX_MISSING_SHARE = 0.05

TrialResults = Mapping[tuple[int, int], bool | None]
"""Whether each `(case_index, repeat)` was correct. `None` is a provider failure."""
Arm = tuple[str, str]
"""A model's name and a variant's."""


@dataclass(frozen=True)
class Pairing:
    """The inputs, besides the trial results, for testing a variant against its baseline."""

    mismatched: Collection[tuple[int, int]] = ()
    """The cases and repeats whose two trials came from different model snapshots."""
    is_identical: bool = False
    """Whether the variant's requests equal the baseline's."""
    look_number: int = 1
    alpha_share: float = 1.0
    next_alpha_share: float = 1.0
    """The share of alpha that a comparison with more cases would get."""
    is_unchanged: bool = False
    """Whether the variant equals the baseline on every possible request, so the true difference is 0."""
    token_reduction: float | None = None


@dataclass(frozen=True)
class VariantScore:
    """One variant's accuracy on one model, and its difference from the baseline."""

    model: str
    variant: str
    baseline: str
    verdict: Literal["base", "better", "worse", "undecided"]
    accuracy: Interval
    case_count: int
    difference: Interval = NAN_INTERVAL
    fixed: tuple[int, ...] = ()
    broken: tuple[int, ...] = ()
    missing_share: float = 0.0
    """The share of pairs that are missing."""
    additional_case_count: int | None = None
    """The estimated number of additional cases that an undecided verdict needs."""
    failed_pair_count: int = 0
    mismatched_pair_count: int = 0
    is_overturned: bool = False
    """Whether the complete pairs alone would have given a verdict or, with a margin, non-inferiority."""
    is_identical: bool = False
    look_number: int = 1
    margin: float | None = None
    is_non_inferior: bool | None = None
    """Whether `difference.low` is above `-margin`. `None` for the baseline, or without a margin."""
    required_case_count: int | None = None
    """The estimated number of cases that would show non-inferiority at a first look, if it is undecided."""
    token_reduction: float | None = None
    """The fraction of the baseline's input tokens that the variant saves. `None` if usage is unreported."""

    @property
    def is_inferior(self) -> bool:
        """Whether the variant is worse than the baseline by more than the margin."""
        return self.verdict == "worse" and self.margin is not None and self.difference.high < -self.margin


def score_variants(
    results: Mapping[str, Mapping[str, TrialResults]],
    units: Sequence[Hashable],
    alpha: float = ALPHA,
    pairings: Mapping[Arm, Pairing] | None = None,
    margin: float | None = None,
) -> list[VariantScore]:
    """Score each model's variants against its first variant.

    `units` gives each case's sampling unit. The family-wise error rate is at most `alpha`, and at
    most half of that for claims of non-inferiority within `margin`.
    """
    adjusted_alpha = alpha / max(1, sum(len(variants) - 1 for variants in results.values()))
    scores = []
    for model, variants in results.items():
        baseline = next(iter(variants))
        for variant, variant_results in variants.items():
            case_accuracies = compute_group_means(
                (case_index, is_correct)
                for (case_index, _), is_correct in variant_results.items()
                if is_correct is not None
            )
            accuracy = compute_accuracy_interval(average_by_unit(case_accuracies, units), alpha)
            if variant == baseline:
                scores.append(
                    VariantScore(
                        model, variant, baseline, "base", accuracy, len(case_accuracies), margin=margin
                    )
                )
            else:
                pairing = (pairings or {}).get((model, variant), Pairing())
                paired = _PairedDifferences(variants[baseline], variant_results, units, pairing, margin)
                scores.append(paired.compute_score(model, variant, baseline, accuracy, adjusted_alpha))
    return scores


class _PairedDifferences:
    """The differences between a variant's results and the baseline's, where both have a result."""

    def __init__(
        self,
        baseline_results: TrialResults,
        variant_results: TrialResults,
        units: Sequence[Hashable],
        pairing: Pairing,
        margin: float | None,
    ) -> None:
        self._units, self._pairing, self._margin = units, pairing, margin
        self._pairs: list[tuple[int, float]] = []
        self._missing_cases: list[int] = []
        for key, variant_result in variant_results.items():
            if (
                variant_result is None
                or (baseline_result := baseline_results.get(key)) is None
                or key in pairing.mismatched
            ):
                self._missing_cases.append(key[0])
            else:
                self._pairs.append((key[0], variant_result - baseline_result))
        self.missing_share = len(self._missing_cases) / max(1, len(variant_results))
        self.by_case = compute_group_means(self._pairs)
        self.by_unit = average_by_unit(self.by_case, units)

    def compute_score(
        self, model: str, variant: str, baseline: str, accuracy: Interval, alpha: float
    ) -> VariantScore:
        pairing, margin = self._pairing, self._margin
        level, next_level = alpha * pairing.alpha_share, alpha * pairing.next_alpha_share
        observed = difference = self._compute_interval(self.by_unit, level)
        if self._missing_cases and self.by_unit and not (margin and pairing.is_unchanged):
            low, high = self._impute_missing(-1, level).low, self._impute_missing(1, level).high
            difference = Interval(observed.value, min(observed.low, low), max(observed.high, high))
        verdict: Literal["better", "worse", "undecided"] = "undecided"
        additional_case_count = required_case_count = None
        is_overturned = is_non_inferior = False
        if self.by_unit and self.missing_share <= MAX_MISSING_SHARE:
            if difference.low > 0 or difference.high < 0:
                verdict = "better" if difference.low > 0 else "worse"
            if margin is not None:
                is_non_inferior = difference.low > -margin
                is_overturned = not is_non_inferior and observed.low > -margin
                if not (is_non_inferior or is_overturned or verdict == "worse"):
                    additional_case_count = self._count_cases(
                        estimate_unit_count(self.by_unit, margin, next_level, is_extension=True)
                    )
                    required_case_count = self._count_cases(
                        estimate_unit_count(
                            self.by_unit, margin, alpha * compute_look_share(1), is_extension=False
                        )
                    )
            elif verdict == "undecided":
                is_overturned = observed.low > 0 or observed.high < 0
                if not (is_overturned or pairing.is_identical):
                    additional_case_count = self._count_cases(estimate_sample_size(self.by_unit, next_level))
        return VariantScore(
            *(model, variant, baseline, verdict, accuracy, len(self.by_case), difference),
            fixed=tuple(sorted(case_index for case_index, change in self.by_case.items() if change > 0)),
            broken=tuple(sorted(case_index for case_index, change in self.by_case.items() if change < 0)),
            missing_share=self.missing_share,
            additional_case_count=additional_case_count,
            failed_pair_count=len(self._missing_cases) - len(pairing.mismatched),
            mismatched_pair_count=len(pairing.mismatched),
            is_overturned=is_overturned,
            is_identical=pairing.is_identical,
            look_number=pairing.look_number,
            margin=margin,
            is_non_inferior=None if margin is None else is_non_inferior,
            required_case_count=required_case_count,
            token_reduction=pairing.token_reduction,
        )

    def _compute_interval(self, differences: Sequence[float], alpha: float) -> Interval:
        """Compute the interval. With a margin, its lower bound must also pass the score test.

        The margin's value has no effect here, so one interval answers for every margin.
        """
        interval = compute_difference_interval(differences, alpha)
        if self._margin is None or not differences or interval.low > 0:
            return interval
        if self._pairing.is_unchanged:
            return Interval(0.0, 0.0, 0.0)
        return interval._replace(low=min(interval.low, compute_lower_bound(differences, alpha)))

    def _count_cases(self, unit_count: int) -> int:
        return _round_up(unit_count * len(self.by_case) / len(self.by_unit))

    def _impute_missing(self, change: int, alpha: float) -> Interval:
        """Return the interval if every missing pair had the difference `change`."""
        by_case = compute_group_means(
            [*self._pairs, *((case_index, change) for case_index in self._missing_cases)]
        )
        return self._compute_interval(average_by_unit(by_case, self._units), alpha)


def are_decided(scores: Sequence[VariantScore]) -> bool:
    """Return whether there are variants, and each is better or worse, or on one side of its margin."""
    candidates = [score for score in scores if score.verdict != "base"]
    return bool(candidates) and all(
        score.verdict != "undecided" if score.margin is None else score.is_non_inferior or score.is_inferior
        for score in candidates
    )


def _round_up(number: float) -> int:
    """Round up to two significant figures, since the estimate is approximate."""
    step: int = 10 ** max(0, floor(log10(number)) - 1)
    return ceil(number / step) * step
