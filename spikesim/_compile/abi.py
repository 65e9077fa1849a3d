"""How kernels call an activation, loss or teacher: through a pointer, on a block of values.

A kernel therefore never depends on the function, and is compiled once for all of them.
"""

from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from .._spec.arrays import Reals
from .simd import call_at

_REALS = types.CPointer(types.float64)
# A function of several numbers finds a row of inputs for each, and gives the slope in the first.
# inputs, values, slopes, how many, parameters, whether slopes are wanted
SIGNATURE = types.void(_REALS, _REALS, _REALS, types.int64, _REALS, types.int64)


class Function(NamedTuple):
    address: int
    parameters: Reals


@intrinsic
def evaluate(
    typing: Any, function: Any, x: Any, f: Any, df: Any, count: Any, parameters: Any, slopes: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        call_at(builder, values[0], values[1:])

    return types.void(types.int64, *SIGNATURE.args), emit
