"""The goal of the fewest labels until replicas recover. A trial is cut short once it has lost."""

import math
from typing import Any

import attrs
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .._model.problem import problem_of
from .._run.simulator import Simulator
from .._run.stages import stage_of
from .._spec.arrays import Reals
from .._spec.errors import SettingError
from .._storage.names import PASSAGES
from .._training.observers import FirstPassage
from ..analysis._cells import over_replicas_of
from ..analysis._estimates import quantile
from ..analysis._outcomes import has_diverged
from ..analysis._passages import is_counted, spending, with_passages
from ..analysis._recovery import needed
from .cells import Cell, Entry
from .search import MEASURING, Outcome, Search, Setting, Trial

_LEAST_BUDGET = 100


class FewestLabels:
    """Its cost is the quantile of the samples drawn, with those spent before step 0."""

    def __init__(self, cell: Cell, q: float, unit: str, replicas: int) -> None:
        assert cell.example
        self._cell, self._q, self._unit = cell, q, unit
        self._set_size = set_size(cell.example)
        self.least_allowed = math.inf  # the fewest samples at which a failing setting was ended
        first_budget = max(cell.example.model.d, _LEAST_BUDGET)
        self.search = Search(cell.ranges.values(), cell.allows, first_budget, q, replicas)

    def cut(self, simulator: Simulator, trial: Trial) -> Simulator:
        passage = passage_of(simulator)
        assert passage
        budget = trial.budget / simulator.optimizer.batch
        steps = math.ceil(min(budget + (passage.hold or trial.stay * budget), simulator.steps))
        stopping = attrs.evolve(passage, level=float(np.ravel(passage.level)[0]), stop=True)
        observers = [stopping if part is passage else part for part in simulator.observers]
        return attrs.evolve(simulator, steps=steps, observers=observers, record=())

    def entries(self, ds: xr.Dataset, trials: list[tuple[Cell, Trial]]) -> list[Entry]:
        plain, q, unit = ds.reset_coords(), self._q, self._unit
        together, steps = in_all_directions(plain), plain.steps.values
        hold = plain.get("passage_hold", 0 * plain.steps).values
        in_steps = needed(*with_passages(together, "steps"), "steps", q).latest
        # A trial that was cut short cannot tell whether a late recovery would have lasted.
        is_whole = steps == [cell.simulator_at(trial.setting).steps for cell, trial in trials]
        followed_up = (steps / [1 + trial.stay for _, trial in trials]).astype(np.int64)
        last_step = xr.DataArray(np.where(is_whole | (hold > 0), steps, followed_up), dims="trial")
        is_late = in_steps > last_step.values[:, None]
        columns = {
            "passage_step": np.where(is_late, np.inf, in_steps),
            "prior": plain.get(f"prior_{unit}", 0 * plain.steps_done).fillna(0).values,
            "steps_allowed": steps,
            "samples_allowed": plain[unit].max("record").values,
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
            }
        return entries_with(plain, trials, columns)

    def outcome(self, simulator: Simulator, entry: Entry) -> Outcome:
        if set_size(simulator) != self._set_size:
            raise SettingError(
                "a tuned name changes the size of the training set, but not within its first "
                "guess. Give it a guess over which the set grows."
            )
        drawn = np.array(entry["passage_step"]) * simulator.optimizer.batch
        cost = float(quantile(drawn + entry["prior"], self._q))
        exhausted = entry["steps_allowed"] == simulator.steps
        if exhausted and cost == math.inf:
            self.least_allowed = min(self.least_allowed, entry["samples_allowed"])
        return Outcome(cost, int(np.isfinite(drawn).sum()), entry["shortfall"], exhausted)

    def answer(self) -> tuple[Setting, Entry]:
        """The best setting and its measurement, once the search has finished."""
        return self.search.chosen, self._cell.measured[self.search.chosen]


def set_size(simulator: Simulator) -> int | None:
    return problem_of(simulator.model).distribution.set_size


def passage_of(simulator: Simulator) -> FirstPassage | None:
    return next((part for part in simulator.observers if isinstance(part, FirstPassage)), None)


def watched_in(simulator: Simulator) -> str:
    experiment = stage_of(simulator).experiment
    assert experiment.passage
    return experiment.passage.of or experiment.layout.first


def entries_with(
    ds: xr.Dataset, trials: list[tuple[Cell, Trial]], columns: dict[str, NDArray[Any]]
) -> list[Entry]:
    """These columns over the trials, and what is kept of any trial that watches a level."""
    watched = {cell: watched_in(cell.simulator_at(cell.corner)) for cell in dict(trials)}
    shortfalls = [_shortfall(ds, k, watched[cell]) for k, (cell, _) in enumerate(trials)]
    columns = columns | {"shortfall": np.array(shortfalls)}
    if trials[0][1].stage == MEASURING:
        nothing = 0 * ds.steps_done
        columns |= {
            "diverged": has_diverged(ds).sum("replica").values,
            "passage_hold": ds.get("passage_hold", 0 * ds.steps).values,
            "engine": ds.engine.values,
            "unlabelled_samples": _typical(ds.get("prior_unlabelled_samples", nothing)),
            "source_samples": _typical(ds.get("source_samples", nothing)),
        }
    note = {"approximation": ds.attrs.get("approximation", "")}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) | note for row in rows]


def _typical(counts: xr.DataArray) -> Reals:
    return quantile(counts.fillna(0).values.astype(float), 0.5)


def in_all_directions(ds: xr.Dataset) -> xr.Dataset:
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
