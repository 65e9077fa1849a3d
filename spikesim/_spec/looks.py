"""The steps at which `FirstPassage` looks at who is beyond the level, and how results keep that.

The grid is the same for every run, so no answer depends on `record` or on `steps`. Saved files
depend on it staying as it is.
"""

import numpy as np

from .arrays import Flags, Integers
from .limits import MAX_STEPS

NEVER = 2 * MAX_STEPS
LOOKS_IN_A_WORD = 50  # bits, few enough for a float64 to hold them exactly

_DECADE = np.round(10 ** (2 + np.arange(100) / 100)).astype(np.int64)  # 100, 102, 105, … 977
# Every step up to 43, and then 100 steps to a decade.
LOOK_STEPS: Integers = np.unique(
    [0, *_DECADE // 100, *_DECADE // 10, *np.outer(10 ** np.arange(16), _DECADE).flat, MAX_STEPS]
)


def last_look(steps: int) -> int:
    """The number of a run's last look. It is made at the run's last step, wherever that lies."""
    return int(np.searchsorted(LOOK_STEPS, steps))


def looks_until(steps: int) -> Integers:
    """The steps of a run's looks."""
    return np.minimum(LOOK_STEPS[: last_look(steps) + 1], steps)


def word_count(steps: int) -> int:
    return last_look(steps) // LOOKS_IN_A_WORD + 1


def packed(flags: Flags) -> Integers:
    """Flags over the looks, on the last axis, as words. Look k is bit k % 50 of word k // 50."""
    padding = [(0, 0)] * (flags.ndim - 1) + [(0, -flags.shape[-1] % LOOKS_IN_A_WORD)]
    bits = np.pad(flags, padding).reshape(*flags.shape[:-1], -1, LOOKS_IN_A_WORD)
    return bits @ (1 << np.arange(LOOKS_IN_A_WORD))


def from_look(first: Integers, words: int) -> Integers:
    """For each entry of `first`, words in which that look and all later ones are set."""
    skipped = np.clip(first[..., None] - LOOKS_IN_A_WORD * np.arange(words), 0, LOOKS_IN_A_WORD)
    return (1 << LOOKS_IN_A_WORD) - (1 << skipped)
