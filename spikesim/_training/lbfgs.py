"""L-BFGS, which trains to the minimum of a training set's loss.

The method is that of D. C. Liu and J. Nocedal, "On the limited memory BFGS method for large scale
optimization", doi:10.1007/BF01589116. SciPy's cannot be paused and saved between iterations, and
its line search gives up once the loss stops changing in its last digits.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import attrs
import numpy as np

from .._model.problem import BaseModel, problem_of, replaced_members
from .._spec.arrays import Reals
from .._spec.checks import checked, one_of, real
from .._spec.errors import SettingError
from .._spec.part import built_in, overridden
from .._spec.update_rule import FROZEN, UpdateRule, rule_of
from .optimizers import Optimizer

PARAMETERS = "weights", "readout", "bias"
PAIRS = 10  # of a move and its change of gradient, from which the curvature is estimated
_MOST_TRIALS = 40  # in one line search
_ROUNDING = 1e-8  # of the loss, within which only the slope can judge a trial
_ENOUGH_FALL, _ENOUGH_FLATTER = 1e-4, 0.9  # Wolfe's two constants


def _trained(name: str, value: Iterable[str]) -> tuple[str, ...]:
    is_list = isinstance(value, list | tuple | set)
    names = {one_of(name, entry, *PARAMETERS) for entry in (value if is_list else [value])}
    if not names:
        raise SettingError(f"{name} must list at least one of {', '.join(map(repr, PARAMETERS))}")
    return tuple(sorted(names, key=PARAMETERS.index))


@built_in("lbfgs")
@attrs.frozen
class LBFGS(Optimizer):
    """Minimises the training set's mean loss plus ½·weight_decay·‖θ‖², over the trained θ.

    The model needs `data`. A step is one iteration, on the whole set. A replica ends with the
    status "converged" once its gradient has fallen by `tolerance`. One that runs out of `steps`
    first is "completed", and every view marks it as not converged. At a kink, as of relu or the
    hinge loss, the gradient need never fall that far.

    Args:
        weight_decay: The strength of the ridge penalty.
        tolerance: The gradient's length at which to stop, as a share of its length at the start.
        train: Any of "weights", "readout" and "bias". By default all three for a `Table` or a
            classification loss, and otherwise the weights alone.

    Example:
        >>> model = Model("linear", d=50, teacher="sign", loss="logistic", data=Finite(200))
        >>> ds = Simulator(model, Uniform(), LBFGS(weight_decay=0.1), steps=100).run(seed=0)
        >>> ds.status.item()
        'converged'
    """

    step_size: None = attrs.field(default=None, init=False, repr=False)
    delta: None = attrs.field(default=None, init=False, repr=False)
    batch: int = attrs.field(default=1, init=False, repr=False)
    readout_step_size: None = attrs.field(default=None, init=False, repr=False)
    bias_step_size: None = attrs.field(default=None, init=False, repr=False)
    weight_decay: float = checked(real, 0, default=0.0)
    tolerance: float = checked(real, 0, 1, above=True, default=1e-8, kw_only=True)
    train: tuple[str, ...] | None = checked(_trained, default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if replaced := overridden(self, LBFGS):
            raise SettingError(
                f"{type(self).__name__}.{replaced[0]} would never be used: remove it"
            )

    def validate(self, model: BaseModel) -> None:
        problem = problem_of(model)
        if not problem.distribution.source.size:
            raise SettingError(
                "LBFGS minimises the loss on a training set: give the model data=Finite(samples) "
                "or a Table, or use SGD on fresh samples"
            )
        if problem.student.is_opaque:
            raise SettingError("LBFGS cannot train a JaxModel: use Optax or a built-in optimizer")
        if set(self.train or ()) - {"weights"} and not problem.student.has_readout:
            raise SettingError(
                f"{type(model).__name__} has no readout or bias to train: use a Network, or leave "
                "out `train`"
            )
        if len({"gradient", "mean_loss"} & set(replaced_members(model))) == 1:
            raise SettingError(
                "LBFGS needs the loss that this gradient is of: define mean_loss too"
            )


@rule_of.register
def _rule(optimizer: LBFGS, model: BaseModel) -> UpdateRule:
    problem = problem_of(model)
    train = optimizer.train or (PARAMETERS if problem.student.trains_all else ("weights",))
    weights, readout, bias = ([(0, 1.0, 0.0)] if name in train else FROZEN for name in PARAMETERS)
    return UpdateRule(
        weights,
        problem.distribution.source.size or 1,
        own_code="LBFGS takes its steps in NumPy",
        weight_decay=optimizer.weight_decay,
        readout_sizes=readout,
        bias_sizes=bias,
        tolerance=optimizer.tolerance,
    )


class Point(NamedTuple):
    theta: Reals
    value: float
    gradient: Reals


def first_history(size: int) -> dict[str, Any]:
    """What `iterate` keeps for this many parameters."""
    pairs = {name: np.zeros((PAIRS, size)) for name in ("moves", "changes")}
    numbers = {"value": 0.0, "first_length": -1.0, "count": 0, "is_stuck": False}
    return pairs | numbers | {"gradient": np.zeros(size)}


def iterate(
    evaluate: Callable[[Reals], Point], theta: Reals, history: dict[str, Any]
) -> tuple[Reals, float]:
    """The parameters after one iteration, and their gradient's length as a share of the first."""
    if history["first_length"] < 0:
        _, history["value"], history["gradient"] = evaluate(theta)
        history["first_length"] = np.linalg.norm(history["gradient"])
    here = Point(theta, history["value"], history["gradient"])
    if not np.isfinite(here.value + history["first_length"]):
        return theta * np.nan, np.nan
    if history["first_length"] == 0:
        return theta, 0.0
    there = None if history["is_stuck"] else _line_search(evaluate, here, _direction(history))
    if there:
        move, change = there.theta - theta, there.gradient - here.gradient
        if move @ change > 0:
            slot = history["count"] % PAIRS
            history["moves"][slot], history["changes"][slot] = move, change
            history["count"] += 1
        theta, history["value"], history["gradient"] = there
    else:  # try again along the gradient itself, unless that is what has just failed
        history["is_stuck"], history["count"] = history["count"] == 0, 0
    return theta, float(np.linalg.norm(history["gradient"]) / history["first_length"])


def _direction(history: dict[str, Any]) -> Reals:
    """Minus the gradient, times the estimate of the inverse Hessian: the two-loop recursion."""
    direction, count = -history["gradient"], int(history["count"])
    if not count:
        return direction / np.linalg.norm(direction)
    slots = [number % PAIRS for number in range(max(count - PAIRS, 0), count)]
    moves, changes, shares = history["moves"], history["changes"], {}
    curvatures = np.vecdot(moves, changes)
    for slot in reversed(slots):
        shares[slot] = moves[slot].dot(direction) / curvatures[slot]
        direction -= shares[slot] * changes[slot]
    direction *= curvatures[slots[-1]] / changes[slots[-1]].dot(changes[slots[-1]])
    for slot in slots:
        direction += (shares[slot] - changes[slot].dot(direction) / curvatures[slot]) * moves[slot]
    return direction


def _line_search(evaluate: Callable[[Reals], Point], here: Point, direction: Reals) -> Point | None:
    """A point that meets Wolfe's conditions, or else the last that was lower, if any was.

    Where the loss changes by no more than its rounding, the slope decides, as in W. W. Hager and
    H. Zhang, "A new conjugate gradient method with guaranteed descent and an efficient line
    search", doi:10.1137/030601880.
    """
    slope, size, lower = float(here.gradient @ direction), 1.0, None
    short, short_slope, long, long_slope = 0.0, slope, np.inf, np.nan
    for _ in range(_MOST_TRIALS if slope < 0 else 0):
        trial = evaluate(here.theta + size * direction)
        trial_slope, rise = float(trial.gradient @ direction), trial.value - here.value
        has_fallen = rise <= _ENOUGH_FALL * size * slope
        is_level = rise <= _ROUNDING * abs(here.value) and trial_slope <= -_ENOUGH_FLATTER * slope
        if not (has_fallen or is_level):
            long, long_slope = size, trial_slope
        elif trial_slope >= _ENOUGH_FLATTER * slope:
            return trial
        else:
            short, short_slope, lower = size, trial_slope, trial if has_fallen else lower
        # Where the slope would vanish if it were linear, but never near either end.
        share = short_slope / (short_slope - long_slope) if long_slope > 0 else 0.5
        size = short + np.clip(share, 0.1, 0.9) * (long - short) if long < np.inf else 4 * size
    return lower
