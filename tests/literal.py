"""The paper's algorithm, and the reduced chain, written without any of the product's code."""

import numpy as np

FUNCTIONS = {
    "hermite3": (lambda x: x**3 - 3 * x, lambda x: 3 * x**2 - 3),
    "tanh": (np.tanh, lambda x: np.cosh(x) ** -2),
    "relu": (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
}


def finals(x):
    return {"m1_final": x[:, 0], "m2_final": x[:, 1], "q_final": np.linalg.norm(x[:, 2:], axis=1)}


def normalised(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def spike(d, eta):
    return np.array([eta, np.sqrt(1 - eta**2), *np.zeros(d - 2)])


def features(rng, shape, d, lam, eta):
    extra = np.sqrt(lam) * rng.standard_normal((*shape, 1)) * spike(d, eta)
    return rng.standard_normal((*shape, d)) + extra


def sgd(
    rng, x, sizes, activation, lam, eta, noise=0.0, dof=None, teacher=None, loss="square", batch=1
):
    """Spherical SGD on every row of x."""
    f, df = FUNCTIONS[activation]
    shape = len(x), batch
    for size in sizes:
        a = features(rng, shape, x.shape[1], lam, eta)
        errors = (
            rng.standard_t(dof, shape) / np.sqrt(dof / (dof - 2)) if dof else rng.normal(size=shape)
        )
        y = FUNCTIONS[teacher or activation][0](a[..., 0]) + noise * errors
        u = np.einsum("rbd,rd->rb", a, x)
        slope = (2 * (f(u) - y) if loss == "square" else -y) * df(u)
        gradient = np.einsum("rb,rbd->rd", slope, a) / batch
        x = normalised(x - size * (gradient - np.sum(gradient * x, 1, keepdims=True) * x))
    return x


def chain(rng, start, sizes, activation, lam, eta, chi_square):
    """The reduced chain as the dense update in R⁴, with the chi-square left to the caller."""
    f, df = FUNCTIONS[activation]
    x = np.column_stack([start, np.zeros(len(start))])
    for size in sizes:
        a = np.column_stack([features(rng, (len(x),), 3, lam, eta), np.sqrt(chi_square(len(x)))])
        u = np.sum(a * x, 1, keepdims=True)
        x = normalised(x - size * 2 * (f(u) - f(a[:, :1])) * df(u) * (a - u * x))
        x[:, 2], x[:, 3] = np.hypot(x[:, 2], x[:, 3]), 0
    return x


def principal_components(rng, replicas, d, n, lam, eta):
    """Top singular vectors of sampled data, turned towards the spike."""
    top = np.linalg.svd(features(rng, (replicas, n), d, lam, eta), full_matrices=False)[2][:, 0]
    return top * np.sign(top @ spike(d, eta))[:, None]
