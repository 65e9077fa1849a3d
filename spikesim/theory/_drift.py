"""The drift that renormalising adds to the flow: −(δ/2b)·E[(∂ℓ/∂u)²]·m, to leading order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import SettingError
from .._model import Model
from .._part import overridden
from .._step_sizes import elapsed_time
from ._law import NoAnswerError

# From each time on, δ/2b as a function of time.
Strengths = list[tuple[float, Callable[[float], float]]]


def constant_strength(strength: float) -> Strengths:
    return [(0.0, lambda time: strength)]


def require_spherical_sgd(optimizer: Any) -> None:
    if isinstance(optimizer, type) or getattr(optimizer, "_kind", None) != "optimizer":
        raise SettingError(f"optimizer must be a SphericalSGD or None, not {optimizer!r}")
    # Found by name, because the optimizers' module is downstream of theory.
    named = (cls for cls in type(optimizer).__mro__[::-1] if cls.__name__ == "SphericalSGD")
    base = next((cls for cls in named if cls.__module__.startswith("spikesim.")), None)
    if base is None or overridden(optimizer, base):
        raise NoAnswerError(
            f"the finite-step drift is known for SphericalSGD only, and {type(optimizer).__name__} "
            "has another update: leave the optimizer out for the plain flow"
        )


def drift_strengths(model: Model, optimizer: Any) -> Strengths:
    if optimizer is None:
        return constant_strength(0.0)
    require_spherical_sgd(optimizer)
    pieces = optimizer._pieces(model.d)
    begins = elapsed_time(pieces, np.array([step for step, _, _ in pieces])).tolist()
    per_size = model.d / (2 * optimizer.batch)
    return [
        (begin, _decay(per_size * size, begin, size * step, power))
        for begin, (step, size, power) in zip(begins, pieces, strict=True)
    ]


def _decay(initial: float, begin: float, scale: float, power: float) -> Callable[[float], float]:
    """initial·(start/step)^power, with the sum of the step sizes taken as an integral."""

    def strength(time: float) -> float:
        if not power:
            return initial
        spent = max(time - begin, 0) / scale
        if power == 1:
            return initial * math.exp(-spent)
        base = 1 + (1 - power) * spent  # above power 1, the steps add up to a finite time
        return initial * base ** (power / (power - 1)) if base > 0 else 0.0

    return strength
