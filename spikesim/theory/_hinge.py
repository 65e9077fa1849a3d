"""The landscape of relu, abs and leaky_relu, from the arc-cosine kernels.

Such a function is linear·x + folded·|x|, with slope 1 above zero and `left` below.
"""

import math
from typing import Any

import numpy as np

from .._activation import Activation
from ._landscape import Landscape
from ._law import Law, Pair


def left_slope(activation: Activation) -> float | None:
    """The slope below zero of a built-in hinge, and None for any other function."""
    formula = activation._formula
    return formula[1][0] if formula and formula[0] == "hinge" else None


class HingeLandscape(Landscape):
    def __init__(self, law: Law, left: float, teacher_left: float) -> None:
        super().__init__(law)
        self.left, self.teacher_left = left, teacher_left
        self.linear = (1 + left) * (1 + teacher_left) / 4
        self.folded = (1 - left) * (1 - teacher_left) / (2 * math.pi)  # with E|g|² = 2/π

    def loss(self, pair: Pair) -> Any:
        law, area, covariance = self.law, pair.area, pair.covariance
        product = self.linear * covariance + self.folded * (
            area + covariance * np.arctan2(covariance, area)
        )
        if not law.square_loss:
            return -product
        own = (1 + self.left**2) / 2 * (1 + pair.excess)
        other = (1 + self.teacher_left**2) / 2 * (1 + law.teacher_excess)
        return np.maximum(own + other - 2 * product, 0) + law.noise_variance

    def slopes(self, pair: Pair) -> tuple[Any, Any]:
        area = pair.area
        curvature = self.folded * area / (1 + pair.excess)
        slope = self.linear + self.folded * np.arctan2(pair.covariance, area)
        if self.law.square_loss:
            return 1 + self.left**2 - 2 * curvature, -2 * slope
        return -curvature, -slope

    def mean_square_slope(self, pair: Pair) -> Any:
        law, angle = self.law, pair.angle
        std, teacher_std = pair.std, law.teacher_std
        cos, sin = np.cos(angle), np.sin(angle)
        total = 0.0
        for own, own_sign in (1.0, 1), (self.left, -1):  # the four quadrants of (u, w)
            for other, other_sign in (1.0, 1), (self.teacher_left, -1):
                sign = own_sign * other_sign
                opening = math.pi - angle if sign > 0 else angle
                square, product = opening + sign * sin * cos, sign * sin + opening * cos
                a, b = own * std * law.square_loss, other * teacher_std
                residual = (a * a + b * b) * square - 2 * a * b * product
                total = total + own * own * (residual + law.noise_variance * opening)
        return np.maximum(total, 0) * (4 if law.square_loss else 1) / (2 * math.pi)
