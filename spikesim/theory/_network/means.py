"""Means on fresh data: the loss, the accuracy, the gradient and the gradient's covariance.

The square, correlation and reconstruction losses are sums over pairs of units, whose gradient
follows from Stein's lemma: E[φ(u)·a] = Σ·Σⱼ E[∂ⱼφ]·wⱼ for features of covariance Σ. Any other loss
or teacher is averaged by quasi-Monte Carlo, over the few fields that matter.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..._model.activation import Activation
from ..._model.classes import Mixture
from ..._model.problem import Problem
from ..._model.teacher import Teacher, noise_from_normals, noise_std
from ..._spec.arrays import Integers, Reals
from ..._spec.interruption import may_stop_here
from ..._spec.limits import MAX_DENSE_BYTES, check_memory
from .._answers import NoAnswerError
from .._gaussian.hermite import Expander
from .._gaussian.pairs import NO_ERROR, STEPS, Units, has_closed_form, pair_product, pair_slopes
from .._gaussian.quadrature import gauss_hermite, identity, remembered
from .._state import FrozenState, State, diagonal, of_neurons
from .readouts import WIDE, pivoted_root, ridge_solution

_MOST_MONOMIALS = 130
_MOST_WORK = 2**22  # pairs of units in one evaluation of the gradient's covariance
_OUTPUTS_AT_ONCE = 2**16  # so that they stay in the processor's cache
_FEWEST_POINTS = 64  # for each cluster, if they all have the same ones


def affine_slope(problem: Problem) -> tuple[float, float] | None:
    """The loss's `affine_slope`, if the student has labels and one output."""
    has_one_label = problem.objective.labelled and problem.student.outputs == 1
    return problem.objective.loss.affine_slope if has_one_label else None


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
    committee = remembered(key, lambda: _polynomial_committee(teacher, covariance) or False)
    if isinstance(committee, _Committee):
        return committee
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


class _Products(NamedTuple):
    """The mean products of the units in pairs, each with a bound on its error."""

    student: tuple[Reals, Reals]
    mixed: tuple[Reals, Reals]
    teacher: tuple[Reals, Reals]

    def residual_square(self, readout: Reals, teacher_readout: Reals) -> tuple[Reals, Reals]:
        of_student = _weighted_sum(self.student, readout, readout)
        mixed = _weighted_sum(self.mixed, -2 * readout, teacher_readout)
        of_teacher = _weighted_sum(self.teacher, teacher_readout, teacher_readout)
        return of_student[0] + mixed[0] + of_teacher[0], of_student[1] + mixed[1] + of_teacher[1]


class PairMeans:
    """Means as sums over pairs of units. A model that has no such form raises `NoAnswerError`."""

    def __init__(self, problem: Problem, degree: int) -> None:
        if problem.objective.labelled and not affine_slope(problem):
            raise NoAnswerError(f"the loss {str(problem.objective.loss)!r} is no sum over pairs")
        law = problem.distribution
        if law.clusters or (law.blocks and not law.teacher):
            raise NoAnswerError("the sums over pairs need fields of mean 0, and isotropic errors")
        self.problem, self.degree = problem, degree
        self.covariance, rank = law.covariance(), law.rank
        self.f = self.g = Expander(problem.student.activation)
        if law.teacher:
            self.teacher = _as_committee(law.teacher, self.covariance[:rank, :rank])
            self.g = Expander(self.teacher.activation)
            self.directions = self.teacher.directions @ np.eye(rank, law.frame_axes)
            # The loss's slope in the output is factor·(output_weight·output − label).
            self.factor, self.output_weight = problem.objective.loss.affine_slope
        pairs = (self.f, self.f), (self.f, self.g)
        self.exact = all(has_closed_form(*pair) for pair in pairs)

    def loss(self, state: State | FrozenState) -> tuple[Reals, Reals]:
        """The loss without the part that no student changes, and a bound on its error."""
        if not self.problem.distribution.teacher:
            return of_neurons(state, self._reconstruction_loss)
        if not self.output_weight:
            mixed = of_neurons(state, self._products_with_teacher)
            return _weighted_sum(mixed, -state.readout, self.teacher.readout)
        products = of_neurons(state, self._all_products)
        value, error = products.residual_square(state.readout, self.teacher.readout)
        return np.maximum(value, 0), error

    def _reconstruction_loss(self, state: State) -> tuple[Reals, Reals]:
        units, covariance = self._student(state)
        value, error = pair_product(units, units, covariance, self.degree)
        series, gram = units.expansion(1), state.gram
        total = _total(gram * value) - 2 * (units.std * series.coefficients[..., 1]).sum(-1)
        return total, _total(np.abs(gram) * error) + 2 * (units.std * series.error).sum(-1)

    def best_readout_loss(self, state: State, ridge: float) -> tuple[Reals, Reals]:
        """As `loss`, if that is the square loss, at the readout that is best for this ridge."""
        products = self._all_products(state)
        with_labels = products.mixed[0] @ self.teacher.readout
        readout = ridge_solution(products.student[0], with_labels[..., None], ridge)[..., 0]
        value, error = products.residual_square(readout, self.teacher.readout)
        return np.maximum(value, 0), error

    def gradient(self, state: State) -> State:
        """The mean of the gradient that SGD uses."""
        if not self.problem.distribution.teacher:
            return self._reconstruction_gradient(state)
        fields, readout = self._fields(state), state.readout
        student, teacher = self._units(fields)
        with_student = pair_slopes(student, student, fields.uu, self.degree)
        with_teacher = pair_slopes(student, teacher, fields.uv, self.degree)
        student_weights = self.factor * self.output_weight * readout
        teacher_weights = -self.factor * self.teacher.readout
        value, slope, curvature = (
            with_student[n] @ student_weights + with_teacher[n] @ teacher_weights for n in range(3)
        )
        on_neurons = readout[:, None] * (with_student.both * student_weights + np.diag(curvature))
        on_teacher = readout[:, None] * with_teacher.both * teacher_weights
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
        covariances = joint[..., u, u], joint[..., u, v], joint[..., v, v]
        tilted = _Fields(mean[..., u], mean[..., v], *covariances)
        readouts = self.output_weight * state.readout, self.teacher.readout
        square = self._products(tilted).residual_square(*readouts)[0]
        products = np.empty((width, width))
        noise = noise_std(self.problem.distribution) ** 2
        products[rows, columns] = (mass * (square + noise)).sum(-1)
        products[columns, rows] = products[rows, columns]
        return self.factor**2 * np.outer(state.readout, state.readout) * products

    def _conditioning_rule(self) -> tuple[Reals, Reals]:
        return gauss_hermite(int(2 * (self.f.degree - 1 + max(self.f.degree, self.g.degree))))

    def _weighted(
        self, unit: np.ndarray, mass: Reals, mean: Reals, covariance: Reals
    ) -> tuple[Reals, Reals, Reals]:
        """Each mixture of Gaussians times f′ of one of its fields. Its parts share a covariance."""
        pair = np.arange(len(unit))
        column, centre = covariance[pair, unit], mean[pair, :, unit]
        variance = column[pair, unit][:, None]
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
            mass = mass[..., None] * weights * self.f.activation.derivative(mean[pair, :, :, unit])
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

    def _products(self, fields: _Fields) -> _Products:
        student, teacher = self._units(fields)
        return _Products(
            pair_product(student, student, fields.uu, self.degree),
            pair_product(student, teacher, fields.uv, self.degree),
            pair_product(teacher, teacher, fields.vv, self.degree),
        )

    def _all_products(self, state: State) -> _Products:
        return self._products(self._fields(state))

    def _products_with_teacher(self, state: State) -> tuple[Reals, Reals]:
        fields = self._fields(state)
        return pair_product(*self._units(fields), fields.uv, self.degree)


def _weighted_sum(pairs: tuple[Reals, Reals], left: Reals, right: Reals) -> tuple[Reals, Reals]:
    value, error = pairs
    total = _bilinear(left, value, right)
    if error is NO_ERROR:
        return total, np.zeros_like(total)
    return total, _bilinear(np.abs(left), error, np.abs(right))


def _bilinear(left: Reals, matrices: Reals, right: Reals) -> Reals:
    """Row by row, so that the rounding does not depend on how many matrices there are."""
    left, matrices, right = map(np.ascontiguousarray, (left, matrices, right))
    return np.vecdot(left, np.vecdot(matrices, right[..., None, :]))


def _total(matrices: Reals) -> Reals:
    return np.ascontiguousarray(matrices).sum(-1).sum(-1)


def pair_means(problem: Problem, degree: int) -> PairMeans | None:
    try:
        return PairMeans(problem, degree)
    except NoAnswerError:
        return None


def _sobol_normals(dimensions: int, count: int, seed: int) -> Reals:
    from scipy.special import ndtri
    from scipy.stats import qmc  # slow to import

    may_stop_here()
    return ndtri(qmc.Sobol(dimensions, seed=seed).random(count).T + 2.0**-31)


@functools.lru_cache(32)
def _points(dimensions: int, count: int, seed: int) -> tuple[Reals, Reals]:
    """Columns that stand for a standard normal vector, and their weights.

    They are scrambled Sobol points of a wider normal, since polynomials live on the tails.
    """
    variance = 1 + 3 / dimensions
    x = math.sqrt(variance) * _sobol_normals(dimensions, count, seed)
    weights = np.exp(-(x * x).sum(0) * (1 - 1 / variance) / 2)
    weights /= weights.sum()
    if 16 * dimensions <= count:  # make the first two moments exact
        x -= (x @ weights)[:, None]
        x[:] = np.linalg.solve(np.linalg.cholesky(x * weights @ x.T), x)
    return np.ascontiguousarray(x), weights


def _repeated_points(
    dimensions: int, count: int, seed: int, chances: Reals
) -> tuple[Reals, Reals, Integers]:
    """The same `count` points for every cluster, with their weights and their clusters."""
    normals, weights = (np.tile(x, len(chances)) for x in _points(dimensions, count, seed))
    cluster = np.repeat(np.arange(len(chances)), count)
    return normals, weights * chances[cluster], cluster


def _dealt_points(
    dimensions: int, count: int, seed: int, chances: Reals
) -> tuple[Reals, Reals, Integers]:
    """As above, but about `count` points in all, dealt out to the clusters by their chances.

    No two clusters have the same points, so their errors cancel and a few for each are enough.
    A run of Sobol points is spread most evenly if its length is a power of two.
    """
    counts = 2 ** np.log2(np.maximum(count * chances, 1)).round().astype(int)
    cluster = np.repeat(np.arange(len(chances)), counts)
    normals = _sobol_normals(dimensions, 1 << (len(cluster) - 1).bit_length(), seed)
    return normals[:, : len(cluster)], (chances / counts)[cluster], cluster


def _root(matrices: Reals) -> Reals:
    """The symmetric square root, which moves continuously with the matrix."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :] @ vectors.mT


class Moments(NamedTuple):
    """Neuron j's mean gradient is E[hⱼ·a] + Σₗ directⱼₗ·wₗ, for hⱼ = ∂ℓ/∂uⱼ."""

    gaussian: State  # the part of E[hⱼ·a] that a's Gaussian gives, and the readout's and the bias's
    spread: Any  # E[hⱼhₗ], times the square of that Gaussian's scale
    on_means: Reals | float = 0.0  # the part that the clusters' means give, on the frame
    direct: Reals | float = 0.0


class SampleMeans:
    """One set of `count` points for each seed. Only the frame's first `axes` are told apart.

    Clusters share the points out evenly among them, and each point has its cluster's weight.
    If that would take more than `most` points in a set, about that many are dealt out instead.
    """

    def __init__(
        self, problem: Problem, count: int, seeds: range, axes: int, most: float = math.inf
    ) -> None:
        self.problem, self.sets, self.axes = problem, len(seeds), axes
        law, fields = problem.distribution, axes + problem.student.width
        one_cluster = Mixture(np.ones(1), np.zeros((1, law.frame_axes)), np.ones(1), None, None)
        mixture = law.clusters or one_cluster
        # Under a quadratic loss the noise's part is known, and is left out of the labels.
        self.quadratic = affine_slope(problem)
        noisy, clusters = bool(noise_std(law)) and not self.quadratic, len(mixture.weights)
        count = max(count >> (clusters - 1).bit_length(), _FEWEST_POINTS)
        width = problem.student.width
        what = f"the points for the loss of {width:,} neurons in {clusters:,} clusters"
        values = 6 * (fields + axes) * min(count * clusters, 2 * most) * len(seeds)  # fields too
        check_memory(what, values, MAX_DENSE_BYTES, "Lower `width` or the number of clusters.")
        draw, count = (
            (_dealt_points, int(most)) if count * clusters > most else (_repeated_points, count)
        )
        sets = zip(
            *(draw(fields + noisy, count, seed, mixture.weights) for seed in seeds), strict=True
        )
        normals, self.weights, cluster = (np.concatenate(part, -1) for part in sets)
        self.cluster, self.scales, self.means = cluster, mixture.scales[cluster], mixture.means.T
        self.normals = normals[:fields] * self.scales
        covariance = law.covariance()
        ridge = 1e-15 * covariance.max() + 1e-300 if law.is_singular else 0.0
        self.root = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
        self.features = self.root[:axes, :axes] @ self.normals[:axes]
        self.labels = law.clean_labels((self.features + self.means[:axes, cluster]).T, cluster)
        if noisy:
            self.labels = self.labels + noise_from_normals(law.noise, normals[-1])

    def fields(self, state: State) -> Reals:
        """Each neuron's field at each point, with its bias."""
        kept, merged = np.split(state.inside @ self.root, [self.axes], axis=-1)
        rest = state.outside + merged @ merged.mT
        if rest.shape[-1] <= WIDE:
            root = _root(rest)
        else:
            root, variances = np.zeros_like(rest), diagonal(rest) + (kept**2).sum(-1)
            for student in np.ndindex(rest.shape[:-2]):
                columns = pivoted_root(rest[student], variances[student])
                root[student][:, : columns.shape[1]] = columns
        may_stop_here()
        return np.concatenate([kept, root], -1) @ self.normals + self._offsets(state)

    def _offsets(self, state: State) -> Reals:
        if not self.problem.distribution.clusters:
            return state.bias[..., None]
        return (state.bias[..., None] + state.overlap @ self.means)[..., self.cluster]

    def _outputs(self, readout: Reals, values: Reals) -> Reals:
        if self.problem.student.outputs > 1:
            return values.mT @ readout
        return (readout[..., None, :] @ values)[..., 0, :]

    def values(self, state: State) -> Reals:
        """Each neuron's output at each point."""
        return self.problem.student.activation(self.fields(state))

    def _reconstruction_loss(self, state: State) -> Reals:
        values = self.problem.student.activation(fields := self.fields(state))
        return self.by_set((values * (state.gram @ values - 2 * fields)).sum(-2))

    def scores(self, state: State | FrozenState) -> tuple[Reals, Reals]:
        """Each set's loss, without the part that no student changes, and its accuracy."""
        objective = self.problem.objective
        if not objective.labelled:
            loss = of_neurons(state, self._reconstruction_loss)
            return loss, np.nan * loss
        values = of_neurons(state, self.values)
        losses, right = np.empty((2, len(state.readout), len(self.weights)))
        size = _OUTPUTS_AT_ONCE // self.problem.student.outputs
        for first in range(0, len(self.weights), size):
            may_stop_here()
            chunk = np.s_[..., first : first + size]
            outputs, labels = self._outputs(state.readout, values[chunk]), self.labels[chunk]
            losses[chunk] = objective.losses(outputs, values[chunk], labels)
            right[chunk] = objective.right(outputs, labels)
        return self.by_set(losses), self.by_set(right)

    def moments(self, state: State) -> Moments:
        """The gradient's mean and spread. For these, `axes` must cover the whole frame."""
        problem, weights = self.problem, self.weights / self.sets
        outside = _root(state.outside) @ self.normals[self.axes :]
        u = state.inside @ self.features + outside + self._offsets(state)
        values, slopes = problem.student.activation(u), problem.student.activation.derivative(u)
        if problem.objective.labelled:
            outer = problem.objective.slopes(self._outputs(state.readout, values), self.labels)
            h = slopes * (state.readout.reshape(len(u), -1) @ outer.reshape(len(outer), -1).T)
            top, direct = (values * weights @ outer, h @ weights), 0.0
        else:
            h = 2 * (slopes * (state.gram @ values - u) - values)
            top, direct = (0 * state.readout, 0 * state.bias), 2 * (values * weights) @ values.T
        weighted = h * weights
        spread = weighted * self.scales**2 @ h.T
        if self.quadratic and (noise := self.quadratic[0] * noise_std(problem.distribution)):
            pulls = state.readout[:, None] * slopes * self.scales
            spread += noise**2 * pulls * weights @ pulls.T
        gaussian = State(weighted @ self.features.T, weighted @ outside.T, *top)
        return Moments(gaussian, spread, weighted @ self.means.T[self.cluster], direct)

    def by_set(self, values: np.ndarray) -> Reals:
        return (values * self.weights).reshape(*values.shape[:-1], self.sets, -1).sum(-1)
