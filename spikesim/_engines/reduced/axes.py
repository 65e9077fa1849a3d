"""The two operations that stand in for d dimensions: opening an axis, and compressing."""

from ..._compile import draws
from ..._compile.jit import inline
from ..._compile.simd import (
    Lanes,
    Pointer,
    absolute,
    as_words,
    at,
    copysign,
    every,
    load,
    select,
    shifted,
    sqrt,
    store,
    width,
)
from ..network.routines import Space, kinds, routine
from ..network.vectors import add_multiple, clear, dot, dots, normals

_ROUNDING = 2.0**-46  # of a row's length: what reflections may leave where there was nothing
_SMALLEST = 1e-290  # a smaller sum of squares has lost its digits


@inline
def next_words(like: Lanes, space: Space) -> Lanes:
    words = as_words(at(space.words))
    word, stream = draws.next_word(draws.open_stream(like, words, 0, width(like)))
    draws.close_stream(stream, words, 0, width(like))
    return word


@routine
def draw_gaussian(space: Space, row: Pointer, used: int, d: int, length: int) -> None:
    """A Gaussian vector of Rᵈ: normals on the axes in use, and the rest's length on a new one."""
    like = kinds(space)[0]
    lanes, words, free = width(like), as_words(at(space.words)), d - used
    drawn = min(used + 1, d) * lanes
    normals(space, row, drawn, space.words)
    clear(like, row, drawn, length)
    if free < 2:  # on a last axis, the normal itself will do
        return
    new, word = shifted(row, used * lanes), next_words(like, space)
    shape, scale = draws.chi_square_constants(float(free))
    squared, sure = draws.propose_chi_square(load(like, new, 0), word, shape, scale)
    if not every(sure):
        own = as_words(at(space.small))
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
def compress(space: Space, rows: Pointer, pitch: int, count: int, length: int) -> None:
    """Rotate all the rows at once so that they are lower triangular, by Householder's reflections.

    They may be dependent or zero. Rows that are equal stay so to the last bit, as they do in Rᵈ.
    """
    like = kinds(space)[0]
    lanes, mirror = width(like), at(space.mirror)
    products = shifted(mirror, length)
    for k in range(min(count, length // lanes - 1)):
        pivot, left = shifted(rows, k * (pitch + lanes)), length - k * lanes
        squared, lead = dot(like, like, pivot, pivot, left), load(like, pivot, 0)
        norm = copysign(sqrt(squared), lead)
        for i in range(lanes, left, lanes):
            store(mirror, i, load(like, pivot, i))
        store(mirror, 0, lead + norm)
        scale = select(squared < _SMALLEST, 0.0, -1.0 / (norm * (lead + norm)))
        dots(space, pivot, pitch, count - k, mirror, left, products)
        for j in range(count - k):
            factor = scale * load(like, products, j * lanes)
            add_multiple(like, shifted(pivot, j * pitch), factor, mirror, left if j else lanes)
        clear(like, pivot, lanes, left)
    for k in range(1, count):
        row, filled = shifted(rows, k * pitch), min((k + 1) * lanes, length)
        noise = _ROUNDING * sqrt(dot(like, like, row, row, filled))
        for i in range(0, filled, lanes):
            store(row, i, select(absolute(load(like, row, i)) < noise, 0.0, load(like, row, i)))
