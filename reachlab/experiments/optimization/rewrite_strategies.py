"""Strategies that rewrite descriptions from the failures on the working cases."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from reachlab.core.case import Case
from reachlab.core.tool import Tool
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.optimization.text_generator import InvalidGenerationError, TextGenerator
from reachlab.search.terms import extract_keywords, split_identifier

_MAX_EXAMPLES = 3
_MAX_EXAMPLE_LENGTH = 160
_MAX_KEYWORDS = 6
_MAX_CONFUSED_KEYWORDS = 2


@dataclass(frozen=True)
class ToolEvidence:
    """One tool's failures, example queries and keywords in the working cases."""

    tool: Tool
    """The tool with the baseline's overrides applied."""
    has_misses: bool
    examples: dict[int, str]
    """Example queries by case index, failed cases first."""
    keywords: list[str]
    """Terms that are frequent in this tool's queries and rare in the others."""
    confused_tool: str | None
    """The tool that it is most often confused with, in either direction."""


def collect_evidence(
    tools: Mapping[str, Tool], cases: Sequence[Case], trials: Iterable[Trial]
) -> dict[str, ToolEvidence]:
    """Collect evidence for each tool that was missed, or was selected instead of another."""
    missed_indexes: set[int] = set()
    confusion_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for trial in trials:
        if trial.is_correct is False:
            missed_indexes.add(trial.case_index)
            expected = set(cases[trial.case_index].list_expected_tools(tools))
            for wrong_name in sorted(tools.keys() & set(trial.selected_tools) - expected):
                confusion_counts[wrong_name].update(sorted(tools.keys() & expected))
                for name in expected:
                    confusion_counts[name][wrong_name] += 1
    indexes_by_tool = defaultdict(list)
    for index, case in enumerate(cases):
        if len(set(case.expected)) == 1:
            for name in set(case.list_expected_tools(tools)):
                indexes_by_tool[name].append(index)
    terms_by_case = [dict.fromkeys(extract_keywords(case.query), 1) for case in cases]
    total_counts = Counter(term for case_terms in terms_by_case for term in case_terms)
    return {
        name: ToolEvidence(
            tool,
            not missed_indexes.isdisjoint(indexes_by_tool[name]),
            _select_examples(indexes_by_tool[name], missed_indexes, cases),
            _select_keywords(
                Counter(term for index in indexes_by_tool[name] for term in terms_by_case[index]),
                total_counts,
            ),
            max(confusion_counts[name], key=confusion_counts[name].__getitem__, default=None),
        )
        for name, tool in tools.items()
        if name in confusion_counts or not missed_indexes.isdisjoint(indexes_by_tool[name])
    }


def build_example_sentences(evidence: ToolEvidence) -> list[str]:
    """Return sentences that quote the tool's queries, longest first."""
    quoted = [json.dumps(" ".join(query.split()), ensure_ascii=False) for query in evidence.examples.values()]
    return [f"Example requests: {' '.join(quoted[:size])}" for size in range(len(quoted), 0, -1)]


def build_contrast_sentences(
    evidence: ToolEvidence, evidence_by_tool: Mapping[str, ToolEvidence]
) -> list[str]:
    """Return sentences that distinguish the tool from `evidence.confused_tool`, longest first."""
    if not evidence.keywords:
        return []
    clause = f"Use it for requests about {', '.join(evidence.keywords)}"
    confused = evidence_by_tool.get(evidence.confused_tool or "")
    if confused is None or not confused.keywords:
        return [f"{clause}."]
    return [
        f"{clause}; for {' or '.join(confused.keywords[:_MAX_CONFUSED_KEYWORDS])}, use {confused.tool.name}.",
        f"{clause}.",
    ]


async def generate_description(
    generator: TextGenerator, evidence: ToolEvidence, evidence_by_tool: Mapping[str, ToolEvidence]
) -> str:
    """Generate a new description. Raise `InvalidGenerationError` if the reply is not usable as one."""
    tool, confused = evidence.tool, evidence_by_tool.get(evidence.confused_tool or "")
    lines = [
        "An assistant chooses tools by their descriptions, and keeps missing this one.",
        f"Tool: {tool.name}\nDescription: {tool.description}",
        *([f"Parameters: {', '.join(tool.parameters)}"] if tool.parameters else []),
        *(f"A request that it should answer: {query}" for query in evidence.examples.values()),
        *([f"It is confused with {confused.tool.name}: {confused.tool.description}"] if confused else []),
        f"Write a better description of {tool.name}, in one or two sentences and in the same language.",
        "Say what it does and when to use it. Keep every fact, and invent none.",
        'Reply as {"description": "..."}.',
    ]
    description = await generator.generate_value("\n".join(lines), "description", {"type": "string"})
    terms = extract_keywords(description) if isinstance(description, str) else []
    if len(set(terms)) < max(3, len(terms) / 3):
        raise InvalidGenerationError("the description has too few distinct words")
    source_text = " ".join(
        [split_identifier(tool.name), tool.description, *evidence.examples.values(), *evidence.keywords]
    )
    if set(terms).isdisjoint(extract_keywords(source_text)):
        raise InvalidGenerationError("the description shares no word with the tool or its queries")
    if confused and terms == extract_keywords(confused.tool.description):
        raise InvalidGenerationError(f"the description is a copy of that of {confused.tool.name}")
    return " ".join(description.split())


def _select_examples(indexes: list[int], missed_indexes: set[int], cases: Sequence[Case]) -> dict[int, str]:
    # A query with a conversation history may be meaningless without it.
    usable_indexes = [
        index
        for index in indexes
        if len(cases[index].query) <= _MAX_EXAMPLE_LENGTH and len(cases[index].messages) < 3
    ]
    usable_indexes.sort(key=lambda index: (len(cases[index].query), cases[index].query))
    failed_indexes = [index for index in usable_indexes if index in missed_indexes]
    # Half of the failures stay unquoted, so that a proposal is evaluated on queries that it lacks.
    selected_indexes = (
        failed_indexes[: (len(failed_indexes) + 1) // 2]
        + [index for index in usable_indexes if index not in missed_indexes][: len(indexes) // 3]
    )
    return {index: cases[index].query for index in selected_indexes[:_MAX_EXAMPLES]}


def _select_keywords(tool_counts: Counter[str], total_counts: Counter[str]) -> list[str]:
    term_scores = {
        term: term_count * term_count / total_counts[term]
        for term, term_count in tool_counts.items()
        if term_count > 1 and term_count > 0.6 * total_counts[term] and not term.isdigit()
    }
    term_by_stem: dict[str, str] = {}
    for term in sorted(term_scores, key=lambda term: (-term_scores[term], term)):
        term_by_stem.setdefault(term.removesuffix("s"), term)
    return list(term_by_stem.values())[:_MAX_KEYWORDS]
