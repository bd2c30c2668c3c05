"""Build studies from the arguments of `Lab`'s optimization methods, and run them."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from reachlab.core.background_loop import run_blocking
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.files import parse_path
from reachlab.core.variant import BASE, Variant
from reachlab.experiments.comparison.exposure import ExposureGuard
from reachlab.experiments.comparison.history import ComparisonHistory
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.scorers import resolve_scorer
from reachlab.experiments.optimization.ablation import Ablation, run_ablation
from reachlab.experiments.optimization.case_generation import (
    GeneratedCases,
    generate_cases,
    resolve_output_path,
)
from reachlab.experiments.optimization.improvement import Improvement
from reachlab.experiments.optimization.rewrite_search import MAX_GROWTH, improve_descriptions
from reachlab.experiments.optimization.study import ComparisonSetup, Study
from reachlab.experiments.optimization.text_generator import TextGenerator
from reachlab.experiments.optimization.workbench import Workbench
from reachlab.experiments.statistics.holdout_split import exclude_holdout_cases
from reachlab.experiments.variant_catalog import VariantCatalog
from reachlab.gateway.redaction.prompts import PromptRedactor
from reachlab.models.model import Model, ModelCache
from reachlab.sources.cases.reader import read_cases
from reachlab.store.database import Database
from reachlab.store.holdout import HoldoutStore
from reachlab.store.trials import TrialStore

_ModelSpec = Model | str | None
_Options = Mapping[str, Any]


class OptimizationService:
    """Implements the optimization methods, which share one holdout split of the cases."""

    def __init__(self, db: Database, variants: VariantCatalog, models: ModelCache) -> None:
        self._db, self._variants, self._models = db, variants, models
        self._registry, self._secrets = variants.registry, variants.secrets
        self._trial_store, self._holdout_store = TrialStore(db), HoldoutStore(db)
        self._history = ComparisonHistory(db, variants.secrets)

    def create_study(
        self, cases: Any, model: _ModelSpec, options: _Options, variants: Sequence[Variant] = ()
    ) -> Study:
        """Split `cases`. A case may expect a tool that one of `variants` adds."""
        setup = self._create_setup(cases, model, options)
        return Study(setup, setup.cases, self._holdout_store, variants)

    def create_workbench(
        self, cases: Any, model: _ModelSpec, variant: str | Variant, options: _Options
    ) -> Workbench:
        """Create a workbench whose draft starts from `variant`."""
        resolved_variant = self._variants.resolve_variant(variant)
        study = self.create_study(cases, model, options, [resolved_variant])
        initial_variant = study.setup.redactor.redact_input(resolved_variant)
        return Workbench(
            study,
            initial_variant,
            self._variants,
            lambda new_cases, draft: self.create_study(new_cases, study.setup.model, options, [draft]),
        )

    def explore_variants(
        self, cases: Any, variants: Sequence[str | Variant], model: _ModelSpec, options: _Options
    ) -> Comparison:
        """Compare `variants` with `base` on the working cases."""
        resolved_variants = [self._variants.resolve_variant(variant) for variant in variants]
        study = self.create_study(cases, model, options, resolved_variants)
        comparison = run_blocking(study.explore_variants(*resolved_variants))
        self._history.save_comparison(comparison, "explore")
        return comparison

    def confirm_variant(
        self, cases: Any, variant: str | Variant, model: _ModelSpec, options: _Options
    ) -> Comparison:
        """Compare `variant` with `base` on the holdout cases."""
        resolved_variant = self._variants.resolve_variant(variant)
        study = self.create_study(cases, model, options, [resolved_variant])
        return run_blocking(study.confirm_variant(resolved_variant))

    def improve_variant(
        self,
        cases: Any,
        model: _ModelSpec,
        writer: _ModelSpec | Literal[False],
        variant: str | Variant,
        max_growth: int | None,
        options: _Options,
    ) -> Improvement:
        """Search for rewrites of `variant`'s descriptions, and confirm the best."""
        initial_variant = self._variants.resolve_variant(variant)
        study = self.create_study(cases, model, options, [initial_variant])
        return run_blocking(
            improve_descriptions(
                study,
                study.setup.redactor.redact_input(initial_variant),
                None if writer is False else self._create_text_generator(writer or model),
                MAX_GROWTH if max_growth is None else max_growth,
                self._variants.merge_variant,
            )
        )

    def ablate_description(
        self, tool: str, cases: Any, model: _ModelSpec, variant: str | Variant, options: _Options
    ) -> Ablation:
        """Remove each sentence of `tool`'s description in turn, on the cases that are not held out."""
        setup = self._create_setup(cases, model, options)
        usable_cases = exclude_holdout_cases(setup.cases, self._holdout_store)
        redacted_variant = setup.redactor.redact_input(self._variants.resolve_variant(variant))
        ablation = run_blocking(run_ablation(setup, tool, redacted_variant, usable_cases))
        ablation.comparison.exposure_guard = ExposureGuard(self._db, ablation.comparison.plan, setup.tools)
        return ablation

    def generate_cases(
        self, path: str | PathLike[str] | None, model: _ModelSpec, per_tool: int, progress: bool
    ) -> GeneratedCases:
        """Generate test cases for the registered tools, and write them to `path`."""
        output_path = resolve_output_path(None if path is None else parse_path(path))
        offered_tools = BASE.apply_to_tools(self._registry.get_active_tools().values())
        tools = PromptRedactor(self._secrets).redact_input(offered_tools)
        text_generator = self._create_text_generator(model)
        return run_blocking(
            generate_cases(tools, text_generator, output_path, per_tool, show_progress=progress)
        )

    def _create_text_generator(self, model: _ModelSpec) -> TextGenerator:
        return TextGenerator(self._models.resolve_model(model), self._trial_store)

    def _create_setup(self, cases: Any, model: _ModelSpec, options: _Options) -> ComparisonSetup:
        comparison_options = ComparisonOptions.parse_fields(options, "options")
        resolve_scorer(comparison_options)  # Report an invalid scorer before the writer is called.
        redactor = PromptRedactor(self._secrets)
        tools, redacted_cases = redactor.redact_input((self._registry.get_active_tools(), read_cases(cases)))
        return ComparisonSetup(
            tools,
            self._models.resolve_model(model),
            comparison_options,
            self._trial_store,
            redactor,
            self._history,
            cases=redacted_cases,
        )
