"""Does a hard single index stay hard when the features' entries are not Gaussian?

The labels are −He₃ of the target's field, and a tanh neuron follows their correlation. A target
that is spread over all coordinates has a nearly Gaussian field. The control puts it on an axis.
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import (
    FirstPassage,
    Fixed,
    LogSpaced,
    Model,
    Simulator,
    SphericalSGD,
    analysis,
    plot,
    sweep,
)

D, START, REPLICAS = (400, 0.3, 6) if QUICK else (1000, 0.2, 16)
TITLES = {"random": "target spread over all coordinates", "axes": "control: target on an axis"}


def build(basis, entries):
    task = {"teacher": "hermite:3=-1", "loss": "correlation"}
    model = Model("tanh", D, entries=entries, basis=basis, **task)
    parts = model, Fixed(START), SphericalSGD(delta=0.05)
    watch = FirstPassage(0.5, absolute=True)
    return Simulator(*parts, steps=200 * D, observers=[watch], record=LogSpaced(100))


grid = {"basis": list(TITLES), "entries": ["gaussian", "rademacher", "student:dof=5"]}
ds = sweep(build, grid, replicas=REPLICAS, **saved_as("universality"))
print(
    analysis.passage_quantile(ds)[["estimate", "low", "high"]]
    .reset_coords(drop=True)
    .to_dataframe()
)

figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, (basis, title) in zip(axes, TITLES.items(), strict=True):
    plot.trajectories(ds.sel(basis=basis), "m1", ax=ax)
    ax.set(title=title, xscale="log", xlim=(100, None))
figure.savefig(OUT / "universality.png", dpi=120)
