"""The JAX engine has the law of a literal loop, and of the other engines."""

import math

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax_models import CLIPPED, deep_loss, deep_params, literal, simulator, smallest_p
from scipy import stats

import spikesim as ss
from spikesim._engines.jax.sampling import Sampler
from spikesim._model.jax_model import Batch
from spikesim._model.problem import space_of

REPLICAS, LEVEL = 2000, 1e-3
slow, validation = pytest.mark.slow, pytest.mark.validation


def finals(ds, *names):
    return [ds[f"{name}_final"].values for name in names]


def spiked_batches(d):
    spike = np.r_[0.6, 0, 0.8, np.zeros(d - 3)]

    def draw(rng, replicas):
        a = rng.standard_normal((replicas, 1, d))
        a += math.sqrt(2.0) * rng.standard_normal((replicas, 1, 1)) * spike
        return Batch(a, np.tanh(a[..., :2]).mean(-1) + 0.3 * rng.standard_normal((replicas, 1)))

    return draw


@pytest.mark.parametrize(
    "engine", [pytest.param("reduced", marks=slow), pytest.param("dense", marks=validation)]
)
def test_three_layers_with_a_clip_have_the_law_of_the_literal_loop(engine):
    def expected(d):
        parts = deep_loss, deep_params, CLIPPED.transformation, spiked_batches(d)
        end = literal(*parts, (2, d), 30, REPLICAS)
        return end["w"][..., :2], end["w"] @ end["w"].mT, end["head"], end["mix"]

    ds = simulator(engine=engine, observers=[ss.Gram(), ss.Parameters()]).run(REPLICAS, seed=0)
    reached = finals(ds, "overlap", "gram", "param_head", "param_mix")
    assert smallest_p(reached, expected(20)) > LEVEL
    assert smallest_p(reached, expected(40)) < LEVEL


def test_short_samples_have_the_lengths_and_angles_of_whole_ones():
    model = ss.Network("relu", 12, spectrum=ss.Spectrum([4.0, 1.0, 0.25], [2, 3, 7]))
    space, rng = space_of(model), np.random.default_rng(0)
    words = rng.integers(0, 2**64, (1, 12), np.uint64)
    sampler = Sampler(model, space, space.named_axes + 4 * len(space.spare))
    short = sampler.samples(words, np.arange(60_000).reshape(-1, 1, 3), 1)["features"][:, 0]

    def gram(sizes):
        whole = rng.standard_normal((20_000, 3, sum(sizes))) * np.repeat([2.0, 1.0, 0.5], sizes)
        return [whole @ whole.mT]

    assert smallest_p([short @ short.mT], gram([2, 3, 7])) > LEVEL
    assert smallest_p([short @ short.mT], gram([2, 4, 6])) < LEVEL


def test_label_noise_has_students_law():
    model = ss.Network("linear", 5, noise=ss.StudentNoise(0.5, 2.5))
    words = np.random.default_rng(0).integers(0, 2**64, (1, 12), np.uint64)
    drawn = Sampler(model, space_of(model, True), 5).samples(words, np.arange(20_000)[None, None])
    noise = (drawn["labels"] - drawn["features"][..., 0]).ravel() / (0.5 * math.sqrt(0.2))
    assert stats.kstest(noise, stats.t(2.5).cdf).pvalue > LEVEL
    assert stats.kstest(noise, stats.t(3.5).cdf).pvalue < LEVEL


def attention_loss(params, batch):
    """It uses every part of a batch."""
    fields = (batch.features + 0.5 * batch.gaussians) @ params["w"].T
    fields *= jax.random.bernoulli(batch.key, 0.8, fields.shape)
    output = (jax.nn.softmax(fields[..., 0]) * jnp.tanh(fields[..., 1])).sum(-1) + params["shift"]
    target = batch.labels + 0.3 * batch.cluster + 0.3 * batch.latents[:, 0, 0]
    return jnp.mean((output - target) ** 2)


@validation
def test_tokens_views_keys_and_clusters_on_a_spectrum_have_the_literal_law():
    spectrum = ss.Spectrum([2.0, 1.0, 0.3], [1, 3, 26])
    clusters = ss.Clusters([[1.5], [-1.0]], labels=[1, -1], weights=[0.3, 0.7], scales=[1, 0.5])
    data = {"spectrum": spectrum, "clusters": clusters, "tokens": 2, "gaussians": 1}
    model = ss.JaxModel(attention_loss, 30, 2, params={"shift": 0.0}, **data)
    direction, deviations = model.frame[0], np.sqrt(np.repeat([2.0, 1.0, 0.3], [1, 3, 26]))

    def expected(shared):
        def draw(rng, replicas):
            cluster = (rng.random((replicas, 2, 1 if shared else 2)) > 0.3).astype(int)
            a = rng.standard_normal((replicas, 2, 2, 30)) * deviations
            a *= np.array([1, 0.5])[cluster][..., None]
            a += np.array([1.5, -1.0])[cluster][..., None] * direction
            keys = jax.random.split(jax.random.key(rng.integers(2**31)), replicas)
            views, cluster = rng.standard_normal((replicas, 2, 1, 30)), cluster[..., 0]
            return Batch(a, 1.0 - 2 * cluster, a @ direction[:, None], cluster, views, keys)

        parts = attention_loss, lambda key: {"shift": 0.0}, optax.sgd(0.1), draw
        end = literal(*parts, (2, 30), 15, REPLICAS)
        return end["w"] @ direction, end["w"] @ end["w"].mT, end["shift"]

    parts = model, ss.Uniform(), ss.Optax(optax.sgd(0.1), batch=2)
    ds = ss.Simulator(*parts, steps=15, record=[], observers=[ss.Gram(), ss.Parameters()]).run(
        REPLICAS, seed=0
    )
    reached = finals(ds, "overlap", "gram", "param_shift")
    assert ds.engine == "reduced"
    assert smallest_p(reached, expected(True)) > LEVEL
    assert smallest_p(reached, expected(False)) < LEVEL


def two_layers(params, batch):
    output = jnp.tanh(batch.features @ params["w"].T + params["bias"]) @ params["readout"]
    return jnp.mean((output - batch.labels) ** 2)


DATA = {"teacher": ss.Teacher("tanh", 2), "lam": 3.0, "eta": 0.6, "noise": 0.2}
NETWORK = ss.Network("tanh", 24, 2, **DATA)
SPELT = ss.JaxModel(two_layers, 24, 2, params={"readout": [0.5, 0.5], "bias": [0, 0]}, **DATA)
TOP = {"readout_step_size": 0.05, "bias_step_size": 0.05}


def ends(model, optimizer, seed, names, **more):
    parts = model, ss.Uniform(), optimizer
    return finals(ss.Simulator(*parts, steps=25, record=[], **more).run(REPLICAS, seed), *names)


@validation
@pytest.mark.parametrize(
    "optimizer",
    [
        ss.SGD(ss.PowerDecay(0.1, 5, 0.5), momentum=0.5, weight_decay=0.1, precondition=True),
        ss.SphericalSGD(ss.Piecewise({0: 0.3, 10: 0.1}), batch=2, repeats=2),
        ss.Adam(0.03, weight_decay=0.1),
    ],
    ids=["sgd", "spherical", "adam"],
)
def test_a_jax_model_that_spells_out_a_network_has_its_law(optimizer):
    with_readout = attrs.evolve(optimizer, readout_step_size=0.05)
    reached = ends(
        SPELT, with_readout, 0, ["overlap", "param_readout"], observers=[ss.Parameters()]
    )
    names = "overlap", "readout"
    assert smallest_p(reached, ends(NETWORK, attrs.evolve(optimizer, **TOP), 1, names)) > LEVEL
    other = attrs.evolve(optimizer, batch=optimizer.batch + 2, **TOP)
    assert smallest_p(reached, ends(NETWORK, other, 1, names)) < LEVEL


ELU = ss.Activation("elu", lambda x: x if x > 0 else math.exp(x) - 1)
CLASSES = ss.Clusters([[2, 0], [0, 2], [-1, -1]], labels=["a", "b", "c"])
BLOCKS = ss.Spectrum([3.0, 0.5], [4, 20])


@validation
@pytest.mark.parametrize(
    ("model", "ours", "theirs"),
    [
        (NETWORK, ss.Optax(optax.adam(0.05)), ss.Adam(0.05, **TOP)),
        (attrs.evolve(NETWORK, basis="axes"), ss.Optax(optax.adam(0.05)), ss.Adam(0.05, **TOP)),
        (attrs.evolve(NETWORK, spectrum=BLOCKS), ss.Optax(optax.adam(0.05)), ss.Adam(0.05, **TOP)),
        (
            attrs.evolve(NETWORK, data=ss.Finite(7)),
            ss.Optax(optax.sgd(0.05), 2),
            ss.SGD(0.05, batch=2, **TOP),
        ),
        (
            ss.Model(ELU, 24, 1.0, 0.6),
            ss.Optax(optax.sgd(0.05), spherical=True),
            ss.SphericalSGD(0.05),
        ),
        (ss.Autoencoder("tanh", 24, 2, lam=3.0), ss.Optax(optax.sgd(0.01)), ss.SGD(0.01)),
        (
            ss.Network("relu", 24, 2, clusters=CLASSES, loss="cross_entropy"),
            ss.Optax(optax.sgd(0.1)),
            ss.SGD(0.1),
        ),
    ],
    ids=["adam", "axes", "blocks", "finite", "plugin", "autoencoder", "classes"],
)
@pytest.mark.filterwarnings("ignore:the step size")
def test_optax_on_a_built_in_student_has_the_law_of_the_built_in_optimizer(model, ours, theirs):
    names = ("m1", "q") if isinstance(model, ss.Model) else ("overlap", "norm")
    reached = ends(model, ours, 0, names)
    assert smallest_p(reached, ends(model, theirs, 1, names)) > LEVEL
    other = attrs.evolve(theirs, step_size=theirs.step_size / 2)
    assert smallest_p(reached, ends(model, other, 1, names)) < LEVEL


@slow
@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_the_test_loss_and_metrics_scatter_about_their_closed_forms(engine):
    def loss(params, batch):
        return jnp.mean((batch.features @ params["w"][0] - batch.labels) ** 2)

    def metrics(params, batch):
        return {"length": jnp.mean((batch.features**2).sum(-1))}

    model = ss.JaxModel(loss, 50, 1, teacher="linear", noise=0.5, metrics=metrics)
    settings = {"steps": 20, "record": [], "observers": [ss.TestLoss()], "engine": engine}
    ds = ss.Simulator(model, ss.Uniform(), ss.SGD(0.01, batch=4), **settings).run(400, seed=0)
    exact = ds.norm_final[:, 0] ** 2 - 2 * ds.overlap_final[:, 0, 0] + 1.25
    scores = ((ds.test_loss_final - exact) / exact / math.sqrt(2 / 1024)).values
    assert stats.kstest(scores, "norm").pvalue > LEVEL > stats.kstest(scores + 0.5, "norm").pvalue
    misses = int((abs(ds.test_loss_final - exact) > ds.test_loss_error_final).sum())
    assert stats.binomtest(misses, 400, 0.01).pvalue > LEVEL
    assert abs(ds.length_final.mean() - 50) < 4 * math.sqrt(100 / 1024 / 400)


@slow
def test_on_a_table_it_takes_the_very_steps_of_the_literal_loop():
    rng = np.random.default_rng(0)
    table = ss.Table(rng.standard_normal((12, 4)), rng.standard_normal(12), test=0.25)
    small = {"readout": np.array([0.5, -0.5]), "bias": np.zeros(2)}
    model, adam = ss.JaxModel(two_layers, width=2, params=small, data=table), optax.adam(0.05)
    parts = model, ss.Uniform(), ss.Optax(adam, batch=100)
    ds = ss.Simulator(*parts, steps=5, observers=[ss.Weights()]).run(seed=0).isel(replica=0)
    with jax.enable_x64(True):
        theta = small | {"w": ds.weights[0].values}
        state, rows = adam.init(theta), Batch(table.train_features, table.train_labels)
        for _ in range(5):
            changes, state = adam.update(jax.grad(two_layers)(theta, rows), state)
            theta = optax.apply_updates(theta, changes)
        held_out = float(two_layers(theta, Batch(table.test_features, table.test_labels)))
    np.testing.assert_allclose(ds.weights_final, theta["w"], rtol=1e-11)
    np.testing.assert_allclose(ds.test_loss_final, held_out, rtol=1e-11)


@slow
def test_an_epoch_meets_each_row_once_though_its_last_batch_is_short():
    model = ss.JaxModel(lambda p, b: -(b.features @ p["w"].T).sum(), data=ss.Table(np.eye(7)))
    parts = model, ss.Uniform(), ss.SGD(1.0, batch=3)
    ds = ss.Simulator(*parts, steps=6, observers=[ss.Weights()]).run(5, seed=0)
    met = np.diff(ds.weights.values[:, :, 0], axis=1).round(9)
    assert (met.sum(-1) == [3, 3, 1, 3, 3, 1]).all()
    assert (met.reshape(5, 2, 3, 7).sum(2) == 1).all()
    assert (met[:, 0] != met[:, 3]).any()
