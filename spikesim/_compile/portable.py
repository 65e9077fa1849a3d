"""Prepare a user's plain function, and the helpers that it calls, for numba."""

import contextlib
import functools
import math
import types
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np

from . import elementary
from .jit import OPTIONS, inline


@inline
def _where(condition: bool, yes: float, no: float) -> float:
    return float(yes) if condition else float(no)


@inline
def _clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


def _on_floats(function: Any) -> Any:
    return inline(lambda x: function(float(x)))


@functools.cache
def _stand_ins() -> dict[int, Any]:
    """Versions that run in vector lanes, of library functions that numba calls one at a time."""
    exp, tanh, erf = map(_on_floats, (elementary.exp, elementary.tanh, elementary.erf))
    pairs = [(math.exp, exp), (np.exp, exp), (math.tanh, tanh), (np.tanh, tanh), (math.erf, erf)]
    return {id(known): own for known, own in [*pairs, (np.where, _where), (np.clip, _clip)]}


def is_plain(value: Any) -> bool:
    if not isinstance(value, types.FunctionType):
        return False
    return (value.__module__ or "").partition(".")[0] not in ("numpy", "scipy", "numba")


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _globals(function: Any) -> dict[str, Any]:
    scope = function.__globals__
    return {name: scope[name] for name in _names(function.__code__) if name in scope}


def captured(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        value = None
        with contextlib.suppress(ValueError):  # a variable that is not yet assigned
            value = cell.cell_contents
        yield value


def _members(module: types.ModuleType, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: vars(module)[name] for name in names if name in vars(module)}


def identity(value: Any, names: tuple[str, ...] = (), seen: tuple[int, ...] = ()) -> Any:
    """A key that changes whenever anything that numba would freeze into the code does."""
    if id(value) in seen:
        return seen.index(id(value))
    seen = (*seen, id(value))
    if is_plain(value):
        names = tuple(_names(value.__code__))
        reached = (*_globals(value).values(), *captured(value), value.__defaults__)
        return value.__code__, identity(reached, names, seen)
    if isinstance(value, types.ModuleType):
        return value.__name__, identity(tuple(_members(value, names).values()), names, seen)
    if isinstance(value, tuple):
        return tuple(identity(item, names, seen) for item in value)
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, int | float | complex | str | np.generic | None):
        return repr(value)
    return _Same(value)


class _Same:
    """Compares by identity, and keeps its object alive so that no other can take its address."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def portable(value: Any, in_lanes: bool, names: tuple[str, ...] = (), depth: int = 0) -> Any:
    """A copy of the value that compiled code can use. The original is left as it is."""
    if depth > 16:
        raise RecursionError("it calls itself")
    if in_lanes and id(value) in _stand_ins():
        return _stand_ins()[id(value)]
    if isinstance(value, types.ModuleType):
        module = types.ModuleType(value.__name__)
        members = _members(value, names)
        ported = {
            name: item
            if isinstance(item, types.ModuleType)
            else portable(item, in_lanes, names, depth + 1)
            for name, item in members.items()
        }
        vars(module).update(ported)
        return module if any(ported[name] is not members[name] for name in members) else value
    if not is_plain(value):
        return value
    port = functools.partial(
        portable, in_lanes=in_lanes, names=tuple(_names(value.__code__)), depth=depth + 1
    )
    scope = {name: port(item) for name, item in _globals(value).items()}
    cells = tuple(types.CellType(port(item)) for item in captured(value))
    scope["__name__"] = __name__
    copy = types.FunctionType(value.__code__, scope, value.__name__, value.__defaults__, cells)
    return numba.njit(forceinline=True, boundscheck=True, **OPTIONS)(copy)
