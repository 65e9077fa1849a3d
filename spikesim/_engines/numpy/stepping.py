"""The loop in which NumPy takes the steps: a plugin's, a wide network's, L-BFGS's and lazy ones."""

import abc
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from ..._compile import streams
from ..._model.bases import Basis
from ..._model.lazy import TooLargeError
from ..._model.objective import Parameters
from ..._model.problem import changed_law
from ..._model.source import Batch
from ..._plugins.registry import blame, blamed
from ..._spec.arrays import Arrays, Flags, Integers, Reals, Words
from ..._spec.errors import SpikesimError
from ..._spec.update_rule import moves, size_at
from ..._training import lbfgs
from ..._training.experiment import Experiment
from ..._training.optimizers import first_memory, first_state
from .. import part_state, speed
from ..engine import Engine, Start, stops_within
from ..tracker import CONVERGED, LARGEST, LIVE, Tracker, note_arrival
from . import updates
from .measuring import can_outline, fill_outline, measure, measure_sets
from .updates import Gradient, Memory, QuickGenerator, Unsummed, Update

_TRAIL_STEPS, _TRAIL_VALUES = 512, 2**19  # steps are measured in blocks, which saves most calls
_LARGE = 2**15  # weights, beyond which a step is mostly arithmetic, which threads can share
_BLOCK_PRODUCTS, _PRODUCTS_IN_A_PASS = 2**28, 16  # a block should take some tens of milliseconds


@attrs.define
class Replica:
    """One replica while it is being advanced. Its large arrays may be views of the state."""

    number: int
    rng: QuickGenerator
    at: Parameters
    memories: list[Memory]  # a plugin's for each neuron, or a built-in optimizer's one for all
    states: dict[str, Memory]  # of the model, the readout, the bias and the engine
    basis: Basis | None  # the optimizer's coordinates
    has_converged: bool = False
    step: tuple[Gradient, Update] | None = None  # kept, since it holds large arrays to work in


class NumPyEngine(Engine):
    stream_words = 4
    first_work = 1
    calls_python = True
    whole = False  # whether its vectors have all d coordinates
    has_samples = True  # a batch's features are an array
    longest_trail = _TRAIL_STEPS

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        rule, problem = experiment.rule, experiment.problem
        schedules = {"readout": rule.readout_sizes, "bias": rule.bias_sizes}
        self.trained = {name: sizes for name, sizes in schedules.items() if moves(sizes)}
        self.space = experiment.space.as_whole if self.whole else experiment.space
        # The arrays that a step changes. L-BFGS takes them as one vector.
        self._moving = ["weights", *self.trained] if rule.moves_weights else [*self.trained]
        self._has_usual_samples = not changed_law(experiment.model)
        is_compiled = self._has_usual_samples and not rule.is_lbfgs
        self.calls = updates.compiled_calls(problem.objective) if is_compiled else None
        length = problem.d if self.whole else experiment.space.budget(problem.student.width, 0)[1]
        if is_large := problem.student.width * length > _LARGE:
            self.least_work = speed.steps_worth_a_copy(rule)
        # Large weights cost too much to copy at each step, so a trail holds their outlines.
        self._outlines = is_large and rule.moves_weights and can_outline(experiment, self.space)
        is_heavy = problem.student.width * length * rule.batch > 32 * _LARGE
        self.takes_threads = is_heavy and self._has_usual_samples and not rule.own_code

    @abc.abstractmethod
    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        """The features and labels of these steps."""

    def sets(self, replica: Replica) -> dict[str, Batch]:
        """Those whose losses may be recorded."""
        return {}

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        note_arrival.prepare(tracker, 0, 0)
        updates.prepare(self.experiment.rule, self.calls)

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        model, optimizer = self.experiment.model, self.experiment.optimizer
        rule, rng = self.experiment.rule, streams.restore(streams.new_generator(), words[:4])
        with blame(model):
            row = part_state.as_row("model", model.initial_state(rng))
        if rule.own_code:
            with blame(optimizer):
                seen = start.basis.applied(start.weights) if start.basis else start.weights
                memories = [first_state(optimizer, neuron) for neuron in seen]
                row |= part_state.as_row("optimizer", _joined(memories))
        elif "weights" in self._moving:
            memory = first_memory(rule, start.weights)
            memory |= {"count": np.zeros(len(start.weights), np.int64)} if rule.adam else {}
            row |= {f"optimizer.{name}": values for name, values in memory.items()}
        for name in self.trained:
            row |= part_state.as_row(name, first_memory(rule, getattr(start, name)))
        if rule.is_lbfgs:
            size = sum(getattr(start, name).size for name in self._moving)
            row |= part_state.as_row("minimiser", lbfgs.first_history(size))
        row |= {"readout": start.readout, "bias": start.bias}
        return row | {"streams": streams.capture(rng)} | self._weights_row(start.weights)

    def _weights_row(self, weights: Reals) -> Arrays:
        if self.whole:
            return {"weights": weights}
        frame, rest = np.split(weights, [self.space.named_axes], 1)
        return {"frame": frame, "rest": rest}

    def read(self, state: Arrays, number: int) -> Replica:
        if self.whole:
            weights = state["weights"][number]
        else:
            weights = np.hstack([state["frame"][number], state["rest"][number]]).copy("C")
        at = Parameters(weights, state["readout"][number].copy(), state["bias"][number].copy())
        names = (name for name in sorted(state) if name.startswith("optimizer."))
        memories = [kept := {name.partition(".")[2]: state[name][number] for name in names}]
        if self.experiment.rule.own_code:
            memories = [{k: v[j].copy() for k, v in kept.items()} for j in range(len(weights))]
        states = {
            name: part_state.read(name, state, number)
            for name in ("model", "engine", "minimiser", *self.trained)
        }
        streams.restore(rng := QuickGenerator(), state["streams"][number])
        return Replica(number, rng, at, memories, states, self.bases.of(state, number))

    def write(self, state: Arrays, replica: Replica) -> None:
        row = self._weights_row(replica.at.weights) | {"streams": streams.capture(replica.rng)}
        row |= {"readout": replica.at.readout, "bias": replica.at.bias}
        for name, value in row.items():
            state[name][replica.number] = value
        if self.experiment.rule.own_code:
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
        stops = _at_records(tracker.record_steps, before, ends, work)
        with np.errstate(all="ignore"):  # a replica that overflows is reported once, as diverged
            for number, stop in zip(members.tolist(), stops.tolist(), strict=True):
                if self.pausing[0]:
                    break
                replica = self.read(state, number)
                is_over = tracker.status[number] != LIVE or tracker.steps_done[number] >= stop
                while not is_over:
                    is_over = self._run_block(tracker, replica, stop)
                    if self.abandoned[0]:
                        return 0
                self.write(state, replica)
        return int((tracker.steps_done[members] - before).max())

    def steps_at_once(self, replica: Replica, first: int) -> int:
        """The most that a block may have, if it follows that many."""
        (width, length), rule = replica.at.weights.shape, self.experiment.rule
        if width * length > _LARGE and not self._outlines:
            return 1
        kept = width * (self.space.frame_axes + 1 if self._outlines else length)
        draws_ahead = self.has_samples and not self.experiment.source.size
        values = kept + (rule.batch * length if draws_ahead else 0)
        products = width * length * (rule.batch + _PRODUCTS_IN_A_PASS) * rule.repeats
        return max(min(self.longest_trail, _TRAIL_VALUES // values, _BLOCK_PRODUCTS // products), 1)

    def _run_block(self, tracker: Tracker, replica: Replica, stop: int) -> bool:
        """Take some steps, and find whether the replica ended in one. Return whether to return."""
        number, first = replica.number, int(tracker.steps_done[replica.number])
        count = min(stop - first, self.steps_at_once(replica, first))
        trail, failure = self.take_steps(replica, first, count)
        is_last = bool(first + count == stop or replica.has_converged or self.pausing[0])
        if len(trail.weights):
            self._note(tracker, replica, first + 1, trail, is_last)
        if tracker.status[number] == LIVE and replica.has_converged:
            tracker.status[number] = CONVERGED
        if tracker.status[number] == LIVE and failure:
            raise failure
        return is_last or tracker.status[number] != LIVE

    def take_steps(
        self, replica: Replica, first: int, count: int
    ) -> tuple[Parameters, SpikesimError | None]:
        """The parameters after each step that was taken, and the error that ended those."""
        model, optimizer = self.experiment.model, self.experiment.optimizer
        rule, at, taken = self.experiment.rule, replica.at, 0
        # What stays as it is needs no copies, and nor does a single step.
        copied = self._moving if count > 1 or self._outlines else []
        outline = np.empty((len(at.weights), self.space.frame_axes + 1)) if self._outlines else None
        kept = at if outline is None else at._replace(weights=outline)
        copies = {name: np.empty((count, *getattr(kept, name).shape)) for name in copied}
        pairs = [(rows, getattr(kept, name)) for name, rows in copies.items()]
        constant = rule.sizes[0][1] if len(rule.sizes) == 1 else None
        minimises, trained = rule.is_lbfgs, self.trained
        repeats = range(0 if minimises else rule.repeats)
        acting: object = model
        failure: SpikesimError | None = None
        try:
            if not minimises:
                replica.step = replica.step or self._gradient_and_update(replica)
                gradient_of, move = replica.step
            for features, labels in self.batches(replica, first, count):
                size = constant or size_at(rule.sizes, first + taken)
                if minimises:
                    self._minimise(replica, Batch(features, labels))
                for repeat in repeats:
                    if repeat and self.abandoned[0]:
                        return at.sliced(None).sliced(slice(0)), None
                    gradient = gradient_of(features, labels)
                    acting = optimizer
                    move(gradient[0], size)
                    acting = model
                    if trained:
                        self._train_readout_and_bias(replica, gradient, first + taken)
                if outline is not None:
                    fill_outline(at.weights, outline)
                for rows, array in pairs:
                    rows[taken] = array
                taken += 1
                if replica.has_converged:
                    break
        except TooLargeError as error:
            failure = error
        except Exception as error:
            failure = blamed(acting, error)
            failure.__cause__ = error
        still = at.sliced(None)
        if count > 1:
            still = Parameters(*(np.broadcast_to(array, (count, *array.shape)) for array in at))
        return still._replace(**copies).sliced(slice(taken)), failure

    def _gradient_and_update(self, replica: Replica) -> tuple[Gradient, Update]:
        """The quickest pair for these parts. Both work on the replica's arrays in place."""
        experiment, rule, at = self.experiment, self.experiment.rule, replica.at
        objective, is_frozen = experiment.problem.objective, "weights" not in self._moving
        is_array = self.has_samples and self._has_usual_samples
        can_wait = self._has_usual_samples and objective.labelled
        is_linear = can_wait and is_array and updates.is_linear(rule)
        waits = is_linear or (can_wait and is_frozen)
        gradient_of: Gradient
        if self.calls:
            is_single = rule.batch == 1 and is_array and not (waits or experiment.source.size)
            wanted = not is_frozen, "readout" in self.trained, "bias" in self.trained
            gradient_of = updates.compiled_gradient(at, self.calls, wanted, is_single)
        elif self.has_samples and not waits:
            gradient_of = functools.partial(objective.quickest_gradient(rule.batch), at)
        else:
            gradient_of = functools.partial(objective.gradient, at)

        def unsummed(features: Any, labels: Any) -> tuple[Any, ...]:
            return gradient_of(Unsummed(features), labels)

        if is_frozen:
            return unsummed if waits else gradient_of, lambda gradient, size: None
        if is_linear:
            return unsummed, updates.linear_update(rule, at.weights, replica.memories[0])
        if rule.own_code:
            memories, basis = replica.memories, replica.basis
            move = updates.plugin_update(experiment.optimizer, memories, at.weights, basis)
        else:
            move = updates.built_in_update(rule, replica.memories[0], at.weights, replica.basis)
        if not rule.precondition:
            return gradient_of, move
        whiten = experiment.problem.distribution.preconditioner(self.space, at.weights.shape[1])
        return gradient_of, lambda gradient, size: move(whiten(gradient), size)

    def _minimise(self, replica: Replica, batch: Batch) -> None:
        """One iteration of L-BFGS."""
        objective, rule = self.experiment.problem.objective, self.experiment.rule
        arrays = {name: getattr(replica.at, name) for name in self._moving}
        edges = [0, *itertools.accumulate(array.size for array in arrays.values())]
        places = dict(zip(arrays, map(slice, edges, edges[1:]), strict=True))

        def unpacked(theta: Reals) -> dict[str, Reals]:
            return {name: theta[places[name]].reshape(arrays[name].shape) for name in arrays}

        def packed(at: Parameters) -> Reals:
            return np.concatenate([getattr(at, name).ravel() for name in arrays])

        def evaluate(theta: Reals) -> lbfgs.Point:
            at, decay = replica.at._replace(**unpacked(theta)), rule.weight_decay * theta
            loss, gradient = objective.loss_and_gradient(at, *batch)
            return lbfgs.Point(theta, loss + float(decay @ theta) / 2, packed(gradient) + decay)

        theta, left = lbfgs.iterate(evaluate, packed(replica.at), replica.states["minimiser"])
        replica.has_converged = left <= rule.tolerance
        for name, values in unpacked(theta).items():
            arrays[name][:] = values

    def _train_readout_and_bias(
        self, replica: Replica, gradient: tuple[Reals, ...], step: int
    ) -> None:
        rule, slopes = self.experiment.rule._replace(spherical=False), Parameters(*gradient)
        for name, sizes in self.trained.items():
            theta, slope = getattr(replica.at, name).reshape(1, -1), getattr(slopes, name)
            updates.descend(rule, replica.states[name], theta, slope, size_at(sizes, step))

    def _note(
        self, tracker: Tracker, replica: Replica, first: int, trail: Parameters, is_last: bool
    ) -> None:
        """Tell the tracker what it needs of the steps from `first` on, until the replica ends."""
        number, count, sets = replica.number, len(trail.weights), self.sets(replica)
        checked = {
            name: getattr(trail, name) for name in (self._moving if first else trail._fields)
        }
        squares = {name: np.vecdot(array, array) for name, array in checked.items()}
        finite = sum(sums.reshape(count, -1).sum(1) for sums in squares.values()) < LARGEST
        steps = first + np.arange(count if np.all(finite) else int(np.argmin(finite)) + 1)
        finite, is_look = np.asarray(finite)[: len(steps)], _among(steps, tracker.look_steps)
        needs_sets = _among(steps, tracker.record_steps)
        needs_sets[-1] |= replica.has_converged
        is_due = ~finite
        if len(tracker.levels):
            unpassed = tracker.levels[tracker.passage[number, : len(tracker.levels)] < 0]
            watched = np.flatnonzero(is_look | (len(unpassed) > 0))
            values = np.full(len(steps), np.nan)
            values[watched] = self._headlines(tracker, replica, trail, watched, squares)
            passing = values >= unpassed.min(initial=np.inf)
            looking = is_look & (values >= tracker.levels.min())
            is_due |= passing | looking
            needs_sets |= (passing & tracker.stop) | (looking & tracker.whole_looks)
        elif tracker.looked.size:
            needs_sets |= is_look
        is_due |= needs_sets
        is_due[-1] |= is_last
        if not len(places := np.flatnonzero(is_due)):
            tracker.steps_done[number] = steps[-1]
            return
        # A pause alone needs only the columns that a result keeps.
        columns = None if needs_sets.any() else self.experiment.layout.kept_columns
        rows = np.tile(tracker.current[number, :columns], (len(places), 1))
        is_whole = (needs_sets | (is_last & (steps == steps[-1])))[places] & finite[places]
        for everything in set(is_whole.tolist()):
            chosen = np.flatnonzero(is_whole == everything)
            some = rows if len(chosen) == len(rows) else rows[chosen]
            self.fill_rows(trail, places[chosen], some, everything, squares)
            if some is not rows:
                rows[chosen] = some
        on_table = bool(self.experiment.problem.distribution.table and len(tracker.levels))
        for place, row in zip(places.tolist(), rows, strict=True):
            if not finite[place]:
                row[0] = np.nan
            elif sets and (on_table or needs_sets[place]):
                measure_sets(self.experiment, trail.sliced(place), sets, row)
            tracker.current[number, :columns] = row
            note_arrival(tracker, number, first + place)
            if tracker.status[number] != LIVE:
                if not self._outlines:  # with those it has diverged, and needs no weights
                    replica.at = Parameters(*(x.copy() for x in trail.sliced(place)))
                    replica.step = None
                return
        tracker.steps_done[number] = steps[-1]

    def _headlines(
        self,
        tracker: Tracker,
        replica: Replica,
        trail: Parameters,
        places: Integers,
        squares: Arrays,
    ) -> Reals:
        """At these places in the trail, turned so that a passage is a rise."""
        if not len(places):
            return np.zeros(0)
        rows = np.empty((len(places), self.experiment.layout.kept_columns))
        if self.experiment.problem.distribution.table:  # its headline is the loss on a set
            for place, row in zip(places.tolist(), rows, strict=True):
                measure_sets(self.experiment, trail.sliced(place), self.sets(replica), row)
        else:
            self.fill_rows(trail, places, rows, False, squares)
        values = rows[:, 0] if tracker.kept_bits >> np.uint64(63) else np.abs(rows[:, 0])
        return values * tracker.direction

    def fill_rows(
        self, trail: Parameters, places: Integers, rows: Reals, everything: bool, squares: Arrays
    ) -> None:
        """`measure` at these places. `squares` has those of the lengths in the arrays that move."""
        chosen = slice(None) if len(places) == len(trail.weights) else places
        known = squares["weights"][chosen] if "weights" in squares else None
        measure(self.experiment, self.space, trail.sliced(chosen), rows, everything, known)


def _at_records(record_steps: Integers, done: Integers, ends: Integers, work: int) -> Integers:
    """Where members pause. That measures as much as a record, so it is at one if one is near."""
    stops, furthest = stops_within(done, ends, work), stops_within(done, ends, 2 * work)
    later = np.searchsorted(record_steps, stops, "right")
    latest, coming = record_steps[later - 1], record_steps.take(later, mode="clip")
    near = [stops == ends, latest > done, (stops < coming) & (coming <= furthest)]
    return np.select(near, [stops, latest, coming], stops)


def _among(steps: Integers, ascending: Integers) -> Flags:
    return ascending.take(np.searchsorted(ascending, steps), mode="clip") == steps


def _joined(memories: list[dict[str, Any]]) -> dict[str, Any]:
    names = {name for memory in memories for name in memory}
    return {name: np.array([memory[name] for memory in memories]) for name in sorted(names)}
