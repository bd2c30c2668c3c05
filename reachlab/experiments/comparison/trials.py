"""Run one model's trials in a comparison: load cached replies, request the rest, and score them."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from reachlab.core.case import Case
from reachlab.display.text import format_count
from reachlab.experiments.comparison.dispatch import TrialDispatcher
from reachlab.experiments.comparison.name_only import select_reply_kinds
from reachlab.experiments.comparison.pair_guard import PairGuard
from reachlab.experiments.comparison.plan import Plan, TrialSpec
from reachlab.experiments.comparison.requester import Requester, iter_batches
from reachlab.experiments.comparison.scorers import CustomScorer
from reachlab.experiments.comparison.scoring import (
    NON_TOOL_LABELS,
    Call,
    Outcome,
    deduplicate_selection,
    format_selection,
    score_single_reply,
    score_whole_run,
)
from reachlab.experiments.statistics.drift import ReplyScore
from reachlab.models.model import Model
from reachlab.store.trials import TrialReply, TrialStore


class Trial(NamedTuple):
    """One model's scored reply to one case under one variant and one tool order."""

    model: str
    variant: str
    case_index: int
    repeat: int
    order: int
    outcome: Outcome
    calls: Sequence[Call] = ()
    """Under the tools' registered names."""
    has_correct_arguments: bool | None = None
    reply: TrialReply | None = None
    is_cached: bool = False
    error: str = ""
    expected: tuple[str, ...] = ()
    """The variant's labels for the case. Of several alternatives, the one that was called, if any."""
    is_first_call_only: bool = False
    """Whether `expected` and `selected_tools` cover only the first call."""

    @property
    def is_correct(self) -> bool | None:
        """Whether the outcome is `correct`, or `None` if the provider failed."""
        return None if self.outcome == "provider_error" else self.outcome == "correct"

    @property
    def selected_tools(self) -> tuple[str, ...]:
        """The tools that were called, each at most once or as often as it was expected."""
        calls = self.calls[:1] if self.is_first_call_only else self.calls
        return deduplicate_selection(tuple([name for name, _ in calls]), self.expected)

    @property
    def selection_label(self) -> str:
        """The selected tools, as a column label of the confusion matrix."""
        return NON_TOOL_LABELS.get(self.outcome) or format_selection(self.selected_tools)


class ModelTrialRunner:
    """Runs a plan's trials on one snapshot of one model."""

    def __init__(
        self, plan: Plan, model: Model, name: str, store: TrialStore, scorer: CustomScorer | None
    ) -> None:
        self.plan, self.model, self.name = plan, model, name
        self._store, self._scorer = store, scorer
        self._is_first_call_only = plan.options.scorer == "first_call"
        self._rerequested_case_count = 0
        self.requester = Requester(plan, model, store)
        self._guard = PairGuard(self.requester, store, self._score_reply)
        self._billed_specs: dict[bytes, TrialSpec] = {}

    async def load_cache(self) -> None:
        """Compute the cache keys, and load the cached replies that are not known to be stale."""
        identity = await self.model.get_identity()
        self.plan, self._rerequested_case_count = await select_reply_kinds(
            self.plan, self.model, self._store, self._scorer
        )
        self.requester.plan = self.plan
        await self.requester.load_cache(identity)
        self._guard.filter_cache(identity)

    @property
    def request_count(self) -> int:
        """The number of requests for the whole plan. It grows if trials must be requested again."""
        return self.requester.total_count

    @property
    def notes(self) -> list[str]:
        """Report notes on trials that were requested again."""
        notes = list(self._guard.list_notes())
        if self._rerequested_case_count:
            notes.append(
                "the scorer reads arguments, and the cached replies to"
                f" {format_count(self._rerequested_case_count, 'case')} hold only a tool's name,"
                " so they were requested again in full."
            )
        return [f"{self.name}: {note}" for note in notes]

    def find_missing(self, specs: Iterable[TrialSpec]) -> dict[bytes, TrialSpec]:
        """Return the distinct requests among `specs` that have not been sent."""
        return self.requester.find_missing(specs)

    def list_reserved_keys(self) -> list[bytes]:
        """Return as many cached keys as the drift check may still sample, for a budget to reserve."""
        return self._guard.list_reserved_keys()

    async def run_trials(
        self, specs: Iterable[TrialSpec], dispatch: TrialDispatcher, on_progress: Callable[[], None]
    ) -> None:
        """Request the missing trials of `specs`, and store each reply on arrival.

        This may replace the replies of earlier trials, so the caller must score those again.
        """
        await self._guard.run_trials(
            [spec async for batch in iter_batches(specs) for spec in batch], dispatch, on_progress
        )
        self.requester.raise_if_all_rejected()

    def score_trial(self, spec: TrialSpec) -> Trial:
        """Score a trial that has run. Each call uses the trial's latest reply."""
        if (key := self.requester.key_by_spec.get(spec)) is None:
            return self._build_unanswered_trial(spec, "search_miss")
        if (reply := self._guard.get_usable_reply(key)) is None:
            return self._build_unanswered_trial(spec, "provider_error", self._guard.get_error(key))
        # Of two trials with the same request, one is billed and the other counts as cached.
        is_cached = key not in self.requester.new_replies or self._billed_specs.setdefault(key, spec) != spec
        return self._build_trial(spec, reply, is_cached)

    def _get_trial_fields(self, spec: TrialSpec) -> tuple[str, str, int, int, int]:
        return (
            self.name,
            self.plan.variants[spec.variant_index].name,
            spec.case_index,
            spec.repeat,
            spec.order,
        )

    def _get_scored_case(self, spec: TrialSpec) -> Case:
        case = self.plan.get_case(spec.variant_index, spec.case_index)
        if self._is_first_call_only and len(case.expected) > 1:
            return case.model_copy(update={"expected": case.expected[:1], "arguments": case.arguments[:1]})
        return case

    def _build_unanswered_trial(self, spec: TrialSpec, outcome: Outcome, error: str = "") -> Trial:
        expected = self._get_scored_case(spec).expected
        return Trial(*self._get_trial_fields(spec), outcome, error=error, expected=expected)

    def _build_trial(self, spec: TrialSpec, reply: TrialReply, is_cached: bool) -> Trial:
        presented, case = self.plan.get_presented_tools(spec), self._get_scored_case(spec)
        registered_names, is_first_call_only = presented.registered_names, self._is_first_call_only
        calls = [(registered_names.get(name, name), arguments) for name, arguments in reply.calls]
        scored_count = 1 if is_first_call_only else None
        if self.plan.is_single_reply or is_first_call_only:
            outcome, expected, has_correct_arguments = score_single_reply(
                case,
                reply.kind,
                calls[:scored_count],
                presented.tools,
                has_invented_tool=any(name not in registered_names for name, _ in reply.calls[:scored_count]),
            )
            if not self.plan.is_single_reply and outcome not in ("correct", "needless_call"):
                outcome = "missing_call"
        else:
            outcome, expected, has_correct_arguments = score_whole_run(
                case, reply.kind, calls, presented.tools
            )
        if self._scorer and outcome != "malformed":
            if self._scorer.score_calls(spec.case_index, case, calls):
                outcome = "correct"
            elif outcome == "correct":
                outcome = "scorer_rejected"
        elif has_correct_arguments is False and self.plan.options.scorer == "arguments":
            outcome = "wrong_arguments"
        return Trial(
            *self._get_trial_fields(spec),
            outcome,
            calls,
            has_correct_arguments,
            reply,
            is_cached,
            expected=expected,
            is_first_call_only=is_first_call_only,
        )

    def _score_reply(self, spec: TrialSpec, reply: TrialReply) -> ReplyScore:
        trial = self._build_trial(spec, reply, is_cached=False)
        is_correct = bool(trial.is_correct)
        return ReplyScore(
            (is_correct, is_correct and trial.has_correct_arguments is not False), trial.selection_label
        )
