"""From the parameters to a row of the layout."""

from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, absolute, at, load, select, shifted, sqrt, store, width
from .routines import Space, kinds, routine
from .vectors import along_spike, dot, dots
from .workspace import FIRST_OVERLAP, SET_LOSS, SPIKES


@routine
def measure_set(space: Space, held_out: bool) -> None:
    """Only the dense engine has sets, and this routine."""


@inline
def _over_length(like: Lanes, space: Space, neuron: int) -> Lanes:
    """A neuron of length 0 has no direction, and counts as orthogonal to all."""
    squared = load(like, at(space.norms), neuron * width(like))
    return select(like < squared, 1.0 / sqrt(squared), like)


@routine
def headline(space: Space) -> None:
    """Fill the first column of `row`: m₁, the alignment, or a table's loss."""
    like = kinds(space)[0]
    lanes, weights = width(like), at(space.vectors)
    if space.headline_kind == FIRST_OVERLAP:
        store(at(space.row), 0, load(like, weights, 0) * _over_length(like, space, 0))
        return
    if space.headline_kind == SET_LOSS:
        measure_set(space, space.test_loss_column == 0)
        return
    scales, least = at(space.slopes), like + 1.0
    for j in range(space.width):
        store(scales, j * lanes, _over_length(like, space, j))
    for goal in range(space.spike_count if space.headline_kind == SPIKES else space.rank):
        best = like
        for j in range(space.width):
            neuron = shifted(weights, j * space.pitch)
            if space.headline_kind == SPIKES:
                overlap = along_spike(like, space, neuron, goal)
            else:
                overlap = load(like, neuron, goal * lanes)
            cosine = absolute(overlap) * load(like, scales, j * lanes)
            best = select(best < cosine, cosine, best)
        least = select(best < least, best, least)
    store(at(space.row), 0, least)


@inline
def _copy(like: Lanes, row: Pointer, column: int, source: Pointer, count: int) -> None:
    for i in range(0, count * width(like), width(like)):
        store(row, column * width(like) + i, load(like, source, i))


@routine
def measure(space: Space, whole: bool) -> None:
    """Fill `row`. A pass over a set is costly, so without `whole` its loss stays as it was."""
    like, axis = kinds(space)
    lanes, neurons, row, weights = width(like), space.width, at(space.row), at(space.vectors)
    if space.step == 0:  # after a step, the update has left these
        size = like
        for j in range(neurons):
            neuron = shifted(weights, j * space.pitch)
            store(at(space.norms), j * lanes, dot(like, axis, neuron, neuron, space.length))
            size = size + load(like, at(space.norms), j * lanes)
        store(at(space.size), 0, size)
    for held_out in range(2 if whole and space.set_size else 0):
        measure_set(space, held_out)
    if space.headline_kind != SET_LOSS:
        headline(space)
    if space.headline_kind == FIRST_OVERLAP:
        scale = _over_length(like, space, 0)
        m1 = load(like, weights, 0)
        m2 = load(like, weights, lanes)
        store(weights, 0, like)  # subtracting them from the length would lose q's digits
        store(weights, lanes, like)
        store(row, 2 * lanes, sqrt(dot(like, axis, weights, weights, space.length)) * scale)
        store(row, lanes, m2 * scale)
        store(weights, 0, m1)
        store(weights, lanes, m2)
    for j in range(neurons):
        neuron = shifted(weights, j * space.pitch)
        if space.overlap_column >= 0:
            _copy(like, row, space.overlap_column + j * space.rank, neuron, space.rank)
        for spike in range(space.spike_count if space.spike_overlap_column >= 0 else 0):
            column = space.spike_overlap_column + j * space.spike_count + spike
            store(row, column * lanes, along_spike(like, space, neuron, spike))
        if space.norm_column >= 0:
            store(
                row, (space.norm_column + j) * lanes, sqrt(load(like, at(space.norms), j * lanes))
            )
        if space.weights_column >= 0:
            _copy(like, row, space.weights_column + j * space.d, neuron, space.d)
        if space.gram_column >= 0:
            out = shifted(row, (space.gram_column + j * neurons) * lanes)
            dots(space, weights, space.pitch, neurons, neuron, space.length, out)
    if space.readout_column >= 0:  # the bias follows it in both
        _copy(like, row, space.readout_column, at(space.top), 2 * neurons)
