"""How kernels call an activation, loss or teacher: through a pointer, on a block of values.

A kernel therefore never depends on the function, and is compiled once for all of them.
"""

from typing import NamedTuple

from llvmlite.ir import IRBuilder
from numba import types
from numba.extending import intrinsic
from numba.types import Type

from .._spec.arrays import Reals
from .numba_types import BaseContext, Context, Signature
from .simd import Generated, Values, call_at

_REALS = types.CPointer(types.float64)
# The arguments: inputs, values, slopes, how many, parameters, and whether slopes are wanted.
# A function of several numbers reads one row of inputs for each, and gives its slope in the first.
SIGNATURE = types.void(_REALS, _REALS, _REALS, types.int64, _REALS, types.int64)


class Function(NamedTuple):
    address: int
    parameters: Reals


@intrinsic
def evaluate(
    typing: Context, code: Type, x: Type, f: Type, df: Type, count: Type, params: Type, slopes: Type
) -> Generated:
    def emit(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        call_at(builder, values[0], values[1:])

    return types.void(types.int64, *SIGNATURE.args), emit
