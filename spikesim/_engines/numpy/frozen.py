"""Frozen neurons on fresh Gaussian samples, whose steps need neither the weights nor the samples.

The fields are Gaussian with a fixed covariance, so one product with a root of that makes them for
a whole block of steps. Blocks begin at fixed steps, since BLAS rounds a row by its place.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._compile import streams
from ..._model.lazy import FixedFields
from ..._model.objective import Parameters
from ..._model.source import Batch
from ..._model.space import widened
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._spec.errors import SpikesimError
from ..._spec.update_rule import Pieces, size_at
from ..._training.experiment import Experiment
from ..._training.optimizers import method_of
from ..engine import Start
from ..tracker import Tracker
from . import kernels, updates
from .stepping import NumPyEngine, Replica

_BLOCK_FIELDS, _FEWEST_SAMPLES = 2**17, 256  # in a block
_KEPT = "velocity", "square"


class _Known(NamedTuple):
    """`Features` of which only the fields have been drawn."""

    fields: Reals

    def __matmul__(self, weights: Reals) -> Reals:
        return self.fields.copy()


class FrozenEngine(NumPyEngine):
    has_samples = False

    def __init__(self, experiment: Experiment, whole: bool) -> None:
        self.whole = whole
        super().__init__(experiment)
        width, batch = experiment.problem.student.width, experiment.rule.batch
        self._block = max(max(_BLOCK_FIELDS // width, _FEWEST_SAMPLES) // batch, 1)  # in steps
        self.least_work = self._block
        self.takes_threads = self.calls is not None
        self._length = experiment.space.budget(width, 0).compressed
        self._laws: dict[int, FixedFields] = {}  # of each replica's fields

    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        if not self.whole:
            start = start._replace(weights=widened(start.weights, self._length))
        return super().begin(start, words) | {"engine.key": words[:2]}

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        super().prepare(tracker, replicas)
        if self.calls:
            rows, stack = np.zeros((2, 2)), np.zeros((2, 2, 2))
            given = stack, stack, stack, rows, rows, 0, self._numbers, rows, self.calls
            kernels.train_top.prepare(*given)

    def steps_at_once(self, replica: Replica, first: int) -> int:
        return self._block - first % self._block

    def _fields(self, replica: Replica, step: int, count: int) -> tuple[Reals, Reals]:
        """Those of these steps of one block, and the labels, with a first axis over the steps."""
        number, within = divmod(step, self._block)
        if replica.number not in self._laws:
            law = self.experiment.problem.distribution
            self._laws[replica.number] = FixedFields(law, self.space, replica.at.weights)
        key, batch = replica.states["engine"]["key"], self.experiment.rule.batch
        words = np.random.Philox(key=key, counter=number << 64).random_raw(4)
        rng = streams.restore(updates.QuickGenerator(), words)
        fields, labels = self._laws[replica.number].draw(rng, self._block * batch)
        steps = slice(within, within + count)
        return fields.reshape(self._block, batch, -1)[steps], labels.reshape(-1, batch)[steps]

    def batches(self, replica: Replica, step: int, count: int) -> Iterator[Batch]:
        fields, labels = self._fields(replica, step, count)
        return map(Batch, map(_Known, fields), labels)

    def take_steps(
        self, replica: Replica, first: int, count: int
    ) -> tuple[Parameters, SpikesimError | None]:
        if not self.calls:
            return super().take_steps(replica, first, count)
        at, rule = replica.at, self.experiment.rule
        top = np.zeros((3, 2, len(at.bias)))
        trail = np.empty((count, 2 if "bias" in self.trained else 1, len(at.bias)))
        places = [(top[0, 0], at.readout), (top[0, 1], at.bias)]
        for which, name in enumerate(("readout", "bias")):
            memory = replica.states.get(name, {})
            places += [(top[k, which], memory[v]) for k, v in enumerate(_KEPT, 1) if v in memory]
            if "count" in memory:
                memory["count"] += count * rule.repeats
        for copy, array in places:
            copy[:] = array
        sizes = np.array([_sizes(p, first, count) for p in (rule.readout_sizes, rule.bias_sizes)])
        kernels.train_top(
            trail,
            top,
            *self._fields(replica, first, count),
            sizes,
            first * rule.repeats,
            self._numbers,
            updates.new_work(len(at.bias)),
            self.calls,
        )
        for copy, array in places:
            array[:] = copy
        weights, _, bias = (np.broadcast_to(array, (count, *array.shape)) for array in at)
        bias = trail[:, 1] if "bias" in self.trained else bias
        return Parameters(weights, trail[:, 0], bias), None

    @functools.cached_property
    def _numbers(self) -> tuple[int | float, ...]:
        """The rule, as `train_top` takes it."""
        rule, trains = self.experiment.rule, [name in self.trained for name in ("readout", "bias")]
        numbers = rule.weight_decay, rule.momentum, *(rule.adam or (0.0, 0.0))
        return method_of(rule), rule.repeats, *trains, *map(float, numbers)

    def fill_rows(
        self, trail: Parameters, places: Integers, rows: Reals, everything: bool, squares: Arrays
    ) -> None:
        """Only the start has the weights' `squares`, and only there need they be measured."""
        if "weights" in squares:
            super().fill_rows(trail, places, rows, everything, squares)
        arrays = self.experiment.layout.split(rows)
        arrays["readout"][:], arrays["bias"][:] = trail.readout[places], trail.bias[places]


def _sizes(pieces: Pieces, first: int, count: int) -> Reals:
    if len(pieces) == 1:
        return np.full(count, pieces[0][1], float)
    return np.array([size_at(pieces, step) for step in range(first, first + count)], float)
