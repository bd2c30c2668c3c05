"""Find pairs of tools with near-duplicate descriptions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from reachlab.core.tool import Tool
from reachlab.lint.description_patterns import classify_action, extract_terms
from reachlab.lint.enum_detection import split_sentences

_SIMILARITY_THRESHOLD = 0.75
_BODY_WEIGHT = 0.7
_MAX_NEIGHBORS = 3


class SimilarPair(NamedTuple):
    """Two tool names and the similarity of their descriptions, from 0 to 1."""

    first: str
    second: str
    similarity: float
    has_cross_reference: bool
    """Whether either description names the other tool."""


def find_similar_tools(tools: Sequence[Tool], threshold: float = _SIMILARITY_THRESHOLD) -> list[SimilarPair]:
    """Return the pairs with a similarity of at least `threshold`, most similar first.

    Similarity is the cosine of IDF-weighted term vectors. Each tool contributes at most `_MAX_NEIGHBORS`
    pairs.

    >>> find_similar_tools(rl.read_tools({"web": "Search for information.", "wiki": "Finds content."}))
    [SimilarPair(first='web', second='wiki', similarity=1.0, has_cross_reference=False)]
    """
    import numpy as np

    from reachlab.lint.cosine_similarity import iter_similarity_rows

    term_weights = [_compute_term_weights(tool.description) for tool in tools]
    action_names = [classify_action(tool.description) or "" for tool in tools]
    has_generic_action = np.isin(action_names, ["", "handle"])
    _, actions = np.unique(action_names, return_inverse=True)  # Integers compare faster than strings.
    pairs: dict[tuple[int, int], float] = {}
    for index, row in enumerate(iter_similarity_rows(term_weights)):
        # Exclude pairs with different actions: "add a label" and "remove a label" are not confusable.
        row = row.round(3) * (has_generic_action | has_generic_action[index] | (actions == actions[index]))
        row[index] = 0
        neighbors = np.flatnonzero((row >= threshold) & (row > 0))
        for neighbor in neighbors[np.argsort(-row[neighbors], kind="stable")[:_MAX_NEIGHBORS]].tolist():
            pairs[min(index, neighbor), max(index, neighbor)] = float(row[neighbor])
    scored_pairs = [
        (tools[first], tools[second], similarity) for (first, second), similarity in pairs.items()
    ]
    return [
        SimilarPair(
            first.name,
            second.name,
            similarity,
            _mentions_tool(first, second) or _mentions_tool(second, first),
        )
        for first, second, similarity in sorted(scored_pairs, key=lambda pair: -pair[2])
    ]


def _compute_term_weights(description: str) -> dict[str, float]:
    """Weight the first sentence above the remainder, which is often boilerplate shared between tools."""
    leading_terms = dict.fromkeys(extract_terms(split_sentences(description.strip())[0]), 1.0)
    body_terms = [term for term in dict.fromkeys(extract_terms(description)) if term not in leading_terms]
    return leading_terms | dict.fromkeys(
        body_terms, _BODY_WEIGHT * min(1, (len(leading_terms) + 1) / (len(body_terms) + 1)) ** 0.5
    )


def _mentions_tool(tool: Tool, other: Tool) -> bool:
    pattern = re.escape(other.name)
    if other.name.isalpha() and other.name[1:] == other.name[1:].lower():
        # A name such as "search" is also a common word, so require quotes or a cue such as "use".
        cue = r"(?:[`'\"“「]|(?:[Uu]se|[Ss]ee|[Uu]nlike|[Pp]refer|[Cc]all) (?:the )?|用 ?)"
        pattern = f"{cue}{pattern}|{pattern} tool"
    return other.name in tool.description and bool(
        re.search(rf"(?<!\w)(?:{pattern})(?!\w)", tool.description, re.ASCII)
    )
