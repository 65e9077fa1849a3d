"""Means on fresh data: the loss, the accuracy, the gradient and the gradient's covariance.

The square, correlation and reconstruction losses are sums over pairs of units, whose gradient
follows from Stein's lemma: E[φ(u)·a] = Σ·Σⱼ E[∂ⱼφ]·wⱼ for features of covariance Σ. Any other loss
or teacher is averaged by quasi-Monte Carlo, over the few fields that matter.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._model.activation import Activation, as_activation, formula_of
from ..._model.problem import Problem
from ..._model.teacher import StudentNoise, Teacher, noise_std
from ..._spec.arrays import Reals
from .._answers import NoAnswerError
from .._gaussian.hermite import GRIDS, Expander
from .._gaussian.pairs import STEPS, Units, has_closed_form, pair_product, pair_slopes
from .._gaussian.quadrature import gauss_hermite, identity, remembered
from .._state import State, diagonal

# Under these the slope in the output is factor·(own·output − label): (factor, own).
_QUADRATIC = {"square_loss": (2.0, 1.0), "correlation_loss": (1.0, 0.0)}
_MOST_MONOMIALS = 130
_MOST_WORK = 2**22  # pairs of units in one evaluation of the gradient's covariance
_DEGREE = 64
_SETS, _POINTS = 8, 512
_STANDARD_ERRORS = 3.5  # Student's 99% for that many sets
_SAMPLING_ERROR = 1e-4  # relative; sampling seldom does better
_CHUNK = 2**16  # values at once, so that the work stays in the processor's cache
_KEEP_SIGNS = ("sign", "tanh", "erf", "scaled_erf")


def _loss_kind(problem: Problem) -> str:
    return (
        (formula_of(problem.objective.loss) or ("",))[0]
        if problem.objective.loss
        else "reconstruction"
    )


class _Committee(NamedTuple):
    """A teacher as Σᵢ readoutᵢ·activation(directionsᵢ·z + biasᵢ)."""

    activation: Activation
    directions: Reals
    bias: Reals
    readout: Reals


def _as_committee(teacher: Teacher, covariance: Reals) -> _Committee:
    if teacher.readout is not None:
        plain = np.eye(teacher.rank), np.zeros(teacher.rank)
        return _Committee(teacher.link, *plain, np.array(teacher.readout))
    key = "committee", identity(teacher.link), covariance.tobytes()
    found = remembered(key, lambda: _polynomial_committee(teacher, covariance) or False)
    if isinstance(found, _Committee):
        return found
    raise NoAnswerError("the teacher's function is no polynomial of low degree")


def _polynomial_committee(teacher: Teacher, covariance: Reals) -> _Committee | None:
    """Any polynomial is a sum of shifted Hermite polynomials along enough directions."""
    rng, root = np.random.default_rng(0), np.linalg.cholesky(covariance)
    x = rng.standard_normal((8192, teacher.rank)) * np.repeat([1.0, 3.0], 4096)[:, None]
    with np.errstate(all="ignore"):
        labels = teacher(x @ root.T)
    for degree in range(1, 9):
        count = math.comb(teacher.rank + degree, degree)
        if count > _MOST_MONOMIALS or not np.isfinite(labels).all():
            break
        directions = rng.standard_normal((2 * count, teacher.rank))  # spare ones keep the sum tame
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        bias, activation = rng.standard_normal(2 * count), Activation.hermite({degree: 1})
        units = activation(x @ directions.T + bias)
        readout: Any = np.linalg.lstsq(units[:2048], labels[:2048], rcond=1e-11)[0]
        if np.abs(units @ readout - labels).max() <= 1e-11 * np.abs(labels).max():
            return _Committee(activation, directions @ np.linalg.inv(root), bias, readout)
    return None


class _Fields(NamedTuple):
    """The joint law of the student's fields u and the teacher's v."""

    u: Reals  # their means
    v: Reals
    uu: Reals  # their covariances
    uv: Reals
    vv: Reals


class PairMeans:
    """Building one raises `NoAnswerError` for a model that is no such sum."""

    def __init__(self, problem: Problem, degree: int) -> None:
        if problem.objective.loss and _loss_kind(problem) not in _QUADRATIC:
            raise NoAnswerError(f"the loss {str(problem.objective.loss)!r} is no sum over pairs")
        self.problem, self.degree = problem, degree
        self.covariance, rank = problem.distribution.covariance(), problem.distribution.rank
        self.f = self.g = Expander(problem.student.activation)
        if problem.distribution.teacher:
            self.teacher = _as_committee(
                problem.distribution.teacher, self.covariance[:rank, :rank]
            )
            self.g = Expander(self.teacher.activation)
            self.directions = self.teacher.directions @ np.eye(
                rank, problem.distribution.frame_axes
            )
            self.factor, self.own = _QUADRATIC[_loss_kind(problem)]
        pairs = (self.f, self.f), (self.f, self.g)
        self.exact = all(has_closed_form(*pair) for pair in pairs)

    def loss(self, state: State) -> tuple[Reals, Reals]:
        """With a bound on its error, and without the part that no student changes."""
        if not self.problem.distribution.teacher:
            units, covariance = self._student(state)
            value, error = pair_product(units, units, covariance, self.degree)
            own, gram = units.expansion(1), state.gram
            total = _total(gram * value) - 2 * (units.std * own.coefficients[..., 1]).sum(-1)
            return total, _total(np.abs(gram) * error) + 2 * (units.std * own.error).sum(-1)
        if self.own:
            value, error = self._residual_square(self._fields(state), state.readout)
            return np.maximum(value, 0), error
        fields = self._fields(state)
        return self._sum(*self._units(fields), fields.uv, -state.readout, self.teacher.readout)

    def gradient(self, state: State) -> State:
        """The mean of the gradient that SGD uses."""
        if not self.problem.distribution.teacher:
            return self._reconstruction_gradient(state)
        fields, readout = self._fields(state), state.readout
        student, teacher = self._units(fields)
        own = pair_slopes(student, student, fields.uu, self.degree)
        other = pair_slopes(student, teacher, fields.uv, self.degree)
        ours, theirs = self.factor * self.own * readout, -self.factor * self.teacher.readout
        value, slope, curvature = (own[n] @ ours + other[n] @ theirs for n in range(3))
        on_neurons = readout[:, None] * (own.both * ours + np.diag(curvature))
        on_teacher = readout[:, None] * other.both * theirs
        inside = (on_neurons @ state.inside + on_teacher @ self.directions) @ self.covariance
        return State(inside, on_neurons @ state.outside, value, readout * slope)

    def _reconstruction_gradient(self, state: State) -> State:
        units, covariance = self._student(state)
        pairs, gram = pair_slopes(units, units, covariance, self.degree), state.gram
        f, df = units.expansion(1).coefficients, units.expansion(2, True).coefficients
        alone = f[:, 1] / units.std + df[:, 0] + math.sqrt(2) * df[:, 2]
        on_features = 2 * (gram * pairs.both + np.diag((gram * pairs.curvature).sum(1) - alone))
        inside = on_features @ state.inside @ self.covariance + 2 * pairs.value @ state.inside
        outside = (on_features + 2 * pairs.value) @ state.outside
        return State(inside, outside, 0 * state.readout, 0 * state.bias)

    @property
    def knows_spread(self) -> bool:
        """Whether `spread` has a closed form, and one that is cheaper than sampling."""
        if not self.problem.distribution.teacher:
            return False
        width = self.problem.student.width
        work = width * (width + 1) / 2 * (width + len(self.directions)) ** 2
        if self.f.kind == self.g.kind == "polynomial":
            return work * len(self._conditioning_rule()[0]) ** 2 * self.f.degree <= _MOST_WORK
        return self.f.kind in ("erf", "scaled_erf") and self.g.kind in STEPS and work <= _MOST_WORK

    def spread(self, state: State) -> Reals:
        """E[hⱼhₗ] for hⱼ = ∂ℓ/∂uⱼ.

        The factor f′(uⱼ)·f′(uₗ) turns the fields' law into a mixture of other Gaussian laws. What
        is left is the mean square of the residual under each.
        """
        fields, width = self._fields(state), len(state.readout)
        rows, columns = np.triu_indices(width)
        joint = np.block([[fields.uu, fields.uv], [fields.uv.T, fields.vv]])
        mean = np.tile(np.append(fields.u, fields.v), (len(rows), 1, 1))
        law = np.ones((len(rows), 1)), mean, np.tile(joint, (len(rows), 1, 1))
        mass, mean, joint = self._weighted(columns, *self._weighted(rows, *law))
        u, v, joint = slice(width), slice(width, None), joint[:, None]
        tilted = _Fields(
            mean[..., u], mean[..., v], joint[..., u, u], joint[..., u, v], joint[..., v, v]
        )
        square = self._residual_square(tilted, self.own * state.readout)[0]
        found = np.empty((width, width))
        found[rows, columns] = (mass * (square + noise_std(self.problem.distribution) ** 2)).sum(-1)
        found[columns, rows] = found[rows, columns]
        return self.factor**2 * np.outer(state.readout, state.readout) * found

    def _conditioning_rule(self) -> tuple[Reals, Reals]:
        return gauss_hermite(int(2 * (self.f.degree - 1 + max(self.f.degree, self.g.degree))))

    def _weighted(
        self, unit: np.ndarray, mass: Reals, mean: Reals, covariance: Reals
    ) -> tuple[Reals, Reals, Reals]:
        """Each mixture of Gaussians times f′ of one of its fields. Its parts share a covariance."""
        each = np.arange(len(unit))
        column, centre = covariance[each, unit], mean[each, :, unit]
        variance = column[each, unit][:, None]
        if self.f.kind in STEPS:  # f′ is a Gaussian density
            variance = variance + STEPS[self.f.kind]
            mass = mass * np.sqrt(2 / math.pi / variance) * np.exp(-(centre**2) / (2 * variance))
            column = column / np.sqrt(variance)
            mean = mean - (centre / np.sqrt(variance))[..., None] * column[:, None]
        else:  # condition on the field, at nodes that are exact for polynomials
            x, weights = self._conditioning_rule()
            known = variance <= 1e-14 * diagonal(covariance).max(-1, keepdims=True)
            column = column / np.sqrt(np.where(known, np.inf, variance))
            mean = mean[:, :, None] + x[:, None] * column[:, None, None]
            mass = mass[..., None] * weights * self.f.activation.derivative(mean[each, :, :, unit])
            mass, mean = mass.reshape(len(unit), -1), mean.reshape(len(unit), -1, mean.shape[-1])
        return mass, mean, covariance - column[:, :, None] * column[:, None, :]

    def _student(self, state: State) -> tuple[Units, Reals]:
        covariance = state.inside @ self.covariance @ state.inside.mT + state.outside
        return Units(self.f, state.bias, diagonal(covariance)), covariance

    def _fields(self, state: State) -> _Fields:
        with_teacher = self.covariance @ self.directions.T
        covariances = state.inside @ with_teacher, self.directions @ with_teacher
        return _Fields(state.bias, self.teacher.bias, self._student(state)[1], *covariances)

    def _units(self, fields: _Fields) -> tuple[Units, Units]:
        student = Units(self.f, fields.u, diagonal(fields.uu))
        return student, Units(self.g, fields.v, diagonal(fields.vv))

    def _residual_square(self, fields: _Fields, readout: Reals) -> tuple[Reals, Reals]:
        (student, teacher), theirs = self._units(fields), self.teacher.readout
        own = self._sum(student, student, fields.uu, readout, readout)
        mixed = self._sum(student, teacher, fields.uv, -2 * readout, theirs)
        other = self._sum(teacher, teacher, fields.vv, theirs, theirs)
        return own[0] + mixed[0] + other[0], own[1] + mixed[1] + other[1]

    def _sum(
        self, f: Units, g: Units, covariance: Reals, left: Reals, right: Reals
    ) -> tuple[Reals, Reals]:
        value, error = pair_product(f, g, covariance, self.degree)
        weights = left[..., :, None] * right[..., None, :]
        return _total(weights * value), _total(np.abs(weights) * error)


def _total(matrices: Reals) -> Reals:
    return np.ascontiguousarray(matrices).sum(-1).sum(-1)


def pair_means(problem: Problem, degree: int) -> PairMeans | None:
    try:
        return PairMeans(problem, degree)
    except NoAnswerError:
        return None


@functools.lru_cache(32)
def _points(dimensions: int, count: int, seed: int) -> tuple[Reals, Reals]:
    """Columns that stand for a standard normal vector, and their weights.

    They are scrambled Sobol points of a wider normal, since polynomials live on the tails.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc  # slow to import

    uniform = qmc.Sobol(dimensions, seed=seed).random(count).T + 2.0**-31
    variance = 1 + 3 / dimensions
    x = math.sqrt(variance) * ndtri(uniform)
    weights = np.exp(-(x * x).sum(0) * (1 - 1 / variance) / 2)
    weights /= weights.sum()
    if 16 * dimensions <= count:  # make the first two moments exact
        x -= (x @ weights)[:, None]
        x = np.linalg.solve(np.linalg.cholesky(x * weights @ x.T), x)
    return np.ascontiguousarray(x), weights


def _root(matrices: Reals) -> Reals:
    """The symmetric one, which moves continuously with the matrix."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT


def _noise(noise: float | StudentNoise, normal: Reals) -> Reals:
    from scipy.special import ndtr, stdtrit

    if not isinstance(noise, StudentNoise):
        return noise * normal
    quantiles = -np.sign(normal) * stdtrit(noise.dof, ndtr(-np.abs(normal)))
    return noise.std * math.sqrt(1 - 2 / noise.dof) * quantiles


class SampleMeans:
    """One set of `count` points for each seed. Only the frame's first `axes` are told apart."""

    def __init__(self, problem: Problem, count: int, seeds: range, axes: int) -> None:
        self.problem, self.sets, self.axes = problem, len(seeds), axes
        # Under a quadratic loss the noise's part is known, and is left out of the labels.
        self.quadratic = _QUADRATIC.get(_loss_kind(problem))
        noisy = bool(noise_std(problem.distribution)) and not self.quadratic
        fields = axes + problem.student.width
        sets = zip(*(_points(fields + noisy, count, seed) for seed in seeds), strict=True)
        normals, self.weights = (np.concatenate(part, -1) for part in sets)
        self.normals = normals[:fields]
        self.root = np.linalg.cholesky(problem.distribution.covariance())
        self.features = self.root[:axes, :axes] @ normals[:axes]
        if problem.distribution.teacher:
            self.labels = problem.distribution.teacher(
                self.features[: problem.distribution.teacher.rank].T
            )
            self.labels = self.labels + (
                _noise(problem.distribution.noise, normals[-1]) if noisy else 0
            )

    def scores(self, state: State) -> tuple[Reals, Reals]:
        """Each set's loss, without the part that no student changes, and its accuracy."""
        u = self._loadings(state) @ self.normals + state.bias[..., None]
        values = self.problem.student.activation(u)
        if not self.problem.objective.loss:
            loss = self._by_set((values * (state.gram @ values - 2 * u)).sum(-2))
            return loss, np.nan * loss
        outputs = (state.readout[..., None, :] @ values)[..., 0, :]
        losses = self.problem.objective.loss(outputs, self.labels)
        right = (1 + np.sign(outputs * self.labels)) / 2  # an output of 0 is a tossed coin
        return self._by_set(losses), self._by_set(right)

    def moments(self, state: State) -> tuple[State, Reals]:
        """The mean gradient, and E[hⱼhₗ] for hⱼ = ∂ℓ/∂uⱼ. This needs all the frame's axes."""
        problem, weights = self.problem, self.weights / self.sets
        outside = _root(state.outside) @ self.normals[self.axes :]
        u = state.inside @ self.features + outside + state.bias[:, None]
        values, slopes = problem.student.activation(u), problem.student.activation.derivative(u)
        if not problem.objective.loss:
            h = 2 * (slopes * (state.gram @ values - u) - values)
            direct, weighted = 2 * (values * weights) @ values.T, h * weights
            inside = weighted @ self.features.T + direct @ state.inside
            rest = weighted @ outside.T + direct @ state.outside
            return State(inside, rest, 0 * state.readout, 0 * state.bias), weighted @ h.T
        outer = problem.objective.loss.derivative(state.readout @ values, self.labels)
        slopes = state.readout[:, None] * slopes
        weighted = slopes * (outer * weights)
        on_weights = weighted @ self.features.T, weighted @ outside.T
        gradient = State(*on_weights, values @ (outer * weights), weighted.sum(1))
        noise = self.quadratic[0] * noise_std(problem.distribution) if self.quadratic else 0
        return gradient, slopes * ((outer**2 + noise**2) * weights) @ slopes.T

    def _loadings(self, state: State) -> Reals:
        """The fields in terms of the normals."""
        kept, merged = np.split(state.inside @ self.root, [self.axes], axis=-1)
        return np.concatenate([kept, _root(state.outside + merged @ merged.mT)], -1)

    def _by_set(self, values: np.ndarray) -> Reals:
        return (values * self.weights).reshape(*values.shape[:-1], self.sets, -1).sum(-1)


def scores(problem: Problem, states: State, accuracy: bool = False) -> dict[str, Reals]:
    """`loss` and `loss_error`; and for labels ±1, if asked, `accuracy` and `accuracy_error`.

    The loss is a sum over pairs if it can be, and sampled where that is more accurate. Every sum
    runs within one student, so its bits do not depend on which others are in the call.
    """
    count, width = states.readout.shape
    found = np.full((4, count), np.nan)
    loss, error, chance, chance_error = found
    if pairs := pair_means(problem, _DEGREE):
        work = width * (width + problem.distribution.rank + GRIDS[0] * (not pairs.exact))
        found[:2] = _in_chunks(pairs.loss, states, work, 2)
    rough = ~(error <= _SAMPLING_ERROR * np.abs(loss))
    counted = accuracy and not _is_perceptron(problem)
    if (needed := rough | counted).any():
        sampled = np.full((4, count), np.nan)
        sampled[:, needed] = _sampled(problem, states.take(needed))
        found[:2] = np.where(rough & ~(error <= sampled[1]), sampled[:2], found[:2])
        # All sets agree if none of them meets a rare mistake.
        found[2:] = sampled[2].clip(0, 1), np.maximum(sampled[3], 4 / (_SETS * _POINTS))
    if accuracy and not counted:
        found[2:] = _in_chunks(functools.partial(_perceptron_accuracy, problem), states, 1, 2)
    if not problem.objective.loss:
        loss += problem.d + problem.distribution.lam.sum()
    elif _loss_kind(problem) == "square_loss":
        loss += noise_std(problem.distribution) ** 2
    more = {"accuracy": chance, "accuracy_error": chance_error} if accuracy else {}
    return {"loss": loss, "loss_error": error} | more


def _is_perceptron(problem: Problem) -> bool:
    """Whether one neuron's sign is compared with that of one direction."""
    teacher, student = problem.distribution.teacher, problem.student.activation
    if not teacher or teacher.readout != (1.0,) or problem.student.width > 1:
        return False
    own, theirs = ((formula_of(f) or ("",))[0] for f in (student, teacher.link))
    return theirs == "sign" and (own in _KEEP_SIGNS or student.coefficients == (0, 1))


def _perceptron_accuracy(problem: Problem, states: State) -> tuple[Reals, Reals]:
    sign, covariance = Expander(as_activation("sign", "sign")), problem.distribution.covariance()
    stretched = states.inside @ covariance
    variance = (stretched * states.inside).sum(-1) + states.outside[..., 0]
    student = Units(sign, states.bias, variance)
    teacher = Units(sign, np.zeros(1), covariance[0, :1])
    agreement = pair_product(student, teacher, stretched[..., :1], 0)[0][:, 0, 0]
    silent = (states.readout == 0) | ((variance == 0) & (states.bias == 0))
    chance = np.where(silent[:, 0], 0.5, (1 + np.sign(states.readout[:, 0]) * agreement) / 2)
    return chance, 0 * chance


def _sampled(problem: Problem, states: State) -> Reals:
    axes = problem.distribution.teacher.rank if problem.distribution.teacher else 0
    samples = SampleMeans(problem, _POINTS, range(_SETS), axes)

    def estimate(some: State) -> Iterator[Reals]:
        for sets in samples.scores(some):
            yield sets.mean(-1)
            yield _STANDARD_ERRORS * sets.std(-1, ddof=1) / math.sqrt(_SETS)

    return _in_chunks(estimate, states, problem.student.width * _SETS * _POINTS, 4)


def _in_chunks(
    estimate: Callable[[State], Iterable[Reals]], states: State, work: int, outputs: int
) -> Reals:
    """A row for each output. A student that has blown up gets NaN."""
    found = np.full((outputs, len(states.readout)), np.nan)
    sizes = [np.abs(part).max(tuple(range(1, part.ndim))) for part in states]
    sound, size = np.flatnonzero(np.max(sizes, 0) < 1e100), max(_CHUNK // work, 1)
    with np.errstate(all="ignore"):
        for first in range(0, len(sound), size):
            some = sound[first : first + size]
            found[:, some] = list(estimate(states.take(some)))
    return found
