"""Two-layer students: a network that learns labels, and an autoencoder that needs none."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from .._spec.arrays import Integers, Reals
from .._spec.checks import checked, nested_numbers, numbers_for, one_of, real, whole
from .._spec.description import label
from .._spec.errors import SettingError
from .._spec.limits import MAX_CLASSES, MAX_D, MAX_WIDTH
from .._spec.part import built_in
from .activation import LINEAR, Activation, as_activation
from .classes import Classes, Clusters, as_clusters
from .data import Finite, Table, as_data
from .distribution import Distribution
from .entries import GAUSSIAN, as_entries
from .layout import Array, Layout, Measure, Recording, block_arrays, coordinates_of, layout_of
from .losses import Loss, as_loss, loss_of
from .measures import overlap_name, set_arrays, why_overlaps_mislead, with_field_alignment
from .objective import Classification, Objective, Reconstruction, Student
from .problem import (
    BASES,
    BaseModel,
    LabelledModel,
    Problem,
    as_spectrum,
    changed_law,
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
from .teacher import (
    StudentNoise,
    Teacher,
    as_noise,
    as_teacher,
    check_labels,
    noise_dof,
    noise_std,
    ranks_alike,
)

_CHEAP_SPAN = 16  # neurons or directions. Finding the span of more costs as much as many steps
Numbers = float | Sequence[float]


def _activation(value: Activation | str) -> Activation:
    return as_activation("activation", value)


def _unlabelled(clusters: Clusters) -> Clusters:
    return attrs.evolve(clusters, labels=None)


@attrs.frozen
class Layer(BaseModel):
    """What the two share: the first layer, and the features that it sees."""

    activation: Activation = attrs.field(converter=_activation)
    d: int = checked(whole, 1, MAX_D, default=None)
    width: int = checked(whole, 1, MAX_WIDTH, default=1)
    lam: Numbers = checked(nested_numbers, 0, default=0.0, kw_only=True)
    eta: Numbers | Sequence[Sequence[float]] | None = checked(
        nested_numbers, -1, 1, default=None, kw_only=True
    )
    data: Finite | Table | None = checked(as_data, default=None, kw_only=True)
    spectrum: Any = checked(as_spectrum, default=None, kw_only=True)
    clusters: Clusters | None = checked(as_clusters, default=None, kw_only=True)
    entries: str = checked(as_entries, default=GAUSSIAN, kw_only=True)
    basis: str = checked(
        one_of, *BASES, default=attrs.Factory(default_basis, takes_self=True), kw_only=True
    )

    def __attrs_post_init__(self) -> None:
        refuse_unused_methods(self)
        if isinstance(self.data, Table):
            self._fit_table(self.data)
        elif self.d is None:
            raise SettingError("give d, the dimension of the features")
        if (axes := self._problem.distribution.frame_axes) > self.d:
            raise SettingError(
                f"the directions, the spikes and any means span {axes} dimensions, so d must be at "
                f"least that, not {self.d}"
            )
        if self.spectrum:
            refuse_own_frame(self)
        if self._problem.distribution.cluster_labels is not None and (reason := changed_law(self)):
            raise SettingError(f"{reason}, which labelled clusters would not use: leave out one")

    def _fit_table(self, table: Table) -> None:
        columns = table.train_features.shape[1]
        if self.d not in (None, columns):
            raise SettingError(f"the table has {columns} columns, so d is {columns}, not {self.d}")
        object.__setattr__(self, "d", columns)
        for name in "lam", "eta", "teacher", "noise", "spectrum", "clusters", "entries":
            if getattr(self, name, None) not in (None, 0.0, GAUSSIAN):
                raise SettingError(f"a Table brings its own features and labels: leave out {name}")
        if reason := changed_law(self):
            raise SettingError(f"{reason}, which a Table would not use: leave out one of them")

    @functools.cached_property
    def _problem(self) -> Problem:  # type: ignore[override]
        return self._assemble()

    def _assemble(self) -> Problem:
        raise NotImplementedError

    def _distribution(
        self, teacher: Teacher | None, noise: float | StudentNoise = 0.0
    ) -> Distribution:
        source = source_of_model(self, self.data)
        if isinstance(self.data, Table):
            return Distribution(0, np.zeros(0), np.zeros((0, 0)), source=source)
        blocks = self.spectrum and self.spectrum.blocks(self.d)
        rest = {"teacher": teacher, "noise": noise, "source": source, "blocks": blocks}
        rest["entries"] = entries_of_model(self)
        rank = teacher.rank if teacher else None
        clusters = self.clusters
        if clusters and clusters.labels and isinstance(self, LabelledModel):
            rank = len(clusters.means[0])
        elif clusters:
            clusters = _unlabelled(clusters)
        return as_features_see(Distribution.spiked(self.lam, self.eta, rank, clusters, **rest))

    @functools.cached_property
    def frame(self) -> Reals:
        """Orthonormal rows of length d: the directions e₁ … e_rank, then what the spikes add."""
        return whole_frame(self)

    @functools.cached_property
    def spikes(self) -> Reals:
        """The spikes, as rows of length d."""
        return self._problem.distribution.spikes @ self.frame

    @functools.cached_property
    def _frame(self) -> Reals | None:  # type: ignore[override]
        replaced = replaced_members(self)
        if "spikes" in replaced:
            raise SettingError("the spikes must follow from eta: replace frame instead")
        if "frame" not in replaced:
            return whole_frame(self) if spreads_frame(self) else None
        frame, axes = np.asarray(self.frame, float), self._problem.distribution.frame_axes
        if frame.shape != (axes, self.d) or not np.allclose(frame @ frame.T, np.eye(axes), 0, 1e-9):
            raise SettingError(f"frame must be {axes} orthogonal unit vectors of length d, as rows")
        return frame


@built_in("network")
@attrs.frozen
class Network(Layer, LabelledModel):
    """A two-layer student, whose output on the features a is Σⱼ readoutⱼ·f(wⱼ·a + biasⱼ).

    The features are a ~ N(0, I + Σₛ λₛvₛvₛᵀ), or your own. The unit vectors vₛ of extra variance
    are the spikes. The labels come from a `Teacher`, which sees a only along a few orthonormal
    directions eᵣ. With its defaults a network has the law of `Model`.

    A run records the `overlap` wⱼ·eᵣ over `replica`, `step`, `neuron` and `direction`, and each
    neuron's `norm`, `readout` and `bias`. Its `alignment` is near 1 once each direction has a
    neuron along it. On a spectrum, `field_alignment` is the same for the correlations of wⱼ·a and
    eᵣ·a. A `Table` has no directions, so losses are recorded in place of overlaps.

    A subclass may replace `features`, `labels`, `sample`, `initial_state` and `frame`. It then runs
    on the dense engine, without `theory`.

    Args:
        activation: f, as an `Activation` or a name such as "relu", "tanh" or "hermite3".
        d: The dimension of the features. With a `Table` it is the number of columns.
        width: The number of neurons wⱼ.
        teacher: A `Teacher`, or its link alone. By default the student's activation.
        lam: The strength λ of a spike, or a list of them for several orthonormal spikes.
        eta: The overlaps vₛ·eᵣ, with a row for each spike and a column for each direction. A single
            number is the overlap with the first direction.
        noise: The standard deviation of Gaussian label noise, or a `StudentNoise`.
        spectrum: A `Spectrum`, `PowerLaw` or `RandomFeatures`, in place of the covariance's I.
        clusters: `Clusters`, which make the features a mixture. Their labels replace the teacher.
        entries: The law of each coordinate before it is shaped, of variance 1: "gaussian",
            "rademacher" (±1), "uniform", or "student:dof=5" with any dof above 2. All but the first
            run on the dense engine, without `theory`, and depend on `basis`.
        loss: A `Loss`, or a name such as "square" or "logistic". "cross_entropy" takes an output
            for each class.
        outputs: The number of outputs, which share the neurons. With more than one, the labels are
            classes. A table or clusters bring their own, and set this number. A teacher's class is
            the r with the largest a·eᵣ. Any loss but the cross-entropy is summed over the outputs,
            with the target 1 for the right class.
        readout: Its starting value: a number, one for each neuron, or width × outputs of them. By
            default 1/width.
        readout_std: The deviation of normal noise that is added to that. If both are left out for
            a `Table` or a classification loss, the readout is normal with the variance 1/width.
        bias: Its starting value, a number or one for each neuron.
        bias_std: The deviation of normal noise that is added to that.
        data: `Finite(samples)` or a `Table`. By default every sample is fresh.
        basis: The coordinates of an optimizer that treats them differently, as `Adam` does. In
            "random" ones, the default, which each replica draws, the directions and a spectrum are
            spread over all of them. With "axes" the directions are the first axes, which is a
            sparse problem, and a spectrum's covariance is diagonal. Starts, observers and
            `weights` always see those axes. Among other `entries` or a subclass's own `features`,
            "random" spreads `frame` itself, or on a spectrum turns the entries, alike for all
            replicas. A subclass that also has its own labels has the default "axes".

    Example:
        >>> model = Network("relu", d=10**6, width=4, teacher=Teacher("relu", rank=2))
        >>> ds = Simulator(model, Uniform(), SGD(delta=0.2), steps=100).run(replicas=3, seed=0)
        >>> dict(ds.overlap.sizes)
        {'replica': 3, 'step': 101, 'neuron': 4, 'direction': 2}
    """

    teacher: Any = checked(as_teacher, default=None, kw_only=True)
    noise: float | StudentNoise = checked(as_noise, default=0.0, kw_only=True)
    loss: str | Loss = checked(as_loss, default="square", kw_only=True)
    outputs: int | None = checked(whole, 1, MAX_CLASSES, default=None, kw_only=True)
    readout: Numbers | None = checked(nested_numbers, default=None, kw_only=True)
    readout_std: float | None = checked(real, 0, default=None, kw_only=True)
    bias: Numbers = checked(nested_numbers, default=0.0, kw_only=True)
    bias_std: float = checked(real, 0, default=0.0, kw_only=True)

    def _assemble(self) -> Problem:
        distribution = self._distribution(teacher := self._teacher(), self.noise)
        if not distribution.labelled:
            raise SettingError(
                "a Network needs labels: give Table(features, labels), or use Autoencoder"
            )
        classes = self._teachers_classes(teacher) if teacher else self._given_classes(distribution)
        if classes and noise_std(self):
            raise SettingError("labels that are classes take no noise: leave out `noise`")
        loss = loss_of(self.loss)
        if teacher and not classes and distribution.source.has(Trait.KNOWN_LABELS):
            check_labels(loss, lambda: teacher, self.noise)
        outputs = classes.outputs if classes else 1
        student = self._student(not teacher or bool(classes) or self._needs_signs, outputs)
        objective = Objective(student, loss)
        if outputs > 1:
            objective = Classification(student, loss, -1.0 if self._needs_signs else 0.0)
        return Problem(self.d, distribution.with_classes(classes), objective)

    @property
    def _needs_signs(self) -> bool:
        return loss_of(self.loss).needs_signs

    @property
    def _wants_classes(self) -> bool:
        return loss_of(self.loss).couples_outputs or (self.outputs or 1) > 1

    def _teacher(self) -> Teacher | None:
        if self.clusters and self.clusters.labels and self.teacher:
            raise SettingError("these clusters have labels: leave out those, or the teacher")
        if isinstance(self.data, Table) or (self.clusters and self.clusters.labels):
            return None
        if self._wants_classes and not self.teacher:
            return Teacher(LINEAR, self.outputs or 2)
        return self.teacher or Teacher(self.activation)

    def _teachers_classes(self, teacher: Teacher) -> Classes | None:
        if not self._wants_classes:
            return None
        if teacher.rank < 2 or self.outputs not in (None, teacher.rank) or not ranks_alike(teacher):
            raise SettingError(
                "the class is the largest of the teacher's fields, so it needs a direction for "
                f"each output: give teacher=Teacher('linear', rank={self.outputs or 2}), or none"
            )
        return Classes.of(np.arange(float(teacher.rank)), None, as_signs=False)

    def _given_classes(self, distribution: Distribution) -> Classes | None:
        """Names are always classes. Numbers are, if the loss or `outputs` says so."""
        source: Any = distribution.table or distribution.clusters
        if distribution.table:
            labels, names = np.append(source.train_labels, source.test_labels), source.classes
        else:
            labels, names = source.labels, source.names
        if not (names or self._wants_classes or self._needs_signs):
            return None
        count = len(np.unique(labels))
        if self._needs_signs and not self._wants_classes and not names and set(labels) <= {-1, 1}:
            return None
        as_signs = count == 2 and not self._wants_classes
        has_tiny_classes = distribution.table and count > max(len(labels) / 2, 10)
        if not 2 <= count <= MAX_CLASSES or has_tiny_classes:
            raise SettingError(
                f"the {len(labels):,} labels take {count:,} value(s), so they are no classes. Give "
                "other labels, or fit numbers with loss='square' and one output."
            )
        if self._needs_signs and not (as_signs or self._wants_classes):
            raise SettingError(
                f"the {self.loss} loss needs labels that are -1 or +1, or two classes, and these "
                f"are {count}. Use loss='cross_entropy'."
            )
        classes = Classes.of(labels, names, as_signs)
        if self.outputs not in (None, classes.outputs):
            raise SettingError(
                f"there are {count} classes, not {self.outputs}: leave out `outputs`"
            )
        return classes

    def _student(self, trains_all: bool, outputs: int) -> Student:
        """Only regression on a teacher can do with a fixed readout, all of one sign."""
        readout: Any = 1 / self.width if self.readout is None else self.readout
        std = self.readout_std
        if trains_all and self.readout is None and std is None:
            readout, std = 0.0, self.width**-0.5
        if outputs == 1:
            readout = numbers_for("readout", readout, self.width, "neuron")
        elif np.shape(readout) in ((), (self.width, outputs)):
            readout = nested_numbers("readout", np.broadcast_to(readout, (self.width, outputs)))
        else:
            raise SettingError(
                "readout must be a number, or have a row for each neuron and a column for each "
                f"output, so the shape {self.width, outputs}, not {np.shape(readout)}"
            )
        bias = numbers_for("bias", self.bias, self.width, "neuron")
        return Student(self.activation, readout, bias, std or 0.0, self.bias_std, True, trains_all)


@built_in("autoencoder")
@attrs.frozen
class Autoencoder(Layer):
    """Tied weights that learn to rebuild the features, with no labels: ℓ = ‖a − Σⱼ wⱼ·f(wⱼ·a)‖².

    The features a are those of a `Network`. The neurons wⱼ tend to find the spikes, which are the
    directions of extra variance, so a run's `alignment` is with those. Linear, of width 1 and under
    `SphericalSGD`, it is Oja's rule.

    A subclass's `sample` may return other targets to rebuild, as denoising needs.

    Args:
        activation: f, as a name or an `Activation`.
        d: The dimension of the features. With a `Table` it is the number of columns.
        width: The number of neurons.
        lam: The strength λ of a spike, or a list of them for several orthonormal spikes.
        eta: For each spike, a row of its overlaps with the directions that a later teacher will
            have. Without it, the directions are the spikes themselves.
        data: `Finite(samples)` or a `Table`. By default every sample is fresh.
        spectrum: As for a `Network`.
        clusters: As for a `Network`. Their labels are not used.
        entries: As for a `Network`.
        basis: As for a `Network`.

    Example:
        >>> model = Autoencoder("linear", d=1000, width=4, lam=[3.0, 2.0])
        >>> ds = Simulator(model, Uniform(), SGD(delta=0.02), steps=100).run(seed=0)
        >>> dict(ds.spike_overlap_final.sizes)
        {'replica': 1, 'neuron': 4, 'spike': 2}
    """

    def _assemble(self) -> Problem:
        student = Student(self.activation, (1.0,) * self.width, (0.0,) * self.width)
        return Problem(self.d, self._distribution(None), Reconstruction(student))


class Records:
    """Many records of a network at once, of any replicas: `step`, and its arrays by name."""

    def __init__(self, step: Integers, **arrays: Reals) -> None:
        vars(self).update(step=step, **arrays)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this model's records have no {name!r}, only {', '.join(vars(self))}")


@layout_of.register
def _layout(model: Layer, recording: Recording) -> Layout:
    problem, wanted = problem_of(model), recording.wanted
    distribution, neuron = problem.distribution, {"neuron": model.width}
    if table := distribution.table:
        arrays = set_arrays(problem, recording, "test" if len(table.test_features) else "train")
        headline = arrays[0].name
    else:
        overlaps = _overlap_arrays(problem, recording)
        arrays, headline = with_field_alignment(overlaps, problem, recording)
        arrays += set_arrays(problem, recording)
    arrays.append(Array("norm", "length of the weights", neuron))
    if problem.student.has_readout:
        outputs = {"output": problem.student.outputs} if problem.student.outputs > 1 else {}
        arrays += [Array("readout", "readout", neuron | outputs), Array("bias", "bias", neuron)]
    if "weights" in wanted:
        arrays.append(Array("weights", "weights", neuron | {"feature": model.d}, wanted["weights"]))
    if "gram" in wanted:
        pairs = neuron | {"other_neuron": model.width}
        arrays.append(Array("gram", "overlap between neurons", pairs, kept=wanted["gram"]))
    arrays += block_arrays(model.width, recording)
    layout = Layout(tuple(arrays), Records, (model.width, model.d), headline)
    return layout if table else _judged_by_loss(layout, model, recording)


def _judged_by_loss(layout: Layout, model: Layer, recording: Recording) -> Layout:
    """With the loss on fresh data as its headline, where the overlaps say too little."""
    problem = problem_of(model)
    law = problem.distribution
    # Nothing computes the loss on fresh data of a subclass's own law.
    has_loss = not changed_law(model)
    if law.classes or law.cluster_labels is not None:
        return attrs.evolve(layout, headline="test_loss") if has_loss else layout
    if not (reason := why_overlaps_mislead(problem, recording.frozen)):
        return layout
    headline = recording.loss_name if has_loss else layout.headline
    return attrs.evolve(layout, headline=headline, why_loss=reason)


def _has_cheap_span(problem: Problem, recording: Recording) -> bool:
    few_neurons = problem.student.width <= _CHEAP_SPAN or recording.wanted.get("gram", False)
    return few_neurons and problem.distribution.rank <= _CHEAP_SPAN


def _overlap_arrays(problem: Problem, recording: Recording) -> list[Array]:
    """With the one that suits the task first."""
    distribution, width = problem.distribution, problem.student.width
    labelled = problem.objective.labelled
    goals = "directions" if labelled else "spikes"
    meaning = f"alignment with the {goals}"
    arrays = [Array("alignment", meaning, better="high", measure=Measure.ALIGNMENT)]
    if labelled:
        sizes = {"direction": distribution.rank}
        meaning = "alignment with the direction"
        arrays.append(Array("direction_alignment", meaning, sizes, better="high"))
        meaning = "overlap of the neurons' span with the teacher's"
        span = Array("subspace_overlap", meaning, better="high", measure=Measure.SUBSPACE_OVERLAP)
        if overlap_name(problem) == span.name:
            arrays.insert(0, span)
        elif span.name in recording.wanted or _has_cheap_span(problem, recording):
            arrays.append(span)
    directions = {"neuron": width, "direction": distribution.rank}
    arrays.append(Array("overlap", "overlap with the direction", directions))
    if count := len(distribution.lam):
        spikes = {"neuron": width, "spike": count}
        arrays.append(Array("spike_overlap", "overlap with the spike", spikes))
    return arrays


@coordinates_of.register
def _coordinates(model: Layer) -> dict[str, Any]:
    distribution, objective = problem_of(model).distribution, problem_of(model).objective
    lam, overlaps = distribution.lam, distribution.spikes[:, : distribution.rank]
    single = {"lam": len(lam) <= 1, "eta": model.eta is None or overlaps.size == 1}
    apart = ["activation", "d", "width", "noise", "teacher", "loss", "data", "basis"]
    apart += ["spectrum", "clusters", "entries"]
    apart += [name for name in ("readout_std", "bias", "bias_std") if not getattr(model, name, 0)]
    table = distribution.table
    if isinstance(model, Network) and has_random_features(distribution):  # as the user gave them
        distribution = attrs.evolve(distribution, teacher=model._teacher(), noise=model.noise)
    return {
        "model": label(model, (*apart, *(name for name in single if single[name]))),
        "activation": str(model.activation),
        "teacher": str(distribution.teacher or (objective.labelled and table) or "none"),
        "loss": str(objective.loss or "reconstruction"),
        "d": model.d,
        "lam": float(lam.sum()) if single["lam"] and not table else math.nan,
        "eta": overlaps.item() if single["eta"] and model.eta is not None else math.nan,
        "noise": noise_std(distribution),
        "noise_dof": noise_dof(distribution, math.nan),
        "width": model.width,
    } | structure_coordinates(model)
