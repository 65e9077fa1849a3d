import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from spikesim import SpikesimError, theory


def test_limits_against_real_sample_covariances():
    rng, lam, d, n = np.random.default_rng(0), 2.0, 200, 400
    tops = []
    for _ in range(100):
        data = rng.standard_normal((n, d))
        data[:, 0] *= math.sqrt(1 + lam)
        values, vectors = np.linalg.eigh(data.T @ data / n)
        tops.append((values[-1], vectors[0, -1] ** 2))
    mean, error = np.mean(tops, 0), stats.sem(tops)
    limits = theory.pca_eigenvalue(lam, d / n), theory.pca_overlap(lam, d / n) ** 2
    assert limits[1] == pytest.approx(0.7)
    assert (np.abs(mean - limits) < 4 * error).all()
    as_printed = (1 - 0.5 / lam**2) / (1 + 0.5 / lam**2)
    assert abs(mean[1] - as_printed) > 8 * error[1]


@pytest.mark.parametrize("gamma", [0.1, 0.5, 1, 3])
def test_the_bulk_has_the_moments_of_a_wishart_matrix(gamma):
    edges = theory.marchenko_pastur_edges(gamma)
    moments = [
        integrate.quad(lambda x, k=k: x**k * theory.marchenko_pastur(x, gamma), *edges)[0]
        for k in range(4)
    ]
    assert moments == pytest.approx([min(1, 1 / gamma), 1, 1 + gamma, 1 + 3 * gamma + gamma**2])
    assert not theory.marchenko_pastur([-1, edges[0] / 2, edges[1] + 1], gamma).any()


def test_nothing_is_seen_up_to_the_threshold():
    assert theory.pca_threshold(0.25) == 0.5
    assert theory.pca_overlap([0, 0.3, 0.5], 0.25).tolist() == [0, 0, 0]
    assert theory.pca_eigenvalue([0, 0.3, 0.5], 0.25).tolist() == [2.25] * 3
    assert theory.pca_overlap(0.501, 0.25) > 0
    assert theory.pca_overlap([0, 1], 0).tolist() == [0, 1]


@given(st.floats(0.01, 50), st.floats(0.01, 0.999), st.integers(100, 10**6))
def test_samples_are_the_fewest_for_the_overlap(lam, overlap, d):
    n = theory.pca_samples(lam, overlap, d)
    assert theory.pca_overlap(lam, d / n) >= overlap - 1e-11
    assert n == 1 or theory.pca_overlap(lam, d / (n - 1)) < overlap


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.pca_overlap(-1, 0.1), "lam must be"),
        (lambda: theory.pca_overlap(1, "half"), "gamma must be"),
        (lambda: theory.marchenko_pastur(1, 0), "gamma must be"),
        (lambda: theory.pca_samples(1, 1, 100), "no finite number"),
        (lambda: theory.pca_samples(0, 0.5, 100), "lam must be"),
    ],
)
def test_bad_values(call, message):
    with pytest.raises(SpikesimError, match=message):
        call()
