"""The top principal components of unlabelled samples: their exact law, and the real computation."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._model.data import contents_of
from .._model.problem import problem_of
from .._spec.arrays import Reals

_FIRST_BLOCK = 48
_NEGLIGIBLE = 1e-14
_DIRECT_UP_TO = 300
_BANDED_UP_TO = 1024  # LAPACK's banded solver takes the cube of the size


def sample_components(
    rng: np.random.Generator, d: int, n: int, lam: Reals, count: int
) -> tuple[Reals, Reals]:
    """The top components on the spikes' axes, and the rest of them up to a rotation, without data.

    Householder steps that leave the s spikes' axes alone turn the n × d data into a matrix B with s
    bands above its diagonal: chi entries at both edges, and normals between. The top eigenvectors
    of BᵀB live in its leading rows, so a leading block is doubled until their tails are negligible.
    """
    spikes = max(len(lam), 1)
    columns, rows = min(d, n + spikes), np.empty((0, spikes + 1))  # row k starts at B[k, k]
    while True:
        size = min(max(2 * len(rows), _FIRST_BLOCK * spikes + 2 * count), columns)
        number = np.arange(len(rows), size)
        new = rng.standard_normal((len(number), spikes + 1))
        dof = np.maximum(np.array([n, d - spikes], float) - number[:, None], 0)
        new[:, [0, spikes]] = np.sqrt(2 * rng.standard_gamma(dof / 2))
        rows = np.concatenate([rows, new * (number < n)[:, None]])
        column = np.arange(size)[:, None] + np.arange(spikes + 1)
        scaled = (
            rows * np.sqrt(1 + np.append(lam, 0.0)[np.minimum(column, len(lam))]) / math.sqrt(n)
        )
        vectors = _top_of_band(_band_of_moments(scaled), count)
        if size == columns or np.abs(vectors[:, -4 * spikes :]).max() < _NEGLIGIBLE:
            vectors *= np.where(vectors[:, :1] < 0, -1, 1)  # LAPACK's signs differ between machines
            return vectors[:, : len(lam)], vectors[:, len(lam) :]


def _band_of_moments(rows: Reals) -> Reals:
    """The leading block of BᵀB, with its k-th diagonal below the main one as row k."""
    size, bands = rows.shape
    band = np.zeros((bands, size + bands))
    for first in range(bands):
        for gap in range(bands - first):
            band[gap, first : first + size] += rows[:, first] * rows[:, first + gap]
    return band[:size, :size]


def _top_of_band(band: Reals, count: int) -> Reals:
    """Eigenvectors as rows, from the largest eigenvalue down."""
    from scipy import linalg, sparse  # slow to import
    from scipy.sparse.linalg import splu

    size = band.shape[1]
    top = {"select": "i", "select_range": (size - count, size - 1)}
    if len(band) == 2:
        return linalg.eigh_tridiagonal(band[0], band[1, :-1], **top)[1].T[::-1].copy()
    if size <= _BANDED_UP_TO:
        return linalg.eig_banded(band, lower=True, **top)[1].T[::-1].copy()
    lower = sparse.dia_array((band, -np.arange(len(band))), (size, size))
    matrix = (lower + sparse.triu(lower.T, 1)).tocsc()
    identity = sparse.eye_array(size, format="csc")
    vectors, high = np.ones((count, size)), 2 * np.abs(band).sum(0).max() * len(band)
    for k in range(count):
        # Bisection by Sylvester's law: the pivots of a shifted matrix count the eigenvalues above.
        low = 0.0
        while high - low > 1e-15 * high:
            shifted = matrix - (middle := (low + high) / 2) * identity
            above = (
                splu(shifted, "NATURAL", 0, options={"SymmetricMode": True}).U.diagonal() > 0
            ).sum()
            low, high = (middle, high) if above > k else (low, middle)
        solve = splu(matrix - high * (1 + 1e-15) * identity, "NATURAL").solve
        for _ in range(6):
            vectors[k] = solve(vectors[k])
            vectors[k] /= np.linalg.norm(vectors[k])
    return vectors


def top_components(
    model: Any, chunks: Iterator[Reals], rng: np.random.Generator, n: int, count: int
) -> Reals:
    """The top principal components of n of the model's feature vectors, as rows, up to sign."""
    d, centre = model.d, n > 1 and _mean_is_unknown(model)
    if d <= n:
        moments, total, origin = np.zeros((d, d)), np.zeros(d), None
        for chunk in chunks:
            if centre:  # about a point near the mean, so that a large mean costs no digits
                origin = chunk.mean(0) if origin is None else origin
                chunk = chunk - origin
                total += chunk.sum(0)
            moments += chunk.T @ chunk
        if centre:
            moments -= np.outer(total, total / n)
        return _top_eigenvectors(lambda x: moments @ x, d, count, rng)
    data, filled = np.empty((n, d)), 0
    for chunk in chunks:
        data[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    if centre:
        data -= data.mean(0)
    return _top_eigenvectors(lambda x: data.T @ (data @ x), d, count, rng)


def _mean_is_unknown(model: Any) -> bool:
    """That of the built-in Gaussian features is 0, and the paper does not estimate it."""
    if table := problem_of(model).distribution.table:
        return not contents_of(table).is_old
    distribution = problem_of(model).distribution
    return distribution.own_features or bool(distribution.clusters)


def _top_eigenvectors(
    times: Callable[[Reals], Reals], d: int, count: int, rng: np.random.Generator
) -> Reals:
    if d <= max(_DIRECT_UP_TO, 4 * count):
        return np.linalg.eigh(times(np.eye(d)))[1].T[::-1][:count].copy()
    from scipy.sparse.linalg import LinearOperator, eigsh  # slow to import

    operator = LinearOperator((d, d), matvec=times, dtype=float)
    # With repeated eigenvalues it draws further starts, from `rng`.
    found = eigsh(operator, k=count, which="LA", v0=rng.standard_normal(d), rng=rng)
    return found[1].T[::-1].copy()
