"""Score one reply against its case: tool selection and, separately, arguments."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from reachlab.core.case import NO_CALL_LABEL, Case, split_label
from reachlab.core.comparison_options import ComparisonOptions
from reachlab.core.tool import Tool
from reachlab.experiments.comparison.argument_matching import matches_expected
from reachlab.experiments.comparison.bipartite_matching import find_maximum_matching, has_complete_matching

Outcome = Literal[
    "correct",
    "wrong_tool",
    "no_call",
    "needless_call",
    "invented_tool",
    "malformed",
    "missing_call",
    "wrong_order",
    "forbidden_call",
    "unfinished",
    "wrong_arguments",
    "scorer_rejected",
    "search_miss",
    "provider_error",
]
NON_TOOL_LABELS = {"invented_tool": "(invented)", "malformed": "(malformed)", "search_miss": "(not found)"}

Call = tuple[str, dict[str, Any] | None]


class CallScore(NamedTuple):
    """The score of a trial's calls."""

    outcome: Outcome
    expected: tuple[str, ...]
    """The result of `resolve_labels`."""
    has_correct_arguments: bool | None = None


@lru_cache(maxsize=4096)
def format_selection(tools: tuple[str, ...]) -> str:
    """Format tool names as in a case file's `expected` column."""
    return ";".join(sorted(label for name in tools for label in get_tool_labels([name]))) or NO_CALL_LABEL


@lru_cache(maxsize=4096)
def deduplicate_selection(selected: tuple[str, ...], expected: tuple[str, ...]) -> tuple[str, ...]:
    """Drop repeated calls: a tool counts once, or up to as often as it is expected.

    >>> deduplicate_selection(("air", "air", "rate", "rate"), ("air", "air", "rate"))
    ('air', 'air', 'rate')
    """
    return tuple((Counter(selected) & (Counter(expected) | Counter(set(selected)))).elements())


def get_tool_labels(tools: Sequence[str]) -> set[str]:
    """Return the tools' names, or `none` for no call. A tool named `none` is labelled `none()`."""
    return {f"{name}()" if name == NO_CALL_LABEL else name for name in tools} or {NO_CALL_LABEL}


def list_scorer_outcomes(options: ComparisonOptions) -> tuple[Outcome, ...]:
    """Return the misses that the scorer adds to those of tool selection."""
    if options.has_custom_scorer:
        return ("scorer_rejected",)
    return ("wrong_arguments",) if options.scorer == "arguments" else ()


def has_required_tools(case: Case, tool_names: Collection[str], options: ComparisonOptions) -> bool:
    """Return whether a reply that calls only `tool_names` can be correct."""
    labels = case.expected[:1] if options.scorer == "first_call" else case.expected
    return case.allows_no_call or all(
        any(name in tool_names for name in split_label(label, tool_names)) for label in labels
    )


def classify_selection(
    expected: tuple[str, ...], selected: tuple[str, ...], *, has_invented_tool: bool, is_malformed: bool
) -> Outcome:
    """Return the outcome: `correct` if every expected call and no other tool was selected, in any order."""
    if is_malformed:
        return "malformed"
    if has_invented_tool:
        return "invented_tool"
    if sorted(deduplicate_selection(selected, expected)) == sorted(expected):
        return "correct"
    if not selected:
        return "no_call"
    return "wrong_tool" if expected else "needless_call"


def score_arguments(case: Case, calls: Sequence[Call], tools: Mapping[str, Tool]) -> bool | None:
    """Return whether each expected call matches a distinct one of `calls`; `None` if none has arguments."""
    if all(expected is None for expected in case.arguments):
        return None
    candidates = [
        [
            index
            for index, (name, actual) in enumerate(calls)
            if name in split_label(label, tools)
            and (not expected or matches_expected(expected, actual, tools[name].input_schema))
        ]
        for label, expected in zip(case.expected, case.arguments, strict=True)
    ]
    return has_complete_matching(candidates)


def resolve_labels(case: Case, calls: Sequence[Call], tools: Mapping[str, Tool]) -> tuple[str, ...]:
    """Return `case.expected`, with each set of alternatives replaced by the one that was called, if any.

    >>> resolve_labels(Case(query="Hi", expected=("a|b", "a|c", "d|e")), [("a", {}), ("b", {})], {})
    ('b', 'a', 'd|e')
    """
    if not any("|" in label for label in case.expected):
        return case.expected
    if not calls and case.allows_no_call:
        return ()
    # Distinct tools come first, so that a repeated call does not displace another tool.
    call_counts = Counter(name for name, _ in calls)
    names = [*call_counts, *(call_counts - Counter(call_counts.keys())).elements()]
    alternatives = [split_label(label, tools) for label in case.expected]
    rows = find_maximum_matching(
        [[index for index, accepted in enumerate(alternatives) if name in accepted] for name in names]
    )
    return tuple(names[rows[index]] if index in rows else label for index, label in enumerate(case.expected))


def score_single_reply(
    case: Case, kind: str, calls: Sequence[Call], tools: Mapping[str, Tool], *, has_invented_tool: bool
) -> CallScore:
    """Score the tool selection of one reply and, if that is correct, its arguments."""
    expected, selected = resolve_labels(case, calls, tools), tuple(name for name, _ in calls)
    outcome = classify_selection(
        expected, selected, has_invented_tool=has_invented_tool, is_malformed=kind == "malformed"
    )
    if outcome != "correct" or not calls:
        return CallScore(outcome, expected)
    return CallScore(outcome, expected, score_arguments(case, calls, tools) and len(calls) == len(expected))


def score_whole_run(case: Case, kind: str, calls: Sequence[Call], tools: Mapping[str, Tool]) -> CallScore:
    """Score a multi-step run. Additional calls, and invalid calls that the model corrects, are allowed."""
    valid_calls = [(name, arguments) for name, arguments in calls if arguments is not None]
    expected = resolve_labels(case, valid_calls, tools) if valid_calls or not calls else case.expected
    called_names = iter(name for name, _ in valid_calls)
    if any(name in case.forbidden for name, _ in calls):
        return CallScore("forbidden_call", expected)
    if calls and not expected:
        return CallScore("needless_call", expected)
    if Counter(expected) - Counter(name for name, _ in valid_calls):
        return CallScore("missing_call", expected)
    if (
        case.ordered
        and calls
        and not all(
            any(name in split_label(label, tools) for name in called_names) for label in case.expected
        )
    ):
        return CallScore("wrong_order", expected)
    if kind != "answer":
        return CallScore("unfinished", expected)
    return CallScore("correct", expected, score_arguments(case, valid_calls, tools) if calls else None)
