"""Small students in JAX, and the literal loop that the JAX engine is tested against."""

import attrs
import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import stats

from spikesim import JaxModel, Optax, Simulator, Teacher, Uniform


def deep_loss(params, batch):
    hidden = jnp.tanh(batch.features @ params["w"].T)
    output = jnp.tanh(hidden @ params["mix"]) @ params["head"]
    return jnp.mean((output - batch.labels) ** 2)


def deep_params(key):
    return {"mix": jax.random.normal(key, (2, 2)), "head": jnp.ones(2) / 2}


def deep(d=20, **changes):
    settings = {"params": deep_params, "teacher": Teacher("tanh", 2), "noise": 0.3} | changes
    return JaxModel(deep_loss, d, 2, **settings)


# Tests that share these share their compiled loop too.
DEEP = deep(lam=2.0, eta=0.6)
CLIPPED = Optax(optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, momentum=0.5)))


def simulator(**changes):
    return attrs.evolve(Simulator(DEEP, Uniform(), CLIPPED, steps=30, record=[7]), **changes)


def literal(loss, params, transformation, draw, shape, steps, replicas):
    """Where a plain loop on whole vectors ends. `draw(rng, replicas)` gives its batches."""
    rng = np.random.default_rng(1)
    with jax.enable_x64(True):

        @jax.jit
        @jax.vmap
        def step(theta, state, batch):
            changes, state = transformation.update(jax.grad(loss)(theta, batch), state, theta)
            return optax.apply_updates(theta, changes), state

        weights = rng.standard_normal((replicas, *shape))
        theta = jax.vmap(params)(jax.random.split(jax.random.key(1), replicas))
        theta["w"] = weights / np.linalg.norm(weights, axis=-1, keepdims=True)
        state = jax.vmap(transformation.init)(theta)
        for _ in range(steps):
            theta, state = step(theta, state, draw(rng, replicas))
        return jax.tree.map(np.asarray, theta)


def smallest_p(first, second):
    """Of Kolmogorov–Smirnov tests on each column, times their number."""
    first, second = (
        np.hstack([np.reshape(x, (len(x), -1)) for x in each]) for each in (first, second)
    )
    return stats.ks_2samp(first, second).pvalue.min() * first.shape[1]
