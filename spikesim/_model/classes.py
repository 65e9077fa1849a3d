"""Data that fall into groups: clusters of features, and labels that are classes."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from .._spec.arrays import Reals
from .._spec.checks import checked, nested_numbers, numbers_for, parts_of_one, real_array
from .._spec.errors import SettingError
from .._spec.limits import MAX_CLASSES, MAX_RANK
from .._spec.notation import value_from
from .._spec.part import built_in
from .space import widened


def _means(name: str, value: object) -> Any:
    means = real_array(name, value)
    if means.ndim != 2 or not (0 < len(means) <= MAX_CLASSES and 0 < means.shape[1] <= MAX_RANK):
        raise SettingError(
            f"{name} must have a row for each cluster and a column for each direction, as in "
            f"[[1.0], [-1.0]], and up to {MAX_CLASSES:,} of each. Its shape is {means.shape}."
        )
    return nested_numbers(name, means)


def _labels(name: str, value: Any) -> Any:
    if np.ndim(value) == 1 and all(isinstance(label, str) for label in value):
        return tuple(map(str, value))
    return nested_numbers(name, np.asarray(value) + 0 if np.asarray(value).dtype == bool else value)


@built_in("clusters")
@attrs.frozen
class Clusters:
    """Features from a mixture of Gaussians.

    A sample of cluster c is Σᵣ means[c][r]·eᵣ + scales[c]·g. The directions eᵣ are orthonormal, and
    g is the Gaussian vector that the model would have without clusters.

    Args:
        means: A row for each cluster, and a column for each direction.
        labels: A number or a name for each cluster. With them, the model has no teacher.
        weights: The clusters' chances, which add up to 1. By default they are equal.
        scales: The clusters' spreads: a number, or one for each.

    Example:
        >>> xor = Clusters([[2, 0], [-2, 0], [0, 2], [0, -2]], labels=[1, 1, -1, -1])
        >>> model = Network("relu", d=10**6, width=8, clusters=xor, loss="logistic")
    """

    means: Sequence[Sequence[float]] = checked(_means)
    labels: Sequence[float] | Sequence[str] | None = checked(_labels, default=None)
    weights: Sequence[float] | None = checked(nested_numbers, 0, default=None)
    scales: float | Sequence[float] = checked(nested_numbers, 0, default=1.0)

    def __attrs_post_init__(self) -> None:
        for name, given in ("labels", self.labels), ("weights", self.weights):
            if given is not None and np.shape(given) != (len(self.means),):
                raise SettingError(
                    f"{name} must list one entry for each of the {len(self.means)} clusters, but "
                    f"its shape is {np.shape(given)}"
                )
        if self.weights:
            parts_of_one("weights", self.weights)
        numbers_for("scales", self.scales, len(self.means), "cluster")


def as_clusters(name: str, value: object) -> Clusters:
    if isinstance(value, str):
        return value_from(name, value, Clusters)
    if not isinstance(value, Clusters):
        raise SettingError(f"{name} must be Clusters(means), not a {type(value).__name__}")
    return value


class Mixture(NamedTuple):
    """`Clusters` as arrays over the clusters."""

    weights: Reals
    means: Reals  # on the frame
    scales: Reals
    labels: Reals | None  # names are numbered in their alphabetical order
    names: tuple[str, ...] | None

    @classmethod
    def of(cls, clusters: Clusters) -> "Mixture":
        count, names = len(clusters.means), None
        labels: Any = clusters.labels and np.array(clusters.labels)
        if labels is not None and labels.dtype.kind == "U":
            distinct, numbers = np.unique(labels, return_inverse=True)
            names, labels = tuple(distinct.tolist()), numbers.astype(float)
        weights = np.array(clusters.weights or np.ones(count))
        scales = np.full(count, clusters.scales, float)
        return cls(weights / weights.sum(), np.array(clusters.means), scales, labels, names)

    def on_frame(self, axes: int) -> "Mixture":
        return self._replace(means=widened(self.means, axes))

    def thresholds(self) -> Reals:
        """A standard normal picks a cluster: its number is how many of these are below."""
        from scipy.special import ndtri  # slow to import

        return ndtri(np.minimum(self.weights.cumsum()[:-1], 1))


class Classes(NamedTuple):
    """How a student sees labels that are classes: by their number, or two of them as −1 and +1."""

    values: tuple[float, ...]  # of the labels as given, ascending
    names: tuple[str, ...]
    as_signs: bool = False

    @classmethod
    def of(cls, labels: Reals, names: Sequence[str] | None, as_signs: bool) -> "Classes":
        values = tuple(np.unique(labels).tolist())
        spelt = (names[int(value)] if names else f"{value:.15g}" for value in values)
        return cls(values, tuple(spelt), as_signs)

    @property
    def outputs(self) -> int:
        return 1 if self.as_signs else len(self.values)

    @property
    def spelt(self) -> str:
        return json.dumps(self.names, ensure_ascii=False)

    def encoded(self, labels: Reals) -> Reals:
        numbers = np.searchsorted(self.values, labels).astype(float)
        return 2 * numbers - 1 if self.as_signs else numbers
