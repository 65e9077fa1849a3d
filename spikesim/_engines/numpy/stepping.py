"""The loop in which NumPy takes the steps: a plugin's, those of L-BFGS, and lazy ones."""

import abc
from collections.abc import Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from ..._compile import streams
from ..._model.bases import Basis
from ..._model.fields import field_covariance
from ..._model.layout import Measure
from ..._model.lazy import TooLargeError
from ..._model.measures import best_cosines, subspace_overlap
from ..._model.objective import Parameters, check_vector
from ..._model.source import Batch
from ..._model.space import Space
from ..._plugins.registry import blame, blamed
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._spec.errors import SpikesimError
from ..._spec.update_rule import moves, size_at
from ..._training import lbfgs
from ..._training.experiment import Experiment
from ..._training.optimizers import descend, first_memory, first_state
from .. import part_state
from ..engine import Engine, Start, stops_within
from ..tracker import CONVERGED, LARGEST, LIVE, Tracker, note_arrival

_TRAIL_STEPS = 128  # steps are measured in blocks, which saves most calls


@attrs.define
class Replica:
    """One replica while it is being advanced."""

    number: int
    rng: np.random.Generator
    at: Parameters
    memories: list[dict[str, Any]]  # the optimizer's, for each neuron
    states: dict[str, dict[str, Any]]  # of the model, the readout, the bias and the engine
    basis: Basis | None  # the optimizer's coordinates
    has_converged: bool = False


class NumPyEngine(Engine):
    stream_words = 4
    first_work = 1
    calls_python = True
    trail_values = 2**16
    whole = False  # whether its vectors have all d coordinates

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        rule = experiment.rule
        schedules = {"readout": rule.readout_sizes, "bias": rule.bias_sizes}
        self._trained = {name: sizes for name, sizes in schedules.items() if moves(sizes)}
        self.space = experiment.space.as_whole if self.whole else experiment.space
        self.gradient = experiment.problem.objective.quickest_gradient(rule.batch)
        self.longest_trail = 1 if rule.is_lbfgs else _TRAIL_STEPS
        self.batch_vectors = rule.batch  # that a step holds
        # What L-BFGS takes as one vector.
        self._minimised = ["weights", *self._trained] if moves(rule.sizes) else [*self._trained]

    @abc.abstractmethod
    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        """The features and labels of these steps."""

    @abc.abstractmethod
    def read_weights(self, state: Arrays, replica: int) -> Reals: ...

    @abc.abstractmethod
    def weights_row(self, weights: Reals) -> dict[str, Reals]: ...

    def sets(self, replica: Replica) -> dict[str, Batch]:
        """Those whose losses may be recorded."""
        return {}

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        note_arrival.prepare(tracker, 0, 0)

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        model, optimizer = self.experiment.model, self.experiment.optimizer
        rng = streams.restore(streams.new_generator(), words[:4])
        with blame(model):
            row = part_state.as_row("model", model.initial_state(rng))
        with blame(optimizer):
            seen = start.basis.applied(start.weights) if start.basis else start.weights
            memories = [first_state(optimizer, neuron) for neuron in seen]
            row |= part_state.as_row("optimizer", _joined(memories))
        for name in self._trained:
            row |= part_state.as_row(name, first_memory(self.experiment.rule, getattr(start, name)))
        if self.experiment.rule.is_lbfgs:
            size = sum(getattr(start, name).size for name in self._minimised)
            row |= part_state.as_row("minimiser", lbfgs.first_history(size))
        row |= {"readout": start.readout, "bias": start.bias}
        return row | {"streams": streams.capture(rng)} | self.weights_row(start.weights)

    def read(self, state: Arrays, number: int) -> Replica:
        weights = self.read_weights(state, number)
        memory = part_state.read("optimizer", state, number)
        at = Parameters(weights, state["readout"][number].copy(), state["bias"][number].copy())
        memories = [{k: v[j].copy() for k, v in memory.items()} for j in range(len(weights))]
        states = {
            name: part_state.read(name, state, number)
            for name in ("model", "engine", "minimiser", *self._trained)
        }
        rng = streams.restore(streams.new_generator(), state["streams"][number])
        basis = self.bases.of(state, number)
        return Replica(number, rng, at, memories, states, basis)

    def write(self, state: Arrays, replica: Replica) -> None:
        row = self.weights_row(replica.at.weights) | {"streams": streams.capture(replica.rng)}
        row |= {"readout": replica.at.readout, "bias": replica.at.bias}
        for name, value in row.items():
            state[name][replica.number] = value
        with blame(self.experiment.optimizer):
            part_state.write("optimizer", state, replica.number, _joined(replica.memories))
        with blame(self.experiment.model):
            for name, entries in replica.states.items():
                part_state.write(name, state, replica.number, entries)

    def record_start(self, tracker: Tracker, state: Arrays, replica: int) -> None:
        first = self.read(state, replica)
        with np.errstate(all="ignore"):
            self._note(tracker, first, 0, first.at.sliced(None), True)

    def advance(
        self, tracker: Tracker, state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        before = tracker.steps_done[members]
        stops = stops_within(before, ends, work)
        with np.errstate(all="ignore"):  # a replica that overflows is reported once, as diverged
            for number, stop in zip(members.tolist(), stops.tolist(), strict=True):
                replica = self.read(state, number)
                while tracker.status[number] == LIVE and tracker.steps_done[number] < stop:
                    if self.abandoned[0]:
                        return 0
                    self._run_block(tracker, replica, stop)
                self.write(state, replica)
        return int((tracker.steps_done[members] - before).max())

    def _run_block(self, tracker: Tracker, replica: Replica, stop: int) -> None:
        """Take some steps, and then find whether the replica ended in one of them."""
        first = int(tracker.steps_done[replica.number])
        record = int(tracker.record_steps[np.searchsorted(tracker.record_steps, first, "right")])
        values = replica.at.weights.size + self.batch_vectors * replica.at.weights.shape[1]
        count = min(
            min(record, stop) - first, self.longest_trail, max(self.trail_values // values, 1)
        )
        top = (np.repeat(array[None], count, 0) for array in replica.at[1:])  # which may be frozen
        trail = Parameters(np.empty((count, *replica.at.weights.shape)), *top)
        taken, failure = self._take_steps(replica, first, trail)
        if taken:
            done = trail.sliced(slice(taken))
            needs_all = first + taken == record or replica.has_converged
            self._note(tracker, replica, first + 1, done, needs_all)
        if tracker.status[replica.number] == LIVE and replica.has_converged:
            tracker.status[replica.number] = CONVERGED
        if tracker.status[replica.number] == LIVE and failure:
            raise failure

    def step_unrecorded(self, replica: Replica, step: int) -> None:
        trail = Parameters(*(np.empty((1, *array.shape)) for array in replica.at))
        if failure := self._take_steps(replica, step, trail)[1]:
            raise failure

    def _take_steps(
        self, replica: Replica, first: int, trail: Parameters
    ) -> tuple[int, SpikesimError | None]:
        """Fill the trail. Return how many steps were taken, and the error that ended them."""
        experiment, rule = self.experiment, self.experiment.rule
        distribution, taken, length = experiment.problem.distribution, 0, trail.weights.shape[-1]
        precondition = (
            distribution.preconditioner(self.space, length) if rule.precondition else None
        )
        constant = rule.sizes[0][1] if len(rule.sizes) == 1 else None
        acting: object = experiment.model
        try:
            for features, labels in self.batches(replica, first, len(trail.weights)):
                if rule.is_lbfgs:
                    self._minimise(replica, Batch(features, labels))
                    trail.weights[0], trail.readout[0], trail.bias[0] = replica.at
                    return 1, None
                size = constant or size_at(rule.sizes, first + taken)
                for repeat in range(rule.repeats):
                    if repeat and self.abandoned[0]:
                        return 0, None
                    gradient = self.gradient(replica.at, features, labels)
                    if precondition:
                        precondition(gradient[0])
                    acting = experiment.optimizer
                    self._update(replica, gradient[0], size)
                    acting = experiment.model
                    if self._trained:
                        self._train_readout_and_bias(replica, gradient, first + taken, trail, taken)
                trail.weights[taken] = replica.at.weights
                taken += 1
        except TooLargeError as error:
            return taken, error
        except Exception as error:
            failure = blamed(acting, error)
            failure.__cause__ = error
            return taken, failure
        return taken, None

    def _minimise(self, replica: Replica, batch: Batch) -> None:
        """One iteration of L-BFGS."""
        objective, rule = self.experiment.problem.objective, self.experiment.rule
        arrays = {name: getattr(replica.at, name) for name in self._minimised}
        edges = np.cumsum([array.size for array in arrays.values()])[:-1]

        def unpacked(theta: Reals) -> Parameters:
            pieces = zip(arrays, np.split(theta, edges), strict=True)
            return replica.at._replace(**{k: piece.reshape(arrays[k].shape) for k, piece in pieces})

        def packed(at: Parameters) -> Reals:
            return np.concatenate([getattr(at, name).ravel() for name in arrays])

        def evaluate(theta: Reals) -> lbfgs.Point:
            loss, gradient = objective.loss_and_gradient(unpacked(theta), *batch)
            decay = rule.weight_decay * theta
            return lbfgs.Point(theta, loss + float(decay @ theta) / 2, packed(gradient) + decay)

        theta, left = lbfgs.iterate(evaluate, packed(replica.at), replica.states["minimiser"])
        replica.at, replica.has_converged = unpacked(theta), left <= rule.tolerance

    def _update(self, replica: Replica, gradient: Reals, size: float) -> None:
        weights, basis, update = replica.at.weights, replica.basis, self.experiment.optimizer.update
        if basis:
            weights, gradient = basis.applied(weights), basis.applied(gradient)
        shape = weights.shape[1:]
        for j, memory in enumerate(replica.memories):
            # A copy: memory shared with a part's state would be parted by a pause.
            moved = update(weights[j].copy(), gradient[j], size, memory)
            if getattr(moved, "shape", None) != shape:
                check_vector("update", moved, *shape)
            weights[j] = moved
        if basis:
            replica.at.weights[:] = basis.undone(weights)

    def _train_readout_and_bias(
        self, replica: Replica, gradient: Parameters, step: int, trail: Parameters, place: int
    ) -> None:
        rule = self.experiment.rule
        for name, sizes in self._trained.items():
            theta, slope = getattr(replica.at, name), getattr(gradient, name)
            size, memory = size_at(sizes, step), replica.states[name]
            theta[:] = getattr(trail, name)[place] = descend(
                rule, theta, slope, size, rule.weight_decay, memory
            )

    def _note(
        self, tracker: Tracker, replica: Replica, first: int, trail: Parameters, at_record: bool
    ) -> None:
        """Tell the tracker of the steps from `first` on, up to any that ends the replica."""
        number, count, sets = replica.number, len(trail.weights), self.sets(replica)
        finite = sum(np.vecdot(*[array.reshape(count, -1)] * 2) for array in trail) < LARGEST
        last = count - 1 if np.all(finite) else int(np.argmin(finite))
        unpassed = tracker.levels[tracker.passage[number, : len(tracker.levels)] < 0]
        places = np.arange(last + 1)
        is_look = (
            tracker.look_steps[np.searchsorted(tracker.look_steps, first + places)]
            == first + places
        )
        if not len(unpassed):
            places = places[is_look | (places == last)]
        rows = np.tile(tracker.current[number], (len(places), 1))
        measure(self.experiment, self.space, trail.sliced(places), rows, len(places) == 1)
        if on_table := bool(self.experiment.problem.distribution.table and len(tracker.levels)):
            for place, row in zip(places, rows, strict=True):  # its headline is the loss on a set
                measure_sets(self.experiment, trail.sliced(int(place)), sets, row)
        rows[~np.asarray(finite)[places], 0] = np.nan
        values = rows[:, 0] if tracker.kept_bits >> np.uint64(63) else np.abs(rows[:, 0])
        values = values * tracker.direction
        passing = values >= unpassed.min(initial=np.inf)
        looking = is_look[places] & (
            tracker.looked.size > 0 or values >= tracker.levels.min(initial=np.inf)
        )
        for k in np.flatnonzero(passing | looking | (places == last)):
            place, at = places[k], trail.sliced(int(places[k]))
            needs_all = (passing[k] and tracker.stop) or (looking[k] and tracker.whole_looks)
            if np.asarray(finite)[place]:
                if len(places) > 1 and (needs_all or place == last):
                    measure(self.experiment, self.space, at.sliced(None), rows[k, None], True)
                if not on_table and (needs_all or (at_record and place == last)):
                    measure_sets(self.experiment, at, sets, rows[k])
            tracker.current[number] = rows[k]
            note_arrival(tracker, number, first + int(place))
            if tracker.status[number] != LIVE:
                replica.at = Parameters(*(x.copy() for x in at))
                return


def _joined(memories: list[dict[str, Any]]) -> dict[str, Any]:
    names = {name for memory in memories for name in memory}
    return {name: np.array([memory[name] for memory in memories]) for name in sorted(names)}


def measure(
    experiment: Experiment, space: Space, trail: Parameters, rows: Reals, everything: bool
) -> None:
    """Fill a row for each step of the trail, but for the losses on a set.

    Without `everything`, what is costly and not the headline is left out.

    Sums are not by BLAS, whose rounding of a row depends on how many there are.
    """
    distribution, weights = experiment.problem.distribution, trail.weights
    arrays, norm = experiment.layout.split(rows), np.sqrt((weights * weights).sum(-1))
    inside, outside = space.split(weights)
    measured = {"norm": norm, "overlap": inside[..., : distribution.rank]} | trail._asdict()
    if experiment.layout.single_neuron:
        scale = np.where(norm > 0, 1 / norm, 0.0)
        measured["m1"], measured["m2"] = (inside[:, 0, :2] * scale).T
        measured["q"] = np.sqrt((outside**2).sum(-1) + (inside[..., 2:] ** 2).sum(-1)) * scale
    if "spike_overlap" in arrays:
        measured["spike_overlap"] = (inside[..., None, :] * distribution.spikes).sum(-1)
    if "alignment" in arrays:
        goals = measured["overlap" if experiment.problem.objective.labelled else "spike_overlap"]
        measured["direction_alignment"] = best_cosines(goals, norm, _signs(experiment, trail))
        measured["alignment"] = measured["direction_alignment"].min(-1)
    is_watched = experiment.layout.first_measure == Measure.FIELD_ALIGNMENT
    if "field_alignment" in arrays and (everything or is_watched):
        fields = field_covariance(experiment.problem, space, weights.shape[-1])
        covariances, deviations = fields.with_goals(weights), np.sqrt(fields.variance(weights))
        correlations = best_cosines(covariances, deviations, _signs(experiment, trail))
        measured["field_alignment"] = correlations.min(-1)
    if everything and "block_gram" in arrays:
        measured["named"], measured["block_gram"] = space.block_grams(weights)
    wanted = set(arrays) if everything else {experiment.layout.first}
    if wanted & {"gram", "subspace_overlap"}:
        measured["gram"] = np.array([neurons @ neurons.T for neurons in weights])
        if "subspace_overlap" in arrays:
            measured["subspace_overlap"] = subspace_overlap(measured["overlap"], measured["gram"])
    for name in arrays.keys() & measured.keys():
        arrays[name][...] = measured[name].reshape(arrays[name].shape)


def _signs(experiment: Experiment, trail: Parameters) -> Reals:
    """Those that count at each step. A fixed readout that is negative turns its neuron's."""
    if experiment.signs.any() and not moves(experiment.rule.readout_sizes):
        return experiment.signs * np.sign(trail.readout)[..., None]
    return experiment.signs


def measure_sets(
    experiment: Experiment, at: Parameters, sets: Mapping[str, Batch], row: Reals
) -> None:
    """`sets` has the features and labels of "train", and of "test" if there is one."""
    arrays, objective = experiment.layout.split(row), experiment.problem.objective
    for name, (features, labels) in sets.items():
        if f"{name}_loss" in arrays:
            outputs = objective.outputs(at, features)
            loss = objective.losses(outputs, features, labels).mean()
            arrays[f"{name}_loss"][...] = np.inf if np.isnan(loss) else loss
            if f"{name}_accuracy" in arrays:
                right = objective.right(outputs, labels)
                arrays[f"{name}_accuracy"][...] = right.mean()
