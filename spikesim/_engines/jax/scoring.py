"""A `JaxModel`'s loss and metrics at the records, on fresh samples or on a set.

A loss may compare the samples of a batch, so it always gets batches of the training's size.
Fresh samples are new at each record. Short vectors could not meet the same ones again, and whole
vectors must give the same law.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import stdtrit

from ..._model.jax_model import jax_settings
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._training.experiment import Experiment
from .program import Plan, Program, drawn_shapes
from .sampling import Sampler
from .stepping import compressed, on_batch, undefined_loss

_TEST_SAMPLES, _FEWEST_BATCHES = 1024, 8
_VALUES_AT_ONCE, _KEPT_VALUES = 2**20, 2**25


def _scores(
    program: Program, name: str, plan: Plan, length: int, params: list[Array], *batches: Any
) -> Array:
    """A row for each batch: the loss, then the metrics or, for "gradient", each slope's sum."""
    (weights, *small), (drawn, numbers, key, basis) = params, batches
    if plan.compresses:
        weights = compressed(weights[None], plan.space)[0, :, :length]

    def of_batch(drawn: dict[str, Array], number: Array) -> Array:
        outputs = on_batch(program, name, plan, [weights, *small], drawn, key, number, basis)
        return jnp.stack([output.sum() for output in outputs])

    return jax.vmap(of_batch)(drawn, numbers)


class Scorer:
    def __init__(self, experiment: Experiment, program: Program, plan: Plan) -> None:
        self._experiment, self._program, self._plan = experiment, program, plan
        self._levels, self._length = plan.held, plan.length
        if plan.compresses:  # each batch opens its axes anew, beyond those of the weights
            self._levels = experiment.problem.student.width
            beyond = (self._levels + plan.opened) * len(plan.space.spare)
            self._length = plan.space.named_axes + beyond
        self._values, sums = plan.opened * self._length, 0
        if plan.deviations:
            self._length, self._values, sums = plan.length, plan.step_values, plan.opened
        self._sampler = Sampler(experiment.model, plan.space, self._length, sums)
        self._names = set(drawn_shapes(program, plan))
        self._kept: dict[tuple[str, bytes], list[Arrays]] = {}
        self._room = _KEPT_VALUES
        with jax_settings():
            self._scores = self._compiled("scores")

    def _compiled(self, name: str) -> Callable[..., Array]:
        # The shared function must not hold `self`, which keeps batches.
        plan, length = self._plan, self._length
        return self._program.compiled(
            (name, plan.key, length),
            lambda given: functools.partial(_scores, given, name, plan, length),
            plan.space.whole,
            [self._program.of_fields(name) if plan.deviations else name],
        )

    def _refuse_undefined(self, params: list[Reals], drawn: Arrays, *others: object) -> None:
        """As in training, a NaN with a finite gradient is a mistake and not a divergence."""
        # The gradient is traced for whole batches, so a short one repeats its samples.
        if len(places := np.arange(self._program.batch)) > drawn["features"].shape[1]:
            drawn = {name: array.take(places, 1, mode="wrap") for name, array in drawn.items()}
        rows = np.asarray(self._compiled("gradient")(params, drawn, *others))
        if (np.isnan(rows[:, 0]) & np.isfinite(rows[:, 1:]).all(1)).any():
            raise undefined_loss("on the samples that measure it")

    def fill(
        self,
        row: Reals,
        params: list[Reals],
        words: Words,
        test_words: Words,
        basis: Reals | None,
        step: int,
    ) -> None:
        """The losses and metrics in a replica's row. The last of the words is a JAX key."""
        arrays = self._experiment.layout.split(row)
        for name in "train", "test":
            if f"{name}_loss" not in arrays:
                continue
            scores, sizes = [], list[int]()
            if name == "train" or self._experiment.problem.distribution.table:
                batches = self._batches_of_set(name, words, test_words)
            else:
                seed = np.random.SeedSequence(test_words.tolist(), spawn_key=[step])
                test_words = seed.generate_state(2 * len(test_words)).view(np.uint64)
                batches = self._drawn(name, test_words[None], test_words[None])
            key = test_words[-1:].view(np.uint32)
            for drawn in batches:
                count, size = drawn["features"].shape[:2]
                numbers = len(sizes) + np.arange(count)
                scores.append(np.asarray(self._scores(params, drawn, numbers, key, basis)))
                if np.isnan(scores[-1][:, 0]).any():
                    self._refuse_undefined(params, drawn, numbers, key, basis)
                sizes += [size] * count
            values = np.concatenate(scores)
            loss, *metrics = np.average(values, 0, sizes)
            arrays[f"{name}_loss"][...] = np.inf if np.isnan(loss) else loss
            if name == "test":
                for metric, value in zip(self._program.metrics, metrics, strict=True):
                    arrays[metric][...] = value
                if "test_loss_error" in arrays:
                    error = values[:, 0].std(ddof=1) / math.sqrt(len(values))
                    arrays["test_loss_error"][...] = stdtrit(len(values) - 1, 0.995) * error

    def _batches_of_set(self, name: str, words: Words, test_words: Words) -> Iterable[Arrays]:
        """They are the same at every record, so as many as there is room for are kept."""
        if (key := (name, words.tobytes())) in self._kept:
            return self._kept[key]
        drawn = self._drawn(name, words[None], test_words[None])
        values = self._values * -(-self._size(name) // self._program.batch)
        if values > self._room:
            return drawn
        self._room -= values
        return self._kept.setdefault(key, list(drawn))

    def _size(self, name: str) -> int:
        law, batch = self._experiment.problem.distribution, self._program.batch
        if law.table:
            return len(law.table_sets[name][0])
        fresh = batch * max(-(-_TEST_SAMPLES // batch), _FEWEST_BATCHES)
        return law.set_size or 0 if name == "train" else fresh

    def _drawn(self, name: str, words: Words, test_words: Words) -> Iterator[Arrays]:
        sampler = self._sampler
        for places in self._pieces(self._size(name)):
            if self._experiment.problem.distribution.table:
                drawn = sampler.of_set(words, places, name)
            else:
                drawn = sampler.samples(words, places, self._levels)
            drawn = sampler.with_gaussians(drawn, test_words, places[..., 0], self._levels)
            yield {k: v[:, 0] for k, v in drawn.items() if k in self._names}

    def _pieces(self, size: int) -> list[Integers]:
        """The places of so many samples, as some batches at a time for one replica."""
        batch = self._program.batch
        full, at_once = size // batch * batch, batch * max(_VALUES_AT_ONCE // self._values, 1)
        pieces = [np.arange(k, min(k + at_once, full)) for k in range(0, full, at_once)]
        if full < size:
            pieces.append(np.arange(full, size))
        return [piece.reshape(-1, 1, min(batch, len(piece))) for piece in pieces]
