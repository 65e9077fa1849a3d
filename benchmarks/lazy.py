"""The lazy engine against NumPy on real samples, with one core and one replica."""

import subprocess
import sys
import time

import attrs
import numpy as np

from spikesim import SGD, Adam, Finite, Model, Network, Simulator, Uniform

from .timing import Task, compare, duration, one_core, report

D = 10**4
_MEASURED_STEPS = 4  # of the stored loop, whose steps all cost the same


def logistic(d, steps):
    model = Model("linear", d, teacher="sign", loss="logistic", data=Finite(3 * d))
    return Simulator(model, Uniform(), SGD(1.0, batch=3 * d), steps=steps)


def task(simulator, units=1):
    return Task(lambda: simulator.run(seed=0, threads=1, progress=False), units)


def generator():
    return np.random.Generator(np.random.SFC64(0))  # NumPy's quickest


def stored_costs():
    """The seconds to draw the matrix, and those of one step on it."""
    began, rng = time.perf_counter(), generator()
    features = rng.standard_normal((3 * D, D))
    labels, weights = np.sign(features[:, 0]), rng.standard_normal(D) / D**0.5
    drawn = time.perf_counter()
    for _ in range(_MEASURED_STEPS):
        weights += labels / (1 + np.exp(labels * (features @ weights))) @ features / len(labels)
    return drawn - began, (time.perf_counter() - drawn) / _MEASURED_STEPS


def adam_loop(width, batch, steps):
    rng = generator()
    weights, features = rng.standard_normal((width, D)) / D**0.5, np.empty((batch, D))
    mean, square = np.zeros((2, width, D))
    for step in range(1, steps + 1):
        rng.standard_normal(out=features)
        values = np.tanh(features @ weights.T)
        errors = 2 / (batch * width) * (values.mean(1) - np.tanh(features[:, 0]))
        gradient = (errors[:, None] * (1 - values**2)).T @ features
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        weights -= 1e-4 / (1 - 0.9**step) * mean / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)


def peak_gigabytes(d):
    """Of a whole process, its libraries included."""
    code = (
        f"import resource, benchmarks.lazy as b; b.task(b.logistic({d}, 100)).run();"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", code])) * 1024 / 1e9


def main():
    print(f"100 steps at d = 1e5 peak at {peak_gigabytes(10 * D):.2f} GB")
    with one_core():
        drawing, step = min(stored_costs() for _ in range(2))
        for steps in 100, 1000:
            ours = min(task(logistic(D, steps)).cost() for _ in range(3))
            stored = drawing + steps * step
            what = f"logistic regression, {steps:,} full steps: speed against a stored matrix"
            report(what, stored / ours, f"{duration(stored)} / {duration(ours)}")
        larger, smaller = (task(logistic(d, 100)) for d in (10 * D, D))
        compare("100 steps: time at d = 1e5 over that at 1e4", larger, smaller, rounds=2)
        for width, batch, steps in (1, 256, 2000), (8, 1024, 500):
            sim = Simulator(
                Network("tanh", D, width), Uniform(), Adam(1e-4, batch=batch), steps=steps
            )
            loop = Task(lambda w=width, b=batch: adam_loop(w, b, 5), 5)
            what = f"fresh Adam, width {width}, batch {batch}: speed against NumPy"
            compare(what, loop, task(attrs.evolve(sim, record=[]), steps), rounds=5)
        small = attrs.evolve(logistic(1000, 20 * 375), optimizer=SGD(0.01, batch=8))
        dense = attrs.evolve(small, engine="dense")
        compare("batch 8 over 20 epochs: time of auto over dense", task(small), task(dense))
