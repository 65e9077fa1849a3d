"""Theorem 3.5: with the spike along the target, starts inside a fixed radius never recover."""

import math
import warnings

import numpy as np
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


grid = {"d": [30, 100] if QUICK else [100, 400, 2500], "start": np.linspace(0.06, 0.24, 10)}
out = OUT / "trap.nc"
ds = sweep(build, grid, replicas=16 if QUICK else 32, seed=0, out=out, if_exists="overwrite")

radius = theory.trap_radius(model(1000))
print(f"The trap's radius is {radius:.4f}. Half of the runs recover from:")
print("     d  measured  predicted at this step size and time")
chance = recovery_probability(ds).estimate
starts = np.linspace(radius, 0.3, 171)
for d in grid["d"]:
    # The area over a symmetric step from 0 to 1 gives its midpoint.
    measured = ds.start.max() - chance.sel(d=d).integrate("start")
    predicted = next(
        m for m in starts if theory.recovery_time(model(d), Fixed(m), optimizer(d)) < TIME
    )
    print(f"{d:6} {measured:9.3f} {predicted:10.3f}")

ax = plot.recovery_curve(ds, "start")
ax.axvline(radius, color="black", linestyle="--", label="trap radius")
ax.set(xlabel="starting overlap, $m_1$", title=r"hermite3, $\lambda = 0.5$, $\eta_1 = 1$")
ax.legend()
ax.figure.savefig(OUT / "trap.png", dpi=150)
