"""Spectra and clusters on the reduced engine, against NumPy loops that update by BLAS."""

from functools import partial

import numpy as np
from scipy.linalg.blas import dger
from scipy.special import erf

from spikesim import (
    SGD,
    Clusters,
    Network,
    PowerLaw,
    RandomFeatures,
    Simulator,
    Teacher,
    TestLoss,
    Uniform,
)

from .engines import task
from .network_baselines import ROOT_HALF, factors, start
from .timing import Task, compare, duration, one_core

SIZE, LAW = 1e-3, PowerLaw(1.2, 0.7)
MEANS, LABELS = np.array([[2.0, 0], [-2, 0], [0, 2], [0, -2]]), np.array([1.0, 1, -1, -1])


def numpy_power_law(d, width, steps):
    rng, weights = start(d, width)
    j, a = np.arange(1.0, d + 1), np.empty(d)
    deviations, target = j**-0.6, j**-0.7 / np.linalg.norm(j**-0.7)
    for _ in range(steps):
        rng.standard_normal(out=a)
        a *= deviations
        h = factors(weights, a, erf(ROOT_HALF * (a @ target)))
        dger(-SIZE, a, h, a=weights.T, overwrite_a=True)


def numpy_clusters(d, width, steps):
    rng, weights = start(d, width)
    readout, bias = rng.standard_normal(width) / width**0.5, np.zeros(width)
    for _ in range(steps // 50):  # in blocks, which spares most calls
        features, clusters = rng.standard_normal((50, d)), rng.integers(4, size=50)
        features[:, :2] += MEANS[clusters]
        for a, label in zip(features, LABELS[clusters].tolist(), strict=True):
            hidden = np.maximum(weights @ a + bias, 0)
            move = SIZE * label / (1 + np.exp(label * (readout @ hidden)))
            h = move * readout * (hidden > 0)
            dger(1.0, a, h, a=weights.T, overwrite_a=True)
            readout += move * hidden
            bias += h


def ours(model, steps):
    return task(Simulator(model, Uniform(), SGD(SIZE), steps=steps, record=[]), 64)


def on_power_law(d, width, steps):
    return ours(Network("scaled_erf", d, width, spectrum=LAW), steps)


def many_directions(d, rank=300):
    return Task(lambda: Network("relu", d, 4, teacher=Teacher("relu", rank), spectrum=LAW))


def many_classes(count=1000):
    """A run with one record of `TestLoss`."""
    clusters = Clusters(np.random.default_rng(0).standard_normal((count, 8)), range(count))
    model = Network("relu", 1000, 16, clusters=clusters, loss="cross_entropy")
    return task(Simulator(model, Uniform(), SGD(SIZE), steps=0, observers=[TestLoss()]), 1)


def waits():
    rows = {
        f"building a power law of rank 300, d = 1e{n}": many_directions(10**n) for n in (3, 5, 9)
    }
    for what, job in (rows | {"the test loss on 1,000 classes": many_classes()}).items():
        seconds = min(Task(job.run).cost() for _ in range(3))
        print(f"{what} (must 1 s):", duration(seconds), flush=True)


def random_features(d):
    return Task(lambda: Network("linear", d, spectrum=RandomFeatures(LAW, 4 * d)))


def main():
    with one_core():
        for width, steps in (1, 20_000), (8, 4000):
            loop = Task(partial(numpy_power_law, 10**5, width, 100), 100)
            what = f"power law, d = 1e5, width {width}: speed against BLAS"
            compare(what, loop, on_power_law(10**5, width, steps), rounds=5)
        xor = Network("relu", 1000, 8, clusters=Clusters(MEANS, LABELS), loss="logistic")
        loop = Task(partial(numpy_clusters, 1000, 8, 10_000), 10_000)
        compare("four clusters, width 8: speed against BLAS", loop, ours(xor, 80_000), rounds=5)
        huge, usual = (on_power_law(d, 1, 10_000) for d in (10**12, 10**6))
        compare("power law, d = 1e12: time against d = 1e6", huge, usual, rounds=5)
        waits()
        what = "building random features, d = 1e8 (2 s at most): against 1e4"
        compare(what, random_features(10**8), random_features(10**4), rounds=5)
