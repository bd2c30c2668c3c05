"""Propose rewrites from failures on the working cases, and confirm the best once on the holdout cases."""

from collections.abc import Callable, Mapping
from statistics import fmean

from reachlab.core.concurrency import gather_or_cancel
from reachlab.core.errors import InputError, ProviderError
from reachlab.core.tokens import estimate_tokens
from reachlab.core.variant import Variant
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.optimization import rewrite_strategies
from reachlab.experiments.optimization.improvement import Improvement, Proposal
from reachlab.experiments.optimization.study import Study
from reachlab.experiments.optimization.text_generator import InvalidGenerationError, TextGenerator
from reachlab.experiments.statistics.sampling_units import compute_group_means
from reachlab.experiments.statistics.verdict import MAX_MISSING_SHARE

MAX_GROWTH = 80
"""The maximum number of tokens that a rewrite may add to a description."""

Descriptions = dict[str, str]


async def improve_descriptions(
    study: Study,
    baseline: Variant,
    generator: TextGenerator | None,
    max_growth: int,
    save_variant: Callable[[Variant], Variant],
) -> Improvement:
    """Search for a rewrite of `baseline`. `save_variant` stores it if the user accepts it."""
    if study.setup.options.has_budget:
        raise InputError(
            "A budget applies to one comparison, and improve runs several."
            " Remove max_trials, max_tokens and max_cost, and pass fewer cases."
        )
    if not isinstance(max_growth, int):
        raise InputError(f"max_growth must be a number of tokens, such as {MAX_GROWTH}, not {max_growth!r}.")
    if not study.confirmation_count:  # Otherwise this may be a rerun, whose rewrite predates the exposure.
        study.check_unseen_cases()
    baseline_result = _require_replies(await study.explore_variants(baseline=baseline))
    search = _RewriteSearch(study, baseline, baseline_result, max_growth)
    if search.evidence:
        await search.run_strategies(generator)
    best_proposal = max(
        search.evaluated, key=lambda proposal: (proposal.gain, -proposal.added_tokens), default=None
    )
    if best_proposal is None or best_proposal.gain <= 0:
        return Improvement(
            search.original_descriptions, search.evaluated, search.rejected, None, None, save_variant
        )
    confirmation = await study.confirm_variant(
        baseline.copy_with_descriptions(
            "improved" + "+" * (baseline.name == "improved"), best_proposal.descriptions
        ),
        baseline,
    )
    return Improvement(
        search.original_descriptions,
        search.evaluated,
        search.rejected,
        best_proposal,
        confirmation,
        save_variant,
    )


class _RewriteSearch:
    """Evaluates each strategy alone, and then the combination of those with a positive gain."""

    def __init__(self, study: Study, baseline: Variant, baseline_result: Comparison, max_growth: int) -> None:
        self._study, self._baseline, self._max_growth = study, baseline, max_growth
        setup = study.setup
        presented_tools = {
            name: tool
            for name, tool in setup.get_variant_tools(baseline).items()
            if setup.has_one_description(name)
        }
        cases = [baseline_result.plan.get_case(0, index) for index in range(len(study.working))]
        self.original_descriptions = {name: tool.description for name, tool in presented_tools.items()}
        self.evidence = rewrite_strategies.collect_evidence(
            presented_tools, cases, baseline_result.scored_trials
        )
        self.evaluated: list[Proposal] = []
        self.rejected: list[tuple[str, str, str]] = []
        """`(strategy, tool name, reason)` for each rewrite that was rejected before evaluation."""
        units = baseline_result.plan.units
        quoted_units = {
            units[case_index] for evidence in self.evidence.values() for case_index in evidence.examples
        }
        self._baseline_accuracies = _compute_case_accuracies(baseline_result, baseline.name)
        self._unquoted_indexes = [
            case_index for case_index in self._baseline_accuracies if units[case_index] not in quoted_units
        ]

    async def run_strategies(self, generator: TextGenerator | None) -> None:
        sentences = {
            "contrast": {
                name: rewrite_strategies.build_contrast_sentences(evidence, self.evidence)
                for name, evidence in self.evidence.items()
            },
            "examples": {
                name: rewrite_strategies.build_example_sentences(evidence)
                for name, evidence in self.evidence.items()
            },
        }
        rewrites = await self._generate_rewrites(generator) if generator else {}
        effective_strategies = ["writer"] if await self._evaluate_proposal("writer", rewrites) > 0 else []
        for strategy, sentences_by_tool in sentences.items():
            descriptions = self._append_sentences({}, sentences_by_tool, strategy)
            if await self._evaluate_proposal(strategy, descriptions) > 0:
                effective_strategies.append(strategy)
        if len(effective_strategies) > 1:
            name = " + ".join(effective_strategies)
            combined = rewrites if "writer" in effective_strategies else {}
            for strategy in effective_strategies[effective_strategies[0] == "writer" :]:
                combined = self._append_sentences(combined, sentences[strategy], name)
            await self._evaluate_proposal(name, combined)

    async def _generate_rewrites(self, generator: TextGenerator) -> Descriptions:
        rewrites = {}

        async def generate_rewrite(name: str) -> None:
            try:
                text = await rewrite_strategies.generate_description(
                    generator, self.evidence[name], self.evidence
                )
            except InvalidGenerationError as error:
                self.rejected.append(("writer", name, f"Invalid writer output: {error}."))
            else:
                if self._count_added_tokens(name, text) > self._max_growth:
                    self._reject_for_growth("writer", name, text)
                elif text != self.original_descriptions[name]:
                    rewrites[name] = text

        await gather_or_cancel(
            [generate_rewrite(name) for name, evidence in self.evidence.items() if evidence.has_misses]
        )
        self.rejected.sort()
        return dict(sorted(rewrites.items()))

    def _append_sentences(
        self, descriptions: Descriptions, sentences: Mapping[str, list[str]], strategy: str
    ) -> Descriptions:
        """Append to each description the longest of its `sentences` that `max_growth` allows."""
        extended = dict(descriptions)
        for name, choices in sentences.items():
            text = descriptions.get(name, self.original_descriptions[name]).rstrip()
            candidates = [f"{text}{'.' * text[-1:].isalnum()} {choice}".strip() for choice in choices]
            if within_limit := [
                candidate
                for candidate in candidates
                if self._count_added_tokens(name, candidate) <= self._max_growth
            ]:
                extended[name] = within_limit[0]
            elif candidates:
                self._reject_for_growth(strategy, name, candidates[-1])
        return extended

    async def _evaluate_proposal(self, strategy: str, descriptions: Descriptions) -> float:
        """Return the gain on the working cases that no proposal quotes, reweighted to all working cases."""
        if not descriptions or not self._unquoted_indexes:
            return 0.0
        variant = self._baseline.copy_with_descriptions(strategy, descriptions)
        cases = [self._study.working[case_index] for case_index in self._unquoted_indexes]
        accuracies = _compute_case_accuracies(
            _require_replies(await self._study.setup.explore_variants([variant], cases)), strategy
        )
        gain = 0.0
        # Failures are quoted first, so stratify by whether the baseline was correct.
        for was_correct in (False, True):
            share = fmean((accuracy == 1) == was_correct for accuracy in self._baseline_accuracies.values())
            changes = [
                accuracies[index] - self._baseline_accuracies[case_index]
                for index, case_index in enumerate(self._unquoted_indexes)
                if index in accuracies and (self._baseline_accuracies[case_index] == 1) == was_correct
            ]
            gain += share * fmean(changes or [0])
        added_tokens = sum(self._count_added_tokens(name, text) for name, text in descriptions.items())
        self.evaluated.append(Proposal(strategy, descriptions, gain, added_tokens))
        return gain

    def _count_added_tokens(self, name: str, text: str) -> int:
        return estimate_tokens(text.encode()) - estimate_tokens(self.original_descriptions[name].encode())

    def _reject_for_growth(self, strategy: str, name: str, text: str) -> None:
        added_tokens = self._count_added_tokens(name, text)
        reason = f"It adds {added_tokens} tokens, which exceeds max_growth={self._max_growth}."
        self.rejected.append((strategy, name, reason))


def _require_replies(comparison: Comparison) -> Comparison:
    """Raise `ProviderError` if too many trials failed, so that an outage is not read as zero gain."""
    failures = [trial.error for trial in comparison.scored_trials if trial.is_correct is None]
    if len(failures) > max(1, MAX_MISSING_SHARE * len(comparison.scored_trials)):
        raise ProviderError(f"Too many trials failed to propose a rewrite. Rerun to resume. {failures[0]}")
    return comparison


def _compute_case_accuracies(comparison: Comparison, variant: str) -> dict[int, float]:
    results = (
        (trial.case_index, trial.is_correct)
        for trial in comparison.scored_trials
        if trial.variant == variant and trial.is_correct is not None
    )
    return dict(sorted(compute_group_means(results).items()))
