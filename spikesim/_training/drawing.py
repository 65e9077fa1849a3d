"""What an initializer draws one replica's weights with: a space, samples, and rules for signs."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._model.distribution import Distribution
from .._model.objective import OwnObjective, Parameters
from .._model.problem import Problem, changed_law, problem_of, replaced_members
from .._model.space import Space
from .._spec.arrays import Reals
from .._spec.errors import SettingError
from .._spec.limits import MAX_DENSE_BYTES, check_memory

Batches = Iterator[tuple[Reals, Any]]
# Given a generator, a count, and whether labels are wanted: features and labels, in chunks.
Samples = Callable[[np.random.Generator, int, bool], Batches]
_CHUNK_VALUES = 2**20  # sampled at once, so that Ctrl-C is heard


class Drawing(NamedTuple):
    model: Any
    space: Space
    rng: np.random.Generator
    readout: Reals
    bias: Reals
    own_samples: Samples | None  # if the data are not the distribution's fresh Gaussians

    @property
    def problem(self) -> Problem:
        return problem_of(self.model)

    def filled(self, weights: Reals) -> Reals:
        """With uniform unit neurons after these, up to the width."""
        return self.space.with_random(self.rng, weights, len(self.readout))

    def labelled_samples(self, count: int, axes: int) -> Batches:
        """Weights on a few axes see only those, so features need no more."""
        if self.own_samples:
            return self.own_samples(self.rng, count, True)
        normals = (self.rng.standard_normal((rows, axes)) for rows in chunk_sizes(count, axes))
        return (self.problem.distribution.samples(self.rng, each, self.space) for each in normals)

    def spike_overlaps(self, weights: Reals) -> Reals:
        spikes = self.problem.distribution.spikes
        return self.space.split(weights)[0][:, : spikes.shape[1]] @ spikes.T


@functools.singledispatch
def draw_weights(initializer: Any, drawing: Drawing) -> Reals:
    """A row for each neuron. Built-in initializers register theirs."""
    raise NotImplementedError


def chunk_sizes(count: int, d: int) -> Iterator[int]:
    rows = max(_CHUNK_VALUES // d, 1)
    return (min(rows, count - first) for first in range(0, count, rows))


def models_samples(model: Any, rng: np.random.Generator, batch: int) -> Samples | None:
    """Those of a table, or of a subclass with a law of its own."""
    if problem_of(model).distribution.table:
        return table_samples(problem_of(model).distribution)
    if "sample" in replaced_members(model):
        return supplied_samples(model, model.initial_state(rng), batch)
    return fresh_samples(model) if changed_law(model) else None


def fresh_samples(model: Any) -> Samples:
    """From the model's own `features` and `labels`."""

    def draw(rng: np.random.Generator, count: int, labelled: bool) -> Batches:
        for rows in chunk_sizes(count, model.d):
            features = model.features(rng, rows)
            yield features, model.labels(rng, features) if labelled else None

    return draw


def supplied_samples(model: Any, state: dict[str, Any], batch: int) -> Samples:
    """From the model's own `sample`, in the batches that it is written for."""

    def draw(rng: np.random.Generator, count: int, labelled: bool) -> Batches:
        own = {name: np.copy(value)[()] for name, value in state.items()}
        for rows in chunk_sizes(count, model.d):
            batches = [model.sample(rng, batch, own) for _ in range(-(-rows // batch))]
            features, labels = zip(*batches, strict=True)
            yield np.vstack(features)[:rows], np.hstack(labels)[:rows] if labelled else None

    return draw


def table_samples(distribution: Distribution) -> Samples:
    """Some of its table's training rows, chosen at random."""

    def draw(rng: np.random.Generator, count: int, labelled: bool) -> Batches:
        features, labels = distribution.table_sets["train"]
        chosen = np.sort(rng.permutation(len(features))[:count])
        for some in np.split(
            chosen, np.cumsum([*chunk_sizes(len(chosen), features.shape[1])])[:-1]
        ):
            yield features[some], None if labels is None else labels[some]

    return draw


def finite_samples(model: Any, size: int, rows: Callable[[int, int], tuple[Reals, Any]]) -> Samples:
    """Of a set whose samples `rows(first, count)` gives. Beyond it, only features are drawn.

    They are its last samples, which the first epoch meets last. So none is counted twice.
    """

    def draw(rng: np.random.Generator, count: int, labelled: bool) -> Batches:
        first = max(size - count, 0)
        for some in chunk_sizes(size - first, model.d):
            yield rows(first, some)
            first += some
        if not labelled:
            yield from fresh_samples(model)(rng, max(count - size, 0), False)

    return draw


# Unlabelled data leave each neuron's sign open. These are the ways to settle it.


def check_sign_rule(
    user: str, sign: str | None, sign_samples: int, model: Any, source: Any = None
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
    at = Parameters(signs_by_coin(drawing, weights, count), drawing.readout, drawing.bias)  # ties
    chunks = drawing.labelled_samples(samples, weights.shape[1])
    if isinstance(objective, OwnObjective):
        both = at, at._replace(weights=-weights)
        totals = [[len(y) * objective.mean_loss(each, a, y) for each in both] for a, y in chunks]
        return both[np.sum(totals, axis=0).argmin()].weights
    fields = [(a @ weights.T, y) for a, y in chunks]
    u, labels = (np.concatenate(each) for each in zip(*fields, strict=True))
    kept, flipped = (objective.student.activation(v + at.bias) for v in (u, -u))
    outputs = kept @ at.readout
    for neuron in range(count):
        other = outputs + np.multiply.outer(
            flipped[:, neuron] - kept[:, neuron], at.readout[neuron]
        )
        if objective.losses(other, u, labels).sum() < objective.losses(outputs, u, labels).sum():
            weights[neuron], outputs = -weights[neuron], other
    return weights
