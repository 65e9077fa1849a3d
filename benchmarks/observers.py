"""What one record of an observer costs on a wide network, against a user's own NumPy."""

import math

import numpy as np

from spikesim import SGD, Activation, Network, PopulationLoss, Probe, Simulator, Uniform

from .timing import Task, compare

SAMPLES = 10**4  # for the baseline's loss, which is then good to about 1.5%
ELU = Activation("a plugin's elu", lambda x: np.where(x > 0, x, np.exp(np.minimum(x, 0)) - 1))
ELU_OF_NUMBERS = Activation("the same with `math`", lambda x: x if x > 0 else math.exp(x) - 1)


def one_record(model, observer):
    """The whole run, with its start."""
    sim = Simulator(model, Uniform(), SGD(0.01), steps=0, observers=[observer])
    return Task(lambda: sim.run(seed=0, threads=1))


def unit_neurons(model, rng):
    weights = rng.standard_normal((model.width, model.d))
    return weights / np.linalg.norm(weights, axis=1, keepdims=True)


def loss_on_samples(model, activation):
    rng = np.random.default_rng(0)
    weights, features = unit_neurons(model, rng), rng.standard_normal((SAMPLES, model.d))
    return np.mean((activation(features @ weights.T).mean(1) - activation(features[:, 0])) ** 2)


def probe_by_kernel(model):
    """Relu's arc-cosine kernel, and least squares."""

    def kernel(cosine):
        angle = np.arccos(cosine.clip(-1, 1))
        return (np.sin(angle) + (np.pi - angle) * cosine) / (2 * np.pi)

    weights = unit_neurons(model, np.random.default_rng(0))
    with_labels = kernel(weights[:, 0])
    return 0.5 - with_labels @ np.linalg.lstsq(kernel(weights @ weights.T), with_labels)[0]


def population_loss():
    for activation in "relu", "erf", "tanh", ELU, ELU_OF_NUMBERS:
        model = Network(activation, 1000, 800)
        on_arrays = ELU if activation is ELU_OF_NUMBERS else model.activation
        compare(
            f"PopulationLoss, width 800, {model.activation}: against 10⁴ samples",
            Task(lambda model=model, f=on_arrays: loss_on_samples(model, f)),
            one_record(model, PopulationLoss()),
            rounds=3,
        )


def probe():
    model = Network("relu", 2048, 2048)
    baseline = Task(lambda: probe_by_kernel(model))
    compare("Probe, width = d = 2,048: against lstsq", baseline, one_record(model, Probe()), 3)


def main():
    population_loss()
    probe()
