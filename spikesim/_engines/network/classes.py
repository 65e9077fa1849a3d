"""Several outputs on shared neurons, one for each class, as `Classification` has them."""

from ..._compile.abi import evaluate
from ..._compile.elementary import exp, log
from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, absolute, fma, load, select, shifted, store, width
from .vectors import add_multiple, dot
from .workspace import Workspace, kinds, routine


@inline
def largest_of(like: Lanes, values: Pointer, count: int, stride: int) -> tuple[Lanes, Lanes]:
    """It, and its place."""
    largest, place = load(like, values, 0), like
    for k in range(1, count):
        value = load(like, values, k * stride)
        largest, place = (
            select(largest < value, value, largest),
            select(largest < value, like + float(k), place),
        )
    return largest, place


@inline
def _cross_entropy(
    like: Lanes, outputs: Pointer, targets: Pointer, slopes: Pointer, count: int
) -> Lanes:
    lanes = width(like)
    largest, total, own = largest_of(like, outputs, count, lanes)[0], like, like
    for k in range(0, count * lanes, lanes):
        lowered = load(like, outputs, k) - largest
        store(slopes, k, exp(lowered))
        total, own = total + load(like, slopes, k), fma(load(like, targets, k), lowered, own)
    for k in range(0, count * lanes, lanes):
        store(slopes, k, load(like, slopes, k) / total - load(like, targets, k))
    return log(total) - own


@routine
def class_losses(work: Workspace, count: int, with_slopes: int) -> None:
    """From the chunk's `activations` to each sample's `outputs`, their slopes and its loss."""
    like, chunk, classes = kinds(work)[0], work.chunk, work.neurons.outputs
    lanes = width(like)
    each, pitch = work.neurons.width * lanes, classes * lanes
    targets = shifted(chunk.outputs, count * pitch)
    for number in range(count):
        values, label = (
            shifted(chunk.activations, number * each),
            load(like, chunk.labels, number * lanes),
        )
        for k in range(classes):
            place, readout = number * pitch + k * lanes, shifted(work.neurons.top, k * each)
            store(chunk.outputs, place, dot(like, like, readout, values, each))
            store(
                targets,
                place,
                select(absolute(label - float(k)) < 0.5, like + 1.0, like + chunk.other_target),
            )
    if chunk.loss.address:
        numbers = chunk.loss.parameters
        evaluate(
            chunk.loss.address,
            chunk.outputs,
            chunk.losses,
            chunk.outer,
            count * pitch,
            numbers,
            with_slopes,
        )
    for number in range(count):
        loss, first = like, number * pitch
        if chunk.loss.address:
            for k in range(first, first + pitch, lanes):
                loss = loss + load(like, chunk.losses, k)
        else:
            outputs, slopes = shifted(chunk.outputs, first), shifted(chunk.outer, first)
            loss = _cross_entropy(like, outputs, shifted(targets, first), slopes, classes)
        store(chunk.losses, number * lanes, loss)


@routine
def class_factors(work: Workspace, number: int, share: float, top_gradient: Pointer) -> None:
    """Fill this sample's `factors`, and add to the gradient of the readout and the bias."""
    like, chunk, classes = kinds(work)[0], work.chunk, work.neurons.outputs
    lanes, each = width(like), work.neurons.width * width(like)
    outer, factors = (
        shifted(chunk.outer, number * classes * lanes),
        shifted(chunk.factors, number * each),
    )
    for j in range(0, each, lanes):
        pulled = like
        for k in range(classes):
            pulled = fma(
                load(like, outer, k * lanes), load(like, work.neurons.top, k * each + j), pulled
            )
        store(factors, j, share * pulled * load(like, chunk.slopes, number * each + j))
    if work.rule.trains_readout | work.rule.trains_bias:
        values = shifted(chunk.activations, number * each)
        for k in range(classes):
            slope = share * load(like, outer, k * lanes)
            add_multiple(like, shifted(top_gradient, k * each), slope, values, each)
        add_multiple(like, shifted(top_gradient, classes * each), 1.0, factors, each)


@inline
def credit(outputs: Pointer, count: int, label: float) -> float:
    """1 if the label's output is the largest, which outputs that tie share."""
    largest, tied = largest_of(0.0, outputs, count, 1)[0], 0
    for k in range(count):
        tied += outputs[k] == largest
    return 1 / tied if outputs[int(label)] == largest else 0.0
