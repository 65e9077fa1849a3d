"""Idioms whose first operation tells features apart, though the whole does not.

Such an operation is put off. Each later one is rewritten, by an identity, to act on the arrays
that went in, and the ordinary rules judge what is left. Any other use is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from .rules import ENTRYWISE, VECTOR, Refusal, Value, bind, stored, true_shape


class Prover(Protocol):
    def apply(self, eqn: JaxprEqn, values: list[Value]) -> list[Value]: ...

    def call(self, function: Callable[..., object], *values: Value) -> Value: ...


@dataclass(frozen=True)
class Pending:
    """The result of an operation that was put off. `refusal` names that operation."""

    refusal: Exception

    def then(
        self, eqn: JaxprEqn, operands: list["Value | Pending"], prover: Prover
    ) -> "Value | Pending":
        """The result of an operation on it."""
        raise self.refusal


@dataclass(frozen=True)
class _Flattened(Pending):
    """A matrix as one long row, as in `vdot` and the norm of `ravel`."""

    value: Value

    def then(self, eqn: JaxprEqn, operands: list[Any], prover: Prover) -> Value | Pending:
        name, shape = eqn.primitive.name, self.value.kind.shape

        def as_matrix(operand: Value | Pending) -> Value:
            if isinstance(operand, _Flattened) and operand.value.kind.shape == shape:
                return operand.value
            if isinstance(operand, Pending) or operand.kind.varying:
                raise self.refusal
            kind = operand.kind._replace(shape=shape)
            return Value(operand.array.reshape([1] * len(shape)), kind)

        matrices = list(map(as_matrix, operands))
        if name == "reshape" and true_shape(eqn) == shape:
            return self.value
        if name == "reduce_sum" and not true_shape(eqn):
            return prover.call(jnp.sum, self.value)
        if name == "dot_general" and _is_plain_product(eqn):
            product = prover.call(lax.mul, *matrices)
            is_summed = not true_shape(eqn)
            return prover.call(jnp.sum, product) if is_summed else _Flattened(self.refusal, product)
        if name in ENTRYWISE and len(true_shape(eqn)) == 1:
            result = prover.call(lambda *arrays: bind(eqn, arrays)[0], *matrices)
            return _Flattened(self.refusal, result)
        raise self.refusal


def _is_plain_product(eqn: JaxprEqn) -> bool:
    """Whether it takes two rows to their dot product, or a number and a row to a multiple."""
    ranks = sorted(atom.aval.ndim for atom in eqn.invars), len(true_shape(eqn))  # type: ignore[attr-defined]
    types = {atom.aval.dtype.name for atom in (*eqn.invars, *eqn.outvars)}  # type: ignore[attr-defined]
    is_exact = types == {"float64"} and isinstance(eqn.params["precision"], tuple | None)
    return is_exact and ranks in (([1, 1], 0), ([0, 1], 1))


@dataclass(frozen=True)
class _Choice(Pending):
    """A vector or a constant, as in `where(norm == 0, ones, x)` before a norm is taken."""

    which: Value
    cases: list[Value]

    def then(self, eqn: JaxprEqn, operands: list[Any], prover: Prover) -> Value | Pending:
        name, which = eqn.primitive.name, self.which
        if any(isinstance(operand, Pending) and operand is not self for operand in operands):
            raise self.refusal
        if name == "reduce_sum" and which.kind.varying.isdisjoint(eqn.params["axes"]):
            array = which.array.squeeze(eqn.params["axes"]) if which.kind.shape else which.array
            which = stored(array, true_shape(eqn) if which.kind.shape else ())
        elif name not in ENTRYWISE or true_shape(eqn) != self.cases[0].kind.shape:
            raise self.refusal
        replaced = ([case if x is self else x for x in operands] for case in self.cases)
        cases = [prover.apply(eqn, given)[0] for given in replaced]
        if all(case.kind.axis is None for case in cases):
            return prover.call(lax.select_n, which, *cases)
        return _Choice(self.refusal, which, cases)


@dataclass(frozen=True)
class _Finite(Pending):
    """Which entries are finite. That all of a vector's are is true in any basis or in none."""

    value: Value

    def then(self, eqn: JaxprEqn, operands: list[Any], prover: Prover) -> Value | Pending:
        if eqn.primitive.name != "reduce_and" or self.value.kind.axis not in eqn.params["axes"]:
            raise self.refusal
        return stored(jnp.isfinite(self.value.array).all(eqn.params["axes"]), true_shape(eqn))


def put_off(eqn: JaxprEqn, values: list[Value], refusal: Exception) -> Pending:
    """An operation that its rule has refused, if it may begin an idiom."""
    name, first = eqn.primitive.name, values[0] if values else None
    if first and name == "reshape" and len(true_shape(eqn)) == 1 and not eqn.params["dimensions"]:
        return _Flattened(refusal, first)
    if first and name == "select_n" and first.kind.axis is None:
        return _Choice(refusal, first, values[1:])
    if first and name == "is_finite" and first.kind.degree == VECTOR:
        return _Finite(refusal, first)
    raise refusal from None


def resumed(eqn: JaxprEqn, operands: list[Value | Pending], prover: Prover) -> Value | Pending:
    """An operation of which some operand is pending."""
    pending = next(operand for operand in operands if isinstance(operand, Pending))
    try:
        return pending.then(eqn, operands, prover)
    except Refusal:
        raise pending.refusal from None
