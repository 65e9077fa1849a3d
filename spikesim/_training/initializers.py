"""Initializers: where SGD starts."""

import math
from typing import Any, ClassVar

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .. import theory
from .._model import sphere
from .._model.data import Table
from .._model.features import semidefinite_root
from .._model.neuron import Model, etas
from .._model.problem import problem_of, replaced_members
from .._model.sphere import Triple
from .._spec.arrays import Reals
from .._spec.checks import checked, nested_numbers, one_of, real, real_array, whole
from .._spec.errors import SettingError
from .._spec.limits import MAX_BATCH, MAX_STEPS, MAX_WIDTH
from .._spec.part import Part, built_in, defining_depth
from ..theory._starts import limit_overlaps
from . import geometry, pca, signs
from .drawing import Drawing, Samples, draw_weights, fresh_samples, supplied_samples

Generator = np.random.Generator


class Initializer(Part):
    """The base of initializers. A subclass defines `overlaps`, `vector` or both.

    With only `vector` it runs on the dense engine. Draw all randomness from `rng`. For a network,
    either may return a row for each neuron; if it returns one neuron, it is called for each.
    """

    __slots__ = ()
    _kind: ClassVar[str] = "initializer"

    @property
    def labelled_samples(self) -> int:
        """How many labelled samples one start spends. Results count them."""
        return 0

    def validate(self, model: Any) -> None:
        """Raise a `ValueError` if this cannot work with the model."""

    def overlaps(self, model: Model, rng: Generator) -> tuple[float, ...]:
        """One start as (m₁, m₂), or (m₁, m₂, q) to keep q's digits. The rest of it is uniform.

        For a network it may be the width × rank matrix of the unit neurons' overlaps.
        """
        raise NotImplementedError(f"{type(self).__name__} must define overlaps or vector")

    def vector(self, model: Model, rng: Generator) -> Reals:
        """One start as a vector of length d. It is normalised afterwards.

        For a network it may be the width × d matrix of the weights, which are taken as they are.
        """
        return sphere.embed(model, draw_overlaps(self, model, rng), rng)


def needs_vectors(initializer: Initializer) -> bool:
    """Whether `vector` is all that there is, or replaces an inherited `overlaps`."""
    return defining_depth(initializer, "vector") < defining_depth(initializer, "overlaps")


def draw_overlaps(initializer: Initializer, model: Model, rng: Generator) -> Triple:
    return _triple(initializer.overlaps(model, rng))


def _triple(overlaps: Any) -> Triple:
    m1, m2, *rest = map(float, overlaps)
    (q,) = rest or [sphere.remainder(m1, m2)]
    if not abs(m1 * m1 + m2 * m2 + q * q - 1) < 1e-9 or q < 0:
        raise SettingError(f"the overlaps {(m1, m2, *rest)} are not those of a unit vector")
    return m1, m2, q


def draw_vector(initializer: Initializer, model: Model, rng: Generator) -> Reals:
    inherited = defining_depth(initializer, "vector") > defining_depth(initializer, "overlaps")
    x = (Initializer.vector if inherited else type(initializer).vector)(initializer, model, rng)
    return _direction("the start", x, model.d)


def plugins_weights(initializer: Initializer, drawing: Drawing) -> Reals:
    model, problem = drawing.model, drawing.problem
    width = problem.student.width
    rank = problem.features.rank
    by_vector = needs_vectors(initializer)
    method = initializer.vector if by_vector or not rank else initializer.overlaps
    if not rank and defining_depth(initializer, "vector") > defining_depth(initializer, "overlaps"):
        raise SettingError("a Table has no directions to have overlaps with: define vector")
    first = np.asarray(method(model, drawing.rng), float)
    shape = width, model.d if by_vector or not rank else rank
    if first.ndim != 1 and (first.shape != shape or not np.isfinite(first).all()):
        raise SettingError(
            f"{method.__name__} must give finite numbers of shape {shape}, not {first.shape}"
        )
    if first.ndim != 1:
        return first if by_vector or not rank else draw_weights(FixedOverlaps(first), drawing)
    neurons = [first, *(method(model, drawing.rng) for _ in range(width - 1))]
    if by_vector or not rank:
        return np.array([_direction("the start", neuron, model.d) for neuron in neurons])
    if rank > 1:
        raise SettingError(
            f"for a teacher of rank {rank}, overlaps must give a matrix of shape {shape}"
        )
    triples = np.array(list(map(_triple, neurons)))
    return _independent_otherwise(drawing, triples[:, :2], triples[:, 2])


def _independent_otherwise(drawing: Drawing, known: Reals, lengths: Reals) -> Reals:
    """Neurons whose parts outside the `known` coordinates have these lengths, and any direction."""
    free = drawing.problem.d - known.shape[1]
    if free < 0 or (not free and lengths.any()):
        raise SettingError("d leaves no room outside these overlaps: raise it, or give unit rows")
    directions = geometry.gaussian_rows(drawing.rng, len(known), free, 0)
    return drawing.placed(known, lengths[:, None] * geometry.unit_rows(directions))


def _direction(name: str, vector: ArrayLike, length: int | None = None) -> Reals:
    x = np.asarray(vector, float)
    x = x.ravel() if x.ndim == 2 and 1 in x.shape else x  # a column or a row
    if x.ndim != 1 or len(x) != (length or len(x)):
        raise SettingError(
            f"{name} must be a vector of length {length or 'd'}, not an array of shape {x.shape}"
        )
    norm = np.linalg.norm(x)
    if not 0 < norm < math.inf:
        raise SettingError(f"{name} must be finite and not zero")
    return x / norm


@built_in("uniform")
@attrs.frozen(init=False)
class Uniform(Initializer):
    """Independent neurons, each a uniformly random direction of length `norm`."""

    norm: float = checked(real, 0, default=1.0, kw_only=True)

    def __init__(self, norm: float = 1.0) -> None:
        # The field is by keyword, so that it does not come before a subclass's own.
        self.__attrs_init__(norm=norm)

    def validate(self, model: Any) -> None:
        if isinstance(model, Model) and not start_norm(self):
            raise SettingError("a Model's start needs a direction, so norm must be above 0")

    def overlaps(self, model: Model, rng: Generator) -> Triple:
        return sphere.spread(rng, model.d, *sphere.uniform_coordinate(rng, model.d))

    def vector(self, model: Model, rng: Generator) -> Reals:
        return rng.standard_normal(model.d)


def _matrix(name: str, value: Any) -> Any:
    matrix = real_array(name, value)
    if matrix.ndim not in (0, 2) or not matrix.size:
        raise SettingError(
            f"{name} must be a matrix with a row for each neuron, such as [[0.5], [0.1]], but its "
            f"shape is {matrix.shape}"
        )
    return nested_numbers(name, np.atleast_2d(matrix))


@built_in("fixed")
@attrs.frozen
class Fixed(Initializer):
    """The given overlaps, and uniform otherwise.

    In a network every neuron has them or, if the width is the teacher's rank, neuron j has the
    overlap `m1` with direction j and none with the others.

    Args:
        m1: The overlap with the target.
        m2: The overlap with the part of the spike orthogonal to the target. By default random.
    """

    m1: float = checked(real, -1, 1)
    m2: float | None = checked(real, -1, 1, default=None)

    def __attrs_post_init__(self) -> None:
        if self.m2 is not None and math.hypot(self.m1, self.m2) > 1 + 1e-12:
            raise SettingError(
                f"the start (m1, m2) = ({self.m1:g}, {self.m2:g}) must lie in the unit disc: "
                f"with this m1, |m2| can be at most {sphere.remainder(self.m1):.15g}"
            )

    def validate(self, model: Any) -> None:
        if isinstance(model, Model):
            return
        width, rank = problem_of(model).student.width, problem_of(model).features.rank
        if not rank:
            raise SettingError(
                "a Table has no directions for Fixed to have overlaps with: use Uniform"
            )
        if rank > 1 and (width != rank or self.m2 is not None):
            raise SettingError(
                f"with {width} neuron(s) and {rank} directions, m1 and m2 do not say which "
                "overlaps are meant: use FixedOverlaps"
            )

    @classmethod
    def from_vector(
        cls, x: ArrayLike, target: ArrayLike, spike: ArrayLike | None = None
    ) -> "Fixed":
        """The overlaps of your own weights.

        Args:
            x: The weights, of any length but 0.
            target: The direction to recover, with as many entries.
            spike: With it `m2` is fixed too. The model's `eta` should then be its absolute cosine
                with the target.
        """
        x = _direction("x", x)
        target = _direction("target", target, len(x))
        m1 = float(np.clip(x @ target, -1, 1))
        if spike is None:
            return cls(m1)
        spike = _direction("spike", spike, len(x))
        spike *= math.copysign(1, spike @ target)  # ±v give one covariance, and eta is not negative
        across = spike - (spike @ target) * target
        length = np.linalg.norm(across)
        if length < 1e-9:
            return cls(m1)
        most = sphere.remainder(m1)
        return cls(m1, float(np.clip(x @ across / length, -most, most)))

    def overlaps(self, model: Model, rng: Generator) -> Triple:
        if self.m2 is None:
            return sphere.spread(rng, model.d, self.m1, sphere.remainder(self.m1))
        return self.m1, self.m2, sphere.remainder(self.m1, self.m2)


@built_in("fixed_overlaps")
@attrs.frozen
class FixedOverlaps(Initializer):
    """Neurons with the given overlaps, turned at random in the rest of the space.

    Args:
        overlap: The width × rank matrix of wⱼ·eᵣ.
        gram: The width × width matrix of wⱼ·wₗ. Without it the neurons have length 1, and are
            independent otherwise.
    """

    overlap: Any = checked(_matrix)
    gram: Any = checked(_matrix, default=None)

    def __attrs_post_init__(self) -> None:
        self._rest()

    def _rest(self) -> Reals:
        """The neurons outside the directions: their lengths or, with `gram`, their coordinates."""
        overlap = np.array(self.overlap)
        shared = np.einsum("jr,lr->jl", overlap, overlap)
        if self.gram is None:
            if (longest := shared.diagonal().max()) > 1 + 1e-12:
                raise SettingError(
                    f"row {shared.diagonal().argmax()} of overlap has length {longest**0.5:.6g}, "
                    "and a unit neuron's can have at most 1. Lower it, or give gram."
                )
            return np.sqrt(np.maximum(1 - shared.diagonal(), 0))
        gram = np.array(self.gram)
        if gram.shape != shared.shape or not np.allclose(gram, gram.T, 1e-9, 1e-12):
            raise SettingError(f"gram must be a symmetric matrix of shape {shared.shape}")
        rest = semidefinite_root((gram + gram.T) / 2 - shared, 1e-15 * np.abs(gram).max())
        if rest is None:
            lowest = np.linalg.eigvalsh(gram - shared)[0]
            raise SettingError(
                f"no vectors have these overlaps: gram - overlap @ overlap.T has the eigenvalue "
                f"{lowest:.3g}, and none may be negative. Lengthen the neurons, or lower "
                "the overlaps."
            )
        return rest

    def validate(self, model: Any) -> None:
        problem, shape = problem_of(model), np.shape(self.overlap)
        if not (rank := problem.features.rank):
            raise SettingError("a Table has no directions for FixedOverlaps: use Uniform")
        if shape != (problem.student.width, rank):
            raise SettingError(
                "overlap must have a row for each neuron and a column for each direction, so the "
                f"shape {(problem.student.width, rank)}, not {shape}"
            )
        rest = self._rest()
        if (needed := rank + (rest.shape[1] if rest.ndim == 2 else rest.any())) > model.d:
            raise SettingError(f"neurons with these overlaps need d >= {needed}, not {model.d}")

    def overlaps(self, model: Any, rng: Generator) -> Any:
        return self.overlap


def _samples(value: float) -> int:
    return whole("samples", value, 1, MAX_STEPS)


@built_in("pca")
@attrs.frozen
class PCA(Initializer):
    """The top principal components of unlabelled feature vectors, which are not centred.

    Args:
        samples: How many. With `data=`, they are that model's own: rows of its table, or its
            finite set and then fresh ones.
        sign: PCA leaves it open. "spike" takes v̂·v > 0, as the paper does, which needs an oracle;
            components are paired with the spikes by strength. "random" tosses a coin. "labels"
            takes the lower loss on `sign_samples` labelled samples.
        sign_samples: For sign="labels". Results count them.
        components: This many of a network's first neurons start on them, and the others at random.
    """

    samples: int = attrs.field(converter=_samples)
    sign: str = checked(one_of, "spike", "random", "labels", default="spike")
    sign_samples: int = checked(whole, 1, MAX_BATCH, default=1000)
    components: int = checked(whole, 1, MAX_WIDTH, default=1, kw_only=True)

    @property
    def labelled_samples(self) -> int:
        return self.sign_samples if self.sign == "labels" else 0

    def validate(self, model: Any) -> None:
        problem = problem_of(model)
        signs.check_sign_rule("PCA", self.sign, self.sign_samples, model)
        most = {"width": problem.student.width, "d": model.d, "number of samples": self.samples}
        for name, limit in most.items():
            if self.components > limit:
                raise SettingError(f"components can be at most the {name}, which is {limit}")
        if isinstance(problem.data, Table) and self.samples > len(problem.data.train_features):
            raise SettingError(
                f"PCA wants {self.samples:,} samples, and the table has "
                f"{len(problem.data.train_features):,} training rows. Lower samples, or pre-train "
                "an Autoencoder on a larger table."
            )

    def overlaps(self, model: Model, rng: Generator) -> Triple:
        along, rest = pca.sample_alignment(rng, model.d, self.samples, model.lam)
        _, across, q = sphere.spread(rng, model.d, along, rest)
        eta1, eta2 = etas(model)
        m1, m2 = along * eta1 - across * eta2, along * eta2 + across * eta1
        if self.sign == "spike":
            return m1, m2, q
        # A loss sees only three coordinates, so the model at d = 3 gives labelled samples exactly.
        small = attrs.evolve(model, d=3)
        sign = _sign_without_oracle(self, small, np.array([m1, m2, q]), rng, fresh_samples(small))
        return sign * m1, sign * m2, q

    def vector(self, model: Model, rng: Generator) -> Reals:
        if "sample" in replaced_members(model):
            return top_component(
                self, model, rng, supplied_samples(model, model.initial_state(rng), 1)
            )
        return top_component(self, model, rng, fresh_samples(model))


def top_component(start: PCA, model: Model, rng: Generator, samples: Samples) -> Reals:
    features = (rows for rows, _ in samples(rng, start.samples, False))
    x = pca.top_components(features, rng, start.samples, model.d, 1)[0]
    if start.sign == "spike":
        return math.copysign(1, x @ model.spike) * x
    return _sign_without_oracle(start, model, x, rng, samples) * x


def _sign_without_oracle(
    start: PCA, model: Model, x: Reals, rng: Generator, samples: Samples
) -> float:
    coin = 1.0 if rng.random() < 0.5 else -1.0  # it also settles a tie, as for an even f
    advantage = 0.0
    for features, labels in samples(rng, start.labelled_samples, True):
        gap = model.mean_loss(-x, features, labels) - model.mean_loss(x, features, labels)
        advantage += len(labels) * gap
    return math.copysign(1, advantage) if advantage else coin


@draw_weights.register
def _uniform_weights(start: Uniform, drawing: Drawing) -> Reals:
    return start_norm(start) * drawing.filled(np.zeros((0, drawing.named)))


@draw_weights.register
def _fixed_weights(start: Fixed, drawing: Drawing) -> Reals:
    width, rank = drawing.problem.student.width, drawing.problem.features.rank
    given = [start.m1] if start.m2 is None else [start.m1, start.m2]
    known = np.tile(given, (width, 1)) if rank == 1 else start.m1 * np.eye(rank)
    return _independent_otherwise(drawing, known, np.full(width, sphere.remainder(*given)))


@draw_weights.register
def _given_weights(start: FixedOverlaps, drawing: Drawing) -> Reals:
    known, rest = np.array(start.overlap), start._rest()
    return (
        _independent_otherwise(drawing, known, rest)
        if start.gram is None
        else drawing.placed(known, rest)
    )


@draw_weights.register
def _principal_weights(start: PCA, drawing: Drawing) -> Reals:
    count = start.components
    d = drawing.problem.d
    rng = drawing.rng
    features = drawing.problem.features
    if drawing.own_samples:
        chunks = (rows for rows, _ in drawing.own_samples(rng, start.samples, False))
        weights = pca.top_components(chunks, rng, start.samples, d, count)
        weights = signs.towards(weights, weights[range(count), np.abs(weights).argmax(1)])
    else:
        known, rest = pca.sample_components(rng, d, start.samples, features.lam, count)
        on_spikes = geometry.turned(rng, known, rest, d, drawing.named)
        weights = geometry.rotated_onto(on_spikes, features.spikes)
    weights = drawing.filled(weights)
    if start.sign == "labels":
        return signs.by_labels(drawing, weights, count, start.sign_samples)
    weights = signs.by_coin(drawing, weights, count)
    if start.sign == "random":
        return weights
    strongest = np.argsort(-features.lam, kind="stable")[:count]
    return signs.towards(
        weights, signs.spike_overlaps(drawing, weights)[range(len(strongest)), strongest]
    )


def start_norm(initializer: Initializer) -> Any:
    """The length that the settings give the neurons: one for all, or one for each."""
    if isinstance(initializer, FixedOverlaps) and initializer.gram:
        return np.sqrt(np.diagonal(initializer.gram))
    return np.float64(initializer.norm if isinstance(initializer, Uniform) else 1)


@limit_overlaps.register
def _uniform_limit(start: Uniform, model: Model) -> Any:
    return None


@limit_overlaps.register
def _fixed_limit(start: Fixed, model: Model) -> Any:
    return start.m1, start.m2 or 0.0


@limit_overlaps.register
def _pca_limit(start: PCA, model: Model) -> Any:
    overlap = float(theory.pca_overlap(model.lam, model.d / start.samples))
    m1, m2 = (overlap * eta for eta in etas(model))
    if overlap and start.sign == "labels":
        ahead, behind = theory.population_loss(model, [m1, -m1], [m2, -m2])
        return (-m1, -m2) if behind < ahead - 1e-9 * abs(ahead) else (m1, m2)
    return (m1, m2) if overlap else None


def unlabelled_samples(initializer: Initializer) -> int:
    """How many unlabelled samples one start spends."""
    return initializer.samples if isinstance(initializer, PCA) else 0
