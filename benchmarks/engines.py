"""The exact engines, through `Simulator.run`, against the baselines and each other."""

import importlib.util
import math

import attrs

from spikesim import Activation, FirstPassage, Fixed, Model, Simulator, SphericalSGD, Uniform

from . import baselines
from .timing import one_core, race, report

D, LAM, ETA, SIZE, REPLICAS = 1000, 1.0, 0.45, 1e-7, 256
PAPER = Simulator(Model("hermite3", D, LAM, ETA), Uniform(), SphericalSGD(SIZE), steps=300_000)


def with_model(**changes):
    return attrs.evolve(PAPER, model=attrs.evolve(PAPER.model, **changes))


def task(sim, replicas=REPLICAS, threads=1):
    """A run, and how many steps it really takes."""

    def run():
        return sim.run(replicas, seed=0, threads=threads, progress=False)

    return run, int(run().steps_done.sum())


def mostly_stopped():
    """Nine replicas in ten start beyond the level, and the rest never reach it."""
    start = attrs.evolve(PAPER, steps=0).run(REPLICAS, seed=0).m1_final
    level = float(start.quantile(0.1))
    passage = FirstPassage(level, stop=True)
    return attrs.evolve(PAPER, optimizer=SphericalSGD(1e-13), observers=[passage], steps=2_000_000)


def main():
    cubic = Activation("cubic", lambda x: x**3 - 3 * x, lambda x: 3 * x**2 - 3)
    others = {name: name for name in ("relu", "tanh", "erf", "gelu")} | {
        "hermite3 from a plugin, with df": cubic,
        "hermite3 from a plugin, without df": Activation("cubic", cubic.f),
        "swish from a plugin, without df": Activation("swish", lambda x: x / (1 + math.exp(-x))),
    }
    tasks = {
        "numpy": (lambda: baselines.numpy_loop(D, LAM, ETA, SIZE, 30_000), 30_000),
        "reduced": task(PAPER),
        "two threads": task(attrs.evolve(PAPER, steps=600_000), threads=2),
        "one thread": task(attrs.evolve(PAPER, steps=600_000)),
        "one replica": task(attrs.evolve(PAPER, steps=15_000_000), replicas=1),
        "dense": task(attrs.evolve(PAPER, engine="dense"), replicas=1),
        "d = 1e9": task(
            attrs.evolve(
                with_model(d=10**9), initializer=Fixed(0.5), optimizer=SphericalSGD(delta=D * SIZE)
            )
        ),
        "90% stopped": task(mostly_stopped()),
    } | {name: task(with_model(activation=activation)) for name, activation in others.items()}
    if importlib.util.find_spec("jax"):
        with one_core():
            tasks["jax"] = baselines.jax_scan(D, LAM, ETA, SIZE, 200, REPLICAS), 200 * REPLICAS
            tasks["jax"][0]()
    seconds = race({name: run for name, (run, _) in tasks.items()}, rounds=5)
    cost = {name: 1e9 * seconds[name] / steps for name, (_, steps) in tasks.items()}

    def compare(what, slower, faster):
        report(
            what,
            cost[slower] / cost[faster],
            f"{cost[slower]:,.1f} / {cost[faster]:,.1f} ns a step",
        )

    compare("reduced, 256 replicas: speed against the NumPy loop", "numpy", "reduced")
    if "jax" in cost:
        compare("reduced, 256 replicas: speed against the JAX scan", "jax", "reduced")
    compare("reduced, one replica: speed against the NumPy loop", "numpy", "one replica")
    compare("dense: speed against the NumPy loop", "numpy", "dense")
    compare("reduced: speed of two threads against one", "one thread", "two threads")
    for name in ["d = 1e9", "90% stopped", *others]:
        compare(f"{name}: time against the first row", name, "reduced")
