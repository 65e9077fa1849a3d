"""Checkpoints as a Dataset, and back. A sweep's cells differ in shape, so its Dataset is padded."""

import json
import math
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .._spec.arrays import Arrays, Integers
from .checkpoint import Checkpoint, Grid, Variable, blank
from .names import OVER_LEVELS, TYPES, attributes, is_present

# The notes that a sweep has as variables.
TEXTS = (
    "named_axes",
    "engine",
    "seed",
    "experiment",
    "error",
    "parent",
    "trained_on",
    "task_digest",
    "training_basis",
)
# The notes that a sweep joins, over its cells, into attributes.
SUMMED_UP = "plugins", "headline", "approximation", "blocked_law", "begun_in_format"
_PADDED = "-1 beyond the cell's last record"
_UNNUMBERED = re.compile(r"step|record|level|.*_index\d*")

_Entry = tuple[tuple[str, ...], NDArray[Any], dict[str, str]]  # dimensions, values, attributes


def to_dataset(grid: Grid) -> xr.Dataset:
    """A run's Dataset shares the checkpoint's arrays, and a sweep's copies them."""
    if grid.axes:
        return as_result(padded_with_nan(_sweep(grid)))
    (run,) = grid.cells
    dataset = run_dataset(run if run.values else _filled(run, grid.replicas))
    return as_result(dataset.assign_attrs(grid.attributes | run.notes))


def as_result(dataset: xr.Dataset) -> xr.Dataset:
    """With what no file holds: `passed` as booleans, and grid labels that allow for rounding."""
    if (passed := dataset.variables.get("passed")) is not None and passed.notnull().all():
        # Or xarray would save the padding of a concatenation as True.
        encoding = {"dtype": "int8", "_FillValue": -1}
        flags = xr.Variable(passed.dims, passed.values.astype(bool), passed.attrs, encoding)
        dataset = dataset.assign(passed=flags)
    over_replicas = dataset.get("status", dataset.get("needed"))  # the second, after a search
    for name in () if over_replicas is None else over_replicas.dims[:-1]:
        if name in dataset.indexes and dataset[name].dtype.kind in "if":
            index = pd.Index(dataset[name].values)
            index.__class__ = _GridIndex  # pandas's constructor never returns a subclass
            dataset = dataset.assign_coords({name: (name, index, dataset[name].attrs)})
    return dataset


class _GridIndex(pd.Index):
    """Also finds a label that is off by rounding, as a typed 0.3 is from 0.1 * 3."""

    def get_indexer(self, target: Any, method: Any = None, *more: object, **options: object) -> Any:
        positions = super().get_indexer(target, method, *more, **options)
        if method is None and (positions < 0).any() and np.asarray(target).dtype.kind in "if":
            labels = without_rounding([*self.tolist(), *np.asarray(target).tolist()])
            free = {labels[k]: k for k in np.setdiff1d(range(len(self)), positions)}
            near = [free.get(label, -1) for label in labels[len(self) :]]
            positions = np.where(positions < 0, near, positions)
        return positions

    def get_loc(self, key: object) -> Any:
        near = self.get_indexer([key])[0] if np.isscalar(key) and self.is_unique else -1
        return super().get_loc(key) if near < 0 else int(near)


def without_rounding(values: Sequence[float]) -> list[float]:
    """What the numbers of one axis stand for: 0.3 for 0.1 * 3, and 0 for a linspace's 5.55e-17.

    A rounded 0 is a few units in the last place of the largest value, and far below all others.
    """
    sizes = sorted({abs(value) for value in values if 0 < abs(value) < math.inf})
    lone = len(sizes) > 1 and sizes[0] < min(1e-13 * sizes[-1], 1e-9 * sizes[1])
    few_bits = lone and sizes[0] % (math.ulp(sizes[-1]) / 1024) == 0
    zero = sizes[0] if few_bits and float(f"{sizes[0]:.10g}") != sizes[0] else 0
    return [0 if abs(v) == zero else v if v % 1 == 0 else float(f"{v:.12g}") for v in values]


def padded_with_nan(dataset: xr.Dataset) -> xr.Dataset:
    """NaN for the counts of absent replicas, and for `passed` wherever nothing was watched."""
    if "status" not in dataset:
        return dataset
    ds = dataset.reset_coords()  # or each operation would compare them all
    known = dict.fromkeys(TYPES.keys() & ds.keys(), is_present(ds))
    if "passed" in ds and "record" in ds.dims:
        begun = ~ds.status.isin(["unfinished", "failed"])
        for final in (values for name, values in ds.items() if str(name).endswith("_final")):
            begun = begun | final.notnull().any(set(final.dims) - set(begun.dims))
        watched = ds.get("level_watched", True) & xr.DataArray(ds.get("level", 0)).notnull()
        known["passed"] = known["passed"] & begun & watched
    padded = {}
    for name, where in known.items():
        if set(where.dims) <= set(ds[name].dims) and not where.all():
            padded[name] = ds[name].dims, ds[name].where(where).values, ds[name].attrs
    return dataset.assign(padded)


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
    coords |= _class_names([run], coords)
    return xr.Dataset(data, {name: (*entry, attributes(name)) for name, entry in coords.items()})


def _numbered(data: Iterable[_Entry], known: Container[str]) -> dict[str, tuple[str, Integers]]:
    """Coordinates for the dimensions of a model's arrays, such as `neuron`."""
    sizes = {k: n for dims, values, _ in data for k, n in zip(dims, values.shape, strict=True)}
    bare = (dim for dim in sizes if dim not in known and not _UNNUMBERED.fullmatch(dim))
    return {dim: (dim, np.arange(sizes[dim])) for dim in bare}


def _class_names(cells: list[Checkpoint], coords: dict[str, Any]) -> dict[str, object]:
    """Outputs are named after their classes, unless those are 0, 1, … or differ among cells."""
    spelt = {cell.settings["classes"] for cell in cells if "classes" in cell.settings}
    names = json.loads(spelt.pop()) if len(spelt) == 1 and "output" in coords else []
    if names and len(names) != len(coords["output"][1]):  # the outputs are another cell's
        return {}
    return {} if names == list(map(str, range(len(names)))) else {"output": ("output", names)}


def variables_of(cells: Iterable[Checkpoint]) -> dict[str, Variable]:
    """A single neuron's `norm` is that of the first neuron, if other cells have several."""
    variables: dict[str, Variable] = {}
    for of_cell in {id(cell.variables): cell.variables for cell in cells}.values():
        for name, variable in of_cell.items():
            if len(variable.dims) >= len(variables.get(name, variable).dims):
                variables[name] = variable
    return variables


def _sweep(grid: Grid) -> xr.Dataset:
    cells, dims = grid.cells, tuple(grid.axes)
    lengths = tuple(map(len, grid.axes.values()))
    records = max(1, *(len(cell.schedule.get("step", ())) for cell in cells))
    levels = _level_columns(cells)

    def over_grid(inner: tuple[str, ...], flat: NDArray[Any], described: dict[str, str]) -> _Entry:
        return (*dims, *inner), flat.reshape(lengths + flat.shape[1:]), described

    labels = grid.axes | {"replica": np.arange(grid.replicas)}
    coords: dict[str, Any] = {dim: (dim, values, attributes(dim)) for dim, values in labels.items()}
    data, variables = {}, variables_of(cells)
    sizes = _largest(cells, variables) | {"step": records, "level": len(levels)}
    for name, variable in variables.items():
        inner = tuple(dim for dim in variable.dims if levels or dim != "level")
        shape = len(cells), grid.replicas, *(sizes.get(dim, 1) for dim in inner)
        flat = blank(name, shape, variable.dtype)
        if name == "status" and "merged" in grid.attributes:
            flat[...] = ""  # absent, since nothing can compute them
        for row, cell in zip(flat, cells, strict=True):
            if (values := cell.values.get(name)) is not None:
                row[_cell_block(variable, cell, values.shape, levels, row.ndim)] = values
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
    coords |= _class_names(cells, coords)
    return xr.Dataset(data, coords, grid.attributes | _summed_up(cells))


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
            length = len(cell.schedule.get("step", ()))
            row[:length] = cell.schedule.get(name, 0 if counts else np.nan)
        yield name, flat


def _levels(cell: Checkpoint) -> list[float]:
    if isinstance(cell.level, list):
        return cell.level
    return [] if cell.level is None else [cell.level]


def _level_columns(cells: list[Checkpoint]) -> dict[float, int]:
    """Every cell's levels, if any has a list of them. Otherwise the level is like any setting."""
    if not any(isinstance(cell.level, list) for cell in cells):
        return {}
    levels = dict.fromkeys(level for cell in cells for level in _levels(cell))
    return {level: column for column, level in enumerate(levels)}


def _cell_block(
    variable: Variable, cell: Checkpoint, shape: Iterable[int], levels: dict[float, int], ndim: int
) -> tuple[slice | int | list[int], ...]:
    """Where a cell's own array lies in the padded one."""
    block = tuple(slice(length) for length in shape)
    if not (levels and variable.dims[-1:] == ("level",)):
        return block + (0,) * (ndim - len(block))
    columns = [levels[level] for level in _levels(cell)]
    return *block[: len(variable.dims)], columns if isinstance(cell.level, list) else columns[0]


def _columns(rows: Sequence[Mapping[str, object]]) -> Iterator[tuple[str, NDArray[Any]]]:
    examples = {name: value for row in rows for name, value in row.items()}
    for name, example in examples.items():
        missing = math.nan if isinstance(example, float) else type(example)()
        yield name, np.array([row.get(name, missing) for row in rows])


def _summed_up(cells: list[Checkpoint]) -> dict[str, str]:
    def distinct(note: str) -> list[str]:
        return list(dict.fromkeys(cell.notes[note] for cell in cells if note in cell.notes))

    plugins = {k: v for text in distinct("plugins") for k, v in json.loads(text).items()}
    summary = {"plugins": json.dumps(plugins, sort_keys=True)}
    joined = {note: " ".join(sorted(distinct(note))) for note in SUMMED_UP[1:]}
    return summary | {note: text for note, text in joined.items() if text}


def without_padding(run: xr.Dataset) -> xr.Dataset:
    """One run out of a concatenation, as it was before."""
    return _with_unpadded_types(run.isel(replica=is_present(run).values))


def _with_unpadded_types(dataset: xr.Dataset) -> xr.Dataset:
    """Make counts and flags integers and booleans again, where padding made them floats."""
    padded = (name for name in TYPES if name in dataset and dataset[name].dtype != TYPES[name])
    return dataset.assign({name: dataset[name].fillna(0).astype(TYPES[name]) for name in padded})


def fill_from(dataset: xr.Dataset, grid: Grid, shapes: list[dict[str, list[int]]]) -> None:
    """Undo `to_dataset`: give the cells their schedules, and their values of these shapes."""
    dims, dataset = list(grid.axes), _with_unpadded_types(dataset)
    flat: Arrays = {
        str(name): variable.values.reshape(len(shapes), *variable.shape[len(dims) :])
        for name, variable in dataset.variables.items()
        if name not in dims and list(variable.dims[: len(dims)]) == dims
    }
    over_records = (*dims, "record" if dims else "step")
    schedule = [str(name) for name, v in dataset.coords.items() if v.dims == over_records]
    listed = dataset.level.values.tolist() if dims and "level" in dataset.dims else []
    levels = {} if "level" in dims else {level: k for k, level in enumerate(listed)}
    for k, (cell, cell_shapes) in enumerate(zip(grid.cells, shapes, strict=True)):
        if cell.settings:
            cell.schedule = {}
            for name in schedule:
                values = flat[name][k][flat["step"][k] >= 0]
                if name in ("step", "time", "samples") or (values > 0).any():
                    cell.schedule[name] = values
        for name, shape in cell_shapes.items():
            row = flat[name][k]
            values = row[_cell_block(cell.variables[name], cell, shape, levels, row.ndim)]
            # As read, text is only as wide as the longest that occurs.
            cell.values[name] = values.astype(cell.variables[name].dtype, copy=bool(dims))


def checkpoint_of(dataset: xr.Dataset) -> Checkpoint:
    """The Dataset of a run or of one cell of a sweep, which has no state to go on from."""
    over_replicas = {str(k): v for k, v in dataset.data_vars.items() if v.dims[:1] == ("replica",)}
    scalars = {str(k): v.values.item() for k, v in dataset.variables.items() if v.ndim == 0}
    notes = {k: v for k, v in dataset.attrs.items() if isinstance(v, str)}
    notes.pop("spikesim_version", None)
    return Checkpoint(
        {k: v for k, v in scalars.items() if k not in (*TEXTS, "level")},
        notes | {name: scalars[name] for name in TEXTS if name in scalars},
        dataset.level.values.tolist() if "level" in dataset.coords else None,
        {str(k): v.values for k, v in dataset.coords.items() if v.dims == ("step",)},
        {name: _variable(name, values, 1) for name, values in over_replicas.items()},
        values={name: v.values for name, v in over_replicas.items()},
    )


def _variable(name: str, values: xr.DataArray, leading: int) -> Variable:
    dims = tuple("step" if dim == "record" else str(dim) for dim in values.dims[leading:])
    dtype = "U10" if name == "status" else values.dtype.str
    if name in OVER_LEVELS and "level" not in dims:
        dims = *dims, "level"
    return Variable(dims, values.attrs, dtype)


def grid_of(dataset: xr.Dataset) -> Grid:
    """A whole run's or sweep's Dataset, without any state. A narrow cell keeps its padding."""
    dims, replicas = list(map(str, dataset.status.dims[:-1])), dataset.sizes["replica"]
    if not dims:
        run = checkpoint_of(without_padding(dataset).copy(deep=True))
        of_file = {k: v for k, v in dataset.attrs.items() if k not in run.notes or k == "merged"}
        return Grid([run], replicas, {}, of_file)
    dataset = _with_unpadded_types(dataset)
    count, counts = dataset.status.size // replicas, is_present(dataset).values.sum(-1).ravel()
    over_cells = {k: v for k, v in dataset.variables.items() if list(v.dims) == dims != [k]}
    columns = {str(name): v.values.ravel().tolist() for name, v in over_cells.items()}
    columns |= {dim: dataset[dim].broadcast_like(dataset.error).values.ravel() for dim in dims}
    arrays = {str(k): v for k, v in dataset.data_vars.items() if "replica" in v.dims}
    variables = {name: _variable(name, values, len(dims) + 1) for name, values in arrays.items()}
    listed = dataset.level.values if "level" in dataset.dims and "level" not in dims else None
    everywhere = xr.DataArray(np.ones((count, dataset.sizes.get("level", 1)), bool))
    watched = dataset.get("level_watched", everywhere)
    shared = {name: dataset.attrs[name] for name in SUMMED_UP if name in dataset.attrs}
    cells, shapes = [], []
    for k, levels in enumerate(watched.values.reshape(count, -1)):
        row = {name: column[k] for name, column in columns.items()}
        level = row.get("level") if listed is None else listed[levels].tolist()
        settings = {name: v for name, v in row.items() if name not in (*TEXTS, "level")}
        notes = shared | {name: str(row[name]) for name in TEXTS if name in row}
        cells.append(Checkpoint(settings, notes, level, {}, variables))
        records = int((dataset.step.values.reshape(count, -1)[k] >= 0).sum())
        sizes = {**dataset.sizes, "replica": counts[k], "record": records}
        inner = {name: v.dims[len(dims) :] for name, v in arrays.items() if counts[k]}
        shapes.append({name: [sizes[dim] for dim in over] for name, over in inner.items()})
    attributes = {name: value for name, value in dataset.attrs.items() if name not in SUMMED_UP}
    grid = Grid(cells, replicas, {dim: dataset[dim].values for dim in dims}, attributes)
    fill_from(dataset, grid, shapes)
    return grid
