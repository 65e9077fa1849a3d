"""One cell's search for its best setting. It only says what to run, and is told what came of it.

It draws no random numbers, so the outcomes that a file holds replay it exactly.
"""

import itertools
import math
import numbers
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import ClassVar, NamedTuple, TypeVar

from scipy.special import bdtr

from .._spec.checks import real
from .._spec.errors import SettingError

Point = tuple[float, ...]  # on a lattice with four points to a factor of 2
Setting = tuple[float, ...]

# Each stage's spacing on the lattice, its share of `replicas`, and the fewest replicas it takes.
_STAGES = (8, 1 / 16, 4), (4, 1 / 8, 8), (2, 3 / 8, 16), (1, 3 / 4, 16)
MEASURING = len(_STAGES)  # the stage after them
COARSE = _STAGES[0][0]  # a factor of 4
_REACH = 80  # a factor of a million beyond the first guess
_WIDEST_GUESS = 1e20
_GROWTH, _NEAR_GROWTH = 3, 1.6  # of a budget that was too small, and of one that nearly did
_LUCK = 4  # a setting that needs this many times its first cost had only been lucky
_MARGIN = 1.2  # for the luck of the best so far, when it meets new replicas


class Range(NamedTuple):
    low: float
    high: float
    points: int  # on the lattice, from low to high
    is_whole: bool

    def at(self, k: float) -> float:
        value = self.low * 2 ** (k / 4)
        return max(round(value), 1) if self.is_whole else float(f"{value:.4g}")


def read_ranges(tune: object) -> dict[str, Range]:
    if not isinstance(tune, Mapping) or not 1 <= len(tune) <= 2:
        raise SettingError(
            "tune must give a range for one or two settings, as {'delta': (1e-4, 1.0)} does, "
            f"not {tune!r}"
        )
    return {name: _read_range(name, ends) for name, ends in tune.items()}


def _read_range(name: object, ends: object) -> Range:
    if not (isinstance(name, str) and name.isidentifier()):
        raise SettingError(f"{name!r} cannot be tuned: name an argument of build")
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise SettingError(f"tune[{name!r}] must be a pair (low, high), not {ends!r}")
    low, high = (real(f"an end of tune[{name!r}]", end, 1e-100, 1e100) for end in ends)
    if not low < high <= _WIDEST_GUESS * low:
        raise SettingError(f"tune[{name!r}] must rise, by a factor of at most 1e20, not {ends!r}")
    span = COARSE * max(round(4 * math.log2(high / low) / COARSE), 1)
    if all(isinstance(end, numbers.Integral) for end in ends):
        return Range(int(low), int(high), span, True)
    return Range(low, high, span, False)


class Trial(NamedTuple):
    """Budgets are in samples drawn, so that settings with other batches compare."""

    stage: int
    setting: Setting
    replicas: int
    budget: float  # recoveries later than this are of no interest

    @property
    def stay(self) -> float:
        """How long replicas are followed beyond the budget, as a share of it.

        The finer stages only rank neighbours of a setting that was seen to stay recovered.
        """
        return 0.5 if 2 <= self.stage < MEASURING else 1.0


class Outcome(NamedTuple):
    cost: float  # what the search minimises, or infinity if the setting failed
    passed: int  # replicas that did not fail
    shortfall: float  # how far from the level the median replica ended
    exhausted: bool  # it had all of build's steps

    @property
    def rank(self) -> tuple[float, int, float]:
        """Among settings of one cost, or that all fail, the best replicas show where to look."""
        return self.cost, -self.passed, self.shortfall


Outcomes = dict[Point, Outcome]
T = TypeVar("T")
Searching = Generator[list[Trial], list[Outcome], T]  # yields trials, and is sent their outcomes


def _were_given_up(outcomes: list[Outcome]) -> bool:
    """Whether none passed, and not all were followed for all of build's steps."""
    return all(o.cost == math.inf for o in outcomes) and not all(o.exhausted for o in outcomes)


class Search:
    """`allows` tells whether build accepts a setting. `budget` is the first one to try.

    Where every trial has all of build's steps, the budgets play no part.
    """

    # How far the scan goes beyond the guess, for as long as all fail: factors of 64 and 4,096.
    _margins: ClassVar[tuple[int, ...]] = 0, 3 * COARSE, 6 * COARSE
    _most_moves: ClassVar[tuple[float, ...]] = (math.inf,) * MEASURING  # in each stage's descent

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
        self._lucky: Outcomes = {}  # of the first stage, with what they count as from now on
        self._enough = min(self._passing(0.999) + 1, replicas)  # that pass, in the measurement
        self.chosen: Setting = ()
        self.at_edge = False

    def run(self) -> Searching[None]:
        """Yields lists of trials. The last is the measurement, at the chosen setting.

        A few replicas that only wander can all be beyond the level by luck. More replicas find that
        out, and the search then starts again without that setting. Trials that it repeats are free.
        """
        while True:
            outcomes = yield from self._scan()
            first = yield from self._descend(0, outcomes)
            if (yield from self._refine(first, outcomes[first])):
                return
            self._lucky[first] = outcomes[first]._replace(cost=math.inf, exhausted=True)

    def _refine(self, best: Point, leader: Outcome) -> Searching[bool]:
        """Close in on the best setting, and measure it. Return False if its cost was only luck."""
        # Where the scan found nothing, there is nothing to go back to.
        patience = _LUCK if leader.cost < math.inf else math.inf
        for stage in range(1, MEASURING):
            if stage > 1 and not leader.passed:
                break
            points, most = (
                [best, *self._around(best, _STAGES[stage][0])],
                patience * max(leader.cost, 1),
            )
            outcomes = yield from self._race(stage, points, _MARGIN * leader.cost, most)
            if _were_given_up(list(outcomes.values())):
                return False
            best = yield from self._descend(stage, outcomes)
            leader = outcomes[best]
        self.chosen, self.at_edge = self._setting(best), self._is_at_edge(best)
        return (yield from self._measure(best, leader.cost, patience))

    def _scan(self) -> Searching[Outcomes]:
        """A coarse grid over the first guess, and then beyond it on all sides."""
        outcomes: Outcomes = {}
        for margin in self._margins:
            lines = (range(-margin, span.points + margin + 1, COARSE) for span in self._ranges)
            if points := self._new(itertools.product(*lines), outcomes):
                outcomes |= yield from self._race(0, points, self._first_budget)
            if any(outcome.cost < math.inf for outcome in outcomes.values()):
                break
        return outcomes

    def _race(
        self, stage: int, points: list[Point], budget: float, most: float = math.inf
    ) -> Searching[Outcomes]:
        """Raise the budget, up to `most`, until one passes or all have had build's steps."""
        outcomes: Outcomes = {}
        points = self._new(points, outcomes)
        while points:
            outcomes |= yield from self._try(stage, points, budget)
            # Samples spent before step 0 may put the leader beyond the others' budget.
            lead = min(outcome.cost for outcome in outcomes.values())
            passed = max(outcomes[point].passed for point in points)
            growth = _NEAR_GROWTH if passed >= self._quantile * self._count(stage) / 2 else _GROWTH
            if lead <= budget or (lead == math.inf and growth * budget > most):
                break
            points = [
                p for p in points if outcomes[p].cost == math.inf and not outcomes[p].exhausted
            ]
            budget = min(growth * max(budget, 1), lead)
        return outcomes

    def _descend(self, stage: int, outcomes: Outcomes, spacing: float = 0) -> Searching[Point]:
        """Move until no neighbour is better. None is followed beyond the leader's passage."""
        moves = 0
        while True:
            best = min(outcomes, key=lambda point: outcomes[point].rank)  # the earliest, of equals
            points = self._new(self._around(best, spacing or _STAGES[stage][0]), outcomes)
            is_lost = stage == 0 and not outcomes[best].passed
            if not points or is_lost or moves == self._most_moves[stage]:
                return best
            moves += 1
            outcomes |= yield from self._try(stage, points, outcomes[best].cost)
            if not any(outcome.passed for outcome in outcomes.values()):
                return min(outcomes, key=lambda point: outcomes[point].rank)

    def _count(self, stage: int) -> int:
        """The replicas for each setting."""
        if stage == MEASURING:
            return self._replicas
        _, share, fewest = _STAGES[stage]
        # A quantile in a tail rests on the few replicas beyond it.
        rarity = 0.5 / min(self._quantile, 1 - self._quantile)
        return min(math.ceil(max(share * self._replicas, fewest * rarity)), self._replicas)

    def _try(self, stage: int, points: list[Point], budget: float) -> Searching[Outcomes]:
        count = self._count(stage)
        known = {p: self._lucky[p] for p in points if stage == 0 and p in self._lucky}
        if not (points := [point for point in points if point not in known]):
            return known
        outcomes = yield [Trial(stage, self._setting(p), count, budget) for p in points]
        return known | dict(zip(points, outcomes, strict=True))

    def _measure(self, point: Point, expected: float, patience: float) -> Searching[bool]:
        """Follow new replicas until enough have passed for an interval, and for a bootstrap.

        Return False if the expected cost was only luck.
        """
        budget = 2 * max(expected, 1)
        while True:
            (outcome,) = yield [Trial(MEASURING, self._setting(point), self._replicas, budget)]
            was_lucky = outcome.cost == math.inf and budget >= patience * max(expected, 1)
            # Replicas that hover near the level may never be enough, however long they run.
            is_far = budget >= _LUCK * max(outcome.cost, 1)
            if outcome.exhausted or outcome.passed >= self._enough or was_lucky or is_far:
                return not _were_given_up([outcome])
            budget *= _GROWTH

    def _passing(self, chance: float) -> int:
        """That quantile of the number of measured replicas that pass, at the true answer."""
        count = self._replicas
        return next(k for k in range(count + 1) if bdtr(k, count, self._quantile) > chance)

    def _setting(self, point: Point) -> Setting:
        return tuple(span.at(k) for span, k in zip(self._ranges, point, strict=True))

    def _around(self, point: Point, spacing: float) -> list[Point]:
        """Diagonals too: a step size and a batch are best along one."""
        return list(itertools.product(*((k, k - spacing, k + spacing) for k in point)))

    def _is_open(self, point: Point) -> bool:
        pairs = zip(self._ranges, point, strict=True)
        within = all(-_REACH <= k <= span.points + _REACH for span, k in pairs)
        return within and self._allows(self._setting(point))

    def _new(self, points: Iterable[Point], outcomes: Outcomes) -> list[Point]:
        """Those that can be run, less any that round to a setting that was tried."""
        known, new = set(map(self._setting, outcomes)), []
        for point in points:
            if self._setting(point) not in known and self._is_open(point):
                known.add(self._setting(point))
                new.append(point)
        return new

    def _is_at_edge(self, point: Point) -> bool:
        return not all(map(self._is_open, self._around(point, 1)))
