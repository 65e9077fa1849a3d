"""SGD, Adam and sign descent against the batch size, in 100 steps on fresh samples.

The task is linear regression with noisy labels. Each optimizer takes its best step size at
each batch. The control keeps the step size that was best at the smallest batch.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as, tuning

from spikesim import (
    SGD,
    Adam,
    Model,
    Optimizer,
    Simulator,
    TestLoss,
    Uniform,
    analysis,
    plot,
    sweep,
    tuned_sweep,
)


class SignDescent(Optimizer):
    def update(self, x, gradient, step_size, state):
        return x - step_size * np.sign(gradient)


tuning()
d, noise = 500 if QUICK else 10_000, 0.5
# Adam and sign descent move each of d coordinates by about the step size, so theirs is over √d.
OPTIMIZERS = {
    "SGD": lambda rate, batch: SGD(rate, batch=batch),
    "Adam": lambda rate, batch: Adam(rate / d**0.5, batch=batch),
    "sign descent": lambda rate, batch: SignDescent(rate / d**0.5, batch=batch),
}


def build(rule, batch, rate):
    parts = Model("linear", d, noise=noise), Uniform(), OPTIMIZERS[rule](rate, batch)
    return Simulator(*parts, steps=100, observers=[TestLoss()], record=[])


batches = [d // 50, 2 * d] if QUICK else [64, 256, 1024, 4096, 16384]
grid = {"rule": list(OPTIMIZERS), "batch": batches}
asked = {"tune": {"rate": (0.02, 0.08)}, "of": "test_loss", "replicas": 1}
tuned = tuned_sweep(build, grid, **asked, **saved_as("batch_size"))
first_rates = tuned.best_rate.isel(batch=0).to_series()
kept = sweep(lambda rule, batch: build(rule, batch, first_rates[rule]), grid, **saved_as("kept"))

sweeps = {"tuned at each batch": tuned, f"tuned at batch {batches[0]}": kept}
figure, panels = plt.subplots(1, 2, figsize=(9.6, 3.8), sharey=True, layout="constrained")
for (title, ds), ax in zip(sweeps.items(), panels, strict=True):
    table = analysis.table(analysis.final(ds, "test_loss")).drop(columns=["low", "high", "note"])
    print(title, table.round(4).to_string(index=False), sep="\n")
    ax.axhline(noise**2, color="grey", linestyle=":", label="the labels' noise")
    plot.final(ds, "test_loss", x="batch", ax=ax)
    ax.set(title=f"step size {title}, $d$ = {d:,}", ylabel="test loss after 100 steps")
figure.savefig(OUT / "batch_size.png", dpi=120)
