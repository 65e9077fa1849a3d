"""Typed records that compiled code reads and writes in place, and calls that pass them.

A record is a dataclass. Its fields are numbers, arrays, which kernels see as bare pointers, and
other records. `Packed` lays one out in memory, with eight bytes for each number or pointer.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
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

from .simd import read_as, write_to

_FLOATS = types.CPointer(types.float64)
Floats = Annotated[Any, _FLOATS]
Rows = Annotated[Any, types.CPointer(_FLOATS)]
Indices = Annotated[Any, types.CPointer(types.int64)]
RandomWords = Annotated[Any, types.CPointer(types.uint64)]
Bits = Annotated[Any, types.uint64]


class RecordType(types.Type):
    """A pointer to a packed record. Code is compiled anew for each `variant`."""

    def __init__(self, cls: type, variant: str = "") -> None:
        self.cls, self.variant = cls, variant
        super().__init__(f"{cls.__name__}_{variant}")


def numba_type(annotation: Any) -> Any:
    if dataclasses.is_dataclass(annotation):
        return RecordType(annotation)  # type: ignore[arg-type]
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
    """In words, for the dotted name of each field at any depth."""
    found: dict[str, int] = {}
    for offset, path in enumerate(_leaves(cls)):
        for depth in range(len(path)):
            found.setdefault(".".join(path[: depth + 1]), offset)
    return found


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

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            assert value.flags.c_contiguous
            value = value.ctypes.data
        words = self._words.view(float) if isinstance(value, float) else self._words
        words[self._offsets[name]] = value


@register_model(RecordType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, record: RecordType) -> None:
        super().__init__(manager, record, ir.PointerType(ir.IntType(64)))


def _field_type(record: RecordType, name: str) -> Any:
    fields = {field.name: field.type for field in dataclasses.fields(record.cls)}
    return numba_type(fields[name]) if name in fields else None


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return _field_type(record, name)


def place_of(builder: Any, record: RecordType, value: Any, name: str) -> Any:
    word = ir.IntType(64)
    return builder.gep(value, [word(offsets(record.cls)[name])], source_etype=word)


@lower_getattr_generic(RecordType)
def _read(context: Any, builder: Any, record: RecordType, value: Any, name: str) -> Any:
    kind, place = _field_type(record, name), place_of(builder, record, value, name)
    if isinstance(kind, RecordType):
        return place
    return read_as(builder, place, context.get_value_type(kind))


@lower_setattr_generic(RecordType)
def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    record, given = signature.args
    value = context.cast(builder, values[1], given, _field_type(record, name))
    place = place_of(builder, record, values[0], name)
    write_to(builder, place, value)


def record_at(cls: type) -> Any:
    """A compiled function from a `Packed`'s address to its record."""

    @intrinsic
    def convert(typing: Any, place: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return RecordType(cls)(types.int64), emit

    return convert
