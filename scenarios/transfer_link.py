"""Transfer to another link function: a linear probe, fine-tuning, and training from scratch.

Both tasks depend on the same two directions. The controls are a probe on neurons never trained, and
fine-tuning after the same pre-training on two unrelated directions.
"""

import attrs
import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as, tuning

from spikesim import (
    SGD,
    Activation,
    LogSpaced,
    Network,
    PopulationLoss,
    Pretrained,
    Simulator,
    Teacher,
    Transfer,
    Uniform,
    sweep,
)

tuning()
D, LABELS = (50, 20_000) if QUICK else (200, 400_000)
student = Network("relu", D, width=16, readout=0.0, readout_std=0.25, bias_std=1.0)
easy = attrs.evolve(student, teacher=Teacher("hermite2", readout=[0.5, 0.5]))
hard_link = Activation.hermite({3: 1}, normalize=True)
hard = attrs.evolve(student, teacher=Teacher(hard_link, readout=[0.7, 0.7]))  # the loss of 0 is 1

on_source = SGD(delta=0.2, weight_decay=0.01, readout_step_size=0.02 / D, bias_step_size=0.02 / D)
source = Simulator(easy, Uniform(), on_source, steps=1000 * D, record=[])
pretrained = Pretrained(source)
ways = {
    "linear probe": (pretrained, False),
    "fine-tuning": (pretrained, True),
    "from scratch": (Uniform(), True),
    "probe on random neurons": (Uniform(), False),
    "fine-tuning from unrelated directions": (Transfer(0.0, source=source), True),
}


def build(way, rate):
    start, trains_neurons = ways[way]
    rates = {"readout_step_size": rate, "bias_step_size": rate * trains_neurons}
    optimizer = SGD(rate * trains_neurons, **rates)
    measured = {"observers": [PopulationLoss()], "record": LogSpaced(8 if QUICK else 40)}
    return Simulator(hard, start, optimizer, steps=LABELS, **measured)


grid = {"way": list(ways), "rate": [1e-4 * 2**k for k in range(9)]}
ds = sweep(build, grid, replicas=8 if QUICK else 24, **saved_as("transfer_link"))

# Each number of labels gets the step size that is best for it.
quantiles = ds.population_loss.fillna(1e9).quantile([0.1, 0.5, 0.9], "replica")
best = quantiles.isel(rate=quantiles.sel(quantile=0.5, drop=True).argmin("rate"))
labels = ds.samples.isel(way=0, rate=0).values
table = best.sel(quantile=0.5).assign_coords(record=labels).to_pandas().T
print("Median loss, by the number of labels", table.iloc[::-4].round(3).to_string(), sep="\n")

figure, ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")
for way in ways:
    low, median, high = best.sel(way=way).transpose("quantile", ...)
    ax.loglog(labels, median, label=way)
    ax.fill_between(labels, low, high, alpha=0.2, linewidth=0)
ax.set(
    xlabel="labels of the new task", ylabel="population loss", xlim=(100, LABELS), ylim=(0.05, 3)
)
ax.set_title(f"From hermite2 to hermite3, d = {D}: median and 80% of the runs")
ax.legend(frameon=False)
figure.savefig(OUT / "transfer_link.png", dpi=120)
