"""From a chunk of samples to their labels, their losses, and the gradient."""

from ..._compile.abi import evaluate
from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, fma, load, shifted, store, width
from .vectors import add_multiple, clear, dots, sample, scale_along_spikes
from .workspace import Workspace, kinds, routine


@inline
def stretch_and_label(like: Lanes, work: Workspace, first: int, count: int) -> None:
    """Turn these rows of standard normals into features, and add the teacher's part to `labels`."""
    lanes, rank, z = width(like), work.law.rank, work.law.fields
    for number in range(count):
        row = sample(work, first + number)
        scale_along_spikes(like, work, row, work.law.stretches)
        for direction in range(rank):
            store(z, (direction * count + number) * lanes, load(like, row, direction * lanes))
    if not work.chunk.labelled:
        return
    terms, values = rank if work.law.committee else 1, work.law.values
    unused, labels = (
        shifted(values, rank * count * lanes),
        shifted(work.chunk.labels, first * lanes),
    )
    evaluate(
        work.law.teacher.address,
        z,
        values,
        unused,
        terms * count * lanes,
        work.law.teacher.parameters,
        0,
    )
    for number in range(count):
        label = load(like, labels, number * lanes)
        for term in range(terms):
            weight = work.law.readout[term] if work.law.committee else 1.0
            label = fma(weight, load(like, values, (term * count + number) * lanes), label)
        store(labels, number * lanes, label)


@routine
def forward(work: Workspace, count: int, with_slopes: int) -> None:
    """Fill `losses` and their slopes `outer`, or for an autoencoder the rows after the samples."""
    like, axis = kinds(work)
    lanes, neurons, pitch, length = (
        width(like),
        work.neurons.width,
        work.neurons.pitch,
        work.neurons.length,
    )
    weights, fields, each = (
        work.neurons.vectors,
        work.chunk.fields,
        work.neurons.width * width(like),
    )
    readout, bias, inputs = work.neurons.top, shifted(work.neurons.top, each), work.chunk.factors
    for number in range(count):
        own = shifted(fields, number * each)
        if not work.clock.ahead:
            dots(work, weights, pitch, neurons, sample(work, number), length, own)
        for j in range(0, each, lanes):
            store(inputs, number * each + j, load(like, own, j) + load(like, bias, j))
    values, numbers = work.chunk.activations, work.neurons.activation.parameters
    evaluate(
        work.neurons.activation.address,
        inputs,
        values,
        work.chunk.slopes,
        count * each,
        numbers,
        with_slopes,
    )
    if not work.chunk.labelled:
        for number in range(count):
            rebuilt = sample(work, work.chunk.size + number)
            clear(axis, rebuilt, 0, length)
            for j in range(neurons):
                value = load(like, values, number * each + j * lanes)
                add_multiple(axis, rebuilt, value, shifted(weights, j * pitch), length)
        return
    outputs = work.chunk.outputs
    for number in range(count):
        output = like
        for j in range(0, each, lanes):
            output = fma(load(like, readout, j), load(like, values, number * each + j), output)
        store(outputs, number * lanes, output)
        store(outputs, (count + number) * lanes, load(like, work.chunk.labels, number * lanes))
    losses, numbers = work.chunk.losses, work.chunk.loss.parameters
    evaluate(
        work.chunk.loss.address,
        outputs,
        losses,
        work.chunk.outer,
        count * lanes,
        numbers,
        with_slopes,
    )


@routine
def backward(work: Workspace, count: int, share: float, fresh: bool) -> None:
    """Add these samples' gradients, each times `share`. With `fresh`, begin from nothing.

    A sample's gradient for a neuron is its entry of `factors` times the sample. An autoencoder's
    has a multiple of the reconstruction too.
    """
    like, axis = kinds(work)
    lanes, each, factors = width(like), work.neurons.width * width(like), work.chunk.factors
    values, slopes, top = work.chunk.activations, work.chunk.slopes, work.neurons.top
    trains_top, top_gradient = (
        work.rule.trains_readout | work.rule.trains_bias,
        shifted(top, 6 * each),
    )
    if fresh and trains_top:
        clear(like, top_gradient, 0, 2 * each)
    if fresh and not work.rule.gradient_is_sample:
        for j in range(work.neurons.width):
            clear(
                axis,
                work.neurons.gradient,
                j * work.neurons.pitch,
                j * work.neurons.pitch + work.neurons.length,
            )
    for number in range(count):
        first, later = number * each, (work.chunk.size + number) * each
        if work.chunk.labelled:
            outer = share * load(like, work.chunk.outer, number * lanes)
            for j in range(0, each, lanes):
                store(
                    factors, first + j, outer * load(like, top, j) * load(like, slopes, first + j)
                )
            if trains_top:
                add_multiple(like, top_gradient, outer, shifted(values, first), each)
                add_multiple(like, shifted(top_gradient, each), 1.0, shifted(factors, first), each)
            continue
        rebuilt, overlaps = sample(work, work.chunk.size + number), shifted(factors, later)
        dots(
            work,
            work.neurons.vectors,
            work.neurons.pitch,
            work.neurons.width,
            rebuilt,
            work.neurons.length,
            overlaps,
        )
        for j in range(0, each, lanes):
            value = load(like, values, first + j)
            error = load(like, overlaps, j) - load(like, work.chunk.fields, first + j)
            store(factors, first + j, 2 * share * (error * load(like, slopes, first + j) - value))
            store(overlaps, j, 2 * share * value)
    if not work.rule.gradient_is_sample:
        accumulate(work, 0, count, work.neurons.gradient, work.neurons.length)
    if not work.chunk.labelled:
        accumulate(work, work.chunk.size, count, work.neurons.gradient, work.neurons.length)


@routine
def accumulate(work: Workspace, first: int, count: int, gradient: Pointer, length: int) -> None:
    """Add these rows, times their `factors`, to each neuron's gradient."""
    like, axis = kinds(work)
    lanes, neurons, pitch, each = (
        width(like),
        work.neurons.width,
        work.neurons.pitch,
        work.neurons.width * width(like),
    )
    whole = first + (count & -4)
    for number in range(first, whole, 4):
        a, b = sample(work, number), sample(work, number + 1)
        c, d = sample(work, number + 2), sample(work, number + 3)
        for j in range(neurons):
            own = shifted(work.chunk.factors, number * each + j * lanes)
            total = shifted(gradient, j * pitch)
            of_a, of_b = load(like, own, 0), load(like, own, each)
            of_c, of_d = load(like, own, 2 * each), load(like, own, 3 * each)
            for i in range(0, length, width(axis)):
                some = fma(
                    of_b, load(axis, b, i), fma(of_a, load(axis, a, i), load(axis, total, i))
                )
                store(total, i, fma(of_d, load(axis, d, i), fma(of_c, load(axis, c, i), some)))
    for number in range(whole, first + count):
        for j in range(neurons):
            factor = load(like, work.chunk.factors, number * each + j * lanes)
            add_multiple(axis, shifted(gradient, j * pitch), factor, sample(work, number), length)
