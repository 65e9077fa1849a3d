"""The exact engines, through `Simulator.run`, against the baselines and each other."""

import math
import time

import attrs

from spikesim import Activation, FirstPassage, Fixed, Model, Simulator, SphericalSGD, Uniform

from . import baselines
from .timing import Task, against_fastest, compare, one_core, report

D, LAM, ETA, SIZE, REPLICAS = 1000, 1.0, 0.45, 1e-7, 256
PAPER = Simulator(Model("hermite3", D, LAM, ETA), Uniform(), SphericalSGD(SIZE), steps=300_000)


def with_model(**changes):
    return attrs.evolve(PAPER, model=attrs.evolve(PAPER.model, **changes))


def task(sim, replicas=REPLICAS, threads=1):
    def run():
        return sim.run(replicas, seed=0, threads=threads, progress=False)

    return Task(run, int(run().steps_done.sum()))


def mostly_stopped():
    """Nine replicas in ten start beyond the level, and the rest never reach it."""
    start = attrs.evolve(PAPER, steps=0).run(REPLICAS, seed=0).m1_final
    level = float(start.quantile(0.1))
    passage = FirstPassage(level, stop=True, hold=1)
    return attrs.evolve(PAPER, optimizer=SphericalSGD(1e-13), observers=[passage], steps=2_000_000)


def against_baselines():
    setting = D, LAM, ETA, SIZE
    loops = {
        "NumPy": Task(lambda: baselines.numpy_loop(*setting, 15_000), 15_000),
        "BLAS": Task(lambda: baselines.blas_loop(*setting, 15_000), 15_000),
        "JAX": Task(baselines.jax_scan(*setting, 50, REPLICAS), 50 * REPLICAS),
    }
    against_fastest("reduced, 256 replicas", task(PAPER), loops, rounds=15)
    against_fastest("reduced, one replica", task(attrs.evolve(PAPER, steps=10**7), 1), loops)
    against_fastest("dense", task(attrs.evolve(PAPER, engine="dense"), 1), loops)


def against_hermite3():
    cubic = Activation("cubic", lambda x: x**3 - 3 * x, lambda x: 3 * x**2 - 3)
    activations = {name: name for name in ("relu", "tanh", "erf", "gelu")} | {
        "hermite3 from a plugin, with df": cubic,
        "hermite3 from a plugin, without df": Activation("cubic", cubic.f),
        "swish from a plugin, without df": Activation("swish", lambda x: x / (1 + math.exp(-x))),
    }
    huge = attrs.evolve(with_model(d=10**9), initializer=Fixed(0.5), optimizer=SphericalSGD(1e-13))
    variants = {"d = 1e9": huge, "90% stopped": mostly_stopped()}
    variants |= {name: with_model(activation=value) for name, value in activations.items()}
    reduced = task(PAPER)
    for name, sim in variants.items():
        compare(f"{name}: time against the first row", task(sim), reduced)


def main():
    with one_core():
        against_baselines()
        against_hermite3()
    longer = attrs.evolve(PAPER, steps=1_000_000)
    one, two = task(longer), task(longer, threads=2)
    compare("reduced: speed of two threads against one", one, two, rounds=21)
    began = time.process_time()
    seconds = sum(two.cost() * two.units for _ in range(5))
    report(
        "the two threads: CPU time against the time taken", (time.process_time() - began) / seconds
    )
