"""Rules for the mean of a function of a Gaussian, and how to find the rule that it needs.

Polynomials get Gauss–Hermite nodes, which are exact; smooth functions an even grid, which converges
exponentially; all others Gauss–Legendre panels that end at the kinks.
"""

import functools
import json
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.polynomial import chebyshev, hermite_e, legendre

from ..._model.activation import Activation, formula_of
from ..._spec.arrays import Reals
from ..._spec.description import describe
from ..._spec.errors import SpikesimError, in_one_line
from .._answers import NoAnswerError

_FARTHEST = 36  # standard deviations; the Gaussian density underflows soon after
_NEGLIGIBLE = 1e-15
_SAMPLES = 4096
_MOST_NODES = 600  # of an even grid; a function that needs more is cheaper in panels
_MOST_EDGES = 64
_FIT_NODES = chebyshev.chebpts2(17)
_FIT = np.linalg.inv(chebyshev.chebvander(_FIT_NODES, 16))


Rule = tuple[Reals, Reals]  # nodes and weights


def density(x: Reals) -> Reals:
    return np.exp(-(np.minimum(np.abs(x), 40) ** 2) / 2) / math.sqrt(2 * math.pi)


@functools.cache
def _legendre() -> Rule:
    return legendre.leggauss(10)


@functools.cache
def gauss_hermite(degree: int) -> Rule:
    """Nodes and weights for N(0, 1) that are exact up to this degree."""
    x, weights = hermite_e.hermegauss(degree // 2 + 1)
    return x, weights / weights.sum()


def panels(cuts: Reals) -> Rule:
    """Nodes and weights for N(0, 1) between sorted cuts, along the last axis."""
    nodes, weights = _legendre()
    half = np.diff(cuts)[..., None] / 2
    x = cuts[..., :-1, None] + half * (1 + nodes)
    shape = (*cuts.shape[:-1], -1)
    return x.reshape(shape), (half * weights * density(x)).reshape(shape)


def even_grid(reach: float, step: float) -> Rule:
    count = math.ceil(reach / step)
    x = step * (np.arange(-count, count) + 0.5)
    return x, step * density(x)


def even_cuts(reach: float, width: float) -> Reals:
    return np.linspace(-reach, reach, math.ceil(2 * reach / width) + 1)


def identity(function: object) -> str:
    """A cache key that changes when the function does."""
    return json.dumps(describe(function), sort_keys=True)


Value = TypeVar("Value")


@functools.lru_cache(512)
def _kept(key: Hashable) -> list[Any]:
    return []


def remembered(key: Hashable, compute: Callable[[], Value]) -> Value:
    """`compute()`, or what it gave for this key before. The function itself is not kept."""
    if not (slot := _kept(key)):
        slot.append(compute())
    return slot[0]


class Profile(NamedTuple):
    """How to integrate products of a function and its derivative against N(0, std²)."""

    reach: float  # in standard deviations; the tails beyond it are negligible
    step: float | None  # of an even grid that resolves it, in standard deviations, if one does
    size: float  # its root mean square


def evaluate(activation: Activation, x: Reals) -> Reals:
    """The function's values, which may be infinite. Its failures become refusals."""
    try:
        with np.errstate(all="ignore"):
            return activation(x)
    except SpikesimError:
        raise
    except Exception as error:
        raise NoAnswerError(
            f"activation {str(activation)!r} cannot be integrated: it fails between "
            f"{x.min():.3g} and {x.max():.3g} ({in_one_line(error)})"
        ) from error


def profile(activation: Activation, key: str, std: float, factors: int) -> Profile:
    """The profile for products of up to `factors` copies of the function."""
    return remembered(("profile", key, std, factors), lambda: _profile(activation, std, factors))


def _profile(activation: Activation, std: float, factors: int) -> Profile:
    if (left := left_slope(activation)) is not None:
        return Profile(8.5 + factors / 4, None, std * math.hypot(1, left))
    reach = _reach(activation, std, factors)
    x = _grid(reach)
    values, bell = evaluate(activation, std * x), np.exp(-x * x / 2)
    if not np.isfinite(values).all():
        raise NoAnswerError(
            f"activation {str(activation)!r} cannot be integrated: it is not finite at "
            f"x = {std * x[np.argmin(np.isfinite(values))]:.6g}"
        )
    bandwidth = 9.0  # of the density itself
    for power in sorted({1, 2, factors}):
        weighted = (values * bell ** (1 / power)) ** power
        spectrum = np.abs(np.fft.rfft(weighted))
        frequencies = np.flatnonzero(spectrum > 1e-13 * np.abs(weighted).sum())
        bandwidth = max(bandwidth, (frequencies.max(initial=0) + 2) * math.pi / reach)
    step = 2 * math.pi / bandwidth
    size = math.sqrt(np.square(values * np.sqrt(bell)).sum() / bell.sum())
    return Profile(reach, step if 2 * reach / step < _MOST_NODES else None, size)


def _grid(reach: float) -> Reals:
    # The offset keeps the points off round numbers, where removable singularities lie.
    return (np.arange(_SAMPLES) + 1 / math.e) * (2 * reach / _SAMPLES) - reach


def _reach(activation: Activation, std: float, factors: int) -> float:
    """Move outwards only as far as needed, since a formula may overflow where it has no weight."""
    for limit in (10, 14, 20, _FARTHEST):
        x = np.linspace(-limit, limit, 16 * limit) + math.e / 1000
        with np.errstate(all="ignore"):
            logs = factors * np.log(np.abs(evaluate(activation, std * x))) - x * x / 2
        if np.isnan(logs).any():
            raise NoAnswerError(
                f"activation {str(activation)!r} cannot be integrated: it returns NaN at "
                f"x = {std * x[np.isnan(logs)][0]:.6g}"
            )
        if logs.max() == math.inf:
            break
        reach = np.abs(x[logs > logs.max() + math.log(_NEGLIGIBLE)]).max(initial=0)
        if reach < limit - 0.5:
            return max(float(reach) + 0.5, 8.5)
    raise NoAnswerError(
        f"activation {str(activation)!r} grows too fast to integrate: the mean of f(u)^{factors} "
        f"for u ~ N(0, {std * std:.4g}) is infinite or beyond floating point. "
        "It can still be simulated."
    )


def edges(activation: Activation, key: str, std: float, factors: int) -> Reals:
    """Points between which the function is a polynomial of low degree, to about 1e-11.

    Every kink and jump is one of them.
    """
    if left_slope(activation) is not None:
        return np.zeros(1)
    shape = profile(activation, key, std, factors)
    return remembered(("edges", key, std, factors), lambda: _edges(activation, std, shape))


def _edges(activation: Activation, std: float, shape: Profile) -> Reals:
    grid = std * _grid(shape.reach)
    on_grid = evaluate(activation, grid)

    def resolved(low: float, high: float) -> bool:
        middle, half = (low + high) / 2, (high - low) / 2
        values = evaluate(activation, middle + half * _FIT_NODES)
        series = _FIT @ values
        nearest = max(low, -high, 0) / std
        weight = math.exp(-(nearest**2) / 4) * min(2 * half, 1)  # of this panel in an integral
        allowed = 1e-12 * shape.size / weight + 1e-14 * np.abs(values).max()
        if not np.abs(series[-3:]).max() <= allowed:
            return False
        inside = slice(*np.searchsorted(grid, [low, high]))  # a narrow bump hides between nodes
        misfit = chebyshev.chebval((grid[inside] - middle) / half, series) - on_grid[inside]
        return bool(np.abs(misfit).max(initial=0) <= 100 * allowed)

    def singular(low: float, high: float) -> bool:
        """Panels that are both narrow and steep are closing in on an infinite slope."""
        quarter = (high - low) / 4
        first, last = evaluate(activation, np.array([low + quarter, high - quarter]))
        return 1e-10 < quarter < 1e-5 and abs(last - first) > 100 * quarter * shape.size

    cuts: list[float] = []
    left, end = float(grid[0]), float(grid[-1])
    while not resolved(left, end):
        if len(cuts) == _MOST_EDGES or (len(cuts) > 1 and singular(*cuts[-2:])):
            raise NoAnswerError(
                f"activation {str(activation)!r} is too rough to integrate: it has an infinite "
                f"slope, rounding noise, or more than {_MOST_EDGES} kinks and wiggles "
                f"(near x = {left:.3g}). It can still be simulated."
            )
        good, bad = left, end
        while bad - good > 1e-13 * max(1, abs(bad)):
            middle = (good + bad) / 2
            good, bad = (middle, bad) if resolved(left, middle) else (good, middle)
        left = bad + 1e-14 * max(1, abs(bad))  # just past a jump, so the next panel is free of it
        cuts.append(left)
    return np.array(cuts)


def left_slope(activation: Activation) -> float | None:
    """The slope below zero of a built-in hinge, and None for any other function."""
    formula = formula_of(activation)
    return formula[1][0] if formula and formula[0] == "hinge" else None
