"""Any model taken apart: a space, a distribution in it, and a student's objective."""

from typing import Any, ClassVar

import attrs
import numpy as np

from .._spec.arrays import Reals
from .._spec.checks import one_of
from .._spec.description import describe, digest, label
from .._spec.errors import SettingError
from .._spec.limits import MAX_DENSE_BYTES, check_memory, check_vectors
from .._spec.notation import parse, value_from
from .._spec.part import BUILT_IN_CLASSES, Part, overridden
from .classes import Clusters
from .data import Finite, Table
from .distribution import Distribution, spike_order
from .entries import GAUSSIAN, Entries, entries_of
from .objective import Objective, Student
from .random_features import RandomFeatures, has_random_features, random_features_from
from .source import BUILT_IN, Source, Trait, source_with
from .space import Space
from .spectra import PowerLaw, RelatedSpectrum, ShiftedSpectrum, Spectrum
from .teacher import with_noise

BASES = "random", "axes"
_FRAME_MEMBERS = {"frame", "target", "transverse", "spike"}
_METHODS = {"features", "sample", "labels", "mean_loss", "gradient", "spikes", *_FRAME_MEMBERS}


@attrs.frozen(eq=False)
class Problem:
    d: int
    distribution: Distribution
    objective: Objective

    @property
    def student(self) -> Student:
        return self.objective.student


class BaseModel(Part):
    """What all models do alike. Each assembles its `Problem` from its own settings."""

    __slots__ = ()
    _kind: ClassVar[str] = "model"
    _is_traced: ClassVar[bool] = False  # it is written in JAX, so only JAX can run it
    d: int
    basis: str
    entries: str
    spectrum: Any
    clusters: Clusters | None
    _problem: Problem
    _frame: Reals | None  # its axes as rows of length d, unless they are the first coordinates

    @property
    def _space(self) -> Space:
        return self._problem.distribution.space(self._problem.d, self._frame)

    def features(self, rng: np.random.Generator, count: int) -> Reals:
        """`count` fresh feature vectors, drawn from `rng`, as a count × d array."""
        distribution = self._problem.distribution
        rows = _unshaped(self, rng, count)
        extras = rng.standard_normal((count, distribution.extra_normals))
        return distribution.shaped(rows, extras, self._space.as_whole).features

    def initial_state(self, rng: np.random.Generator) -> dict[str, Any]:
        """Numeric arrays that one replica's `sample` keeps between steps. `rng` may draw them."""
        return {}

    def sample(
        self, rng: np.random.Generator, count: int, state: dict[str, Any]
    ) -> tuple[Reals, Any]:
        """One step's batch: `count` × d features, and what the student is to make of them.

        Draw all randomness from `rng`. `state` is the dict from `initial_state`, to be changed in
        place.
        """
        return self.features(rng, count), None


class LabelledModel(BaseModel):
    __slots__ = ()

    def labels(self, rng: np.random.Generator, features: Reals) -> Reals:
        """One label for each row of `features` (n × d). Its noise is drawn from `rng`."""
        check_vectors(1, self.d)
        distribution, frame = self._problem.distribution, self._space.as_whole.frame
        if not distribution.teacher:
            raise SettingError("these labels are no function of the features: call `sample`")
        clean = distribution.clean_labels(features if frame is None else features @ frame.T)
        return with_noise(rng, clean, distribution.noise)

    def sample(
        self, rng: np.random.Generator, count: int, state: dict[str, Any]
    ) -> tuple[Reals, Any]:
        """One step's batch: `count` × d features, and `count` labels.

        Draw all randomness from `rng`. `state` is the dict from `initial_state`, to be changed in
        place.
        """
        if (distribution := self._problem.distribution).cluster_labels is not None:
            return distribution.samples(rng, _unshaped(self, rng, count), self._space.as_whole)
        features = self.features(rng, count)
        return features, self.labels(rng, features)


def _unshaped(model: BaseModel, rng: np.random.Generator, count: int) -> Reals:
    check_vectors(count, model.d)
    return model._problem.distribution.unshaped(rng, count, model.d)


def problem_of(model: BaseModel) -> Problem:
    return model._problem


def space_of(model: BaseModel, whole: bool = False) -> Space:
    return model._space.as_whole if whole else model._space


def has_own_frame(model: BaseModel) -> bool:
    return model._frame is not None


def default_basis(model: BaseModel) -> str:
    """Features of a subclass's own keep the axes, if its labels or a spectrum may count on them."""
    source = fresh_source(model)
    if model.spectrum and not source.has(Trait.KNOWN_COVARIANCE):
        return "axes"
    return "random" if source.has(Trait.KNOWN_LABELS) or source.has(Trait.GAUSSIAN) else "axes"


def spreads_frame(model: BaseModel) -> bool:
    """Features that are not Gaussian keep their axes, so a random basis turns the directions.

    A spectrum places the directions itself. There it is the built-in entries that are turned.
    """
    source = fresh_source(model)
    if model.basis != "random" or _FRAME_MEMBERS & set(replaced_members(model)):
        return False
    return not source.has(Trait.KNOWN_COVARIANCE if model.spectrum else Trait.GAUSSIAN)


def spread_axes(count: int, d: int) -> Reals:
    """Orthonormal rows that are spread over all coordinates. None depends on those after it."""
    what = f"spreading the directions over d = {d:,} coordinates"
    check_memory(what, 6 * count * d, MAX_DENSE_BYTES, "Lower `d`.")  # QR makes several copies
    # A legacy generator, whose numbers NumPy will never change.
    columns, triangle = np.linalg.qr(np.random.RandomState(0).standard_normal((count, d)).T)
    return np.ascontiguousarray((columns * np.sign(triangle.diagonal())).T)


def spread_frame(law: Distribution, d: int) -> Reals:
    """Its spikes meet the spread axes in the order that all stages share."""
    return spike_order(law.rank, law.spikes).T @ spread_axes(law.frame_axes, d)


def whole_frame(model: BaseModel) -> Reals:
    """The built-in directions e₁, e₂, … as rows of length d."""
    distribution = model._problem.distribution
    if spreads_frame(model):
        return spread_frame(distribution, model.d)
    check_vectors(distribution.frame_axes, model.d)
    frame = distribution.space(model.d).as_whole.frame
    return np.eye(distribution.frame_axes, model.d) if frame is None else frame


def as_spectrum(name: str, value: object) -> Any:
    if isinstance(value, str):
        kinds = "spectrum", "power_law", "random_features"
        if one_of(f"a name in {name}", parse(value)[0], *kinds) == "random_features":
            return random_features_from(value)
        return value_from(name, value, Spectrum, PowerLaw)
    if isinstance(value, Spectrum | PowerLaw | RandomFeatures | RelatedSpectrum | ShiftedSpectrum):
        return value
    raise SettingError(
        f"{name} must be Spectrum(variances), PowerLaw(alpha) or RandomFeatures(spectrum, inputs), "
        f"not a {type(value).__name__}"
    )


def refuse_own_frame(model: BaseModel) -> None:
    if spreads_frame(model):
        raise SettingError(
            f"a spectrum places the directions itself, among the features that "
            f"{type(model).__name__} draws, so basis='random' cannot be honoured: leave it out"
        )
    if replaced := _FRAME_MEMBERS & set(replaced_members(model)):
        raise SettingError(
            f"a spectrum places the directions itself: do not replace {min(replaced)}"
        )
    space_of(model)  # which refuses too many blocks


def structure_coordinates(model: BaseModel) -> dict[str, str | float]:
    """What a result says of a training set, a spectrum, entries, clusters and classes."""
    distribution = model._problem.distribution
    coordinates: dict[str, str | float] = {**distribution.source.coordinates}
    if blocks := distribution.blocks:
        coordinates |= {"spectrum": _short_label(model.spectrum), "blocks": len(blocks.sizes)}
        coordinates["field_variance"] = float(f"{blocks.field_variance:.12g}")  # so that 1 is exact
    if distribution.entries:
        coordinates |= {"entries": model.entries, "basis": model.basis}
    if distribution.clusters:
        coordinates["clusters"] = _short_label(model.clusters)
    if distribution.classes:
        coordinates["classes"] = distribution.classes.spelt
    return coordinates


def blocked_law(model: BaseModel) -> str:
    """A sentence, if blocks stand in for random features or for the variances of a power law."""
    if has_random_features(model._problem.distribution):
        return (
            "The random features are an approximation: the large-d equivalent of a typical F, in "
            "blocks. That law is run exactly."
        )
    blocks = model._problem.distribution.blocks
    if not (blocks and blocks.averaged):
        return ""
    return f"The power law is averaged within {len(blocks.sizes)} blocks. That law is run exactly."


def _short_label(value: object) -> str:
    text = label(value)
    return text if len(text) <= 100 else f"{text.partition(':')[0]}#{digest(text)[:12]}"


def task_of(model: BaseModel) -> str:
    """What is the same for models whose labels come from the same function, and for no others."""
    distribution = model._problem.distribution
    labeller = None if fresh_source(model).has(Trait.KNOWN_LABELS) else type(model).__name__
    clusters = describe(model.clusters) if distribution.cluster_labels is not None else ""
    return digest(describe(distribution.teacher), distribution.table, labeller, clusters)


def replaced_members(model: BaseModel) -> list[str]:
    """Those of its built-in class that a subclass replaces."""
    return [] if type(model) in BUILT_IN_CLASSES else overridden(model, _built_in_base(model))


def fresh_source(model: BaseModel) -> Source:
    """Of its fresh samples. A subclass that draws them in its own way loses those traits."""
    replaced = set(replaced_members(model))
    if not replaced and model.entries == GAUSSIAN:
        return BUILT_IN
    if not replaced:
        return Source(f"samples with entries={model.entries!r}", BUILT_IN.traits - {Trait.GAUSSIAN})
    traits = {Trait.FRESH}
    if not replaced & {"features", "sample"}:
        traits.add(Trait.KNOWN_COVARIANCE)
        if model.entries == GAUSSIAN:
            traits.add(Trait.GAUSSIAN)
    if not replaced & {"labels", "sample"}:
        traits.add(Trait.KNOWN_LABELS)
    return Source(f"the samples of {type(model).__name__}", frozenset(traits))


def source_of_model(model: BaseModel, data: Finite | Table | None) -> Source:
    if data and "sample" in replaced_members(model):
        raise SettingError(f"{type(model).__name__} draws its own batches: leave out `data`")
    return source_with(data, fresh_source(model))


def entries_of_model(model: BaseModel) -> Entries | None:
    return entries_of(model.entries, model.d, bool(model.spectrum) and model.basis == "random")


def why_not_gaussian(model: BaseModel) -> str | None:
    """Why its fresh samples may not have the built-in Gaussian law, or None if they have."""
    return changed_law(model) or fresh_source(model).lacks(Trait.GAUSSIAN)


def changed_law(model: BaseModel) -> str | None:
    """Why the model's law may not be that of its built-in class, or None if it is."""
    if replaced := replaced_members(model):
        base = _built_in_base(model)
        return f"{type(model).__name__} replaces {base.__name__}.{replaced[0]}"
    return None


def refuse_unused_methods(model: BaseModel) -> None:
    """A subclass may define a method that only another kind of model has, and expect its effect."""
    if type(model) in BUILT_IN_CLASSES:
        return
    base, cls = _built_in_base(model), type(model)
    settings = attrs.fields_dict(cls) if attrs.has(cls) else {}
    for name in sorted(_METHODS - set(settings)):
        if hasattr(type(model), name) and not hasattr(base, name):
            obeyed = sorted(used for used in _METHODS - {"spike", "spikes"} if hasattr(base, used))
            is_loss = name in ("mean_loss", "gradient")
            hint = " For another loss, give a Network loss=Loss(...)." if is_loss else ""
            raise SettingError(
                f"{type(model).__name__} defines {name}, which {base.__name__} would never use. "
                f"A subclass may replace {', '.join(obeyed)}.{hint} If it is only a helper, "
                "rename it."
            )


def _built_in_base(model: BaseModel) -> type:
    return next(base for base in type(model).__mro__ if base in BUILT_IN_CLASSES)
