from types import SimpleNamespace

import attrs
import literal
import numpy as np
import pytest
from scipy import stats
from scipy.linalg import eigh_tridiagonal
from support import small

from spikesim import PCA, SGD, Autoencoder, Model, Simulator, Table, Weights
from spikesim._training import pca
from spikesim._training.eigenvectors import Terms, top_eigenvectors
from spikesim.testing import assert_same_law


@pytest.mark.parametrize("lam", [0.0, 0.5, 0.71, 0.8, 3.0])
@pytest.mark.parametrize("n", [60_000, 15_000])
def test_the_leading_block_gives_the_whole_matrixs_answer(lam, n):
    d = 30_000
    dof = np.array([n, d - 1]) - np.arange(min(d, n + 1))[:, None]
    entries = np.sqrt(2 * np.random.default_rng(1).standard_gamma(dof / 2))
    diagonal, above = entries[:, 0], entries[:-1, 1]
    diagonal[0] *= np.sqrt(1 + lam)
    top = (len(diagonal) - 1,) * 2
    whole = eigh_tridiagonal(
        diagonal**2 + np.append(0, above**2), diagonal[:-1] * above, select="i", select_range=top
    )[1][0, 0]
    gammas = np.random.default_rng(1).standard_gamma
    rng = SimpleNamespace(standard_gamma=gammas, standard_normal=np.zeros)
    along, rest = pca.sample_components(rng, d, n, np.array([lam]), 1)
    assert along.item() == pytest.approx(abs(whole), rel=1e-9)
    assert along.item() ** 2 + (rest**2).sum() == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize("lam", [[2.0, 1.5], [3.0, 0.52, 0.1], [0.0, 0.0]])
def test_components_in_the_bulk_are_those_of_the_direct_solver(lam, monkeypatch):
    def components(direct_up_to):
        monkeypatch.setattr(pca, "_WHOLE_UP_TO", direct_up_to)
        rng = np.random.default_rng(0)
        return np.hstack(pca.sample_components(rng, 20_000, 80_000, np.array(lam), 5))

    by_lanczos = components(0)
    assert by_lanczos.shape[1] > 500
    np.testing.assert_allclose(by_lanczos, components(10**6), atol=1e-9)


def test_the_limit_at_a_dimension_no_matrix_could_hold():
    rng = np.random.default_rng(0)
    draws = (pca.sample_components(rng, 10**12, 2 * 10**12, np.array([2.0]), 1) for _ in range(200))
    squares = [along.item() ** 2 for along, _ in draws]
    assert stats.ttest_1samp(squares, 0.7).pvalue > 1e-3
    assert stats.ttest_1samp(squares, 0.7 + 1e-6).pvalue < 1e-3


@pytest.mark.parametrize(("d", "n"), [(400, 900), (400, 150), (30, 10)])
def test_dense_pca_is_the_top_singular_vector_of_its_data(d, n):
    model = Model("relu", d, 0.3, 0.5)
    data = model.features(rng := np.random.default_rng(0), n)
    (found,) = top_eigenvectors([Terms(data, np.ones(n))], d, 1, rng)
    assert abs(found @ np.linalg.svd(data)[2][0]) == pytest.approx(1, abs=1e-10)


def start_of(model, samples, components=1):
    start = PCA(samples, "random", components=components)
    sim = Simulator(model, start, SGD(0.1), steps=0, observers=[Weights()])
    return sim.run(seed=0).weights_final.values[0]


@pytest.mark.parametrize(("n", "d"), [(200, 6), (20, 50), (3000, 400)])
def test_a_tables_rows_are_centred(n, d):
    rows = np.random.default_rng(0).standard_normal((n, d)) * np.append([5, 3], np.ones(d - 2))
    top = np.linalg.eigh(np.cov(rows.T))[1].T[::-1][:2]
    found = start_of(Autoencoder("linear", width=2, data=Table(rows + 1e6)), n, 2)
    np.testing.assert_allclose(np.abs(found @ top.T), np.eye(2), atol=1e-7)


def test_a_subclasses_features_are_centred():
    @attrs.frozen
    class Shifted(Model):
        def features(self, rng, count):
            return super().features(rng, count) + 10 * np.eye(self.d)[-1]

    plain = Model("relu", 8, 3.0, 0.5)
    rows = plain.features(np.random.default_rng(0), 500)
    found = PCA(500, "random").vector(
        Shifted("relu", 8, 3.0, 0.5, basis="axes"), np.random.default_rng(0)
    )
    assert abs(found @ np.linalg.eigh(np.cov(rows.T))[1][:, -1]) == pytest.approx(1, abs=1e-10)


def test_repeated_eigenvalues_give_one_result_for_one_seed():
    rows = np.vstack([np.eye(400), -np.eye(400)])
    model = Autoencoder("linear", width=3, data=Table(rows))
    np.testing.assert_array_equal(start_of(model, 800, 3), start_of(model, 800, 3))


@pytest.mark.validation
@pytest.mark.parametrize("lam", [0.4, 0.7, 2.0])
def test_a_truncated_block_against_real_eigenvectors(lam):
    rng = np.random.default_rng(3)
    x = np.concatenate(
        [literal.principal_components(rng, 100, 150, 300, lam, 0.6) for _ in range(30)]
    )
    ds = small(model=Model("relu", 150, lam, 0.6), initializer=PCA(300), steps=0).run(20_000, 1)
    assert_same_law(ds, literal.finals(x))
