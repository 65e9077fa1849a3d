"""From a seed to each replica's own random streams.

Philox seeds them: Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3",
doi:10.1145/2063384.2063405.
"""

import enum

import numpy as np

from .._spec.arrays import Words


class Purpose(enum.IntEnum):
    START = 0
    TRAINING = 1
    SOURCE_TASK = 2
    PROBE = 3


def replica_words(entropy: list[int], purpose: Purpose, replicas: range, count: int) -> Words:
    """`count` random words for each replica. Philox can jump, so no replica depends on another."""
    key = np.random.SeedSequence(entropy[0], spawn_key=(purpose, *entropy[1:]))
    blocks = -(-count // 4)
    source = np.random.Philox(key=key.generate_state(2, np.uint64), counter=replicas.start * blocks)
    return source.random_raw((len(replicas), 4 * blocks))[:, :count].copy()


def new_generator() -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(0))


def restore(rng: np.random.Generator, words: Words) -> np.random.Generator:
    """Put an SFC64 generator in a state: four words to begin, or the six that `capture` gave."""
    has_half, half = words[4:].tolist() or (0, 0)
    state = {"state": {"state": words[:4]}, "has_uint32": has_half, "uinteger": half}
    rng.bit_generator.state = {"bit_generator": "SFC64", **state}
    return rng


def capture(rng: np.random.Generator) -> Words:
    state = rng.bit_generator.state
    words = [*state["state"]["state"].tolist(), state["has_uint32"], state["uinteger"]]
    return np.array(words, np.uint64)
