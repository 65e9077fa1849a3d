"""What is recorded of a model. The driver, storage, sweeps and views know a model only by this."""

import enum
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import attrs

from .._spec.arrays import Reals
from .space import Space

Better = Literal["high", "low", "neither"]  # which values of a variable are the good ones


class Measure(enum.IntEnum):
    """The numbers that an engine can work out after every step."""

    FIRST_OVERLAP = 0
    ALIGNMENT = 1
    FIELD_ALIGNMENT = 2
    SUBSPACE_OVERLAP = 3
    SET_LOSS = 4


class Array(NamedTuple):
    """One named array of a record."""

    name: str
    long_name: str
    sizes: Mapping[str, int] = {}
    kept: bool = True  # if not, only observers see it
    better: Better = "neither"
    measure: Measure | None = None  # if it is one, and so may come first in a row

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())


def _kept_first(arrays: Iterable[Array]) -> tuple[Array, ...]:
    return tuple(sorted(arrays, key=lambda array: not array.kept))


@attrs.frozen(eq=False)
class Layout:
    """A record is one row of numbers: these arrays, flattened, with the kept ones first.

    The first is a number that is known at every step. Observers get `view(step=..., **arrays)`.
    """

    arrays: tuple[Array, ...] = attrs.field(converter=_kept_first)
    view: Callable[..., Any]
    weights_shape: tuple[int, ...]  # as users' parts see them
    headline: str  # the variable that sums a run up, which may be an observer's
    single_neuron: bool = False  # it has a `Model`'s m₁, m₂ and q, in that order
    ignores_sign: bool = False  # of the first array, which is as good when it is negative
    why_loss: str = ""  # why no overlap sums the run up, so that a passage must name its variable

    @property
    def first(self) -> str:
        return self.arrays[0].name

    @property
    def first_measure(self) -> Measure:
        measure = self.arrays[0].measure
        assert measure is not None
        return measure

    @property
    def kept(self) -> list[Array]:
        return [array for array in self.arrays if array.kept]

    @property
    def kept_columns(self) -> int:
        return sum(math.prod(array.shape) for array in self.kept)

    @property
    def columns(self) -> int:
        return sum(math.prod(array.shape) for array in self.arrays)

    @property
    def reserved_names(self) -> set[str]:
        return {array.name + suffix for array in self.kept for suffix in ("", "_final")}

    @functools.cached_property
    def _spans(self) -> dict[str, tuple[slice, tuple[int, ...]]]:
        """Each array's columns and shape."""
        spans, first = {}, 0
        for array in self.arrays:
            end = first + math.prod(array.shape)
            spans[array.name], first = (slice(first, end), array.shape), end
        return spans

    def offsets(self) -> dict[str, int]:
        """Each array's first column."""
        return {name: columns.start for name, (columns, _) in self._spans.items()}

    def split(self, rows: Reals) -> dict[str, Reals]:
        """Views of the arrays in rows that are whole, or hold the kept columns alone."""
        return {
            name: rows[..., columns].reshape(rows.shape[:-1] + shape)
            for name, (columns, shape) in self._spans.items()
            if columns.start < rows.shape[-1]
        }


class Recording(NamedTuple):
    """What the rest of an experiment asks of a model's layout."""

    on_sphere: bool
    wanted: Mapping[str, bool]  # the optional arrays that are needed, and whether to keep each
    space: Space | None = None  # if "block_gram" is wanted
    batch: int = 0  # if the optimizer is known
    frozen: bool = False  # the neurons never move
    watched: str = ""  # the variable that a `FirstPassage` names
    loss_name: str = "test_loss"  # of the variable that holds the model's loss on fresh data


def block_arrays(width: int, recording: Recording) -> list[Array]:
    """The weights up to a rotation of each block, from which their loss under any law follows."""
    if "block_gram" not in recording.wanted or not (space := recording.space):
        return []
    named = {"neuron": width, "named_axis": space.named_axes}
    grams = {"block": len(space.open_blocks), "neuron": width, "other_neuron": width}
    return [Array("block_gram", "", grams, kept=False), Array("named", "", named, kept=False)]


@functools.singledispatch
def layout_of(model: object, recording: Recording) -> Layout:
    raise NotImplementedError


@functools.singledispatch
def coordinates_of(model: object) -> dict[str, Any]:
    """The model's settings, as a result's scalar coordinates."""
    raise NotImplementedError
