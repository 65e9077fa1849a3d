"""What a good researcher writes instead for an erf committee, in NumPy and in JAX."""

import math

import numba
import numpy as np
from scipy.linalg.blas import daxpy, ddot, dger, dscal
from scipy.special import erf

ROOT_HALF, PEAK = math.sqrt(0.5), math.sqrt(2 / math.pi)


def draw(rng, count, d, rank):
    features = rng.standard_normal((count, d))
    return features, erf(ROOT_HALF * features[:, :rank]).mean(axis=1)


def start(d, width):
    rng = np.random.default_rng(0)
    return rng, rng.standard_normal((width, d)) / math.sqrt(d)


def fresh(rng, steps, d, rank):
    for _ in range(steps // 50):  # in blocks, which spares most calls
        yield from zip(*draw(rng, 50, d, rank), strict=True)


def epochs(rng, steps, features, labels):
    for _ in range(steps // len(labels)):
        for index in rng.permutation(len(labels)).tolist():
            yield features[index], labels[index]


def factors(weights, a, label):
    u = ROOT_HALF * (weights @ a)
    return np.exp(-u * u) * (2 * PEAK / len(u) * (erf(u).sum() / len(u) - label))


def numpy_sgd(d, width, rank, size, steps, training_set=None, blas=False):
    """With `blas`, the update is a call of BLAS's own rank-one routine, which NumPy lacks."""
    rng, weights = start(d, width)
    samples = epochs(rng, steps, *training_set) if training_set else fresh(rng, steps, d, rank)
    move = np.empty_like(weights)
    for a, label in samples:
        h = factors(weights, a, label)
        if blas:
            dger(-size, a, h, a=weights.T, overwrite_a=True)
        else:
            weights -= np.multiply(size * h[:, None], a, out=move)
    return weights


def numpy_adam(d, width, rank, size, steps):
    rng, weights = start(d, width)
    mean, square, work = np.zeros((3, width, d))
    for count, (a, label) in enumerate(fresh(rng, steps, d, rank), 1):
        h = factors(weights, a, label)
        mean *= 0.9
        square *= 0.999
        dger(0.1, a, h, a=mean.T, overwrite_a=True)
        dger(0.001, a * a, h * h, a=square.T, overwrite_a=True)
        unbias = math.sqrt(1 - 0.999**count)
        np.sqrt(square, out=work)
        work += 1e-8 * unbias
        np.divide(mean, work, out=work)
        work *= size * unbias / (1 - 0.9**count)
        weights -= work
    return weights


def numpy_batches(d, width, rank, size, steps, batch, training_set=None):
    rng, weights = start(d, width)
    for _ in range(steps):
        features, labels = training_set or draw(rng, batch, d, rank)
        u = ROOT_HALF * (features @ weights.T)
        residuals = erf(u).mean(axis=1) - labels
        h = np.exp(-u * u) * (2 * PEAK * size / (width * batch) * residuals[:, None])
        weights -= h.T @ features
    return weights


def numpy_neuron(d, size, steps, decay=0.0):
    """One hermite3 neuron under plain SGD."""
    rng, (x,) = start(d, 1)
    for _ in range(steps // 50):
        for a in rng.standard_normal((50, d)):
            u, z = ddot(a, x), float(a[0])
            dscal(1 - size * decay, x)
            daxpy(a, x, a=-size * 2 * (u**3 - 3 * u - z**3 + 3 * z) * (3 * u**2 - 3))
    return x


def jax_sgd(d, width, rank, size, steps, replicas, batch=1):
    """A compiled function of no arguments: a scan over steps, vmapped over replicas, in float64."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def committee(fields):
        return jax.scipy.special.erf(ROOT_HALF * fields).mean(axis=1)

    def loss(weights, features):
        return jnp.mean((committee(features @ weights.T) - committee(features[:, :rank])) ** 2)

    def step(weights, key):
        return weights - size * jax.grad(loss)(weights, jax.random.normal(key, (batch, d))), None

    def replica(key):
        keys = jax.random.split(key, steps + 1)
        return jax.lax.scan(step, jax.random.normal(keys[0], (width, d)) / d**0.5, keys[1:])[0]

    run, keys = jax.jit(jax.vmap(replica)), jax.random.split(jax.random.key(0), replicas)
    return lambda: run(keys).block_until_ready()


@numba.njit(fastmath=True)
def _reduced_steps(rng, weights, d, rank, size, steps):
    width, capacity = weights.shape
    a, h, used = np.zeros(capacity), np.empty(width), rank + width
    for _ in range(steps):
        if used == capacity:
            triangle = np.linalg.qr(weights[:, rank:].T)[1]
            weights[:, rank:] = 0.0
            weights[:, rank : rank + width], used = triangle.T, rank + width
        error = 0.0
        for i in range(used):
            a[i] = rng.standard_normal()
        a[used] = math.sqrt(rng.chisquare(d - used))
        used += 1
        for i in range(rank):
            error -= math.erf(ROOT_HALF * a[i]) / rank
        for j in range(width):
            u = 0.0
            for i in range(used):
                u += weights[j, i] * a[i]
            error += math.erf(ROOT_HALF * u) / width
            h[j] = math.exp(-0.5 * u * u)
        for j in range(width):
            push = size * 2 * PEAK / width * error * h[j]
            for i in range(used):
                weights[j, i] -= push * a[i]


def numba_reduced(d, width, rank, size, steps):
    """The reduced algorithm itself, for one replica, as plain compiled loops."""
    rng, whole = start(d, width)
    weights = np.zeros((width, rank + 3 * width))
    weights[:, :rank] = whole[:, :rank]
    weights[:, rank : rank + width] = np.linalg.qr(whole[:, rank:].T)[1].T
    _reduced_steps(rng, weights, d, rank, size, steps)
    return weights
