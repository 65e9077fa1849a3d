"""SGD, Adam and sign descent against the batch size, in 100 steps on fresh samples.

The task is linear regression with noisy labels. Each optimizer takes the best of a grid of step
sizes at each batch. The control keeps the step size that was best at the smallest batch.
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
rates = np.geomspace(0.005, 0.32, 4) if QUICK else np.geomspace(0.00125, 0.32, 9)
grid = {"rule": list(OPTIMIZERS), "batch": batches, "rate": rates}
ds = sweep(build, grid, replicas=1, **saved_as("batch_size"))
best = analysis.final(ds, "test_loss").estimate.argmin("rate").reset_coords(drop=True)
print("best rate", ds.rate[best].to_pandas().round(4).to_string(), sep="\n")

choices = {
    "tuned at each batch": best,
    f"tuned at batch {batches[0]}": best.isel(batch=0, drop=True),
}
figure, panels = plt.subplots(1, 2, figsize=(9.6, 3.8), sharey=True, layout="constrained")
for (title, choice), ax in zip(choices.items(), panels, strict=True):
    chosen = ds.isel(rate=choice)
    print(title, analysis.final(chosen, "test_loss").estimate.to_pandas().round(3), sep="\n")
    ax.axhline(noise**2, color="grey", linestyle=":", label="the labels' noise")
    plot.final(chosen, "test_loss", x="batch", ax=ax)
    ax.set(title=f"step size {title}, $d$ = {d:,}", ylabel="test loss after 100 steps")
figure.savefig(OUT / "batch_size.png", dpi=120)
