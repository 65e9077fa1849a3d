"""Where NumPy's steps get their samples: on whole vectors, or on short ones at any d."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._compile import streams
from ..._model.source import Batch, Epochs, FiniteSet, Trait
from ..._model.space import widened
from ..._plugins.registry import blame
from ..._spec.arrays import Reals, Words
from ..._spec.errors import SettingError
from ..._spec.limits import MAX_DENSE_BYTES
from ..._training.experiment import Experiment
from ..._training.optimizers import Optimizer, first_state
from .. import network
from ..engine import Start
from ..short_vectors import short_vectors
from ..tracker import Tracker
from .stepping import NumPyEngine, Replica
from .updates import QuickGenerator

CACHE_BYTES = 10**9  # for the finite sets of a run that the compiled kernel could do without
_EPOCHS_FOR_A_DRAW = 8  # at least, for a set that must be drawn again at each turn


class NumPyDenseEngine(NumPyEngine):
    whole = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._source, law = experiment.source, experiment.problem.distribution
        self.stream_words = 8 if self._source.size else 4  # the last four seed the set
        self._sets: dict[bytes, Batch] = {}
        self._most_sets = 0  # that are kept at once
        self._epochs: dict[int, Epochs] = {}
        plain = self._source.has(*Trait) and not (law.is_structured or law.classes)
        self._all_normal = plain and isinstance(law.noise, float)

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        super().prepare(tracker, replicas)
        if isinstance(source := self._source, FiniteSet):
            room = MAX_DENSE_BYTES if network.DENSE.refusal(self.experiment) else CACHE_BYTES
            self._most_sets = max(room // (8 * source.size * self.experiment.model.d), 1)
        if replicas > self._most_sets > 0 and (size := source.size):
            self.least_work = _EPOCHS_FOR_A_DRAW * -(-size // self.experiment.rule.batch)
            self.takes_threads = False

    def set_rows(self, words: Words, first: int, count: int) -> Batch:
        return self.training_set(words[4:]).taken(slice(first, first + count))

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        return super().begin(start, words) | ({"engine.words": words[4:]} if len(words) > 4 else {})

    def training_set(self, words: Words) -> Batch:
        if sets := self.experiment.problem.distribution.table_sets:
            return sets["train"]
        if not (samples := self._sets.get(key := words.tobytes())):
            if len(self._sets) >= self._most_sets:
                self._sets.popitem()  # the newest, since the replicas come round in turn
            rng = streams.restore(streams.new_generator(), words)
            samples = Batch(*self.experiment.model.sample(rng, self._source.size, {}))
            self._sets[key] = samples
        return samples

    def sets(self, replica: Replica) -> dict[str, Batch]:
        if not self._source.size:
            return {}
        train = self.training_set(replica.states["engine"]["words"])
        return self.experiment.problem.distribution.table_sets | {"train": train}

    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        model, batch = self.experiment.model, self.experiment.rule.batch
        if self._source.size:
            return (self._from_set(replica, number) for number in range(step, step + count))
        if self._all_normal:
            return self._drawn_at_once(replica.rng, count)
        return (model.sample(replica.rng, batch, replica.states["model"]) for _ in range(count))

    def _drawn_at_once(self, rng: QuickGenerator, count: int) -> Iterator[tuple[Reals, Any]]:
        law, d = self.experiment.problem.distribution, self.experiment.problem.d
        batch = self.experiment.rule.batch
        assert isinstance(law.noise, float)
        normals = rng.normal_rows(count, batch * (d + (law.noise > 0)))
        features, noise = normals[:, : batch * d], normals[:, batch * d :]
        features = law.shaped(features.reshape(count, batch, d), noise, self.space).features
        if not law.teacher:
            return ((rows, None) for rows in features)
        labels = law.teacher(features[..., : law.rank])
        return zip(features, labels + law.noise * noise if noise.size else labels, strict=True)

    def _from_set(self, replica: Replica, step: int) -> Batch:
        words, batch = replica.states["engine"]["words"], self.experiment.rule.batch
        whole = self.training_set(words)
        if batch >= len(whole.features):
            return whole
        if replica.number not in self._epochs:
            self._epochs[replica.number] = Epochs(self._source, batch, words)
        return whole.taken(self._epochs[replica.number].batch(step))


class NumPyReducedEngine(NumPyEngine):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        with blame(experiment.optimizer):
            self._vectors = _vectors_kept(experiment.optimizer)
        self._short = short_vectors(experiment, 1 + sum(self._vectors.values()))

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        start = start._replace(weights=widened(start.weights, self._short.capacity))
        return super().begin(start, words) | {"engine.axes": np.int64(self._short.compressed)}

    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        space, batch = self.experiment.space, self.experiment.rule.batch
        state = replica.states["engine"]
        for _ in range(count):
            if min(state["axes"] + batch * len(space.spare), space.longest) > self._short.capacity:
                self._compress(replica)
                state["axes"] = np.int64(self._short.compressed)
            normals = space.gaussian(replica.rng, batch, int(state["axes"]))
            state["axes"] = np.int64(normals.shape[1])
            normals = widened(normals, self._short.capacity)
            yield self.experiment.problem.distribution.samples(replica.rng, normals, space)

    def _compress(self, replica: Replica) -> None:
        """One rotation, for the weights and every vector that the optimizer keeps."""
        # A run that 0.3.0 saved lacks the inherited state, which its optimizer never used.
        vectors = {name: n for name, n in self._vectors.items() if name in replica.memories[0]}
        held = [replica.at.weights, *(kept[name] for kept in replica.memories for name in vectors)]
        rows = np.vstack([array.reshape(-1, self._short.capacity) for array in held])
        rows = widened(self.experiment.space.compressed(rows), self._short.capacity)
        width = len(replica.at.weights)
        replica.at.weights[:], rows = rows[:width], rows[width:]
        for kept in replica.memories:
            for name in vectors:
                count = kept[name].size // self._short.capacity
                moved, rows = rows[:count].reshape(kept[name].shape), rows[count:]
                if self.experiment.rule.own_code:  # whose arrays may share their memory
                    kept[name] = moved.copy()
                else:
                    kept[name][:] = moved


def _vectors_kept(optimizer: Optimizer) -> dict[str, int]:
    """How many vectors each entry of its state holds. They are what grows with the weights."""
    short, long = (first_state(optimizer, np.eye(1, length)[0]) for length in (101, 103))
    counts = {}
    for name in sorted(short):
        if (shape := np.shape(short[name])) != np.shape(long[name]):
            if (*shape[:-1], 103) != np.shape(long[name]):
                raise SettingError(
                    f"state {name!r} is neither numbers nor vectors along its last axis, so it "
                    "cannot be kept short: use engine='dense'"
                )
            counts[name] = int(np.prod(shape[:-1]))
    return counts
