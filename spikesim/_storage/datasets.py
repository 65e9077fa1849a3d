"""Checkpoints as a Dataset. A sweep's cells differ in shape, so its Dataset is padded."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .checkpoint import Checkpoint, Grid, Variable, blank
from .names import attributes, is_present

TEXTS = ("engine", "seed", "experiment", "error", "parent", "trained_on")  # a sweep's variables
SUMMED_UP = ("plugins", "headline", "approximation")  # and those that it joins in an attribute
_PADDED = "-1 beyond the cell's last record"
_UNNUMBERED = re.compile(r"step|record|level|.*_index\d*")


def to_dataset(grid: Grid) -> xr.Dataset:
    """It shares a run's arrays."""
    if grid.axes:
        return padded_with_nan(_sweep(grid)) if "merged" in grid.attributes else _sweep(grid)
    (run,) = grid.cells
    dataset = run_dataset(run if run.values else _filled(run, grid.replicas))
    return dataset.assign_attrs(grid.attributes | run.notes)


def padded_with_nan(dataset: xr.Dataset) -> xr.Dataset:
    """Absent replicas as a concatenation has them in memory. Saving makes them True and −2⁶³."""
    if "status" not in dataset or (present := is_present(dataset)).all():
        return dataset
    return dataset.assign(
        {
            name: (values.dims, values.where(present).values, values.attrs)
            for name, values in dataset.data_vars.items()
            if values.dtype.kind in "biu" and set(present.dims) <= set(values.dims)
        }
    )


def _filled(run: Checkpoint, replicas: int) -> Checkpoint:
    """A stage that has not begun."""
    status = blank("status", (replicas,), str)
    values = {"status": status, "steps_done": np.zeros(replicas, np.int64)}
    return Checkpoint(run.settings, {}, None, run.schedule, run.variables, values=values)


def run_dataset(run: Checkpoint, replicas: Iterable[int] | None = None) -> xr.Dataset:
    data = {}
    for name, values in run.values.items():
        variable = run.variables[name]
        data[name] = ("replica", *variable.dims)[: values.ndim], values, variable.attrs
    numbers = np.arange(len(next(iter(run.values.values())))) if replicas is None else replicas
    coords: dict[str, Any] = {"replica": ("replica", numbers)}
    coords |= {name: ("step", values) for name, values in run.schedule.items()}
    if run.level is not None:
        coords["level"] = ("level",)[: np.ndim(run.level)], np.array(run.level)
    coords |= {name: ((), np.array(value)) for name, value in run.settings.items()}
    coords |= _numbered(data.values(), coords)
    return xr.Dataset(data, {name: (*entry, attributes(name)) for name, entry in coords.items()})


def _numbered(data: Iterable[Any], known: Mapping[str, Any]) -> dict[str, Any]:
    """Coordinates for the dimensions of a model's arrays, such as `neuron`."""
    sizes = {k: n for dims, values, _ in data for k, n in zip(dims, values.shape, strict=True)}
    bare = (dim for dim in sizes if dim not in known and not _UNNUMBERED.fullmatch(dim))
    return {dim: (dim, np.arange(sizes[dim])) for dim in bare}


def variables_of(cells: Iterable[Checkpoint]) -> dict[str, Variable]:
    distinct = {id(cell.variables): cell.variables for cell in cells}
    return {name: variable for own in distinct.values() for name, variable in own.items()}


def _sweep(grid: Grid) -> xr.Dataset:
    cells, dims = grid.cells, tuple(grid.axes)
    lengths = tuple(map(len, grid.axes.values()))
    records = max(1, *(len(cell.schedule.get("step", ())) for cell in cells))
    levels = _level_columns(cells)

    def over_grid(inner: tuple[str, ...], flat: NDArray[Any], described: Any) -> tuple[Any, ...]:
        return (*dims, *inner), flat.reshape(lengths + flat.shape[1:]), described

    own = {name: labels_of(values) for name, values in grid.axes.items()}
    own["replica"] = np.arange(grid.replicas)
    coords: dict[str, Any] = {
        name: (name, values, attributes(name)) for name, values in own.items()
    }
    data, variables = {}, variables_of(cells)
    sizes = _largest(cells, variables) | {"step": records, "level": len(levels)}
    for name, variable in variables.items():
        inner = () if variable.dims == ("level",) and not levels else variable.dims
        shape = len(cells), grid.replicas, *(sizes.get(dim, 1) for dim in inner)
        flat = blank(name, shape, variable.dtype)
        if name == "status" and "merged" in grid.attributes:
            flat[...] = ""  # absent, since nothing can compute them
        for row, cell in zip(flat, cells, strict=True):
            if (values := cell.values.get(name)) is not None:
                row[own_block(variable, cell, values.shape, levels)] = values
        inner = tuple("record" if dim == "step" else dim for dim in inner)
        data[name] = over_grid(("replica", *inner), flat, variable.attrs)
    for name, flat in _schedules(cells, records):
        described = attributes(name)
        if flat.dtype.kind == "i":
            described["comment"] = "; ".join(filter(None, [described.get("comment"), _PADDED]))
        coords[name] = over_grid(("record",), flat, described)
    texts = [{"error": ""} | {k: c.notes[k] for k in TEXTS if k in c.notes} for c in cells]
    for target, rows in (coords, [cell.settings for cell in cells]), (data, texts):
        for name, column in _columns(rows):
            if name not in dims:
                target[name] = over_grid((), column, attributes(name))
    if levels:
        coords["level"] = "level", np.array(list(levels)), attributes("level")
        watched = np.zeros((len(cells), len(levels)), bool)
        for row, cell in zip(watched, cells, strict=True):
            row[[levels[level] for level in _levels(cell)]] = True
        if not watched.all():
            coords["level_watched"] = over_grid(("level",), watched, attributes("level_watched"))
    elif "level" not in dims and any(cell.level is not None for cell in cells):
        column = np.array([cell.level for cell in cells], float)
        coords["level"] = over_grid((), column, attributes("level"))
    coords |= {k: (*v, attributes(k)) for k, v in _numbered(data.values(), coords).items()}
    return xr.Dataset(data, coords, grid.attributes | _summed_up(cells))


def labels_of(axis: NDArray[Any]) -> NDArray[Any]:
    """What `.sel` is to find. The middle of np.linspace(-0.9, 0.9, 7) is −1e-16, and means 0.

    Such errors are relative to the largest value, so a value cannot be tidied by itself.
    """
    if axis.dtype.kind != "f" or not 0 < (scale := np.abs(axis).max()) < np.inf:
        return axis
    digits = 6 - math.ceil(math.log10(scale))
    short = np.array([round(value, digits) + 0.0 for value in axis.tolist()])
    # A value that was typed, such as 1e-16, is meant. So is one among others that are as small.
    typed = np.array([float(f"{value:.10g}") == value for value in axis.tolist()])
    typed |= (short == 0) & (axis % (np.spacing(scale) / 1024) != 0)  # an error has few bits
    _, group, sizes = np.unique(short, return_inverse=True, return_counts=True)
    meant = typed | (sizes[group] > 1) | (np.abs(short - axis) > 1e-13 * scale)
    return np.where(meant, axis, short)


def _largest(cells: list[Checkpoint], variables: dict[str, Variable]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    shapes = {(name, values.shape[1:]) for cell in cells for name, values in cell.values.items()}
    for name, shape in shapes:
        for dim, size in zip(variables[name].dims, shape, strict=False):
            sizes[dim] = max(sizes.get(dim, 0), size)
    return sizes


def _schedules(cells: list[Checkpoint], records: int) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, example in {k: v for cell in cells for k, v in cell.schedule.items()}.items():
        counts = example.dtype.kind == "i"
        flat = np.full((len(cells), records), -1 if counts else np.nan)
        for row, cell in zip(flat, cells, strict=True):
            row[: len(cell.schedule.get("step", ()))] = cell.schedule.get(
                name, 0 if counts else np.nan
            )
        yield name, flat


def _levels(cell: Checkpoint) -> list[float]:
    return (
        [] if cell.level is None else cell.level if isinstance(cell.level, list) else [cell.level]
    )


def _level_columns(cells: list[Checkpoint]) -> dict[float, int]:
    """Every cell's levels, if any has a list of them. Otherwise the level is like any setting."""
    if not any(isinstance(cell.level, list) for cell in cells):
        return {}
    levels = dict.fromkeys(level for cell in cells for level in _levels(cell))
    return {level: column for column, level in enumerate(levels)}


def own_block(
    variable: Variable, cell: Checkpoint, shape: Iterable[int], levels: dict[float, int]
) -> tuple[Any, ...]:
    """Where a cell's own array lies in the padded one."""
    block = tuple(slice(length) for length in shape)
    if not (levels and variable.dims == ("level",)):
        return block
    columns = [levels[level] for level in _levels(cell)]
    return block[0], columns if isinstance(cell.level, list) else columns[0]


def _columns(rows: list[dict[str, Any]]) -> Iterator[tuple[str, NDArray[Any]]]:
    examples = {name: value for row in rows for name, value in row.items()}
    for name, example in examples.items():
        missing = math.nan if isinstance(example, float) else type(example)()
        yield name, np.array([row.get(name, missing) for row in rows])


def _summed_up(cells: list[Checkpoint]) -> dict[str, str]:
    def distinct(note: str) -> list[str]:
        return list(dict.fromkeys(cell.notes[note] for cell in cells if note in cell.notes))

    plugins = {k: v for text in distinct("plugins") for k, v in json.loads(text).items()}
    found = {"plugins": json.dumps(plugins, sort_keys=True)}
    joined = {note: " ".join(sorted(distinct(note))) for note in ("headline", "approximation")}
    return found | {note: text for note, text in joined.items() if text}
