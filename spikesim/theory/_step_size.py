"""A step size that should work."""

import math
from typing import Any

import numpy as np

from .._checks import whole
from .._limits import MAX_BATCH
from .._model import Model
from ._drift import constant_strength
from ._flow import Path, checked_level
from ._landscape import Landscape
from ._law import NoAnswerError, Reals
from ._loss import landscape_of
from ._starts import typical_overlaps
from ._symmetry import sign_blind

_DELAY = 1.25  # how much longer than the plain flow the corrected flow may take
_STABLE = 0.2  # step size × curvature; gradient descent is unstable from 2
_FEWEST_STEPS = 100


def suggest_step_size(model: Model, start: Any, *, batch: int = 1, level: float = 0.9) -> float:
    """A constant step size s (not δ = d·s) with which SGD from `start` should reach `level`.

    It is a rule of thumb: the largest step whose drift delays the flow by at most a quarter, on its
    way to halfway between the level and 1, and which is small against the loss's curvature.
    """
    landscape, level = landscape_of(model), checked_level(level)
    batch, point = whole("batch", batch, 1, MAX_BATCH), typical_overlaps(model, start)
    absolute = sign_blind(landscape.law)

    def path(strength: float) -> Path:
        return Path(landscape, point, constant_strength(strength), 1e-7)

    reached = abs(point[0]) if absolute else point[0]
    if reached > 0.999:  # nothing is left to learn, so take a step that would come back here
        point, reached = (math.copysign(0.99, point[0]), 0.0), 0.99
    goal = (1 + max(level, reached)) / 2
    plain = path(0).passage(goal, absolute)
    if plain == math.inf:
        goal, plain = level, path(0).passage(level, absolute)
    if plain in (0, math.inf):
        outcome = "never reaches" if plain else "does not climb far above"
        raise NoAnswerError(
            f"no step size can be suggested: from (m1, m2) = ({point[0]:.3g}, {point[1]:.3g}) the "
            f"population flow itself {outcome} m1 = {level:g}. Try another start or level."
        )
    # Independent of d, the drift has the strength δ/2b. The spike adds λ to E|a|² = d.
    per_step = (model.d + model.lam) / (2 * batch)
    visited = path(0).at(np.linspace(0, plain, 33))
    high = per_step * min(_STABLE / _curvature(landscape, visited), plain / _FEWEST_STEPS)

    def works(strength: float) -> bool:
        return path(strength).passage(goal, absolute, _DELAY * plain) < math.inf

    # A drift that acts a thousand times over the whole path is too strong for certain.
    noise = landscape.mean_square_slope(landscape.at(*visited)).mean()
    low = high = min(high, 1e3 / (noise * plain))
    for _ in range(60):
        if works(low):
            break
        low, high = low / 8, low
    else:
        raise NoAnswerError("no step size can be suggested: the start is on the edge of the basin")
    while high > 1.05 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if works(middle) else (low, middle)
    return float(low / per_step)


def _curvature(landscape: Landscape, visited: Reals) -> float:
    """The largest rate at which the velocity changes with position, along a path."""
    step = 1e-4
    m1, m2 = (1 - 2 * step) * visited
    here, *near = (
        np.array(landscape.velocity(landscape.at(m1 + a, m2 + b))[:2])
        for a, b in [(0, 0), (step, 0), (0, step)]
    )
    return float(np.sqrt(np.square(near - here).sum((0, 1))).max()) / step
