"""Many paths of the plain flow side by side, each with its own step size.

A spike makes the flow stiff, and SciPy's stiff solvers take one path at a time. This is Shampine
and Reichelt's Rosenbrock pair of orders 2 and 3, on unit vectors (m₁, m₂, q).
"""

import math

import numpy as np
from numpy.typing import NDArray

from ._landscape import Landscape
from ._law import Reals

_TOLERANCE = 1e-4  # of one step, relative to the distance from the origin
_GAMMA = 1 / (2 + math.sqrt(2))


class Swarm:
    def __init__(self, landscape: Landscape, m1: Reals, m2: Reals) -> None:
        self.landscape = landscape
        self.state = np.array([m1, m2, np.sqrt(landscape.at(m1, m2).q2)])
        speed = np.abs(self._rates(self.state)).max(0)
        self.step = 0.03 * self._scale() / np.maximum(speed, 1e-100)

    @property
    def stalled(self) -> NDArray[np.bool_]:
        """Only a path at rest lets its step grow without bound."""
        return self.step > 1e80

    def keep(self, chosen: NDArray[np.bool_]) -> None:
        self.state, self.step = self.state[:, chosen], self.step[chosen]

    def _scale(self) -> Reals:
        return np.sqrt(self.state[0] ** 2 + self.state[1] ** 2) + 1e-9

    def _rates(self, state: Reals) -> Reals:
        m1, m2, q = _unit(state)
        v1, v2, growth = self.landscape.velocity(self.landscape.at(m1, m2, q * q))
        return np.array([v1, v2, growth * q])

    def advance(self, attempts: int) -> None:
        start = self._rates(self.state)
        for _ in range(attempts):
            start = self._attempt(start)

    def _attempt(self, start: Reals) -> Reals:
        """Try one step from where the rates are `start`, and return the rates afterwards."""
        state, scale = self.state, self._scale()
        nudge = 1e-7 * scale
        columns = []
        for axis in range(3):
            nudged = state.copy()
            nudged[axis] += nudge
            columns.append((self._rates(nudged) - start) / nudge)
        # A long implicit step would damp a small q that is about to grow away from the rim.
        step = np.minimum(self.step, 1 / np.maximum(columns[2][2], 1e-100))
        a, b, c = (np.eye(3)[axis, :, None] - _GAMMA * step * columns[axis] for axis in range(3))
        rows = _cross(b, c), _cross(c, a), _cross(a, b)
        determinant = _dot(a, rows[0])

        def solve(right: Reals) -> Reals:
            return np.array([_dot(row, right) for row in rows]) / determinant

        with np.errstate(all="ignore"):  # a step that breaks down is rejected
            k1 = solve(start)
            middle = self._rates(_or_else(state + step / 2 * k1, state))
            k2 = solve(middle - k1) + k1
            moved = _unit(_or_else(state + step * k2, state))
            end = self._rates(moved)
            k3 = solve(end - (6 + math.sqrt(2)) * (k2 - middle) - 2 * (k1 - start))
            error = step / 6 * np.abs(k1 - 2 * k2 + k3).max(0) / (_TOLERANCE * scale)
        accepted = error <= 1
        self.state = np.where(accepted, moved, state)
        self.step = step * np.fmin(np.fmax(0.85 / np.cbrt(error + 1e-9), 0.2), 5)
        return np.where(accepted, end, start)


def _or_else(state: Reals, fallback: Reals) -> Reals:
    return np.where(np.abs(state) < 1e100, state, fallback)


def _dot(a: Reals, b: Reals) -> Reals:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _unit(state: Reals) -> Reals:
    return state / np.sqrt(_dot(state, state))


def _cross(a: Reals, b: Reals) -> Reals:
    return np.array([a[i] * b[j] - a[j] * b[i] for i, j in [(1, 2), (2, 0), (0, 1)]])
