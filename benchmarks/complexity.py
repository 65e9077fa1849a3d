"""`sample_complexity` against grids: the steps that it spends, and how near it gets to the optimum.

These are counts, so they do not depend on the machine.
"""

import argparse
import warnings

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
        watch = FirstPassage(0.9, stop=True, hold=steps // 100)
        optimizer = SphericalSGD(delta=delta)
        return Simulator(model, start, optimizer, steps=steps, observers=[watch], record=[])

    return build


def medians(build, deltas, replicas):
    ds = sweep(build, {"delta": deltas}, replicas=replicas, seed=1, common_seed=True)
    return analysis.passage_quantile(ds, unit="samples").estimate, ds.steps_done.sum().item()


def main(repeats=20):
    warnings.simplefilter("ignore", SpikesimWarning)  # grids try steps that are too large
    for name, (model, start, steps, low) in PROBLEMS.items():
        build = builder(model, start, steps)
        coarse, grid_steps = medians(build, np.geomspace(low, 1e4 * low, 12), REPLICAS)
        around = coarse.idxmin().item() * 2 ** (np.arange(-12, 13) / 8)
        fine = medians(builder(model, start, steps // 3), around, FINE_REPLICAS)[0]
        best, least = fine.idxmin().item(), fine.min().item()
        print(f"{name}: {least:,.0f} labels at delta = {best:.3g}, on a fine grid")
        guesses = {
            "holds the best": (low, 1e4 * low),
            "100 times too low": (best / 1e4, best / 100),
            "100 times too high": (100 * best, 1e4 * best),
        }
        for guess, ends in guesses.items():
            # One search at a time, since the cells of one share their random numbers.
            found = [
                sample_complexity(build, {}, tune={"delta": ends}, seed=seed, progress=False)
                for seed in range(repeats)
            ]
            chosen = np.log([each.best_delta for each in found])
            excess = np.interp(chosen, np.log(around), fine, np.inf, np.inf) / least - 1
            saving = grid_steps / np.mean([each.steps_spent for each in found])
            covered = sum(bool(each.low <= least <= each.high) for each in found)
            print(
                f"  the guess {guess}: the chosen delta needs {np.median(excess):.0%} more "
                f"(worst {excess.max():.0%}; {(excess <= 0.15).sum()} of {repeats} within 15%), "
                f"{covered} intervals hold the optimum, {saving:.1f} times fewer steps than a grid",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    main(parser.parse_args().repeats)
