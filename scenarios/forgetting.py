"""How much of a source task is forgotten while a network learns a related one?

The two tasks' directions have a given overlap. The control goes on with the source task itself,
which is the overlap 1.
"""

import math

import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import (
    SGD,
    LogSpaced,
    Network,
    PopulationLoss,
    Pretrained,
    Simulator,
    Uniform,
    plot,
    sweep,
)

d = 200 if QUICK else 2000


def task(overlap):
    across = math.sqrt(1 - overlap**2)
    return Network("tanh", d, 4, teacher=lambda z1, z2: math.tanh(overlap * z1 + across * z2))


source = Simulator(task(1.0), Uniform(), SGD(delta=1.0), steps=100 * d, record=[])


def build(cosine):
    watch = [PopulationLoss(source.model, name="source_loss"), PopulationLoss(name="target_loss")]
    parts = task(cosine), Pretrained(source), SGD(delta=1.0)
    return Simulator(*parts, steps=100 * d, observers=watch, record=LogSpaced(40))


overlaps = [0.0, 0.5, 1.0] if QUICK else [0.0, 0.25, 0.5, 0.75, 0.9, 1.0]
ds = sweep(build, {"cosine": overlaps}, replicas=8, **saved_as("forgetting"))
names = ["source_loss", "target_loss"]
print(ds.isel(record=-1)[names].mean("replica").to_pandas()[names].round(4))

figure, panels = plt.subplots(1, 2, figsize=(9.5, 3.8), sharey=True, layout="constrained")
for name, ax in zip(names, panels, strict=True):
    for cosine in overlaps:
        label = f"overlap {cosine:g}" + (" (control)" if cosine == 1 else "")
        plot.trajectories(ds.sel(cosine=cosine), name, label=label, ax=ax)
    ax.set(xscale="log", xlim=(d / 30, 100 * d), xlabel="SGD steps on the target task")
panels[1].legend(frameon=False)
figure.savefig(OUT / "forgetting.png", dpi=120)
