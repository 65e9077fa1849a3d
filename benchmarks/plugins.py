"""What users' own functions and optimizers cost."""

import math
import time

import numpy as np

from spikesim import (
    Activation,
    Loss,
    Model,
    Network,
    Optimizer,
    Simulator,
    SphericalSGD,
    Uniform,
    sweep,
)

from .engines import task
from .networks import committee
from .timing import Task, compare, one_core, report

D, SIZE, STEPS = 200, 1e-3, 30_000


class SignSGD(Optimizer):
    def update(self, x, gradient, step_size, state):
        return x - step_size * np.sign(gradient)


def by_signs(model):
    return task(Simulator(model, Uniform(), SignSGD(SIZE), steps=STEPS, engine="dense"), 1)


def own_loop():
    rng = np.random.default_rng(0)
    x, overlaps = rng.standard_normal(D) / math.sqrt(D), np.empty(STEPS)
    for step in range(STEPS):
        a = rng.standard_normal(D)
        output = math.tanh(a @ x)
        gradient = 2 * (output - math.tanh(a[0])) * (1 - output**2) * a
        x = x - SIZE * np.sign(gradient)
        overlaps[step] = x[0] / math.sqrt(x @ x)


def own_network_loop():
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((4, D)) / math.sqrt(D)
    for _ in range(STEPS):
        a = rng.standard_normal(D)
        values = np.tanh(weights @ a)
        factors = (values.sum() / 4 - math.tanh(a[0])) / 2 * (1 - values**2)
        weights -= SIZE * np.sign(factors[:, None] * a)


def two_erfs(z1, z2):
    return (math.erf(z1 * math.sqrt(0.5)) + math.erf(z2 * math.sqrt(0.5))) / 2


def swish(beta):
    return Activation("swish", lambda x: x / (1 + math.exp(-beta * x)), params={"beta": beta})


def family():
    def build(activation):
        return Simulator(Model(activation, 100), Uniform(), SphericalSGD(delta=0.1), steps=100)

    def seconds(activations):
        began = time.perf_counter()
        sweep(build, {"activation": list(activations)}, seed=0, progress=False)
        return time.perf_counter() - began

    leaky = [f"leaky_relu:slope={slope}" for slope in np.linspace(0, 0.9, 200)]
    seconds(leaky[:2])
    own, built_in = seconds(map(swish, np.linspace(1, 3, 200).tolist())), seconds(leaky)
    detail = f"{own:.2f} s / {built_in:.2f} s"
    report("200 values of a plugin family: time against a built-in one", own / built_in, detail)


def main():
    square = Loss("own", lambda output, label: (output - label) ** 2)
    with one_core():
        built_in = task(committee(2, 2, 200_000), 64)
        for what, model in ("loss", {"loss": square}), ("teacher function", {"teacher": two_erfs}):
            own = task(committee(2, 2, 200_000, **model), 64)
            compare(f"a plugin's {what}: time against the built-in", own, built_in)
        for basis in "axes", "random":  # the loops' target is on the axes
            neuron, four = Model("tanh", D, basis=basis), Network("tanh", D, 4, basis=basis)
            what = f"a one-line optimizer, basis={basis!r}: time against the user's loop"
            compare(what, by_signs(neuron), Task(own_loop, STEPS))
            compare("  the same, on four neurons", by_signs(four), Task(own_network_loop, STEPS))
        family()
