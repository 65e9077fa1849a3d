"""The samples of a step: fresh ones, or those of a set in the order of an epoch."""

import math
from typing import Any

import numpy as np

from ..._compile import draws
from ..._compile.jit import Kernel, inline, outline
from ..._compile.simd import WIDTH, Pointer, as_words, at, load, store, wide
from ..._spec.arrays import Reals
from ..network.gradient import stretch_and_label
from ..network.routines import Space, routine
from ..network.vectors import clear, normals, sample

_MIXING_ROUNDS = 18  # what SFC64's author gives a seed whose words are not all random
_FOR_EPOCHS = np.uint64(2**63)
_PACK = draws.STREAM_WORDS * WIDTH


@inline
def _fill_by_box_muller(row: Pointer, length: int, words: Pointer) -> None:
    like = wide(0.0)
    stream = draws.open_stream(like, words, 0, WIDTH)
    for i in range(0, length, 2 * WIDTH):
        word, stream = draws.next_word(stream)
        store(row, i, draws.squared_radius(word))
        word, stream = draws.next_word(stream)
        store(as_words(row), i + WIDTH, word)
    draws.close_stream(stream, words, 0, WIDTH)
    for i in range(0, length, 2 * WIDTH):
        first, second = draws.on_circle(load(like, row, i), load(like, as_words(row), i + WIDTH))
        store(row, i, first)
        store(row, i + WIDTH, second)


@routine
def draw_fresh(space: Space, number: int, streams: int) -> None:
    """Fill this row of the chunk, and its label, from the streams at this address."""
    words = as_words(at(streams))
    row, noise = sample(space, number), at(space.small)
    if space.released_draws:
        _fill_by_box_muller(row, space.length, words)
    else:
        normals(space, row, space.length, streams)
    clear(0.0, row, space.d, space.length)
    noise[0] = 0.0
    if space.noise > 0:
        first, stream = draws.next_word(draws.open_stream(wide(0.0), words, 0, WIDTH))
        second, stream = draws.next_word(stream)
        draws.close_stream(stream, words, 0, WIDTH)
        store(noise, 0, draws.unit_noise(first, second, space.noise_dof))
    at(space.labels)[number] = space.noise * noise[0]
    stretch_and_label(0.0, space, number, 1)


@outline
def _words_for(space: Space, key: np.uint64) -> int:
    """Streams of their own for one sample or epoch, so that it can be drawn at any time."""
    own = as_words(at(space.saved_words))
    for first in range(0, 2 * _PACK, _PACK):
        a, b, c, counter = draws.open_stream(wide(0.0), as_words(at(space.words)), first, WIDTH)
        stream = a ^ key, b, c, counter
        for _ in range(_MIXING_ROUNDS):
            stream = draws.next_word(stream)[1]
        draws.close_stream(stream, own, first, WIDTH)
    return space.saved_words


@inline
def point_at_stored(space: Space, number: int, rows: int, labels: int, index: int) -> None:
    as_words(at(space.rows))[number] = rows + 8 * index * space.length
    at(space.labels)[number] = at(labels)[index]


@routine
def take_from_set(space: Space, number: int, index: int) -> None:
    """Make the training set's sample of this index the chunk's row of this number."""
    if space.set_rows:
        point_at_stored(space, number, space.set_rows, space.set_labels, index)
        if not (space.draws_set and math.isnan(at(space.labels)[number])):
            return
    else:
        as_words(at(space.rows))[number] = space.samples + 8 * number * space.length
    draw_fresh(space, number, _words_for(space, np.uint64(index)))
    if space.set_rows:
        at(space.set_labels)[index] = at(space.labels)[number]


@routine
def shuffle(space: Space, epoch: int) -> None:
    """Fill `order`, by Fisher and Yates. A full batch needs no shuffling, nor does a new set."""
    order, space.epoch = as_words(at(space.order)), epoch
    for i in range(space.set_size):
        order[i] = i
    if space.batch >= space.set_size or (space.draws_set and epoch == 0):
        return
    words = as_words(at(_words_for(space, np.uint64(epoch) | _FOR_EPOCHS)))
    stream = draws.open_stream(0.0, words, 0, WIDTH)
    for i in range(1, space.set_size):
        word, stream = draws.next_word(stream)
        other = min(int(draws.uniform(word) * (i + 1)), i)
        order[i], order[other] = order[other], order[i]


@Kernel
def copy_of_set(spaces: Any, first: int, rows: Reals, labels: Reals) -> None:
    """Some samples of a finite set, for its replica's start to see."""
    space = spaces[0]
    space.set_rows = 0
    for number in range(len(rows)):
        take_from_set(space, 0, first + number)
        labels[number] = at(space.labels)[0]
        for i in range(space.length):
            rows[number, i] = sample(space, 0)[i]
