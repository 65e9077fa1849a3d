"""Any model taken apart: a space, a distribution in it, and a student's objective."""

from typing import Any, ClassVar

import attrs
import numpy as np

from .._spec.arrays import Reals
from .._spec.description import describe, digest
from .._spec.errors import SettingError
from .._spec.part import BUILT_IN_CLASSES, Part, overridden
from .distribution import Distribution
from .objective import Objective, Student
from .space import Space

BASES = "random", "axes"
_METHODS = {
    "features",
    "sample",
    "frame",
    "target",
    "transverse",
    "labels",
    "mean_loss",
    "gradient",
    "spike",
    "spikes",
}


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
    _problem: Problem
    _frame: Reals | None  # its axes as rows of length d, unless they are the first coordinates

    def features(self, rng: np.random.Generator, count: int) -> Reals:
        """`count` fresh feature vectors, as rows."""
        normals = rng.standard_normal((count, self._problem.d))
        return self._problem.distribution.stretched(normals, self._frame)

    def initial_state(self, rng: np.random.Generator) -> dict[str, Any]:
        """Numeric arrays that one replica's `sample` keeps from step to step."""
        return {}

    def sample(
        self, rng: np.random.Generator, count: int, state: dict[str, Any]
    ) -> tuple[Reals, Any]:
        """The features of one step's batch, and what the student is to make of them."""
        return self.features(rng, count), None


class LabelledModel(BaseModel):
    __slots__ = ()

    def labels(self, rng: np.random.Generator, features: Reals) -> Reals:
        """One label for each row of features."""
        in_frame = features if self._frame is None else features @ self._frame.T
        return self._problem.distribution.labels(rng, in_frame)

    def sample(
        self, rng: np.random.Generator, count: int, state: dict[str, Any]
    ) -> tuple[Reals, Any]:
        """The features and labels of one step's batch."""
        features = self.features(rng, count)
        return features, self.labels(rng, features)


def problem_of(model: Any) -> Problem:
    return model._problem


def space_of(model: Any, whole: bool = False) -> Space:
    return Space(model.d, model._problem.distribution.frame_axes, whole, model._frame)


def task_of(model: Any) -> str:
    """What is the same for models whose labels come from the same function, and for no others."""
    distribution = model._problem.distribution
    own = type(model).__name__ if distribution.own_labels else None
    return digest(describe(distribution.teacher), distribution.table, own)


def replaced_members(model: Any) -> list[str]:
    """Those of its built-in class that a subclass replaces."""
    return [] if type(model) in BUILT_IN_CLASSES else overridden(model, _built_in_base(model))


def own_draws(model: Any) -> dict[str, bool]:
    """What a subclass draws in its own way, as settings of a `Distribution`."""
    replaced = set(replaced_members(model))
    own_labels = bool(replaced & {"labels", "sample"})
    return {"own_features": bool(replaced & {"features", "sample"}), "own_labels": own_labels}


def changed_law(model: Any) -> str | None:
    """Why the model's law may not be that of its built-in class, or None if it is."""
    if replaced := replaced_members(model):
        base = _built_in_base(model)
        return f"{type(model).__name__} replaces {base.__name__}.{replaced[0]}"
    return None


def refuse_unused_methods(model: Any) -> None:
    """A subclass may define a method that only another kind of model has, and expect its effect."""
    if type(model) in BUILT_IN_CLASSES:
        return
    base = _built_in_base(model)
    settings = attrs.fields_dict(type(model))
    for name in sorted(_METHODS - set(settings)):
        if hasattr(type(model), name) and not hasattr(base, name):
            obeyed = sorted(own for own in _METHODS - {"spike", "spikes"} if hasattr(base, own))
            hint = " For another loss, give a Network loss=Loss(...)." * (
                name in ("mean_loss", "gradient")
            )
            raise SettingError(
                f"{type(model).__name__} defines {name}, which {base.__name__} would never use. "
                f"A subclass may replace {', '.join(obeyed)}.{hint} If it is only a helper, "
                "rename it."
            )


def _built_in_base(model: Any) -> Any:
    return next(base for base in type(model).__mro__ if base in BUILT_IN_CLASSES)
