"""Search for better tool descriptions, and confirm them on held-out cases."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Unpack

from reachlab.core.variant import Variant
from reachlab.lab.base import LabBase
from reachlab.lab.keywords import StudyKeywords

if TYPE_CHECKING:
    from reachlab.experiments.comparison.result import Comparison
    from reachlab.experiments.optimization.ablation import Ablation
    from reachlab.experiments.optimization.case_generation import GeneratedCases
    from reachlab.experiments.optimization.improvement import Improvement
    from reachlab.experiments.optimization.study import Study
    from reachlab.experiments.optimization.workbench import Workbench
    from reachlab.models.model import Model


class OptimizationMethods(LabBase):
    """Methods that optimize tool descriptions. They share one holdout split of the cases."""

    def study(self, cases: Any, model: Model | str | None = None, **options: Unpack[StudyKeywords]) -> Study:
        """Split the cases in two, and return a `Study` whose `working` lists those not held out.

        Args:
            cases: The test cases, as any source that `read_cases` accepts.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
        """
        return self._optimizations.create_study(cases, model, options)

    def workbench(
        self,
        cases: Any,
        model: Model | str | None = None,
        *,
        variant: str | Variant = "base",
        **options: Unpack[StudyKeywords],
    ) -> Workbench:
        """Create the editing state that `%reach workbench` displays, without its widget.

        Args:
            cases: The test cases, as any source that `read_cases` accepts.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
            variant: The variant that the draft starts from.
        """
        return self._optimizations.create_workbench(cases, model, variant, options)

    def explore(
        self,
        cases: Any,
        *variants: str | Variant,
        model: Model | str | None = None,
        **options: Unpack[StudyKeywords],
    ) -> Comparison:
        """Compare variants with `base` on the working half of the cases.

        It uses no held-out case, so it can be repeated without limit.

        Args:
            cases: The test cases, as any source that `read_cases` accepts.
            *variants: The variants to compare, as names or `Variant` objects.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
        """
        return self._optimizations.explore_variants(cases, variants, model, options)

    def confirm(
        self,
        cases: Any,
        variant: str | Variant,
        model: Model | str | None = None,
        **options: Unpack[StudyKeywords],
    ) -> Comparison:
        """Compare a variant with `base` on the held-out half of the cases.

        Each new confirmation on the same cases has a stricter significance threshold.

        Args:
            cases: The test cases, as any source that `read_cases` accepts.
            variant: The variant to confirm.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
        """
        return self._optimizations.confirm_variant(cases, variant, model, options)

    def improve(
        self,
        cases: Any,
        model: Model | str | None = None,
        *,
        writer: Model | str | Literal[False] | None = None,
        variant: str | Variant = "base",
        max_growth: int | None = None,
        **options: Unpack[StudyKeywords],
    ) -> Improvement:
        """Propose rewritten descriptions, and confirm the best proposal on held-out cases.

        No variant is stored until the result's `accept` method is called.

        Args:
            cases: The test cases, as any source that `read_cases` accepts.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
            writer: The model that drafts descriptions. Default: `model`. `False` uses only the rewrite
                strategies that need no model.
            variant: The variant to start from.
            max_growth: The maximum number of tokens that a description may gain. Default: 80.
        """
        return self._optimizations.improve_variant(cases, model, writer, variant, max_growth, options)

    def ablate(
        self,
        tool: str,
        cases: Any,
        model: Model | str | None = None,
        *,
        variant: str | Variant = "base",
        **options: Unpack[StudyKeywords],
    ) -> Ablation:
        """Measure how accuracy changes when each sentence of a tool's description is removed.

        Held-out cases are not used.

        Args:
            tool: The tool's name.
            cases: The test cases, as any source that `read_cases` accepts.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
            variant: The variant whose description is tested.
        """
        return self._optimizations.ablate_description(tool, cases, model, variant, options)

    def suggest_cases(
        self,
        path: str | PathLike[str] | None = None,
        model: Model | str | None = None,
        *,
        per_tool: int = 3,
        progress: bool = True,
    ) -> GeneratedCases:
        """Generate test cases with a model, and write them to a new file.

        Args:
            path: The output file, which must not exist. Default: `suggested_cases.csv`.
            model: A `Model` or a model name. Default: `REACHLAB_MODEL`, else `local`.
            per_tool: The number of direct requests per tool. A paraphrase and a near miss are added.
            progress: Show a progress bar.
        """
        return self._optimizations.generate_cases(path, model, per_tool, progress)
