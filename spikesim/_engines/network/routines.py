"""The pieces of a step, each compiled by itself and called through its address in the workspace.

numba optimises a function again in every one that calls it, which for code this deep would take
minutes. The type of the workspace's record says how wide the lanes are.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._compile.jit import function_pointer
from ..._compile.simd import WIDTH, Pack

Space = Any  # in compiled code: the record

# The names of the field that tells one type of record from another, and the types that it means.
SCALARS, LANES, MORE_LANES = "scalars", "replicas_in_lanes", "replicas_in_more_lanes"
COORDINATES = "coordinates_in_lanes"
REPLICAS_AT_ONCE = {SCALARS: 1, LANES: WIDTH, MORE_LANES: 4 * WIDTH, COORDINATES: 1}
_KINDS = {
    SCALARS: (types.float64,) * 2,
    LANES: (Pack(types.float64),) * 2,
    MORE_LANES: (Pack(types.float64, 4 * WIDTH),) * 2,
    COORDINATES: (types.float64, Pack(types.float64)),
}

NAMES = """
    dots normals forward backward accumulate descend headline measure run_until take_step
    draw_gaussian compress draw_chunk add_unseen_gradient descend_and_look_ahead
    draw_fresh take_from_set shuffle measure_set
""".split()  # noqa: SIM905
_SOURCES: dict[Any, Callable[..., None]] = {}


@intrinsic
def kinds(typing: Any, space: Any) -> Any:
    """Zeros of the types `like` and `axis`."""
    wanted = types.Tuple(next(_KINDS[name] for name in _KINDS if name in space.fields))
    return wanted(space), lambda context, *_: context.get_constant_null(wanted)


def _argument_types(function: Callable[..., None]) -> list[Any]:
    plain = {int: types.int64, bool: types.int64, float: types.float64}
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [plain.get(each.annotation, types.CPointer(types.float64)) for each in parameters]


def routine(function: Callable[..., None]) -> Any:
    """Its first argument is the workspace, and its others are numbers or pointers to float64."""
    name, wanted = function.__name__, _argument_types(function)

    @intrinsic
    def call(typing: Any, space: Any, *given: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            record, listed = values[0], signature.args[1]
            arguments = [
                context.cast(builder, builder.extract_value(values[1], k), own, wanted[k])
                for k, own in enumerate(listed)
            ]
            kind = ir.FunctionType(ir.VoidType(), [value.type for value in (record, *arguments)])
            field = builder.gep(record, [ir.IntType(32)(0), ir.IntType(32)(space.offset(name))])
            callee = builder.load(builder.bitcast(field, kind.as_pointer().as_pointer()))
            builder.call(callee, [record, *arguments])

        if len(given) == len(wanted):
            return types.void(space, types.StarArgTuple.from_types(given)), emit

    _SOURCES[call] = function
    return call


@functools.cache
def _compiled(function: Callable[..., None], record: np.dtype[Any]) -> Any:
    signature = types.void(numba.from_dtype(record), *_argument_types(function))
    return function_pointer(function, signature, str(record.names and record.names[0]))


def addresses(routines: list[Any], record: np.dtype[Any]) -> dict[str, int]:
    """For the fields of a record of this type. They are compiled, or loaded from the cache."""
    functions = (_SOURCES[each] for each in routines)
    return {each.__name__: _compiled(each, record).address for each in functions}
