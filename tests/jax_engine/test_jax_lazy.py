"""A loss that needs only the samples' fields has the same law without the samples."""

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from jax_models import deep, deep_loss, deep_params, smallest_p
from support import StopAfter

import spikesim as ss

LEVEL = 1e-3
slow = pytest.mark.slow
LAW = {
    "spectrum": ss.Spectrum([3.0, 1.0, 0.3], [2, 4, 54]),
    "clusters": ss.Clusters([[1.0], [-0.5]], labels=[1, -1], weights=[0.3, 0.7], scales=[2, 0.5]),
}


def simulator(model, optimizer, engine, *observers, steps=6, **more):
    observers = [ss.Gram(), *observers]
    more = {"record": [], "observers": observers, "engine": engine} | more
    return ss.Simulator(model, ss.Uniform(), optimizer, steps=steps, **more)


def ends(sim, replicas=300, seed=0):
    ds = sim.run(replicas, seed=seed)
    assert ds.engine == sim.engine
    names = "overlap", "gram", "train_loss", "test_loss", "param_head", "readout"
    return [ds[f"{name}_final"].values for name in names if f"{name}_final" in ds]


def attention(params, batch):
    scores = batch.features @ params["w"][0]
    pooled = (jax.nn.softmax(scores)[..., None] * batch.features).sum(1)
    kept = jax.random.bernoulli(batch.key, 0.8, len(pooled))
    target = batch.labels[:, 0] + batch.latents[:, 1, 0]
    return jnp.mean(kept * (params["head"] * (pooled @ params["w"][1]) - target) ** 2)


def by_cluster(params, batch):
    return deep_loss(params, batch._replace(labels=batch.cluster + batch.latents[:, 0]))


TOKENS = ss.JaxModel(
    attention, 8, 2, params={"head": 1.0}, teacher="tanh", tokens=2, data=ss.Finite(9)
)
CLUSTERED = ss.JaxModel(by_cluster, 60, 2, params=deep_params, **LAW)
NETWORK = ss.Network("tanh", 10, 2, teacher=ss.Teacher("tanh", 2), lam=2.0, eta=0.6)
ENCODER = ss.Autoencoder("tanh", 10, 2, lam=2.0, eta=0.6)
CASES = {
    "network": (NETWORK, ss.Optax(optax.lion(0.1), batch=4)),
    "autoencoder": (ENCODER, ss.Optax(optax.adam(0.1), batch=4)),
    "clusters": (CLUSTERED, ss.Adam(0.05, batch=4), ss.TestLoss(), ss.Parameters()),
    "minibatches": (TOKENS, ss.Optax(optax.adam(0.1), batch=4), ss.TrainLoss()),
}


@slow
@pytest.mark.parametrize("case", CASES)
def test_the_lazy_engine_has_the_law_of_the_dense_one(case):
    model, optimizer, *observers = CASES[case]
    lazy = ends(simulator(model, optimizer, "lazy", *observers))
    dense = simulator(model, optimizer, "dense", *observers)
    assert smallest_p(lazy, ends(dense, seed=1)) > LEVEL
    assert smallest_p(lazy, ends(attrs.evolve(dense, steps=10), 100, seed=1)) < LEVEL


@slow
def test_the_sums_of_a_batch_on_short_vectors_have_the_law_of_whole_samples():
    def reached(engine, batch, seed):
        optimizer = ss.Optax(optax.sgd(0.5, momentum=0.5), batch=batch)
        return ends(simulator(CLUSTERED, optimizer, engine, ss.TestLoss()), 500, seed)

    dense = reached("dense", 40, 1)
    assert smallest_p(reached("reduced", 40, 0), dense) > LEVEL
    assert smallest_p(reached("reduced", 60, 0), dense) < LEVEL


@slow
@pytest.mark.usefixtures("optimised_xla")
def test_short_vectors_take_a_huge_batch_and_keep_equal_neurons_equal():
    start = ss.FixedOverlaps([[0.1]] * 3, gram=np.ones((3, 3)))
    parts = ss.Network("tanh", 10**12, 3), start, ss.Optax(optax.sgd(1e-5), batch=10**4)
    ds = ss.Simulator(*parts, steps=20, record=[]).run(2, seed=0)
    assert ds.engine == "reduced"
    assert (ds.overlap_final == ds.overlap_final[:, 0]).all()
    assert (ds.overlap_final > 0.1).all()


@slow
@pytest.mark.parametrize(
    ("settings", "transformation"),
    [
        ({}, optax.adam(0.05)),
        ({"spectrum": LAW["spectrum"]}, optax.adam(0.05)),
        ({"data": ss.Finite(30)}, optax.contrib.schedule_free_adamw(0.05)),
    ],
)
@pytest.mark.usefixtures("optimised_xla")
def test_a_run_cut_into_single_steps_and_resumed_has_the_same_bits(
    settings, transformation, tmp_path, request, caplog
):
    observers = [ss.Parameters(), ss.FirstPassage(0.1, stop=True, hold=2)]
    observers += [ss.TrainLoss()] if "data" in settings else [ss.TestLoss()]
    parts = deep(60, **settings), ss.Optax(transformation, batch=12), "lazy", *observers
    sim, path = simulator(*parts, steps=12, record=[1, 5, 8]), tmp_path / "run.nc"
    whole = sim.run(4, seed=0)
    unrecorded = attrs.evolve(sim, record=[]).run(4, seed=0)
    np.testing.assert_array_equal(unrecorded.gram_final, whole.gram_final)
    request.getfixturevalue("tiny_slices")
    cut = sim.run(3, seed=0, out=path, hooks=[StopAfter(3)])
    assert (cut.status == "unfinished").any()
    with caplog.at_level("INFO", "spikesim"):
        xr.testing.assert_equal(sim.run(4, seed=0, out=path, if_exists="resume"), whole)
    assert ("repeats its earlier steps" in caplog.text) == ("data" in settings)


@slow
def test_auto_takes_it_for_a_large_batch_only():
    def engine(batch):
        return simulator(deep(2000), ss.Adam(0.01, batch=batch), "auto", steps=1).run(seed=0).engine

    assert (engine(2), engine(256)) == ("dense", "lazy")


def contrastive(params, batch):
    return jnp.mean((batch.features @ batch.features.T) @ (batch.features @ params["w"].T) ** 2)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"loss": contrastive}, r"test_jax_lazy.py:\d+ multiplies a sample by a sample"),
        ({"metrics": lambda *both: {"other": contrastive(*both)}}, "a metric may need more"),
        ({"loss": lambda params, batch: jnp.abs(params["w"]).sum()}, "depend on the coordinates"),
        ({"gaussians": 1}, "`gaussians`"),
        ({"tokens": 2, "clusters": LAW["clusters"]}, "`tokens` and `clusters`"),
    ],
)
def test_what_needs_more_than_fields_is_refused_by_name(settings, reason):
    settings = {"loss": lambda params, batch: jnp.mean(batch.features @ params["w"].T)} | settings
    with pytest.raises(ValueError, match=f"engine='lazy' cannot run this.*{reason}"):
        simulator(ss.JaxModel(d=8, width=2, **settings), ss.Adam(0.1, batch=4), "lazy").run(seed=0)


def test_an_autoencoders_loss_is_not_made_up_for_an_optimizer_that_reads_it():
    with pytest.raises(ValueError, match="multiplies a sample by a sample"):
        simulator(ENCODER, ss.Optax(optax.polyak_sgd(), batch=4), "lazy").run(seed=0)
