"""A plugin's model or optimizer on vectors of length d."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._compile import streams
from ..._model.data import Finite, Table
from ..._model.problem import Parameters, changed_law, replaced_members
from ..._plugins.blame import blame
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._training import drawing
from ..._training.experiment import Experiment
from .stepping import PythonEngine, Replica


class PythonDenseEngine(PythonEngine):
    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self.stream_words = 8 if experiment.problem.data else 4  # the others are for the set
        self._sets: dict[bytes, tuple[Reals, Any]] = {}
        self._orders: dict[int, tuple[int, Integers]] = {}
        noise = experiment.problem.noise
        self._all_normal = not changed_law(experiment.model) and isinstance(noise, float)

    def own_samples(self, words: Words) -> drawing.Samples | None:
        model, data = self.experiment.model, self.experiment.problem.data
        if isinstance(data, Finite):

            def rows(first: int, count: int) -> tuple[Reals, Any]:
                return _taken(self._training_set(words[4:]), slice(first, first + count))

            return drawing.finite_samples(model, data.samples, rows)
        if "sample" in replaced_members(model):
            with blame(model):
                state = model.initial_state(streams.restore(streams.new_generator(), words[:4]))
            return drawing.supplied_samples(model, state, self.experiment.rule.batch)
        if data:
            return drawing.table_samples(data)
        return drawing.fresh_samples(model) if changed_law(model) else None

    def begin(self, start: Parameters, words: Words) -> dict[str, Any]:
        return super().begin(start, words) | ({"engine.words": words[4:]} if len(words) > 4 else {})

    def read_weights(self, state: Arrays, replica: int) -> Reals:
        return np.array(state["weights"][replica], ndmin=2)

    def weights_row(self, weights: Reals) -> dict[str, Any]:
        return {"weights": weights[0] if self._is_neuron else weights}

    def _training_set(self, words: Words) -> tuple[Reals, Any]:
        data = self.experiment.problem.data
        if isinstance(data, Table):
            return data.train_features, data.train_labels
        assert data
        if (key := words.tobytes()) not in self._sets:
            rng = streams.restore(streams.new_generator(), words)
            self._sets[key] = self.experiment.model.sample(rng, data.samples, {})
        return self._sets[key]

    def sets(self, replica: Replica) -> dict[str, tuple[Reals, Any]]:
        if not (data := self.experiment.problem.data):
            return {}
        held = {"test": (data.test_features, data.test_labels)} if isinstance(data, Table) else {}
        return {"train": self._training_set(replica.own["engine"]["words"])} | held

    def batches(self, replica: Replica, step: int, count: int) -> Iterator[tuple[Reals, Any]]:
        model, batch = self.experiment.model, self.experiment.rule.batch
        if self.experiment.problem.data:
            return (self._from_set(replica, each) for each in range(step, step + count))
        if self._all_normal:
            return self._drawn_at_once(replica.rng, count)
        return (model.sample(replica.rng, batch, replica.own["model"]) for _ in range(count))

    def _drawn_at_once(self, rng: np.random.Generator, count: int) -> Iterator[tuple[Reals, Any]]:
        """The very numbers that `model.sample` would give, step after step."""
        problem, batch = self.experiment.problem, self.experiment.rule.batch
        assert isinstance(problem.noise, float)
        normals = rng.standard_normal((count, batch * (problem.d + (problem.noise > 0))))
        features, noise = np.split(normals, [batch * problem.d], axis=1)
        features = problem.features.stretched(features.reshape(count, batch, problem.d))
        if not problem.teacher:
            return ((rows, None) for rows in features)
        labels = problem.teacher(features[..., : problem.teacher.rank])
        return zip(features, labels + problem.noise * noise if noise.size else labels, strict=True)

    def _from_set(self, replica: Replica, step: int) -> tuple[Reals, Any]:
        words, batch = replica.own["engine"]["words"], self.experiment.rule.batch
        whole = self._training_set(words)
        epoch, within = divmod(step, -(-len(whole[0]) // batch))
        if batch >= len(whole[0]):
            return whole
        if self._orders.get(replica.number, (-1,))[0] != epoch:
            keys = np.random.Philox(key=words[:2], counter=epoch << 64).random_raw(len(whole[0]))
            is_new = epoch == 0 and isinstance(self.experiment.problem.data, Finite)
            self._orders[replica.number] = (
                epoch,
                np.argsort(0 * keys if is_new else keys, kind="stable"),
            )
        return _taken(whole, self._orders[replica.number][1][within * batch :][:batch])


def _taken(samples: tuple[Reals, Any], chosen: Any) -> tuple[Reals, Any]:
    features, labels = samples
    return features[chosen], None if labels is None else labels[chosen]
