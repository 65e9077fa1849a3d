"""Explicit vector lanes for numba.

Everything here takes a scalar or a pack of lanes, and rounds each lane as it would round the
scalar. So a formula is written once, is certain to vectorise, and gives the same bits either way.
"""

import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .._spec.arrays import Reals

_INDEX = ir.IntType(32)
WIDTH = 8  # two AVX2 registers: independent halves hide the latency of long polynomials

Lanes = Any  # in compiled code: a scalar, or a pack of them
Pointer = Any  # in compiled code: the address of float64 or uint64 values


class Pack(types.Type):
    def __init__(self, dtype: Any, lanes: int = WIDTH) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Pack({dtype}, {lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        lane = manager.lookup(pack.dtype).get_value_type()
        super().__init__(manager, pack, ir.VectorType(lane, pack.lanes))


def aligned_zeros(size: int) -> Reals:
    """Working memory in which no pack straddles two cache lines."""
    memory = np.zeros(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size]


def _lane_type(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Pack) else kind


def _widest(dtype: Any, *kinds: Any) -> Any:
    return next((Pack(dtype, kind.lanes) for kind in kinds if isinstance(kind, Pack)), dtype)


def _convert(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    if isinstance(kind, Pack):
        return value
    value = context.cast(builder, value, kind, _lane_type(wanted))
    if not isinstance(wanted, Pack):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, value, _INDEX(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, wanted.lanes)(None))


def _convert_all(context: Any, builder: Any, values: Any, kinds: Any, wanted: Any) -> list[Any]:
    pairs = zip(values, kinds, strict=True)
    return [_convert(context, builder, value, kind, wanted) for value, kind in pairs]


def _define(operation: Any, emit: Callable[..., Any], result: Any = None) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            packs = [kind for kind in (left, right) if isinstance(kind, Pack)]
            return Pack(result or packs[0].dtype, packs[0].lanes) if packs else None

        return typer

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack = next(kind for kind in signature.args if isinstance(kind, Pack))
        operands = _convert_all(context, builder, values, signature.args, pack)
        return emit(builder, pack.dtype == types.float64, *operands)

    for kinds in [(Pack, Pack), (Pack, types.Number), (types.Number, Pack), (types.Boolean, Pack)]:
        lower_builtin(operation, *kinds)(lower)


_define(operator.add, lambda code, real, a, b: code.fadd(a, b) if real else code.add(a, b))
_define(operator.sub, lambda code, real, a, b: code.fsub(a, b) if real else code.sub(a, b))
_define(operator.mul, lambda code, real, a, b: code.fmul(a, b))
_define(operator.truediv, lambda code, real, a, b: code.fdiv(a, b))
_define(operator.and_, lambda code, real, a, b: code.and_(a, b))
_define(operator.or_, lambda code, real, a, b: code.or_(a, b))
_define(operator.xor, lambda code, real, a, b: code.xor(a, b))
_define(operator.lshift, lambda code, real, a, b: code.shl(a, b))
_define(operator.rshift, lambda code, real, a, b: code.lshr(a, b))
_define(operator.lt, lambda code, real, a, b: code.fcmp_ordered("<", a, b), types.boolean)


def _llvm_function(name: str, kinds: tuple[Any, ...]) -> Any:
    wanted = _widest(types.float64, *kinds)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(wanted)
        suffix = f"v{wanted.lanes}f64" if isinstance(wanted, Pack) else "f64"
        function = builder.module.declare_intrinsic(
            f"llvm.{name}.{suffix}", fnty=ir.FunctionType(kind, [kind] * len(values))
        )
        return builder.call(function, _convert_all(context, builder, values, kinds, wanted))

    return wanted(*kinds), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return _llvm_function("fma", (a, b, c))


@intrinsic
def sqrt(typing: Any, x: Any) -> Any:
    return _llvm_function("sqrt", (x,))


@intrinsic
def absolute(typing: Any, x: Any) -> Any:
    return _llvm_function("fabs", (x,))


@intrinsic
def copysign(typing: Any, size: Any, sign: Any) -> Any:
    return _llvm_function("copysign", (size, sign))


@intrinsic
def select(typing: Any, condition: Any, yes: Any, no: Any) -> Any:
    wanted = _widest(types.float64, condition, yes, no)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = _convert_all(context, builder, values[1:], (yes, no), wanted)
        return builder.select(values[0], *choices)

    return wanted(condition, yes, no), emit


@intrinsic
def every(typing: Any, condition: Any) -> Any:
    """Whether the condition holds in all lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if not isinstance(condition, Pack):
            return values[0]
        mask = ir.IntType(condition.lanes)
        return builder.icmp_unsigned("==", builder.bitcast(values[0], mask), mask(-1))

    return types.boolean(condition), emit


@intrinsic
def failing(typing: Any, condition: Any) -> Any:
    """A bit for each lane in which the condition does not hold."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.bitcast(values[0], ir.IntType(getattr(condition, "lanes", 1)))
        return builder.zext(builder.not_(mask), ir.IntType(64))

    return types.int64(condition), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Its position."""
    return bits(bits), lambda _, code, __, values: code.cttz(values[0], ir.IntType(1)(1))


def _reinterpret(source: Any, wanted: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(wanted))

    return wanted(source), emit


@intrinsic
def to_bits(typing: Any, x: Any) -> Any:
    return _reinterpret(x, _widest(types.uint64, x))


@intrinsic
def from_bits(typing: Any, word: Any) -> Any:
    return _reinterpret(word, _widest(types.float64, word))


@intrinsic
def as_words(typing: Any, pointer: Any) -> Any:
    return _reinterpret(pointer, types.CPointer(types.uint64))


@intrinsic
def wide(typing: Any, x: Any) -> Any:
    """A pack with x in every lane."""
    wanted = Pack(types.float64)
    return wanted(x), lambda context, code, _, values: _convert(context, code, values[0], x, wanted)


@intrinsic
def width(typing: Any, like: Any) -> Any:
    return types.int64(like), lambda *_: ir.IntType(64)(getattr(like, "lanes", 1))


@intrinsic
def address(typing: Any, array: Any) -> Any:
    """A bare pointer to an array's data, to pass around without counting references."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def shifted(typing: Any, pointer: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return element(context, builder, pointer, *values)

    return pointer(pointer, types.int64), emit


# These name the type at each access, as opaque pointers need. Their casts do nothing to an
# opaque pointer, and are for llvmlite 0.44, whose LLVM takes only typed ones.
def element(context: Any, builder: Any, kind: Any, pointer: Any, index: Any) -> Any:
    """The address of pointer[index], for a pointer of this numba type."""
    return builder.gep(pointer, [index], source_etype=context.get_data_type(kind.dtype))


def read_as(builder: Any, place: Any, kind: Any, align: int | None = None) -> Any:
    return builder.load(builder.bitcast(place, ir.PointerType(kind)), align=align, typ=kind)


def write_to(builder: Any, place: Any, value: Any, align: int | None = None) -> None:
    builder.store(value, builder.bitcast(place, ir.PointerType(value.type)), align=align)


def call_at(builder: Any, place: Any, arguments: Any) -> None:
    """Call the function at this integer address. It returns nothing."""
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in arguments])
    pointer = builder.inttoptr(place, ir.PointerType(kind))
    # llvmlite would read the function's type from the pointer's.
    typed = SimpleNamespace(
        type=pointer.type, function_type=kind, get_reference=pointer.get_reference
    )
    builder.call(typed, arguments)


@intrinsic
def load(typing: Any, like: Any, pointer: Any, index: Any) -> Any:
    """The values from pointer[index] on, in as many lanes as `like` has."""
    wanted = _widest(pointer.dtype, like)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = element(context, builder, pointer, values[1], values[2])
        return read_as(builder, place, context.get_value_type(wanted), align=8)

    return wanted(like, pointer, types.int64), emit


@intrinsic
def store(typing: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = element(context, builder, pointer, values[0], values[1])
        write_to(builder, place, values[2], align=8)

    return types.void(pointer, types.int64, value), emit


@intrinsic
def polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Σ cᵢxⁱ for a tuple of coefficients, as even and odd halves that can run side by side."""
    _, emit_fma = _llvm_function("fma", (x, x, x))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = [builder.extract_value(values[1], k) for k in range(len(coefficients))]
        terms = _convert_all(context, builder, terms, coefficients, x)
        square = builder.fmul(values[0], values[0])
        halves = []
        for half in (terms[0::2], terms[1::2]):
            total = half[-1]
            for term in reversed(half[:-1]):
                total = emit_fma(context, builder, None, [total, square, term])
            halves.append(total)
        return emit_fma(context, builder, None, [halves[1], values[0], halves[0]])

    return x(x, coefficients), emit


@intrinsic
def at(typing: Any, place: Any) -> Any:
    """The pointer to float64 values at an address."""
    wanted = types.CPointer(types.float64)
    return wanted(place), lambda context, code, _, values: code.inttoptr(
        values[0], context.get_value_type(wanted)
    )


@intrinsic
def summed(typing: Any, like: Any, x: Any) -> Any:
    """x, with its lanes added up if `like` has none."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, lanes = values[1], 1 if like == x else x.lanes
        while lanes > 1:
            lanes //= 2
            low, high = (_picked(builder, total, total, range(k, k + lanes)) for k in (0, lanes))
            total = builder.fadd(low, high)
        return total if like == x else builder.extract_element(total, _INDEX(0))

    return like(like, x), emit


def _picked(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


@intrinsic
def pairs_at(typing: Any, like: Any, table: Any, words: Any, mask: Any) -> Any:
    """table[i] and table[i + 1] for each lane's i = word & mask. Gathers are slower."""
    wanted = types.UniTuple(like, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pair(lane: int) -> Any:
            place = element(context, builder, words, values[2], _INDEX(lane))
            word = builder.load_atomic(place, "unordered", 8, typ=values[3].type)
            place = element(context, builder, table, values[1], builder.and_(word, values[3]))
            return read_as(builder, place, ir.VectorType(ir.DoubleType(), 2), align=8)

        if not isinstance(like, Pack):
            both = pair(0)
            halves = [builder.extract_element(both, _INDEX(k)) for k in range(2)]
            return context.make_tuple(builder, wanted, halves)
        pieces = list(map(pair, range(like.lanes)))  # atomic loads are not merged into a vector's
        while len(pieces) > 1:
            joined = range(2 * pieces[0].type.count)
            pieces = [
                _picked(builder, pieces[k], pieces[k + 1], joined) for k in range(0, len(pieces), 2)
            ]
        both = pieces[0]
        halves = [_picked(builder, both, both, range(k, both.type.count, 2)) for k in range(2)]
        return context.make_tuple(builder, wanted, halves)

    return wanted(like, table, words, types.uint64), emit


@intrinsic
def narrowed(typing: Any, like: Any) -> Any:
    """Zero in as many lanes, up to WIDTH, for work that needs many registers."""
    wanted = Pack(like.dtype, min(like.lanes, WIDTH)) if isinstance(like, Pack) else like
    return wanted(like), lambda context, *_: context.get_constant_null(wanted)
