"""The exact Markov chain of (m₁, m₂, q), one replica to a lane. docs/engines.md derives it."""

import math

from ..._compile.abi import evaluate
from ..._compile.draws import STREAM_WORDS
from ..._compile.elementary import inverse_root
from ..._compile.jit import Kernel, inline, outline
from ..._compile.simd import (
    Lanes,
    Pointer,
    address,
    as_words,
    every,
    fma,
    load,
    shifted,
    sqrt,
    store,
    wide,
    width,
)
from ..._spec.arrays import Integers, Reals, Words
from ..compiled import StepSizes, fill_step_sizes
from ..tracker import LIVE, Tracker, count_up_to, needs_looks, next_level, next_look, oriented
from . import workspace as at
from .samples import draw_words, fill_samples
from .workspace import BLOCK, LANES, Neuron, arrive_at, loss_slope, put

_Triple = tuple[Lanes, Lanes, Lanes]  # coordinates on the axes of m₁, m₂ and q
_VACANT = -1


@inline
def _position(like: Lanes, memory: Pointer, lane: int) -> _Triple:
    here = shifted(memory, lane)
    return load(like, here, at.M1), load(like, here, at.M2), load(like, here, at.Q)


@inline
def _features(like: Lanes, memory: Pointer, sample: int) -> _Triple:
    here = shifted(memory, sample)
    return load(like, here, at.A1), load(like, here, at.A2), load(like, here, at.G)


@inline
def _dot(x: _Triple, a: _Triple) -> Lanes:
    return fma(x[2], a[2], fma(x[1], a[1], x[0] * a[0]))


@inline
def _project(like: Lanes, memory: Pointer, lanes: int, sample: int) -> None:
    for lane in range(0, lanes, width(like)):
        u = _dot(_position(like, memory, lane), _features(like, memory, sample + lane))
        store(memory, at.U + lane, u)


@inline
def _weight(like: Lanes, here: Pointer, sample: int, square_loss: bool, size: float) -> Lanes:
    value, slope = load(like, here, at.F), load(like, here, at.DF)
    return loss_slope(square_loss, value, slope, load(like, here, at.LABEL + sample), size)


@inline
def _tangent(like: Lanes, memory: Pointer, lane: int, sample: int) -> _Triple:
    """u·X − a: the direction in which a sample moves X, within the three known coordinates."""
    m1, m2, q = _position(like, memory, lane)
    a1, a2, g = _features(like, memory, sample + lane)
    u = load(like, memory, at.U + lane)
    return u * m1 - a1, u * m2 - a2, u * q - g


@inline
def _land(memory: Pointer, lane: int, following: int, moved: _Triple, sideways: Lanes) -> Lanes:
    """Merge the squared move out of the three coordinates into q, normalise, and return m₁."""
    m1, m2, q = moved
    q_squared = fma(q, q, sideways)
    squared = fma(m1, m1, m2 * m2) + q_squared
    shrink = inverse_root(squared)
    m1, m2, q = m1 * shrink, m2 * shrink, sqrt(q_squared) * shrink
    store(memory, at.M1 + lane, m1)
    store(memory, at.M2 + lane, m2)
    store(memory, at.Q + lane, q)
    store(memory, at.U + lane, _dot((m1, m2, q), _features(m1, memory, following + lane)))
    return m1


@inline
def _single_step(
    like: Lanes, memory: Pointer, lane: int, lanes: int, sample: int, square: bool, size: float
) -> Lanes:
    m1, m2, q = _position(like, memory, lane)
    t1, t2, t3 = _tangent(like, memory, lane, sample)
    h = _weight(like, shifted(memory, lane), sample, square, size)
    sideways = h * h * load(like, memory, at.CHI + sample + lane)
    moved = fma(h, t1, m1), fma(h, t2, m2), fma(h, t3, q)
    return _land(memory, lane, sample + lanes, moved, sideways)


@inline
def _accumulate(
    like: Lanes, memory: Pointer, lane: int, sample: int, square: bool, size: float
) -> None:
    here = shifted(memory, lane)
    t1, t2, t3 = _tangent(like, memory, lane, sample)
    h = _weight(like, here, sample, square, size)
    store(here, at.MOVE1, fma(h, t1, load(like, here, at.MOVE1)))
    store(here, at.MOVE2, fma(h, t2, load(like, here, at.MOVE2)))
    store(here, at.MOVE3, fma(h, t3, load(like, here, at.MOVE3)))
    store(here, at.WEIGHTS, fma(h, h, load(like, here, at.WEIGHTS)))


@inline
def _take(like: Lanes, here: Pointer, row: int) -> Lanes:
    total = load(like, here, row)
    store(here, row, like)
    return total


@inline
def _batch_step(like: Lanes, memory: Pointer, lane: int, lanes: int, sample: int) -> Lanes:
    here = shifted(memory, lane)
    m1, m2, q = _position(like, memory, lane)
    m1, m2 = m1 + _take(like, here, at.MOVE1), m2 + _take(like, here, at.MOVE2)
    moved = m1, m2, q + _take(like, here, at.MOVE3)
    sideways = _take(like, here, at.WEIGHTS) * load(like, here, at.CHI + sample)
    return _land(memory, lane, sample + lanes, moved, sideways)


@outline
def _load_lane(tracker: Tracker, streams: Words, memory: Pointer, lane: int, replica: int) -> None:
    memory[at.M1 + lane] = tracker.current[replica, 0]
    memory[at.M2 + lane] = tracker.current[replica, 1]
    memory[at.Q + lane] = tracker.current[replica, 2]
    memory[at.LEVEL + lane] = next_level(tracker, replica)
    for word in range(2 * STREAM_WORDS):
        as_words(memory)[at.STREAM + word * LANES + lane] = streams[replica, word]


@outline
def _store_lane(
    tracker: Tracker, streams: Words, memory: Pointer, lane: int, replica: int, step: int
) -> None:
    m1, m2, q = _position(0.0, memory, lane)
    put(tracker.current[replica], m1, m2, q)
    tracker.steps_done[replica] = step
    for word in range(2 * STREAM_WORDS):
        streams[replica, word] = as_words(memory)[at.STREAM + word * LANES + lane]


@outline
def _note_passages(
    tracker: Tracker, memory: Pointer, owners: Pointer, lanes: int, step: int
) -> bool:
    """Handle the lanes that passed a level or diverged. Return whether a replica has ended."""
    ended = False
    for lane in range(lanes):
        m1, m2, q = _position(0.0, memory, lane)
        replica = owners[lane]
        if oriented(m1, tracker.direction, tracker.kept_bits) < memory[at.LEVEL + lane]:
            continue
        memory[at.LEVEL + lane] = math.inf
        if replica != _VACANT:
            arrive_at(tracker, replica, step, m1, m2, q)
            memory[at.LEVEL + lane] = next_level(tracker, replica)
            if tracker.status[replica] != LIVE:
                owners[lane], ended = _VACANT, True
    return ended


@outline
def _note_look(tracker: Tracker, memory: Pointer, owners: Pointer, lanes: int, step: int) -> bool:
    """Show the tracker the lanes that need this look. Return whether a replica has ended."""
    ended = False
    for lane in range(lanes):
        replica = owners[lane]
        if replica != _VACANT and needs_looks(tracker, replica):
            m1, m2, q = _position(0.0, memory, lane)
            arrive_at(tracker, replica, step, m1, m2, q)
            if tracker.status[replica] != LIVE:
                owners[lane], ended = _VACANT, True
    return ended


@inline
def _run_lanes(
    like: Lanes,
    law: Neuron,
    rates: StepSizes,
    tracker: Tracker,
    memory: Pointer,
    owners: Pointer,
    lanes: int,
    step: int,
    stop: int,
) -> int:
    """Advance to `stop`, or until soon after a replica ends. Return the step reached."""
    record_steps, records = address(tracker.record_steps), address(tracker.records)
    record_count = len(tracker.record_steps)
    record = count_up_to(tracker.record_steps, step)
    look = next_look(tracker, step)
    due = min(record_steps[record], look)
    student, parameters = law.student.address, address(law.student.parameters)
    u, f, df = shifted(memory, at.U), shifted(memory, at.F), shifted(memory, at.DF)
    batch, square = law.batch, law.square_loss
    direction, kept_bits = tracker.direction, tracker.kept_bits
    gathered, ended = 0, False
    while step < stop and not law.abandoned[0]:
        rows = min(BLOCK // lanes, min(stop - step, BLOCK) * batch - gathered)
        draw_words(like, law, memory, lanes, rows)
        fill_samples(law, memory, lanes, rows * lanes)
        fill_step_sizes(rates, step, rows, shifted(memory, at.STEP_SIZE))
        sizes = shifted(memory, at.STEP_SIZE - step)
        _project(like, memory, lanes, 0)
        for sample in range(0, rows * lanes, lanes):
            evaluate(student, u, f, df, lanes, parameters, 1)
            all_below = like < 1.0
            if batch == 1:
                for lane in range(0, lanes, width(like)):
                    m1 = _single_step(like, memory, lane, lanes, sample, square, sizes[step])
                    level = load(like, memory, at.LEVEL + lane)
                    all_below = all_below & (oriented(m1, direction, kept_bits) < level)
            else:
                for lane in range(0, lanes, width(like)):
                    _accumulate(like, memory, lane, sample, square, sizes[step] / batch)
                gathered += 1
                if gathered < batch:
                    _project(like, memory, lanes, sample + lanes)
                    continue
                gathered = 0
                for lane in range(0, lanes, width(like)):
                    m1 = _batch_step(like, memory, lane, lanes, sample)
                    level = load(like, memory, at.LEVEL + lane)
                    all_below = all_below & (oriented(m1, direction, kept_bits) < level)
            step += 1
            if not every(all_below):
                ended |= _note_passages(tracker, memory, owners, lanes, step)
            if step != due:
                continue
            if step == look:
                ended |= _note_look(tracker, memory, owners, lanes, step)
                look = next_look(tracker, step)
            if step == record_steps[record]:
                for lane in range(lanes):
                    if owners[lane] != _VACANT:
                        entry = shifted(records, 3 * (owners[lane] * record_count + record))
                        entry[0], entry[1], entry[2] = _position(0.0, memory, lane)
                record += 1
            due = min(record_steps[min(record, record_count - 1)], look)
        if ended:
            stop = min(stop, step + (gathered > 0))
    return step


@inline
def _advance(
    like: Lanes,
    law: Neuron,
    rates: StepSizes,
    tracker: Tracker,
    streams: Words,
    members: Integers,
    stop: int,
    scratch: Reals,
    lane_owners: Integers,
) -> None:
    """Take replicas that are all at one step to `stop`, refilling the lanes whenever one ends."""
    memory, owners = address(scratch), address(lane_owners)
    group = LANES if width(like) > 1 else 1
    for first in range(0, len(members), group):
        step = tracker.steps_done[members[first]]
        while step < stop and not law.abandoned[0]:
            filled = 0
            for member in range(first, min(first + group, len(members))):
                if tracker.status[members[member]] == LIVE:
                    owners[filled] = members[member]
                    filled += 1
            if filled == 0:
                break
            lanes = -(-filled // width(like)) * width(like)
            for lane in range(lanes):  # vacant lanes shadow a real replica, to stay finite
                _load_lane(tracker, streams, memory, lane, owners[min(lane, filled - 1)])
            for lane in range(filled, lanes):
                owners[lane] = _VACANT
            step = _run_lanes(like, law, rates, tracker, memory, owners, lanes, step, stop)
            for lane in range(filled):
                if owners[lane] != _VACANT:
                    _store_lane(tracker, streams, memory, lane, owners[lane], step)


@Kernel
def advance_wide(arguments: tuple) -> None:
    _advance(wide(0.0), *arguments)


@Kernel
def advance_narrow(arguments: tuple) -> None:
    _advance(0.0, *arguments)
