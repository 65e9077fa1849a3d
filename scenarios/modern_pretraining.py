"""Do contrastive and masked losses find a spike with as few unlabelled samples as PCA does?

Each makes one pass, at its best step size. The control is the masked loss with no spike to find.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
import xarray as xr
from options import OUT, QUICK, saved_as

from spikesim import PCA, JaxModel, Optax, Simulator, Uniform, sweep

D, REPLICAS, BATCH = (64, 16, 8) if QUICK else (256, 32, 8)
counts = [D * ratio for ratio in (1, 2, 4, 8, 16, 32, 64)]


def autoencoder(params, batch):
    rebuilt = batch.features @ params["w"].T @ params["w"]
    return ((batch.features - rebuilt) ** 2).sum(-1).mean()


def contrastive(params, batch):
    """InfoNCE: each noisy view has to pick out the other view of its own sample."""
    codes = (batch.features[:, None] + batch.gaussians) @ params["w"].T
    logits = -((codes[:, None, 0] - codes[None, :, 1]) ** 2).sum(-1) / 4
    return -8 * jnp.diagonal(jax.nn.log_softmax(logits)).mean()  # to suit the same step sizes


def masked(params, batch):
    """Half of the coordinates predict the others. A mask needs whole vectors."""
    seen = jax.random.bernoulli(batch.key, 0.5, batch.features.shape)
    rebuilt = 2 * (seen * batch.features) @ params["w"].T @ params["w"]
    return (~seen * (batch.features - rebuilt) ** 2).sum(-1).mean()


LOSSES = {"autoencoder": autoencoder, "contrastive": contrastive, "masked": masked}


def pretrain(learner, delta, lam=2.0):
    model = JaxModel(LOSSES[learner], D, lam=lam, gaussians=2 * (learner == "contrastive"))
    optimizer = Optax(optax.sgd(delta * BATCH / D), BATCH, spherical=True)
    steps = [count // BATCH for count in counts]
    return Simulator(model, Uniform(), optimizer, steps=steps[-1], record=steps)


def pca(unlabelled):
    one_pass = pretrain("autoencoder", 1.0)
    return Simulator(one_pass.model, PCA(unlabelled, sign="random"), one_pass.optimizer, steps=0)


grid = {"learner": list(LOSSES), "delta": [0.1] if QUICK else [0.01 * 2**k for k in range(8)]}
ds = sweep(pretrain, grid, replicas=REPLICAS, **saved_as("modern_pretraining"))
best = ds.alignment.isel(record=slice(1, None)).median("replica").max("delta")
exact = sweep(pca, {"unlabelled": counts}, replicas=REPLICAS, **saved_as("pca"))
control = pretrain("masked", 0.2, lam=0.0).run(REPLICAS, **saved_as("no_spike"))
curves = {"PCA": exact.alignment_final.median("replica").values}
curves |= {learner: best.sel(learner=learner).values for learner in LOSSES}
curves["masked, no spike"] = control.alignment.median("replica").values[1:]
table = xr.DataArray(list(curves.values()), {"learner": list(curves), "unlabelled": counts})
print("Median overlap with the spike:", table.to_pandas().round(2).to_string(), sep="\n")

figure, ax = plt.subplots(figsize=(8, 4.2), layout="constrained")
for learner, curve in curves.items():
    ax.plot(counts, curve, "o-", ms=4, label=learner)
ax.set(xscale="log", xlabel="unlabelled samples", ylabel="median overlap with the spike")
ax.set_title(rf"$\lambda = 2$, d = {D}, at the best step size for each number of samples")
figure.legend(frameon=False, loc="outside right center")
figure.savefig(OUT / "modern_pretraining.png", dpi=120)
