"""The loops around BLAS's products, each of which would cost NumPy many passes or many calls.

They check no sizes. `updates.py` and `frozen.py` give them contiguous arrays that fit.
"""

import math

import numpy as np

from ..._compile import draws, ziggurat
from ..._compile.abi import evaluate
from ..._compile.jit import Kernel, inline, outline
from ..._compile.simd import WIDTH, Pointer, address, shifted, summed, wide
from ..._spec.arrays import Reals, Words
from ..network.descent import move_by_method, step_numbers
from ..network.vectors import add_multiple, dot

SEED_WORDS = 2 * draws.STREAM_WORDS * WIDTH
_NORMALS_AT_ONCE = 2048  # they are passed over twice, so should fit in the fastest cache
# The rows of a `work` array, each with room for a number for every neuron and `SPARE` more.
WORK_ROWS, SPARE = 5, 4
READOUT_SLOPES, BIAS_SLOPES, _INPUTS, _VALUES, _SLOPES = range(WORK_ROWS)

Calls = tuple[int, int, Reals]  # the addresses of the activation and the loss, and their numbers
Wanted = tuple[bool, bool, bool]  # the gradients of the weights, the readout and the bias


@Kernel
def fill_normals(rows: Reals, seeds: Words, table: Reals) -> None:
    """Each row comes from its own row of seeds."""
    length, rest = rows.shape[1], np.empty(WIDTH)
    whole = length & -WIDTH
    for k in range(len(rows)):
        row, words = shifted(address(rows), k * length), shifted(address(seeds), k * SEED_WORDS)
        for first in range(0, whole, _NORMALS_AT_ONCE):
            _normals(shifted(row, first), min(_NORMALS_AT_ONCE, whole - first), words, table)
        _normals(address(rest), WIDTH, words, table)
        for i in range(whole, length):
            row[i] = rest[i - whole]


@outline
def _normals(out: Pointer, length: int, words: Pointer, table: Reals) -> None:
    ziggurat.fill_normals(wide(0.0), out, length, words, address(table))


@inline
def _dot(x: Pointer, y: Pointer, length: int) -> float:
    whole = length & -WIDTH
    total = dot(0.0, wide(0.0), x, y, whole)
    for i in range(whole, length):
        total += x[i] * y[i]
    return total


@inline
def _add_multiple(x: Pointer, factor: float, y: Pointer, length: int) -> None:
    whole = length & -WIDTH
    add_multiple(wide(0.0), x, factor, y, whole)
    add_multiple(0.0, shifted(x, whole), factor, shifted(y, whole), length - whole)


@outline
def _backward(
    fields: Pointer,
    factors: Pointer,
    labels: Pointer,
    batch: int,
    top: tuple[Pointer, Pointer],
    work: Reals,
    calls: Calls,
    wanted: Wanted,
) -> None:
    """From a batch's fields to each sample's factor in each neuron's gradient of the mean loss.

    `top` is the readout and the bias, whose gradients go to `work`.
    """
    (readout, bias), (activation, loss, numbers), pitch = top, calls, work.shape[1]
    width, rows = pitch - SPARE, address(work)
    of_readout, of_bias = shifted(rows, READOUT_SLOPES * pitch), shifted(rows, BIAS_SLOPES * pitch)
    inputs, values = shifted(rows, _INPUTS * pitch), shifted(rows, _VALUES * pitch)
    slopes, pair = shifted(rows, _SLOPES * pitch), shifted(inputs, width)
    loss_numbers = shifted(address(numbers), numbers.shape[1])
    for j in range(width):
        of_readout[j] = of_bias[j] = 0.0
    for number in range(batch):
        row, out = shifted(fields, number * width), shifted(factors, number * width)
        for j in range(width):
            inputs[j] = row[j] + bias[j]
        evaluate(activation, inputs, values, slopes, width, address(numbers), 1)
        pair[0], pair[1] = _dot(readout, values, width), labels[number]
        evaluate(loss, pair, shifted(pair, 2), shifted(pair, 3), 1, loss_numbers, 1)
        outer = pair[3] / batch
        if wanted[0] or wanted[2]:
            for j in range(width):
                out[j] = outer * readout[j] * slopes[j]
        if wanted[1]:
            _add_multiple(of_readout, outer, values, width)
        if wanted[2]:
            _add_multiple(of_bias, 1.0, out, width)


@Kernel
def backward(
    fields: Reals,
    labels: Reals,
    readout: Reals,
    bias: Reals,
    work: Reals,
    calls: Calls,
    wanted: Wanted,
) -> None:
    """The factors take the place of the fields."""
    rows, top = address(fields), (address(readout), address(bias))
    _backward(rows, rows, address(labels), len(fields), top, work, calls, wanted)


@Kernel
def one_sample_gradient(
    gradient: Reals,
    weights: Reals,
    features: Reals,
    labels: Reals,
    readout: Reals,
    bias: Reals,
    work: Reals,
    calls: Calls,
) -> None:
    """With the two products, for which calling BLAS would take longer than they do."""
    (width, length), sample = weights.shape, address(features)
    fields = shifted(address(work), _INPUTS * work.shape[1])
    for j in range(width):
        fields[j] = _dot(shifted(address(weights), j * length), sample, length)
    top = address(readout), address(bias)
    _backward(fields, fields, address(labels), 1, top, work, calls, (True, True, True))
    for j in range(width):
        row, factor = shifted(address(gradient), j * length), fields[j]
        for i in range(length):
            row[i] = factor * sample[i]


@outline
def _reflect(x: Pointer, mirrors: Reals, backwards: bool) -> None:
    """`Mirrors.applied`, or `undone`, in place."""
    count, length = mirrors.shape
    for k in range(count):
        mirror = shifted(address(mirrors), (count - 1 - k if backwards else k) * length)
        _add_multiple(x, -_dot(x, mirror, length), mirror, length)


@Kernel
def turn(pairs: Reals, weights: Reals, gradient: Reals, mirrors: Reals) -> None:
    """Each neuron and then its gradient, in the optimizer's coordinates."""
    length = weights.shape[1]
    for k in range(len(pairs)):
        row = shifted(address(pairs), k * length)
        given = shifted(address(gradient) if k & 1 else address(weights), (k >> 1) * length)
        for i in range(length):
            row[i] = given[i]
        _reflect(row, mirrors, False)


@Kernel
def turn_back(weights: Reals, mirrors: Reals) -> None:
    for first in range(0, weights.size, weights.shape[1]):
        _reflect(shifted(address(weights), first), mirrors, True)


@outline
def _move(
    method: int,
    theta: Pointer,
    memory: tuple[Pointer, Pointer],
    length: int,
    gradient: Pointer,
    decay: float,
    numbers: tuple[float, ...],
) -> float:
    """Update one vector, and return its sum of squares."""
    whole, lanes = length & -WIDTH, wide(0.0)
    slope = gradient, lanes + 1.0, lanes + decay
    head = move_by_method(method, lanes, theta, memory, whole, slope, numbers)
    rest = shifted(memory[0], whole), shifted(memory[1], whole)
    last = shifted(gradient, whole), 1.0, decay
    tail = move_by_method(method, 0.0, shifted(theta, whole), rest, length - whole, last, numbers)
    return summed(0.0, head) + tail


@Kernel
def descend(
    rows: Reals,
    gradient: Reals,
    mean: Reals,
    square: Reals,
    mirrors: Reals,
    method: int,
    spherical: bool,
    decay: float,
    numbers: tuple[float, ...],
) -> None:
    """One update of each row, in place."""
    length = rows.shape[1]
    for first in range(0, rows.size, length):
        row, slope = shifted(address(rows), first), shifted(address(gradient), first)
        memory = shifted(address(mean), first), shifted(address(square), first)
        _reflect(row, mirrors, False)
        _reflect(slope, mirrors, False)
        if spherical:
            decay = -_dot(slope, row, length)
        squared = _move(method, row, memory, length, slope, decay, numbers)
        _reflect(row, mirrors, True)
        if spherical:
            shrink = math.sqrt(squared) / squared  # an overflow gives NaN
            for i in range(length):
                row[i] *= shrink


@Kernel
def train_top(
    trail: Reals,
    top: Reals,
    fields: Reals,
    labels: Reals,
    sizes: Reals,
    updates: int,
    rule: tuple[int, int, bool, bool, float, float, float, float],
    work: Reals,
    calls: Calls,
) -> None:
    """Steps of the readout and the bias alone, which follow that many `updates`.

    `top` has those two, and then what the method keeps of each. After each step, `trail` gets
    the readout and, if it has room, the bias.
    """
    method, repeats, trains_readout, trains_bias, decay, beta1, beta2, eps = rule
    (steps, batch, width), wanted = fields.shape, (False, trains_readout, trains_bias)
    both, factors = (address(top), shifted(address(top), width)), np.empty((batch, width))
    for step in range(steps):
        given = shifted(address(fields), step * batch * width)
        targets = shifted(address(labels), step * batch)
        for _ in range(repeats):
            _backward(given, address(factors), targets, batch, both, work, calls, wanted)
            updates += 1
            for which in range(0 if trains_readout else 1, 2 if trains_bias else 1):
                numbers = step_numbers(
                    method, sizes[which, step], beta1, beta2, eps, float(updates)
                )
                theta, slope = both[which], shifted(address(work), which * work.shape[1])
                memory = shifted(theta, 2 * width), shifted(theta, 4 * width)
                _move(method, theta, memory, width, slope, decay, numbers)
        row = shifted(address(trail), step * trail.shape[1] * width)
        for j in range(trail.shape[1] * width):
            row[j] = both[0][j]
