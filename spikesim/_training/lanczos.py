"""Exact principal components for blocks and clusters, without the data.

Lanczos's method needs only products with the sample covariance. Bartlett's decomposition of a
Wishart matrix can be drawn one column for each product, in whichever basis those products ask for.

See Lanczos, "An iteration method for the solution of the eigenvalue problem of linear differential
and integral operators" (doi:10.6028/jres.045.026). Drawing a random matrix only where it is looked
at is the idea behind Dumitriu and Edelman, "Matrix Models for Beta Ensembles"
(arXiv:math-ph/0206043), and, with spikes, Bloemendal and Virág, "Limits of spiked random matrices
I" (arXiv:1011.1877).
"""

import math

import numpy as np

from .._model.distribution import Distribution
from .._model.space import Space, widened
from .._spec.arrays import Reals
from .._spec.errors import SettingError
from .pca import BULK_IS_TOO_SLOW

_RESIDUAL = 1e-11  # of a converged component, relative to the largest eigenvalue
_NOTHING_LEFT = 1e-12
_MOST_VALUES = 2 * 10**7  # in one growing matrix


class _Rows:
    """A matrix that gains rows, each at least as long as the last."""

    def __init__(self) -> None:
        self._values, self.count = np.zeros((8, 8)), 0

    def append(self, row: Reals) -> None:
        self.matrix(len(row), more=1)[-1] = row
        self.count += 1

    def matrix(self, length: int, more: int = 0) -> Reals:
        wanted, held = (self.count + more, length), self._values.shape
        if wanted[0] * length > _MOST_VALUES:
            raise SettingError(BULK_IS_TOO_SLOW)
        growth = [(0, a // 2 + a - b if a > b else 0) for a, b in zip(wanted, held, strict=True)]
        self._values = np.pad(self._values, growth) if np.any(growth) else self._values
        return self._values[: wanted[0], :length]

    def orthogonal(self, x: Reals) -> Reals:
        rows = self.matrix(len(x))
        for _ in range(2):
            x = x - (rows @ x) @ rows
        return x


class _Scatter:
    """Σ (a − ā)(a − ā)ᵀ over samples that are never drawn. Without clusters, ā is known to be 0.

    A sample's Gaussian is R·g, where g has a coordinate for each spike before those of a vector.
    """

    def __init__(self, rng: np.random.Generator, law: Distribution, space: Space, n: int) -> None:
        self._rng, self._law, self._space = rng, law, space
        self.length = space.named_axes
        frame = np.eye(space.frame_axes) if space.frame is None else space.frame
        self._spikes = np.sqrt(law.lam)[:, None] * law.spikes @ frame
        self._means, freedoms = np.zeros((0, 0)), {1.0: n}
        if mixture := law.clusters:
            counts, freedoms = rng.multinomial(n, mixture.weights), {}
            met = np.flatnonzero(counts)
            deviations = mixture.scales[met] / np.sqrt(counts[met])
            errors = [deviation * self._root(self.gaussian()) for deviation in deviations]
            means = np.array([self.fitted(error) for error in errors])
            means += widened(mixture.means[met] @ frame, self.length)
            self._means = np.sqrt(counts[met])[:, None] * (means - counts[met] @ means / n)
            for scale, count in zip(mixture.scales[met], counts[met], strict=True):
                freedoms[scale] = freedoms.get(scale, 0) + int(count) - 1
        self._wisharts = [(scale, dof, _Rows(), _Rows()) for scale, dof in freedoms.items()]

    def fitted(self, x: Reals, before: int = 0) -> Reals:
        """The vector, padded with zeros on the axes that were opened since it was made."""
        return widened(x[None], before + self.length)[0]

    def gaussian(self) -> Reals:
        (vector,) = self._space.gaussian(self._rng, 1, self.length)
        self.length = len(vector)
        return np.append(self._rng.standard_normal(len(self._spikes)), vector)

    def _deviations(self, length: int) -> Reals:
        return np.sqrt(self._law.variances(self._space, length))

    def _root(self, g: Reals) -> Reals:
        along, vector = np.split(g, [len(self._spikes)])
        on_spikes = widened(along[None] @ self._spikes, len(vector))[0]
        return self._deviations(len(vector)) * vector + on_spikes

    def times(self, x: Reals) -> Reals:
        spikes = len(self._spikes)
        y = np.append(self._spikes @ x[: self._spikes.shape[1]], self._deviations(len(x)) * x)
        for _, dof, basis, columns in self._wisharts:
            new = basis.orthogonal(self.fitted(y, spikes))
            if basis.count < dof and np.linalg.norm(new) > _NOTHING_LEFT * np.linalg.norm(y):
                basis.append(new := new / np.linalg.norm(new))
                below = basis.orthogonal(self.gaussian())
                chi = math.sqrt(self._rng.chisquare(dof - columns.count))
                columns.append(chi * self.fitted(new, spikes) + below)
        y, means = self.fitted(y, spikes), widened(self._means, self.length)
        factors = ((scale, columns.matrix(len(y))) for scale, _, _, columns in self._wisharts)
        product = np.sum([scale**2 * (factor @ y) @ factor for scale, factor in factors], axis=0)
        return self._root(product) + (means @ self.fitted(x)) @ means


def top_components(
    rng: np.random.Generator, law: Distribution, space: Space, samples: int, count: int
) -> Reals:
    """The top eigenvectors, as short vectors of the space, from the largest eigenvalue down."""
    from scipy.linalg import eigh_tridiagonal  # slow to import

    scatter, basis = _Scatter(rng, law, space, samples), _Rows()
    diagonal: list[float] = []
    beside: list[float] = []
    residual, check_at = np.zeros(0), count + 4
    while True:
        if not np.linalg.norm(residual):  # a start with as much on the named axes as elsewhere
            scatter.gaussian()
            exists = space.by_coordinate(np.ones(len(space.edges) - 1), scatter.length)
            residual = basis.orthogonal(rng.standard_normal(scatter.length) * exists)
        basis.append(x := residual / np.linalg.norm(residual))
        product = scatter.times(x)
        diagonal.append(float(product @ scatter.fitted(x)))
        residual = basis.orthogonal(product)
        length, largest = float(np.linalg.norm(residual)), max(diagonal)
        closed = length <= _NOTHING_LEFT * largest or basis.count == space.d
        if basis.count >= count and (closed or basis.count >= check_at):
            top = basis.count - count, basis.count - 1
            vectors = eigh_tridiagonal(diagonal, beside, select="i", select_range=top)[1]
            if closed or length * np.abs(vectors[-1]).max() <= _RESIDUAL * largest:
                return vectors.T[::-1] @ basis.matrix(scatter.length)
            check_at = basis.count + 2 + basis.count // 10
        beside.append(0.0 if closed else length)
        residual = residual * (not closed)
