"""Where a plugin's steps get their samples: on whole vectors, or on short ones at any d."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._compile import streams
from ..._model.source import Batch, Epochs, Trait
from ..._model.space import widened
from ..._plugins.registry import blame
from ..._spec.arrays import Arrays, Reals, Words
from ..._spec.errors import SettingError
from ..._training.experiment import Experiment
from ..._training.optimizers import Optimizer, first_state
from ..engine import Start
from ..short_vectors import short_vectors
from .stepping import NumPyEngine, Replica


class NumPyDenseEngine(NumPyEngine):
    whole = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._source, law = experiment.source, experiment.problem.distribution
        self.stream_words = 8 if self._source.size else 4  # the last four seed the set
        self._sets: dict[bytes, Batch] = {}
        self._epochs: dict[int, Epochs] = {}
        plain = self._source.has(*Trait) and not (law.is_structured or law.classes)
        self._all_normal = plain and isinstance(law.noise, float)

    def set_rows(self, words: Words, first: int, count: int) -> Batch:
        return self.training_set(words[4:]).taken(slice(first, first + count))

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        return super().begin(start, words) | ({"engine.words": words[4:]} if len(words) > 4 else {})

    def read_weights(self, state: Arrays, replica: int) -> Reals:
        return state["weights"][replica].copy()

    def weights_row(self, weights: Reals) -> dict[str, Reals]:
        return {"weights": weights}

    def training_set(self, words: Words) -> Batch:
        if sets := self.experiment.problem.distribution.table_sets:
            return sets["train"]
        if (key := words.tobytes()) not in self._sets:
            rng = streams.restore(streams.new_generator(), words)
            self._sets[key] = Batch(*self.experiment.model.sample(rng, self._source.size, {}))
        return self._sets[key]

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

    def _drawn_at_once(self, rng: np.random.Generator, count: int) -> Iterator[tuple[Reals, Any]]:
        """The very numbers that `model.sample` would give, step after step."""
        law, d = self.experiment.problem.distribution, self.experiment.problem.d
        batch = self.experiment.rule.batch
        assert isinstance(law.noise, float)
        normals = rng.standard_normal((count, batch * (d + (law.noise > 0))))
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

    def read_weights(self, state: Arrays, replica: int) -> Reals:
        return np.hstack([state["frame"][replica], state["rest"][replica]])

    def weights_row(self, weights: Reals) -> dict[str, Reals]:
        return dict(
            zip(("frame", "rest"), np.split(weights, [self.space.named_axes], 1), strict=True)
        )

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
            for name, count in vectors.items():
                kept[name], rows = rows[:count].reshape(kept[name].shape).copy(), rows[count:]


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
