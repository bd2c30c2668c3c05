"""Build data frames from a comparison's trials and scores."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, median

import pandas as pd

from reachlab.core.case import Case
from reachlab.core.comparison_options import ALPHA
from reachlab.display.confusion import build_confusion_matrix, get_label_sort_key
from reachlab.experiments.comparison.cost import TrialCosts, compute_trial_costs
from reachlab.experiments.comparison.scoring import (
    NON_TOOL_LABELS,
    Outcome,
    format_selection,
    get_tool_labels,
)
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.reports.failures import describe_selection
from reachlab.experiments.statistics.intervals import compute_accuracy_interval
from reachlab.experiments.statistics.verdict import VariantScore
from reachlab.store.trials import TrialReply

Arms = dict[tuple[str, str], list[Trial]]
"""Trials by model and variant."""

_TRIAL_COLUMNS = {
    "model": "str",
    "variant": "str",
    "case": "int64",
    "query": "str",
    "group": "str",
    "repeat": "int64",
    "order": "int64",
    "expected": "str",
    "picked": "str",
    "outcome": "str",
    "correct": "boolean",
    "arguments": "str",
    "arguments_correct": "boolean",
    "text": "str",
    "reasoning": "str",
    "repairs": "str",
    "error": "str",
    "cached": "bool",
    "input_tokens": "Int64",
    "output_tokens": "Int64",
    "latency_ms": "float64",
    "asked_at": "float64",
    "reported_model": "str",
    "cached_tokens": "Int64",
    "cache_write_tokens": "Int64",
    "reasoning_tokens": "Int64",
    "cost": "float64",
}
_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
_CHANGE_COLUMNS = ["model", "variant", "change", "case", "query", "expected", "before", "after"]


def build_trials_frame(trials: Sequence[Trial], cases: Sequence[Case]) -> pd.DataFrame:
    """Return one row per trial."""

    def build_row(trial: Trial) -> tuple[object, ...]:
        case, reply = cases[trial.case_index], trial.reply
        trial_fields = (
            trial.model,
            trial.variant,
            trial.case_index,
            case.query,
            case.group,
            trial.repeat,
            trial.order,
        )
        outcome_fields = (
            format_selection(trial.expected),
            format_selection(trial.selected_tools) if reply else None,
            trial.outcome,
            trial.is_correct,
        )
        if reply is None:
            return (*trial_fields, *outcome_fields, *[None] * 5, trial.error or None, False, *[None] * 9)
        call_arguments = [arguments for _, arguments in trial.calls if arguments is not None]
        return (
            *trial_fields,
            *outcome_fields,
            json.dumps(call_arguments, ensure_ascii=False) if call_arguments else None,
            trial.has_correct_arguments,
            reply.text or None,
            reply.reasoning or None,
            reply.repairs or None,
            None,
            trial.is_cached,
            reply.input_tokens,
            reply.output_tokens,
            None if trial.is_cached else reply.seconds * 1000,
            reply.asked_at,
            reply.model,
            *(reply.cached_tokens, reply.cache_write_tokens, reply.reasoning_tokens, reply.cost),
        )

    frame = pd.DataFrame(map(build_row, trials), columns=list(_TRIAL_COLUMNS)).astype(_TRIAL_COLUMNS)
    return frame.assign(asked_at=pd.to_datetime(frame["asked_at"], unit="s", utc=True))


def build_summary_frame(
    scores: Sequence[VariantScore], arms: Arms, miss_outcomes: Sequence[Outcome]
) -> pd.DataFrame:
    """Return one row per variant and model, the baseline first."""
    rows: list[dict[str, object]] = []
    for score in scores:
        trials = arms[score.model, score.variant]
        outcomes = Counter(trial.outcome for trial in trials)
        replies = [trial.reply for trial in trials if trial.reply]
        argument_scores = [
            trial.has_correct_arguments for trial in trials if trial.has_correct_arguments is not None
        ]
        latencies = [trial.reply.seconds for trial in trials if trial.reply and not trial.is_cached]
        rows.append(
            {
                "variant": score.variant,
                **dict(zip(("accuracy", "low", "high"), score.accuracy, strict=True)),
                **dict(
                    zip(("difference", "difference_low", "difference_high"), score.difference, strict=True)
                ),
                "verdict": score.verdict,
                "non_inferior": score.is_non_inferior,
                "cases_needed": score.required_case_count,
                "model": score.model,
                "cases": score.case_count,
                "fixed": len(score.fixed),
                "broken": len(score.broken),
                "more_cases": score.additional_case_count,
                "argument_accuracy": _compute_mean(argument_scores),
                "argument_trials": len(argument_scores),
                "order_flips": _compute_flip_rate(trials),
                **{miss: outcomes[miss] for miss in (*miss_outcomes, "search_miss")},
                "provider_errors": outcomes["provider_error"],
                "repaired": sum(bool(reply.repairs) for reply in replies),
                "trials": len(trials),
                "cached": sum(trial.is_cached for trial in trials),
                **{field: _compute_reported_mean(replies, field) for field in _TOKEN_FIELDS},
                "latency_ms": median(latencies) * 1000 if latencies else float("nan"),
                **compute_trial_costs(trials)._asdict(),
            }
        )
    margin_columns = {"non_inferior": "boolean", "cases_needed": "Int64"}
    cost_columns = dict.fromkeys(TrialCosts._fields, "float64")
    frame = pd.DataFrame(rows).astype({"more_cases": "Int64", **margin_columns, **cost_columns})
    return frame.drop(columns=list(margin_columns)) if scores[0].margin is None else frame


def compute_mean_tokens(summary: pd.DataFrame) -> pd.Series:
    """Return each arm's input and output tokens per trial."""
    return summary["input_tokens"] + summary["output_tokens"].fillna(0)


def build_tools_frame(arms: Arms) -> pd.DataFrame:
    """Return the precision and recall of each tool, and of making no call."""
    rows = []
    for (model, variant), trials in arms.items():
        expected_counts: Counter[str] = Counter()
        selected_counts: Counter[str] = Counter()
        correct_counts: Counter[str] = Counter()
        trial_counts = Counter(
            (trial.expected, trial.selected_tools, trial.outcome)
            for trial in trials
            if trial.is_correct is not None
        )
        for (expected_tools, selected_tools, outcome), trial_count in trial_counts.items():
            expected, selected = (
                get_tool_labels(expected_tools),
                set() if outcome in NON_TOOL_LABELS else get_tool_labels(selected_tools),
            )
            for counter, tools in (
                (expected_counts, expected),
                (selected_counts, selected),
                (correct_counts, expected & selected),
            ):
                for tool in tools:
                    counter[tool] += trial_count
        rows += [
            (
                model,
                variant,
                tool,
                _compute_ratio(correct_counts[tool], selected_counts[tool]),
                _compute_ratio(correct_counts[tool], expected_counts[tool]),
                expected_counts[tool],
                selected_counts[tool],
            )
            for tool in sorted(expected_counts | selected_counts, key=get_label_sort_key)
        ]
    return pd.DataFrame(
        rows, columns=["model", "variant", "tool", "precision", "recall", "expected", "picked"]
    )


def build_confusion_frame(trials: Sequence[Trial]) -> pd.DataFrame:
    """Count trials by expected tools (rows) and selected tools (columns)."""
    cells = Counter(
        (format_selection(trial.expected), trial.selection_label)
        for trial in trials
        if trial.is_correct is not None
    )
    return build_confusion_matrix(cells)


def build_changes_frame(scores: Sequence[VariantScore], arms: Arms, cases: Sequence[Case]) -> pd.DataFrame:
    """Return the cases that each variant broke or fixed, with the selections before and after."""
    selections = {arm: _group_selections_by_case(trials) for arm, trials in arms.items()}
    rows = [
        (
            *(
                score.model,
                score.variant,
                change,
                case_index,
                cases[case_index].query,
                format_selection(cases[case_index].expected),
            ),
            *(
                ", ".join(selections[score.model, side][case_index])
                for side in (score.baseline, score.variant)
            ),
        )
        for score in scores
        for change, changed_indexes in (("broken", score.broken), ("fixed", score.fixed))
        for case_index in changed_indexes
    ]
    return pd.DataFrame(rows, columns=_CHANGE_COLUMNS)


def build_orders_frame(arms: Arms) -> pd.DataFrame:
    """Return the accuracy under each tool order."""
    rows = []
    for (model, variant), trials in arms.items():
        results_by_order: defaultdict[int, defaultdict[int, list[bool]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for trial in trials:
            if trial.is_correct is not None:
                results_by_order[trial.order][trial.case_index].append(trial.is_correct)
        rows += [
            (
                model,
                variant,
                order,
                *compute_accuracy_interval(list(map(fmean, results_by_case.values())), ALPHA),
                len(results_by_case),
            )
            for order, results_by_case in sorted(results_by_order.items())
        ]
    return pd.DataFrame(rows, columns=["model", "variant", "order", "accuracy", "low", "high", "cases"])


def _group_selections_by_case(trials: Sequence[Trial]) -> dict[int, dict[str, None]]:
    """Return each case's distinct selections, in trial order."""
    selections: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for trial in trials:
        if trial.is_correct is not None:
            selections[trial.case_index][describe_selection(trial)] = None
    return selections


def _compute_flip_rate(trials: Sequence[Trial]) -> float:
    """Return the share of cases whose selection varied, among those with replies under several orders."""
    orders = defaultdict(set)
    for trial in trials:
        if trial.reply:
            orders[trial.case_index].add(trial.order)
    multi_order_trials = [trial for trial in trials if len(orders[trial.case_index]) > 1]
    return _compute_mean(
        [len(selections) > 1 for selections in _group_selections_by_case(multi_order_trials).values()]
    )


def _compute_reported_mean(replies: Sequence[TrialReply], field: str) -> float:
    return _compute_mean([value for reply in replies if (value := getattr(reply, field)) is not None])


def _compute_mean(values: Sequence[float]) -> float:
    return _compute_ratio(sum(values), len(values))


def _compute_ratio(numerator: float, denominator: int) -> float:
    return numerator / denominator if denominator else float("nan")
