"""What a JAX function does, as its operations and, apart from those, its constants.

A trace holds no name, file or line, so it is the same in any process. Two traces that differ only
in their constants have one `form`, and can share what is proved and compiled.
"""

import dataclasses
import enum
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from .._spec.errors import SettingError
from .._spec.fingerprint import digest, fingerprint

# Primitives that only call a program, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
# JAX traces a jitted helper once, and keeps the values that it read then. It does so anew for each
# value of this context.
_occasion, _occasions = jax.make_user_context(), itertools.count()


Array = jax.Array | np.ndarray
Shaped = Array | jax.ShapeDtypeStruct


class _Constant(NamedTuple):
    array: Array


Operand = int | _Constant  # a value's number, or a constant that has none until it is used


class _Operation(NamedTuple):
    eqn: JaxprEqn
    operands: list[int]
    results: list[int]
    bodies: list["_Block"]  # of a loop or a choice


class _Block(NamedTuple):
    inputs: list[int]
    operations: list[_Operation]
    outputs: list[int]


class Trace:
    """A function from flat arrays to a flat list, with the values that it reads now."""

    def __init__(self, function: Callable[..., object], arguments: Sequence[Shaped]) -> None:
        self.arguments = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arguments]
        with _occasion(next(_occasions)):
            traced = jax.make_jaxpr(lambda *arrays: function(*arrays))(*self.arguments)
        jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
        self.program = ClosedJaxpr(jaxpr, list(map(_copied, traced.consts)))
        self.results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in traced.out_avals]
        self._reader = reader = _Reader()
        self._block = reader.block(self.program)
        self.constants = list(reader.free.values())
        self.digest = digest(reader.lines, *map(_array_digest, self.constants))
        # Python code may read anything, so a program that calls back to it shares with no other.
        self.form = digest(reader.lines, self.arguments), *reader.callbacks

    @classmethod
    def if_possible(
        cls, function: Callable[..., object], arguments: Sequence[Shaped]
    ) -> "Trace | None":
        """For stand-ins, which sound code may reject. A run's own trace reports real mistakes."""
        try:
            return cls(function, arguments)
        except Exception:
            return None

    def as_traced(self, *arrays: Array) -> list[jax.Array]:
        """Run it with its own constants. Each operation keeps the line that it came from."""
        return jaxpr_as_fun(self.program)(*arrays)

    def __call__(self, *arrays: Any) -> list[jax.Array]:
        """Run it on the arguments, which are followed by a value for each of the constants."""
        count, reader = len(self.arguments), self._reader
        known = reader.fixed | dict(zip(reader.free, arrays[count:], strict=True))
        return _run(self._block, known, *arrays[:count])

    def without_arguments(self) -> list[np.ndarray]:
        """The results, of a function that uses only the shapes of its arguments."""
        return list(map(np.asarray, self(*[None] * len(self.arguments), *self.constants)))


def is_key(leaf: Shaped) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _copied(array: Array) -> Array:
    return array if isinstance(array, jax.Array) else np.array(array, jax.typeof(array).dtype)


def _array_digest(array: Any) -> str:
    numbers = np.asarray(jax.random.key_data(array) if is_key(array) else array)
    return digest(array.shape, array.dtype, numbers)


class _Reader:
    """It numbers a program's values, and writes a line for each operation."""

    def __init__(self) -> None:
        self.lines: list[object] = []
        self.free: dict[int, Array] = {}  # constants that the form leaves open
        self.fixed: dict[int, Array] = {}  # and those that belong to it
        self.callbacks: list[object] = []
        self._numbers, self._arrays = itertools.count(), dict[str, int]()

    def block(self, program: ClosedJaxpr) -> _Block:
        inputs, operations = [next(self._numbers) for _ in program.in_avals], list[_Operation]()
        outputs = list(map(self._number, self._inline(program, inputs, operations)))
        self.lines.append(("return", outputs))
        return _Block(inputs, operations, outputs)

    def _inline(
        self, program: Jaxpr | ClosedJaxpr, inputs: Sequence[Operand], operations: list[_Operation]
    ) -> list[Operand]:
        closed = program if isinstance(program, ClosedJaxpr) else ClosedJaxpr(program, ())
        known: dict[object, Operand] = dict(zip(closed.jaxpr.invars, inputs, strict=True))

        def constant(value: Array, aval: Any) -> _Constant:
            return _Constant(value if is_key(aval) else np.array(value, aval.dtype))

        def read(atom: object) -> Operand:
            return constant(atom.val, atom.aval) if isinstance(atom, Literal) else known[atom]

        for variable, array in zip(closed.jaxpr.constvars, closed.consts, strict=True):
            known[variable] = constant(array, variable.aval)
        for eqn in closed.eqns:
            operands, name = list(map(read, eqn.invars)), eqn.primitive.name
            results: Sequence[Operand]
            if name in CALLS:
                results = self._inline(eqn.params[CALLS[name]], operands, operations)
            else:
                operations.append(self._operation(eqn, operands))
                results = operations[-1].results
            known.update(zip(eqn.outvars, results, strict=True))
        return list(map(read, closed.jaxpr.outvars))

    def _operation(self, eqn: JaxprEqn, operands: list[Operand]) -> _Operation:
        name, params = eqn.primitive.name, dict(eqn.params)
        varies = not all(isinstance(operand, _Constant) for operand in operands)
        if name == "pure_callback" and varies and params["vmap_method"] is None:
            raise SettingError(
                "replicas run together under jax.vmap, so jax.pure_callback needs a `vmap_method`. "
                "Give it vmap_method='sequential'."
            )
        programs = []
        if name == "scan":
            programs = [params.pop("jaxpr")]
        elif name == "cond":
            programs = params.pop("branches")
        # Under vmap, a loop's condition is an array.
        elif name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            programs = [params.pop("cond_jaxpr"), params.pop("body_jaxpr")]
        # XLA has much quicker ways to some powers.
        numbers = [self._number(x, (name, k) == ("pow", 1)) for k, x in enumerate(operands)]
        bodies = list(map(self.block, programs))
        shapes = [(variable.aval.shape, str(variable.aval.dtype)) for variable in eqn.outvars]  # type: ignore[attr-defined]
        self.lines.append((name, numbers, self._text(params), shapes))
        return _Operation(eqn, numbers, [next(self._numbers) for _ in shapes], bodies)

    def _number(self, operand: Operand, is_fixed: bool = False) -> int:
        """A zero belongs to the form, since the proof of symmetry may take it for a vector."""
        if not isinstance(operand, _Constant):
            return operand
        array, number = operand.array, next(self._numbers)
        if array.size > 1:  # one copy serves all its uses
            if (first := self._arrays.setdefault(_array_digest(array), number)) != number:
                return first
        elif is_fixed or not (is_key(array) or array.any()):
            self.fixed[number] = array
            self.lines.append((number, _array_digest(array)))
            return number
        self.free[number] = array
        self.lines.append((number, array.shape, str(array.dtype)))
        return number

    def _text(self, value: object) -> str:
        """An operation's parameter, in full and without addresses."""
        if isinstance(value, Jaxpr | ClosedJaxpr):
            inner = _Reader()
            inner.block(value if isinstance(value, ClosedJaxpr) else ClosedJaxpr(value, ()))
            self.callbacks += inner.callbacks
            return digest(inner.lines, *map(_array_digest, inner.free.values()))
        if isinstance(value, dict):
            return self._text(sorted(value.items()))
        if isinstance(value, tuple | list):
            return f"({', '.join(map(self._text, value))})"
        if isinstance(value, set | frozenset):
            return self._text(sorted(map(self._text, value)))
        if isinstance(value, np.ndarray | jax.Array):
            return _array_digest(value)
        if isinstance(value, type | enum.Enum | np.generic):
            return str(value)
        if callable(value):
            self.callbacks.append(object())  # it equals nothing else
            function = getattr(value, "callback_func", value)
            return digest(sorted(fingerprint({"callback": function}).values()))
        if dataclasses.is_dataclass(value):
            return self._text([getattr(value, field.name) for field in dataclasses.fields(value)])
        return re.sub(r" at 0x\w+", "", repr(value))


def _run(block: _Block, outer: dict[int, Any], *arrays: Any) -> list[jax.Array]:
    known = outer | dict(zip(block.inputs, arrays, strict=True))
    for eqn, numbers, results, blocks in block.operations:
        bodies = [functools.partial(_run, body, known) for body in blocks]
        values = _applied(eqn, [known[number] for number in numbers], bodies)
        known.update(zip(results, values, strict=True))
    return [known[number] for number in block.outputs]


def _applied(
    eqn: JaxprEqn, operands: list[jax.Array], bodies: Sequence[Callable[..., list[jax.Array]]]
) -> list[jax.Array]:
    name, params = eqn.primitive.name, eqn.params
    if not bodies:
        with eqn.ctx.manager:
            results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(params))
        return results if eqn.primitive.multiple_results else [results]
    if name == "cond":
        return lax.switch(operands[0], bodies, *operands[1:])
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return lax.while_loop(
            lambda carry: bodies[0](*operands[:first], *carry)[0],
            lambda carry: bodies[1](*operands[first:second], *carry),
            operands[second:],
        )
    fixed, carried = params["num_consts"], params["num_carry"]

    def turn(
        carry: list[jax.Array], row: list[jax.Array]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        results = bodies[0](*operands[:fixed], *carry, *row)
        return results[:carried], results[carried:]

    options = {key: params[key] for key in ("length", "reverse", "unroll")}
    last, stacks = lax.scan(turn, operands[fixed:][:carried], operands[fixed:][carried:], **options)
    return last + stacks
