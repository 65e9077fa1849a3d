"""The top eigenvectors of a weighted sum of aaᵀ over samples a, which may be lazy."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._model.lazy import TooLargeError
from .._model.source import Features
from .._spec.arrays import Reals
from .._spec.limits import MAX_DENSE_BYTES

DIRECT_UP_TO = 300  # the d up to which the whole matrix is formed
_TOLERANCE = 1e-10  # of an eigenvector's residual, relative to the matrix


class Terms(NamedTuple):
    """Σᵢ factorsᵢ·aᵢaᵢᵀ over the rows aᵢ of the features."""

    features: Features
    factors: Reals

    def times(self, columns: Reals) -> Reals:
        return (((self.features @ columns).T * self.factors) @ self.features).T


def least_lazy_values(samples: int, d: int, count: int, in_bulk: bool = False) -> int:
    """The least memory that `count` eigenvectors of lazy samples take.

    At the edge of the bulk, eigenvalues are about d^(−2/3) apart, so Lanczos's method is slow.
    """
    products = 20 + 10 * count + (round(8 * min(samples, d) ** (1 / 3)) if in_bulk else 0)
    return 2 * (samples + d) * products if d > DIRECT_UP_TO else 3 * samples * d


def centred(chunks: Iterable[Features], d: int) -> Iterator[Terms]:
    """The samples about their mean. Each chunk is taken about its own, and then the means differ.

    That is the update of Chan, Golub and LeVeque, "Algorithms for computing the sample variance",
    The American Statistician 37 (1983). A large mean then costs an array no digits.
    """
    seen, mean = 0, np.zeros((1, d))
    for features in chunks:
        ones = np.ones(rows := len(features))
        chunk_mean = ones[None] @ features / rows
        if isinstance(features, np.ndarray):
            yield Terms(features - chunk_mean, ones)
        else:
            yield from (Terms(features, ones), Terms(chunk_mean, np.full(1, -rows)))
        if seen:
            yield Terms(chunk_mean - mean, np.full(1, seen * rows / (seen + rows)))
        seen += rows
        mean = mean + (chunk_mean - mean) * (rows / seen)


def top_eigenvectors(terms: Iterable[Terms], d: int, count: int, rng: np.random.Generator) -> Reals:
    """Of the terms' sum, as rows, from the largest eigenvalue down, and up to their signs."""
    times = _product_with_sum(terms, d)
    try:
        if d > max(DIRECT_UP_TO, 4 * count):
            return _by_lanczos(times, d, count, rng)
        # In a random basis, so that equal eigenvalues favour no axis.
        basis = np.linalg.qr(rng.standard_normal((d, d)))[0]
        return np.linalg.eigh(basis.T @ times(basis))[1].T[::-1][:count] @ basis.T
    except TooLargeError:
        raise TooLargeError(
            f"the search for the start's eigenvectors has filled {MAX_DENSE_BYTES / 1e9:g} GB. It "
            "is slow where they barely stand out of the bulk of the spectrum, or where the bulk is "
            "very wide. Lower `d` or `components`, give more samples, or bound a `transform`."
        ) from None


def _product_with_sum(terms: Iterable[Terms], d: int) -> Callable[[Reals], Reals]:
    """Arrays are added into a matrix once they have d rows, since that is then the smaller."""
    lazy, arrays, rows, matrix = [], [], 0, None
    for term in terms:
        if not isinstance(term.features, np.ndarray):
            lazy.append(term)
            continue
        arrays.append((term.features, term.factors))
        rows += len(term.factors)
        while rows >= d and arrays:
            features, factors = arrays.pop()
            matrix = np.zeros((d, d)) if matrix is None else matrix
            matrix += features.T * factors @ features
    held = lazy + [Terms(*term) for term in arrays]

    def times(columns: Reals) -> Reals:
        total = np.zeros(columns.shape) if matrix is None else matrix @ columns
        return sum((term.times(columns) for term in held), total)

    return times


def _by_lanczos(
    times: Callable[[Reals], Reals], d: int, count: int, rng: np.random.Generator
) -> Reals:
    from scipy.sparse.linalg import LinearOperator, eigsh  # slow to import

    first = rng.standard_normal(d)
    size = np.linalg.norm(times(first[:, None])) / np.linalg.norm(first) or 1.0

    def shifted(vector: Reals) -> Reals:
        """ARPACK's tolerance is relative to the eigenvalue, so one near 0 must be moved away."""
        return times(vector.reshape(d, 1)).ravel() / size + 2 * vector.ravel()

    operator = LinearOperator((d, d), matvec=shifted, dtype=float)
    # With repeated eigenvalues it draws further starts, from `rng`.
    _, columns = eigsh(operator, count, which="LA", v0=first, tol=_TOLERANCE, rng=rng)
    return columns.T[::-1].copy()
