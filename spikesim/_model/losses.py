"""Losses: the `Loss` class, and the built-in ones in NumPy. The engines hold them in lanes too."""

import functools
from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from .._plugins.registry import build, build_part, registry
from .._spec.arrays import Reals
from .._spec.checks import real
from .._spec.errors import SettingError
from .._spec.notation import parse
from . import probing
from .functions import Function, native
from .probing import Plain

_LABELS = (1.0, -1.0, 0.37, -0.61, 2.9, -4.3)


@attrs.frozen(eq=False, repr=False)
class Loss(Function):
    """A loss ℓ = f(output, label), which is compiled into the engines as an activation is.

    The built-in ones go by name: "square" for (output − label)², "correlation" for −output·label,
    "absolute", "huber" and, for labels of ±1, "logistic" and "hinge". A `Network` also takes
    "cross_entropy", with an output for each class.

    Args:
        name: What results call it.
        f: A plain function of two numbers, written with `math` or NumPy.
        df: Its slope in the output, which is checked against `f`. Without one, finite differences
            give it to about 1e-10.
        params: The numbers that `f` was built from, which are saved with results.

    Example:
        >>> cubed_labels = Loss("cubed_labels", lambda output, label: (output - label**3) ** 2)
        >>> cubed_labels([0.0, 8.0], 2.0)
        array([64.,  0.])
        >>> model = Model("tanh", d=1000, loss=cubed_labels)
    """

    _kind: ClassVar[str] = "loss"

    # What a built-in loss says of itself. Nothing is read from a name, which a plugin may take.
    needs_signs: bool = attrs.field(default=False, init=False)  # the labels −1 and +1 only
    # Its `f` and `df` take all of a sample's outputs at once, on the last axis.
    couples_outputs: bool = attrs.field(default=False, init=False)
    # (a, b), if its slope is a·(b·output − label). Theory has closed forms for those.
    affine_slope: tuple[float, float] | None = attrs.field(default=None, init=False)

    @property
    def is_square(self) -> bool:
        return self.affine_slope == (2.0, 1.0)

    def _examine(self, label: str) -> tuple[Reals, str, bool]:
        labels = [y for y in _LABELS if self._works_at(y)] or _LABELS[:1]
        points = np.array([probing.GRID, np.resize(labels, len(probing.GRID))])
        digest, is_coarse = probing.values_digest(label, self.f, points), False
        for y in labels:
            f = functools.partial(_at_label, self.f, y)
            df = functools.partial(_at_label, self.df, y) if self.df else None
            is_coarse |= probing.check_slopes(f"{label}, at the label {y:g}", f, df)
        return points, digest, is_coarse

    def _works_at(self, label: float) -> bool:
        """A loss may be meant for some labels only, such as positive ones."""
        try:
            probing.probe("", functools.partial(_at_label, self.f, label))
        except SettingError:
            return False
        return True


def _at_label(f: Plain, label: float, output: float) -> float:
    return f(output, label)


class BuiltInLoss(str):
    """The name of a built-in loss, which keeps that meaning if a plugin takes the name."""


def as_loss(name: str, value: object) -> str | Loss:
    """A built-in loss as its name, and any other as the `Loss`."""
    if isinstance(value, str):
        is_built_in = isinstance(value, BuiltInLoss)
        value = loss_of(value) if is_built_in else build_part("loss", *parse(value))
    if not isinstance(value, Loss):
        hint = " Wrap a function as Loss('name', f)." if callable(value) else ""
        raise SettingError(f"{name} must be a registered name or a Loss, not {value!r}.{hint}")
    return BuiltInLoss(value) if value.formula else value


def loss_of(setting: str | Loss) -> Loss:
    return _built_in_loss(setting) if isinstance(setting, str) else setting


@functools.lru_cache(64)
def _built_in_loss(text: str) -> Loss:
    name, values = parse(text)
    return build(registry().find("loss", name, built_in=True), values)


def _native(name: str, f: Plain, df: Plain, **params: float) -> Loss:
    return native(Loss, name, f, df, (f"{name}_loss", tuple(params.values())), params)


def _square(output: Reals, label: Reals) -> Reals:
    return (output - label) ** 2


def _square_slope(output: Reals, label: Reals) -> Reals:
    return 2 * (output - label)


def _correlation(output: Reals, label: Reals) -> Reals:
    return -label * output


def _correlation_slope(output: Reals, label: Reals) -> Reals:
    return -label


def _absolute(output: Reals, label: Reals) -> Reals:
    return np.abs(output - label)


def _absolute_slope(output: Reals, label: Reals) -> Reals:
    return np.sign(output - label)


def _huber(threshold: float, output: Reals, label: Reals) -> Reals:
    slope = _huber_slope(threshold, output, label)
    return slope * (output - label - slope / 2)


def _huber_slope(threshold: float, output: Reals, label: Reals) -> Reals:
    return np.clip(output - label, -threshold, threshold)


def huber(threshold: float = 1.0) -> Loss:
    """r²/2 for a residual r within the threshold, and linear beyond it."""
    threshold = real("threshold", threshold, 0, above=True)
    f, df = (functools.partial(function, threshold) for function in (_huber, _huber_slope))
    return _native("huber", f, df, threshold=threshold)


def _logistic(output: Reals, label: Reals) -> Reals:
    return np.logaddexp(0, -label * output)


def _logistic_slope(output: Reals, label: Reals) -> Reals:
    return -label * np.exp(-np.logaddexp(0, label * output))


def _hinge(output: Reals, label: Reals) -> Reals:
    return np.maximum(1 - label * output, 0)


def _hinge_slope(output: Reals, label: Reals) -> Reals:
    return -label * (label * output < 1)


def _log_chances(outputs: Reals) -> Reals:
    lowered = outputs - outputs.max(-1, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(-1, keepdims=True))


def _cross_entropy(outputs: Reals, targets: Reals) -> Reals:
    """A term for each output."""
    return -_log_chances(outputs) * targets


def _cross_entropy_slope(outputs: Reals, targets: Reals) -> Reals:
    return np.exp(_log_chances(outputs)) - targets


def built_in() -> list[Loss | Callable[..., Loss]]:
    cross_entropy = _native("cross_entropy", _cross_entropy, _cross_entropy_slope)
    return [
        _native("square", _square, _square_slope).replaced(affine_slope=(2.0, 1.0)),
        _native("correlation", _correlation, _correlation_slope).replaced(affine_slope=(1.0, 0.0)),
        _native("absolute", _absolute, _absolute_slope),
        huber,
        _native("logistic", _logistic, _logistic_slope).replaced(needs_signs=True),
        _native("hinge", _hinge, _hinge_slope).replaced(needs_signs=True),
        cross_entropy.replaced(couples_outputs=True),
    ]
