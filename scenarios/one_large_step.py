"""One large gradient step, and then ridge regression on n samples, beats random features.

The setting follows Ba, Erdogdu, Suzuki, Wang, Wu and Yang, "High-dimensional Asymptotics of Feature
Learning: How One Gradient Step Improves the Representation" (arXiv:2205.01445). With n and the
width in proportion to d, random features cannot beat the best linear predictor. The control takes
a small step on the same number of labels.
"""

import math

import matplotlib.pyplot as plt
from options import OUT, QUICK, saved_as

from spikesim import (
    SGD,
    FromRun,
    Gram,
    Network,
    Probe,
    Simulator,
    Uniform,
    analysis,
    plot,
    sweep,
    theory,
)

d, replicas = (32, 3) if QUICK else (128, 6)
width, batch, LINK = 2 * d, 64 * d, "tanh"
model = Network(LINK, d, width, readout=0.0, readout_std=1 / width)


def trained(step_size, steps=1):
    sim = Simulator(model, Uniform(), SGD(step_size, batch=batch), steps=steps, observers=[Gram()])
    return sim.run(replicas, seed=0)


# A neuron's gradient is about its readout, 1/width. So these steps move it by 1/√width and by 2.
neurons = {
    "none": trained(1.0, steps=0),
    "small": trained(math.sqrt(width)),
    "large": trained(2.0 * width),
}


def build(update, n):
    start = FromRun(neurons[update])
    return Simulator(model, start, SGD(1.0), steps=0, observers=[Probe(samples=n)])


sizes = [d // 2, 16 * d] if QUICK else [d // 8, d // 4, d // 2, d, 2 * d, 4 * d, 8 * d, 16 * d]
grid = {"update": list(neurons), "n": sizes}
ds = sweep(build, grid, replicas=replicas, **saved_as("one_large_step"))
nonlinear = (theory.hermite_coefficients(LINK, 40, normalize=True)[2:] ** 2).sum()
print(analysis.final(ds, "probe_loss").estimate.to_pandas().round(4))
print(f"the best linear predictor has the loss {nonlinear:.4f}")

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.axhline(nonlinear, color="grey", linestyle=":", label="best linear predictor")
plot.final(ds, "probe_loss", x="n", ax=ax)
ax.set(xlabel="samples for the readout, $n$", ylabel="test loss")
ax.set_title(f"one step on {batch:,} labels, $d$ = {d}, width {width}")
figure.savefig(OUT / "one_large_step.png", dpi=120)
