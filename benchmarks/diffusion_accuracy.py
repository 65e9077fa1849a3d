"""Print how well the diffusion engine agrees with the reduced engine, and with theory."""

import argparse
import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import attrs
import numpy as np

from spikesim import (
    PCA,
    Activation,
    Diffusion,
    FirstPassage,
    Fixed,
    Model,
    Simulator,
    SphericalSGD,
    StudentNoise,
    Transfer,
    Uniform,
    analysis,
    sweep,
)

MORE_LEAPING = 2  # diffusion replicas are cheap, so there are more of them
RESAMPLES = 400
ZETAS = [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
EXPONENT_REPLICAS = 1000

# Information exponent 3 with bounded gradients, so exact steps can be large enough to follow it
# along a stiff slow line.
_WEIGHT = math.exp(1.5) / 2
SINES = Activation(
    "sines",
    lambda x: math.sin(x) - _WEIGHT * math.sin(2 * x),
    lambda x: math.cos(x) - 2 * _WEIGHT * math.cos(2 * x),
)


def until(level, model, start, size, steps, batch=1, **how):
    passage = FirstPassage(level, stop=True, **how)
    optimizer = SphericalSGD(size, batch=batch)
    return Simulator(model, start, optimizer, steps=steps, observers=[passage], record=[])


# Each with the replicas that the reduced engine runs.
SETTINGS = {
    "hermite3, escape": (
        until(0.9, Model("hermite3", 50), Fixed(0.12), 4e-7, 900_000),
        2500,
    ),
    "hermite3, noise 3": (
        until(0.9, Model("hermite3", 300, noise=3.0), Fixed(0.25), 2e-7, 1_000_000),
        2000,
    ),
    "hermite3, spike, PCA": (
        until(0.9, Model("hermite3", 1000, 1.0, 0.45), PCA(10_000), 1e-7, 1_500_000),
        1500,
    ),
    "hermite3, spike, edge of the trap": (
        until(0.9, Model("hermite3", 300, 0.5, 1.0), Fixed(0.145), 1.5e-7, 1_200_000),
        2000,
    ),
    "hermite3, spike, fall into the trap": (
        until(0.03, Model("hermite3", 1000, 0.5, 1.0), Fixed(0.08), 2e-7, 600_000, below=True),
        3000,
    ),
    "sines, spike, stiff slow line": (
        until(0.3, Model(SINES, 100, 8.0, 0.2), Fixed(0.147, -0.03), 8e-6, 600_000),
        2500,
    ),
    "hermite2, noise 0.5, batch 4": (
        until(0.9, Model("hermite2", 200, noise=0.5), Uniform(), 3e-5, 40_000, 4, absolute=True),
        6000,
    ),
    "relu": (until(0.9, Model("relu", 1000), Fixed(0.0), 1e-4, 40_000), 8000),
    "relu, spike, Student noise": (
        until(0.9, Model("relu", 1000, 1.0, 0.45, StudentNoise(1.0, 8)), Uniform(), 5e-5, 60_000),
        6000,
    ),
    "relu, noise 1, delta 0.4, up to its plateau": (
        until(0.68, Model("relu", 4000, noise=1.0), Fixed(0.6), 1e-4, 100_000),
        6000,
    ),
    "tanh, noise 3, d = 3": (
        until(0.9, Model("tanh", 3, noise=3.0), Fixed(-0.5), 1e-3, 3000),
        8000,
    ),
}


class Figure(NamedTuple):
    value: float
    error: float  # its standard error


class Outcome(NamedTuple):
    """The share of replicas that passed, and the median and interquartile range of their steps."""

    passed: Figure
    median: Figure
    spread: Figure


def outcome(ds):
    steps = ds.passage_step.values[ds.passed.values]
    share = len(steps) / ds.sizes["replica"]

    def statistics(sample):
        low, median, high = np.quantile(sample, [0.25, 0.5, 0.75])
        return median, high - low

    rng = np.random.default_rng(0)
    errors = np.std([statistics(rng.choice(steps, len(steps))) for _ in range(RESAMPLES)], axis=0)
    passed = Figure(share, math.sqrt(share * (1 - share) / ds.sizes["replica"]))
    return Outcome(passed, *map(Figure, statistics(steps), errors))


def excess(approximate, exact):
    """By what share the first figure exceeds the second."""
    ratio = approximate.value / exact.value
    return Figure(ratio - 1, math.hypot(approximate.error, ratio * exact.error) / exact.value)


def run_exact(simulator, replicas):
    return attrs.evolve(simulator, engine="reduced").run(replicas, 1, threads=1, progress=False)


def run_leaping(simulator, replicas, engine="diffusion"):
    return attrs.evolve(simulator, engine=engine).run(replicas, 2, threads=1, progress=False)


def share_leapt(simulator, steps, engine):
    """Of the first steps. A replica goes on beyond its passage, but that is not compared."""
    ds = run_leaping(attrs.evolve(simulator, steps=int(steps)), 50, engine)
    return ds.steps_leapt.values.sum(dtype=float) / ds.steps_done.values.sum(dtype=float)


def compare(simulator, replicas, engine="diffusion"):
    exact = outcome(run_exact(simulator, replicas))
    leaping = outcome(run_leaping(simulator, MORE_LEAPING * replicas, engine))
    return exact, leaping, share_leapt(simulator, exact.median.value, engine)


def row(name, replicas, exact, leaping, leapt):
    cells = [
        name,
        f"{replicas:,}",
        f"{leapt:.1%}",
        f"{exact.median.value:,.0f}",
        "{:+.2%} ± {:.2%}".format(*excess(leaping.median, exact.median)),
        "{:+.1%} ± {:.1%}".format(*excess(leaping.spread, exact.spread)),
        *("{:.3f} ± {:.3f}".format(*side.passed) for side in (exact, leaping)),
    ]
    return f"| {' | '.join(cells)} |"


def exponents(zetas, replicas, engine="diffusion"):
    """Of d in the samples that hermite3 needs from the overlap d^−ζ/2, over d = 10⁴ to 10⁷."""

    def build(d, zeta):
        size = 0.001 * d**-zeta / d
        simulator = until(0.9, Model("hermite3", d), Transfer(0.5, zeta), size, 10**18)
        return attrs.evolve(simulator, engine=engine)

    grid = {"d": [10**4, 10**5, 10**6, 10**7], "zeta": zetas}
    with ThreadPoolExecutor(1) as executor:
        ds = sweep(build, grid, replicas=replicas, seed=3, executor=executor, progress=False)
    return analysis.scaling_exponent(ds, resamples=RESAMPLES)


def exponent_rows(fit):
    for zeta in fit.zeta.values:
        one = fit.sel(zeta=zeta)
        interval = f"{one.low:.3f} to {one.high:.3f}"
        yield f"| {zeta:g} | {1 + 2 * zeta:g} | {one.estimate:.3f} | {interval} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a fiftieth of the replicas")
    parser.add_argument("--tolerance", type=float, default=Diffusion().tolerance)
    arguments = parser.parse_args()
    engine, fewer = Diffusion(arguments.tolerance), 50 if arguments.quick else 1

    passed = "Passed, exact | Passed, diffusion"
    print(f"| Setting | Replicas | Leapt | Steps | Median | Spread | {passed} |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, (simulator, replicas) in SETTINGS.items():
        found = compare(simulator, replicas // fewer, engine)
        print(row(name, replicas // fewer, *found), flush=True)

    print("\n| ζ | 1 + 2ζ | Fitted | 95% interval |\n|--:|--:|--:|--:|")
    print(*exponent_rows(exponents(ZETAS, EXPONENT_REPLICAS // fewer, engine)), sep="\n")


if __name__ == "__main__":
    main()
