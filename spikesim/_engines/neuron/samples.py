"""Draw a block of samples for the reduced chain.

A sample takes a fixed number of words from its replica's stream. A normal that needs more takes
them from the spare stream, in the samples' order, and a chi-square from a stream that its own word
seeds. So where blocks begin and end cannot change a path.
"""

import numpy as np

from ..._compile import draws, ziggurat
from ..._compile.abi import evaluate
from ..._compile.jit import inline, outline
from ..._compile.simd import (
    WIDTH,
    Lanes,
    Pointer,
    address,
    as_words,
    failing,
    fma,
    load,
    lowest_bit,
    select,
    shifted,
    store,
    wide,
    width,
)
from .workspace import A1, A2, CHI, LABEL, LANES, ROW, SPARE_STREAM, STREAM, WORDS, Neuron, spiked

# A sample's words: four normals, for the rows from A1 to CHI; the chi-square's test; the noise.
_TEST, _NOISE, _ALL = 4, 5, 7
_EACH_ROW = sum(1 << which * WIDTH for which in range(_TEST))


@inline
def draw_words(like: Lanes, law: Neuron, memory: Pointer, lanes: int, rows: int) -> None:
    words = as_words(memory)
    for lane in range(0, lanes, width(like)):
        stream = draws.open_stream(like, words, STREAM + lane, LANES)
        for at in range(WORDS + lane, WORDS + rows * lanes, lanes):
            for which in range(_NOISE):
                word, stream = draws.next_word(stream)
                store(words, at + which * ROW, word)
            for which in range(_NOISE, _ALL if law.noise > 0 else 0):
                word, stream = draws.next_word(stream)
                store(words, at + which * ROW, word)
        draws.close_stream(stream, words, STREAM + lane, LANES)


@inline
def _fill_normals(memory: Pointer, table: Pointer, lanes: int, count: int) -> None:
    like, words = wide(0.0), shifted(as_words(memory), WORDS)
    for at in range(0, count, WIDTH):
        doubts = samples = 0  # a bit for each normal that needs more words, and for each sample
        for which in range(_TEST):
            normals, sure = ziggurat.propose(like, shifted(words, which * ROW + at), table)
            store(memory, A1 + which * ROW + at, normals)
            doubts, samples = doubts | failing(sure) << which * WIDTH, samples | failing(sure)
        while samples:
            sample, samples = lowest_bit(samples), samples & (samples - 1)
            unsettled = doubts >> sample & _EACH_ROW if at + sample < count else 0
            spare = shifted(as_words(memory), SPARE_STREAM + (at + sample) % lanes)
            while unsettled:
                place = lowest_bit(unsettled) // WIDTH * ROW + at + sample
                unsettled &= unsettled - 1
                memory[A1 + place] = ziggurat.settle(shifted(words, place), table, spare, LANES)


@inline
def _fill_chi_square(memory: Pointer, count: int, dof: float) -> None:
    """Turn the normals in CHI into chi-square variates."""
    like, words = wide(0.0), shifted(as_words(memory), WORDS)
    if dof < 2:
        for at in range(0, count, WIDTH):
            normals = load(like, memory, CHI + at)
            store(memory, CHI + at, dof * normals * normals)
        return
    shape, scale = draws.chi_square_constants(dof)
    for at in range(0, count, WIDTH):
        normals, tests = load(like, memory, CHI + at), load(like, words, _TEST * ROW + at)
        proposals, sure = draws.propose_chi_square(normals, tests, shape, scale)
        doubts = failing(sure)
        store(memory, CHI + at, select(sure, proposals, normals) if doubts else proposals)
        while doubts:
            sample, doubts = at + lowest_bit(doubts), doubts & (doubts - 1)
            word = words[_TEST * ROW + sample]
            draws.close_stream(draws.mixed((word, word, word, np.uint64(1))), words, 0, 1)
            normal = memory[CHI + sample]
            memory[CHI + sample] = draws.settle_chi_square(normal, word, shape, scale, words, 1)


@outline
def fill_samples(law: Neuron, memory: Pointer, lanes: int, count: int) -> None:
    """Turn words into samples. This is elementwise, so it is wide even for one replica."""
    like, words = wide(0.0), shifted(as_words(memory), WORDS)
    _fill_normals(memory, address(law.normal_table), lanes, count)
    _fill_chi_square(memory, count, law.d - 3)
    for at in range(0, count, WIDTH):
        z1, z2 = load(like, memory, A1 + at), load(like, memory, A2 + at)
        a1, a2 = spiked(z1, z2, law.stretch, law.eta1, law.eta2)
        store(memory, A1 + at, a1)
        store(memory, A2 + at, a2)

    inputs, labels, unused = shifted(memory, A1), shifted(memory, LABEL), shifted(memory, WORDS)
    evaluate(law.teacher.address, inputs, labels, unused, count, address(law.teacher.parameters), 0)
    if law.noise > 0:
        for at in range(0, count, WIDTH):
            first = load(like, words, _NOISE * ROW + at)
            second = load(like, words, (_NOISE + 1) * ROW + at)
            noise = draws.unit_noise(first, second, law.noise_dof)
            store(labels, at, fma(law.noise, noise, load(like, labels, at)))
