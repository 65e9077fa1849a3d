"""The replicas of one stage at work: their records, and the state that lets them go on."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._engines.tracker import CONVERGED, DIVERGED, LIVE, STOPPED, Tracker
from .._spec.arrays import Arrays, Flags, Integers, Reals
from .._spec.limits import MAX_DENSE_BYTES, check_memory
from .._storage import Checkpoint, Variable
from .._storage.contents import records_between
from .._storage.names import HOLDING
from .._training.experiment import Experiment
from .._training.observers import Watch
from . import passages, results

Index = tuple[Integers, Integers]  # replicas and records, pair by pair
_RING_VALUES = 2**21


def _ring(replicas: int, rows: int, columns: int) -> Reals:
    """Room for each replica's latest rows, which wait there for the observers."""
    slots = min(max(_RING_VALUES // max(replicas * columns, 1), 1), rows)
    return np.full((replicas, slots, columns), np.nan)


class Ensemble:
    def __init__(
        self, experiment: Experiment, checkpoint: Checkpoint, numbers: range, one_at_a_time: bool
    ) -> None:
        """The checkpoint may have fewer replicas than `numbers`, or none."""
        self.experiment, self.numbers, self.layout = experiment, numbers, experiment.layout
        self.one_at_a_time = one_at_a_time
        self.record_steps = checkpoint.schedule["step"]
        self.steps = int(self.record_steps[-1])
        self.notes = dict(checkpoint.notes)
        self.observables: dict[str, Reals] = {}
        self.observed_variables: dict[str, Variable] = {}
        self.settings, self._level = checkpoint.settings, checkpoint.level

        count, records, watch = len(numbers), len(self.record_steps), experiment.passage
        kept, columns = self.layout.kept_columns, self.layout.columns
        self.state: Arrays = {
            "started": np.zeros(count, bool),
            "current": np.full((count, columns), np.nan),
            "steps_done": np.zeros(count, np.int64),
            "outcome": np.full(count, LIVE, np.int8),
            "observed": np.zeros(count, np.int64),  # records that the observers have seen
            "prior_samples": np.zeros(count, np.int64),
        } | passages.first_state(watch, count, self.steps)
        look_steps, by_python = passages.look_steps(watch, self.steps), bool(watch and watch.of)
        if by_python:
            self.state["looks_done"] = np.zeros(count, np.int64)
        on_table = bool(experiment.problem.distribution.table)
        self.tracker = Tracker(
            levels=passages.sorted_levels(watch) if watch and not by_python else np.zeros(0),
            direction=watch.direction if watch else 1.0,
            kept_bits=np.uint64(2**63 - 1 if watch and watch.absolute else 2**64 - 1),
            stop=bool(watch and watch.stop and not by_python),
            hold=watch.hold if watch else 0,
            whole_looks=bool(watch and (watch.stop or by_python or on_table)),
            record_steps=self.record_steps,
            look_steps=look_steps,
            records=np.full((count, records, kept), np.nan),
            recent=_ring(count, records, columns - kept),
            looked=_ring(count, len(look_steps) if by_python else 0, columns),
            current=self.state["current"],
            steps_done=self.state["steps_done"],
            status=self.state["outcome"],
            passage=self.state["passage"],
            streak=self.state.get("streak", np.zeros((0, 0, 2), np.int64)),
            swing=self.state.get("swing", np.zeros((0, 0, 2))),
            beyond=self.state.get("beyond", np.zeros((0, 0, 0), np.int64)),
        )
        if "started" in checkpoint.state:
            self._restore(checkpoint)

    def _restore(self, checkpoint: Checkpoint) -> None:
        begun = np.flatnonzero(checkpoint.state["started"])
        for name, saved in checkpoint.state.items():
            if len(begun):
                # A run that has gained steps has more looks than it saved.
                block = begun, *map(slice, saved.shape[1:])
                self._rows_like(name, saved[0])[block] = saved[begun]
        built_in = self.layout.split(self.tracker.records)
        for name, values in checkpoint.values.items():
            if (variable := checkpoint.variables[name]).recorded:
                if name in built_in:
                    built_in[name][: len(values)] = values
                elif len(begun):  # otherwise it is only a placeholder
                    self.observable(name, values.shape[2:], variable)[: len(values)] = values
        for name, latest in self.layout.split(self.tracker.current).items():
            if (finals := checkpoint.values.get(f"{name}_final")) is not None:
                latest[begun] = finals[begun]  # a migrated state has only these
        # Only a start can be left unobserved where some columns are not kept.
        self.tracker.recent[:, 0] = self.tracker.current[:, self.layout.kept_columns :]
        if self.tracker.looked.size:
            self.tracker.looked[:, 0] = self.tracker.current
            self.state["looks_done"][:] = self.looks_reached() * (self.state["observed"] > 0)

    def _rows_like(self, name: str, row: ArrayLike) -> Any:
        if name not in self.state:
            size = len(self.numbers) * float(np.size(row))
            check_memory(f"the state {name!r}", size, MAX_DENSE_BYTES, "Run fewer `replicas`.")
            self.state[name] = np.zeros((len(self.numbers), *np.shape(row)), np.asarray(row).dtype)
        return self.state[name]

    def set_row(self, replica: int, entries: Mapping[str, ArrayLike]) -> None:
        for name, row in entries.items():
            self._rows_like(name, row)[replica] = row

    def observable(self, name: str, shape: tuple[int, ...], variable: Variable) -> Reals:
        """The array of an observer's variable, which has this shape in each record."""
        if name not in self.observables:
            held = sum(values[0, 0].size for values in self.observables.values())
            per_record = self.layout.kept_columns + held + float(np.prod(shape))
            replicas, records = self.tracker.records.shape[:2]
            results.check_size(self.experiment, replicas, records, per_record, self.steps)
            self.observables[name] = np.full((replicas, records, *shape), np.nan)
            self.observed_variables[name] = variable
        return self.observables[name]

    def recorded(self, name: str) -> Reals | None:
        """A variable over the replicas and records, be it an observer's or the layout's."""
        return self.observables.get(name, self.layout.split(self.tracker.records).get(name))

    def rows_at(self, index: Index) -> Reals:
        """The layout's whole rows at these records, which must be recent."""
        recent = self.tracker.recent[index[0], index[1] % self.tracker.recent.shape[1]]
        return np.hstack([self.tracker.records[index], recent])

    def checkpoint(self) -> Checkpoint:
        """It shares the records and the state, so it is to be used at once."""
        experiment, state = self.experiment, self.state
        values: Arrays = {}
        for suffix, rows in ("", self.tracker.records), ("_final", state["current"]):
            arrays = self.layout.split(rows[..., : self.layout.kept_columns])
            values |= {name + suffix: v for name, v in arrays.items()}
        values |= {"status": self.status()} | results.counts(state)
        if experiment.passage:
            values |= self._passages(experiment.passage)
        variables = results.variables(experiment, values) | self.observed_variables
        if (name := self.layout.headline) in self.observables:
            # One that ended between two records holds its last value in the later ones.
            record = np.where(np.isin(values["status"], HOLDING), -1, state["observed"] - 1)
            last = self.observables[name][np.arange(len(self.numbers)), record]
            values[f"{name}_final"] = np.where(self.tracker.status == DIVERGED, np.nan, last)
            variables[f"{name}_final"] = variables[name].final
        schedule = results.schedule(experiment, self.record_steps, state)
        values, level = values | self.observables, self._level
        return Checkpoint(self.settings, self.notes, level, schedule, variables, values, state)

    def _passages(self, watch: Watch) -> Arrays:
        last_values = self.tracker.current[:, 0]
        if watch.of:
            records = self.recorded(watch.of)
            last_values = np.nan * last_values if records is None else records[:, -1]
        first, beyond = passages.outcomes(watch, self.state, self.steps, last_values)
        # The tracker has the levels sorted, and the result has them as they were given.
        ranks = np.argsort(np.argsort(watch.direction * np.atleast_1d(watch.level)))
        levels = ranks if isinstance(self._level, list) else 0
        shape = len(first), *([watch.directions] if watch.directions else []), len(ranks)
        values = results.passages(self.experiment, first, self.state)
        values = {name: rows.reshape(shape) for name, rows in values.items()}
        if beyond is not None:
            values["beyond_level"] = beyond.reshape(*shape, -1).swapaxes(-1, -2)
        return {name: rows[..., levels] for name, rows in values.items()}

    def waiting(self) -> Integers:
        return np.flatnonzero(~self.state["started"])

    def due_to_start(self) -> Integers:
        if not self.one_at_a_time:
            return self.waiting()
        return self.waiting()[: 0 if len(self.live()) else 1]

    def ended(self) -> Flags:
        at_end = self.tracker.steps_done == self.steps
        return self.state["started"] & (at_end | (self.tracker.status != LIVE))

    def finished(self) -> Flags:
        """Ended, and with nothing that an error or a pause has left unobserved."""
        finished = self.ended() & (self.state["observed"] >= self.records_reached())
        finished[self.just_stopped()] = False
        return finished

    def live(self) -> Integers:
        return np.flatnonzero(self.state["started"] & ~self.ended())

    def status(self) -> NDArray[np.str_]:
        status = self.tracker.status
        cases = [~self.finished(), status == DIVERGED, status == STOPPED, status == CONVERGED]
        return np.select(cases, ["unfinished", "diverged", "stopped", "converged"], "completed")

    def just_stopped(self) -> Integers:
        """Those that have stopped or converged, and whose later records are yet to be filled."""
        stopped = np.flatnonzero(np.isin(self.tracker.status, (STOPPED, CONVERGED)))
        return stopped[np.isnan(self.tracker.records[stopped, -1]).all(-1)]

    def records_reached(self) -> Integers:
        return self._reached(self.record_steps)

    def looks_reached(self) -> Integers:
        return self._reached(self.tracker.look_steps)

    def _reached(self, steps: Integers) -> Integers:
        last = self.tracker.steps_done - (self.tracker.status == DIVERGED)
        return np.searchsorted(steps, last, "right") * self.state["started"]

    def records_since(self, counts: Integers) -> Index:
        """The records that each replica has made beyond its first `counts`."""
        return records_between(counts, self.records_reached())

    def steps_taken(self) -> int:
        return _exact_sum(self.tracker.steps_done)

    def steps_left(self) -> int:
        return _exact_sum(self.steps - self.tracker.steps_done[~self.ended()])

    @contextlib.contextmanager
    def rows_restored(
        self, replicas: Integers | int, prefix: str = "", always: bool = False
    ) -> Iterator[None]:
        """Put back their state of that prefix after an error or, with `always`, in any case."""
        names = (name for name in self.state if name.startswith(prefix))
        rows = {name: self.state[name].take(replicas, axis=0) for name in names}
        try:
            yield
            rows = rows if always else {}
        finally:
            for name, values in rows.items():
                self.state[name][replicas] = values

    @contextlib.contextmanager
    def undone_on_error(self, members: Integers) -> Iterator[None]:
        counts = self.records_reached()
        with self.rows_restored(members):
            try:
                yield
            except BaseException:
                index = self.records_since(counts)
                for values in self.tracker.records, *self.observables.values():
                    values[index] = np.nan
                raise


def _exact_sum(counts: Integers) -> int:
    """The halves are summed apart, because the total may not fit in 64 bits."""
    return (int((counts >> 32).sum()) << 32) + int((counts & (2**32 - 1)).sum())
