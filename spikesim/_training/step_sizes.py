"""Step sizes that change during a run."""

import itertools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from .._spec.checks import checked, one_of, real, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_STEPS
from .._spec.notation import bind, parse, parse_value
from .._spec.part import built_in
from .._spec.update_rule import Pieces


def _changes(name: str, value: Any) -> tuple[tuple[int, float], ...]:
    try:
        listed = value.items() if hasattr(value, "items") else value
        pairs = [(step, size) for step, size in listed]
    except (TypeError, ValueError):
        raise SettingError(f"Piecewise takes {{step: value}}, not {value!r}") from None
    changes = sorted(
        (whole("a step", step, 0, MAX_STEPS), real("a step size", size, 0)) for step, size in pairs
    )
    if not changes or changes[0][0] != 0:
        raise SettingError("Piecewise needs a value for step 0, as in {0: 1e-3, 5000: 1e-4}")
    for (step, _), (following, _) in itertools.pairwise(changes):
        if step == following:
            raise SettingError(f"Piecewise has two values for step {step:,}: keep one")
    return tuple(changes)


@built_in("piecewise")
@attrs.frozen
class Piecewise:
    """A step size that is constant between the steps at which it changes.

    Args:
        values: `{step: value}`, with an entry for step 0. Each value holds once that many steps are
            done, until the next one.

    Example:
        >>> optimizer = SphericalSGD(Piecewise({0: 0.01, 100: 0.001}))
        >>> sim = Simulator(Model("tanh", d=20), Uniform(), optimizer, steps=200, record=[100])
        >>> sim.run(seed=0).time.values  # the sum of the step sizes so far
        array([0. , 1. , 1.1])
    """

    values: Mapping[int, float] | tuple[tuple[int, float], ...] = checked(_changes)


@built_in("power_decay")
@attrs.frozen
class PowerDecay:
    """A step size that is constant at first, and then falls as initial·(after/t)^power at step t.

    Args:
        initial: The step size at first.
        after: The number of steps after which it starts to fall.
        power: How fast it falls, from 0 to 10.

    Example:
        >>> optimizer = SGD(delta=PowerDecay(0.5, after=10_000, power=1))  # 0.05 at step 100,000
    """

    initial: float = checked(real, 0, above=True)
    after: int = checked(whole, 1, MAX_STEPS)
    power: float = checked(real, 0, 10)


StepSize = float | Piecewise | PowerDecay


def _from_text(name: str, text: str) -> StepSize:
    kind, values = parse(text)
    if one_of(f"a schedule for {name}", kind, "piecewise", "power_decay") == "power_decay":
        return PowerDecay(**bind(kind, PowerDecay, values))
    if "values" in values:
        return Piecewise(**bind(kind, Piecewise, values))
    return Piecewise(tuple((parse_value(step), size) for step, size in values.items()))


def as_step_size(name: str, value: Any) -> StepSize:
    if isinstance(value, str) and ":" in value:
        value = _from_text(name, value)
    if isinstance(value, Piecewise | PowerDecay):
        return value
    frozen = np.ndim(value) == 0 and value == 0  # the optimizer checks that something else moves
    return real(name, value, 0, above=not frozen)


def pieces_of(step_size: StepSize, divisor: float) -> Pieces:
    if isinstance(step_size, Piecewise):
        return [(step, size / divisor, 0.0) for step, size in dict(step_size.values).items()]
    if isinstance(step_size, PowerDecay):
        size = step_size.initial / divisor
        return [(0, size, 0.0), (step_size.after, size, step_size.power)]
    return [(0, step_size / divisor, 0.0)]
