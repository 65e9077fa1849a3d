"""The built-in activations and losses in lanes. Their numbers are arguments, so none recompiles."""

import functools
import math

import numba

from . import elementary
from .abi import SIGNATURE
from .jit import MachineCode, function_pointer, inline
from .simd import WIDTH, Lanes, Pointer, absolute, copysign, fma, load, select, store, wide

Pair = tuple[Lanes, Lanes]


@inline
def _polynomial(x: Lanes, parameters: Pointer) -> Pair:
    """The parameters are the degree (1 or more), then the coefficients from the highest power."""
    slope = fma(x, 0.0, parameters[1])
    value = fma(x, parameters[1], parameters[2])
    power, degree = 3, parameters[0]
    while degree > 1:  # LLVM would unroll a loop over integers, which slows low degrees
        slope = fma(x, slope, value)
        value = fma(x, value, parameters[power])
        power, degree = power + 1, degree - 1
    return value, slope


@inline
def _hinge(x: Lanes, parameters: Pointer) -> Pair:
    slope = select(0.0 < x, 1.0, parameters[0])  # noqa: SIM300 (packs have only `<`)
    return slope * x, slope


@inline
def _tanh(x: Lanes, parameters: Pointer) -> Pair:
    value = elementary.tanh(x)
    return value, 1.0 - value * value


@inline
def _erf(x: Lanes, parameters: Pointer) -> Pair:
    value, bell = elementary.erf_and_bell(x)
    return value, 2 / math.sqrt(math.pi) * bell


@inline
def _gelu(x: Lanes, parameters: Pointer) -> Pair:
    tail, bell = elementary.erfc_and_bell(math.sqrt(0.5) * absolute(x))
    below = select(x < 0.0, 0.5 * tail, fma(-0.5, tail, 1.0))
    return x * below, fma(x * bell, 1 / math.sqrt(2 * math.pi), below)


@inline
def _sigmoid(x: Lanes, parameters: Pointer) -> Pair:
    decay = elementary.exp(-1.0 * absolute(x))
    larger = 1.0 / (1.0 + decay)
    return select(x < 0.0, decay * larger, larger), decay * larger * larger


@inline
def _softplus(x: Lanes, parameters: Pointer) -> Pair:
    excess = elementary.log1p(elementary.exp(-1.0 * absolute(x)))
    return select(x < 0.0, 0.0, x) + excess, _sigmoid(x, parameters)[0]


@inline
def _scaled_erf(x: Lanes, parameters: Pointer) -> Pair:
    value, bell = elementary.erf_and_bell(math.sqrt(0.5) * x)
    return value, math.sqrt(2 / math.pi) * bell


@inline
def _signum(x: Lanes) -> Lanes:
    return select(x < 0.0, -1.0, select(0.0 < x, 1.0, x))  # noqa: SIM300


@inline
def _sign(x: Lanes, parameters: Pointer) -> Pair:
    return _signum(x), 0.0 * x


# A loss is given the pair of the output and the label.


@inline
def _square_loss(x: Pair, parameters: Pointer) -> Pair:
    residual = x[0] - x[1]
    return residual * residual, 2.0 * residual


@inline
def _correlation_loss(x: Pair, parameters: Pointer) -> Pair:
    return -1.0 * x[1] * x[0], -1.0 * x[1]


@inline
def _absolute_loss(x: Pair, parameters: Pointer) -> Pair:
    return absolute(x[0] - x[1]), _signum(x[0] - x[1])


@inline
def _huber_loss(x: Pair, parameters: Pointer) -> Pair:
    residual = x[0] - x[1]
    slope = select(parameters[0] < absolute(residual), copysign(parameters[0], residual), residual)
    return slope * fma(-0.5, slope, residual), slope


@inline
def _logistic_loss(x: Pair, parameters: Pointer) -> Pair:
    value, slope = _softplus(-1.0 * x[1] * x[0], parameters)
    return value, -1.0 * x[1] * slope


@inline
def _hinge_loss(x: Pair, parameters: Pointer) -> Pair:
    shortfall = 1.0 - x[1] * x[0]
    active = select(0.0 < shortfall, 1.0, 0.0)  # noqa: SIM300
    return active * shortfall, -1.0 * x[1] * active


_FORMULAS = {
    "square_loss": _square_loss,
    "correlation_loss": _correlation_loss,
    "absolute_loss": _absolute_loss,
    "huber_loss": _huber_loss,
    "logistic_loss": _logistic_loss,
    "hinge_loss": _hinge_loss,
    "scaled_erf": _scaled_erf,
    "sign": _sign,
    "polynomial": _polynomial,
    "hinge": _hinge,
    "tanh": _tanh,
    "erf": _erf,
    "gelu": _gelu,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
}


@functools.cache
def compiled_formula(name: str) -> MachineCode:
    # The closure holds only the name: numba cannot cache one that holds a compiled function.
    def block(
        x: Pointer, f: Pointer, df: Pointer, count: int, parameters: Pointer, slopes: int
    ) -> None:
        whole = count & -WIDTH
        for at in range(0, 0 if slopes else whole, WIDTH):
            store(f, at, _formula(name, wide(0.0), x, at, count, parameters)[0])
        for at in range(0, whole if slopes else 0, WIDTH):
            values, derivatives = _formula(name, wide(0.0), x, at, count, parameters)
            store(f, at, values)
            store(df, at, derivatives)
        for at in range(whole, count):
            f[at], df[at] = _formula(name, 0.0, x, at, count, parameters)

    block.__name__ = name
    return function_pointer(block, SIGNATURE)


def _formula(name: str, like: Lanes, x: Pointer, at: int, count: int, parameters: Pointer) -> Pair:
    raise NotImplementedError("only compiled code can call this")


@numba.extending.overload(_formula, prefer_literal=True, jit_options={"forceinline": True})
def _choose_formula(name, like, x, at, count, parameters):  # type: ignore[no-untyped-def]
    formula = _FORMULAS[name.literal_value]
    if name.literal_value.endswith("_loss"):
        return lambda name, like, x, at, count, parameters: formula(
            (load(like, x, at), load(like, x, count + at)), parameters
        )
    return lambda name, like, x, at, count, parameters: formula(load(like, x, at), parameters)
