"""Four clusters in the pattern of XOR, which no linear classifier can separate.

A relu network learns them from a random start and from PCA. The control is a linear network.
"""

import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import PCA, SGD, Clusters, LogSpaced, Network, Simulator, Uniform, plot, sweep

d = 1000 if QUICK else 100_000
xor = Clusters([[3, 0], [-3, 0], [0, 3], [0, -3]], labels=[1, 1, -1, -1])
students = {
    "relu, from PCA": ("relu", PCA(2 * d, "random", components=2)),
    "relu, from a random start": ("relu", Uniform()),
    "linear (control)": ("linear", Uniform()),
}


def build(student):
    activation, start = students[student]
    model = Network(activation, d, width=16, clusters=xor, loss="logistic")
    return Simulator(model, start, SGD(delta=1.0), steps=100 * d, record=LogSpaced(60))


ds = sweep(build, {"student": list(students)}, replicas=8, **saved_as("mixture"))
accuracy = ds.test_accuracy.median("replica")
print("final accuracy:", accuracy.isel(record=-1).to_series().round(3).to_dict())
print("steps until 90%:", ds.step.where(accuracy > 0.9).min("record").to_series().to_dict())

figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
for student in students:
    plot.trajectories(ds.sel(student=student), "test_accuracy", label=student, ax=ax)
ax.set(xscale="log", xlim=(d / 30, 100 * d), title=f"XOR clusters at d = {d:,}, width 16")
ax.legend(frameon=False)
figure.savefig(OUT / "mixture.png", dpi=120)
