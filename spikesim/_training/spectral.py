"""The spectral start: the top eigenvectors of the samples' second moments, weighted by labels."""

import contextlib
import json
from collections.abc import Callable, Iterator

import attrs
import cloudpickle
import numpy as np
from numpy.typing import ArrayLike

from .._model.activation import Activation, as_activation
from .._model.lazy import LazySampler
from .._model.problem import BaseModel, problem_of, why_not_gaussian
from .._model.source import Batch, Source, fresh_samples
from .._model.space import BlockSpace
from .._spec.arrays import Reals
from .._spec.checks import checked, one_of, whole
from .._spec.description import describe
from .._spec.errors import RowError, SettingError, in_one_line
from .._spec.fingerprint import digest, snapshot
from .._spec.limits import MAX_DENSE_BYTES, MAX_SET_SIZE, MAX_WIDTH, check_memory
from .._spec.part import built_in
from .drawing import Drawing, draw_weights, signs_by_coin, signs_by_labels
from .eigenvectors import Terms, least_lazy_values, top_eigenvectors
from .initializers import Drawn, Labels, check_components, labels_spent, reads_set

OfLabels = Callable[[Reals], ArrayLike]


def _factors(transform: OfLabels, labels: Reals) -> Reals:
    try:
        with np.errstate(all="ignore"):
            factors = np.asarray(transform(np.array(labels, float)), float)
    except Exception as error:
        raise SettingError(
            f"transform fails on an array of {len(labels):,} labels ({in_one_line(error)}). Write "
            "it with NumPy, as in lambda y: np.minimum(y, 3)."
        ) from error
    if factors.shape != (len(labels),):
        raise SettingError(
            f"transform must give a number for each label, but for {len(labels):,} labels its "
            f"result has the shape {factors.shape}"
        )
    return factors


@attrs.frozen(repr=False)
class _Transform:
    """A user's function of all the labels, with its own copy of what it reads."""

    function: OfLabels = attrs.field(eq=False)
    description: str  # as JSON

    @classmethod
    def of(cls, function: OfLabels) -> "_Transform":
        function = snapshot(function)
        description, values = describe(function), _factors(function, np.ones(4))
        with contextlib.suppress(SettingError):  # it may be written for classes alone
            values = _factors(function, np.linspace(-4, 4, 81))
        # Labels leave the code out, so its values tell one lambda from another.
        text = digest(description.get("digest"), " ".join(f"{x:.8e}" for x in values))
        return cls(function, json.dumps(description | {"digest": text}))

    def __call__(self, labels: Reals) -> ArrayLike:
        return self.function(labels)

    def __reduce__(self) -> tuple[object, ...]:
        """Plain pickle finds a function by its name, which is the original's and not the copy's."""
        return _unpickled, (cloudpickle.dumps(self.function), self.description)

    def __repr__(self) -> str:
        return f"<function {json.loads(self.description)['name']}>"


def _unpickled(function: bytes, description: str) -> _Transform:
    return _Transform(cloudpickle.loads(function), description)


describe.register(_Transform, lambda transform, depth=0: json.loads(transform.description))


def _as_transform(name: str, value: object) -> OfLabels:
    if isinstance(value, str | Activation):
        return as_activation(name, value)
    if not callable(value):
        raise SettingError(
            f"{name} must be a function of an array of labels, or an activation's name, not "
            f"{value!r}"
        )
    return value if isinstance(value, _Transform) else _Transform.of(value)


@built_in("spectral")
@attrs.frozen
class Spectral(Drawn):
    """A start on the top eigenvectors of Σᵢ transform(yᵢ)·aᵢaᵢᵀ, over labelled samples (aᵢ, yᵢ).

    The top ones are those with the largest eigenvalues, counting their signs. The features are not
    centred. Results count each of the labels once. The method is analysed by Y. M. Lu and G. Li,
    "Phase transitions of spectral initialization for high-dimensional nonconvex estimation",
    arXiv:1702.06435.

    Args:
        transform: A function that takes the array of all the labels, and gives a number for each.
            Or an activation, or its name. Classes come as 0, 1, …, or as ±1 for a loss of signs.
        samples: How many fresh samples. By default it uses the model's training set instead.
        components: This many of a network's first neurons start on them, and the others at random.
        sign: "labels" takes the sign with the lower loss on the same samples. "random" tosses a
            coin.

    Example:
        >>> start = Spectral(lambda y: y > 1.5, samples=10_000)
        >>> ds = Simulator(Model("abs", d=1000), start, SGD(delta=0.1), steps=0).run(seed=0)
        >>> abs(ds.m1_final.item()) > 0.7, ds.prior_samples.item()
        (True, 10000)
    """

    transform: OfLabels = checked(_as_transform)
    samples: int | None = checked(whole, 1, MAX_SET_SIZE, default=None)
    components: int = checked(whole, 1, MAX_WIDTH, default=1)
    sign: str = checked(one_of, "labels", "random", default="labels")

    @property
    def labelled_samples(self) -> int:
        """The fresh ones. Results also count those of the training set, if it uses that."""
        return self.samples or 0

    def validate(self, model: BaseModel) -> None:
        problem = problem_of(model)
        law, width = problem.distribution, problem.student.width
        if not problem.objective.labelled:
            raise SettingError("Spectral needs labels, and this model has none: use PCA")
        if self.sign == "labels" and problem.student.is_opaque:
            raise SettingError("for a JaxModel, give Spectral sign='random'")
        if self.samples and law.table:
            raise SettingError("a Table has no fresh samples: leave out Spectral's `samples`")
        if not (count := self.samples or law.set_size):
            raise SettingError(
                "Spectral needs `samples`, since the model has no training set. Give it those, or "
                "give the model data=Finite(...)."
            )
        check_components(self.components, model, count)
        values = count * model.d
        if not (law.table or why_not_gaussian(model)):
            values = min(3 * values, least_lazy_values(count, model.d, self.components))
        _check_room(count, model.d, values + 3 * (count + model.d) * width)


def _check_room(samples: int, d: int, values: int, remedy: str = "") -> None:
    what = f"Spectral on {samples:,} samples at d = {d:,}"
    check_memory(what, values, MAX_DENSE_BYTES, f"Lower `d` or `samples`{remedy}.")


@labels_spent.register
def _spectral_labels(start: Spectral, source: Source) -> Labels:
    if not start.samples and reads_set(start, source):
        return Labels(of_set=source.size or 0)
    return Labels(fresh=start.labelled_samples or source.size or 0)


@draw_weights.register
def _spectral_weights(start: Spectral, drawing: Drawing) -> Reals:
    space, count = drawing.space, start.components
    drawing = drawing._replace(space=space.as_whole)
    samples = start.samples or drawing.problem.distribution.set_size or 0
    chunks = list(_labelled_chunks(start, drawing, samples))
    terms = _weighted(start.transform, chunks, bool(drawing.problem.distribution.table))
    weights = drawing.filled(top_eigenvectors(terms, space.d, count, drawing.rng))
    if start.sign == "labels":
        on_same_samples = drawing._replace(samples=lambda *_: iter(chunks))
        weights = signs_by_labels(on_same_samples, weights, count, samples)
    else:
        weights = signs_by_coin(drawing, weights, count)
    if space.whole:
        return weights
    if isinstance(space, BlockSpace):
        return space.carried(drawing.rng, weights, space.as_whole)
    return space.compressed(weights)


def _labelled_chunks(start: Spectral, drawing: Drawing, count: int) -> Iterator[Batch]:
    model, law, rng = drawing.model, drawing.problem.distribution, drawing.rng
    if drawing.samples and not start.samples:
        for chunk in drawing.samples(rng, count, True):
            if isinstance(chunk.features, np.ndarray):
                _check_room(count, model.d, count * model.d, ", or use engine='lazy'")
            yield chunk
    elif not why_not_gaussian(model):
        yield LazySampler(law, drawing.space).training_set(rng, count)
    elif drawing.samples and not law.set_size:
        yield from drawing.samples(rng, count, True)
    else:
        yield from fresh_samples(model)(rng, count, True)


def _weighted(transform: OfLabels, chunks: list[Batch], is_table: bool) -> Iterator[Terms]:
    """The transform sees all the labels at once, since it may use their mean or a quantile."""
    labels = np.concatenate([chunk.labels for chunk in chunks])
    factors = _factors(transform, labels)
    if not np.isfinite(factors).all():
        first = np.isfinite(factors).argmin()
        raise (RowError if is_table else SettingError)(
            f"transform gives {factors[first]} for the label {labels[first]:g}. It must be finite "
            "for every label: bound it, as with np.clip."
        )
    factors = factors / (np.abs(factors).max() or 1)  # so that no square of a sum overflows
    edges = np.cumsum([len(chunk.labels) for chunk in chunks])[:-1]
    return map(Terms, (chunk.features for chunk in chunks), np.split(factors, edges))
