"""A teacher whose directions have ever smaller weights is learned one direction after another.

The control gives all directions the same weight, so none should come first.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as

from spikesim import SGD, FirstPassage, LogSpaced, Network, Simulator, Teacher, Uniform, sweep
from spikesim.analysis import passage_quantile

d, rank = 200 if QUICK else 2000, 5
readouts = {"weights 1/r": 1 / np.arange(1, rank + 1), "equal weights (control)": [0.5] * rank}


def build(weights):
    model = Network("abs", d, 20, teacher=Teacher("abs", readout=readouts[weights]), readout=0.5)
    watch = [FirstPassage(0.8, of="direction_alignment")]
    parts = model, Uniform(norm=0.05), SGD(delta=0.05)
    return Simulator(*parts, steps=1500 * d, observers=watch, record=LogSpaced(400))


ds = sweep(build, {"weights": list(readouts)}, replicas=8, **saved_as("power_law_teacher"))
print((passage_quantile(ds).estimate / d).to_pandas().round().to_string())

figure, panels = plt.subplots(1, 2, figsize=(9.5, 3.8), sharey=True, layout="constrained")
for weights, ax in zip(readouts, panels, strict=True):
    run = ds.sel(weights=weights)
    for r, path in enumerate(run.direction_alignment.median("replica").T, 1):
        ax.semilogx(run.step / d, path, label=f"direction {r}")
    ax.set(title=weights, xlabel="SGD steps / d", xlim=(3, 1500))
panels[0].set_ylabel("best cosine of any neuron (median of 8 runs)")
panels[0].legend(frameon=False)
figure.savefig(OUT / "power_law_teacher.png", dpi=120)
