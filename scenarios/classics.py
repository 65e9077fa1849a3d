"""Two classics, simulation under theory: the plateau of Saad and Solla, and a staircase.

The plateau's control is the flow without its finite-step term. The staircase's is its top step
alone, which gives the student no way up.
"""

import attrs
import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK

from spikesim import (
    SGD,
    Every,
    FixedOverlaps,
    Network,
    PopulationLoss,
    Simulator,
    Teacher,
    plot,
    theory,
)

D, REPLICAS = (5000, 8) if QUICK else (20_000, 32)
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")


def run(name, model, start, optimizer, time, observers=()):
    steps = round(time * D / optimizer.delta)
    measured = {"observers": observers, "record": Every(steps // 100)}
    sim = Simulator(model, start, optimizer, steps=steps, **measured)
    return sim.run(REPLICAS, seed=0, out=OUT / f"{name}.nc", if_exists="overwrite")


teacher = Teacher("scaled_erf", readout=[1.0, 1.0])
committee = Network("scaled_erf", D, width=2, teacher=teacher, readout=1.0)
start, optimizer = FixedOverlaps([[0.04, 0.0], [0.0, 0.04]]), SGD(delta=0.75)
ds = run("plateau", committee, start, optimizer, time=90, observers=[PopulationLoss()])
plot.trajectories(ds, "population_loss", x="time", label=f"SGD at d = {D:,}", ax=left)
plot.flow(ds, left, variable="population_loss", x="time")
plain = theory.flow(committee, start, ds.time, optimizer, finite_step=False)
left.plot(ds.time, plain.population_loss, "k:", label="without the finite-step term")
left.set(title="Two erf neurons learn two", yscale="log", ylim=(1e-5, 1))

stairs = Network(
    "relu",
    D,
    width=6,
    teacher=Teacher(lambda z1, z2, z3: z1 + z1 * z2 + z1 * z2 * z3),
    readout=[0.3, -0.3, 0.2, -0.2, 0.1, -0.1],
    bias=[-0.5, -0.3, 0.6, 0.2, -0.8, 0.4],
)
top_step = attrs.evolve(stairs, teacher=Teacher(lambda z1, z2, z3: z1 * z2 * z3))
start, optimizer = FixedOverlaps(np.full((6, 3), 0.02)), SGD(delta=0.1)
ds = run("staircase", stairs, start, optimizer, time=40)
control = run("top_step", top_step, start, optimizer, time=40)
path = theory.flow(stairs, start, ds.time, optimizer)


def best_cosine(result):
    return (abs(result.overlap) / result.norm).max("neuron")


for direction in range(3):
    low, median, high = (
        best_cosine(ds).sel(direction=direction).quantile([0.1, 0.5, 0.9], "replica")
    )
    right.plot(ds.time, median, label=f"$z_{direction + 1}$")
    right.fill_between(ds.time, low, high, alpha=0.2, linewidth=0)
right.plot(ds.time, best_cosine(path), "k--", linewidth=1.2)[0].set_label("limit of large d")
alone = best_cosine(control).max("direction").median("replica")
right.plot(ds.time, alone, color="0.5", label="any direction, for $z_1 z_2 z_3$ alone")
right.set(title="Six relu neurons learn $z_1 + z_1 z_2 + z_1 z_2 z_3$", xlabel=left.get_xlabel())
right.set(ylabel="largest cosine of a neuron with the direction", ylim=(0, 1.3))

for ax in left, right:
    ax.legend(frameon=False, ncols=2 if ax is right else 1)
figure.savefig(OUT / "classics.png", dpi=120)
