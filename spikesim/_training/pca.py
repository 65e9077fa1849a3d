"""The top principal components of unlabelled samples: their exact law, and the real computation."""

import functools
from collections.abc import Iterator

import numpy as np

from .._model.lazy import LazySampler
from .._model.problem import BaseModel, problem_of, why_not_gaussian
from .._model.source import Features, Trait
from .._spec.arrays import Flags, Reals
from .._spec.errors import SettingError
from .._spec.limits import MAX_DENSE_BYTES
from .drawing import Drawing
from .eigenvectors import DIRECT_UP_TO, Terms, centred, top_eigenvectors

_FIRST_BLOCK = 48
_NEGLIGIBLE = 1e-14
_WHOLE_UP_TO = 512  # LAPACK's solver takes the cube of the size
_MOST_VALUES = 10**7
BULK_IS_TOO_SLOW = (
    "PCA's components lie in the bulk of the spectrum, where at this d they are too slow to find, "
    "and no better than chance. Give it more samples or fewer components."
)
_RISE = 16  # from one trial of a shift to the next


def sample_components(
    rng: np.random.Generator, d: int, n: int, lam: Reals, count: int
) -> tuple[Reals, Reals]:
    """The top components on the spikes' axes, and the rest of them up to a rotation, without data.

    Householder steps that leave the s spikes' axes alone turn the n × d data into a matrix B with s
    bands above its diagonal: chi entries at both edges, and normals between. The top eigenvectors
    of BᵀB live in its leading rows, so a leading block is doubled until their tails are negligible.

    The band model is that of A. Bloemendal and B. Virág, "Limits of spiked random matrices II",
    arXiv:1109.3704.
    """
    spikes = max(len(lam), 1)
    if spikes > 1 and count > (lam**2 > d / n).sum():
        # A component that no spike lifts out of the bulk reaches about this far down B.
        reach = 20 * (min(d, n) * spikes**2) ** (1 / 3)
        if min(reach, d) * (spikes + count) > _MOST_VALUES:
            raise SettingError(BULK_IS_TOO_SLOW)
    columns, rows = min(d, n + spikes), np.empty((0, spikes + 1))  # row k starts at B[k, k]
    vectors = np.zeros((0, 0))
    while True:
        size = min(max(2 * len(rows), _FIRST_BLOCK * spikes + 2 * count), columns)
        shapes, scales = _law_of_rows(d, n, tuple(lam.tolist()), len(rows), size)
        new = rng.standard_normal(scales.shape)
        new[:, ::spikes] = np.sqrt(2 * rng.standard_gamma(shapes))
        rows = np.concatenate([rows, new * scales])
        vectors = _top_of_band(_band_of_moments(rows), count, vectors)
        if size == columns or _have_died_out(vectors, spikes + 1).all():
            vectors *= np.copysign(1.0, vectors[:, :1])  # LAPACK's signs differ between machines
            return vectors[:, : len(lam)], vectors[:, len(lam) :]


@functools.lru_cache(16)  # every replica asks for the same
def _law_of_rows(
    d: int, n: int, lam: tuple[float, ...], first: int, stop: int
) -> tuple[Reals, Reals]:
    """For these rows of B/√n: half the degrees of freedom at both edges, and each entry's scale."""
    spikes, number = max(len(lam), 1), np.arange(first, stop)[:, None]
    dof = np.maximum(np.array([n, d - spikes], float) - number, 0)
    strengths = np.array([*lam, 0.0])[np.minimum(number + np.arange(spikes + 1), len(lam))]
    return dof / 2, np.sqrt((1 + strengths) / float(n)) * (number < n)


def _band_of_moments(rows: Reals) -> Reals:
    """The leading block of BᵀB, with its k-th diagonal below the main one as row k."""
    size, bands = rows.shape
    band = np.zeros((bands, size + bands))
    for first in range(bands):
        for gap in range(bands - first):
            band[gap, first : first + size] += rows[:, first] * rows[:, first + gap]
    return band[:size, :size]


def _top_of_tridiagonal(diagonal: Reals, beside: Reals, count: int) -> Reals:
    """As `eigh_tridiagonal`, whose checks of its arguments take longer than the solving."""
    from scipy.linalg.lapack import dstebz, dstein  # slow to import

    size, by_index = len(diagonal), 2
    wanted = by_index, 0.0, 0.0, size - count + 1, size
    number, values, blocks, splits, failed = dstebz(diagonal, beside, *wanted, 0.0, "B")
    vectors, unconverged = dstein(diagonal, beside, values[:number], blocks, splits)
    if failed or unconverged:
        raise np.linalg.LinAlgError("the principal components did not converge")
    return vectors.T[values[:number].argsort()[::-1]]


def _top_of_band(band: Reals, count: int, earlier: Reals) -> Reals:
    """Eigenvectors as rows, from the largest eigenvalue down. `earlier` are a smaller block's."""
    if len(band) == 2:
        return _top_of_tridiagonal(band[0], band[1, :-1], count)
    from scipy import linalg, sparse  # slow to import
    from scipy.sparse.linalg import LinearOperator, eigsh, splu

    size = band.shape[1]
    lower = sparse.dia_array((band, -np.arange(len(band))), (size, size))
    if size <= _WHOLE_UP_TO or not len(earlier):
        top = linalg.eigh(lower.toarray(), subset_by_index=(size - count, size - 1))
        return top[1].T[::-1].copy()
    matrix, identity = (lower + sparse.triu(lower.T, 1)).tocsc(), sparse.eye_array(size)
    vectors = np.pad(earlier, ((0, 0), (0, size - earlier.shape[1])))
    settled = int(np.argmin(_have_died_out(earlier, len(band))))
    # The others lie close together. Lanczos's method parts them fast about a shift just above.
    shift = vectors[settled] @ matrix @ vectors[settled]
    rise, above = shift / size**2, size
    while above > settled:  # by Sylvester's law, the pivots count the eigenvalues above the shift
        rise *= _RISE
        shift += rise
        shifted = (matrix - shift * identity).tocsc()
        factors = splu(shifted, "NATURAL", 0, options={"SymmetricMode": True})
        above = int((factors.U.diagonal() > 0).sum())
    inverse = LinearOperator(matrix.shape, splu(shifted, "NATURAL").solve, dtype=float)
    start = {"v0": np.ones(size), "rng": np.random.default_rng(0)}
    values, columns = eigsh(matrix, count - above, sigma=shift, which="SA", OPinv=inverse, **start)
    vectors[above:] = columns.T[values.argsort()[::-1]]
    return vectors


def _have_died_out(vectors: Reals, bands: int) -> Flags:
    return np.abs(vectors[:, -4 * (bands - 1) :]).max(1) < _NEGLIGIBLE


def top_components(drawing: Drawing, n: int, count: int) -> Reals:
    """The top principal components of n of the drawing's samples, as rows, up to sign."""
    chunks, d = _unlabelled_chunks(drawing, n), drawing.problem.d
    if n > 1 and _mean_is_unknown(drawing.model):
        return top_eigenvectors(centred(chunks, d), d, count, drawing.rng)
    return top_eigenvectors((Terms(a, np.ones(len(a))) for a in chunks), d, count, drawing.rng)


def lazy_beyond_set(model: BaseModel, n: int) -> int:
    """How many of n samples are fresh and lazy. Very many at a modest d are summed as they come."""
    size, d = problem_of(model).distribution.set_size, model.d
    if not size or why_not_gaussian(model) or d <= DIRECT_UP_TO:
        return 0
    return 0 if 8 * d * d <= MAX_DENSE_BYTES < 8 * (n - size) * d else max(n - size, 0)


def _unlabelled_chunks(drawing: Drawing, n: int) -> Iterator[Features]:
    assert drawing.samples
    fresh = lazy_beyond_set(drawing.model, n)
    for features, _ in drawing.samples(drawing.rng, n - fresh, False):
        yield features
    if fresh:
        sampler = LazySampler(drawing.problem.distribution, drawing.space)
        yield sampler.training_set(drawing.rng, fresh).features


def _mean_is_unknown(model: BaseModel) -> bool:
    """That of the built-in features is 0, and the paper does not estimate it."""
    distribution = problem_of(model).distribution
    return bool(distribution.clusters) or not distribution.source.has(Trait.KNOWN_COVARIANCE)
