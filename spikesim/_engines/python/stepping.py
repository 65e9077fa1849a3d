"""The loop in which a plugin's own code takes the steps."""

import abc
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from ..._compile import streams
from ..._model import probing
from ..._model.neuron import Model
from ..._model.problem import Parameters, changed_law
from ..._plugins.blame import blame, blamed
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._spec.errors import SettingError
from ..._spec.update_rule import moves, size_at
from ..._training.experiment import Experiment
from ..._training.optimizers import descend, first_memory
from .. import part_state
from ..engine import Engine, stops_within
from ..tracker import LARGEST, LIVE, Tracker, note_arrival
from .records import measure, measure_sets

_FEW_NEURONS = 16  # up to here, numbers are quicker than arrays
_TRAIL_STEPS, _TRAIL_VALUES = 128, 2**16  # steps are measured in blocks, which saves most calls


@attrs.define
class Replica:
    """One replica while it is being advanced."""

    number: int
    rng: np.random.Generator
    at: Parameters
    memories: list[dict[str, Any]]  # the optimizer's, for each neuron
    own: dict[str, dict[str, Any]]  # the state of the model, the readout, the bias and the engine


class PythonEngine(Engine):
    stream_words = 4
    first_work = 1
    calls_python = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        model, rule = experiment.model, experiment.rule
        self._is_neuron = isinstance(model, Model)
        schedules = {"readout": rule.readout_sizes, "bias": rule.bias_sizes}
        self._trained = {name: sizes for name, sizes in schedules.items() if moves(sizes)}
        self._gradient: Any = experiment.problem.gradient
        if self._is_neuron and changed_law(model):
            self._gradient = self._models_gradient
        elif self._is_neuron and rule.batch == 1 and model.activation.df:
            self._gradient = self._single_gradient
        elif rule.batch == 1 and model.activation.df and experiment.problem.loss:
            few = experiment.problem.student.width <= _FEW_NEURONS
            self._gradient = self._few_neurons_gradient if few else self._gradient

    @abc.abstractmethod
    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        """The features and labels of these steps."""

    @abc.abstractmethod
    def read_weights(self, state: Arrays, replica: int) -> Reals: ...

    @abc.abstractmethod
    def weights_row(self, weights: Reals) -> dict[str, Any]: ...

    def sets(self, replica: Replica) -> dict[str, tuple[Reals, Any]]:
        """Those whose losses may be recorded."""
        return {}

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        note_arrival.prepare(tracker, 0, 0)

    def begin(self, start: Parameters, words: Words) -> dict[str, Any]:
        model, optimizer = self.experiment.model, self.experiment.optimizer
        rng = streams.restore(streams.new_generator(), words[:4])
        with blame(model):
            row = part_state.as_row("model", model.initial_state(rng))
        with blame(optimizer):
            memories = [optimizer.initial_state(neuron.copy()) for neuron in start.weights]
            row |= part_state.as_row("optimizer", self._joined(memories))
        for name in self._trained:
            row |= part_state.as_row(name, first_memory(self.experiment.rule, start.bias))
        if not self._is_neuron:
            row |= {"readout": start.readout, "bias": start.bias}
        return row | {"streams": streams.capture(rng)} | self.weights_row(start.weights)

    def _joined(self, memories: list[dict[str, Any]]) -> dict[str, Any]:
        """A `Model`'s has no axis for its one neuron."""
        if self._is_neuron:
            return memories[0]
        names = {name for memory in memories for name in memory}
        return {name: np.array([memory[name] for memory in memories]) for name in sorted(names)}

    def _read(self, state: Arrays, number: int) -> Replica:
        weights = self.read_weights(state, number)
        memory = part_state.read("optimizer", state, number)
        if self._is_neuron:
            at, memories = Parameters(weights, np.ones(1), np.zeros(1)), [memory]
        else:
            at = Parameters(weights, state["readout"][number].copy(), state["bias"][number].copy())
            memories = [{k: v[j].copy() for k, v in memory.items()} for j in range(len(weights))]
        own = {
            name: part_state.read(name, state, number)
            for name in ("model", "engine", *self._trained)
        }
        rng = streams.restore(streams.new_generator(), state["streams"][number])
        return Replica(number, rng, at, memories, own)

    def _write(self, state: Arrays, replica: Replica) -> None:
        row = self.weights_row(replica.at.weights) | {"streams": streams.capture(replica.rng)}
        if not self._is_neuron:
            row |= {"readout": replica.at.readout, "bias": replica.at.bias}
        for name, value in row.items():
            state[name][replica.number] = value
        with blame(self.experiment.optimizer):
            part_state.write("optimizer", state, replica.number, self._joined(replica.memories))
        with blame(self.experiment.model):
            for name, own in replica.own.items():
                part_state.write(name, state, replica.number, own)

    def record_start(self, tracker: Tracker, state: Arrays, replica: int) -> None:
        own = self._read(state, replica)
        with np.errstate(all="ignore"):
            self._note(tracker, own, 0, Parameters(*(each[None] for each in own.at)), True)

    def advance(
        self, tracker: Tracker, state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        before = tracker.steps_done[members]
        stops = stops_within(before, ends, work)
        with np.errstate(all="ignore"):  # a replica that overflows is reported once, as diverged
            for number, stop in zip(members.tolist(), stops.tolist(), strict=True):
                replica = self._read(state, number)
                while tracker.status[number] == LIVE and tracker.steps_done[number] < stop:
                    self._run_block(tracker, replica, stop)
                self._write(state, replica)
        return int((tracker.steps_done[members] - before).max())

    def _run_block(self, tracker: Tracker, replica: Replica, stop: int) -> None:
        """Take some steps, and then find whether the replica ended in one of them."""
        experiment, first = self.experiment, int(tracker.steps_done[replica.number])
        record = int(tracker.record_steps[np.searchsorted(tracker.record_steps, first, "right")])
        each = replica.at.weights.size + experiment.rule.batch * replica.at.weights.shape[1]
        count = min(min(record, stop) - first, _TRAIL_STEPS, max(_TRAIL_VALUES // each, 1))
        trail = Parameters(*(np.repeat(each[None], count, 0) for each in replica.at))
        taken, failure = self._take_steps(replica, first, trail)
        if taken:
            done = Parameters(*(each[:taken] for each in trail))
            self._note(tracker, replica, first + 1, done, first + taken == record)
        if failure and tracker.status[replica.number] == LIVE:
            raise blamed(*failure) from failure[1]

    def _take_steps(self, replica: Replica, first: int, trail: Parameters) -> tuple[int, Any]:
        """Fill the trail. Return how many steps were taken, and whose error ended them, if any."""
        experiment, rule = self.experiment, self.experiment.rule
        update, weights, taken = experiment.optimizer.update, replica.at.weights, 0
        neurons, shape = list(enumerate(replica.memories)), weights.shape[1:]
        constant = rule.sizes[0][1] if len(rule.sizes) == 1 else None
        acting: Any = experiment.model
        try:
            for features, labels in self.batches(replica, first, len(trail.weights)):
                size = constant or size_at(rule.sizes, first + taken)
                for _ in range(rule.repeats):
                    gradient = self._gradient(replica.at, features, labels)
                    if rule.precondition:
                        experiment.problem.features.preconditioned(gradient[0], experiment.frame)
                    acting = experiment.optimizer
                    for j, memory in neurons:
                        # A copy: memory shared with a part's state would be parted by a pause.
                        moved = update(weights[j].copy(), gradient[0][j], size, memory)
                        if getattr(moved, "shape", None) != shape:
                            _check_vector("update", moved, shape)
                        weights[j] = moved
                    acting = experiment.model
                    if self._trained:
                        self._train_top(replica, gradient, first + taken, trail, taken)
                trail.weights[taken] = weights
                taken += 1
        except Exception as error:
            return taken, (acting, error)
        return taken, None

    def _train_top(
        self, replica: Replica, gradient: Parameters, step: int, trail: Parameters, place: int
    ) -> None:
        rule = self.experiment.rule
        for name, sizes in self._trained.items():
            theta, slope = getattr(replica.at, name), getattr(gradient, name)
            size, memory = size_at(sizes, step), replica.own[name]
            theta[:] = getattr(trail, name)[place] = descend(
                rule, theta, slope, size, rule.weight_decay, memory
            )

    def _models_gradient(self, at: Parameters, features: Reals, labels: Reals) -> tuple[Reals]:
        gradient = self.experiment.model.gradient(at.weights[0].copy(), features, labels)
        _check_vector("gradient", gradient, at.weights.shape[1:])
        return (np.array(gradient, float)[None],)

    def _single_gradient(self, at: Parameters, features: Reals, labels: Reals) -> tuple[Reals]:
        """For one neuron and one sample, numbers are several times quicker than arrays."""
        problem, u = self.experiment.problem, float(features[0].dot(at.weights[0]))
        f, loss = problem.student.activation, problem.loss
        assert f.df and loss
        outer = (loss.df or loss.derivative)(probing.call(f.f, u), float(labels[0]))
        return (features * (outer * probing.call(f.df, u)),)

    def _few_neurons_gradient(self, at: Parameters, features: Reals, labels: Reals) -> Any:
        f, loss = self.experiment.problem.student.activation, self.experiment.problem.loss
        assert f.df and loss
        fields, readout = (at.weights.dot(features[0]) + at.bias).tolist(), at.readout.tolist()
        values = [probing.call(f.f, u) for u in fields]
        output = float(at.readout.dot(values))
        outer = (loss.df or loss.derivative)(output, float(labels[0]))
        pairs = zip(readout, fields, strict=True)
        inner = np.array([outer * weight * probing.call(f.df, u) for weight, u in pairs])
        return Parameters(inner[:, None] * features, np.multiply(outer, values), inner)

    def _note(
        self, tracker: Tracker, replica: Replica, first: int, trail: Parameters, at_record: bool
    ) -> None:
        """Tell the tracker of the steps from `first` on, up to any that ends the replica."""
        number, count, sets = replica.number, len(trail.weights), self.sets(replica)
        finite = sum((each * each).reshape(count, -1).sum(1) for each in trail) < LARGEST
        last = count - 1 if np.all(finite) else int(np.argmin(finite))
        watching = len(tracker.levels) and (tracker.passage[number] < 0).any()
        places = np.arange(0 if watching else last, last + 1)
        rows = np.tile(tracker.current[number], (len(places), 1))
        measure(self.experiment, Parameters(*(each[places] for each in trail)), rows)
        if sets:
            every_step = watching and (tracker.stop or not self.experiment.problem.features.rank)
            for place, row in zip(places, rows, strict=True):
                if every_step or (at_record and place == last):
                    measure_sets(self.experiment, Parameters(*(e[place] for e in trail)), sets, row)
        rows[~np.asarray(finite)[places], 0] = np.nan
        values = rows[:, 0] if tracker.kept_bits >> np.uint64(63) else np.abs(rows[:, 0])
        level = tracker.levels[tracker.passage[number] < 0].min() if watching else np.inf
        for k in np.flatnonzero((values * tracker.direction >= level) | (places == last)):
            tracker.current[number] = rows[k]
            note_arrival(tracker, number, first + int(places[k]))
            if tracker.status[number] != LIVE:
                replica.at = Parameters(*(each[places[k]].copy() for each in trail))
                return


def _check_vector(method: str, value: Any, shape: tuple[int, ...]) -> None:
    if np.shape(value) != shape:
        raise SettingError(
            f"{method} must return a vector of length {shape[0]}, "
            f"not {type(value).__name__} of shape {np.shape(value)}"
        )
