"""From the parameters to a row of the layout."""

from ..._compile.jit import inline
from ..._compile.simd import (
    Lanes,
    absolute,
    fma,
    load,
    select,
    shifted,
    sqrt,
    store,
    width,
)
from ..._model.measures import DEPENDENT
from .vectors import add_multiple, along_spike, clear, copy, dot, dots
from .workspace import ALIGNMENT, FIRST_OVERLAP, SUBSPACE_OVERLAP, Workspace, kinds, routine

_BISECTIONS = 40


@routine
def measure_set(work: Workspace, held_out: bool) -> None:
    """Only the dense engine has sets, and this routine."""


@inline
def _over_length(like: Lanes, work: Workspace, neuron: int) -> Lanes:
    """A neuron of length 0 has no direction, and counts as orthogonal to all."""
    squared = load(like, work.neurons.norms, neuron * width(like))
    return select(like < squared, 1.0 / sqrt(squared), like)


@routine
def alignment(work: Workspace) -> None:
    """As `measures.alignment`, with the spikes for goals if there are no labels."""
    like, neurons, labelled = kinds(work)[0], work.neurons, work.chunk.labelled
    lanes, goals = width(like), work.law.rank if labelled else work.law.spike_count
    scales, least = work.chunk.slopes, like + 1.0
    for j in range(neurons.width):
        store(scales, j * lanes, _over_length(like, work, j))
    for goal in range(goals):
        best = like - 1.0
        for j in range(neurons.width):
            neuron, sign = (
                shifted(neurons.vectors, j * neurons.pitch),
                work.row.signs[j * goals + goal],
            )
            overlap = (
                load(like, neuron, goal * lanes)
                if labelled
                else along_spike(like, work, neuron, goal)
            )
            cosine = overlap * load(like, scales, j * lanes)
            gain = sign * (
                like + 1.0 if work.rule.trains_readout else load(like, neurons.top, j * lanes)
            )
            cosine = select(
                like < gain, cosine, select(gain < like, like - cosine, absolute(cosine))
            )
            best = select(best < cosine, cosine, best)
        least = select(best < least, best, least)
    store(work.row.values, work.row.columns.alignment * lanes, least)


@inline
def _project_directions(like: Lanes, axis: Lanes, work: Workspace) -> None:
    """Fill `cosines` with the Gram matrix of the directions' projections on the neurons' span."""
    neurons, row, rank, lanes = work.neurons, work.row, work.law.rank, width(like)
    clear(like, row.cosines, 0, rank * rank * lanes)
    for j in range(neurons.width):  # Gram and Schmidt's method
        own = shifted(row.span, j * neurons.pitch)
        copy(axis, own, shifted(neurons.vectors, j * neurons.pitch), neurons.length)
        for earlier in range(j):
            other = shifted(row.span, earlier * neurons.pitch)
            along = dot(like, axis, own, other, neurons.length)
            add_multiple(axis, own, like - along, other, neurons.length)
        left = dot(like, axis, own, own, neurons.length)
        is_new = DEPENDENT * load(like, neurons.norms, j * lanes) < left
        scale = select(is_new, 1.0 / sqrt(left), like)
        for i in range(0, neurons.length, width(axis)):
            store(own, i, load(axis, own, i) * scale)
        for r in range(rank):
            entries = shifted(row.cosines, r * rank * lanes)
            add_multiple(like, entries, load(like, own, r * lanes), own, (r + 1) * lanes)


@inline
def _all_beyond(like: Lanes, work: Workspace, cosine: Lanes) -> Lanes:
    """1 where every principal cosine is larger, which Gauss's elimination tells, and else 0."""
    rank, lanes, found = work.law.rank, width(like), like + 1.0
    matrix = shifted(work.row.cosines, rank * rank * lanes)
    copy(like, matrix, work.row.cosines, rank * rank * lanes)
    for r in range(rank - 1, -1, -1):
        entries = shifted(matrix, r * rank * lanes)
        pivot = load(like, entries, r * lanes) - cosine * cosine
        found = select(like < pivot, found, like)
        for other in range(r):
            factor = like - load(like, entries, other * lanes) / pivot
            add_multiple(
                like, shifted(matrix, other * rank * lanes), factor, entries, (other + 1) * lanes
            )
    return found


@routine
def subspace_overlap(work: Workspace, exact: bool) -> None:
    """By bisection. Unless it is to be `exact`, it is 1 above the watched level and 0 below it."""
    like, axis = kinds(work)
    _project_directions(like, axis, work)
    found, half = like, 0.5
    if not exact:
        found = _all_beyond(like, work, load(like, work.clock.levels, 0))
    elif work.law.rank == 1:
        found = sqrt(load(like, work.row.cosines, 0))
    else:
        for _ in range(_BISECTIONS):
            found, half = fma(half, _all_beyond(like, work, found + half), found), half / 2
    found = select(found < 1.0, found, like + 1.0)
    store(work.row.values, work.row.columns.subspace_overlap * width(like), found)


@inline
def _first_overlap(like: Lanes, work: Workspace) -> None:
    store(work.row.values, 0, load(like, work.neurons.vectors, 0) * _over_length(like, work, 0))


@inline
def watch_headline(like: Lanes, work: Workspace) -> None:
    """Fill the row's first column, well enough to tell whether it has reached its level."""
    if work.row.headline == FIRST_OVERLAP:
        _first_overlap(like, work)
    elif work.row.headline == ALIGNMENT:
        alignment(work)
    elif work.row.headline == SUBSPACE_OVERLAP:
        subspace_overlap(work, False)
    else:
        measure_set(work, work.row.columns.test_loss == 0)


@routine
def measure(work: Workspace, whole: bool) -> None:
    """Fill `row`. A pass over a set is costly, so without `whole` its loss stays as it was."""
    like, axis = kinds(work)
    lanes, neurons, row, weights = (
        width(like),
        work.neurons.width,
        work.row.values,
        work.neurons.vectors,
    )
    columns = work.row.columns
    if work.clock.step == 0:  # after a step, the update has left these
        size = like
        for j in range(neurons):
            neuron = shifted(weights, j * work.neurons.pitch)
            store(
                work.neurons.norms, j * lanes, dot(like, axis, neuron, neuron, work.neurons.length)
            )
            size = size + load(like, work.neurons.norms, j * lanes)
        store(work.neurons.size, 0, size)
    for held_out in range(2 if whole and work.sets.train.size else 0):
        measure_set(work, held_out)
    if columns.alignment >= 0:
        alignment(work)
    if columns.subspace_overlap >= 0:
        subspace_overlap(work, True)
    if work.row.headline == FIRST_OVERLAP:
        _first_overlap(like, work)
        scale = _over_length(like, work, 0)
        m1 = load(like, weights, 0)
        m2 = load(like, weights, lanes)
        store(weights, 0, like)  # subtracting them from the length would lose q's digits
        store(weights, lanes, like)
        store(row, 2 * lanes, sqrt(dot(like, axis, weights, weights, work.neurons.length)) * scale)
        store(row, lanes, m2 * scale)
        store(weights, 0, m1)
        store(weights, lanes, m2)
    for j in range(neurons):
        neuron = shifted(weights, j * work.neurons.pitch)
        if columns.overlap >= 0:
            copy(
                like,
                shifted(row, (columns.overlap + j * work.law.rank) * lanes),
                neuron,
                work.law.rank * lanes,
            )
        for spike in range(work.law.spike_count if columns.spike_overlap >= 0 else 0):
            column = columns.spike_overlap + j * work.law.spike_count + spike
            store(row, column * lanes, along_spike(like, work, neuron, spike))
        if columns.norm >= 0:
            store(row, (columns.norm + j) * lanes, sqrt(load(like, work.neurons.norms, j * lanes)))
        if columns.weights >= 0:
            copy(
                like,
                shifted(row, (columns.weights + j * work.neurons.d) * lanes),
                neuron,
                work.neurons.d * lanes,
            )
        if columns.gram >= 0:
            out = shifted(row, (columns.gram + j * neurons) * lanes)
            dots(work, weights, work.neurons.pitch, neurons, neuron, work.neurons.length, out)
    if columns.readout >= 0:  # the bias follows it in both
        copy(like, shifted(row, columns.readout * lanes), work.neurons.top, 2 * neurons * lanes)
