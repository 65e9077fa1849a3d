"""Ridge regression for a readout: from the neurons' mean products, or from their values on rows."""

from collections.abc import Iterator

import numpy as np

from ..._model.cholesky import gram_root, pivoted_cholesky
from ..._spec.arrays import Reals
from ..._spec.interruption import may_stop_here
from .._state import diagonal

WIDE = 128  # beyond this many neurons, an eigendecomposition of their products takes too long
_RIDGES = np.logspace(-12, 2, 57)  # in units of the largest eigenvalue of the neurons' products
_ROUNDING = 1e-14  # an eigenvalue that is less than this share of the largest counts as 0
_ROWS_AT_ONCE = 1024


def pivoted_root(matrix: Reals, variances: Reals) -> Reals:
    """L with LLᵀ = matrix and as few columns as its rank, for rows of about these `variances`."""
    may_stop_here()
    return gram_root(matrix, variances, _ROUNDING * len(matrix))[0].T


def ridge_solution(products: Reals, with_labels: Reals, ridge: float) -> Reals:
    """The ridge readout. If neurons repeat, it is the shortest after scaling them all alike."""
    scales = 1 / np.sqrt(np.maximum(diagonal(products) + ridge, 1e-300))[..., None]
    scaled, readout = scales * products, scales * with_labels
    scaled *= scales.mT
    same = np.arange(scaled.shape[-1])
    scaled[..., same, same] += ridge * scales[..., 0] ** 2
    scaled[~np.isfinite(scaled)] = 0
    if len(same) <= WIDE:
        return scales * (np.linalg.pinv(scaled, 1e-12, hermitian=True) @ readout)
    for student in np.ndindex(scaled.shape[:-2]):
        may_stop_here()
        factor, order = pivoted_cholesky(scaled[student], _ROUNDING * len(same))
        readout[student][order] = _shortest_solution(factor, readout[student][order])
    return scales * readout


def _shortest_solution(factor: Reals, with_labels: Reals) -> Reals:
    """For the products factor·factorᵀ."""
    from scipy.linalg import cho_solve

    if factor.shape[1] == len(factor):
        return cho_solve((factor, True), with_labels, check_finite=False)
    basis, triangle = np.linalg.qr(np.tril(factor))
    return basis @ np.linalg.solve(triangle.T, np.linalg.solve(triangle, basis.T @ with_labels))


def fitted_readout(values: Reals, targets: Reals, penalty: float | None) -> Reals:
    """The c that minimises ‖values·c − targets‖² + penalty·‖c‖², and of several the shortest.

    Left out, the penalty is the one that best predicts each row from all the others. A row's error
    when it is left out is its residual over 1 − its leverage, so one decomposition serves every row
    and penalty (Rifkin and Lippert, "Notes on Regularized Least Squares", 2007).
    """
    has_few_rows = len(values) <= values.shape[1]
    tall = values.T if has_few_rows else values
    products = np.zeros((tall.shape[1],) * 2)
    for rows in _slices(len(tall)):
        products += tall[rows].T @ tall[rows]
    if not np.isfinite(products).all():
        return np.full((values.shape[1], targets.shape[1]), np.nan)
    if not products.any():
        return np.zeros((values.shape[1], targets.shape[1]))
    squares, vectors = np.linalg.eigh(products)
    is_kept = squares[:, None] > _ROUNDING * squares[-1]
    along = vectors.T @ (targets if has_few_rows else values.T @ targets)
    if penalty is None:
        penalties = squares[-1] * _RIDGES
        inverses = 1 / (squares[:, None] * is_kept + penalties)
        if has_few_rows:
            errors = _errors_of_few_rows(vectors, inverses, along)
        else:
            errors = _errors_of_many_rows(values, targets, vectors, inverses * is_kept, along)
        penalty = penalties[np.argmin(errors)]
    solution = vectors @ (along / np.where(is_kept, squares[:, None] + penalty, np.inf))
    return values.T @ solution if has_few_rows else solution


def _errors_of_few_rows(vectors: Reals, inverses: Reals, along: Reals) -> Reals:
    """For each penalty, from the eigenvectors of the rows' products."""
    slack, errors = vectors**2 @ inverses, np.zeros(len(_RIDGES))
    for output in along.T:
        may_stop_here()
        errors += ((vectors @ (inverses * output[:, None]) / slack) ** 2).sum(0)
    return errors


def _errors_of_many_rows(
    values: Reals, targets: Reals, vectors: Reals, inverses: Reals, along: Reals
) -> Reals:
    """The same, from those of the neurons' products."""
    errors = np.zeros(len(_RIDGES))
    for rows in _slices(len(values)):
        turned = values[rows] @ vectors
        slack = np.maximum(1 - turned**2 @ inverses, _ROUNDING)
        for output, wanted in zip(along.T, targets[rows].T, strict=True):
            residuals = wanted[:, None] - turned @ (inverses * output[:, None])
            errors += ((residuals / slack) ** 2).sum(0)
    return errors


def _slices(count: int) -> Iterator[slice]:
    for first in range(0, count, _ROWS_AT_ONCE):
        may_stop_here()
        yield slice(first, first + _ROWS_AT_ONCE)
