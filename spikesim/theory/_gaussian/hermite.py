"""Hermite series of an activation, and what their coefficients say about it."""

import functools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ..._model.activation import Activation, as_activation, formula_of
from ..._model.probing import GRID
from ..._spec.arrays import Reals
from ..._spec.checks import flag, whole
from ..._spec.limits import MAX_DEGREE
from .._answers import NoAnswerError
from .quadrature import (
    density,
    edges,
    evaluate,
    even_cuts,
    gauss_hermite,
    identity,
    panels,
    profile,
)

_ZERO = 1e-10  # of the root mean square: smaller coefficients are within the quadrature's error
_MOST_TERMS = 100
# The nodes of a grid, and of a second that checks it. In a simple ratio, the two could both miss
# the same periodic error.
GRIDS = 191, 128
_KINK_STD = 8.0  # kinks are looked for as far out as a field of this deviation goes


def hermite_coefficients(
    activation: Activation | str, degree: int = 10, normalize: bool = False
) -> Reals:
    """c₀ … c_degree in f = Σ cₖHeₖ, or with `normalize` in f = Σ cₖHeₖ/√k!.

    The Heₖ are the polynomials of `Activation.hermite`. For a standard normal g, the plain
    coefficients are cₖ = E[f(g)·Heₖ(g)]/k!.

    Args:
        activation: An `Activation`, or its name.
        degree: The highest k.
        normalize: Whether to use the orthonormal polynomials.

    Returns:
        An array of degree + 1 numbers.

    Example:
        >>> theory.hermite_coefficients("square", degree=3)  # x² = He₀ + He₂
        array([1., 0., 1., 0.])
    """
    degree = whole("degree", degree, 0, _MOST_TERMS)
    coefficients = orthonormal_coefficients(as_activation("activation", activation), degree)
    if flag("normalize", normalize):
        return coefficients
    return coefficients / [math.sqrt(math.factorial(k)) for k in range(degree + 1)]


def information_exponent(activation: Activation | str) -> int:
    """The lowest k ≥ 1 whose Hermite coefficient is not zero.

    The higher it is, the more samples SGD needs from a random start.

    Args:
        activation: An `Activation`, or its name.

    Example:
        >>> [theory.information_exponent(name) for name in ("relu", "abs", "hermite3")]
        [1, 2, 3]
    """
    activation = as_activation("activation", activation)
    present = np.flatnonzero(orthonormal_coefficients(activation, MAX_DEGREE)[1:])
    if not len(present):
        raise NoAnswerError(
            f"activation {str(activation)!r} has no information exponent up to {MAX_DEGREE}: "
            "it looks constant"
        )
    return int(present[0]) + 1


@attrs.frozen
class MomentCondition:
    """The paper's condition (1), for g ~ N(0, 1). It is true when it holds."""

    mean_slope: float  # E f′(g), which must be 0
    mean_curvature: float  # E f″(g), which must be 0
    square_curvature: float  # E (f²)″(g), which must be positive

    @property
    def holds(self) -> bool:
        return self.mean_slope == 0 and self.mean_curvature == 0 and self.square_curvature > 0

    def __bool__(self) -> bool:
        return self.holds


def moment_condition(activation: Activation | str) -> MomentCondition:
    """Whether E f′ = E f″ = 0 and E (f²)″ > 0, where the means are over a standard normal g.

    This is condition (1) of Theorems 3.4 and 3.5, under which a spike can hold a start near m₁ = 0.
    Derivatives are meant weakly, E h″(g) = E[h(g)·He₂(g)], so kinks and jumps count.

    Args:
        activation: An `Activation`, or its name.

    Returns:
        An object that is true if the condition holds, with the three means as `mean_slope`,
        `mean_curvature` and `square_curvature`.

    Example:
        >>> bool(theory.moment_condition("hermite3")), bool(theory.moment_condition("relu"))
        (True, False)
    """
    activation = as_activation("activation", activation)
    _, first, second = orthonormal_coefficients(activation, 2).tolist()
    x, weights = _rule(activation, 1.0)
    terms = weights * evaluate(activation, x) ** 2 * (x * x - 1)
    total = float(terms.sum()) if abs(terms.sum()) > _ZERO * np.abs(terms).sum() else 0.0
    return MomentCondition(first, math.sqrt(2) * second, total)


def sign_blind(student: Activation, teacher: Activation) -> bool:
    """Whether Φ(−X) = Φ(X). One even function is enough, since (u, w) and (−u, −w) share a law."""
    return _is_even(student) or (teacher is not student and _is_even(teacher))


def _is_even(activation: Activation) -> bool:
    if activation.coefficients:
        return not any(activation.coefficients[1::2])
    right, left = evaluate(activation, GRID), evaluate(activation, -GRID)
    typical = np.median(np.abs(right))
    return bool(np.isclose(right, left, 1e-10, 1e-10 * typical).all())


def orthonormal_coefficients(activation: Activation, degree: int, std: float = 1.0) -> Reals:
    """E[f(std·g)·Heₖ(g)]/√k! for k up to `degree`. Those that cannot be told from zero are 0."""
    coefficients = np.zeros(degree + 1)
    if activation.coefficients:
        scaled = tuple(term * std**power for power, term in enumerate(activation.coefficients))
        for k, mean in enumerate(mean_derivatives(scaled)[: degree + 1]):
            coefficients[k] = mean / math.sqrt(math.factorial(k))
        return coefficients + 0.0
    x, weights = _rule(activation, std)
    values = evaluate(activation, std * x)
    if not np.isfinite(values).all():
        raise NoAnswerError(f"activation {str(activation)!r} grows too fast to integrate")
    coefficients[:] = [term.sum() for term in _times_basis(weights * values, x, degree)]
    size = math.sqrt((weights * values**2).sum())
    return np.where(np.abs(coefficients) > _ZERO * size, coefficients, 0.0)


def _rule(activation: Activation, std: float) -> tuple[Reals, Reals]:
    if activation.coefficients:
        return gauss_hermite(2 * len(activation.coefficients))
    key = identity(activation)
    shape = profile(activation, key, std, 2)
    reach = shape.reach + 4  # a Hermite polynomial can undo half of the density's decay
    if shape.step:
        return panels(even_cuts(reach, min(shape.step, 0.25)))
    return panels(np.union1d(even_cuts(reach, 0.25), edges(activation, key, std, 2) / std))


@functools.lru_cache(256)
def mean_derivatives(coefficients: tuple[float, ...]) -> tuple[float, ...]:
    """E f⁽ʲ⁾(g) for g ~ N(0, 1), which is j! times the coefficient of Heⱼ."""
    at_zero = [term * math.factorial(power) for power, term in enumerate(coefficients)]
    means = []
    for order in range(len(at_zero)):
        terms = smoothing_terms(at_zero, order)
        total = math.fsum(terms)
        # What is left of a cancellation is the rounding of the coefficients. Near the origin it
        # would outweigh the true signal.
        means.append(total * (abs(total) > 16 * sys.float_info.epsilon * sum(map(abs, terms))))
    return tuple(means)


def smoothing_terms(derivatives: Sequence[float], order: int) -> list[float]:
    """Smoothing with variance t turns the order-th derivative into Σ termᵢ·tⁱ."""
    return [term / (2**i * math.factorial(i)) for i, term in enumerate(derivatives[order::2])]


class Expansion(NamedTuple):
    coefficients: Reals  # of Heₙ(x)/√n!, along the last axis
    mean_square: Reals
    error: Reals  # of the quadrature, as a length in the space of coefficients

    @property
    def tail(self) -> Reals:
        """The mean square of the terms that were left out."""
        return np.abs(self.mean_square - (self.coefficients**2).sum(-1))


class Expander:
    """Expands a function in Hermite series. One too rough or too steep raises `NoAnswerError`."""

    def __init__(self, activation: Activation) -> None:
        self.activation, self.kinks = activation, None
        self.kind, self.numbers = formula_of(activation) or ("", ())
        self.degree = len(activation.coefficients) - 1 if activation.coefficients else math.inf
        if self.kind in ("hinge", "sign"):
            self.kinks = np.zeros(1)
        elif not self.kind and not profile(activation, key := identity(activation), 1.0, 2).step:
            self.kinks = edges(activation, key, _KINK_STD, 2)

    def __call__(self, mean: Reals, std: Reals, degree: int, slope: bool = False) -> Expansion:
        """Of f(mean + std·x), or of its slope, for many units at once. x is a standard normal."""
        f = self.activation.derivative if slope else self.activation
        mean, std = mean[..., None], std[..., None]
        if self.kinks is not None:
            even = even_cuts(11, 1 if degree < 80 else 0.7)
            moving = ((self.kinks - mean) / std).clip(even[0], even[-1])
            cuts = np.concatenate([moving, np.tile(even, (*moving.shape[:-1], 1))], -1)
            x, weights = panels(np.sort(cuts))
            values = f(mean + std * x)
            terms = [term.sum(-1) for term in _times_basis(values * weights, x, degree)]
            square = (values * values * weights).sum(-1)
            return Expansion(np.stack(terms, -1), square, np.sqrt(square) * 1e-10 * (not self.kind))
        if self.degree < math.inf:
            x, basis = _exact_rule(int(self.degree), degree)
            values = f(mean + std * x)
            square = (values * values * basis[:, 0]).sum(-1)
            return Expansion(values @ basis, square, 0 * square)
        estimates = []
        for nodes in GRIDS:
            x, basis = _trapezoid_rule(nodes, degree)
            values = f(mean + std * x)
            squares = values * values * basis[:, 0]
            estimates.append((values @ basis, squares.sum(-1), squares[..., 0] + squares[..., -1]))
        (fine, square, ends), (coarse, coarse_square, _) = estimates
        size = np.sqrt(np.maximum(square, 1e-300))
        error = (np.abs(square - coarse_square) + GRIDS[0] * ends) / size
        return Expansion(fine, square, error + np.sqrt(((fine - coarse) ** 2).sum(-1)))


def _times_basis(factor: Reals, x: Reals, degree: int) -> Iterator[Reals]:
    """factor·Heₙ(x)/√n! for each n up to the degree."""
    previous = np.zeros_like(factor)
    for n in range(degree + 1):
        yield factor
        previous, factor = factor, (x * factor - math.sqrt(n) * previous) * (n + 1) ** -0.5


@functools.cache
def _exact_rule(function_degree: int, degree: int) -> tuple[Reals, Reals]:
    x, weights = gauss_hermite(function_degree + max(function_degree, degree))
    return x, np.stack([*_times_basis(weights, x, degree)], -1)


@functools.cache
def _trapezoid_rule(nodes: int, degree: int) -> tuple[Reals, Reals]:
    """Its nodes are closest in the middle, and miss 0, where removable singularities lie."""
    t, step = np.linspace(-1.44, 1.445, nodes, retstep=True)
    x = 6 * np.sinh(t)
    weights = 6 * np.cosh(t) * step * density(x)
    return x, np.stack([*_times_basis(weights, x, degree)], -1)
