"""Typed records that compiled code reads and writes in place, and calls that pass them.

A record is a dataclass. Its fields are numbers, arrays, which kernels see as bare pointers, and
other records. `Packed` lays one out in memory, with eight bytes for each number or pointer.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)
from numba.types import Type

from .numba_types import BaseContext, Context, DataModelManager, Signature
from .simd import Generated, Pointer, Values, read_as, write_to

_FLOATS = types.CPointer(types.float64)
# Python puts an array in such a field, or 0 for none. A kernel sees a pointer of the marked type.
Floats = Annotated[Pointer, _FLOATS]
Rows = Annotated[Pointer, types.CPointer(_FLOATS)]
Indices = Annotated[Pointer, types.CPointer(types.int64)]
RandomWords = Annotated[Pointer, types.CPointer(types.uint64)]
Bits = Annotated[int, types.uint64]


class RecordType(types.Type):
    """A pointer to a packed record. Code is compiled anew for each `variant`."""

    def __init__(self, cls: type, variant: str = "") -> None:
        self.cls, self.variant = cls, variant
        super().__init__(f"{cls.__name__}_{variant}")


def numba_type(annotation: Any) -> Type:
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return RecordType(annotation)
    plain = {int: types.int64, bool: types.int64, float: types.float64}
    return plain.get(annotation) or getattr(annotation, "__metadata__", [_FLOATS])[0]


def _leaves(cls: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for field in dataclasses.fields(cls):
        if dataclasses.is_dataclass(field.type):
            yield from _leaves(field.type, (*path, field.name))
        else:
            yield *path, field.name


@functools.cache
def offsets(cls: type) -> dict[str, int]:
    """Where each field begins, in words of eight bytes, by its dotted name."""
    starts: dict[str, int] = {}
    for offset, path in enumerate(_leaves(cls)):
        for depth in range(len(path)):
            starts.setdefault(".".join(path[: depth + 1]), offset)
    return starts


class Packed:
    """A record as kernels see it. The record itself keeps its arrays alive."""

    def __init__(self, record: Any) -> None:
        paths, self._offsets = list(_leaves(record)), offsets(record.__class__)
        self._record, self._words = record, np.zeros(len(paths), np.int64)
        self.address = self._words.ctypes.data
        for path in paths:
            self[".".join(path)] = functools.reduce(getattr, path, record)

    def __getitem__(self, name: str) -> int:
        return self._words[self._offsets[name]]

    def __setitem__(self, name: str, value: float | np.ndarray) -> None:
        if isinstance(value, np.ndarray):
            assert value.flags.c_contiguous
            value = value.ctypes.data
        words = self._words.view(float) if isinstance(value, float) else self._words
        words[self._offsets[name]] = value


@register_model(RecordType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, record: RecordType) -> None:
        super().__init__(manager, record, ir.PointerType(ir.IntType(64)))


def _field_type(record: RecordType, name: str) -> Type | None:
    fields = {field.name: field.type for field in dataclasses.fields(record.cls)}
    return numba_type(fields[name]) if name in fields else None


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Type | None:
        return _field_type(record, name)


def place_of(builder: IRBuilder, record: RecordType, value: Value, name: str) -> Value:
    word = ir.IntType(64)
    return builder.gep(value, [word(offsets(record.cls)[name])], source_etype=word)


@lower_getattr_generic(RecordType)
def _read(
    context: BaseContext, builder: IRBuilder, record: RecordType, value: Value, name: str
) -> Value:
    kind, place = _field_type(record, name), place_of(builder, record, value, name)
    if isinstance(kind, RecordType):
        return place
    return read_as(builder, place, context.get_value_type(kind))


@lower_setattr_generic(RecordType)
def _write(
    context: BaseContext, builder: IRBuilder, call: Signature, values: Values, name: str
) -> None:
    record, given = call.args
    value = context.cast(builder, values[1], given, _field_type(record, name))
    place = place_of(builder, record, values[0], name)
    write_to(builder, place, value)


def record_at(cls: type) -> Callable:
    """A compiled function from a `Packed`'s address to its record."""

    @intrinsic
    def convert(typing: Context, place: Type) -> Generated:
        def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
            return builder.inttoptr(values[0], context.get_value_type(RecordType(cls)))

        return RecordType(cls)(types.int64), emit

    return convert
