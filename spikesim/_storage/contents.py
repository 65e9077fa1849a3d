"""What a file holds beside its Datasets, and the increments that follow it.

Every array in a file costs time, so many small ones are packed as a few long ones, indexed by JSON.
"""

import json
import math
import zlib
from typing import Any

import attrs
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .._spec.arrays import Arrays, Integers
from .checkpoint import Checkpoint, Grid, Variable, blank
from .datasets import SUMMED_UP, fill_from, to_dataset, variables_of
from .names import HOLDING

CONTENTS = "contents"
RECORDS_AT_ONCE = 250_000  # over all replicas: handling more at a time would take much memory


def pack(contents: object, groups: list[Arrays]) -> Arrays:
    by_key: dict[str, list[NDArray[np.generic]]] = {}
    layout = []
    for group in groups:
        layout.append([(name, array.dtype.name, array.shape) for name, array in group.items()])
        for name, array in group.items():
            by_key.setdefault(f"{name}.{array.dtype.name}", []).append(array.ravel())
    text = zlib.compress(json.dumps([contents, layout]).encode(), 1)
    joined = {k: np.concatenate(parts) if parts[1:] else parts[0] for k, parts in by_key.items()}
    return joined | {CONTENTS: np.frombuffer(text, np.uint8)}


def unpack(joined: Arrays) -> tuple[Any, list[Arrays]]:
    contents, layout = json.loads(zlib.decompress(joined[CONTENTS].tobytes()))
    used = dict.fromkeys(joined, 0)
    groups: list[Arrays] = []
    for entries in layout:
        groups.append({})
        for name, dtype, shape in entries:
            key = f"{name}.{dtype}"
            first, used[key] = used[key], used[key] + math.prod(shape)
            groups[-1][name] = joined[key][first : used[key]].reshape(shape)
    return contents, groups


def read_variables(listed: dict[str, Any]) -> dict[str, Variable]:
    return {name: Variable(tuple(dims), *rest) for name, (dims, *rest) in listed.items()}


def stage_grids(grid: Grid) -> list[Grid]:
    return [*map(grid.of_stage, range(grid.earlier_stages)), grid]


def to_file(grid: Grid) -> tuple[list[xr.Dataset], Arrays]:
    """The Dataset of each stage, and all else that `assemble` needs."""
    grids = stage_grids(grid)
    stages = []
    for stage in grids:
        cells = [
            [cell.settings, cell.notes, cell.level, {k: v.shape for k, v in cell.values.items()}]
            for cell in stage.cells
        ]
        stages.append({"variables": variables_of(stage.cells), "cells": cells})
    states = [cell.state for stage in grids for cell in stage.cells]
    axes = {name: values.tolist() for name, values in grid.axes.items()}
    return list(map(to_dataset, grids)), pack({"axes": axes, "stages": stages}, states)


def replaced_variables(private: Arrays) -> set[str]:
    """Format 2 let an observer's variable take a built-in one's name, and listed such names."""
    cells = (cell for stage in unpack(private)[0].get("stages", ()) for cell in stage["cells"])
    return {name for cell in cells if len(cell) > 4 for name in cell[3] if name in cell[4]}


def filled_cells(private: Arrays) -> list[tuple[int, ...]] | None:
    """The places in its grid at which a sweep has values, in any stage."""
    listed = unpack(private)[0] if CONTENTS in private else {}
    if "stages" not in listed:  # format 1
        return None
    places = np.ndindex(*map(len, listed["axes"].values()))
    by_cell = zip(places, *(stage["cells"] for stage in listed["stages"]), strict=True)
    return [place for place, *stages in by_cell if any(entry[-1] for entry in stages)]


def assemble(datasets: list[xr.Dataset], contents: Any, states: list[Arrays]) -> Grid:
    last, grid = datasets[-1], None
    axes = {name: np.array(values) for name, values in contents["axes"].items()}
    of_cells = SUMMED_UP if axes else contents["stages"][-1]["cells"][0][1]
    attributes = {name: value for name, value in last.attrs.items() if name not in of_cells}
    latest: dict[int, Checkpoint] = {}
    for number, (dataset, stage) in enumerate(zip(datasets, contents["stages"], strict=True)):
        variables, count, cells = read_variables(stage["variables"]), len(stage["cells"]), []
        for k, (settings, notes, level, *_, shapes) in enumerate(stage["cells"]):
            kept = {name: variables[name] for name in shapes} if len(shapes) > 1 else variables
            state, earlier = states[number * count + k], latest.get(k)
            cells.append(Checkpoint(settings, notes, level, {}, kept, {}, state, earlier))
            if settings:
                latest[k] = cells[k]
        grid = Grid(cells, last.sizes["replica"], axes, attributes)
        fill_from(dataset, grid, [entry[-1] for entry in stage["cells"]])
    assert grid
    return grid


class Increments:
    """Finds what is new in a grid since it was last saved."""

    def __init__(self) -> None:
        self._saved: dict[tuple[int, int], Integers] = {}

    def mark_saved(self, grid: Grid, whole: bool) -> None:
        for k in range(len(grid.cells)) if whole else grid.changed:
            for number, stage in enumerate(grid.cells[k].stages):
                if stage.values:
                    self._saved[k, number] = _progress(stage)
        grid.changed.clear()

    def next(self, grid: Grid, however_large: bool) -> Arrays | None:
        """None if so much is new that a snapshot is better."""
        entries, groups, changed, new = [], [], [], 0
        for k in sorted(grid.changed):
            for number, stage in enumerate(grid.cells[k].stages):
                if stage.values:
                    now = _progress(stage)
                    then = self._saved.get((k, number), 0 * now)
                    if len(rows := np.flatnonzero((now != then).any(axis=1))):
                        numbers = range(rows[0], rows[-1] + 1)
                        moved = attrs.evolve(stage, earlier=None).rows(numbers)
                        changed.append((moved, then[numbers, 0], _reached(moved)))
                        entries.append([k, number, int(rows[0]), stage.notes])
                        new += (changed[-1][2] - changed[-1][1]).sum()
        # While it is written, an increment takes some four times the memory of its records.
        records = sum(len(cell.schedule.get("step", ())) for cell in grid.cells)
        if new > max(RECORDS_AT_ONCE, grid.replicas * records // 4) and not however_large:
            return None
        variables = []
        for moved, saved, reached in changed:
            index = records_between(saved, reached)
            recorded = {k: v[index] for k, v in moved.values.items() if moved.variables[k].recorded}
            whole = {name: values for name, values in moved.values.items() if name not in recorded}
            groups += [moved.schedule, whole, moved.state, recorded | {"@": np.array(index)}]
            variables.append({name: moved.variables[name] for name in moved.values})
        return pack([entries, variables], groups)


def _progress(stage: Checkpoint) -> Integers:
    """For each replica: the records that are whole, and whatever else shows that it has moved."""
    status = stage.values["status"]
    known = (stage.state.get(name, 0) for name in ("observed", "started", "steps_done"))
    columns = np.broadcast_arrays(*known, status == "failed", status != "unfinished")
    return np.column_stack(columns).astype(np.int64)


def _reached(stage: Checkpoint) -> Integers:
    if "started" not in stage.state:
        return np.zeros(len(stage.values["status"]), np.int64)
    reached = np.searchsorted(stage.schedule["step"], stage.state["steps_done"], "right")
    reached[np.isin(stage.values["status"], HOLDING)] = len(stage.schedule["step"])
    return reached * stage.state["started"]


def records_between(first: Integers, stop: Integers) -> tuple[Integers, Integers]:
    """Replicas and records, pair by pair: each replica's from its `first` to before its `stop`."""
    new = stop - first
    replicas = np.repeat(np.arange(len(new)), new)
    return replicas, np.arange(len(replicas)) + np.repeat(first - np.cumsum(new) + new, new)


def apply_increment(grid: Grid, increment: Arrays) -> None:
    (entries, variables), groups = unpack(increment)
    for position, (k, number, first, notes, *_) in enumerate(entries):
        schedule, whole, state, recorded = groups[4 * position : 4 * position + 4]
        stage, described = grid.cells[k].stages[number], read_variables(variables[position])
        newer = Checkpoint({}, notes, None, schedule, described, whole, state)
        stage.put(first, grid.replicas, newer)
        rows, records = recorded.pop("@")
        for name, values in recorded.items():
            if name not in stage.values:
                shape = grid.replicas, len(schedule["step"]), *values.shape[1:]
                stage.values[name] = blank(name, shape, float)
            stage.values[name][first + rows, records] = values
