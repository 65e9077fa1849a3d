"""Steps on short vectors, one replica to a lane."""

from ..._compile import draws
from ..._compile.jit import inline
from ..._compile.simd import Lanes, as_words, at, load, shifted, store, width
from ..network.descent import descend, descend_and_look_ahead
from ..network.gradient import accumulate, backward, forward, stretch_and_label
from ..network.routines import Space, kinds, routine
from ..network.vectors import clear, copy_words, normals, sample
from .axes import compress, draw_gaussian, next_words


@routine
def draw_chunk(space: Space, first: int, count: int) -> None:
    """These samples of the batch."""
    like = kinds(space)[0]
    lanes, used, labels = width(like), space.axes, at(space.labels)
    for number in range(count):
        row, noise = sample(space, number), like
        if space.keeps_samples:
            draw_gaussian(space, row, used + first + number, space.d, space.length)
        else:
            normals(space, row, space.length, space.words)
        if space.noise_dof > 0:
            word = next_words(like, space)
            noise = draws.unit_noise(word, next_words(like, space), space.noise_dof)
        elif space.noise > 0:
            normals(space, at(space.small), lanes, space.words)
            noise = load(like, at(space.small), 0)
        store(labels, number * lanes, space.noise * noise)
    stretch_and_label(like, space, 0, count)


@inline
def _gather_factors(like: Lanes, space: Space, count: int, columns: int) -> int:
    """Append the chunk's factors H to `root`, which stays a root of HᵀH. Return its columns."""
    lanes, neurons, root, pitch = width(like), space.width, at(space.root), space.root_pitch
    if (columns + count) * lanes > pitch:
        compress(space, root, pitch, neurons, columns * lanes)
        columns = neurons
    for number in range(count):
        for j in range(neurons):
            factor = load(like, at(space.factors), (number * neurons + j) * lanes)
            store(root, j * pitch + (columns + number) * lanes, factor)
    return columns + count


@routine
def add_unseen_gradient(space: Space, columns: int, opened: int) -> None:
    """Beyond the axes in use the gradient is HᵀZ: in law, `root` times one draw a neuron."""
    like = kinds(space)[0]
    lanes, neurons, root, pitch = width(like), space.width, at(space.root), space.root_pitch
    compress(space, root, pitch, neurons, columns * lanes)
    beyond, length = shifted(at(space.gradient), space.length), opened * lanes
    for j in range(neurons):
        clear(like, beyond, j * space.pitch, j * space.pitch + length)
    for first in range(0, neurons, space.chunk):
        count = min(space.chunk, neurons - first)
        for number in range(count):
            row = sample(space, number)
            draw_gaussian(space, row, first + number, space.d - space.axes, length)
            for j in range(neurons):
                factor = load(like, root, j * pitch + (first + number) * lanes)
                store(at(space.factors), (number * neurons + j) * lanes, factor)
        accumulate(space, 0, count, beyond, length)
    space.length += length


@inline
def _descend_with_next_sample(like: Lanes, space: Space) -> None:
    """Passes over a wide network's weights are most of a step's time, and this saves one."""
    rows, length = as_words(at(space.rows)), space.length
    copy_words(space, space.words, space.saved_words)
    rows[0], rows[1], space.length = rows[1], rows[0], length + width(like)
    draw_chunk(space, 1, 1)
    space.length = length
    descend_and_look_ahead(space)


@routine
def take_step(space: Space) -> None:
    like = kinds(space)[0]
    lanes, batch, chunk, frame = width(like), space.batch, space.chunk, space.frame_axes
    wanted = batch if space.keeps_samples else space.width
    if min(space.axes + wanted, space.d) > space.capacity:
        outside = shifted(at(space.vectors), frame * lanes)
        compress(space, outside, space.pitch, space.held, (space.axes - frame) * lanes)
        space.axes = frame + space.held
    opened = min(wanted, space.d - space.axes)
    space.length = (space.axes + opened * space.keeps_samples) * lanes
    # Samples that do not fit in a chunk are drawn again for each repeat, from the same words.
    redraws = space.repeats > 1 and batch > chunk
    if redraws:
        copy_words(space, space.words, space.saved_words)
    for repeat in range(space.repeats):
        if repeat and redraws:
            copy_words(space, space.saved_words, space.words)
        columns, unseen = 0, opened > 0 and not space.keeps_samples
        for first in range(0, batch, chunk):
            count = min(chunk, batch - first)
            if (repeat == 0 and not space.ahead) or redraws:
                draw_chunk(space, first, count)
            forward(space, count, 1)
            backward(space, count, 1 / batch, first == 0)
            if unseen:
                columns = _gather_factors(like, space, count, columns)
        if unseen:
            add_unseen_gradient(space, columns, opened)
        space.ahead = (
            space.looks_ahead and space.axes + 2 <= space.capacity and space.step + 1 < space.pause
        )
        if space.ahead:
            _descend_with_next_sample(like, space)
        else:
            descend(space, repeat)
    space.axes += opened
