"""The limits of PCA on n samples in d dimensions, as both grow with γ = d/n fixed.

The threshold is that of Baik, Ben Arous and Péché, "Phase transition of the largest eigenvalue for
non-null complex sample covariance matrices" (arXiv:math/0403022). For the overlap, see
Benaych-Georges and Nadakuditi, "The eigenvalues and eigenvectors of finite, low rank perturbations
of large random matrices" (arXiv:0910.2120).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._spec.arrays import Reals
from ..._spec.checks import real, whole
from ..._spec.errors import SettingError
from ..._spec.limits import MAX_D
from .._answers import as_reals


def _positive(name: str, values: ArrayLike, *, or_zero: bool = True) -> Reals:
    array = as_reals(name, values)
    wrong = ~np.isfinite(array) | (array < 0 if or_zero else array <= 0)
    if wrong.any():
        raise SettingError(
            f"{name} must be finite and {'>=' if or_zero else '>'} 0, not {array[wrong][0]:g}"
        )
    return array


def pca_threshold(gamma: ArrayLike) -> Any:
    """√γ, the spike strength λ above which the top eigenvector knows of the spike.

    Args:
        gamma: γ, the dimension over the number of samples: a number or an array.

    Example:
        >>> theory.pca_threshold([0.25, 1.0])
        array([0.5, 1. ])
    """
    return np.sqrt(_positive("gamma", gamma))


def pca_overlap(lam: ArrayLike, gamma: ArrayLike) -> Any:
    """The limit of |v̂·v|, not squared: √((1 − γ/λ²)/(1 + γ/λ)) for λ > √γ, and otherwise 0.

    v̂ is the top eigenvector of the sample covariance, and v is the spike. In the limit, the
    dimension and the number of samples grow together.

    Args:
        lam: The spike's strength λ, broadcast with `gamma`.
        gamma: γ, the dimension over the number of samples: a number or an array.

    Example:
        >>> theory.pca_overlap(lam=[0.1, 1.0], gamma=0.25).round(2)
        array([0.  , 0.77])
    """
    lam, gamma = _positive("lam", lam), _positive("gamma", gamma)
    seen = lam > np.sqrt(gamma)
    safe = np.where(seen, lam, 1)
    return np.sqrt(seen * np.maximum(1 - gamma / safe / safe, 0) / (1 + gamma / safe))


def pca_eigenvalue(lam: ArrayLike, gamma: ArrayLike) -> Any:
    """The limit of the top eigenvalue: (1 + λ)(1 + γ/λ) for λ > √γ, and otherwise (1 + √γ)².

    Args:
        lam: The spike's strength λ, broadcast with `gamma`.
        gamma: γ, the dimension over the number of samples: a number or an array.

    Example:
        >>> theory.pca_eigenvalue(lam=[0.1, 1.0], gamma=0.25)
        array([2.25, 2.5 ])
    """
    lam, gamma = _positive("lam", lam), _positive("gamma", gamma)
    strength = np.maximum(lam, np.sqrt(gamma))
    return (1 + strength) * (1 + gamma / np.where(strength > 0, strength, 1))


def pca_samples(lam: float, overlap: float, d: int) -> int:
    """The fewest unlabelled samples with which `pca_overlap` is at least `overlap`.

    That is d·(1/λ + overlap²)/(λ·(1 − overlap²)), rounded up.

    Args:
        lam: The spike's strength λ.
        overlap: The overlap wanted, below 1.
        d: The dimension.

    Example:
        >>> theory.pca_samples(lam=1.0, overlap=0.6, d=1000)
        2125
    """
    lam, overlap = real("lam", lam, 0, above=True), real("overlap", overlap, 0, 1, above=True)
    if overlap == 1:
        raise SettingError("no finite number of samples gives overlap 1: ask for less")
    per_dimension = (1 / lam + overlap**2) / (lam * (1 - overlap) * (1 + overlap))
    return math.ceil(whole("d", d, 1, MAX_D) * per_dimension * (1 - 1e-14))


def marchenko_pastur_edges(gamma: ArrayLike) -> tuple[Any, Any]:
    """(1 − √γ)² and (1 + √γ)², the ends of the bulk of sample eigenvalues.

    Args:
        gamma: γ, the dimension over the number of samples: a number or an array.

    Example:
        >>> print(*theory.marchenko_pastur_edges(0.25))
        0.25 2.25
    """
    root = pca_threshold(gamma)
    return (1 - root) ** 2, (1 + root) ** 2


def marchenko_pastur(x: ArrayLike, gamma: ArrayLike) -> Any:
    """The limiting density of a sample covariance's eigenvalues, for features without a spike.

    It is √((γ₊ − x)(x − γ₋))/(2πγx) between the `marchenko_pastur_edges` γ₋ and γ₊, and 0 outside.
    For γ > 1 its mass is 1/γ, and the other eigenvalues are exactly 0.

    Args:
        x: The eigenvalues at which to take the density, broadcast with `gamma`.
        gamma: γ, the dimension over the number of samples: a number or an array.

    Example:
        >>> theory.marchenko_pastur([0.1, 1.0, 2.0], gamma=0.25).round(2)
        array([0.  , 0.62, 0.21])
    """
    x, gamma = as_reals("x", x), _positive("gamma", gamma, or_zero=False)
    low, high = marchenko_pastur_edges(gamma)
    x = np.clip(x, low, high)
    return np.sqrt((high - x) * (x - low)) / (2 * math.pi * gamma * np.where(x > 0, x, 1))
