"""How a sample and its label are drawn."""

import math
from typing import Any

import attrs
import numpy as np

from .._spec.arrays import Reals
from .._spec.checks import real_array
from .._spec.errors import SettingError
from .._spec.limits import MAX_RANK
from .data import Finite, Table, has_signs, set_size
from .space import semidefinite_root
from .teacher import StudentNoise, Teacher, gives_signs, with_noise


def stretch(lam: Any) -> Any:
    """√(1 + λ) − 1: how much a standard normal vector grows along a spike."""
    return lam / ((1 + lam) ** 0.5 + 1) if np.ndim(lam) else lam / (math.sqrt(1 + lam) + 1)


@attrs.frozen(eq=False)
class Distribution:
    """Features a ~ N(0, I + Σₛ λₛvₛvₛᵀ), with labels from the frame's first `rank` axes.

    A table takes the place of both, and has no frame. Features without labels have no teacher.
    """

    rank: int
    lam: Reals
    spikes: Reals  # a row of coordinates in the frame for each
    teacher: Teacher | None = None
    noise: float | StudentNoise = 0.0
    data: Finite | Table | None = None  # unless every sample is fresh
    own_features: bool = False  # a subclass draws them in its own way
    own_labels: bool = False

    @classmethod
    def of_table(cls, table: Table) -> "Distribution":
        return cls(0, np.zeros(0), np.zeros((0, 0)), data=table)

    @classmethod
    def spiked(cls, lam: Any, eta: Any, rank: int | None, **rest: Any) -> "Distribution":
        """From a model's settings. Without a teacher, `rank` is None and comes from `eta`."""
        return cls(*_spikes(lam, eta, rank), **rest)

    @property
    def frame_axes(self) -> int:
        return self.spikes.shape[1]

    @property
    def table(self) -> Table | None:
        return self.data if isinstance(self.data, Table) else None

    @property
    def set_size(self) -> int | None:
        return set_size(self.data)

    @property
    def is_gaussian(self) -> bool:
        """Whether the features are known to be those of `stretched`."""
        return not (self.table or self.own_features)

    @property
    def labels_are_signs(self) -> bool:
        if self.table:
            return has_signs(self.table)
        return bool(self.teacher and not self.own_labels and gives_signs(self.teacher, self.noise))

    def covariance(self) -> Reals:
        """Within the frame."""
        return np.eye(self.frame_axes) + self.spikes.T * self.lam @ self.spikes

    def samples(self, rng: np.random.Generator, normals: Reals) -> tuple[Reals, Any]:
        """The features and labels that rows of standard normals become."""
        features = self.stretched(normals)
        return features, self.labels(rng, features) if self.teacher else None

    def labels(self, rng: np.random.Generator, in_frame: Reals) -> Reals:
        """For features whose first coordinates are those on the frame."""
        assert self.teacher
        return with_noise(rng, self.teacher(in_frame[..., : self.rank]), self.noise)

    def stretched(self, normals: Reals, frame: Reals | None = None) -> Reals:
        """Turn rows of standard normals into features, in place."""
        return self._scaled(normals, stretch(self.lam), frame)

    def preconditioned(self, gradient: Reals, frame: Reals | None = None) -> Reals:
        """Multiply rows by the inverse covariance, in place."""
        return self._scaled(gradient, -self.lam / (1 + self.lam), frame)

    def _scaled(self, rows: Reals, factors: Reals, frame: Reals | None) -> Reals:
        """Without a `frame`, its axes are the first coordinates."""
        spikes = self.spikes if frame is None else self.spikes @ frame
        head = rows[..., : spikes.shape[1]]
        for factor, spike in zip(factors, spikes, strict=True):
            # Not by BLAS, whose rounding of a row depends on how many there are.
            head += (factor * (head * spike).sum(-1))[..., None] * spike
        return rows


def _spikes(lam: Any, eta: Any, rank: int | None) -> tuple[int, Reals, Reals]:
    """The rank, the spikes' strengths, and their coordinates."""
    strengths = np.atleast_1d(real_array("lam", lam, 0))
    if strengths.ndim > 1 or not 0 < len(strengths) <= MAX_RANK:
        raise SettingError(f"lam must be a number or a list of 1 to {MAX_RANK}, not {lam!r}")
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
