"""Vectors and matrices of the plane, as tuples, which compiled code keeps in registers."""

import math

from ..jit import inline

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
