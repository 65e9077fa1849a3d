"""The population loss, its gradient and the gradient's mean square, over the disc of overlaps.

Polynomials and hinges have closed forms. Any other pair of functions is integrated, and
interpolated between the points where it was.
"""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike, NDArray

from ..._model.neuron import Model
from ..._spec.arrays import Reals
from .._answers import NoAnswerError
from .._gaussian.hermite import mean_derivatives, smoothing_terms
from .._gaussian.quadrature import left_slope, profile, remembered
from .law import Law, Pair, Points, Quadrature, Values, law_of, loss_slope

_LOSS_CHUNK = 2**14  # points evaluated at once, so that the work stays in the processor's cache
_LOSS_ERROR = 1e-11
_KINKED_ERROR = 2e-9  # also above the noise of a derivative by finite differences
_SMALLEST_AREA = 1e-9  # β is a quotient of two quantities that vanish at the optimum
_ORDER = 16
_DEEPEST = 64
_CHUNK = 2**12  # points at which a Chebyshev series is summed at once


def population_loss(model: Model, m1: ArrayLike, m2: ArrayLike = 0.0) -> Any:
    """Φ(m₁, m₂), the mean loss on fresh data: E(f(a·x) − y)², or −E[y·f(a·x)] for "correlation".

    The overlaps broadcast together and must lie in the closed unit disc. NaN gives NaN.

    Args:
        model: A `Model`.
        m1: The overlap with the target: a number or an array.
        m2: The overlap with the spike's part orthogonal to the target, broadcast with `m1`.

    Returns:
        The loss, in the shape of the overlaps.

    Example:
        >>> theory.population_loss(Model("linear", d=1000), m1=[0.0, 0.25, 0.5])
        array([2. , 1.5, 1. ])
    """
    landscape, points = landscape_of(model), Points(m1, m2)
    values = np.empty(len(points.m1))
    for first in range(0, len(values), _LOSS_CHUNK):
        chunk = slice(first, first + _LOSS_CHUNK)
        values[chunk] = landscape.loss(landscape.at(points.m1[chunk], points.m2[chunk]))
    return points.shaped(values)


def population_gradient(model: Model, m1: ArrayLike, m2: ArrayLike = 0.0) -> tuple[Any, Any]:
    """The gradient of the `population_loss` Φ on the sphere, ∇Φ − (m·∇Φ)m, at m = (m₁, m₂).

    It is the mean of the gradient that SGD uses, so it does not see a jump in the student.

    Args:
        model: A `Model`.
        m1: The overlap with the target: a number or an array.
        m2: The overlap with the spike's part orthogonal to the target, broadcast with `m1`.

    Returns:
        The two components, each in the shape of the overlaps.

    Example:
        >>> along_m1, along_m2 = theory.population_gradient(Model("linear", d=1000), m1=[0.0, 0.5])
        >>> along_m1
        array([-2. , -1.5])
    """
    landscape, points = landscape_of(model), Points(m1, m2)
    v1, v2, _ = landscape.velocity(landscape.at(points.m1, points.m2))
    return points.shaped(-v1), points.shaped(-v2)


class Landscape(abc.ABC):
    """Each method takes a `Pair` of numbers or arrays, and answers in its shape."""

    #: Gradients no larger than this cannot be told from zero. It is 0 for closed forms.
    resolution: float = 0.0

    def __init__(self, law: Law) -> None:
        self.law = law

    @abc.abstractmethod
    def loss(self, pair: Pair) -> Reals:
        """Φ."""

    @abc.abstractmethod
    def slopes(self, pair: Pair) -> tuple[Reals, Reals]:
        """(α, β) = (2·∂Φ/∂Var u, ∂Φ/∂Cov). The mean gradient is Σ(αX + βv₀), Σ = I + λvvᵀ."""

    @abc.abstractmethod
    def mean_square_slope(self, pair: Pair) -> Reals:
        """E[(∂ℓ/∂u)²]."""

    def gradient(self, pair: Pair) -> tuple[Reals, Reals]:
        """∇Φ in the plane of (m₁, m₂), before it is projected on the sphere."""
        return _gradient_from_slopes(pair, *self.slopes(pair))

    def velocity(self, pair: Pair) -> tuple[Reals, Reals, Reals]:
        """dm₁/dt, dm₂/dt and d(log q)/dt under the plain flow."""
        return velocity_from_slopes(pair, *self.slopes(pair))

    def at(self, m1: Values, m2: Values, q2: Values | None = None) -> Pair:
        return Pair(self.law, m1, m2, q2)

    @property
    def origin_rests(self) -> bool:
        return bool(abs(self.slopes(self.at(0.0, 0.0))[1]) <= self.resolution)


def _gradient_from_slopes(pair: Pair, alpha: Reals, beta: Reals) -> tuple[Reals, Reals]:
    law = pair.law
    along_spike = law.lam * (alpha * pair.spike + beta * law.eta1)
    return beta + along_spike * law.eta1, along_spike * law.eta2


def velocity_from_slopes(pair: Pair, alpha: Reals, beta: Reals) -> tuple[Reals, Reals, Reals]:
    g1, g2 = _gradient_from_slopes(pair, alpha, beta)
    m1, m2, q2 = pair.m1, pair.m2, pair.q2
    turn = g2 * m1 - g1 * m2  # written so that nothing cancels near the rim
    return turn * m2 - g1 * q2, -turn * m1 - g2 * q2, g1 * m1 + g2 * m2


def landscape_of(model: Model) -> Landscape:
    law = law_of(model)
    return closed_form(law) or _TabulatedLandscape(law)


def closed_form(law: Law) -> Landscape | None:
    if law.student.coefficients and law.teacher.coefficients:
        return _PolynomialLandscape(law)
    left, teacher_left = left_slope(law.student), left_slope(law.teacher)
    if left is not None and teacher_left is not None:
        return _HingeLandscape(law, left, teacher_left)
    return None


class _PolynomialLandscape(Landscape):
    """By Mehler's formula E f(u)f*(w) = Σ aⱼ·bⱼ·Covʲ/j!.

    Here aⱼ = E f⁽ʲ⁾(u) is a polynomial in Var u − 1, and bⱼ likewise.
    """

    def __init__(self, law: Law) -> None:
        super().__init__(law)
        assert law.student.coefficients and law.teacher.coefficients
        student = mean_derivatives(law.student.coefficients)
        teacher = mean_derivatives(law.teacher.coefficients)
        self.orders = range(max(len(student), len(teacher)))
        if len(self.orders) * math.log10(1 + law.lam) > 100:
            raise NoAnswerError(f"at lam = {law.lam:g} this polynomial's moments overflow")
        self.student = [smoothing_terms(student, j) for j in self.orders]
        excess = law.teacher_excess
        self.teacher = [_horner(smoothing_terms(teacher, j), excess) for j in self.orders]
        self.variance_slope = _variance_slope(student)

    def loss(self, pair: Pair) -> Reals:
        std, teacher_std, covariance = pair.std, self.law.teacher_std, pair.covariance
        if not self.law.square_loss:
            terms = [
                _horner(self.student[j], pair.excess) * (self.teacher[j] / math.factorial(j))
                for j in self.orders
            ]
            return 0 * covariance - _horner(terms, covariance)
        # Squares and gaps, which vanish at the optimum, in place of large terms that cancel there.
        most, size = std * teacher_std, np.abs(covariance)
        first_gap = pair.area**2 / (most + size)
        total: Any = self.law.noise_variance
        gap: Values = 0.0
        std_power: Values = 1.0
        size_power: Values = 1.0
        teacher_power = 1.0
        for j in self.orders:  # gap is mostʲ − sizeʲ, and the others are j-th powers
            if any(self.student[j]) or self.teacher[j]:
                a, b = _horner(self.student[j], pair.excess), self.teacher[j]
                signed_gap = gap + 2 * size_power * (covariance < 0) if j % 2 else gap
                term = (a * std_power - b * teacher_power) ** 2 + 2 * a * b * signed_gap
                total = total + term / math.factorial(j)
            gap = most * gap + size_power * first_gap
            std_power, size_power = std_power * std, size_power * size
            teacher_power *= teacher_std
        return total

    def slopes(self, pair: Pair) -> tuple[Reals, Reals]:
        a = [_horner(terms, pair.excess) for terms in self.student]

        def series(first: Sequence[Values], second: Sequence[Values], x: Values) -> Reals:
            """Σ firstⱼ·secondⱼ·xʲ/j!."""
            pairs = enumerate(zip(first, second, strict=False))
            return _horner([_times(p, _times(q, 1 / math.factorial(j))) for j, (p, q) in pairs], x)

        zero = 0 * pair.covariance  # gives a constant the points' shape
        curvature = zero + series(a[2:], self.teacher, pair.covariance)
        slope = zero + series(a[1:], self.teacher[1:], pair.covariance)
        if not self.law.square_loss:
            return -curvature, -slope
        return 2 * (_horner(self.variance_slope, pair.excess) - curvature), -2 * slope

    def mean_square_slope(self, pair: Pair) -> Reals:
        def integrand(u: Reals, w: Reals) -> Reals:
            clean, per_noise = loss_slope(self.law, u, w)
            return clean * clean + self.law.noise_variance * per_noise * per_noise

        return Quadrature(self.law, 4).expectation(integrand, pair).reshape(np.shape(pair.m1))


@functools.lru_cache(256)
def _variance_slope(means: tuple[float, ...]) -> list[float]:
    """d E f(u)²/d Var u, as a polynomial in Var u − 1. E f(u)² is Σ aⱼ²·(Var u)ʲ/j!."""
    total, power = np.zeros(len(means)), np.ones(1)
    for j in range(len(means)):
        a = smoothing_terms(means, j)
        term = np.convolve(np.convolve(a, a), power) / math.factorial(j)
        total[: len(term)] += term
        power = np.convolve(power, [1, 1])
    return (total * np.arange(len(total)))[1:].tolist()


def _horner(terms: Sequence[Values], x: Values) -> Any:
    total: Values = 0.0
    for term in reversed(terms):
        total = _times(total, x)
        total = term if _is_zero(total) else total if _is_zero(term) else total + term
    return total


def _is_zero(value: Values) -> bool:
    """Half the terms of an odd or even polynomial are plain zeros, which need no array work."""
    return isinstance(value, float) and value == 0


def _times(first: Values, second: Values) -> Values:
    return 0.0 if _is_zero(first) or _is_zero(second) else first * second


class _HingeLandscape(Landscape):
    """A hinge has the slope `left` below 0, so it is a sum of multiples of x and |x|.

    The means are the arc-cosine kernels of Cho and Saul, "Kernel Methods for Deep Learning"
    (NeurIPS 2009).
    """

    def __init__(self, law: Law, left: float, teacher_left: float) -> None:
        super().__init__(law)
        self.left, self.teacher_left = left, teacher_left
        self.linear = (1 + left) * (1 + teacher_left) / 4
        self.folded = (1 - left) * (1 - teacher_left) / (2 * math.pi)  # with E|g|² = 2/π

    def loss(self, pair: Pair) -> Reals:
        law, area, covariance = self.law, pair.area, pair.covariance
        of_folds = area + covariance * np.arctan2(covariance, area)
        product = self.linear * covariance + self.folded * of_folds
        if not law.square_loss:
            return -product
        student_square = (1 + self.left**2) / 2 * (1 + pair.excess)
        teacher_square = (1 + self.teacher_left**2) / 2 * (1 + law.teacher_excess)
        return np.maximum(student_square + teacher_square - 2 * product, 0) + law.noise_variance

    def slopes(self, pair: Pair) -> tuple[Reals, Reals]:
        area = pair.area
        curvature = self.folded * area / (1 + pair.excess)
        slope = self.linear + self.folded * np.arctan2(pair.covariance, area)
        if self.law.square_loss:
            return 1 + self.left**2 - 2 * curvature, -2 * slope
        return -curvature, -slope

    def mean_square_slope(self, pair: Pair) -> Reals:
        law, angle = self.law, pair.angle
        std, teacher_std = pair.std, law.teacher_std
        cos, sin = np.cos(angle), np.sin(angle)
        total = 0.0
        for slope, side in (1.0, 1), (self.left, -1):  # the four quadrants of (u, w)
            for teacher_slope, teacher_side in (1.0, 1), (self.teacher_left, -1):
                sign = side * teacher_side
                opening = math.pi - angle if sign > 0 else angle
                square, product = opening + sign * sin * cos, sign * sin + opening * cos
                a, b = slope * std * law.square_loss, teacher_slope * teacher_std
                residual = (a * a + b * b) * square - 2 * a * b * product
                total = total + slope * slope * (residual + law.noise_variance * opening)
        return np.maximum(total, 0) * (4 if law.square_loss else 1) / (2 * math.pi)


_Box = tuple[tuple[float, float], tuple[float, float]]
_Cells = dict[_Box, Reals | int]  # a series, or the axis along which the cell is halved


def _fitting(count: int) -> tuple[Reals, NDArray[np.floating]]:
    nodes = chebyshev.chebpts1(count)
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, count - 1))


class _Interpolant:
    """Interpolates `compute(stds, angle)`, an array of (stds, outputs), to within `allowed`.

    `allowed` is relative to the larger of `floor` and a cell's own values. The Chebyshev cells are
    built where they are asked for, and split by their own values alone, so a point's value does
    not depend on which other points were asked for.
    """

    def __init__(
        self,
        compute: Callable[[Reals, float], Reals],
        cells: _Cells,
        largest_std: float,
        allowed: float,
        floor: float,
    ) -> None:
        self.compute, self.cells, self.allowed, self.floor = compute, cells, allowed, floor
        self.root: _Box = (1.0, largest_std), (0.0, math.pi)

    def __call__(self, std: Reals, angle: Reals, outputs: int, *, same_bits: bool = False) -> Reals:
        """An array of (outputs, *shape). With `same_bits` no sum's order depends on the shape."""
        points = np.ravel(std), np.ravel(angle)
        values = np.empty((outputs, len(points[0])))
        pending = [(self.root, np.arange(len(points[0])), 0)]
        while pending:
            box, members, depth = pending.pop()
            if not len(members):
                continue
            if box not in self.cells:
                self.cells[box] = self._fit(box, depth)
            cell = self.cells[box]
            if isinstance(cell, int):
                low, high = box[cell]
                middle = (low + high) / 2
                below = points[cell][members] < middle
                for span, chosen in ((low, middle), below), ((middle, high), ~below):
                    half = (box[0], span) if cell else (span, box[1])
                    pending.append((half, members[chosen], depth + 1))
                continue
            for first in range(0, len(members), _CHUNK):
                chunk = members[first : first + _CHUNK]
                x, y = (_unit(points[axis][chunk], *box[axis]) for axis in (0, 1))
                values[:, chunk] = (chebyshev.chebval2d if same_bits else _sum_series)(x, y, cell)
        return values.reshape(outputs, *np.shape(std))

    def _fit(self, box: _Box, depth: int) -> Reals | int:
        (x, fit_x), (y, fit_y) = (_fitting(_ORDER if high > low else 1) for low, high in box)
        stds, angles = (
            (low + high + (high - low) * nodes) / 2
            for nodes, (low, high) in zip((x, y), box, strict=True)
        )
        values = np.stack([self.compute(stds, angle) for angle in angles], 1)
        if not np.isfinite(values).all():
            raise NoAnswerError("the activation or its derivative is not finite where it is needed")
        series = np.einsum("ai,ibk->abk", fit_x, np.einsum("bj,ijk->ibk", fit_y, values))
        errors = np.abs(series[-2:]).max() if len(x) > 1 else 0, np.abs(series[:, -2:]).max()
        sizes = np.maximum(np.abs(values).max((1, 2)), self.floor)  # for each standard deviation
        if max(errors) <= self.allowed * sizes.min() or depth >= _DEEPEST:
            return series
        return 0 if sizes.max() > 10 * sizes.min() else int(np.argmax(errors))


def _unit(values: Reals, low: float, high: float) -> Reals:
    return (2 * values - (low + high)) / (high - low) if high > low else 0 * values


def _sum_series(x: Reals, y: Reals, series: Reals) -> Reals:
    rows, columns, outputs = series.shape
    inner = _basis(x, rows) @ series.reshape(rows, -1)
    return np.einsum("nbk,nb->kn", inner.reshape(-1, columns, outputs), _basis(y, columns))


def _basis(x: Reals, count: int) -> NDArray[np.floating]:
    if len(x) > 64:
        return chebyshev.chebvander(x, count - 1)
    return np.cos(np.arccos(x.clip(-1, 1))[:, None] * np.arange(count))  # fewer NumPy calls


class _TabulatedLandscape(Landscape):
    def __init__(self, law: Law) -> None:
        super().__init__(law)
        self.quadrature = Quadrature(law, 2)
        smooth = self.quadrature.fixed is not None
        loss_error = _LOSS_ERROR if smooth else _KINKED_ERROR
        error = loss_error if law.student.df else max(loss_error, 1e-10)
        student_size = profile(law.student, law.identities[0], 1.0, 2).size
        teacher_size = profile(law.teacher, law.identities[1], law.teacher_std, 2).size
        floor = student_size * (student_size + teacher_size)
        self.resolution = 10 * error * floor
        self.losses = self._interpolant(self._loss_at, loss_error, floor)
        self.gradients = self._interpolant(self._gradient_at, error, floor)
        self.squares = self._interpolant(self._square_at, _KINKED_ERROR, floor**2 / 100)

    def _interpolant(
        self, compute: Callable[[Reals, float], Reals], error: float, floor: float
    ) -> _Interpolant:
        # Only numbers are shared between calls: an earlier caller's function may have changed.
        law = self.law
        key = compute.__name__, law.identities, law.lam, law.teacher_excess, law.square_loss
        cells: _Cells = remembered(key, dict)
        return _Interpolant(compute, cells, math.sqrt(1 + law.lam), error, floor)

    @functools.cached_property
    def _four_factors(self) -> Quadrature:
        """Built late: a function can have a finite loss and an infinite E[(∂ℓ/∂u)²]."""
        return Quadrature(self.law, 4)

    def _given_u(self, quadrature: Quadrature, stds: Reals, angle: float) -> tuple[Reals, ...]:
        """Weights and u; and given u, the mean residual, the label's variance and E[label·z]."""
        rule = quadrature.nodes(stds, angle)
        labels = self.law.teacher(rule.w)
        mean = (labels * rule.z_weights).sum(1)
        centred = labels - mean[:, None]
        weighted = centred * rule.z_weights
        u = stds[:, None] * rule.x
        residual = self.law.student(u) - mean if self.law.square_loss else -mean
        return rule.x_weights, u, residual, (weighted * centred).sum(1), (weighted * rule.z).sum(1)

    def _loss_at(self, stds: Reals, angle: float) -> Reals:
        weights, u, residual, variance, _ = self._given_u(self.quadrature, stds, angle)
        terms = residual**2 + variance if self.law.square_loss else self.law.student(u) * residual
        return (terms * weights).sum(1)[:, None]

    def _gradient_at(self, stds: Reals, angle: float) -> Reals:
        """E[u·∂ℓ/∂u] and E[z·∂ℓ/∂u]."""
        weights, u, residual, _, tilt = self._given_u(self.quadrature, stds, angle)
        slope = (2 if self.law.square_loss else 1) * self.law.student.derivative(u) * weights
        return np.stack([(slope * residual * u).sum(1), -(slope * tilt).sum(1)], 1)

    def _square_at(self, stds: Reals, angle: float) -> Reals:
        """E[(∂ℓ/∂u)²] without noise, and what a unit of noise variance adds."""
        weights, u, residual, variance, _ = self._given_u(self._four_factors, stds, angle)
        square = (4 if self.law.square_loss else 1) * self.law.student.derivative(u) ** 2 * weights
        return np.stack([(square * (residual**2 + variance)).sum(1), square.sum(1)], 1)

    def loss(self, pair: Pair) -> Reals:
        (clean,) = self.losses(pair.std, pair.angle, 1, same_bits=True)
        return np.maximum(clean, 0) + self.law.noise_variance if self.law.square_loss else clean

    def slopes(self, pair: Pair) -> tuple[Reals, Reals]:
        std = pair.std
        along, across = self.gradients(std, pair.angle, 2)
        beta = across * std / np.maximum(pair.area, _SMALLEST_AREA)
        return (along - beta * pair.covariance) / (1 + pair.excess), beta

    def mean_square_slope(self, pair: Pair) -> Reals:
        clean, per_variance = self.squares(pair.std, pair.angle, 2)
        return np.maximum(clean + self.law.noise_variance * per_variance, 0)
