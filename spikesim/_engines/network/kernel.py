"""The loop over steps, and the tracker's part in it."""

import math
from typing import Any

from ..._compile.jit import Kernel, outline
from ..._compile.simd import at, every, load, shifted
from ..._spec.arrays import Integers
from ..compiled import StepSizes, fill_step_sizes
from ..tracker import LARGEST, LIVE, Tracker, arrive, count_up_to, next_level, oriented
from .records import headline, measure
from .routines import Space, kinds, routine
from .vectors import copy_words
from .workspace import SIZES_AT_ONCE

Schedules = tuple[StepSizes, StepSizes, StepSizes]  # of the weights, the readout and the bias


@routine
def take_step(space: Space) -> None:
    """Each engine has its own. It leaves the parameters' sum of squares in `size`."""


@routine
def run_until(space: Space, pause: int, watching: bool) -> None:
    """Take steps until that one, or until a replica diverges or is beyond its entry in `levels`."""
    like, space.pause = kinds(space)[0], pause
    while space.step < pause:
        take_step(space)
        space.step += 1
        if not every(load(like, at(space.size), 0) < LARGEST):
            break
        if watching:
            headline(space)
            reached = oriented(load(like, at(space.row), 0), space.direction, space.kept_bits)
            if not every(reached < load(like, at(space.levels), 0)):
                space.beyond = 1
                break
    if space.ahead:  # the next sample was drawn too soon
        copy_words(space, space.saved_words, space.words)
        space.ahead = 0


@outline
def _note(space: Space, tracker: Tracker, group: Integers, whole: bool) -> bool:
    """Tell the tracker where the replicas are. Return whether all go on."""
    measure(space, whole)
    going = True
    for lane in range(len(group)):
        replica = group[lane]
        for column in range(tracker.current.shape[1]):
            tracker.current[replica, column] = at(space.row)[column * space.lanes + lane]
        if not at(space.size)[lane] < LARGEST:
            tracker.current[replica, 0] = math.nan
        arrive(tracker, replica, space.step)
        going &= tracker.status[replica] == LIVE
    return going


@Kernel
def advance(
    spaces: Any, tracker: Tracker, schedules: Schedules, group: Integers, stop: int
) -> None:
    """Take replicas from one step to `stop`, or until one ends. A stop of 0 notes the start."""
    space, block = spaces[0], -1
    space.step = tracker.steps_done[group[0]]
    space.direction, space.kept_bits = tracker.direction, tracker.kept_bits
    if stop == 0:
        _note(space, tracker, group, stop == 0)
    while space.step < stop:
        if block != space.step & -SIZES_AT_ONCE:
            block = space.step & -SIZES_AT_ONCE
            for which in range(3):
                sizes = shifted(at(space.sizes), which * SIZES_AT_ONCE)
                if which == 0 or space.trains_readout | space.trains_bias:
                    fill_step_sizes(schedules[which], block, SIZES_AT_ONCE, sizes)
        watching, space.beyond = False, 0
        for lane in range(space.lanes):
            level = next_level(tracker, group[min(lane, len(group) - 1)])
            at(space.levels)[lane], watching = level, watching | (level < math.inf)
        record = tracker.record_steps[count_up_to(tracker.record_steps, space.step)]
        run_until(space, min(min(record, stop), block + SIZES_AT_ONCE), watching)
        eventful = space.beyond > 0 or space.step == min(record, stop)
        for lane in range(len(group)):
            eventful |= not at(space.size)[lane] < LARGEST
        whole = space.step == record or (space.beyond > 0 and tracker.stop)
        if eventful and not _note(space, tracker, group, whole):
            return
