"""Run every lint check and format the findings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

from reachlab.core.boundary import defer_interrupts_in_methods
from reachlab.core.tool import Tool
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import format_count
from reachlab.lint.checks import (
    LANGUAGE_DEPENDENT_CHECKS,
    TOPICS,
    Finding,
    check_tool,
    check_tool_list,
    estimate_tool_tokens,
)
from reachlab.lint.description_patterns import get_topic_coverage, is_supported_language

if TYPE_CHECKING:
    import pandas as pd


@defer_interrupts_in_methods
class LintReport:
    """Lint results. Iteration yields findings, and indexing delegates to the data frame `findings`."""

    def __init__(self, tools: dict[str, Tool], strict: bool = False) -> None:
        findings = [
            Finding(name, *fields) for name, tool in tools.items() for fields in check_tool(tool, strict)
        ]
        tool_indexes = {name: index for index, name in enumerate(tools)}
        self._findings = sorted(
            [*findings, *check_tool_list(tools)], key=lambda finding: tool_indexes.get(finding.tool, -1)
        )
        self._strict = strict
        unsupported_names = {
            name: None for name, tool in tools.items() if not is_supported_language(tool.description)
        }
        self._tool_rows: list[dict[str, Any]] = [
            {
                "tool": name,
                "tokens": estimate_tool_tokens(tool),
                **(dict.fromkeys(TOPICS) if name in unsupported_names else get_topic_coverage(tool)),
            }
            for name, tool in tools.items()
        ]
        reason = "their descriptions are in neither English nor Chinese"
        self.left_out: list[dict[str, Any]] = (
            [{"checks": list(LANGUAGE_DEPENDENT_CHECKS), "tools": list(unsupported_names), "reason": reason}]
            if unsupported_names
            else []
        )
        """The skipped checks, the tools that they were skipped for, and the reason."""

    @cached_property
    def findings(self) -> pd.DataFrame:
        """One row per finding: `tool`, `check`, `message` and `fix`."""
        import pandas as pd

        return pd.DataFrame(self._findings, columns=list(Finding._fields))

    @cached_property
    def tools(self) -> pd.DataFrame:
        """One row per tool: its `tokens`, and whether it covers `takes`, `returns`, `when` and `limits`."""
        import pandas as pd

        frame = pd.DataFrame(self._tool_rows, columns=["tool", "tokens", *TOPICS])
        return frame.astype(dict.fromkeys(TOPICS, "boolean"))

    def to_dict(self) -> dict[str, Any]:
        """Return the report as JSON-compatible values."""
        findings = [finding._asdict() for finding in self._findings]
        return {
            "summary": self._format_summary(),
            "findings": findings,
            "tools": self._tool_rows,
            "left_out": self.left_out,
        }

    def __len__(self) -> int:
        return len(self._findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._findings)

    def __getitem__(self, key: Any) -> Any:
        return self.findings[key]

    def __repr__(self) -> str:
        token_counts = {row["tool"]: row["tokens"] for row in self._tool_rows}
        lines = [self._format_summary()]
        for name, tool_findings in groupby(self._findings, lambda finding: finding.tool):
            lines += ["", f"{name} ({format_count(token_counts[name], 'token')})" if name else "All tools"]
            lines += [f"  {finding.check:<11}{finding.message} {finding.fix}" for finding in tool_findings]
        return escape_invisible("\n".join([*lines, "", *self._format_notes()]).rstrip())

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html(
            "lint/report.html",
            summary=self._format_summary(),
            notes=self._format_notes(),
            findings=self.findings.map(escape_invisible),
            tools=self.tools.map(_format_cell),
        )

    def _format_summary(self) -> str:
        if not self._tool_rows:
            return "There are no tools to lint. Add some with the `load` command."
        tool_count_text = format_count(len(self._tool_rows), "tool")
        flagged_count = len({finding.tool for finding in self._findings} - {""})
        headline = (
            f"{format_count(len(self), 'finding')} in {flagged_count:,} of {tool_count_text}"
            if self
            else f"No findings in {tool_count_text}"
        )
        token_count = sum(row["tokens"] for row in self._tool_rows)
        return f"{headline}. The list adds about {format_count(token_count, 'token')} to a request."

    def _format_notes(self) -> list[str]:
        notes = [
            f"Skipped for {format_count(len(skipped['tools']), 'tool')}: "
            f"{', '.join(skipped['checks'])}; {skipped['reason']}."
            for skipped in self.left_out
        ]
        missing_counts = {
            topic: sum(row[check] is False for row in self._tool_rows) for check, (topic, _) in TOPICS.items()
        }
        if not self._strict and (
            topic_counts := [
                f"{topic} ({tool_count:,})" for topic, tool_count in missing_counts.items() if tool_count
            ]
        ):
            notes.append(
                f"Tools that omit each topic: {', '.join(topic_counts)}. "
                "Omitted topics are reported only for vague descriptions, unless strict is set."
            )
        return notes


def _format_cell(value: object) -> str:
    return {"True": "yes", "False": "no", "<NA>": ""}.get(str(value), escape_invisible(str(value)))
