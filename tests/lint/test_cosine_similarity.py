import random

import numpy as np
import pytest
from scipy.sparse import csr_array

from reachlab.lint.cosine_similarity import iter_similarity_rows


@pytest.mark.parametrize(("vector_count", "term_count"), [(1, 5), (3, 5), (40, 5), (40, 2000), (600, 2000)])
def test_similarities_match_scipy_sparse_product(vector_count, term_count):
    rng = random.Random(0)
    zipf_weights = [1 / rank for rank in range(1, term_count + 1)]  # Yields both frequent and rare terms.
    matrix = np.zeros((vector_count, term_count))
    for row in matrix:
        for term in rng.choices(range(term_count), zipf_weights, k=rng.randrange(20)):
            row[term] = rng.uniform(0.1, 1)
    vectors = [{str(term): row[term] for term in np.flatnonzero(row)} for row in matrix]

    matrix *= np.log(1 + (vector_count + 20) / (np.count_nonzero(matrix, axis=0) + 2))
    unit_vectors = csr_array(matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-9))
    expected = (unit_vectors @ unit_vectors.T).toarray()
    np.testing.assert_allclose(list(iter_similarity_rows(vectors)), expected, atol=1e-12)


@pytest.mark.parametrize("size", [0, 1, 2])
def test_empty_vectors_have_zero_similarity(size):
    assert [row.tolist() for row in iter_similarity_rows([{}] * size)] == [[0] * size] * size
