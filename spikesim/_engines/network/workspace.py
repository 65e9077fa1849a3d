"""What the kernels work on: a few small records, and the routines that are called through them.

Each piece of a step is a routine, compiled by itself and called through its address. numba would
optimise it again in every function that called it, which for code this deep takes minutes.

An array of numbers has a last axis over the replicas that are held at once, the lanes.
"""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, make_dataclass
from typing import Any

from llvmlite import ir
from llvmlite.ir import IRBuilder
from numba import types
from numba.extending import intrinsic
from numba.types import Type

from ..._compile.jit import MachineCode, function_pointer
from ..._compile.numba_types import BaseContext, Context, Signature
from ..._compile.records import (
    Bits,
    Floats,
    Indices,
    RandomWords,
    RecordType,
    Rows,
    numba_type,
    place_of,
)
from ..._compile.simd import WIDTH, Generated, Pack, Values, aligned_zeros, call_at, read_as
from ..._spec.arrays import Reals

SIZES_AT_ONCE = 64  # steps whose step sizes are worked out together


@dataclass
class Call:
    """An activation, a loss or a teacher's function, for `evaluate`."""

    address: int = 0
    parameters: Floats = 0


@dataclass
class Neurons:
    """The student's parameters. `descend` writes them."""

    width: int
    outputs: int
    d: int
    pitch: int  # from one vector to the next
    length: int  # of the part of a vector that is in use
    activation: Call
    vectors: Floats  # the weights, then what the method keeps of their gradients
    gradient: Floats
    top: Floats  # each output's readout, then the bias; the method's two memories; the gradient
    norms: Floats  # squared
    size: Floats  # the sum of squares of all that is trained


@dataclass
class Law:
    """The distribution, for `stretch_and_label`."""

    rank: int
    frame_axes: int
    spike_count: int
    spikes: Floats
    stretches: Floats
    shrinks: Floats  # as `stretches`, for multiplying by the inverse covariance
    teacher: Call
    committee: bool
    readout: Floats
    fields: Floats
    values: Floats
    noise: float
    noise_dof: float  # 0 for Gaussian noise


@dataclass
class Frame:
    """Where the directions and the blocks lie in a vector."""

    length: int = 0  # of each of the rows, or 0 if the directions are the first axes
    rows: Floats = 0
    inside: Floats = 0  # one vector's coordinates on them
    neurons: Floats = 0  # and each neuron's
    named: int = 0
    places: Indices = 0  # of the named axes
    blocks: int = 0
    spans: Indices = 0  # of each block's other axes: the first, the end and the stride


@dataclass
class Structure:
    """A spectrum, clusters or a frame off the axes, for `shape_sample` and `precondition`."""

    is_present: bool = False
    has_spectrum: bool = False
    deviations: Floats = 0
    pushes: Floats = 0  # the spikes, times their deviations on a spectrum, and else their stretches
    extras_length: int = 0
    extras: Floats = 0  # normals: for the cluster, and then for each spike
    shift: Floats = 0  # what is added to a sample, in the frame
    cluster_count: int = 0
    thresholds: Floats = 0
    clusters: Floats = 0  # for each: its scale, its label and its mean
    is_scaled: bool = False
    inverse_variances: Floats = 0
    correction_length: int = 0
    corrections: Floats = 0


@dataclass
class Entries:
    """Coordinates that are not Gaussian, for `draw_entries`."""

    shape: int = 0
    dof: float = 0.0
    is_mixed: bool = False
    mixing: Floats = 0  # the rows that take them to the model's axes
    unmixed: Floats = 0


@dataclass
class Chunk:
    """The few samples of a batch that are held at once, and what `forward` finds of them."""

    size: int
    labelled: bool
    loss: Call
    other_target: float
    samples: Floats  # an autoencoder's reconstructions follow them
    rows: Rows  # where each is: there, or in a training set
    labels: Floats
    scales: Floats  # of their clusters
    fields: Floats
    activations: Floats
    slopes: Floats
    factors: Floats
    outputs: Floats
    losses: Floats
    outer: Floats  # the loss's slopes


@dataclass
class Rule:
    """The optimizer, for `descend`."""

    batch: int
    repeats: int
    method: int
    spherical: bool
    precondition: bool
    trains_readout: bool
    trains_bias: bool
    gradient_is_sample: bool  # each neuron's is a multiple of the one sample, and is not stored
    weight_decay: float
    beta1: float
    beta2: float
    eps: float
    sizes: Floats  # of the next steps: for the weights, the readout and the bias


@dataclass
class Basis:
    """What leads to Adam's coordinates, for `reflect`."""

    count: int = 0
    is_rotation: bool = False  # the rows are its matrix, and otherwise mirrors
    rows: Floats = 0
    products: Floats = 0  # of the mirrors with each other, and then room for a vector's
    vectors: Floats = 0  # a sample and a move, in those coordinates


@dataclass
class Streams:
    words: RandomWords
    saved: RandomWords
    normal_table: Floats
    scratch: Floats


@dataclass
class Clock:
    """The current step, and what makes `run_until` return."""

    lanes: int
    levels: Floats
    pausing: Indices  # the engine's two flags
    abandoned: Indices
    step: int = 0
    pause: int = 0
    ahead: bool = False  # the next step's sample has been drawn
    beyond: bool = False  # a replica has reached its level
    direction: float = 1.0
    kept_bits: Bits = 0


@dataclass
class Columns:
    """Where the layout's arrays begin in a row, or −1."""

    m1: int = -1  # m₂ and q follow it
    alignment: int = -1
    field_alignment: int = -1
    direction_alignment: int = -1
    subspace_overlap: int = -1
    overlap: int = -1
    spike_overlap: int = -1
    norm: int = -1
    readout: int = -1
    weights: int = -1
    gram: int = -1
    named: int = -1
    block_gram: int = -1
    train_loss: int = -1
    test_loss: int = -1
    train_accuracy: int = -1
    test_accuracy: int = -1


@dataclass
class Fields:
    """A `FieldCovariance`, for `field_alignment`. Its rows are as long as the frame's."""

    variances: Floats = 0
    goal_count: int = 0
    row_count: int = 0
    rows: Floats = 0  # the goals, and then the roots
    products: Floats = 0  # of one neuron with those
    best: Floats = 0  # for each goal


@dataclass
class Row:
    """A record of the layout, which `measure` fills."""

    values: Floats
    first_measure: int
    columns: Columns
    signs: Floats  # for each neuron and goal, the sign of overlap that counts as aligned
    span: Floats  # an orthonormal basis of the neurons' span
    cosines: Floats  # two matrices, over the directions
    fields: Fields


@dataclass
class Axes:
    """The axes of short vectors, for `reduced_step`. See `ShortVectors`."""

    held: int = 0
    used: int = 0
    capacity: int = 0
    longest: int = 0
    stride: int = 0  # how many blocks have unused axes. A level is one axis from each of them
    spare: Indices = 0  # how many each has
    gathered: Floats = 0  # one block's part of the held vectors
    keeps_samples: bool = False
    looks_ahead: bool = False
    root: Floats = 0
    root_pitch: int = 0
    mirror: Floats = 0


@dataclass
class Samples:
    """A data set. Unless it is `stored`, a sample is drawn again each time it is needed."""

    size: int = 0
    stored: bool = False
    rows: Floats = 0
    labels: Floats = 0


@dataclass
class Sets:
    """The training and test sets, and the order of the current epoch, for `dense_step`."""

    train: Samples
    test: Samples
    is_drawn: bool = False  # by each replica, from its own streams
    epoch: int = -1
    order: Indices = 0


_ROUTINES = """
    dots normals forward backward accumulate descend reflect descend_and_look_ahead
    alignment field_alignment subspace_overlap measure measure_set run_until
    reduced_step dense_step draw_entries
    draw_gaussian compress draw_chunk add_unseen_gradient draw_fresh take_from_set shuffle
    shape_sample precondition measure_blocks compress_blocks class_losses class_factors
""".split()  # noqa: SIM905
Routines = make_dataclass("Routines", [(name, int, 0) for name in _ROUTINES])


@dataclass
class Workspace:
    """All that the kernels read and write. Each thread has one."""

    routines: Routines  # type: ignore[valid-type]
    neurons: Neurons
    law: Law
    frame: Frame
    structure: Structure
    entries: Entries
    chunk: Chunk
    rule: Rule
    streams: Streams
    clock: Clock
    row: Row
    basis: Basis
    axes: Axes
    sets: Sets


# The variants of the workspace's type. Each says what `like` and `axis` are.
SCALARS, LANES, MORE_LANES, COORDINATES = "scalars", "lanes", "more_lanes", "coordinates"
REPLICAS_AT_ONCE = {SCALARS: 1, LANES: WIDTH, MORE_LANES: 4 * WIDTH, COORDINATES: 1}
_KINDS = {
    SCALARS: (types.float64,) * 2,
    LANES: (Pack(types.float64),) * 2,
    MORE_LANES: (Pack(types.float64, 4 * WIDTH),) * 2,
    COORDINATES: (types.float64, Pack(types.float64)),
}
Routine = Callable[..., None]  # as `routine` returns it. Only compiled code can call one
_SOURCES: dict[Routine, Callable[..., None]] = {}


def in_lanes(lanes: int, *shape: int) -> Reals:
    return aligned_zeros(math.prod(shape) * lanes).reshape(*shape, lanes)


@intrinsic
def kinds(typing: Context, work: RecordType) -> Generated:
    """Zeros of the types `like` and `axis`."""
    wanted = types.Tuple(_KINDS[work.variant])
    return wanted(work), lambda context, *_: context.get_constant_null(wanted)


def _argument_types(function: Callable[..., None]) -> list[Type]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [numba_type(parameter.annotation) for parameter in parameters]


def routine(function: Callable[..., None]) -> Routine:
    """Have it called through its address. It takes the workspace, then numbers or pointers."""
    name, wanted = f"routines.{function.__name__}", _argument_types(function)

    @intrinsic
    def call(typing: Context, work: RecordType, *given: Type) -> Generated | None:
        def emit(context: BaseContext, builder: IRBuilder, sig: Signature, values: Values) -> None:
            record = values[0]
            arguments = [
                context.cast(builder, builder.extract_value(values[1], k), kind, wanted[k])
                for k, kind in enumerate(sig.args[1])
            ]
            callee = read_as(builder, place_of(builder, work, record, name), ir.IntType(64))
            call_at(builder, callee, [record, *arguments])

        if len(given) == len(wanted):
            return types.void(work, types.StarArgTuple.from_types(given)), emit
        return None

    _SOURCES[call] = function
    return call


@functools.cache
def _compiled(function: Callable[..., None], variant: str) -> MachineCode:
    signature = types.void(RecordType(Workspace, variant), *_argument_types(function))
    return function_pointer(function, signature, variant)


def addresses(routines: Iterable[Routine], variant: str) -> Any:
    """The `Routines` record of these, which are compiled or loaded from the cache."""
    functions = (_SOURCES[call] for call in routines)
    return Routines(**{f.__name__: _compiled(f, variant).address for f in functions})
