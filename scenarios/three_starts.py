"""Theorems 3.3, 3.4 and 4.2: the labels needed from a random start, after transfer and after PCA.

The control is hermite2, for which the start should not change the exponent.
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import (
    PCA,
    FirstPassage,
    Model,
    Simulator,
    SphericalSGD,
    Transfer,
    Uniform,
    analysis,
    plot,
    sample_complexity,
    theory,
)


def build(activation, start, d, delta):
    starts = {"random": Uniform(), "transfer": Transfer(0.7, zeta=1 / 4), "PCA": PCA(10 * d)}
    return Simulator(
        Model(activation, d, lam=1.0, eta=0.45),
        starts[start],
        SphericalSGD(delta=delta),
        steps=60 * d**2,
        observers=[FirstPassage(0.9)],
    )


grid = {
    "activation": ["hermite3", "hermite2"],
    "start": ["random", "transfer", "PCA"],
    "d": [50, 200] if QUICK else [100, 200, 400, 800],
}
ds = sample_complexity(
    build,
    grid,
    tune={"delta": (1e-4, 0.1)},
    replicas=32 if QUICK else 64,
    **saved_as("three_starts"),
)

table = analysis.table(ds, across="start", baseline="random")
print("Median labels to reach m1 = 0.9, at the best step size:", table.to_string(), sep="\n")
table.to_csv(OUT / "three_starts.csv")
table.to_latex(OUT / "three_starts.tex")

figure, panels = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained", sharey=True)
for activation, ax in zip(grid["activation"], panels, strict=True):
    for start in grid["start"]:
        example = build(activation, start, d=800, delta=1e-3)
        predicted = theory.sample_exponent(example.model, example.initializer)
        cells = ds.sel(activation=activation, start=start)
        plot.scaling(cells, predicted=predicted, label=start, ax=ax)
    ax.set_title(rf"{activation}, $\lambda = 1$, $\eta_1 = 0.45$")
print("The exponent of d:", analysis.table(analysis.scaling_exponent(ds)).to_string(), sep="\n")
figure.savefig(OUT / "three_starts.png", dpi=120)
