"""Prove that a JAX program commutes with rotations of the features, and run it on short vectors.

The program is traced at the true d, so constants such as 1/√d come out right. One interpreter
then applies the rules to it: on abstract arrays that is the proof, and on real ones the replay.
Call everything here with 64-bit floats enabled.
"""

import itertools
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.interpreters.partial_eval import dce_jaxpr

from ..._model import jax_trace
from ..._model.jax_trace import CALLS, Array, Shaped
from .idioms import Pending, put_off, resumed
from .rules import (
    HUGE,
    PRODUCT,
    RULES,
    SCALAR,
    VECTOR,
    Axis,
    Kind,
    Refusal,
    Value,
    join,
    on_small_arrays,
    refuse_huge,
    stored,
    stretch,
)

Body = Callable[[list[Value]], list[Value]]

# No rule depends on the length of the short vectors, so the proof may use any.
_ANY_LENGTH = 2


class NotProved(Exception):
    """The program may not commute with rotations. The message names the operation and its line."""


# Naming the line


def _frames(eqn: JaxprEqn, nested: bool) -> list[Any]:
    """The calls that led to an equation, from the innermost to the traced function."""

    def inside(frame: Any) -> bool:
        # JAX traces a nested program once, so frames beyond it may be those of an earlier call.
        is_tracing = nested and frame.function_name.startswith("trace_to_jaxpr")
        return frame.file_name not in (__file__, jax_trace.__file__) and not is_tracing

    traceback = eqn.source_info.traceback
    return list(itertools.takewhile(inside, traceback.frames if traceback else []))


def _not_proved(path: Sequence[JaxprEqn], reason: object) -> NotProved:
    """`path` holds the equation at fault, after those that call it."""
    frames = [frame for i in reversed(range(len(path))) for frame in _frames(path[i], i > 0)]
    jax_itself, standard = Path(jax.__file__).parent, Path(sysconfig.get_path("stdlib"))
    installed, ours = jax_itself.parent, Path(__file__).parents[2]
    users, libraries = [], []
    for frame in frames:
        file = Path(frame.file_name)
        if file.is_relative_to(jax_itself) or file.is_relative_to(ours) or file.parent == standard:
            continue
        if file.is_relative_to(installed):
            libraries.append(f" at {file.relative_to(installed)}:{frame.line_num}")
        else:
            users.append(f" at {file}:{frame.line_num}")
    place = next(iter(users + libraries), "")
    return NotProved(f"`{path[-1].primitive.name}`{place} {reason}")


# The interpreter


def _constant(array: Array, aval: Any) -> Value:
    if isinstance(array, jax.core.Tracer) or not jnp.issubdtype(aval.dtype, jnp.number):
        return stored(jnp.asarray(array), aval.shape)
    array = np.asarray(array, aval.dtype)
    value = stored(array, aval.shape, zero=array.size == 1 and not array.any())
    if array.size == 1 and array.dtype.kind in "iuf" and np.isfinite(array).all():
        return Value(array, value.kind._replace(number=float(array.item())))
    return value


def _values(arrays: Sequence[Array], kinds: Sequence[Kind]) -> list[Value]:
    return [Value(array, kind) for array, kind in zip(arrays, kinds, strict=True)]


@dataclass(frozen=True)
class Interpreter:
    length: int  # of the feature axis
    path: tuple[JaxprEqn, ...] = ()  # the equations that we are inside

    def run(self, program: Jaxpr | ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
        results = self.inline(program, arguments)
        for result in results:
            if isinstance(result, Pending):
                raise result.refusal
        return results

    def call(self, function: Callable[..., object], *values: Value) -> Value:
        shapes = [jax.ShapeDtypeStruct(kind.shape, array.dtype) for array, kind in values]
        return self.run(jax.make_jaxpr(function)(*shapes), values)[0]

    def inline(self, program: Jaxpr | ClosedJaxpr, arguments: Sequence[Any]) -> list[Any]:
        """As `run`, but an idiom may begin before the program or end after it."""
        closed = program if isinstance(program, ClosedJaxpr) else ClosedJaxpr(program, ())
        jaxpr = closed.jaxpr
        known = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, array in zip(jaxpr.constvars, closed.consts, strict=True):
            known[variable] = _constant(array, variable.aval)

        def read(atom: Any) -> Value:
            return _constant(atom.val, atom.aval) if isinstance(atom, Literal) else known[atom]

        for eqn in jaxpr.eqns:
            inner = type(self)(self.length, (*self.path, eqn))
            results = inner.step(eqn, [read(atom) for atom in eqn.invars])
            known.update(zip(eqn.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def step(self, eqn: JaxprEqn, operands: list[Any]) -> list[Any]:
        if (name := eqn.primitive.name) in CALLS:
            return self.inline(eqn.params[CALLS[name]], operands)
        if any(isinstance(operand, Pending) for operand in operands):
            return [resumed(eqn, operands, self)]
        try:
            return self.apply(eqn, operands)
        except Refusal as refusal:
            return [put_off(eqn, operands, _not_proved(self.path, refusal))]

    def apply(self, eqn: JaxprEqn, values: list[Value]) -> list[Value]:
        name = eqn.primitive.name
        if name == "custom_linear_solve":  # its other programs serve only to differentiate it
            counts = eqn.params["const_lengths"]
            constants = values[counts.matvec + counts.vecmat :][: counts.solve]
            return self.run(eqn.params["jaxprs"].solve, constants + values[sum(counts) :])
        if name == "scan":
            return self.scan(eqn.params, values)
        if name == "cond":
            return self.cond(eqn.params, values)
        # Under vmap, a loop's condition is an array.
        if name == "while" and not eqn.params["cond_jaxpr"].out_avals[0].shape:
            return self.while_loop(eqn.params, values)
        results = RULES.get(name, on_small_arrays)(eqn, values)
        takes_vectors = any(value.kind.axis is not None for value in values)
        if takes_vectors and any(result.array.dtype != np.float64 for result in results):
            raise Refusal("rounds each feature to a type other than float64")
        return results

    def arrays(self, values: Sequence[Value], kinds: Sequence[Kind]) -> list[Array]:
        """The values, stored as these kinds are. Each kind must cover its value's own."""
        restated = (value._replace(kind=kind) for value, kind in zip(values, kinds, strict=True))
        return [stretch(value, value.kind.stored_shape(self.length)) for value in restated]

    def kinds_after(
        self, body: Body, kinds: Sequence[Kind], dtypes: Sequence[np.dtype]
    ) -> list[Kind]:
        results: list[Kind] = []
        shapes = [kind.stored_shape(self.length) for kind in kinds]
        jax.eval_shape(
            lambda arrays: results.extend(value.kind for value in body(_values(arrays, kinds))),
            list(map(jax.ShapeDtypeStruct, shapes, dtypes)),
        )
        return results

    def fixed_point(
        self, body: Body, kinds: list[Kind], dtypes: Sequence[np.dtype], carried: int
    ) -> tuple[list[Kind], list[Kind]]:
        """Kinds of a loop's arguments and results that hold at every turn.

        The first `carried` results are the next turn's first arguments. Joining only ever
        forgets, so this ends.
        """
        while True:
            results = self.kinds_after(body, kinds, dtypes)
            wider = list(map(join, kinds[:carried], results[:carried]))
            if wider == kinds[:carried]:
                return kinds, wider + results[carried:]
            kinds = wider + kinds[carried:]

    def scan(self, params: dict[str, Any], values: list[Value]) -> list[Value]:
        fixed, carried, turns = params["num_consts"], params["num_carry"], params["length"]
        constants, carry, rows = values[:fixed], values[fixed:][:carried], values[fixed:][carried:]
        if any(value.kind.axis == 0 for value in rows):
            raise Refusal("loops over the features")

        def body(arguments: list[Value]) -> list[Value]:
            return self.run(params["jaxpr"], constants + arguments)

        first_kinds = [value.kind for value in carry] + [_row_of(value.kind) for value in rows]
        dtypes = [value.array.dtype for value in carry + rows]
        kinds, results = self.fixed_point(body, first_kinds, dtypes, carried)

        def turn(state: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            arrays = self.arrays(body(_values(state + row, kinds)), results)
            return arrays[:carried], arrays[carried:]

        stacked_rows = [stretch(value, (turns, *value.array.shape[1:])) for value in rows]
        options = {"length": turns, "reverse": params["reverse"], "unroll": params["unroll"]}
        last, stacks = lax.scan(turn, self.arrays(carry, kinds[:carried]), stacked_rows, **options)
        stacked = zip(stacks, results[carried:], strict=True)
        return _values(last, kinds[:carried]) + [_stack_of(*pair, turns) for pair in stacked]

    def while_loop(self, params: dict[str, Any], values: list[Value]) -> list[Value]:
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = values[second:]

        def body(arguments: list[Value]) -> list[Value]:
            return self.run(params["body_jaxpr"], values[first:second] + arguments)

        dtypes = [value.array.dtype for value in carry]
        kinds, _ = self.fixed_point(body, [value.kind for value in carry], dtypes, len(carry))

        def goes_on(state: list[Array]) -> Array:
            return self.run(params["cond_jaxpr"], values[:first] + _values(state, kinds))[0].array

        def turn(state: list[Array]) -> list[Array]:
            return self.arrays(body(_values(state, kinds)), kinds)

        return _values(lax.while_loop(goes_on, turn, self.arrays(carry, kinds)), kinds)

    def cond(self, params: dict[str, Any], values: list[Value]) -> list[Value]:
        index, *operands = values
        kinds, dtypes = [v.kind for v in operands], [v.array.dtype for v in operands]
        bodies = [partial(self.run, branch) for branch in params["branches"]]
        results = list(map(join, *(self.kinds_after(body, kinds, dtypes) for body in bodies)))

        def branch(body: Body) -> list[Array]:
            return self.arrays(body(operands), results)

        return _values(lax.switch(index.array, [partial(branch, body) for body in bodies]), results)


def _shifted(axis: Axis, by: int) -> Axis:
    return None if axis is None else axis + by


def _stack_of(stack: Array, row: Kind, turns: int) -> Value:
    kind = stored(stack, (turns, *row.shape), _shifted(row.axis, 1), row.degree, row.zero).kind
    return Value(stack, kind._replace(holds_samples=row.holds_samples))


def _row_of(kind: Kind) -> Kind:
    varying = frozenset(i - 1 for i in kind.varying if i)
    return kind._replace(shape=kind.shape[1:], varying=varying, axis=_shifted(kind.axis, -1))


# Proofs


@dataclass(frozen=True, eq=False)
class Proof:
    """A program that commutes with rotations. It takes a feature axis of any length."""

    program: ClosedJaxpr
    arguments: list[Kind]
    results: list[Kind]
    initial: "Proof | None" = None

    @property
    def in_axes(self) -> list[Axis]:
        return [kind.axis for kind in self.arguments]

    @property
    def out_axes(self) -> list[Axis]:
        return [kind.axis for kind in self.results]

    def __call__(self, *arrays: Array) -> list[jax.Array]:
        return self._replay(arrays, self.results)

    def first(self, *arrays: Array) -> list[jax.Array]:
        """The carried values at the start, from the short arguments of the `initial` proof."""
        if self.initial is None:
            raise ValueError("This proof was made without `initial`.")
        return self.initial._replay(arrays, self.arguments[: len(self.initial.results)])

    def _replay(self, arrays: Sequence[Array], results: Sequence[Kind]) -> list[jax.Array]:
        dtypes = [aval.dtype for aval in self.program.in_avals]
        typed = [jnp.asarray(array, dtype) for array, dtype in zip(arrays, dtypes, strict=True)]
        values = _values(typed, self.arguments)
        length = next((a.shape[kind.axis] for a, kind in values if kind.axis is not None), 1)
        for i, (array, kind) in enumerate(values):
            if array.shape != kind.stored_shape(length):
                raise ValueError(
                    f"Argument {i} has shape {array.shape}, not {kind.stored_shape(length)}."
                )
        interpreter = Interpreter(length)
        outputs = interpreter.run(self.program, values)
        whole = [kind.written_out() for kind in results]
        return list(map(jnp.asarray, interpreter.arrays(outputs, whole)))


def _unknown(shape: Sequence[int], axis: Axis) -> Kind:
    """The kind of an argument that may hold any numbers."""
    if axis is not None and not 0 <= axis < len(shape):
        raise ValueError(f"An array of shape {shape} has no feature axis at {axis}.")
    varying = frozenset(i for i, size in enumerate(shape) if size != 1 or i == axis)
    return Kind(tuple(shape), varying, axis, SCALAR if axis is None else VECTOR)


def _trace(function: Callable[..., object], arguments: Sequence[Shaped]) -> ClosedJaxpr:
    traced = jax.make_jaxpr(function)(*arguments)
    # What no result depends on need not be symmetric.
    jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    return ClosedJaxpr(jaxpr, traced.consts)


def _check_arguments(program: ClosedJaxpr, kinds: Sequence[Kind]) -> None:
    if len({kind.shape[kind.axis] for kind in kinds if kind.axis is not None}) > 1:
        raise ValueError("The feature axes of the arguments differ in length.")
    for i, (aval, kind) in enumerate(zip(program.in_avals, kinds, strict=True)):
        if kind.axis is not None and aval.dtype != np.float64:
            raise NotProved(f"argument {i} rounds each feature to {aval.dtype}")


def _bad_result(program: ClosedJaxpr, index: int, reason: object) -> NotProved:
    result = program.jaxpr.outvars[index]
    makers = [eqn for eqn in program.eqns if any(result is made for made in eqn.outvars)]
    return _not_proved(makers, reason) if makers else NotProved(f"result {index} {reason}")


def _refuse_products(program: ClosedJaxpr, results: Sequence[Kind]) -> None:
    for i, kind in enumerate(results):
        if kind.degree == PRODUCT:
            raise _bad_result(program, i, "keeps a product of entries for each feature")


def _settle(program: ClosedJaxpr, kinds: list[Kind], carried: int) -> tuple[list[Kind], list[Kind]]:
    """The fixed point of a program that is called again and again."""
    interpreter = Interpreter(_ANY_LENGTH)

    def body(arguments: list[Value]) -> list[Value]:
        values = interpreter.run(program, arguments)
        _refuse_products(program, [value.kind for value in values])
        for i in range(carried):  # here we still know which result is at fault
            try:
                join(arguments[i].kind, values[i].kind)
            except Refusal as refusal:
                raise _bad_result(program, i, f"makes a state that {refusal}") from None
        return values

    _check_arguments(program, kinds)
    return interpreter.fixed_point(body, kinds, [aval.dtype for aval in program.in_avals], carried)


def _axis_of(kind: Kind, arguments: Sequence[Kind]) -> Axis:
    """Zeros that meet no vector, such as the momentum of frozen weights, may be taken for one.

    They get the axis of an argument with their shape. That is a guess, but true of any zeros.
    """
    if kind.axis is not None or not kind.zero:
        return kind.axis
    axes = (other.axis for other in arguments if other.shape == kind.shape)
    return next((axis for axis in axes if axis is not None and axis not in kind.varying), None)


def prove(
    function: Callable[..., object],
    arguments: Sequence[Shaped],
    axes: Sequence[Axis],
    carried: int = 0,
    initial: Proof | None = None,
) -> Proof:
    """Prove that `function`, from flat arrays to a flat list, commutes with rotations.

    `arguments` have the true d, at the places `axes`. The first `carried` results are the first
    arguments of the next call. If `initial` makes their first values, their axes are found here.
    """
    program = _trace(function, arguments)
    shapes = [tuple(argument.shape) for argument in arguments]
    if [aval.shape for aval in program.out_avals[:carried]] != shapes[:carried]:
        raise ValueError("The carried results and arguments differ in shape.")
    kinds = [_unknown(shape, axis) for shape, axis in zip(shapes, axes, strict=True)]
    if initial is not None:
        if [kind.shape for kind in initial.results] != shapes[:carried]:
            raise ValueError("The initial values and the carried arguments differ in shape.")
        settled, _ = _settle(program, initial.results + kinds[carried:], carried)
        # Keep only the axes, so that the proof holds whatever numbers the caller brings.
        kinds[:carried] = [_unknown(k.shape, _axis_of(k, settled)) for k in settled[:carried]]
    kinds, results = _settle(program, kinds, carried)
    for i, kind in enumerate(results):
        # Zeros that could be no small argument's slope are that of frozen weights.
        fits_small = any(other.shape == kind.shape and other.axis is None for other in kinds)
        if kind.axis is None and (np.prod(kind.shape, dtype=float) > HUGE or not fits_small):
            results[i] = _unknown(kind.shape, _axis_of(kind, kinds))
        if results[i].axis is None:
            try:
                refuse_huge(kind.shape)
            except Refusal as refusal:
                raise _bad_result(program, i, refusal) from None
    return Proof(program, kinds, results, initial)


def prove_start(
    function: Callable[..., object], arguments: Sequence[Shaped], axes: Sequence[Axis]
) -> Proof:
    """A proof to pass as `initial`. It may give zeros whose feature axis is not yet known."""
    program = _trace(function, arguments)
    kinds = [_unknown(argument.shape, axis) for argument, axis in zip(arguments, axes, strict=True)]
    return Proof(program, *_settle(program, kinds, 0))


# The check by number


def _examples(proof: Proof, length: int, rng: np.random.Generator) -> list[Array]:
    """Vectors of about unit length, and small arrays that most programs accept."""
    arrays: list[Array] = []
    for aval, kind in zip(proof.program.in_avals, proof.arguments, strict=True):
        shape = kind.stored_shape(length)
        if kind.axis is not None:
            arrays.append(rng.standard_normal(shape) / np.sqrt(length))
        elif jnp.issubdtype(aval.dtype, jnp.floating):
            arrays.append(rng.uniform(0.1, 1.0, shape).astype(aval.dtype))
        elif jnp.issubdtype(aval.dtype, jax.dtypes.prng_key):
            arrays.append(jnp.zeros(shape, aval.dtype))
        else:
            arrays.append(np.zeros(shape, aval.dtype))
    return arrays


def _agree(got: Array, expected: Array) -> bool:
    if jnp.issubdtype(got.dtype, jax.dtypes.prng_key):
        got, expected = jax.random.key_data(got), jax.random.key_data(expected)
    got, expected = np.asarray(got) * 1.0, np.asarray(expected) * 1.0
    finite = np.isfinite(expected)
    if not np.array_equal(finite, np.isfinite(got)):
        return False
    scale = np.abs(expected[finite]).max(initial=0.0)
    return bool(np.all(np.abs(got[finite] - expected[finite]) <= 1e-6 * scale + 1e-10))


def check_by_number(
    proof: Proof,
    length: int,
    constants: Sequence[Array] = (),
    start_constants: Sequence[Array] = (),
) -> None:
    """Run the proof's program on random vectors, and on copies that are padded and then rotated.

    The constants are the last arguments of the proof, and of its `initial` one.
    """
    rng = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(rng.standard_normal((length + 3, length + 3)))

    def turned(arrays: Sequence[Array], axes: Sequence[Axis]) -> list[Array]:
        return [
            array
            if axis is None
            else np.moveaxis(np.moveaxis(np.asarray(array), axis, -1) @ rotation[:length], -1, axis)
            for array, axis in zip(arrays, axes, strict=True)
        ]

    # Each program runs once, so optimising it would only waste time.
    quickly = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}

    @partial(jax.jit, compiler_options=quickly)
    def run(arrays: list[Array], start: list[Array]) -> list[jax.Array]:
        # An optimizer's small state may hold constants, which random numbers would spoil.
        first = proof.first(*start) if proof.initial else []
        state = [new if proof.in_axes[i] is None else arrays[i] for i, new in enumerate(first)]
        return proof(*state, *arrays[len(state) :])

    arrays = _examples(proof, length, rng)
    start = _examples(proof.initial, length, rng) if proof.initial else []
    arrays[len(arrays) - len(constants) :] = constants
    start[len(start) - len(start_constants) :] = start_constants
    start_axes = proof.initial.in_axes if proof.initial else []
    try:
        with np.errstate(all="ignore"):
            expected = turned(jax.block_until_ready(run(arrays, start)), proof.out_axes)
        results = run(turned(arrays, proof.in_axes), turned(start, start_axes))
        jax.block_until_ready(results)
    except jax.errors.JaxRuntimeError as error:  # a callback may accept only real samples
        raise NotProved("it fails on random numbers, so the proof cannot be checked") from error
    for i, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        if not _agree(result, wanted):
            raise _bad_result(proof.program, i, "gave other numbers when the features were rotated")
