"""Roots of matrices of dot products, which may be singular."""

import math

import numpy as np

from .._spec.arrays import Integers, Reals

DEPENDENT = 1e-13  # a unit vector whose squared distance from the others' span is less adds nothing
_CLEARLY_INDEPENDENT = 1e-4


def pivoted_cholesky(cosines: Reals, tolerance: float = DEPENDENT) -> tuple[Reals, Integers]:
    """L with LLᵀ = cosines[order][:, order] and as many columns as the rank, and that order.

    The matrix's diagonal is at most 1. Only L's lower triangle has a meaning.
    """
    from scipy.linalg.lapack import dpotrf, dpstrf  # slow to import

    order = np.arange(len(cosines))
    if not cosines.diagonal().max() > tolerance:  # LAPACK does not hold its first pivot to that
        return cosines[:, :0], order
    factor, failure = dpotrf(cosines.T, lower=True, clean=False)  # several times as quick
    if not failure and factor.diagonal().min() ** 2 > _CLEARLY_INDEPENDENT:
        return factor, order
    factor, order, rank, _ = dpstrf(cosines.T, tolerance, lower=True)
    return factor[:, :rank], order - 1


def gram_root(
    gram: Reals, squares: Reals | None = None, tolerance: float = DEPENDENT
) -> tuple[Reals, Integers]:
    """R with RᵀR = gram and a row for each independent direction, and where R is a triangle.

    `squares` say how large each vector is, and so how much of it is only rounding.
    """
    if not math.isfinite(gram.trace()):
        return gram * np.nan, np.arange(len(gram))
    lengths = np.sqrt(np.maximum(gram.diagonal() if squares is None else squares, 0))
    scales = 1 / np.where(lengths > 0, lengths, np.inf)
    factor, order = pivoted_cholesky(scales[:, None] * gram * scales, tolerance)
    return np.tril(factor)[np.argsort(order)].T * lengths, order[: factor.shape[1]]
