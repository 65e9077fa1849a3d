"""A cell: its experiment at each setting, and how far its search has got."""

import hashlib
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import xarray as xr

from .._run.simulator import Simulator
from .._spec.errors import as_saved
from .._sweep.checks import check_built
from .._training.held_out import table_of
from .search import MEASURING, Outcome, Range, Search, Setting, Trial

Entry = dict[str, Any]  # what is kept of a finished trial, as plain JSON data


class Goal(Protocol):
    """What a cell's search seeks."""

    search: Search

    def cut(self, simulator: Simulator, trial: Trial) -> Simulator:
        """The experiment with no more steps and records than the trial needs."""

    def entries(self, ds: xr.Dataset, trials: list[tuple["Cell", Trial]]) -> list[Entry]:
        """One for each cell of a sweep over `trial`. They all have a goal of this kind."""

    def outcome(self, simulator: Simulator, entry: Entry) -> Outcome: ...


class Cell:
    """Once it has begun, `waiting` holds the trials that its search needs next."""

    goal: Goal

    def __init__(
        self, name: str, build: Callable[..., Simulator], ranges: dict[str, Range]
    ) -> None:
        self.name, self._build, self.ranges = name, build, ranges
        self._built: dict[Setting, Simulator] = {}
        self._keys: dict[Trial, str] = {}
        self._steps: dict[str, int] = {}  # of each trial, which a search may ask for twice
        self.waiting: list[Trial] = []
        self.measured: dict[Setting, Entry] = {}  # by the latest trial of fresh replicas
        self.is_finished = False
        self.error = ""
        self.cause: Exception | None = None
        self.example: Simulator | None = None
        try:
            self.example = self._first_allowed()
        except Exception as error:
            self.fail(error)
            return
        check_built(self.example, name)
        self.ranges = {
            k: span._replace(is_whole=not self._takes_fraction(k)) for k, span in ranges.items()
        }

    @property
    def steps_spent(self) -> int:
        return sum(self._steps.values())

    @property
    def has_table(self) -> bool:
        return any(table_of(simulator.model) for simulator in self._built.values())

    def begin(self, goal: Goal) -> None:
        self.goal, self._searching = goal, goal.search.run()
        self._go_on(None)

    def fail(self, error: str | Exception) -> None:
        self.waiting = []
        if isinstance(error, str):
            self.error = error
        else:
            self.error, self.cause = as_saved(error), error

    def _first_allowed(self) -> Simulator:
        """The experiment at a corner of the first guess. If build refuses them all, it raises."""
        ends = ((span.at(0), span.at(span.points)) for span in self.ranges.values())
        corners = list(itertools.product(*ends))
        self.corner = next(filter(self.allows, corners), corners[0])
        return self._built.get(self.corner) or self.build(self.corner)

    def beside_corner(self, name: str, value: float) -> Setting:
        """The example's setting, with one value changed."""
        return tuple((dict(zip(self.ranges, self.corner, strict=True)) | {name: value}).values())

    def _takes_fraction(self, name: str) -> bool:
        """(1, 10) may be a range of step sizes, and (1e2, 1e4) one of whole numbers."""
        if self.ranges[name].low % 1 or self.ranges[name].high % 1:
            return True
        value = self.corner[list(self.ranges).index(name)]
        try:
            return any(self.allows(self.beside_corner(name, value + k)) for k in (-0.5, 0.5))
        except (TypeError, LookupError):
            return False

    def build(self, setting: Setting) -> Simulator:
        return self._build(**dict(zip(self.ranges, setting, strict=True)))

    def allows(self, setting: Setting) -> bool:
        if setting not in self._built:
            try:
                self._built[setting] = self.build(setting)
            except (ValueError, ArithmeticError):  # such as a momentum above 1
                return False
        return True

    def simulator_at(self, setting: Setting) -> Simulator:
        """As `build` made it, for a setting that was allowed."""
        return self._built[setting]

    def _go_on(self, outcomes: list[Outcome] | None) -> None:
        try:
            self.waiting = (
                next(self._searching) if outcomes is None else self._searching.send(outcomes)
            )
        except StopIteration:
            self.waiting, self.is_finished = [], True
        except Exception as error:
            self.fail(error)

    def key(self, trial: Trial) -> str:
        """Equal keys mean equal results, in one file."""
        if trial not in self._keys:
            experiment = self.goal.cut(self._built[trial.setting], trial).to_json()
            known = json.dumps([self.name, trial.stage, trial.replicas, experiment])
            self._keys[trial] = hashlib.sha256(known.encode()).hexdigest()[:24]
        return self._keys[trial]

    def catch_up(self, log: dict[str, Entry]) -> None:
        """Take the search as far as the finished trials do."""
        while self.waiting and all(key in log for key in map(self.key, self.waiting)):
            outcomes = []
            for trial in self.waiting:
                entry = log[self.key(trial)]
                self._steps[self.key(trial)] = entry["steps"]
                outcomes.append(self.goal.outcome(self._built[trial.setting], entry))
                if trial.stage == MEASURING:
                    self.measured[trial.setting] = entry
            self._go_on(outcomes)


def saved_errors(cells: Sequence[Cell]) -> list[str]:
    """Why each failed, for a result."""
    on_table = any(cell.has_table for cell in cells)
    return [as_saved(cell.cause, on_table) if cell.cause else cell.error for cell in cells]
