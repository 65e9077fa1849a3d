"""Everything that is settled before computing: the experiments, the seeds, and what is missing."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import xarray as xr

from .._run import parents, stages
from .._run.request import Request, fresh_seed
from .._run.session import check_can_go_on
from .._run.simulator import Simulator
from .._spec.errors import SettingError, warn
from .._storage import Checkpoint, Grid, Saved, to_dataset
from .._storage.checkpoint import versions
from .._training.held_out import with_stored_tables
from . import axes as ax
from . import checks
from .axes import Address, Axes, cell_seed
from .building import build_all
from .job import Job, mark_failed
from .shards import Shard


class Plan:
    """`grid` is what is saved: the cells asked for, and whatever else the file held."""

    def __init__(
        self,
        build: Callable[..., Simulator],
        axes: Axes,
        request: Request,
        common_seed: bool,
        shard: Shard | None,
        saved: Saved | None,
    ) -> None:
        self.replicas, self._path = request.replicas, request.out
        old = _resumable(saved, axes, request, common_seed, shard) if saved else None
        old_axes = ax.stored_axes(old.axes) if old else {name: {} for name in axes}
        held = dict(zip(ax.addresses(old_axes), old.cells if old else [], strict=True))
        seed = int(old.attributes["seed"]) if old else request.seed
        if shard and seed is None:
            raise SettingError("shards must share their seed: give every job the same seed=")
        seed = fresh_seed() if seed is None else seed
        self._axes = axes = ax.with_stored_digits(axes, old_axes)
        all_axes, rows = ax.union(axes, old_axes), max(self.replicas, old.replicas if old else 0)
        count = math.prod(map(len, all_axes.values()))
        simulators, errors = build_all(
            build, axes, lambda one: checks.check_early(one, count, rows)
        )
        index = {address: k for k, address in enumerate(ax.addresses(all_axes))}
        self._asked = [index[address] for address in ax.addresses(axes)]
        turns = {k: turn for turn, k in enumerate(self._asked)}

        cells = [held.get(address, Checkpoint()).resized(rows) for address in index]
        built = {
            address: stages.stages_of(_on_stored_engine(simulator, cells[index[address]]))
            for address, simulator in simulators.items()
        }
        omitted = checks.check(list(built.values()), cells, rows, axes)
        self.jobs: list[Job] = []
        for address, own in built.items():
            name, k = ax.spelt(axes, address), index[address]
            own_seed = seed if common_seed else cell_seed(seed, address)
            new = stages.first_checkpoint(own, own_seed, rows * len(cells), omitted(own[-1]))
            cells[k] = self._continued(own[-1], cells[k], new, name)
            share = (shard or Shard(0, 1)).share(turns[k], len(turns), self.replicas)
            self.jobs.append(Job(name, k, own, cells[k], share))
            self.jobs[-1].clear_failure()
        self._parents: dict[Any, Checkpoint] = {}
        self._check_parents()
        _check_settings(axes, dict(zip(built, self.jobs, strict=True)))
        self.unbuilt = {ax.spelt(axes, address): error for address, error in errors.items()}
        for address, error in errors.items():
            if not (cell := cells[index[address]]).ended(range(self.replicas)).all():
                cell.notes = cell.notes | {"error": ""}
                mark_failed(cell, error, self.replicas, rows)

        settings = self.jobs[0].cell.settings
        self._whole_numbers = {name for name, value in settings.items() if isinstance(value, int)}
        attributes = {k: v for k, v in (old.attributes if old else {}).items() if k != "shard"}
        attributes |= versions() | ({"shard": str(shard)} if shard else {})
        attributes |= {"seed": str(seed), "common_seed": str(common_seed).lower()}
        self.grid = Grid(cells, rows, self._coordinates(all_axes), attributes)

    def _continued(
        self, stage: stages.Stage, stored: Checkpoint, new: Checkpoint, name: str
    ) -> Checkpoint:
        """The stored cell if it has results, which must then be of the same experiment."""
        if not stored.has_begun:
            return new
        if not (found := stages.changes(stored, new)):
            return stages.continued(stage, stored, new)
        if not stored.holds_work:
            return new  # the change is the cure for its failure
        raise _refusal(self._path, f"in the cell {name}, {'; '.join(found)}")

    def parent_of(self, job: Job) -> Checkpoint:
        """The run that the cell starts from. Each is read once, and serves the whole sweep."""
        parent = self._read_parent(job)
        parents.check_parent(job.stages, parent, job.cell, self.replicas)
        return parent

    def _read_parent(self, job: Job) -> Checkpoint:
        key = parents.parent_path(job.stages) or job
        if key not in self._parents:
            self._parents[key] = parents.read_parent(job.stages)
        return self._parents[key]

    def _check_parents(self) -> None:
        """New cells must not start from another run than stored ones did, under the same path."""
        for job in self.jobs:
            parents.check_spares_parent(job.stages, self._path)
            path = parents.parent_path(job.stages)
            if path and job.cell.stages[0].notes.get("parent") and Path(path).exists():
                parents.check_parent(job.stages, self._read_parent(job), job.cell, 0)

    def _coordinates(self, axes: Axes) -> dict[str, Any]:
        found = {name: ax.coordinate(axis) for name, axis in axes.items()}
        for name in self._whole_numbers & set(found):  # d=1e3 is 1000, as in a run
            if found[name].dtype == float and all(key.isdecimal() for key in axes[name]):
                found[name] = np.array([int(key) for key in axes[name]])
        return found

    def result(self) -> xr.Dataset:
        """Only the cells and replicas that were asked for."""
        cells = [self.grid.cells[k].resized(self.replicas) for k in self._asked]
        axes = self._coordinates(self._axes)
        return to_dataset(attrs.evolve(self.grid, cells=cells, replicas=self.replicas, axes=axes))


def _on_stored_engine(simulator: Simulator, stored: Checkpoint) -> Simulator:
    if text := stored.notes.get("experiment"):
        simulator = with_stored_tables(simulator, json.loads(text))
    return stages.on_stored_engine(simulator, stored) if stored.has_begun else simulator


def _resumable(
    saved: Saved, axes: Axes, request: Request, common_seed: bool, shard: Shard | None
) -> Grid:
    path, attributes = request.out, saved.dataset.attrs
    if "record" not in saved.dataset.dims:
        raise SettingError(f"{path} holds a single run, not a sweep. Save to another path.")
    check_can_go_on(path, saved, "save to another path")
    if shard and attributes.get("shard") != str(shard):
        held = f"the shard {attributes['shard']}" if "shard" in attributes else "a whole sweep"
        raise SettingError(f"{path} holds {held}, not the shard {shard}. Give each its own file.")
    old, found = saved.grid, []
    if set(old.axes) != set(axes):
        found.append(f"the grid's names were {list(old.axes)} and are now {list(axes)}")
    if request.seed not in (None, int(attributes["seed"])):
        found.append(f"seed was {attributes['seed']} and is now {request.seed}")
    if attributes["common_seed"] != str(common_seed).lower():
        found.append(f"common_seed was {not common_seed} and is now {common_seed}")
    if found:
        raise _refusal(path, "; ".join(found))
    return old


def _refusal(path: Path | None, reason: str) -> SettingError:
    return SettingError(
        f"cannot resume {path}, which holds a different experiment: {reason}. Only the grid's "
        "values, replicas and growing steps may change. Restore the rest, or save to another path."
    )


def _check_settings(axes: Axes, jobs: dict[Address, Job]) -> None:
    """A grid name that is also a setting takes that coordinate's place, so they should agree."""
    if "level" in axes and any(isinstance(job.cell.level, list) for job in jobs.values()):
        raise SettingError(
            "the grid name 'level' is taken by FirstPassage's list of levels. Rename it."
        )
    told = set()
    for address, job in jobs.items():
        for name, value in ax.arguments(axes, address).items():
            setting = job.cell.level if name == "level" else job.cell.settings.get(name)
            if name not in told and _disagree(value, setting):
                told.add(name)
                warn(
                    f"the grid name {name!r} is also a setting, but build gives the cell "
                    f"{job.name} {name}={setting:g}. The result's {name} will be the grid's: "
                    "rename it to keep both."
                )


def _disagree(value: Any, setting: Any) -> bool:
    numbers = isinstance(value, int | float) and isinstance(setting, int | float)
    return numbers and not math.isnan(setting) and not math.isclose(value, setting)
