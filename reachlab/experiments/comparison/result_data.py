"""The data of a comparison. Its data frames and plots are built on first access."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.experiments.comparison.exposure import ExposureGuard, redact_trial
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.reports.headline import format_multi_model_verdict
from reachlab.experiments.statistics.verdict import Arm, VariantScore
from reachlab.experiments.statistics.verdict_text import format_verdict

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from reachlab.core.variant import Variant
    from reachlab.models.model import Model

StopReason = Literal["early", "budget"]


class ComparisonData:
    """A comparison's verdict, scores and data frames, from which its reports are built."""

    def __init__(
        self,
        plan: Plan,
        scored_trials: Sequence[Trial],
        scores: Sequence[VariantScore],
        stop_reason: StopReason | None,
    ) -> None:
        self.plan, self._scored_trials, self._scores = plan, scored_trials, scores
        self.cases = plan.cases
        self.id: int | None = None
        """The id under which the lab saved it, for `lab.get_comparison`."""
        self.stop_reason = stop_reason
        """Why the comparison stopped before running every case, or `None`."""
        self.label = ""
        """A prefix for the verdict, such as "Exploratory"."""
        self.notes: list[str] = []
        """Additional notes for the report."""
        self.exposure_guard: ExposureGuard | None = None
        """Set if some of the cases may be held out."""
        self._arms = group_by_arm(scored_trials)

    @property
    def scored_trials(self) -> Sequence[Trial]:
        """Every trial. Reading it exposes the cases."""
        self._record_exposure()
        return self._scored_trials

    @property
    def arms(self) -> dict[Arm, list[Trial]]:
        """The trials by model and variant. Until the cases are exposed, `case_index` is an opaque id."""
        return self._anonymous_arms if self._is_guarded else self._arms

    @property
    def scores(self) -> Sequence[VariantScore]:
        """Each arm's score. Until the cases are exposed, `fixed` and `broken` contain opaque ids."""
        return self._anonymous_scores if self._is_guarded else self._scores

    @property
    def verdict(self) -> str:
        """The verdict in one sentence."""
        has_several_models = len({score.model for score in self._scores}) > 1
        sentence = (
            format_multi_model_verdict(self._scores) if has_several_models else format_verdict(self._scores)
        )
        return (f"{self.label}: " if self.label else "") + sentence

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per variant and model, `base` first."""
        from reachlab.experiments.reports.frames import build_summary_frame

        return build_summary_frame(self._scores, self._arms, self.plan.miss_outcomes)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row per trial. `case` is the index into `cases`. Reading it exposes the cases."""
        from reachlab.experiments.reports.frames import build_trials_frame

        self._record_exposure()
        return build_trials_frame(
            [trial for arm in self._arms.values() for trial in sorted(arm, key=_get_file_order_key)],
            self.cases,
        )

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The cases that each variant broke or fixed. Reading it exposes the cases."""
        from reachlab.experiments.reports.frames import build_changes_frame

        self._record_exposure()
        return build_changes_frame(self._scores, self._arms, self.cases)

    @cached_property
    def failures(self) -> pd.DataFrame:
        """One row per incorrect trial, with its reply and descriptions. Reading it exposes the cases."""
        from reachlab.experiments.reports.failures import build_failures_frame

        return build_failures_frame(self.plan, self.scored_trials)

    @cached_property
    def suspect_labels(self) -> pd.DataFrame:
        """The cases whose trials agree against the label, ranked. Reading it exposes the cases."""
        from reachlab.experiments.reports.suspect_labels import build_suspect_labels_frame

        return build_suspect_labels_frame(self.plan, self.scored_trials)

    @cached_property
    def tools(self) -> pd.DataFrame:
        """Precision and recall for each tool."""
        from reachlab.experiments.reports.frames import build_tools_frame

        return build_tools_frame(self._arms)

    @cached_property
    def orders(self) -> pd.DataFrame:
        """Accuracy under each tool order."""
        from reachlab.experiments.reports.frames import build_orders_frame

        return build_orders_frame(self._arms)

    def confusion(
        self, variant: str | Variant | None = None, model: str | Model | None = None
    ) -> pd.DataFrame:
        """Count trials by expected (rows) and selected tool (columns). Default: the first model's `base`."""
        from reachlab.experiments.reports.frames import build_confusion_frame

        first_score = self._scores[0]
        arm = (
            str(getattr(model, "name", model or first_score.model)),
            str(getattr(variant, "name", variant or first_score.variant)),
        )
        for index, kind in enumerate(("model", "variant")):
            if arm[index] not in (valid_names := dict.fromkeys(key[index] for key in self._arms)):
                raise InputError(format_unknown_name(kind, arm[index], valid_names))
        return build_confusion_frame(self._arms[arm])

    def plot(self, kind: Literal["intervals", "tokens", "cost"] = "intervals") -> Figure:
        """Plot accuracy and paired differences with their intervals, or accuracy against tokens or cost."""
        from reachlab.experiments.reports.plots import plot_comparison

        return plot_comparison(kind, self._scores, self.summary)

    def _record_exposure(self) -> None:
        if self.exposure_guard:
            self.exposure_guard.expose_cases()

    @property
    def _is_guarded(self) -> bool:
        return self.exposure_guard is not None and not self.exposure_guard.is_exposed

    @cached_property
    def _opaque_ids(self) -> dict[int, int]:
        """For each case, a number in hash order that is not a valid index into `cases`."""
        shuffled_indexes = sorted(range(len(self.cases)), key=self.plan.request_keys.__getitem__)
        return {
            case_index: opaque_id
            for opaque_id, case_index in enumerate(shuffled_indexes, len(shuffled_indexes))
        }

    @cached_property
    def _anonymous_arms(self) -> dict[Arm, list[Trial]]:
        def anonymize_trial(trial: Trial) -> Trial:
            return redact_trial(trial, self.plan)._replace(case_index=self._opaque_ids[trial.case_index])

        return {
            arm: sorted(map(anonymize_trial, trials), key=_get_file_order_key)
            for arm, trials in self._arms.items()
        }

    @cached_property
    def _anonymous_scores(self) -> list[VariantScore]:
        def get_ids(case_indexes: Sequence[int]) -> tuple[int, ...]:
            return tuple(sorted(self._opaque_ids[case_index] for case_index in case_indexes))

        return [
            replace(score, fixed=get_ids(score.fixed), broken=get_ids(score.broken)) for score in self._scores
        ]


def copy_without_guard(comparison: ComparisonData) -> ComparisonData:
    """Return a copy whose rows can be read without exposure, for code that outputs no holdout row."""
    unguarded = copy(comparison)
    unguarded.exposure_guard = None
    return unguarded


def group_by_arm(trials: Sequence[Trial]) -> dict[Arm, list[Trial]]:
    """Group `trials` by model and variant, preserving their order."""
    arms: dict[Arm, list[Trial]] = {}
    for trial in trials:
        arms.setdefault((trial.model, trial.variant), []).append(trial)
    return arms


def _get_file_order_key(trial: Trial) -> tuple[int, int]:
    return trial.case_index, trial.repeat
