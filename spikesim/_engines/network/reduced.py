"""Steps on short vectors, one replica to a lane."""

from ..._compile import draws
from ..._compile.jit import inline
from ..._compile.simd import (
    Lanes,
    Pointer,
    absolute,
    as_words,
    copysign,
    every,
    load,
    select,
    shifted,
    sqrt,
    store,
    width,
)
from .descent import descend, descend_and_look_ahead
from .gradient import accumulate, backward, forward, stretch_and_label
from .structure import multiply
from .vectors import add_multiple, clear, copy_words, dot, dots, normals, sample
from .workspace import Workspace, kinds, routine


@inline
def _levels_in_use(work: Workspace) -> int:
    beyond = work.axes.used - work.frame.named
    return beyond // work.axes.stride if work.axes.stride > 1 else beyond


@routine
def draw_chunk(work: Workspace, first: int, count: int) -> None:
    """Draw and label `count` samples of the batch, from number `first` on."""
    like, axes, law, words = kinds(work)[0], work.axes, work.law, work.streams.words
    lanes, length = width(like), work.neurons.length
    for number in range(count):
        row, noise, earlier = sample(work, number), like, first + number
        if axes.keeps_samples:
            before, level = axes.used + earlier * axes.stride, _levels_in_use(work) + earlier
            draw_gaussian(work, row, before, level, length)
        else:
            normals(work, row, length, words)
        if law.noise_dof > 0:
            word = next_words(like, work)
            noise = draws.unit_noise(word, next_words(like, work), law.noise_dof)
        elif law.noise > 0:
            normals(work, work.streams.scratch, lanes, words)
            noise = load(like, work.streams.scratch, 0)
        store(work.chunk.labels, number * lanes, law.noise * noise)
    stretch_and_label(like, work, 0, count, words)


@inline
def _gather_factors(like: Lanes, work: Workspace, count: int, columns: int) -> int:
    """Append the chunk's factors H to `root`, which stays a root of HᵀH. Return its columns."""
    lanes, neurons = width(like), work.neurons.width
    root, pitch = work.axes.root, work.axes.root_pitch
    if (columns + count) * lanes > pitch:
        compress(work, root, pitch, neurons, columns * lanes)
        columns = neurons
    for number in range(count):
        scale = load(like, work.chunk.scales, number * lanes)
        for j in range(neurons):
            factor = load(like, work.chunk.factors, (number * neurons + j) * lanes)
            store(root, j * pitch + (columns + number) * lanes, scale * factor)
    return columns + count


@routine
def add_unseen_gradient(work: Workspace, columns: int, opened: int) -> None:
    """Draw the part of the gradient that lies beyond the axes in use.

    It is HᵀZ, for the samples' factors H and a Gaussian matrix Z. That has the same law as `root`
    times a Gaussian matrix with only one row for each neuron.
    """
    like, neurons, axes = kinds(work)[0], work.neurons, work.axes
    lanes, level = width(like), _levels_in_use(work)
    compress(work, axes.root, axes.root_pitch, neurons.width, columns * lanes)
    beyond, length = shifted(neurons.gradient, neurons.length), opened * lanes
    for j in range(neurons.width):
        clear(like, beyond, j * neurons.pitch, j * neurons.pitch + length)
    for first in range(0, neurons.width, work.chunk.size):
        if work.clock.abandoned[0]:
            return
        count = min(work.chunk.size, neurons.width - first)
        for number in range(count):
            row, earlier = sample(work, number), first + number
            draw_gaussian(work, row, earlier * axes.stride, level + earlier, length)
            if work.frame.length:
                multiply(like, row, shifted(work.structure.deviations, neurons.length), length)
            for j in range(neurons.width):
                factor = load(like, axes.root, j * axes.root_pitch + earlier * lanes)
                store(work.chunk.factors, (number * neurons.width + j) * lanes, factor)
        accumulate(work, 0, count, beyond, length)
    neurons.length += length


@inline
def _descend_with_next_sample(like: Lanes, work: Workspace) -> None:
    """Passes over a wide network's weights are most of a step's time, and this saves one."""
    rows, length = work.chunk.rows, work.neurons.length
    copy_words(work, work.streams.words, work.streams.saved)
    rows[0], rows[1], work.neurons.length = rows[1], rows[0], length + width(like)
    draw_chunk(work, 1, 1)
    work.neurons.length = length
    descend_and_look_ahead(work)


@routine
def reduced_step(work: Workspace) -> None:
    like = kinds(work)[0]
    axes, lanes, batch, chunk = work.axes, width(like), work.rule.batch, work.chunk.size
    wanted = (batch if axes.keeps_samples else work.neurons.width) * axes.stride
    if min(axes.used + wanted, axes.longest) > axes.capacity:
        beyond = shifted(work.neurons.vectors, work.frame.named * lanes)
        if axes.stride == 1:
            compress(work, beyond, work.neurons.pitch, axes.held, _levels_in_use(work) * lanes)
        else:
            compress_blocks(work, beyond)
        axes.used = work.frame.named + axes.held * axes.stride
    opened = min(wanted, axes.longest - axes.used)
    work.neurons.length = (axes.used + opened * axes.keeps_samples) * lanes
    # Samples that do not fit in a chunk are drawn again for each repeat, from the same words.
    redraws = work.rule.repeats > 1 and batch > chunk
    if redraws:
        copy_words(work, work.streams.words, work.streams.saved)
    for repeat in range(work.rule.repeats):
        if repeat and redraws:
            copy_words(work, work.streams.saved, work.streams.words)
        columns, unseen = 0, opened > 0 and not work.axes.keeps_samples
        for first in range(0, batch, chunk):
            if work.clock.abandoned[0]:
                return
            count = min(chunk, batch - first)
            if (repeat == 0 and not work.clock.ahead) or redraws:
                draw_chunk(work, first, count)
            forward(work, count, 1)
            backward(work, count, 1 / batch, first == 0)
            if unseen:
                columns = _gather_factors(like, work, count, columns)
        if unseen:
            add_unseen_gradient(work, columns, opened)
        has_room = axes.looks_ahead and axes.used + 2 <= axes.capacity
        work.clock.ahead = has_room and work.clock.step + 1 < work.clock.pause
        if work.clock.ahead:
            _descend_with_next_sample(like, work)
        else:
            descend(work, repeat)
    axes.used += opened


_ROUNDING = 2.0**-46  # of a row's length: what reflections may leave where there was nothing
_SMALLEST = 1e-290  # a smaller sum of squares has lost its digits


@inline
def next_words(like: Lanes, work: Workspace) -> Lanes:
    words = work.streams.words
    word, stream = draws.next_word(draws.open_stream(like, words, 0, width(like)))
    draws.close_stream(stream, words, 0, width(like))
    return word


@routine
def draw_gaussian(work: Workspace, row: Pointer, before: int, level: int, length: int) -> None:
    """A Gaussian vector: normals on the first `before` axes, and then one new axis for each block.

    That axis holds the length of the rest of the block, so successive vectors form the triangle of
    Bartlett, "On the Theory of Statistical Regression", Proc. Roy. Soc. Edinburgh 53, 1933.
    """
    like = kinds(work)[0]
    lanes = width(like)
    drawn = min((before + work.axes.stride) * lanes, length)
    normals(work, row, drawn, work.streams.words)
    clear(like, row, drawn, length)
    for block in range(work.axes.stride):
        free = work.axes.spare[block] - level
        if free > 1:  # on a last axis, the normal itself will do
            _turn_into_length(like, work, shifted(row, (before + block) * lanes), free)


@inline
def _turn_into_length(like: Lanes, work: Workspace, new: Pointer, free: int) -> None:
    """From a standard normal to the length of a Gaussian vector of `free` coordinates."""
    lanes, words, word = width(like), work.streams.words, next_words(like, work)
    shape, scale = draws.chi_square_constants(float(free))
    squared, sure = draws.propose_chi_square(load(like, new, 0), word, shape, scale)
    if not every(sure):
        lane_words = as_words(work.streams.scratch)
        store(lane_words, 0, word)
        for lane in range(lanes):
            value, accepted = draws.propose_chi_square(new[lane], lane_words[lane], shape, scale)
            if not accepted:
                spare = shifted(words, draws.STREAM_WORDS * lanes + lane)
                normal, test_word = new[lane], lane_words[lane]
                value = draws.settle_chi_square(normal, test_word, shape, scale, spare, lanes)
            new[lane] = value
        squared = load(like, new, 0)
    store(new, 0, sqrt(squared))


@routine
def compress_blocks(work: Workspace, beyond: Pointer) -> None:
    """`compress` the held vectors within each block of the spectrum, separately."""
    like, axes, pitch = kinds(work)[0], work.axes, work.neurons.pitch
    lanes = width(like)
    for block in range(axes.stride):
        start = shifted(beyond, block * lanes)
        length = min(_levels_in_use(work), axes.spare[block]) * lanes
        if length <= axes.held * lanes:
            continue
        for k in range(axes.held):
            for i in range(0, length, lanes):
                store(axes.gathered, k * length + i, load(like, start, k * pitch + i * axes.stride))
        compress(work, axes.gathered, length, axes.held, length)
        for k in range(axes.held):
            for i in range(0, length, lanes):
                store(start, k * pitch + i * axes.stride, load(like, axes.gathered, k * length + i))


@routine
def compress(work: Workspace, rows: Pointer, pitch: int, count: int, length: int) -> None:
    """Rotate all the rows at once so that they are lower triangular, by Householder's reflections.

    They may be dependent or zero. Rows that are equal stay so to the last bit, as they do in Rᵈ.
    This is the algorithm of `Space.compressed`, which is the plain form to read first. Householder,
    "Unitary Triangularization of a Nonsymmetric Matrix", doi:10.1145/320941.320947.
    """
    like = kinds(work)[0]
    lanes, mirror = width(like), work.axes.mirror
    products = shifted(mirror, length)
    for k in range(min(count, length // lanes - 1)):
        if work.clock.abandoned[0]:
            return
        pivot, left = shifted(rows, k * (pitch + lanes)), length - k * lanes
        squared, lead = dot(like, like, pivot, pivot, left), load(like, pivot, 0)
        norm = copysign(sqrt(squared), lead)
        for i in range(lanes, left, lanes):
            store(mirror, i, load(like, pivot, i))
        store(mirror, 0, lead + norm)
        scale = select(squared < _SMALLEST, 0.0, -1.0 / (norm * (lead + norm)))
        dots(work, pivot, pitch, count - k, mirror, left, products)
        for j in range(count - k):
            factor = scale * load(like, products, j * lanes)
            add_multiple(like, shifted(pivot, j * pitch), factor, mirror, left if j else lanes)
        clear(like, pivot, lanes, left)
    for k in range(1, count):
        row, filled = shifted(rows, k * pitch), min((k + 1) * lanes, length)
        noise = _ROUNDING * sqrt(dot(like, like, row, row, filled))
        for i in range(0, filled, lanes):
            store(row, i, select(absolute(load(like, row, i)) < noise, 0.0, load(like, row, i)))
