"""Rank tools for a query by embedding similarity and BM25."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import log

import numpy as np

from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.search.embedding import DIMENSIONS, Vectors, embed_query, embed_texts
from reachlab.search.terms import expand_ngrams, extract_keywords, split_identifier

# Tuned on the query split that benchmarks/search.py does not report.
_DESCRIPTION_WEIGHT, _NAME_WEIGHT, _EXAMPLE_WEIGHT = 2.0, 0.5, 1.0
_KEYWORD_WEIGHT = 0.3
_FEEDBACK_WEIGHT, _FEEDBACK_SHARPNESS = 0.5, 1.5
# BM25's usual constants.
_BM25_K1, _BM25_B = 1.2, 0.75
_MIN_EMBEDDING_WEIGHT = 0.05


def build_index(tools: Sequence[Tool]) -> Callable[[str, int], list[Tool]]:
    """Index `tools`, and return a function that maps a query and `k` to the top `k` tools, best first.

    Only uncached texts are embedded, so reindexing after an edit is cheap.
    """
    tools = list(tools)
    tool_vectors, keyword_index = _embed_tools(tools), _KeywordIndex(tools)

    def search_tools(query: str, k: int) -> list[Tool]:
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k, the number of tools to return, must be a positive integer, not {k!r}.")
        if len(tools) < 2:
            return list(tools)
        query_vector, embedding_weight = embed_query(query), _compute_embedding_weight(query)
        keyword_scores = _KEYWORD_WEIGHT * _standardize_scores(keyword_index.score_query(query))
        scores = embedding_weight * _standardize_scores(tool_vectors @ query_vector) + keyword_scores
        # Pseudo-relevance feedback: moving the query toward the top matches finds related tools
        # that share no word with it.
        feedback_weights = np.exp(_FEEDBACK_SHARPNESS * (scores - scores.max()))
        query_vector = (
            query_vector + _FEEDBACK_WEIGHT * (feedback_weights / feedback_weights.sum()) @ tool_vectors
        )
        scores = embedding_weight * _standardize_scores(tool_vectors @ query_vector) + keyword_scores
        return [tools[index] for index in np.argsort(-scores, kind="stable")[:k]]

    return search_tools


def _embed_tools(tools: list[Tool]) -> Vectors:
    """Return a unit vector for each tool: the weighted mean of its description, name and examples."""
    weighted_texts = []
    for index, tool in enumerate(tools):
        name = split_identifier(tool.name)
        weighted_texts += [
            (index, _DESCRIPTION_WEIGHT, f"{name}: {tool.description}"),
            (index, _NAME_WEIGHT, name),
        ]
        weighted_texts += [(index, _EXAMPLE_WEIGHT, example) for example in tool.examples]
    sums = np.zeros((len(tools), DIMENSIONS), np.float32)
    for (index, weight, _), vector in zip(
        weighted_texts, embed_texts([text for *_, text in weighted_texts]), strict=True
    ):
        sums[index] += weight * vector
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    return sums


def _compute_embedding_weight(query: str) -> float:
    """Weight the English-only embedding model by the fraction of Latin-script words in `query`."""
    words = extract_keywords(query)
    latin_count = sum(word[0] < "\u0250" for word in words)
    return max(_MIN_EMBEDDING_WEIGHT, (latin_count / len(words)) ** 2) if words else 1.0


def _standardize_scores(scores: Vectors) -> Vectors:
    deviation = float(scores.std())
    return np.asarray((scores - scores.mean()) / (deviation if deviation > 1e-6 else np.inf), np.float32)


class _KeywordIndex:
    """A BM25 index of words and their character n-grams."""

    def __init__(self, tools: list[Tool]) -> None:
        term_counts = [_count_terms_cached(_build_document(tool)) for tool in tools]
        lengths = np.array([counter.total() for counter in term_counts], np.float32) + 1
        self._length_norms = _BM25_K1 * (
            1 - _BM25_B + _BM25_B * lengths * len(tools) / max(1.0, float(lengths.sum()))
        )
        self._postings: dict[str, dict[int, int]] = defaultdict(dict)
        for index, counter in enumerate(term_counts):
            for term, frequency in counter.items():
                self._postings[term][index] = frequency

    def score_query(self, query: str) -> Vectors:
        scores = np.zeros_like(self._length_norms)
        for term in _count_terms(query):
            if postings := self._postings.get(term):
                indices, frequencies = np.fromiter(postings, int), np.fromiter(postings.values(), np.float32)
                idf = log(1 + (len(scores) - len(indices) + 0.5) / (len(indices) + 0.5))
                scores[indices] += idf * frequencies / (frequencies + self._length_norms[indices])
        return np.asarray(scores, np.float32)


def _build_document(tool: Tool) -> str:
    texts = [split_identifier(tool.name), tool.description, *tool.examples]
    for name, schema in tool.parameters.items():
        details = [schema.get("description", ""), *schema.get("enum", ())] if isinstance(schema, dict) else []
        texts += [split_identifier(name), *map(str, details)]
    return "\n".join(texts)


def _count_terms(text: str) -> Counter[str]:
    return Counter(term for word in extract_keywords(text) for term in expand_ngrams(word))


_count_terms_cached = lru_cache(5_000)(_count_terms)
