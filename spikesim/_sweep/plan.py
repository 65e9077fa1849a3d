"""Everything that is settled before computing: the experiments, the seeds, and what is missing."""

import functools
import itertools
import math
from collections.abc import Callable
from pathlib import Path

import attrs
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .._run import parents, resuming, stages
from .._run.request import Request, fresh_seed
from .._run.simulator import Simulator
from .._run.stages import Stage
from .._spec.arrays import Arrays, Reals
from .._spec.errors import SettingError
from .._spec.migration import RELEASES
from .._storage import Checkpoint, Grid, Saved, Variable, to_dataset
from .._storage.checkpoint import blank, versions
from .._storage.names import attributes
from . import axes as ax
from . import checks
from .axes import Address, Axes, Shard, cell_seed

_VALUES_IN_A_TASK = 10**6  # so that a task is quick to send and to take in


@attrs.define(eq=False)
class Job:
    """One cell that was asked for: its stages, and what has been computed of it."""

    name: str  # such as "d=100, eta=0.3"
    index: int  # in the grid that is saved
    stages: list[Stage]
    cell: Checkpoint
    share: range  # the replicas to compute
    setup_seconds: float = 0.0

    @property
    def failed(self) -> bool:
        return bool(self.cell.notes.get("error"))

    def clear_failure(self) -> None:
        self.cell.notes = self.cell.notes | {"error": ""}
        if (status := self.cell.values.get("status")) is not None:
            status[status == "failed"] = "unfinished"

    def live(self, numbers: range) -> NDArray[np.intp]:
        """Those of these replicas that have work left."""
        return numbers.start + np.flatnonzero(~self.cell.ended(numbers))

    def blocks(self) -> list[range]:
        """The work left, in ranges whose replicas have either all begun or all not."""
        size = 50.0
        for stage, saved in zip(self.stages, self.cell.stages, strict=True):
            size += stage.experiment.layout.kept_columns * len(saved.schedule["step"])
            size += stage.engine.state_size(stage.experiment)
        most = max(int(_VALUES_IN_A_TASK / size), 1)
        changes = np.flatnonzero(np.diff(self.cell.begun(self.share))) + 1 + self.share.start
        edges = [self.share.start, *changes.tolist(), self.share.stop]
        ranges = [
            range(first, min(first + most, stop))
            for start, stop in itertools.pairwise(edges)
            for first in range(start, stop, most)
        ]
        return [numbers for numbers in ranges if len(self.live(numbers))]

    def steps(self, numbers: range) -> Reals:
        """For these replicas, over all stages: the steps taken, and the steps left."""
        totals, needed = np.zeros(2), np.ones(len(numbers), bool)
        for stage in reversed(self.cell.stages):
            taken = stage.values.get("steps_done", np.zeros(numbers.stop))[numbers.start :]
            taken = taken[: len(numbers)]
            left = stage.settings["steps"] - taken[needed & ~stage.ended(numbers)]
            totals += taken.sum(dtype=float), left.sum(dtype=float)
            needed = needed & ~stage.begun(numbers)
        return totals

    def checkpoint(self, numbers: range) -> Checkpoint:
        """What a worker needs to go on with these replicas."""
        rows = self.cell.rows(numbers)
        rows.notes = {name: text for name, text in rows.notes.items() if name != "error"}
        last = self.stages[-1]
        needs_start = last.engine.replays(last.experiment) or not self.cell.begun(numbers).all()
        return rows if needs_start else attrs.evolve(rows, earlier=None)


def mark_failed(cell: Checkpoint, error: str, replicas: int, rows: int) -> None:
    """Replicas that had ended keep their results, and the others their state for a retry."""
    status = cell.values.get("status", blank("status", (replicas,), str))[:replicas]
    failed = Checkpoint(
        notes={"error": cell.notes.get("error") or error},
        variables={"status": Variable((), attributes("status"), "U10")},
        values={"status": np.where(cell.ended(range(replicas)), status, "failed")},
    )
    cell.put(0, rows, failed)


class Plan:
    """`grid` is what is saved: the cells asked for, and whatever else the file held."""

    def __init__(
        self,
        build: Callable[..., Simulator],
        axes: Axes,
        request: Request,
        common_seed: bool,
        shard: Shard | None,
        old: Grid | None,
    ) -> None:
        self.replicas, self._path = request.replicas, request.out
        old_axes = ax.stored_axes(old.axes) if old else {name: {} for name in axes}
        held = dict(zip(ax.addresses(old_axes), old.cells, strict=True)) if old else {}
        seed = int(old.attributes["seed"]) if old else request.seed
        if shard and seed is None:
            raise SettingError("shards must share their seed: give every job the same seed=")
        seed = fresh_seed() if seed is None else seed
        self._axes = axes = ax.with_stored_digits(axes, old_axes)
        all_axes, rows = ax.union(axes, old_axes), max(self.replicas, old.replicas if old else 0)
        count = math.prod(map(len, all_axes.values()))
        check_size = functools.partial(checks.check_early, cells=count, replicas=rows)
        simulators, errors = checks.build_all(build, axes, check_size)
        index = {address: k for k, address in enumerate(ax.addresses(all_axes))}
        self._asked = [index[address] for address in ax.addresses(axes)]
        turns = {k: turn for turn, k in enumerate(self._asked)}

        cells = [held.get(address, Checkpoint()).resized(rows) for address in index]
        built = {
            address: _stages_as_stored(simulator, cells[index[address]])
            for address, simulator in simulators.items()
        }
        checks.check(list(built.values()), cells, rows, axes)
        self.jobs: list[Job] = []
        for address, cell_stages in built.items():
            name, k = ax.spelt(axes, address), index[address]
            job_seed = cells[k].notes.get("seed", seed if common_seed else cell_seed(seed, address))
            new = stages.first_checkpoint(cell_stages, int(job_seed), rows * len(cells))
            cells[k] = self._continued(cell_stages, cells[k], new, name)
            share = (shard or Shard(0, 1)).share(turns[k], len(turns), self.replicas)
            self.jobs.append(Job(name, k, cell_stages, cells[k], share))
            self.jobs[-1].clear_failure()
        self._parents: dict[object, Checkpoint] = {}
        self._check_parents(cells)
        _check_settings(axes, dict(zip(built, self.jobs, strict=True)))
        self.unbuilt = {ax.spelt(axes, address): error for address, error in errors.items()}
        for address, error in errors.items():
            if not (cell := cells[index[address]]).ended(range(self.replicas)).all():
                if version := RELEASES.get(cell.first_format):
                    raise SettingError(
                        f"cannot resume the cell {ax.spelt(axes, address)}: spikesim {version} "
                        f"began it, and build now fails ({error}). Finish it with spikesim "
                        f"{version}, or leave it out of the grid."
                    )
                cell.notes = cell.notes | {"error": ""}
                mark_failed(cell, error, self.replicas, rows)

        settings = self.jobs[0].cell.settings
        self._whole_numbers = {name for name, value in settings.items() if isinstance(value, int)}
        attributes = {k: v for k, v in (old.attributes if old else {}).items() if k != "shard"}
        attributes |= versions() | ({"shard": str(shard)} if shard else {})
        attributes |= {"seed": str(seed), "common_seed": str(common_seed).lower()}
        self.grid = Grid(cells, rows, self._coordinates(all_axes), attributes)

    def _continued(
        self, built: list[Stage], stored: Checkpoint, new: Checkpoint, name: str
    ) -> Checkpoint:
        """The stored cell if it has results, which must then be of the same experiment."""
        if not stored.has_begun:
            return new
        where = f"the cell {name} of {self._path}"
        if stored.holds_work:
            resuming.check_not_retired(stored, where)
        if not (changed := resuming.changes(stored, new)):
            return resuming.continued(built, stored, new, where)
        if not stored.holds_work:
            return new  # nothing is lost, and the change may be the cure for its failure
        raise _refusal(self._path, f"in the cell {name}, {'; '.join(changed)}")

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

    def _check_parents(self, cells: list[Checkpoint]) -> None:
        """A path must still hold the run that any stored cell started from, asked for or not."""
        for job in self.jobs:
            parents.check_spares_parent(job.stages, self._path)
        jobs = {parents.parent_path(job.stages): job for job in self.jobs}
        for cell in cells:
            if (path := parents.recorded(cell).get("path")) and path in jobs:
                parents.check_unchanged(cell, functools.partial(self._read_parent, jobs[path]))

    def _coordinates(self, axes: Axes) -> Arrays:
        coordinates = {name: ax.coordinate(axis) for name, axis in axes.items()}
        for name in self._whole_numbers & set(coordinates):  # d=1e3 is 1000, as in a run
            if coordinates[name].dtype == float and all(key.isdecimal() for key in axes[name]):
                coordinates[name] = np.array([int(key) for key in axes[name]])
        return coordinates

    def result(self) -> xr.Dataset:
        """Only the cells and replicas that were asked for."""
        cells = [self.grid.cells[k].resized(self.replicas) for k in self._asked]
        axes = self._coordinates(self._axes)
        return to_dataset(attrs.evolve(self.grid, cells=cells, replicas=self.replicas, axes=axes))


def _stages_as_stored(simulator: Simulator, stored: Checkpoint) -> list[Stage]:
    if not stored.has_begun:
        return stages.stages_of(simulator)
    listed = stages.stages_of(resuming.spelt_as_stored(simulator, stored))
    return resuming.on_stored_engines(listed, stored)


def resumable(
    saved: Saved, axes: Axes, request: Request, common_seed: bool, shard: Shard | None
) -> Grid:
    path, attributes = request.out, saved.dataset.attrs
    if "record" not in saved.dataset.dims and not saved.tuner:
        raise SettingError(f"{path} holds a single run, not a sweep. Save to another path.")
    resuming.check_has_state(path, saved, "save to another path")
    if shard and attributes.get("shard") != str(shard):
        held = f"the shard {attributes['shard']}" if "shard" in attributes else "a whole sweep"
        raise SettingError(f"{path} holds {held}, not the shard {shard}. Give each its own file.")
    old, changes = saved.grid, []
    if set(old.axes) != set(axes):
        changes.append(f"the grid's names were {list(old.axes)} and are now {list(axes)}")
    if request.seed not in (None, int(attributes["seed"])):
        changes.append(f"seed was {attributes['seed']} and is now {request.seed}")
    if attributes["common_seed"] != str(common_seed).lower():
        changes.append(f"common_seed was {not common_seed} and is now {common_seed}")
    if changes:
        raise _refusal(path, "; ".join(changes))
    return old


def _refusal(path: Path | None, reason: str) -> SettingError:
    return SettingError(
        f"cannot resume {path}, which holds a different experiment: {reason}. Only the grid's "
        "values, replicas and growing steps may change. Restore the rest, or save to another path."
    )


def _check_settings(axes: Axes, jobs: dict[Address, Job]) -> None:
    """A grid name that is also a setting takes that coordinate's place, so they must agree."""
    if "level" in axes and any(isinstance(job.cell.level, list) for job in jobs.values()):
        raise SettingError(
            "the grid name 'level' is taken by FirstPassage's list of levels. Rename it."
        )
    for address, job in jobs.items():
        for name, value in ax.arguments(axes, address).items():
            setting = job.cell.level if name == "level" else job.cell.settings.get(name)
            if _disagree(value, setting) and job.cell.first_format > 2:  # older formats allowed it
                raise SettingError(
                    f"the grid name {name!r} is also a setting, but build gives the cell "
                    f"{job.name} {name}={setting:g}, which the result could not show. Rename it, "
                    "or list the values that are to be run."
                )


def _disagree(value: object, setting: object) -> bool:
    if not (isinstance(value, int | float) and isinstance(setting, int | float)):
        return False
    return not math.isnan(setting) and not math.isclose(value, setting)
