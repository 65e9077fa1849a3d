"""What is an unlabelled sample worth in labels: to exact PCA, Oja's rule, and an autoencoder?

Each gets its best step size, and the paper's oracle for the sign. One control does not pre-train.
The other has no unlabelled samples: it runs PCA on labelled ones, and pays for their labels.
"""

import attrs
import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as, tuning

from spikesim import (
    PCA,
    Autoencoder,
    FirstPassage,
    Model,
    Pretrained,
    Simulator,
    SphericalSGD,
    Uniform,
    sweep,
)
from spikesim.analysis import samples_to_recover

tuning()
D, REPLICAS = (128, 32) if QUICK else (400, 96)
SPIKE = {"d": D, "lam": 1.0, "eta": 0.45}
ENCODERS = {"Oja's rule": "linear", "tanh autoencoder": "tanh"}
counts = [D * ratio for ratio in ([4, 64] if QUICK else [1, 2, 4, 8, 16, 32, 64, 128])]


def pretrain(learner, unlabelled, pace):
    optimizer = SphericalSGD(pace / unlabelled)  # one pass, which takes the time `pace`
    model = Autoencoder(ENCODERS[learner], **SPIKE)
    return Simulator(model, Uniform(), optimizer, steps=unlabelled, record=[])


grid = {"learner": list(ENCODERS), "unlabelled": counts, "pace": [0.5, 1, 1.5, 2, 3, 4, 6, 9, 14]}
pace = (
    sweep(pretrain, grid, replicas=REPLICAS, seed=1)
    .alignment_final.median("replica")
    .idxmax("pace")
)


def fine_tune(learner, unlabelled, delta):
    start = PCA(unlabelled)
    if learner in ENCODERS:
        best = pace.sel(learner=learner, unlabelled=unlabelled).item()
        start = Pretrained(pretrain(learner, unlabelled, best), sign="spike")
    watch = FirstPassage(0.9, stop=True, hold=10 * D)
    parts = Model("hermite3", **SPIKE), start, SphericalSGD(delta=delta)
    return Simulator(*parts, steps=20 * D**2, observers=[watch], record=[])


def from_scratch(delta):
    return attrs.evolve(fine_tune("PCA", 1, delta), initializer=Uniform())


steps = {"delta": [1.5e-4, 3e-4, 6e-4, 12e-4, 24e-4]}
grid = {"learner": ["PCA", *ENCODERS], "unlabelled": counts} | steps
ds = sweep(fine_tune, grid, replicas=REPLICAS, **saved_as("unlabelled_worth"))
control = samples_to_recover(sweep(from_scratch, steps, replicas=REPLICAS, **saved_as("scratch")))
needed = samples_to_recover(ds)
print(f"Median labels from scratch: {control.estimate:,.0f}. After pre-training:")
print(needed.estimate.to_pandas().round().to_string())
worth = (control.estimate - needed.estimate) / ds.unlabelled
print("Labels saved for each unlabelled sample:", worth.to_pandas().round().to_string(), sep="\n")
# Labelled samples have the same features, so PCA on n of them is the same run at n more labels.
self_taught = (needed.estimate.sel(learner="PCA") + ds.unlabelled).min().item()
print(f"Median labels with PCA on labelled samples, and no unlabelled ones: {self_taught:,.0f}")

figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
for learner in grid["learner"]:
    low, median, high = (needed[end].sel(learner=learner) for end in ("low", "estimate", "high"))
    ax.errorbar(counts, median, [median - low, high - median], fmt="o-", ms=4, label=learner)
ax.axhline(control.estimate, color="0.3", linestyle="--", label="no pre-training")
ax.axhspan(control.low, control.high, color="0.3", alpha=0.15, linewidth=0)
ax.axhline(self_taught, color="0.3", linestyle=":", label="PCA on labelled samples only")
ax.set(xscale="log", yscale="log", xlabel="unlabelled samples", ylabel="labels until half recover")
ax.set_title(rf"hermite3, $\lambda = 1$, $\eta_1 = 0.45$, d = {D}, with 95% intervals")
ax.legend(frameon=False)
figure.savefig(OUT / "unlabelled_worth.png", dpi=120)
