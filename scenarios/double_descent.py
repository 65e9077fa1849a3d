"""Double descent: with little weight decay, more samples can make a linear model worse.

Ridge and logistic regression are trained to their minima on n samples. The n × d matrix would take
7 GB at n = d, and is never made. The control is a well-tuned weight decay, which has no peak.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as

from spikesim import (
    LBFGS,
    Clusters,
    Finite,
    Model,
    Network,
    Simulator,
    TestLoss,
    Uniform,
    analysis,
    plot,
    sweep,
)

d, noise = 1500 if QUICK else 30_000, 0.5
RATIOS = {
    "ridge": [0.5, 1, 2] if QUICK else [0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3],
    "logistic": [0.5, 3, 8] if QUICK else [0.25, 0.5, 1, 2, 3, 3.5, 4, 5, 6, 8],
}


def build(task, decay, alpha):
    data = Finite(round(alpha * d))
    if task == "ridge":
        model = Model("linear", d, noise=noise, data=data)
    else:
        classes = Clusters([[1], [-1]], labels=[1, -1])  # they overlap, so some labels mislead
        model = Network("linear", d, clusters=classes, loss="logistic", readout=1.0, data=data)
    optimizer = LBFGS(weight_decay(task, decay, alpha), tolerance=1e-4, train=["weights"])
    return Simulator(model, Uniform(), optimizer, steps=200, observers=[TestLoss()], record=[])


def weight_decay(task, decay, alpha):
    if task == "ridge":  # its tuned decay makes the minimum the posterior mean
        return 0.01 if decay == "small" else 2 * noise**2 / alpha
    return 0.0003 if decay == "small" else 0.25 / alpha


def ridge_theory(decay, alpha):
    """The test loss as d grows, from the Stieltjes transform of the Marchenko-Pastur law."""
    shift, gamma = weight_decay("ridge", decay, alpha) / 2, 1 / alpha
    root = np.sqrt((1 - gamma + shift) ** 2 + 4 * gamma * shift)
    # The means of 1/(s + shift) and of its square, over the eigenvalues s of XᵀX/n.
    first = (root - (1 - gamma + shift)) / (2 * gamma * shift)
    second = first * (1 + gamma * first) / root
    return noise**2 + shift**2 * second + noise**2 * gamma * (first - shift * second)


figure, panels = plt.subplots(1, 2, figsize=(9.6, 3.8), layout="constrained")
for (task, ratios), ax in zip(RATIOS.items(), panels, strict=True):
    grid = {"task": [task], "decay": ["small", "tuned"], "alpha": ratios}
    ds = sweep(build, grid, replicas=1, **saved_as(f"double_descent_{task}")).sel(task=task)
    table = analysis.table(analysis.final(ds, "test_loss"))[["decay", "alpha", "estimate"]]
    if task == "ridge":
        table["theory"] = list(map(ridge_theory, table.decay, table.alpha))
        fine = np.linspace(ratios[0], ratios[-1], 300)
        for decay, label in ("small", "Marchenko–Pastur"), ("tuned", None):
            ax.plot(fine, ridge_theory(decay, fine), color="grey", linewidth=1, label=label)
    print(task, table.round(3).to_string(index=False), sep="\n")
    plot.final(ds, "test_loss", x="alpha", ax=ax, linestyle="none" if task == "ridge" else "-")
    ax.set(xlabel="samples for each dimension, $n/d$", ylabel="test loss")
    ax.set_title(f"{task} regression, $d$ = {d:,}")
figure.savefig(OUT / "double_descent.png", dpi=120)
