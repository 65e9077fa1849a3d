"""Keep leaps clear of the passage levels, so that every passage is made by an exact step."""

import math

from ..jit import inline, outline
from ..tables import Ledger, height
from .chart import Chart, point_at
from .plane import Matrix, Vector

_SIGMAS = 5.0  # Brownian motion strays so far, in one direction, with probability 6e-7
_ROUNDING = 1e-15  # a few units in the last place


@inline
def envelope(
    early: Vector, end: Vector, spread: Matrix, relaxations: float
) -> tuple[float, float, float]:
    """Bounds on a leap's whole path: the least and the most ξ₁, and the most |ξ₂|.

    `early` is the mean after a third of it. Each relaxation time is a fresh chance to stray.
    """
    sigmas = math.sqrt(_SIGMAS**2 + 2 * math.log1p(relaxations))
    first = abs(3 * early[0] - end[0]) / 2 + sigmas * math.sqrt(spread[0])
    second = abs(3 * early[1] - end[1]) / 2 + sigmas * math.sqrt(spread[3])
    return min(end[0], 0.0) - first, max(end[0], 0.0) + first, abs(end[1]) + second


@outline
def share_of_gap(
    chart: Chart, bounds: tuple[float, float, float], ledger: Ledger, level: float, shortest: int
) -> float:
    """How much of the way to the level a path within these bounds can go.

    Exact steps that are lost in the rounding of m₁ would never get there, so a leap may always
    go as far as the rounding errors of the `shortest` leap's steps.
    """
    direction, kept = ledger.direction, ledger.kept_bits
    least, most, sideways = bounds
    m1 = lowest = highest = chart.centre[0]
    pole = -chart.radius / m1  # the ξ₁ at which |m₁| = 1
    for first in least, most, min(max(pole, least), most):
        for second in 0.0, sideways:
            reached = point_at(chart, (first, second))[0]
            lowest, highest = min(lowest, reached), max(highest, reached)
    now = top = height(m1, direction, kept)
    for reached in lowest, highest, min(max(0.0, lowest), highest):
        top = max(top, height(reached, direction, kept))
    return (top - now) / max(level - now, _ROUNDING * shortest * abs(level))
