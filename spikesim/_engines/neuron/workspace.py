"""The paper's model as kernels read it."""

import math
from typing import NamedTuple

from ..._compile.abi import Function
from ..._compile.draws import STREAM_WORDS
from ..._compile.jit import inline
from ..._compile.simd import WIDTH, Lanes, fma
from ..._spec.arrays import Integers, Reals
from ..tracker import Tracker, arrive


class Neuron(NamedTuple):
    """The model and the optimizer."""

    d: float
    stretch: float  # √(1 + λ) − 1
    eta1: float
    eta2: float
    noise: float
    noise_dof: float  # 0 for Gaussian noise
    square_loss: bool
    batch: int
    student: Function
    teacher: Function
    normal_table: Reals
    abandoned: Integers  # the engine's flag of that name


@inline
def loss_slope(square_loss: bool, value: Lanes, slope: Lanes, label: Lanes, size: float) -> Lanes:
    """size·∂ℓ/∂u, from the student's value and slope at u."""
    if square_loss:
        return (value - label) * (slope * (2 * size))
    return label * (slope * -size)


@inline
def spiked(z1: Lanes, z2: Lanes, stretch: float, eta1: float, eta2: float) -> tuple[Lanes, Lanes]:
    """Stretch a standard normal vector along the spike, which lies in its first two coordinates."""
    push = fma(stretch * eta1, z1, stretch * eta2 * z2)
    return fma(push, eta1, z1), fma(push, eta2, z2)


@inline
def put(row: Reals, m1: float, m2: float, q: float) -> None:
    row[0], row[1], row[2] = m1, m2, q


@inline
def arrive_at(tracker: Tracker, replica: int, step: int, m1: float, m2: float, q: float) -> None:
    put(tracker.current[replica], m1 if math.isfinite(m1 + m2 + q) else math.nan, m2, q)
    arrive(tracker, replica, step)


LANES = 32  # replicas that advance side by side
BLOCK = 128  # samples, over all lanes, that are drawn at once

# Offsets in the kernel's memory. These rows have an entry for each lane: the overlaps; the next
# level; the field u, f(u) and f′(u); a batch's summed move and squared weights; the stream.
M1, M2, Q, LEVEL, U, F, DF, MOVE1, MOVE2, MOVE3, WEIGHTS, STREAM = range(0, 12 * LANES, LANES)
SPARE_STREAM = STREAM + STREAM_WORDS * LANES

# One entry for each sample of a block, with room to read past the last: its features on the three
# axes; the squared length of its other features; its label; the step size; its random words.
ROW = BLOCK + LANES + WIDTH
_BLOCK_START = SPARE_STREAM + STREAM_WORDS * LANES
A1, A2, G, CHI, LABEL, STEP_SIZE, WORDS = range(_BLOCK_START, _BLOCK_START + 7 * ROW, ROW)
SIZE = WORDS + 7 * ROW
