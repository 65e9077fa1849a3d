"""Piecewise Chebyshev interpolation in (standard deviation of u, angle), built where it is asked.

A cell is split, or not, by its own values alone. So a point's value does not depend on which other
points were asked for, now or earlier.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from ._law import NoAnswerError, Reals

Box = tuple[tuple[float, float], tuple[float, float]]
Cells = dict[Box, Reals | int]  # a series, or the axis along which the cell is halved

_ORDER = 16
_DEEPEST = 64
_CHUNK = 2**12  # points evaluated at once, so that the work stays in the processor's cache


def _fitting(count: int) -> tuple[Reals, Any]:
    nodes = chebyshev.chebpts1(count)
    return nodes, np.linalg.inv(chebyshev.chebvander(nodes, count - 1))


class Table:
    """Interpolates `compute(stds, angle)`, an array of (stds, outputs), to within `allowed`.

    `allowed` is relative to the larger of `floor` and a cell's own values.
    """

    def __init__(
        self,
        compute: Callable[[Reals, float], Reals],
        cells: Cells,
        largest_std: float,
        allowed: float,
        floor: float,
    ) -> None:
        self.compute, self.cells, self.allowed, self.floor = compute, cells, allowed, floor
        self.root: Box = (1.0, largest_std), (0.0, math.pi)

    def __call__(self, std: Reals, angle: Reals, outputs: int, *, same_bits: bool = False) -> Reals:
        """An array of (outputs, *shape). With `same_bits` no sum's order depends on the shape."""
        points = np.ravel(std), np.ravel(angle)
        result = np.empty((outputs, len(points[0])))
        pending = [(self.root, np.arange(len(points[0])), 0)]
        while pending:
            box, members, depth = pending.pop()
            if not len(members):
                continue
            if box not in self.cells:
                self.cells[box] = self._fit(box, depth)
            cell = self.cells[box]
            if isinstance(cell, int):
                low, high = box[cell]
                middle = (low + high) / 2
                below = points[cell][members] < middle
                for span, chosen in ((low, middle), below), ((middle, high), ~below):
                    half = (box[0], span) if cell else (span, box[1])
                    pending.append((half, members[chosen], depth + 1))
                continue
            for first in range(0, len(members), _CHUNK):
                some = members[first : first + _CHUNK]
                x, y = (_unit(points[axis][some], *box[axis]) for axis in (0, 1))
                result[:, some] = (chebyshev.chebval2d if same_bits else _sum_series)(x, y, cell)
        return result.reshape(outputs, *np.shape(std))

    def _fit(self, box: Box, depth: int) -> Reals | int:
        (x, fit_x), (y, fit_y) = (_fitting(_ORDER if high > low else 1) for low, high in box)
        stds, angles = (
            (low + high + (high - low) * nodes) / 2
            for nodes, (low, high) in zip((x, y), box, strict=True)
        )
        values = np.stack([self.compute(stds, angle) for angle in angles], 1)
        if not np.isfinite(values).all():
            raise NoAnswerError("the activation or its derivative is not finite where it is needed")
        series = np.einsum("ai,ibk->abk", fit_x, np.einsum("bj,ijk->ibk", fit_y, values))
        errors = np.abs(series[-2:]).max() if len(x) > 1 else 0, np.abs(series[:, -2:]).max()
        sizes = np.maximum(np.abs(values).max((1, 2)), self.floor)  # for each standard deviation
        if max(errors) <= self.allowed * sizes.min() or depth >= _DEEPEST:
            return series
        return 0 if sizes.max() > 10 * sizes.min() else int(np.argmax(errors))


def _unit(values: Reals, low: float, high: float) -> Reals:
    return (2 * values - (low + high)) / (high - low) if high > low else 0 * values


def _sum_series(x: Reals, y: Reals, series: Reals) -> Reals:
    rows, columns, outputs = series.shape
    inner = _basis(x, rows) @ series.reshape(rows, -1)
    return np.einsum("nbk,nb->kn", inner.reshape(-1, columns, outputs), _basis(y, columns))


def _basis(x: Reals, count: int) -> Any:
    if len(x) > 64:
        return chebyshev.chebvander(x, count - 1)
    return np.cos(np.arccos(x.clip(-1, 1))[:, None] * np.arange(count))  # fewer NumPy calls
