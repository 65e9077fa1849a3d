"""Read the table of moments, in compiled code."""

import math

from ..._compile.jit import inline, outline
from ..._compile.simd import WIDTH, Pointer, address, fma, load, shifted, store, wide
from . import table as tables
from .moments import COUNT
from .table import LEAF, ORDER, Table

SCRATCH = COUNT + ORDER
_vanishing = inline(tables.vanishing)


@inline
def _within(table: Table, cell: int, axis: int, value: float) -> float:
    low, high = table.boxes[cell, axis, 0], table.boxes[cell, axis, 1]
    return (2 * value - (low + high)) / (high - low)


@outline
def look_up(table: Table, m1: float, radius: float, cos_phi: float, found: Pointer) -> float:
    """Write the table's values at a point. Return the factor by which each G was divided."""
    alpha, cell = math.atan2(radius, m1), 0
    while table.cells[cell, 0] != LEAF:
        axis, lower = table.cells[cell, 0], table.cells[cell, 1]
        cell = lower + ((cos_phi if axis else alpha) > table.boxes[lower, axis, 1])
    x, y = _within(table, cell, 0, alpha), _within(table, cell, 1, cos_phi)
    rows, columns, stride = table.cells[cell, 2], table.cells[cell, 3], table.series.shape[2]
    series = shifted(address(table.series), table.cells[cell, 1] * ORDER * stride * COUNT)

    in_y, before, term = shifted(found, COUNT), y, 1.0
    for column in range(columns):
        in_y[column] = term
        before, term = term, 2 * y * term - before
    first = second = third = like = wide(0.0)
    before, term = x, 1.0
    for row in range(rows):
        for column in range(columns):
            weight, at = term * in_y[column], (row * stride + column) * COUNT
            first = fma(weight, load(like, series, at), first)
            second = fma(weight, load(like, series, at + WIDTH), second)
            third = fma(weight, load(like, series, at + 2 * WIDTH), third)
        before, term = term, 2 * x * term - before
    store(found, 0, first)
    store(found, WIDTH, second)
    store(found, 2 * WIDTH, third)

    # Measured from the nearer pole, because π − α has no digits left near π.
    if m1 < 0:
        return _vanishing(math.atan2(radius, -m1), table.quiet_south, table.quiet_north)
    return _vanishing(alpha, table.quiet_north, table.quiet_south)
