"""The one value that runs, sweeps, files and later stages pass around."""

from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._spec.arrays import Arrays, Flags
from .._spec.migration import FORMAT_VERSION
from .._version import __version__


class Variable(NamedTuple):
    dims: tuple[str, ...]  # after the replica. "level" is left out of values at a single level
    attrs: dict[str, str]
    dtype: str = "float64"

    @property
    def recorded(self) -> bool:
        return self.dims[:1] == ("step",)

    @property
    def final(self) -> "Variable":
        """The variable that holds the last value of this recorded one."""
        described = {"long_name": f"final {self.attrs['long_name']}"}
        return Variable(self.dims[1:], described | {"better": self.attrs.get("better", "neither")})


@attrs.define(eq=False)
class Checkpoint:
    """Some replicas of one stage: their results so far, and all that they need to go on."""

    settings: dict[str, Any] = attrs.Factory(dict)  # the scalar coordinates
    notes: dict[str, str] = attrs.Factory(dict)  # a run's attributes
    level: float | list[float] | None = None
    schedule: Arrays = attrs.Factory(dict)  # the coordinates over the records
    variables: dict[str, Variable] = attrs.Factory(dict)
    # These two have the replica as their first axis. They are empty until something is computed.
    values: Arrays = attrs.Factory(dict)
    state: Arrays = attrs.Factory(dict)
    earlier: "Checkpoint | None" = None  # the stage before

    @property
    def stages(self) -> list["Checkpoint"]:
        """From the first to this one."""
        return [*self.earlier.stages, self] if self.earlier else [self]

    def begun(self, numbers: range) -> Flags:
        started = self.state.get("started")
        return np.zeros(len(numbers), bool) if started is None else started[_cut(numbers)]

    def ended(self, numbers: range) -> Flags:
        if "status" not in self.values:
            return np.zeros(len(numbers), bool)
        status = self.values["status"][_cut(numbers)]
        return (status != "unfinished") & (status != "failed")

    @property
    def has_begun(self) -> bool:
        """Whether any replica has begun, in any stage."""
        return any(np.any(stage.state.get("started", False)) for stage in self.stages)

    @property
    def first_format(self) -> int:
        """The format in which it began. A sweep's Dataset lists those of all its cells."""
        return min(map(int, self.notes.get("begun_in_format", str(FORMAT_VERSION)).split()))

    @property
    def holds_work(self) -> bool:
        """Whether it may replace an older file: it has begun or, if it failed, a replica ended."""
        if self.notes.get("error"):
            return bool(self.ended(range(len(self.values["status"]))).any())
        return self.has_begun

    def rows(self, numbers: range) -> "Checkpoint":
        """These replicas, as views."""
        values = {name: rows[_cut(numbers)] for name, rows in self.values.items()}
        state = {name: rows[_cut(numbers)] for name, rows in self.state.items()}
        earlier = self.earlier and self.earlier.rows(numbers)
        return attrs.evolve(self, values=values, state=state, earlier=earlier)

    def resized(self, replicas: int) -> "Checkpoint":
        values = {k: _lengthened(k, rows[:replicas], replicas) for k, rows in self.values.items()}
        state = {k: _lengthened(k, rows[:replicas], replicas) for k, rows in self.state.items()}
        earlier = self.earlier and self.earlier.resized(replicas)
        return attrs.evolve(self, values=values, state=state, earlier=earlier)

    def put(self, first: int, replicas: int, newer: "Checkpoint") -> None:
        """Take the rows of `newer` as those from `first` on, of `replicas` in all."""
        self.notes, self.variables = self.notes | newer.notes, self.variables | newer.variables
        # Where replicas differ in what they spent before, a count is the largest.
        counts = {k: np.maximum(v, self.schedule.get(k, v)) for k, v in newer.schedule.items()}
        self.schedule = self.schedule | counts
        for held, given in (self.values, newer.values), (self.state, newer.state):
            for name, rows in given.items():
                held[name] = _lengthened(name, held.get(name, rows[:0]), replicas, rows.shape[1:])
                held[name][first : first + len(rows), *map(slice, rows.shape[1:])] = rows
        if self.earlier and newer.earlier:
            self.earlier.put(first, replicas, newer.earlier)


def versions() -> dict[str, int | str]:
    return {"format_version": FORMAT_VERSION, "spikesim_version": __version__}


@attrs.define(eq=False)
class Grid:
    """What a file holds: a sweep's cells, or one run as a grid without axes."""

    cells: list[Checkpoint]  # the last axis changes fastest
    replicas: int
    axes: Arrays = attrs.Factory(dict)
    attributes: dict[str, Any] = attrs.Factory(versions)
    changed: set[int] = attrs.Factory(lambda: {0})  # cells that may differ from the last save

    @property
    def earlier_stages(self) -> int:
        return max(len(cell.stages) for cell in self.cells) - 1

    def of_stage(self, stage: int) -> "Grid":
        """Each cell's earlier stage of this number, and nothing where it has none."""
        earlier = (cell.stages[:-1] for cell in self.cells)
        cells = [stages[stage] if stage < len(stages) else Checkpoint() for stages in earlier]
        return attrs.evolve(self, cells=cells)


def blank(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """What stands where nothing was computed."""
    if name == "status":
        return np.full(shape, "unfinished")
    return np.full(shape, np.nan, dtype) if np.dtype(dtype).kind == "f" else np.zeros(shape, dtype)


def _cut(numbers: range) -> slice:
    return slice(numbers.start, numbers.stop)


def _lengthened(
    name: str, rows: NDArray[Any], count: int, row: tuple[int, ...] = ()
) -> NDArray[Any]:
    """With at least that many rows, of that shape. A sweep's Dataset pads a cell's arrays."""
    shape = tuple(map(max, rows.shape, (count, *(row or rows.shape[1:]))))
    if shape == rows.shape:
        return rows
    larger = blank(name, shape, rows.dtype)
    larger[*map(slice, rows.shape)] = rows
    return larger
