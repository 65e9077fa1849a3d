"""The loop over steps, and the tracker's part in it."""

import math

from ..._compile.jit import Kernel, outline
from ..._compile.records import record_at
from ..._compile.simd import every, load, shifted
from ..._spec.arrays import Integers
from ..compiled import StepSizes, fill_step_sizes
from ..tracker import (
    LARGEST,
    LIVE,
    Tracker,
    arrive,
    needs_looks,
    next_level,
    next_look,
    next_record,
    oriented,
)
from .dense import dense_step
from .measuring import measure, watch_headline
from .reduced import reduced_step
from .vectors import copy_words
from .workspace import SIZES_AT_ONCE, Workspace, kinds, routine

Schedules = tuple[StepSizes, StepSizes, StepSizes]  # of the weights, the readout and the bias
_workspace_at = record_at(Workspace)


@routine
def run_until(work: Workspace, pause: int, watching: bool) -> None:
    """Take steps up to `pause`, or until a replica diverges or passes its entry in `levels`."""
    like, work.clock.pause = kinds(work)[0], pause
    while work.clock.step < pause:
        if work.axes.held:  # only short vectors have that record filled
            reduced_step(work)
        else:
            dense_step(work)
        work.clock.step += 1
        if not every(load(like, work.neurons.size, 0) < LARGEST):
            break
        if watching:
            watch_headline(like, work)
            headline = load(like, work.row.values, 0)
            reached = oriented(headline, work.clock.direction, work.clock.kept_bits)
            if not every(reached < load(like, work.clock.levels, 0)):
                work.clock.beyond = True
                break
        if work.clock.pausing[0]:
            break
    if work.clock.ahead:  # the next sample was drawn too soon
        copy_words(work, work.streams.saved, work.streams.words)
        work.clock.ahead = False


@outline
def _note(work: Workspace, tracker: Tracker, group: Integers, whole: bool) -> bool:
    """Tell the tracker where the replicas are. Return whether all go on."""
    measure(work, whole)
    going = True
    for lane in range(len(group)):
        replica = group[lane]
        for column in range(tracker.current.shape[1]):
            tracker.current[replica, column] = work.row.values[column * work.clock.lanes + lane]
        if not work.neurons.size[lane] < LARGEST:
            tracker.current[replica, 0] = math.nan
        arrive(tracker, replica, work.clock.step)
        going &= tracker.status[replica] == LIVE
    return going


@Kernel
def advance(
    packed: int, tracker: Tracker, schedules: Schedules, group: Integers, stop: int
) -> None:
    """Take replicas from one step to `stop`, or until one ends. A stop of 0 notes the start."""
    work, block = _workspace_at(packed), -1
    work.clock.step = tracker.steps_done[group[0]]
    work.clock.direction, work.clock.kept_bits = tracker.direction, tracker.kept_bits
    if stop == 0:
        _note(work, tracker, group, stop == 0)
    while work.clock.step < stop:
        record = due = next_record(tracker, work.clock.step)
        look = next_look(tracker, work.clock.step)
        watching, work.clock.beyond = False, False
        for lane in range(work.clock.lanes):
            replica = group[min(lane, len(group) - 1)]
            level = next_level(tracker, replica)
            if needs_looks(tracker, replica):
                due = min(due, look)
            work.clock.levels[lane], watching = level, watching | (level < math.inf)
        # Passing the tracker to a helper costs as much as a step, so this inner loop never does.
        eventful = False
        while not eventful:
            if block != work.clock.step & -SIZES_AT_ONCE:
                block = work.clock.step & -SIZES_AT_ONCE
                for which in range(3):
                    sizes = shifted(work.rule.sizes, which * SIZES_AT_ONCE)
                    if which == 0 or work.rule.trains_readout | work.rule.trains_bias:
                        fill_step_sizes(schedules[which], block, SIZES_AT_ONCE, sizes)
            run_until(work, min(min(due, stop), block + SIZES_AT_ONCE), watching)
            if work.clock.pausing[0]:
                stop = work.clock.step
            eventful = work.clock.beyond > 0 or work.clock.step == min(due, stop)
            for lane in range(len(group)):
                eventful |= not work.neurons.size[lane] < LARGEST
        whole = work.clock.step == record or (work.clock.beyond > 0 and tracker.stop)
        whole |= work.clock.step == look and tracker.whole_looks
        if not _note(work, tracker, group, whole):
            return
