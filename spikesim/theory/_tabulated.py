"""The landscape of any student and teacher: quadrature, interpolated from tables."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._landscape import Landscape
from ._law import Law, Pair, Reals
from ._memo import remembered
from ._profile import profile
from ._quadrature import Quadrature
from ._table import Cells, Table

_LOSS_ERROR = 1e-11
_KINKED_ERROR = 2e-9  # also above the noise of a derivative by finite differences
_SMALLEST_AREA = 1e-9  # β is a quotient of two quantities that vanish at the optimum


class TabulatedLandscape(Landscape):
    def __init__(self, law: Law) -> None:
        super().__init__(law)
        self.quadrature = Quadrature(law, 2)
        smooth = self.quadrature.fixed is not None
        loss_error = _LOSS_ERROR if smooth else _KINKED_ERROR
        error = loss_error if law.student.df else max(loss_error, 1e-10)
        own = profile(law.student, law.identities[0], 1.0, 2).size
        floor = own * (own + profile(law.teacher, law.identities[1], law.teacher_std, 2).size)
        self.resolution = 10 * error * floor
        self.losses = self._table(self._loss_at, loss_error, floor)
        self.gradients = self._table(self._gradient_at, error, floor)
        self.squares = self._table(self._square_at, _KINKED_ERROR, floor**2 / 100)

    def _table(self, compute: Callable[[Reals, float], Reals], error: float, floor: float) -> Table:
        # Only numbers are shared between calls: an earlier caller's function may have changed.
        law = self.law
        key = compute.__name__, law.identities, law.lam, law.teacher_excess, law.square_loss
        cells: Cells = remembered(key, dict)
        return Table(compute, cells, math.sqrt(1 + law.lam), error, floor)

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

    def loss(self, pair: Pair) -> Any:
        (clean,) = self.losses(pair.std, pair.angle, 1, same_bits=True)
        return np.maximum(clean, 0) + self.law.noise_variance if self.law.square_loss else clean

    def slopes(self, pair: Pair) -> tuple[Any, Any]:
        std = pair.std
        along, across = self.gradients(std, pair.angle, 2)
        beta = across * std / np.maximum(pair.area, _SMALLEST_AREA)
        return (along - beta * pair.covariance) / (1 + pair.excess), beta

    def mean_square_slope(self, pair: Pair) -> Any:
        clean, per_variance = self.squares(pair.std, pair.angle, 2)
        return np.maximum(clean + self.law.noise_variance * per_variance, 0)
