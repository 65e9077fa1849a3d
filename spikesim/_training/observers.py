"""Observers: what is measured besides the overlaps."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .._model.layout import Better, Layout
from .._model.problem import BaseModel, problem_of
from .._spec.arrays import Reals
from .._spec.checks import checked, flag, real, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_STEPS
from .._spec.part import Part, built_in


class Observer(Part):
    """The base of observers, which add variables to a result.

    A subclass defines `observe`, `observe_vector` or both. Each returns `{variable: values}`. The
    class attribute `long_names` may describe those variables, as `{variable: text}`. The class
    attribute `better` says which of their values are the good ones, as `{variable: "low"}` or
    `{variable: "high"}`. Passages, medians and plots go by that.

    Example:
        >>> import numpy as np
        >>> class Angle(Observer):
        ...     better = {"angle": "low"}
        ...
        ...     def observe(self, model, overlaps):
        ...         return {"angle": np.degrees(np.arccos(overlaps.m1))}
        >>> parts = Model("tanh", d=100), Fixed(0.5), SphericalSGD(delta=0.1)
        >>> Simulator(*parts, steps=0, observers=[Angle()]).run(seed=0).angle.values
        array([[60.]])
    """

    __slots__ = ()
    _kind: ClassVar[str] = "observer"
    long_names: ClassVar[Mapping[str, str]] = {}
    better: ClassVar[Mapping[str, Better]] = {}

    def validate(self, model: Any) -> None:
        """Raise a `ValueError` if this cannot work with `model`."""

    def observe(self, model: Any, overlaps: Any) -> Mapping[str, ArrayLike]:
        """Measure many records at once, from their overlaps. This runs on every engine.

        Args:
            model: The experiment's model.
            overlaps: For a `Model`, an `Overlaps`. For a network, an object that has `step` and the
                result's arrays as attributes, `gram` among them. Each first axis is the record.

        Returns:
            A dict from each variable's name to an array, which has a value for each record.
        """
        return {}

    def initial_state(self, model: Any) -> dict[str, Any]:
        """Numeric arrays that one replica's `observe_vector` keeps between records of `model`."""
        return {}

    def observe_vector(
        self, model: Any, x: Reals, step: int, state: dict[str, Any]
    ) -> Mapping[str, ArrayLike]:
        """Measure one record, from the weights themselves. This needs the dense engine.

        Args:
            model: The experiment's model.
            x: The weights: a vector of length d, or width × d for a network.
            step: The steps done.
            state: This replica's dict from `initial_state`, to be changed in place.

        Returns:
            A dict from each variable's name to a number or an array.
        """
        return {}


def reads_vectors(observer: Observer) -> bool:
    return type(observer).observe_vector is not Observer.observe_vector


def reads_records(observer: Observer) -> bool:
    return type(observer).observe is not Observer.observe


@functools.singledispatch
def arrays_wanted(observer: Observer, model: BaseModel) -> dict[str, bool]:
    """The optional arrays of a layout that it needs, and whether the result is to keep each."""
    return {"gram": False} if reads_records(observer) else {}


def _levels(name: str, value: Any) -> float | tuple[float, ...]:
    if not isinstance(value, Iterable) or isinstance(value, str) or np.ndim(value) == 0:  # type: ignore[arg-type]
        return real(name, value)
    levels = tuple(real(name, level) for level in value)
    if not levels or len(set(levels)) < len(levels):
        raise SettingError(f"{name} must list one or more different numbers, not {value!r}")
    return levels


def variable_name(name: str, value: object) -> str:
    if not (isinstance(value, str) and value.isidentifier()):
        raise SettingError(f"{name} must name a variable, as 'population_loss' does, not {value!r}")
    return value


@built_in("first_passage")
@attrs.frozen
class FirstPassage(Observer):
    """Notes when a variable first reaches a level, and at which steps it is beyond it.

    By default the variable is the headline, which sums a run up: `m1` for a `Model`, usually
    `alignment` for a network, and `field_alignment` on a spectrum. Where no overlap can judge the
    task, as with frozen neurons, `of` must name it.

    The result has `passed`, `passage_step` and `passage_samples` over
    `replica`. The last two are NaN without a passage. A replica that diverges has none.

    It also looks at who is beyond the level, at 100 steps to a decade, whatever `record` is. From
    that, `analysis` tells who has recovered, and how many labels it took.

    Args:
        level: A number, or a list of them, which adds a `level` dimension. One outside [−1, 1]
            needs `of`.
        stop: Save time: end a replica once it has been beyond every level for the second half of
            its life, and is too far beyond to wander back. With `hold`, end it once it has held
            them. It then counts as beyond for good, and its later records hold its last values.
        absolute: Watch the absolute value. By default only for the `m1` of a model that cannot
            tell x from −x, as with an even activation.
        below: Watch for a fall to the level. By default only for a variable that declares low
            values to be better, as the losses do.
        of: The name of the variable to watch. The headline is watched at every step. Any other is
            watched at the looks only, and the result's `passage_watched` says so.
            "direction_alignment" has a passage for each direction.
        hold: Your own definition of recovery: a passage that lasts this many further steps, after
            which the replica counts as recovered. `passage_step` is then where that stay began.

    Example:
        >>> parts = Model("tanh", d=100), Fixed(0.1), SphericalSGD(delta=0.2)
        >>> sim = Simulator(*parts, steps=10**5, observers=[FirstPassage([0.5, 0.9], stop=True)])
        >>> ds = sim.run(replicas=3, seed=0)
        >>> dict(ds.passage_step.sizes), ds.passed.all().item()
        ({'replica': 3, 'level': 2}, True)
    """

    level: float | tuple[float, ...] = checked(_levels)
    stop: bool = checked(flag, default=False)
    absolute: bool | None = checked(flag, default=None)
    below: bool | None = checked(flag, default=None)
    of: str | None = checked(variable_name, default=None, kw_only=True)
    hold: int = checked(whole, 0, MAX_STEPS, default=0, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if np.abs(self.level).max() > 1 and not self.of:
            raise SettingError(
                f"level must be a number in [-1, 1], not {max(np.ravel(self.level), key=abs):g}, "
                "unless `of` names the variable to watch"
            )
        if self.absolute and np.min(self.level) < 0:
            raise SettingError(f"level must be in [0, 1] with absolute=True, not {self.level}")


class Watch(NamedTuple):
    """A `FirstPassage` with its defaults settled. `of` is None if every step is watched."""

    level: float | tuple[float, ...]
    stop: bool
    absolute: bool
    below: bool
    of: str | None
    hold: int
    directions: int  # 0, unless the variable has a value for each
    is_declared: bool  # the user or the variable has said whether it is to rise or to fall

    @property
    def direction(self) -> float:
        return -1.0 if self.below else 1.0

    @property
    def goals(self) -> int:
        """How many passages a replica has: one for each level of each direction."""
        return np.size(self.level) * max(self.directions, 1)


def watch_of(passage: FirstPassage, layout: Layout, observers: Iterable[Observer]) -> Watch:
    name, absolute = passage.of or layout.headline, passage.absolute
    of = None if name == layout.first else name
    shape = next((array.shape for array in layout.kept if array.name == name), ())
    if absolute is None:
        absolute = layout.ignores_sign and not of and bool(np.min(passage.level) >= 0)
    declared = {array.name: array.better for array in layout.kept}
    for observer in observers:
        declared |= observer.better
    better = declared.get(name, "neither")
    return Watch(
        passage.level,
        passage.stop,
        absolute,
        better == "low" if passage.below is None else passage.below,
        of,
        passage.hold,
        directions=shape[0] if shape else 0,
        is_declared=passage.below is not None or better != "neither",
    )


@built_in("spike_overlap")
@attrs.frozen
class SpikeOverlap(Observer):
    """Records a `Model`'s `spike_overlap`: x·v, for the weights x and the spike v.

    It is over `replica` and `step`. A network has that variable anyway.

    Example:
        >>> parts = Model("tanh", 100, lam=1.0, eta=0.6), Fixed(0.5, 0.0), SphericalSGD(delta=0.1)
        >>> Simulator(*parts, steps=0, observers=[SpikeOverlap()]).run(seed=0).spike_overlap.values
        array([[0.3]])
    """

    long_names: ClassVar[Mapping[str, str]] = {"spike_overlap": "overlap with the spike"}

    def validate(self, model: BaseModel) -> None:
        if not len(problem_of(model).distribution.lam):
            raise SettingError(
                "SpikeOverlap needs the model's eta, the spike's overlap with the target"
            )

    def observe(self, model: BaseModel, overlaps: Any) -> Mapping[str, ArrayLike]:
        if hasattr(overlaps, "spike_overlap"):
            return {}
        eta1, eta2 = problem_of(model).distribution.spikes[0]
        return {"spike_overlap": (eta1 * overlaps.m1 + eta2 * overlaps.m2) * overlaps.norm}


@built_in("gram")
@attrs.frozen
class Gram(Observer):
    """Records a network's `gram`, the dot products wⱼ·wₗ of its neurons with each other.

    Example:
        >>> parts = Network("relu", d=100, width=4), Uniform(), SGD(delta=0.1)
        >>> Simulator(*parts, steps=10, observers=[Gram()]).run(seed=0).gram.dims
        ('replica', 'step', 'neuron', 'other_neuron')
    """


@built_in("weights")
@attrs.frozen
class Weights(Observer):
    """Records the `weights` themselves, and `weights_final`. It needs the dense engine.

    A `Model`'s have no `neuron` dimension. For the first and final weights alone, give the
    `Simulator` `record=[]`.

    Example:
        >>> parts = Network("relu", d=10, width=4), Uniform(), SGD(delta=0.1)
        >>> ds = Simulator(*parts, steps=100, observers=[Weights()], record=[]).run(seed=0)
        >>> dict(ds.weights.sizes)
        {'replica': 1, 'step': 2, 'neuron': 4, 'feature': 10}
    """


@built_in("parameters")
@attrs.frozen
class Parameters(Observer):
    """Records each of a `JaxModel`'s small arrays as `param_<name>`.

    Each is over `replica`, `step` and the array's own axes.

    Example:
        >>> def loss(params, batch):
        ...     output = batch.features @ params["w"].T @ params["head"]
        ...     return ((output - batch.labels) ** 2).mean()
        >>> model = JaxModel(loss, 100, 2, params={"head": [0.5, 0.5]}, teacher="linear")
        >>> sim = Simulator(model, Uniform(), SGD(1e-3), steps=10, observers=[Parameters()])
        >>> sim.run(seed=0).param_head.shape
        (1, 11, 2)
    """

    def validate(self, model: BaseModel) -> None:
        if not problem_of(model).student.is_opaque:
            raise SettingError(
                "Parameters() is for a JaxModel. A Network records its readout and bias anyway."
            )


@built_in("train_loss")
@attrs.frozen
class TrainLoss(Observer):
    """Records `train_loss`, the mean loss over a `Finite` set or a `Table`'s training rows.

    Where a `Network`'s labels are classes or ±1, it records `train_accuracy` too.

    Example:
        >>> parts = Network("relu", d=10, width=4, data=Finite(50)), Uniform(), SGD(0.01)
        >>> Simulator(*parts, steps=100, observers=[TrainLoss()]).run(seed=0).train_loss.dims
        ('replica', 'step')
    """

    def validate(self, model: BaseModel) -> None:
        if problem_of(model).distribution.source.size is None:
            raise SettingError(
                "fresh samples make no training set: use PopulationLoss(), or give a Network "
                "data=Finite(samples)"
            )


def _wanted_by_passage(passage: FirstPassage, model: BaseModel) -> dict[str, bool]:
    watched = {passage.of: True} if passage.of == "subspace_overlap" else {}
    return watched | arrays_wanted.dispatch(Observer)(passage, model)


arrays_wanted.register(SpikeOverlap, lambda observer, model: {})
arrays_wanted.register(FirstPassage, _wanted_by_passage)
arrays_wanted.register(Gram, lambda observer, model: {"gram": True})
arrays_wanted.register(Weights, lambda observer, model: {"weights": True})
arrays_wanted.register(Parameters, lambda observer, model: {"params": True})
arrays_wanted.register(TrainLoss, lambda observer, model: {"train": True})
