"""Look at a user's function through its values: on a fixed grid, and by finite differences."""

import contextlib
import functools
import math
import types
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .._spec.arrays import Flags, Reals
from .._spec.errors import SettingError, in_one_line
from .._spec.fingerprint import digest, rebound

Plain = Callable[..., Any]  # a function of numbers

# Nearest to 0 first, so that a fault is reported where it matters most. The offset keeps the
# points off round numbers, where kinks and removable singularities lie.
GRID = np.array(sorted(np.linspace(-8, 8, 257) + math.e / 100, key=abs))
GRID.flags.writeable = False
_FAR = [side * 8.1 * 1.2**power for power in range(1, 13) for side in (1, -1)]

_IN_NUMPY: dict[Plain, Plain] = {
    math.exp: np.exp,
    math.exp2: np.exp2,
    math.expm1: np.expm1,
    math.cosh: np.cosh,
    math.sinh: np.sinh,
    math.pow: np.float_power,
}
_MATH = types.SimpleNamespace(**vars(math) | {f.__name__: g for f, g in _IN_NUMPY.items()})


def call(f: Plain, *x: float) -> float:
    """f(x) as a float. After an overflow it goes on with infinity, as compiled code does."""
    try:
        return float(f(*x))
    except OverflowError:
        with np.errstate(all="ignore"):
            return float(_without_overflow(f)(*map(np.float64, x)))


def _without_overflow(value: Any, depth: int = 0) -> Any:
    """A copy of a function, which reads NumPy's functions where it had those of `math`."""
    if value is math:
        return _MATH
    if isinstance(value, types.BuiltinFunctionType):
        return _IN_NUMPY.get(value, value)
    if depth > 4 or isinstance(value, type) or not callable(value):
        return value
    inner = functools.partial(_without_overflow, depth=depth + 1)
    if isinstance(value, functools.partial):
        return functools.partial(inner(value.func), *map(inner, value.args), **value.keywords)
    if isinstance(value, types.MethodType):
        return types.MethodType(inner(value.__func__), value.__self__)
    if isinstance(value, types.FunctionType):
        return rebound(value, inner, {})
    return value if depth else inner(value.__call__)


def pointwise(f: Plain, *arguments: Reals) -> Reals:
    columns, shape = [array.ravel().tolist() for array in arguments], arguments[0].shape
    try:  # this is three times as quick, and an overflow is rare
        return np.fromiter(map(float, map(f, *columns)), float).reshape(shape)
    except OverflowError:
        return np.fromiter(map(functools.partial(call, f), *columns), float).reshape(shape)


def probe(label: str, f: Plain, points: Reals = GRID[None]) -> Reals:
    """The values at the points, or a refusal that says where the function fails.

    Here and below, `points` has a row for each argument.
    """

    def refusal(fault: str, point: list[float], cause: str = "") -> SettingError:
        place = ", ".join(f"{x:.6g}" for x in point)
        return SettingError(
            f"{label} {fault} at {f'({place})' if point[1:] else f'x = {place}'}{cause}. It must "
            f"return a real number for any {len(point)} real argument(s)."
        )

    values = []
    with np.errstate(all="ignore"):
        for point in points.T.tolist():
            try:
                values.append(call(f, *point))
            except Exception as error:
                raise refusal("fails", point, f" ({in_one_line(error)})") from error
            if math.isnan(values[-1]):
                raise refusal("returns NaN", point)
    return np.array(values)


def near_and_far(functions: list[Plain], points: Reals) -> Reals:
    """Values at a few of the points, and at multiples of them. A failure is infinite."""
    spread = np.hstack([points[:, ::8], *(scale * points[:, -21::3] for scale in (2, 5, 30))])
    values = np.full((len(functions), spread.shape[1]), np.inf)
    with np.errstate(all="ignore"):
        for row, f in zip(values, functions, strict=True):
            for index, point in enumerate(spread.T.tolist()):
                try:  # noqa: SIM105 (this is quicker)
                    row[index] = f(*point)
                except Exception:
                    pass
    return np.nan_to_num(values, nan=1e300, posinf=1e300, neginf=-1e300)


def _typical(values: Reals) -> float:
    """The size of a function on the part of the grid within 2 of the origin."""
    return float(np.mean(np.abs(values[: len(GRID) // 4])))


def agree(values: Reals, expected: Reals, tolerance: float = 1e-9) -> Flags:
    """Where two sets of values on the grid are the same, but for rounding."""
    close = np.isclose(values, expected, tolerance, tolerance * _typical(expected))
    return close | ~np.isfinite(expected)


def takes_arrays(f: Plain, points: Reals) -> bool:
    """Whether it gives on arrays what it gives point by point.

    A function that accepts arrays may still mean something else by them, as np.max([x, 0]) does.
    And np.vectorize takes the type of all its results from the first, so many points come first.
    """

    def agrees_from(first: int) -> bool:
        result = np.asarray(f(*np.roll(points, -first, 1)), float)
        return result.shape == GRID.shape and bool(agree(np.roll(result, first), values).all())

    with contextlib.suppress(Exception), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        values = pointwise(f, *points)
        return all(map(agrees_from, [*range(0, len(GRID), 15), -2, -1]))
    return False


def derived_slopes(on_arrays: Plain, f: Plain, x: Reals, *rest: Reals) -> Reals:
    """In x, with any other arguments held."""
    flat, others = x.ravel(), [array.ravel() for array in rest]
    values = on_arrays(flat, *others)
    slopes, spoiled = central_slope(on_arrays, flat, values, *others)
    for index in np.flatnonzero(spoiled):
        point = (float(array[index]) for array in others)
        on_numbers = functools.partial(call, f)
        slopes[index] = one_sided_slope(on_numbers, float(flat[index]), values[index], *point)
    return slopes.reshape(x.shape)


def check_slopes(label: str, f: Plain, df: Plain | None) -> bool:
    """Refuse a wrong df, or an f too coarse to derive one from. Return whether f is that coarse."""
    values, coarse = probe(label, f), _is_coarse(f)
    if df is None:
        if coarse:
            raise SettingError(
                f"{label} is good to only about seven digits, as in float32, which is too few to "
                "derive its slope. Give df, or compute in float64 (in JAX, set jax_enable_x64)."
            )
        return False
    slopes = probe(f"df of {label}", df)
    with np.errstate(all="ignore"):
        if coarse:  # over a longer step, the slope lies between those of the two chords
            ahead, behind = ((pointwise(f, GRID + h) - values) / h for h in (2**-7, -(2**-7)))
            derived, slack = (ahead + behind) / 2, 1e-3 * (_typical(slopes) + np.abs(values))
            wrong = np.abs(slopes - derived) > np.abs(ahead - behind) / 2 + slack
        else:
            derived = derived_slopes(lambda x: pointwise(f, x), f, GRID)
            wrong = ~agree(slopes, derived, 1e-5) & (abs(slopes - derived) > 1e-8 * abs(values))
    if wrong.any():
        at = int(np.argmax(wrong))
        raise SettingError(
            f"{label}: df is not the derivative of f. At x = {GRID[at]:.6g} it gives "
            f"{slopes[at]:.8g}, but the slope of f is {derived[at]:.8g}. "
            "Correct df, or leave it out to have it derived."
        )
    return coarse


def _is_coarse(f: Plain) -> bool:
    """Sixth differences leave nothing of a smooth function but 30 times its rounding."""
    with np.errstate(all="ignore"):
        near = pointwise(f, GRID[:64:2, None] + 1.01 * STEP * np.arange(7))
        rounding = np.quantile(np.abs(np.diff(near, 6)), 0.75) / 30
        return bool(rounding > 1e-9 * np.abs(near).mean())


def activation_digest(label: str, function: Plain) -> str:
    """Of the values on the grid and beyond it. In it, any overflow counts as infinity."""

    def f(x: float) -> float:
        try:
            return float(function(x))
        except OverflowError:
            return math.inf

    values, far = probe(label, f), []
    for x in _FAR:
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # a table may end sooner
            far.append(f(x))
    return _rounded_digest([*values.tolist(), *far], _typical(values))


def values_digest(label: str, f: Plain, points: Reals) -> str:
    values = probe(label, f, points)
    return _rounded_digest(values.tolist(), float(np.median(np.abs(values))))


def _rounded_digest(values: list[float], size: float) -> str:
    """Another machine's math library gives the same. Saved results are compared by it."""
    digits = 10 - math.floor(math.log10(min(size, 1e100) or 1))
    return digest(" ".join(f"{round(value, digits) + 0.0:.8e}" for value in values))


# NumPy and numba both run these differences. They are good to about 1e-10, up to a kink or jump.
STEP = 2.0**-17  # balances truncation against rounding, and adds to x almost exactly


def central_slope(f: Plain, x: Any, value: Any, *rest: Any) -> tuple[Any, Any]:
    """The slope at x, and whether a kink or jump within reach spoils it."""
    ahead, behind = f(x + STEP, *rest), f(x - STEP, *rest)
    slope = (ahead - behind) * (0.5 / STEP)
    bend = abs(ahead + behind - 2 * value)
    return slope, bend > 1e-4 * STEP * (abs(value) + abs(slope))


def one_sided_slope(f: Callable[..., float], x: float, value: float, *rest: float) -> float:
    """The slope from the side of x that bends less, which is the side without the kink."""
    ahead, behind = f(x + STEP, *rest), f(x - STEP, *rest)
    bend_ahead = f(x + 2 * STEP, *rest) - 2 * ahead + value
    bend_behind = f(x - 2 * STEP, *rest) - 2 * behind + value
    if abs(bend_ahead) < abs(bend_behind):
        return (ahead - value - bend_ahead / 2) / STEP
    return (value - behind + bend_behind / 2) / STEP
