"""On a spectrum, basis="random" is a Haar-random basis, whoever takes the steps."""

import functools

import attrs
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

from spikesim import (
    Adam,
    FromRun,
    JaxModel,
    Model,
    Optax,
    Optimizer,
    PowerLaw,
    Pretrained,
    Simulator,
    SpikesimError,
    Uniform,
    Weights,
    load,
    resume,
)

D, STEPS, RATE, REPLICAS = 10, 250, 0.05, 64
LAW, J = PowerLaw(3.0, 0.5), np.arange(1.0, D + 1)
TARGET = J**-0.5 / np.linalg.norm(J**-0.5)


class OwnAdam(Optimizer):
    def initial_state(self, x):
        return {"mean": np.zeros_like(x), "square": np.zeros_like(x), "count": 0}

    def update(self, x, gradient, step_size, state):
        state["count"] += 1
        state["mean"] = 0.9 * state["mean"] + 0.1 * gradient
        state["square"] = 0.999 * state["square"] + 0.001 * gradient**2
        mean = state["mean"] / (1 - 0.9 ** state["count"])
        square = state["square"] / (1 - 0.999 ** state["count"])
        return x - step_size * mean / (np.sqrt(square) + 1e-8)


def square_loss(params, batch):
    return jnp.mean((batch.features @ params["w"][0] - batch.labels) ** 2)


NEURON = Model("linear", D, spectrum=LAW)
PARTS = {
    "compiled": (NEURON, Adam(RATE)),
    "plugin": (NEURON, OwnAdam(RATE)),
    "optax": (NEURON, Optax(optax.adam(RATE))),
    "jax model": (JaxModel(square_loss, D, 1, teacher="linear", spectrum=LAW), Adam(RATE)),
}


@functools.cache
def literal_errors(basis):
    """The distance from the target, after Adam on whole vectors."""
    rng, count, adam = np.random.default_rng(0), 1000, OwnAdam(RATE)
    turns = stats.ortho_group.rvs(D, count, random_state=rng) if basis == "random" else np.eye(D)
    w = rng.standard_normal((count, 1, D))
    w /= np.linalg.norm(w, axis=-1, keepdims=True)
    state, target = adam.initial_state(w), TARGET[None] @ turns
    for _ in range(STEPS):
        a = (rng.standard_normal((count, 1, D)) * J**-1.5) @ turns
        w = adam.update(w, 2 * ((w - target) * a).sum(-1, keepdims=True) * a, RATE, state)
    return np.linalg.norm(w - target, axis=-1).ravel()


def simulator(name, start, steps):
    model, optimizer = PARTS[name]
    return Simulator(model, start, optimizer, steps=steps, observers=[Weights()], record=[])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "basis"), [*((name, "random") for name in PARTS), ("compiled", "axes")]
)
def test_adam_has_the_law_of_the_literal_loop(name, basis):
    sim = simulator(name, Uniform(), STEPS)
    if basis == "axes":
        sim = attrs.evolve(sim, model=attrs.evolve(sim.model, basis=basis))
    weights = sim.run(REPLICAS, seed=0).weights.isel(step=-1).values.reshape(REPLICAS, D)
    errors = np.linalg.norm(weights - TARGET, axis=1)
    other = "axes" if basis == "random" else "random"
    assert stats.ks_2samp(errors, literal_errors(basis)).pvalue > 1e-3
    assert stats.ks_2samp(errors, literal_errors(other)).pvalue < 1e-9


def first_move(ds):
    """Adam's first step moves each of its own coordinates by the step size."""
    return ds.weights.diff("step").values.reshape(-1, D) / RATE


@pytest.mark.slow
@pytest.mark.parametrize("name", PARTS)
def test_a_later_stage_keeps_each_replica_s_basis(name, tmp_path):
    """Vectors of ±1 in one basis have whole numbers as their dot products."""
    first = simulator("compiled", Uniform(), 1)
    before = first_move(first.run(4, seed=0, out=tmp_path / "first.nc"))
    after = first_move(simulator(name, FromRun(tmp_path / "first.nc"), 1).run(4, seed=1))
    staged = simulator(name, Pretrained(first), 1).run(4, seed=2, out=tmp_path / "staged.nc")
    earlier = first_move(load(tmp_path / "staged.nc", stage=0))
    for pair in (before, after), (earlier, first_move(staged)):
        products = np.sum(np.multiply(*pair), axis=1)
        np.testing.assert_allclose(products, products.round(), atol=0.01)
    strangers = np.sum(before * earlier, axis=1)
    assert abs(strangers - strangers.round()).max() > 0.1


def test_a_file_holds_no_basis_and_resumes_in_the_same_one(tmp_path):
    sim = Simulator(Model("linear", 300, spectrum=LAW), Uniform(), Adam(RATE), steps=5, record=[])
    sim.run(4, seed=0, out=(path := tmp_path / "run.nc"))
    assert path.stat().st_size < 8 * 300**2
    whole = attrs.evolve(sim, steps=10).run(4, seed=0)
    np.testing.assert_array_equal(resume(path, steps=10).m1_final, whole.m1_final)


def test_a_basis_too_large_for_memory_is_refused_with_the_remedy():
    with pytest.raises(SpikesimError, match=r"Lower `d` or `replicas`.*basis='axes'"):
        Simulator(Model("linear", 10**5, spectrum=LAW), Uniform(), Adam(RATE), steps=1).run()
