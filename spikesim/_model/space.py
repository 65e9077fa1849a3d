"""The space of the features and the weights: a frame, and isotropic blocks around it.

The frame is the few axes that the data single out. A rotation of one block's other axes changes
no law, so a handful of vectors can be turned until they are zero on all but a few of them. Nothing
here then grows with d. Whole vectors are the case in which no axis may be turned.
"""

import functools
import math
from typing import Any, NamedTuple

import attrs
import numpy as np

from .._spec.arrays import Integers, Reals

Generator = np.random.Generator


class AxisBudget(NamedTuple):
    """How many axes short vectors take while they are trained."""

    compressed: int  # in use after compressing
    capacity: int  # in use at most


@attrs.frozen(eq=False)
class Space:
    """One block. Vectors are rows: short ones on the frame's axes, and then on those in use."""

    d: int
    frame_axes: int
    whole: bool = False
    frame: Reals | None = None  # as rows of length d, unless its axes are the first coordinates

    @property
    def named_axes(self) -> int:
        """How many coordinates mean something by themselves."""
        return self.d if self.whole else self.frame_axes

    @functools.cached_property
    def open_blocks(self) -> Integers:
        """Those that have axes beyond the named ones."""
        return np.zeros(1, int)

    @property
    def spare(self) -> Integers:
        """The axes beyond the named ones, in each block that has any. One of each is a *level*."""
        return np.array([self.d - self.frame_axes])

    @property
    def longest(self) -> int:
        """A short vector's length when every axis is in use."""
        return self.d

    @property
    def edges(self) -> Integers:
        """Where each block of a whole vector begins, and then d."""
        return np.array([0, self.d])

    @functools.cached_property
    def as_whole(self) -> "Space":
        return attrs.evolve(self, whole=True)

    def by_coordinate(self, of_blocks: Reals, length: int) -> Reals:
        """Its block's value for each coordinate, or 0 for one that stands for no axis."""
        return of_blocks[0] * (np.arange(length) < self.d)

    def places(self) -> tuple[Integers, Integers]:
        """Of the named axes in a vector. For each open block's others: first, end and stride."""
        return np.arange(self.frame_axes), np.array([[self.frame_axes, self.d, 1]])

    def budget(self, held: int, opened: int) -> AxisBudget:
        """For `held` vectors that last from step to step, if each step opens that many levels."""
        more = max(3 + held * 2 // 3, opened)  # trades compressing against longer vectors
        lengths = (self.named_axes + levels * len(self.spare) for levels in (held, held + more))
        return AxisBudget(*(min(length, self.longest) for length in lengths))

    def block_grams(self, rows: Reals) -> tuple[Reals, Reals]:
        """The coordinates on the named axes, and each open block's Gram matrix beyond those."""
        inside, outside = self.split(rows)
        return inside, (outside @ outside.mT)[..., None, :, :]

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

        Each row is summed by itself, since BLAS rounds a row by how many there are.
        """
        if self.frame is None:
            return rows[..., : self.frame_axes], rows[..., self.frame_axes :]
        frame = widened(self.frame, rows.shape[-1])
        inside = np.vecdot(rows[..., None, :], frame)
        return inside, rows - np.einsum("...f,fa->...a", inside, frame)

    @property
    def depth_named(self) -> int:
        """How many of a block's first axes the frame may lie on."""
        return self.frame_axes


@attrs.frozen(eq=False)
class BlockSpace(Space):
    """Several blocks. In each, the frame lies on the first `depth` axes, which are the named ones.

    A short vector has those of every block, and then level after level. A block that has run out
    of axes has zeros there. `frame` is over the named axes, or over all d if vectors are whole.
    """

    sizes: Integers = attrs.field(kw_only=True)
    depth: int = attrs.field(kw_only=True)

    @classmethod
    def of(cls, sizes: Integers, directions: Reals) -> "BlockSpace":
        count, _, depth = directions.shape
        frame = directions[:, np.arange(depth) < sizes[:, None]]
        return cls(int(sizes.sum()), count, False, frame, sizes=sizes, depth=depth)

    @functools.cached_property
    def named_in_blocks(self) -> Integers:
        return np.minimum(self.sizes, self.depth)

    @functools.cached_property
    def open_blocks(self) -> Integers:
        return np.flatnonzero(self.sizes > self.depth)

    @functools.cached_property
    def named_places(self) -> Integers:
        """In a whole vector."""
        skipped = self.edges[:-1] - self.named_in_blocks.cumsum() + self.named_in_blocks
        return np.arange(self.named_in_blocks.sum()) + np.repeat(skipped, self.named_in_blocks)

    @property
    def named_axes(self) -> int:
        return self.d if self.whole else int(self.named_in_blocks.sum())

    @property
    def spare(self) -> Integers:
        return self.sizes[self.open_blocks] - self.depth

    @property
    def longest(self) -> int:
        return self.named_axes + len(self.spare) * min(int(self.spare.max(initial=0)), 2**31)

    @functools.cached_property
    def edges(self) -> Integers:
        return np.append(0, self.sizes.cumsum())

    @property
    def depth_named(self) -> int:
        return self.depth

    @functools.cached_property
    def as_whole(self) -> "BlockSpace":
        if self.whole:
            return self
        frame = np.zeros((self.frame_axes, self.d))
        frame[:, self.named_places] = self.frame
        return attrs.evolve(self, whole=True, frame=frame)

    def by_coordinate(self, of_blocks: Reals, length: int) -> Reals:
        if self.whole:
            return np.pad(np.repeat(of_blocks, self.sizes), (0, length - self.d))
        levels = np.arange((length - self.named_axes) // max(len(self.spare), 1))[:, None]
        beyond = of_blocks[self.open_blocks] * (levels < self.spare)
        return np.append(np.repeat(of_blocks, self.named_in_blocks), beyond)

    def places(self) -> tuple[Integers, Integers]:
        blocks = self.open_blocks
        spans: tuple[Integers | int, ...]
        if self.whole:
            spans = self.edges[blocks] + self.depth, self.edges[blocks + 1], 1
        else:
            spans = self.named_axes + np.arange(len(blocks)), self.longest, len(blocks)
        named = self.named_places if self.whole else np.arange(self.named_axes)
        return named, np.column_stack(np.broadcast_arrays(*spans))

    def deepened(self, named_axes: int) -> "BlockSpace":
        """The same frame, in the space that has this many named axes."""
        depth = self.depth
        while np.minimum(self.sizes, depth).sum() < named_axes:
            depth += 1
        directions = np.zeros((self.frame_axes, len(self.sizes), depth))
        directions[:, np.arange(depth) < self.named_in_blocks[:, None]] = self.frame
        return self if depth == self.depth else BlockSpace.of(self.sizes, directions)

    def _parts(self, rows: Reals) -> tuple[Reals, list[Reals]]:
        """The named coordinates, and the others of each open block."""
        if self.whole:
            spans = self.edges[self.open_blocks] + self.depth, self.edges[self.open_blocks + 1]
            others = [rows[..., a:b] for a, b in zip(*spans, strict=True)]
            return rows[..., self.named_places], others
        named, stride = self.named_axes, len(self.spare)
        others = [rows[..., named + k :: stride][..., :most] for k, most in enumerate(self.spare)]
        return rows[..., :named], others

    def _joined(self, named: Reals, others: list[Reals]) -> Reals:
        levels = max((rest.shape[1] for rest in others), default=0)
        length = self.d if self.whole else named.shape[1] + levels * len(others)
        rows = np.zeros((len(named), length))
        rows[:, self.named_places if self.whole else slice(named.shape[1])] = named
        for place, given in zip(self._parts(rows)[1], others, strict=True):
            place[:, : given.shape[1]] = given
        return rows

    def gaussian(self, rng: Generator, count: int, used: int) -> Reals:
        if self.whole:
            return rng.standard_normal((count, self.d))
        named, stride = self.named_axes, len(self.spare)
        before = max(used - named, 0) // max(stride, 1)
        levels = np.arange(min(before + count, self.spare.max(initial=0)))[:, None]
        newest = before + np.arange(count)[:, None, None]
        rows = rng.standard_normal((count, len(levels), stride))
        rows *= (levels <= newest) & (levels < self.spare)
        new = (levels == newest) & (levels < self.spare)
        rows[new] = np.sqrt(rng.chisquare(np.broadcast_to(self.spare - levels, new.shape)[new]))
        return np.hstack([rng.standard_normal((count, named)), rows.reshape(count, -1)])

    def placed(self, rng: Generator, known: Reals, rest: Reals) -> Reals:
        assert self.frame is not None
        axes = self.frame[: known.shape[1]]
        rest = _triangular(np.hstack([known[:, len(axes) :], rest]))
        if rest.shape[1] > self.d - len(axes):
            rest = rest @ np.linalg.svd(np.nan_to_num(rest))[2][: self.d - len(axes)].T
        gaussian = self.gaussian(rng, max(rest.shape[1], 1), 0)[: rest.shape[1]]
        axes = widened(axes, gaussian.shape[1])
        basis, triangle = np.linalg.qr((gaussian - gaussian @ axes.T @ axes).T)
        distinct, places = _distinct(np.hstack([known[:, : len(axes)], rest]))
        rows = distinct @ np.vstack([axes, (basis * np.sign(triangle.diagonal())).T])
        return rows[places] * self.by_coordinate(np.ones(len(self.sizes)), rows.shape[1])

    def carried(self, rng: Generator, rows: Reals, earlier: "BlockSpace") -> Reals:
        """The vectors of a space with the same blocks, whose axes may be named to another depth."""
        if earlier.whole and self.whole:
            return rows
        named, others = earlier._parts(rows)
        by_block = np.zeros((len(rows), len(self.sizes), max(earlier.depth, self.depth)))
        exists = np.arange(by_block.shape[2]) < self.sizes[:, None]
        by_block[:, exists & (np.arange(by_block.shape[2]) < earlier.depth)] = named
        rests, beyond = dict(zip(earlier.open_blocks, others, strict=True)), []
        for block in np.flatnonzero(self.sizes > min(earlier.depth, self.depth)):
            size = int(self.sizes[block])
            known = by_block[:, block, : min(earlier.depth, size)]
            wanted = size if self.whole else min(self.depth, size)
            turned = _turned(rng, known, rests.get(block, known[:, :0]), size, wanted)
            by_block[:, block, : min(self.depth, size)] = turned[:, : self.depth]
            if size > self.depth:
                beyond.append(turned[:, self.depth :])
        return self._joined(by_block[:, exists & (np.arange(exists.shape[1]) < self.depth)], beyond)

    def compressed(self, rows: Reals) -> Reals:
        named, others = self._parts(rows)
        return self._joined(named, list(map(_triangular, others)))

    def block_grams(self, rows: Reals) -> tuple[Reals, Reals]:
        (named, others), count = self._parts(rows), rows.shape[-2]
        grams = np.zeros((*rows.shape[:-2], len(others), count, count))
        for block, rest in enumerate(others):
            packed = np.ascontiguousarray(rest)  # or NumPy would not call BLAS
            grams[..., block, :, :] = packed @ packed.mT
        return named, grams


def has_blocks(space: Space) -> bool:
    return len(space.edges) > 2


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
