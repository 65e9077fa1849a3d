"""JAX on a lazy set, or on a spectrum. NumPy takes the two products, and JAX the rest of a step.

The loss is symmetric, so it runs in the model's coordinates, and only the update in a basis.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import attrs
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._compile import streams
from ..._model.bases import Basis
from ..._model.jax_model import jax_settings
from ..._model.lazy import LazyFeatures, LazySampler
from ..._model.objective import Parameters
from ..._model.source import Batch, Epochs, StartSamples
from ..._plugins.registry import blame
from ..._spec.arrays import Arrays, Integers, Reals, Words
from ..._training.experiment import Experiment
from ..engine import Start, stops_within
from ..lazy.engines import Replaying
from ..numpy.measuring import measure, measure_sets
from ..tracker import LARGEST, LIVE, Tracker, note_arrival
from .engine import TESTING, TRAINING, JaxEngine
from .program import Plan, Program, plan_of
from .scoring import Scorer
from .stepping import FOR_SMALL_ARRAYS, on_batch, undefined_loss


class _Samples(NamedTuple):
    features: LazyFeatures  # a row for each token
    rest: Arrays  # the other arrays of a batch, with a row for each sample
    tokens: tuple[int, ...]  # the shape of a sample's tokens

    def taken(self, places: Integers) -> "_Samples":
        rows = np.arange(len(self.features)).reshape(-1, *self.tokens)[places].ravel()
        rest = {name: array[places] for name, array in self.rest.items()}
        return _Samples(self.features[rows], rest, self.tokens)

    def seen_by(self, weights: Reals) -> Arrays:
        """As a batch, with the fields in place of the features."""
        fields = (self.features @ weights.T).reshape(-1, *self.tokens, len(weights))
        return self.rest | {"features": fields}


class _Sampler:
    """Lazy samples, with all else that a program's batch holds."""

    def __init__(self, experiment: Experiment, program: Program) -> None:
        self._law, self._shapes = experiment.problem.distribution, program.batch_shapes
        self._lazy = LazySampler(self._law, experiment.space.as_whole)
        self._tokens = self._shapes["features"].shape[1:-1]
        self._directions = self._lazy.frame[: self._law.rank]

    def draw(self, rng: np.random.Generator, count: int, weights: Reals | None = None) -> _Samples:
        """Samples that only these weights will meet, or any weights if there are none."""
        rows = count * int(np.prod(self._tokens))
        if weights is None:
            features, labels = self._lazy.training_set(rng, rows)
        else:
            span = weights if self._law.teacher else np.vstack([weights, self._directions])
            features, labels = self._lazy.batch(rng, rows, span)
        rest = {"labels": labels, "cluster": features.cluster}
        if "latents" in self._shapes:
            rest["latents"] = features @ self._directions.T
        shaped = {
            name: array.reshape(count, *self._shapes[name].shape[1:])
            for name, array in rest.items()
            if name in self._shapes
        }
        return _Samples(features, shaped, self._tokens)


class _Scorer(Scorer):
    """Its `params` begin with the Gram matrix of `weights`, which is set before each `fill`."""

    weights: Reals
    training_set: _Samples | None

    def __init__(self, experiment: Experiment, program: Program, plan: Plan) -> None:
        super().__init__(experiment, program, plan)
        self._lazy = _Sampler(experiment, program)

    def _compiled(self, name: str) -> Callable[..., Array]:
        return super()._compiled(self._program.of_fields(name))

    def _batches_of_set(self, name: str, words: Words, test_words: Words) -> Iterable[Arrays]:
        return self._drawn(name, words, test_words)

    def _drawn(self, name: str, words: Words, test_words: Words) -> Iterator[Arrays]:
        size, samples = self._size(name), self.training_set
        if name == "test" or samples is None:
            samples = self._lazy.draw(np.random.default_rng(words.ravel()), size, self.weights)
        arrays = samples.seen_by(self.weights)
        for places in self._pieces(size):
            yield {name: array[places[:, 0]] for name, array in arrays.items()}


@attrs.define
class _Replica:
    number: int
    carried: list[Reals]
    basis: Basis | None
    words: Words
    rng: np.random.Generator

    def unturned(self, weights: Reals) -> Reals:
        return self.basis.undone(np.asarray(weights)) if self.basis else np.asarray(weights)


def _gradient(
    program: Program,
    plan: Plan,
    params: list[Array],
    drawn: dict[str, Array],
    key: Array,
    step: Array,
) -> list[Array]:
    return on_batch(program, "gradient of fields", plan, params, drawn, key, step, None)


def _update(program: Program, *arrays: Array) -> tuple[list[Array], Array]:
    """What is carried, and 1 if the replica blew up, 2 if its loss was undefined, or else 0."""
    carried, count = program.function("update", True)(*arrays), len(program.parameters)
    value, *slopes, _ = arrays[len(carried) :]
    is_undefined = jnp.isnan(value) & jnp.isfinite(sum(slope.sum() for slope in slopes))
    is_finite = sum((array * array).sum() for array in carried[:count]) < LARGEST
    return carried, jnp.where(is_finite, 2 * is_undefined, 1)


class LazyJaxEngine(JaxEngine):
    _set: _Samples | None = None
    _epochs: Epochs

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment, plan_of(experiment, whole=True))
        self.group, self._lazy = 1, _Sampler(experiment, self._program)
        self._precondition = None
        if experiment.rule.precondition:
            self._precondition = self._law.preconditioner(self._plan.space, self._plan.length)

    def _new_scorer(self) -> Scorer:
        return _Scorer(self.experiment, self._program, self._plan)

    def prepare(self, tracker: Tracker, replicas: int) -> None:
        super().prepare(tracker, replicas)
        note_arrival.prepare(tracker, 0, 0)
        self.least_work = self.first_work = 1

    def _compile_steps(self, params: list[jax.ShapeDtypeStruct]) -> None:
        program, plan = self._program, self._plan
        self._gradient = program.compiled(
            "lazy gradient",
            lambda given: functools.partial(_gradient, given, plan),
            True,
            [program.of_fields("gradient")],
            None,
            **FOR_SMALL_ARRAYS,
        )
        self._update = program.compiled(
            "lazy update", lambda given: functools.partial(_update, given), True, ["update"]
        )

    def begin(self, start: Start, words: Words) -> Arrays:
        rng = streams.restore(streams.new_generator(), words[:4])
        return super().begin(start, words) | {"streams": streams.capture(rng)}

    def read(self, state: Arrays, number: int) -> _Replica:
        carried = [rows[0] for rows in self._carried(state, np.array([number]))]
        rng = streams.restore(streams.new_generator(), state["streams"][number])
        words = state["engine.words"][number]
        return _Replica(number, carried, self.bases.of(state, number), words, rng)

    def advance(
        self, tracker: Tracker, state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        before = tracker.steps_done[members]
        stops = stops_within(before, ends, work)
        with jax_settings(), np.errstate(all="ignore"), blame(self.experiment.model):
            for number, stop in zip(members.tolist(), stops.tolist(), strict=True):
                self._train(tracker, state, self.read(state, number), stop)
        return int((tracker.steps_done[members] - before).max())

    def _train(self, tracker: Tracker, state: Arrays, replica: _Replica, stop: int) -> None:
        number, members = replica.number, np.array([replica.number])
        pauses = [tracker.record_steps, *([tracker.look_steps] if tracker.looked.size else [])]
        for step in range(tracker.steps_done[number] + 1, stop + 1):
            if tracker.status[number] != LIVE or self.abandoned[0]:
                return
            is_blown = self._step(replica, step - 1)
            is_due = is_blown or step == stop or any(step in steps for steps in pauses)
            if len(tracker.levels) and not is_due:
                self._watch(tracker, replica, step)
            if is_due or tracker.status[number] != LIVE:
                self._store(state, members, [np.asarray(array)[None] for array in replica.carried])
                state["streams"][number] = streams.capture(replica.rng)
                tracker.steps_done[number] = step
                self._note(tracker, state, members, np.array([step]), np.array([is_blown]))

    def _watch(self, tracker: Tracker, replica: _Replica, step: int) -> None:
        """Show the tracker the headline."""
        weights, *small = replica.carried[: len(self._program.parameters)]
        at = self._at(replica.unturned(weights)[None], [np.asarray(x)[None] for x in small])
        measure(self.experiment, self._plan.space, at, tracker.current[replica.number, None], False)
        note_arrival(tracker, replica.number, step)

    def _step(self, replica: _Replica, step: int) -> bool:
        """Take one, and return whether the replica blew up."""
        program, samples = self._program, self._set
        if samples and program.batch < (size := self._law.set_size or 0):
            samples = samples.taken(np.arange(size)[self._epochs.batch(step)])
        if samples and program.trained.start:  # or a record would change what the set is asked
            samples.seen_by(replica.unturned(replica.carried[0]))
        key = replica.words[TRAINING][-1:].view(np.uint32)
        for _ in range(program.rule.repeats):
            turned, *small = replica.carried[program.trained]
            weights = replica.unturned(turned)
            only = weights if program.rule.repeats == 1 else None
            samples = samples or self._lazy.draw(replica.rng, program.batch, only)
            params, drawn = [weights @ weights.T, *small], samples.seen_by(weights)
            value, mixing, factors, *others = self._gradient(params, drawn, key, step)
            slope = np.asarray(factors) @ samples.features + np.asarray(mixing) @ weights
            if self._precondition:
                self._precondition(slope)
            if replica.basis:
                slope = replica.basis.applied(slope)
            replica.carried, trouble = self._update(*replica.carried, value, slope, *others, step)
            if (trouble := np.asarray(trouble).item()) == 2:
                raise undefined_loss(f"in step {step + 1:,}")
        return bool(trouble)

    def _measure_losses(
        self, row: Reals, state: Arrays, number: int, params: list[Reals], at: Parameters, step: int
    ) -> None:
        # The very bits that the next step will ask the set about, so that a record draws nothing.
        weights = self.read(state, number).unturned(params[0])
        if isinstance(scorer := self._scorer, _Scorer):
            words, params = state["engine.words"][number], [weights @ weights.T, *params[1:]]
            scorer.weights, scorer.training_set = weights, self._set
            scorer.fill(row, params, words[TRAINING], words[TESTING], None, step)
            scorer.training_set = None
        elif self._set:
            sets = {"train": Batch(self._set.features, self._set.rest["labels"])}
            measure_sets(self.experiment, at._replace(weights=weights), sets, row)


class LazyJaxSetEngine(Replaying[_Replica], LazyJaxEngine):
    def start_samples(self, words: Words) -> StartSamples | None:
        self._set = self._replica = None  # first, so that two sets are never held at once
        self._set = self._lazy.draw(np.random.default_rng(words[TRAINING]), self._law.set_size or 0)
        self._epochs = Epochs(self._law.source, self._program.batch, words)
        return super().start_samples(words)

    def set_rows(self, words: Words, first: int, count: int) -> Batch:
        """Of a sequence, a start sees the first token."""
        assert self._set
        rows = np.arange(first, first + count) * int(np.prod(self._set.tokens))
        labels = self._set.rest["labels"].ravel() if "labels" in self._set.rest else None
        return Batch(self._set.features, labels).taken(rows)

    def _repeat(self, replica: _Replica, step: int) -> None:
        with jax_settings(), blame(self.experiment.model):
            self._step(replica, step)

    def _is_as_saved(self, state: Arrays, replica: _Replica) -> bool:
        saved = LazyJaxEngine.read(self, state, replica.number)
        return np.array_equal(saved.carried[0], replica.carried[0])
