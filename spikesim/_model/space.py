"""The space of the features and the weights: a frame, and an isotropic block around it.

The frame is the few axes that the data single out. A rotation of the block's other axes changes
no law, so a handful of vectors can be turned until they are zero on all but a few of them. Nothing
here then grows with d. Whole vectors are the case in which no axis may be turned.
"""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from .._spec.arrays import Reals

Generator = np.random.Generator


class AxisBudget(NamedTuple):
    """How many axes short vectors take while they are trained."""

    compressed: int  # in use after compressing
    capacity: int  # in use at most


@attrs.frozen(eq=False)
class Space:
    """Vectors are rows. Short ones are on the frame's axes, and then on those in use beyond it."""

    d: int
    frame_axes: int
    whole: bool = False
    frame: Reals | None = None  # as rows of length d, unless its axes are the first coordinates

    @property
    def named_axes(self) -> int:
        """How many coordinates mean something by themselves."""
        return self.d if self.whole else self.frame_axes

    def budget(self, held: int, opened: int) -> AxisBudget:
        """For `held` vectors that last from step to step, if each step opens that many axes."""
        compressed = self.frame_axes + held
        spare = max(3 + held * 2 // 3, opened)  # trades compressing against longer vectors
        return AxisBudget(min(compressed, self.d), min(compressed + spare, self.d))

    def gaussian(self, rng: Generator, count: int, used: int) -> Reals:
        """Standard normal vectors, when that many axes are in use."""
        return _gaussian_rows(rng, count, self.d, max(used, self.named_axes))

    def with_random(self, rng: Generator, rows: Reals, count: int) -> Reals:
        """These rows, then independent uniform unit vectors, up to `count` in all."""
        if len(rows) == count:
            return rows
        more = unit_rows(self.gaussian(rng, count - len(rows), rows.shape[1]))
        return np.vstack([widened(rows, more.shape[1]), more]) if len(rows) else more

    def placed(self, rng: Generator, known: Reals, rest: Reals) -> Reals:
        """Vectors with these coordinates on the frame's first axes, and a rest turned at random."""
        rows = _turned(rng, known, rest, self.d, self.named_axes)
        return rows if self.frame is None else rotated_onto(rows, self.frame)

    def scattered(self, rng: Generator, known: Reals, lengths: Reals) -> Reals:
        """The same, if the rests have these lengths and are independent of each other."""
        directions = _gaussian_rows(rng, len(known), self.d - known.shape[1], 0)
        return self.placed(rng, known, lengths[:, None] * unit_rows(directions))

    def compressed(self, rows: Reals) -> Reals:
        """The same vectors after one rotation outside the frame, on as few axes as can be."""
        inside, outside = self.split(rows)
        return np.hstack([inside, _triangular(outside)])

    def split(self, rows: Reals) -> tuple[Reals, Reals]:
        """The coordinates on the frame, and what is left of the vectors without them.

        Sums are not by BLAS, whose rounding of a row depends on how many there are.
        """
        if self.frame is None:
            return rows[..., : self.frame_axes], rows[..., self.frame_axes :]
        inside = (rows[..., None, :] * self.frame).sum(-1)
        return inside, rows - (inside[..., None] * self.frame).sum(-2)

    def random_basis(self, rng: Generator) -> Reals:
        """Mirrors whose `Reflections` spread the frame's axes uniformly over all coordinates."""
        mirrors = unit_rows(np.triu(rng.standard_normal((self.frame_axes, self.d))))
        mirrors -= np.eye(self.frame_axes, self.d)
        lengths = np.sqrt((mirrors * mirrors).sum(1, keepdims=True) / 2)
        return (mirrors / np.where(lengths > 0, lengths, 1))[::-1].copy()


class Reflections:
    """x ← x − (x·m)m for each mirror m in turn, as two products however many mirrors there are."""

    def __init__(self, mirrors: Reals) -> None:
        self._mirrors, self._images = mirrors, mirrors.copy()  # each, after the mirrors that follow
        for k in range(1, len(mirrors)):
            self._images[:k] -= np.outer(self._images[:k] @ mirrors[k], mirrors[k])

    def applied(self, rows: Reals) -> Reals:
        return rows - rows.dot(self._mirrors.T).dot(self._images)

    def undone(self, rows: Reals) -> Reals:
        return rows - rows.dot(self._images.T).dot(self._mirrors)


def rotated_onto(rows: Reals, axes: Reals) -> Reals:
    """The rows after a fixed rotation that takes the first coordinate axes to these vectors."""
    rows, axes, count = rows.copy(), axes.copy(), len(axes)
    mirrors, head = [], rows[:, : axes.shape[1]]
    for k in range(count):  # reflections that take the vectors to the axes, but for their signs
        mirror = axes[k].copy()
        mirror[k] += (sign := 1.0 if mirror[k] >= 0 else -1.0)
        mirrors.append(mirror / math.sqrt(abs(mirror[k])))
        if k + 1 < count:
            axes -= np.outer(axes @ mirrors[-1], mirrors[-1])
        head[:, k] *= -sign
    for mirror in reversed(mirrors):
        head -= (head * mirror).sum(1, keepdims=True) * mirror
    return rows


def remainder(m1: float, m2: float = 0.0) -> float:
    """The length of a unit vector outside these coordinates."""
    return math.sqrt(max((1 - m1) * (1 + m1) - m2 * m2, 0.0))


def unit_rows(rows: Reals) -> Reals:
    return rows / np.sqrt((rows * rows).sum(1, keepdims=True))


def widened(rows: Reals, columns: int) -> Reals:
    wider = np.zeros((len(rows), columns))
    wider[:, : rows.shape[1]] = rows
    return wider


def semidefinite_root(matrix: Reals, tolerance: float) -> Reals | None:
    """L with LLᵀ = matrix and as few columns as its rank, or None if no vectors have it as Gram's.

    This is Cholesky's method with pivots. It gives equal rows the same bits.
    """
    left, columns = matrix.astype(float), []
    while len(left) and left.diagonal().max() > tolerance:
        pivot = left.diagonal().argmax()
        columns.append(left[:, pivot] / math.sqrt(left[pivot, pivot]))
        left -= np.outer(columns[-1], columns[-1])
        left[pivot] = left[:, pivot] = 0
    if np.abs(left).max(initial=0) > 1e6 * tolerance:
        return None
    return np.reshape(columns, (len(columns), len(matrix))).T


# These work within one isotropic block of `size` axes, and know nothing of any other.


def _gaussian_rows(rng: Generator, count: int, size: int, used: int) -> Reals:
    """Normals on the axes in use, and the rest's length on a new axis: Bartlett's triangle."""
    opened = min(count, size - used)
    rows = np.zeros((count, used + opened))
    for new, row in enumerate(rows[:opened], used):
        row[:new] = rng.standard_normal(new)
        row[new] = math.sqrt(rng.chisquare(size - new))
    if opened < count:
        rng.standard_normal(out=rows[opened:])
    return rows


def _triangular(rows: Reals) -> Reals:
    """The same vectors after one rotation of all, on no more axes than there are distinct ones."""
    if rows.shape[1] <= len(rows):
        return rows
    if len(rows) == 1:
        return np.sqrt(rows @ rows.T)
    distinct, places = _distinct(rows)
    triangle: Any = np.linalg.qr(distinct.T, mode="r")
    return (triangle.T * np.where(triangle.diagonal() < 0, -1, 1))[places]


def _distinct(rows: Reals) -> tuple[Reals, list[int]]:
    """Equal neurons must stay equal to the last bit, or training would tell them apart."""
    first: dict[bytes, int] = {}
    places = [first.setdefault(row.tobytes(), len(first)) for row in rows]
    return rows[np.unique(places, return_index=True)[1]], places


def _turned(rng: Generator, known: Reals, rest: Reals, size: int, named: int) -> Reals:
    """Exact on the first `named` axes, and beyond them up to a rotation."""
    if known.shape[1] >= named:
        beyond = np.concatenate([known[:, named:], rest], axis=1)
        return np.concatenate([known[:, :named], _triangular(beyond)], axis=1)
    rest, free = _triangular(rest), size - known.shape[1]
    gaussian = _gaussian_rows(rng, rest.shape[1], free, named - known.shape[1])
    if len(gaussian) == 1:
        return np.concatenate([known, rest * unit_rows(gaussian)], axis=1)
    basis, triangle = np.linalg.qr(gaussian.T)
    distinct, places = _distinct(rest)
    return np.hstack([known, (distinct @ (basis * np.sign(triangle.diagonal())).T)[places]])
