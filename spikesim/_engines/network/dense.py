"""Steps on vectors of length d, one replica at a time, with its coordinates in lanes."""

import math

import numpy as np

from ..._compile import draws
from ..._compile.jit import Kernel, inline, outline
from ..._compile.records import RandomWords, record_at
from ..._compile.simd import WIDTH, Pointer, copysign, shifted, store, wide
from ..._model.entries import Shape
from ..._spec.arrays import Reals
from .classes import credit
from .descent import descend
from .gradient import backward, forward, stretch_and_label
from .vectors import add_multiple, clear, copy_words, dot, dots, normals, sample
from .workspace import Samples, Workspace, routine


@routine
def dense_step(work: Workspace) -> None:
    """One step. It leaves the parameters' sum of squares in `size`."""
    batch, chunk, place = work.rule.batch, work.chunk.size, 0
    if work.sets.train.size:
        epoch, within = divmod(work.clock.step, -(-work.sets.train.size // batch))
        if epoch != work.sets.epoch and (work.sets.epoch < 0 or batch < work.sets.train.size):
            shuffle(work, epoch)
        place = within * batch
        batch = min(batch, work.sets.train.size - place)
    # Fresh samples that do not fit in a chunk are drawn again for each repeat, from the same words.
    redraws = work.rule.repeats > 1 and batch > chunk and not work.sets.train.size
    if redraws:
        copy_words(work, work.streams.words, work.streams.saved)
    for repeat in range(work.rule.repeats):
        if repeat and redraws:
            copy_words(work, work.streams.saved, work.streams.words)
        for first in range(0, batch, chunk):
            if work.clock.abandoned[0]:
                return
            count = min(chunk, batch - first)
            for number in range(count if repeat == 0 or batch > chunk else 0):
                if work.sets.train.size:
                    take_from_set(work, number, work.sets.order[place + first + number])
                else:
                    draw_fresh(work, number, work.streams.words)
            forward(work, count, 1)
            backward(work, count, 1 / batch, first == 0)
        descend(work, repeat)


@routine
def measure_set(work: Workspace, held_out: bool) -> None:
    """Put the training or test set's mean loss and accuracy in `row`, if the layout has them."""
    columns, classes = work.row.columns, work.neurons.outputs
    loss_column = columns.test_loss if held_out else columns.train_loss
    accuracy_column = columns.test_accuracy if held_out else columns.train_accuracy
    if loss_column < 0:
        return
    size, loss, right = work.sets.test.size if held_out else work.sets.train.size, 0.0, 0.0
    for first in range(0, size, work.chunk.size):
        if work.clock.abandoned[0]:
            return
        count = min(work.chunk.size, size - first)
        for number in range(count):
            if held_out:
                point_at_stored(work, number, work.sets.test, first + number)
            else:
                take_from_set(work, number, first + number)
        forward(work, count, 0)
        for number in range(count):
            if classes > 1:
                loss += work.chunk.losses[number]
                outputs = shifted(work.chunk.outputs, number * classes)
                right += credit(outputs, classes, work.chunk.labels[number])
            elif work.chunk.labelled:
                loss += work.chunk.losses[number]
                margin = work.chunk.outputs[number] * work.chunk.labels[number]
                right += 0.5 if margin == 0 else 1.0 * (margin > 0)  # 0 names no class
            else:
                error = sample(work, work.chunk.size + number)
                add_multiple(wide(0.0), error, -1.0, sample(work, number), work.neurons.length)
                loss += dot(0.0, wide(0.0), error, error, work.neurons.length)
    # NaN is kept for divergence, which must not depend on when the loss is measured.
    work.row.values[loss_column] = math.inf if math.isnan(loss) else loss / size
    if accuracy_column >= 0:
        work.row.values[accuracy_column] = right / size


_FOR_EPOCHS = np.uint64(2**63)
_PACK = draws.STREAM_WORDS * WIDTH
_RADEMACHER, _UNIFORM = int(Shape.RADEMACHER), int(Shape.UNIFORM)
_workspace_at = record_at(Workspace)


@routine
def draw_entries(work: Workspace, row: Pointer, words: RandomWords) -> None:
    """Fill a row as `Entries.draw` does."""
    entries, length = work.entries, work.neurons.length
    drawn = entries.unmixed if entries.is_mixed else row
    stream = draws.open_stream(wide(0.0), words, 0, WIDTH)
    for i in range(0, length, WIDTH):
        word, stream = draws.next_word(stream)
        if entries.shape == _RADEMACHER:
            store(drawn, i, copysign(wide(1.0), draws.uniform(word) - 0.5))
        elif entries.shape == _UNIFORM:
            store(drawn, i, (draws.uniform(word) - 0.5) * math.sqrt(12))
        else:
            second, stream = draws.next_word(stream)
            store(drawn, i, draws.unit_noise(word, second, entries.dof))
    draws.close_stream(stream, words, 0, WIDTH)
    if entries.is_mixed:
        dots(work, entries.mixing, length, work.neurons.d, drawn, length, row)


@routine
def draw_fresh(work: Workspace, number: int, words: RandomWords) -> None:
    """Fill this row of the chunk, and its label, from these streams."""
    row, noise = sample(work, number), work.streams.scratch
    if work.entries.shape:
        draw_entries(work, row, words)
    else:
        normals(work, row, work.neurons.length, words)
    clear(0.0, row, work.neurons.d, work.neurons.length)
    noise[0] = 0.0
    if work.law.noise > 0:
        first, stream = draws.next_word(draws.open_stream(wide(0.0), words, 0, WIDTH))
        second, stream = draws.next_word(stream)
        draws.close_stream(stream, words, 0, WIDTH)
        store(noise, 0, draws.unit_noise(first, second, work.law.noise_dof))
    work.chunk.labels[number] = work.law.noise * noise[0]
    stretch_and_label(0.0, work, number, 1, words)


@outline
def _words_for(work: Workspace, key: np.uint64) -> RandomWords:
    """Streams of their own for one sample or epoch, so that it can be drawn at any time."""
    words = work.streams.saved
    for first in range(0, 2 * _PACK, _PACK):
        a, b, c, counter = draws.open_stream(wide(0.0), work.streams.words, first, WIDTH)
        draws.close_stream(draws.mixed((a ^ key, b, c, counter)), words, first, WIDTH)
    return words


@inline
def point_at_stored(work: Workspace, number: int, stored: Samples, index: int) -> None:
    work.chunk.rows[number] = shifted(stored.rows, index * work.neurons.length)
    work.chunk.labels[number] = stored.labels[index]


@routine
def take_from_set(work: Workspace, number: int, index: int) -> None:
    """Make the training set's sample of this index the chunk's row of this number."""
    if work.sets.train.stored:
        point_at_stored(work, number, work.sets.train, index)
        if not (work.sets.is_drawn and math.isnan(work.chunk.labels[number])):
            return
    else:
        work.chunk.rows[number] = shifted(work.chunk.samples, number * work.neurons.length)
    draw_fresh(work, number, _words_for(work, np.uint64(index)))
    if work.sets.train.stored:
        work.sets.train.labels[index] = work.chunk.labels[number]


@routine
def shuffle(work: Workspace, epoch: int) -> None:
    """Fill `order`. A full batch needs no shuffling, nor does a newly drawn set.

    This is the Fisher–Yates shuffle: Durstenfeld, "Algorithm 235: Random Permutation",
    doi:10.1145/364520.364540.
    """
    order, work.sets.epoch = work.sets.order, epoch
    for i in range(work.sets.train.size):
        order[i] = i
    if work.rule.batch >= work.sets.train.size or (work.sets.is_drawn and epoch == 0):
        return
    words = _words_for(work, np.uint64(epoch) | _FOR_EPOCHS)
    stream = draws.open_stream(0.0, words, 0, WIDTH)
    for i in range(1, work.sets.train.size):
        if work.clock.abandoned[0]:
            return
        word, stream = draws.next_word(stream)
        other = min(int(draws.uniform(word) * (i + 1)), i)
        order[i], order[other] = order[other], order[i]


@Kernel
def copy_of_set(packed: int, first: int, rows: Reals, labels: Reals) -> None:
    """Some samples of a finite set, for its replica's initializer to use."""
    work = _workspace_at(packed)
    work.sets.train.stored = False
    for number in range(len(rows)):
        take_from_set(work, 0, first + number)
        labels[number] = work.chunk.labels[0]
        for i in range(work.neurons.length):
            rows[number, i] = sample(work, 0)[i]
