"""Do clipping, smoothing or Muon learn a hard single index with fewer samples than SGD?

Each gets its best step size, and starts at the typical overlap 1/√d. Plain SGD is the control.
Muon has another: its momentum with steps of a fixed length, which is what it does to a single row.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
from options import OUT, QUICK, saved_as

from spikesim import FirstPassage, Fixed, JaxModel, Optax, Simulator, analysis, sample_complexity

D, BATCH = 32 if QUICK else 128, 8
AXES = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=0)  # w is width × d


def plain(params, batch):
    field = batch.features @ params["w"][0]
    return -jnp.mean(batch.labels * (field**3 - 3 * field))


def smoothed(params, batch):
    """The mean of that loss over normal kicks of length d^¼ to w, in closed form, rescaled."""
    field = batch.features @ params["w"][0]
    excess = (batch.features**2).mean(-1) - 1
    return -jnp.mean(batch.labels * (field**3 - 3 * field * (1 - D**0.5 * excess)))


# A loss, an optimizer for each step size, and a first guess of that.
METHODS = {
    "SGD": (plain, optax.sgd, 0.7 * D**-1.5),
    "clipping": (
        plain,
        lambda size: optax.chain(optax.clip_by_global_norm(10 * D**0.5), optax.sgd(size)),
        4 * D**-1.5,
    ),
    "smoothing": (smoothed, optax.sgd, 1.3 * D**-1.5),
    "Muon": (
        plain,
        lambda size: optax.contrib.muon(size, muon_weight_dimension_numbers=AXES),
        0.4 / D**0.5,
    ),
    "normalised momentum": (
        plain,
        lambda size: optax.chain(
            optax.trace(0.95, nesterov=True), optax.normalize_by_update_norm(), optax.sgd(size)
        ),
        0.4 / D**0.5,
    ),
}


def build(method, boost):
    loss, optimizer, size = METHODS[method]
    model = JaxModel(loss, D, teacher="hermite3")
    parts = model, Fixed(D**-0.5), Optax(optimizer(boost * size), BATCH, spherical=True)
    return Simulator(*parts, steps=2 * D**2, observers=[FirstPassage(0.7)])


grid = {"method": ["SGD", "smoothing"] if QUICK else list(METHODS)}
needed = sample_complexity(build, grid, tune={"boost": (0.5, 2.0)}, **saved_as("hard_single_index"))
print(analysis.table(needed).to_string())

figure, ax = plt.subplots(figsize=(7.2, 4.2), layout="constrained")
low, median, high = (needed[end].values for end in ("low", "estimate", "high"))
ax.errorbar(grid["method"], median, [median - low, high - median], fmt="o")
ax.set(ylabel="samples until half reach the overlap 0.7", ylim=(0, None))
ax.margins(x=0.15)
ax.set_title(f"hermite3, d = {D}, batch {BATCH}, with 95% intervals")
figure.savefig(OUT / "hard_single_index.png", dpi=120)
