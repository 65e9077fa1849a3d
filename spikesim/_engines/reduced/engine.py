"""The reduced engine, as the driver sees it."""

from typing import Any

import numpy as np

from ..._compile import draws
from ..._compile.simd import WIDTH
from ..._model.problem import Parameters
from ..._spec.arrays import Arrays, Integers, Words
from ..._training.experiment import Experiment
from ..engine import CHUNK
from ..network.descent import descend_and_look_ahead
from ..network.engine import NetworkEngine, load, store
from ..network.kernel import advance
from ..network.routines import LANES, MORE_LANES, REPLICAS_AT_ONCE, SCALARS
from ..network.workspace import Workspace
from ..tracker import LIVE, Tracker
from .axes import compress, draw_gaussian
from .kernel import add_unseen_gradient, draw_chunk, take_step
from .room import own_room

_NARROW_UP_TO = 2  # so few replicas are quicker one after the other than in mostly empty lanes
_TINY = 64  # numbers in the state. A step is then mostly overhead, which more lanes share


class ReducedEngine(NetworkEngine):
    stream_words = 2 * draws.STREAM_WORDS
    group = full_share = WIDTH

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._room, rule = own_room(experiment), experiment.rule
        per_sample = 20_000 if self.calls_python else 30 + self._room.held * self._room.capacity
        self.first_work = 2_000_000 // (per_sample * rule.batch * rule.repeats)
        self.routines += [draw_gaussian, compress, draw_chunk, take_step]
        self.routines += [] if self._room.keeps_samples else [add_unseen_gradient]
        plain = not (rule.spherical or rule.momentum or rule.precondition)
        single = rule.batch == rule.repeats == 1 and experiment.problem.loss is not None
        self._looks_ahead = plain and single
        self.routines += [descend_and_look_ahead] * self._looks_ahead

    def new_workspace(self) -> Workspace:
        room, width = self._room, self.experiment.problem.student.width
        chunk = min(CHUNK, self.experiment.rule.batch + self._looks_ahead)
        space = Workspace(
            self.experiment, self.functions, self._kind, self.routines, room.capacity, chunk
        )
        columns = 0 if room.keeps_samples else width + 4 * CHUNK
        space.set(
            held=room.held,
            looks_ahead=self._looks_ahead,
            capacity=room.capacity,
            keeps_samples=room.keeps_samples,
            root_pitch=columns * space.lanes,
        )
        space.allocate("root", width, columns)
        space.allocate("mirror", max(room.capacity, columns) + room.held)
        return space

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        # One kind serves the whole run, since another would take as long again to compile.
        self._kind = LANES if replicas > _NARROW_UP_TO else SCALARS
        more = REPLICAS_AT_ONCE[MORE_LANES]
        if replicas >= more * self.threads and self._room.held * self._room.capacity <= _TINY:
            self._kind, self.group, self.full_share = MORE_LANES, more, more
        super().prepare(tracker, replicas)

    def begin(self, start: Parameters, words: Words) -> dict[str, Any]:
        vectors = np.zeros((self._room.held, self._room.capacity))
        vectors[: len(start.weights), : start.weights.shape[1]] = start.weights
        frame, rest = np.split(vectors, [self.experiment.problem.features.axes], axis=1)
        own = {"frame": frame, "rest": rest, "axes": self._room.compressed}
        return super().begin(start, words) | own

    def run_kernel(
        self, tracker: Tracker, state: Arrays, members: Integers, stops: Integers
    ) -> None:
        at, lanes = tracker.steps_done[members], self.workspace().lanes
        for step in set(at.tolist()):  # replicas in lanes share a clock; added ones lag behind
            cohort, stop = members[at == step], int(stops[at == step].min())
            for first in range(0, len(cohort), lanes):
                self._run_group(tracker, state, cohort[first : first + lanes], stop)

    def _run_group(self, tracker: Tracker, state: Arrays, group: Integers, stop: int) -> None:
        """The kernel returns whenever a replica ends, so that its state is kept as it was then."""
        space = self.workspace()
        vectors = space.vectors.reshape(self._room.held, self._room.capacity, -1)
        frame_axes = self.experiment.problem.features.axes
        streams = space.words[: self.stream_words * space.lanes].reshape(-1, space.lanes)
        arrays: dict[str, Any] = {"frame": vectors[:, :frame_axes], "rest": vectors[:, frame_axes:]}
        arrays |= {"streams": streams} | self.top_arrays(space)
        while len(group):
            # Spare lanes shadow a real replica, and so stay finite for as long as it does.
            load(arrays, state, group.take(range(space.lanes), mode="clip"))
            axes = state["axes"][group[0]]
            space.set(axes=axes, length=axes * space.lanes)
            advance(space.record, tracker, self.schedules, group, stop)
            store(arrays, state, group)
            state["axes"][group] = space.record["axes"]
            group = group[(tracker.status[group] == LIVE) & (tracker.steps_done[group] < stop)]
