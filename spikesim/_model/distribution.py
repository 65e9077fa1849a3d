"""How a sample and its label are drawn."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from .._spec.arrays import Integers, Reals
from .._spec.checks import real_array
from .._spec.display import brief
from .._spec.errors import SettingError
from .._spec.limits import MAX_RANK, MAX_SPIKES
from .classes import Classes, Clusters, Mixture
from .data import Table, has_signs
from .entries import Entries
from .source import BUILT_IN, Batch, Source, TableRows, Trait
from .space import BlockSpace, Space, semidefinite_root, widened
from .spectra import Blocks
from .teacher import StudentNoise, Teacher, gives_signs, noise_std, with_noise


def stretch(lam: Any) -> Any:
    """√(1 + λ) − 1: how much a standard normal vector grows along a spike."""
    return lam / ((1 + lam) ** 0.5 + 1) if np.ndim(lam) else lam / (math.sqrt(1 + lam) + 1)


class Sample(NamedTuple):
    """Of any number of samples, over their leading axes."""

    features: Reals
    latents: Reals  # the coordinates on the frame
    cluster: Integers | None  # its number


@attrs.frozen(eq=False)
class Distribution:
    """Features a ~ N(0, D + Σₛ λₛvₛvₛᵀ), with labels from the frame's first `rank` axes.

    D is the identity, or constant on each of the `blocks`. Each of the `clusters` scales and shifts
    that Gaussian, and may have a label in place of the teacher's. A table takes the place of all
    this, and has no frame. With `entries`, those take the place of the standard normals that a
    sample is shaped from, which keeps its mean and covariance.
    """

    rank: int
    lam: Reals
    spikes: Reals  # a row of coordinates in the frame for each
    teacher: Teacher | None = None
    noise: float | StudentNoise = 0.0
    source: Source = BUILT_IN
    blocks: Blocks | None = None
    clusters: Mixture | None = None
    classes: Classes | None = None  # if the student sees the labels as such
    entries: Entries | None = None  # unless they are Gaussian

    @classmethod
    def spiked(
        cls,
        lam: ArrayLike,
        eta: ArrayLike | None,
        rank: int | None,
        clusters: Clusters | None = None,
        **rest: Any,
    ) -> "Distribution":
        """From a model's settings. Without labels, `rank` is None and comes from the others."""
        mixture = Mixture.of(clusters) if clusters else None
        columns = mixture.means.shape[1] if mixture else 0
        if mixture and rank is None and eta is None and not np.any(lam):
            lam = np.zeros(min(columns, MAX_SPIKES))  # so that the means are the goals
        rank, strengths, spikes = _spikes(lam, eta, rank)
        if rest.get("blocks"):
            spikes = spikes @ spike_order(rank, spikes).T
        return cls(rank, strengths, spikes, clusters=mixture, **rest).on_frame(columns)

    def on_frame(self, axes: int) -> "Distribution":
        """The same, in a frame of at least that many axes."""
        axes = max(axes, self.frame_axes)
        clusters = self.clusters and self.clusters.on_frame(axes)
        return attrs.evolve(self, spikes=widened(self.spikes, axes), clusters=clusters)

    @property
    def frame_axes(self) -> int:
        return self.spikes.shape[1]

    @property
    def axes_in_use(self) -> int:
        """Those that the teacher, a spike or a mean lies on. A `Model` may have one to spare."""
        rows = np.vstack([self.spikes, self.clusters.means]) if self.clusters else self.spikes
        return max(self.rank, int(np.flatnonzero(rows.any(0)).max(initial=-1)) + 1)

    @functools.cached_property
    def _block_space(self) -> BlockSpace:
        assert self.blocks
        return BlockSpace.of(self.blocks.sizes, self.blocks.directions(self.frame_axes))

    def space(self, d: int, frame: Reals | None = None) -> Space:
        return self._block_space if self.blocks else Space(d, self.frame_axes, False, frame)

    @property
    def table(self) -> Table | None:
        return self.source.table if isinstance(self.source, TableRows) else None

    @property
    def set_size(self) -> int | None:
        return self.source.size

    @property
    def is_structured(self) -> bool:
        return bool(self.blocks or self.clusters)

    @property
    def is_singular(self) -> bool:
        flat = self.clusters and not self.clusters.weights @ self.clusters.scales
        return bool(flat or (self.blocks and not self.blocks.variances.all()))

    @property
    def cluster_labels(self) -> Reals | None:
        labels = self.clusters.labels if self.clusters else None
        return None if labels is None else self.encoded(labels)

    @property
    def labelled(self) -> bool:
        if self.table:
            return self.table.train_labels is not None
        return bool(self.teacher) or self.cluster_labels is not None

    @property
    def labels_are_classes(self) -> bool:
        """Whether accuracy has a meaning. Labels of −1 and +1 are classes too."""
        if self.classes:
            return True
        if self.table:
            return has_signs(self.table)
        if (labels := self.cluster_labels) is not None:
            return bool((np.abs(labels) == 1).all()) and not noise_std(self)
        is_taught = self.source.has(Trait.KNOWN_LABELS)
        return bool(is_taught and self.teacher and gives_signs(self.teacher, self.noise))

    def encoded(self, labels: Any) -> Any:
        """A table's or the clusters' labels, as the student sees them."""
        return self.classes.encoded(labels) if self.classes and labels is not None else labels

    def with_classes(self, classes: Classes | None) -> "Distribution":
        if isinstance(source := self.source, TableRows):
            source = attrs.evolve(source, classes=classes)
        return attrs.evolve(self, classes=classes, source=source)

    @property
    def table_sets(self) -> dict[str, Batch]:
        return self.source.sets if isinstance(self.source, TableRows) else {}

    def covariance(self) -> Reals:
        """Of the Gaussian, within the frame."""
        spiked = self.spikes.T * self.lam @ self.spikes
        if not self.blocks:
            return np.eye(self.frame_axes) + spiked
        space = self._block_space
        assert space.frame is not None
        return space.frame * self.variances(space, space.named_axes) @ space.frame.T + spiked

    def variances(self, space: Space, length: int) -> Reals:
        """The diagonal of D, over the coordinates of a vector."""
        return space.by_coordinate(self.blocks.variances if self.blocks else np.ones(1), length)

    @property
    def extra_normals(self) -> int:
        """That a sample needs beside its vector: for each spike on a spectrum, and its cluster."""
        return (len(self.lam) if self.blocks else 0) + (1 if self.clusters else 0)

    def unshaped(self, rng: np.random.Generator, count: int, d: int) -> Reals:
        """Whole vectors of mean 0 and covariance I."""
        return self.entries.draw(rng, count, d) if self.entries else rng.standard_normal((count, d))

    def shaped(self, normals: Reals, extras: Reals, space: Space) -> Sample:
        """The samples that standard normal vectors become. It overwrites those."""
        rows, cluster = normals, None
        if self.blocks:
            rows *= np.sqrt(self.variances(space, rows.shape[-1]))
            pushes = extras[..., : len(self.lam), None] * np.sqrt(self.lam)[:, None]
            _add_in_frame(rows, (pushes * self.spikes).sum(-2), space)
        else:
            self._scaled(rows, stretch(self.lam), space.frame)
        if mixture := self.clusters:
            cluster = np.searchsorted(mixture.thresholds(), extras[..., -1])
            rows *= mixture.scales[cluster][..., None]
            _add_in_frame(rows, mixture.means[cluster], space)
        return Sample(rows, _in_frame(rows, space), cluster)

    def clean_labels(self, latents: Reals, cluster: Integers | None = None) -> Any:
        """Without their noise, or None if there are none."""
        if (labels := self.cluster_labels) is not None:
            return labels[cluster]
        fields = latents[..., : self.rank]
        return fields.argmax(-1) + 0.0 if self.classes else self.teacher and self.teacher(fields)

    def samples(self, rng: np.random.Generator, normals: Reals, space: Space) -> Batch:
        """The features and labels that rows of standard normals become."""
        extras = rng.standard_normal((len(normals), self.extra_normals))
        sample = self.shaped(normals, extras, space)
        clean = self.clean_labels(sample.latents, sample.cluster)
        return Batch(sample.features, None if clean is None else with_noise(rng, clean, self.noise))

    @property
    def mean_square_scale(self) -> float:
        """The factor by which the clusters' scales multiply the covariance."""
        return float(self.clusters.weights @ self.clusters.scales**2) if self.clusters else 1.0

    def mixture_covariance(self, space: Space, length: int) -> tuple[Reals, Reals]:
        """Of the features: a diagonal over a vector's coordinates, plus a matrix in the frame."""
        square = self.mean_square_scale
        low_rank = square * (self.spikes.T * self.lam @ self.spikes)
        if mixture := self.clusters:
            centred = mixture.means - mixture.weights @ mixture.means
            low_rank += centred.T * mixture.weights @ centred
        return square * self.variances(space, length), low_rank

    def inverse_covariance(self, space: Space, length: int) -> tuple[Reals, Reals]:
        """By Woodbury's formula: scale x, and subtract its frame coordinates times these rows.

        The covariance is the whole mixture's. The rows are over the named axes.
        """
        variances, low_rank = self.mixture_covariance(space, length)
        scales = 1 / np.where(variances > 0, variances, np.inf)
        frame = np.eye(space.frame_axes) if space.frame is None else space.frame
        frame = frame[: len(low_rank)]
        scaled = frame * scales[: frame.shape[1]]
        inner = np.eye(len(frame)) + low_rank @ scaled @ frame.T
        return scales, np.linalg.solve(inner, low_rank) @ scaled

    def preconditioner(self, space: Space, length: int) -> Callable[[Reals], Reals]:
        """It multiplies rows of this length by the inverse covariance, in place."""
        if not self.is_structured:
            return lambda rows: self._scaled(rows, -self.lam / (1 + self.lam), space.frame)
        scales, corrections = self.inverse_covariance(space, length)

        def multiply(rows: Reals) -> Reals:
            rows *= scales
            inside = _in_frame(rows, space)[..., : len(corrections), None]
            rows[..., : corrections.shape[1]] -= (inside * corrections).sum(-2)
            return rows

        return multiply

    def _scaled(self, rows: Reals, factors: Reals, frame: Reals | None) -> Reals:
        """Without a `frame`, its axes are the first coordinates."""
        spikes = self.spikes if frame is None else self.spikes @ frame
        head = rows[..., : spikes.shape[1]]
        for factor, spike in zip(factors, spikes, strict=True):
            # Not by BLAS, whose rounding of a row depends on how many there are.
            head += (factor * (head * spike).sum(-1))[..., None] * spike
        return rows


def _in_frame(rows: Reals, space: Space) -> Reals:
    if space.frame is None:
        return rows[..., : space.frame_axes]
    return np.einsum("...a,fa->...f", rows[..., : space.frame.shape[1]], space.frame)


def _add_in_frame(rows: Reals, coordinates: Reals, space: Space) -> None:
    if space.frame is not None:
        coordinates = np.einsum("...f,fa->...a", coordinates, space.frame[: coordinates.shape[-1]])
    rows[..., : coordinates.shape[-1]] += coordinates


def spike_order(rank: int, spikes: Reals) -> Reals:
    """A rotation of the frame beyond `rank`, after which each spike in turn adds the next axis.

    Stages with different spikes share their axes in that order.
    """
    rotation, added = np.eye(spikes.shape[1]), list[Reals]()
    for outside in spikes[:, rank:]:
        for earlier in 2 * added:
            outside = outside - (outside @ earlier) * earlier
        if (length := np.linalg.norm(outside)) > 1e-9:
            added.append(outside / length)
    if added and not spikes[:, rank + len(added) :].any():
        rotation[rank : rank + len(added), rank:] = added
    return rotation


def _spikes(lam: ArrayLike, eta: ArrayLike | None, rank: int | None) -> tuple[int, Reals, Reals]:
    """The rank, the spikes' strengths, and their coordinates."""
    strengths = np.atleast_1d(real_array("lam", lam, 0))
    if strengths.ndim > 1 or not 0 < len(strengths) <= MAX_SPIKES:
        raise SettingError(f"lam must be a number or a list of 1 to {MAX_SPIKES}, not {brief(lam)}")
    if eta is None and rank is None:
        return len(strengths), strengths, np.eye(len(strengths))
    if eta is None:
        if strengths.any():
            raise SettingError(
                "lam > 0 needs the model's eta: for each spike, a row of its overlaps with the "
                "teacher's directions"
            )
        assert rank
        return rank, np.zeros(0), np.zeros((0, rank))
    overlaps = _overlap_rows(real_array("eta", eta, -1, 1), len(strengths), rank)
    outside = semidefinite_root(np.eye(len(overlaps)) - overlaps @ overlaps.T, 1e-15)
    if outside is None:
        raise SettingError(
            "no orthonormal spikes have these overlaps with orthonormal directions: eta's largest "
            f"singular value is {np.linalg.norm(overlaps, 2):.6g}. Scale it down to at most 1."
        )
    return overlaps.shape[1], strengths, np.hstack([overlaps, outside])


def _overlap_rows(eta: Reals, spikes: int, rank: int | None) -> Reals:
    given = eta.shape
    if eta.ndim == 0:
        eta = eta * np.eye(1, rank or 1)
    elif eta.ndim == 1:
        eta = eta[None] if spikes == 1 else eta[:, None]
    columns = rank or min(max(eta.shape[-1], 1), MAX_RANK)
    if eta.shape != (spikes, columns):
        raise SettingError(
            f"eta must have a row for each of lam's {spikes} spike(s), and in it an overlap for "
            f"each of the {columns} direction(s), but its shape is {given}"
        )
    return eta
