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
from .._spec.errors import SettingError, as_saved
from .._storage.names import PASSAGES
from .._sweep.checks import check_built
from .._training.observers import FirstPassage
from ..analysis._cells import over_replicas_of
from ..analysis._estimates import quantile
from ..analysis._passages import is_counted, spending, with_passages
from ..analysis._recovery import needed
from .search import MEASURING, Outcome, Range, Search, Setting, Trial

Entry = dict[str, Any]  # what is kept of a finished trial, as plain JSON data

_LEAST_BUDGET = 100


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
        self.name, self._build, self._ranges, self.quantile = name, build, ranges, q
        self._built: dict[Setting, Simulator] = {}
        self._keys: dict[Trial, str] = {}
        self._set_size: float | None = None
        self.waiting: list[Trial] = []
        self.answer: Entry | None = None
        self.chosen: Setting = ()
        self._steps: dict[str, int] = {}  # of each trial, which a search may ask for twice
        self.least_allowed = math.inf  # the fewest samples at which a failing setting was ended
        self.error = ""
        self.cause: Exception | None = None
        self.example: Simulator | None = None
        self.watched, self.level = "", math.nan
        try:
            self.example = self._first_allowed()
        except Exception as error:
            self.fail(error)
            return
        check_built(self.example, name)
        _check_passage(self.example, name)
        experiment = stage_of(self.example).experiment
        assert experiment.passage
        self.watched = experiment.passage.of or experiment.layout.first
        self.level = float(np.ravel(experiment.passage.level)[0])
        first_budget = max(self.example.model.d, _LEAST_BUDGET)
        spans = [span._replace(is_whole=not self._takes_fraction(k)) for k, span in ranges.items()]
        self.search = Search(spans, self._allows, first_budget, q, replicas)
        self._searching = self.search.run()
        self._go_on(None)

    @property
    def steps_spent(self) -> int:
        return sum(self._steps.values())

    def fail(self, error: str | Exception) -> None:
        self.waiting = []
        if isinstance(error, str):
            self.error = error
        else:
            self.error, self.cause = as_saved(error), error

    def _first_allowed(self) -> Simulator:
        """The experiment at a corner of the first guess. If build refuses them all, it raises."""
        ends = ((span.at(0), span.at(span.points)) for span in self._ranges.values())
        corners = list(itertools.product(*ends))
        self._corner = next(filter(self._allows, corners), corners[0])
        return self._built.get(self._corner) or self.build(self._corner)

    def _takes_fraction(self, name: str) -> bool:
        """A range of (1, 10) for a step size is not meant to be one of whole numbers."""
        if not self._ranges[name].is_whole:
            return True
        pairs = zip(self._ranges, self._corner, strict=True)
        try:
            return self._allows(tuple(value - 0.5 if k == name else value for k, value in pairs))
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

    def _go_on(self, outcomes: list[Outcome] | None) -> None:
        try:
            self.waiting = (
                next(self._searching) if outcomes is None else self._searching.send(outcomes)
            )
        except StopIteration:
            self.waiting = []
        except Exception as error:
            self.fail(error)

    def simulator_of(self, trial: Trial) -> Simulator:
        """As `build` made it, with all its steps."""
        return self._built[trial.setting]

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
            self._steps |= {self.key(trial): log[self.key(trial)]["steps"] for trial in trials}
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
        cost = float(quantile(drawn + entry["prior"], self.quantile))
        exhausted = entry["steps_allowed"] == simulator.steps
        if exhausted and cost == math.inf:
            self.least_allowed = min(self.least_allowed, entry["samples_allowed"])
        return Outcome(cost, int(np.isfinite(drawn).sum()), entry["shortfall"], exhausted)


def _passage_of(simulator: Simulator) -> FirstPassage | None:
    return next((part for part in simulator.observers if isinstance(part, FirstPassage)), None)


def _check_passage(simulator: Simulator, name: str) -> None:
    where = f"for {name} " if name else ""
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
    """The experiment with no more steps and records than the trial needs."""
    passage = _passage_of(simulator)
    assert passage
    budget = trial.budget / simulator.optimizer.batch
    steps = math.ceil(min(budget + (passage.hold or trial.stay * budget), simulator.steps))
    stopping = attrs.evolve(passage, level=float(np.ravel(passage.level)[0]), stop=True)
    observers = [stopping if observer is passage else observer for observer in simulator.observers]
    return attrs.evolve(simulator, steps=steps, observers=observers, record=())


def entries_of(ds: xr.Dataset, trials: list[tuple[Cell, Trial]], unit: str) -> list[Entry]:
    """One for each cell of a sweep over `trial`."""
    plain, q = ds.reset_coords(), trials[0][0].quantile
    together, steps = _in_all_directions(plain), plain.steps.values
    hold = plain.get("passage_hold", 0 * plain.steps).values
    in_steps = needed(*with_passages(together, "steps"), "steps", q).latest
    # A trial that was cut short cannot tell whether a late recovery would have lasted.
    is_whole = steps == [cell.simulator_of(trial).steps for cell, trial in trials]
    followed_up = (steps / [1 + trial.stay for _, trial in trials]).astype(np.int64)
    last_step = xr.DataArray(np.where(is_whole | (hold > 0), steps, followed_up), dims="trial")
    is_late = in_steps > last_step.values[:, None]
    columns = {
        "passage_step": np.where(is_late, np.inf, in_steps),
        "prior": plain.get(f"prior_{unit}", 0 * plain.steps_done).fillna(0).values,
        "steps": plain.steps_done.sum("replica").values.astype(np.int64),
        "steps_allowed": steps,
        "samples_allowed": plain[unit].max("record").values,
        "set_size": plain.get("set_size", 0 * plain.steps).fillna(0).values,
        "shortfall": np.array(
            [_shortfall(plain, k, cell.watched) for k, (cell, _) in enumerate(trials)]
        ),
    }
    if trials[0][1].stage == MEASURING:
        times = needed(*with_passages(together, unit), unit, q)
        followed = over_replicas_of(times.cells, plain, spending(plain, unit).by(last_step + 1))
        columns |= {
            "needed": np.where(is_late, np.inf, times.latest),
            "at_least": np.where(
                is_late & (times.low < np.inf), np.minimum(times.low, followed), times.low
            ),
            "at_most": np.where(is_late, np.inf, times.high),
            "diverged": times.diverged.sum(-1),
            "passage_hold": hold,
            "engine": plain.engine.values,
        }
    note = {"approximation": ds.attrs.get("approximation", "")}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) | note for row in rows]


def _in_all_directions(ds: xr.Dataset) -> xr.Dataset:
    """With a passage for each direction, a replica is beyond the level once all of them are."""
    if "direction" not in ds.passed.dims:
        return ds
    exists = is_counted(ds)
    passages = (name for name in PASSAGES if name in ds)
    together = {name: ds[name].where(exists, 0).max("direction", skipna=False) for name in passages}
    together["passed"] = together["passage_step"].notnull()
    if "beyond_level" in ds:
        words = ds.beyond_level.where(exists, -1).fillna(0).astype(np.int64)
        together["beyond_level"] = words.reduce(np.bitwise_and.reduce, "direction")
    return ds.assign(together)


def _shortfall(ds: xr.Dataset, trial: int, watched: str) -> float:
    """How far from the level the median replica of this trial ended."""
    last = ds[watched].values[trial, :, ds.step.values[trial].argmax()]
    last = np.abs(last) if ds.passage_sign.values[trial] == "ignored" else last
    level = ds.level.values[trial]
    gaps = last - level if ds.passage_direction.values[trial] == "fall" else level - last
    worst = np.fmax.reduce(gaps.reshape(len(gaps), -1), -1)
    return float(np.median(np.where(np.isnan(worst), np.inf, worst)))
