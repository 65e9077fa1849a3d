"""One stage of training, as the engines see it."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from .._model.layout import Layout, Recording, layout_of
from .._model.measures import counted_signs
from .._model.problem import (
    BaseModel,
    Problem,
    changed_law,
    has_own_frame,
    problem_of,
    space_of,
    spread_frame,
    spreads_frame,
    why_not_gaussian,
)
from .._model.random_features import has_random_features
from .._model.source import Source, Trait
from .._model.space import Space, has_blocks
from .._spec.arrays import Reals
from .._spec.checks import nearest_match
from .._spec.errors import SettingError
from .._spec.part import is_built_in
from .._spec.update_rule import UpdateRule, moves, rule_of
from .initializers import Initializer, needs_vectors, start_norm
from .observers import FirstPassage, Gram, Observer, Watch, arrays_wanted, reads_vectors, watch_of
from .optimizers import Optimizer
from .population import OnFreshData, PopulationLoss, Probe, TestLoss

_MANY_NEURONS = 64  # the losses of fewer are quickest to compute for all replicas at once


def frame_needed(model: BaseModel, observers: Sequence[Observer]) -> int:
    """The axes of its own frame, and of those of the models that it is measured on."""
    if problem_of(model).distribution.table:
        return 0
    others = (o.model for o in observers if isinstance(o, OnFreshData) and o.model)
    return max(problem_of(task).distribution.frame_axes for task in (model, *others))


def _loss_observer(model: BaseModel, observers: Sequence[Observer]) -> OnFreshData:
    """The observer that records the model's loss on fresh data, or a new one with a free name."""
    if problem_of(model).student.is_opaque:
        return TestLoss()
    taken = {name for observer in observers for name in observer.long_names}
    given = [o for o in observers if isinstance(o, TestLoss | PopulationLoss) and not o.model]
    able = [TestLoss()] if why_not_gaussian(model) else [TestLoss(), PopulationLoss()]
    new = (o for o in able if o.loss_name not in taken)
    return given[0] if given else next(new, TestLoss(name="own_test_loss"))


@attrs.frozen(eq=False)
class Experiment:
    model: Any
    initializer: Initializer
    optimizer: Optimizer
    observers: Sequence[Observer] = ()
    frame_axes: int = 0  # that other stages need it to keep apart
    steps: int = 0  # for the choice of engine. No path depends on it
    asymmetry: str = ""  # why code that JAX traced may notice a rotation, once that is known

    def __attrs_post_init__(self) -> None:
        bare = layout_of(self.model, self._recording)
        recorded = {*bare.offsets(), *(name for o in self.observers for name in o.long_names)}
        if bare.headline not in recorded:
            loss = _loss_observer(self.model, self.observers) if bare.why_loss else TestLoss()
            object.__setattr__(self, "observers", (*self.observers, loss))

    @property
    def _recording(self) -> Recording:
        """All that decides the headline, without the arrays that observers want."""
        named = (o.of for o in self.observers if isinstance(o, FirstPassage) and o.of)
        return Recording(
            self.rule.spherical,
            {},
            frozen=not moves(self.rule.sizes),
            watched=next(named, ""),
            loss_name=_loss_observer(self.model, self.observers).loss_name,
        )

    @functools.cached_property
    def problem(self) -> Problem:
        problem, axes = problem_of(self.model), frame_needed(self.model, self.observers)
        if max(axes, self.frame_axes) <= problem.distribution.frame_axes or changed_law(self.model):
            return problem
        law = problem.distribution.on_frame(max(axes, self.frame_axes))
        return attrs.evolve(problem, distribution=law)

    @property
    def source(self) -> Source:
        return self.problem.distribution.source

    @functools.cached_property
    def space(self) -> Space:
        if self.problem is problem_of(self.model):
            return space_of(self.model)
        law, d = self.problem.distribution, self.problem.d
        return law.space(d, spread_frame(law, d) if spreads_frame(self.model) else None)

    @functools.cached_property
    def rule(self) -> UpdateRule:
        rule = rule_of(self.optimizer, self.model)
        return rule._replace(equivariant=False) if self.asymmetry else rule

    @functools.cached_property
    def layout(self) -> Layout:
        wanted: dict[str, bool] = {}
        for observer in (o for o in self.observers if not self.reads_frozen_neurons(o)):
            for name, kept in arrays_wanted(observer, self.model).items():
                wanted[name] = wanted.get(name, False) or kept
        recording = self._recording._replace(wanted=wanted, space=self.space, batch=self.rule.batch)
        return layout_of(self.model, recording)

    def reads_frozen_neurons(self, observer: Observer) -> bool:
        """Whether it measures the loss of many neurons that never move, from the readout alone."""
        if type(observer) not in (PopulationLoss, TestLoss) or getattr(observer, "model", None):
            return False
        student, table = self.problem.student, self.problem.distribution.table
        may_move = self.rule.moves_weights or moves(self.rule.bias_sizes)
        has_theory = not (table or why_not_gaussian(self.model) or student.is_opaque)
        return student.width >= _MANY_NEURONS and has_theory and not may_move

    @functools.cached_property
    def passage(self) -> Watch | None:
        passages = (o for o in self.observers if isinstance(o, FirstPassage))
        return next((watch_of(passage, self.layout, self.observers) for passage in passages), None)

    @functools.cached_property
    def signs(self) -> Reals:
        """Those that count for `alignment`, as `counted_signs` gives them. m₁ has its sign."""
        if self.layout.single_neuron:
            return np.ones((1, 1))
        rule = self.rule
        moving = moves(rule.readout_sizes), moves(rule.bias_sizes)
        return counted_signs(problem_of(self.model), *moving)

    @property
    def resolved(self) -> tuple[object, ...]:
        """What the settings that follow the task have become here."""
        student, blocks = self.problem.student, self.problem.distribution.blocks
        watch = self.passage
        left_out = None if self.problem.distribution.table else 0.0
        return (
            self.rule,
            (student.readout, student.readout_std),
            (self.coordinates, has_own_frame(self.model)),
            blocks and blocks.sizes.tolist(),
            watch and (watch.of or self.layout.first, watch.absolute, watch.below),
            [
                left_out if o.ridge is None and not o.samples else o.ridge
                for o in self.observers
                if isinstance(o, Probe)
            ],
        )

    @property
    def coordinates(self) -> str:
        """The model's `basis` or "own", if a rotation of the weights could be noticed."""
        if not self.rule.equivariant and self.source.has(Trait.KNOWN_COVARIANCE):
            return "own" if has_own_frame(self.model) else self.model.basis
        return "own" if why_not_gaussian(self.model) or not self.rule.equivariant else ""

    @functools.cached_property
    def hides_basis(self) -> bool:
        """Whether the user gives and sees the weights in the coordinates that the loss sees.

        The data of such a `JaxModel` single out no direction, so only other stages need its basis.
        """
        law = self.problem.distribution
        is_isotropic = not (law.teacher or law.lam.any() or law.clusters or has_blocks(self.space))
        return self.coordinates == "random" and self.problem.student.is_opaque and is_isotropic

    def why_vectors(self) -> str | None:
        """Why the start or an observer needs the weights as vectors of length d, if one does."""
        if needs_vectors(self.initializer):
            return f"the initializer {type(self.initializer).__name__} works on vectors"
        readers = (
            o
            for o in self.observers
            if reads_vectors(o) or "weights" in arrays_wanted(o, self.model)
        )
        return next((f"the observer {type(o).__name__} reads the weights" for o in readers), None)

    def check(self) -> None:
        """Refuse parts that are each sound, but do not go together."""
        rule, model = self.rule, self.model
        trains_more = moves(rule.readout_sizes) or moves(rule.bias_sizes)
        student = self.problem.student
        if trains_more and not (student.has_readout or student.is_opaque):
            raise SettingError(
                f"{type(model).__name__} has no readout or bias to train: use a Network, or leave "
                "out readout_step_size and bias_step_size"
            )
        if rule.precondition and not self.source.has(Trait.KNOWN_COVARIANCE):
            raise SettingError(
                "precondition needs the covariance of the features, which is known only for the "
                "built-in ones. Leave it out, and whiten your own features instead."
            )
        entries = self.problem.distribution.entries
        if entries and self.coordinates == "random" and not has_blocks(self.space):
            raise SettingError(
                "with `entries`, this optimizer needs no spectrum or one of two or more blocks: "
                "leave the spectrum out, or split its block"
            )
        if rule.precondition and self.problem.distribution.is_singular:
            raise SettingError(
                "precondition needs a covariance with no variance of 0: leave it out"
            )
        if self.coordinates == "axes" and has_random_features(self.problem.distribution):
            raise SettingError(
                "RandomFeatures does not cover basis='axes' under an optimizer that treats "
                "coordinates differently: the features' own coordinates are a random basis, and "
                "never their covariance's eigenbasis. Leave out `basis`."
            )
        if rule.spherical and np.abs(start_norm(self.initializer) - 1).max() > 1e-9:
            raise SettingError(
                "SphericalSGD keeps each neuron at length 1, and this start gives another length. "
                "Start with unit neurons, or use SGD."
            )
        self._check_recorded()
        if any(isinstance(o, FirstPassage) and not o.of for o in self.observers):
            self._check_default_passage()
        if self.passage:
            self._check_watched(self.passage.of or self.layout.first)

    def _check_recorded(self) -> None:
        recorded = self.layout.offsets()
        if self.layout.single_neuron and not np.all(start_norm(self.initializer)):
            raise SettingError(
                "a Model's start needs a direction, so norm must be above 0. A Network of width 1 "
                "can start from zero."
            )
        if "gram" not in recorded and any(isinstance(o, Gram) for o in self.observers):
            raise SettingError("a Model has one neuron, whose length is `norm`: leave out Gram()")

    def _check_default_passage(self) -> None:
        """A level that was meant for an overlap must not be taken for one of the loss."""
        if not (reason := self.layout.why_loss):
            return
        losses = [o.loss_name for o in self.observers if isinstance(o, OnFreshData)]
        arrays = [array.name for array in self.layout.kept if array.better != "neither"]
        choices = dict.fromkeys([self.layout.headline, *losses, *arrays])
        raise SettingError(
            f"no overlap says whether this run has learnt its task, since {reason}. Tell "
            f"FirstPassage what to watch, with of= one of {', '.join(map(repr, choices))}."
        )

    def _check_watched(self, name: str) -> None:
        if name == "subspace_overlap" and self.problem.student.width >= self.problem.d:
            raise SettingError(
                "d or more neurons span the whole space, so their subspace_overlap is 1 from the "
                "start. Give FirstPassage of='alignment', or watch a loss."
            )
        scalars = [a.name for a in self.layout.kept if tuple(a.sizes) in ((), ("direction",))]
        known = scalars + [name for observer in self.observers for name in observer.long_names]
        if name not in known and all(map(is_built_in, self.observers)):
            raise SettingError(
                f"FirstPassage cannot watch {name!r}: this run records no such number."
                f"{nearest_match(name, known)} Add the observer that records it, or choose from "
                f"{', '.join(known)}."
            )
