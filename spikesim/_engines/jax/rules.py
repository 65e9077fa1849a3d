"""What each JAX primitive does to arrays that have a feature axis.

A rule either computes its result on short arrays or raises `Refusal`. So running the rules is
both the proof that a program commutes with rotations and the way to replay it. No rule may look
at an array's numbers, or recognise the feature axis by its size, which a width may equal.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from ..._model.jax_trace import Array

Axis = int | None
Shape = tuple[int, ...]

# The degree of an array in the features. A product is two vectors multiplied entry by entry.
SCALAR, VECTOR, PRODUCT = 0, 1, 2
# The most entries that a small array may have once it is written out.
HUGE = 10**8


class Refusal(Exception):
    """Why an operation is not proved, as the end of a sentence that starts with its name."""


class Kind(NamedTuple):
    """All that the proof knows about an array."""

    shape: Shape  # at the true d
    # Only one entry is stored along the other axes, so zeros_like(w) costs nothing at any d.
    varying: frozenset[int]
    axis: Axis = None
    degree: int = SCALAR
    # Zero, unless it is NaN from 0 × inf. It may stand for a vector or for a product.
    zero: bool = False
    number: float | None = None  # every entry, if the program's text settles it
    holds_samples: bool = False  # some sample is a term of it. Only fields.py asks

    def stored_shape(self, length: int) -> Shape:
        return tuple(
            length if i == self.axis else size if i in self.varying else 1
            for i, size in enumerate(self.shape)
        )

    def written_out(self) -> "Kind":
        return self._replace(varying=frozenset(range(len(self.shape))))


class Value(NamedTuple):
    array: Array
    kind: Kind


def stored(
    array: Array, shape: Shape, axis: Axis = None, degree: int = SCALAR, zero: bool = False
) -> Value:
    """The value whose true shape is `shape`, and of which `array` is the stored part."""
    varying = frozenset(i for i, size in enumerate(array.shape) if size != 1 or i == axis)
    if axis is None:
        degree = SCALAR
    elif zero:
        degree = VECTOR
    return Value(array, Kind(tuple(shape), varying, axis, degree, zero))


def refuse_huge(shape: Shape) -> None:
    if math.prod(shape) > HUGE:
        raise Refusal(f"needs every entry of an array of shape {shape}")


def stretch(value: Value, shape: Sequence[int]) -> Array:
    """The stored array, repeated along its constant axes."""
    if value.array.shape == tuple(shape):
        return value.array
    if value.kind.axis is None:
        refuse_huge(tuple(shape))
    return jnp.broadcast_to(value.array, shape)


def shared_axis(kinds: Sequence[Kind]) -> Axis:
    """The feature axis of arrays that meet entry by entry."""
    axes = {kind.axis for kind in kinds} - {None}
    if len(axes) > 1:
        raise Refusal("makes a d × d array, or mixes the feature axis with another axis")
    axis = axes.pop() if axes else None
    if any(kind.axis is None and axis in kind.varying for kind in kinds):
        raise Refusal("uses an array that differs from one feature to the next")
    return axis


def degree_of_sum(kinds: Sequence[Kind]) -> int:
    degrees = {kind.degree for kind in kinds if not kind.zero}
    if len(degrees) > 1 and SCALAR in degrees:
        raise Refusal("puts the same number into every feature")
    if len(degrees) > 1:
        raise Refusal("mixes a vector with a product of entries")
    if degrees == {SCALAR} and any(kind.axis is not None for kind in kinds):
        raise Refusal("puts the same number into every feature")
    return max(degrees, default=SCALAR)


def degree_of_product(kinds: Sequence[Kind]) -> int:
    degree = sum(kind.degree for kind in kinds)
    if degree > PRODUCT and not any(kind.zero for kind in kinds):
        raise Refusal("multiplies more than two vectors entry by entry")
    return degree


def join(*kinds: Kind) -> Kind:
    """The kind of an array that may be any one of these."""
    axis, zero = shared_axis(kinds), all(kind.zero for kind in kinds)
    degree = VECTOR if zero and axis is not None else degree_of_sum(kinds)
    varying = frozenset().union(*(kind.varying for kind in kinds))
    holds_samples = any(kind.holds_samples for kind in kinds)
    return Kind(kinds[0].shape, varying, axis, degree, zero, holds_samples=holds_samples)


def true_shape(eqn: JaxprEqn, result: int = 0) -> Shape:
    return eqn.outvars[result].aval.shape  # type: ignore[attr-defined]


def _gives_floats(eqn: JaxprEqn) -> bool:
    return jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.floating)  # type: ignore[attr-defined]


def bind(eqn: JaxprEqn, arrays: Sequence[Array], **changes: object) -> list[Array]:
    with eqn.ctx.manager:
        results = eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(eqn.params | changes))
    return results if eqn.primitive.multiple_results else [results]


def on_small_arrays(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    """Any primitive at all may act on arrays that have no feature axis."""
    if any(value.kind.axis is not None for value in values):
        raise Refusal("is not known to commute with rotations of the features")
    shapes = [true_shape(eqn, i) for i in range(len(eqn.outvars))]
    for shape in shapes:
        refuse_huge(shape)
    results = bind(eqn, [stretch(value, value.kind.shape) for value in values])
    return [stored(result, shape) for result, shape in zip(results, shapes, strict=True)]


# Entry by entry

_LINEAR = {"add", "add_any", "sub", "neg", "copy", "stop_gradient", "real", "conj", "name"}
_NONLINEAR = {"abs", "sign", "sqrt", "rsqrt", "exp", "log", "tanh", "pow", "max", "min"}
_LOGICAL = {"eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not"}
_ALGEBRAIC = {"mul", "div", "square", "integer_pow", "select_n", "convert_element_type"}
ENTRYWISE = _LINEAR | _NONLINEAR | _LOGICAL | _ALGEBRAIC
_FOLDED = {"add": operator.add, "sub": operator.sub, "convert_element_type": float}


def _degree_and_zero(eqn: JaxprEqn, kinds: list[Kind]) -> tuple[int, bool]:
    name = eqn.primitive.name
    power = {"square": 2, "integer_pow": eqn.params.get("y"), "pow": kinds[-1].number}.get(name)
    if name in _LINEAR:
        return degree_of_sum(kinds), all(kind.zero for kind in kinds)
    if name == "select_n" and kinds[0].axis is None:
        return degree_of_sum(kinds[1:]), all(kind.zero for kind in kinds[1:])
    if name == "mul":
        return degree_of_product(kinds), any(kind.zero for kind in kinds)
    if power in (1, 2):
        return degree_of_product(kinds[:1] * int(power)), kinds[0].zero
    # Among integers, 0 / 0 is -1. And NaN becomes True.
    if name == "convert_element_type" or (name == "div" and kinds[1].axis is None):
        return kinds[0].degree, kinds[0].zero and _gives_floats(eqn)
    if any(kind.axis is not None for kind in kinds):
        raise Refusal("acts on each feature by itself, and is not linear")
    return SCALAR, False


def _entrywise(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    kinds, shape = [value.kind for value in values], true_shape(eqn)
    axis = shared_axis(kinds)
    if any(kind.axis is not None and kind.shape[kind.axis] != shape[kind.axis] for kind in kinds):
        raise Refusal("mixes the feature axis with another axis")  # broadcasting, at d = 1
    degree, zero = _degree_and_zero(eqn, kinds)
    common = np.broadcast_shapes(*(value.array.shape for value in values))
    arrays = [jnp.broadcast_to(v.array, common) if v.kind.shape else v.array for v in values]
    array, kind = stored(bind(eqn, arrays)[0], shape, axis, degree, zero)
    # The slope of w**2.0 has the exponent 2.0 - 1.0.
    numbers, fold = [kind.number for kind in kinds], _FOLDED.get(eqn.primitive.name)
    if fold and None not in numbers and array.dtype == np.float64:
        kind = kind._replace(number=fold(*numbers))  # type: ignore[operator]
    return [Value(array, kind)]


# Sums and contractions


def _refuse_sum_of_entries(degree: int, zero: bool) -> None:
    if degree != PRODUCT and not zero:
        raise Refusal("sums over the features something that is not a product of two vectors")


def _repeated(total: Array, count: int) -> Array:
    """A sum over constant axes, of which only one term was stored."""
    return total if count == 1 else total * np.asarray(float(count), total.dtype)


def _reduce_sum(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    if not _gives_floats(eqn):
        return on_small_arrays(eqn, values)
    ((array, kind),), summed = values, eqn.params["axes"]
    kept = [i for i in range(len(kind.shape)) if i not in summed]
    if kind.axis in summed:
        _refuse_sum_of_entries(kind.degree, kind.zero)
    count = math.prod(kind.shape[i] for i in summed if i not in kind.varying)
    total = _repeated(bind(eqn, [array])[0], count)
    axis = kept.index(kind.axis) if kind.axis in kept else None
    return [stored(total, true_shape(eqn), axis, kind.degree, kind.zero)]


def _dot_general(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    # A precision that is not a pair names an algorithm, which may round its operands.
    if not _gives_floats(eqn) or not isinstance(eqn.params["precision"], tuple | None):
        return on_small_arrays(eqn, values)
    kinds = [value.kind for value in values]
    summed, batch = (list(zip(*axes, strict=True)) for axes in eqn.params["dimension_numbers"])
    # Each axis of the whole product, as its place in the left and in the right operand.
    paired = batch + summed
    left, right = (
        [i for i in range(len(kind.shape)) if all(pair[side] != i for pair in paired)]
        for side, kind in enumerate(kinds)
    )
    kept = [*batch, *((i, None) for i in left), *((None, i) for i in right)]
    places = kept + summed

    def in_product(side: int) -> Kind:
        place = {pair[side]: i for i, pair in enumerate(places) if pair[side] is not None}
        varying = frozenset(place[i] for i in kinds[side].varying)
        return kinds[side]._replace(axis=place.get(kinds[side].axis), varying=varying)

    axis = shared_axis([in_product(0), in_product(1)])
    degree, zero = degree_of_product(kinds), any(kind.zero for kind in kinds)
    if axis is not None and axis >= len(kept):
        _refuse_sum_of_entries(degree, zero)
        axis = None

    shapes, count = [list(value.array.shape) for value in values], 1
    for i, j in paired:
        if i in kinds[0].varying:
            shapes[1][j] = shapes[0][i]
        elif j in kinds[1].varying:
            shapes[0][i] = shapes[1][j]
        elif (i, j) in summed:
            count *= kinds[0].shape[i]
    total = _repeated(bind(eqn, list(map(stretch, values, shapes)))[0], count)
    return [stored(total, true_shape(eqn), axis, degree, zero)]


def _triangular_solve(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    """It solves for each column by itself, or for each row if the matrix is on the right."""
    matrix, right = values
    free = len(right.kind.shape) - (1 if eqn.params["left_side"] else 2)
    if matrix.kind.axis is not None or right.kind.axis not in (free, None):
        return on_small_arrays(eqn, values)
    shape = [right.array.shape[i] if i == free else n for i, n in enumerate(right.kind.shape)]
    (solved,) = bind(eqn, [stretch(matrix, matrix.kind.shape), stretch(right, shape)])
    return [stored(solved, true_shape(eqn), right.kind.axis, right.kind.degree, right.kind.zero)]


# Rearrangements


def _broadcast_in_dim(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    ((array, kind),), shape = values, true_shape(eqn)
    places = eqn.params["broadcast_dimensions"]
    axis = None if kind.axis is None else places[kind.axis]
    if kind.axis is not None and kind.shape[kind.axis] != shape[places[kind.axis]]:
        raise Refusal("mixes the feature axis with another axis")  # at d = 1
    sizes = [min(size, 1) for size in shape]
    for i in kind.varying:
        sizes[places[i]] = array.shape[i]
    return [stored(lax.broadcast_in_dim(array, sizes, places), shape, axis, kind.degree, kind.zero)]


class Lane(NamedTuple):
    """An axis that a rearrangement leaves whole: it treats all positions along it alike."""

    operands: dict[int, int]  # its place in each operand that has it
    result: int


def _lanes(eqn: JaxprEqn, shapes: list[Shape]) -> list[Lane]:
    name, params, shape, result = eqn.primitive.name, eqn.params, shapes[0], true_shape(eqn)
    axes = range(len(shape))

    def lanes(pairs: Iterable[tuple[int, int]], operands: int = 1) -> list[Lane]:
        kept = [(i, o) for i, o in pairs if shape[i] == result[o]]
        return [Lane(dict.fromkeys(range(operands), i), o) for i, o in kept]

    def without(dropped: Sequence[int], rank: int = len(shape)) -> list[int]:
        return [i for i in range(rank) if i not in dropped]

    def all_but(touched: Sequence[int], operands: int = 1) -> list[Lane]:
        return lanes(((i, i) for i in without(touched)), operands)

    match name:
        case "transpose":
            return lanes(zip(params["permutation"], axes, strict=True))
        case "squeeze" | "unstack":
            dropped = params["dimensions"] if name == "squeeze" else [params["axis"]]
            return lanes((i, o) for o, i in enumerate(without(dropped)))
        case "stack":
            return lanes(enumerate(without([params["axis"]], len(result))), len(shapes))
        case "concatenate":
            return all_but([params["dimension"]], len(shapes))
        case "split" | "cumsum":
            return all_but([params["axis"]])
        case "rev":
            return all_but(params["dimensions"])
        case "pad":
            return all_but([i for i in axes if any(params["padding_config"][i])])
        case "slice":
            return all_but([i for i, stride in enumerate(params["strides"] or ()) if stride != 1])
        case "tile" | "dynamic_slice":  # a slice as long as its axis is moved to start at 0
            return all_but([])
        case "dynamic_update_slice":
            return all_but([i for i in axes if shapes[1][i] != shape[i]], 2)
        case "reshape" if params["dimensions"] is None and 0 not in shape:
            # An axis survives if it has the same size, and as many entries before it.
            before = {(math.prod(shape[:i]), shape[i]): i for i in axes}
            after = {(math.prod(result[:o]), size): o for o, size in enumerate(result)}
            return lanes((i, after[key]) for key, i in before.items() if key in after)
        case "gather":
            numbers = params["dimension_numbers"]
            window = without(numbers.collapsed_slice_dims + numbers.operand_batching_dims)
            return lanes(zip(window, numbers.offset_dims, strict=True))
        case "scatter" | "scatter-add":
            numbers = params["dimension_numbers"]
            window = without(numbers.inserted_window_dims + numbers.operand_batching_dims)
            windows = zip(window, numbers.update_window_dims, strict=True)
            return [Lane({0: i, 2: j}, i) for i, j in windows if shapes[2][j] == shape[i]]
    return []


def _rearrange(
    eqn: JaxprEqn, values: list[Value], data: Sequence[int] | None = None, sizes: str = ""
) -> list[Value]:
    """`data` are the operands whose entries reach the result; the others are indices.

    `sizes` names the primitive's parameter that has a size for each axis.
    """
    kinds = [value.kind for value in values]
    moved = kinds if data is None else [kinds[i] for i in data]
    lanes = _lanes(eqn, [kind.shape for kind in kinds])
    featured = {(i, kind.axis) for i, kind in enumerate(kinds) if kind.axis is not None}
    feature_lane = next((lane for lane in lanes if featured & lane.operands.items()), None)
    if featured and (feature_lane is None or not featured <= feature_lane.operands.items()):
        raise Refusal("picks, moves or merges single features")
    degree, zero = degree_of_sum(moved), all(kind.zero for kind in moved)

    shapes = [list(kind.shape) for kind in kinds]
    new_sizes = list(eqn.params.get(sizes, ()))
    for lane in lanes:
        varying = [i for i, axis in lane.operands.items() if axis in kinds[i].varying]
        if lane is feature_lane and any(kinds[i].axis is None for i in varying):
            raise Refusal("uses an array that differs from one feature to the next")
        size = values[varying[0]].array.shape[lane.operands[varying[0]]] if varying else 1
        for i, axis in lane.operands.items():
            shapes[i][axis] = size
        if sizes:
            new_sizes[lane.result if sizes == "new_sizes" else lane.operands[0]] = size
    changes = {sizes: tuple(new_sizes)} if sizes else {}
    results = bind(eqn, list(map(stretch, values, shapes)), **changes)
    axis_after = None if feature_lane is None else feature_lane.result
    return [stored(x, true_shape(eqn, i), axis_after, degree, zero) for i, x in enumerate(results)]


def _gather(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    fill = eqn.params["fill_value"]
    fills = eqn.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    if fills and not (_gives_floats(eqn) and (fill is None or fill == 0 or np.isnan(fill))):
        return on_small_arrays(eqn, values)
    return _rearrange(eqn, values, data=[0], sizes="slice_sizes")


def _scatter(eqn: JaxprEqn, values: list[Value]) -> list[Value]:
    if eqn.params["update_jaxpr"] is not None:  # x.at[i].apply(f), with any f
        return on_small_arrays(eqn, values)
    return _rearrange(eqn, values, data=[0, 2])


RULES: dict[str, Callable[[JaxprEqn, list[Value]], list[Value]]] = {
    **dict.fromkeys(ENTRYWISE, _entrywise),
    **dict.fromkeys(["transpose", "squeeze", "stack", "unstack", "concatenate"], _rearrange),
    **dict.fromkeys(["split", "cumsum", "rev", "pad", "tile"], _rearrange),
    "reduce_sum": _reduce_sum,
    "dot_general": _dot_general,
    "triangular_solve": _triangular_solve,
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": partial(_rearrange, sizes="new_sizes"),
    "slice": partial(_rearrange, sizes="limit_indices"),
    "dynamic_slice": partial(_rearrange, data=[0], sizes="slice_sizes"),
    "dynamic_update_slice": partial(_rearrange, data=[0, 1]),
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": partial(_rearrange, data=[0, 2]),
}
