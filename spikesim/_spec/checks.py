"""Turn what a user passes into plain values, or say what is allowed."""

import difflib
import json
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard

import attrs
import numpy as np

from .arrays import Reals
from .errors import SettingError


def unwrapped(value: Any) -> Any:
    """Unwrap NumPy scalars and zero-dimensional arrays, xarray's among them."""
    return value.item() if getattr(value, "shape", None) == () else value


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def real(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite float from `low` (or, with `above`, beyond it) to `high`."""
    value = unwrapped(value)
    if is_number(value) and abs(value) < 1e308 and low <= value <= high:  # noqa: SIM102
        if not (above and value == low):
            return float(value)
    if high < math.inf:
        allowed = f"a number in {'(' if above else '['}{low:g}, {high:g}]"
    elif low > -math.inf:
        allowed = f"a finite number {'>' if above else '>='} {low:g}"
    else:
        allowed = "a finite number"
    raise SettingError(f"{name} must be {allowed}, not {value!r}")


def whole(name: str, value: object, low: int, high: int) -> int:
    """An int from `low` to `high`. A float that is whole, such as 1.5e6, counts."""
    value = unwrapped(value)
    if is_number(value) and low <= value <= high:
        nearest = round(value)
        if abs(value - nearest) <= 4 * math.ulp(nearest):  # 1.1 * 100 is meant as 110
            return int(nearest)
    top = f"{high:.0e}".replace("e+0", "e").replace("e+", "e") if high >= 10**6 else high
    raise SettingError(f"{name} must be a whole number from {low} to {top}, not {value!r}")


def real_array(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> Reals:
    """A number, or lists of them to any depth, each as `real` would have it."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise SettingError(f"the rows of {name} must all have one length") from None
    if array.dtype.kind not in "iuf":
        return np.reshape([real(name, x, low, high) for x in array.ravel().tolist()], array.shape)
    for extreme in (array.min(), array.max()) if array.size else ():
        real(name, extreme, low, high)
    return array.astype(float)


def nested_numbers(name: str, value: object, *bounds: float) -> Any:
    """What `real_array` accepts, as a float or as nested tuples of floats."""

    def frozen(item: object) -> object:
        return tuple(map(frozen, item)) if isinstance(item, list) else item

    return frozen(real_array(name, value, *bounds).tolist())


def numbers_for(name: str, value: Any, count: int, unit: str) -> tuple[float, ...]:
    """`count` numbers, given as a list or as one number that stands for them all."""
    if np.shape(value) not in ((), (count,)):
        raise SettingError(
            f"{name} must be a number, or a list with one for each {unit} ({count}), but its shape "
            f"is {np.shape(value)}"
        )
    return tuple(np.broadcast_to(value, count).astype(float).tolist())


def parts_of_one(name: str, values: Iterable[float]) -> None:
    if abs((total := math.fsum(values)) - 1) > 1e-6:
        raise SettingError(f"{name} must add up to 1, not {total:.7g}: divide them by their sum")


def flag(name: str, value: object) -> bool:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    raise SettingError(f"{name} must be True or False, not {value!r}")


def nearest_match(value: object, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing if none is close."""
    close = difflib.get_close_matches(str(value).lower(), list(known), n=1, cutoff=0.5)
    return f" Did you mean {close[0]!r}?" if close else ""


def one_of(name: str, value: object, *choices: str) -> str:
    if isinstance(value, str) and value in choices:
        return str(value)
    listed = ", ".join(map(repr, choices))
    raise SettingError(
        f"{name} must be one of {listed}, not {value!r}.{nearest_match(value, choices)}"
    )


def checked(
    check: Callable[..., object],
    *limits: object,
    default: object = attrs.NOTHING,
    kw_only: bool = False,
    **options: object,
) -> Any:
    """An attrs field that goes through `check(name, value, *limits)`, unless None by default."""

    def convert(value: object, field: "attrs.Attribute[object]") -> object:
        if value is None and default is None:
            return None
        return check(field.name, value, *limits, **options)

    converter = attrs.Converter(convert, takes_field=True)
    return attrs.field(default=default, converter=converter, kw_only=kw_only)


def plain_params(params: Mapping[str, object] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(params or {}), default=lambda value: value.tolist()))
    except (TypeError, ValueError, AttributeError):
        raise SettingError(
            f"params must map names to numbers, text or lists of them, not {params!r}"
        ) from None
