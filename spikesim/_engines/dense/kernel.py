"""Steps on vectors of length d, one replica at a time, with its coordinates in lanes."""

import math

import numpy as np

from ..._compile.simd import as_words, at, wide
from ..network.descent import descend
from ..network.gradient import backward, forward
from ..network.routines import Space, routine
from ..network.vectors import add_multiple, copy_words, dot, sample
from .samples import draw_fresh, point_at_stored, shuffle, take_from_set


@routine
def take_step(space: Space) -> None:
    batch, chunk, place = space.batch, space.chunk, 0
    if space.set_size:
        epoch, within = divmod(space.step, -(-space.set_size // batch))
        if epoch != space.epoch and (space.epoch < 0 or batch < space.set_size):
            shuffle(space, epoch)
        place = within * batch
        batch = min(batch, space.set_size - place)
    # Fresh samples that do not fit in a chunk are drawn again for each repeat, from the same words.
    redraws = space.repeats > 1 and batch > chunk and not space.set_size
    if redraws:
        copy_words(space, space.words, space.saved_words)
    for repeat in range(space.repeats):
        if repeat and redraws:
            copy_words(space, space.saved_words, space.words)
        for first in range(0, batch, chunk):
            count = min(chunk, batch - first)
            for number in range(count if repeat == 0 or batch > chunk else 0):
                if space.set_size:
                    index = as_words(at(space.order))[place + first + number]
                    take_from_set(space, number, np.int64(index))
                else:
                    draw_fresh(space, number, space.words)
            forward(space, count, 1)
            backward(space, count, 1 / batch, first == 0)
        descend(space, repeat)


@routine
def measure_set(space: Space, held_out: bool) -> None:
    """Put its mean loss and its accuracy in `row`, if the layout has them."""
    loss_column = space.test_loss_column if held_out else space.train_loss_column
    accuracy_column = space.test_accuracy_column if held_out else space.train_accuracy_column
    if loss_column < 0:
        return
    size, loss, right = space.test_size if held_out else space.set_size, 0.0, 0
    for first in range(0, size, space.chunk):
        count = min(space.chunk, size - first)
        for number in range(count):
            if held_out:
                point_at_stored(space, number, space.test_rows, space.test_labels, first + number)
            else:
                take_from_set(space, number, first + number)
        forward(space, count, 0)
        for number in range(count):
            if space.supervised:
                loss += at(space.losses)[number]
                right += at(space.outputs)[number] * at(space.labels)[number] > 0
            else:
                error = sample(space, space.chunk + number)
                add_multiple(wide(0.0), error, -1.0, sample(space, number), space.length)
                loss += dot(0.0, wide(0.0), error, error, space.length)
    # NaN is kept for divergence, which must not depend on when the loss is measured.
    at(space.row)[loss_column] = math.inf if math.isnan(loss) else loss / size
    if accuracy_column >= 0:
        at(space.row)[accuracy_column] = right / size
