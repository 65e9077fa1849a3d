"""Random draws in vector lanes: SFC64 words, and exact normal, Student and chi-square variates.

The generator is Chris Doty-Humphrey's SFC64, from his PractRand library. The variates follow:

- Box and Muller, "A Note on the Generation of Random Normal Deviates", doi:10.1214/aoms/1177706645.
- Bailey, "Polar Generation of Random Variates with the t-Distribution", doi:10.2307/2153537.
- Marsaglia and Tsang, "A Simple Method for Generating Gamma Variables", doi:10.1145/358407.358414.
"""

import math

import numpy as np

from .elementary import ONE_BITS, cos_sin, expm1, log
from .jit import inline, outline
from .simd import Lanes, Pointer, fma, from_bits, load, select, sqrt, store, to_bits

Stream = tuple[Lanes, Lanes, Lanes, Lanes]  # a generator's state, held in registers
STREAM_WORDS = 4
_MIXING_ROUNDS = 18  # what SFC64's author advises
_ONE = np.uint64(1)
_SIGN = np.uint64(2**63)
_SPARE_BITS = np.uint64(2**12 - 1)  # the part of a word that `uniform` leaves unread


@inline
def open_stream(like: Lanes, words: Pointer, at: int, stride: int) -> Stream:
    a, b = load(like, words, at), load(like, words, at + stride)
    return a, b, load(like, words, at + 2 * stride), load(like, words, at + 3 * stride)


@inline
def close_stream(stream: Stream, words: Pointer, at: int, stride: int) -> None:
    store(words, at, stream[0])
    store(words, at + stride, stream[1])
    store(words, at + 2 * stride, stream[2])
    store(words, at + 3 * stride, stream[3])


@inline
def next_word(stream: Stream) -> tuple[Lanes, Stream]:
    """One step of SFC64: the word, and the stream after it."""
    a, b, c, counter = stream
    word = a + b + counter
    return word, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + word, counter + _ONE)


@inline
def mixed(stream: Stream) -> Stream:
    """The stream after enough steps to hide any pattern in the words that seeded it."""
    for _ in range(_MIXING_ROUNDS):
        stream = next_word(stream)[1]
    return stream


@inline
def _one_to_two(word: Lanes) -> Lanes:
    return from_bits((word >> 12) | ONE_BITS)


@inline
def uniform(word: Lanes) -> Lanes:
    """The midpoint of one of 2⁵² equal cells of (0, 1)."""
    return _one_to_two(word) - (1 - 2.0**-53)


@inline
def squared_radius(word: Lanes) -> Lanes:
    """The squared length of a pair of standard normals."""
    return -2.0 * log(uniform(word))


@inline
def on_circle(squared: Lanes, word: Lanes) -> tuple[Lanes, Lanes]:
    """A uniform point on a circle: an angle within a quadrant, which two more bits choose."""
    cosine, sine = cos_sin(_one_to_two(word) - 1.5)
    radius = from_bits(to_bits(sqrt(squared)) ^ (word << 63))
    swap = from_bits(((word << 62) & _SIGN) | ONE_BITS) < 0.0
    return radius * select(swap, sine, cosine), radius * select(swap, cosine, sine)


@inline
def normal_pair(first: Lanes, second: Lanes) -> tuple[Lanes, Lanes]:
    """Box and Muller's method."""
    return on_circle(squared_radius(first), second)


@inline
def unit_noise(first: Lanes, second: Lanes, dof: float) -> Lanes:
    """Noise of variance 1: normal if dof is 0, else Student's t by Bailey's polar method."""
    squared = squared_radius(first)
    if dof > 0:
        squared = (dof - 2) * expm1(squared / dof)
    return on_circle(squared, second)[0]


@inline
def chi_square_constants(dof: float) -> tuple[float, float]:
    """Marsaglia and Tsang's d and c, for dof ≥ 2."""
    shape = dof / 2 - 1 / 3
    return shape, 1 / math.sqrt(9 * shape)


@inline
def propose_chi_square(normal: Lanes, word: Lanes, shape: float, scale: float) -> Lanes:
    """Marsaglia and Tsang's proposal, and whether the word's spare bits suffice to accept it.

    With t = scale·normal it is rejected with probability 1 − exp(3·shape·R), where R is the
    remainder of ln(1 + t) after three terms. That is at most ¾·shape·t⁴ / min(1, 1 + t).
    """
    t = scale * normal
    base, square = 1.0 + t, t * t
    leading = from_bits(((word & _SPARE_BITS) << 40) | ONE_BITS) - 1.0
    sure = 0.75 * shape * square * square < leading * select(t < 0.0, base, 1.0)
    return 2 * shape * base * base * base, sure


@outline
def settle_chi_square(
    normal: float, word: np.uint64, shape: float, scale: float, spare: Pointer, stride: int
) -> float:
    """Finish the accept/reject test, and retry as needed, with words from a spare stream."""
    stream = open_stream(0.0, spare, 0, stride)
    while True:
        proposal, _ = propose_chi_square(normal, word, shape, scale)
        rest, stream = next_word(stream)
        chance = (float(word & _SPARE_BITS) + uniform(rest)) / 2**12
        t = scale * normal
        if t > -1:
            remainder = math.log1p(t) - t * fma(t, fma(t, 1 / 3, -0.5), 1.0)
            if math.log1p(-chance) < 3 * shape * remainder:
                close_stream(stream, spare, 0, stride)
                return proposal
        word, stream = next_word(stream)
        second, stream = next_word(stream)
        normal = normal_pair(word, second)[0]
