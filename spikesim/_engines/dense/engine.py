"""The dense engine, as the driver sees it."""

from typing import Any

import numpy as np

from ..._compile import draws
from ..._compile.simd import WIDTH
from ..._model.data import ROW_PADDING, Finite, Table, rows_of
from ..._model.neuron import Model
from ..._model.problem import Parameters
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._training.drawing import Samples, finite_samples, table_samples
from ..._training.experiment import Experiment
from ..._training.optimizers import method_of
from ..engine import CHUNK
from ..network.engine import NetworkEngine, load, store
from ..network.kernel import advance
from ..network.routines import COORDINATES
from ..network.workspace import Workspace
from ..single_neuron import why_not_papers
from ..tracker import Tracker
from . import kernel, samples

# For all replicas' finite sets. Beyond it, a sample is drawn each time it is met.
CACHE_BYTES = 10**9


class DenseEngine(NetworkEngine):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        problem = experiment.problem
        rule = experiment.rule
        self._size = experiment.layout.set_size or 0
        self._length = problem.d + -problem.d % ROW_PADDING
        # The paper's setting keeps its released stream: Box and Muller's, with no spare.
        self._released = not why_not_papers(experiment)
        self.stream_words = draws.STREAM_WORDS * WIDTH * (1 if self._released else 2)
        self.routines += [samples.draw_fresh, kernel.take_step]
        if self._size:
            self.routines += [samples.take_from_set, samples.shuffle, kernel.measure_set]
        per_sample = problem.student.width * problem.d + (30_000 if self.calls_python else 50)
        measured = self._size * (experiment.passage is not None)
        self.first_work = 1_000_000 // (per_sample * (rule.batch * rule.repeats + measured))

    def new_workspace(self) -> Workspace:
        chunk = CHUNK if self._size else min(CHUNK, self.experiment.rule.batch)
        space = Workspace(
            self.experiment, self.functions, COORDINATES, self.routines, self._length, chunk
        )
        data = self.experiment.problem.data
        space.set(length=self._length, released_draws=self._released, set_size=self._size)
        space.set(draws_set=isinstance(data, Finite))
        if isinstance(data, Table):
            for name, rows in zip(("set", "test"), rows_of(data), strict=True):
                space.point(f"{name}_rows", rows.padded)
                space.point(
                    f"{name}_labels",
                    np.zeros(len(rows.padded)) if rows.labels is None else rows.labels,
                )
            space.set(test_size=len(data.test_features))
        return space

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        # None of this is state: it follows from each replica's words, and only saves time.
        self._orders = np.empty((replicas, self._size), np.int64)
        self._epochs = np.full(replicas, -1)
        finite = isinstance(self.experiment.problem.data, Finite)
        cached = replicas * (finite and 8 * replicas * self._size * self._length <= CACHE_BYTES)
        self._sets = np.empty((cached, self._size, self._length))
        self._labels = np.full((cached, self._size), np.nan)  # until the sample is drawn
        super().prepare(tracker, replicas)

    def own_samples(self, words: Words) -> Samples | None:
        data, d = self.experiment.problem.data, self.experiment.problem.d
        if not isinstance(data, Finite):
            return table_samples(data) if data else None

        def rows(first: int, count: int) -> tuple[Reals, Reals]:
            space, found = self.workspace(), (np.empty((count, self._length)), np.empty(count))
            space.words[: len(words)] = words
            samples.copy_of_set(space.record, first, *found)
            self.raise_callback_error()
            return found[0][:, :d], found[1]

        return finite_samples(self.experiment.model, data.samples, rows)

    def begin(self, start: Parameters, words: Words) -> dict[str, Any]:
        row = super().begin(start, words)
        row["weights"] = (
            start.weights[0] if isinstance(self.experiment.model, Model) else start.weights
        )
        if kept := method_of(self.experiment.rule):
            row["memory"] = np.zeros((kept, *start.weights.shape))
        return row

    def run_kernel(
        self, tracker: Tracker, state: Arrays, members: Integers, stops: Integers
    ) -> None:
        space = self.workspace()
        vectors = space.vectors[:, :, : self.experiment.problem.d]
        arrays = {"weights": vectors[0], "streams": space.words[: self.stream_words, None]}
        arrays |= ({"memory": vectors[1:]} if len(vectors) > 1 else {}) | self.top_arrays(space)
        for replica, stop in zip(members.tolist(), stops.tolist(), strict=True):
            load(arrays | {"current": space.row}, state, one := np.array([replica]))
            if self._size:
                space.set(order=self._orders[replica].ctypes.data, epoch=self._epochs[replica])
            if len(self._sets):
                space.set(set_rows=self._sets[replica].ctypes.data)
                space.set(set_labels=self._labels[replica].ctypes.data)
            advance(space.record, tracker, self.schedules, one, stop)
            store(arrays, state, one)
            self._epochs[replica] = space.record["epoch"][0]
            if tracker.status[replica]:  # it may have left NaN beyond its d coordinates
                space.vectors[:] = 0.0
