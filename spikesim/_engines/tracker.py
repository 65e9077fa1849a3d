"""Where every replica stands: its records, its first passages, and whether it has ended."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._compile.jit import Kernel, inline, outline
from .._compile.simd import Lanes, from_bits, to_bits
from .._spec.arrays import Integers, Reals

LIVE, STOPPED, DIVERGED = 0, 1, 2
# Beyond this sum of squares a replica has diverged: a move of length 1 is then lost in rounding.
LARGEST = 1e32


class Tracker(NamedTuple):
    """The first axis of the arrays from `records` on is the replica. Rows follow the `Layout`."""

    levels: Reals  # of the headline, ascending, on the scale of `oriented`
    direction: float  # −1 to watch for falls
    kept_bits: np.uint64  # all but the sign bit, to watch the absolute value
    stop: bool
    hold: int
    record_steps: Integers
    records: Reals  # (replica, record, column): the columns that are kept
    recent: Reals  # the other columns, of the latest few records in turn
    current: Reals  # (replica, column)
    steps_done: Integers
    status: NDArray[np.int8]
    passage: Integers  # (replica, level): the step, or −1
    streak: Integers  # (replica, level, 2): the first and last step of the latest stay beyond it


@inline
def count_up_to(ascending: Integers, bound: int) -> int:
    """How many entries are at most `bound`. (np.searchsorted takes seconds to compile.)"""
    low, high = 0, len(ascending)
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] <= bound:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def oriented(value: Lanes, direction: float, kept_bits: np.uint64) -> Lanes:
    """The headline, turned so that every kind of passage is a rise to a level."""
    return from_bits(to_bits(value) & kept_bits) * direction


@inline
def next_level(tracker: Tracker, replica: int) -> float:
    for level in range(len(tracker.levels)):
        if tracker.passage[replica, level] < 0:
            return tracker.levels[level]
    return math.inf


@outline
def arrive(tracker: Tracker, replica: int, step: int) -> None:
    """Note that a replica's `current` row is that of this step. A NaN headline is divergence.

    Kernels call this at least at records, and whenever the headline is beyond `next_level`.
    """
    tracker.steps_done[replica] = step
    current, kept, columns = tracker.current, tracker.records.shape[2], tracker.current.shape[1]
    if math.isnan(current[replica, 0]):
        tracker.status[replica] = DIVERGED
        for column in range(columns):
            current[replica, column] = math.nan
        return
    reached = oriented(current[replica, 0], tracker.direction, tracker.kept_bits)
    for level in range(len(tracker.levels)):
        if tracker.passage[replica, level] < 0 and reached >= tracker.levels[level]:
            first = step
            if tracker.hold:
                if tracker.streak[replica, level, 1] >= step - 1:
                    first = tracker.streak[replica, level, 0]
                tracker.streak[replica, level, 0], tracker.streak[replica, level, 1] = first, step
            if step - first >= tracker.hold:
                tracker.passage[replica, level] = first
    if tracker.stop and next_level(tracker, replica) == math.inf:
        tracker.status[replica] = STOPPED
    record = count_up_to(tracker.record_steps, step) - 1
    if tracker.record_steps[record] == step:
        for column in range(kept):
            tracker.records[replica, record, column] = current[replica, column]
        slot = record % tracker.recent.shape[1]
        for column in range(kept, columns):
            tracker.recent[replica, slot, column - kept] = current[replica, column]


@Kernel
def note_arrival(tracker: Tracker, replica: int, step: int) -> None:
    """`arrive`, for Python to call."""
    arrive(tracker, replica, step)
