"""The coordinates of an optimizer such as Adam, when the model has basis="random".

Isotropic data single out only the frame's axes, so a mirror for each of those spreads them exactly
as a Haar-random rotation would. A spectrum singles out its blocks too, and takes the whole matrix.
"""

import abc

import numpy as np

from .._spec.arrays import Arrays, Reals, Words
from .space import Space, has_blocks, unit_rows


class Basis(abc.ABC):
    rows: Reals  # of length d, for the engines that apply it themselves

    @abc.abstractmethod
    def applied(self, vectors: Reals) -> Reals:
        """These rows in the optimizer's coordinates."""

    @abc.abstractmethod
    def undone(self, vectors: Reals) -> Reals:
        """These rows back in the model's coordinates."""


class Mirrors(Basis):
    """x ← x − (x·m)m for each row m in turn, as two products however many rows there are."""

    def __init__(self, rows: Reals) -> None:
        self.rows = rows
        self._images = rows.copy()  # of each row, under the mirrors that follow it
        for k in range(1, len(rows)):
            self._images[:k] -= np.outer(self._images[:k] @ rows[k], rows[k])

    def applied(self, vectors: Reals) -> Reals:
        return vectors - vectors.dot(self.rows.T).dot(self._images)

    def undone(self, vectors: Reals) -> Reals:
        return vectors - vectors.dot(self._images.T).dot(self.rows)


class Rotation(Basis):
    """Its rows are the optimizer's axes, and have Haar's law.

    See Mezzadri, "How to generate random matrices from the classical compact groups",
    arXiv:math-ph/0609050.
    """

    def __init__(self, words: Words, d: int) -> None:
        self.rows, triangle = np.linalg.qr(np.random.default_rng(words).standard_normal((d, d)))
        self.rows *= np.sign(triangle.diagonal())

    def applied(self, vectors: Reals) -> Reals:
        return vectors.dot(self.rows.T)

    def undone(self, vectors: Reals) -> Reals:
        return vectors.dot(self.rows)


def row_count(space: Space) -> int:
    return space.d if has_blocks(space) else space.depth_named


def draw_basis(space: Space, rng: np.random.Generator, earlier: Arrays) -> Arrays:
    """A replica's entry in the state. It keeps the basis in the `earlier` stage's state."""
    if has_blocks(space):  # files hold only the words that the matrix is drawn from
        return {"basis_words": earlier.get("basis_words", rng.bit_generator.random_raw(4))}
    count, d = row_count(space), space.d
    mirrors = unit_rows(np.triu(rng.standard_normal((count, d)))) - np.eye(count, d)
    lengths = np.sqrt((mirrors * mirrors).sum(1, keepdims=True) / 2)
    mirrors = (mirrors / np.where(lengths > 0, lengths, 1))[::-1].copy()
    if "mirrors" in earlier:
        shared = min(count, len(earlier["mirrors"]))
        mirrors[-shared:] = earlier["mirrors"][-shared:]
    return {"mirrors": mirrors}


class Bases:
    """Each replica's basis, from the state. A rotation costs d³ to draw, so it is kept."""

    def __init__(self, d: int) -> None:
        self._d, self._rotations = d, dict[bytes, Rotation]()

    def of(self, state: Arrays, replica: int) -> Basis | None:
        if "basis_words" not in state:
            return Mirrors(state["mirrors"][replica]) if "mirrors" in state else None
        words = state["basis_words"][replica]
        if (key := words.tobytes()) not in self._rotations:
            self._rotations[key] = Rotation(words, self._d)
        return self._rotations[key]
