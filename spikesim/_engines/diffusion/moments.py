"""Moments of one sample's gradient: by quadrature at a point, and tabulated over the sphere.

A point is (m₁, m₂, q) = (cos α, sin α·cos φ, sin α·sin φ). Kinks make the moments singular only at
the poles α = 0 and π, and in these polar coordinates they are smooth there too.

The gradient is (G + H·ε)·t, where ε is the label noise and t = (A, F) holds the features along the
directions in which α and φ grow. No moment here depends on d, the noise or the optimizer.

The table holds Chebyshev series in (α, cos φ), on cells that are halved as needed.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.fft import dct

from ..._compile.abi import Function, evaluate
from ..._compile.jit import Kernel, inline, outline
from ..._compile.simd import WIDTH, Pointer, address, fma, load, shifted, store, wide
from ..._model.neuron import Model
from ..._spec.arrays import Integers, Reals
from ...theory._answers import NoAnswerError
from ...theory._gaussian.quadrature import remembered
from ...theory._neuron.law import Quadrature, law_of
from ..neuron.workspace import Neuron, loss_slope

_FACTORS = 10  # copies of the activation in |G|⁵

# A name lists the factors; T4 is |t|⁴. A moment with a single F is divided by sin φ.
GA, GF = 0, 1
GG, GGAA, GGAF, GGFF = 2, 3, 4, 5
HH, HHAA, HHAF, HHFF = 6, 7, 8, 9
GGGA, GGGF, GHHA, GHHF = 10, 11, 12, 13
GGGG, GGHH, HHHH = 14, 15, 16
GGGG_T4, GGHH_T4, HHHH_T4 = 17, 18, 19
G_TAIL, H_TAIL = 20, 21  # ln of E|G|⁵/(E G⁴)^(5/4), and likewise for H
_COUNT = 24  # whole vector packs

_POWER_OF_G = np.array([1, 1, 2, 2, 2, 2, 0, 0, 0, 0, 3, 3, 1, 1, 4, 2, 0, 4, 2, 0, 0, 0, 0, 0])


def _moments_at(quadrature: Quadrature, compiled: Neuron, alpha: float, cos_phi: float) -> Reals:
    """`compiled` is the quadrature's law, with the very functions that exact steps call."""
    law, cos, sin = quadrature.law, math.cos(alpha), math.sin(alpha)
    sin_phi_squared = 1 - cos_phi * cos_phi
    # Cholesky's factor of the covariance of (u, A, F), over standard normals x, −z and a third.
    along = law.eta1 * cos + law.eta2 * sin * cos_phi
    across = law.eta2 * cos * cos_phi - law.eta1 * sin
    variance = 1 + law.lam * along**2
    std = math.sqrt(variance)
    std_a = math.sqrt(1 + law.lam * across**2 / variance)  # A's deviation once u is known
    pull = law.lam * along / std
    third = 1 + law.lam * law.eta2**2 * sin_phi_squared / (variance * std_a**2)

    angle = math.atan2(sin * std_a, cos * std - sin * pull * across)
    rule = quadrature.nodes(np.array([std]), angle)
    u, w = std * rule.x, np.ravel(rule.w)
    outputs = np.empty((2, len(u))), np.empty((2, len(w)))
    a = pull * across, -std_a
    f = -law.eta2 * pull, law.eta2 * law.lam * across / (variance * std_a)
    moments = np.zeros(_COUNT)
    parts = rule.x, rule.x_weights, *np.atleast_2d(rule.z, rule.z_weights)
    nodes = tuple(np.array(part, order="C") for part in parts)
    _sum_over_nodes((compiled, nodes, (u, w, *outputs), (a, f, sin_phi_squared, third), moments))
    for tail, fourth in (G_TAIL, GGGG), (H_TAIL, HHHH):
        if moments[tail] > 0:
            moments[tail] = math.log(moments[tail]) - 1.25 * math.log(moments[fourth])
    return moments


@Kernel
def _sum_over_nodes(arguments: tuple) -> None:
    """A and F/sin φ are linear in (x, z), but for a part of F of variance `third`."""
    law, (xs, x_weights, zs, z_weights), (u, w, student, teacher), tangent, moments = arguments
    of_a, of_f, sin_phi_squared, third = tangent
    _activate(law.student, u, student, 1)
    _activate(law.teacher, w, teacher, 0)
    for i, x in enumerate(xs):
        row = min(i, len(zs) - 1)  # the rule in z may be the same for every x
        value, slope = student[0, i], student[1, i]
        h = loss_slope(law.square_loss, 0.0, slope, 1.0, 1.0)
        for j in range(zs.shape[1]):
            z, weight = zs[row, j], x_weights[i] * z_weights[row, j]
            g = loss_slope(law.square_loss, value, slope, teacher[0, i * zs.shape[1] + j], 1.0)
            a, f = of_a[0] * x + of_a[1] * z, of_f[0] * x + of_f[1] * z
            ff = sin_phi_squared * f * f + third
            t4 = (a * a + ff) ** 2 + third * (4 * ff - 2 * third)
            gg, hh = weight * g * g, weight * h * h
            _add(moments, GA, weight * g, (a, f))
            _add(moments, GG, gg, (1.0, a * a, a * f, ff))
            _add(moments, HH, hh, (1.0, a * a, a * f, ff))
            _add(moments, GGGA, g, (gg * a, gg * f, hh * a, hh * f))
            fourth = gg * g * g, gg * h * h, hh * h * h
            _add(moments, GGGG, 1.0, fourth)
            _add(moments, GGGG_T4, t4, fourth)
            _add(moments, G_TAIL, 1.0, (fourth[0] * abs(g), fourth[2] * abs(h)))


@inline
def _activate(function: Function, x: Reals, outputs: Reals, slopes: int) -> None:
    f, df, parameters = address(outputs[0]), address(outputs[1]), address(function.parameters)
    evaluate(function.address, address(x), f, df, len(x), parameters, slopes)


@inline
def _add(moments: Reals, first: int, factor: float, terms: tuple[float, ...]) -> None:
    for offset in range(len(terms)):
        moments[first + offset] += factor * terms[offset]


def _sizes(moments: Reals) -> Reals:
    """For each moment, in the last axis, the size against which its error counts."""
    second, fourth = moments[..., GG], moments[..., GGGG]
    mixed = np.sqrt(moments[..., GGHH] * moments[..., HH])
    sizes = np.abs(moments)
    sizes[..., GA : GF + 1] = np.sqrt(second)[..., None]
    sizes[..., GGAF], sizes[..., HHAF] = moments[..., GGAA], moments[..., HHAA]
    sizes[..., GGGA : GGGF + 1] = np.sqrt(second * fourth)[..., None]
    sizes[..., GHHA : GHHF + 1] = mixed[..., None]
    sizes[..., G_TAIL:] = 1.0
    return sizes


_Moments = Callable[[float, float], Reals]  # of (α, cos φ)

_ORDER = 16
_LEAF = -1
_MOST_CELLS = 1000
_NARROWEST = 1e-5

# Bounds on a series' last two terms. The mean gradient's error has to stay below the noise in the
# mean of 10¹⁸ samples. The others only size the noise, or judge its tails.
_ACCURACY = np.full(_COUNT, 1e-4)
_ACCURACY[GA : GF + 1] = 1e-9
_ACCURACY[GG : HHFF + 1] = 1e-6
_ACCURACY[GGGG_T4:] = 1e-2
_ACCURACY[G_TAIL:] = 0.1


class MomentTable(NamedTuple):
    """A tree of cells. Each moment is divided by `_vanishing` to its power of G."""

    cells: Integers  # the axis to halve and the lower half; or _LEAF, the series, its rows, columns
    boxes: Reals  # (cell, axis, low and high)
    series: Reals  # (leaf, order in α, order in cos φ, moment)
    quiet_north: bool  # G vanishes at m₁ = 1, in proportion to the distance
    quiet_south: bool


def _vanishing(alpha: float, quiet_north: bool, quiet_south: bool) -> float:
    """A factor that G shares near a quiet pole. Dividing by it keeps the moments' digits there."""
    north = math.sin(alpha / 2) if quiet_north else 1.0
    return north * (math.cos(alpha / 2) if quiet_south else 1.0)


def table_of(model: Model, compiled: Neuron) -> MomentTable:
    """The table depends on neither d, the noise nor the optimizer, so a sweep's runs share it."""
    law = law_of(model)

    def build() -> MomentTable:
        at = functools.partial(_moments_at, Quadrature(law, _FACTORS), compiled)
        # The error of the quadrature itself, which no halving removes.
        floor = 1e-9 if law.student.df is None else 1e-14 if law.student.coefficients else 1e-11
        return _build(at, law.one_dimensional, floor)

    return remembered(("diffusion", law.identities, law.lam, law.eta1, law.square_loss), build)


def _is_quiet(at: _Moments, pole: float) -> bool:
    on, near, farther = (at(abs(pole - gap), 0.5)[GG] for gap in (0, 1e-5, 2e-5))
    return bool(on <= 1e-18 * near and 3.9 * near < farther < 4.1 * near)


def _widest_cell(at: _Moments, pole: float) -> float:
    """A teacher that almost fits makes a narrow dip at a pole, which wide cells' nodes miss."""
    on, width = at(pole, 0.5)[GG], math.pi
    if on > 1e-28 * at(math.pi / 2, 0.5)[GG]:  # else it is 0, but for rounding
        while at(abs(pole - width / 2), 0.5)[GG] > 1e3 * on:
            width /= 2
    return width


def _build(at: _Moments, only_alpha: bool, floor: float) -> MomentTable:
    quiet = _is_quiet(at, 0.0), _is_quiet(at, math.pi)
    widest = {pole: _widest_cell(at, pole) for pole in (0.0, math.pi)}
    boxes = [np.array([[0, math.pi], [-1, 1]])]
    cells: list[list[int]] = []
    leaves: list[Reals] = []
    # Lines through a cell's middle show, at little cost, most of the cells that must be halved.
    shapes = [(_ORDER, 1), (1, _ORDER), (_ORDER, _ORDER)][: 1 if only_alpha else 3]
    for box in boxes:  # which grows as cells are halved
        if len(boxes) > _MOST_CELLS:
            raise NoAnswerError("the moments of its gradient vary too wildly to be tabulated")
        for shape in shapes:
            series, excess = _fit(at, box, shape, quiet, floor)
            if (axis := _axis_to_halve(box, excess, widest)) != _LEAF:
                break
        if axis != _LEAF:
            cells.append([axis, len(boxes), 0, 0])
            lower, upper = box.copy(), box.copy()
            lower[axis, 1] = upper[axis, 0] = box[axis].mean()
            boxes += [lower, upper]
        else:
            kept = np.argwhere(excess > 0.01).max(axis=0, initial=0) + 1
            cells.append([_LEAF, len(leaves), *kept])
            leaves.append(series)
    return MomentTable(np.array(cells, np.int64), np.array(boxes), np.array(leaves), *quiet)


def _axis_to_halve(box: Reals, excess: Reals, widest: dict[float, float]) -> int:
    if any(box[0, 1] - box[0, 0] > widest.get(end, math.inf) for end in box[0]):
        return 0
    tails = [
        terms[-2:].max() if len(terms) > 1 and high - low > _NARROWEST else 0
        for terms, (low, high) in zip((excess, excess.T), box, strict=True)
    ]
    return int(np.argmax(tails)) if max(tails) > 1 else _LEAF


def _fit(
    at: _Moments, box: Reals, shape: tuple[int, int], quiet: tuple[bool, bool], floor: float
) -> tuple[Reals, Reals]:
    """A cell's series, and the size of each term over the error that is allowed."""
    alphas, cosines = (
        (low + high - (high - low) * chebyshev.chebpts1(count)) / 2
        for (low, high), count in zip(box, shape, strict=True)
    )
    with np.errstate(all="ignore"):
        values = np.array([[at(a, c) for c in cosines] for a in alphas])
        values /= np.array([[_vanishing(a, *quiet) ** _POWER_OF_G] for a in alphas])
    if not np.isfinite(values).all():
        raise NoAnswerError("the moments of its gradient are beyond floating point")
    series = dct(dct(values, axis=0), axis=1) / values[..., 0].size
    series[0] /= 2
    series[:, 0] /= 2

    sizes = _sizes(values)
    allowed = np.maximum(_ACCURACY * sizes.min((0, 1)), floor * sizes.max((0, 1)))
    return series, (np.abs(series) / np.maximum(allowed, 1e-300)).max(axis=-1)


SCRATCH = _COUNT + _ORDER
_compiled_vanishing = inline(_vanishing)


@inline
def _within(table: MomentTable, cell: int, axis: int, value: float) -> float:
    low, high = table.boxes[cell, axis, 0], table.boxes[cell, axis, 1]
    return (2 * value - (low + high)) / (high - low)


@outline
def look_up(
    table: MomentTable, m1: float, radius: float, cos_phi: float, moments: Pointer
) -> float:
    """Write the table's values at a point. Return the factor by which each G was divided."""
    alpha, cell = math.atan2(radius, m1), 0
    while table.cells[cell, 0] != _LEAF:
        axis, lower = table.cells[cell, 0], table.cells[cell, 1]
        cell = lower + ((cos_phi if axis else alpha) > table.boxes[lower, axis, 1])
    x, y = _within(table, cell, 0, alpha), _within(table, cell, 1, cos_phi)
    rows, columns, stride = table.cells[cell, 2], table.cells[cell, 3], table.series.shape[2]
    series = shifted(address(table.series), table.cells[cell, 1] * _ORDER * stride * _COUNT)

    in_y, before, term = shifted(moments, _COUNT), y, 1.0
    for column in range(columns):
        in_y[column] = term
        before, term = term, 2 * y * term - before
    first = second = third = like = wide(0.0)
    before, term = x, 1.0
    for row in range(rows):
        for column in range(columns):
            weight, at = term * in_y[column], (row * stride + column) * _COUNT
            first = fma(weight, load(like, series, at), first)
            second = fma(weight, load(like, series, at + WIDTH), second)
            third = fma(weight, load(like, series, at + 2 * WIDTH), third)
        before, term = term, 2 * x * term - before
    store(moments, 0, first)
    store(moments, WIDTH, second)
    store(moments, 2 * WIDTH, third)

    # Measured from the nearer pole, because π − α has no digits left near π.
    if m1 < 0:
        return _compiled_vanishing(math.atan2(radius, -m1), table.quiet_south, table.quiet_north)
    return _compiled_vanishing(alpha, table.quiet_north, table.quiet_south)
