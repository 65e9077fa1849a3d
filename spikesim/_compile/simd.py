"""Explicit vector lanes for numba.

Everything here takes a scalar or a pack of lanes, and rounds each lane as it would round the
scalar. So a formula is written once, is certain to vectorise, and gives the same bits either way.

An argument called `like` is a zero that is passed for its type: it says how many lanes to use.

An `@intrinsic` runs while numba compiles. It is given its arguments' types, and returns the call's
signature and a function that emits the LLVM instructions.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numba.types import Type

from .._spec.arrays import Reals
from .numba_types import BaseContext, Context, DataModelManager, Signature

_INDEX = ir.IntType(32)
WIDTH = 8  # two AVX2 registers: independent halves hide the latency of long polynomials

# These exist only in compiled code, where numba checks them. Python has no type for either.
Lanes = Any  # a scalar, or a pack of them
Pointer = Any  # the address of float64 or uint64 values

Values = Sequence[Value]
Generated = tuple[Signature, Callable[..., Value]]  # what an intrinsic returns


class Pack(Type):
    """numba's type for several numbers that one instruction handles together."""

    def __init__(self, dtype: Type, lanes: int = WIDTH) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Pack({dtype}, {lanes})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, pack: Pack) -> None:
        lane = manager.lookup(pack.dtype).get_value_type()
        super().__init__(manager, pack, ir.VectorType(lane, pack.lanes))


def aligned_zeros(size: int) -> Reals:
    """Working memory in which no pack straddles two cache lines."""
    memory = np.zeros(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size]


def _lane_type(kind: Type) -> Type:
    return kind.dtype if isinstance(kind, Pack) else kind


def _widest(dtype: Type, *kinds: Type) -> Type:
    return next((Pack(dtype, kind.lanes) for kind in kinds if isinstance(kind, Pack)), dtype)


def _convert(
    context: BaseContext, builder: IRBuilder, value: Value, kind: Type, wanted: Type
) -> Value:
    """The value as the `wanted` type. A scalar is copied to every lane."""
    if isinstance(kind, Pack):
        return value
    value = context.cast(builder, value, kind, _lane_type(wanted))
    if not isinstance(wanted, Pack):
        return value
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = builder.insert_element(empty, value, _INDEX(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INDEX, wanted.lanes)(None))


def _convert_all(
    context: BaseContext, builder: IRBuilder, values: Values, kinds: Iterable[Type], wanted: Type
) -> list[Value]:
    pairs = zip(values, kinds, strict=True)
    return [_convert(context, builder, value, kind, wanted) for value, kind in pairs]


def _define(operation: Callable, emit: Callable[..., Value], result: Type | None = None) -> None:
    """Teach numba a binary operator on packs."""

    @type_callable(operation)
    def infer(context: Context) -> Callable[[Type, Type], Pack | None]:
        def typer(left: Type, right: Type) -> Pack | None:
            packs = [kind for kind in (left, right) if isinstance(kind, Pack)]
            return Pack(result or packs[0].dtype, packs[0].lanes) if packs else None

        return typer

    def lower(context: BaseContext, builder: IRBuilder, call: Signature, values: Values) -> Value:
        pack = next(kind for kind in call.args if isinstance(kind, Pack))
        operands = _convert_all(context, builder, values, call.args, pack)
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


def _llvm_function(name: str, kinds: tuple[Type, ...]) -> Generated:
    wanted = _widest(types.float64, *kinds)

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        kind = context.get_value_type(wanted)
        suffix = f"v{wanted.lanes}f64" if isinstance(wanted, Pack) else "f64"
        signature = ir.FunctionType(kind, [kind] * len(values))
        function = builder.module.declare_intrinsic(f"llvm.{name}.{suffix}", fnty=signature)
        return builder.call(function, _convert_all(context, builder, values, kinds, wanted))

    return wanted(*kinds), emit


@intrinsic
def fma(typing: Context, a: Type, b: Type, c: Type) -> Generated:
    """a·b + c, rounded once."""
    return _llvm_function("fma", (a, b, c))


@intrinsic
def sqrt(typing: Context, x: Type) -> Generated:
    return _llvm_function("sqrt", (x,))


@intrinsic
def absolute(typing: Context, x: Type) -> Generated:
    return _llvm_function("fabs", (x,))


@intrinsic
def copysign(typing: Context, size: Type, sign: Type) -> Generated:
    return _llvm_function("copysign", (size, sign))


@intrinsic
def select(typing: Context, condition: Type, yes: Type, no: Type) -> Generated:
    wanted = _widest(types.float64, condition, yes, no)

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        choices = _convert_all(context, builder, values[1:], (yes, no), wanted)
        return builder.select(values[0], *choices)

    return wanted(condition, yes, no), emit


@intrinsic
def every(typing: Context, condition: Type) -> Generated:
    """Whether the condition holds in all lanes."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        if not isinstance(condition, Pack):
            return values[0]
        mask = ir.IntType(condition.lanes)
        return builder.icmp_unsigned("==", builder.bitcast(values[0], mask), mask(-1))

    return types.boolean(condition), emit


@intrinsic
def failing(typing: Context, condition: Type) -> Generated:
    """A bit for each lane in which the condition does not hold."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        mask = builder.bitcast(values[0], ir.IntType(getattr(condition, "lanes", 1)))
        return builder.zext(builder.not_(mask), ir.IntType(64))

    return types.int64(condition), emit


@intrinsic
def lowest_bit(typing: Context, bits: Type) -> Generated:
    """The position of the lowest bit that is set."""
    return bits(bits), lambda _, code, __, values: code.cttz(values[0], ir.IntType(1)(1))


def _reinterpret(source: Type, wanted: Type) -> Generated:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return builder.bitcast(values[0], context.get_value_type(wanted))

    return wanted(source), emit


@intrinsic
def to_bits(typing: Context, x: Type) -> Generated:
    return _reinterpret(x, _widest(types.uint64, x))


@intrinsic
def from_bits(typing: Context, word: Type) -> Generated:
    return _reinterpret(word, _widest(types.float64, word))


@intrinsic
def as_words(typing: Context, pointer: Type) -> Generated:
    return _reinterpret(pointer, types.CPointer(types.uint64))


@intrinsic
def wide(typing: Context, x: Type) -> Generated:
    """A pack with x in every lane."""
    wanted = Pack(types.float64)
    return wanted(x), lambda context, code, _, values: _convert(context, code, values[0], x, wanted)


@intrinsic
def width(typing: Context, like: Type) -> Generated:
    return types.int64(like), lambda *_: ir.IntType(64)(getattr(like, "lanes", 1))


@intrinsic
def address(typing: Context, array: types.Array) -> Generated:
    """A bare pointer to an array's data, to pass around without counting references."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def shifted(typing: Context, pointer: types.CPointer, offset: Type) -> Generated:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        return element(context, builder, pointer, *values)

    return pointer(pointer, types.int64), emit


# These name the type at each access, as opaque pointers need. Their casts do nothing to an
# opaque pointer, and are for llvmlite 0.44, whose LLVM takes only typed ones.
def element(
    context: BaseContext, builder: IRBuilder, kind: types.CPointer, pointer: Value, index: Value
) -> Value:
    """The address of pointer[index], for a pointer of this numba type."""
    return builder.gep(pointer, [index], source_etype=context.get_data_type(kind.dtype))


def read_as(builder: IRBuilder, place: Value, kind: ir.Type, align: int | None = None) -> Value:
    return builder.load(builder.bitcast(place, ir.PointerType(kind)), align=align, typ=kind)


def write_to(builder: IRBuilder, place: Value, value: Value, align: int | None = None) -> None:
    builder.store(value, builder.bitcast(place, ir.PointerType(value.type)), align=align)


def call_at(builder: IRBuilder, place: Value, arguments: Values) -> None:
    """Call the function at this integer address. It returns nothing."""
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in arguments])
    pointer = builder.inttoptr(place, ir.PointerType(kind))
    # llvmlite would read the function's type from the pointer's.
    typed = SimpleNamespace(type=pointer.type, function_type=kind)
    typed.get_reference = pointer.get_reference
    builder.call(typed, arguments)


@intrinsic
def load(typing: Context, like: Type, pointer: types.CPointer, index: Type) -> Generated:
    """The values from pointer[index] on, in as many lanes as `like` has."""
    wanted = _widest(pointer.dtype, like)

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        place = element(context, builder, pointer, values[1], values[2])
        return read_as(builder, place, context.get_value_type(wanted), align=8)

    return wanted(like, pointer, types.int64), emit


@intrinsic
def store(typing: Context, pointer: types.CPointer, index: Type, value: Type) -> Generated:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        place = element(context, builder, pointer, values[0], values[1])
        write_to(builder, place, values[2], align=8)

    return types.void(pointer, types.int64, value), emit


@intrinsic
def polynomial(typing: Context, x: Type, coefficients: types.UniTuple) -> Generated:
    """Σ cᵢxⁱ for a tuple of coefficients, as even and odd halves that can run side by side."""
    _, emit_fma = _llvm_function("fma", (x, x, x))

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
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
def summed(typing: Context, like: Type, x: Type) -> Generated:
    """x, with its lanes added up if `like` has none."""

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        total, lanes = values[1], x.lanes if isinstance(x, Pack) and like != x else 1
        while lanes > 1:
            lanes //= 2
            low, high = (_picked(builder, total, total, range(k, k + lanes)) for k in (0, lanes))
            total = builder.fadd(low, high)
        return total if like == x else builder.extract_element(total, _INDEX(0))

    return like(like, x), emit


def _picked(builder: IRBuilder, first: Value, second: Value, lanes: range) -> Value:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


@intrinsic
def pairs_at(
    typing: Context, like: Type, table: types.CPointer, words: types.CPointer, mask: Type
) -> Generated:
    """table[i] and table[i + 1] for each lane's i = word & mask. Gathers are slower."""
    wanted = types.UniTuple(like, 2)

    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
        def pair(lane: int) -> Value:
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
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [_picked(builder, left, right, joined) for left, right in pairs]
        both = pieces[0]
        halves = [_picked(builder, both, both, range(k, both.type.count, 2)) for k in range(2)]
        return context.make_tuple(builder, wanted, halves)

    return wanted(like, table, words, types.uint64), emit


@intrinsic
def narrowed(typing: Context, like: Type) -> Generated:
    """Zero in as many lanes, up to WIDTH, for work that needs many registers."""
    wanted = Pack(like.dtype, min(like.lanes, WIDTH)) if isinstance(like, Pack) else like
    return wanted(like), lambda context, *_: context.get_constant_null(wanted)
