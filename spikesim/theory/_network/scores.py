"""How good a student is on fresh data: its loss, its accuracy, and the loss of its best readout."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import attrs
import numpy as np

from ..._model.activation import SIGN, formula_of
from ..._model.losses import loss_of
from ..._model.objective import Classification, Objective
from ..._model.problem import Problem
from ..._model.teacher import noise_std, with_noise
from ..._spec.arrays import Integers, Reals
from ..._spec.interruption import may_stop_here
from .._gaussian.hermite import GRIDS, Expander
from .._gaussian.pairs import Units, pair_product
from .._state import FrozenState, State, diagonal
from .means import SampleMeans, pair_means
from .readouts import fitted_readout, pivoted_root, ridge_solution

_DEGREE = 64
_SETS, _POINTS = 8, 512
_MOST_POINTS = 8192  # in a set, however many clusters there are
_STANDARD_ERRORS = 3.5  # the 99% interval of Student's t, for that many sets
_SAMPLING_ERROR = 1e-4  # relative; sampling seldom does better
_CHUNK = 2**16  # values at once, so that the work stays in the processor's cache
_ROWS_AT_ONCE = 256  # drawn whole, so that a probe's samples are the first of any larger number
_KEEP_SIGNS = ("sign", "tanh", "erf", "scaled_erf")
_Students = TypeVar("_Students", State, FrozenState)


def scores(problem: Problem, states: _Students, accuracy: bool = False) -> dict[str, Reals]:
    """`loss` and `loss_error`; and for labels ±1, if asked, `accuracy` and `accuracy_error`.

    The loss is a sum over pairs if it can be, and sampled where that is more accurate. Every sum
    runs within one student, so its bits do not depend on which others are in the call.
    """
    count, width = len(states.readout), problem.student.width
    table = np.full((4, count), np.nan)
    loss, error, chance, chance_error = table
    if pairs := pair_means(problem, _DEGREE):
        work = width * (width + problem.distribution.rank + GRIDS[0] * (not pairs.exact))
        table[:2] = _in_chunks(pairs.loss, states, work, 2)
    rough = ~(error <= _SAMPLING_ERROR * np.abs(loss))
    counted = accuracy and not _is_perceptron(problem)
    if (needed := rough | counted).any():
        sampled = np.full((4, count), np.nan)
        sampled[:, needed] = _sampled(problem, states.take(needed))
        table[:2] = np.where(rough & ~(error <= sampled[1]), sampled[:2], table[:2])
        # All sets agree if none of them meets a rare mistake.
        table[2:] = sampled[2].clip(0, 1), np.maximum(sampled[3], 4 / (_SETS * _POINTS))
    if accuracy and not counted:
        table[2:] = _in_chunks(functools.partial(_perceptron_accuracy, problem), states, 1, 2)
    if not problem.objective.labelled:
        loss += _mean_square_length(problem)
    elif problem.student.outputs == 1 and problem.objective.loss.is_square:
        loss += noise_std(problem.distribution) ** 2
    more = {"accuracy": chance, "accuracy_error": chance_error} if accuracy else {}
    return {"loss": loss, "loss_error": error} | more


def _mean_square_length(problem: Problem) -> float:
    law = problem.distribution
    trace = (law.blocks.variances @ law.blocks.sizes if law.blocks else problem.d) + law.lam.sum()
    if not (mixture := law.clusters):
        return trace
    return mixture.weights @ (mixture.scales**2 * trace + (mixture.means**2).sum(1))


def _is_perceptron(problem: Problem) -> bool:
    """Whether one neuron's sign is compared with that of one direction."""
    teacher, student = problem.distribution.teacher, problem.student.activation
    if problem.distribution.clusters:
        return False
    if not teacher or teacher.readout != (1.0,) or problem.student.width > 1:
        return False
    student_kind, teacher_kind = ((formula_of(f) or ("",))[0] for f in (student, teacher.link))
    keeps_signs = student_kind in _KEEP_SIGNS or student.coefficients == (0, 1)
    return teacher_kind == "sign" and keeps_signs


def _perceptron_accuracy(problem: Problem, states: _Students) -> tuple[Reals, Reals]:
    assert not isinstance(states, FrozenState)  # it has many neurons
    sign, covariance = Expander(SIGN), problem.distribution.covariance()
    stretched = states.inside @ covariance
    variance = (stretched * states.inside).sum(-1) + states.outside[..., 0]
    student = Units(sign, states.bias, variance)
    teacher = Units(sign, np.zeros(1), covariance[0, :1])
    agreement = pair_product(student, teacher, stretched[..., :1], 0)[0][:, 0, 0]
    silent = (states.readout == 0) | ((variance == 0) & (states.bias == 0))
    chance = np.where(silent[:, 0], 0.5, (1 + np.sign(states.readout[:, 0]) * agreement) / 2)
    return chance, 0 * chance


@functools.lru_cache(1)  # a run asks again at each record
def _samples_of(problem: Problem) -> SampleMeans:
    axes = problem.distribution.teacher.rank if problem.distribution.teacher else 0
    return SampleMeans(problem, _POINTS, range(_SETS), axes, _MOST_POINTS)


def _sampled(problem: Problem, states: _Students) -> Reals:
    samples = _samples_of(problem)

    def estimate(chunk: _Students) -> Iterator[Reals]:
        for sets in samples.scores(chunk):
            yield from _mean_and_error(sets)

    return _in_chunks(estimate, states, problem.student.width * len(samples.weights), 4)


def _mean_and_error(sets: Reals) -> tuple[Reals, Reals]:
    return sets.mean(-1), _STANDARD_ERRORS * sets.std(-1, ddof=1) / math.sqrt(_SETS)


def _in_chunks(
    estimate: Callable[[_Students], Iterable[Reals]], states: _Students, work: int, outputs: int
) -> Reals:
    """A row for each output. A student that has blown up gets NaN."""
    rows = np.full((outputs, len(states.readout)), np.nan)
    sound, size = _sound(states), max(_CHUNK // work, 1)
    with np.errstate(all="ignore"):
        for first in range(0, len(sound), size):
            may_stop_here()
            chunk = sound[first : first + size]
            rows[:, chunk] = list(estimate(states.take(chunk)))
    return rows


def _sound(states: State | FrozenState) -> Integers:
    """The students that have not blown up."""
    parts = [states.readout] if isinstance(states, FrozenState) else states
    sizes = [np.abs(part).max(tuple(range(1, part.ndim))) for part in parts]
    return np.flatnonzero(np.max(sizes, 0) < 1e100)


def probe_scores(problem: Problem, states: State, ridge: float) -> dict[str, Reals]:
    """`loss` and `loss_error`, of the best readout under the square loss."""
    problem, width = _under_square_loss(problem), problem.student.width
    if pairs := pair_means(problem, _DEGREE):
        work = width * (width + problem.distribution.rank + GRIDS[0] * (not pairs.exact))
        estimate = functools.partial(pairs.best_readout_loss, ridge=ridge)
        loss, error = _in_chunks(estimate, states, work, 2)
    else:
        loss, error = _sampled_probe(problem, states, ridge)
    return {"loss": loss + noise_std(problem.distribution) ** 2, "loss_error": error}


def _under_square_loss(problem: Problem) -> Problem:
    kind = Classification if problem.student.outputs > 1 else Objective
    return attrs.evolve(problem, objective=kind(problem.student, loss_of("square")))


def _targets(problem: Problem, labels: Reals) -> Reals:
    """A column for each output."""
    objective = problem.objective
    return objective.targets(labels) if isinstance(objective, Classification) else labels[:, None]


def _sampled_probe(problem: Problem, states: State, ridge: float) -> Reals:
    """The readout is fitted to other points than those that judge it."""
    teacher = problem.distribution.teacher
    count = max(2 * _POINTS, 8 << problem.student.width.bit_length())
    fit, judge = (
        SampleMeans(problem, count, range(first, first + _SETS), teacher.rank if teacher else 0)
        for first in (_SETS, 0)
    )

    def estimate(chunk: State) -> tuple[Reals, Reals]:
        values = fit.values(chunk)
        weighted = values * (fit.weights / _SETS)
        readout = ridge_solution(
            weighted @ values.mT, weighted @ _targets(problem, fit.labels), ridge
        )
        errors = judge.values(chunk).mT @ readout - _targets(problem, judge.labels)
        return _mean_and_error(judge.by_set((errors**2).sum(-1)))

    return _in_chunks(estimate, states, problem.student.width * len(fit.weights), 2)


def probe_on_samples(
    problem: Problem,
    states: State,
    ridge: float | None,
    samples: int,
    seeds: Sequence[np.random.SeedSequence],
) -> dict[str, Reals]:
    """`loss` and `loss_error`, of a readout that is fitted to each student's fresh samples."""
    problem, outputs = _under_square_loss(problem), problem.student.outputs
    readouts = np.full((*states.bias.shape, outputs), np.nan)
    with np.errstate(all="ignore"):
        for record in _sound(states).tolist():
            rng = np.random.default_rng(seeds[record])
            values, labels = _fresh_rows(problem, states.take(record), rng, samples)
            penalty = None if ridge is None else ridge * samples
            readouts[record] = fitted_readout(values, _targets(problem, labels), penalty)
    return scores(problem, states._replace(readout=readouts if outputs > 1 else readouts[..., 0]))


def _fresh_rows(
    problem: Problem, state: State, rng: np.random.Generator, count: int
) -> tuple[Reals, Reals]:
    """The neurons' values on fresh samples, and the labels. Only the fields are drawn."""
    law, mixture = problem.distribution, problem.distribution.clusters
    covariance = law.covariance()
    frame_root = pivoted_root(covariance, diagonal(covariance))
    variances = diagonal(state.outside) + (state.inside @ covariance * state.inside).sum(1)
    rest_root = pivoted_root(state.outside, variances)
    padded = -(-count // _ROWS_AT_ONCE) * _ROWS_AT_ONCE
    values, labels = np.empty((padded, len(state.bias))), np.empty(padded)
    for first in range(0, count, _ROWS_AT_ONCE):
        may_stop_here()
        latents, rest = (
            rng.standard_normal((_ROWS_AT_ONCE, root.shape[1])) @ root.T
            for root in (frame_root, rest_root)
        )
        fields, cluster = latents @ state.inside.T + rest, None
        if mixture:
            cluster = rng.choice(len(mixture.weights), _ROWS_AT_ONCE, p=mixture.weights)
            scales, means = mixture.scales[cluster, None], mixture.means[cluster]
            latents, fields = scales * latents + means, scales * fields + means @ state.overlap.T
        rows = slice(first, first + _ROWS_AT_ONCE)
        values[rows] = problem.student.activation(fields + state.bias)
        labels[rows] = with_noise(rng, law.clean_labels(latents, cluster), law.noise)
    return values[:count], labels[:count]


def probe_on_rows(
    problem: Problem, weights: Reals, bias: Reals, ridge: float | None
) -> dict[str, Reals]:
    """For a table: fitted to its training rows, and judged on the others."""
    problem, activation = _under_square_loss(problem), problem.student.activation
    loss, accuracy = np.full((2, len(weights)), np.nan)
    (train, known), (test, labels) = problem.distribution.table_sets.values()
    targets = _targets(problem, known)
    train, targets, scales = _merged_copies(train, targets)
    for record in np.flatnonzero(np.isfinite(weights).all((1, 2))):
        may_stop_here()
        seen, unseen = (
            activation(rows @ weights[record].T + bias[record]) for rows in (train, test)
        )
        if not np.isfinite(seen := scales * seen).all():
            continue
        if ridge is None:
            readout = fitted_readout(seen, targets, None)
        else:
            readout = ridge_solution(seen.T @ seen, seen.T @ targets, ridge)
        outputs = unseen @ readout
        loss[record] = ((outputs - _targets(problem, labels)) ** 2).sum(-1).mean()
        outputs = outputs if problem.student.outputs > 1 else outputs[:, 0]
        accuracy[record] = problem.objective.right(outputs, labels).mean()
    has_classes = problem.distribution.labels_are_classes
    return {"loss": loss, "accuracy": accuracy} if has_classes else {"loss": loss}


def _merged_copies(rows: Reals, targets: Reals) -> tuple[Reals, Reals, Reals]:
    """The distinct rows, their scaled mean targets, and the scales: the roots of their shares.

    Least squares has the same solution on these. But a row that is left out has no copy to give
    its label away, which would favour too small a ridge.
    """
    distinct, places, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    sums = np.zeros((len(distinct), targets.shape[1]))
    np.add.at(sums, places.ravel(), targets)
    scales = np.sqrt(counts / len(rows))[:, None]
    return distinct, scales * sums / counts[:, None], scales
