"""Run every detector, and merge each secondary finding into its root cause."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from reachlab.analysis.call_metrics import read_call_metrics
from reachlab.analysis.columns import group_by_category, group_by_tool
from reachlab.analysis.diagnosis import caller_errors, downstream, regressions
from reachlab.analysis.diagnosis.anomaly_windows import MIN_FLAGGED_CALLS
from reachlab.analysis.diagnosis.finding import Finding
from reachlab.analysis.frames import TEXT_DTYPE, TIME_DTYPE, build_frame
from reachlab.analysis.report import Report, format_local_times
from reachlab.core.tool import Tool
from reachlab.display.text import format_count
from reachlab.store.database import Database
from reachlab.store.log_query import LogQuery

COLUMNS: dict[str, Any] = {
    **dict.fromkeys(["cause", "tool", "subject"], TEXT_DTYPE),
    **dict.fromkeys(["start", "end"], TIME_DTYPE),
    "calls": "int64",
    **dict.fromkeys(["evidence", "remedy"], TEXT_DTYPE),
}
_MAX_TERMINAL_ROWS, _MAX_PLOTTED_WINDOWS = 5, 8


def build_diagnosis_report(query: LogQuery, tools: Mapping[str, Tool]) -> Report:
    """Return one row per finding, in descending order of affected calls."""
    log = read_call_metrics(query)
    vendors = {name: tool.settings.vendor for name, tool in tools.items()}
    findings = list(caller_errors.find_exhausted_limits(query.db, log, vendors))
    for _, tool_calls in group_by_tool(log):
        if len(tool_calls) >= MIN_FLAGGED_CALLS:
            findings += _diagnose_tool(query.db, tool_calls)
    findings.sort(key=lambda finding: -len(finding.calls))
    frame = build_frame([_build_row(finding) for finding in findings], COLUMNS)

    def create_plot() -> Any:
        from reachlab.analysis.plots import plot_timeline

        plotted_findings = findings[:_MAX_PLOTTED_WINDOWS]
        tool_names = {tool for finding in plotted_findings for tool in finding.calls["tool"].unique()}
        plotted_calls = log[log["tool"].isin(tool_names)] if tool_names else log
        windows = [
            (finding.start, finding.end, f"{finding.cause}: {_format_tool_names(finding)}")
            for finding in plotted_findings
        ]
        return plot_timeline(
            plotted_calls.assign(total=plotted_calls["queue"] + plotted_calls["execution"]), sorted(windows)
        )

    headline = f"No anomalies found in {format_count(len(log), 'call')}."
    if findings:
        titles = list(
            dict.fromkeys(f"{finding.cause} ({_format_tool_names(finding)})" for finding in findings)
        )
        headline = (
            f"{format_count(len(findings), 'finding')} in {format_count(len(log), 'call')}: "
            f"{', '.join(titles[:3])}"
        )
        headline += " and more." if titles[3:] else "."
    return Report(frame, headline, _format_rows, create_plot, max_rows=_MAX_TERMINAL_ROWS)


def _diagnose_tool(db: Database, calls: pd.DataFrame) -> list[Finding]:
    """Run detectors for causes before those for effects, and merge each effect into its cause's evidence."""
    root_causes: list[Finding] = []
    remaining_calls, regressed_groups = calls, []
    for find_regressions in (regressions.find_variant_regressions, regressions.find_version_regressions):
        for finding, group in list(find_regressions(db, remaining_calls)):
            root_causes.append(finding)
            regressed_groups.append(group)
            remaining_calls = remaining_calls.drop(group.index)
    argument_findings: list[Finding] = []
    # A regression already explains its calls' chronic symptoms, so only changes within them are reported.
    for group, include_chronic in [(remaining_calls, True), *((group, False) for group in regressed_groups)]:
        root_causes += _merge_effects(_find_downstream_problems(db, group, include_chronic))
        argument_findings += caller_errors.find_confusing_arguments(db, group, include_chronic)
    blocking_findings = [
        finding
        for finding in root_causes
        if finding.cause != "variant regression" and _holds_pool_slots(finding, calls)
    ]
    return [
        *root_causes,
        *argument_findings,
        *_merge_effects(downstream.find_pool_exhaustion(calls), blocking_findings),
    ]


def _find_downstream_problems(db: Database, calls: pd.DataFrame, include_chronic: bool) -> Iterator[Finding]:
    slowdowns = (
        finding
        for version_calls in group_by_category(calls, "hash").values()
        for finding in downstream.find_slowdowns(version_calls, include_chronic)
    )
    yield from sorted(slowdowns, key=lambda finding: -len(finding.calls))
    yield from downstream.find_retry_storms(db, calls, include_chronic)
    yield from downstream.find_outages(db, calls, include_chronic)


def _holds_pool_slots(finding: Finding, calls: pd.DataFrame) -> bool:
    """Return whether the finding's calls hold a pool slot longer than other calls. Fast failures do not."""
    other_median_ms = calls.drop(finding.calls.index).query("attempts > 0")["execution"].median()
    median_ms = finding.calls.query("attempts > 0")["execution"].median()
    return finding.cause in ("slow downstream", "retry storm") or bool(median_ms > 1.5 * other_median_ms)


def _merge_effects(findings: Iterator[Finding], root_causes: list[Finding] | None = None) -> list[Finding]:
    merged: list[Finding] = []
    for finding in findings:
        candidates = (
            *(root_causes or ()),
            *(
                previous
                for previous in merged
                if previous.cause != finding.cause or _is_cross_version_slowdown(previous, finding)
            ),
        )
        if (root := next((root for root in candidates if root.explains_finding(finding)), None)) is None:
            merged.append(finding)
        elif root.cause == finding.cause:
            root.calls = pd.concat([root.calls, finding.calls])
        elif (root.cause, finding.cause) != ("retry storm", "failing downstream"):
            root.effects.append(finding.evidence)
    return merged


def _is_cross_version_slowdown(finding: Finding, other: Finding) -> bool:
    """Return whether `finding` is a slowdown of another version, which may duplicate `other`."""
    return finding.cause == "slow downstream" and finding.calls["hash"].iloc[0] != other.calls["hash"].iloc[0]


def _format_tool_names(finding: Finding) -> str:
    return ", ".join(sorted(finding.calls["tool"].unique()))


def _build_row(finding: Finding) -> list[Any]:
    evidence = " ".join([finding.evidence, *(f"As a result: {effect}" for effect in finding.effects[:2])])
    return [
        finding.cause,
        _format_tool_names(finding),
        finding.subject,
        finding.start,
        finding.end,
        len(finding.calls),
        evidence,
        finding.remedy,
    ]


def _format_rows(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[["cause", "tool"]].assign(
        start=format_local_times(rows["start"]),
        end=format_local_times(rows["end"]),
        evidence=rows["evidence"] + " " + rows["remedy"],
    )
