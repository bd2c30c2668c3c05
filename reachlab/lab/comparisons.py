"""Compare variants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

from reachlab.core.background_loop import run_blocking
from reachlab.core.case import Case
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.variant import Variant
from reachlab.lab.base import LabBase
from reachlab.lab.keywords import CompareKeywords, EstimateKeywords

if TYPE_CHECKING:
    from reachlab.analysis.report import Report
    from reachlab.experiments.comparison.budget import Estimate
    from reachlab.experiments.comparison.result import Comparison
    from reachlab.experiments.comparison.service import Models
    from reachlab.experiments.variant_catalog import Variants
    from reachlab.models.model import Model

_DEFAULTS = {name: field.default for name, field in ComparisonOptions.model_fields.items()}


class ComparisonMethods(LabBase):
    """Methods that compare variants. Trials are cached in the lab, so none is requested twice."""

    def compare(
        self,
        cases: Any,
        variants: Variants = None,
        model: Models = None,
        orders: int = _DEFAULTS["orders"],
        repeats: int = _DEFAULTS["repeats"],
        stop_early: bool = _DEFAULTS["stop_early"],
        **options: Unpack[CompareKeywords],
    ) -> Comparison:
        """Measure which variant makes the model select the expected tools. No tool is executed.

        Args:
            cases: The test cases, as any source that `read_cases` accepts.
            variants: Variant names, `Variant` objects or `{name: overrides}`. The baseline, `base`, is always
                included. Default: every stored variant that applies to these tools.
            model: A `Model`, a model name, or a list of them. Default: `REACHLAB_MODEL`, else `local`.
        """
        return run_blocking(self.acompare(cases, variants, model, orders, repeats, stop_early, **options))

    async def acompare(
        self,
        cases: Any,
        variants: Variants = None,
        model: Models = None,
        orders: int = _DEFAULTS["orders"],
        repeats: int = _DEFAULTS["repeats"],
        stop_early: bool = _DEFAULTS["stop_early"],
        **options: Unpack[CompareKeywords],
    ) -> Comparison:
        """Async version of `compare`, with the same parameters."""
        return await self._comparisons.compare_variants(
            cases, variants, model, orders=orders, repeats=repeats, stop_early=stop_early, **options
        )

    def list_comparisons(self, last: int | None = None, *, by_variant: bool = False) -> Report:
        """List the saved comparisons as a data frame, newest first.

        Its `plot()` shows accuracy, tokens and cost over time.

        Args:
            last: List only this many comparisons.
            by_variant: Give one row per model and variant, instead of one per comparison.

        >>> lab.list_comparisons()
        No saved comparisons.
        """
        from reachlab.analysis.comparison_history import build_history_report

        return build_history_report(self._db, last, by_variant=by_variant)

    def get_comparison(self, comparison_id: int | str | None = None) -> Comparison:
        """Reopen a saved comparison as it was given. It needs no tools or model, and is no new look.

        Args:
            comparison_id: An `id` from `list_comparisons`. Default: the newest.
        """
        return self._comparisons.load_comparison(comparison_id)

    def estimate(
        self, cases: Any, variants: Variants = None, model: Models = None, **options: Unpack[EstimateKeywords]
    ) -> Estimate:
        """Estimate the trials, tokens and cost of `compare`, without sending a request.

        Args:
            cases: The test cases, as any source that `read_cases` accepts.
            variants: The variants to compare, as for `compare`.
            model: One or more models, as for `compare`.
        """
        return self._comparisons.estimate_comparison(cases, variants, model, **options)

    def request(
        self,
        case: Case | Mapping[str, Any] | str,
        variant: str | Variant = "base",
        model: Model | str | None = None,
        order: int = 0,
    ) -> dict[str, Any]:
        """Return the exact request body that the model would receive for a case. Nothing is sent.

        Args:
            case: A `Case`, a mapping of its fields, or the text of a query.
            variant: The variant to apply to the tools.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
            order: The index of the tool order. 0 is the order of registration.
        """
        return self._comparisons.build_request_body(case, variant, model, order)
