"""The law of one leap, and how far it strains the approximation.

The chain is linearised where the leap starts. What that leaves out of the drift is averaged over
the leap's own Gaussian, after a third of it and at its end (Radau's nodes), and fed back as a
force. So the fast direction's fluctuations do drive the slow one.
"""

import math
from typing import NamedTuple

from ..jit import inline, outline
from ..simd import Pointer
from .chart import Chart
from .linear import Span, span_of
from .plane import (
    IDENTITY,
    ZERO,
    Matrix,
    Vector,
    along,
    apply,
    cholesky,
    dot,
    inverse,
    plus,
    scaled,
    spectrum,
    times,
)
from .step import Setting, step_law
from .table import Table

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
