"""How near neurons are to what they should find, and which measure sums a task up."""

import contextlib
import functools
import math
from collections.abc import Callable

import numpy as np

from .._spec.arrays import Reals
from .cholesky import DEPENDENT, pivoted_cholesky
from .layout import Array, Measure, Recording
from .problem import Problem
from .random_features import has_random_features
from .source import Trait

_GRID = np.arange(-128, 129) / 16  # an activation is known to work this far out
_DENSITY = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_KNOWN_UP_TO = 4.0  # a teacher's function of several directions is known to work this far out
_BACKGROUNDS = 16  # pairs of values of the other directions
_HALFWAY = 0.5  # an overlap that counts as progress, so a random start must lie below it
_FEW = 32  # neurons, whose products are quickest to decompose for many records at once


def best_cosines(overlap: Reals, norm: Reals, signs: Reals) -> Reals:
    """For each goal, the best cosine with any neuron. The least of those is the alignment.

    The last axes are the neuron and the goal. A cosine is taken times its entry of `signs`, or in
    absolute value where that is 0.
    """
    cosine = overlap / np.where(norm > 0, norm, np.inf)[..., None]
    return np.where(signs == 0, np.abs(cosine), signs * cosine).max(-2).clip(-1, 1)


def subspace_overlap(overlap: Reals, gram: Reals) -> Reals:
    """The cosine of the largest principal angle between the directions and the neurons' span."""
    finite = np.asarray(np.isfinite(gram).all((-2, -1)))
    if not finite.all():
        overlap, gram = (np.where(finite[..., None, None], array, 0) for array in (overlap, gram))
    norm = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))[..., None]
    scale = 1 / np.where(norm > 0, norm, np.inf)
    on_span = _on_few_neurons if gram.shape[-1] <= _FEW else _on_many_neurons
    on_basis = on_span(scale * overlap, scale * gram * scale.mT)
    least = np.linalg.eigvalsh(on_basis.mT @ on_basis)[..., 0]
    return np.where(finite, np.sqrt(least.clip(0, 1)), np.nan)


def _on_few_neurons(overlap: Reals, gram: Reals) -> Reals:
    """The directions' coordinates on an orthonormal basis of the span of unit neurons."""
    squares, turn = np.linalg.eigh(gram)
    lengths = np.sqrt(np.where(squares > DEPENDENT, squares, np.inf))
    return turn.mT @ overlap / lengths[..., None]


def _on_many_neurons(overlap: Reals, gram: Reals) -> Reals:
    """The same, for one matrix at a time. Cholesky's method is ten times quicker on large ones."""
    from scipy.linalg import solve_triangular  # slow to import

    on_basis = np.zeros_like(overlap)
    for index in np.ndindex(gram.shape[:-2]):
        factor, order = pivoted_cholesky(gram[index])
        if rank := factor.shape[1]:
            on_basis[index][:rank] = solve_triangular(
                factor[:rank], overlap[index][order[:rank]], lower=True, check_finite=False
            )
    return on_basis


def overlap_name(problem: Problem) -> str:
    """The one that suits the task. Any rotation of quadratic neurons fits as well as they do."""
    teacher = problem.distribution.teacher
    if not teacher or teacher.rank == 1 or problem.distribution.classes:
        return "alignment"
    if problem.student.is_opaque:
        can_span = teacher.rank <= problem.student.width < problem.d
        return "subspace_overlap" if can_span else "alignment"
    is_committee = teacher.readout is not None
    links = teacher.link, problem.student.activation
    if is_committee and not any(_has_degree(f, 2) for f in links):
        return "alignment"
    return "subspace_overlap"


def _has_degree(function: Callable[[Reals], Reals], degree: int) -> bool:
    """Whether it is a polynomial of at most that degree."""
    values = function(_GRID[::8])
    return bool(np.abs(np.diff(values, degree + 1)).max() <= 1e-9 * np.abs(values).max())


def why_overlaps_mislead(problem: Problem, frozen: bool) -> str:
    """Why no overlap says whether the student has learnt its task, if none does."""
    law, student, teacher = problem.distribution, problem.student, problem.distribution.teacher
    if frozen:
        return "the neurons are frozen"
    if not teacher:
        has_goal = law.lam.any() or law.clusters or not law.source.has(Trait.KNOWN_COVARIANCE)
        return "" if has_goal else "there is no teacher and no spike to find"
    if has_random_features(law):
        return "the teacher reads the inputs, and not the random features"
    # A `JaxModel`'s loss may read each direction's field by itself, whatever the teacher's link.
    if not student.is_opaque:
        if max(student.width, teacher.rank) > 1 and _has_degree(student.activation, 1):
            return "linear neurons learn only one sum of the teacher's directions"
        if teacher.rank > 1 and teacher.readout is not None and _has_degree(teacher.link, 1):
            return "a linear teacher's labels show only one sum of its directions"
    by_span = teacher.rank > 1 and (student.is_opaque or overlap_name(problem) != "alignment")
    if by_span and chance_subspace_overlap(student.width, teacher.rank, problem.d) >= _HALFWAY:
        return f"{student.width} random neurons at d = {problem.d} already cover the directions"
    return ""


def chance_subspace_overlap(width: int, rank: int, d: int) -> float:
    """About the `subspace_overlap` of random neurons.

    It is the lower edge of the law in K. W. Wachter, "The limiting empirical measure of multiple
    discriminant ratios", doi:10.1214/aos/1176345134. With rank − 1 in place of the rank, it is the
    root mean square for one direction.
    """
    if width >= d:
        return 1.0
    neurons, others = (math.asin(math.sqrt(count / d)) for count in (width, rank - 1))
    return max(math.sin(neurons - others), 0.0)


def with_field_alignment(
    arrays: list[Array], problem: Problem, recording: Recording
) -> tuple[list[Array], str]:
    """The arrays, and the name of the overlap that sums them up. That is the first of those given.

    On a spectrum `field_alignment` takes the place of a cosine. A cosine that a passage names stays
    first, since only the first array is watched at every step.
    """
    law, first = problem.distribution, arrays[0]
    if not (law.blocks and law.source.has(Trait.KNOWN_COVARIANCE)):
        return arrays, first.name
    meaning = "alignment of the fields"
    fields = Array("field_alignment", meaning, better="high", measure=Measure.FIELD_ALIGNMENT)
    if first.measure == Measure.SUBSPACE_OVERLAP:
        return [*arrays, fields], first.name
    return [*arrays, fields] if recording.watched == first.name else [fields, *arrays], fields.name


def set_arrays(problem: Problem, recording: Recording, headline: str = "") -> list[Array]:
    """The losses on the sets that observers want, after that on the `headline`'s set."""
    law, arrays, wanted = problem.distribution, [], recording.wanted
    names = [headline] if headline else []
    if law.source.size and wanted.get("train") and headline != "train":
        names.append("train")
    for name in names:
        rows = "the training set" if name == "train" else "the held-out rows"
        loss = Array(f"{name}_loss", f"loss on {rows}", better="low", measure=Measure.SET_LOSS)
        arrays.append(loss)
        if wanted.get(name) and problem.objective.labelled and law.labels_are_classes:
            arrays.append(Array(f"{name}_accuracy", f"accuracy on {rows}", better="high"))
    return arrays


@functools.lru_cache(16)
def counted_signs(problem: Problem, trains_readout: bool, trains_bias: bool) -> Reals:
    """For each neuron and goal: 1 if it gains more along the goal, −1 if opposite, 0 if the same.

    The gain is the neuron's covariance with the labels, as the loss sees them. The sign is that
    for a positive readout. A readout that is trained can take either sign, so only the gain's size
    counts then.
    """
    distribution, student = problem.distribution, problem.student
    if not problem.objective.labelled:  # an autoencoder, whose goals are the spikes
        return np.zeros((student.width, len(distribution.lam)))
    if distribution.classes or not distribution.teacher or student.is_opaque:
        return np.zeros((student.width, distribution.rank))
    biases, kinds = np.unique(np.array(student.bias) * (not trains_bias), return_inverse=True)
    bias, signs = biases[:, None], np.zeros((len(biases), distribution.rank))
    deviations = np.sqrt(distribution.covariance().diagonal())
    with np.errstate(all="ignore"):
        for direction in range(distribution.rank):
            fields = (deviations[direction] * _GRID).clip(_GRID[0], _GRID[-1])
            outputs = _even_and_odd(student.activation((fields + bias).clip(_GRID[0], _GRID[-1])))
            labels = _even_and_odd(_labels_along(problem, direction, fields))
            signs[:, direction] = _sign_of_covariance(outputs[1], labels[1])
            if trains_readout:
                signs[:, direction] *= _sign_of_covariance(outputs[0], labels[0])
    return signs[kinds]


def _labels_along(problem: Problem, direction: int, fields: Reals) -> Reals:
    """How much the loss wants of the output there: a row for each value of the other directions."""
    teacher = problem.distribution.teacher
    assert teacher
    if teacher.readout is not None:
        labels = teacher.readout[direction] * teacher.link(fields[None])
    else:
        others = np.random.default_rng(0).standard_normal((_BACKGROUNDS, 1, teacher.rank))
        z = np.repeat(np.concatenate([others, -others]), len(fields), axis=1)
        z[..., direction] = fields
        labels = teacher(z.clip(-_KNOWN_UP_TO, _KNOWN_UP_TO))
    with contextlib.suppress(ArithmeticError, ValueError):  # a loss may be meant for some labels
        labels = -problem.objective.loss.derivative((labels @ _DENSITY).mean(), labels)
    return labels if len(labels) == 1 else (labels[:_BACKGROUNDS] + labels[_BACKGROUNDS:]) / 2


def _even_and_odd(rows: Reals) -> tuple[Reals, Reals]:
    """The parts of centred functions on the grid. One that is only rounding is 0."""
    rows = np.where(np.isfinite(rows), rows, 0.0)
    rounding = 1e-16 * (rows * rows @ _DENSITY)
    odd = (rows - rows[:, ::-1]) / 2
    even = rows - odd - (rows @ _DENSITY)[:, None]
    even, odd = (part * (part * part @ _DENSITY > rounding)[:, None] for part in (even, odd))
    return even, odd


def _sign_of_covariance(outputs: Reals, labels: Reals) -> Reals:
    """For each row of outputs. It is 0 within the error of the grid, and of the labels' rows."""
    covariances = outputs * _DENSITY @ labels.T
    largest = np.sqrt((outputs * outputs @ _DENSITY) * (labels * labels @ _DENSITY).max())
    mean = covariances.sum(1) / len(labels)
    spread = 4 * covariances.std(1) / np.sqrt(len(labels)) if len(labels) > 1 else 0.0
    return np.sign(mean) * (np.abs(mean) > 1e-3 * largest + spread)
