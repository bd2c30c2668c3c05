"""Tune a variant without overfitting: explore on the working cases, and confirm on the holdout cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.case import Case
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.core.variant import BASE, Variant
from reachlab.display.text import format_count
from reachlab.experiments.comparison.exposure import HELD_OUT_PLACEHOLDER, compute_variant_key, redact_trial
from reachlab.experiments.comparison.history import ComparisonHistory
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.runner import ProgressCallback, run_comparison
from reachlab.experiments.comparison.variant_resolution import deduplicate_variants
from reachlab.experiments.statistics.holdout_split import MIN_UNITS_PER_SIDE, exclude_units, split_cases
from reachlab.experiments.statistics.sampling_units import (
    compute_fingerprint,
    compute_request_key,
    compute_sampling_units,
)
from reachlab.gateway.redaction.prompts import PromptRedactor
from reachlab.models.model import Model
from reachlab.store.holdout import HoldoutStore
from reachlab.store.trials import TrialStore

_FORMAT_1_FIELDS = {"description", "name", "parameters"}


@dataclass(frozen=True)
class ComparisonSetup:
    """The tools, model and options that a series of comparisons shares."""

    tools: Mapping[str, Tool]
    model: Model
    options: ComparisonOptions
    trial_store: TrialStore
    redactor: PromptRedactor
    """Has redacted `tools` and `cases`, and redacts each variant."""
    history: ComparisonHistory
    on_progress: ProgressCallback | None = None
    cases: Sequence[Case] = field(default=(), repr=False)
    """All cases, for their per-case tools."""

    @cached_property
    def _definitions(self) -> dict[str, list[Tool]]:
        case_tool_lists = [case.tools for case in self.cases if case.tools is not None]
        lab_tools = (
            self.tools.values() if len(case_tool_lists) < len(self.cases) or not case_tool_lists else ()
        )
        definitions: dict[str, dict[str, Tool]] = {}
        for tool in chain(lab_tools, *case_tool_lists):
            definitions.setdefault(tool.name, {}).setdefault(tool.description, tool)
        return {name: list(by_description.values()) for name, by_description in definitions.items()}

    @cached_property
    def tools_by_name(self) -> dict[str, Tool]:
        """The lab's tools and the per-case tools."""
        return {**self.tools, **{name: definitions[0] for name, definitions in self._definitions.items()}}

    def get_variant_tools(self, variant: Variant) -> dict[str, Tool]:
        """Return the tools that `variant` shows for any case, by registered or added name."""
        tools = variant.select_tools(self.tools_by_name.values())
        return {tool.name: variant.apply_to_tool(tool) for tool in tools}

    def get_tool(self, name: str, variant: Variant) -> Tool:
        """Return the tool `name` as `variant` shows it, or raise `InputError`."""
        tools = {tool.name: tool for tool in variant.select_tools(self.tools_by_name.values())}
        if not isinstance(name, str) or name not in tools:
            raise InputError(format_unknown_name("tool", name, tools))
        return variant.apply_to_tool(tools[name])

    def has_one_description(self, name: str) -> bool:
        """Return `False` if cases define `name` with different descriptions, so no single rewrite applies."""
        return len(self._definitions.get(name, ())) <= 1

    def build_plan(self, variants: Sequence[Variant], cases: Sequence[Case], **option_overrides: Any) -> Plan:
        """Validate the inputs, and build a plan. The first variant is the baseline."""
        redacted = self.redactor.redact_input(deduplicate_variants(variants))
        plan = Plan(
            self.tools, redacted, cases, self.options.model_copy(update=option_overrides), self.tools_by_name
        )
        plan.redaction_note = self.redactor.format_note()
        return plan

    async def explore_variants(self, variants: Sequence[Variant], cases: Sequence[Case]) -> Comparison:
        """Compare `variants` on cases that they may have been fitted to. The verdict is exploratory."""
        comparison = await run_comparison(
            self.build_plan(variants, cases), [self.model], self.trial_store, on_progress=self.on_progress
        )
        comparison.label = "Exploratory"
        return comparison


@defer_interrupts_in_methods
class Study:
    """A setup and its working and holdout cases. Its coroutines run on the background loop."""

    def __init__(
        self,
        setup: ComparisonSetup,
        cases: Sequence[Case],
        store: HoldoutStore,
        variants: Sequence[Variant] = (),
    ) -> None:
        """A case may expect a tool that one of `variants` adds."""
        if setup.options.refresh:
            raise InputError(
                "refresh=True would allow resampling the held-out cases until a verdict. Remove refresh."
            )
        setup.build_plan([BASE, *variants], cases)  # Report an invalid label before assigning sides.
        self.setup, self._store = setup, store
        self.working, self._holdout_cases = split_cases(cases, store)
        # In hash order, so that a row of a confirmation cannot be traced to a row of the file.
        self._holdout_cases.sort(key=compute_request_key)
        self._request_keys = [compute_request_key(case) for case in self._holdout_cases]

    @property
    def holdout_count(self) -> int:
        """The number of holdout cases."""
        return len(self._holdout_cases)

    @property
    def confirmation_count(self) -> int:
        """The number of confirmations that have used the holdout cases."""
        return self._store.count_uses(self._request_keys)

    async def explore_variants(self, *variants: Variant, baseline: Variant = BASE) -> Comparison:
        """Compare on the working cases. It may be repeated freely, so the verdict is exploratory."""
        self._store.record_wordings(compute_variant_key(variant, self.setup.tools) for variant in variants)
        return await self.setup.explore_variants([baseline, *variants], self.working)

    def check_unseen_cases(self) -> None:
        """Raise `InputError` if too few holdout cases could confirm a variant that is written now."""
        self._select_unseen_cases(None)

    async def confirm_variant(self, variant: Variant, baseline: Variant = BASE) -> Comparison:
        """Compare on the holdout cases, and redact their queries from the result.

        The nth confirmation has the significance level 5% / (n (n + 1)), which sums to 5% over all of them.
        """
        setup = self.setup
        if setup.options.has_budget:
            # Cached trials cost nothing, so each rerun would add cases and a look to one confirmation.
            raise InputError(
                "A confirmation requires all the held-out cases. Remove max_trials, max_tokens and max_cost."
            )
        if variant.name == baseline.name or variant.serialize_changes() == baseline.serialize_changes():
            raise InputError(
                f"There is nothing to confirm: the variant equals the baseline {baseline.name!r}."
            )
        setup.build_plan(
            [baseline, variant], self._holdout_cases
        )  # Validate the variant before recording it.
        variant_key = compute_variant_key(variant, setup.tools)
        self._store.record_wordings([variant_key])
        cases = self._select_unseen_cases(variant_key)
        request_keys = [compute_request_key(case) for case in cases]
        claim_key = compute_digest(
            [
                [_serialize_variant(side) for side in (baseline, variant)],
                [
                    (tool.name, tool.model_description, tool.input_schema, *filter(None, [tool.instructions]))
                    for tool in setup.tools_by_name.values()
                ],
                await setup.model.get_identity(),
                setup.options.model_dump(exclude={"progress", "margin"}),
                sorted((compute_fingerprint(case), case.expected) for case in cases),
            ]
        )
        use_number = self._store.get_use_number(claim_key, request_keys)
        is_key_complete = setup.options.scorer == "selection"
        while True:
            next_use_number = max(use_number, self._store.count_uses(request_keys)) + 1
            plan = setup.build_plan(
                [baseline, variant], cases, alpha=setup.options.alpha * _compute_use_share(use_number)
            )
            next_share = _compute_use_share(next_use_number) / _compute_use_share(use_number)
            comparison = await run_comparison(
                plan,
                [setup.model],
                setup.trial_store,
                on_progress=setup.on_progress,
                next_alpha_share=next_share,
            )
            if all(
                trial.is_correct is None
                for trial in comparison.scored_trials
                if trial.variant == variant.name
            ):
                label = "not counted as a confirmation"
                break
            if not is_key_complete:  # A scorer or the expected arguments can change while the key does not.
                scores = [trial.is_correct for trial in comparison.scored_trials]
                claim_key, is_key_complete = compute_digest([claim_key, scores]), True
            # Another process may have taken this number. Repeating the comparison uses cached trials.
            expected_use_number, use_number = use_number, self._store.record_use(claim_key, request_keys)
            if use_number == expected_use_number:
                label = f"confirmation {use_number}"
                break
        redacted_result = _redact_comparison(comparison)
        redacted_result.label = f"On the held-out cases ({label})"
        if excluded_count := self.holdout_count - len(cases):
            redacted_result.notes.append(
                f"It omits {format_count(excluded_count, 'held-out case')}"
                " exposed before this variant was written."
            )
        setup.history.save_comparison(redacted_result, "confirm")
        return redacted_result

    def _select_unseen_cases(self, variant_key: str | None) -> list[Case]:
        """Return the holdout cases that were neither exposed before `variant_key` nor made working cases."""
        working_keys = {key for key, is_holdout in self._store.get_assignments().items() if not is_holdout}
        cases = exclude_units(self._holdout_cases, working_keys | self._store.list_exposed(variant_key))
        unit_count = len(set(compute_sampling_units(cases, [compute_request_key(case) for case in cases])))
        if unit_count < MIN_UNITS_PER_SIDE:
            raise InputError(
                f"{self.holdout_count - len(cases):,} of"
                f" {format_count(self.holdout_count, 'held-out case')} were exposed"
                " before this variant was written, by reading or exporting the rows of a comparison."
                f" That leaves {format_count(unit_count, 'unseen request')}, and a confirmation needs"
                f" {MIN_UNITS_PER_SIDE}. Add new cases, of which half are held out, and tune with `explore`."
            )
        return cases


def _serialize_variant(variant: Variant) -> object:
    """Serialize a variant as format 1 did where possible, so that its stored claim keys still match."""
    fields = variant.model_dump(exclude_defaults=True)
    if fields.keys() <= {"name", "tools", "system"} and all(
        override.keys() <= _FORMAT_1_FIELDS for override in fields.get("tools", {}).values()
    ):
        return variant.model_dump(include={"system": True, "tools": {"__all__": _FORMAT_1_FIELDS}})
    return variant.serialize_changes()


def _compute_use_share(use_number: int) -> float:
    return 1 / (use_number * (use_number + 1))


def _redact_comparison(comparison: Comparison) -> Comparison:
    """Return `comparison` without its queries, or any part of a reply that might echo one."""
    plan = comparison.plan
    plan.hide_cases(HELD_OUT_PLACEHOLDER)
    scored_trials = [redact_trial(trial, plan) for trial in comparison.scored_trials]
    redacted_result = Comparison(plan, scored_trials, comparison.scores, comparison.stop_reason)
    redacted_result.notes = comparison.notes
    return redacted_result
