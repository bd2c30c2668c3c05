"""The formatted tables that the text, HTML and Markdown reports share."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pandas as pd

from reachlab.display.text import format_count
from reachlab.experiments.comparison.result_data import ComparisonData
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.reports.failures import describe_selection
from reachlab.experiments.reports.frames import compute_mean_tokens
from reachlab.experiments.reports.variant_changes import list_changes
from reachlab.experiments.statistics.verdict import VariantScore
from reachlab.models.pricing import format_cost


class Section(NamedTuple):
    """A table of a report's details."""

    title: str
    table: pd.DataFrame
    attribute: str
    """The `Comparison` attribute that has all the rows."""


def build_scores_table(comparison: ComparisonData) -> pd.DataFrame:
    """Return each variant's accuracy, difference, tokens, cost and verdict as formatted text."""
    scores, summary = comparison.scores, comparison.summary
    table = summary[list_arm_columns(scores)].assign(
        accuracy=[
            "{:.1%} ({:.1%} to {:.1%})".format(*score.accuracy) if score.accuracy.value >= 0 else ""
            for score in scores
        ],
        difference=[
            "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * value for value in score.difference))
            if score.difference.value >= -1
            else ""
            for score in scores
        ],
        fixed=[f"{len(score.fixed):,}" * (score.verdict != "base") for score in scores],
        broken=[f"{len(score.broken):,}" * (score.verdict != "base") for score in scores],
        arguments=_format_column(summary["argument_accuracy"], "{:.1%}"),
        tokens=_format_column(compute_mean_tokens(summary), "{:,.0f}"),
        **{"cost per 1k": summary["cost_per_1k_requests"].map(format_cost) if has_costs(summary) else ""},
        verdict=list(map(_format_verdict_cell, scores)),
    )
    return table.loc[:, (table != "").any()]


def has_costs(summary: pd.DataFrame) -> bool:
    """Return whether any arm has a known cost above zero."""
    return bool((summary["cost_per_1k_requests"] > 0).any())


def build_confusions_table(comparison: ComparisonData) -> pd.DataFrame:
    """Count misses by expected and selected tools, the most frequent first.

    Each variant has a column, which sums its trials over the models.
    """
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for trial in comparison.scored_trials:
        if trial.is_correct is False:
            counts[format_selection(trial.expected), describe_selection(trial)][trial.variant] += 1
    variants = [variant.name for variant in comparison.plan.variants]
    rows = [
        (*confusion, *(counts[confusion][variant] for variant in variants))
        for confusion in sorted(counts, key=lambda confusion: (-counts[confusion].total(), confusion))
    ]
    return pd.DataFrame(rows, columns=["expected", "picked", *variants])


def list_case_sections(comparison: ComparisonData, hidden_indexes: Collection[int] = ()) -> list[Section]:
    """Return the non-empty tables whose rows are cases, without the cases in `hidden_indexes`."""
    arm_columns = list_arm_columns(comparison.scores)

    def select_rows(frame: pd.DataFrame, *columns: str) -> pd.DataFrame:
        return frame.loc[~frame["case"].isin(list(hidden_indexes)), list(columns)]

    changes = select_rows(comparison.changes, *arm_columns, "change", "query", "expected", "before", "after")
    failures = select_rows(comparison.failures, *arm_columns, "query", "expected", "reply", "reasoning")
    suspects = select_rows(comparison.suspect_labels, "query", "expected", "picked", "votes", "trials")
    sections = [
        Section("Cases broken and fixed", changes, ".changes"),
        Section("Failures", failures.dropna(axis="columns", how="all"), ".failures"),
        Section("Suspect labels", suspects, ".suspect_labels"),
    ]
    return [section for section in sections if not section.table.empty]


def list_total_sections(comparison: ComparisonData) -> list[Section]:
    """Return the non-empty tables of totals, which expose no case."""
    summary, arm_columns = comparison.summary, list_arm_columns(comparison.scores)
    extra_columns = ["search_miss"] * bool(comparison.plan.options.top_k) + ["provider_errors", "repaired"]
    misses = summary[[*arm_columns, *comparison.plan.miss_outcomes, *extra_columns]]
    usage = summary[arm_columns].assign(
        **{
            "input tokens per trial": _format_column(summary["input_tokens"], "{:,.0f}"),
            "output tokens": _format_column(summary["output_tokens"], "{:,.0f}"),
            "median latency": _format_column(summary["latency_ms"], "{:,.0f} ms").replace(
                "", "no new trials"
            ),
            "spent": summary["cost"].map(format_cost),
        }
    )
    scored = summary[summary["argument_trials"] > 0]
    arguments = scored[arm_columns].assign(
        accuracy=_format_column(scored["argument_accuracy"], "{:.1%}"), trials=scored["argument_trials"]
    )
    sections = [
        Section("Misses", misses.rename(columns=lambda column: column.replace("_", " ")), ".summary"),
        Section("Precision / recall", _build_precision_table(comparison.tools, arm_columns), ".tools"),
        Section("Arguments, where the tool was correct", arguments, ".summary"),
        Section("Accuracy by tool order", _build_orders_table(comparison, arm_columns), ".orders"),
        Section("Tokens, latency and cost", usage, ".summary"),
    ]
    return [section for section in sections if not section.table.empty]


def build_variant_changes_table(comparison: ComparisonData) -> pd.DataFrame:
    """Return each part of the model's input that a variant changes, before and after."""
    plan = comparison.plan
    tools = {
        name: tool
        for case_index in range(len(plan.cases))
        for name, tool in plan.get_case_tools(case_index).items()
    }
    rows = [(variant.name, *change) for variant in plan.variants for change in list_changes(variant, tools)]
    return pd.DataFrame(rows, columns=["variant", "tool", "part", "as registered", "in variant"])


def list_arm_columns(scores: Sequence[VariantScore]) -> list[str]:
    """Return the columns that identify an arm. `model` is omitted if there is only one."""
    return ["model", "variant"] if len({score.model for score in scores}) > 1 else ["variant"]


def _format_verdict_cell(score: VariantScore) -> str:
    if score.verdict == "base":
        return ""
    if score.is_non_inferior and score.verdict != "better":
        return "no worse" if score.verdict == "undecided" else "worse, within the margin"
    if score.required_case_count:
        return f"{score.verdict}, needs about {format_count(score.required_case_count, 'case')}"
    if score.additional_case_count:
        return f"{score.verdict}, about {format_count(score.additional_case_count, 'more case')}"
    return score.verdict


def _build_precision_table(tools: pd.DataFrame, arm_columns: list[str]) -> pd.DataFrame:
    """Return one row per tool, lowest recall first, and one column per variant."""
    if tools.empty:
        return tools
    precision, recall = (
        _format_column(tools[name], "{:.0%}").replace("", "-") for name in ("precision", "recall")
    )
    columns = tools["variant"] + (" on " + tools["model"] if "model" in arm_columns else "")
    wide = tools.assign(cell=precision + " / " + recall, arm=columns).pivot(
        index="tool", columns="arm", values="cell"
    )
    tools_by_recall = tools.groupby("tool")["recall"].min().sort_values(kind="stable").index
    return (
        wide.loc[tools_by_recall, list(columns.unique())]
        .rename_axis(columns=None)
        .reset_index(allow_duplicates=True)
    )


def _build_orders_table(comparison: ComparisonData, arm_columns: list[str]) -> pd.DataFrame:
    orders = comparison.orders
    if orders["order"].nunique() < 2:
        return pd.DataFrame()
    cells = _format_column(orders["accuracy"], "{:.0%}") + " of " + orders["cases"].astype(str)
    wide = (
        orders.assign(cell=cells)
        .pivot(index=arm_columns, columns="order", values="cell")
        .add_prefix("order ")
    )
    table = comparison.summary[arm_columns].join(wide, on=arm_columns)
    if comparison.plan.options.repeats > 1:
        table["selection flip rate"] = _format_column(comparison.summary["order_flips"], "{:.0%}")
    return table


def _format_column(values: pd.Series, template: str) -> pd.Series:
    return values.map(lambda value: "" if pd.isna(value) else template.format(value)).astype(str)
