"""Does pre-training on unlabelled images save labels? Odd against even handwritten digits.

The images are scikit-learn's copy of the UCI digits, by Alpaydin and Kaynak. The control pre-trains
on the same pixels, each shuffled across the images, which leaves nothing about shapes to learn.
"""

import matplotlib.pyplot as plt
import numpy as np
from options import OUT, QUICK, saved_as
from sklearn.datasets import load_digits

from spikesim import (
    Adam,
    Autoencoder,
    Network,
    Pretrained,
    Simulator,
    Table,
    TestLoss,
    Uniform,
    sweep,
)

width, draws = 32, 4 if QUICK else 40
label_counts = [40, 320] if QUICK else [10, 20, 40, 80, 160, 320, 640]

rng = np.random.default_rng(0)
images, digit = load_digits(return_X_y=True)
pool, held_out = np.split(rng.permutation(len(digit)), [1200])
parity = 2 * (digit % 2) - 1


def pretrained_on(rows):
    model = Autoencoder("relu", width=width, data=Table(rows, standardise=True))
    return Pretrained(Simulator(model, Uniform(), Adam(3e-3, batch=32), steps=3000, record=[]))


starts = {
    "from scratch": Uniform(),
    "pre-trained": pretrained_on(images[pool]),
    "pre-trained on shuffled pixels": pretrained_on(rng.permuted(images[pool], axis=0)),
}


def fine_tune(start, labels, draw):
    known = np.random.default_rng(draw).permutation(pool)[:labels]
    test = images[held_out], parity[held_out]
    table = Table(images[known], parity[known], test=test, standardise=True)
    model = Network("relu", width=width, data=table, loss="logistic", readout=0, readout_std=0.1)
    optimizer = Adam(1e-3, batch=32, readout_step_size=1e-2, bias_step_size=1e-3)
    return Simulator(model, starts[start], optimizer, steps=1500, observers=[TestLoss()], record=[])


grid = {"start": list(starts), "labels": label_counts, "draw": range(draws)}
ds = sweep(fine_tune, grid, **saved_as("digits"))
accuracy = 100 * ds.test_accuracy_final.squeeze("replica")
gain = accuracy - accuracy.sel(start="from scratch")  # paired: a draw's starts share their labels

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
panels[0].set_ylabel("test accuracy (%)")
panels[1].set_ylabel("gain over training from scratch (points)")
panels[0].legend(frameon=False)
figure.suptitle(f"Odd or even: mean and two standard errors over {draws} draws of the labels")
figure.savefig(OUT / "digits.png", dpi=120)
