"""Draw a block of samples for the reduced chain.

A sample takes a fixed number of words from its replica's stream, so where blocks begin and end
cannot change a path. The rare chi-square retries draw on the replica's spare stream.
"""

from ..._compile import draws
from ..._compile.abi import evaluate
from ..._compile.jit import inline, outline
from ..._compile.simd import (
    WIDTH,
    Lanes,
    Pointer,
    address,
    as_words,
    every,
    fma,
    load,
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


@inline
def draw_words(like: Lanes, memory: Pointer, lanes: int, rows: int, per_sample: int) -> None:
    words = as_words(memory)
    for lane in range(0, lanes, width(like)):
        stream = draws.open_stream(like, words, STREAM + lane, LANES)
        for row in range(rows):
            for pair in range(0, per_sample, 2):
                at = WORDS + pair * ROW + row * lanes + lane
                word, stream = draws.next_word(stream)
                store(words, at, word)
                word, stream = draws.next_word(stream)
                store(words, at + ROW, word)
        draws.close_stream(stream, words, STREAM + lane, LANES)


@inline
def _words(memory: Pointer, which: int, at: int) -> Lanes:
    return load(wide(0.0), as_words(memory), WORDS + which * ROW + at)


@inline
def _fill_chi_square(memory: Pointer, lanes: int, count: int, dof: float) -> None:
    """Turn the normals in CHI into chi-square variates."""
    like = wide(0.0)
    if dof < 2:
        for at in range(0, count, WIDTH):
            normal = load(like, memory, CHI + at)
            store(memory, CHI + at, dof * normal * normal)
        return
    shape, scale = draws.chi_square_constants(dof)
    words = as_words(memory)
    for at in range(0, count, WIDTH):
        normals = load(like, memory, CHI + at)
        proposals, sure = draws.propose_chi_square(normals, _words(memory, 2, at), shape, scale)
        if every(sure):
            store(memory, CHI + at, proposals)
            continue
        for one in range(at, min(at + WIDTH, count)):
            single, word = memory[CHI + one], words[WORDS + 2 * ROW + one]
            value, accepted = draws.propose_chi_square(single, word, shape, scale)
            if not accepted:
                spare = shifted(words, SPARE_STREAM + one % lanes)
                value = draws.settle_chi_square(single, word, shape, scale, spare, LANES)
            memory[CHI + one] = value


@outline
def fill_samples(law: Neuron, memory: Pointer, lanes: int, count: int) -> None:
    """Turn words into samples. This is elementwise, so it is wide even for one replica."""
    like = wide(0.0)
    # Short loops, because the processor can overlap their iterations.
    for at in range(0, count, WIDTH):
        store(memory, A1 + at, draws.squared_radius(_words(memory, 0, at)))
    for at in range(0, count, WIDTH):
        store(memory, G + at, draws.squared_radius(_words(memory, 2, at)))
    for at in range(0, count, WIDTH):
        z1, z2 = draws.on_circle(load(like, memory, A1 + at), _words(memory, 1, at))
        a1, a2 = spiked(z1, z2, law.stretch, law.eta1, law.eta2)
        store(memory, A1 + at, a1)
        store(memory, A2 + at, a2)
    for at in range(0, count, WIDTH):
        g, normal = draws.on_circle(load(like, memory, G + at), _words(memory, 3, at))
        store(memory, G + at, g)
        store(memory, CHI + at, normal)
    _fill_chi_square(memory, lanes, count, law.d - 3)

    inputs, labels, unused = shifted(memory, A1), shifted(memory, LABEL), shifted(memory, WORDS)
    evaluate(law.teacher.address, inputs, labels, unused, count, address(law.teacher.parameters), 0)
    if law.noise > 0:
        for at in range(0, count, WIDTH):
            noise = draws.unit_noise(_words(memory, 4, at), _words(memory, 5, at), law.noise_dof)
            store(labels, at, fma(law.noise, noise, load(like, labels, at)))
