"""Prepare a user's plain function, and the helpers that it calls, for numba."""

import dis
import functools
import math
import types
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple, TypeGuard

import numba
import numpy as np

from .._spec.fingerprint import names_in, rebound, variables
from . import elementary
from .jit import OPTIONS, inline


@inline
def _where(condition: bool, yes: float, no: float) -> float:
    return float(yes) if condition else float(no)


@inline
def _clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


def _on_floats(function: Callable[[float], float]) -> Callable[[float], float]:
    return inline(lambda x: function(float(x)))


@functools.cache
def _stand_ins() -> dict[int, object]:
    """Versions that run in vector lanes, of library functions that numba calls one at a time."""
    exp, tanh, erf = map(_on_floats, (elementary.exp, elementary.tanh, elementary.erf))
    pairs = [(math.exp, exp), (np.exp, exp), (math.tanh, tanh), (np.tanh, tanh), (math.erf, erf)]
    return {id(theirs): ours for theirs, ours in [*pairs, (np.where, _where), (np.clip, _clip)]}


def _is_plain(value: object) -> TypeGuard[types.FunctionType]:
    """Whether it is a Python function that numba does not already know."""
    if not isinstance(value, types.FunctionType):
        return False
    return (value.__module__ or "").partition(".")[0] not in ("numpy", "scipy", "numba")


def _members(module: types.ModuleType, names: Collection[str]) -> dict[str, object]:
    return {name: vars(module)[name] for name in sorted(names) if name in vars(module)}


def identity(value: object, names: Collection[str] = (), seen: tuple[int, ...] = ()) -> Hashable:
    """A key that changes whenever anything that numba would freeze into the code does."""
    if id(value) in seen:
        return seen.index(id(value))
    seen = (*seen, id(value))
    if _is_plain(value):
        reached = (*variables(value).values(), value.__defaults__)
        return value.__code__, identity(reached, names_in(value), seen)
    if isinstance(value, types.ModuleType):
        return value.__name__, identity(tuple(_members(value, names).values()), names, seen)
    if isinstance(value, tuple):
        return tuple(identity(entry, names, seen) for entry in value)
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, int | float | complex | str | np.generic | None):
        return repr(value)
    return _Same(value)


class _Same:
    """Compares by identity, and keeps its object alive so that no other can take its address."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def portable(value: object, in_lanes: bool, names: Collection[str] = (), depth: int = 0) -> Any:
    """A copy of the value that compiled code can use. The original is left as it is."""
    if depth > 16:
        raise RecursionError("it calls itself")
    if in_lanes and id(value) in _stand_ins():
        return _stand_ins()[id(value)]
    if isinstance(value, types.ModuleType):
        module = types.ModuleType(value.__name__)
        members = _members(value, names)
        ported = {
            name: member
            if isinstance(member, types.ModuleType)
            else portable(member, in_lanes, names, depth + 1)
            for name, member in members.items()
        }
        vars(module).update(ported)
        return module if any(ported[name] is not members[name] for name in members) else value
    if not _is_plain(value):
        return value
    copy = rebound(value, lambda member: portable(member, in_lanes, names_in(value), depth + 1), {})
    copy.__module__ = copy.__globals__["__name__"] = __name__
    return numba.njit(forceinline=True, boundscheck=True, **OPTIONS)(copy)


class Member(NamedTuple):
    """A function, as one of a family that differ only in the numbers they capture."""

    family: Callable[..., float] | None  # takes the function's arguments, and then the numbers
    numbers: tuple[float, ...]


def _kind(value: Any, has_powers: bool) -> str | None:
    """What turns the float64 back into the value, or None for one that is better left constant."""
    is_whole = isinstance(value, int | np.int64) and not isinstance(value, bool)
    if not (isinstance(value, float) or (is_whole and abs(value) < 2**53)):
        return None
    if has_powers and 2 * value % 1 == 0:  # such a power is far quicker as a constant
        return None
    return "int" if is_whole else "float"


def split(function: Callable[..., float] | None, arguments: int) -> Member:
    """Make arguments of the numbers that it has captured, so that a family compiles once."""
    if not _is_plain(function) or function.__code__.co_argcount < arguments:
        return Member(function, ())
    code, numbers = function.__code__, []
    constants: dict[str, object] = {}
    words = [instruction.argrepr for instruction in dis.get_instructions(code)]
    has_powers = any(word.startswith("**") or "pow" in word for word in words)

    def passed(value: Any) -> str:
        if kind := _kind(value, has_powers):
            numbers.append(float(value))
            return f"{kind}(_number{len(numbers) - 1}_)"
        constants[name := f"_constant{len(constants)}_"] = value
        return name

    given = [f"_argument{k}_" for k in range(arguments)]
    defaults = (function.__defaults__ or ())[::-1][: code.co_argcount - arguments][::-1]
    call = ", ".join([*given, *map(passed, defaults)])
    scope = variables(function)
    lines = [f"    {name} = {passed(scope.get(name))}" for name in code.co_freevars]
    if not numbers:
        return Member(function, ())
    # Python has no other way to give a code object a closure that numba will read at run time.
    lines = [
        f"def family({', '.join(given + [f'_number{k}_' for k in range(len(numbers))])}):",
        *lines,
        f"    def member(): return [{', '.join(code.co_freevars)}]",
        f"    return member({call})",
    ]
    outer = compile("\n".join(lines), "<family>", "exec").co_consts[0]
    inner = (code if isinstance(const, types.CodeType) else const for const in outer.co_consts)
    family = outer.replace(co_consts=tuple(inner))
    return Member(types.FunctionType(family, function.__globals__ | constants), tuple(numbers))
