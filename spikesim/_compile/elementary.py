"""Elementary functions without branches or library calls, so that they run in vector lanes.

Each is a near-minimax polynomial, within a few units of float64 rounding. All but that of erf are
Taylor series, shortened as in Lanczos, "Trigonometric Interpolation of Empirical and Analytical
Functions", doi:10.1002/sapm1938171123.
"""

import math
from collections.abc import Sequence

import numpy as np

from .jit import inline
from .simd import (
    Lanes,
    absolute,
    copysign,
    every,
    fma,
    from_bits,
    polynomial,
    select,
    sqrt,
    to_bits,
)


def _chebyshev(degree: int, slope: float = 1.0, shift: float = 0.0) -> list[list[float]]:
    """The coefficients in x of T₀ … T_degree at slope·x + shift."""
    table = [[1.0], [shift, slope]]
    while len(table) <= degree:
        older, last = table[-2:]
        columns = zip([0.0, *last], [*last, 0.0], [*older, 0.0, 0.0], strict=True)
        table.append([2 * slope * a + 2 * shift * b - c for a, b, c in columns])
    return table


def economised(taylor: Sequence[float], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Shorten a Taylor series on [low, high] by subtracting multiples of Chebyshev polynomials."""
    series = list(taylor)
    table = _chebyshev(len(series) - 1, 2 / (high - low), (low + high) / (low - high))
    while len(series) > terms:
        highest = table[len(series) - 1]
        weight = series.pop() / highest[-1]
        series = [term - weight * part for term, part in zip(series, highest, strict=False)]
    return tuple(series)


ONE_BITS = np.float64(1.0).view(np.uint64)
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.uint64)
_TWO_52_BITS = np.float64(2.0**52).view(np.uint64)
_MANTISSA = np.uint64(2**52 - 1)
_LN2 = math.log(2)
_LN2_REST = 2.3190468138462996e-17  # ln 2 less its float64 value
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a biased exponent in the last bits

_LOG = economised([2 / (2 * k + 1) for k in range(14)], 0, (3 - math.sqrt(8)) ** 2, 8)
_EXPM1 = economised([1 / math.factorial(k + 2) for k in range(18)], -_LN2 / 2, _LN2 / 2, 11)
_ARC = [(-1) ** (k // 2) * (math.pi / 2) ** k / math.factorial(k) for k in range(24)]
_SINE, _COSINE = economised(_ARC[1::2], 0, 0.25, 7), economised(_ARC[0::2], 0, 0.25, 7)
# P in 1 − exp(x²)·erfc(x) = u·P(u), where u = x/(x + 3). It is the minimax fit, by Lawson's
# iteration in 40 digits, for the relative error of erf, which it leaves at 3e-17. (Lawson,
# "Contributions to the Theory of Linear Least Maximum Approximation", thesis, UCLA, 1961.)
_ERF = (
    *(3.385137501286538, -5.614862498713551, 5.695962509018339, -3.1823874762477455),
    *(0.369057594791298, 0.5882374033460291, -0.14772521991352688, -0.15714449721183457),
    *(0.02245841654902429, 0.05133379522718549, 0.006649565138393112, -0.010661281258682593),
    *(-0.01573578477285139, 0.009802742582142287),
)
_BELL_END = math.sqrt(709)  # where exp(−x²) is 0


@inline
def log(x: Lanes) -> Lanes:
    """ln x for positive, normal x."""
    moved = to_bits(x) + (ONE_BITS - _ROOT_HALF_BITS)
    exponent = from_bits((moved >> 52) | _TWO_52_BITS) - (2.0**52 + 1023)
    mantissa = from_bits((moved & _MANTISSA) + _ROOT_HALF_BITS)
    return fma(exponent, _LN2, _twice_atanh((mantissa - 1.0) / (mantissa + 1.0)))


@inline
def _twice_atanh(s: Lanes) -> Lanes:
    return s * polynomial(s * s, _LOG)


@inline
def log1p(x: Lanes) -> Lanes:
    """ln(1 + x) for x in [0, 1]."""
    small = x < math.sqrt(2) - 1
    s = select(small, x, x - 1.0) / (x + select(small, 2.0, 3.0))
    return _twice_atanh(s) + select(small, 0.0, _LN2)


@inline
def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """2ᵏ and r with eˣ = 2ᵏ(1 + r). The power is 0 below x = −708.7 and infinite above 709.4."""
    x = select(x < -709.0, -709.0, x)
    x = select(710.0 < x, 710.0, x)  # noqa: SIM300 (packs have only `<`)
    rounded = fma(x, 1 / _LN2, _ROUNDER)
    k = rounded - _ROUNDER
    rest = fma(k, -_LN2_REST, fma(k, -_LN2, x))
    return from_bits(to_bits(rounded) << 52), fma(rest * rest, polynomial(rest, _EXPM1), rest)


@inline
def exp(x: Lanes) -> Lanes:
    power, rest = _split_exp(x)
    return power * (1.0 + rest)


@inline
def expm1(x: Lanes) -> Lanes:
    """eˣ − 1 for x below 709."""
    power, rest = _split_exp(x)
    return fma(power, rest, power - 1.0)


@inline
def tanh(x: Lanes) -> Lanes:
    decay = expm1(-2.0 * absolute(x))
    return copysign(decay / (decay + 2.0), x)


@inline
def _erf_terms(size: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """exp(−size²), one less than that, and u·P(u)."""
    size = select(_BELL_END < size, _BELL_END, size)  # noqa: SIM300
    square, u = size * size, size / (size + 3.0)
    rounded = fma(square, -1 / _LN2, _ROUNDER)
    rest = fma(_ROUNDER - rounded, _LN2, 0.0 - square)  # squaring has rounded more than this does
    power = from_bits(to_bits(rounded) << 52)
    rest = fma(rest * rest, polynomial(rest, _EXPM1), rest)
    return fma(power, rest, power), fma(power, rest, power - 1.0), u * polynomial(u, _ERF)


@inline
def erfc_and_bell(size: Lanes) -> tuple[Lanes, Lanes]:
    """erfc(size), to an absolute error near 1e-16, and exp(−size²), for size ≥ 0."""
    bell, _, share = _erf_terms(size)
    return bell * (1.0 - share), bell


@inline
def erf_and_bell(x: Lanes) -> tuple[Lanes, Lanes]:
    bell, below_one, share = _erf_terms(absolute(x))
    return copysign(bell * share - below_one, x), bell


@inline
def erf(x: Lanes) -> Lanes:
    return erf_and_bell(x)[0]


@inline
def cos_sin(quarter_turns: Lanes) -> tuple[Lanes, Lanes]:
    """Cosine and sine of an angle between −½ and ½ quarter turns."""
    square = quarter_turns * quarter_turns
    return polynomial(square, _COSINE), quarter_turns * polynomial(square, _SINE)


@inline
def inverse_root(x: Lanes) -> Lanes:
    """1/√x, and NaN if x has overflowed. Near 1 a series avoids the slow division."""
    excess = x - 1.0
    near = absolute(excess) < 2.0**-14  # the first term left out is below 2⁻⁵⁷
    series = fma(excess * excess, fma(excess, -5 / 16, 3 / 8), fma(excess, -1 / 2, 1.0))
    return series if every(near) else select(near, series, sqrt(x) / x)
