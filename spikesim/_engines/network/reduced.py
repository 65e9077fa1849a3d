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
from .vectors import add_multiple, clear, copy_words, dot, dots, normals, sample
from .workspace import Workspace, kinds, routine


@routine
def draw_chunk(work: Workspace, first: int, count: int) -> None:
    """These samples of the batch."""
    like = kinds(work)[0]
    lanes, used, labels = width(like), work.axes.used, work.chunk.labels
    for number in range(count):
        row, noise = sample(work, number), like
        if work.axes.keeps_samples:
            draw_gaussian(work, row, used + first + number, work.neurons.d, work.neurons.length)
        else:
            normals(work, row, work.neurons.length, work.streams.words)
        if work.law.noise_dof > 0:
            word = next_words(like, work)
            noise = draws.unit_noise(word, next_words(like, work), work.law.noise_dof)
        elif work.law.noise > 0:
            normals(work, work.streams.scratch, lanes, work.streams.words)
            noise = load(like, work.streams.scratch, 0)
        store(labels, number * lanes, work.law.noise * noise)
    stretch_and_label(like, work, 0, count)


@inline
def _gather_factors(like: Lanes, work: Workspace, count: int, columns: int) -> int:
    """Append the chunk's factors H to `root`, which stays a root of HᵀH. Return its columns."""
    lanes, neurons, root, pitch = (
        width(like),
        work.neurons.width,
        work.axes.root,
        work.axes.root_pitch,
    )
    if (columns + count) * lanes > pitch:
        compress(work, root, pitch, neurons, columns * lanes)
        columns = neurons
    for number in range(count):
        for j in range(neurons):
            factor = load(like, work.chunk.factors, (number * neurons + j) * lanes)
            store(root, j * pitch + (columns + number) * lanes, factor)
    return columns + count


@routine
def add_unseen_gradient(work: Workspace, columns: int, opened: int) -> None:
    """Beyond the axes in use the gradient is HᵀZ: in law, `root` times one draw a neuron."""
    like = kinds(work)[0]
    lanes, neurons, root, pitch = (
        width(like),
        work.neurons.width,
        work.axes.root,
        work.axes.root_pitch,
    )
    compress(work, root, pitch, neurons, columns * lanes)
    beyond, length = shifted(work.neurons.gradient, work.neurons.length), opened * lanes
    for j in range(neurons):
        clear(like, beyond, j * work.neurons.pitch, j * work.neurons.pitch + length)
    for first in range(0, neurons, work.chunk.size):
        count = min(work.chunk.size, neurons - first)
        for number in range(count):
            row = sample(work, number)
            draw_gaussian(work, row, first + number, work.neurons.d - work.axes.used, length)
            for j in range(neurons):
                factor = load(like, root, j * pitch + (first + number) * lanes)
                store(work.chunk.factors, (number * neurons + j) * lanes, factor)
        accumulate(work, 0, count, beyond, length)
    work.neurons.length += length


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
def take_step(work: Workspace) -> None:
    like = kinds(work)[0]
    lanes, batch, chunk, frame = width(like), work.rule.batch, work.chunk.size, work.law.frame_axes
    wanted = batch if work.axes.keeps_samples else work.neurons.width
    if min(work.axes.used + wanted, work.neurons.d) > work.axes.capacity:
        outside = shifted(work.neurons.vectors, frame * lanes)
        compress(
            work, outside, work.neurons.pitch, work.axes.held, (work.axes.used - frame) * lanes
        )
        work.axes.used = frame + work.axes.held
    opened = min(wanted, work.neurons.d - work.axes.used)
    work.neurons.length = (work.axes.used + opened * work.axes.keeps_samples) * lanes
    # Samples that do not fit in a chunk are drawn again for each repeat, from the same words.
    redraws = work.rule.repeats > 1 and batch > chunk
    if redraws:
        copy_words(work, work.streams.words, work.streams.saved)
    for repeat in range(work.rule.repeats):
        if repeat and redraws:
            copy_words(work, work.streams.saved, work.streams.words)
        columns, unseen = 0, opened > 0 and not work.axes.keeps_samples
        for first in range(0, batch, chunk):
            count = min(chunk, batch - first)
            if (repeat == 0 and not work.clock.ahead) or redraws:
                draw_chunk(work, first, count)
            forward(work, count, 1)
            backward(work, count, 1 / batch, first == 0)
            if unseen:
                columns = _gather_factors(like, work, count, columns)
        if unseen:
            add_unseen_gradient(work, columns, opened)
        work.clock.ahead = (
            work.axes.looks_ahead
            and work.axes.used + 2 <= work.axes.capacity
            and work.clock.step + 1 < work.clock.pause
        )
        if work.clock.ahead:
            _descend_with_next_sample(like, work)
        else:
            descend(work, repeat)
    work.axes.used += opened


_ROUNDING = 2.0**-46  # of a row's length: what reflections may leave where there was nothing
_SMALLEST = 1e-290  # a smaller sum of squares has lost its digits


@inline
def next_words(like: Lanes, work: Workspace) -> Lanes:
    words = work.streams.words
    word, stream = draws.next_word(draws.open_stream(like, words, 0, width(like)))
    draws.close_stream(stream, words, 0, width(like))
    return word


@routine
def draw_gaussian(work: Workspace, row: Pointer, used: int, d: int, length: int) -> None:
    """A Gaussian vector of Rᵈ: normals on the axes in use, and the rest's length on a new one."""
    like = kinds(work)[0]
    lanes, words, free = width(like), work.streams.words, d - used
    drawn = min(used + 1, d) * lanes
    normals(work, row, drawn, work.streams.words)
    clear(like, row, drawn, length)
    if free < 2:  # on a last axis, the normal itself will do
        return
    new, word = shifted(row, used * lanes), next_words(like, work)
    shape, scale = draws.chi_square_constants(float(free))
    squared, sure = draws.propose_chi_square(load(like, new, 0), word, shape, scale)
    if not every(sure):
        own = as_words(work.streams.scratch)
        store(own, 0, word)
        for lane in range(lanes):
            value, accepted = draws.propose_chi_square(new[lane], own[lane], shape, scale)
            if not accepted:
                spare = shifted(words, draws.STREAM_WORDS * lanes + lane)
                value = draws.settle_chi_square(new[lane], own[lane], shape, scale, spare, lanes)
            new[lane] = value
        squared = load(like, new, 0)
    store(new, 0, sqrt(squared))


@routine
def compress(work: Workspace, rows: Pointer, pitch: int, count: int, length: int) -> None:
    """Rotate all the rows at once so that they are lower triangular, by Householder's reflections.

    They may be dependent or zero. Rows that are equal stay so to the last bit, as they do in Rᵈ.
    """
    like = kinds(work)[0]
    lanes, mirror = width(like), work.axes.mirror
    products = shifted(mirror, length)
    for k in range(min(count, length // lanes - 1)):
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
