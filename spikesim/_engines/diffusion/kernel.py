"""Advance replicas by the longest leaps that are valid, and by exact steps where none is.

A leap's length is settled before its noise is drawn, so the choice cannot bias the path.
"""

import math
from typing import NamedTuple

from ..._compile import draws
from ..._compile.jit import Kernel, inline, outline
from ..._compile.simd import Lanes, Pointer, address
from ..._spec.arrays import Integers, Reals, Words
from ..compiled import StepSizes, fill_step_sizes
from ..single_neuron.kernel import advance_narrow
from ..single_neuron.neuron import arrive_at
from ..tracker import LIVE, Tracker, count_up_to, next_level
from .geometry import Chart, chart_at, point_at, spectrum
from .leap import envelope, landing, linearise, plan_leap, share_of_gap, worse
from .step import Setting, rarity
from .table import Table

# What came of trying to leap. The first three are the reasons for exact steps.
LARGE_STEPS, HEAVY_TAILS, NO_ROOM, LEAPT = range(4)

_FEWEST_STEPS = 32  # in a leap
_EDGEWORTH = 0.023  # a sum of n steps is this times kurtosis/n from normal, in Kolmogorov distance
_LEAPS_IN_MEMORY = 5  # the fastest relaxation must last this many of the shortest leaps
_RESTING_RADIUS = 1e-15  # from a quiet pole; rounding stalls the exact engines about here
_BURST = 1024  # samples in one stretch of exact steps
_AIM, _MOST_GROWTH = 0.85, 4.0

_exact_steps = outline(advance_narrow.function)


class Memory(NamedTuple):
    """The engine's part of the state. The first axis is the replica."""

    streams: Words  # for exact steps
    leap_stream: Words
    next_leap: Reals  # the length to try
    leaps: Integers
    exact_steps: Integers
    exact_steps_by_reason: Integers


@inline
def _size_at(rates: StepSizes, step: int, scratch: Pointer) -> float:
    fill_step_sizes(rates, step, 1, scratch)
    return scratch[0]


@inline
def _room(rates: StepSizes, tracker: Tracker, step: int) -> int:
    """The steps until the next record or change of schedule."""
    end = tracker.record_steps[count_up_to(tracker.record_steps, step)]
    piece = count_up_to(rates.starts, step)
    return (min(end, rates.starts[piece]) if piece < len(rates.starts) else end) - step


@inline
def _at_quiet_pole(table: Table, setting: Setting, chart: Chart) -> bool:
    quiet = table.quiet_north if chart.centre[0] > 0 else table.quiet_south
    return quiet and setting.noise2 == 0 and chart.radius < _RESTING_RADIUS


@inline
def _normals(words: Pointer) -> tuple[float, float]:
    first, stream = draws.next_word(draws.open_stream(0.0, words, 0, 1))
    second, stream = draws.next_word(stream)
    draws.close_stream(stream, words, 0, 1)
    return draws.normal_pair(first, second)


@outline
def _try_leap(
    table: Table,
    setting: Setting,
    rates: StepSizes,
    tracker: Tracker,
    memory: Memory,
    replica: int,
    room: int,
    scratch: Pointer,
) -> int:
    if room < _FEWEST_STEPS:
        return NO_ROOM
    step, overlaps = tracker.steps_done[replica], tracker.current[replica]
    chart = chart_at((overlaps[0], overlaps[1], overlaps[2]))
    size = _size_at(rates, step, scratch)
    start = linearise(table, setting, chart, size, scratch)
    if _at_quiet_pole(table, setting, chart) and not start.drift[0] * chart.centre[0] > 0:
        arrive_at(tracker, replica, step + room, *chart.centre)
        return LEAPT

    fastest = spectrum(start.jacobian)[1]
    needed = _EDGEWORTH / setting.tolerance * rarity(table, setting, chart, size, scratch)
    if not fastest * _LEAPS_IN_MEMORY * _FEWEST_STEPS < 1:
        return LARGE_STEPS
    if not fastest * _LEAPS_IN_MEMORY * needed < 1:
        return HEAVY_TAILS
    if needed >= room:
        return NO_ROOM

    shortest = max(int(needed) + 1, _FEWEST_STEPS)
    wanted, level = memory.next_leap[replica], next_level(tracker, replica)
    while True:
        steps = room if wanted >= room else max(int(wanted), shortest)
        sizes = (
            _size_at(rates, step + steps // 3, scratch),
            _size_at(rates, step + steps - 1, scratch),
        )
        leap = plan_leap(table, setting, chart, start, steps, sizes, scratch)
        strain = leap.strain
        if level < math.inf and strain < math.inf:
            bounds = envelope(leap.early, leap.mean, leap.spread, fastest * steps)
            strain = worse(strain, share_of_gap(chart, bounds, tracker, level, shortest))
        if strain < 1:
            break
        if steps == shortest:
            memory.next_leap[replica] = 0.0
            if leap.strain < 1:
                return NO_ROOM
            return HEAVY_TAILS if shortest > _FEWEST_STEPS else LARGE_STEPS
        wanted = steps * max((_AIM / strain) ** 2, 0.1)

    grown = steps * min(_AIM / strain, _MOST_GROWTH)
    memory.next_leap[replica] = max(grown, wanted) if steps == room else grown
    memory.leaps[replica] += 1
    normals = _normals(address(memory.leap_stream[replica]))
    m1, m2, q = point_at(chart, landing(start, leap, steps, normals))
    arrive_at(tracker, replica, step + steps, m1, m2, abs(q))
    return LEAPT


@Kernel
def advance(arguments: Lanes) -> int:
    """Give each member `work` units, or a little more: an attempt to leap is one."""
    table, setting, law, rates, tracker, memory, members, ends, work = arguments[:9]
    samples_per_unit, scratch, exact_scratch, lane_owners = arguments[9:]
    most = 0
    for member in range(len(members)):
        replica, spent = members[member], 0
        while spent < work and tracker.status[replica] == LIVE:
            step = tracker.steps_done[replica]
            if step >= ends[member]:
                break
            room = _room(rates, tracker, step)
            outcome = _try_leap(
                table, setting, rates, tracker, memory, replica, room, address(scratch)
            )
            spent += 1
            if outcome != LEAPT:
                stop, alone = step + min(room, max(_BURST // law.batch, 1)), members[member:][:1]
                _exact_steps(
                    (law, rates, tracker, memory.streams, alone, stop, exact_scratch, lane_owners)
                )
                taken = tracker.steps_done[replica] - step
                memory.exact_steps[replica] += taken
                memory.exact_steps_by_reason[replica, outcome] += taken
                spent += taken * law.batch // samples_per_unit
        most = max(most, spent)
    return most
