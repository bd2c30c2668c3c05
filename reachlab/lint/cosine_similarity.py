"""Pairwise cosine similarity of sparse, IDF-weighted term vectors."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

_BATCH_SIZE = 256
_MIN_DENSE_FRACTION = 1 / 16
"""A term in more than this fraction of the vectors is cheaper to multiply as a dense column."""


def iter_similarity_rows(vectors: Sequence[Mapping[str, float]]) -> Iterator[NDArray[np.float64]]:
    """Yield each vector's similarity to every vector. That of an empty vector is 0.

    >>> [row.round(2).tolist() for row in iter_similarity_rows([{"a": 3, "b": 4}, {"a": 1}])]
    [[1.0, 0.55], [0.55, 1.0]]
    """
    size = len(vectors)
    term_ids: dict[str, int] = {}
    rows = np.repeat(np.arange(size), np.array([len(vector) for vector in vectors], int))
    terms = np.array([term_ids.setdefault(term, len(term_ids)) for vector in vectors for term in vector], int)
    weights = np.array([weight for vector in vectors for weight in vector.values()], float)
    document_frequencies = np.bincount(terms)[terms]
    # The IDF is smoothed, so that in a short list a term shared by two vectors still counts as rare.
    weights *= np.log(1 + (size + 20) / (document_frequencies + 2))
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]

    is_dense = document_frequencies > size * _MIN_DENSE_FRACTION
    dense_terms, dense_columns = np.unique(terms[is_dense], return_inverse=True)
    dense = np.zeros((size, len(dense_terms)))
    dense[rows[is_dense], dense_columns] = weights[is_dense]

    # An inverted index of the other entries: `order[offsets[term] :][: frequencies[term]]` have `term`.
    rows, terms, weights = rows[~is_dense], terms[~is_dense], weights[~is_dense]
    order, frequencies = np.argsort(terms), np.bincount(terms)
    offsets = frequencies.cumsum() - frequencies

    for start in range(0, size, _BATCH_SIZE):
        batch = dense[start : start + _BATCH_SIZE] @ dense.T
        entries = np.arange(*rows.searchsorted([start, start + _BATCH_SIZE]))
        # Pair each entry of the batch (`left`) with every entry that has the same term (`right`).
        counts = frequencies[terms[entries]]
        left = entries.repeat(counts)
        ranks = np.arange(len(left)) - (counts.cumsum() - counts).repeat(counts)
        right = order[offsets[terms[left]] + ranks]
        np.add.at(batch, (rows[left] - start, rows[right]), weights[left] * weights[right])
        yield from batch
