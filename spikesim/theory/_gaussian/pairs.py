"""Means over a pair of Gaussian fields, E f(u)g(v), for every unit of one layer with another's.

Two steps (erf, sign) or two hinges have closed forms. Any other pair has Mehler's series
Σ aₙbₙρⁿ in the Hermite coefficients and the correlation, which ends if either is a polynomial.

The closed forms extend to fields with a mean those of Saad and Solla, "On-line learning in soft
committee machines" (doi:10.1103/PhysRevE.52.4225), and of Cho and Saul, "Kernel Methods for Deep
Learning" (NeurIPS 2009).
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._spec.arrays import Reals
from ..._spec.interruption import may_stop_here
from .hermite import Expander, Expansion
from .quadrature import density

# Each is the mean of sign(x + ε), for a normal ε of this variance.
STEPS = {"sign": 0.0, "erf": 0.5, "scaled_erf": 1.0}
NO_ERROR = np.zeros(())  # that of a closed form, for any number of pairs
_TINY = 1e-120  # stands in for a variance of 0
_TILE = 128  # units on each side of a block of pairs, whose arrays stay in the processor's cache


class Units:
    """One function of several fields, which lie along the last axis."""

    def __init__(self, function: Expander, mean: Reals, variance: Reals) -> None:
        self.function, self.mean, self.variance = function, mean, np.maximum(variance, _TINY)
        self.std = np.sqrt(self.variance)
        self.expansion = functools.cache(functools.partial(function, mean, self.std))

    @functools.cached_property
    def tiles(self) -> list[tuple[slice, "Units"]]:
        parts = (slice(first, first + _TILE) for first in range(0, self.std.shape[-1], _TILE))
        return [
            (part, Units(self.function, self.mean[..., part], self.variance[..., part]))
            for part in parts
        ]


class Slopes(NamedTuple):
    """f′ is the slope that SGD uses, which sees no jump. Further derivatives are meant weakly."""

    value: Reals  # E f(u)g(v)
    slope: Reals  # E f′(u)g(v)
    curvature: Reals  # E f″(u)g(v)
    both: Reals  # E f′(u)g′(v)


def has_closed_form(f: Expander, g: Expander) -> bool:
    kinds = {f.kind, g.kind}
    of_polynomials = kinds <= {"polynomial", "hinge"} or kinds == {"polynomial", "sign"}
    return kinds <= STEPS.keys() or of_polynomials


def pair_product(f: Units, g: Units, covariance: Reals, degree: int) -> tuple[Reals, Reals]:
    """E f(u)g(v) and a bound on its error. A series is cut off at this degree."""
    if max(covariance.shape[-2:]) <= _TILE:
        return _block_product(f, g, covariance, degree)
    value = np.empty(covariance.shape)
    error = NO_ERROR if _closed_form(f, g) else np.empty(covariance.shape)
    wholes = [value] if error is NO_ERROR else [value, error]
    for rows, first in f.tiles:
        for columns, second in g.tiles:
            if f is g and columns.start < rows.start:
                continue  # it is the mirror image of a block that is done
            may_stop_here()
            blocks = _block_product(first, second, covariance[..., rows, columns], degree)
            for whole, block in zip(wholes, blocks, strict=False):
                whole[..., rows, columns] = block
                if f is g:
                    whole[..., columns, rows] = block.mT
    return value, error


def _block_product(f: Units, g: Units, covariance: Reals, degree: int) -> tuple[Reals, Reals]:
    if closed := _closed_form(f, g):
        return closed(f, g, covariance, slopes=False).value, NO_ERROR
    degree, ends = _last_term(f, g, degree)
    rho = _correlation(f, g, covariance)
    first: Expansion = f.expansion(degree)
    second: Expansion = g.expansion(degree)
    left, right = (np.moveaxis(side.coefficients, -1, 0).copy() for side in (first, second))
    value = np.zeros(np.broadcast(rho, _outer(left[0], right[0])).shape)
    for n in range(degree, -1, -1):
        value *= rho
        value += _outer(left[n], right[n])
    error = _outer(first.error, np.sqrt(second.mean_square))
    error = error + _outer(np.sqrt(first.mean_square), second.error)
    if ends:
        return value, error
    cut_off = np.abs(rho) ** (degree + 1) * np.sqrt(_outer(first.tail, second.tail))
    if f is g:
        same = np.arange(rho.shape[-1])
        value[..., same, same], cut_off[..., same, same] = first.mean_square, 0
    return value, error + cut_off


def pair_slopes(f: Units, g: Units, covariance: Reals, degree: int) -> Slopes:
    """Every series is cut off alike, so that a student equal to its teacher is at rest."""
    if closed := _closed_form(f, g):
        return closed(f, g, covariance, slopes=True)
    degree, rho = _last_term(f, g, degree)[0], _correlation(f, g, covariance)
    a, b = f.expansion(degree).coefficients, g.expansion(degree).coefficients
    da, roots = f.expansion(degree + 1, True).coefficients, np.sqrt(np.arange(1, degree + 2))
    powers = np.vander(rho.ravel(), degree + 1, increasing=True).reshape(*rho.shape, -1)

    def series(first: Reals, second: Reals) -> Reals:
        return np.einsum("jn,ln,jln->jl", first, second, powers[..., : first.shape[1]])

    return Slopes(
        series(a, b),
        series(da[:, :-1], b),
        series(da[:, 1:] * roots, b) / f.std[:, None],
        series(da[:, :-2], b[:, 1:] * roots[:-1]) / g.std,
    )


def _last_term(f: Units, g: Units, degree: int) -> tuple[int, bool]:
    """The degree at which to stop, and whether all later terms are exactly 0."""
    last = min(f.function.degree, g.function.degree)
    return (degree, False) if last == math.inf else (int(last), True)


def _closed_form(f: Units, g: Units) -> Callable[..., Slopes] | None:
    kinds = {f.function.kind, g.function.kind}
    return _two_steps if kinds <= STEPS.keys() else _two_hinges if kinds == {"hinge"} else None


def _outer(first: Reals, second: Reals) -> Reals:
    return first[..., :, None] * second[..., None, :]


def _correlation(f: Units, g: Units, covariance: Reals) -> Reals:
    return (covariance / np.sqrt(_outer(f.variance, g.variance))).clip(-1, 1)


def _sine(rho: Reals) -> Reals:
    return np.sqrt(np.maximum((1 - rho) * (1 + rho), _TINY))


def _both_positive(h: Reals, k: Reals, rho: Reals) -> Reals:
    """The chance that two normals of variance 1, means h and k and correlation ρ are both positive.

    See Owen, "Tables for Computing Bivariate Normal Probabilities" (doi:10.1214/aoms/1177728074).
    """
    from scipy.special import ndtr, owens_t  # slow to import

    chance = 0.25 + np.arcsin(rho) / (2 * math.pi)
    if h.any() or k.any():
        moved = np.broadcast_to((h != 0) | (k != 0), rho.shape)
        h, k = (np.broadcast_to(np.where(x, x, _TINY), rho.shape)[moved] for x in (h, k))
        rho = rho[moved]
        parts = (
            ndtr(x) / 2 - owens_t(x, (y - rho * x) / (x * _sine(rho))) for x, y in ((h, k), (k, h))
        )
        chance[moved] = sum(parts) - ((h > 0) != (k > 0)) / 2
    return chance


def _two_steps(f: Units, g: Units, covariance: Reals, slopes: bool) -> Slopes:
    from scipy.special import erf

    first = (f.variance + STEPS[f.function.kind])[..., :, None]
    second = (g.variance + STEPS[g.function.kind])[..., None, :]
    h, k = f.mean[..., :, None] / np.sqrt(first), g.mean[..., None, :] / np.sqrt(second)
    scale = np.sqrt(first * second)
    rho = (covariance / scale).clip(-1, 1)
    value = 4 * _both_positive(h, k, rho) - 1 - erf(h / math.sqrt(2)) - erf(k / math.sqrt(2))
    if not slopes or f.function.kind == "sign":
        return Slopes(value, *[np.zeros_like(value)] * 3)
    sine = _sine(rho)
    given = (k - rho * h) / sine  # v's mean where u is 0, in deviations
    slope = 2 * density(h) * erf(given / math.sqrt(2))
    peak = 4 * density(h) * density(given) / sine
    return Slopes(value, slope / np.sqrt(first), -(h * slope + rho * peak) / first, peak / scale)


def _two_hinges(f: Units, g: Units, covariance: Reals, slopes: bool) -> Slopes:
    """A hinge is relu(x) − left·relu(−x), so each quadrant of (u, v) has a pair of relus."""
    from scipy.special import ndtr

    if not slopes:
        value = _hinge_product(f, g, covariance)
        return Slopes(value, *[np.zeros_like(value)] * 3)
    std, other_std = f.std[..., :, None], g.std[..., None, :]
    # A field that is always 0 has the slope of the left side, as in the engines.
    mean = np.where((f.variance > _TINY) | (f.mean != 0), f.mean, -(_TINY**0.25))
    correlation, total = _correlation(f, g, covariance), np.zeros((4, *covariance.shape))
    sine = _sine(correlation)
    for side, weight in _sides(f):
        for other_side, other_weight in _sides(g):
            h, k = side * mean[..., :, None] / std, other_side * g.mean[..., None, :] / other_std
            rho = side * other_side * correlation
            given, chance = (k - rho * h) / sine, _both_positive(h, k, rho)
            on_kink = density(h) * ndtr(given)
            slope = k * chance + density(k) * ndtr((h - rho * k) / sine) + rho * on_kink
            curvature = sine * (density(h) * density(given) + given * on_kink)
            total += (weight * other_weight) * np.array(
                [
                    (h * slope + curvature + rho * chance) * (std * other_std),
                    side * slope * other_std,
                    curvature * other_std / std,
                    side * other_side * chance,
                ]
            )
    return Slopes(*total)


def _hinge_product(f: Units, g: Units, covariance: Reals) -> Reals:
    """The value alone needs one pair of relus, since a hinge is left·x + (1 − left)·relu(x)."""
    from scipy.special import ndtr

    h, k = (f.mean / f.std)[..., :, None], (g.mean / g.std)[..., None, :]
    rho = _correlation(f, g, covariance)
    sine, linear = _sine(rho), h * k + rho
    value = linear * _both_positive(h, k, rho)
    if h.any() or k.any():
        given = (k - rho * h) / sine
        value += sine * (density(h) * density(given))
        value += h * density(k) * ndtr((h - rho * k) / sine) + k * density(h) * ndtr(given)
    else:
        value += sine * (density(h) * density(k))
    (left,), (other_left,) = f.function.numbers, g.function.numbers
    if left or other_left:
        value *= (1 - left) * (1 - other_left)
        value += left * (1 - other_left) * (linear * ndtr(k) + h * density(k))
        value += other_left * (1 - left) * (linear * ndtr(h) + k * density(h))
        value += left * other_left * linear
    return value * _outer(f.std, g.std)


def _sides(units: Units) -> list[tuple[int, float]]:
    (left,) = units.function.numbers
    return [(1, 1.0), (-1, -left)] if left else [(1, 1.0)]
