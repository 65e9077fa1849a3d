"""Where the plain flow rests, and how it moves near the origin (Theorems 3.4 and 3.5).

Φ depends on the overlap ρ with the spike only through ρ², and on the covariance C. So inside the
disc the flow rests where ∂Φ/∂C = 0 and either ρ = 0 or ∂Φ/∂ρ² = 0. On the rim it is enough that
the gradient is radial.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import attrs
import numpy as np

from ..._model.neuron import Model
from ..._spec.arrays import Reals
from .._answers import NoAnswerError
from .._gaussian.hermite import orthonormal_coefficients
from .landscape import Landscape, landscape_of
from .law import Values

_NOT_ISOLATED = "the flow rests on a whole curve, so its fixed points cannot be listed"


# m₁, m₂, and for each direction whether it attracts (−1), repels (+1) or does neither (0).
_Candidate = tuple[float, float, tuple[float, ...]]


class _Zero(NamedTuple):
    place: float
    before: float  # the function's sign on either side
    after: float


@attrs.frozen
class FixedPoint:
    """A point where the plain flow rests.

    `stability` is "stable", "unstable", "saddle", or "degenerate" where some direction attracts on
    one side only or not at all. `optimal` marks the global minima of the loss.
    """

    m1: float
    m2: float
    stability: str
    loss: float
    optimal: bool


def fixed_points(model: Model) -> list[FixedPoint]:
    """The overlaps (m₁, m₂) at which the plain flow stands still, lowest loss first.

    Where the loss depends on m₁ alone (lam = 0 or eta = 1), each stands for the whole chord with
    its m₁, and has m2 = 0. They are found on grids, so two within about 0.002 can be missed.

    Args:
        model: A `Model`.

    Returns:
        A list of objects with `m1`, `m2`, `loss`, `optimal` (whether it is a global minimum) and
        `stability`: "stable", "unstable", "saddle" or "degenerate".

    Example:
        >>> best, *others = theory.fixed_points(Model("hermite3", d=1000))
        >>> best.m1, best.stability
        (1.0, 'stable')
    """
    return fixed_points_of(landscape_of(model))


def fixed_points_of(landscape: Landscape) -> list[FixedPoint]:
    if landscape.law.one_dimensional:
        candidates = list(_on_axis(landscape))
    else:
        candidates = [*_on_rim(landscape), *_on_slow_line(landscape), *_elsewhere(landscape)]
    places = np.array([point[:2] for point in candidates]).T
    losses = landscape.loss(landscape.at(*places))
    tie = float(losses.min()) + max(landscape.resolution, 1e-13 * float(np.ptp(losses)))
    points = [
        FixedPoint(m1 + 0.0, m2 + 0.0, _stability(signs), float(loss), bool(loss <= tie))
        for (m1, m2, signs), loss in zip(candidates, losses, strict=True)
    ]
    return sorted(points, key=lambda point: (max(point.loss, tie), -point.m1))


def _stability(signs: tuple[float, ...]) -> str:
    if 0 in signs:
        return "degenerate"
    return "stable" if max(signs) < 0 else "unstable" if min(signs) > 0 else "saddle"


def _tendency(zero: _Zero) -> float:
    return (zero.after - zero.before) / 2


def _sign(value: Values, resolution: float) -> float:
    return float(np.sign(value) * (np.abs(value) > resolution))


def _on_axis(landscape: Landscape) -> Iterator[_Candidate]:
    inside = _axis_zeros(landscape)
    if inside:
        first, last = inside[0].before, inside[-1].after
    else:
        first = last = -np.sign(landscape.gradient(landscape.at(clustered(), 0.0))[0].sum())
    yield -1.0, 0.0, (first,)
    yield 1.0, 0.0, (-last,)
    yield from ((zero.place, 0.0, (_tendency(zero),)) for zero in inside)


def _on_rim(landscape: Landscape) -> Iterator[_Candidate]:
    def place(quarters: Reals) -> tuple[Reals, Reals]:
        """Counted in quarter turns, so that the axes are met exactly."""
        m1, m2 = np.cos(math.pi / 2 * quarters), np.sin(math.pi / 2 * quarters)
        return m1 * (quarters % 2 != 1), m2 * (quarters % 2 != 0)

    def turning(quarters: Reals) -> Reals:
        m1, m2 = place(quarters)
        g1, g2 = landscape.gradient(landscape.at(m1, m2, 0 * m1))
        return g1 * m2 - g2 * m1

    law = landscape.law
    grid = np.concatenate([axis + clustered(300) / 2 for axis in range(-1, 5)])
    grid = grid[np.abs(grid - np.round(grid)) > 1e-6]
    at_target = float(np.hypot(*landscape.gradient(landscape.at(1.0, 0.0)))) + 1e-300
    resolution = max(landscape.resolution * (1 + law.lam), 1e-14 * at_target * (law.eta1 > 0))
    zeros = _zeros(turning, grid, resolution, (0.0, 1.0, 2.0, 3.0))
    if zeros is None:
        raise NoAnswerError(_NOT_ISOLATED)
    for zero in zeros:
        if -0.4321 <= zero.place < 3.5679:  # one turn, cut where no symmetry puts a zero
            m1, m2 = (float(part) for part in place(np.array(zero.place)))
            inside = math.sqrt(1 - 1e-6)
            growth = landscape.velocity(landscape.at(inside * m1, inside * m2, 1e-6))[2]
            yield m1, m2, (_tendency(zero), _sign(growth, 1e3 * landscape.resolution))


def _on_slow_line(landscape: Landscape) -> Iterator[_Candidate]:
    law = landscape.law

    def slopes(radius: Values) -> tuple[Reals, Reals]:
        return landscape.slopes(landscape.at(law.eta2 * radius, -law.eta1 * radius))

    zeros = _zeros(lambda radius: -slopes(radius)[1], clustered(), landscape.resolution, (0.0,))
    if zeros is None:
        raise NoAnswerError(_NOT_ISOLATED)
    for zero in zeros:
        across = _sign(-slopes(zero.place)[0], landscape.resolution)
        yield law.eta2 * zero.place, -law.eta1 * zero.place, (_tendency(zero), across)


def _elsewhere(landscape: Landscape) -> Iterator[_Candidate]:
    """Newton's method, from each cell of a polar grid in which both slopes change sign."""
    from scipy.optimize import root

    law = landscape.law
    radii = np.sin(np.linspace(0.003, 1.55, 160))
    radius, angle = np.meshgrid(radii, np.linspace(0, 2 * math.pi, 481) + 0.001)
    m1, m2 = radius * np.cos(angle), radius * np.sin(angle)
    slopes = np.array([part + 0 * m1 for part in landscape.slopes(landscape.at(m1, m2))])
    sides = np.s_[1:], np.s_[:-1]
    corners = np.array([slopes[:, rows, columns] for rows in sides for columns in sides])
    crossed = (corners.max(0) > landscape.resolution) & (corners.min(0) < -landscape.resolution)
    seen: list[Reals] = []
    for row, column in np.argwhere(crossed.all(0)):
        scale = np.abs(corners[:, :, row, column]).max(0)

        def residual(m: Reals, scale: Reals = scale) -> Reals:
            return np.array(landscape.slopes(landscape.at(*m / max(np.hypot(*m), 1)))) / scale

        m = root(residual, [m1[row, column], m2[row, column]], tol=1e-12).x
        apart = all(np.hypot(*(m - other)) > 1e-4 for other in seen)
        off_line = abs(law.eta1 * m[0] + law.eta2 * m[1]) > 1e-4
        if np.abs(residual(m)).max() < 1e-7 and np.hypot(*m) < 1 - 1e-8 and off_line and apart:
            seen.append(m)
            yield float(m[0]), float(m[1]), _curvature_signs(landscape, m)


def _curvature_signs(landscape: Landscape, m: Reals) -> tuple[float, ...]:
    step = min(1e-5, (1 - np.hypot(*m)) / 2)
    near = m[:, None] + step * np.array([[1, 0, -1, 0], [0, 1, 0, -1]])
    gradient = np.array(landscape.gradient(landscape.at(*near)))
    hessian = gradient[:, :2] - gradient[:, 2:]
    curvatures = np.linalg.eigvalsh(hessian + hessian.T)
    return tuple(_sign(-value, 1e-7 * np.abs(curvatures).max()) for value in curvatures)


def trap_radius(model: Model) -> float:
    """The largest r such that the flow takes every start with |m₁| < r to m₁ = 0 (Theorem 3.5).

    A run that starts within r forgets the target instead of learning it. The theorem is about a
    spike along the target: lam > 0 and eta = 1.

    Args:
        model: A `Model`.

    Example:
        >>> round(theory.trap_radius(Model("hermite3", d=1000, lam=0.5, eta=1.0)), 2)
        0.13
    """
    landscape = landscape_of(model)
    if not landscape.law.one_dimensional:
        raise NoAnswerError(
            f"a trap radius is defined for eta = 1, not eta = {model.eta:g}, where the fate of a "
            "start depends on m2 too: use theory.in_basin"
        )
    zeros = _axis_zeros(landscape)
    if _Zero(0.0, 1.0, -1.0) not in zeros:
        need = "lam > 0" if model.lam == 0 else "condition (1): see theory.moment_condition"
        raise NoAnswerError(
            f"there is no trap: m1 = 0 does not attract the flow from both sides. "
            f"Theorem 3.5 needs {need}."
        )
    return min((abs(zero.place) for zero in zeros if zero.place), default=1.0)


@attrs.frozen(eq=False)
class Linearization:
    """dm/dt ≈ velocity + matrix @ m near the origin."""

    velocity: Reals
    matrix: Reals
    rates: Reals  # the matrix's eigenvalues, ascending; a negative one attracts
    directions: Reals  # the unit eigenvector of each rate, in rows
    slow_line: Reals | None  # the direction (η₂, −η₁), if the spike leaves only that one at rest


def linearization(model: Model) -> Linearization:
    """The plain flow to first order at m = (m₁, m₂) = 0, near which a random start lies.

    If `moment_condition` holds, the matrix is −λ·E(f²)″·ηηᵀ, where η is the spike's own (m₁, m₂).
    Starts then fall on the slow line, which is orthogonal to the spike. Only higher orders move
    them along it (Theorem 3.4).

    Args:
        model: A `Model`.

    Returns:
        An object with the `velocity` (2) and `matrix` (2 × 2) of dm/dt ≈ velocity + matrix @ m.
        `rates` are the eigenvalues, ascending, and `directions` has their eigenvectors in rows.
        `slow_line` is that line's direction, or None.

    Example:
        >>> theory.linearization(Model("hermite3", d=1000, lam=1.0, eta=0.6)).slow_line
        array([ 0.8, -0.6])
    """
    landscape = landscape_of(model)
    law = landscape.law
    student = orthonormal_coefficients(law.student, 2)
    teacher = orthonormal_coefficients(law.teacher, 2, law.teacher_std)
    # The first two derivatives of Φ in the covariance, by Mehler's formula.
    _, first, second = -(1 + law.square_loss) * student * teacher
    first, second = first / law.teacher_std, 2 * second / law.teacher_std**2
    alpha = float(landscape.slopes(landscape.at(0.0, 0.0))[0])
    alpha *= abs(alpha) > landscape.resolution
    spike = np.array([law.eta1, law.eta2])
    covariance = np.array([1.0, 0.0]) + law.lam * law.eta1 * spike
    matrix = 0 - law.lam * alpha * np.outer(spike, spike)
    matrix -= second * np.outer(covariance, covariance)
    rates, vectors = np.linalg.eigh(matrix)
    rates[np.abs(rates) <= 1e-14 * np.abs(rates).max()] = 0
    slow = law.lam * alpha != 0 and first == second == 0
    line = np.array([law.eta2, -law.eta1]) if slow else None
    return Linearization(0 - first * covariance, matrix, rates, vectors.T, line)


def _axis_zeros(landscape: Landscape) -> list[_Zero]:
    """The zeros of dm₁/dt in (−1, 1), for a loss that depends on m₁ alone."""
    zeros = _zeros(
        lambda m1: -landscape.gradient(landscape.at(m1, 0 * m1))[0],
        clustered(),
        landscape.resolution * (1 + landscape.law.lam),
        (0.0,),
    )
    if zeros is None:
        raise NoAnswerError("the population loss is flat: this student sees nothing of the teacher")
    return zeros


def clustered(count: int = 600) -> Reals:
    """Points of (−1, 1) that crowd towards 0 and ±1, where the flow's zeros crowd."""
    near_zero = np.geomspace(1e-9, 0.02, count // 4, endpoint=False)
    between = np.linspace(0.02, 0.99, count, endpoint=False)
    half = np.concatenate([near_zero, between, 1 - np.geomspace(0.01, 1e-7, count // 10)])
    return np.concatenate([-half[::-1], half])


def _zeros(
    function: Callable[[Reals], Reals], grid: Reals, resolution: float, special: tuple[float, ...]
) -> list[_Zero] | None:
    """The sign changes on the grid, and those `special` places where it only touches zero.

    Values within `resolution` of zero have no sign. None means that no value has one.
    """
    values = function(grid) + 0 * grid
    signed = np.abs(values) > resolution
    if not signed.any():
        return None
    grid, signs = grid[signed], np.sign(values[signed])
    zero_in_gap = {}
    for place in special:
        gap = int(np.searchsorted(grid, place)) - 1
        if 0 <= gap < len(grid) - 1 and abs(function(np.array([place]))[0]) <= resolution:
            zero_in_gap[gap] = place
    gaps = np.array([gap for gap in np.flatnonzero(np.diff(signs)) if gap not in zero_in_gap], int)
    low, high = grid[gaps], grid[gaps + 1]
    for _ in range(52 if len(gaps) else 0):
        middle = (low + high) / 2
        same = np.sign(function(middle)) == signs[gaps]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    zero_in_gap |= dict(zip(gaps.tolist(), ((low + high) / 2).tolist(), strict=True))
    return [_Zero(zero_in_gap[gap], signs[gap], signs[gap + 1]) for gap in sorted(zero_in_gap)]
