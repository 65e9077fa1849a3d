"""Run a loss on the samples' fields alone, if it never multiplies two vectors that hold samples.

Such a loss knows a vector by two rows of `width` numbers: how much of each neuron it holds, and
its dot products with the neurons. So the weights are [I, Gram/2] and the samples [0, fields]. The
dot product of two vectors is that of one with the other's halves exchanged. Nothing is inverted,
so neurons may be equal or zero.

The gradient in the weights is mixing·W + factors·X. Its first half is `mixing`. Its second half is
linear in the samples' own, and the derivative of its trace in those is `factors`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jax.interpreters.partial_eval import dce_jaxpr

from ..._model.jax_trace import Trace
from .rules import PRODUCT, RULES, VECTOR, Refusal, Value, stored
from .symmetry import Interpreter, NotProved


def _exchanged(value: Value) -> Value:
    array, axis = value.array, value.kind.axis
    return value._replace(array=jnp.roll(array, array.shape[axis or 0] // 2, axis))


@dataclass(frozen=True)
class _OnFields(Interpreter):
    def apply(self, eqn: JaxprEqn, values: list[Value]) -> list[Value]:
        name, vectors = eqn.primitive.name, [v for v in values if v.kind.degree == VECTOR]
        if name not in RULES or all(value.kind.axis is None for value in values):
            return super().apply(eqn, values)
        if name == "stop_gradient":  # it has done its work, and would hide a sample's factor
            return values
        results = super().apply(eqn, values)
        if name in ("square", "integer_pow", "pow") and results[0].kind.degree == PRODUCT:
            return [self.call(lax.mul, *vectors * 2)] if vectors else results
        if name in ("mul", "dot_general") and len(vectors) == 2:
            if all(vector.kind.holds_samples for vector in vectors):
                raise Refusal("multiplies a sample by a sample")
            results = super().apply(eqn, [values[0], _exchanged(values[1])])
        holds_samples = any(value.kind.holds_samples for value in values)
        # A factor is a sample's share in a sum, so nothing is differentiated through a number.
        return [
            Value(lax.stop_gradient(array), kind)
            if kind.axis is None
            else Value(array, kind._replace(holds_samples=holds_samples))
            for array, kind in results
        ]


def _run(program: ClosedJaxpr, place: int, arrays: Sequence[Array]) -> list[Value]:
    """The arguments are the weights' Gram matrix and small arrays, with the fields at `place`."""
    gram, fields, shapes = arrays[0], arrays[place], [aval.shape for aval in program.in_avals]
    values = [stored(array, shape) for array, shape in zip(arrays, shapes, strict=True)]
    values[0] = stored(jnp.hstack([jnp.eye(len(gram)), gram / 2]), shapes[0], 1, VECTOR)
    samples = jnp.concatenate([jnp.zeros_like(fields), fields], -1)
    kind = stored(samples, shapes[place], samples.ndim - 1, VECTOR).kind
    values[place] = Value(samples, kind._replace(holds_samples=True))
    return _OnFields(2 * len(gram)).run(program, values)


def _written_out(value: Value) -> Array:
    return jnp.broadcast_to(value.array, value.kind.shape)


def _arguments(trace: Trace, place: int) -> list[jax.ShapeDtypeStruct]:
    arguments, width = list(trace.arguments), trace.arguments[0].shape[0]
    for k in 0, place:
        arguments[k] = jax.ShapeDtypeStruct((*arguments[k].shape[:-1], width), float)
    return arguments


def scores_of_fields(trace: Trace, place: int) -> Trace:
    """For a symmetric trace whose first argument is the weights, with the features at `place`.

    The new one takes the Gram matrix and the fields in place of those two.
    """

    def scores(*arrays: Array) -> list[Array]:
        return list(map(_written_out, _run(trace.program, place, arrays)))

    return Trace(scores, _arguments(trace, place))


def gradient_of_fields(trace: Trace, place: int, with_value: bool = True) -> Trace:
    """The same for a trace that gives the loss, its slope in the weights, and other slopes.

    The new one gives the loss or 0, `mixing`, `factors` and the other slopes.
    """
    wanted = [with_value, *[True] * (len(trace.results) - 1)]
    jaxpr = dce_jaxpr(trace.program.jaxpr, wanted, instantiate=True)[0]
    program, width = ClosedJaxpr(jaxpr, trace.program.consts), trace.arguments[0].shape[0]

    def gradient(*arrays: Array) -> list[Array]:
        def diagonal_sum(fields: Array) -> tuple[Array, list[Array]]:
            results = _run(program, place, [*arrays[:place], fields, *arrays[place + 1 :]])
            value = _written_out(results.pop(0)) if with_value else jnp.zeros(())
            slope = jnp.broadcast_to(results.pop(0).array, (width, 2 * width))
            rest = [value, slope[:, :width], *map(_written_out, results)]
            return jnp.trace(slope[:, width:]), rest

        factors, (value, mixing, *others) = jax.grad(diagonal_sum, has_aux=True)(arrays[place])
        return [value, mixing, factors.reshape(-1, width).T, *others]

    try:
        return Trace(gradient, _arguments(trace, place))
    except (ValueError, NotImplementedError) as error:
        raise NotProved("JAX cannot follow the samples back through it, as in a `while`") from error
