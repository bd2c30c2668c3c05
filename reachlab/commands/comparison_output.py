"""Add the report files and the CI gate to a command that returns a `Comparison`."""

import os
from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.core.errors import InputError
from reachlab.core.files import prepare_output_path

_SYNTAX = {
    "html": "--html FILE",
    "markdown": "--markdown FILE",
    "junit": "--junit FILE",
    "fail_under": "--fail-under FRACTION",
}


def add_output_options(command: Command) -> Command:
    """Wrap `command`, so that it can export its comparison and fail on it."""

    def handle_command(
        context: CommandContext,
        details: bool = False,
        all_rows: bool = False,
        html: str | None = None,
        markdown: str | None = None,
        junit: str | None = None,
        job_summary: bool = False,
        fail_on_regression: bool = False,
        fail_under: float | None = None,
        **options: Any,
    ) -> object:
        """
        Args:
            details: Display every table, and the rows of the working cases.
            all_rows: Also display the held-out cases, which exposes them.
            html: Also write a self-contained report.
            markdown: Also write the report as Markdown, for a pull request comment.
            junit: Also write the gate's checks as JUnit XML.
            job_summary: Also append the Markdown report to the GitHub Actions job summary.
            fail_on_regression: Fail if a variant is worse than base, drops over 3 points, removes an
                expected tool, fails a must-pass case, or is not shown to be within --margin.
            fail_under: Fail if accuracy is below this.
        """
        from reachlab.experiments.comparison.ci_gate import list_gate_failures

        if fail_under is not None and not 0 <= fail_under <= 1:
            raise InputError(f"--fail-under must be a fraction from 0 to 1, such as 0.8, not {fail_under:g}.")
        summary_path = _get_summary_path() if job_summary else None
        for path in (html, markdown, junit, summary_path):
            if path is not None:
                prepare_output_path(path)
        comparison = command.execute(context, **options)
        if all_rows:
            comparison.expose_cases()
        if html:
            comparison.to_html(html)
        gate = {"fail_on_regression": fail_on_regression or fail_under is None, "fail_under": fail_under}
        if markdown:
            comparison.to_markdown(markdown, **gate)
        if junit:
            comparison.to_junit(junit, **gate)
        if summary_path:
            with open(summary_path, "a", encoding="utf-8") as file:
                file.write(f"\n{comparison.to_markdown(**gate)}\n")
        if fail_on_regression and len(comparison.plan.variants) < 2:
            context.failure_message = (
                "There is no variant to check for a regression. Pass --variant, --wording or --baseline."
            )
        else:
            gate_failures = list_gate_failures(
                comparison, fail_on_regression=fail_on_regression, min_accuracy=fail_under
            )
            context.failure_message = " ".join(gate_failures) or None
        return comparison.show_details() if details else comparison

    return command.wrap(handle_command, _SYNTAX)


def _get_summary_path() -> str:
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        raise InputError(
            "--job-summary requires the variable GITHUB_STEP_SUMMARY, which GitHub Actions sets."
            " Elsewhere, use --markdown FILE."
        )
    return path
