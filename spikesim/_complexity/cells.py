"""A cell: its experiment at each setting, cut down to a trial, and what a trial's result says."""

import hashlib
import itertools
import json
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import xarray as xr

from .._run.simulator import Simulator
from .._run.stages import stage_of
from .._spec.errors import SettingError, in_one_line
from .._training.observers import FirstPassage
from .._training.schedules import Every
from ..analysis._estimates import quantile
from ..analysis._recovery import Recoveries, recoveries
from .search import MEASURING, Outcome, Range, Search, Setting, Trial

Entry = dict[str, Any]  # what is kept of a finished trial, as plain JSON data

_RECORDS = 200  # in a trial whose variable is watched at the records only
_SHORTEST_HOLD = 10


class Cell:
    """`waiting` holds the trials that its search needs next. At the end it has an `answer`."""

    def __init__(
        self,
        name: str,
        build: Callable[..., Simulator],
        ranges: dict[str, Range],
        q: float,
        replicas: int,
    ) -> None:
        self.name, self._build, self._ranges, self._q = name, build, ranges, q
        self._built: dict[Setting, Simulator] = {}
        self._keys: dict[Trial, str] = {}
        self._set_size: float | None = None
        self.waiting: list[Trial] = []
        self.answer: Entry | None = None
        self.chosen: Setting = ()
        self.steps_spent = 0
        self.least_allowed = math.inf  # the fewest samples at which a failing setting was ended
        self.error = ""
        self.cause: Exception | None = None
        self.example: Simulator | None = None
        try:
            self.example = self._first_allowed()
        except Exception as error:
            self.fail(error)
            return
        _check(self.example, name)
        first_budget = max(self.example.model.d, 10 * _SHORTEST_HOLD)
        own = [
            r._replace(is_whole=False) if self._takes_fraction(n) else r for n, r in ranges.items()
        ]
        self.search = Search(own, self._allows, first_budget, q, replicas)
        self._searching = self.search.run()
        self._go_on(None)

    def fail(self, error: str | Exception) -> None:
        self.waiting = []
        if isinstance(error, str):
            self.error = error
        else:
            self.error, self.cause = in_one_line(error), error

    def _first_allowed(self) -> Simulator:
        """At a corner of the first guess. If build refuses them all, its own error says why."""
        ends = ((own.at(0), own.at(own.span)) for own in self._ranges.values())
        corners = list(itertools.product(*ends))
        self._corner = next(filter(self._allows, corners), corners[0])
        return self.build(self._corner)

    def _takes_fraction(self, name: str) -> bool:
        """A range of (1, 10) for a step size is not meant to be one of whole numbers."""
        if not self._ranges[name].is_whole:
            return True
        pairs = zip(self._ranges, self._corner, strict=True)
        try:
            return self._allows(
                tuple(value - 0.5 if own == name else value for own, value in pairs)
            )
        except (TypeError, LookupError):
            return False

    def build(self, setting: Setting) -> Simulator:
        return self._build(**dict(zip(self._ranges, setting, strict=True)))

    def _allows(self, setting: Setting) -> bool:
        if setting not in self._built:
            try:
                self._built[setting] = self.build(setting)
            except (ValueError, ArithmeticError):  # such as a momentum above 1
                return False
        return True

    def _go_on(self, outcomes: Any) -> None:
        try:
            self.waiting = self._searching.send(outcomes)
        except StopIteration:
            self.waiting = []
        except Exception as error:
            self.fail(error)

    def key(self, trial: Trial) -> str:
        """Equal keys mean equal results, in one file."""
        if trial not in self._keys:
            experiment = cut_to(self._built[trial.setting], trial).to_json()
            known = json.dumps([self.name, trial.stage, trial.replicas, experiment])
            self._keys[trial] = hashlib.sha256(known.encode()).hexdigest()[:24]
        return self._keys[trial]

    def catch_up(self, log: dict[str, Entry]) -> None:
        """Take the search as far as the finished trials do."""
        while self.waiting and all(key in log for key in map(self.key, self.waiting)):
            trials = self.waiting
            entries = [log[self.key(trial)] for trial in trials]
            self.steps_spent += sum(entry["steps"] for entry in entries)
            sizes = {entry["set_size"] for entry in entries} | {self._set_size} - {None}
            if len(sizes) > 1:
                raise SettingError(
                    "the size of a training set cannot be tuned, since the search counts a sample "
                    "each time that it is drawn. Put the size in the grid."
                )
            (self._set_size,) = sizes
            self._go_on(list(map(self._outcome, trials, entries)))
            if trials[0].stage == MEASURING and not self.waiting:
                self.answer, self.chosen = entries[0], trials[0].setting

    def _outcome(self, trial: Trial, entry: Entry) -> Outcome:
        simulator = self._built[trial.setting]
        drawn = np.array(entry["passage_step"]) * simulator.optimizer.batch
        cost, own = (float(quantile(times, self._q)) for times in (drawn + entry["prior"], drawn))
        exhausted = entry["steps_allowed"] == simulator.steps
        if exhausted and cost == math.inf:
            self.least_allowed = min(self.least_allowed, entry["samples_allowed"])
        return Outcome(cost, own, int(np.isfinite(drawn).sum()), entry["shortfall"], exhausted)


def _passage_of(simulator: Simulator) -> FirstPassage | None:
    return next((each for each in simulator.observers if isinstance(each, FirstPassage)), None)


def _check(simulator: Any, name: str) -> None:
    where = f"for {name} " * bool(name)
    if not isinstance(simulator, Simulator):
        raise SettingError(
            f"build must return a Simulator, but {where}it returned {type(simulator).__name__}. "
            "Return the Simulator itself, without running it."
        )
    if not (passage := _passage_of(simulator)):
        raise SettingError(
            f"{where}nothing says when the task is learnt: add the observer FirstPassage(level)"
        )
    if np.size(passage.level) > 1:
        raise SettingError(
            "each level has its own best setting, so give FirstPassage one level, and put the "
            "levels in the grid"
        )


def cut_to(simulator: Simulator, trial: Trial) -> Simulator:
    """The experiment with no more steps and records than the trial needs, and with a hold."""
    passage, batch = _passage_of(simulator), simulator.optimizer.batch
    assert passage
    stage, budget = stage_of(simulator), trial.budget / batch
    longest = max(simulator.steps // 10, 1)
    hold = passage.hold or math.ceil(min(max(trial.hold / batch, _SHORTEST_HOLD), longest))
    steps = math.ceil(min(budget + hold, simulator.steps))
    # Leaps do not see every step. So these replicas run on, and the records show who stayed.
    if leaps := stage.engine.name == "diffusion" and not passage.hold:
        hold, steps = 0, math.ceil(min(1.15 * budget + _SHORTEST_HOLD, simulator.steps))
    record: Any = Every(max(steps // _RECORDS, 1)) if leaps else ()
    if stage.experiment.passage and stage.experiment.passage.of:
        own = isinstance(simulator.record, Every)
        record = simulator.record if own else Every(max(steps // _RECORDS, 1))
    level = float(np.ravel(passage.level)[0])
    held = attrs.evolve(passage, level=level, stop=not leaps, hold=hold)
    observers = [held if each is passage else each for each in simulator.observers]
    return attrs.evolve(simulator, steps=steps, observers=observers, record=record)


def entries_of(ds: xr.Dataset, unit: str, measuring: bool) -> list[Entry]:
    """One for each cell of a sweep over `trial`."""
    plain = ds.reset_coords()
    in_steps = _slowest(plain, _lasting(ds, "steps"), "latest")
    before = plain.get(f"prior_{unit}", 0 * plain.steps_done).fillna(0)
    columns = {
        "passage_step": in_steps,
        "prior": before.values,
        "steps": plain.steps_done.sum("replica").values.astype(np.int64),
        "steps_allowed": plain.steps.values,
        "samples_allowed": plain[unit].max("record").values,
        "set_size": plain.get("set_size", 0 * plain.steps).fillna(0).values,
        "shortfall": _shortfalls(plain),
    }
    if measuring:
        found = _lasting(ds, unit)
        columns |= {
            "needed": _slowest(plain, found, "latest"),
            "at_least": _slowest(plain, found, "floor"),
            "diverged": _slowest(plain, found, "diverged").sum(-1).astype(int),
            "passage_hold": plain.get("passage_hold", 0 * plain.steps).values,
            "engine": plain.engine.values,
        }
    note = {"approximation": ds.attrs.get("approximation", "")}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) | note for row in rows]


def _lasting(ds: xr.Dataset, unit: str) -> Recoveries:
    found = recoveries(ds, unit)
    return found._replace(latest=np.where(found.lasted, found.latest, np.inf))


def _slowest(ds: xr.Dataset, found: Recoveries, name: str) -> Any:
    """Over trials and replicas. With a passage for each direction, the slowest counts."""
    times = xr.DataArray(getattr(found, name), dims=(*found.cells.dims, "replica"))
    for dim in set(times.dims) - {"trial", "replica"}:
        # A sweep pads a cell with fewer directions, and those are no failures.
        names = {k for k in ds.passage_of.values.tolist() if k in ds and dim in ds[k].dims}
        real = sum(ds[k].isel(record=0).notnull().any("replica") for k in names)
        times = times.where((real > 0) | (ds[dim] == 0)).max([dim])
    return times.transpose("trial", "replica").values


def _shortfalls(ds: xr.Dataset) -> Any:
    found = []
    for k in range(ds.sizes["trial"]):
        names = [ds.passage_of.values[k]] if "passage_of" in ds else []
        names += ds.attrs.get("headline", "").split()
        finals = (ds[f"{name}_final"].values[k] for name in names if f"{name}_final" in ds)
        values = next((v for v in finals if not np.isnan(v).all()), np.array([np.nan]))
        values = np.abs(values) if ds.passage_sign.values[k] == "ignored" else values
        gaps = (ds.level.values[k] - values) * (-1 if ds.passage_direction[k] == "fall" else 1)
        worst = np.fmax.reduce(gaps.reshape(len(gaps), -1), -1)
        found.append(np.median(np.where(np.isnan(worst), np.inf, worst)))
    return np.array(found)
