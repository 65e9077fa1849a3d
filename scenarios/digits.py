"""Does pre-training on unlabelled images save labels? Ten classes of handwritten digits.

Each start is judged by a probe: the best readout on its frozen neurons, fitted to a few labels.

The images are scikit-learn's copy of the UCI digits, by Alpaydin and Kaynak. One control pre-trains
on the same pixels, each shuffled across the images, which leaves nothing about shapes to learn. The
other has no neurons: it is the same probe on the raw pixels.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as
from sklearn.datasets import load_digits

from spikesim import (
    Adam,
    Autoencoder,
    Initializer,
    Network,
    Pretrained,
    Probe,
    Simulator,
    Table,
    Uniform,
    sweep,
)

width, draws = 32, 4 if QUICK else 12
label_counts = [80, 320] if QUICK else [80, 160, 320, 640, 1200]

rng = np.random.default_rng(0)
images, digit = load_digits(return_X_y=True)
pool, held_out = np.split(rng.permutation(len(digit)), [1200])


def pretrained_on(rows):
    model = Autoencoder("relu", width=width, data=Table(rows, standardise=True))
    encoder = Simulator(model, Uniform(), Adam(3e-3, batch=32), steps=3000, record=[])
    return Pretrained(encoder, independent=True)  # the pool has none of the held-out images


class Pixels(Initializer):
    """Each linear neuron passes one pixel on."""

    def vector(self, model, rng):
        return np.eye(model.d)


starts = {
    "random neurons": Uniform(),
    "pre-trained": pretrained_on(images[pool]),
    "pre-trained on shuffled pixels": pretrained_on(rng.permuted(images[pool], axis=0)),
    "raw pixels": Pixels(),
}


def probe(start, labels, draw):
    known = np.random.default_rng(draw).permutation(pool)[:labels]
    test = images[held_out], digit[held_out]
    table = Table(images[known], digit[known], test=test, standardise=True)
    activation, neurons = ("linear", 64) if start == "raw pixels" else ("relu", width)
    model = Network(activation, width=neurons, data=table, loss="cross_entropy")
    return Simulator(model, starts[start], Adam(1e-3), steps=0, observers=[Probe()])


grid = {"start": list(starts), "labels": label_counts, "draw": range(draws)}
ds = sweep(probe, grid, **saved_as("digits"))
accuracy = 100 * ds.probe_accuracy.squeeze(["replica", "record"])
gain = accuracy - accuracy.sel(start="random neurons")  # paired: a draw's starts share their labels

figure, panels = plt.subplots(1, 2, figsize=(9.5, 3.8), layout="constrained")
for ax, values in zip(panels, (accuracy, gain), strict=True):
    mean, error = values.mean("draw"), values.std("draw", ddof=1) / draws**0.5
    for start in starts:
        ax.errorbar(
            label_counts, mean.sel(start=start), 2 * error.sel(start=start), fmt="o-", label=start
        )
    ax.set(xscale="log", xlabel="labelled images")
    ax.set_xticks(label_counts, map(str, label_counts), minor=False)
    ax.minorticks_off()
    print(
        mean.to_pandas().round(1),
        error.to_pandas().round(1),
        sep="\nstandard errors:\n",
        end="\n\n",
    )
panels[0].set_ylabel("the probe's test accuracy (%)")
panels[1].set_ylabel("gain over random neurons (points)")
panels[0].legend(frameon=False)
figure.suptitle(f"Ten digits: mean and two standard errors over {draws} draws of the labels")
figure.savefig(OUT / "digits.png", dpi=120)
