"""Initializers: where SGD starts."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .._model.distribution import Distribution, spike_order
from .._model.problem import BaseModel, problem_of, space_of
from .._model.source import Source, TableRows
from .._model.space import (
    BlockSpace,
    Space,
    has_blocks,
    remainder,
    rotated_onto,
    semidefinite_root,
    unit_rows,
)
from .._plugins.registry import as_part
from .._spec.arrays import Reals
from .._spec.checks import checked, nested_numbers, one_of, real, real_array, whole
from .._spec.errors import SettingError
from .._spec.limits import (
    MAX_BATCH,
    MAX_DENSE_BYTES,
    MAX_STEPS,
    MAX_WIDTH,
    check_memory,
    check_vectors,
)
from .._spec.part import BUILT_IN_CLASSES, Part, built_in, defining_depth, is_built_in
from . import lanczos, pca
from .carrying import check_other_law, placed_in_order
from .drawing import (
    Drawing,
    check_sign_rule,
    draw_weights,
    signs_by_coin,
    signs_by_labels,
    signs_towards,
    start_samples,
)
from .eigenvectors import least_lazy_values

Generator = np.random.Generator


class Initializer(Part):
    """The base of initializers, which say where the weights start.

    A subclass defines `overlaps`, `vector` or both. With `overlaps` it runs at any d. With only
    `vector` it runs on the dense engine. For a network, either may return a row for each neuron.
    If it returns one neuron, it is called for each.

    Example:
        >>> class WarmStart(Initializer):
        ...     def overlaps(self, model, rng):
        ...         return rng.uniform(0.1, 0.2), 0.0
        >>> sim = Simulator(Model("tanh", d=10**6), WarmStart(), SphericalSGD(delta=0.1), steps=0)
        >>> (sim.run(replicas=3, seed=0).m1_final >= 0.1).values
        array([ True,  True,  True])
    """

    __slots__ = ()
    _kind: ClassVar[str] = "initializer"

    @property
    def labelled_samples(self) -> int:
        """How many labelled samples one start spends. Results count them.

        Those of a user's own start are taken to be fresh or, with a `Table`, its training rows.
        """
        return 0

    def validate(self, model: BaseModel) -> None:
        """Raise a `ValueError` if this cannot work with `model`."""

    def overlaps(self, model: Any, rng: Generator) -> tuple[float, ...]:
        """One start, by its overlaps with the teacher's directions. The rest of it is uniform.

        Args:
            model: The experiment's model.
            rng: The NumPy generator from which to draw all randomness.

        Returns:
            (m₁, m₂), as a `Model` defines them. Very near the target, (m₁, m₂, q) keeps q's digits.
            For a network it may be the width × rank matrix of the unit neurons' overlaps.
        """
        raise NotImplementedError(f"{type(self).__name__} must define overlaps or vector")

    def vector(self, model: Any, rng: Generator) -> Reals:
        """One start, by its weights.

        Args:
            model: The experiment's model.
            rng: The NumPy generator from which to draw all randomness.

        Returns:
            A vector of length d, which is normalised afterwards. For a network it may be the
            width × d matrix of the weights, which are taken as they are.
        """
        weights = _from_overlaps(self, _drawing(model, rng, whole=True))
        return weights[0] if problem_of(model).distribution.rank == 1 else weights


class Drawn(Initializer):
    """A built-in start, which `draw_weights` draws. These methods are for subclasses to build on.

    They give one neuron or, if the teacher has several directions, all of them.
    """

    __slots__ = ()

    def overlaps(self, model: Any, rng: Generator) -> Any:
        weights = _unit_neurons(self, _drawing(model, rng, whole=False))
        if (rank := problem_of(model).distribution.rank) > 1:
            return space_of(model).split(weights)[0][:, :rank]
        inside, outside = space_of(model).split(weights[:1])
        m1, m2, *rest = Space(model.d, 2).placed(rng, inside, outside)[0].tolist()
        return m1, m2, math.hypot(*rest)

    def vector(self, model: Any, rng: Generator) -> Reals:
        weights = _unit_neurons(self, _drawing(model, rng, whole=True))
        return weights if problem_of(model).distribution.rank > 1 else weights[0]


def _drawing(model: Any, rng: Generator, whole: bool) -> Drawing:
    samples = start_samples(model, rng, 1)
    if whole or samples:
        check_vectors(problem_of(model).student.width, model.d)
    top = problem_of(model).student.draw_readout_and_bias(rng)
    return Drawing(model, space_of(model, whole or bool(samples)), rng, *top, samples)


def _unit_neurons(initializer: Drawn, drawing: Drawing) -> Reals:
    weights = draw_weights(initializer, drawing)
    return unit_rows(weights) if np.any(start_norm(initializer) != 1) else weights


def needs_vectors(initializer: Initializer) -> bool:
    """Whether `vector` is all that there is, or replaces an inherited `overlaps`."""
    return defining_depth(initializer, "vector") < defining_depth(initializer, "overlaps")


def start_norm(initializer: Initializer) -> Reals | np.float64:
    """The length that the settings give the neurons: one for all, or one for each."""
    if isinstance(initializer, FixedOverlaps) and initializer.gram:
        return np.sqrt(np.diagonal(initializer.gram))
    return np.float64(initializer.norm if isinstance(initializer, Uniform) else 1)


class Labels(NamedTuple):
    """How many one start spends."""

    of_set: int = 0  # which training does not count again
    fresh: int = 0


@functools.singledispatch
def labels_spent(initializer: Initializer, source: Source) -> Labels:
    count = initializer.labelled_samples
    if source.size and reads_set(initializer, source):
        return Labels(of_set=min(count, source.size))
    return Labels(fresh=count)


def reads_set(initializer: Initializer, source: Source) -> bool:
    """A user's `overlaps` or `vector` can read a table, but is never shown a finite set."""
    is_ours = _drawn_by(initializer) in (Initializer, Drawn, *BUILT_IN_CLASSES)
    return is_ours or isinstance(source, TableRows)


def unlabelled_samples(initializer: Initializer) -> int:
    """How many unlabelled samples one start spends."""
    return initializer.samples if isinstance(initializer, PCA) else 0


def first_weights(initializer: Initializer, drawing: Drawing) -> Reals:
    """A row for each neuron, from a built-in initializer or from a user's own methods."""
    if is_built_in(initializer) or _drawn_by(initializer) in (Drawn, *BUILT_IN_CLASSES):
        return draw_weights(initializer, drawing)
    vector, overlaps = (defining_depth(initializer, name) for name in ("vector", "overlaps"))
    if drawing.problem.distribution.table and vector > overlaps:
        raise SettingError("a Table has no directions to have overlaps with: define vector")
    by_vector = drawing.space.whole and vector <= overlaps
    weights = (_from_vectors if by_vector else _from_overlaps)(initializer, drawing)
    return np.reshape(start_norm(initializer), (-1, 1)) * weights


def _drawn_by(initializer: Initializer) -> type:
    """The nearest of its classes that defines `overlaps` or `vector`."""
    depth = min(defining_depth(initializer, method) for method in ("overlaps", "vector"))
    return type(initializer).__mro__[depth]


def _calls(method: Callable[..., ArrayLike], drawing: Drawing, columns: int) -> Reals | list[Any]:
    """The method's matrix or, if it gives one neuron, a list of a call for each."""
    first = np.asarray(method(drawing.model, drawing.rng), float)
    shape = len(drawing.bias), columns
    if first.ndim == 1 or first.shape == (columns, 1) != shape:
        return [first, *(method(drawing.model, drawing.rng) for _ in range(shape[0] - 1))]
    if first.shape != shape or not np.isfinite(first).all():
        raise SettingError(
            f"{method.__name__} must give finite numbers of shape {shape}, not {first.shape}"
        )
    return first


def _from_vectors(initializer: Initializer, drawing: Drawing) -> Reals:
    vectors = _calls(initializer.vector, drawing, d := drawing.problem.d)
    is_list = isinstance(vectors, list)
    return np.array([_direction("the start", x, d) for x in vectors] if is_list else vectors)


def _from_overlaps(initializer: Initializer, drawing: Drawing) -> Reals:
    overlaps = _calls(initializer.overlaps, drawing, rank := drawing.problem.distribution.rank)
    if not isinstance(overlaps, list):
        return draw_weights(FixedOverlaps(overlaps), drawing)
    if rank > 1:
        raise SettingError(
            f"for a teacher of rank {rank}, overlaps must give a matrix of shape "
            f"{len(overlaps), rank}"
        )
    triples = np.array(list(map(_triple, overlaps)))
    return _independent_otherwise(drawing, triples[:, :2], triples[:, 2])


def _triple(overlaps: Iterable[float]) -> tuple[float, float, float]:
    m1, m2, *rest = map(float, overlaps)
    (q,) = rest or [remainder(m1, m2)]
    if not abs(m1 * m1 + m2 * m2 + q * q - 1) < 1e-9 or q < 0:
        raise SettingError(f"the overlaps {(m1, m2, *rest)} are not those of a unit vector")
    return m1, m2, q


def _independent_otherwise(drawing: Drawing, known: Reals, lengths: Reals) -> Reals:
    """Neurons whose parts outside the `known` coordinates have these lengths, and any direction."""
    free = drawing.problem.d - known.shape[1]
    if free < 0 or (not free and lengths.any()):
        raise SettingError("d leaves no axis outside these overlaps: raise it, or give unit rows")
    return drawing.space.scattered(drawing.rng, known, lengths)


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
class Uniform(Drawn):
    """A random start: independent neurons, each a uniformly random direction of length `norm`.

    Such a direction has an overlap of about 1/√d with the target.

    Example:
        >>> sim = Simulator(Network("relu", 1000, 2), Uniform(norm=0.5), SGD(delta=0.1), steps=0)
        >>> sim.run(seed=0).norm_final.values
        array([[0.5, 0.5]])
    """

    norm: float = checked(real, 0, default=1.0, kw_only=True)

    def __init__(self, norm: float = 1.0) -> None:
        # The field is by keyword, so that it does not come before a subclass's own.
        self.__attrs_init__(norm=norm)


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
class Fixed(Drawn):
    """A start of length 1 that has the given overlap with the target, and is uniform otherwise.

    If a network's teacher has one direction, every neuron starts so. If it has several, the width
    must be their number. Neuron j then has the overlap `m1` with direction j, and none with the
    others.

    Args:
        m1: The overlap with the target.
        m2: The overlap with the part of the spike orthogonal to the target. By default random.

    Example:
        >>> sim = Simulator(Model("tanh", d=1000), Fixed(0.3), SphericalSGD(delta=0.1), steps=0)
        >>> sim.run(replicas=2, seed=0).m1_final.values
        array([0.3, 0.3])
    """

    m1: float = checked(real, -1, 1)
    m2: float | None = checked(real, -1, 1, default=None)

    def __attrs_post_init__(self) -> None:
        if self.m2 is not None and math.hypot(self.m1, self.m2) > 1 + 1e-12:
            raise SettingError(
                f"the start (m1, m2) = ({self.m1:g}, {self.m2:g}) must lie in the unit disc: "
                f"with this m1, |m2| can be at most {remainder(self.m1):.15g}"
            )

    def validate(self, model: BaseModel) -> None:
        width, rank = problem_of(model).student.width, problem_of(model).distribution.rank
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
        """The start that has the overlaps of your own weights.

        Args:
            x: The weights, a vector that is not zero. Only its direction counts.
            target: The direction to recover, with as many entries.
            spike: With it `m2` is fixed too. The model's `eta` should then be its absolute cosine
                with the target.

        Example:
            >>> Fixed.from_vector([3.0, 0.0, 4.0], target=[1.0, 0.0, 0.0]).m1
            0.6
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
        most = remainder(m1)
        return cls(m1, float(np.clip(x @ across / length, -most, most)))


@built_in("fixed_overlaps")
@attrs.frozen
class FixedOverlaps(Initializer):
    """Neurons with the given overlaps, turned at random in the rest of the space.

    Args:
        overlap: The width × rank matrix of wⱼ·eᵣ, for neuron j and the teacher's direction r.
        gram: The width × width matrix of wⱼ·wₗ. Without it the neurons have length 1, and are
            independent otherwise.

    Example:
        >>> model = Network("relu", d=1000, width=2, teacher=Teacher("relu", rank=2))
        >>> start = FixedOverlaps([[0.5, 0.1], [0.2, 0.3]])
        >>> Simulator(model, start, SGD(delta=0.1), steps=0).run(seed=0).overlap_final[0].values
        array([[0.5, 0.1],
               [0.2, 0.3]])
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
        if not (rank := problem.distribution.rank):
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
class PCA(Drawn):
    """A start on the top principal components of unlabelled feature vectors.

    The first is v̂, the top eigenvector of Σᵢ aᵢaᵢᵀ over the samples aᵢ. It estimates the spike v,
    so it helps as far as v overlaps with the target. `theory.pca_overlap` predicts |v̂·v|. Clusters,
    a table's rows and a subclass's own features are centred first.

    Args:
        samples: How many. If the model has `data`, they are its own: rows of its table, or its
            finite set and then fresh ones.
        sign: How to choose between v̂ and −v̂. "spike" takes v̂·v > 0, as the paper does, which needs
            an oracle that knows v. Several components are paired with the spikes by strength.
            "random" tosses a coin. "labels" takes the sign with the lower loss.
        sign_samples: The labelled samples that sign="labels" uses. Results count them.
        components: This many of a network's first neurons start on them, and the others at random.
        source: A model with the same d and blocks, from whose law the samples come instead. Its
            spikes are then the ones that `sign` goes by.

    Example:
        >>> model = Model("tanh", d=10**6, lam=1.0, eta=0.6)
        >>> sim = Simulator(model, PCA(samples=3 * 10**6), SphericalSGD(delta=0.1), steps=0)
        >>> sim.run(seed=0).m1_final.values.round(1)  # eta times an overlap of 0.71 with the spike
        array([0.4])
    """

    samples: int = attrs.field(converter=_samples)
    sign: str = checked(one_of, "spike", "random", "labels", default="spike")
    sign_samples: int = checked(whole, 1, MAX_BATCH, default=1000)
    components: int = checked(whole, 1, MAX_WIDTH, default=1, kw_only=True)
    source: BaseModel | None = checked(as_part, "model", default=None, kw_only=True)

    @property
    def labelled_samples(self) -> int:
        return self.sign_samples if self.sign == "labels" else 0

    def validate(self, model: Any) -> None:
        problem = problem_of(model)
        check_sign_rule("PCA", self.sign, self.sign_samples, model, self.source)
        if self.source:
            check_other_law("PCA's source", self.source, model)
        check_components(self.components, model, self.samples)
        if (table := problem.distribution.table) and self.samples > len(table.train_features):
            raise SettingError(
                f"PCA wants {self.samples:,} samples, and the table has "
                f"{len(table.train_features):,} training rows. Lower samples, or pre-train "
                "an Autoencoder on a larger table."
            )
        if not self.source and (fresh := pca.lazy_beyond_set(model, self.samples)):
            law = problem.distribution
            lifted = int((law.lam**2 > model.d / self.samples).sum())
            in_bulk = not law.is_structured and self.components > lifted
            values = least_lazy_values(fresh, model.d, self.components, in_bulk)
            values = min(values, fresh * model.d)
            what = f"PCA on {fresh:,} samples beyond the finite set"
            check_memory(what, values, MAX_DENSE_BYTES, "Lower `d` or `samples`.")


def check_components(components: int, model: BaseModel, samples: int) -> None:
    most = {"width": problem_of(model).student.width, "d": model.d, "number of samples": samples}
    for name, limit in most.items():
        if components > limit:
            raise SettingError(f"components can be at most the {name}, which is {limit}")


@draw_weights.register
def _uniform_weights(start: Uniform, drawing: Drawing) -> Reals:
    return start.norm * drawing.filled(np.zeros((0, 0)))


@draw_weights.register
def _fixed_weights(start: Fixed, drawing: Drawing) -> Reals:
    width, rank = drawing.problem.student.width, drawing.problem.distribution.rank
    given = [start.m1] if start.m2 is None else [start.m1, start.m2]
    known = np.tile(given, (width, 1)) if rank == 1 else start.m1 * np.eye(rank)
    return _independent_otherwise(drawing, known, np.full(width, remainder(*given)))


@draw_weights.register
def _given_weights(start: FixedOverlaps, drawing: Drawing) -> Reals:
    known, rest = np.array(start.overlap), start._rest()
    if start.gram is None:
        return _independent_otherwise(drawing, known, rest)
    return drawing.space.placed(drawing.rng, known, rest)


@draw_weights.register
def _principal_weights(start: PCA, drawing: Drawing) -> Reals:
    count, source = start.components, problem_of(start.source or drawing.model).distribution
    if drawing.samples and not start.source:
        weights = pca.top_components(drawing, start.samples, count)
        weights = signs_towards(weights, weights[range(count), np.abs(weights).argmax(1)])
        on_spikes = drawing.spike_overlaps(weights)
    else:
        weights, on_spikes = _components_without_data(start, drawing, source)
    if start.sign == "spike":
        strongest = np.argsort(-source.lam, kind="stable")[:count]
        overlaps = drawing.rng.random(count) - 0.5  # for those that have no spike
        overlaps[: len(strongest)] = on_spikes[range(len(strongest)), strongest]
        return drawing.filled(signs_towards(weights, overlaps))
    if start.sign == "labels":
        return signs_by_labels(drawing, drawing.filled(weights), count, start.sign_samples)
    return drawing.filled(signs_by_coin(drawing, weights, count))


def _components_without_data(
    start: PCA, drawing: Drawing, law: Distribution
) -> tuple[Reals, Reals]:
    """Principal components drawn from their exact law, and their overlaps with the spikes."""
    rng, space, law_space = drawing.rng, drawing.space, law.space(drawing.space.d)
    if law.is_structured:
        rows = lanczos.top_components(rng, law, law_space, start.samples, start.components)
    else:
        d, count = law_space.d, start.components
        known, rest = pca.sample_components(rng, d, start.samples, law.lam, count)
        rows = rotated_onto(law_space.placed(rng, known, rest), law.spikes)
    inside, outside = law_space.split(rows)
    if has_blocks(space):
        assert isinstance(space, BlockSpace) and isinstance(law_space, BlockSpace)
        rows = space.carried(rng, rows, law_space)
    elif (
        start.source or space.whole or space.frame_axes != law_space.frame_axes or law.is_structured
    ):
        rows = placed_in_order(drawing, inside, outside, spike_order(law.rank, law.spikes))
    return rows, inside @ law.spikes.T
