"""Find a table's rows in another table, by equal values."""

import numpy as np
from numpy.typing import DTypeLike

from .._spec.arrays import Flags, Reals, Words

_CHUNK_VALUES = 2**16


def row_hashes(rows: Reals, precision: DTypeLike = np.float32) -> Words:
    """Equal for rows that are equal in this precision. They must never be saved."""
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


def occurring(rows: Reals, among: Reals) -> Flags:
    """Which of `rows` are also in `among`. Either may have been stored in single precision."""
    return np.isin(row_hashes(rows), row_hashes(among))
