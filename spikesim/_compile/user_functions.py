"""Someone else's function as a function pointer: compiled if possible, else through Python.

Compiled code is kept for this process only, under a key that any edit changes.
"""

import ctypes
import math
import re
import threading
import warnings
from collections.abc import Callable, Hashable

import numba
import numpy as np
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.extending import intrinsic
from numba.types import Type
from numpy.typing import ArrayLike

from .._model import functions, probing
from .._model.teacher import Link
from .._spec.arrays import Reals
from .._spec.part import kind_of
from .abi import SIGNATURE, Function
from .jit import OPTIONS, MachineCode, announce_compiling, inline
from .numba_types import BaseContext, Context, Signature
from .portable import Member, identity, portable, split
from .simd import Generated, Pointer, Values, element, read_as

_Scalar = Callable[..., float]  # the user's f or df, compiled
_Reader = Callable[[Pointer, int, int], tuple[float, ...]]  # see `_strided`
_Fill = Callable[..., None]  # writes a block's values and slopes

_REALS = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(None, _REALS, _REALS, _REALS, ctypes.c_int64, _REALS, ctypes.c_int64)
_central_slope = inline(probing.central_slope)
_one_sided_slope = inline(probing.one_sided_slope)

_lock = threading.Lock()
_known: dict[Hashable, Function | str] = {}
_families: dict[Hashable, MachineCode | str] = {}  # the text says why it cannot be compiled


def compile_function(function: functions.Function) -> Function | str:
    """Its address and numbers, or the reason why it cannot be compiled."""
    key = identity((function.f, function.df)), function.points.shape, kind_of(function)
    with _lock:
        if key not in _known:
            whole = [Member(function.f, ()), Member(function.df, ())]
            parted = [split(member.family, len(function.points)) for member in whole]
            for (f, df), in_lanes in (parted, True), (whole, True), (whole, False):
                _known[key] = _attempt(function, f, df, in_lanes)
                if isinstance(_known[key], Function):
                    break
        return _known[key]


def _attempt(function: functions.Function, f: Member, df: Member, in_lanes: bool) -> Function | str:
    key = identity((f.family, df.family)), function.points.shape, kind_of(function), in_lanes
    if key not in _families:
        announce_compiling("your own function")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", numba.NumbaWarning)
                _families[key] = _compile(function, f, df, in_lanes)
        except Exception as error:
            _families[key] = _cause(error)
    if isinstance(block := _families[key], str):
        return block
    compiled = Function(block.address, np.array([*f.numbers, *df.numbers, 0.0]))
    return compiled if _matches_python(compiled, function) else "its compiled values differ"


def _compile(function: functions.Function, f: Member, df: Member, in_lanes: bool) -> MachineCode:
    others = _strided(len(function.points) - 1)
    value = _total(portable(f.family, in_lanes)), _strided(len(f.numbers))
    if isinstance(function, Link):
        fill_both = _nothing
    elif df.family:
        slope = _total(portable(df.family, in_lanes)), _strided(len(df.numbers))
        fill_both = _with_df(*value, *slope, len(f.numbers), others)
    else:
        fill_both = _without_df(*value, others)
    return numba.cfunc(SIGNATURE, **OPTIONS)(_block(*value, fill_both, others))


def _cause(error: Exception) -> str:
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines()
    telling = (line.strip() for line in lines if line.strip() and "Failed in" not in line)
    return next(telling, type(error).__name__)[:160]


def _strided(number: int) -> _Reader:
    """A compiled function that gives this many values: x[i], x[i + count], and so on."""
    wanted = types.UniTuple(types.float64, number) if number else types.Tuple(())

    @intrinsic
    def others(typing: Context, x: types.CPointer, i: Type, count: Type) -> Generated:
        def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> Value:
            rows = (builder.mul(values[2], values[2].type(k)) for k in range(number))
            indices = (builder.add(row, values[1]) for row in rows)
            places = (element(context, builder, x, values[0], index) for index in indices)
            real = context.get_value_type(types.float64)
            return context.make_tuple(builder, wanted, [read_as(builder, p, real) for p in places])

        return wanted(x, types.int64, types.int64), emit

    return others


def _total(function: _Scalar) -> _Scalar:
    """The function with NaN in place of exceptions, which cannot cross a function pointer."""

    @inline
    def total(*arguments: float) -> float:
        try:
            return float(function(*arguments))
        except Exception:
            return math.nan

    return total


def _block(f: _Scalar, numbers: _Reader, fill_both: _Fill, others: _Reader) -> _Fill:
    def block(
        x: Pointer, values: Pointer, slopes: Pointer, count: int, parameters: Pointer, wanted: int
    ) -> None:
        if wanted:
            fill_both(x, values, slopes, count, parameters)
        else:
            of_f = numbers(parameters, 0, 1)
            for i in range(count):
                values[i] = f(x[i], *others(x, count + i, count), *of_f)

    return block


@inline
def _nothing(x: Pointer, values: Pointer, slopes: Pointer, count: int, parameters: Pointer) -> None:
    """Nobody asks for a teacher's slopes."""


def _with_df(
    f: _Scalar, numbers: _Reader, df: _Scalar, df_numbers: _Reader, first: int, others: _Reader
) -> _Fill:
    @inline
    def fill_both(
        x: Pointer, values: Pointer, slopes: Pointer, count: int, parameters: Pointer
    ) -> None:
        of_f, of_df = numbers(parameters, 0, 1), df_numbers(parameters, first, 1)
        for i in range(count):
            at, rest = x[i], others(x, count + i, count)
            values[i], slopes[i] = f(at, *rest, *of_f), df(at, *rest, *of_df)

    return fill_both


def _without_df(f: _Scalar, numbers: _Reader, others: _Reader) -> _Fill:
    @inline
    def fill_both(
        x: Pointer, values: Pointer, slopes: Pointer, count: int, parameters: Pointer
    ) -> None:
        kinks, of_f = 0, numbers(parameters, 0, 1)
        for i in range(count):
            at, rest = x[i], others(x, count + i, count) + of_f
            value = f(at, *rest)
            slope, spoiled = _central_slope(f, at, value, *rest)
            values[i], slopes[i] = value, slope
            kinks += spoiled
        if kinks:  # rare, and kept out of the loop above so that it vectorises
            for i in range(count):
                rest = others(x, count + i, count) + of_f
                if _central_slope(f, x[i], values[i], *rest)[1]:
                    slopes[i] = _one_sided_slope(f, x[i], values[i], *rest)

    return fill_both


def evaluate_at(
    address: int, parameters: ArrayLike, x: ArrayLike, wanted: bool = True
) -> tuple[Reals, Reals]:
    """Call a function pointer from Python: the values and slopes. x has one row per argument."""
    count = np.shape(x)[-1]
    values, slopes = np.empty(count), np.empty(count)
    arrays = np.array(x, float, order="C"), values, slopes, np.array(parameters, float)
    inputs, f, df, numbers = (array.ctypes.data_as(_REALS) for array in arrays)
    _CALLBACK(address)(inputs, f, df, count, numbers, wanted)
    return values, slopes


def _matches_python(compiled: Function, function: functions.Function) -> bool:
    points = function.points
    values, slopes = evaluate_at(*compiled, points, bool(function.df))
    with np.errstate(all="ignore"):
        same = probing.agree(values, function(*points))
        if function.df:
            same &= probing.agree(slopes, function.derivative(*points))
    return bool(same.all())


class PythonCallback:
    """Evaluates a function in Python for a kernel. An exception waits in `error`."""

    def __init__(self, function: functions.Function) -> None:
        self.function, self._arguments = function, len(function.points)
        self.error: BaseException | None = None
        self._callback = _CALLBACK(self._block)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _block(
        self, x: Pointer, f: Pointer, df: Pointer, count: int, _: Pointer, wanted: int
    ) -> None:
        inputs = np.ctypeslib.as_array(x, (self._arguments, count))
        values, slopes = (np.ctypeslib.as_array(row, (count,)) for row in (f, df))
        values[:] = slopes[:] = math.nan
        finite = np.isfinite(inputs).all(axis=0)
        if self.error or not finite.any():
            return
        try:
            with np.errstate(all="ignore"):
                values[finite] = self.function(*inputs[:, finite])
                if wanted:
                    slopes[finite] = self.function.derivative(*inputs[:, finite])
        except BaseException as error:
            self.error = error
