"""Where a plugin's steps get their samples: on whole vectors, or on short ones at any d."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._compile import streams
from ..._model.data import Finite, Table
from ..._model.problem import changed_law
from ..._model.space import widened
from ..._plugins.registry import blame
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._spec.errors import SettingError
from ..._training import drawing
from ..._training.experiment import Experiment
from ..._training.optimizers import first_state
from ..engine import Start
from ..short_vectors import short_vectors
from .stepping import NumPyEngine, Replica


class NumPyDenseEngine(NumPyEngine):
    whole = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._data = experiment.problem.distribution.data
        self.stream_words = 8 if self._data else 4  # the others are for the set
        self._sets: dict[bytes, tuple[Reals, Any]] = {}
        self._orders: dict[int, tuple[int, Integers]] = {}
        law = experiment.problem.distribution
        plain = not (changed_law(experiment.model) or law.is_structured or law.classes)
        self._all_normal = plain and isinstance(law.noise, float)

    def own_samples(self, words: Words) -> drawing.Samples | None:
        model, data = self.experiment.model, self._data
        if isinstance(data, Finite):

            def rows(first: int, count: int) -> tuple[Reals, Any]:
                return _taken(self._training_set(words[4:]), slice(first, first + count))

            return drawing.finite_samples(model, data.samples, rows)
        with blame(model):
            rng = streams.restore(streams.new_generator(), words[:4])
            return drawing.models_samples(model, rng, self.experiment.rule.batch)

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        return super().begin(start, words) | ({"engine.words": words[4:]} if len(words) > 4 else {})

    def read_weights(self, state: Arrays, replica: int) -> Reals:
        return state["weights"][replica].copy()

    def weights_row(self, weights: Reals) -> dict[str, Any]:
        return {"weights": weights}

    def _training_set(self, words: Words) -> tuple[Reals, Any]:
        data = self._data
        if isinstance(data, Table):
            return self.experiment.problem.distribution.table_sets["train"]
        assert data
        if (key := words.tobytes()) not in self._sets:
            rng = streams.restore(streams.new_generator(), words)
            self._sets[key] = self.experiment.model.sample(rng, data.samples, {})
        return self._sets[key]

    def sets(self, replica: Replica) -> dict[str, tuple[Reals, Any]]:
        if not (data := self._data):
            return {}
        if isinstance(data, Table):
            return self.experiment.problem.distribution.table_sets
        return {"train": self._training_set(replica.own["engine"]["words"])}

    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        model, batch = self.experiment.model, self.experiment.rule.batch
        if self._data:
            return (self._from_set(replica, each) for each in range(step, step + count))
        if self._all_normal:
            return self._drawn_at_once(replica.rng, count)
        return (model.sample(replica.rng, batch, replica.own["model"]) for _ in range(count))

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

    def _from_set(self, replica: Replica, step: int) -> tuple[Reals, Any]:
        words, batch = replica.own["engine"]["words"], self.experiment.rule.batch
        whole = self._training_set(words)
        epoch, within = divmod(step, -(-len(whole[0]) // batch))
        if batch >= len(whole[0]):
            return whole
        if self._orders.get(replica.number, (-1,))[0] != epoch:
            keys = np.random.Philox(key=words[:2], counter=epoch << 64).random_raw(len(whole[0]))
            is_new = epoch == 0 and isinstance(self._data, Finite)
            self._orders[replica.number] = (
                epoch,
                np.argsort(0 * keys if is_new else keys, kind="stable"),
            )
        return _taken(whole, self._orders[replica.number][1][within * batch :][:batch])


def _taken(samples: tuple[Reals, Any], chosen: Any) -> tuple[Reals, Any]:
    features, labels = samples
    return features[chosen], None if labels is None else labels[chosen]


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

    def weights_row(self, weights: Reals) -> dict[str, Any]:
        return dict(
            zip(("frame", "rest"), np.split(weights, [self.space.named_axes], 1), strict=True)
        )

    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        space, batch = self.experiment.space, self.experiment.rule.batch
        own = replica.own["engine"]
        for _ in range(count):
            if min(own["axes"] + batch * len(space.spare), space.longest) > self._short.capacity:
                self._compress(replica)
                own["axes"] = np.int64(self._short.compressed)
            normals = space.gaussian(replica.rng, batch, int(own["axes"]))
            own["axes"] = np.int64(normals.shape[1])
            normals = widened(normals, self._short.capacity)
            yield self.experiment.problem.distribution.samples(replica.rng, normals, space)

    def _compress(self, replica: Replica) -> None:
        """One rotation, for the weights and every vector that the optimizer keeps."""
        # A run that 0.3.0 saved lacks the inherited state, which its optimizer never used.
        vectors = {name: n for name, n in self._vectors.items() if name in replica.memories[0]}
        held = [replica.at.weights, *(own[name] for own in replica.memories for name in vectors)]
        rows = np.vstack([each.reshape(-1, self._short.capacity) for each in held])
        rows = widened(self.experiment.space.compressed(rows), self._short.capacity)
        width = len(replica.at.weights)
        replica.at.weights[:], rows = rows[:width], rows[width:]
        for own in replica.memories:
            for name, count in vectors.items():
                own[name], rows = rows[:count].reshape(own[name].shape).copy(), rows[count:]


def _vectors_kept(optimizer: Any) -> dict[str, int]:
    """How many vectors each entry of its state holds. They are what grows with the weights."""
    short, long = (first_state(optimizer, np.eye(1, length)[0]) for length in (101, 103))
    found = {}
    for name in sorted(short):
        if (shape := np.shape(short[name])) != np.shape(long[name]):
            if (*shape[:-1], 103) != np.shape(long[name]):
                raise SettingError(
                    f"state {name!r} is neither numbers nor vectors along its last axis, so it "
                    "cannot be kept short: use engine='dense'"
                )
            found[name] = int(np.prod(shape[:-1]))
    return found
