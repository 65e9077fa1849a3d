"""`sample_complexity` against grids: the steps that it spends, and how near it gets to the optimum.

These are counts, so they do not depend on the machine.
"""

import argparse
import warnings
from functools import partial

import numpy as np

from spikesim import (
    PCA,
    FirstPassage,
    Fixed,
    Model,
    Simulator,
    SphericalSGD,
    SpikesimWarning,
    Uniform,
    analysis,
    sample_complexity,
    sweep,
)

REPLICAS, FINE_REPLICAS = 64, 1024
# The model, the start, the steps (about ten times the answer), and the start of a first guess.
PROBLEMS = {
    "hermite3 after PCA": (Model("hermite3", 64, lam=1.0, eta=0.45), PCA(640), 100_000, 1e-5),
    "hermite2, random start": (Model("hermite2", 100), Uniform(), 20_000, 1e-3),
    "noisy tanh": (Model("tanh", 200, noise=1.0), Fixed(0.0), 25_000, 1e-2),
}


def builder(model, start, steps):
    def build(delta, **_):
        watch = FirstPassage(0.9, stop=True)
        optimizer = SphericalSGD(delta=delta)
        return Simulator(model, start, optimizer, steps=steps, observers=[watch], record=[])

    return build


def medians(build, deltas, replicas):
    grid = {"delta": deltas}
    ds = sweep(build, grid, replicas=replicas, seed=1, common_seed=True, progress=False)
    needed = analysis.samples_to_recover(ds.rename(delta="setting")).estimate  # so none is chosen
    return needed, ds.steps_done.sum().item()


def main(repeats=20):
    warnings.simplefilter("ignore", SpikesimWarning)  # grids try steps that are too large
    for name, (model, start, steps, low) in PROBLEMS.items():
        build, shorter = (builder(model, start, n) for n in (steps, steps // 3))
        coarse, grid_steps = medians(build, np.geomspace(low, 1e4 * low, 12), REPLICAS)
        around = coarse.idxmin().item() * 2 ** (np.arange(-16, 17) / 8)
        fine = medians(shorter, around, FINE_REPLICAS)[0]
        best, least = fine.idxmin().item(), fine.min().item()
        print(f"{name}: {least:,.0f} labels at delta = {best:.3g}, on a fine grid")
        guesses = [
            ("holds the best", (low, 1e4 * low), REPLICAS),
            ("100 times too low", (best / 1e4, best / 100), REPLICAS),
            ("100 times too high", (100 * best, 1e4 * best), REPLICAS),
            ("holds the best", (low, 1e4 * low), 4 * REPLICAS),
        ]
        for number, (guess, ends, replicas) in enumerate(guesses):
            # One search at a time, since the cells of one share their random numbers.
            search = partial(sample_complexity, build, {}, tune={"delta": ends}, replicas=replicas)
            found = [search(seed=number * repeats + k, progress=False) for k in range(repeats)]
            chosen = np.log([each.best_delta for each in found])
            truths = np.interp(chosen, np.log(around), fine, np.inf, np.inf)
            excess = truths / least - 1
            spent = np.mean([each.steps_spent for each in found])
            saving = grid_steps * replicas / REPLICAS / spent
            covered = sum(bool(e.low <= t <= e.high) for e, t in zip(found, truths, strict=True))
            print(
                f"  {replicas} replicas, the guess {guess}: "
                f"the chosen delta needs {np.median(excess):.0%} more "
                f"(worst {excess.max():.0%}; {(excess <= 0.15).sum()} of {repeats} within 15%), "
                f"{covered} intervals hold its value, {saving:.1f} times fewer steps than a grid",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    main(parser.parse_args().repeats)
