"""The paper's model: one neuron, with its features, labels and loss."""

import functools
import math
from typing import Any

import attrs
import numpy as np

from .._spec.arrays import Integers, Reals
from .._spec.checks import checked, one_of, real, whole
from .._spec.description import label
from .._spec.errors import SettingError
from .._spec.limits import MAX_D
from .._spec.part import built_in
from .activation import Activation, as_activation
from .data import Finite, Table, as_data
from .distribution import Distribution
from .entries import GAUSSIAN, as_entries
from .layout import Array, Layout, Measure, Recording, block_arrays, coordinates_of, layout_of
from .losses import Loss, as_loss, loss_of
from .measures import counted_signs, set_arrays, why_overlaps_mislead, with_field_alignment
from .objective import Objective, OwnObjective, Parameters, Student
from .problem import (
    BASES,
    LabelledModel,
    Problem,
    as_spectrum,
    default_basis,
    entries_of_model,
    problem_of,
    refuse_own_frame,
    refuse_unused_methods,
    replaced_members,
    source_of_model,
    spreads_frame,
    structure_coordinates,
    whole_frame,
)
from .random_features import as_features_see, has_random_features
from .source import Trait
from .space import remainder
from .teacher import StudentNoise, Teacher, as_noise, check_labels, noise_dof, noise_std


# Unlike `checked`, named converters tell type checkers what may be passed.
def _student(value: Activation | str) -> Activation:
    return as_activation("activation", value)


def _teacher(value: Activation | str | None) -> Activation | None:
    if isinstance(value, Teacher):
        raise SettingError("Model's teacher is an activation. For a Teacher, use Network.")
    return None if value is None else as_activation("teacher", value)


def _finite_set(name: str, value: object) -> Finite:
    if isinstance(data := as_data(name, value), Table):
        raise SettingError("a Table has no target for a Model to find: use a Network of width 1")
    return data


def _dimension(value: float) -> int:
    return whole("d", value, 3, MAX_D)


@built_in("model")
@attrs.frozen
class Model(LabelledModel):
    """One neuron f(a·x), which learns a hidden unit vector v₀, the target, from labelled samples.

    The features are a ~ N(0, I + λvvᵀ): they have extra variance along a unit vector v, the spike.
    The label is y = g(a·v₀) + ε. This is the paper's model, and a `Network` of width 1.

    A run records three numbers for the direction of the weights x, each over `replica` and `step`.
    `m1` is its dot product with v₀, so recovery means m₁ near 1. `m2` is that with the unit vector
    along the part of v orthogonal to v₀. `q` is the length of the rest, √(1 − m₁² − m₂²).
    On a spectrum the headline is `field_alignment`, the correlation of x·a with v₀·a.

    A subclass may replace any method, `target` and `transverse`. It then runs on the dense engine,
    without `theory`.

    Args:
        activation: f, as an `Activation` or a name such as "relu", "tanh" or "hermite3".
        d: The dimension of the features, 3 or more.
        lam: The spike's strength λ.
        eta: The overlap v·v₀ of the spike with the target. It is needed if `lam` is above 0.
        noise: The standard deviation of the Gaussian ε, or a `StudentNoise`.
        teacher: g, by default the same as f.
        loss: A `Loss` or a name, such as "square" for (f − y)², or "correlation" for −y·f.
        data: `Finite(samples)`, a training set. By default every sample is fresh.
        spectrum: A `Spectrum`, `PowerLaw` or `RandomFeatures`, in place of the covariance's I.
        entries: The law of each coordinate, as for a `Network`.
        basis: As for a `Network`. It matters to an optimizer such as `Adam`, to `entries`, and to a
            subclass's own features.

    Example:
        >>> model = Model("hermite3", d=4, lam=1.0, eta=0.6)
        >>> model.target, model.spike
        (array([1., 0., 0., 0.]), array([0.6, 0.8, 0. , 0. ]))
    """

    activation: Activation = attrs.field(converter=_student)
    d: int = attrs.field(converter=_dimension)
    lam: float = checked(real, 0, default=0.0)
    eta: float | None = checked(real, 0, 1, default=None)
    noise: float | StudentNoise = checked(as_noise, default=0.0)
    teacher: Activation | None = attrs.field(default=None, converter=_teacher)
    loss: str | Loss = checked(as_loss, default="square")
    data: Finite | None = checked(_finite_set, default=None, kw_only=True)
    spectrum: Any = checked(as_spectrum, default=None, kw_only=True)
    entries: str = checked(as_entries, default=GAUSSIAN, kw_only=True)
    basis: str = checked(
        one_of, *BASES, default=attrs.Factory(default_basis, takes_self=True), kw_only=True
    )

    def __attrs_post_init__(self) -> None:
        if self.lam > 0:
            require_spike(self, "lam > 0")
        refuse_unused_methods(self)
        replaced = replaced_members(self)
        if "mean_loss" in replaced and "gradient" not in replaced:
            raise SettingError(
                f"{type(self).__name__} replaces mean_loss but not gradient, so training would "
                "ignore it. Define gradient too, or give the model loss=Loss(...)."
            )
        if self.spectrum:
            refuse_own_frame(self)
        if (loss := loss_of(self.loss)).couples_outputs:
            raise SettingError(
                f"the {loss} loss needs an output for each class, and a Model has one. Use a "
                "Network, or loss='logistic' for two classes."
            )
        if source_of_model(self, self.data).has(Trait.KNOWN_LABELS):
            check_labels(loss, lambda: Teacher(self.teacher or self.activation), self.noise)

    @functools.cached_property
    def _problem(self) -> Problem:  # type: ignore[override]
        count = 0 if self.eta is None else 1
        spikes = np.array([self.lam])[:count], np.array([etas(self)])[:count]
        teacher = Teacher(self.teacher or self.activation)
        blocks = self.spectrum and self.spectrum.blocks(self.d)
        source, entries = source_of_model(self, self.data), entries_of_model(self)
        distribution = Distribution(
            1, *spikes, teacher, self.noise, source, blocks, entries=entries
        )
        distribution = as_features_see(distribution)
        parts = Student(self.activation), loss_of(self.loss)
        if "gradient" in replaced_members(self):
            return Problem(self.d, distribution, OwnObjective(*parts, self))
        return Problem(self.d, distribution, Objective(*parts))

    @functools.cached_property
    def _frame(self) -> Reals | None:  # type: ignore[override]
        if not {"target", "transverse", "spike"} & set(replaced_members(self)):
            return whole_frame(self) if spreads_frame(self) else None
        frame = np.array([self.target, self.transverse])
        if frame.shape != (2, self.d) or not np.allclose(frame @ frame.T, np.eye(2), atol=1e-9):
            raise SettingError("target and transverse must be orthogonal unit vectors of length d")
        if not np.allclose(self.spike, np.array(etas(self)) @ frame, atol=1e-9):
            raise SettingError("spike must follow from eta: replace transverse instead")
        return frame

    @functools.cached_property
    def target(self) -> Reals:
        """v₀, the unit vector to recover: m₁ = X·target."""
        return whole_frame(self)[0]

    @functools.cached_property
    def transverse(self) -> Reals:
        """The unit vector ⊥ v₀ in the plane of v₀ and the spike: m₂ = X·transverse."""
        if self.spectrum or spreads_frame(self):
            return whole_frame(self)[1]
        axis = np.eye(1, self.d, 1 if abs(self.target[1]) < 0.8 else 0)[0]
        across = axis - (axis @ self.target) * self.target
        return across / np.linalg.norm(across)

    @functools.cached_property
    def spike(self) -> Reals:
        """v = η₁·target + η₂·transverse."""
        eta1, eta2 = etas(self)
        return eta1 * self.target + eta2 * self.transverse

    def mean_loss(self, x: Reals, features: Reals, labels: Reals) -> float:
        """The loss at the weights `x` (d), averaged over `features` (n × d) and `labels` (n)."""
        return Objective.mean_loss(self._problem.objective, _neuron(x), features, labels)

    def gradient(self, x: Reals, features: Reals, labels: Reals) -> Reals:
        """The Euclidean gradient of `mean_loss` in `x`, on `features` and `labels`: d numbers."""
        return Objective.gradient(self._problem.objective, _neuron(x), features, labels).weights[0]


def _neuron(x: Reals) -> Parameters:
    return Parameters(np.asarray(x)[None], np.ones(1), np.zeros(1))


def require_spike(model: Model, user: str) -> None:
    if model.eta is None:
        raise SettingError(
            f"{user} needs the model's eta, the overlap in [0, 1] of the spike with the target"
        )


def etas(model: Model) -> tuple[float, float]:
    """(η₁, η₂). Without a spike the direction does not matter."""
    eta = 1.0 if model.eta is None else model.eta
    return eta, remainder(eta)


@attrs.frozen
class Overlaps:
    """What an `Observer` sees of a `Model`: many records at once, of any replicas.

    Each attribute is an array whose first axis is the record.

    Attributes:
        step: The steps done.
        m1: The overlap of the weights' direction with the target.
        m2: Its overlap with the part of the spike orthogonal to the target.
        q: The length of the rest of that direction.
        norm: The length of the weights.
        field_alignment: On a spectrum, the correlation of x·a with v₀·a. Otherwise None.
        train_loss: With `TrainLoss()`, the loss on the training set. Otherwise None.
        train_accuracy: The same for its accuracy, if the labels are −1 and +1.
        named: For the built-in observers of a loss: the weights on the axes that the data single
            out. Otherwise None.
        block_gram: For the same observers: the neurons' dot products beyond those axes, in each
            block of a spectrum that has further ones.
        weights: With `Weights()`, or `TestLoss()` on other entries than Gaussian ones: the weights
            themselves. Otherwise None.
    """

    step: Integers
    m1: Reals
    m2: Reals
    q: Reals
    norm: Reals = attrs.field(
        default=attrs.Factory(lambda self: np.ones_like(self.m1), takes_self=True), kw_only=True
    )
    field_alignment: Reals | None = attrs.field(default=None, kw_only=True, repr=False)
    train_loss: Reals | None = attrs.field(default=None, kw_only=True, repr=False)
    train_accuracy: Reals | None = attrs.field(default=None, kw_only=True, repr=False)
    named: Reals | None = attrs.field(default=None, kw_only=True, repr=False)
    block_gram: Reals | None = attrs.field(default=None, kw_only=True, repr=False)
    weights: Reals | None = attrs.field(default=None, kw_only=True, repr=False)


_OVERLAPS = (
    Array("m1", "overlap with the target", better="high", measure=Measure.FIRST_OVERLAP),
    Array("m2", "overlap with the part of the spike orthogonal to the target"),
    Array("q", "length outside the plane of target and spike"),
)


@layout_of.register
def _layout(model: Model, recording: Recording) -> Layout:
    arrays, headline = with_field_alignment(list(_OVERLAPS), problem_of(model), recording)
    arrays += set_arrays(problem_of(model), recording)
    if not recording.on_sphere:
        arrays.append(Array("norm", "length of the weights"))
    if "weights" in recording.wanted:
        arrays.append(
            Array("weights", "weights", {"feature": model.d}, recording.wanted["weights"])
        )
    arrays += block_arrays(1, recording)
    why_loss = ""
    if has_random_features(problem_of(model).distribution):
        headline, why_loss = recording.loss_name, why_overlaps_mislead(problem_of(model), False)
    return Layout(
        tuple(arrays),
        Overlaps,
        (model.d,),
        headline,
        single_neuron=True,
        ignores_sign=_is_even(model),
        why_loss=why_loss,
    )


def _is_even(model: Model) -> bool:
    """Whether −x fits the labels as well as x does."""
    return not counted_signs(problem_of(model), False, False).any()


@coordinates_of.register
def _coordinates(model: Model) -> dict[str, Any]:
    apart = "activation", "d", "lam", "eta", "noise", "teacher", "loss", "basis", "spectrum", "data"
    return {
        "model": label(model, (*apart, "entries")),
        "activation": str(model.activation),
        "teacher": str(model.teacher or model.activation),
        "loss": str(model.loss),
        "d": model.d,
        "lam": model.lam,
        "eta": math.nan if model.eta is None else model.eta,
        "noise": noise_std(model),
        "noise_dof": noise_dof(model, math.nan),
        "target_sign": "ignored" if _is_even(model) else "counts",
    } | structure_coordinates(model)
