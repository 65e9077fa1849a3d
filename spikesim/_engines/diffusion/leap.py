"""The law of one leap, how far it strains the approximation, and how near a level it may come.

The chain is linearised where the leap starts, ξ ← ξ + J·ξ + force + noise, and summed exactly by
doubling, which is stable however stiff J is. What that leaves out of the drift is averaged over the
leap's own Gaussian, after a third of it and at its end (Radau's nodes), and fed back as a force. So
the fast direction's fluctuations do drive the slow one. Every passage is made by an exact step.
"""

import math
from typing import NamedTuple

from ..._compile.jit import inline, outline
from ..._compile.simd import Pointer
from ..tracker import Tracker, oriented
from .geometry import (
    IDENTITY,
    ZERO,
    Chart,
    Matrix,
    Vector,
    along,
    apply,
    cholesky,
    dot,
    inverse,
    plus,
    point_at,
    sandwich,
    scaled,
    spectrum,
    times,
)
from .step import Setting, step_law
from .table import Table


class Span(NamedTuple):
    """What some steps do to ξ = 0. With A = I + J, sums run over t < steps."""

    steps: float
    growth: Matrix  # A^steps − I, which keeps the digits of a tiny J
    push: Matrix  # Σ A^(steps − 1 − t): the response to a constant force
    ramp: Matrix  # Σ A^(steps − 1 − t)·t: to a force that grows with t
    spread: Matrix  # the covariance


@inline
def _then(first: Span, second: Span) -> Span:
    carry = plus(IDENTITY, 1.0, second.growth)
    return Span(
        first.steps + second.steps,
        plus(second.growth, 1.0, times(carry, first.growth)),
        plus(second.push, 1.0, times(carry, first.push)),
        plus(plus(second.ramp, first.steps, second.push), 1.0, times(carry, first.ramp)),
        plus(second.spread, 1.0, sandwich(carry, first.spread)),
    )


@outline
def span_of(jacobian: Matrix, covariance: Matrix, steps: int) -> Span:
    total = Span(0.0, ZERO, ZERO, ZERO, ZERO)
    power = Span(1.0, jacobian, IDENTITY, ZERO, covariance)
    while steps:
        if steps & 1:
            total = _then(total, power)
        power, steps = _then(power, power), steps >> 1
    return total


_NUDGE = 1e-5  # for differences, as a share of the distance to the nearest singularity
_SLACK = 5.0  # tolerances by which what the leap averages over may vary within it


class Linearised(NamedTuple):
    """One step from the centre of a chart."""

    drift: Vector
    jacobian: Matrix
    covariance: Matrix


class Leap(NamedTuple):
    early: Vector  # the mean after a third of it
    mean: Vector
    spread: Matrix  # its covariance, if that of a step stayed as it is at the start
    step_covariance: Matrix  # averaged over the leap
    strain: float  # at most 1 within the tolerance, and roughly in proportion to the length


@outline
def linearise(
    table: Table, setting: Setting, chart: Chart, size: float, scratch: Pointer
) -> Linearised:
    nudge = _NUDGE * (chart.centre[2] if setting.others else chart.radius)
    drift, covariance = step_law(table, setting, chart, (0.0, 0.0), size, scratch)
    jacobian = ZERO
    for xi in (nudge, 0.0), (-nudge, 0.0), (0.0, nudge), (0.0, -nudge):
        change = along(step_law(table, setting, chart, xi, size, scratch)[0], -1.0, drift)
        column = change[0] * xi[0], change[0] * xi[1], change[1] * xi[0], change[1] * xi[1]
        jacobian = plus(jacobian, 0.5 / (nudge * nudge), column)
    return Linearised(drift, jacobian, covariance)


@inline
def worse(first: float, second: float) -> float:
    """The larger, where NaN counts as infinite."""
    return math.inf if math.isnan(first + second) else max(first, second)


@outline
def _probe(
    table: Table,
    setting: Setting,
    chart: Chart,
    start: Linearised,
    span: Span,
    size: float,
    scratch: Pointer,
) -> tuple[Vector, Matrix, float]:
    """Average the drift's remainder and a step's covariance over where a span ends.

    Also return the strain. Four points integrate cubics exactly.
    """
    mean, root = apply(span.push, start.drift), cholesky(span.spread)
    length = dot(mean, mean)
    per_length, per_noise = inverse(plus(span.spread, length, IDENTITY)), inverse(start.covariance)
    remainder, covariance = (0.0, 0.0), ZERO
    bending, varying = 0.0, worse(length, span.spread[0] + span.spread[3])
    for normal in (1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0):
        xi = along(mean, math.sqrt(2), apply(root, normal))
        drift, noise = step_law(table, setting, chart, xi, size, scratch)
        missed = along(along(drift, -1.0, start.drift), -1.0, apply(start.jacobian, xi))
        remainder, covariance = along(remainder, 0.25, missed), plus(covariance, 0.25, noise)
        shift = apply(span.push, missed)
        bending = worse(bending, dot(shift, apply(per_length, shift)))
        change = spectrum(times(per_noise, plus(noise, -1.0, start.covariance)))[1]
        varying = worse(varying, change * change)
    strain = worse(
        math.sqrt(math.sqrt(bending) / setting.tolerance),
        math.sqrt(varying) / (_SLACK * setting.tolerance),
    )
    return remainder, covariance, strain


@outline
def plan_leap(
    table: Table,
    setting: Setting,
    chart: Chart,
    start: Linearised,
    steps: int,
    sizes: Vector,
    scratch: Pointer,
) -> Leap:
    """`sizes` are the step sizes after a third of the steps, and at the last."""
    third = span_of(start.jacobian, start.covariance, steps // 3)
    whole = span_of(start.jacobian, start.covariance, steps)
    early, early_noise, early_strain = _probe(
        table, setting, chart, start, third, sizes[0], scratch
    )
    late, late_noise, late_strain = _probe(table, setting, chart, start, whole, sizes[1], scratch)

    slope = scaled(1 / (whole.steps - third.steps), along(late, -1.0, early))
    force = along(along(start.drift, 1.0, early), -third.steps, slope)
    growing = spectrum(start.jacobian)[0] * whole.steps  # beyond e-fold the remainder is no ramp
    return Leap(
        apply(third.push, start.drift),
        along(apply(whole.push, force), 1.0, apply(whole.ramp, slope)),
        whole.spread,
        plus(plus(ZERO, 0.75, early_noise), 0.25, late_noise),
        worse(worse(early_strain, late_strain), growing),
    )


@inline
def landing(start: Linearised, leap: Leap, steps: int, normals: Vector) -> Vector:
    spread = span_of(start.jacobian, leap.step_covariance, steps).spread
    return along(leap.mean, 1.0, apply(cholesky(spread), normals))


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
    chart: Chart, bounds: tuple[float, float, float], tracker: Tracker, level: float, shortest: int
) -> float:
    """How much of the way to the level a path within these bounds can go.

    Exact steps that are lost in the rounding of m₁ would never get there, so a leap may always
    go as far as the rounding errors of the `shortest` leap's steps.
    """
    direction, kept = tracker.direction, tracker.kept_bits
    least, most, sideways = bounds
    m1 = lowest = highest = chart.centre[0]
    pole = -chart.radius / m1  # the ξ₁ at which |m₁| = 1
    for first in least, most, min(max(pole, least), most):
        for second in 0.0, sideways:
            reached = point_at(chart, (first, second))[0]
            lowest, highest = min(lowest, reached), max(highest, reached)
    now = top = oriented(m1, direction, kept)
    for reached in lowest, highest, min(max(0.0, lowest), highest):
        top = max(top, oriented(reached, direction, kept))
    return (top - now) / max(level - now, _ROUNDING * shortest * abs(level))
