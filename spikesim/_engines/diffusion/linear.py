"""Many steps of a linear chain, ξ ← ξ + J·ξ + force + noise, summed exactly by doubling.

This is the Ornstein–Uhlenbeck leap in discrete time. It is stable however stiff J is.
"""

from typing import NamedTuple

from ..jit import inline, outline
from .plane import IDENTITY, ZERO, Matrix, plus, sandwich, times


class Span(NamedTuple):
    """What some steps do to ξ = 0. With A = I + J, sums run over t < steps."""

    steps: float
    growth: Matrix  # A^steps − I, which keeps the digits of a tiny J
    push: Matrix  # Σ A^(steps − 1 − t): the response to a constant force
    ramp: Matrix  # Σ A^(steps − 1 − t)·t: to a force that grows with t
    spread: Matrix  # the covariance


@inline
def _then(first: Span, second: Span) -> Span:
    carry = plus(IDENTITY, 1.0, second.growth)
    return Span(
        first.steps + second.steps,
        plus(second.growth, 1.0, times(carry, first.growth)),
        plus(second.push, 1.0, times(carry, first.push)),
        plus(plus(second.ramp, first.steps, second.push), 1.0, times(carry, first.ramp)),
        plus(second.spread, 1.0, sandwich(carry, first.spread)),
    )


@outline
def span_of(jacobian: Matrix, covariance: Matrix, steps: int) -> Span:
    total, power = (
        Span(0.0, ZERO, ZERO, ZERO, ZERO),
        Span(1.0, jacobian, IDENTITY, ZERO, covariance),
    )
    while steps:
        if steps & 1:
            total = _then(total, power)
        power, steps = _then(power, power), steps >> 1
    return total
