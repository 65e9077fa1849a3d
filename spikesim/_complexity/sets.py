"""The goal of the smallest training set on which enough replicas end beyond the level.

A run on one set says nothing of a smaller one. So each trial has all its steps, and the answer is
measured by counting the replicas that recover at each of a ladder of sizes.
"""

import itertools
import math

import attrs
import numpy as np
import xarray as xr

from .._run.simulator import Simulator
from .._spec.errors import SettingError
from ..analysis._estimates import quantile
from ..analysis._passages import spending, with_passages
from ..analysis._recovery import rank_of, recovered
from .cells import Cell, Entry
from .recovery import entries_with, in_all_directions, passage_of, set_size
from .search import COARSE, MEASURING, Outcome, Outcomes, Point, Search, Searching, Setting, Trial

_LARGEST = 2 * COARSE  # 16 times the top of the guess. A larger set costs more time and memory
_FINEST = 1 / 8  # between the rungs of the ladder: 2%


def size_name(cell: Cell) -> str | None:
    """The tuned name that sets the size of the training set, if one does."""
    if not set_size(cell.simulator_at(cell.corner)):
        return None
    names = []
    for name, span in cell.ranges.items():
        places = range(0, span.points + 1, COARSE // 2)
        settings = filter(cell.allows, (cell.beside_corner(name, span.at(k)) for k in places))
        sizes = (set_size(cell.simulator_at(setting)) or math.inf for setting in settings)
        if change := next((b - a for a, b in itertools.pairwise(sizes) if a != b), 0):
            names.append(name)
        if change < 0:
            raise SettingError(f"the training set shrinks as {name!r} grows: tune its size instead")
    if names[1:]:
        raise SettingError(
            f"both {' and '.join(map(repr, names))} change the size of the training set. Put one "
            "of them in the grid."
        )
    return names[0] if names else None


class _LadderSearch(Search):
    size_axis = 0  # which of the settings it is

    def _is_open(self, point: Point) -> bool:
        largest = self._ranges[self.size_axis].points + _LARGEST
        return point[self.size_axis] <= largest and super()._is_open(point)

    def _measure(self, point: Point, expected: float, patience: float) -> Searching[bool]:
        axis = self.size_axis
        outcomes: Outcomes = {}
        places = [point[axis]]
        while rungs := self._new(
            ((*point[:axis], k, *point[axis + 1 :]) for k in places), outcomes
        ):
            outcomes |= yield from self._try(MEASURING, rungs, math.inf)
            ladder = {rung[axis]: outcomes[rung] for rung in sorted(outcomes)}
            places = [*self._further(ladder), *self._between(ladder)]
        return True

    def _further(self, ladder: dict[float, Outcome]) -> list[float]:
        """Places beyond the ends, until one end clearly fails and the other clearly succeeds.

        Some replicas may pass on any set, or on none. So it stops a factor of 4 from the answer.
        """
        bottom, top = min(ladder), max(ladder)
        answer = next((k for k, outcome in ladder.items() if outcome.cost < math.inf), top)
        places = []
        if ladder[bottom].passed >= max(self._passing(0.001), 1) and answer - bottom < COARSE:
            places.append(bottom - 1)
        if ladder[top].passed < self._enough and top - answer < COARSE:
            places.append(top + 1)
        return places

    def _between(self, ladder: dict[float, Outcome]) -> list[float]:
        """Halve each gap in the interval, if the count rises across it by two standard errors."""
        low, high, count = self._passing(0.025), self._passing(0.975), self._replicas

        def score(outcome: Outcome) -> float:
            """The count on a scale where its standard error is 1, whatever the chance."""
            return 2 * math.sqrt(count) * math.asin(math.sqrt(outcome.passed / count))

        return [
            (left + right) / 2
            for (left, below), (right, above) in itertools.pairwise(ladder.items())
            if right - left > _FINEST
            and score(above) - score(below) >= 2
            and below.passed <= high
            and above.passed >= low
        ]


class SmallestSet:
    """Its cost is the set's labels, with any further ones that the start used."""

    least_allowed = math.inf  # no setting is cut short

    def __init__(self, cell: Cell, name: str, q: float, unit: str, replicas: int) -> None:
        self._cell, self._q, self._unit, self._replicas = cell, q, unit, replicas
        ladder = _LadderSearch(cell.ranges.values(), cell.allows, math.inf, q, replicas)
        ladder.size_axis = list(cell.ranges).index(name)
        self.search: Search = ladder

    def cut(self, simulator: Simulator, trial: Trial) -> Simulator:
        passage = passage_of(simulator)
        assert passage
        single = attrs.evolve(passage, level=float(np.ravel(passage.level)[0]))
        observers = [single if part is passage else part for part in simulator.observers]
        return attrs.evolve(simulator, observers=observers, record=())

    def entries(self, ds: xr.Dataset, trials: list[tuple[Cell, Trial]]) -> list[Entry]:
        plain = ds.reset_coords()
        at_end = recovered(*with_passages(in_all_directions(plain), "steps"), "steps", None).surely
        spent = spending(plain, self._unit)
        labels = (spent.prior + spent.most).transpose("trial", "replica").values.astype(float)
        columns = {"recovered": at_end, "labels": quantile(labels, self._q)}
        return entries_with(plain, trials, columns)

    def outcome(self, simulator: Simulator, entry: Entry) -> Outcome:
        passed = sum(entry["recovered"])
        is_enough = passed >= rank_of(self._q, len(entry["recovered"]))
        return Outcome(entry["labels"] if is_enough else math.inf, passed, entry["shortfall"], True)

    def answer(self) -> tuple[Setting, Entry]:
        """For each k, the smallest set on which k replicas recover, with bounds from the ladder.

        Order statistics of those bounds are binomial tests: every rung from `high` up clearly
        succeeds, and every rung from `low` down clearly fails.
        """
        rungs = sorted(self._cell.measured.items())
        sizes = np.array([0, *(entry["labels"] for _, entry in rungs), np.inf])
        counts = np.array([sum(entry["recovered"]) for _, entry in rungs])
        ranks = np.arange(1, self._replicas + 1)
        # A larger set is no worse, so counts that are out of order are noise, and are sorted.
        likely = np.searchsorted(np.sort(counts), ranks)
        first = np.searchsorted(np.maximum.accumulate(counts), ranks)
        for_good = np.searchsorted(np.minimum.accumulate(counts[::-1])[::-1], ranks)
        smallest = int(likely[rank_of(self._q, self._replicas) - 1])
        setting, entry = rungs[min(smallest, len(rungs) - 1)]
        bounds = {"at_least": sizes[first], "at_most": sizes[for_good + 1]}
        return setting, entry | bounds | {"needed": sizes[likely + 1]}
