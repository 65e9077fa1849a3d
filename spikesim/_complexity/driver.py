"""Run the trials of all cells as sweeps, and keep the log from which a search resumes."""

import abc
import contextlib
import functools
import hashlib
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import xarray as xr

from .._run import parents
from .._run.progress import LOG_SECONDS
from .._run.request import Request, fresh_seed
from .._run.simulator import Simulator
from .._run.stages import stages_of
from .._spec.description import describe, differences
from .._spec.errors import SettingError, SpikesimError, SpikesimWarning
from .._spec.migration import upgraded
from .._storage import Saved, Writer
from .._sweep import axes as ax
from .._sweep.checks import check_build
from .._sweep.driver import run_sweep
from .._sweep.reports import Audience
from .cells import Cell, Entry, Goal
from .search import MEASURING, Trial, read_ranges


class Study(abc.ABC):
    """A search in each cell of a grid. A subclass says what is sought, and makes the result."""

    _caller: ClassVar[str]
    _variables: ClassVar[set[str]]  # of the result, which no grid name may be
    _free: ClassVar[tuple[str, ...]]  # the Simulator's settings that may change before a resume
    _stage_name: ClassVar[str] = "stage"  # in the seeds of the stages

    def __init__(
        self,
        build: Callable[..., Simulator],
        grid: Mapping[str, Iterable[object]],
        tune: Mapping[str, tuple[float, float]],
        request: Request,
    ) -> None:
        check_build(build)
        self._axes = axes = {} if isinstance(grid, Mapping) and not grid else ax.read_axes(grid)
        self._ranges, self._request = read_ranges(tune), request
        for name in axes:
            if name in self._ranges:
                raise SettingError(f"{name!r} is in both grid and tune: keep one")
            if name in self._variables or name.startswith("best_"):
                raise SettingError(
                    f"the grid name {name!r} is a variable of the result. Rename it."
                )
        self._cells = [
            Cell(
                self._name_of(address),
                functools.partial(build, **ax.arguments(axes, address)),
                self._ranges,
            )
            for address in ax.addresses(axes)
        ]
        self._examples = {cell.name: cell.example for cell in self._cells if cell.example}
        if not self._examples:
            first = self._cells[0]
            raise SettingError(
                f"build failed for every cell, given {', '.join([*axes, *tune])}: {first.error}"
            ) from first.cause
        for example in self._examples.values():
            parents.check_spares_parent(stages_of(example), request.out)
        self._experiments = {name: describe(example) for name, example in self._examples.items()}
        self._seed = fresh_seed() if request.seed is None else request.seed
        self._replicas = request.replicas  # of which the search takes its shares
        self._log: dict[str, Entry] = {}
        self._audience = Audience(request.out, sees_cells=False)

    def _name_of(self, address: ax.Address) -> str:
        return ax.spelt(dict(sorted(self._axes.items())), address)

    @abc.abstractmethod
    def _goal(self, cell: Cell) -> Goal: ...

    @abc.abstractmethod
    def _save(self, writer: Writer) -> None:
        """Write what is known so far."""

    @abc.abstractmethod
    def _result(self) -> xr.Dataset: ...

    def _finish(self, executor: object, writer: Writer | None) -> xr.Dataset:
        """Whatever follows the trials."""
        return self._result()

    def _question(self) -> dict[str, Any]:
        """The result's attributes that a resumed search must agree with."""
        return {"tune": json.dumps({k: [span.low, span.high] for k, span in self._ranges.items()})}

    def run(self, executor: object) -> xr.Dataset:
        out, if_exists = self._request.out, self._request.if_exists
        with Writer(out, if_exists) if out else contextlib.nullcontext() as writer:
            if writer and (saved := writer.take_previous()):
                self._resume(saved)
            for cell in self._cells:
                if cell.example:
                    cell.begin(self._goal(cell))
            self._catch_up(writer)
            try:
                self._search(executor, writer)
            except (KeyboardInterrupt, SpikesimError) as error:
                error.dataset = self._result()  # type: ignore[union-attr]
                raise
            return self._finish(executor, writer)

    def _resume(self, saved: Saved) -> None:
        path, stored = self._request.out, saved.search_log
        if not stored or saved.tuner != self._caller:
            raise SettingError(
                f"cannot resume {path}: it is no file that {self._caller} wrote. "
                "Save to another path."
            )
        old = saved.dataset.attrs
        asked = self._question() | ({} if self._request.seed is None else {"seed": str(self._seed)})
        changes = [
            f"{k} was {old[k]} and is now {now}" for k, now in asked.items() if old[k] != now
        ]
        names = {cell.name for cell in self._cells}
        for name, then in stored["experiments"].items():
            then = upgraded(then)
            if name not in names:
                changes.append(f"the grid no longer has the cell {name}")
            elif now := self._experiments.setdefault(name, then):
                free = {key: now["settings"][key] for key in self._free}
                changes += differences(then | {"settings": then["settings"] | free}, now)
        if changes:
            raise SettingError(
                f"cannot resume {path}, which holds a different experiment: {changes[0]}. The grid "
                f"may grow, and {' and '.join(['replicas', *self._free[:1]])} may change. Restore "
                "the rest, or save to another path."
            )
        self._seed, self._log = int(old["seed"]), stored["trials"]

    def _catch_up(self, writer: Writer | None) -> None:
        for cell in self._cells:
            cell.catch_up(self._log)
        if writer and (self._log or not writer.keeps_older_result):
            log = {"experiments": self._experiments, "trials": self._log}
            writer.search_log = log | {"replicas": self._replicas}
            self._save(writer)

    def _search(self, executor: object, writer: Writer | None) -> None:
        wanted, due = self._request.progress, time.monotonic() + LOG_SECONDS
        while waiting := [cell for cell in self._cells if cell.waiting]:
            # Cells that are ahead wait, so that their next stage is one sweep with the others'.
            first = min(waiting, key=lambda cell: cell.waiting[0].stage)
            stage, kind = first.waiting[0].stage, type(first.goal)
            if wanted or (wanted is None and time.monotonic() > due):
                self._report(stage)
                due = time.monotonic() + LOG_SECONDS
            alike = [c for c in waiting if c.waiting[0].stage == stage and type(c.goal) is kind]
            self._run_round(alike, executor, writer)
            self._catch_up(writer)
        if writer:
            writer.discard_rounds()

    def _report(self, stage: int) -> None:
        doing = f"search, stage {stage + 1} of {MEASURING}" if stage < MEASURING else "measuring"
        ahead = sum(not cell.waiting or cell.waiting[0].stage > stage for cell in self._cells)
        spent = sum(cell.steps_spent for cell in self._cells)
        with contextlib.suppress(OSError, ValueError):  # a closed pipe must not end the work
            print(
                f"spikesim: {doing}: {ahead:,} of {len(self._cells):,} cells done, "
                f"{spent:.3g} steps so far",
                file=sys.stderr,
                flush=True,
            )

    def _run_round(self, cells: list[Cell], executor: object, writer: Writer | None) -> None:
        """One sweep. Rivals share their random numbers, and each stage has new ones."""
        stage, _, replicas, *_ = cells[0].waiting[0]
        keyed = {cell.key(trial): (cell, trial) for cell in cells for trial in cell.waiting}
        keys = [key for key in keyed if key not in self._log]
        # A sweep takes a cell's seed from its label.
        labels = {_label(*keyed[key]) if stage == MEASURING else key: key for key in keys}
        seed = ax.cell_seed(self._seed, frozenset({(self._stage_name, str(stage))}))
        name = hashlib.sha256(json.dumps([seed, keys]).encode()).hexdigest()[:24]

        def build(trial: str) -> Simulator:
            cell, planned = keyed[labels[trial]]
            return cell.goal.cut(cell.build(planned.setting), planned)

        request = Request(
            replicas=replicas,
            seed=seed,
            out=writer.round_path(name) if writer else None,
            if_exists="resume",
            progress=False if self._request.progress is False else None,
        )
        axes = ax.read_axes({"trial": list(labels)})
        with warnings.catch_warnings(action="ignore", category=SpikesimWarning):  # of bad settings
            ds = run_sweep(build, axes, request, executor, stage < MEASURING, self._audience)
        errors = dict(zip(keys, ds.error.values.tolist(), strict=True))
        for key, error in errors.items():
            if error:
                keyed[key][0].fail(error)
        if (ds.status == "unfinished").any():  # a signal came, and the user's handler returned
            raise SpikesimError("the search was interrupted")
        if sound := {k: key for k, key in enumerate(keys) if not errors[key]}:
            ds = ds.isel(trial=list(sound))
            entries = cells[0].goal.entries(ds, [keyed[key] for key in sound.values()])
            steps = ds.steps_done.values.sum(-1)
            for key, entry, spent in zip(sound.values(), entries, steps, strict=True):
                self._log[key] = entry | {"steps": int(spent)}


def _label(cell: Cell, trial: Trial) -> str:
    """Of a measurement. One that is made again with more steps has the same replicas."""
    is_chosen = trial.setting == cell.goal.search.chosen
    return f"({cell.name})" if is_chosen else f"({cell.name}) at {trial.setting}"
