"""What a good researcher writes instead: hermite3 with a spike, in NumPy and in JAX."""

import math

import numpy as np
from scipy.linalg.blas import daxpy, ddot, dscal
from scipy.sparse.linalg import LinearOperator, eigsh


def numpy_loop(d, lam, eta, size, steps):
    rng = np.random.default_rng(0)
    stretch, across = np.sqrt(1 + lam) - 1, np.sqrt(1 - eta**2)
    x = rng.standard_normal(d)
    x /= np.linalg.norm(x)
    a, overlaps = np.empty(d), np.empty(steps)
    for step in range(steps):
        rng.standard_normal(out=a)
        push = stretch * (eta * a[0] + across * a[1])  # the spike lies in the first two axes
        a[0] += push * eta
        a[1] += push * across
        u, w = float(a @ x), float(a[0])
        h = size * 2 * (u**3 - 3 * u - w**3 + 3 * w) * (3 * u**2 - 3)
        a *= h  # in place, so that a step allocates nothing
        x *= 1 + h * u
        x -= a
        x *= 1 / math.sqrt(x @ x)
        overlaps[step] = x[0]
    return overlaps


def blas_loop(d, lam, eta, size, steps):
    """The same with BLAS's own routines, and samples drawn in blocks."""
    rng = np.random.default_rng(0)
    stretch, spike = np.sqrt(1 + lam) - 1, np.array([eta, np.sqrt(1 - eta**2)])
    x = rng.standard_normal(d)
    x /= np.linalg.norm(x)
    block, overlaps = np.empty((50, d)), []
    for _ in range(steps // 50):
        rng.standard_normal(out=block)
        block[:, :2] += stretch * np.outer(block[:, :2] @ spike, spike)
        for a, w in zip(block, block[:, 0].tolist(), strict=True):
            u = ddot(a, x)
            h = size * 2 * (u**3 - 3 * u - w**3 + 3 * w) * (3 * u**2 - 3)
            daxpy(a, x, a=-h / (1 + h * u))
            dscal(1 / math.sqrt(ddot(x, x)), x)
            overlaps.append(x[0])
    return overlaps


def jax_scan(d, lam, eta, size, steps, replicas):
    """A compiled function of no arguments: a scan over steps, vmapped over replicas, in float64."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    spike = jnp.zeros(d).at[:2].set(jnp.array([eta, np.sqrt(1 - eta**2)]))

    def step(x, key):
        z = jax.random.normal(key, (d,))
        a = z + (np.sqrt(1 + lam) - 1) * (z @ spike) * spike
        u, w = a @ x, a[0]
        x = x - size * 2 * (u**3 - 3 * u - w**3 + 3 * w) * (3 * u**2 - 3) * (a - u * x)
        x = x / jnp.linalg.norm(x)
        return x, x[0]

    def replica(key):
        keys = jax.random.split(key, steps + 1)
        x = jax.random.normal(keys[0], (d,))
        return jax.lax.scan(step, x / jnp.linalg.norm(x), keys[1:])[1]

    run, keys = jax.jit(jax.vmap(replica)), jax.random.split(jax.random.key(0), replicas)
    return lambda: run(keys).block_until_ready()


def lanczos_pca(d, n, lam, eta):
    rng = np.random.default_rng(0)
    data = rng.standard_normal((n, d))
    spike = np.array([eta, np.sqrt(1 - eta**2)])
    data[:, :2] += (np.sqrt(1 + lam) - 1) * np.outer(data[:, :2] @ spike, spike)
    moments = LinearOperator((d, d), matvec=lambda x: data.T @ (data @ x), dtype=float)
    return eigsh(moments, k=1, which="LA", tol=1e-8)[1][:, 0]
