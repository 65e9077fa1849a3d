"""From the parameters to a row of the layout."""

from ..._compile.jit import inline
from ..._compile.simd import (
    Lanes,
    Pointer,
    absolute,
    fma,
    load,
    select,
    shifted,
    sqrt,
    store,
    summed,
    width,
)
from ..._model.cholesky import DEPENDENT
from ..._model.layout import Measure
from .dense import measure_set
from .structure import in_frame, measure_blocks
from .vectors import add_multiple, along_spike, clear, copy, dot, dots
from .workspace import Workspace, kinds, routine

_BISECTIONS = 40


@inline
def _over_length(like: Lanes, work: Workspace, neuron: int) -> Lanes:
    """1/length, or 0 for a neuron of length 0, which so counts as orthogonal to everything."""
    squared = load(like, work.neurons.norms, neuron * width(like))
    return select(like < squared, 1.0 / sqrt(squared), like)


@inline
def _neurons_in_frame(like: Lanes, work: Workspace) -> tuple[Pointer, int]:
    """The neurons' coordinates on the frame, and the pitch from one neuron's to the next."""
    neurons, pitch = work.neurons, work.law.frame_axes * width(like)
    if not work.frame.length:
        return neurons.vectors, neurons.pitch
    for j in range(neurons.width):
        inside = in_frame(work, shifted(neurons.vectors, j * neurons.pitch))
        copy(like, shifted(work.frame.neurons, j * pitch), inside, pitch)
    return work.frame.neurons, pitch


@inline
def _counted(like: Lanes, work: Workspace, cosine: Lanes, neuron: int, sign: float) -> Lanes:
    """The cosine times the sign that helps the neuron, or its size if both signs do."""
    readout = load(like, work.neurons.top, neuron * width(like))
    gain = sign * (like + 1.0 if work.rule.trains_readout else readout)
    return select(like < gain, cosine, select(gain < like, like - cosine, absolute(cosine)))


@routine
def alignment(work: Workspace) -> None:
    """The least of `best_cosines`, with the spikes for goals if there are no labels."""
    like, neurons, row, labelled = kinds(work)[0], work.neurons, work.row, work.chunk.labelled
    lanes, goals = width(like), work.law.rank if labelled else work.law.spike_count
    scales, least = work.chunk.slopes, like + 1.0
    inside, pitch = _neurons_in_frame(like, work)
    for j in range(neurons.width):
        store(scales, j * lanes, _over_length(like, work, j))
    for goal in range(goals):
        best = like - 1.0
        for j in range(neurons.width):
            on_frame = shifted(inside, j * pitch)
            if labelled:
                overlap = load(like, on_frame, goal * lanes)
            else:
                overlap = along_spike(like, work, on_frame, goal)
            cosine = overlap * load(like, scales, j * lanes)
            cosine = _counted(like, work, cosine, j, row.signs[j * goals + goal])
            best = select(best < cosine, cosine, best)
        least = select(best < least, best, least)
        if row.columns.direction_alignment >= 0:
            store(row.values, (row.columns.direction_alignment + goal) * lanes, best)
    store(row.values, row.columns.alignment * lanes, least)


@routine
def field_alignment(work: Workspace) -> None:
    """As `alignment`, with the correlations of the fields in place of the cosines."""
    like, axis = kinds(work)
    neurons, fields, length = work.neurons, work.row.fields, work.frame.length
    lanes, goals, least = width(like), fields.goal_count, like + 1.0
    for j in range(neurons.width):
        neuron, squares = shifted(neurons.vectors, j * neurons.pitch), axis
        for i in range(0, neurons.length, width(axis)):
            value = load(axis, neuron, i)
            squares = fma(value * load(axis, fields.variances, i), value, squares)
        variance = summed(like, squares)
        dots(work, fields.rows, length, fields.row_count, neuron, length, fields.products)
        for root in range(goals, fields.row_count):
            product = load(like, fields.products, root * lanes)
            variance = fma(product, product, variance)
        scale = select(like < variance, 1.0 / sqrt(variance), like)
        for goal in range(goals):
            correlation = load(like, fields.products, goal * lanes) * scale
            correlation = _counted(like, work, correlation, j, work.row.signs[j * goals + goal])
            best = load(like, fields.best, goal * lanes) if j else like - 1.0
            store(fields.best, goal * lanes, select(best < correlation, correlation, best))
    for goal in range(goals):
        best = load(like, fields.best, goal * lanes)
        least = select(best < least, best, least)
    store(work.row.values, work.row.columns.field_alignment * lanes, least)


@inline
def _project_directions(like: Lanes, axis: Lanes, work: Workspace) -> None:
    """Fill `cosines` with the Gram matrix of the directions' projections on the neurons' span."""
    neurons, row, rank, lanes = work.neurons, work.row, work.law.rank, width(like)
    clear(like, row.cosines, 0, rank * rank * lanes)
    for j in range(neurons.width):  # Gram and Schmidt's method
        unit = shifted(row.span, j * neurons.pitch)
        copy(axis, unit, shifted(neurons.vectors, j * neurons.pitch), neurons.length)
        for earlier in range(j):
            other = shifted(row.span, earlier * neurons.pitch)
            along = dot(like, axis, unit, other, neurons.length)
            add_multiple(axis, unit, like - along, other, neurons.length)
        left = dot(like, axis, unit, unit, neurons.length)
        is_new = DEPENDENT * load(like, neurons.norms, j * lanes) < left
        scale = select(is_new, 1.0 / sqrt(left), like)
        for i in range(0, neurons.length, width(axis)):
            store(unit, i, load(axis, unit, i) * scale)
        inside = in_frame(work, unit)
        for r in range(rank):
            entries = shifted(row.cosines, r * rank * lanes)
            add_multiple(like, entries, load(like, inside, r * lanes), inside, (r + 1) * lanes)


@inline
def _all_beyond(like: Lanes, work: Workspace, cosine: Lanes) -> Lanes:
    """1 if every principal cosine exceeds `cosine`, and else 0.

    They do if `cosines` − cosine²·I is positive definite, so that all its pivots are positive.
    """
    rank, lanes, is_definite = work.law.rank, width(like), like + 1.0
    matrix = shifted(work.row.cosines, rank * rank * lanes)
    copy(like, matrix, work.row.cosines, rank * rank * lanes)
    for r in range(rank - 1, -1, -1):
        entries = shifted(matrix, r * rank * lanes)
        pivot = load(like, entries, r * lanes) - cosine * cosine
        is_definite = select(like < pivot, is_definite, like)
        for other in range(r):
            factor = like - load(like, entries, other * lanes) / pivot
            other_row = shifted(matrix, other * rank * lanes)
            add_multiple(like, other_row, factor, entries, (other + 1) * lanes)
    return is_definite


@routine
def subspace_overlap(work: Workspace, exact: bool) -> None:
    """The least principal cosine or, unless `exact`, just 1 above the watched level and 0 below."""
    like, axis = kinds(work)
    _project_directions(like, axis, work)
    cosine, half = like, 0.5
    if not exact:
        cosine = _all_beyond(like, work, load(like, work.clock.levels, 0))
    elif work.law.rank == 1:
        cosine = sqrt(load(like, work.row.cosines, 0))
    else:
        for _ in range(_BISECTIONS):
            cosine, half = fma(half, _all_beyond(like, work, cosine + half), cosine), half / 2
    cosine = select(cosine < 1.0, cosine, like + 1.0)
    store(work.row.values, work.row.columns.subspace_overlap * width(like), cosine)


@inline
def _first_overlap(like: Lanes, work: Workspace) -> None:
    overlap = load(like, in_frame(work, work.neurons.vectors), 0)
    store(work.row.values, work.row.columns.m1 * width(like), overlap * _over_length(like, work, 0))


@inline
def watch_headline(like: Lanes, work: Workspace) -> None:
    """Fill the row's first column, well enough to tell whether it has reached its level."""
    if work.row.first_measure == Measure.FIRST_OVERLAP.value:
        _first_overlap(like, work)
    elif work.row.first_measure == Measure.ALIGNMENT.value:
        alignment(work)
    elif work.row.first_measure == Measure.FIELD_ALIGNMENT.value:
        field_alignment(work)
    elif work.row.first_measure == Measure.SUBSPACE_OVERLAP.value:
        subspace_overlap(work, False)
    else:
        measure_set(work, work.row.columns.test_loss == 0)


@inline
def _other_overlaps(like: Lanes, axis: Lanes, work: Workspace) -> None:
    """A `Model`'s m₂ and q."""
    lanes, weights = width(like), work.neurons.vectors
    row = shifted(work.row.values, work.row.columns.m1 * lanes)
    inside, scale = in_frame(work, weights), _over_length(like, work, 0)
    first, second = load(like, inside, 0), load(like, inside, lanes)
    if work.frame.length:
        rest = load(like, work.neurons.norms, 0) - fma(first, first, second * second)
        rest = select(rest < like, like, rest)
    else:
        clear(like, weights, 0, 2 * lanes)  # subtracting them from the length would lose q's digits
        rest = dot(like, axis, weights, weights, work.neurons.length)
        store(weights, 0, first)
        store(weights, lanes, second)
    store(row, lanes, second * scale)
    store(row, 2 * lanes, sqrt(rest) * scale)


@inline
def _measure_neurons(like: Lanes, work: Workspace) -> None:
    neurons, law, row, columns = work.neurons, work.law, work.row.values, work.row.columns
    lanes, count, outputs = width(like), neurons.width, neurons.outputs
    inside, pitch = _neurons_in_frame(like, work)
    for j in range(count):
        whole, on_frame = shifted(neurons.vectors, j * neurons.pitch), shifted(inside, j * pitch)
        if columns.overlap >= 0:
            out = shifted(row, (columns.overlap + j * law.rank) * lanes)
            copy(like, out, on_frame, law.rank * lanes)
        for spike in range(law.spike_count if columns.spike_overlap >= 0 else 0):
            column = columns.spike_overlap + j * law.spike_count + spike
            store(row, column * lanes, along_spike(like, work, on_frame, spike))
        if columns.norm >= 0:
            store(row, (columns.norm + j) * lanes, sqrt(load(like, neurons.norms, j * lanes)))
        if columns.weights >= 0:
            out = shifted(row, (columns.weights + j * neurons.d) * lanes)
            copy(like, out, whole, neurons.d * lanes)
        if columns.gram >= 0:
            out = shifted(row, (columns.gram + j * count) * lanes)
            dots(work, neurons.vectors, neurons.pitch, count, whole, neurons.length, out)
        for k in range(outputs + 1 if columns.readout >= 0 else 0):  # the bias follows the readout
            column = columns.readout + (j * outputs + k if k < outputs else count * outputs + j)
            store(row, column * lanes, load(like, neurons.top, (k * count + j) * lanes))


@routine
def measure(work: Workspace, whole: bool) -> None:
    """Fill `row`. The costly columns, of a data set or the blocks, are filled only if `whole`."""
    like, axis = kinds(work)
    neurons, columns = work.neurons, work.row.columns
    if work.clock.step == 0:  # at later steps, `descend` has filled `norms` and `size`
        size = like
        for j in range(neurons.width):
            neuron = shifted(neurons.vectors, j * neurons.pitch)
            squared = dot(like, axis, neuron, neuron, neurons.length)
            store(neurons.norms, j * width(like), squared)
            size = size + squared
        store(neurons.size, 0, size)
    for held_out in range(2 if whole and work.sets.train.size else 0):
        measure_set(work, held_out)
    if columns.alignment >= 0:
        alignment(work)
    if columns.subspace_overlap >= 0:
        subspace_overlap(work, True)
    if columns.field_alignment >= 0:
        field_alignment(work)
    if columns.m1 >= 0:
        _first_overlap(like, work)
        _other_overlaps(like, axis, work)
    if whole and columns.block_gram >= 0:
        measure_blocks(work)
    _measure_neurons(like, work)
