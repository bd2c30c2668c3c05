"""Plan a comparison whose trials are multi-step runs, scored by their tool calls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from reachlab.core.case import Case
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.digest import compute_digest
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.experiments.comparison.dispatch import TrialJob
from reachlab.experiments.comparison.mock_results import MockResults, MultiStepJob, parse_mock_results
from reachlab.experiments.comparison.plan import Plan, TrialSpec


class MultiStepPlan(Plan):
    """A plan of multi-step trials. A case's `canned` results take precedence over `results`."""

    miss_outcomes = ("missing_call", "wrong_order", "forbidden_call", "needless_call", "unfinished")

    def __init__(
        self,
        tools: Mapping[str, Tool],
        variants: Sequence[Variant],
        cases: Sequence[Case],
        options: ComparisonOptions,
        results: MockResults,
    ) -> None:
        super().__init__(tools, variants, cases, options)
        # Hashed as text, since a result may contain an integer beyond 64 bits.
        self._results, self._results_hash = results, compute_digest(repr([results, options.max_steps]))
        self._case_results = [parse_mock_results(case.canned or {}, case.place) for case in cases]
        for index, (case, case_results) in enumerate(zip(cases, self._case_results, strict=True)):
            for name in (*case.forbidden, *case_results):
                if name not in self.get_case_tools(index):
                    raise InputError(
                        f"{case.place}: {format_unknown_name('tool', name, self.get_case_tools(index))}"
                    )
            if missing_names := [
                name
                for name in case.list_expected_tools(self.get_case_tools(index))
                if name not in case_results and name not in results
            ]:
                raise InputError(
                    f"{case.place}: there is no result for {missing_names[0]!r}."
                    " Add one to the case's `canned` or to `results`;"
                    ' results="recorded" loads them from the call log.'
                )
            if case.conversation[-1]["role"] != "user":
                raise InputError(f"{case.place}: with whole_runs, the last message must have role='user'.")

    def build_job(self, spec: TrialSpec) -> TrialJob | None:
        if (first_job := super().build_job(spec)) is None:
            return None
        mock_results = {
            presented_name: self._list_mock_results(spec, name)
            for presented_name, name in self.get_presented_tools(spec).registered_names.items()
        }
        return MultiStepJob(replace(first_job.request, name_only=False), mock_results, self.options.max_steps)

    def get_key_salt(self, spec: TrialSpec) -> bytes:
        key_parts = [self._results_hash, repr(self._case_results[spec.case_index])]
        if label_map := self.variants[spec.variant_index].label_map:
            key_parts.append(repr(label_map))  # It selects mock results, and is not in the request.
        return super().get_key_salt(spec) + compute_digest(key_parts).encode()

    def _list_mock_results(self, spec: TrialSpec, name: str) -> list[tuple[dict[str, Any], Any]]:
        """Return the tool's own results before those of the tools that the variant maps to it."""
        sources = [name, *self.variants[spec.variant_index].get_source_labels(name)]
        return [
            (self.map_arguments(spec, source, name, arguments), result)
            for results in (self._case_results[spec.case_index], self._results)
            for source in sources
            for arguments, result in results.get(source, ())
        ]
