"""How far may the unlabelled data's spike turn before pre-training stops paying?

The labelled data keep their spike. That of the unlabelled data turns from it, away from the target.
The control starts at random, with the same labels and step size.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as, tuning

from spikesim import PCA, FirstPassage, Model, Simulator, SphericalSGD, Uniform, plot, sweep
from spikesim.analysis import recovery_probability

tuning()
d, eta = 300 if QUICK else 1000, 0.6
model = Model("hermite3", d, lam=1.0, eta=eta)


def build(start, turn):
    turned = Model("hermite3", d, lam=1.0, eta=np.cos(np.arccos(eta) + np.radians(turn)))
    return Simulator(
        model,
        PCA(10 * d, source=turned) if start == "PCA on shifted data" else Uniform(),
        SphericalSGD(delta=1e-4),
        steps=2000 * d,
        observers=[FirstPassage(0.9, stop=True, hold=10 * d)],
        record=[],
    )


grid = {"start": ["PCA on shifted data", "random"], "turn": range(0, 37, 12 if QUICK else 3)}
ds = sweep(build, grid, replicas=16 if QUICK else 64, **saved_as("covariate_shift"))
print(recovery_probability(ds).estimate.to_pandas().round(2).to_string())

figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
plot.recovery_curve(ds, "turn", ax=ax)
ax.set_xlabel("turn of the unlabelled spike away from the target (degrees)")
ax.set_title(rf"hermite3, $d = {d}$, $\lambda = 1$, $\eta_1 = {eta}$")
figure.savefig(OUT / "covariate_shift.png", dpi=120)
