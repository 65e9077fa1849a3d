"""The spectral start, and PCA on a lazy set, against literal NumPy and Lu and Li's limit."""

import pickle

import attrs
import numpy as np
import pytest
from scipy import optimize, stats
from support import StopAfter

from spikesim import (
    PCA,
    SGD,
    Autoencoder,
    Clusters,
    Finite,
    Initializer,
    JaxModel,
    Model,
    Network,
    Pretrained,
    Simulator,
    Spectral,
    Spectrum,
    SpikesimError,
    Table,
    Teacher,
    TrainLoss,
    Weights,
    load,
    sweep,
    theory,
)
from spikesim._model import lazy
from spikesim._training import eigenvectors, pca

D, N, REPLICAS = 6, 9, 500
VARIANCES = np.repeat([3.0, 0.5], 3)


def shifted(y):
    """Its most negative eigenvalue is often the largest in size."""
    return np.tanh(y) - 0.6


def start_of(model, start, replicas=1, steps=0, batch=1, **options):
    sim = Simulator(model, start, SGD(0.01, batch=batch), steps=steps, **options)
    return sim.run(replicas, seed=0)


@pytest.fixture
def by_lanczos(monkeypatch):
    """Tiny problems then take the path of large ones."""
    monkeypatch.setattr(eigenvectors, "DIRECT_UP_TO", 0)
    monkeypatch.setattr(pca, "DIRECT_UP_TO", 0)


def relu(x):
    return np.maximum(x, 0)


def top(features, factors, count=1):
    return np.linalg.eigh(features.T * factors @ features)[1].T[::-1][:count]


def loss(w, features, labels):
    return np.mean((relu(features @ w) - labels) ** 2)


def with_better_sign(rng, w, features, labels):
    w = w * rng.choice([-1, 1])
    return min(w, -w, key=lambda option: loss(option, features, labels))


def literal(n=N, fresh=False, step=0.0, deviations=1.0, target=np.eye(D)[0], factors=shifted):  # noqa: B008
    """The overlap after one step on a set of N, from a start on that set or on n fresh samples."""
    rng, overlaps = np.random.default_rng(1), []
    for _ in range(4 * REPLICAS):
        a = rng.standard_normal((n, D)) * deviations
        y = relu(a @ target)
        w = with_better_sign(rng, top(a, factors(y))[0], a, y)
        if fresh:
            y = relu((a := rng.standard_normal((N, D))) @ target)
        w = w - step * 2 * ((relu(a @ w) - y) * (a @ w > 0)) @ a / len(a)
        overlaps.append([w @ target / np.linalg.norm(w), loss(w, a, y)])
    return np.transpose(overlaps)


def agree(ours, theirs):
    return stats.kstest(np.ravel(ours), theirs).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "n"), [("reduced", N), ("reduced", 4), ("dense", N)])
def test_fresh_samples_give_the_literal_law(engine, n, by_lanczos):
    ds = start_of(Model("relu", D), Spectral(shifted, n), REPLICAS, engine=engine)
    assert agree(ds.m1_final, literal(n)[0])
    assert not agree(ds.m1_final, literal(2 * n)[0])


def test_a_spectrum_gives_the_literal_law():
    model = Model("relu", D, spectrum=Spectrum([3.0, 0.5], [3, 3]))
    ds = start_of(model, Spectral(shifted, N), REPLICAS)
    assert ds.engine == "reduced"
    assert agree(ds.m1_final, literal(deviations=VARIANCES**0.5, target=model.target)[0])
    assert not agree(ds.m1_final, literal(target=model.target)[0])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["dense", "lazy"])
@pytest.mark.parametrize("fresh", [False, True])
def test_training_meets_the_starts_samples_unless_they_were_fresh(engine, fresh, by_lanczos):
    model, start = Model("relu", D, data=Finite(N)), Spectral(shifted, N if fresh else None)
    options = {"steps": 1, "engine": engine, "observers": [TrainLoss()]}
    ds = Simulator(model, start, SGD(0.1, batch=N), **options).run(REPLICAS, seed=0)
    overlap, training_loss = literal(fresh=fresh, step=0.1)
    assert agree(ds.m1_final, overlap) and agree(ds.train_loss[:, -1], training_loss)
    assert not agree(ds.train_loss[:, -1], literal(fresh=not fresh, step=0.1)[1])


def test_several_components_keep_their_law_on_short_vectors():
    model = Network("tanh", D, 3, teacher=Teacher("square", 2))
    ds = start_of(model, Spectral("tanh", 20, 2, "random"), REPLICAS)
    a = np.random.default_rng(1).standard_normal((4 * REPLICAS, 20, D))
    theirs = np.array([top(rows, np.tanh((rows[:, :2] ** 2).mean(1)), 2) for rows in a])
    ours, theirs = abs(ds.overlap_final.values[..., 0]), abs(theirs[..., 0])
    assert ds.engine == "reduced" and np.allclose(ds.norm_final, 1)
    assert agree(ours[:, 0], theirs[:, 0]) and agree(ours[:, 1], theirs[:, 1])
    assert agree(ours[:, 2] ** 2, stats.beta(0.5, (D - 1) / 2).cdf)
    assert not agree(ours[:, 0], theirs[:, 1])


def test_equal_eigenvalues_favour_no_direction():
    ds = start_of(Model("relu", D), Spectral(np.zeros_like, N, sign="random"), REPLICAS)
    assert agree(ds.m1_final**2, stats.beta(0.5, (D - 1) / 2).cdf)


@pytest.mark.parametrize(("n", "d"), [(40, 5), (4000, 310), (200, 310)])
def test_a_table_gives_numpys_eigenvectors(n, d):
    a = np.random.default_rng(0).standard_normal((n, d)) + 0.1
    y = a[:, 0] * a[:, 1]
    model = Network("relu", width=2, data=Table(a, y, test=(a[:2] + 1, y[:2])))
    start = Spectral(lambda y: np.minimum(y - y.mean(), 1), components=2)
    ds = start_of(model, start, steps=3, observers=[Weights()])
    cosines = ds.weights.values[0, 0] @ top(a, np.minimum(y - y.mean(), 1), 2).T
    assert abs(cosines) == pytest.approx(np.eye(2), abs=1e-7)
    assert (ds.samples == n).all()


@pytest.mark.parametrize("data", [None, Finite(5)])
def test_a_subclass_gives_its_own_samples_once(data):
    drawn = []

    class Signs(Model):
        def features(self, rng, count):
            drawn.append(rng.choice([-1.0, 1.0], (count, self.d)))
            return drawn[-1]

    model = Signs("relu", D, data=data)
    ds = start_of(model, Spectral(shifted, 37), observers=[Weights()])
    (a,) = (rows for rows in drawn if len(rows) == 37)
    y = relu(a @ model.target)
    expected = with_better_sign(np.random.default_rng(0), top(a, shifted(y))[0], a, y)
    assert ds.weights_final.values.ravel() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("samples", [5, N, 2 * N])
def test_pca_and_its_signs_on_a_lazy_set(samples, by_lanczos):
    model = Model("relu", D, lam=2.0, eta=1.0, data=Finite(N))
    start, rng, theirs = PCA(samples, "labels", 4), np.random.default_rng(1), []
    ds = start_of(model, start, REPLICAS, engine="lazy", observers=[TrainLoss()])
    for a in rng.standard_normal((4 * REPLICAS, 2 * N, D)) * np.sqrt([3, 1, 1, 1, 1, 1]):
        y, seen = relu(a[:, 0]), a[:samples]
        w = with_better_sign(rng, top(seen, 1)[0], a[:4], y[:4])
        theirs.append([w[0], loss(w, a[:N], y[:N]), w[0] * rng.choice([-1, 1])])
    overlap, training_loss, unsigned = np.transpose(theirs)
    assert agree(ds.m1_final, overlap) and agree(ds.train_loss[:, 0], training_loss)
    assert not agree(ds.m1_final, unsigned)


@pytest.mark.slow
def test_lazy_clusters_are_centred(by_lanczos):
    clusters = Clusters([[5, 1], [5, -1]], labels=[1, -1])
    model = Network("relu", D, 1, clusters=clusters, loss="logistic", data=Finite(N))
    ds = start_of(model, PCA(2 * N, "random"), REPLICAS, engine="lazy", observers=[Weights()])
    rng = np.random.default_rng(1)
    a = rng.standard_normal((4 * REPLICAS, 2 * N, D)) + 5 * np.eye(D)[0]
    a[..., 1] += rng.choice([-1, 1], a.shape[:2])
    ours = abs(ds.weights_final.values[:, 0, 1])
    assert agree(ours, [abs(top(rows - rows.mean(0), 1)[0, 1]) for rows in a])
    assert not agree(ours, [abs(top(rows, 1)[0, 1]) for rows in a])


def test_pca_beyond_a_set_that_could_not_be_stored():
    d = 30_000
    model = Model("tanh", d, lam=4.0, eta=1.0, data=Finite(d))
    ds = start_of(model, PCA(2 * d, "labels"), engine="lazy")
    assert ds.m1_final.item() == pytest.approx(theory.pca_overlap(4.0, 0.5), abs=1 / d**0.5)


def lu_and_li(ratio, threshold):
    """Their Theorem 1: the limit of the squared overlap, for y = |s| and z = 1(y > threshold)."""
    share = 2 * stats.norm.sf(threshold)  # E z
    moment = share + 2 * threshold * stats.norm.pdf(threshold)  # E z·s²

    def phi(x):
        return x * moment / (x - 1)

    def psi(x):
        return x * (1 / ratio + share / (x - 1))

    lowest = 1 + (ratio * share) ** 0.5  # where psi is least
    if phi(lowest) <= psi(lowest):
        return 0.0
    x = optimize.brentq(lambda x: psi(x) - phi(x), lowest, 1e6)
    psi_slope, phi_slope = 1 / ratio - share / (x - 1) ** 2, -moment / (x - 1) ** 2
    return psi_slope / (psi_slope - phi_slope)


@pytest.mark.parametrize(
    ("d", "replicas"), [(2000, 48), pytest.param(10**5, 6, marks=pytest.mark.validation)]
)
@pytest.mark.parametrize("own_set", [False, True])
def test_the_overlap_has_the_limit_of_lu_and_li(d, replicas, own_set):
    model = Model("abs", d, data=Finite(3 * d) if own_set else None)
    start = Spectral(lambda y: y > 1.5, None if own_set else 3 * d)
    ds = start_of(model, start, replicas, batch=3 * d if own_set else 1)
    squares = ds.m1_final.values**2
    print(f"{squares.mean():.4f} ± {stats.sem(squares):.4f}, against {lu_and_li(3, 1.5):.4f}")
    assert ds.engine == ("lazy" if own_set else "reduced")
    assert stats.ttest_1samp(squares, lu_and_li(3, 1.5)).pvalue > 1e-3
    assert stats.ttest_1samp(squares, lu_and_li(3 * (1 + 15 / d**0.5), 1.5)).pvalue < 1e-3


FIRST = Simulator(Model("relu", D), Spectral("tanh", 50), SGD(0.01), steps=7)


class OnFreshLabels(Initializer):
    labelled_samples = 800

    def vector(self, model, rng):
        features, labels = model.sample(rng, self.labelled_samples, {})
        return top(features, labels)[0]


class Negated(Spectral):
    def vector(self, model, rng):
        return -super().vector(model, rng)


@pytest.mark.parametrize(
    ("start", "size", "first", "last"),
    [
        (Spectral("tanh", 50), None, 50, 80),
        (Spectral("tanh", 50, sign="random"), None, 50, 80),
        (Spectral("tanh"), 20, 20, 20),
        (Spectral("tanh"), 40, 40, 40),
        (Spectral("tanh", 50), 20, 50, 70),
        (Spectral("tanh", 5), 40, 5, 35),
        (OnFreshLabels(), None, 800, 830),
        (OnFreshLabels(), 20, 800, 820),
        (Negated("tanh"), 20, 20, 40),
        (PCA(50, "labels", 5), 20, 5, 20),
        (Pretrained(FIRST), None, 57, 87),
        (Pretrained(FIRST, "labels"), 20, 77, 77),
    ],
)
def test_each_label_is_counted_once(start, size, first, last):
    ds = start_of(Model("relu", D, data=size and Finite(size)), start, steps=30)
    assert (ds.samples[0], ds.samples[-1]) == (first, last)


@pytest.mark.parametrize("size", [None, 4000])
def test_a_jax_model_starts_near_its_teacher(size):
    def squared(params, batch):
        return ((abs(batch.features @ params["w"][0]) - batch.labels) ** 2).mean()

    model = JaxModel(squared, D, teacher="abs", data=size and Finite(size))
    ds = start_of(model, Spectral("tanh", None if size else 4000, sign="random"))
    assert abs(ds.overlap_final.item()) > 0.95 and ds.prior_samples == 4000
    with pytest.raises(SpikesimError, match="sign='random'"):
        start_of(model, Spectral("tanh", 10))


def on_lazy_set(transform, steps=40):
    model = Model("abs", 320, data=Finite(900))
    return Simulator(model, Spectral(transform), SGD(0.1, batch=900), steps=steps, engine="lazy")


def test_it_resumes_with_the_same_bits_and_notices_an_edit(tmp_path):
    sim, path = on_lazy_set(lambda y: y > 1), tmp_path / "run.nc"
    assert sim.run(3, seed=0, out=path, hooks=[StopAfter(1)]).steps_done.min() < 40
    with pytest.raises(SpikesimError, match="transform"):
        on_lazy_set(lambda y: y > 1.001).run(3, seed=0, out=path, if_exists="resume")
    on_lazy_set(lambda y: y > 1).run(3, seed=0, out=path, if_exists="resume")
    assert np.array_equal(load(path).m1, sim.run(3, seed=0).m1)


def test_it_keeps_what_its_function_read_when_it_was_built():
    starts = [Spectral(lambda y: y > level, 200) for level in (0.5, 2.0)]  # noqa: B023
    assert [start.transform(np.ones(1)) for start in starts] == [True, False]
    assert starts[0] != starts[1] and attrs.evolve(starts[0]) == starts[0]
    assert pickle.loads(pickle.dumps(Spectral(shifted))) == Spectral(shifted)
    sim = Simulator(Model("abs", D), "spectral:transform=tanh,samples=50", SGD(0.01), steps=0)
    assert Simulator.from_json(sim.to_json()).initializer == Spectral("tanh", 50)
    grid = {"start": starts}
    ds = sweep(lambda start: attrs.evolve(sim, initializer=start), grid, replicas=2, seed=0)
    assert len(set(ds.start.values)) == 2 and (ds.prior_samples == 200).all()


ROWS = Table(np.arange(40.0).reshape(10, 4), np.arange(10.0))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (Model("relu", D), (3,), "function of an array of labels"),
        (Model("relu", D), ("tahn", 5), "tanh"),
        (Model("relu", D), (lambda y: max(y, 1), 5), "fails on an array"),
        (Model("relu", D), (np.mean, 5), "a number for each label"),
        (Model("relu", D), (np.log, 50), "gives -inf for the label 0"),
        (Model("relu", D), ("tanh", 0), "samples"),
        (Model("relu", D), ("tanh", 5, 1, "spike"), "sign"),
        (Model("relu", D), ("tanh",), "needs `samples`"),
        (Model("relu", D), ("tanh", 5, 2), "at most the width"),
        (Autoencoder("relu", D), ("tanh", 5), "needs labels"),
        (Network("relu", data=ROWS), ("tanh", 5), "no fresh samples"),
        (Model("relu", 10**9), ("tanh", 10**9), "GB.*Lower `d` or `samples`"),
        (Model("relu", 10**5, data=Finite(10**5)), ("tanh",), "engine='lazy'"),
    ],
)
def test_bad_input_is_refused(model, settings, message):
    with pytest.raises(SpikesimError, match=message):
        start_of(model, Spectral(*settings), engine="dense")


def test_a_search_that_outgrows_the_memory_says_why(monkeypatch):
    monkeypatch.setattr(lazy, "MAX_DENSE_BYTES", 10**5)
    with pytest.raises(SpikesimError, match="bulk of the spectrum"):
        start_of(Model("abs", 400), Spectral("tanh", 100))
