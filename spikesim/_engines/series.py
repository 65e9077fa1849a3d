"""Near-minimax polynomial coefficients, lowest power first, for the elementary functions."""

import math
from collections.abc import Callable, Sequence


def _chebyshev(degree: int, slope: float = 1.0, shift: float = 0.0) -> list[list[float]]:
    """The coefficients in x of T₀ … T_degree at slope·x + shift."""
    table = [[1.0], [shift, slope]]
    while len(table) <= degree:
        older, last = table[-2:]
        columns = zip([0.0, *last], [*last, 0.0], [*older, 0.0, 0.0], strict=True)
        table.append([2 * slope * a + 2 * shift * b - c for a, b, c in columns])
    return table


def economised(taylor: Sequence[float], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Shorten a Taylor series on [low, high] by trading its last terms for Chebyshev ripples."""
    series = list(taylor)
    table = _chebyshev(len(series) - 1, 2 / (high - low), (low + high) / (low - high))
    while len(series) > terms:
        ripple = table[len(series) - 1]
        weight = series.pop() / ripple[-1]
        series = [term - weight * part for term, part in zip(series, ripple, strict=False)]
    return tuple(series)


def interpolated(function: Callable[[float], float], terms: int) -> tuple[float, ...]:
    """The polynomial through the function's values at Chebyshev nodes of [−1, 1]."""

    def cosine(order: int, node: int) -> float:
        return math.cos(math.pi * (order * (2 * node + 1) % (4 * terms)) / (2 * terms))

    values = [function(cosine(1, node)) for node in range(terms)]
    series = [0.0] * terms
    for order, powers in enumerate(_chebyshev(terms - 1)):
        total = math.fsum(value * cosine(order, node) for node, value in enumerate(values))
        for power, part in enumerate(powers):
            series[power] += total * (2 if order else 1) / terms * part
    return tuple(series)
