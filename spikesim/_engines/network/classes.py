"""Several outputs on shared neurons, one for each class, as `Classification` has them."""

from ..._compile.abi import evaluate
from ..._compile.elementary import exp, log
from ..._compile.jit import inline
from ..._compile.simd import Lanes, Pointer, absolute, fma, load, select, shifted, store, width
from .vectors import add_multiple, dot
from .workspace import Workspace, kinds, routine


@inline
def largest_of(like: Lanes, values: Pointer, count: int, stride: int) -> tuple[Lanes, Lanes]:
    """The largest of the values, and its index."""
    largest, place = load(like, values, 0), like
    for k in range(1, count):
        value = load(like, values, k * stride)
        place = select(largest < value, like + float(k), place)
        largest = select(largest < value, value, largest)
    return largest, place


@inline
def _cross_entropy(
    like: Lanes, outputs: Pointer, targets: Pointer, slopes: Pointer, count: int
) -> Lanes:
    lanes = width(like)
    largest, total, on_target = largest_of(like, outputs, count, lanes)[0], like, like
    for k in range(0, count * lanes, lanes):
        lowered = load(like, outputs, k) - largest
        store(slopes, k, exp(lowered))
        total = total + load(like, slopes, k)
        on_target = fma(load(like, targets, k), lowered, on_target)
    for k in range(0, count * lanes, lanes):
        store(slopes, k, load(like, slopes, k) / total - load(like, targets, k))
    return log(total) - on_target


@routine
def class_losses(work: Workspace, count: int, with_slopes: int) -> None:
    """From the chunk's `activations` to each sample's `outputs`, their slopes and its loss."""
    like, chunk, classes = kinds(work)[0], work.chunk, work.neurons.outputs
    lanes = width(like)
    layer, pitch = work.neurons.width * lanes, classes * lanes
    targets = shifted(chunk.outputs, count * pitch)
    for number in range(count):
        values = shifted(chunk.activations, number * layer)
        label = load(like, chunk.labels, number * lanes)
        for k in range(classes):
            place, readout = number * pitch + k * lanes, shifted(work.neurons.top, k * layer)
            store(chunk.outputs, place, dot(like, like, readout, values, layer))
            is_label = absolute(label - float(k)) < 0.5
            store(targets, place, select(is_label, like + 1.0, like + chunk.other_target))
    if chunk.loss.address:
        f, size = chunk.loss, count * pitch
        losses, outer = chunk.losses, chunk.outer
        evaluate(f.address, chunk.outputs, losses, outer, size, f.parameters, with_slopes)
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
    lanes, layer = width(like), work.neurons.width * width(like)
    outer = shifted(chunk.outer, number * classes * lanes)
    factors = shifted(chunk.factors, number * layer)
    for j in range(0, layer, lanes):
        pulled = like
        for k in range(classes):
            readout = load(like, work.neurons.top, k * layer + j)
            pulled = fma(load(like, outer, k * lanes), readout, pulled)
        store(factors, j, share * pulled * load(like, chunk.slopes, number * layer + j))
    if work.rule.trains_readout | work.rule.trains_bias:
        values = shifted(chunk.activations, number * layer)
        for k in range(classes):
            slope = share * load(like, outer, k * lanes)
            add_multiple(like, shifted(top_gradient, k * layer), slope, values, layer)
        add_multiple(like, shifted(top_gradient, classes * layer), 1.0, factors, layer)


@inline
def credit(outputs: Pointer, count: int, label: float) -> float:
    """1 if the label's output is the largest, 1/k if it is one of k that tie, and else 0."""
    largest, tied = largest_of(0.0, outputs, count, 1)[0], 0
    for k in range(count):
        tied += 1 if outputs[k] == largest else 0
    return 1 / tied if outputs[int(label)] == largest else 0.0
