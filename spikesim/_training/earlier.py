"""Starts from earlier training: on a related task, in an earlier stage, or in a finished run."""

import os
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from .._model.data import Finite
from .._model.jax_model import small_shapes
from .._model.problem import problem_of, task_of, why_not_gaussian
from .._model.random_features import has_random_features
from .._model.space import BlockSpace, Space, has_blocks, remainder
from .._model.spectra import RelatedSpectrum
from .._spec.arrays import Reals
from .._spec.checks import checked, flag, one_of, real, whole
from .._spec.description import Unsaved
from .._spec.errors import SettingError
from .._spec.limits import MAX_BATCH
from .._spec.part import built_in, kind_of, overridden
from .carrying import End, carried, check_same_blocks, coordinates
from .drawing import (
    Drawing,
    check_sign_rule,
    draw_weights,
    signs_by_coin,
    signs_by_labels,
    signs_towards,
)
from .initializers import Drawn, Initializer

_OF_A_RUN = {"steps_done", "prior_samples", "status", "batch", "d"}
# A related task lies beyond a `Model`'s two axes, so that the same `Network` has the same one.
_MODEL_AXES = 2


def _refuse_replaced_start(initializer: Initializer, base: type) -> None:
    if replaced := {"overlaps", "vector"} & set(overridden(initializer, base)):
        raise SettingError(
            f"the start comes from earlier training, so {replaced.pop()} would be ignored. "
            "Subclass Initializer instead."
        )


def _simulator(name: str, value: Any) -> Any:
    if kind_of(value) != "simulator" or isinstance(value, type):
        hint = " To start from a result, use FromRun." if hasattr(value, "data_vars") else ""
        shown = f"a {type(value).__name__}" if hint else repr(value)
        raise SettingError(f"{name} must be the Simulator of the earlier task, not {shown}.{hint}")
    return value


def _source(name: str, value: Any) -> Any:
    distribution = problem_of(_simulator(name, value).model).distribution
    if why_not_gaussian(value.model) or distribution.table or not distribution.labelled:
        raise SettingError(
            f"{name} must have a teacher or labelled clusters, and the built-in law with Gaussian "
            "entries"
        )
    return value


def _check_same_size(name: str, earlier: Any, model: Any, *sizes: str) -> None:
    both = [
        {"d": p.d, "width": p.student.width, "rank": p.distribution.rank}
        for p in map(problem_of, (earlier, model))
    ]
    for size in sizes:
        if both[0][size] != both[1][size]:
            raise SettingError(
                f"{name} must have the model's {size} = {both[1][size]}, "
                f"not {size} = {both[0][size]}"
            )


def _check_can_widen(
    name: str, width: int, small_arrays: Mapping[str, tuple[int, ...]], model: Any
) -> None:
    """The model must have room for this many neurons, and for the arrays of these shapes."""
    student = problem_of(model).student
    if width > student.width:
        raise SettingError(
            f"{name} has width {width}, and no neuron can be dropped: give this model "
            f"width = {width} or more, not {student.width}"
        )
    if width == student.width or not student.is_opaque:
        return
    for key, shape in _small_shapes(model).items():
        if small_arrays.get(key, shape) != shape:
            raise SettingError(
                f"{name} has width {width}, and nothing says how its {key!r} grows from the shape "
                f"{small_arrays[key]} to {shape}. Keep its shape, and give the further neurons an "
                "array of another name."
            )


def _small_shapes(model: Any) -> dict[str, tuple[int, ...]]:
    """Of what it learns beside its neurons."""
    student = problem_of(model).student
    if student.is_opaque:
        return {name: array.shape for name, array in small_shapes(model).items()}
    shapes = {"readout": np.shape(student.readout), "bias": np.shape(student.bias)}
    return shapes if student.has_readout else {}


@built_in("transfer")
@attrs.frozen
class Transfer(Drawn):
    """A start from a related task, whose teacher has other directions.

    Each of those has the overlap `overlap`·d^−zeta with the matching direction of this task. The
    rest of it is random. In a spectrum, the rest is a further direction of that spectrum.

    Args:
        overlap: How closely the two tasks are related.
        zeta: How fast their overlap shrinks as d grows.
        source: The related task's `Simulator`. The run then starts where training on it ended. Its
            spikes and means go by its own directions. Without a source, one neuron starts on each
            related direction, and any others at random.

    Example:
        >>> start = Transfer(overlap=1.0, zeta=0.25)
        >>> sim = Simulator(Model("tanh", d=10**4), start, SphericalSGD(delta=0.1), steps=0)
        >>> sim.run(seed=0).m1_final.values
        array([0.1])
    """

    overlap: float = checked(real)
    zeta: float = checked(real, 0, default=0.0)
    source: Any = checked(_source, default=None)

    def __attrs_post_init__(self) -> None:
        if self.zeta == 0:
            real("overlap", self.overlap, -1, 1)

    def validate(self, model: Any) -> None:
        real(f"overlap * d**-zeta at d = {model.d}", task_overlap(self, model.d), -1, 1)
        rank = problem_of(model).distribution.rank
        if not rank:
            raise SettingError("a Table has no directions for Transfer to relate: use Pretrained")
        if has_random_features(problem_of(model).distribution):
            raise SettingError(
                "RandomFeatures does not cover Transfer, whose related task has a second "
                "direction: use Pretrained, or another spectrum"
            )
        if model.d < 2 * rank:
            raise SettingError(f"Transfer needs two sets of directions, so d >= {2 * rank}")
        if self.source is not None:
            _refuse_replaced_start(self, Transfer)
            _check_same_size("source", self.source.model, model, "d", "width", "rank")
            check_same_blocks("source", self.source.model, model)


def task_overlap(transfer: Transfer, d: int) -> float:
    return transfer.overlap * d**-transfer.zeta


@draw_weights.register
def _on_related_directions(transfer: Transfer, drawing: Drawing) -> Reals:
    rank, width = drawing.problem.distribution.rank, drawing.problem.student.width
    if has_blocks(space := drawing.space):
        blocks = drawing.problem.distribution.blocks
        assert blocks and isinstance(space, BlockSpace)
        turn = task_overlap(transfer, space.d), max(space.frame_axes, _MODEL_AXES)
        directions = attrs.evolve(blocks, turns=(*blocks.turns, turn)).directions(min(rank, width))
        related: Any = BlockSpace.of(blocks.sizes, directions)
        return drawing.filled(space.carried(drawing.rng, related.frame, related))
    on_them = np.eye(min(rank, width), rank)
    return drawing.filled(_transferred(transfer, drawing, on_them, on_them[:, :0]))


def _transferred(transfer: Transfer, drawing: Drawing, known: Reals, rest: Reals) -> Reals:
    """`known` are overlaps with the source's directions. Each lies in a plane with our own."""
    d, rank = drawing.problem.d, drawing.problem.distribution.rank
    cos = task_overlap(transfer, d)
    sin = remainder(cos)
    weights = Space(d, 2 * rank).placed(drawing.rng, known, rest)
    along, across, others = np.split(weights, [rank, 2 * rank], axis=1)
    ours, beside = cos * along - sin * across, sin * along + cos * across
    return drawing.space.placed(drawing.rng, ours, np.hstack([beside, others]))


@built_in("pretrained")
@attrs.frozen
class Pretrained(Initializer):
    """A start where another `Simulator` ends. That runs first, as a stage in the same file.

    The readout and the bias carry over, unless no stage trained them and this model has others.

    This model may be wider. Its further neurons come last, and start as by `Uniform()`, with the
    model's own bias and readout. If the readout is trained and its settings are left out, theirs
    starts at 0, so that the output stays as it was. Nothing that carries over is rescaled by the
    width. The result counts them in `added_neurons`.

    Args:
        simulator: The earlier experiment, with the same d and blocks. Its spikes, variances,
            clusters, teacher and optimizer may differ. It may itself start from `Pretrained`. It
            leaves out the rows that a later `Table` holds out.
        sign: None keeps each neuron as it is. "spike" turns it towards the spike that it is nearest
            to, which needs an oracle. "labels" turns it if that lowers the loss on `sign_samples`
            labelled samples. "random" tosses a coin.
        sign_samples: For sign="labels". Results count them.
        independent: Your word that no earlier table holds a copy, in any units, of the rows that
            this one holds out. It is needed only where equal rows cannot show that.
        same_set: Whether to train on the very samples of the earlier stage's `Finite` set, whose
            labels then count once. Both stages run on the lazy engine. By default each stage
            draws a set of its own.

    Example:
        >>> data = {"d": 100, "width": 2, "lam": 3.0, "eta": 0.7}
        >>> first = Simulator(Autoencoder("linear", **data), Uniform(), SGD(delta=0.02), steps=500)
        >>> then = Simulator(Network("relu", **data), Pretrained(first), SGD(delta=0.2), steps=100)
        >>> ds = then.run(seed=0)
        >>> ds.unlabelled_samples[-1].item(), ds.samples[-1].item()
        (500, 100)
    """

    simulator: Any = checked(_simulator)
    sign: str | None = checked(one_of, "spike", "labels", "random", default=None)
    sign_samples: int = checked(whole, 1, MAX_BATCH, default=1000, kw_only=True)
    independent: bool = checked(flag, default=False, kw_only=True)
    same_set: bool = checked(flag, default=False, kw_only=True)

    @property
    def labelled_samples(self) -> int:
        return self.sign_samples if self.sign == "labels" else 0

    def validate(self, model: Any) -> None:
        _refuse_replaced_start(self, Pretrained)
        earlier = self.simulator.model
        _check_same_size("the earlier stage", earlier, model, "d")
        width = problem_of(earlier).student.width
        _check_can_widen("the earlier stage", width, _small_shapes(earlier), model)
        check_same_blocks("the earlier stage", earlier, model)
        check_sign_rule("Pretrained", self.sign, self.sign_samples, model)
        if self.same_set:
            _check_same_samples(earlier, model)


def keeps_set(initializer: Initializer) -> bool:
    """Whether this start's stage trains on the finite set of the stage before it."""
    return isinstance(initializer, Pretrained) and initializer.same_set


def _check_same_samples(*models: Any) -> None:
    if not all(isinstance(model.data, Finite) for model in models):
        raise SettingError("same_set needs data=Finite(samples) in both stages: give it to both")
    laws = [problem_of(model).distribution for model in models]
    settings: dict[str, list[object]] = {
        "`data`": [model.data for model in models],
        "`spectrum`": [model.spectrum for model in models],
        "`clusters`": [getattr(model, "clusters", None) for model in models],
        "`lam` and `eta`": [(law.lam[:, None] * law.spikes)[law.lam > 0].tolist() for law in laws],
    }
    if all(problem_of(model).objective.labelled for model in models):
        settings["`teacher`"] = list(map(task_of, models))
        settings["`noise`"] = [law.noise for law in laws]
        classes = (law.classes for law in laws)
        settings["classes"] = [named and (named.spelt, named.outputs) for named in classes]
    for name, (then, now) in settings.items():
        if then != now:
            raise SettingError(
                f"one set of samples cannot serve two stages with different {name}: make them "
                "equal, or leave out same_set"
            )


def _result(name: str, value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return os.path.abspath(os.path.expanduser(value))
    if isinstance(value, Unsaved) or is_whole_run(value):
        return value
    raise SettingError(
        f"{name} must be the path or the Dataset of an earlier run, with all its variables, "
        f"but this {type(value).__name__} is neither"
    )


def is_whole_run(dataset: object) -> bool:
    names = set(getattr(dataset, "variables", ()))
    finals = {"m1_final", "m2_final", "q_final"} if "width" not in names else {"status"}
    return names >= _OF_A_RUN | finals


@built_in("from_run")
@attrs.frozen(eq=False)
class FromRun(Initializer):
    """Each replica starts where it ended in a finished result, with fresh randomness.

    Args:
        result: Its path, or its Dataset. A network's Dataset serves only if it recorded `Gram()`
            or `Weights()`. Its readout and bias carry over. This model may be wider, as for
            `Pretrained`.
        independent: Your word that no earlier table holds a copy, in any units, of the rows that
            this one holds out. It is not needed where both runs have the same `Table`.

    Example:
        >>> model = Model("tanh", d=100)
        >>> first = Simulator(model, Uniform(), SphericalSGD(delta=0.5), steps=500).run(4, seed=0)
        >>> then = Simulator(model, FromRun(first), SphericalSGD(delta=0.1), steps=100)
        >>> then.run(4, seed=1).samples[-1].item()  # the labels of both runs
        600
    """

    result: Any = checked(_result)
    independent: bool = checked(flag, default=False, kw_only=True)

    def validate(self, model: Any) -> None:
        _refuse_replaced_start(self, FromRun)


def earlier_stage(initializer: Initializer) -> Any:
    """The `Simulator` that must run before this start can be drawn, if there is one."""
    if isinstance(initializer, Pretrained):
        return initializer.simulator
    return initializer.source if isinstance(initializer, Transfer) else None


def with_chosen_signs(
    initializer: Initializer, drawing: Drawing, weights: Reals, count: int
) -> Reals:
    """Only the first `count` neurons were trained. The others stay random."""
    if not (isinstance(initializer, Pretrained) and initializer.sign):
        return weights
    if initializer.sign == "spike":
        overlaps = drawing.spike_overlaps(weights[:count])
        return signs_towards(weights, overlaps[range(count), np.abs(overlaps).argmax(1)])
    if initializer.sign == "labels":
        return signs_by_labels(drawing, weights, count, initializer.sign_samples)
    return signs_by_coin(drawing, weights, count)


def check_end_fits(end: End, model: Any) -> None:
    if end.width == problem_of(model).student.width:
        return
    shapes = {}
    for name in _small_shapes(model):
        trained = end.of_jax_engine(name)
        if trained is None and name in ("readout", "bias"):
            trained = end.finals.get(name)
        if trained is not None:
            shapes[name] = trained.shape
    _check_can_widen("FromRun: the earlier run", end.width, shapes, model)


def carried_weights(initializer: Initializer, drawing: Drawing, end: End) -> Reals:
    """The earlier neurons, in this stage's space."""
    if not isinstance(initializer, Transfer) or has_blocks(drawing.space):
        return carried(drawing, end)
    known, rest = coordinates(end)
    along, beyond = np.split(known, [drawing.problem.distribution.rank], axis=1)
    return _transferred(initializer, drawing, along, np.hstack([beyond, rest]))


def on_shared_directions(earlier: Any, later: Any, axes: int) -> Any:
    """The stage before this simulator's. In a spectrum, a source task gets its own directions.

    They lean towards those beyond the first `axes`, which no stage uses.
    """
    blocks = problem_of(later.model).distribution.blocks
    if not (blocks and blocks.key):
        return earlier
    turns, spectrum = list(blocks.turns), earlier.model.spectrum
    if isinstance(later.initializer, Transfer):
        turns.append((task_overlap(later.initializer, later.model.d), max(axes, _MODEL_AXES)))
    for turn in turns:
        spectrum = RelatedSpectrum(spectrum, *turn)
    related = attrs.evolve(earlier.model, spectrum=spectrum)
    return attrs.evolve(earlier, model=related) if turns else earlier
