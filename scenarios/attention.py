"""Can one attention layer learn where to look in a sequence, and what to read there?

The target is the coordinate on e₂ of the token that is furthest along e₁. The control averages the
tokens, and so can explain only a quarter of the target's variance.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import optax
from options import OUT, QUICK, saved_as

from spikesim import Every, JaxModel, Optax, Simulator, Teacher, TestLoss, Uniform, plot, sweep

D, TOKENS = 200 if QUICK else 2000, 4


def build(layer):
    def loss(params, batch):
        scores, values = jnp.unstack(batch.features @ params["w"].T, axis=-1)
        attention = jax.nn.softmax(scores * (layer == "attention"))
        chosen = jax.nn.one_hot(batch.latents[..., 0].argmax(-1), TOKENS)
        target = (chosen * batch.latents[..., 1]).sum(-1)
        return jnp.mean(((attention * values).sum(-1) - target) ** 2)

    model = JaxModel(loss, D, width=2, teacher=Teacher("linear", rank=2), tokens=TOKENS)
    parts = model, Uniform(), Optax(optax.sgd(0.5 / D))
    record = Every(10 * D if QUICK else D)
    return Simulator(*parts, steps=60 * D, observers=[TestLoss()], record=record)


ds = sweep(build, {"layer": ["attention", "average"]}, replicas=16, **saved_as("attention"))
print("Median test loss:", ds.test_loss_final.median("replica").to_pandas().round(2).to_dict())

figure, (losses, overlaps) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
for layer in ds.layer.values:
    plot.trajectories(ds.sel(layer=layer), "test_loss", ax=losses, label=layer)
losses.legend(frameon=False)
learner = ds.sel(layer="attention")
steps, found = learner.step, learner.overlap.median("replica")
overlaps.plot(steps, found.sel(neuron=0, direction=0), label="the scores' weights, on $e_1$")
overlaps.plot(steps, found.sel(neuron=1, direction=1), label="the values' weights, on $e_2$")
overlaps.set(xlabel="SGD steps", ylabel="median overlap")
overlaps.legend(frameon=False)
for ax in losses, overlaps:
    ax.locator_params(axis="x", nbins=4)
figure.suptitle(f"{TOKENS} tokens, d = {D}")
figure.savefig(OUT / "attention.png", dpi=120)
