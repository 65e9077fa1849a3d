"""Networks on both exact engines, through `Simulator.run`, against the baselines."""

from functools import partial

import attrs
import numpy as np

from spikesim import SGD, Adam, Every, Finite, Model, Network, Simulator, Table, Teacher, Uniform

from . import network_baselines as loops
from .engines import task
from .timing import Task, against_fastest, compare, one_core

D, SIZE, SAMPLES = 1000, 1e-4, 3000


def committee(width, rank, steps, optimizer=None, engine="reduced", d=D, **model):
    network = Network("scaled_erf", d, width, **{"teacher": Teacher("scaled_erf", rank)} | model)
    optimizer = optimizer or SGD(delta=SIZE * D)
    return Simulator(network, Uniform(), optimizer, steps=steps, engine=engine)


def against_loops(what, ours, numpy_loop, **others):
    against_fastest(what, ours, {"NumPy": numpy_loop} | others)


def against_sgd(what, ours, width, rank, training_set=None, **others):
    loop = partial(loops.numpy_sgd, D, width, rank, SIZE, 6000, training_set)
    against_loops(what, ours, Task(loop, 6000), BLAS=Task(partial(loop, True), 6000), **others)


def sgd_scan(width, rank, steps=100, replicas=64, batch=1):
    return Task(loops.jax_sgd(D, width, rank, SIZE, steps, replicas, batch), steps * replicas)


def reduced():
    neuron = Simulator(Model("hermite3", D), Uniform(), SGD(1e-7, weight_decay=0.1), steps=10**6)
    loop = Task(partial(loops.numpy_neuron, D, 1e-7, 20_000, 0.1), 20_000)
    against_loops("Model with SGD and weight decay, 256 replicas", task(neuron), loop)
    for width, rank, steps in (2, 2, 800_000), (8, 4, 250_000), (32, 4, 50_000):
        ours = task(committee(width, rank, steps), 64)
        what = f"width {width}, rank {rank}, 64 replicas"
        against_sgd(what, ours, width, rank, JAX=sgd_scan(width, rank))
    alone = task(committee(8, 4, 10**6), 1)
    against_sgd("width 8, rank 4, one replica", alone, 8, 4, JAX=sgd_scan(8, 4, 5000, 1))
    loop = Task(partial(loops.numba_reduced, D, 8, 4, SIZE, 10**6), 10**6)
    compare("  and against a numba loop of the reduced step", loop, alone, 7)
    batched = task(committee(8, 4, 300, SGD(SIZE, batch=256)), 64)
    loop = Task(partial(loops.numpy_batches, D, 8, 4, SIZE, 50, 256), 50)
    against_loops("width 8, rank 4, batch 256", batched, loop, JAX=sgd_scan(8, 4, 10, 4, 256))
    huge, usual = (task(committee(8, 4, 80_000, d=d), 64) for d in (10**9, D))
    compare("d = 1e9: time against d = 1000", huge, usual)


def dense():
    def ours(steps, optimizer=None, **model):
        return task(committee(8, 4, steps, optimizer, "dense", **model), 1)

    training_set = loops.draw(np.random.default_rng(1), SAMPLES, D, 4)
    against_sgd("dense, SGD", ours(90_000), 8, 4, JAX=sgd_scan(8, 4, 5000, 1))
    loop = Task(partial(loops.numpy_adam, D, 8, 4, SIZE, 4000), 4000)
    for basis in "axes", "random":  # the loop's target is on the axes
        against_loops(f"dense, Adam, basis={basis!r}", ours(20_000, Adam(SIZE), basis=basis), loop)
    finite = ours(100 * SAMPLES, data=Finite(SAMPLES))
    against_sgd("dense, a finite set", finite, 8, 4, training_set=training_set)
    loop = Task(partial(loops.numpy_batches, D, 8, 4, SIZE, 40, SAMPLES, training_set), 40)
    descent = SGD(SIZE, batch=SAMPLES)
    against_loops(
        "dense, a finite set's full batch", ours(150, descent, data=Finite(SAMPLES)), loop
    )
    table = committee(8, 4, 100, descent, "dense", teacher=None, data=Table(*training_set))
    against_loops(
        "dense, a table's full batch", task(attrs.evolve(table, record=Every(50)), 1), loop
    )


def main():
    with one_core():
        reduced()
        dense()
