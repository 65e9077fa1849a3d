"""Draw a block of samples for the reduced chain.

A sample takes a fixed number of words from its replica's stream, and the rare retries take theirs
from its spare stream, sample by sample. So where blocks begin and end cannot change a path.
"""

import math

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
    shifted,
    store,
    wide,
    width,
)
from .workspace import (
    A1,
    A2,
    CHI,
    LABEL,
    LANES,
    ROW,
    SPARE_STREAM,
    STREAM,
    WORDS,
    G,
    Neuron,
    spiked,
)

# A sample's words: four normals, for the rows from A1 to CHI; the chi-square's test; the noise.
_TEST, _NOISE, _ALL = 4, 5, 7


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


@outline
def _settle_sample(law: Neuron, here: Pointer, spare: Pointer) -> None:
    """Draw one sample by itself, with as many more words as it needs."""
    words, dof = shifted(as_words(here), WORDS), law.d - 3
    for row in range(0, _TEST * ROW, ROW):
        here[A1 + row] = ziggurat.settle(
            shifted(words, row), address(law.normal_table), spare, LANES
        )
    here[A1], here[A2] = spiked(here[A1], here[A2], law.stretch, law.eta1, law.eta2)
    if dof < 2:
        here[CHI] *= dof * here[CHI]
        return
    shape, scale = draws.chi_square_constants(dof)
    value, sure = draws.propose_chi_square(here[CHI], words[_TEST * ROW], shape, scale)
    if not sure:
        value = draws.settle_chi_square(here[CHI], words[_TEST * ROW], shape, scale, spare, LANES)
    here[CHI] = value


@outline
def fill_samples(law: Neuron, memory: Pointer, lanes: int, count: int) -> None:
    """Turn words into samples. This is elementwise, so it is wide even for one replica."""
    like, table, words = wide(0.0), address(law.normal_table), shifted(as_words(memory), WORDS)
    shape, scale = draws.chi_square_constants(law.d - 3) if law.d >= 5 else (math.nan, math.nan)
    for at in range(0, count, WIDTH):
        z1, sure1 = ziggurat.propose(like, shifted(words, at), table)
        z2, sure2 = ziggurat.propose(like, shifted(words, ROW + at), table)
        a1, a2 = spiked(z1, z2, law.stretch, law.eta1, law.eta2)
        store(memory, A1 + at, a1)
        store(memory, A2 + at, a2)
        g, sure3 = ziggurat.propose(like, shifted(words, 2 * ROW + at), table)
        store(memory, G + at, g)
        normal, sure4 = ziggurat.propose(like, shifted(words, 3 * ROW + at), table)
        test = load(like, words, _TEST * ROW + at)
        chi_square, sure5 = draws.propose_chi_square(normal, test, shape, scale)
        store(memory, CHI + at, chi_square)
        unsure = failing(sure1 & sure2 & sure3 & sure4 & sure5)
        while unsure:
            one, unsure = at + lowest_bit(unsure), unsure & (unsure - 1)
            if one < count:
                spare = shifted(as_words(memory), SPARE_STREAM + one % lanes)
                _settle_sample(law, shifted(memory, one), spare)

    inputs, labels, unused = shifted(memory, A1), shifted(memory, LABEL), shifted(memory, WORDS)
    evaluate(law.teacher.address, inputs, labels, unused, count, address(law.teacher.parameters), 0)
    if law.noise > 0:
        for at in range(0, count, WIDTH):
            first, second = (
                load(like, words, _NOISE * ROW + at),
                load(like, words, (_NOISE + 1) * ROW + at),
            )
            noise = draws.unit_noise(first, second, law.noise_dof)
            store(labels, at, fma(law.noise, noise, load(like, labels, at)))
