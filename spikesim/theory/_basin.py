"""Which starts the plain flow takes to the optimum."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._model import Model
from ._fixed_points import FixedPoint, fixed_points_of
from ._landscape import Landscape
from ._law import NoAnswerError, Points, Reals
from ._loss import landscape_of
from ._slow_line import SlowLine
from ._swarm import Swarm

Flags = NDArray[np.bool_]
Indices = NDArray[np.int_]

_ARRIVED = 1e-3  # the distance from a stable point at which a path belongs to it
_MOST_ROUNDS = 2000
_CHUNK = 2**13


def in_basin(model: Model, m1: ArrayLike, m2: ArrayLike = 0.0) -> Any:
    """Whether the plain flow from each point ends at a global minimum of the loss, however late.

    That minimum is v₀ when student and teacher are the same and the loss is "square", and −v₀ too
    for an even activation. NaN gives False. Points within about 0.001 of the basin's boundary may
    fall on either side.
    """
    landscape, points = landscape_of(model), Points(m1, m2)
    return points.shaped(basin_of(landscape, points.m1, points.m2), False)


def basin_of(landscape: Landscape, m1: Reals, m2: Reals) -> Flags:
    return destinations(landscape, m1, m2) >= 0


def destinations(landscape: Landscape, m1: Reals, m2: Reals) -> Indices:
    """Which optimum each point flows to, counted from the largest m₁ down, or −1 for none."""
    rests = fixed_points_of(landscape)
    if landscape.law.one_dimensional:
        return _between_rests(rests, m1)
    found = np.empty(len(m1), int)
    for first in range(0, len(m1), _CHUNK):
        some = slice(first, first + _CHUNK)
        found[some] = _follow(landscape, rests, m1[some], m2[some])
    return found


def _between_rests(rests: list[FixedPoint], m1: Reals) -> Indices:
    """In one dimension a minimum attracts everything up to the next fixed points."""
    places = np.array([rest.m1 for rest in rests])
    found = np.full(len(m1), -1)
    for index, best in enumerate(rest.m1 for rest in rests if rest.optimal):
        low, high = places[places < best].max(initial=-2), places[places > best].min(initial=2)
        found[(low < m1) & (m1 < high)] = index
    return found


def _follow(landscape: Landscape, rests: list[FixedPoint], m1: Reals, m2: Reals) -> Indices:
    """Integrate all points side by side, each until its fate is known."""
    optima = np.array([(rest.m1, rest.m2) for rest in rests if rest.optimal])
    # The loss only falls, so below that of every other fixed point an optimum is certain.
    lowest_other = min(rest.loss for rest in rests if not rest.optimal)
    certain = lowest_other - max(1e-6 * (lowest_other - rests[0].loss), landscape.resolution)
    slow_line, swarm = SlowLine(landscape), Swarm(landscape, m1, m2)
    found, members = np.full(len(m1), -1), np.arange(len(m1))
    for _ in range(_MOST_ROUNDS):
        state = swarm.state
        lost = slow_line.slide(state) | _at_rest(rests, state) | swarm.stalled
        won = landscape.loss(landscape.at(state[0], state[1], state[2] ** 2)) < certain
        distances = np.square(state[:2] - optima[:, :, None]).sum(1)
        if len(optima) > 1:  # which of them is certain only near it
            won &= distances.min(0) < distances.max(0) / 100
        found[members[won]] = distances.argmin(0)[won]
        members = members[~(won | lost)]
        if not len(members):
            return found
        swarm.keep(~(won | lost))
        swarm.advance(3)
    raise NoAnswerError(
        f"the flow from (m1, m2) = ({m1[members[0]]:.6g}, {m2[members[0]]:.6g}) does not settle, "
        "so its fate is unknown"
    )


def _at_rest(rests: list[FixedPoint], state: Reals) -> Flags:
    """At a stable point, or so close to any other that the start was on the basin's edge."""
    found = np.zeros(state.shape[1], bool)
    for rest in rests:
        if not rest.optimal:
            distance = np.hypot(state[0] - rest.m1, state[1] - rest.m2)
            found |= distance < (_ARRIVED if rest.stability == "stable" else 1e-8)
    return found
