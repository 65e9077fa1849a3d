"""From a chunk of samples to their labels, their losses, and the gradient."""

from ..._compile.abi import evaluate
from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, at, fma, load, shifted, store, width
from .routines import Space, kinds, routine
from .vectors import add_multiple, clear, dots, sample, scale_along_spikes


@inline
def stretch_and_label(like: Lanes, space: Space, first: int, count: int) -> None:
    """Turn these rows of standard normals into features, and add the teacher's part to `labels`."""
    lanes, rank, z = width(like), space.rank, at(space.teacher_fields)
    for number in range(count):
        row = sample(space, first + number)
        scale_along_spikes(like, space, row, at(space.stretches))
        for direction in range(rank):
            store(z, (direction * count + number) * lanes, load(like, row, direction * lanes))
    if not space.supervised:
        return
    terms, values = rank if space.committee else 1, at(space.teacher_values)
    unused, labels = shifted(values, rank * count * lanes), shifted(at(space.labels), first * lanes)
    evaluate(space.teacher, z, values, unused, terms * count * lanes, at(space.teacher_numbers), 0)
    for number in range(count):
        label = load(like, labels, number * lanes)
        for term in range(terms):
            weight = at(space.teacher_readout)[term] if space.committee else 1.0
            label = fma(weight, load(like, values, (term * count + number) * lanes), label)
        store(labels, number * lanes, label)


@routine
def forward(space: Space, count: int, with_slopes: int) -> None:
    """Fill `losses` and their slopes `outer`, or for an autoencoder the rows after the samples."""
    like, axis = kinds(space)
    lanes, neurons, pitch, length = width(like), space.width, space.pitch, space.length
    weights, fields, each = at(space.vectors), at(space.fields), space.width * width(like)
    readout, bias, inputs = at(space.top), shifted(at(space.top), each), at(space.factors)
    for number in range(count):
        own = shifted(fields, number * each)
        if not space.ahead:
            dots(space, weights, pitch, neurons, sample(space, number), length, own)
        for j in range(0, each, lanes):
            store(inputs, number * each + j, load(like, own, j) + load(like, bias, j))
    values, numbers = at(space.activations), at(space.student_numbers)
    evaluate(space.student, inputs, values, at(space.slopes), count * each, numbers, with_slopes)
    if not space.supervised:
        for number in range(count):
            rebuilt = sample(space, space.chunk + number)
            clear(axis, rebuilt, 0, length)
            for j in range(neurons):
                value = load(like, values, number * each + j * lanes)
                add_multiple(axis, rebuilt, value, shifted(weights, j * pitch), length)
        return
    outputs = at(space.outputs)
    for number in range(count):
        output = like
        for j in range(0, each, lanes):
            output = fma(load(like, readout, j), load(like, values, number * each + j), output)
        store(outputs, number * lanes, output)
        store(outputs, (count + number) * lanes, load(like, at(space.labels), number * lanes))
    losses, numbers = at(space.losses), at(space.loss_numbers)
    evaluate(space.loss, outputs, losses, at(space.outer), count * lanes, numbers, with_slopes)


@routine
def backward(space: Space, count: int, share: float, fresh: bool) -> None:
    """Add these samples' gradients, each times `share`. With `fresh`, begin from nothing.

    A sample's gradient for a neuron is its entry of `factors` times the sample. An autoencoder's
    has a multiple of the reconstruction too.
    """
    like, axis = kinds(space)
    lanes, each, factors = width(like), space.width * width(like), at(space.factors)
    values, slopes, top = at(space.activations), at(space.slopes), at(space.top)
    trains_top, top_gradient = space.trains_readout | space.trains_bias, shifted(top, 6 * each)
    if fresh and trains_top:
        clear(like, top_gradient, 0, 2 * each)
    if fresh and not space.gradient_is_sample:
        for j in range(space.width):
            clear(axis, at(space.gradient), j * space.pitch, j * space.pitch + space.length)
    for number in range(count):
        first, later = number * each, (space.chunk + number) * each
        if space.supervised:
            outer = share * load(like, at(space.outer), number * lanes)
            for j in range(0, each, lanes):
                store(
                    factors, first + j, outer * load(like, top, j) * load(like, slopes, first + j)
                )
            if trains_top:
                add_multiple(like, top_gradient, outer, shifted(values, first), each)
                add_multiple(like, shifted(top_gradient, each), 1.0, shifted(factors, first), each)
            continue
        rebuilt, overlaps = sample(space, space.chunk + number), shifted(factors, later)
        dots(space, at(space.vectors), space.pitch, space.width, rebuilt, space.length, overlaps)
        for j in range(0, each, lanes):
            value = load(like, values, first + j)
            error = load(like, overlaps, j) - load(like, at(space.fields), first + j)
            store(factors, first + j, 2 * share * (error * load(like, slopes, first + j) - value))
            store(overlaps, j, 2 * share * value)
    if not space.gradient_is_sample:
        accumulate(space, 0, count, at(space.gradient), space.length)
    if not space.supervised:
        accumulate(space, space.chunk, count, at(space.gradient), space.length)


@routine
def accumulate(space: Space, first: int, count: int, gradient: Pointer, length: int) -> None:
    """Add these rows, times their `factors`, to each neuron's gradient."""
    like, axis = kinds(space)
    lanes, neurons, pitch, each = width(like), space.width, space.pitch, space.width * width(like)
    whole = first + (count & -4)
    for number in range(first, whole, 4):
        a, b = sample(space, number), sample(space, number + 1)
        c, d = sample(space, number + 2), sample(space, number + 3)
        for j in range(neurons):
            own = shifted(at(space.factors), number * each + j * lanes)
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
            factor = load(like, at(space.factors), number * each + j * lanes)
            add_multiple(axis, shifted(gradient, j * pitch), factor, sample(space, number), length)
