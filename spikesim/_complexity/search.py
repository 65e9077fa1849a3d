"""One cell's search for its best setting. It only says what to run, and is told what came of it.

It draws no random numbers, so the outcomes that a file holds replay it exactly.
"""

import itertools
import math
import numbers
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, NamedTuple

from scipy.special import bdtr

from .._spec.checks import real
from .._spec.errors import SettingError

Point = tuple[int, ...]  # on a lattice with four points to a factor of 2
Setting = tuple[float, ...]

# Each stage's spacing on the lattice, its share of `replicas`, and the fewest replicas it takes.
_STAGES = (8, 1 / 16, 4), (4, 1 / 8, 8), (2, 3 / 8, 16), (1, 3 / 4, 16)
MEASURING = len(_STAGES)  # the stage after them
_COARSE = _STAGES[0][0]
_WIDENINGS = 0, 3 * _COARSE, 6 * _COARSE  # factors of 64 and 4,096, for as long as nothing passes
_REACH = 80  # a factor of a million beyond the first guess
_WIDEST_GUESS = 1e20
_GROWTH = 3  # of a budget that was too small
_MARGIN = 1.3  # for the luck of the best so far, when it meets new replicas
_HOLD = 0.1  # of the passage time


class Range(NamedTuple):
    low: float
    high: float
    span: int  # on the lattice
    is_whole: bool

    def at(self, k: int) -> float:
        value = self.low * 2 ** (k / 4)
        return max(round(value), 1) if self.is_whole else float(f"{value:.4g}")


def read_ranges(tune: Any) -> dict[str, Range]:
    if not isinstance(tune, Mapping) or not 1 <= len(tune) <= 2:
        raise SettingError(
            "tune must give a range for one or two settings, as {'delta': (1e-4, 1.0)} does, "
            f"not {tune!r}"
        )
    return {name: _read_range(name, ends) for name, ends in tune.items()}


def _read_range(name: Any, ends: Any) -> Range:
    if not (isinstance(name, str) and name.isidentifier()):
        raise SettingError(f"{name!r} cannot be tuned: name an argument of build")
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise SettingError(f"tune[{name!r}] must be a pair (low, high), not {ends!r}")
    low, high = (real(f"an end of tune[{name!r}]", end, 1e-100, 1e100) for end in ends)
    if not low < high <= _WIDEST_GUESS * low:
        raise SettingError(f"tune[{name!r}] must rise, by a factor of at most 1e20, not {ends!r}")
    span = _COARSE * max(round(4 * math.log2(high / low) / _COARSE), 1)
    if all(isinstance(end, numbers.Integral) for end in ends):
        return Range(int(low), int(high), span, True)
    return Range(low, high, span, False)


class Trial(NamedTuple):
    """Budgets and holds are in samples drawn, so that settings with other batches compare."""

    stage: int
    setting: Setting
    replicas: int
    budget: float  # passages later than this are of no interest
    hold: float  # for a FirstPassage that has none


class Outcome(NamedTuple):
    cost: float  # the quantile of the samples drawn, with those spent before step 0
    drawn: float  # the same without those
    passed: int
    shortfall: float  # how far from the level the median replica ended
    exhausted: bool  # it had all of build's steps

    @property
    def rank(self) -> tuple[float, int, float]:
        """Among settings that fail, the one that came closest shows where to look."""
        return (
            (self.cost, 0, 0) if self.cost < math.inf else (math.inf, -self.passed, self.shortfall)
        )


Outcomes = dict[Point, Outcome]
Searching = Generator[list[Trial], list[Outcome], Any]


class Search:
    """`allows` tells whether build accepts a setting. `budget` is the first one to try."""

    def __init__(
        self,
        ranges: Iterable[Range],
        allows: Callable[[Setting], bool],
        budget: float,
        quantile: float,
        replicas: int,
    ) -> None:
        self._ranges, self._allows, self._first_budget = list(ranges), allows, budget
        self._quantile, self._replicas = quantile, replicas
        self._hold = 0.0
        self.at_edge = False

    def run(self) -> Searching:
        """Yields lists of trials. The last is the measurement, at the chosen setting."""
        found = yield from self._scan()
        best = yield from self._descend(0, found)
        for stage in range(1, MEASURING):
            leader = found[best]
            if stage > 1 and not leader.passed:
                break
            points = [best, *self._around(best, _STAGES[stage][0])]
            self._hold = _HOLD * leader.drawn
            found = yield from self._race(stage, points, _MARGIN * leader.cost)
            best = yield from self._descend(stage, found)
        self.at_edge = self._is_at_edge(best)
        yield from self._measure(best, found[best])

    def _scan(self) -> Searching:
        """A coarse grid over the first guess, and then beyond it on all sides."""
        found: Outcomes = {}
        for margin in _WIDENINGS:
            lines = (range(-margin, own.span + margin + 1, _COARSE) for own in self._ranges)
            if points := self._new(itertools.product(*lines), found):
                found |= yield from self._race(0, points, self._first_budget)
            if any(outcome.cost < math.inf for outcome in found.values()):
                break
        return found

    def _race(self, stage: int, points: list[Point], budget: float) -> Searching:
        """Raise the budget until one of them passes, or all have had build's steps."""
        found: Outcomes = {}
        points = self._new(points, found)
        while points:
            if stage == 0:
                self._hold = _HOLD * budget
            found |= yield from self._try(stage, points, budget)
            # Samples spent before step 0 may put the leader beyond the others' budget.
            lead = min(outcome.cost for outcome in found.values())
            if lead <= budget:
                break
            points = [p for p in points if found[p].cost == math.inf and not found[p].exhausted]
            budget = min(_GROWTH * max(budget, 1), lead)
        return found

    def _descend(self, stage: int, found: Outcomes) -> Searching:
        """Move until no neighbour is better. None is followed beyond the leader's passage."""
        while True:
            best = min(found, key=lambda point: found[point].rank)  # the earliest, of equals
            points = self._new(self._around(best, _STAGES[stage][0]), found)
            if not points or (stage == 0 and not found[best].passed):
                return best
            found |= yield from self._try(stage, points, found[best].cost)
            if not any(outcome.passed for outcome in found.values()):
                return min(found, key=lambda point: found[point].rank)

    def _try(self, stage: int, points: list[Point], budget: float) -> Searching:
        _, share, fewest = _STAGES[stage]
        # A quantile in a tail rests on the few replicas beyond it.
        rarity = 0.5 / min(self._quantile, 1 - self._quantile)
        count = min(math.ceil(max(share * self._replicas, fewest * rarity)), self._replicas)
        outcomes = yield [Trial(stage, self._setting(p), count, budget, self._hold) for p in points]
        return dict(zip(points, outcomes, strict=True))

    def _measure(self, point: Point, expected: Outcome) -> Searching:
        """Follow new replicas until enough have passed for an interval, and for a bootstrap."""
        count, budget = self._replicas, 4 * max(expected.cost, 1)
        enough = next(k for k in range(count + 1) if bdtr(k, count, self._quantile) > 0.999) + 1
        while True:
            trial = Trial(MEASURING, self._setting(point), count, budget, _HOLD * expected.drawn)
            (outcome,) = yield [trial]
            if outcome.exhausted or outcome.passed >= min(enough, count):
                return
            budget *= _GROWTH

    def _setting(self, point: Point) -> Setting:
        return tuple(own.at(k) for own, k in zip(self._ranges, point, strict=True))

    def _around(self, point: Point, spacing: int) -> list[Point]:
        """Diagonals too: a step size and a batch are best along one."""
        return list(itertools.product(*((k, k - spacing, k + spacing) for k in point)))

    def _is_open(self, point: Point) -> bool:
        pairs = zip(self._ranges, point, strict=True)
        within = all(-_REACH <= k <= own.span + _REACH for own, k in pairs)
        return within and self._allows(self._setting(point))

    def _new(self, points: Iterable[Point], found: Outcomes) -> list[Point]:
        """Those that can be run, less any that round to a setting that was tried."""
        known, new = set(map(self._setting, found)), []
        for point in points:
            if self._setting(point) not in known and self._is_open(point):
                known.add(self._setting(point))
                new.append(point)
        return new

    def _is_at_edge(self, point: Point) -> bool:
        return not all(map(self._is_open, self._around(point, 1)))
