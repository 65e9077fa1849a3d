"""A lazy matrix answers as one matrix would, and that matrix is standard normal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spikesim._model import lazy
from spikesim._model.lazy import ALL, BatchNormals, LazyNormals


@pytest.fixture(autouse=True, scope="module")
def never_stored():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy, "_DRAWING_COST", np.inf)
        yield


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 4), st.integers(0, 99))
def test_every_answer_is_that_of_the_matrix_which_is_completed_later(n, d, width, seed):
    rng = np.random.default_rng(seed)
    matrix, asked = LazyNormals(n, d, rng), []
    rows = rng.standard_normal((width, d))
    for step in range(6):
        # Equal rows, rows of zeros, and moves down to far below the tolerance.
        rows = rows[rng.integers(width, size=width)] * rng.choice([0, 1, 1, 1e8], (width, 1))
        rows = rows + 10.0 ** (-3 * step) * rng.standard_normal((1, d))
        places = rng.permutation(n)[: rng.integers(1, n + 1)]
        fields = matrix.times(rows, places)
        asked.append((rows, places, fields, matrix.transposed_times(np.tanh(fields), places)))
    assert matrix.columns <= n + d
    matrix.store()
    for rows, places, fields, sums in asked:
        for answer, right, vectors in (
            (fields, rows @ matrix.stored[places].T, rows),
            (sums, np.tanh(fields) @ matrix.stored[places], np.tanh(fields)),
        ):
            lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
            assert (abs(answer - right) <= 20 * lazy.TOLERANCE * lengths).all()


def stretch_after_power_iteration(seed, n, d, forget=False):
    """Each question depends on the answers before it. Then the stored matrix's sum of squares."""
    matrix, x = LazyNormals(n, d, np.random.default_rng(seed)), np.eye(1, d)
    for _ in range(2):
        fields = matrix.times(x, ALL)
        if forget:
            matrix._right.count = 0
        x = matrix.transposed_times(fields, ALL)
    matrix.store()
    return (matrix.stored**2).sum(), x[0, 0]


@pytest.mark.parametrize(("n", "d"), [(3, 5), (5, 3)])
def test_the_matrix_is_standard_normal_whatever_was_asked(n, d):
    squares, ends = np.transpose([stretch_after_power_iteration(k, n, d) for k in range(600)])
    z = np.random.default_rng(0).standard_normal((5000, n, d))
    literal = np.linalg.matrix_power(z.mT @ z, 2)[:, 0, 0]
    assert stats.kstest(squares, stats.chi2(n * d).cdf).pvalue > 1e-3
    assert stats.ks_2samp(ends, literal).pvalue > 1e-3
    forgetful = [stretch_after_power_iteration(k, n, d, forget=True)[1] for k in range(200)]
    assert stats.ks_2samp(forgetful, literal).pvalue < 1e-6


def test_a_fresh_batch_has_the_law_of_real_samples():
    rng, n = np.random.default_rng(0), 3
    span = np.array([[1.0, 2, 0, 0], [1, 2, 0, 0], [0, 1e-3, 1e-3, 0], [0, 0, 0, 0]])

    def sums(times, transposed_times):
        return transposed_times(np.tanh(times(span / [[1], [2], [1e-3], [1]]) + 1)).ravel()

    batches = (BatchNormals(n, span, rng) for _ in range(1500))
    ours = [sums(lambda x: b.times(x, ALL), lambda h: b.transposed_times(h, ALL)) for b in batches]  # noqa: B023
    real = [sums(lambda x: x @ z.T, lambda h: h @ z) for z in rng.standard_normal((3000, n, 4))]  # noqa: B023
    mixes = rng.standard_normal((16, 8))
    assert stats.ks_2samp(ours @ mixes, real @ mixes).pvalue.min() > 1e-3 / 8
    unrelated = rng.permuted(real, axis=0)
    assert stats.ks_2samp(ours @ mixes, unrelated @ mixes).pvalue.min() < 1e-6
