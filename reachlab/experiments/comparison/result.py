"""The result of a comparison, with its display and exports."""

import json
import os
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Self

from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.errors import InputError
from reachlab.core.files import parse_path, replace_atomically
from reachlab.core.unicode_escape import escape_invisible
from reachlab.experiments.comparison.ci_gate import list_gate_failures
from reachlab.experiments.comparison.result_data import ComparisonData, copy_without_guard
from reachlab.experiments.reports.notes import list_notes


@defer_interrupts_in_methods
class Comparison(ComparisonData):
    """A verdict and its supporting data. It renders as text in a terminal and as HTML in a notebook.

    It displays per-case rows only for the working half of the cases. Reading `trials`, `changes`, `failures`
    or `suspect_labels`, exporting it, or `expose_cases()` exposes all its cases: they cannot confirm
    a variant written later.
    """

    _has_details = False

    def show_details(self) -> Self:
        """Return a copy that displays all the tables, and the rows of the working cases. It exposes none."""
        detailed = copy(self)
        detailed._has_details = True
        return detailed

    def expose_cases(self) -> Self:
        """Display the rows of all the cases, which then cannot confirm a variant that is written later."""
        self._record_exposure()
        self._has_details = True
        return self

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and tables, without the trials, for JSON. It exposes the cases."""
        tables = {
            "summary": self.summary,
            "changes": self.changes,
            "tools": self.tools,
            "orders": self.orders,
        }
        confusion = [
            {
                "model": model,
                "variant": variant,
                "expected": expected,
                "picked": selected,
                "trials": int(trial_count),
            }
            for model, variant in self._arms
            for expected, row in self.confusion(variant, model).iterrows()
            for selected, trial_count in row[row > 0].items()
        ]
        records = {name: json.loads(frame.to_json(orient="records")) for name, frame in tables.items()}
        return {
            "id": self.id,
            "verdict": self.verdict,
            "notes": list_notes(self),
            **records,
            "confusion": confusion,
        }

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the result to `path` as one self-contained HTML file. It exposes the cases."""
        from reachlab.experiments.reports.report import render_report_page

        self._export_report(path, render_report_page)

    def to_markdown(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        fail_on_regression: bool = True,
        fail_under: float | None = None,
    ) -> str:
        """Return the result as Markdown, for a pull request comment or a job summary. It exposes the cases.

        Args:
            path: Also write it to this file.
            fail_on_regression: Report whether the variants pass the CI gate's regression rules.
            fail_under: Report whether accuracy is at least this fraction.
        """
        from reachlab.experiments.reports.markdown import format_markdown_report

        gate_failures = self._run_gate(fail_on_regression, fail_under)
        format_report = partial(format_markdown_report, gate_failures=gate_failures)
        if path is not None:
            return self._export_report(path, format_report)
        self._record_exposure()
        return format_report(self)

    def to_junit(
        self,
        path: str | os.PathLike[str],
        *,
        fail_on_regression: bool = True,
        fail_under: float | None = None,
    ) -> None:
        """Write the result as JUnit XML, which has failures only if the CI gate fails. It exposes the cases.

        Args:
            path: The file to write.
            fail_on_regression: Apply the CI gate's regression rules to the variants.
            fail_under: Also fail if accuracy is below this fraction.
        """
        from reachlab.experiments.reports.junit import format_junit_report

        gate_failures = self._run_gate(fail_on_regression, fail_under)
        self._export_report(path, partial(format_junit_report, gate_failures=gate_failures))

    def assert_no_regression(self, *, fail_under: float | None = None) -> None:
        """Raise `AssertionError` if the CI gate fails. It exposes no case.

        Args:
            fail_under: Also fail if accuracy is below this fraction.
        """
        __tracebackhide__ = True  # pytest then points at the caller's line.
        gate_failures = self._run_gate(True, fail_under)
        if gate_failures is None:
            raise AssertionError(
                "There is no variant to check for a regression. Compare a variant, or pass fail_under."
            )
        if gate_failures:
            raise AssertionError(escape_invisible("\n".join([*gate_failures, self.verdict])))

    def __repr__(self) -> str:
        from reachlab.experiments.reports.report import format_text_report

        return format_text_report(*self._prepare_display(), has_details=self._has_details)

    def _repr_html_(self) -> str:
        from reachlab.experiments.reports.report import render_html_report

        return render_html_report(*self._prepare_display(), has_details=self._has_details)

    def _prepare_display(self) -> tuple[ComparisonData, set[int]]:
        """Return a copy that can be read without exposure, and the case indexes that a report must omit."""
        hidden_indexes = self.exposure_guard.find_hidden_cases() if self.exposure_guard else set()
        return copy_without_guard(self), hidden_indexes

    def _run_gate(self, fail_on_regression: bool, fail_under: float | None) -> list[str] | None:
        """Return the CI gate's failures, or `None` if none of its rules applies."""
        if fail_under is not None and not (isinstance(fail_under, int | float) and 0 <= fail_under <= 1):
            raise InputError(f"fail_under must be a fraction from 0 to 1, such as 0.8, not {fail_under!r}.")
        fail_on_regression = fail_on_regression and len(self.plan.variants) > 1
        if not fail_on_regression and fail_under is None:
            return None
        return list(list_gate_failures(self, fail_on_regression=fail_on_regression, min_accuracy=fail_under))

    def _export_report(
        self, path: str | os.PathLike[str], format_report: Callable[[ComparisonData], str]
    ) -> str:
        """Write and return the report. A `path` that cannot be opened exposes no case."""
        with replace_atomically(parse_path(path)) as temporary_path:
            self._record_exposure()
            report = format_report(self)
            temporary_path.write_text(report, encoding="utf-8")
        return report
