"""What an initializer draws one replica's weights with: a space, samples, and rules for signs."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._model.objective import OwnObjective, Parameters
from .._model.problem import BaseModel, Problem, problem_of, replaced_members
from .._model.source import Batch, SetRows, StartSamples, chunk_sizes
from .._model.space import Space
from .._spec.arrays import Reals
from .._spec.errors import SettingError
from .._spec.limits import MAX_DENSE_BYTES, check_memory


class Drawing(NamedTuple):
    model: Any
    space: Space
    rng: np.random.Generator
    readout: Reals
    bias: Reals
    samples: StartSamples | None  # unless the data are fresh Gaussians, which a start draws itself

    @property
    def problem(self) -> Problem:
        return problem_of(self.model)

    def filled(self, weights: Reals) -> Reals:
        """With uniform unit neurons after these, up to the width."""
        return self.space.with_random(self.rng, weights, len(self.readout))

    def labelled_samples(self, count: int, axes: int) -> Iterator[Batch]:
        """Weights on a few axes see only those, so features need no more."""
        if self.samples:
            return self.samples(self.rng, count, True)
        normals = (self.rng.standard_normal((rows, axes)) for rows in chunk_sizes(count, axes))
        return (self.problem.distribution.samples(self.rng, rows, self.space) for rows in normals)

    def spike_overlaps(self, weights: Reals) -> Reals:
        spikes = self.problem.distribution.spikes
        return self.space.split(weights)[0][:, : spikes.shape[1]] @ spikes.T


@functools.singledispatch
def draw_weights(initializer: object, drawing: Drawing) -> Reals:
    """A row for each neuron. Built-in initializers register theirs."""
    raise NotImplementedError


def start_samples(
    model: BaseModel, rng: np.random.Generator, batch: int, set_rows: SetRows | None = None
) -> StartSamples | None:
    """Its source's. A subclass's `sample` is called in the batches that it is written for."""
    if "sample" not in replaced_members(model):
        return problem_of(model).distribution.source.for_start(model, set_rows)
    first_state = model.initial_state(rng)

    def draw(rng: np.random.Generator, count: int, labelled: bool) -> Iterator[Batch]:
        state = {name: np.copy(value)[()] for name, value in first_state.items()}
        for rows in chunk_sizes(count, model.d):
            batches = [model.sample(rng, batch, state) for _ in range(-(-rows // batch))]
            features, labels = zip(*batches, strict=True)
            yield Batch(np.vstack(features)[:rows], np.hstack(labels)[:rows] if labelled else None)

    return draw


# Unlabelled data leave each neuron's sign open. These are the ways to settle it.


def check_sign_rule(
    user: str,
    sign: str | None,
    sign_samples: int,
    model: BaseModel,
    source: BaseModel | None = None,
) -> None:
    problem = problem_of(model)
    labelled = problem.objective.labelled
    if sign == "spike" and not len(problem_of(source or model).distribution.lam):
        others = "sign='labels' or 'random'" if labelled else "sign='random'"
        raise SettingError(
            f"{user} with sign='spike' needs the model's eta and lam, which give it a spike. "
            f"Without one, use {others}."
        )
    if sign == "labels" and problem.student.is_opaque:
        raise SettingError(f"for a JaxModel, give {user} sign='spike' or 'random'")
    if sign == "labels" and not labelled:
        raise SettingError(f"an Autoencoder has no labels: give {user} sign='spike' or 'random'")
    if sign == "labels":
        values = 3 * sign_samples * problem.student.width
        check_memory("the choice of signs", values, MAX_DENSE_BYTES, "Lower `sign_samples`.")


def signs_by_coin(drawing: Drawing, weights: Reals, count: int) -> Reals:
    """Turn the first `count` neurons at random."""
    return signs_towards(weights, drawing.rng.random(count) - 0.5)


def signs_towards(weights: Reals, overlaps: Reals) -> Reals:
    """Turn the first neurons so that these overlaps, one for each, are not negative."""
    for neuron, overlap in enumerate(overlaps.tolist()):
        if overlap < 0:
            weights[neuron] *= -1
    return weights


def signs_by_labels(drawing: Drawing, weights: Reals, count: int, samples: int) -> Reals:
    """Turn each of the first `count` neurons in turn, if that lowers the network's loss."""
    objective = drawing.problem.objective
    # A coin is tossed first, so that a tie leaves the sign random.
    at = Parameters(signs_by_coin(drawing, weights, count), drawing.readout, drawing.bias)
    chunks = drawing.labelled_samples(samples, weights.shape[1])
    if isinstance(objective, OwnObjective):
        both = at, at._replace(weights=-weights)
        totals = [[len(y) * objective.mean_loss(turn, a, y) for turn in both] for a, y in chunks]
        return both[np.sum(totals, axis=0).argmin()].weights
    fields = [(a @ weights.T, y) for a, y in chunks]
    u, labels = (np.concatenate(chunks) for chunks in zip(*fields, strict=True))
    kept, flipped = (objective.student.activation(v + at.bias) for v in (u, -u))
    outputs = kept @ at.readout
    for neuron in range(count):
        change = flipped[:, neuron] - kept[:, neuron]
        other = outputs + np.multiply.outer(change, at.readout[neuron])
        if objective.losses(other, u, labels).sum() < objective.losses(outputs, u, labels).sum():
            weights[neuron], outputs = -weights[neuron], other
    return weights
