"""The lazy engine's two forms: for fresh batches, and for a finite set."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from ..._compile import streams
from ..._model.lazy import LazySampler
from ..._model.source import Batch
from ..._spec.arrays import Arrays, Integers, Words
from ..._spec.errors import SettingError
from ..._spec.looks import NEVER
from ..._training.experiment import Experiment
from ..engine import Engine, Start
from ..numpy.engines import NumPyDenseEngine
from ..numpy.stepping import Replica
from ..numpy.updates import QuickGenerator
from ..tracker import Tracker

_REPLAYED = "optimizer.", "readout.", "bias.", "minimiser."  # optimizers' memories: not saved
Held = TypeVar("Held")  # a replica, as an engine holds it


class LazyBatchEngine(NumPyDenseEngine):
    has_samples = False

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._sampler = LazySampler(experiment.problem.distribution, self.space)

    def batches(self, replica: Replica, step: int, count: int) -> Iterator[Batch]:
        rule = self.experiment.rule
        for _ in range(count):
            if rule.repeats > 1:
                yield self._sampler.training_set(replica.rng, rule.batch)
            else:
                yield self._sampler.batch(replica.rng, rule.batch, replica.at.weights)


class Replaying(Engine, Generic[Held]):
    """An engine that holds one replica's lazy set at a time. It goes before its other base class.

    The set depends on every product that it was asked for, and is not saved. So a replica that has
    lost its set is trained again from its start.
    """

    _replica: Held | None = None  # whose set it holds
    _steps_done = 0  # by that replica
    _has_replayed = False

    @abc.abstractmethod
    def _repeat(self, replica: Held, step: int) -> None:
        """Take this step, and record nothing."""

    @abc.abstractmethod
    def _is_as_saved(self, state: Arrays, replica: Held) -> bool: ...

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        self._first_row = super().begin(start, words)  # type: ignore[safe-super]
        return self._first_row

    def record_start(self, tracker: Tracker, state: Arrays, replica: int) -> None:
        self._take_up(state, replica)
        super().record_start(tracker, state, replica)  # type: ignore[safe-super]

    def _take_up(self, state: Arrays, number: int) -> None:
        """Make the replica that has just been drawn the one in hand."""
        first = {name: np.array(value)[None] for name, value in self._first_row.items()}
        replica = super().read(first, 0)  # type: ignore[misc]
        replica.number, replica.basis = number, self.bases.of(state, number)
        self._replica, self._number, self._steps_done, self._first_row = replica, number, 0, {}

    def read(self, state: Arrays, number: int) -> Held:
        assert self._replica
        return self._replica

    def advance(
        self, tracker: Tracker, state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        (number,), done = members.tolist(), int(tracker.steps_done[members[0]])
        if not self._replica or self._number != number or self._steps_done > done:
            if not self._has_replayed:
                self.notices.append(
                    "a lazy finite set is not saved, so each replica that goes on first repeats "
                    "its earlier steps. Any max_seconds must allow for that."
                )
            self._has_replayed = True
            self.draw_again(number)
            self._take_up(state, number)
        # Until this call has succeeded, the replica in hand counts as unusable.
        first, self._steps_done = self._steps_done, NEVER
        if first < done:
            taken = self._replay(state, first, min(first + work, done), done)
        else:
            taken = super().advance(tracker, state, members, ends, work)  # type: ignore[safe-super]
        if not self.abandoned[0]:
            self._steps_done = first + taken
        return taken

    def _replay(self, state: Arrays, first: int, stop: int, saved_step: int) -> int:
        replica = self.read(state, self._number)
        with np.errstate(all="ignore"):
            for step in range(first, stop):
                if self.abandoned[0]:
                    return 0
                self._repeat(replica, step)
        if stop == saved_step and not self._is_as_saved(state, replica):
            raise SettingError(
                "the lazy engine goes on by repeating a replica's earlier steps, and here they "
                "come out differently. Resume on the machine and with the libraries that began "
                "the run, or start afresh."
            )
        return stop - first


class LazySetEngine(Replaying[Replica], NumPyDenseEngine):
    has_samples = False
    longest_trail = 1  # a step beyond a stop would ask the set for more products

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._sampler = LazySampler(experiment.problem.distribution, self.space)
        self._set: Batch | None = None
        self._earlier_set: Callable[[], Batch] | None = None

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        super().prepare(tracker, replicas)
        self.least_work, self.takes_threads = 1, False

    def start_samples(self, words: Words) -> Any:
        self._set = self._replica = None  # first, so that two sets are never held at once
        rng = streams.restore(QuickGenerator(), words[4:])
        self._epochs.clear()
        if self._earlier_set:
            features, labels = self._earlier_set()
            self._set = Batch(
                features, labels if self.experiment.problem.objective.labelled else None
            )
            if labels is None:
                self._set = self._sampler.labelled(rng, features)
        else:
            self._set = self._sampler.training_set(rng, self.experiment.source.size or 0)
        return super().start_samples(words)

    def training_set(self, words: Words) -> Batch:
        assert self._set
        return self._set

    def take_over(self, earlier_set: Callable[[], Batch]) -> None:
        self._earlier_set = earlier_set

    def trained_set(self, state: Arrays, replica: int) -> Batch:
        self.draw_again(replica)
        self._take_up(state, replica)
        self._replay(state, 0, steps := int(state["steps_done"][replica]), steps)
        samples, weights = self._set, self.read(state, replica).at.weights
        assert samples
        samples.features @ weights.T  # as measuring the last training loss has asked, if it did
        self._set = self._replica = None
        return samples

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        return {k: v for k, v in super().begin(start, words).items() if not k.startswith(_REPLAYED)}

    def write(self, state: Arrays, replica: Replica) -> None:
        for name, values in replica.at._asdict().items():
            state[name][replica.number] = values

    def _repeat(self, replica: Replica, step: int) -> None:
        if failure := self.take_steps(replica, step, 1)[1]:
            raise failure

    def _is_as_saved(self, state: Arrays, replica: Replica) -> bool:
        saved = [state[name][replica.number] for name in replica.at._fields]
        return all(map(functools.partial(np.array_equal, equal_nan=True), saved, replica.at))
