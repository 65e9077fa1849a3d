"""The searches against grids: the steps that they spend, and how near they get to the optimum.

These are counts, so they do not depend on the machine.
"""

import argparse
import warnings
from functools import partial

import numpy as np

from spikesim import (
    PCA,
    SGD,
    FirstPassage,
    Fixed,
    Model,
    PowerLaw,
    Simulator,
    SphericalSGD,
    SpikesimWarning,
    TestLoss,
    Uniform,
    analysis,
    sample_complexity,
    sweep,
    theory,
    tuned_sweep,
)

REPLICAS, FINE_REPLICAS = 64, 1024
# The model, the start, the steps (about ten times the answer), and the start of a first guess.
PROBLEMS = {
    "hermite3 after PCA": (Model("hermite3", 64, lam=1.0, eta=0.45), PCA(640), 100_000, 1e-5),
    "hermite2, random start": (Model("hermite2", 100), Uniform(), 20_000, 1e-3),
    "noisy tanh": (Model("tanh", 200, noise=1.0), Fixed(0.0), 25_000, 1e-2),
}
# Linear regression, whose mean loss is known exactly: the model, the batch and the steps.
REGRESSIONS = {
    "noisy": (Model("linear", 400, noise=0.5), 1, 8000),
    "noiseless": (Model("linear", 400), 1, 4000),
    "power law, large batch": (Model("linear", 400, spectrum=PowerLaw(1.5, 0.5)), 400, 60),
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


def final_losses(name, model, batch, steps, repeats):
    """`tuned_sweep`, judged by the exact excess loss at its choice."""

    def excess(size):
        loss = theory.learning_curve(model, Uniform(), SGD(size, batch=batch), steps).item()
        return loss - model.noise**2

    def build(size):
        parts = model, Uniform(), SGD(size, batch=batch)
        return Simulator(*parts, steps=steps, observers=[TestLoss()], record=[])

    rough = min(np.geomspace(1e-5, 10, 21), key=excess)
    best = min(rough * np.geomspace(0.5, 2, 81), key=excess)
    print(f"{name}: an excess loss of {excess(best):.3g} at the step size {best:.3g}")
    guesses = {"holds the best": 0.3, "100 times too low": 1e-3, "100 times too high": 100}
    for number, (guess, low) in enumerate(guesses.items()):
        tune = {"size": (low * best, 10 * low * best)}
        search = partial(tuned_sweep, build, {}, tune=tune, of="test_loss", progress=False)
        chosen = (search(seed=number * repeats + k).best_size.item() for k in range(repeats))
        more = np.array([excess(size) / excess(best) - 1 for size in chosen])
        print(
            f"  the guess {guess}: {np.median(more):.1%} more (worst {more.max():.1%}; "
            f"{(more <= 0.1).sum()} of {repeats} within 10%)",
            flush=True,
        )


def main(repeats=20, only_losses=False):
    warnings.simplefilter("ignore", SpikesimWarning)  # grids try steps that are too large
    for name, problem in REGRESSIONS.items():
        final_losses(name, *problem, repeats)
    if not only_losses:
        labels_needed(repeats)


def labels_needed(repeats):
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
    parser.add_argument("--only-losses", action="store_true", help="measure tuned_sweep alone")
    main(**vars(parser.parse_args()))
