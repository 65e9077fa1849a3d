"""The JAX engine through `Simulator.run`, against a user's own loops on whole vectors.

`python -m benchmarks.jax_engine` times the sweep over learning rates alone.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

from spikesim import JaxModel, Optax, Simulator, Teacher, Uniform, sweep
from spikesim._engines.jax import sharing
from spikesim._model.jax_model import Batch

from .timing import Task, against_fastest, compare, duration, one_core

D, WIDTH, REPLICAS, SIZE = 1000, 8, 64, 1e-4


def loss(params, batch):
    hidden = jnp.tanh(batch.features @ params["w"].T)
    if "mix" in params:
        hidden = jnp.tanh(hidden @ params["mix"])
    return jnp.mean((hidden @ params["head"] - batch.labels) ** 2)


def small_arrays(layers):
    return {"head": np.ones(WIDTH) / WIDTH} | ({"mix": np.eye(WIDTH)} if layers == 3 else {})


def muon_axes(params):
    """The inputs of w are on its second axis. Adam moves the head."""
    axes = optax.contrib.MuonDimensionNumbers
    return {name: {"w": axes(1, 0), "mix": axes(0, 1)}.get(name) for name in params}


def simulator(layers, transformation, batch, steps, d=D):
    model = JaxModel(loss, d, WIDTH, params=small_arrays(layers), teacher=Teacher("tanh", 2))
    return Simulator(model, Uniform(), Optax(transformation, batch), steps=steps, record=[])


def ours(*settings, **more):
    sim = simulator(*settings, **more)
    return Task(lambda: sim.run(REPLICAS, seed=0, progress=False), sim.steps * REPLICAS)


def jax_loop(layers, transformation, batch, steps, replicas=REPLICAS):
    def step(carried, key):
        params, state = carried
        features = jax.random.normal(key, (batch, D))
        slopes = jax.grad(loss)(params, Batch(features, jnp.tanh(features[:, :2]).mean(1)))
        changes, state = transformation.update(slopes, state, params)
        return (optax.apply_updates(params, changes), state), None

    @jax.jit
    @jax.vmap
    def train(key):
        params = small_arrays(layers) | {"w": jax.random.normal(key, (WIDTH, D)) / D**0.5}
        first = params, transformation.init(params)
        return jax.lax.scan(step, first, jax.random.split(key, steps))[0][0]

    def run():
        with jax.enable_x64(True):
            jax.block_until_ready(train(jax.random.split(jax.random.key(0), replicas)))

    return Task(run, steps * replicas)


def numpy_batch_loop(batch, steps, with_adam):
    def run():
        rng, head = np.random.Generator(np.random.SFC64(0)), small_arrays(2)["head"]
        w = rng.standard_normal((WIDTH, D)) / D**0.5
        moments = [np.zeros((2, *theta.shape)) for theta in (w, head)]
        for step in range(1, steps + 1):
            a = rng.standard_normal((batch, D))
            hidden = np.tanh(a @ w.T)
            error = 2 * (hidden @ head - np.tanh(a[:, :2]).mean(1)) / batch
            slopes = (error[:, None] * head * (1 - hidden * hidden)).T @ a, error @ hidden
            for theta, slope, (mean, square) in zip((w, head), slopes, moments, strict=True):
                if with_adam:
                    mean += 0.1 * (slope - mean)
                    square += 0.001 * (slope * slope - square)
                    slope = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
                theta -= SIZE * slope

    return Task(run, steps)


def lazy_rows(batch=512):
    """One replica. SGD runs on short vectors, and Adam on the lazy engine."""
    for name, transformation, steps in ("SGD", optax.sgd, 4000), ("Adam", optax.adam, 1000):
        sim = simulator(2, transformation(SIZE), batch, steps)
        run = Task(lambda sim=sim: sim.run(1, seed=0, progress=False), steps)
        loops = {
            "NumPy": numpy_batch_loop(batch, 30, name == "Adam"),
            "JAX": jax_loop(2, transformation(SIZE), batch, 10, replicas=1),
        }
        against_fastest(f"{name}, batch {batch} (must 20, goal 60)", run, loops, 3)


def numpy_loop(layers, steps):
    """Plain SGD on one sample at a time."""

    def run():
        rng, small = np.random.default_rng(0), small_arrays(layers)
        w, head, mix = rng.standard_normal((WIDTH, D)) / D**0.5, small["head"], small.get("mix")
        for _ in range(steps):
            a = rng.standard_normal(D)
            top = hidden = np.tanh(w @ a)
            if mix is not None:
                top = np.tanh(hidden @ mix)
            error = 2 * SIZE * (top @ head - np.tanh(a[:2]).mean())
            back = error * head * (1 - top * top)
            head -= error * top
            if mix is not None:
                back, mix = mix @ back * (1 - hidden * hidden), mix - np.outer(hidden, back)
            w -= np.outer(back, a)

    return Task(run, steps)


def rates(count, steps):
    """A sweep whose cells each build their model, with nothing traced, proved or compiled yet."""

    def run():
        jax.clear_caches()
        sharing._slot.cache_clear()
        grid = {"rate": SIZE * np.geomspace(1, 10, count)}
        sweep(
            lambda rate: simulator(3, optax.sgd(rate), 1, steps),
            grid,
            replicas=8,
            seed=0,
            progress=False,
        )

    return Task(run)


def compare_rates(count=16, steps=1000, rounds=3):
    what = f"{count} learning rates: time against one (must 3, goal 1.5)"
    compare(what, rates(count, steps), rates(1, steps), rounds)


def main():
    sgd, adam = optax.sgd(SIZE), optax.adam(SIZE)
    muon = optax.contrib.muon(SIZE, muon_weight_dimension_numbers=muon_axes)
    with one_core():
        for name, settings in {"SGD": (3, sgd, 1, 1), "Muon": (3, muon, 16, 1)}.items():
            began = time.perf_counter()
            simulator(*settings).run(seed=0, progress=False)
            print(
                f"{name}: tracing, proof and compiling take", duration(time.perf_counter() - began)
            )
        for layers in 2, 3:
            loops = {"NumPy": numpy_loop(layers, 10_000), "JAX": jax_loop(layers, sgd, 1, 100)}
            faster = min(loops, key=lambda name: min(loops[name].cost() for _ in range(3)))
            what = f"{layers} layers, batch 1: speed against {faster}"
            compare(what, loops[faster], ours(layers, sgd, 1, 20_000), 5)
        what = "Muon, batch 16: speed against JAX"
        compare(what, jax_loop(2, muon, 16, 10), ours(2, muon, 16, 500), 5)
        huge, usual = (ours(2, sgd, 1, 20_000, d=d) for d in (10**12, D))
        compare("d = 1e12: time against d = 1000", huge, usual, 5)
        compare(
            "Adam, dense: time against JAX", ours(2, adam, 1, 200), jax_loop(2, adam, 1, 200), 5
        )
        lazy_rows()
        compare_rates()


if __name__ == "__main__":
    with one_core():
        compare_rates()
