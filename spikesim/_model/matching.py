"""Know a row again in another table: as it is, in single precision, or with rescaled columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._spec.arrays import Flags, Integers, Reals, Words

_CHUNK_VALUES = 2**16
_TOLERANCE = 2e-5  # in deviations: above the rounding of single precision
_NEIGHBOURS = 8
_CANDIDATES = 512
_DISTANCES = 2 * 10**7  # about as many are computed, however long the tables are


def row_hashes(rows: Reals, precision: Any = np.float32) -> Words:
    """Equal for rows that are equal in this precision. Results store them."""
    factors = np.random.Philox(key=1).random_raw(rows.shape[1]) | np.uint64(1)
    hashes, chunk = np.empty(len(rows), np.uint64), max(_CHUNK_VALUES // rows.shape[1], 1)
    for first in range(0, len(rows), chunk):
        with np.errstate(over="ignore"):
            rounded = rows[first : first + chunk].astype(precision).astype(float) + 0.0
        words = rounded.view(np.uint64)
        for _ in range(2):
            words ^= words >> np.uint64(32)
            words *= factors
        hashes[first : first + chunk] = words.sum(1)
    return hashes


def moments(rows: Reals) -> tuple[Reals, Reals]:
    """Each column's mean and deviation. One that is constant, up to rounding, has deviation 1."""
    unit = np.abs(rows).max(0) + np.finfo(float).tiny  # so that no square overflows
    centred = rows / unit
    first = centred[0].copy()
    centred -= first  # a long sum of a constant is not exact
    mean, deviation = centred.mean(0), centred.std(0)
    return (first + mean) * unit, np.where(deviation > 1e-15, deviation * unit, 1.0)


def telling_columns(rows: Reals, count: int) -> Integers:
    """Those that tell rows apart best, which have the largest entropy."""
    sample = rows[:: -(-len(rows) // 1000)]
    counts = (np.unique(column, return_counts=True)[1] for column in sample.T)
    return np.argsort([(n * np.log(n)).sum() for n in counts], kind="stable")[:count]


def occurring(rows: Reals, among: Reals, beside: Reals) -> Flags:
    """Which of `rows` are also in `among`. Rows `beside` those may be scaled as they are."""
    found = np.isin(row_hashes(rows), row_hashes(among))
    columns = telling_columns(rows, 48)
    rows = rows[:, columns]
    for mapped in rescalings(rows, among[:, columns], beside[:, columns]):
        found |= nearly_occurring(rows, mapped, moments(rows)[1])
    return found


def rescalings(known: Reals, rows: Reals, beside: Reals) -> Iterator[Reals]:
    """The rows in the known ones' units: as they tell by themselves, and with those beside them."""
    for some in [rows, np.vstack([rows, beside])] if len(beside) else [rows]:
        if (mapped := _in_units_of(known, some)) is not None:
            yield mapped[: len(rows)]


def nearly_occurring(rows: Reals, among: Reals, deviation: Reals) -> Flags:
    """Up to rounding. Columns of `among` that are NaN do not count."""
    from scipy.spatial import KDTree  # slow to import

    known = ~np.isnan(among[0])
    rows, among = (each[:, known] / deviation[known] for each in (rows, among))
    tree = KDTree(np.unique(among, axis=0))
    return np.isfinite(tree.query(rows, p=np.inf, distance_upper_bound=_TOLERANCE)[0])


def _in_units_of(known: Reals, rows: Reals) -> Reals | None:
    """The rows with each column shifted and scaled so that some equal known ones, if that can be.

    Standardising both brings a row near its copy. Among such neighbours the true pairs stand out,
    since they agree on every column's scale and shift to many digits. A column is NaN if they
    leave its scale open.
    """
    from scipy.spatial.distance import cdist  # slow to import

    varies = (np.ptp(known, axis=0) > 0) & (np.ptp(rows, axis=0) > 0)
    if not varies.any():
        return None
    (mean, deviation), (own_mean, own_deviation) = moments(known), moments(rows)
    standard = (rows - own_mean) / own_deviation
    a, b = _neighbours(((known - mean) / deviation)[:, varies], standard[:, varies])
    # Rescaling keeps the order in each column, which rules out most false pairs.
    first, second = np.triu_indices(len(a), 1)
    for x, y in zip(a.T, b.T, strict=True):
        same = np.sign(x[first] - x[second]) == np.sign(y[first] - y[second])
        first, second = first[same], second[same]
    with np.errstate(invalid="ignore"):
        slopes = np.array([_mode(s) for s in ((a[first] - a[second]) / (b[first] - b[second])).T])
    if not (settled := ~np.isnan(slopes)).any():
        return None
    shifts = (a - slopes * b)[:, settled]
    agree = cdist(shifts, shifts, "chebyshev") < 5 * _TOLERANCE
    votes = agree.sum(1)
    true = agree[votes.argmax()]
    if true.sum() <= 3 * votes[~true].max(initial=1):  # in whole numbers, some agree by chance
        return None
    a, b = a[true], b[true]
    with np.errstate(invalid="ignore", divide="ignore"):
        slopes = np.where(np.ptp(b, axis=0) > 0, a.std(0) / b.std(0), slopes)
    mapped = np.full(rows.shape, np.nan)
    mapped[:, varies] = a.mean(0) + slopes * (standard[:, varies] - b.mean(0))
    return mean + deviation * mapped


def _neighbours(a: Reals, b: Reals) -> tuple[Reals, Reals]:
    """Pairs of a row of each that are much nearer to each other than to the rest."""
    from scipy.spatial.distance import cdist  # slow to import

    if len(b) > len(a):
        return _neighbours(b, a)[::-1]
    a, b = (each[np.unique(row_hashes(each, float), return_index=True)[1]] for each in (a, b))
    b, count = b[: max(_DISTANCES // len(a), 24)], min(_NEIGHBOURS, len(a) - 1)
    nearest, ratios = np.empty((len(b), count), int), np.empty((len(b), count))
    for k, row in enumerate(b):
        distances = cdist(row[None], a, "sqeuclidean")[0]
        order = np.argpartition(distances, count)
        nearest[k], ratios[k] = order[:count], distances[order[:count]] / distances[order[count]]
    best = np.argsort(ratios, axis=None, kind="stable")[:_CANDIDATES]
    return a[nearest.ravel()[best]], b[best // count]


def _mode(slopes: Reals) -> float:
    """The value that most of them share, up to rounding."""
    slopes = np.sort(slopes[~np.isnan(slopes)])
    if not len(slopes):
        return np.nan
    counts = np.searchsorted(slopes, slopes * (1 + _TOLERANCE / 5)) - np.arange(len(slopes))
    return slopes[counts.argmax() + counts.max() // 2]
