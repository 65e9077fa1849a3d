"""When to record."""

import itertools
from collections.abc import Iterable, Sequence, Sized
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .._spec.arrays import Integers
from .._spec.checks import checked, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_LISTED_RECORDS, MAX_STEPS
from .._spec.part import built_in

_DEFAULT_INTERVALS = 500


@built_in("every")
@attrs.frozen
class Every:
    """Record every `n` steps, and at the last one.

    Example:
        >>> parts = Model("tanh", d=100), Uniform(), SphericalSGD(delta=0.1)
        >>> Simulator(*parts, steps=250, record=Every(100)).run(seed=0).step.values
        array([  0, 100, 200, 250])
    """

    n: int = checked(whole, 1, MAX_STEPS)


@built_in("log_spaced")
@attrs.frozen
class LogSpaced:
    """Record at step 0 and at up to `count` steps spaced evenly in the logarithm.

    Example:
        >>> parts = Model("tanh", d=100), Uniform(), SphericalSGD(delta=0.1)
        >>> Simulator(*parts, steps=1000, record=LogSpaced(4)).run(seed=0).step.values
        array([   0,    1,   10,  100, 1000])
    """

    count: int = checked(whole, 1, MAX_LISTED_RECORDS)


Schedule = Every | LogSpaced | Sequence[int] | None


def as_schedule(name: str, value: object) -> Schedule:
    if isinstance(value, Every | LogSpaced):
        return value
    if not isinstance(value, Iterable) or isinstance(value, str):
        raise SettingError(
            f"{name} must be Every(n), LogSpaced(count) or a list of steps, not {value!r}"
        )
    steps: Any = value
    if not isinstance(value, Sized):  # it may never end
        steps = list(itertools.islice(value, MAX_LISTED_RECORDS + 1))
    if steps[MAX_LISTED_RECORDS:] if isinstance(steps, range) else len(steps) > MAX_LISTED_RECORDS:
        raise SettingError(
            f"{name} lists more than {MAX_LISTED_RECORDS:,} steps, which is the limit. "
            "Record less often, or use Every(n)."
        )
    return _ascending(steps)


def _ascending(steps: Any) -> tuple[int, ...]:
    """The distinct steps, sorted. Of plain integers only the ends are checked, for speed."""
    if isinstance(steps, range):
        steps = steps if steps.step > 0 else steps[::-1]
        _checked_steps([*steps[:1], *steps[-1:]])
        return tuple(steps)
    if isinstance(steps, np.ndarray) and steps.ndim == 1 and steps.dtype.kind in "iuf":
        is_whole = (steps == np.rint(steps)).all() and (np.abs(steps) <= MAX_STEPS).all()
        steps = steps.astype(np.int64).tolist() if is_whole else steps
    if set(map(type, steps)) != {int}:
        return _checked_steps(steps)
    _checked_steps([min(steps), max(steps)])
    return tuple(step for step, _ in itertools.groupby(sorted(steps)))


def _checked_steps(steps: Iterable[object]) -> tuple[int, ...]:
    return tuple(sorted({whole("a step to record", step, 0, MAX_STEPS) for step in steps}))


def most_records(schedule: Schedule, steps: int) -> int:
    """A bound on the number of records, found without listing them."""
    if isinstance(schedule, Every):
        return steps // schedule.n + 2
    if isinstance(schedule, LogSpaced):
        return min(schedule.count, steps) + 2
    return min(_DEFAULT_INTERVALS if schedule is None else len(schedule), steps) + 2


def record_steps(schedule: Schedule, steps: int) -> Integers:
    """The steps to record, ascending, the first and the last always among them."""
    points: ArrayLike
    if isinstance(schedule, Every):
        points = np.arange(steps // schedule.n + 1) * schedule.n
    elif isinstance(schedule, LogSpaced):
        points = np.rint(np.geomspace(1, max(steps, 1), schedule.count)[:-1])
    elif schedule is None:
        points = [steps * k // _DEFAULT_INTERVALS for k in range(_DEFAULT_INTERVALS)]
    else:
        points = schedule
    return np.union1d(np.minimum(np.asarray(points, np.int64), steps), [0, steps])
