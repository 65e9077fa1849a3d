"""From the gradient to the new parameters, by the update that NumPy runs too."""

import types
from collections.abc import Callable

from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, fma, load, shifted, sqrt, store, summed, width
from ..._training import update as formulas
from ..._training.update import ADAM, MOMENTUM, PLAIN
from .structure import precondition
from .vectors import add_multiple, clear, copy, dot, dots, sample, scale_along_spikes
from .workspace import SIZES_AT_ONCE, Workspace, kinds, routine

_Memory = tuple[Pointer, Pointer]  # where the method keeps the gradients' mean and mean square
_Gradient = tuple[Pointer, Lanes, Lanes]  # `source`, `factor` and `decay`, as `update` takes them
_Numbers = tuple[float, ...]  # from `step_numbers`


def _in_lanes(function: Callable) -> Callable:
    """Compile a formula of `update.py`, with the `sqrt` and `fma` that work on lanes."""
    scope = vars(formulas) | {"sqrt": sqrt, "fma": fma}
    return inline(types.FunctionType(function.__code__, scope))


_update, step_numbers = _in_lanes(formulas.update), _in_lanes(formulas.step_numbers)


@inline
def _move(
    method: int,
    axis: Lanes,
    theta: Pointer,
    memory: _Memory,
    length: int,
    gradient: _Gradient,
    numbers: _Numbers,
) -> Lanes:
    """Update `theta` in place, and return its sum of squares."""
    source, factor, decay = gradient
    total = mean = square = axis
    for i in range(0, length, width(axis)):
        if method != PLAIN:
            mean = load(axis, memory[0], i)
        if method == ADAM:
            square = load(axis, memory[1], i)
        old, entry = load(axis, theta, i), load(axis, source, i)
        moved, mean, square = _update(method, old, factor, entry, mean, square, decay, numbers)
        store(theta, i, moved)
        if method != PLAIN:
            store(memory[0], i, mean)
        if method == ADAM:
            store(memory[1], i, square)
        total = fma(moved, moved, total)
    return total


@inline
def move_by_method(
    method: int,
    axis: Lanes,
    theta: Pointer,
    memory: _Memory,
    length: int,
    gradient: _Gradient,
    numbers: _Numbers,
) -> Lanes:
    """Each branch is compiled for its own method."""
    if method == PLAIN:
        return _move(PLAIN, axis, theta, memory, length, gradient, numbers)
    if method == MOMENTUM:
        return _move(MOMENTUM, axis, theta, memory, length, gradient, numbers)
    return _move(ADAM, axis, theta, memory, length, gradient, numbers)


@inline
def _memory(theta: Pointer, apart: int) -> _Memory:
    return shifted(theta, apart), shifted(theta, 2 * apart)


@inline
def _rotate(axis: Lanes, work: Workspace, x: Pointer, backwards: bool) -> None:
    basis, pitch, length = work.basis, work.neurons.pitch, work.neurons.length
    copy(axis, basis.products, x, length)
    clear(axis, x, 0, length)
    if backwards:
        for k in range(basis.count):
            add_multiple(axis, x, basis.products[k], shifted(basis.rows, k * pitch), length)
    else:
        dots(work, basis.rows, pitch, basis.count, basis.products, length, x)


@routine
def reflect(work: Workspace, x: Pointer, backwards: bool) -> None:
    """To the optimizer's coordinates, or back, as a `Basis` does it."""
    axis, basis, count = kinds(work)[1], work.basis, work.basis.count
    pitch, length = work.neurons.pitch, work.neurons.length
    if basis.is_rotation:
        _rotate(axis, work, x, backwards)
        return
    amounts = shifted(basis.products, count * count)
    dots(work, basis.rows, pitch, count, x, length, amounts)
    for turn in range(count):
        mirror = count - 1 - turn if backwards else turn
        for before in range(mirror + 1 if backwards else 0, count if backwards else mirror):
            amounts[mirror] -= amounts[before] * basis.products[mirror * count + before]
    for i in range(0, length, width(axis)):
        value = load(axis, x, i)
        for k in range(count):
            value = fma(-amounts[k], load(axis, basis.rows, k * pitch + i), value)
        store(x, i, value)


@inline
def _move_in_basis(
    axis: Lanes,
    work: Workspace,
    theta: Pointer,
    memory: _Memory,
    gradient: _Gradient,
    numbers: _Numbers,
) -> Lanes:
    """The gradient is in Adam's coordinates. Work out the move there, and rotate it back."""
    move, length, total = shifted(work.basis.vectors, work.neurons.pitch), work.neurons.length, axis
    clear(axis, move, 0, length)
    _move(ADAM, axis, move, memory, length, gradient, numbers)
    reflect(work, move, True)
    kept = 1.0 - numbers[0] * gradient[2]
    for i in range(0, length, width(axis)):
        moved = fma(kept, load(axis, theta, i), load(axis, move, i))
        store(theta, i, moved)
        total = fma(moved, moved, total)
    return total


@inline
def _descend_top(like: Lanes, work: Workspace, numbers: _Numbers) -> Lanes:
    """Move the readout and the bias. Return the sum of squares of those that are trained."""
    layer, outputs, total = work.neurons.width * width(like), work.neurons.outputs, like
    apart = (outputs + 1) * layer
    for which in range(2):
        if work.rule.trains_bias if which else work.rule.trains_readout:
            theta = shifted(work.neurons.top, which * outputs * layer)
            gradient = shifted(theta, 3 * apart), like + 1.0, like + work.rule.weight_decay
            top_numbers = (_step_size(work, which + 1), *numbers[1:])
            memory, length = _memory(theta, apart), layer if which else outputs * layer
            square = _move(work.rule.method, like, theta, memory, length, gradient, top_numbers)
            total = total + square
    return total


@inline
def _step_size(work: Workspace, which: int) -> float:
    return work.rule.sizes[which * SIZES_AT_ONCE + (work.clock.step & (SIZES_AT_ONCE - 1))]


@routine
def descend(work: Workspace, repeat: int) -> None:
    """Make one update, and fill `norms` with the neurons' squared lengths.

    `size` gets the sum of squares of all that is trained.
    """
    like, axis = kinds(work)
    lanes, method = width(like), work.rule.method
    pitch, length = work.neurons.pitch, work.neurons.length
    count = float(work.clock.step) * work.rule.repeats + (repeat + 1)
    numbers = step_numbers(
        method, _step_size(work, 0), work.rule.beta1, work.rule.beta2, work.rule.eps, count
    )
    total, apart = like, work.neurons.width * pitch
    turned, single = width(like) < width(axis) and work.basis.count > 0, sample(work, 0)
    if turned and work.rule.gradient_is_sample:
        single = work.basis.vectors
        copy(axis, single, sample(work, 0), length)
        reflect(work, single, False)
    # Go backwards, since the neurons that were read last are the likeliest to be in the cache.
    for j in range(work.neurons.width - 1, -1, -1):
        weights, decay = shifted(work.neurons.vectors, j * pitch), like + work.rule.weight_decay
        if work.rule.gradient_is_sample:
            source, factor = single, load(like, work.chunk.factors, j * lanes)
            if work.rule.spherical:
                decay = like - factor * load(like, work.chunk.fields, j * lanes)
        else:
            source, factor = shifted(work.neurons.gradient, j * pitch), like + 1.0
            if work.rule.precondition and work.structure.is_present:
                precondition(work, source)
            elif work.rule.precondition:
                scale_along_spikes(like, work, source, work.law.shrinks)
            if work.rule.spherical:
                decay = like - dot(like, axis, source, weights, length)
            if turned:
                reflect(work, source, False)
        memory, gradient = _memory(weights, apart), (source, factor, decay)
        if turned:
            moved = _move_in_basis(axis, work, weights, memory, gradient, numbers)
        else:
            moved = move_by_method(method, axis, weights, memory, length, gradient, numbers)
        squared = summed(like, moved)
        if work.rule.spherical:
            shrink = sqrt(squared) / squared  # an overflow gives NaN
            for i in range(0, length, width(axis)):
                store(weights, i, load(axis, weights, i) * shrink)
            squared = fma(shrink, 0.0, 1.0)
        store(work.neurons.norms, j * lanes, squared)
        total = total + squared
    store(work.neurons.size, 0, total + _descend_top(like, work, numbers))


@routine
def descend_and_look_ahead(work: Workspace) -> None:
    """`descend` along the chunk's second row and `dots` with its first: one pass, the same bits."""
    like = kinds(work)[0]
    lanes, source, following, total = width(like), sample(work, 1), sample(work, 0), like
    length = work.neurons.length
    numbers = step_numbers(PLAIN, _step_size(work, 0), 0.0, 0.0, 0.0, 0.0)
    shrink = -numbers[0] * work.rule.weight_decay
    for j in range(work.neurons.width - 1, -1, -1):
        theta = shifted(work.neurons.vectors, j * work.neurons.pitch)
        push = -numbers[0] * load(like, work.chunk.factors, j * lanes)
        squared = field = like
        for i in range(0, length, lanes):
            old, feature = load(like, theta, i), load(like, source, i)
            moved = fma(push, feature, fma(shrink, old, old) if shrink else old)
            store(theta, i, moved)
            squared, field = fma(moved, moved, squared), fma(moved, load(like, following, i), field)
        store(work.neurons.norms, j * lanes, squared)
        store(work.chunk.fields, j * lanes, field)
        total = total + squared
    store(work.neurons.size, 0, total + _descend_top(like, work, numbers))
