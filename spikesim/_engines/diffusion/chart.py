"""Flat coordinates ξ around a point X of the sphere: ξ stands for the direction of X + ξ₁A + ξ₂F.

Great circles, such as the slow line, are straight in them, and m₂ and q keep their digits near the
optimum, as m₁ and m₂ do near the origin.
"""

import math
from typing import NamedTuple

from ..jit import inline
from .plane import Vector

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
