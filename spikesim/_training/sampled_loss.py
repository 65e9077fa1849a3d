"""The test loss as a mean over samples, for a law of which theory knows nothing."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np

from .._model.objective import Parameters
from .._model.problem import BaseModel, problem_of
from .._model.source import Batch, chunk_sizes
from .._spec.arrays import Reals

_FEWEST, _MOST = 2**10, 2**13  # samples
_KEPT_VALUES = 2**24  # a larger test set is drawn again for each use
_NEURONS_AT_ONCE = 48
_STANDARD_ERRORS = 2.576  # half of a 99% interval


def sampled_scores(model: BaseModel, students: Parameters, accuracy: bool) -> dict[str, Reals]:
    """`loss` and `loss_error` of each student; and, if asked, `accuracy` and `accuracy_error`."""
    objective, (count, width, d) = problem_of(model).objective, students.weights.shape
    names = ["loss", "accuracy"] if accuracy else ["loss"]
    sums, squares = np.zeros((2, len(names), count))
    size, group = _test_size(d), max(min(_NEURONS_AT_ONCE, _KEPT_VALUES // d) // width, 1)
    with np.errstate(all="ignore"):  # a replica may be blowing up
        for features, labels in _test_set(model):
            for first in range(0, count, group):
                members = students.sliced(slice(first, first + group))
                for k, fields in enumerate(_fields(members.weights, features, group), first):
                    outputs = objective.outputs_at(students.sliced(k), fields)
                    values = [objective.losses(outputs, features, labels)]
                    if accuracy:
                        values.append(objective.right(outputs, labels))
                    sums[:, k] += [np.sum(row) for row in values]
                    squares[:, k] += [np.sum(row * row) for row in values]
        means = sums / size
        errors = _STANDARD_ERRORS * np.sqrt((squares / size - means**2).clip(0) / (size - 1))
    errors[1:] = np.maximum(errors[1:], 4 / size)  # the set may hold none of the rare mistakes
    return dict(zip([*names, *(f"{name}_error" for name in names)], [*means, *errors], strict=True))


def _fields(weights: Reals, features: Reals, group: int) -> Reals:
    """Samples × neurons for each student. BLAS always gets one shape, which fixes its rounding."""
    count, width, d = weights.shape
    padded = np.zeros((group, width, d))
    padded[:count] = weights
    return (padded.reshape(-1, d) @ features.T).reshape(group, width, -1)[:count].mT


def _test_size(d: int) -> int:
    return min(max(_KEPT_VALUES // d, _FEWEST), _MOST)


def _test_set(model: BaseModel) -> Iterable[Batch]:
    """The same samples for every record, replica and seed."""
    return _kept(model) if _test_size(model.d) * model.d <= _KEPT_VALUES else _drawn(model)


def _drawn(model: BaseModel) -> Iterator[Batch]:
    rng = np.random.default_rng(0)
    for rows in chunk_sizes(_test_size(model.d), model.d):
        yield Batch(*model.sample(rng, rows, {}))


@functools.lru_cache(1)
def _kept(model: BaseModel) -> list[Batch]:
    return list(_drawn(model))
