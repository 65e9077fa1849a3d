"""Figure 4: how well must the spike be aligned with the target, and how much must PCA see?

The control is the first column of the map, where PCA has barely enough samples to see the spike.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as

from spikesim import PCA, FirstPassage, Model, Simulator, SphericalSGD, plot, sweep, theory
from spikesim.analysis import recovery_probability

D = 100 if QUICK else 1000
STEPS, OPTIMIZER = 1500 * D, SphericalSGD(delta=1e-4)  # at d = 1000, the paper's settings
TIME = STEPS * OPTIMIZER.delta / D


def model(eta):
    return Model("hermite3", D, lam=1.0, eta=eta)


def whole_path(eta):
    return Simulator(model(eta), PCA(10 * D), OPTIMIZER, steps=STEPS)


def until_recovery(eta, unlabelled):
    stop = FirstPassage(0.9, stop=True)
    return Simulator(
        model(eta), PCA(unlabelled), OPTIMIZER, steps=STEPS, observers=[stop], record=[]
    )


replicas = 32 if QUICK else 96
paths = sweep(
    whole_path, {"eta": [0.1, 0.2, 0.25, 0.3, 0.35, 0.45, 0.6]}, replicas=replicas, seed=0
)
grid = {
    "eta": np.linspace(0.15, 0.6, 4 if QUICK else 10),
    "unlabelled": np.rint(D * np.geomspace(1.25, 40, 4 if QUICK else 11)).astype(int),
}
ds = sweep(until_recovery, grid, replicas=replicas, **saved_as("figure4"))

print("The smallest eta with which half of the runs recover")
print("unlabelled  predicted  measured (the first on the grid)")
half = recovery_probability(ds).estimate >= 0.5
boundary = [theory.smallest_eta(model(1), n, TIME, OPTIMIZER) for n in grid["unlabelled"]]
for n, predicted in zip(grid["unlabelled"], boundary, strict=True):
    enough = ds.eta[half.sel(unlabelled=n)]
    print(f"{n:10,} {predicted:10.3f} ", f"{enough.min():.2f}" if enough.size else "none")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
for eta, colour in zip(paths.eta.values, plt.cm.plasma(np.linspace(0, 0.85, 7)), strict=True):
    plot.trajectories(paths.sel(eta=eta), label=f"{eta:g}", color=colour, ax=left)
left.set_title(f"From PCA on {10 * D:,} samples: median and 80% of runs")
left.legend(title=r"$\eta_1$", loc="center left", bbox_to_anchor=(1, 0.5))
plot.recovery_map(ds, "unlabelled", "eta", ax=right)
right.plot(grid["unlabelled"], boundary, color="tab:red", linewidth=2, label="population flow")
right.set(xlabel="unlabelled samples", ylabel=r"$\eta_1$", title=f"Recovery within {STEPS:,} steps")
right.legend()
figure.savefig(OUT / "figure4.png", dpi=120)
