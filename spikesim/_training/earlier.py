"""Starts from earlier training: on a related task, in an earlier stage, or in a finished run."""

import os
from typing import Any, NamedTuple

import attrs
import numpy as np

from .._model.distribution import Distribution
from .._model.problem import changed_law, problem_of
from .._model.space import Space, remainder, semidefinite_root
from .._spec.arrays import Arrays, Reals
from .._spec.checks import checked, one_of, real, whole
from .._spec.description import Unsaved
from .._spec.errors import SettingError
from .._spec.limits import MAX_BATCH
from .._spec.part import built_in, kind_of, overridden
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


class End(NamedTuple):
    """Where one replica of a finished stage ended: its row of each final value and of the state."""

    finals: Arrays
    state: Arrays
    model: dict[str, Any]  # its settings, as they are stored
    notes: dict[str, str]
    coordinates: str  # as `Experiment.coordinates` was


def _refuse_own_start(initializer: Initializer, base: type) -> None:
    if replaced := {"overlaps", "vector"} & set(overridden(initializer, base)):
        raise SettingError(
            f"the start comes from earlier training, so {replaced.pop()} would be ignored. "
            "Subclass Initializer instead."
        )


def _simulator(name: str, value: Any) -> Any:
    if kind_of(value) != "simulator" or isinstance(value, type):
        hint = " To start from a result, use FromRun." * hasattr(value, "data_vars")
        shown = f"a {type(value).__name__}" if hint else repr(value)
        raise SettingError(f"{name} must be the Simulator of the earlier task, not {shown}.{hint}")
    return value


def _source(name: str, value: Any) -> Any:
    distribution = problem_of(_simulator(name, value).model).distribution
    if distribution.lam.any() or changed_law(value.model) or distribution.teacher is None:
        raise SettingError(f"{name} must have a teacher, and isotropic Gaussian features: lam=0")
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


@built_in("transfer")
@attrs.frozen
class Transfer(Drawn):
    """A start from a related task, each of whose directions has an overlap with this task's own.

    Args:
        overlap: That overlap is `overlap`·d^−zeta. The rest of the direction is random.
        zeta: How fast the overlap shrinks as d grows.
        source: The related task's isotropic `Simulator`. The run then starts where training on it
            ended. Without one it starts on the related directions: a neuron on each, and any
            others at random.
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
        if model.d < 2 * rank:
            raise SettingError(f"Transfer needs two sets of directions, so d >= {2 * rank}")
        if self.source is not None:
            _refuse_own_start(self, Transfer)
            _check_same_size("source", self.source.model, model, "d", "width", "rank")


def task_overlap(transfer: Transfer, d: int) -> float:
    return transfer.overlap * d**-transfer.zeta


@draw_weights.register
def _on_related_directions(transfer: Transfer, drawing: Drawing) -> Reals:
    rank, width = drawing.problem.distribution.rank, drawing.problem.student.width
    on_them = np.eye(min(rank, width), rank)
    return drawing.filled(_transferred(transfer, drawing, on_them, on_them[:, :0]))


def _transferred(transfer: Transfer, drawing: Drawing, known: Reals, rest: Reals) -> Reals:
    """`known` are overlaps with the source's directions. Each lies in a plane with our own."""
    d, rank = drawing.problem.d, drawing.problem.distribution.rank
    cos = task_overlap(transfer, d)
    sin = remainder(cos)
    weights = Space(d, 2 * rank).placed(drawing.rng, known, rest)
    along, across, others = np.split(weights, [rank, 2 * rank], axis=1)
    return drawing.space.placed(
        drawing.rng, cos * along - sin * across, np.hstack([sin * along + cos * across, others])
    )


@built_in("pretrained")
@attrs.frozen
class Pretrained(Initializer):
    """A start where another `Simulator` ends. That runs first, as a stage in the same file.

    The readout and the bias carry over, unless no stage trained them and this model has others.

    Args:
        simulator: It has the same d, width and spikes, but any teacher, loss and optimizer. It may
            itself start from `Pretrained`. It leaves out the rows that a later `Table` holds out.
        sign: None keeps each neuron as it is. "spike" turns it towards the spike that it is nearest
            to, which needs an oracle. "labels" turns it if that lowers the loss on `sign_samples`
            labelled samples. "random" tosses a coin.
        sign_samples: For sign="labels". Results count them.
    """

    simulator: Any = checked(_simulator)
    sign: str | None = checked(one_of, "spike", "labels", "random", default=None)
    sign_samples: int = checked(whole, 1, MAX_BATCH, default=1000, kw_only=True)

    @property
    def labelled_samples(self) -> int:
        return self.sign_samples if self.sign == "labels" else 0

    def validate(self, model: Any) -> None:
        _refuse_own_start(self, Pretrained)
        _check_same_size("the earlier stage", self.simulator.model, model, "d", "width")
        then, now = (problem_of(each).distribution for each in (self.simulator.model, model))
        spiked = then.lam.any() or now.lam.any()
        if spiked and not (np.array_equal(then.lam, now.lam) and _same_spikes(then, now)):
            raise SettingError(
                "the earlier stage must have the model's spikes: give both the same lam and eta"
            )
        check_sign_rule("Pretrained", self.sign, self.sign_samples, model)


def _same_spikes(then: Distribution, now: Distribution) -> bool:
    if (then.rank, len(then.lam)) != (now.rank, len(now.lam)):
        return False
    return np.allclose(then.spikes[:, : now.rank], now.spikes[:, : now.rank], 0, 1e-12)


def _result(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return os.path.abspath(os.path.expanduser(value))
    if isinstance(value, Unsaved) or is_whole_run(value):
        return value
    raise SettingError(
        f"{name} must be the path or the Dataset of an earlier run, with all its variables, "
        f"but this {type(value).__name__} is neither"
    )


def is_whole_run(dataset: Any) -> bool:
    names = set(getattr(dataset, "variables", ()))
    finals = {"m1_final", "m2_final", "q_final"} if "width" not in names else {"status"}
    return names >= _OF_A_RUN | finals


@built_in("from_run")
@attrs.frozen(eq=False)
class FromRun(Initializer):
    """Each replica starts where it ended in a finished result, with fresh randomness.

    Args:
        result: Its path, or its Dataset. A network's Dataset serves only if it recorded `Gram()`
            or `Weights()`. Its readout and bias carry over.
    """

    result: Any = checked(_result)

    def validate(self, model: Any) -> None:
        _refuse_own_start(self, FromRun)


def earlier_stage(initializer: Initializer) -> Any:
    """The `Simulator` that must run before this start can be drawn, if there is one."""
    if isinstance(initializer, Pretrained):
        return initializer.simulator
    return initializer.source if isinstance(initializer, Transfer) else None


def with_chosen_signs(initializer: Initializer, drawing: Drawing, weights: Reals) -> Reals:
    if not (isinstance(initializer, Pretrained) and initializer.sign):
        return weights
    if initializer.sign == "spike":
        overlaps = drawing.spike_overlaps(weights)
        return signs_towards(weights, overlaps[range(len(weights)), np.abs(overlaps).argmax(1)])
    if initializer.sign == "labels":
        return signs_by_labels(drawing, weights, len(weights), initializer.sign_samples)
    return signs_by_coin(drawing, weights, len(weights))


def carried_weights(initializer: Initializer, drawing: Drawing, end: End) -> Reals:
    """The weights at the start, given where earlier training ended."""
    vectors = end.state.get("weights", end.finals.get("weights"))
    vectors = None if vectors is None else np.atleast_2d(vectors).copy()
    width, distribution = np.size(end.finals.get("norm", 1)), drawing.problem.distribution
    if width != drawing.problem.student.width:
        raise SettingError(f"FromRun: the earlier run has width {width}, and this one must too")
    if isinstance(initializer, Transfer):
        known, rest = _coordinates(end, vectors)
        along, beyond = np.split(known, [distribution.rank], axis=1)
        return _transferred(initializer, drawing, along, np.hstack([beyond, rest]))
    if isinstance(initializer, FromRun):
        _check_parents_spikes(end, distribution)
    if vectors is None or not _on_the_same_axes(drawing, end, vectors):
        return drawing.space.placed(drawing.rng, *_coordinates(end, vectors))
    return vectors if drawing.space.whole else drawing.space.compressed(vectors)


def _overlap(end: End) -> Reals | None:
    """With the teacher's directions, unless it was trained on a table."""
    if "m1" in end.finals:
        return np.array([[end.finals["m1"] * end.finals.get("norm", 1.0)]])
    return end.finals.get("overlap")


def _distribution(end: End, rank: int) -> Distribution:
    """Its spikes alone."""
    lam, eta = end.model.get("lam", 0.0), end.model.get("eta")
    return Distribution.spiked(
        lam, eta, None if "teacher" not in end.model and eta is None else rank
    )


def _check_parents_spikes(end: End, now: Distribution) -> None:
    """One spike, or none, leaves no doubt about the frame."""
    if (overlap := _overlap(end)) is None or not now.rank:
        return
    then = _distribution(end, overlap.shape[1])
    spiked = [each.lam.any() for each in (then, now)]
    plain = not all(spiked) or len(then.lam) == len(now.lam) == 1
    if any(spiked) and not (plain and then.rank == now.rank) and not _same_spikes(then, now):
        raise SettingError(
            "FromRun: the earlier run has other directions or spikes, so its overlaps would "
            "mean something else here. Give both the same rank and eta."
        )


def _on_the_same_axes(drawing: Drawing, end: End, vectors: Reals) -> bool:
    """A subclass may have put the directions elsewhere."""
    if (overlap := _overlap(end)) is None or not drawing.problem.distribution.rank:
        return True
    shared = min(overlap.shape[1], drawing.problem.distribution.rank)
    ours, theirs = drawing.space.split(vectors)[0][:, :shared], overlap[:, :shared]
    if "m1" in end.finals:  # whose length format 1 does not hold
        ours, theirs = ours / np.linalg.norm(vectors), end.finals["m1"]
    return bool(np.allclose(ours, theirs, equal_nan=True))


def _coordinates(end: End, vectors: Reals | None) -> tuple[Reals, Reals]:
    """On the earlier frame, and outside it up to a rotation."""
    finals, state = end.finals, end.state
    if "m1" in finals:
        norm = finals.get("norm", 1.0) if vectors is None else np.linalg.norm(vectors)
        return norm * np.array([[finals["m1"], finals["m2"]]]), norm * np.array([[finals["q"]]])
    if "frame" in state:
        width = len(finals["norm"])
        return state["frame"][:width], state["rest"][:width]
    gram = finals.get("gram") if vectors is None else vectors @ vectors.T
    if gram is None or "overlap" not in finals:
        raise SettingError(
            "a network's Dataset does not hold its weights. Save the earlier run with out= and "
            "give FromRun its path, or run it with Gram() or Weights()."
        )
    known = finals["overlap"]
    inside, outside = np.split(_distribution(end, known.shape[1]).spikes, [known.shape[1]], axis=1)
    if outside.size:
        beyond = finals["spike_overlap"] - known @ inside.T
        known = np.hstack([known, beyond @ np.linalg.pinv(outside).T])
    rest = semidefinite_root(gram - known @ known.T, 1e-15 * gram.max())
    return known, np.full((len(known), 1), np.nan) if rest is None else rest
