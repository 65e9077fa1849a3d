"""Gaussian samples that need not be stored: each product with them is drawn from its exact law.

The method is that of Y. M. Lu, "Householder Dice: a matrix-free algorithm for simulating dynamics
on Gaussian and random orthogonal ensembles", arXiv:2101.07464. It rests on the conditioning in
E. Bolthausen, "An iterative construction of solutions of the TAP equations for the
Sherrington-Kirkpatrick model", arXiv:1201.2891.
"""

import attrs
import numpy as np

from .._spec.arrays import Integers, Reals
from .._spec.errors import SpikesimError
from .._spec.limits import MAX_DENSE_BYTES
from .cholesky import gram_root
from .distribution import Distribution
from .source import Batch
from .space import Space, widened
from .teacher import with_noise

Places = Integers | slice  # of some samples in their set
ALL = slice(None)

# A vector is taken to lie in the span of earlier ones if less than this share of it is outside.
TOLERANCE = 1e-10
_DRAWING_COST = 12  # of one normal number, in numbers that a product reads in that time
_BLOCK_VALUES = 2**21
_PANEL = 48  # neurons


class TooLargeError(SpikesimError):
    """A training set has outgrown its lazy form, and cannot be stored either."""


class _Side:
    """The orthonormal axes that a matrix has been asked about from one side, and their images."""

    def __init__(self, length: int, image_length: int) -> None:
        self.count, self._axes, self._images = 0, np.empty((0, length)), np.empty((0, image_length))

    @property
    def axes(self) -> Reals:
        return self._axes[: self.count]

    @property
    def images(self) -> Reals:
        return self._images[: self.count]

    def split(self, rows: Reals) -> tuple[Reals, Reals]:
        """The rows' coordinates on the known axes and then on new ones, and those new axes."""
        axes, lengths = self.axes, np.sqrt(np.vecdot(rows, rows))[:, None]
        known = rows @ axes.T
        rest = rows - known @ axes
        shares = rest / np.where(lengths > 0, lengths, 1)
        if np.vecdot(shares, shares).max() <= TOLERANCE**2:
            return known, axes[:0]
        _, sizes, new = np.linalg.svd(shares, full_matrices=False)
        new = new[sizes > TOLERANCE][: axes.shape[1] - self.count]
        # Scaling a small rest up has scaled up its rounding along the known axes too.
        new -= new @ axes.T @ axes
        new = np.linalg.inv(np.linalg.cholesky(new @ new.T)) @ new
        return np.hstack([known, rest @ new.T]), new

    def add(self, axes: Reals, images: Reals) -> None:
        count = self.count + len(axes)
        if count > len(self._axes):
            self._axes = _with_room(self.axes, 2 * count + 32)
            self._images = _with_room(self.images, 2 * count + 32)
        self._axes[self.count : count], self._images[self.count : count] = axes, images
        self.count = count


def _with_room(rows: Reals, count: int) -> Reals:
    larger = np.empty((count, rows.shape[1]))  # which takes no memory until it is written to
    larger[: len(rows)] = rows
    return larger


class LazyNormals:
    """A matrix Z of n × d standard normals, drawn only as far as its products need.

    Once that has cost more than a stored matrix would have, the rest is drawn and stored.
    """

    def __init__(self, n: int, d: int, rng: np.random.Generator) -> None:
        self.shape, self._rng = (n, d), rng
        self._right, self._left = _Side(d, n), _Side(n, d)
        self._latest = np.empty((0, d)), np.empty((0, 0))  # rows, and their coordinates
        self._excess = 0.0  # numbers read, beyond those that a stored matrix would have taken
        self.stored: Reals | None = None

    @property
    def columns(self) -> int:
        """The axes that it has been asked about, on both sides."""
        return self._right.count + self._left.count

    def times(self, rows: Reals, places: Places) -> Reals:
        """rows·Zᵀ, for these samples. Asking again gives the same bits, and draws nothing."""
        if self.stored is not None:
            return rows @ self.stored[places].T
        if not np.array_equal(rows, self._latest[0]):
            self._latest = rows.copy(), self._coordinates(rows, self._right, self._left)
        coordinates = self._latest[1]
        return (coordinates @ self._right.images[: coordinates.shape[1]])[:, places]

    def transposed_times(self, factors: Reals, places: Places) -> Reals:
        """factors·Z, with a factor in each row for each of these samples."""
        if self.stored is None and self._is_better_stored(*factors.shape):
            self.store()
        if self.stored is not None:
            return factors @ self.stored[places]
        padded = np.zeros((len(factors), self.shape[0]))
        padded[:, places] = factors
        return self._coordinates(padded, self._left, self._right) @ self._left.images

    def _coordinates(self, rows: Reals, side: _Side, other: _Side) -> Reals:
        """On the side's axes, which grow until they span the rows."""
        if not np.isfinite(np.vecdot(rows, rows)).all():  # the replica has diverged
            return np.full((len(rows), side.count), np.nan)
        coordinates, new = side.split(rows)
        if len(new):
            # An image is known along the other side's axes, and is standard normal across them.
            images = self._rng.standard_normal((len(new), other.axes.shape[1]))
            images += (new @ other.images.T - images @ other.axes.T) @ other.axes
            side.add(new, images)
        return coordinates

    def _is_better_stored(self, vectors: int, samples: int) -> bool:
        """It goes by counts and not by the clock, so that a seed gives the same bits."""
        n, d = self.shape
        self._excess = max(self._excess + 2 * (n + d) * self.columns - 2 * samples * d, 0)
        has_room = 8 * (n + d) * (self.columns + 2 * vectors) <= MAX_DENSE_BYTES
        if 8 * n * d <= MAX_DENSE_BYTES:
            return self._excess > _DRAWING_COST * n * d or not has_room
        if has_room:
            return False
        raise TooLargeError(
            f"training has met the finite set along {self.columns:,} directions, which fill the "
            f"limit of {MAX_DENSE_BYTES / 1e9:g} GB, and the whole set would take "
            f"{8 * n * d / 1e9:,.0f} GB. Lower `d`, `samples` or `steps`. Smooth activations and "
            "full batches need the fewest directions."
        )

    def store(self) -> None:
        """Draw the whole matrix, from its law given all that was asked."""
        matrix, right, left = self._rng.standard_normal(self.shape), self._right, self._left
        errors, rows = left.images - left.axes @ matrix, max(_BLOCK_VALUES // self.shape[1], 1)
        for first in range(0, len(matrix), rows):
            block = matrix[(places := slice(first, first + rows))]
            block += left.axes[:, places].T @ errors
            block += (right.images[:, places].T - block @ right.axes.T) @ right.axes
        self.stored, self._right, self._left = matrix, _Side(0, 0), _Side(0, 0)


class BatchNormals:
    """The same for a fresh batch, which is asked about the rows of `span`, and then once for a sum.

    It works from the rows' dot products, and so passes over vectors of length d only a few times.
    """

    def __init__(self, n: int, span: Reals, rng: np.random.Generator) -> None:
        from scipy.linalg.lapack import dtrtri  # slow to import

        self._span, self._rng = span, rng
        root, pivots = gram_root(span @ span.T)
        self._to_axes = np.zeros_like(root)  # times the span, these are orthonormal rows
        if len(root):
            self._to_axes[:, pivots] = dtrtri(root[:, pivots])[0].T
        self._images = rng.standard_normal((len(self._to_axes), n))

    def times(self, rows: Reals, places: Places) -> Reals:
        return rows @ self._span.T @ self._to_axes.T @ self._images

    def transposed_times(self, factors: Reals, places: Places) -> Reals:
        root = gram_root(factors @ factors.T)[0]
        noise = root.T @ self._rng.standard_normal((len(root), self._span.shape[1]))
        on_axes = factors @ self._images.T - noise @ self._span.T @ self._to_axes.T
        noise += on_axes @ self._to_axes @ self._span
        return noise


@attrs.frozen(eq=False)
class LazyFeatures:
    """Rows scale·(z ∘ deviations) + offset·frame, where z is a row of the normals.

    Every built-in law has this form. A spectrum gives the deviations, and clusters the scales.
    The offsets are the spikes' pushes and the clusters' means.
    """

    __array_ufunc__ = None  # so that NumPy leaves `array @ features` to this class

    normals: LazyNormals | BatchNormals
    deviations: Reals | None
    frame: Reals
    scales: Reals
    offsets: Reals
    cluster: Integers | None = None  # of each sample in the whole set
    places: Places = ALL

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, places: Places) -> "LazyFeatures":
        assert self.places is ALL
        scales, offsets = self.scales[places], self.offsets[places]
        return attrs.evolve(self, scales=scales, offsets=offsets, places=places)

    def __matmul__(self, weights: Reals) -> Reals:
        rows = weights.T if self.deviations is None else weights.T * self.deviations
        fields = (self.normals.times(rows, self.places) * self.scales).T
        return fields + self.offsets @ (self.frame @ weights) if len(self.frame) else fields

    def __rmatmul__(self, factors: Reals) -> Reals:
        sums = self.normals.transposed_times(factors * self.scales, self.places)
        if self.deviations is not None:
            sums *= self.deviations
        return sums + factors @ self.offsets @ self.frame if len(self.frame) else sums


def _scales_and_offsets(
    law: Distribution, rng: np.random.Generator, count: int
) -> tuple[Reals, Reals, Integers | None]:
    """Those of `LazyFeatures`, and each sample's cluster."""
    scales, offsets, cluster = np.ones(count), np.zeros((count, 0)), None
    if law.lam.any() or law.clusters:
        offsets = rng.standard_normal((count, len(law.lam))) * np.sqrt(law.lam) @ law.spikes
    if mixture := law.clusters:
        cluster = np.searchsorted(mixture.thresholds(), rng.standard_normal(count))
        scales = mixture.scales[cluster]
        offsets = offsets * scales[:, None] + mixture.means[cluster]
    return scales, offsets, cluster


class FixedFields:
    """Draws the fields of neurons that never move, and the labels, from a root of their covariance.

    The weights may be whole or short.
    """

    def __init__(self, law: Distribution, space: Space, weights: Reals) -> None:
        length = weights.shape[1]
        frame = np.eye(law.frame_axes) if space.frame is None else space.frame[: law.frame_axes]
        span = np.vstack([weights, widened(frame[: law.rank], length)])
        self._law, self._on_frame = law, frame @ span[:, : frame.shape[1]].T
        span *= np.sqrt(law.variances(space, length))
        root = span.T if length <= len(span) else gram_root(span @ span.T)[0]
        self._of_neurons, self._of_directions = np.split(root, [len(weights)], axis=1)
        # Short vectors form a triangle, so a panel of neurons needs only the root's first rows.
        self._panels: list[tuple[slice, int]] = []
        for first in range(0, len(weights), _PANEL):
            used = self._of_neurons[:, first : first + _PANEL].any(1)
            rows, end = np.flatnonzero(used).max(initial=0) + 1, first + _PANEL
            joins = self._panels and self._panels[-1][1] == rows
            self._panels.append((slice(self._panels.pop()[0].start if joins else first, end), rows))

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Reals, Reals]:
        law, width = self._law, self._of_neurons.shape[1]
        normals = rng.standard_normal((count, len(self._of_neurons)))
        scales, offsets, cluster = _scales_and_offsets(law, rng, count)
        if law.clusters:
            normals *= scales[:, None]
        fields, latents = np.empty((count, width)), normals @ self._of_directions
        for panel, rows in self._panels:
            np.matmul(normals[:, :rows], self._of_neurons[:rows, panel], out=fields[:, panel])
        if offsets.size:
            fields += offsets @ self._on_frame[:, :width]
            latents += offsets @ self._on_frame[:, width:]
        return fields, with_noise(rng, law.clean_labels(latents, cluster), law.noise)


class LazySampler:
    """Draws lazy samples from a built-in law, on whole vectors."""

    def __init__(self, law: Distribution, space: Space) -> None:
        self._law, self._d = law, space.d
        frame = space.as_whole.frame
        self.frame = np.eye(space.frame_axes, space.d) if frame is None else frame
        self._deviations = np.sqrt(law.variances(space.as_whole, space.d)) if law.blocks else None
        self._directions = self.frame[: law.rank if law.teacher else 0]

    def training_set(self, rng: np.random.Generator, count: int) -> Batch:
        """Samples that may be asked about any number of times. They keep `rng` for that."""
        return self._samples(rng, count, LazyNormals(count, self._d, rng))

    def batch(self, rng: np.random.Generator, count: int, weights: Reals) -> Batch:
        """Samples for one gradient at these weights."""
        span = np.vstack([weights, self._directions])
        if self._deviations is not None:
            span *= self._deviations
        return self._samples(rng, count, BatchNormals(count, span, rng))

    def _samples(
        self, rng: np.random.Generator, count: int, normals: LazyNormals | BatchNormals
    ) -> Batch:
        scales, offsets, cluster = _scales_and_offsets(self._law, rng, count)
        frame = self.frame[: offsets.shape[1]]
        features = LazyFeatures(normals, self._deviations, frame, scales, offsets, cluster)
        return self.labelled(rng, features)

    def labelled(self, rng: np.random.Generator, features: LazyFeatures) -> Batch:
        """With the labels that the law gives these samples, if it has any."""
        latents = features @ self._directions.T if self._law.teacher else features.offsets
        clean = self._law.clean_labels(latents, features.cluster)
        return Batch(features, None if clean is None else with_noise(rng, clean, self._law.noise))
