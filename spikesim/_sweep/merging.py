"""`merge`: the results of many jobs as one."""

import contextlib
import itertools
import json
import math
import os
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import attrs
import numpy as np
import xarray as xr

from .._run import parents, resuming
from .._run.simulator import Simulator
from .._spec.checks import one_of
from .._spec.errors import SettingError, warn
from .._spec.limits import MAX_RESULT_BYTES, check_memory
from .._storage import Checkpoint, Grid, Variable, Writer, read, to_dataset
from .._storage.checkpoint import versions
from .._storage.datasets import grid_of
from .._storage.disk import PathLike, resolve
from .._storage.migration import migrated, why_retired
from .._storage.names import attributes
from . import axes as ax
from .axes import Address, Axes

# Coordinates that follow from others, and that an earlier format lacks.
_DERIVED = "basis", "field_variance", "passage_direction", "passage_sign", "target_sign", "labelled"

Value = TypeVar("Value")
Place = frozenset[tuple[str, Any]]  # a sweep's cell by its address, or a run by its settings


def merge(
    results: Iterable[PathLike | xr.Dataset],
    out: PathLike | None = None,
    *,
    if_exists: Literal["error", "overwrite"] = "error",
) -> xr.Dataset:
    """Join the shards of a sweep, or runs or sweeps that were made apart.

    - Shards give the unsharded sweep, bit for bit.
    - Results of one experiment with different seeds pool their replicas. `replica_seed` says where
      each came from.
    - Runs that differ in their settings become the cells of a sweep.

    Replicas must be independent. So it refuses one that is there twice, by its seed. It also
    refuses two that `FromRun` started from the same replica.

    Args:
        results: Paths, or Datasets: all of runs, or all of sweeps with the same grid names. Only
            files carry earlier stages, and the state from which a sweep can be resumed.
        out: A file to save the result in.
        if_exists: What to do if it exists: "error" or "overwrite".

    Returns:
        A run's Dataset if all are runs of one experiment, and otherwise a sweep's. Where a cell
        has fewer replicas than another, the rest are NaN with an empty `status`.

    Example:
        >>> sim = Simulator(Model("tanh", d=100), Uniform(), SphericalSGD(1e-3), steps=100)
        >>> merge([sim.run(replicas=2, seed=0), sim.run(replicas=3, seed=1)]).sizes["replica"]
        5
    """
    if isinstance(results, str | os.PathLike | xr.Dataset) or not isinstance(results, Iterable):
        raise SettingError("results must be a list, such as sorted(Path().glob('shard-*.nc'))")
    one_of("if_exists", if_exists, "error", "overwrite")
    target = None if out is None else Writer(resolve(out), if_exists, resumable=False)
    with target or contextlib.nullcontext() as writer:
        collection = _Collection()
        for number, result in enumerate(results):
            collection.add(*_opened(result, number))
        dataset = to_dataset(grid := collection.grid())
        if writer and collection.has_state:
            writer.write(grid)
        elif writer:
            writer.write_snapshot([dataset], {})
    if missing := collection.missing_shards():
        listed = ", ".join(map(str, missing[:10])) + (", ..." if len(missing) > 10 else "")
        warn(f"shard(s) {listed} are missing, so their replicas are unfinished. Merge them too.")
    elif waiting := int(dataset.status.isin(["unfinished", "failed"]).sum()):
        warn(f"{waiting:,} replicas are unfinished or failed. Resume their jobs, and merge again.")
    return dataset


def _opened(result: PathLike | xr.Dataset, number: int) -> tuple[str, Grid, bool]:
    """Its name for messages, what it holds, and whether that includes the engines' state."""
    if isinstance(result, xr.Dataset):
        name, dataset = f"results[{number}]", result
    elif (saved := read(resolve(result), only_grid=True)).has_state:
        return os.fspath(result), saved.grid, True
    else:
        name, dataset = os.fspath(result), saved.dataset
    dims = dataset["status"].dims if "status" in dataset else ()
    is_run = dims == ("replica",) and "step" in dataset.dims and "experiment" in dataset.attrs
    is_sweep = len(dims) > 1 and dims[-1] == "replica" and "record" in dataset.dims
    if not (is_run or is_sweep) or not {"seed", "format_version"} <= set(dataset.attrs):
        raise SettingError(f"{name} is not one whole run or sweep: give merge the originals")
    return name, migrated(grid_of(dataset), dataset.attrs["format_version"]), False


class _Collection:
    """The cells so far. Results are taken in one at a time, since a shard is mostly padding."""

    def __init__(self) -> None:
        self.has_state = True
        self._axes: Axes | None = None  # of sweeps
        self._cells: dict[Place, dict[str, Checkpoint]] = {}  # by place, and then by seed
        self._names: dict[tuple[Place, str], str] = {}  # of the result that each came from
        self._seeds: dict[tuple[Place, str], str] = {}  # for each single seed, its key in `_cells`
        self._children: dict[Place, list[Place]] = {}  # of FromRun, by their other settings
        self._attributes: list[dict[str, Any]] = []
        self._parents: dict[tuple[str, str], dict[str, Any]] = {}  # by a sweep's seed and the path
        self._replicas = 0

    def add(self, name: str, grid: Grid, has_state: bool) -> None:
        axes = ax.stored_axes(grid.axes)
        if self._axes is not None and set(axes) != set(self._axes):
            kinds = (f"a sweep over {list(a)}" if a else "a run" for a in (axes, self._axes))
            raise SettingError("{} is {}, after {}: merge each kind apart".format(name, *kinds))
        self._axes = axes if self._axes is None else ax.union(self._axes, axes)
        self._attributes.append(grid.attributes)
        self._replicas = max(self._replicas, grid.replicas)
        self.has_state &= has_state
        shards = [notes.get("shard") for notes in self._attributes]
        # Shards that were resumed on a larger grid may have computed the same thing twice.
        may_overlap = None not in shards and shards.count(shards[-1]) == 1
        places = ax.addresses(axes) if axes else [self._place_of(grid.cells[0])]
        for place, cell in zip(places, grid.cells, strict=True):
            where = f"{name}, in the cell {ax.spelt(axes, place)}," if axes else name
            if cell.notes.get("seed") or cell.values:
                self._add_cell(where, place, cell, may_overlap)
            if axes and "path" in (parent := parents.recorded(cell)):
                first = self._parents.setdefault((grid.attributes["seed"], parent["path"]), parent)
                if not parents.are_same(first, parent):
                    raise SettingError(
                        f"{where} started from another {parent['path']} than other cells of its "
                        "sweep did. Run all its shards from the same parent."
                    )

    def _place_of(self, run: Checkpoint) -> Place:
        """A run's settings. Runs whose parents are of one experiment share a place."""
        settings = _settings(run)
        place = frozenset(settings.items())
        if not parents.recorded(run):
            return place
        other_settings = frozenset((settings | {"initializer": ""}).items())
        siblings = self._children.setdefault(other_settings, [])
        for other_place in siblings:
            others = self._cells[other_place].values()
            like_parents = all(parents.have_like_parents(other, run) for other in others)
            if like_parents and not _difference(next(iter(others)), run):
                return other_place
        siblings.append(place)
        return place

    def _add_cell(self, name: str, place: Place, cell: Checkpoint, may_overlap: bool) -> None:
        held, seed = self._cells.setdefault(place, {}), cell.notes.get("seed", "")
        # Those that are held agree with each other, so one of them can stand for all.
        first = next((key for key, other in held.items() if other.notes.get("experiment")), None)
        if first is not None and (reason := _difference(held[first], cell)):
            raise SettingError(
                f"{name} cannot be joined with {self._names[place, first].rstrip(',')}: {reason}. "
                "Run them alike, or merge them apart."
            )
        for word in seed.split():  # a merged result has several seeds
            other = self._seeds.setdefault((place, word), seed)
            if other in held and not (
                other == seed and (may_overlap or not _overlap(held[other], cell))
            ):
                raise SettingError(
                    f"{name} has the seed {word}, as {self._names[place, other]} has, so their "
                    "replicas are the same. Leave one out, and give each job its own seed or shard."
                )
        for other in held if parents.continues_a_run(cell) else ():
            if seed != other and (shared := parents.common_past(held[other], cell)):
                raise SettingError(
                    f"{name} cannot be pooled with {self._names[place, other].rstrip(',')}: "
                    f"{shared}. Start each from a run with its own seed, or give one parent more "
                    "replicas."
                )
        self._names.setdefault((place, seed), name)
        if seed not in held:
            held[seed] = cell
        elif any(stage.values for stage in cell.stages):  # most of a shard's cells have none
            held[seed] = _furthest(held[seed], cell)

    def missing_shards(self) -> list[int]:
        shards = [notes.get("shard", "0/1").split("/") for notes in self._attributes]
        counts = {int(count) for _, count in shards}
        present = {int(number) for number, _ in shards}
        return sorted(set(range(min(counts))) - present) if len(counts) == 1 else []

    def grid(self) -> Grid:
        if self._axes is None:
            raise SettingError("there is nothing to merge: check the pattern of the file names")
        every = [cell for held in self._cells.values() for cell in held.values()]
        _check_alignments(every)
        resuming.check_headlines(every)
        formats = {cell.first_format for cell in every if cell.values}
        for cell in every:
            if not self.has_state:
                cell.state, cell.earlier = {}, None
            if len(formats) > 1 and 1 in formats:  # format 1 did not count unlabelled samples
                cell.values, cell.variables = _labelled(cell.values), _labelled(cell.variables)
                cell.schedule = _labelled(cell.schedule)
        _check_dimensions(every)
        roots = self._attributes if self._axes else [cell.notes for cell in every]
        seeds = " ".join(dict.fromkeys(s for root in roots for s in root["seed"].split()))
        by_cell = [" ".join(held).split() for held in self._cells.values()]
        digits = max(map(len, itertools.chain(*by_cell))) if max(map(len, by_cell)) > 1 else 0
        cells = {place: _pooled(held, digits) for place, held in self._cells.items()}
        notes = {k: v for k, v in self._attributes[0].items() if k != "shard"} | versions()
        axes = self._axes
        if not axes and len(cells) > 1:
            axes, cells = _as_grid(cells)
            notes = versions() | {"common_seed": str(seeds.isdecimal()).lower(), "merged": "true"}
        notes |= {"seed": seeds} | ({} if seeds.isdecimal() else {"merged": "true"})
        replicas = max(map(_count, cells.values())) if "merged" in notes else self._replicas
        sizes = (sum(values[:1].size for values in c.values.values()) for c in cells.values())
        size = math.prod(map(len, axes.values())) * replicas * max(sizes)
        check_memory("the merged result", size, MAX_RESULT_BYTES, "Merge fewer at a time.")
        places = ax.addresses(axes) if axes else cells
        listed = [cells.get(place, Checkpoint()) for place in places]
        coordinates = {name: ax.coordinate(axis) for name, axis in axes.items()}
        return Grid(listed, max(replicas, 1), coordinates, notes)


def _count(cell: Checkpoint) -> int:
    return len(cell.values.get("status", ()))


def _settings(run: Checkpoint) -> dict[str, Any]:
    """What may tell runs apart. Of settings that vary together, the first names the dimension."""
    optimizer = json.loads(run.notes["experiment"])["settings"]["optimizer"]["settings"]
    derived = ["step_size" if optimizer.get("delta") is not None else "delta", "steps"]
    if "#" in run.settings.get("loss", ""):  # a traced function's digest changes with its shapes
        derived += ["model", "loss"]
    settings = {k: v for k, v in run.settings.items() if k not in _DERIVED}
    settings["engine"] = run.notes["engine"]
    if "spectrum" in settings:  # format 3 spelt out its default, and `blocks` says as much
        settings["spectrum"] = settings["spectrum"].removesuffix(",blocks_per_decade=12")
    settings |= {"level": run.level} if isinstance(run.level, float) else {}
    ordered = sorted(settings, key=lambda name: name in derived)
    return {name: "nan" if settings[name] != settings[name] else settings[name] for name in ordered}


def _difference(first: Checkpoint, second: Checkpoint) -> str:
    if not (first.notes.get("experiment") and second.notes.get("experiment")):
        return ""  # `build` failed
    if (engine := first.notes["engine"]) != second.notes["engine"]:
        return f"engine was {engine} and is now {second.notes['engine']}"
    if len(meanings := {why_retired(cell) for cell in (first, second)}) > 1:
        return f"an earlier version began one of them, and {max(meanings)}"
    pairs = zip(first.stages[::-1], second.stages[::-1], strict=False)
    same = all(np.array_equal(a.schedule["step"], b.schedule["step"]) for a, b in pairs)
    texts = [cell.notes["experiment"] for cell in (first, second)]
    if parents.have_like_parents(first, second):
        texts = list(map(parents.without_parent, texts))
    changed = parents.changed_settings(*texts) if texts[0] != texts[1] else ""
    if changed and (_resolve_alike(first, second) or _resolve_alike(second, first)):
        changed = ""
    return changed or ("" if same else "they recorded different steps")


def _resolve_alike(first: Checkpoint, second: Checkpoint) -> bool:
    """Whether their settings differ only in spelling. That takes parts that can be rebuilt."""
    try:
        simulator = resuming.spelt_as_stored(Simulator.from_json(second.notes["experiment"]), first)
    except SettingError:
        return False
    return not parents.changed_settings(first.notes["experiment"], simulator.to_json())


def _progress(cell: Checkpoint, replicas: int) -> list[tuple[bool, float, bool, bool]]:
    """For each replica, a key that is larger for the copy of it that has got further."""
    cell, nothing = cell.resized(replicas), np.zeros(replicas)
    steps = np.sum([stage.values.get("steps_done", nothing) for stage in cell.stages], 0)
    failed = cell.values.get("status", nothing.astype(str)) == "failed"
    everyone = range(replicas)
    return list(zip(cell.ended(everyone), steps, cell.begun(everyone), failed, strict=True))


def _overlap(first: Checkpoint, second: Checkpoint) -> bool:
    count = min(_count(first), _count(second))
    pairs = zip(_progress(first, count), _progress(second, count), strict=True)
    return any(any(one[:3]) and any(other[:3]) for one, other in pairs)


def _furthest(held: Checkpoint, new: Checkpoint) -> Checkpoint:
    """Two copies of one cell, each with some of its replicas."""
    count = max(_count(held), *map(_count, new.stages))
    pairs = zip(_progress(held, count), _progress(new, count), strict=True)
    further = np.array([False, *(theirs > ours for ours, theirs in pairs), False])
    error, new = held.notes.get("error") or new.notes.get("error", ""), new.resized(count)
    for first, stop in np.flatnonzero(np.diff(further)).reshape(-1, 2).tolist():
        held.put(first, count, new.rows(range(first, stop)))
    held.notes = held.notes | {"error": error if "failed" in held.values.get("status", ()) else ""}
    return held


def _pooled(by_seed: dict[str, Checkpoint], digits: int) -> Checkpoint:
    """Join the replicas of several seeds. `digits` is the longest seed's length, or 0 for one."""
    cells = [cell for cell in by_seed.values() if cell.values]
    if not (cells and digits):
        return (cells or [*by_seed.values()])[0]
    counts = [0, *itertools.accumulate(map(_count, cells))]
    pooled = cells[0].resized(counts[-1])
    pooled.values.pop("replica_seed", None)
    for first, cell in zip(counts, cells, strict=False):
        seeds = cell.values.get("replica_seed", [cell.notes.get("seed", "")] * _count(cell))
        values = cell.values | {"replica_seed": np.array(seeds, f"U{digits}")}
        pooled.put(first, counts[-1], attrs.evolve(cell, values=values))
    for stage, *same in zip(pooled.stages, *(cell.stages for cell in cells), strict=False):
        stage.notes["seed"] = " ".join(part.notes.get("seed", "") for part in same)
    if parent := parents.pooled_note(cells):
        pooled.stages[0].notes["parent"] = parent
    for error in filter(None, (cell.notes.get("error") for cell in cells)):
        pooled.notes["error"] = error
    pooled.variables["replica_seed"] = Variable((), attributes("replica_seed"), f"U{digits}")
    return pooled


def _check_dimensions(cells: list[Checkpoint]) -> None:
    dims: dict[str, tuple[str, ...]] = {}
    for name, variable in (item for cell in cells for item in cell.variables.items()):
        if dims.setdefault(name, variable.dims) != variable.dims:
            raise SettingError(
                f"{name} is over {dims[name]} in one result, and over {variable.dims} in another: "
                "merge them apart"
            )


def _check_alignments(cells: list[Checkpoint]) -> None:
    unsigned = any(map(resuming.has_unsigned_alignment, cells))
    if unsigned and any("direction_alignment" in cell.values for cell in cells):
        raise SettingError(
            "alignment ignored a neuron's sign in spikesim 0.2.0, and counts it now. Resume the "
            "older results, which converts them, or merge them apart."
        )


def _labelled(held: dict[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in held.items() if not name.endswith("unlabelled_samples")}


def _as_grid(runs: dict[Place, Checkpoint]) -> tuple[Axes, dict[Address, Checkpoint]]:
    """A dimension for each setting that tells further runs apart, the coarsest first."""
    rows = [_settings(run) for run in runs.values()]
    columns = {name: [row.get(name, "") for row in rows] for named in rows for name in named}
    axes: Axes = {}
    keys: list[tuple[str, ...]] = [()] * len(rows)
    for name in sorted(columns, key=lambda name: len(set(columns[name]))):
        finer = [(*key, ax.key_of(value)) for key, value in zip(keys, columns[name], strict=True)]
        if len(set(finer)) > len(set(keys)):
            ordered = sorted(set(columns[name]), key=lambda value: (isinstance(value, str), value))
            keys, axes[name] = finer, {ax.key_of(value): value for value in ordered}
    if len(set(keys)) < len(keys):
        raise SettingError("some runs' settings differ only by rounding: give them the same digits")
    places = (frozenset(zip(axes, key, strict=True)) for key in keys)
    in_order = {name: axes[name] for name in columns if name in axes}
    return in_order, dict(zip(places, runs.values(), strict=True))
