"""From the gradient to the new parameters, by the update that NumPy runs too."""

import types
from typing import Any

from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, at, fma, load, shifted, sqrt, store, summed, width
from ..._training import update as formulas
from ..._training.update import ADAM, MOMENTUM, PLAIN
from .routines import Space, kinds, routine
from .vectors import dot, sample, scale_along_spikes
from .workspace import SIZES_AT_ONCE


def _in_lanes(function: Any) -> Any:
    return inline(
        types.FunctionType(function.__code__, vars(formulas) | {"sqrt": sqrt, "fma": fma})
    )


_update, _step_numbers = map(_in_lanes, (formulas.update, formulas.step_numbers))


@inline
def _move(
    method: int, axis: Lanes, theta: Pointer, apart: int, length: int, gradient: Any, numbers: Any
) -> Lanes:
    """Return the sum of squares. The method's memories follow `theta`, each this far `apart`."""
    source, factor, decay = gradient
    total = mean = square = axis
    for i in range(0, length, width(axis)):
        if method != PLAIN:
            mean = load(axis, theta, i + apart)
        if method == ADAM:
            square = load(axis, theta, i + 2 * apart)
        moved, mean, square = _update(
            method,
            load(axis, theta, i),
            factor,
            load(axis, source, i),
            mean,
            square,
            decay,
            numbers,
        )
        store(theta, i, moved)
        if method != PLAIN:
            store(theta, i + apart, mean)
        if method == ADAM:
            store(theta, i + 2 * apart, square)
        total = fma(moved, moved, total)
    return total


@inline
def _move_by_method(
    method: int, axis: Lanes, theta: Pointer, apart: int, length: int, gradient: Any, numbers: Any
) -> Lanes:
    """Each branch is compiled for its own method."""
    if method == PLAIN:
        return _move(PLAIN, axis, theta, apart, length, gradient, numbers)
    if method == MOMENTUM:
        return _move(MOMENTUM, axis, theta, apart, length, gradient, numbers)
    return _move(ADAM, axis, theta, apart, length, gradient, numbers)


@inline
def _descend_top(like: Lanes, space: Space, numbers: Any) -> Lanes:
    """Move the readout and the bias. Return the sum of squares of those that are trained."""
    each, total = space.width * width(like), like
    for which in range(2):
        if space.trains_bias if which else space.trains_readout:
            theta = shifted(at(space.top), which * each)
            gradient = shifted(theta, 6 * each), like + 1.0, like + space.weight_decay
            own = (_step_size(space, which + 1), *numbers[1:])
            total = total + _move(space.method, like, theta, 2 * each, each, gradient, own)
    return total


@inline
def _step_size(space: Space, which: int) -> float:
    return at(space.sizes)[which * SIZES_AT_ONCE + (space.step & (SIZES_AT_ONCE - 1))]


@routine
def descend(space: Space, repeat: int) -> None:
    """Make one update, and fill `norms` with the neurons' squared lengths.

    `size` gets the sum of squares of all that is trained.
    """
    like, axis = kinds(space)
    lanes, pitch, length, method = width(like), space.pitch, space.length, space.method
    count = float(space.step) * space.repeats + (repeat + 1)
    numbers = _step_numbers(
        method, _step_size(space, 0), space.beta1, space.beta2, space.eps, count
    )
    total, apart = like, space.width * pitch
    for j in range(space.width - 1, -1, -1):  # the last to be read are the likeliest in the cache
        weights, decay = shifted(at(space.vectors), j * pitch), like + space.weight_decay
        if space.gradient_is_sample:
            source, factor = sample(space, 0), load(like, at(space.factors), j * lanes)
            if space.spherical:
                decay = like - factor * load(like, at(space.fields), j * lanes)
        else:
            source, factor = shifted(at(space.gradient), j * pitch), like + 1.0
            if space.precondition:
                scale_along_spikes(like, space, source, at(space.shrinks))
            if space.spherical:
                decay = like - dot(like, axis, source, weights, length)
        moved = _move_by_method(
            method, axis, weights, apart, length, (source, factor, decay), numbers
        )
        squared = summed(like, moved)
        if space.spherical:
            shrink = sqrt(squared) / squared  # an overflow gives NaN
            for i in range(0, length, width(axis)):
                store(weights, i, load(axis, weights, i) * shrink)
            squared = fma(shrink, 0.0, 1.0)
        store(at(space.norms), j * lanes, squared)
        total = total + squared
    store(at(space.size), 0, total + _descend_top(like, space, numbers))


@routine
def descend_and_look_ahead(space: Space) -> None:
    """`descend` along the chunk's second row and `dots` with its first: one pass, the same bits."""
    like = kinds(space)[0]
    lanes, source, following, total = width(like), sample(space, 1), sample(space, 0), like
    decay = space.weight_decay
    numbers = _step_numbers(PLAIN, _step_size(space, 0), 0.0, 0.0, 0.0, 0.0)
    for j in range(space.width - 1, -1, -1):
        theta = shifted(at(space.vectors), j * space.pitch)
        factor = load(like, at(space.factors), j * lanes)
        squared = field = like
        for i in range(0, space.length, lanes):
            old, own = load(like, theta, i), load(like, source, i)
            moved = _update(PLAIN, old, factor, own, like, like, decay, numbers)[0]
            store(theta, i, moved)
            squared, field = fma(moved, moved, squared), fma(moved, load(like, following, i), field)
        store(at(space.norms), j * lanes, squared)
        store(at(space.fields), j * lanes, field)
        total = total + squared
    store(at(space.size), 0, total + _descend_top(like, space, numbers))
