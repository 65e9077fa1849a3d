"""Vectors and matrices of the plane, as tuples that stay in registers, and charts of the sphere.

Around a point X, the flat coordinates ξ stand for the direction of X + ξ₁A + ξ₂F. Great circles,
such as the slow line, are straight in them, and m₂ and q keep their digits near the optimum, as m₁
and m₂ do near the origin.
"""

import math
from typing import NamedTuple

from ..._compile.jit import inline

Vector = tuple[float, float]
Matrix = tuple[float, float, float, float]  # by rows

ZERO = (0.0, 0.0, 0.0, 0.0)
IDENTITY = (1.0, 0.0, 0.0, 1.0)


@inline
def scaled(factor: float, v: Vector) -> Vector:
    return factor * v[0], factor * v[1]


@inline
def along(start: Vector, factor: float, v: Vector) -> Vector:
    """start + factor·v."""
    return start[0] + factor * v[0], start[1] + factor * v[1]


@inline
def plus(a: Matrix, factor: float, b: Matrix) -> Matrix:
    """a + factor·b."""
    return (*along(a[:2], factor, b[:2]), *along(a[2:], factor, b[2:]))


@inline
def dot(v: Vector, w: Vector) -> float:
    return v[0] * w[0] + v[1] * w[1]


@inline
def apply(a: Matrix, v: Vector) -> Vector:
    return dot(a[:2], v), dot(a[2:], v)


@inline
def outer(v: Vector, w: Vector) -> Matrix:
    return v[0] * w[0], v[0] * w[1], v[1] * w[0], v[1] * w[1]


@inline
def transposed(a: Matrix) -> Matrix:
    return a[0], a[2], a[1], a[3]


@inline
def times(a: Matrix, b: Matrix) -> Matrix:
    return (*apply(transposed(b), a[:2]), *apply(transposed(b), a[2:]))


@inline
def sandwich(a: Matrix, middle: Matrix) -> Matrix:
    """a·middle·aᵀ."""
    return times(times(a, middle), transposed(a))


@inline
def determinant(a: Matrix) -> float:
    return a[0] * a[3] - a[1] * a[2]


@inline
def inverse(a: Matrix) -> Matrix:
    return plus(ZERO, 1 / determinant(a), (a[3], -a[1], -a[2], a[0]))


@inline
def cholesky(a: Matrix) -> Matrix:
    """NaN unless `a` is positive definite."""
    first = math.sqrt(a[0])
    return first, 0.0, a[2] / first, math.sqrt(determinant(a)) / first


@inline
def spectrum(a: Matrix) -> tuple[float, float]:
    """The eigenvalues' largest real part, and their largest modulus."""
    middle = (a[0] + a[3]) / 2
    gap = middle * middle - determinant(a)
    if gap < 0:
        return middle, math.sqrt(determinant(a))
    return middle + math.sqrt(gap), abs(middle) + math.sqrt(gap)


Point = tuple[float, float, float]  # (m₁, m₂, q), or a direction among them


class Chart(NamedTuple):
    centre: Point
    a: Point  # the direction in which α grows
    f: Point  # and φ
    radius: float  # sin α


@inline
def chart_at(centre: Point) -> Chart:
    m1, m2, q = centre
    radius = math.sqrt(m2 * m2 + q * q)
    cos, sin = (m2 / radius, q / radius) if radius > 0 else (0.0, 1.0)
    return Chart(centre, (-radius, m1 * cos, m1 * sin), (0.0, -sin, cos), radius)


@inline
def inner(x: Point, y: Point) -> float:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2]


@inline
def tangent_part(chart: Chart, direction: Point) -> Vector:
    return inner(chart.a, direction), inner(chart.f, direction)


@inline
def point_at(chart: Chart, xi: Vector) -> Point:
    """Its q is negative beyond the rim."""
    x, a, f = chart.centre, chart.a, chart.f
    moved = (
        x[0] + xi[0] * a[0],
        x[1] + (xi[0] * a[1] + xi[1] * f[1]),
        x[2] + (xi[0] * a[2] + xi[1] * f[2]),
    )
    norm = math.sqrt(inner(moved, moved))
    return moved[0] / norm, moved[1] / norm, moved[2] / norm
