"""What a spectrum and clusters add to a step: shaping samples, and a frame that is not the axes."""

from ..._compile.jit import inline
from ..._compile.records import RandomWords
from ..._compile.simd import Lanes, Pointer, fma, load, select, shifted, store, width
from .vectors import add_multiple, clear, dots, normals, sample, scale_along_spikes
from .workspace import Workspace, kinds, routine


@inline
def in_frame(work: Workspace, x: Pointer) -> Pointer:
    """Its coordinates on the frame, which hold until the next call."""
    frame = work.frame
    if not frame.length:
        return x
    dots(work, frame.rows, frame.length, work.law.frame_axes, x, frame.length, frame.inside)
    return frame.inside


@inline
def multiply(axis: Lanes, x: Pointer, factors: Pointer, length: int) -> None:
    for i in range(0, length, width(axis)):
        store(x, i, load(axis, x, i) * load(axis, factors, i))


@inline
def _join_cluster(like: Lanes, axis: Lanes, work: Workspace, number: int, normal: Lanes) -> None:
    """Scale the sample and its `shift`, and add the mean to that. Each lane has its own cluster."""
    own, lanes, columns = work.structure, width(like), work.law.frame_axes + 2
    for column in range(columns):
        value = like + own.clusters[column]
        for cluster in range(1, own.cluster_count):
            beyond = like + own.thresholds[cluster - 1] < normal
            value = select(beyond, like + own.clusters[cluster * columns + column], value)
        if column == 0:
            store(work.chunk.scales, number * lanes, value)
        elif column == 1:
            label = load(like, work.chunk.labels, number * lanes)
            store(work.chunk.labels, number * lanes, label + value)
        else:
            scale, place = load(like, work.chunk.scales, number * lanes), (column - 2) * lanes
            store(own.shift, place, fma(scale, load(like, own.shift, place), value))
    if own.is_scaled:
        row, scale = sample(work, number), load(like, work.chunk.scales, number * lanes)
        for i in range(0, work.neurons.length, width(axis)):
            store(row, i, load(axis, row, i) * scale)


@routine
def shape_sample(work: Workspace, number: int, words: RandomWords) -> None:
    """Turn this row of standard normals into features, as `Distribution.shaped` does."""
    like, axis = kinds(work)
    own, frame, lanes, axes = work.structure, work.frame, width(like), work.law.frame_axes
    row = sample(work, number)
    normals(work, own.extras, own.extras_length, words)
    clear(like, own.shift, 0, axes * lanes)
    if frame.length:
        multiply(axis, row, own.deviations, work.neurons.length)
        for spike in range(work.law.spike_count):
            normal = load(like, own.extras, (spike + (own.cluster_count > 0)) * lanes)
            for i in range(axes):
                pushed = fma(own.pushes[spike * axes + i], normal, load(like, own.shift, i * lanes))
                store(own.shift, i * lanes, pushed)
    else:
        scale_along_spikes(like, work, row, work.law.stretches)
    if own.cluster_count:
        _join_cluster(like, axis, work, number, load(like, own.extras, 0))
    if not frame.length:
        add_multiple(like, row, 1.0, own.shift, axes * lanes)
    elif own.cluster_count or work.law.spike_count:
        for i in range(axes):
            direction = shifted(frame.rows, i * frame.length)
            add_multiple(axis, row, load(like, own.shift, i * lanes), direction, frame.length)


@routine
def precondition(work: Workspace, x: Pointer) -> None:
    """By the scales and the rows of `Distribution.inverse_covariance`."""
    like, axis = kinds(work)
    own, lanes, length = work.structure, width(like), work.structure.correction_length
    multiply(axis, x, own.inverse_variances, work.neurons.length)
    inside = in_frame(work, x)
    for i in range(work.law.frame_axes):
        store(own.shift, i * lanes, like - load(like, inside, i * lanes))
    for i in range(work.law.frame_axes):
        factor = load(like, own.shift, i * lanes)
        add_multiple(like, x, factor, shifted(own.corrections, i * length), length)


@routine
def measure_blocks(work: Workspace) -> None:
    """Fill the row's `named` and `block_gram`, as `Space.block_grams` does."""
    like, neurons, frame, row = kinds(work)[0], work.neurons, work.frame, work.row
    lanes, count = width(like), work.neurons.width
    for j in range(count):
        x = shifted(neurons.vectors, j * neurons.pitch)
        for i in range(frame.named):
            column = row.columns.named + j * frame.named + i
            store(row.values, column * lanes, load(like, x, frame.places[i] * lanes))
        for block in range(frame.blocks):
            first, stop, stride = (
                frame.spans[3 * block],
                frame.spans[3 * block + 1],
                frame.spans[3 * block + 2],
            )
            gram = shifted(row.values, (row.columns.block_gram + block * count * count) * lanes)
            for other in range(j + 1):
                y, total = shifted(neurons.vectors, other * neurons.pitch), like
                for i in range(first * lanes, min(stop * lanes, neurons.length), stride * lanes):
                    total = fma(load(like, x, i), load(like, y, i), total)
                store(gram, (j * count + other) * lanes, total)
                store(gram, (other * count + j) * lanes, total)
