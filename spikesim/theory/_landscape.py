"""The three Gaussian means that all of theory rests on, and the flow that they give."""

import abc
from typing import Any

from ._law import Law, Pair


class Landscape(abc.ABC):
    """Each method takes a `Pair` of numbers or arrays, and answers in its shape."""

    #: Gradients no larger than this cannot be told from zero. It is 0 for closed forms.
    resolution: float = 0.0

    def __init__(self, law: Law) -> None:
        self.law = law

    @abc.abstractmethod
    def loss(self, pair: Pair) -> Any:
        """Φ."""

    @abc.abstractmethod
    def slopes(self, pair: Pair) -> tuple[Any, Any]:
        """(α, β) = (2·∂Φ/∂Var u, ∂Φ/∂Cov). The mean gradient is Σ(αX + βv₀), Σ = I + λvvᵀ."""

    @abc.abstractmethod
    def mean_square_slope(self, pair: Pair) -> Any:
        """E[(∂ℓ/∂u)²]."""

    def gradient(self, pair: Pair) -> tuple[Any, Any]:
        """∇Φ in the plane of (m₁, m₂), before it is projected on the sphere."""
        return _gradient_from_slopes(pair, *self.slopes(pair))

    def velocity(self, pair: Pair) -> tuple[Any, Any, Any]:
        """dm₁/dt, dm₂/dt and d(log q)/dt under the plain flow."""
        return velocity_from_slopes(pair, *self.slopes(pair))

    def at(self, m1: Any, m2: Any, q2: Any = None) -> Pair:
        return Pair(self.law, m1, m2, q2)


def _gradient_from_slopes(pair: Pair, alpha: Any, beta: Any) -> tuple[Any, Any]:
    law = pair.law
    along_spike = law.lam * (alpha * pair.spike + beta * law.eta1)
    return beta + along_spike * law.eta1, along_spike * law.eta2


def velocity_from_slopes(pair: Pair, alpha: Any, beta: Any) -> tuple[Any, Any, Any]:
    g1, g2 = _gradient_from_slopes(pair, alpha, beta)
    m1, m2, q2 = pair.m1, pair.m2, pair.q2
    turn = g2 * m1 - g1 * m2  # written so that nothing cancels near the rim
    return turn * m2 - g1 * q2, -turn * m1 - g2 * q2, g1 * m1 + g2 * m2
