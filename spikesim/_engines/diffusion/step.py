"""The mean and covariance of one step of the reduced chain, expanded in the step size.

Up to its length, a step takes X to X + V + (0, 0, W − W·V₃/q − W²/2q). V = −(s/b)·Σ L·t is the
move within the three known coordinates, with L = ∂ℓ/∂u. W = (s/b)²·Σ L²·χ²(d − 3)/2q is what the
move in all the others adds to q, and so what renormalising takes from m₁ and m₂.
"""

import math
from typing import NamedTuple

from ..._compile.jit import inline, outline
from ..._compile.simd import Pointer
from . import moments as at
from .geometry import (
    IDENTITY,
    ZERO,
    Chart,
    Matrix,
    Point,
    Vector,
    along,
    apply,
    chart_at,
    dot,
    inner,
    inverse,
    outer,
    plus,
    point_at,
    sandwich,
    scaled,
    tangent_part,
)
from .moments import MomentTable, look_up


class Setting(NamedTuple):
    """The numbers that the table leaves out."""

    others: float  # d − 3
    batch: float
    noise2: float  # E|ε|², and so on
    noise4: float
    noise5: float
    tolerance: float


class Gradient(NamedTuple):
    """Moments of L, and of t in a point's own chart."""

    lt: Vector
    ll: float
    lltt: Matrix
    lllt: Vector
    llll: float


class Step(NamedTuple):
    """Moments of V, in a point's own chart, and of W."""

    v: Vector
    w: float
    cov_vv: Matrix
    cov_vw: Vector
    var_w: float


@inline
def _read(table: MomentTable, here: Chart, moments: Pointer) -> float:
    return look_up(table, here.centre[0], here.radius, here.f[2], moments)


@inline
def _mix(moments: Pointer, clean: int, factor: float, noisy: int, noise_factor: float) -> float:
    return factor * moments[clean] + noise_factor * moments[noisy]


@inline
def _fourth(setting: Setting, moments: Pointer, g: float, first: int) -> float:
    """E(G + Hε)⁴, from the moments with GGGG, GGHH and HHHH, which begin at `first`."""
    even = _mix(moments, first, g * g, first + 1, 6 * setting.noise2)
    return g * g * even + setting.noise4 * moments[first + 2]


@inline
def _gradient(setting: Setting, here: Chart, moments: Pointer, g: float) -> Gradient:
    sin_phi, gg, noise = -here.f[1], g * g, setting.noise2
    af = sin_phi * _mix(moments, at.GGAF, gg, at.HHAF, noise)
    aa, ff = _mix(moments, at.GGAA, gg, at.HHAA, noise), _mix(moments, at.GGFF, gg, at.HHFF, noise)
    return Gradient(
        (g * moments[at.GA], g * sin_phi * moments[at.GF]),
        _mix(moments, at.GG, gg, at.HH, noise),
        (aa, af, af, ff),
        (
            g * _mix(moments, at.GGGA, gg, at.GHHA, 3 * noise),
            g * sin_phi * _mix(moments, at.GGGF, gg, at.GHHF, 3 * noise),
        ),
        _fourth(setting, moments, g, at.GGGG),
    )


@inline
def _over_q(setting: Setting, q: float) -> float:
    """1/q in the terms with W. At d = 3 there are none, and q may pass through 0."""
    if setting.others == 0:
        return 0.0
    return 1 / q if q > 0 else math.nan


@inline
def _step(setting: Setting, of: Gradient, size: float, over_q: float) -> Step:
    others, batch = setting.others, setting.batch
    per_sample = size / batch
    unit = per_sample * per_sample * over_q / 2  # of W, for each L²·χ²
    spread = (others + 2) * (of.llll - of.ll * of.ll) + 2 * batch * of.ll * of.ll
    return Step(
        scaled(-size, of.lt),
        unit * others * batch * of.ll,
        plus(ZERO, size * per_sample, plus(of.lltt, -1.0, outer(of.lt, of.lt))),
        scaled(-size * unit * others, along(of.lllt, -of.ll, of.lt)),
        unit * unit * others * batch * spread,
    )


@inline
def _covariance(step: Step, of_v: Matrix, of_w: Vector) -> Matrix:
    """Of of_v·V + of_w·W."""
    mixed = apply(of_v, step.cov_vw)
    both = plus(outer(mixed, of_w), 1.0, outer(of_w, along(mixed, step.var_w, of_w)))
    return plus(sandwich(of_v, step.cov_vv), 1.0, both)


@inline
def _coordinate(chart: Chart, axis: Point, xi: float, here: Chart) -> tuple[Vector, float]:
    """How one coordinate of a chart changes with V and with W at another point."""
    x, near = chart.centre, inner(chart.centre, here.centre)
    slope = axis[0] - xi * x[0], axis[1] - xi * x[1], axis[2] - xi * x[2]
    return scaled(1 / near, tangent_part(here, slope)), slope[2] / near


@outline
def step_law(
    table: MomentTable, setting: Setting, chart: Chart, xi: Vector, size: float, scratch: Pointer
) -> tuple[Vector, Matrix]:
    """The mean and covariance of the change in ξ over one step from ξ."""
    here = chart_at(point_at(chart, xi))
    over_q = _over_q(setting, here.centre[2])
    gradient = _gradient(setting, here, scratch, _read(table, here, scratch))
    step = _step(setting, gradient, size, over_q)
    first = _coordinate(chart, chart.a, xi[0], here)
    second = _coordinate(chart, chart.f, xi[1], here)
    of_v, of_w = (*first[0], *second[0]), (first[1], second[1])

    vv = plus(step.cov_vv, 1.0, outer(step.v, step.v))
    vw, ww = along(step.cov_vw, step.w, step.v), step.var_w + step.w * step.w
    lift = step.w - (dot(vw, (here.a[2], here.f[2])) + ww / 2) * over_q
    # ξ is a ratio, so its second-order term is the change in ξ times that in the denominator.
    near = inner(chart.centre, here.centre)
    by_v, by_w = scaled(1 / near, tangent_part(here, chart.centre)), chart.centre[2] / near
    v = along(along(step.v, -1.0, apply(vv, by_v)), -by_w, vw)
    w = lift - dot(vw, by_v) - by_w * ww
    return along(apply(of_v, v), w, of_w), _covariance(step, of_v, of_w)


@outline
def rarity(
    table: MomentTable, setting: Setting, here: Chart, size: float, scratch: Pointer
) -> float:
    """About how many steps it takes to meet the rare samples that carry a step's variance.

    For V that is its kurtosis. W is quadratic in L, whose eighth moment may be infinite, so it
    has the like ratio of the fifth and fourth moments, as far as W has a share in the variance.
    """
    g = _read(table, here, scratch)
    gradient = _gradient(setting, here, scratch, g)
    kurtosis = _fourth(setting, scratch, g, at.GGGG_T4) / (gradient.lltt[0] + gradient.lltt[3]) ** 2

    step = _step(setting, gradient, size, _over_q(setting, here.centre[2]))
    upward = here.a[2], here.f[2]
    covariance = _covariance(step, IDENTITY, upward)
    share = min(step.var_w * dot(upward, apply(inverse(covariance), upward)), 1.0)
    clean, noisy = g**4 * scratch[at.GGGG], scratch[at.HHHH]
    fifth = math.exp(scratch[at.G_TAIL]) * max(clean, 0.0) ** 1.25
    fifth += math.exp(scratch[at.H_TAIL]) * max(noisy, 0.0) ** 1.25 * setting.noise5
    lyapunov = (fifth / (clean + setting.noise4 * noisy) ** 1.25) ** 4
    return (kurtosis + share * share * lyapunov) / setting.batch
