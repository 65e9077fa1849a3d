"""Advance replicas by the longest leaps that are valid, and by exact steps where none is.

The chain is linearised where the leap starts, ξ ← ξ + J·ξ + force + noise, and summed exactly by
doubling, which is stable however stiff J is. What that leaves out of the drift is averaged over the
leap's own Gaussian, after a third of it and at its end (Radau's nodes), and fed back as a force. So
the fast direction's fluctuations do drive the slow one. Every passage is made by an exact step.

A leap's length is settled before its noise is drawn, so the choice cannot bias the path.

Ben Arous, Gheissari and Jagannath prove that such overlaps follow a diffusion as d → ∞, in
"High-dimensional limit theorems for SGD: Effective dynamics and critical scaling",
arXiv:2206.04030. Here the drift and the noise are instead those of one step at the given d.
"""

import math
from typing import NamedTuple

from ..._compile import draws
from ..._compile.jit import Kernel, inline, outline
from ..._compile.simd import Pointer, address
from ..._spec.arrays import Integers, Reals, Words
from ..compiled import StepSizes, fill_step_sizes
from ..neuron.kernel import advance_narrow
from ..neuron.workspace import arrive_at
from ..tracker import (
    LIVE,
    Tracker,
    count_up_to,
    needs_looks,
    next_level,
    next_look,
    next_record,
    oriented,
)
from .geometry import (
    IDENTITY,
    ZERO,
    Chart,
    Matrix,
    Vector,
    along,
    apply,
    chart_at,
    cholesky,
    dot,
    inverse,
    plus,
    point_at,
    sandwich,
    scaled,
    spectrum,
    times,
)
from .moments import MomentTable
from .step import Setting, rarity, step_law


class _Span(NamedTuple):
    """What some steps do to ξ = 0. With A = I + J, sums run over t < steps."""

    steps: float
    growth: Matrix  # A^steps − I, which keeps the digits of a tiny J
    push: Matrix  # Σ A^(steps − 1 − t): the response to a constant force
    ramp: Matrix  # Σ A^(steps − 1 − t)·t: to a force that grows with t
    spread: Matrix  # the covariance


@inline
def _then(first: _Span, second: _Span) -> _Span:
    carry = plus(IDENTITY, 1.0, second.growth)
    return _Span(
        first.steps + second.steps,
        plus(second.growth, 1.0, times(carry, first.growth)),
        plus(second.push, 1.0, times(carry, first.push)),
        plus(plus(second.ramp, first.steps, second.push), 1.0, times(carry, first.ramp)),
        plus(second.spread, 1.0, sandwich(carry, first.spread)),
    )


@outline
def span_of(jacobian: Matrix, covariance: Matrix, steps: int) -> _Span:
    total = _Span(0.0, ZERO, ZERO, ZERO, ZERO)
    power = _Span(1.0, jacobian, IDENTITY, ZERO, covariance)
    while steps:
        if steps & 1:
            total = _then(total, power)
        power, steps = _then(power, power), steps >> 1
    return total


_NUDGE = 1e-5  # for differences, as a share of the distance to the nearest singularity
_SLACK = 5.0  # tolerances by which what the leap averages over may vary within it


class _Linearised(NamedTuple):
    """One step from the centre of a chart."""

    drift: Vector
    jacobian: Matrix
    covariance: Matrix


class _Leap(NamedTuple):
    early: Vector  # the mean after a third of it
    mean: Vector
    spread: Matrix  # its covariance, if that of a step stayed as it is at the start
    step_covariance: Matrix  # averaged over the leap
    error: float  # as a share of what the tolerance allows; about in proportion to the length


@outline
def _linearise(
    table: MomentTable, setting: Setting, chart: Chart, size: float, scratch: Pointer
) -> _Linearised:
    nudge = _NUDGE * (chart.centre[2] if setting.others else chart.radius)
    drift, covariance = step_law(table, setting, chart, (0.0, 0.0), size, scratch)
    jacobian = ZERO
    for xi in (nudge, 0.0), (-nudge, 0.0), (0.0, nudge), (0.0, -nudge):
        change = along(step_law(table, setting, chart, xi, size, scratch)[0], -1.0, drift)
        column = change[0] * xi[0], change[0] * xi[1], change[1] * xi[0], change[1] * xi[1]
        jacobian = plus(jacobian, 0.5 / (nudge * nudge), column)
    return _Linearised(drift, jacobian, covariance)


@inline
def _worse(first: float, second: float) -> float:
    """The larger, where NaN counts as infinite."""
    return math.inf if math.isnan(first + second) else max(first, second)


@outline
def _probe(
    table: MomentTable,
    setting: Setting,
    chart: Chart,
    start: _Linearised,
    span: _Span,
    size: float,
    scratch: Pointer,
) -> tuple[Vector, Matrix, float]:
    """Average the drift's remainder and a step's covariance over where a span ends.

    Also return the error, as `_Leap` has it. Four points integrate cubics exactly.
    """
    mean, root = apply(span.push, start.drift), cholesky(span.spread)
    length = dot(mean, mean)
    per_length, per_noise = inverse(plus(span.spread, length, IDENTITY)), inverse(start.covariance)
    remainder, covariance = (0.0, 0.0), ZERO
    bending, varying = 0.0, _worse(length, span.spread[0] + span.spread[3])
    for normal in (1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0):
        xi = along(mean, math.sqrt(2), apply(root, normal))
        drift, noise = step_law(table, setting, chart, xi, size, scratch)
        missed = along(along(drift, -1.0, start.drift), -1.0, apply(start.jacobian, xi))
        remainder, covariance = along(remainder, 0.25, missed), plus(covariance, 0.25, noise)
        shift = apply(span.push, missed)
        bending = _worse(bending, dot(shift, apply(per_length, shift)))
        change = spectrum(times(per_noise, plus(noise, -1.0, start.covariance)))[1]
        varying = _worse(varying, change * change)
    by_bending = math.sqrt(math.sqrt(bending) / setting.tolerance)
    error = _worse(by_bending, math.sqrt(varying) / (_SLACK * setting.tolerance))
    return remainder, covariance, error


@outline
def _plan_leap(
    table: MomentTable,
    setting: Setting,
    chart: Chart,
    start: _Linearised,
    steps: int,
    sizes: Vector,
    scratch: Pointer,
) -> _Leap:
    """`sizes` are the step sizes after a third of the steps, and at the last."""
    third = span_of(start.jacobian, start.covariance, steps // 3)
    whole = span_of(start.jacobian, start.covariance, steps)
    early, early_noise, early_error = _probe(table, setting, chart, start, third, sizes[0], scratch)
    late, late_noise, late_error = _probe(table, setting, chart, start, whole, sizes[1], scratch)

    slope = scaled(1 / (whole.steps - third.steps), along(late, -1.0, early))
    force = along(along(start.drift, 1.0, early), -third.steps, slope)
    growing = spectrum(start.jacobian)[0] * whole.steps  # past 1, the remainder is far from linear
    mean = along(apply(whole.push, force), 1.0, apply(whole.ramp, slope))
    noise = plus(plus(ZERO, 0.75, early_noise), 0.25, late_noise)
    worst = _worse(_worse(early_error, late_error), growing)
    return _Leap(apply(third.push, start.drift), mean, whole.spread, noise, worst)


@inline
def _landing(start: _Linearised, leap: _Leap, steps: int, normals: Vector) -> Vector:
    spread = span_of(start.jacobian, leap.step_covariance, steps).spread
    return along(leap.mean, 1.0, apply(cholesky(spread), normals))


_SIGMAS = 5.0  # Brownian motion strays so far, in one direction, with probability 6e-7
_ROUNDING = 1e-15  # a few units in the last place


@inline
def _envelope(
    early: Vector, end: Vector, spread: Matrix, relaxations: float
) -> tuple[float, float, float]:
    """Bounds on a leap's whole path: the least and the most ξ₁, and the most |ξ₂|.

    `early` is the mean after a third of it. Each relaxation time is a fresh chance to stray.
    """
    sigmas = math.sqrt(_SIGMAS**2 + 2 * math.log1p(relaxations))
    first = abs(3 * early[0] - end[0]) / 2 + sigmas * math.sqrt(spread[0])
    second = abs(3 * early[1] - end[1]) / 2 + sigmas * math.sqrt(spread[3])
    return min(end[0], 0.0) - first, max(end[0], 0.0) + first, abs(end[1]) + second


@outline
def _share_of_gap(
    chart: Chart, bounds: tuple[float, float, float], tracker: Tracker, level: float, shortest: int
) -> float:
    """How much of the way to the level a path within these bounds can go.

    Exact steps that are lost in the rounding of m₁ would never get there, so a leap may always
    go as far as the rounding errors of the `shortest` leap's steps.
    """
    direction, kept = tracker.direction, tracker.kept_bits
    least, most, sideways = bounds
    m1 = lowest = highest = chart.centre[0]
    pole = -chart.radius / m1  # the ξ₁ at which |m₁| = 1
    for first in least, most, min(max(pole, least), most):
        for second in 0.0, sideways:
            reached = point_at(chart, (first, second))[0]
            lowest, highest = min(lowest, reached), max(highest, reached)
    now = top = oriented(m1, direction, kept)
    for reached in lowest, highest, min(max(0.0, lowest), highest):
        top = max(top, oriented(reached, direction, kept))
    return (top - now) / max(level - now, _ROUNDING * shortest * abs(level))


# What came of trying to leap. The first three are the reasons for exact steps.
LARGE_STEPS, HEAVY_TAILS, TOO_NEAR, _LEAPT = range(4)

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
def _steps_to_next_stop(rates: StepSizes, tracker: Tracker, replica: int, step: int) -> int:
    """The steps until the next record, look or change of schedule."""
    end = next_record(tracker, step)
    if needs_looks(tracker, replica):
        end = min(end, next_look(tracker, step))
    piece = count_up_to(rates.starts, step)
    return (min(end, rates.starts[piece]) if piece < len(rates.starts) else end) - step


@inline
def _at_quiet_pole(table: MomentTable, setting: Setting, chart: Chart) -> bool:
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
    table: MomentTable,
    setting: Setting,
    rates: StepSizes,
    tracker: Tracker,
    memory: Memory,
    replica: int,
    longest: int,
    scratch: Pointer,
) -> int:
    if longest < _FEWEST_STEPS:
        return TOO_NEAR
    step, overlaps = tracker.steps_done[replica], tracker.current[replica]
    chart = chart_at((overlaps[0], overlaps[1], overlaps[2]))
    size = _size_at(rates, step, scratch)
    start = _linearise(table, setting, chart, size, scratch)
    if _at_quiet_pole(table, setting, chart) and not start.drift[0] * chart.centre[0] > 0:
        arrive_at(tracker, replica, step + longest, *chart.centre)
        return _LEAPT

    fastest = spectrum(start.jacobian)[1]
    needed = _EDGEWORTH / setting.tolerance * rarity(table, setting, chart, size, scratch)
    if not fastest * _LEAPS_IN_MEMORY * _FEWEST_STEPS < 1:
        return LARGE_STEPS
    if not fastest * _LEAPS_IN_MEMORY * needed < 1:
        return HEAVY_TAILS
    if needed >= longest:
        return TOO_NEAR

    shortest = max(int(needed) + 1, _FEWEST_STEPS)
    wanted, level = memory.next_leap[replica], next_level(tracker, replica)
    while True:
        steps = longest if wanted >= longest else max(int(wanted), shortest)
        early_size = _size_at(rates, step + steps // 3, scratch)
        sizes = early_size, _size_at(rates, step + steps - 1, scratch)
        leap = _plan_leap(table, setting, chart, start, steps, sizes, scratch)
        error = leap.error
        if level < math.inf and error < math.inf:
            bounds = _envelope(leap.early, leap.mean, leap.spread, fastest * steps)
            error = _worse(error, _share_of_gap(chart, bounds, tracker, level, shortest))
        if error < 1:
            break
        if steps == shortest:
            memory.next_leap[replica] = 0.0
            if leap.error < 1:
                return TOO_NEAR
            return HEAVY_TAILS if shortest > _FEWEST_STEPS else LARGE_STEPS
        wanted = steps * max((_AIM / error) ** 2, 0.1)

    grown = steps * min(_AIM / error, _MOST_GROWTH)
    memory.next_leap[replica] = max(grown, wanted) if steps == longest else grown
    memory.leaps[replica] += 1
    normals = _normals(address(memory.leap_stream[replica]))
    m1, m2, q = point_at(chart, _landing(start, leap, steps, normals))
    arrive_at(tracker, replica, step + steps, m1, m2, abs(q))
    return _LEAPT


@Kernel
def advance(arguments: tuple) -> int:
    """Give each member `work` units, or a little more: an attempt to leap is one."""
    table, setting, law, rates, tracker, memory, members, ends, work = arguments[:9]
    samples_per_unit, scratch, exact_scratch, lane_owners = arguments[9:]
    most = 0
    for member in range(len(members)):
        replica, spent = members[member], 0
        while spent < work and tracker.status[replica] == LIVE:
            step = tracker.steps_done[replica]
            if step >= ends[member] or law.abandoned[0]:
                break
            longest = _steps_to_next_stop(rates, tracker, replica, step)
            room = address(scratch)
            outcome = _try_leap(table, setting, rates, tracker, memory, replica, longest, room)
            spent += 1
            if outcome != _LEAPT:
                stop, alone = step + min(longest, max(_BURST // law.batch, 1)), members[member:][:1]
                lanes = exact_scratch, lane_owners
                _exact_steps((law, rates, tracker, memory.streams, alone, stop, *lanes))
                taken = tracker.steps_done[replica] - step
                memory.exact_steps[replica] += taken
                memory.exact_steps_by_reason[replica, outcome] += taken
                spent += taken * law.batch // samples_per_unit
        most = max(most, spent)
    return most
