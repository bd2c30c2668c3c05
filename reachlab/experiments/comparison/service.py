"""Build a comparison's plan from the arguments of `lab.compare`, and run or estimate it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import orjson

from reachlab.core.background_loop import run_blocking, run_in_background
from reachlab.core.case import Case
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.errors import InputError
from reachlab.core.variant import BASE, Variant
from reachlab.experiments.comparison.budget import Estimate
from reachlab.experiments.comparison.cluster import create_dispatcher
from reachlab.experiments.comparison.exposure import ExposureGuard
from reachlab.experiments.comparison.history import ComparisonHistory
from reachlab.experiments.comparison.mock_results import parse_mock_results
from reachlab.experiments.comparison.multi_step import MultiStepPlan
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.result import Comparison
from reachlab.experiments.comparison.runner import estimate_cost, run_comparison
from reachlab.experiments.comparison.variant_resolution import deduplicate_variants
from reachlab.experiments.variant_catalog import VariantCatalog, Variants
from reachlab.gateway.redaction.prompts import PromptRedactor
from reachlab.models.model import Model, ModelCache
from reachlab.sources.cases.reader import read_cases
from reachlab.sources.formats.documents import load_document
from reachlab.sources.formats.files import fetch_file
from reachlab.store.database import Database
from reachlab.store.looks import LookStore
from reachlab.store.recorded_results import load_recorded_results
from reachlab.store.trials import TrialStore

Models = Sequence[Model | str] | Model | str | None


class ComparisonService:
    """Implements `lab.compare`, `lab.get_comparison`, `lab.estimate` and `lab.request`."""

    def __init__(self, db: Database, variants: VariantCatalog, models: ModelCache) -> None:
        self._db, self._variants, self._models = db, variants, models
        self._registry, self._secrets = variants.registry, variants.secrets
        self._trial_store = TrialStore(db)
        self._history = ComparisonHistory(db, self._secrets)

    async def compare_variants(
        self, cases: Any, variants: Variants, model: Models, *, cluster: Any = None, **options: Any
    ) -> Comparison:
        """Run the comparison on the background loop, and save it. Reading its rows is an exposure."""
        plan = self._build_plan(cases, variants, **options)
        tools = PromptRedactor(self._secrets).redact_input(self._registry.get_active_tools())
        comparison = await run_in_background(
            run_comparison(
                plan,
                self._resolve_models(model),
                self._trial_store,
                create_dispatcher(cluster),
                look_store=LookStore(self._db),
            )
        )
        comparison.exposure_guard = ExposureGuard(self._db, plan, tools)
        self._history.save_comparison(comparison, "compare")
        return comparison

    def load_comparison(self, comparison_id: int | str | None) -> Comparison:
        """Reopen a saved comparison, or the newest if `comparison_id` is `None`."""
        tools = PromptRedactor(self._secrets).redact_input(self._registry.get_active_tools())
        return self._history.load_comparison(comparison_id, tools)

    def estimate_comparison(self, cases: Any, variants: Variants, model: Models, **options: Any) -> Estimate:
        """Estimate the comparison's trials, tokens and cost."""
        plan = self._build_plan(cases, variants, **options)
        return run_blocking(estimate_cost(plan, self._resolve_models(model), self._trial_store))

    def build_request_body(
        self,
        case: Case | Mapping[str, Any] | str,
        variant: str | Variant,
        model: Model | str | None,
        order: int,
    ) -> dict[str, Any]:
        """Return the request body of one trial, with the tool order whose index is `order`."""
        if not isinstance(order, int) or order < 0:
            raise InputError(f"order must be a non-negative integer, not {order!r}.")
        case_record = case if isinstance(case, Case | Mapping) else {"query": case, "expected": []}
        inputs = (
            self._registry.get_active_tools(),
            [self._variants.resolve_variant(variant)],
            read_cases([case_record]),
        )
        plan = Plan(*PromptRedactor(self._secrets).redact_input(inputs), ComparisonOptions())
        job = plan.build_job(plan.list_specs([0])[0]._replace(order=order))
        assert job is not None
        body: dict[str, Any] = orjson.loads(
            self._models.resolve_model(model).build_body(job.request, as_sent=True)
        )
        return body

    def _build_plan(
        self,
        case_source: Any,
        variants: Variants,
        *,
        whole_runs: bool = False,
        results: Any = None,
        **options: Any,
    ) -> Plan:
        comparison_options = ComparisonOptions.parse_fields(options, "compare")
        cases, tools = read_cases(case_source), self._registry.get_active_tools()
        tool_names = {*tools, *(tool.name for case in cases for tool in case.tools or ())}
        selected_variants = deduplicate_variants(
            [BASE, *self._variants.resolve_variants(variants, tool_names)]
        )
        redactor = PromptRedactor(self._secrets)
        inputs = redactor.redact_input((tools, selected_variants, cases))
        if isinstance(results, str) and results == "recorded":
            results = load_recorded_results(self._db)
        elif isinstance(results, str | PathLike):
            results = load_document(fetch_file(results)).value
        if whole_runs or results is not None:
            mock_results = redactor.redact_input(
                parse_mock_results({} if results is None else results, "results"), "results"
            )
            plan: Plan = MultiStepPlan(*inputs, comparison_options, mock_results)
        else:
            plan = Plan(*inputs, comparison_options)
        plan.redaction_note = redactor.format_note()
        return plan

    def _resolve_models(self, model: Models) -> list[Model]:
        if isinstance(model, str) or not isinstance(model, Sequence):
            return [self._models.resolve_model(model)]
        return [self._models.resolve_model(spec) for spec in model] or [self._models.resolve_model(None)]
