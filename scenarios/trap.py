"""Theorem 3.5: with the spike along the target, SGD erases any start inside a fixed radius.

The control has no spike, and so no trap. It gets the same starts, step sizes and time.
"""

import math
import warnings

import attrs
import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import FirstPassage, Fixed, Model, Simulator, SphericalSGD, plot, sweep, theory
from spikesim.analysis import recovery_probability

# On the trap's edge the signal vanishes, so there every step size is too large.
warnings.filterwarnings("ignore", message=".*the step size .* is too large")

TIME, INSIDE = 0.7, 0.1  # without a trap, the flow recovers in this time from every start below
NAMES = {0.5: r"trap, $\lambda = 0.5$", 0.0: r"control, $\lambda = 0$"}
radius = theory.trap_radius(Model("hermite3", 1000, lam=0.5, eta=1.0))


def whole_path(lam, d, start=INSIDE):
    delta = 1.5e-3 / math.sqrt(d)  # the theorem's steps shrink as d grows
    return Simulator(
        Model("hermite3", d, lam=lam, eta=1.0),
        Fixed(start),
        SphericalSGD(delta=delta),
        steps=round(TIME * d / delta),
        observers=[FirstPassage(0.9, stop=True)],
    )


def end_only(lam, start):
    return attrs.evolve(whole_path(lam, 600 if QUICK else 1000, start), record=[])


grid = {"lam": list(NAMES), "d": [100, 600] if QUICK else [100, 250, 600, 1600, 4000]}
paths = sweep(whole_path, grid, replicas=16 if QUICK else 96, **saved_as("trap_paths"))
starts = [0.08, 0.19] if QUICK else [0.06, 0.08, 0.1, 0.115, 0.125, 0.135, 0.145, 0.16, 0.19]
grid = {"lam": list(NAMES), "start": starts}
ends = sweep(end_only, grid, replicas=16 if QUICK else 200, **saved_as("trap"))

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12.5, 3.9), layout="constrained")
for lam, name in NAMES.items():
    plot.trajectories(paths.sel(lam=lam).isel(d=-1), x="time", label=name, ax=left)
    plot.recovery_curve(ends.sel(lam=lam), "start", label=name, ax=right)
trapped = paths.sel(lam=0.5)
sizes = {"largest over the run": abs(trapped.m1).max("record"), "at the end": abs(trapped.m1_final)}
for (name, size), colour in zip(sizes.items(), ["C2", "C4"], strict=True):
    low, median, high = size.quantile([0.1, 0.5, 0.9], "replica")
    middle.errorbar(size.d, median, [median - low, high - median], None, "o-", c=colour, label=name)
    print(f"The median of |m1| {name}, by d:", median.to_series().round(3).to_dict())
print(
    "The share that recovers\n",
    recovery_probability(ends).estimate.to_pandas().round(2).to_string(),
)

for draw in middle.axhline, right.axvline:
    draw(radius, color="black", linestyle="--", linewidth=1, label=f"trap radius, {radius:.3f}")
left.set(title=f"From $m_1$ = {INSIDE}, at d = {paths.d[-1].item():,}")
middle.set(title=f"In the trap, from $m_1$ = {INSIDE}", xlabel="dimension, d", ylabel="$|m_1|$")
middle.set(xscale="log", yscale="log")
right.set(title=f"Recovery by time {TIME}, at d = {ends.d.max().item():,}", xlabel="starting $m_1$")
for ax in left, middle, right:
    ax.legend(frameon=False)
figure.savefig(OUT / "trap.png", dpi=120)
