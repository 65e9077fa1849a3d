"""Two activations: `swish:beta=2` and `bump`. Copy this package to publish your own."""

import math

from spikesim import Activation, hookimpl


def swish(beta: float = 1.0) -> Activation:
    """x·sigmoid(βx). A family is a function of keyword parameters; its derivative is derived."""
    return Activation("swish", lambda x: x / (1 + math.exp(-beta * x)))


BUMP = Activation(
    "bump",
    f=lambda x: x * x * math.exp(-x * x),
    df=lambda x: 2 * x * (1 - x * x) * math.exp(-x * x),
)


@hookimpl
def spikesim_activations() -> list[object]:
    return [swish, BUMP]
