"""Count the looks at a variant across comparisons, so that all of them share one error rate."""

import json
from collections.abc import Mapping
from dataclasses import replace

from reachlab.core.digest import compute_digest
from reachlab.core.tool import join_instructions
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.scoring import list_scorer_outcomes
from reachlab.experiments.statistics.intervals import compute_look_share, compute_minimum_units
from reachlab.experiments.statistics.verdict import (
    MAX_MISSING_SHARE,
    Arm,
    Pairing,
    TrialResults,
    VariantScore,
    are_decided,
    score_variants,
)
from reachlab.store.looks import MISSING_SCORE, Look, LookStore

_RESULT_CHARACTERS = {True: "1", False: "0", None: MISSING_SCORE}
# One interval covers every margin. Another scorer is another look if it changes a result.
_IGNORED_OPTIONS = {"refresh", "progress", "max_trials", "max_tokens", "max_cost", "margin", "scorer"}


class LookCounter:
    """Scores the arms of one comparison, each at the significance level of its look."""

    def __init__(self, store: LookStore, plan: Plan, model_identities: Mapping[str, str]) -> None:
        self._store, self._plan, self._identities = store, plan, model_identities
        self._variant_keys = {
            variant.name: self._compute_variant_key(index) for index, variant in enumerate(plan.variants)
        }
        rows = [
            (fingerprint, unit, case.expected, case.ordered, case.forbidden)
            for fingerprint, unit, case in zip(plan.fingerprints, plan.units, plan.cases, strict=True)
        ]
        # Sorted, so that the order of the cases in the file does not matter.
        sorted_indexes = sorted(range(len(rows)), key=rows.__getitem__)
        self._trial_keys = [
            (case_index, repeat) for case_index in sorted_indexes for repeat in range(plan.options.repeats)
        ]
        options = plan.options.model_dump(exclude=_IGNORED_OPTIONS)
        outcomes = [miss for miss in plan.miss_outcomes if miss not in list_scorer_outcomes(plan.options)]
        self._options_key = compute_digest([sorted(rows), options, outcomes])

    def score_arms(
        self,
        results: Mapping[str, Mapping[str, TrialResults]],
        pairings: Mapping[Arm, Pairing],
        alpha: float,
        *,
        is_budget_stop: bool,
        is_interim: bool,
    ) -> list[VariantScore]:
        """Call `score_variants`, and record each look that could have given a verdict.

        Nothing is recorded at an interim analysis after which the comparison continues.
        """
        plan, baseline = self._plan, self._plan.variants[0].name
        looks, adjusted_pairings = {}, {}
        with self._store.transaction():
            for arm, pairing in pairings.items():
                model, variant = arm
                hypothesis = [self._variant_keys[baseline], self._variant_keys[variant]]
                sides = [results[model][baseline], results[model][variant]]
                looks[arm] = Look(
                    compute_digest([hypothesis, self._identities[model]]),
                    plan.request_keys,
                    # An early stop is part of one sequential test, but a resumed budget is a new look.
                    compute_digest([self._options_key, len(sides[0]) if is_budget_stop else None]),
                    "".join(
                        MISSING_SCORE if key in pairing.mismatched else _RESULT_CHARACTERS[side.get(key)]
                        for side in sides
                        for key in self._trial_keys
                    ),
                )
                look_number, next_look_number = self._store.get_numbers(looks[arm])
                adjusted_pairings[arm] = replace(
                    pairing,
                    look_number=look_number,
                    alpha_share=compute_look_share(look_number),
                    next_alpha_share=compute_look_share(next_look_number),
                )
                run_units = {plan.units[case_index] for case_index, _ in sides[0]}
                if pairing.is_identical or len(run_units) < compute_minimum_units(plan.options.alpha):
                    adjusted_pairings[arm] = replace(
                        adjusted_pairings[arm], next_alpha_share=adjusted_pairings[arm].alpha_share
                    )
                    del looks[arm]
            scores = score_variants(results, plan.units, alpha, adjusted_pairings, plan.options.margin)
            if is_interim and not are_decided(scores):
                return scores
            for score in scores:
                look = looks.get((score.model, score.variant))
                if look and score.missing_share <= MAX_MISSING_SHARE:
                    self._store.save_look(look, score.look_number)
        return scores

    def _compute_variant_key(self, index: int) -> str:
        """Hash the definitions that a variant sends, so that its name and notation do not matter."""
        variant, tools = self._plan.variants[index], self._plan.get_registered_tools(index)
        definitions = [
            (name, tool.name, tool.model_description, tool.input_schema)
            for name, tool in sorted(tools.items())
        ]
        other_overrides = {
            name: variant.tools[name].model_dump() for name in sorted(variant.tools.keys() - tools.keys())
        }
        instructions = join_instructions(tools.values())
        parts = [variant.system, definitions, other_overrides, *filter(None, [instructions])]
        return compute_digest(json.dumps(parts, default=repr))
