"""Where a network starts, against the same thing done with whole vectors."""

import attrs
import literal_networks as literal
import numpy as np
import pytest
from scipy import stats
from support import large_steps, network

from spikesim import (
    PCA,
    SGD,
    Adam,
    Autoencoder,
    Finite,
    FirstPassage,
    Fixed,
    FixedOverlaps,
    FromRun,
    Gram,
    Initializer,
    Model,
    Network,
    Pretrained,
    Simulator,
    SphericalSGD,
    SpikesimError,
    Table,
    Teacher,
    Transfer,
    Uniform,
    Weights,
    load,
    theory,
)
from spikesim.testing import assert_same_law

pytestmark = large_steps
ENGINES = pytest.mark.parametrize("engine", ["reduced", "dense"])
ETA, REPLICAS = [[0.6, 0.2], [-0.1, 0.7]], 1500


def two_spikes(d=9, width=3, lam=(1.0, 3.0), **options):
    return Network(
        "tanh", d, width, **{"teacher": Teacher("tanh", 2), "lam": lam, "eta": ETA} | options
    )


def started(model, initializer, engine="auto", replicas=REPLICAS):
    sim = Simulator(model, initializer, SGD(0.1), steps=0, observers=[Gram()], engine=engine)
    return sim.run(replicas, seed=0)


def assert_has_law(ds, weights, spikes):
    top = np.full(weights.shape[:2], 1 / weights.shape[1]), np.zeros(weights.shape[:2])
    expected = literal.finals((weights, *top), 2, spikes)
    both = [literal.statistics(each) for each in (ds, expected)]
    for side, source in zip(both, (ds, expected), strict=True):
        for j, s in np.ndindex(2, len(spikes)):
            side[f"neuron {j}, spike {s}"] = np.asarray(source["spike_overlap_final"])[:, j, s]
    assert_same_law(*both, list(both[0]), significance=1e-4)


def real_pca(d, samples, lam, count=6000):
    rng, spikes = np.random.default_rng(0), literal.spikes_in(d, ETA)
    top = np.linalg.svd(literal.features(rng, (count, samples), lam, spikes))[2][:, :2]
    paired = spikes[np.argsort(-np.array(lam), kind="stable")]
    top = top * np.sign((top * paired).sum(-1, keepdims=True))
    return np.hstack([top, literal.unit(rng.standard_normal((count, 1, d)))]), spikes


@pytest.mark.slow
@ENGINES
@pytest.mark.parametrize(
    ("d", "samples", "lam"), [(9, 14, (1, 3)), (12, 4, (2, 2)), (4, 30, (3, 0))]
)
def test_pca_with_several_spikes_has_the_law_of_real_eigenvectors(engine, d, samples, lam):
    ds = started(two_spikes(d, lam=lam), PCA(samples, components=2), engine)
    assert_has_law(ds, *real_pca(d, samples, lam))


def test_a_wrong_number_of_samples_would_be_seen():
    with pytest.raises(AssertionError, match="differs in law"):
        assert_has_law(started(two_spikes(), PCA(10, components=2)), *real_pca(9, 14, (1, 3)))


@pytest.mark.parametrize("d", [10**4, 10**9])
def test_pca_at_large_d_meets_its_limit(d):
    ds = started(two_spikes(d), PCA(4 * d, components=2), replicas=20)
    found = ds.spike_overlap_final.values[:, [0, 1], [1, 0]]
    limits = [theory.pca_overlap(lam, 1 / 4) for lam in (3, 1)]
    assert np.abs(stats.ttest_1samp(found, [limits]).statistic).max() < 4.5
    assert found.std(0).max() < 3 * d**-0.5
    np.testing.assert_allclose(ds.gram_final[:, 0, 1], 0, atol=1e-9)


@pytest.mark.slow
@ENGINES
def test_uniform_and_fixed_overlaps(engine):
    rng, spikes = np.random.default_rng(0), literal.spikes_in(9, ETA)
    normals = rng.standard_normal((6000, 3, 9))
    assert_has_law(started(two_spikes(), Uniform(0.5), engine), 0.5 * literal.unit(normals), spikes)

    overlap = np.array([[0.5, 0.1], [0.0, -0.3], [0.6, 0.8]])
    rest = np.sqrt(np.maximum(1 - (overlap**2).sum(1, keepdims=True), 0)) * literal.unit(
        normals[..., 2:]
    )
    weights = np.concatenate([overlap + 0 * normals[..., :2], rest], axis=-1)
    assert_has_law(started(two_spikes(), FixedOverlaps(overlap), engine), weights, spikes)

    weights[..., 2:] = rest[0] @ stats.ortho_group.rvs(7, 6000, rng)
    given = FixedOverlaps(overlap, weights[0] @ weights[0].T)
    assert_has_law(started(two_spikes(), given, engine), weights, spikes)


@pytest.mark.slow
@ENGINES
def test_transfer_relates_each_direction_to_its_own(engine):
    rng, spikes = np.random.default_rng(0), literal.spikes_in(9, ETA)
    others = stats.ortho_group.rvs(7, 6000, rng)
    related = np.concatenate([0.6 * np.eye(2) + np.zeros((6000, 2, 2)), 0.8 * others[:, :2]], -1)
    weights = np.hstack([related, literal.unit(rng.standard_normal((6000, 1, 9)))])
    assert_has_law(started(two_spikes(), Transfer(0.6), engine), weights, spikes)

    def batch():
        a = rng.standard_normal((6000, 1, 9))
        return a, np.maximum(a @ related.swapaxes(1, 2), 0).mean(-1)

    theta = (
        literal.unit(rng.standard_normal((6000, 3, 9))),
        np.full((6000, 3), 1 / 3),
        np.zeros((6000, 3)),
    )
    weights = literal.train(theta, (batch() for _ in range(30)), "relu", "square", 0.3)[0]
    source = Simulator(
        Network("relu", 9, 3, teacher=Teacher("relu", 2)), Uniform(), SGD(0.3), steps=30
    )
    assert_has_law(started(two_spikes(), Transfer(0.6, source=source), engine), weights, spikes)


@pytest.mark.parametrize("first", ["reduced", "dense"])
@ENGINES
def test_a_stage_begins_where_the_last_one_ended(first, engine, tmp_path):
    earlier = network(engine=first, observers=[Gram()])
    later = network(initializer=Pretrained(earlier), engine=engine, observers=[Gram()])
    later = attrs.evolve(later, model=attrs.evolve(later.model, teacher=Teacher("relu", 2)))
    ds = later.run(3, seed=0, out=tmp_path / "both.nc")
    parent = earlier.run(3, seed=1, out=tmp_path / "first.nc")
    pairs = [(ds, load(tmp_path / "both.nc", stage=0))]
    for result in parent, tmp_path / "first.nc":
        pairs.append((attrs.evolve(later, initializer=FromRun(result)).run(3, seed=0), parent))
    for after, before in pairs:
        for name in "overlap", "spike_overlap", "gram", "readout", "bias":
            np.testing.assert_allclose(after[name][:, 0], before[f"{name}_final"], atol=1e-12)


def test_a_linear_probe_moves_only_the_readout_and_an_untrained_one_is_not_carried():
    data = {"d": 30, "lam": 4.0, "eta": 0.9}
    first = Simulator(Autoencoder("linear", width=2, **data), Uniform(), SGD(0.002), steps=3000)
    model = Network("tanh", width=2, readout=[0.1, 0.2], **data)
    ds = Simulator(model, Pretrained(first), SGD(0, readout_step_size=0.01), steps=300).run(2, 0)
    np.testing.assert_allclose(ds.overlap_final, ds.overlap[:, 0], atol=1e-13)
    assert (ds.readout[:, 0] == [0.1, 0.2]).all() and (ds.readout_final != [0.1, 0.2]).all()


@pytest.mark.parametrize("cls", [Model, Network])
def test_sign_rules(cls):
    data = {"d": 30, "lam": 4.0, "eta": 0.9}
    first = Simulator(Autoencoder("linear", **data), Uniform(), SphericalSGD(0.002), steps=2000)

    def positive(sign):
        ds = Simulator(
            cls("tanh", **data), Pretrained(first, sign), SphericalSGD(0.1), steps=0
        ).run(40, 0)
        return ((ds.m1 if cls is Model else ds.overlap) > 0).sum()

    assert positive("spike") == positive("labels") == 40
    assert 8 < positive(None) < 32 and 8 < positive("random") < 32


def test_samples_are_counted_apart_through_a_chain_of_stages():
    data = {"d": 12, "lam": 2.0, "eta": 0.5}

    def stage(model, start, steps, *observers):
        return Simulator(model, start, SGD(0.01, batch=2), steps=steps, observers=observers)

    unsupervised = stage(Autoencoder("linear", **data), PCA(1000), 50)
    related = stage(Network("tanh", teacher="relu", **data), Pretrained(unsupervised), 20)
    few = stage(
        Network("tanh", data=Finite(7), **data), Pretrained(related, "labels", sign_samples=3), 90
    )
    ds = stage(Network("tanh", **data), Pretrained(few), 5, FirstPassage(0)).run(2, seed=0)
    assert ds.samples.values.tolist() == [7, 9, 11, 13, 15, 17]
    assert (ds.unlabelled_samples == 1100).all() and (ds.source_samples == 40).all()
    assert (ds.passage_samples == 7).all() and (ds.passage_unlabelled_samples == 1100).all()
    again = stage(
        Network("tanh", **data), FromRun(stage(few.model, few.initializer, 90, Gram()).run(2, 0)), 1
    )
    ds = again.run(2, seed=0)
    assert (ds.samples[-1], ds.source_samples[0], ds.unlabelled_samples[-1]) == (9, 40, 1100)


def test_one_table_is_not_counted_twice():
    rows = np.random.default_rng(0).standard_normal((20, 3))
    model = Network("tanh", data=Table(rows, rows.sum(1)))
    first = Simulator(model, Uniform(), Adam(0.01, batch=5), steps=40, observers=[Weights()])
    ds = attrs.evolve(first, initializer=Pretrained(first)).run(seed=0)
    assert (ds.samples == 20).all()


def test_a_model_that_supplies_its_samples_is_pre_trained_on_them():
    @attrs.frozen
    class AlongTheLastAxis(Model):
        def sample(self, rng, count, state):
            features = rng.standard_normal((count, self.d))
            features[:, -1] *= 10
            return features, -np.tanh(features[:, -1])

    model = AlongTheLastAxis("tanh", 6, lam=5.0, eta=1.0)
    sim = Simulator(
        model, PCA(300, "labels", 50), SphericalSGD(0.1), steps=0, observers=[Weights()]
    )
    assert (sim.run(8, seed=0).weights_final[:, -1] < -0.99).all()


class Matrix(Initializer):
    def overlaps(self, model, rng):
        return [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]


class OneAxis(Initializer):
    def vector(self, model, rng):
        return np.eye(model.d)[rng.integers(2)]


def test_plugins_give_a_matrix_or_one_neuron_at_a_time():
    ds = started(two_spikes(10**7), Matrix(), replicas=2)
    np.testing.assert_allclose(ds.overlap_final[1], Matrix().overlaps(None, None))
    overlap = started(two_spikes(), OneAxis(), replicas=20).overlap_final
    assert (overlap.sum("direction") == 1).all() and overlap.std("neuron").max() > 0


def with_start(initializer, model=None, optimizer=None):
    return Simulator(model or two_spikes(), initializer, optimizer or SGD(0.1), steps=1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FixedOverlaps([[0.8, 0.8]]), "length 1.13.*give gram"),
        (lambda: FixedOverlaps([[0.9], [0.9]], np.eye(2)), "no vectors have these overlaps"),
        (lambda: FixedOverlaps([0.5, 0.1]), "a row for each neuron"),
        (lambda: with_start(FixedOverlaps([[0.5]])), r"shape \(3, 2\), not \(1, 1\)"),
        (lambda: with_start(Fixed(0.3)), "use FixedOverlaps"),
        (lambda: with_start(PCA(9, components=4)), "at most the width"),
        (lambda: with_start(Uniform(2), optimizer=SphericalSGD(0.1)), "use SGD"),
        (lambda: with_start(Pretrained(with_start(Uniform(), two_spikes(width=4)))), "width = 4"),
        (lambda: with_start(FromRun(with_start(Uniform()).run())).run(), r"Gram\(\)"),
        (
            lambda: attrs.evolve(with_start(Uniform(), optimizer=Adam(0.1)), engine="reduced"),
            "Adam.*'dense'",
        ),
        (lambda: attrs.evolve(with_start(Uniform()), engine="diffusion"), "Network.*'reduced'"),
        (
            lambda: with_start(Uniform(), Model("tanh", 9), SGD(0.1, bias_step_size=1)),
            "use a Network",
        ),
        (lambda: two_spikes(readout=[1, 2]), "readout.*3"),
        (lambda: two_spikes(lam=[1]), "eta"),
        (lambda: two_spikes(eta=[[0.9, 0], [0.9, 0]]), "orthonormal"),
        (lambda: two_spikes(d=3), "span 4 dimensions"),
        (lambda: two_spikes(width=10**9), "width must be.*4096"),
        (lambda: Teacher("tanh", 10**9), "rank must be.*4096"),
        (lambda: Teacher(lambda z: z, rank=2), "its rank is not 2"),
        (lambda: with_start(Uniform(), two_spikes(10**6, 4096)).run(10**4), "GB"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_remedy(build, message):
    with pytest.raises(SpikesimError, match=message):
        build()
