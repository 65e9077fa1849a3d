"""How long theory takes: the loss on many points, a map of the basin, and a run's cautions."""

import argparse
import time

import numpy as np

from spikesim import (
    SGD,
    Activation,
    FixedOverlaps,
    Model,
    Network,
    SphericalSGD,
    Teacher,
    theory,
)
from spikesim.theory._neuron.step_size import cautions


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def plateau():
    teacher = Teacher("scaled_erf", rank=8, readout=1.0)
    committee = Network("scaled_erf", 10**4, width=8, teacher=teacher, readout=1.0)
    start = FixedOverlaps(np.random.default_rng(0).normal(0, 0.01, (8, 8)))
    began = time.perf_counter()
    path = theory.flow(committee, start, np.linspace(0, 600, 201), SGD(delta=0.1))
    loss = path.population_loss.values
    print(
        f"the flow of an erf committee of width 8: {time.perf_counter() - began:.1f} s, through a "
        f"plateau at {loss[10]:.2g} down to {loss[-1]:.0e}"
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10**6, help="of the loss")
    parser.add_argument("--side", type=int, default=200, help="of the basin's map")
    options = parser.parse_args(argv)

    rng = np.random.default_rng(0)
    radius, angle = np.sqrt(rng.random(options.points)), rng.uniform(0, 2 * np.pi, options.points)
    points = radius * np.cos(angle), radius * np.sin(angle)
    m1, m2 = np.meshgrid(*[np.linspace(-1, 1, options.side)] * 2)
    m1[np.hypot(m1, m2) > 1] = np.nan
    starts = np.tile([0.4, 0.8, 0.2**0.5], (100, 1))
    run = SphericalSGD(1e-7), 10**6, starts
    theory.fixed_points(Model("linear", 10, 1, 0.5))  # so that no row pays for importing SciPy

    plateau()
    loss, basin = f"Loss on {options.points:,} points", f"{options.side} × {options.side} basin"
    print(f"| Activation | {loss} | {basin} | Cautions, first | Cautions, later |")
    print("|---|---|---|---|---|")
    clipped = Activation("clip(x, -1, 1), a user's function", lambda x: np.clip(x, -1, 1))
    for activation in "hermite3", "relu", "tanh", clipped:
        model = Model(activation, d=1000, lam=1.0, eta=0.45)
        first, *later = (1e3 * seconds(cautions, model, *run) for _ in range(21))
        print(
            f"| {model.activation} | {seconds(theory.population_loss, model, *points):.2f} s "
            f"| {seconds(theory.in_basin, model, m1, m2):.2f} s "
            f"| {first:.1f} ms | {np.median(later):.1f} ms |"
        )


if __name__ == "__main__":
    main()
