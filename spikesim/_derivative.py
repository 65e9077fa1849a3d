"""Finite differences for activations without `df`, good to about 1e-10, up to a kink or jump.

NumPy and numba both run these formulas.
"""

from collections.abc import Callable
from typing import Any

STEP = 2.0**-17  # balances truncation against rounding, and adds to x almost exactly


def central_slope(f: Callable[[Any], Any], x: Any, value: Any) -> tuple[Any, Any]:
    """The slope at x, and whether a kink or jump within reach spoils it."""
    ahead, behind = f(x + STEP), f(x - STEP)
    slope = (ahead - behind) * (0.5 / STEP)
    bend = abs(ahead + behind - 2 * value)
    return slope, bend > 1e-4 * STEP * (abs(value) + abs(slope))


def one_sided_slope(f: Callable[[float], float], x: float, value: float) -> float:
    """The slope from the side of x that bends less, which is the side without the kink."""
    ahead, behind = f(x + STEP), f(x - STEP)
    bend_ahead = f(x + 2 * STEP) - 2 * ahead + value
    bend_behind = f(x - 2 * STEP) - 2 * behind + value
    if abs(bend_ahead) < abs(bend_behind):
        return (ahead - value - bend_ahead / 2) / STEP
    return (value - behind + bend_behind / 2) / STEP
