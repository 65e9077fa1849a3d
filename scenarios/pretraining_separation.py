"""Theorems 3.3 and 3.4: about d labelled samples after pre-training, and at least d² without."""

import warnings

from options import OUT, QUICK

from spikesim import PCA, FirstPassage, Model, Simulator, SphericalSGD, Uniform, plot, sweep, theory
from spikesim.analysis import samples_to_recover, scaling_exponent

# Tuning has to try step sizes that are too large.
warnings.filterwarnings("ignore", message=".*the step size .* is too large")
if QUICK:  # too small to tune well
    warnings.filterwarnings("ignore", message=".*at the edge of the grid")


def build(start, d, delta):
    pretrained = start == "pre-trained"
    return Simulator(
        Model("hermite3", d, lam=1.0, eta=0.45),
        PCA(samples=10 * d) if pretrained else Uniform(),
        SphericalSGD(delta=delta),
        steps=1000 * d if pretrained else 25 * d**2,
        observers=[FirstPassage(0.9, stop=True)],
        record=[],
    )


grid = {
    "start": ["pre-trained", "random"],
    "d": [64, 128] if QUICK else [128, 256, 512, 1024],
    "delta": [1e-4, 2e-4, 4e-4, 8e-4, 16e-4, 32e-4],
}
out = OUT / "pretraining_separation.nc"
ds = sweep(build, grid, replicas=16 if QUICK else 32, seed=0, out=out, if_exists="overwrite")

print("Median labelled samples to reach m1 = 0.9, at the best step size:")
print(samples_to_recover(ds).estimate.to_pandas().round().to_string())
fit, ax = scaling_exponent(ds), None
for start in grid["start"]:
    example = build(start, d=1000, delta=1e-4)
    predicted, row = (
        theory.sample_exponent(example.model, example.initializer),
        fit.sel(start=start),
    )
    print(f"{start}: measured d^{row.estimate:.2f} ({row.low:.2f} to {row.high:.2f})")
    print(f"    predicted d^{predicted.value:g}, from {predicted.basis}")
    ax = plot.scaling(ds.sel(start=start), predicted=predicted.value, label=start, ax=ax)

ax.set_title(r"hermite3, $\lambda = 1$, $\eta_1 = 0.45$, PCA on $10d$ unlabelled samples")
ax.figure.savefig(OUT / "pretraining_separation.png", dpi=150)
