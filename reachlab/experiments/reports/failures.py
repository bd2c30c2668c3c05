"""List a comparison's failing trials, each with the reply and the descriptions that the model read."""

import json
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from reachlab.core.case import split_label
from reachlab.core.tool import Tool
from reachlab.experiments.comparison.exposure import find_variant_index
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.scoring import NON_TOOL_LABELS, format_selection
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.statistics.sampling_units import compute_group_means

_COLUMNS = {
    "model": "str",
    "variant": "str",
    "case": "int64",
    "query": "str",
    "expected": "str",
    "picked": "str",
    "outcome": "str",
    "failure_rate": "float64",
    "reply": "str",
    "reasoning": "str",
    "expected_description": "str",
    "picked_description": "str",
    "expected_arguments": "str",
    "repeat": "int64",
    "location": "str",
}
_OUTCOMES_SHOWN_BY_SELECTION = {"correct", "wrong_tool", "no_call", "needless_call", *NON_TOOL_LABELS}


def build_failures_frame(plan: Plan, trials: Sequence[Trial]) -> pd.DataFrame:
    """Return one row per incorrect trial, grouped by case. The cases that fail most often come first."""
    failure_rates = compute_failure_rates(trials)
    failed_trials = sorted(
        (trial for trial in trials if trial.is_correct is False),
        key=lambda trial: (-failure_rates[trial.case_index], trial.case_index),
    )

    def build_row(trial: Trial) -> tuple[object, ...]:
        case = plan.cases[trial.case_index]
        tools = plan.get_variant_tools(find_variant_index(plan, trial), trial.case_index)
        return (
            *(trial.model, trial.variant, trial.case_index, case.query),
            format_selection(trial.expected),
            format_selection(trial.selected_tools) if trial.reply else None,
            trial.outcome,
            failure_rates[trial.case_index],
            format_reply(trial) or None,
            (trial.reply.reasoning or None) if trial.reply else None,
            _describe_tools((name for label in trial.expected for name in split_label(label, tools)), tools),
            _describe_tools(trial.selected_tools, tools),
            format_expected_arguments(plan, trial) or None,
            trial.repeat,
            case.place or None,
        )

    return pd.DataFrame(map(build_row, failed_trials), columns=list(_COLUMNS)).astype(_COLUMNS)


def compute_failure_rates(trials: Iterable[Trial]) -> dict[int, float]:
    """Return the incorrect share of each case's scored trials, over all models and variants."""
    return compute_group_means(
        (trial.case_index, not trial.is_correct) for trial in trials if trial.is_correct is not None
    )


def format_reply(trial: Trial) -> str:
    """Format the reply's text and then its calls, one per line."""
    calls = [
        f"{name}({'' if arguments is None else format_json(arguments)})" for name, arguments in trial.calls
    ]
    return "\n".join(filter(None, [trial.reply.text if trial.reply else "", *calls]))


def format_expected_arguments(plan: Plan, trial: Trial) -> str:
    """Format the arguments that each call expects under the trial's variant, or return "" if none does."""
    arguments = plan.get_case(find_variant_index(plan, trial), trial.case_index).arguments
    return format_json(arguments) if any(arguments) else ""


def describe_selection(trial: Trial) -> str:
    """Return the selected tools, with the outcome where they alone do not explain a miss."""
    if trial.outcome in _OUTCOMES_SHOWN_BY_SELECTION:
        return trial.selection_label
    return f"{trial.selection_label} ({trial.outcome.replace('_', ' ')})"


def format_json(value: object) -> str:
    """Format arguments as JSON. A case that was written in Python may contain dates and sets."""
    return json.dumps(value, ensure_ascii=False, default=str)


def _describe_tools(names: Iterable[str], tools: Mapping[str, Tool]) -> str | None:
    """Return one tool's description, or a `name: description` line for each of several tools."""
    unique_names = sorted(set(names))
    lines = [
        f"{name}: " * (len(unique_names) > 1) + tools[name].description
        for name in unique_names
        if name in tools
    ]
    return "\n".join(lines) if lines else None
