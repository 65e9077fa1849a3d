"""Show new records to the observers, and new looks to a `FirstPassage` that watches them."""

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from .._compile.streams import Purpose
from .._engines import part_state
from .._engines.tracker import note_looks
from .._model.layout import Better
from .._plugins.registry import blame
from .._spec.arrays import Integers, Reals
from .._spec.checks import one_of
from .._spec.errors import SettingError
from .._spec.interruption import stopped_when
from .._spec.part import is_built_in
from .._storage import Variable
from .._storage.contents import RECORDS_AT_ONCE, records_between
from .._storage.names import RESERVED_NAMES, why_unsavable
from .._training.experiment import Experiment
from .._training.observers import Observer, Watch, reads_records, reads_vectors
from .._training.population import SeededRecords, probe_samples
from . import pacing, passages
from .ensemble import Ensemble, Index
from .frozen_neurons import FrozenNeurons, blown_up_records

_GRACE_SECONDS = 0.5  # for a record to end, once the run is interrupted


def variable_shapes(observer: Observer, experiment: Experiment) -> dict[str, tuple[int, ...]]:
    """The shape of one record of each of its variables, which it tells for made-up weights."""
    model, layout = experiment.model, experiment.layout
    shapes: dict[str, tuple[int, ...]] = {}
    with contextlib.suppress(Exception), np.errstate(all="ignore"):  # a run will report the error
        if reads_records(observer):
            # The built-in ones spend no time on a replica that has blown up.
            row = np.full((1, layout.columns), np.nan if is_built_in(observer) else 3**-0.5)
            records = layout.view(step=np.zeros(1, np.int64), **layout.split(row))
            if probe_samples([observer]):
                records = SeededRecords(records, [np.random.SeedSequence(0)])
            if experiment.reads_frozen_neurons(observer):
                records = blown_up_records(experiment)
            answer = observer.observe(model, records)
            shapes |= {name: np.shape(values)[1:] for name, values in answer.items()}
        if reads_vectors(observer):
            x = np.full(layout.weights_shape, model.d**-0.5)
            answer = observer.observe_vector(model, x, 0, observer.initial_state(model))
            shapes |= {name: np.shape(values) for name, values in answer.items()}
    return shapes


def _as_mapping(answer: object) -> Mapping[str, ArrayLike]:
    if not isinstance(answer, Mapping):
        raise SettingError(f"it must return {{variable: values}}, not {type(answer).__name__}")
    return answer


class Observing:
    def __init__(
        self, ensemble: Ensemble, is_interrupted: Callable[[], bool] = lambda: False
    ) -> None:
        self._is_interrupted = is_interrupted
        model, observers = ensemble.experiment.model, ensemble.experiment.observers
        self._reserved = RESERVED_NAMES | ensemble.layout.reserved_names
        watch = ensemble.experiment.passage
        self._watch = watch if watch and watch.of else None  # the engines watch the headline
        self._model, self._observers, self._ensemble = model, observers, ensemble
        self._readers = {k: o for k, o in enumerate(observers) if reads_vectors(o)}
        self._owners: dict[str, int] = {}
        self.frozen = FrozenNeurons(ensemble)
        self._batched = {k: o for k, o in enumerate(observers) if reads_records(o)}
        # For each observer: its quickest call, and the rows that it can take in a slice's time.
        self._quickest: dict[int, float] = {}
        self._rows_in_a_slice = {id(observer): 0.0 for observer in self._batched.values()}

    def ends(self, members: Integers) -> Integers:
        """How far a slice may take these replicas, before the observers must catch up."""
        ensemble, tracker = self._ensemble, self._ensemble.tracker
        rows = min([*self._rows_in_a_slice.values(), RECORDS_AT_ONCE])
        affordable = int(rows) // len(ensemble.numbers)

        def further(ring: Reals) -> int:
            return 0 if self._readers else max(min(affordable, ring.shape[1]) - 1, 0)

        record = ensemble.state["observed"][members] + further(tracker.recent)
        ends = tracker.record_steps.take(record, mode="clip")
        if not self._watch:
            return ends
        done = ensemble.state["looks_done"][members]
        look = done + further(tracker.looked)
        if self._watch.stop:
            look = np.minimum(look, passages.earliest_stops(self._watch, tracker, members, done))
        return np.minimum(ends, tracker.look_steps.take(look, mode="clip"))

    def whole_or_undone(self) -> contextlib.AbstractContextManager[None]:
        """Around a slice and its observing: rows that are not kept cannot be observed later."""
        ensemble = self._ensemble
        if self._watch or ensemble.layout.columns > ensemble.layout.kept_columns:
            return ensemble.undone_on_error(ensemble.live())
        return contextlib.nullcontext()

    def first_state(self) -> dict[str, Any]:
        row: dict[str, Any] = {"has_looks": True} if "beyond" in self._ensemble.state else {}
        for position, observer in self._readers.items():
            with blame(observer):
                row |= part_state.as_row(f"observer{position}", observer.initial_state(self._model))
        return row

    def declare_variables(self) -> None:
        """Make room for what the observers would return, before any replica has begun."""
        nowhere = np.zeros((2, 0), int)
        for position, observer in enumerate(self._observers):
            shapes = variable_shapes(observer, self._ensemble.experiment)
            with contextlib.suppress(SettingError):  # the run will say so, once it goes on
                blanks = {name: np.zeros((0, *shape)) for name, shape in shapes.items()}
                self._keep(position, blanks, tuple(nowhere))

    def catch_up(self) -> Index:
        """Observe every record that has not been, and return which those were."""
        ensemble = self._ensemble
        if self._watch:
            self._look(self._watch)
        observed = ensemble.state["observed"]
        index = replicas, records = ensemble.records_since(observed)
        if self._batched and len(records):
            self._observe(index, ensemble.rows_at(index), ensemble.record_steps[records])
        if self._readers:  # the engine pauses at each record for these, so the weights are at it
            for replica, record in zip(replicas.tolist(), records.tolist(), strict=True):
                self._read_vector(replica, record, int(ensemble.record_steps[record]))
                observed[replica] += 1
        else:
            observed[:] = ensemble.records_reached()
        return index

    def hold_last_values(self, replicas: Integers) -> None:
        """Fill the later records of stopped replicas, so that none drops out of a mean."""
        ensemble, tracker = self._ensemble, self._ensemble.tracker
        steps, reached = tracker.steps_done[replicas], ensemble.records_reached()[replicas]
        between = ensemble.record_steps[reached - 1] != steps
        last, rows = reached - 1 + between, tracker.current[replicas]
        index = replicas[between], last[between]
        if self._batched and between.any():
            self._observe(index, rows[between], steps[between])
        for replica, record in zip(*index, strict=True) if self._readers else ():
            self._read_vector(replica, record, int(tracker.steps_done[replica]))
        for replica, first, source, row in zip(replicas, reached, last, rows, strict=True):
            for values in ensemble.observables.values():
                values[replica, first:] = values[replica, source]
            tracker.records[replica, first:] = row[: ensemble.layout.kept_columns]

    def _look(self, watch: Watch) -> None:
        """Note the passages of a variable that is known at the looks only."""
        ensemble, tracker = self._ensemble, self._ensemble.tracker
        reached = ensemble.looks_reached()
        replicas, looks = records_between(ensemble.state["looks_done"], reached)
        if not len(replicas):
            return
        steps = tracker.look_steps[looks]
        rows = tracker.looked[replicas, looks % tracker.looked.shape[1]]
        values = self._watched_values(str(watch.of), replicas, steps, rows)
        shape = (len(steps), watch.directions) if watch.directions else (len(steps),)
        if values is None or values.shape != shape:
            raise SettingError(
                f"FirstPassage cannot watch {watch.of!r}: no observer records one number of that "
                "name. Correct `of`, or add the observer."
            )
        if not watch.is_declared and passages.is_beyond(watch, values[steps == 0]).any():
            raise SettingError(
                f"{watch.of} starts above the level, and nothing says whether it is to rise or to "
                "fall. Give FirstPassage below=True to wait for a fall, or below=False for a rise."
            )
        watching = tracker._replace(levels=passages.sorted_levels(watch), stop=watch.stop)
        note_looks(watching, replicas, steps, np.array(values.reshape(len(steps), -1), order="C"))
        ensemble.state["looks_done"][:] = reached

    def _watched_values(
        self, name: str, replicas: Integers, steps: Integers, rows: Reals
    ) -> Reals | None:
        """From the rows themselves, or from the observer that has a variable of this name."""
        if (values := self._ensemble.layout.split(rows).get(name)) is not None:
            return values
        positions = [self._owners[name]] if name in self._owners else range(len(self._observers))
        for position in positions:
            observer = self._observers[position]
            with blame(observer):
                answer = (
                    self._answer(observer, replicas, rows, steps)
                    if position in self._batched
                    else {}
                )
                if name in answer:
                    return np.asarray(answer[name], float)
                if position in self._readers:  # its state is not saved, since a look is no record
                    pairs = zip(replicas.tolist(), steps.tolist(), strict=True)
                    answers = [self._vector_answer(position, *pair)[0] for pair in pairs]
                    if name in answers[0]:
                        return np.array([answer[name] for answer in answers], float)
        return None

    def _answer(
        self, observer: Observer, replicas: Integers, rows: Reals, steps: Integers
    ) -> Mapping[str, ArrayLike]:
        """What it makes of these rows. The time that it takes sets the size of the next slice."""
        layout, began = self._ensemble.layout, time.perf_counter()
        arrays = {name: values.copy() for name, values in layout.split(rows).items()}
        records, patience = layout.view(step=steps.copy(), **arrays), began + _GRACE_SECONDS
        if probe_samples([observer]):
            records = SeededRecords(records, self._seeds(replicas, steps))
        with stopped_when(lambda: self._is_interrupted() and time.perf_counter() > patience):
            if self._ensemble.experiment.reads_frozen_neurons(observer):
                answer = self.frozen.observe(observer, replicas, records)
            else:
                answer = observer.observe(self._model, records)
        seconds = max(time.perf_counter() - began, 1e-6)
        # Smaller slices cannot help an observer whose every call is slow.
        key = id(observer)
        quickest = self._quickest[key] = min(self._quickest.get(key, seconds), seconds)
        self._rows_in_a_slice[key] = len(steps) * max(pacing.SLICE_SECONDS, 2 * quickest) / seconds
        return _as_mapping(answer)

    def _seeds(self, replicas: Integers, steps: Integers) -> list[np.random.SeedSequence]:
        """They depend on the replica and the step alone, so no state has to be saved."""
        seed, numbers = int(self._ensemble.notes["seed"]), self._ensemble.numbers
        return [
            np.random.SeedSequence(seed, spawn_key=(Purpose.PROBE, numbers[replica], step))
            for replica, step in zip(replicas.tolist(), steps.tolist(), strict=True)
        ]

    def _vector_answer(
        self, position: int, replica: int, step: int
    ) -> tuple[Mapping[str, ArrayLike], dict[str, Any]]:
        """What this observer makes of the replica's weights, and its state afterwards."""
        state = self._ensemble.state
        memory = part_state.read(f"observer{position}", state, replica)
        name = "engine.weights" if self._ensemble.experiment.hides_basis else "weights"
        x = state[name][replica].reshape(self._ensemble.layout.weights_shape).copy()
        answer = self._observers[position].observe_vector(self._model, x, step, memory)
        return _as_mapping(answer), memory

    def _observe(self, index: Index, rows: Reals, steps: Integers) -> None:
        for position, observer in self._batched.items():
            with blame(observer):
                self._keep(position, self._answer(observer, index[0], rows, steps), index)

    def _read_vector(self, replica: int, record: int, step: int) -> None:
        with self._ensemble.rows_restored(replica, "observer"):
            for position, observer in self._readers.items():
                with blame(observer):
                    answer, memory = self._vector_answer(position, replica, step)
                    self._keep(position, answer, (replica, record))
                    part_state.write(f"observer{position}", self._ensemble.state, replica, memory)

    def _keep(self, position: int, answer: Mapping[str, ArrayLike], index: Any) -> None:
        leading = np.shape(index[0])
        for name, given in answer.items():
            if not (isinstance(name, str) and name.isidentifier() and name[0] != "_"):
                raise SettingError(f"{name!r} cannot name a variable: use letters, digits and _")
            if reason := why_unsavable(name):
                raise SettingError(f"{name[:40]!r} cannot be saved, since {reason}: rename it")
            if name in self._reserved or self._owners.setdefault(name, position) != position:
                raise SettingError(f"the result already has a variable {name!r}: rename yours")
            observer = self._observers[position]
            long_name = observer.long_names.get(name) or name.replace("_", " ")
            declared = observer.better.get(name, "neither")
            better = one_of(f"better[{name!r}]", declared, *get_args(Better))
            values = np.asarray(given, float)
            shape = values.shape[len(leading) :]
            dims = "step", *(f"{name}_index{axis or ''}" for axis in range(len(shape)))
            variable = Variable(dims, {"long_name": str(long_name), "better": better})
            target = self._ensemble.observable(name, shape, variable)
            if values.shape != leading + target.shape[2:]:
                raise SettingError(
                    f"{name!r} must have the shape {leading + target.shape[2:]}, not {values.shape}"
                )
            target[index] = values
