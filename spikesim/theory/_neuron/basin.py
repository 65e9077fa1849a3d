"""The flow from many starts at once: which reach the optimum, and when they pass a level."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._model.neuron import Model
from ..._spec.arrays import Flags, Integers, Reals
from ..._spec.limits import MAX_STEPS
from ..._spec.update_rule import FROZEN, Pieces, elapsed_time, size_at
from .._answers import NoAnswerError
from .fixed_points import FixedPoint, clustered, fixed_points_of
from .flow import Path, Point
from .landscape import Landscape, landscape_of
from .law import Points

_ARRIVED = 1e-3  # the distance from a stable point at which a path belongs to it
_MOST_ROUNDS = 2000
_CHUNK = 2**13
_MOST_PASSAGE_ROUNDS = 5000
_GAMMA = 1 / (2 + math.sqrt(2))


def in_basin(model: Model, m1: ArrayLike, m2: ArrayLike = 0.0) -> Any:
    """Whether the plain flow from each point ends at a global minimum of the loss, however late.

    That minimum is v₀ when student and teacher are the same and the loss is "square", and −v₀ too
    for an even activation. NaN gives False. Points within about 0.001 of the basin's boundary may
    fall on either side.

    Args:
        model: A `Model`.
        m1: The overlap with the target: a number or an array.
        m2: The overlap with the spike's part orthogonal to the target, broadcast with `m1`.

    Returns:
        Booleans, in the shape of the overlaps.

    Example:
        >>> theory.in_basin(Model("hermite3", d=1000, lam=0.5, eta=1.0), m1=[0.1, 0.2])
        array([False,  True])
    """
    landscape, points = landscape_of(model), Points(m1, m2)
    return points.shaped(basin_of(landscape, points.m1, points.m2), False)


def basin_of(landscape: Landscape, m1: Reals, m2: Reals) -> Flags:
    return destinations(landscape, m1, m2) >= 0


def destinations(landscape: Landscape, m1: Reals, m2: Reals) -> Integers:
    """Which optimum each point flows to, counted from the largest m₁ down, or −1 for none."""
    rests = fixed_points_of(landscape)
    if landscape.law.one_dimensional:
        return _between_rests(rests, m1)
    ends = np.empty(len(m1), int)
    for first in range(0, len(m1), _CHUNK):
        chunk = slice(first, first + _CHUNK)
        ends[chunk] = _follow(landscape, rests, m1[chunk], m2[chunk])
    return ends


def _between_rests(rests: list[FixedPoint], m1: Reals) -> Integers:
    """In one dimension a minimum attracts everything up to the next fixed points."""
    places = np.array([rest.m1 for rest in rests])
    ends = np.full(len(m1), -1)
    for index, best in enumerate(rest.m1 for rest in rests if rest.optimal):
        low, high = places[places < best].max(initial=-2), places[places > best].min(initial=2)
        ends[(low < m1) & (m1 < high)] = index
    return ends


def _follow(landscape: Landscape, rests: list[FixedPoint], m1: Reals, m2: Reals) -> Integers:
    """Integrate all points side by side, each until its destination is known."""
    optima = np.array([(rest.m1, rest.m2) for rest in rests if rest.optimal])
    # The loss only falls, so below that of every other fixed point an optimum is certain.
    lowest_other = min(rest.loss for rest in rests if not rest.optimal)
    certain = lowest_other - max(1e-6 * (lowest_other - rests[0].loss), landscape.resolution)
    slow_line, paths = _SlowLine(landscape), _Paths(landscape, m1, m2)
    ends, members = np.full(len(m1), -1), np.arange(len(m1))
    for _ in range(_MOST_ROUNDS):
        state = paths.state
        lost = slow_line.slide(state) | _at_rest(rests, state) | paths.stalled
        won = landscape.loss(landscape.at(state[0], state[1], state[2] ** 2)) < certain
        distances = np.square(state[:2] - optima[:, :, None]).sum(1)
        if len(optima) > 1:  # the loss cannot say which optimum, so wait until one is near
            won &= distances.min(0) < distances.max(0) / 100
        ends[members[won]] = distances.argmin(0)[won]
        members = members[~(won | lost)]
        if not len(members):
            return ends
        paths.keep(~(won | lost))
        paths.advance(3)
    raise NoAnswerError(
        f"the flow from (m1, m2) = ({m1[members[0]]:.6g}, {m2[members[0]]:.6g}) does not settle, "
        "so its destination is unknown"
    )


def _at_rest(rests: list[FixedPoint], state: Reals) -> Flags:
    """At a stable point, or so close to any other that the start was on the basin's edge."""
    resting = np.zeros(state.shape[1], bool)
    for rest in rests:
        if not rest.optimal:
            distance = np.hypot(state[0] - rest.m1, state[1] - rest.m2)
            resting |= distance < (_ARRIVED if rest.stability == "stable" else 1e-8)
    return resting


def passage_times(
    landscape: Landscape,
    starts: Reals,
    level: float | Reals,
    d: int,
    sizes: Pieces = FROZEN,
    batch: int = 1,
) -> Reals:
    """For each column (m₁, m₂), to about 1%, or infinity. Step sizes add their drift."""
    begins, strengths = _staircase(sizes, d / (2 * batch))
    ends, chance = np.append(begins[1:], math.inf), 1 / math.sqrt(d)
    columns = np.vstack([starts, np.broadcast_to(level, starts.shape[1])])
    columns[1] *= not landscape.law.one_dimensional
    distinct, places = np.unique(columns, axis=1, return_inverse=True)
    starts, levels = distinct[:2], distinct[2]
    # The plain flow would never leave the rim, as SGD does at once.
    inside = starts * np.minimum(1, (1 - 1e-6) / np.maximum(np.hypot(*starts), 0.5))
    patience = begins[-1] + Path(landscape, (chance / 10, 0)).patience()
    origin_rests = landscape.origin_rests
    reached = np.abs if landscape.law.sign_blind else np.positive

    times = np.where(reached(starts[0]) >= levels, 0, math.inf)
    members = np.flatnonzero(times)
    tolerance = 5e-4 if len(levels) > 1 else 1e-5  # drawn starts scatter far more than that
    paths = _Paths(landscape, inside[0, members], inside[1, members], tolerance, chance)
    for _ in range(_MOST_PASSAGE_ROUNDS):
        if not len(members):
            return times[places.ravel()]
        began, before = paths.time, reached(paths.state[0])
        piece = np.searchsorted(begins, began, "right") - 1
        paths.strength = strengths[piece]
        paths.step = np.minimum(paths.step, ends[piece] * (1 + 1e-12) - began)
        paths.advance(1)
        after = reached(paths.state[0])
        won = after >= levels[members]
        part = (levels[members] - before)[won] / (after - before)[won]
        times[members[won]] = began[won] + part * (paths.time - began)[won]
        erased = origin_rests & (np.hypot(*paths.state[:2]) < chance / 100) & (after < before)
        going = ~(won | erased | paths.stalled | (paths.time > patience))
        members = members[going]
        paths.keep(going)
    m1, m2 = starts[:, members[0]]
    raise NoAnswerError(f"the flow from (m1, m2) = ({m1:.6g}, {m2:.6g}) does not settle")


def _staircase(sizes: Pieces, per_size: float) -> tuple[Reals, Reals]:
    """When the drift's strength changes, and to what. A smooth decay becomes steps of 10%."""
    steps = {start for start, _, _ in sizes}
    for start, _, power in sizes:
        growth = np.arange(100) * 0.1 / power if power else np.empty(0)
        steps |= set(map(int, start * np.exp(growth[growth < math.log(MAX_STEPS / max(start, 1))])))
    first = sorted(steps)
    middles = [(a + b - 1) // 2 for a, b in zip(first, [*first[1:], first[-1] + 1], strict=True)]
    strengths = [per_size * size_at(sizes, step) for step in middles]
    return elapsed_time(sizes, np.array(first)), np.array(strengths)


def median_passer(starts: Reals, times: Reals) -> Point:
    """Of the starts that reach the level, the one that takes the median time."""
    m1, m2 = starts[:, np.argsort(times)[(np.isfinite(times).sum() - 1) // 2]].tolist()
    return m1, m2


class _SlowLine:
    """A short cut along the line orthogonal to the spike.

    Where the flow crawls along it, only its direction matters. Explicit steps there would be as
    many as the ratio of the fast and slow rates, which has no bound.
    """

    def __init__(self, landscape: Landscape) -> None:
        self.law = law = landscape.law
        self.places = places = clustered()
        alpha, beta = landscape.slopes(landscape.at(law.eta2 * places, -law.eta1 * places))
        heading = (-np.sign(beta) * (np.abs(beta) > landscape.resolution)).astype(int)
        pull = alpha * np.abs(places)
        slow = np.abs(beta) * law.eta2 < 0.02 * law.lam * pull
        straight = np.abs(beta) * (1 + law.lam) * law.eta1**2 < 0.1 * law.eta2 * pull
        self.crawls = slow & straight & (np.abs(places) < 0.99)
        origin_rests = landscape.origin_rests
        # From each place: where the crawl ends, and whether that is a fixed point.
        self.exits, self.rests = np.arange(len(places)), self.crawls & (heading == 0)
        for way in 1, -1:
            for at in np.flatnonzero(self.crawls & (heading == way))[::-way].tolist():
                blocked = origin_rests and places[at] * places[at + way] < 0
                if heading[at + way] == way and not blocked:
                    self.exits[at], self.rests[at] = self.exits[at + way], self.rests[at + way]
                else:
                    self.rests[at] = True

    def slide(self, state: Reals) -> Flags:
        """Move the crawling columns (m₁, m₂, q) on, in place, and tell which have come to rest."""
        law = self.law
        along = law.eta2 * state[0] - law.eta1 * state[1]
        across = np.abs(law.eta1 * state[0] + law.eta2 * state[1])
        # Close enough that falling on the line changes the covariance of u and w but little.
        is_unpulled = (1 + law.lam) * law.eta1 * across < 0.2 * law.eta2 * np.abs(along)
        close = (across < 0.04 * np.abs(along)) & is_unpulled
        members = np.flatnonzero(close)
        nearest = np.searchsorted((self.places[1:] + self.places[:-1]) / 2, along[members])
        members, nearest = members[self.crawls[nearest]], nearest[self.crawls[nearest]]
        place = self.places[self.exits[nearest]]
        state[:, members] = law.eta2 * place, -law.eta1 * place, np.sqrt(1 - place * place)
        resting = np.zeros(state.shape[1], bool)
        resting[members] = self.rests[nearest]
        return resting


class _Paths:
    """Many paths side by side, each with its own step size, on unit vectors (m₁, m₂, q).

    A spike makes the flow stiff, and SciPy's stiff solvers take one path at a time. This is
    the Rosenbrock pair of orders 2 and 3 from Shampine and Reichelt, "The MATLAB ODE Suite"
    (doi:10.1137/S1064827594276424).

    The `tolerance` of one step is relative to the distance from the origin and, for m₁, to
    |m₁| + `floor` if that is less. `strength` is the drift's δ/2b for each path.
    """

    def __init__(
        self, landscape: Landscape, m1: Reals, m2: Reals, tolerance: float = 1e-4, floor: float = 1
    ) -> None:
        self.landscape, self.tolerance, self.floor = landscape, tolerance, floor
        self.time, self.strength = np.zeros(len(m1)), np.zeros(len(m1))
        self.state = np.array([m1, m2, np.sqrt(landscape.at(m1, m2).q2)])
        speed = np.abs(self._rates(self.state)).max(0)
        self.step = 0.03 * self._scale() / np.maximum(speed, 1e-100)

    @property
    def stalled(self) -> Flags:
        """Only a path at rest lets its step grow without bound."""
        return self.step > 1e80

    def keep(self, chosen: Flags) -> None:
        self.state, self.step = self.state[:, chosen], self.step[chosen]
        self.time, self.strength = self.time[chosen], self.strength[chosen]

    def _scale(self) -> Reals:
        return np.sqrt(self.state[0] ** 2 + self.state[1] ** 2) + 1e-9

    def _rates(self, state: Reals) -> Reals:
        m1, m2, q = _unit(state)
        pair = self.landscape.at(m1, m2, q * q)
        v1, v2, growth = self.landscape.velocity(pair)
        if not self.strength.any():
            return np.array([v1, v2, growth * q])
        pull = self.strength * self.landscape.mean_square_slope(pair)
        spread = pull * (m1 * m1 + m2 * m2) / np.maximum(q, 1e-9)
        return np.array([v1 - pull * m1, v2 - pull * m2, growth * q + spread])

    def advance(self, attempts: int) -> None:
        start = self._rates(self.state)
        for _ in range(attempts):
            start = self._attempt(start)

    def _attempt(self, start: Reals) -> Reals:
        """Try one step from where the rates are `start`, and return the rates afterwards."""
        state, scale = self.state, self._scale()
        nudge = 1e-7 * scale
        columns = []
        for axis in range(3):
            nudged = state.copy()
            nudged[axis] += nudge
            columns.append((self._rates(nudged) - start) / nudge)
        # A long implicit step would damp a small q that is about to grow away from the rim.
        step = np.minimum(self.step, 1 / np.maximum(columns[2][2], 1e-100))
        a, b, c = (np.eye(3)[axis, :, None] - _GAMMA * step * columns[axis] for axis in range(3))
        rows = _cross(b, c), _cross(c, a), _cross(a, b)
        determinant = _dot(a, rows[0])

        def solve(right: Reals) -> Reals:
            return np.array([_dot(row, right) for row in rows]) / determinant

        with np.errstate(all="ignore"):  # a step that breaks down is rejected
            k1 = solve(start)
            middle = self._rates(_or_else(state + step / 2 * k1, state))
            k2 = solve(middle - k1) + k1
            moved = _unit(_or_else(state + step * k2, state))
            end = self._rates(moved)
            k3 = solve(end - (6 + math.sqrt(2)) * (k2 - middle) - 2 * (k1 - start))
            errors = step / 6 * np.abs(k1 - 2 * k2 + k3) / self.tolerance
            error = np.maximum(errors.max(0) / scale, errors[0] / (np.abs(state[0]) + self.floor))
        accepted = error <= 1
        self.time = self.time + np.where(accepted, step, 0)
        self.state = np.where(accepted, moved, state)
        self.step = step * np.fmin(np.fmax(0.85 / np.cbrt(error + 1e-9), 0.2), 5)
        return np.where(accepted, end, start)


def _or_else(state: Reals, fallback: Reals) -> Reals:
    return np.where(np.abs(state) < 1e100, state, fallback)


def _dot(a: Reals, b: Reals) -> Reals:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _unit(state: Reals) -> Reals:
    return state / np.sqrt(_dot(state, state))


def _cross(a: Reals, b: Reals) -> Reals:
    return np.array([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]])
