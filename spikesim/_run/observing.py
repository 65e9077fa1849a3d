"""Show new records to the observers."""

import contextlib
import math
import time
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from .._engines import part_state
from .._engines.tracker import STOPPED
from .._model.layout import Better
from .._plugins.registry import blame
from .._spec.arrays import Integers, Reals
from .._spec.checks import one_of
from .._spec.errors import SettingError
from .._storage import Variable
from .._storage.contents import RECORDS_AT_ONCE
from .._storage.names import RESERVED_NAMES, why_unsavable
from .._training.observers import reads_records, reads_vectors
from . import pacing
from .ensemble import Ensemble, Index


class Observing:
    def __init__(self, ensemble: Ensemble) -> None:
        model, observers = ensemble.experiment.model, ensemble.experiment.observers
        self._reserved = RESERVED_NAMES | ensemble.layout.reserved_names
        self._sees_unkept = ensemble.layout.columns > ensemble.layout.kept_columns
        self._model, self._observers, self._ensemble = model, observers, ensemble
        self._readers = {f"observer{k}": o for k, o in enumerate(observers) if reads_vectors(o)}
        self._owners: dict[str, int] = {}
        self._batched = {k: o for k, o in enumerate(observers) if reads_records(o)}
        self._affordable = 0.0 if self._batched else math.inf  # records in a slice
        self._quickest = math.inf

    def further_records(self) -> int:
        """How many records a slice may take a replica beyond its next one."""
        passage = self._ensemble.experiment.passage
        if self._readers or (passage and passage.of and passage.stop):
            return 0
        each = int(min(self._affordable, RECORDS_AT_ONCE)) // len(self._ensemble.numbers)
        return max(min(each, self._ensemble.tracker.recent.shape[1]) - 1, 0)

    def whole_or_undone(self) -> contextlib.AbstractContextManager[None]:
        """Around a slice and its observing: columns that are not kept cannot be observed later."""
        ensemble = self._ensemble
        return (
            ensemble.undone_on_error(ensemble.live())
            if self._sees_unkept
            else contextlib.nullcontext()
        )

    def first_state(self) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for owner, observer in self._readers.items():
            with blame(observer):
                row |= part_state.as_row(owner, observer.initial_state(self._model))
        return row

    def catch_up(self) -> Index:
        """Observe every record that has not been, and return which those were."""
        ensemble = self._ensemble
        observed = ensemble.state["observed"]
        index = replicas, records = ensemble.records_since(observed)
        if self._batched and len(records):
            self._observe(index, ensemble.rows_at(index), ensemble.record_steps[records])
        if self._readers:  # the engine pauses at each record for these, so the weights are at it
            for replica, record in zip(replicas.tolist(), records.tolist(), strict=True):
                self._read_vector(replica, record, int(ensemble.record_steps[record]))
                self._watch((np.array([replica]), np.array([record])))
                observed[replica] += 1
        else:
            self._watch(index)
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

    def _watch(self, index: Index) -> None:
        """Note the passages of a variable that is known at the records only."""
        ensemble, passage = self._ensemble, self._ensemble.experiment.passage
        if not (passage and passage.of and len(index[0])):
            return
        tracker, values = ensemble.tracker, ensemble.recorded(passage.of)
        if values is None or values.ndim != 2 + bool(passage.directions):
            raise SettingError(
                f"FirstPassage cannot watch {passage.of!r}: no observer records one number of that "
                "name. Correct `of`, or add the observer."
            )
        order = np.argsort(index[1], kind="stable")
        records, firsts = np.unique(index[1][order], return_index=True)
        for record, replicas in zip(records, np.split(index[0][order], firsts[1:]), strict=True):
            step, value = ensemble.record_steps[record], values[replicas, record, ..., None]
            value = (np.abs(value) if passage.absolute else value) * tracker.direction
            beyond = (value >= ensemble.levels).reshape(len(replicas), -1)
            since = np.full(beyond.shape, step)
            if passage.hold:
                begun = tracker.streak[replicas, :, 0]
                since = np.where(begun >= 0, begun, step)
                tracker.streak[replicas, :, 0] = np.where(beyond, since, -2)
            passed = tracker.passage[replicas]
            passed = np.where((passed < 0) & beyond & (step - since >= passage.hold), since, passed)
            tracker.passage[replicas] = passed
            if passage.stop:
                tracker.status[replicas[(passed >= 0).all(axis=1)]] = STOPPED

    def _observe(self, index: Index, rows: Reals, steps: Integers) -> None:
        ensemble, began = self._ensemble, time.perf_counter()
        for position, observer in self._batched.items():
            arrays = {name: v.copy() for name, v in ensemble.layout.split(rows).items()}
            seen = ensemble.layout.view(step=steps.copy(), **arrays)
            with blame(observer):
                self._keep(position, observer.observe(self._model, seen), index)
        seconds = max(time.perf_counter() - began, 1e-6)
        # Smaller slices cannot help an observer whose every call is slow.
        self._quickest = min(self._quickest, seconds)
        self._affordable = len(index[1]) * max(pacing.SLICE_SECONDS, 2 * self._quickest) / seconds

    def _read_vector(self, replica: int, record: int, step: int) -> None:
        state, shape = self._ensemble.state, self._ensemble.layout.weights_shape
        with self._ensemble.rows_restored(replica, "observer"):
            for owner, observer in self._readers.items():
                own = part_state.read(owner, state, replica)
                x = state["weights"][replica].reshape(shape).copy()
                with blame(observer):
                    values = observer.observe_vector(self._model, x, step, own)
                    self._keep(int(owner.removeprefix("observer")), values, (replica, record))
                    part_state.write(owner, state, replica, own)

    def _keep(self, position: int, found: Mapping[str, Any], index: Any) -> None:
        if not isinstance(found, Mapping):
            raise SettingError(f"it must return {{variable: values}}, not {type(found).__name__}")
        leading = np.shape(index[0])
        for name, given in found.items():
            if not (isinstance(name, str) and name.isidentifier() and name[0] != "_"):
                raise SettingError(f"{name!r} cannot name a variable: use letters, digits and _")
            if reason := why_unsavable(name):
                raise SettingError(f"{name[:40]!r} cannot be saved, since {reason}: rename it")
            if name in self._reserved or self._owners.setdefault(name, position) != position:
                raise SettingError(f"the result already has a variable {name!r}: rename yours")
            observer = self._observers[position]
            long_name = observer.long_names.get(name) or name.replace("_", " ")
            better = one_of(
                f"better[{name!r}]", observer.better.get(name, "neither"), *get_args(Better)
            )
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
