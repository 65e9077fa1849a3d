"""From a chunk of samples to their labels, their losses, and the gradient.

`layer` is the room that one number for each neuron takes, in all the lanes.
"""

from ..._compile.abi import evaluate
from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, fma, load, shifted, store, width
from .classes import class_factors, class_losses, largest_of
from .structure import in_frame, shape_sample
from .vectors import add_multiple, clear, dots, sample, scale_along_spikes
from .workspace import Workspace, kinds, routine


@inline
def stretch_and_label(like: Lanes, work: Workspace, first: int, count: int, words: Pointer) -> None:
    """Turn these rows of standard normals into features, and add the teacher's part to `labels`."""
    law, lanes, rank = work.law, width(like), work.law.rank
    for number in range(count):
        row = sample(work, first + number)
        if work.structure.is_present:
            shape_sample(work, first + number, words)
            row = in_frame(work, row)
        else:
            scale_along_spikes(like, work, row, law.stretches)
        for direction in range(rank):
            field = load(like, row, direction * lanes)
            store(law.fields, (direction * count + number) * lanes, field)
    if not law.teacher.address:
        return
    terms, labels = rank if law.committee else 1, shifted(work.chunk.labels, first * lanes)
    if work.neurons.outputs > 1:
        for number in range(0, count * lanes, lanes):
            winner = largest_of(like, shifted(law.fields, number), rank, count * lanes)[1]
            store(labels, number, winner)
        return
    unused, numbers = shifted(law.values, rank * count * lanes), law.teacher.parameters
    evaluate(law.teacher.address, law.fields, law.values, unused, terms * count * lanes, numbers, 0)
    for number in range(count):
        label = load(like, labels, number * lanes)
        for term in range(terms):
            weight = law.readout[term] if law.committee else 1.0
            label = fma(weight, load(like, law.values, (term * count + number) * lanes), label)
        store(labels, number * lanes, label)


@routine
def forward(work: Workspace, count: int, with_slopes: int) -> None:
    """Fill `losses` and their slopes `outer`, or for an autoencoder the rows after the samples."""
    like, axis = kinds(work)
    neurons, chunk, lanes = work.neurons, work.chunk, width(like)
    weights, pitch, length = neurons.vectors, neurons.pitch, neurons.length
    layer, inputs, values = neurons.width * lanes, chunk.factors, chunk.activations
    readout, bias = neurons.top, shifted(neurons.top, neurons.outputs * layer)
    for number in range(count):
        fields = shifted(chunk.fields, number * layer)
        if not work.clock.ahead:
            dots(work, weights, pitch, neurons.width, sample(work, number), length, fields)
        for j in range(0, layer, lanes):
            store(inputs, number * layer + j, load(like, fields, j) + load(like, bias, j))
    f = neurons.activation
    evaluate(f.address, inputs, values, chunk.slopes, count * layer, f.parameters, with_slopes)
    if not chunk.labelled:
        for number in range(count):
            rebuilt = sample(work, chunk.size + number)
            clear(axis, rebuilt, 0, length)
            for j in range(neurons.width):
                value = load(like, values, number * layer + j * lanes)
                add_multiple(axis, rebuilt, value, shifted(weights, j * pitch), length)
        return
    if neurons.outputs > 1:
        class_losses(work, count, with_slopes)
        return
    outputs, f = chunk.outputs, chunk.loss
    for number in range(count):
        output = like
        for j in range(0, layer, lanes):
            output = fma(load(like, readout, j), load(like, values, number * layer + j), output)
        store(outputs, number * lanes, output)
        store(outputs, (count + number) * lanes, load(like, chunk.labels, number * lanes))
    size = count * lanes
    evaluate(f.address, outputs, chunk.losses, chunk.outer, size, f.parameters, with_slopes)


@routine
def backward(work: Workspace, count: int, share: float, fresh: bool) -> None:
    """Add these samples' gradients, each times `share`. With `fresh`, begin from nothing.

    A sample's gradient for a neuron is its entry of `factors` times the sample. An autoencoder's
    has a multiple of the reconstruction too.
    """
    like, axis = kinds(work)
    neurons, chunk, rule, lanes = work.neurons, work.chunk, work.rule, width(like)
    layer, pitch, length, top = neurons.width * lanes, neurons.pitch, neurons.length, neurons.top
    values, slopes, factors = chunk.activations, chunk.slopes, chunk.factors
    trains_top, top_size = (rule.trains_readout | rule.trains_bias, (neurons.outputs + 1) * layer)
    top_gradient = shifted(top, 3 * top_size)
    if fresh and trains_top:
        clear(like, top_gradient, 0, top_size)
    if fresh and not rule.gradient_is_sample:
        for j in range(neurons.width):
            clear(axis, neurons.gradient, j * pitch, j * pitch + length)
    for number in range(count):
        first = number * layer
        if neurons.outputs > 1:
            class_factors(work, number, share, top_gradient)
        elif chunk.labelled:
            outer = share * load(like, chunk.outer, number * lanes)
            for j in range(0, layer, lanes):
                pull = outer * load(like, top, j)
                store(factors, first + j, pull * load(like, slopes, first + j))
            if trains_top:
                add_multiple(like, top_gradient, outer, shifted(values, first), layer)
                bias_gradient = shifted(top_gradient, layer)
                add_multiple(like, bias_gradient, 1.0, shifted(factors, first), layer)
        else:
            rebuilt = sample(work, chunk.size + number)
            overlaps = shifted(factors, (chunk.size + number) * layer)
            dots(work, neurons.vectors, pitch, neurons.width, rebuilt, length, overlaps)
            for j in range(0, layer, lanes):
                value, slope = load(like, values, first + j), load(like, slopes, first + j)
                error = load(like, overlaps, j) - load(like, chunk.fields, first + j)
                store(factors, first + j, 2 * share * (error * slope - value))
                store(overlaps, j, 2 * share * value)
    if not rule.gradient_is_sample:
        accumulate(work, 0, count, neurons.gradient, length)
    if not chunk.labelled:
        accumulate(work, chunk.size, count, neurons.gradient, length)


@routine
def accumulate(work: Workspace, first: int, count: int, gradient: Pointer, length: int) -> None:
    """Add these rows, times their `factors`, to each neuron's gradient."""
    like, axis = kinds(work)
    lanes, neurons, pitch = width(like), work.neurons.width, work.neurons.pitch
    layer, whole = neurons * lanes, first + (count & -4)
    for number in range(first, whole, 4):
        a, b = sample(work, number), sample(work, number + 1)
        c, d = sample(work, number + 2), sample(work, number + 3)
        for j in range(neurons):
            factors = shifted(work.chunk.factors, number * layer + j * lanes)
            total = shifted(gradient, j * pitch)
            of_a, of_b = load(like, factors, 0), load(like, factors, layer)
            of_c, of_d = load(like, factors, 2 * layer), load(like, factors, 3 * layer)
            for i in range(0, length, width(axis)):
                with_a = fma(of_a, load(axis, a, i), load(axis, total, i))
                partial = fma(of_b, load(axis, b, i), with_a)
                store(total, i, fma(of_d, load(axis, d, i), fma(of_c, load(axis, c, i), partial)))
    for number in range(whole, first + count):
        for j in range(neurons):
            factor = load(like, work.chunk.factors, number * layer + j * lanes)
            add_multiple(axis, shifted(gradient, j * pitch), factor, sample(work, number), length)
