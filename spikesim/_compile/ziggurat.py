"""Exact normals by Marsaglia and Tsang's ziggurat, in lanes.

A normal takes one word of its lane's stream. One in 230 needs more, and takes them from a spare
stream, so that the lanes stay in step.

Marsaglia and Tsang, "The Ziggurat Method for Generating Random Variables",
doi:10.18637/jss.v005.i08.
"""

import math

import numpy as np

from .._spec.arrays import Reals
from . import draws
from .jit import inline, outline
from .simd import (
    Lanes,
    Pointer,
    absolute,
    aligned_zeros,
    as_words,
    failing,
    from_bits,
    load,
    lowest_bit,
    narrowed,
    pairs_at,
    select,
    shifted,
    store,
    width,
)

LAYERS = 1024
_TAIL = 4.038849846109505  # where it starts, so that LAYERS layers of equal area end at the peak
_LAYER_BITS = np.uint64(LAYERS - 1)
_TWO_BITS = np.float64(2.0).view(np.uint64)


def _table() -> Reals:
    """Each layer's half width from the bottom up, and then the density at each of those."""
    table = aligned_zeros(2 * (LAYERS + 1))
    edges, heights = table.reshape(2, -1)
    edge, height = _TAIL, math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges[0], heights[LAYERS] = area / height, 1.0
    for layer in range(1, LAYERS):
        edges[layer], heights[layer] = edge, height
        height = min(height + area / edge, 1.0)
        edge = math.sqrt(-2 * math.log(height))
    return table


TABLE = _table()


@inline
def propose(like: Lanes, words: Pointer, table: Pointer) -> tuple[Lanes, Lanes]:
    """A point of a layer, and whether it is under the layer above, and so under the curve."""
    outer, inner = pairs_at(like, table, words, _LAYER_BITS)
    x = (from_bits((load(like, words, 0) >> 12) | _TWO_BITS) - 3.0) * outer
    return x, absolute(x) < inner


@outline
def settle(word: Pointer, table: Pointer, spare: Pointer, lanes: int) -> float:
    """The normal that this word gives, with more words from a spare stream if need be."""
    while True:
        x, sure = propose(0.0, word, table)
        layer = np.int64(word[0] & _LAYER_BITS)
        while not sure:
            first, stream = draws.next_word(draws.open_stream(0.0, spare, 0, lanes))
            word[0], stream = draws.next_word(stream)
            draws.close_stream(stream, spare, 0, lanes)
            if layer > 0:
                low, high = table[LAYERS + 1 + layer], table[LAYERS + 2 + layer]
                sure = low + draws.uniform(first) * (high - low) < math.exp(-0.5 * x * x)
                break
            excess = -math.log(draws.uniform(first)) / _TAIL
            sure = excess * excess < -2 * math.log(draws.uniform(word[0]))
            x = math.copysign(_TAIL + excess, x)
        if sure:
            return x


@inline
def fill_normals(like: Lanes, out: Pointer, length: int, words: Pointer, table: Pointer) -> None:
    """`words` holds each lane's stream, and after those its spare one."""
    lanes, pack, raw = width(like), narrowed(like), as_words(out)
    for first in range(0, lanes, width(pack)):
        stream = draws.open_stream(pack, words, first, lanes)
        for at in range(first, length, lanes):
            word, stream = draws.next_word(stream)
            store(raw, at, word)
        draws.close_stream(stream, words, first, lanes)
    at, spares = 0, shifted(words, draws.STREAM_WORDS * lanes)
    while at < length:
        x, sure = propose(pack, shifted(raw, at), table)
        unsure = failing(sure)
        store(out, at, select(sure, x, load(pack, out, at)) if unsure else x)
        while unsure:
            place, unsure = at + lowest_bit(unsure), unsure & (unsure - 1)
            spare = shifted(spares, place & (lanes - 1))
            out[place] = settle(shifted(raw, place), table, spare, lanes)
        at += width(pack)
