"""Does a good start still matter when labels may be reused?

Each run has n labelled samples, and either passes over them once or descends on all of them. PCA
and the spectral start read those same samples. The control has no spike for PCA to find.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as, tuning

from spikesim import (
    PCA,
    Finite,
    Model,
    Simulator,
    Spectral,
    SphericalSGD,
    Uniform,
    analysis,
    plot,
    tuned_sweep,
)

tuning()
D, REPLICAS = (48, 4) if QUICK else (128, 12)
FULL_STEPS = 100


def build(training, lam, start, ratio, boost):
    n = ratio * D
    starts = {
        "random": Uniform(),
        "PCA": PCA(n, "labels", sign_samples=n),
        "spectral": Spectral(lambda y: np.abs(y) > 2.5),
    }
    # The steps' sizes add up to `time`. One pass is noisier, and so can afford less.
    batch, steps, time = (1, n, 0.01) if training == "one pass" else (n, FULL_STEPS, 0.1)
    model = Model("hermite3", D, lam=lam, eta=0.45, data=Finite(n))
    optimizer = SphericalSGD(boost * time / steps, batch=batch)
    return Simulator(model, starts[start], optimizer, steps=steps, record=[])


grid = {
    "training": ["one pass", "full batch"],
    "lam": [1.0, 0.0],
    "start": ["PCA", "spectral"] if QUICK else ["random", "PCA", "spectral"],
    "ratio": [8] if QUICK else [2, 4, 8, 16, 32],
}
tune = {"boost": (0.5, 2.0)}
ds = tuned_sweep(build, grid, tune=tune, replicas=REPLICAS, **saved_as("reused_labels"))
print("The median overlap at the best step size, by labels for each dimension:")
print(analysis.final(ds).estimate.to_series().unstack("ratio").round(2).to_string())

figure, panels = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained", sharey=True)
for lam, ax in zip(grid["lam"], panels, strict=True):
    for number, start in enumerate(grid["start"]):
        for training, style in ("full batch", "-"), ("one pass", "--"):
            cells = ds.sel(lam=lam, start=start, training=training)
            plot.final(cells, label=f"{start}, {training}", color=f"C{number}", ls=style, ax=ax)
    ax.get_legend().remove()
    ax.set_xscale("log", base=2)
    ax.set_xticks(grid["ratio"], map(str, grid["ratio"]))
    ax.set_xlabel("labels for each dimension, n/d")
    ax.set_title(rf"$\lambda = {lam:g}$, $\eta_1 = 0.45$" if lam else "the control: no spike")
panels[1].set_ylabel("")
figure.suptitle(f"hermite3, d = {D}")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
figure.savefig(OUT / "reused_labels.png", dpi=120)
