"""The joint law of u = a·X and w = a·v₀ at given overlaps, and expectations under it.

With independent standard normals x and z, u = std·x and w = teacher_std·(x cos θ + z sin θ), which
stays regular at the optimum, θ = 0.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from ..._model.activation import Activation
from ..._model.losses import loss_of
from ..._model.neuron import Model, etas
from ..._model.problem import why_not_gaussian
from ..._model.teacher import noise_std
from ..._spec.arrays import Reals
from ..._spec.errors import SettingError
from .._answers import NoAnswerError, as_reals
from .._gaussian.hermite import sign_blind
from .._gaussian.quadrature import (
    Rule,
    edges,
    even_cuts,
    even_grid,
    gauss_hermite,
    identity,
    panels,
    profile,
)

_OUTSIDE = 1e-6  # how far m₁² + m₂² may exceed 1, which allows for float32
_PANEL = 2.0  # the widest panel, in standard deviations

Values = float | Reals  # at one point of the disc, or at many


@attrs.frozen(eq=False)
class Law:
    """A model without its dimension."""

    student: Activation
    teacher: Activation
    lam: float
    eta1: float
    eta2: float
    noise_variance: float
    square_loss: bool

    @functools.cached_property
    def identities(self) -> tuple[str, str]:
        student = identity(self.student)
        return student, student if self.teacher is self.student else identity(self.teacher)

    @functools.cached_property
    def sign_blind(self) -> bool:
        return sign_blind(self.student, self.teacher)

    @property
    def teacher_excess(self) -> float:
        """Var w − 1."""
        return self.lam * (self.eta1 * self.eta1)

    @property
    def teacher_std(self) -> float:
        return math.sqrt(1 + self.teacher_excess)

    @property
    def one_dimensional(self) -> bool:
        """Whether the loss depends on m₁ alone."""
        return self.lam == 0 or self.eta2 == 0


def law_of(model: Model) -> Law:
    if not isinstance(model, Model):
        raise SettingError(f"model must be a spikesim.Model, not {model!r}")
    if reason := why_not_gaussian(model):
        raise NoAnswerError(f"theory holds for the law of Model only, and {reason}")
    if model.spectrum:
        raise NoAnswerError(
            "this is known for the paper's spiked covariance, and not for a spectrum. Use "
            "theory.flow, theory.learning_curve or PopulationLoss()."
        )
    if not (loss := loss_of(model.loss)).affine_slope:
        raise NoAnswerError(f"this needs the square or correlation loss, not {str(loss)!r}")
    teacher, variance = model.teacher or model.activation, noise_std(model) ** 2
    return Law(model.activation, teacher, model.lam, *etas(model), variance, loss.is_square)


class Pair:
    """The covariance of (u, w) at points (m₁, m₂) with q² = 1 − m₁² − m₂²: numbers or arrays."""

    def __init__(self, law: Law, m1: Values, m2: Values, q2: Values | None = None) -> None:
        self.law, self.m1, self.m2 = law, m1, m2
        self.q2 = np.maximum((1 - m1) * (1 + m1) - m2 * m2, 0) if q2 is None else q2
        self.spike = law.eta1 * m1 + law.eta2 * m2
        self.excess = law.lam * (self.spike * self.spike)  # Var u − 1
        self.covariance = m1 + law.lam * (law.eta1 * self.spike)

    @property
    def std(self) -> Reals:
        """Of u."""
        return np.sqrt(1 + self.excess)

    @property
    def area(self) -> Reals:
        """√(Var u·Var w − Cov²), in a form that keeps its digits at the optimum."""
        law = self.law
        return np.sqrt((1 + law.teacher_excess) * self.q2 + (1 + law.lam) * (self.m2 * self.m2))

    @property
    def angle(self) -> Reals:
        """The angle whose cosine is the correlation of u and w."""
        return np.arctan2(self.area, self.covariance)


class Points:
    """A caller's overlaps, checked and flattened. Points with a NaN are set aside."""

    def __init__(self, m1: ArrayLike, m2: ArrayLike) -> None:
        first, second = as_reals("m1", m1), as_reals("m2", m2)
        try:
            first, second = np.broadcast_arrays(first, second)
        except ValueError:
            raise SettingError(
                f"m1 and m2 must broadcast together, but have shapes {first.shape} and "
                f"{second.shape}"
            ) from None
        self.known = ~(np.isnan(first) | np.isnan(second))
        first, second = first[self.known], second[self.known]
        with np.errstate(over="ignore"):
            square = first * first + second * second
        if (square > 1 + _OUTSIDE).any():
            at = np.argmax(square)
            raise SettingError(
                f"(m1, m2) = ({first[at]:.9g}, {second[at]:.9g}) is outside the unit disc, so no "
                "unit vector has these overlaps. On a grid, set such points to NaN."
            )
        norm = np.sqrt(np.maximum(square, 1))
        self.m1, self.m2 = first / norm, second / norm

    def shaped(self, values: ArrayLike, missing: float = np.nan) -> Any:
        """One value for each known point, back in the caller's shape."""
        filled = np.full(self.known.shape, missing)
        filled[self.known] = values
        return filled[()]


class _Nodes(NamedTuple):
    """A rule in x and, in each row, a rule in z for that x."""

    x: Reals
    x_weights: Reals
    z: Reals
    z_weights: Reals
    w: Reals


class Quadrature:
    """Rules for products of up to `factors` copies of f, f′ and f*, times a low power of u or w."""

    def __init__(self, law: Law, factors: int) -> None:
        self.law = law
        self.fixed: tuple[Rule, Rule] | None = None  # rules for x and z that serve every point
        if law.student.coefficients and law.teacher.coefficients:
            degree = max(len(law.student.coefficients), len(law.teacher.coefficients)) - 1
            rule = gauss_hermite(factors * degree + 4)
            self.fixed = rule, rule
            return
        student = law.student, law.identities[0], math.sqrt(1 + law.lam), factors
        teacher = law.teacher, law.identities[1], law.teacher_std, factors
        shapes = profile(*student), profile(*teacher)
        self.reach = max(shape.reach for shape in shapes)
        if shapes[0].step and shapes[1].step:
            finest = min(shapes[0].step, shapes[1].step)
            self.fixed = even_grid(self.reach, finest), even_grid(self.reach, shapes[1].step)
        else:
            self.student_edges, self.teacher_edges = edges(*student), edges(*teacher)

    def nodes(self, stds: Reals, angle: float) -> _Nodes:
        """A rule for this angle that serves each of these standard deviations of u."""
        cos, sin, scale = math.cos(angle), math.sin(angle), self.law.teacher_std
        if self.fixed:
            (x, x_weights), (z, z_weights) = self.fixed
        else:
            even, kinks = even_cuts(self.reach, _PANEL), self.teacher_edges / scale
            cuts = [even, np.ravel(self.student_edges / stds[:, None])]
            if sin < abs(cos):
                # The mean over z rounds each of the teacher's kinks off, within a few tan θ.
                width = max(_PANEL * sin / abs(cos), 1e-14)
                lattice = np.round(kinks / cos / width)[:, None] + np.arange(-4, 5)
                cuts += [kinks / cos, width * lattice.ravel()]
            x, x_weights = panels(np.unique(np.concatenate(cuts).clip(-self.reach, self.reach)))
            crossings = ((kinks - cos * x[:, None]) / max(sin, 1e-200)).clip(even[0], even[-1])
            z, z_weights = panels(np.sort(np.hstack([np.tile(even, (len(x), 1)), crossings])))
        return _Nodes(x, x_weights, z, z_weights, scale * (cos * x[:, None] + sin * z))

    def expectation(self, integrand: Callable[[Reals, Reals], Reals], pair: Pair) -> Reals:
        """E[integrand(u, w)] at each point of the pair, in the last axis of the result.

        u and w broadcast together in three axes. The integrand may put more axes before those, to
        give several expectations at once.
        """
        stds, angles = np.ravel(pair.std), np.ravel(pair.angle)
        means = []
        if self.fixed:
            (x, x_weights), (z, z_weights) = self.fixed
            both = np.outer(x_weights, z_weights)
            count = max(2**16 // both.size, 1)
            for first in range(0, max(len(stds), 1), count):
                std, angle = (part[first : first + count, None, None] for part in (stds, angles))
                w = self.law.teacher_std * (np.cos(angle) * x[:, None] + np.sin(angle) * z)
                means.append((integrand(std * x[:, None], w) * both).sum((-2, -1)))
        else:
            for index in range(len(stds)):
                rule = self.nodes(stds[[index]], angles[index])
                values = integrand(stds[index] * rule.x[None, :, None], rule.w[None])
                means.append((values * (rule.x_weights[:, None] * rule.z_weights)).sum((-2, -1)))
        return np.concatenate(means, -1) if means else np.empty(0)


def loss_slope(law: Law, u: Reals, w: Reals) -> tuple[Reals, Reals]:
    """(g, h) such that ∂ℓ/∂u = g + h·ε, where ε is the label noise."""
    slope, label = law.student.derivative(u), law.teacher(w)
    if law.square_loss:
        return 2 * slope * (law.student(u) - label), -2 * slope
    return -slope * label, -slope
