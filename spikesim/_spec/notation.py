"""The `name:key=value,key=value` notation for activations and parts."""

import ast
import contextlib
import inspect
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from .checks import nearest_match, one_of
from .errors import SettingError
from .part import BUILT_IN_CLASSES

# A key, and its value: in quotes, or else all up to the next key.
_ITEM = re.compile(r"""([^=]*)=\s*('[^']*'|"[^"]*"|.*?)\s*(?:$|,\s*(?=[\w.+]+\s*=))""", re.S)
_NUMBER = r"\s*([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
_ARITHMETIC = re.compile(rf"{_NUMBER}(/|\^|\*\*){_NUMBER}")
_NUMBERS = re.compile(r"[-+\d\s.,eE\[\]()]*")
_WORDS = {"true": True, "false": False, "none": None, "nan": float("nan"), "inf": float("inf")}


def parse_value(text: str) -> Any:
    """A Python literal, a fraction or a power, or else the text itself."""
    text = text.strip()
    plain = text.replace("−", "-")  # as copied from a paper
    if _NUMBERS.fullmatch(plain):
        text = plain
        if re.search(r"\d,0\d", text):
            raise _separated(text)
    if match := _ARITHMETIC.fullmatch(plain):
        with contextlib.suppress(ArithmeticError, ValueError):
            left, right = float(match[1]), float(match[3])
            return left / right if match[2] == "/" else math.pow(left, right)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _WORDS.get(text.lower(), text)


def _separated(text: str) -> SettingError:
    return SettingError(
        f"cannot read {text!r}, since a comma separates the entries of a list. Write a number as "
        "10000, 10_000, 1e4 or 0.05."
    )


def parse(text: str) -> tuple[str, dict[str, Any]]:
    name, _, rest = (part.strip() for part in text.partition(":"))
    if name == "from_run" and (path := re.fullmatch(r"result\s*=\s*([^'\"].*)", rest, re.S)):
        return name, {"result": path[1]}  # its one setting, so the path may hold anything
    values, read = {}, 0
    while read < len(rest):
        if not (item := _ITEM.match(rest, read)):
            raise SettingError(f"cannot read {text!r}: write it as {name}:key=value,key=value")
        key, read = item[1].strip(), item.end()
        if re.fullmatch(r"0\d+", key):
            raise _separated(text)
        if key in values:
            raise SettingError(f"{text!r} gives {key} twice: keep one")
        values[key] = parse_value(item[2])
    return name, values


def value_from(what: str, text: str, *classes: type) -> Any:
    """One of these built-in classes, written as `name:key=value`."""
    name, values = parse(text)
    known = {BUILT_IN_CLASSES[cls]: cls for cls in classes}
    cls = known[one_of(f"a name in {what}", name, *known)]
    return cls(**bind(name, cls, values))


def spell_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell_value, value))}]"
    return str(value)


def spell(name: str, values: Mapping[str, object]) -> str:
    listed = ",".join(f"{key}={spell_value(value)}" for key, value in values.items())
    return f"{name}:{listed}" if listed else name


def bind(name: str, build: Callable[..., object], values: Mapping[str, object]) -> dict[str, Any]:
    """The arguments that `build(**values)` would get, defaults included, or a clear refusal."""
    signature = inspect.signature(build)
    try:
        given = signature.bind(**values)
    except TypeError as error:
        known = list(signature.parameters)
        unknown = [key for key in values if key not in known]
        problem = f"unknown parameter {unknown[0]!r}" if unknown else str(error)
        hint = nearest_match(unknown[0], known) if unknown else ""
        takes = f"It takes {', '.join(known) or 'no parameters'}, written {name}:key=value."
        if unknown and any(isinstance(value, str) and "." in value for value in values.values()):
            takes += " Put a path that holds a comma in quotes."
        raise SettingError(f"{name}: {problem}.{hint} {takes}") from None
    given.apply_defaults()
    plain = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    named = {k: v for k, v in given.arguments.items() if signature.parameters[k].kind in plain}
    return named | dict(values)
