"""Where every replica stands: its records, its passages, and whether it has ended."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._compile.jit import Kernel, inline, outline
from .._compile.simd import Lanes, from_bits, to_bits
from .._spec.arrays import Integers, Reals
from .._spec.looks import LOOKS_IN_A_WORD

LIVE, STOPPED, DIVERGED, CONVERGED = 0, 1, 2, 3
# Beyond this sum of squares a replica has diverged: a move of length 1 is then lost in rounding.
LARGEST = 1e32
_SHORTEST_STAY = 100  # steps beyond the level that can stop a replica. Fewer are often luck


class Tracker(NamedTuple):
    """The first axis of the arrays from `records` on is the replica. Rows follow the `Layout`.

    A *goal* is one level or, if the watched variable has directions, one level of one direction.
    A *look* is a step at which it is noted whether a replica is beyond each goal. A *stay* is an
    unbroken stretch beyond one. The *headline* is the first column of a row.
    """

    levels: Reals  # ascending, on the scale of `oriented`
    direction: float  # −1 to watch for falls
    kept_bits: np.uint64  # all but the sign bit, to watch the absolute value
    stop: bool
    hold: int
    whole_looks: bool  # a look needs the costly columns too, such as the loss on a set
    record_steps: Integers
    look_steps: Integers  # the last is never reached, so there is always a next one
    records: Reals  # (replica, record, column): the columns that are kept
    recent: Reals  # the other columns, of the latest few records in turn
    looked: Reals  # whole rows of the latest few looks in turn, if Python is to watch them
    current: Reals  # (replica, column)
    steps_done: Integers
    status: NDArray[np.int8]
    passage: Integers  # (replica, goal): the step, or −1
    streak: Integers  # (replica, goal, 2): where its latest stay began, and when it was last seen
    swing: Reals  # (replica, goal, 2): the highest value of that stay, and its largest fall
    beyond: Integers  # (replica, goal, word): the looks at which it was beyond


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
    """The watched value, turned so that every kind of passage is a rise to a level."""
    return from_bits(to_bits(value) & kept_bits) * direction


@inline
def next_level(tracker: Tracker, replica: int) -> float:
    for level in range(len(tracker.levels)):
        if tracker.passage[replica, level] < 0:
            return tracker.levels[level]
    return math.inf


@inline
def needs_looks(tracker: Tracker, replica: int) -> bool:
    """A headline is watched at every step, so until its first passage a look would find nothing."""
    return tracker.looked.shape[1] > 0 or tracker.passage[replica, 0] >= 0


@inline
def next_record(tracker: Tracker, step: int) -> int:
    return tracker.record_steps[count_up_to(tracker.record_steps, step)]


@inline
def next_look(tracker: Tracker, step: int) -> int:
    return tracker.look_steps[count_up_to(tracker.look_steps, step)]


@inline
def _stay_began(tracker: Tracker, replica: int, goal: int, step: int, tick: int) -> int:
    """Add this step to the present stay, or begin one. Ticks count the times it is watched."""
    if tracker.streak[replica, goal, 1] < tick - 1:
        tracker.streak[replica, goal, 0] = step
    tracker.streak[replica, goal, 1] = tick
    return tracker.streak[replica, goal, 0]


@inline
def _has_settled(
    tracker: Tracker, replica: int, goal: int, step: int, look: int, lead: float
) -> bool:
    """Add this look to the stay of a replica that is `lead` beyond the level. Is it there for good?

    The stay must cover the later half of the steps so far, and not begin at step 0. The lead
    must be twice its largest fall, or a replica that hovers near the level would be stopped on a
    lucky stretch.
    """
    began, swing = _stay_began(tracker, replica, goal, step, look), tracker.swing
    if began == step:
        swing[replica, goal, 0], swing[replica, goal, 1] = lead, 0.0
    swing[replica, goal, 0] = max(swing[replica, goal, 0], lead)
    swing[replica, goal, 1] = max(swing[replica, goal, 1], swing[replica, goal, 0] - lead)
    is_long = began > 0 and step - began >= max(began, _SHORTEST_STAY)
    return is_long and lead >= 2 * swing[replica, goal, 1]


@outline
def _watch(tracker: Tracker, replica: int, step: int, values: Reals) -> None:
    """Note the passages and the looks of the watched `values`, and stop a replica that is done."""
    look = count_up_to(tracker.look_steps, step) - 1
    tick = look if tracker.looked.shape[1] else step
    count, is_done = len(tracker.levels), tracker.stop
    for goal in range(len(values) * count):
        value = oriented(values[goal // count], tracker.direction, tracker.kept_bits)
        lead = value - tracker.levels[goal % count]
        if lead >= 0 and tracker.passage[replica, goal] < 0:
            began = _stay_began(tracker, replica, goal, step, tick) if tracker.hold else step
            if step - began >= tracker.hold:
                tracker.passage[replica, goal] = began
        if tracker.hold:
            is_done &= tracker.passage[replica, goal] >= 0
        elif lead >= 0 and tracker.look_steps[look] == step:
            tracker.beyond[replica, goal, look // LOOKS_IN_A_WORD] |= 1 << look % LOOKS_IN_A_WORD
            if tracker.stop and goal % count == count - 1:  # the other levels lie behind this one
                is_done &= _has_settled(tracker, replica, goal, step, look, lead)
        else:
            is_done = False
    if is_done:
        tracker.status[replica] = STOPPED


@outline
def arrive(tracker: Tracker, replica: int, step: int) -> None:
    """Note that a replica's `current` row is that of this step. A NaN headline is divergence.

    Kernels call this at records, at the looks that a replica needs, and whenever the headline is
    beyond `next_level`.
    """
    tracker.steps_done[replica] = step
    current, kept, columns = tracker.current, tracker.records.shape[2], tracker.current.shape[1]
    if math.isnan(current[replica, 0]):
        tracker.status[replica] = DIVERGED
        for column in range(columns):
            current[replica, column] = math.nan
        return
    if len(tracker.levels):
        _watch(tracker, replica, step, current[replica, :1])
    if tracker.looked.shape[1]:
        look = count_up_to(tracker.look_steps, step) - 1
        slot = look % tracker.looked.shape[1]
        for column in range(columns if tracker.look_steps[look] == step else 0):
            tracker.looked[replica, slot, column] = current[replica, column]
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


@Kernel
def note_looks(tracker: Tracker, replicas: Integers, steps: Integers, values: Reals) -> None:
    """Of a variable that is known at the looks only. Each replica's are in the order of time."""
    for k in range(len(replicas)):
        _watch(tracker, replicas[k], steps[k], values[k])
