"""Make arguments of the numbers that a user's function has captured, so a family compiles once."""

import dis
import types
from typing import Any, NamedTuple

import numpy as np

from .portable import captured, is_plain


class Member(NamedTuple):
    """A function, as its family and its own numbers."""

    family: Any  # takes the function's arguments, and then the numbers
    numbers: tuple[float, ...]


def _kind(value: Any, has_powers: bool) -> str | None:
    """What turns the float64 back into the value, or None for one that is better left constant."""
    is_whole = isinstance(value, int | np.int64) and not isinstance(value, bool)
    if not (isinstance(value, float) or (is_whole and abs(value) < 2**53)):
        return None
    if has_powers and 2 * value % 1 == 0:  # such a power is far quicker as a constant
        return None
    return "int" if is_whole else "float"


def split(function: Any, arguments: int) -> Member:
    """Its family is itself if it has no such numbers."""
    if not is_plain(function) or function.__code__.co_argcount < arguments:
        return Member(function, ())
    code, numbers = function.__code__, []
    constants: dict[str, Any] = {}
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
    cells = zip(code.co_freevars, map(passed, captured(function)), strict=True)
    lines = [f"    {name} = {value}" for name, value in cells]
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
    inner = (code if isinstance(each, types.CodeType) else each for each in outer.co_consts)
    scope = function.__globals__ | constants
    return Member(types.FunctionType(outer.replace(co_consts=tuple(inner)), scope), tuple(numbers))
