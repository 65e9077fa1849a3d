"""When −v₀ is as good as v₀."""

import numpy as np

from .._activation import Activation
from .._probing import GRID
from ._law import Law
from ._profile import evaluate


def is_even(activation: Activation) -> bool:
    if activation.coefficients:
        return not any(activation.coefficients[1::2])
    right, left = evaluate(activation, GRID), evaluate(activation, -GRID)
    typical = np.median(np.abs(right))
    return bool(np.isclose(right, left, 1e-10, 1e-10 * typical).all())


def sign_blind(law: Law) -> bool:
    """Whether Φ(−X) = Φ(X). One even function is enough, since (u, w) and (−u, −w) share a law."""
    return is_even(law.student) or (law.teacher is not law.student and is_even(law.teacher))
