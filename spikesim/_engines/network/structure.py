"""What a spectrum and clusters add to a step: shaping samples, and a frame that is not the axes."""

from ..._compile.jit import inline
from ..._compile.records import RandomWords
from ..._compile.simd import Lanes, Pointer, fma, load, select, shifted, store, width
from .vectors import add_multiple, along_spike, clear, dots, normals, sample, scale_along_spikes
from .workspace import Workspace, kinds, routine


@inline
def in_frame(work: Workspace, x: Pointer) -> Pointer:
    """The coordinates of x on the frame. The next call overwrites them."""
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
    structure, lanes, columns = work.structure, width(like), work.law.frame_axes + 2
    for column in range(columns):
        value = like + structure.clusters[column]
        for cluster in range(1, structure.cluster_count):
            beyond = like + structure.thresholds[cluster - 1] < normal
            value = select(beyond, like + structure.clusters[cluster * columns + column], value)
        if column == 0:
            store(work.chunk.scales, number * lanes, value)
        elif column == 1:
            label = load(like, work.chunk.labels, number * lanes)
            store(work.chunk.labels, number * lanes, label + value)
        else:
            scale, place = load(like, work.chunk.scales, number * lanes), (column - 2) * lanes
            store(structure.shift, place, fma(scale, load(like, structure.shift, place), value))
    if structure.is_scaled:
        row, scale = sample(work, number), load(like, work.chunk.scales, number * lanes)
        for i in range(0, work.neurons.length, width(axis)):
            store(row, i, load(axis, row, i) * scale)


@routine
def shape_sample(work: Workspace, number: int, words: RandomWords) -> None:
    """Turn this row of standard normals into features, as `Distribution.shaped` does."""
    like, axis = kinds(work)
    structure, frame, lanes, axes = work.structure, work.frame, width(like), work.law.frame_axes
    row = sample(work, number)
    normals(work, structure.extras, structure.extras_length, words)
    clear(like, structure.shift, 0, axes * lanes)
    if frame.length:
        if structure.has_spectrum:
            multiply(axis, row, structure.deviations, work.neurons.length)
        elif work.law.spike_count:
            in_frame(work, row)
        for spike in range(work.law.spike_count):
            if structure.has_spectrum:
                place = (spike + (structure.cluster_count > 0)) * lanes
                normal = load(like, structure.extras, place)
            else:
                normal = along_spike(like, work, frame.inside, spike)
            for i in range(axes):
                shift = load(like, structure.shift, i * lanes)
                pushed = fma(structure.pushes[spike * axes + i], normal, shift)
                store(structure.shift, i * lanes, pushed)
    else:
        scale_along_spikes(like, work, row, work.law.stretches)
    if structure.cluster_count:
        _join_cluster(like, axis, work, number, load(like, structure.extras, 0))
    if not frame.length:
        add_multiple(like, row, 1.0, structure.shift, axes * lanes)
    elif structure.cluster_count or work.law.spike_count:
        for i in range(axes):
            direction = shifted(frame.rows, i * frame.length)
            add_multiple(axis, row, load(like, structure.shift, i * lanes), direction, frame.length)


@routine
def precondition(work: Workspace, x: Pointer) -> None:
    """Multiply x by the inverse covariance, as `Distribution.inverse_covariance` gives it."""
    like, axis = kinds(work)
    structure, lanes, length = work.structure, width(like), work.structure.correction_length
    multiply(axis, x, structure.inverse_variances, work.neurons.length)
    inside = in_frame(work, x)
    for i in range(work.law.frame_axes):
        store(structure.shift, i * lanes, like - load(like, inside, i * lanes))
    for i in range(work.law.frame_axes):
        factor = load(like, structure.shift, i * lanes)
        add_multiple(like, x, factor, shifted(structure.corrections, i * length), length)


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
            span = shifted(frame.spans, 3 * block)
            first, stop, stride = span[0], span[1], span[2]
            gram = shifted(row.values, (row.columns.block_gram + block * count * count) * lanes)
            for other in range(j + 1):
                y, total = shifted(neurons.vectors, other * neurons.pitch), like
                for i in range(first * lanes, min(stop * lanes, neurons.length), stride * lanes):
                    total = fma(load(like, x, i), load(like, y, i), total)
                store(gram, (j * count + other) * lanes, total)
                store(gram, (other * count + j) * lanes, total)
