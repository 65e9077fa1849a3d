"""Coordinates that are independent and of variance 1, but not Gaussian."""

import enum
import functools
import math

import attrs
import numpy as np

from .._spec.arrays import Reals
from .._spec.checks import one_of, real
from .._spec.errors import SettingError
from .._spec.limits import MAX_DENSE_BYTES, check_memory
from .._spec.notation import parse, spell
from .bases import Rotation

GAUSSIAN = "gaussian"
MIXING_WORDS = np.arange(4, dtype=np.uint64)  # from which the basis of a spectrum is drawn


class Shape(enum.IntEnum):
    """A kernel has 0 for Gaussian entries."""

    RADEMACHER = 1
    UNIFORM = 2
    STUDENT = 3


@attrs.frozen
class Entries:
    shape: Shape
    dof: float = 0.0
    is_mixed: bool = False  # they are independent in a random basis, and not on a spectrum's axes

    def draw(self, rng: np.random.Generator, count: int, d: int) -> Reals:
        """On the model's axes, a row for each sample."""
        if self.shape == Shape.RADEMACHER:
            rows = 2.0 * rng.integers(2, size=(count, d), dtype=bool) - 1
        elif self.shape == Shape.UNIFORM:
            rows = rng.uniform(-math.sqrt(3), math.sqrt(3), (count, d))
        else:
            rows = math.sqrt(1 - 2 / self.dof) * rng.standard_t(self.dof, (count, d))
        return mixing(d).undone(rows) if self.is_mixed else rows


def as_entries(name: str, value: object) -> str:
    """In one spelling, so that results can be compared by it."""
    kind, settings = parse(value) if isinstance(value, str) else (value, {})
    kind = one_of(name, kind, GAUSSIAN, *(shape.name.lower() for shape in Shape))
    if kind == "student" and settings.keys() == {"dof"}:
        return spell(kind, {"dof": real(f"the dof of {name}", settings["dof"], 2, above=True)})
    if kind == "student" or settings:
        raise SettingError(
            f"cannot read {name}={value!r}. Student's law needs its degrees of freedom, as in "
            "'student:dof=5', and the others take no setting."
        )
    return kind


def entries_of(setting: str, d: int, is_mixed: bool) -> Entries | None:
    """None for Gaussian ones, which have the same law in every basis."""
    if setting == GAUSSIAN:
        return None
    if is_mixed:
        what = f"the random basis of entries={setting!r} on a spectrum, at d = {d:,},"
        remedy = "Lower `d`, or give basis='axes' for entries in the covariance's eigenbasis."
        check_memory(what, 5 * d * d, MAX_DENSE_BYTES, remedy)  # drawing it takes that many copies
    kind, settings = parse(setting)
    return Entries(Shape[kind.upper()], float(settings.get("dof", 0)), is_mixed)


@functools.lru_cache(1)
def mixing(d: int) -> Rotation:
    """All replicas and stages share it, as they share a frame that is spread."""
    return Rotation(MIXING_WORDS, d)
