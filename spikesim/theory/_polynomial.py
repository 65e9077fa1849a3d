"""The landscape of a polynomial student and teacher, from Mehler's formula.

E f(u)f*(w) = Σ aⱼ·bⱼ·Covʲ/j!, where aⱼ = E f⁽ʲ⁾(u) is a polynomial in Var u − 1, and bⱼ likewise.
"""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._landscape import Landscape
from ._law import Law, NoAnswerError, Pair
from ._quadrature import Quadrature, mean_square_slope


def _smoothing_terms(derivatives: Sequence[float], order: int) -> list[float]:
    """Smoothing with variance t turns the order-th derivative into Σ termᵢ·tⁱ."""
    return [term / (2**i * math.factorial(i)) for i, term in enumerate(derivatives[order::2])]


@functools.lru_cache(256)
def mean_derivatives(coefficients: tuple[float, ...]) -> tuple[float, ...]:
    """E f⁽ʲ⁾(g) for g ~ N(0, 1), which is j! times the coefficient of Heⱼ."""
    at_zero = [term * math.factorial(power) for power, term in enumerate(coefficients)]
    means = []
    for order in range(len(at_zero)):
        terms = _smoothing_terms(at_zero, order)
        total = math.fsum(terms)
        # What is left of a cancellation is the rounding of the coefficients. Near the origin it
        # would outweigh the true signal.
        means.append(total * (abs(total) > 16 * sys.float_info.epsilon * sum(map(abs, terms))))
    return tuple(means)


def _horner(terms: Sequence[float], x: Any) -> Any:
    total: Any = 0.0
    for term in reversed(terms):
        total = total * x + term
    return total


class PolynomialLandscape(Landscape):
    def __init__(self, law: Law) -> None:
        super().__init__(law)
        assert law.student.coefficients and law.teacher.coefficients
        student, teacher = map(
            mean_derivatives, (law.student.coefficients, law.teacher.coefficients)
        )
        self.orders = range(max(len(student), len(teacher)))
        self.student = [_smoothing_terms(student, j) for j in range(len(self.orders) + 2)]
        self.teacher = [
            _horner(_smoothing_terms(teacher, j), law.teacher_excess)
            for j in range(len(self.orders) + 1)
        ]
        if len(self.orders) * math.log10(1 + law.lam) > 100:
            raise NoAnswerError(f"at lam = {law.lam:g} this polynomial's moments overflow")

    def loss(self, pair: Pair) -> Any:
        std, teacher_std, covariance = pair.std, self.law.teacher_std, pair.covariance
        if not self.law.square_loss:
            terms = [
                _horner(self.student[j], pair.excess) * (self.teacher[j] / math.factorial(j))
                for j in self.orders
            ]
            return 0 - _horner(terms, covariance)
        # Squares and gaps, which vanish at the optimum, in place of large terms that cancel there.
        most, size = std * teacher_std, np.abs(covariance)
        first_gap = pair.area**2 / (most + size)
        total, gap, own, other, shared = self.law.noise_variance, 0.0, 1.0, 1.0, 1.0
        for j in self.orders:  # gap is mostʲ − sizeʲ, and the others are j-th powers
            if any(self.student[j]) or self.teacher[j]:
                a, b = _horner(self.student[j], pair.excess), self.teacher[j]
                signed_gap = gap + 2 * shared * (covariance < 0) if j % 2 else gap
                term = (a * own - b * other) ** 2 + 2 * a * b * signed_gap
                total = total + term / math.factorial(j)
            gap = most * gap + shared * first_gap
            own, other, shared = own * std, other * teacher_std, shared * size
        return total

    def slopes(self, pair: Pair) -> tuple[Any, Any]:
        a = [_horner(terms, pair.excess) if any(terms) else 0.0 for terms in self.student]
        b, factorial = self.teacher, math.factorial
        curvature = _horner(
            [a[j + 2] * (b[j] / factorial(j)) for j in self.orders], pair.covariance
        )
        slope = _horner(
            [a[j + 1] * (b[j + 1] / factorial(j)) for j in self.orders], pair.covariance
        )
        if not self.law.square_loss:
            return -curvature, -slope
        own = [(a[j + 1] * a[j + 1] + a[j] * a[j + 2]) / factorial(j) for j in self.orders]
        return 2 * (_horner(own, 1 + pair.excess) - curvature), -2 * slope

    def mean_square_slope(self, pair: Pair) -> Any:
        return mean_square_slope(Quadrature(self.law, 4), pair)
