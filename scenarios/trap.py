"""Theorem 3.5: with the spike along the target, starts inside a fixed radius never recover."""

import math
import warnings

from options import OUT, QUICK

from spikesim import FirstPassage, Fixed, Model, Simulator, SphericalSGD, plot, sweep, theory
from spikesim.analysis import recovery_probability

# On the trap's edge the signal vanishes, so there every step size is too large.
warnings.filterwarnings("ignore", message=".*the step size .* is too large")

TIME = 0.25  # long enough for the flow to escape from just outside the trap


def model(d):
    return Model("hermite3", d, lam=0.5, eta=1.0)


def optimizer(d):
    return SphericalSGD(delta=1.5e-3 / math.sqrt(d))  # the theorem's steps shrink as d grows


def build(d, start):
    return Simulator(
        model(d),
        Fixed(start),
        optimizer(d),
        steps=round(TIME * d / optimizer(d).delta),
        observers=[FirstPassage(0.9, stop=True)],
        record=[],
    )


starts = [0.05, 0.08, 0.1, 0.115, 0.125, 0.13, 0.135, 0.14, 0.15, 0.165, 0.19, 0.22]
grid = {"d": [30, 100] if QUICK else [100, 400, 2000], "start": starts}
out = OUT / "trap.nc"
ds = sweep(build, grid, replicas=16 if QUICK else 32, seed=0, out=out, if_exists="overwrite")

radius = theory.trap_radius(model(1000))
print(f"Predicted: as d grows, the chance to recover jumps from 0 to 1 at m1 = {radius:.4f}")
print("     d  at most 10% up to  at least 90% from")
for d in grid["d"]:
    chance = recovery_probability(ds.sel(d=d)).estimate
    trapped = ds.start.where(ds.start < ds.start[chance > 0.1].min()).max()
    free = ds.start.where(ds.start > ds.start[chance < 0.9].max()).min()
    print(f"{d:6} {trapped:18.3f} {free:18.3f}")

ax = plot.recovery_curve(ds, "start")
ax.axvline(radius, color="black", linestyle="--", label="trap radius")
ax.set(xlabel="starting overlap, $m_1$", title=r"hermite3, $\lambda = 0.5$, $\eta_1 = 1$")
ax.legend()
ax.figure.savefig(OUT / "trap.png", dpi=150)
