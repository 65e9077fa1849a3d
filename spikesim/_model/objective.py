"""A student, and what it minimises: its loss and the gradient of that, in NumPy."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .._spec.arrays import Integers, Reals
from .._spec.errors import SettingError
from . import probing
from .activation import Activation
from .losses import Loss
from .source import Features

_FEW_NEURONS = 16  # up to here, numbers are quicker than arrays


class Parameters(NamedTuple):
    """A student's. The weights have a row for each neuron, on d axes or on the first few."""

    weights: Reals
    readout: Reals
    bias: Reals

    def sliced(self, index: int | slice | Integers | None) -> "Parameters":
        """Of arrays that have a first axis over steps."""
        return Parameters(self.weights[index], self.readout[index], self.bias[index])


@attrs.frozen(eq=False)
class Student:
    """Σⱼ readoutⱼ·f(wⱼ·a + biasⱼ), with the law of the readout and bias at the start."""

    activation: Activation
    readout: tuple[Any, ...] = (1.0,)  # with several outputs, a row for each neuron
    bias: tuple[float, ...] = (0.0,)
    readout_std: float = 0.0
    bias_std: float = 0.0
    has_readout: bool = False  # if not, the readout stays 1 and the bias 0
    trains_all: bool = False  # the readout and bias too, unless an optimizer says otherwise

    @property
    def is_opaque(self) -> bool:
        """It is a `JaxModel`'s, which has no activation. Only its first layer is known."""
        return self.activation is None

    @property
    def width(self) -> int:
        return len(self.readout)

    @property
    def outputs(self) -> int:
        return np.size(self.readout[0])

    def draw_readout_and_bias(self, rng: np.random.Generator) -> tuple[Reals, Reals]:
        readout, bias = np.array(self.readout), np.array(self.bias)
        for values, std in (readout, self.readout_std), (bias, self.bias_std):
            if std:
                values += std * rng.standard_normal(values.shape)
        return readout, bias


@attrs.frozen(eq=False)
class Objective:
    """The loss of the student's output against a label."""

    labelled: ClassVar[bool] = True

    student: Student
    loss: Any  # a `Loss`, if the objective is `labelled`

    def outputs(self, at: Parameters, features: Features) -> Reals:
        return self.outputs_at(at, features @ at.weights.T)

    def outputs_at(self, at: Parameters, fields: Reals) -> Reals:
        return self.student.activation(fields + at.bias) @ at.readout

    def losses(self, outputs: Reals, features: Reals, labels: Reals) -> Reals:
        """One for each sample."""
        return self.loss(outputs, labels)

    def slopes(self, outputs: Reals, labels: Reals) -> Reals:
        """Of each sample's loss, in its outputs."""
        return self.loss.derivative(outputs, labels)

    def right(self, outputs: Reals, labels: Reals) -> Reals:
        """1 for each sample whose class is named, 0 for a mistake, and a share of 1 for a tie."""
        return np.heaviside(np.nan_to_num(outputs * labels, nan=-1), 0.5)

    def mean_loss(self, at: Parameters, features: Reals, labels: Reals) -> float:
        return float(np.mean(self.losses(self.outputs(at, features), features, labels)))

    def gradient(self, at: Parameters, features: Features, labels: Reals) -> Parameters:
        """Of the mean loss."""
        return self._backward(at, features, labels, features @ at.weights.T)[1]

    def loss_and_gradient(
        self, at: Parameters, features: Features, labels: Reals
    ) -> tuple[float, Parameters]:
        """The mean loss, less any constant, and its gradient, from one product on each side."""
        loss, gradient = self._backward(at, features, labels, features @ at.weights.T)
        return float(loss()), gradient

    def _backward(
        self, at: Parameters, features: Features, labels: Reals, fields: Reals
    ) -> tuple[Callable[[], float], Parameters]:
        """A function that gives the loss, which few callers need, and the gradient."""
        activation, u = self.student.activation, fields + at.bias
        values = activation(u)
        outputs = values @ at.readout
        outer = self.slopes(outputs, labels) / len(u)
        pulled = outer.reshape(len(u), -1) @ at.readout.reshape(len(at.readout), -1).T
        inner = pulled * activation.derivative(u)
        gradient = Parameters(inner.T @ features, values.T @ outer, inner.sum(0))
        return lambda: self.losses(outputs, fields, labels).mean(), gradient

    def quickest_gradient(self, batch: int) -> Callable[[Parameters, Reals, Any], Parameters]:
        """`gradient`, or its equal in plain numbers, which are quicker than very small arrays."""
        student = self.student
        if batch > 1 or student.width > _FEW_NEURONS or not student.activation.df:
            return self.gradient
        if type(self) is not Objective:
            return self.gradient
        return self._few_neurons_gradient if student.has_readout else self._one_neuron_gradient

    def _one_neuron_gradient(self, at: Parameters, features: Reals, labels: Reals) -> Any:
        f: Any = self.student.activation
        u = float(features[0].dot(at.weights[0]))
        outer = (self.loss.df or self.loss.derivative)(probing.call(f.f, u), float(labels[0]))
        return (features * (outer * probing.call(f.df, u)),)

    def _few_neurons_gradient(self, at: Parameters, features: Reals, labels: Reals) -> Parameters:
        f: Any = self.student.activation
        fields, readout = (at.weights.dot(features[0]) + at.bias).tolist(), at.readout.tolist()
        values = [probing.call(f.f, u) for u in fields]
        output = float(at.readout.dot(values))
        outer = (self.loss.df or self.loss.derivative)(output, float(labels[0]))
        pairs = zip(readout, fields, strict=True)
        inner = np.array([outer * weight * probing.call(f.df, u) for weight, u in pairs])
        return Parameters(inner[:, None] * features, np.multiply(outer, values), inner)


@attrs.frozen(eq=False)
class Classification(Objective):
    """An output for each class, on the last axis. A label is its class's number.

    The loss is summed over the outputs. It compares the class's own output with 1, and the others
    with `other_target`.
    """

    other_target: float = 0.0

    def targets(self, labels: Reals) -> Reals:
        return np.where(self._is_label(labels), 1.0, self.other_target)

    def _is_label(self, labels: Reals) -> np.ndarray:
        return labels[..., None] == np.arange(self.student.outputs, dtype=float)

    def losses(self, outputs: Reals, features: Reals, labels: Reals) -> Reals:
        terms = self.loss.f if self.loss.couples_outputs else self.loss
        return terms(outputs, self.targets(labels)).sum(-1)

    def slopes(self, outputs: Reals, labels: Reals) -> Reals:
        slopes = self.loss.df if self.loss.couples_outputs else self.loss.derivative
        return slopes(outputs, self.targets(labels))

    def right(self, outputs: Reals, labels: Reals) -> Reals:
        best = outputs == outputs.max(-1, keepdims=True)
        return (best & self._is_label(labels)).any(-1) / np.maximum(best.sum(-1), 1)


@attrs.frozen(eq=False)
class Reconstruction(Objective):
    """‖target − Σⱼ wⱼ·f(wⱼ·a)‖². The target is a itself, unless a sample brings another."""

    labelled: ClassVar[bool] = False

    loss: Loss | None = None

    def outputs_at(self, at: Parameters, fields: Reals) -> Reals:
        return self.student.activation(fields) @ at.weights

    def losses(self, outputs: Reals, features: Reals, labels: Reals) -> Reals:
        return ((_targets(features, labels) - outputs) ** 2).sum(-1)

    def _backward(
        self, at: Parameters, features: Features, labels: Reals, fields: Reals
    ) -> tuple[Callable[[], float], Parameters]:
        activation, weights = self.student.activation, at.weights
        values = activation(fields)
        on_targets = fields if labels is None else _targets(features, labels) @ weights.T
        on_errors = values @ (weights @ weights.T) - on_targets
        inner = on_errors * activation.derivative(fields)
        if labels is None:
            total = (inner - values).T @ features
        else:
            total = inner.T @ features - values.T @ labels
        total += values.T @ values @ weights
        gradient = Parameters(2 / len(fields) * total, 0 * at.readout, 0 * at.bias)
        return lambda: np.sum((on_errors - on_targets) * values) / len(fields), gradient


def _targets(features: Any, given: Reals | None) -> Reals:
    if given is not None and np.shape(given) != features.shape:
        raise SettingError(
            f"sample must return the features and the targets to rebuild, both of shape "
            f"{features.shape}, but the targets have the shape {np.shape(given)}. To rebuild the "
            "features themselves, return None for the targets."
        )
    return features if given is None else given


@attrs.frozen(eq=False)
class OwnObjective(Objective):
    """The `mean_loss` and `gradient` that a subclass defines for its single neuron."""

    model: Any

    def mean_loss(self, at: Parameters, features: Reals, labels: Reals) -> float:
        return self.model.mean_loss(at.weights[0].copy(), features, labels)

    def gradient(self, at: Parameters, features: Features, labels: Reals) -> Parameters:
        gradient = self.model.gradient(at.weights[0].copy(), features, labels)
        check_vector("gradient", gradient, at.weights.shape[1])
        return at._replace(weights=np.array(gradient, float)[None])

    def loss_and_gradient(
        self, at: Parameters, features: Any, labels: Reals
    ) -> tuple[float, Parameters]:
        return self.mean_loss(at, features, labels), self.gradient(at, features, labels)


def check_vector(method: str, value: ArrayLike, length: int) -> None:
    if np.shape(value) != (length,):
        raise SettingError(
            f"{method} must return a vector of length {length}, "
            f"not {type(value).__name__} of shape {np.shape(value)}"
        )
