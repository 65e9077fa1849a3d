"""Which starts the plain flow takes to the optimum."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._model import Model
from ._drift import constant_strength
from ._fixed_points import FixedPoint, fixed_points_of
from ._flow import Path
from ._landscape import Landscape
from ._law import Points, Reals
from ._loss import landscape_of
from ._slow_line import SlowLine

Flags = NDArray[np.bool_]

_TOLERANCE = 1e-5  # of one step, relative to the distance from the origin
_ARRIVED = 1e-3  # the distance from a stable point at which a path belongs to it
_MOST_STEPS = 3000
_CHUNK = 2**15


def in_basin(model: Model, m1: ArrayLike, m2: ArrayLike = 0.0) -> Any:
    """Whether the plain flow from each point ends at a global minimum of the loss, however late.

    That minimum is v₀ when student and teacher are the same and the loss is "square", and −v₀ too
    for an even activation. NaN gives False. Points within about 0.001 of the basin's boundary may
    fall on either side.
    """
    landscape, points = landscape_of(model), Points(m1, m2)
    return points.shaped(basin_of(landscape, points.m1, points.m2), False)


def basin_of(landscape: Landscape, m1: Reals, m2: Reals) -> Flags:
    rests = fixed_points_of(landscape)
    if landscape.law.one_dimensional:
        return _between_rests(rests, m1)
    found = np.zeros(len(m1), bool)
    for first in range(0, len(m1), _CHUNK):
        some = slice(first, first + _CHUNK)
        found[some] = _follow(landscape, rests, m1[some], m2[some])
    return found


def _between_rests(rests: list[FixedPoint], m1: Reals) -> Flags:
    """In one dimension a minimum attracts everything up to the next fixed points."""
    places = np.array([rest.m1 for rest in rests])
    found = np.zeros(len(m1), bool)
    for best in (rest.m1 for rest in rests if rest.optimal):
        low, high = places[places < best].max(initial=-2), places[places > best].min(initial=2)
        found |= (low < m1) & (m1 < high)
    return found


def _follow(landscape: Landscape, rests: list[FixedPoint], m1: Reals, m2: Reals) -> Flags:
    """Bogacki–Shampine steps on the sphere, each point with its own step size."""
    # The loss only falls, so below that of every other fixed point the optimum is certain.
    lowest_other = min(rest.loss for rest in rests if not rest.optimal)
    certain = lowest_other - max(1e-6 * (lowest_other - rests[0].loss), landscape.resolution)

    def rates(state: Reals) -> Reals:
        x, y, q = state / np.sqrt(np.square(state).sum(0))
        v1, v2, growth = landscape.velocity(landscape.at(x, y, q * q))
        return np.array([v1, v2, growth * q])

    slow_line = SlowLine(landscape)
    found, members = np.zeros(len(m1), bool), np.arange(len(m1))
    state = np.array([m1, m2, np.sqrt(landscape.at(m1, m2).q2)])
    k1 = rates(state)
    step = 1e-3 * np.maximum(np.hypot(m1, m2), 1e-6) / np.maximum(np.abs(k1).max(0), 1e-200)
    for count in range(_MOST_STEPS):
        if count % 4 == 0:
            resting = slow_line.slide(state)
            k1 = rates(state)
            won = landscape.loss(landscape.at(state[0], state[1], state[2] ** 2)) < certain
            found[members[won]] = True
            going = ~(won | resting | _at_rest(rests, state) | ~k1.any(0))
            members, state, k1, step = members[going], state[:, going], k1[:, going], step[going]
            if not len(members):
                return found
        k2 = rates(state + step / 2 * k1)
        k3 = rates(state + 0.75 * step * k2)
        moved = state + step / 9 * (2 * k1 + 3 * k2 + 4 * k3)
        moved /= np.sqrt(np.square(moved).sum(0))
        k4 = rates(moved)
        error = step * np.abs(-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4).max(0) / 72
        ratio = error / (_TOLERANCE * np.maximum(np.hypot(state[0], state[1]), 1e-6)) + 1e-9
        state, k1 = np.where(ratio <= 1, moved, state), np.where(ratio <= 1, k4, k1)
        step = step * np.clip(0.8 / np.cbrt(ratio), 0.2, 4)
    for member, (x, y, _) in zip(members, state.T.tolist(), strict=True):  # the stiffest few
        path = Path(landscape, (x, y), constant_strength(0.0), 1e-7)
        losses = (
            landscape.loss(landscape.at(*solver.y[:2])) for solver in path.steps(path.patience())
        )
        found[member] = any(loss < certain for loss in losses)
    return found


def _at_rest(rests: list[FixedPoint], state: Reals) -> Flags:
    """At a stable point, or so close to any other that only rounding could lead away."""
    found = np.zeros(state.shape[1], bool)
    for rest in rests:
        if not rest.optimal:
            distance = np.hypot(state[0] - rest.m1, state[1] - rest.m2)
            found |= distance < (_ARRIVED if rest.stability == "stable" else 1e-12)
    return found
