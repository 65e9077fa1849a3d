"""The chance of recovery, and quantiles of its times, some of which are censored."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import bdtr, betaincinv

from .._spec.arrays import Reals
from .._spec.checks import real
from .._spec.errors import SettingError, warn
from ._cells import places
from ._recovery import UNITS, Recoveries, recoveries


def recovery_probability(
    ds: xr.Dataset,
    *,
    within: float | xr.DataArray | None = None,
    unit: str = "samples",
    confidence: float = 0.95,
) -> xr.Dataset:
    """The fraction of replicas that recovered, with its exact (Clopper–Pearson) interval.

    Args:
        ds: A run or a sweep that has a `FirstPassage`.
        within: Count only recoveries within this many samples, in place of the run's steps. It may
            vary over a sweep, as `100 * ds.d` does.
        unit: Of `within`: "samples" (labelled), "unlabelled_samples" or "steps".
        confidence: Of the interval.

    Returns:
        `estimate`, `low` and `high` over the cells and levels, and the counts `recovered`,
        `diverged`, `undecided` and `replicas`. While any is undecided (unfinished, failed, or ended
        short of `within`) the estimate is NaN, and the interval allows for either outcome.

    Example:
        >>> found = analysis.recovery_probability(ds)  # ds is the sweep in `help(analysis)`
        >>> found.sel(d=40, delta=0.5).low.round(2).item()  # 16 of 16 recovered
        0.79
    """
    tail, found = tail_of(confidence), recoveries(ds, unit)
    if within is None:
        sure, possible = np.isfinite(found.latest), np.isfinite(found.soonest)
    else:
        budget = _budget(within, found.cells)[..., None]
        sure, possible = found.latest <= budget, found.floor <= budget
    least, most, count = sure.sum(-1), possible.sum(-1), _count(found.latest)
    known = (least == most) & (count > 0)
    return found.labelled(
        "probability of recovery",
        estimate=np.where(known, least / np.maximum(count, 1), np.nan),
        low=np.where(least > 0, betaincinv(least, count - least + 1, tail), 0.0),
        high=np.where(most < count, betaincinv(most + 1, count - most, 1 - tail), 1.0),
        recovered=least,
        diverged=found.diverged.sum(-1),
        undecided=most - least,
        replicas=count,
    )


def _budget(within: float | xr.DataArray, cells: xr.DataArray) -> Reals:
    if not isinstance(within, xr.DataArray):
        return np.array(real("within", within, 0))
    if set(within.dims) <= set(cells.dims):
        budget = within.reindex_like(cells).broadcast_like(cells).transpose(*cells.dims).values
        if np.isfinite(budget).all():
            return budget
    raise SettingError("within must give a finite number for each cell, as 100 * ds.d does")


def passage_quantile(
    ds: xr.Dataset, q: float = 0.5, *, unit: str = "steps", confidence: float = 0.95
) -> xr.Dataset:
    """The fewest steps, or samples, by which a fraction of all replicas had recovered.

    Args:
        ds: A run or a sweep that has a `FirstPassage`.
        q: The fraction. Replicas that never recovered count too.
        unit: "steps", "samples" (labelled) or "unlabelled_samples". Samples include those spent
            before step 0.
        confidence: Of the interval, which comes from order statistics and holds for any law.

    Returns:
        `estimate`, `low` and `high` over cells and levels, and how many `diverged`. The estimate
        is infinite if too few recovered, and `low` then says how far they were followed. It is NaN
        if it depends on replicas that are unfinished, failed, or were followed less far than it.

    Example:
        >>> median = analysis.passage_quantile(ds, 0.5)  # ds is the sweep in `help(analysis)`
        >>> dict(median.estimate.sizes)
        {'d': 3, 'delta': 3}
    """
    q, tail, found = real("q", q, 0, 1, above=True), tail_of(confidence), recoveries(ds, unit)
    warn_of_censoring(found, q)
    return found.labelled(
        f"{UNITS[unit]} until {100 * q:g}% recover",
        estimate=agreed(*quantile_bounds(found, q)),
        low=lower_limit(found, q, tail),
        high=upper_limit(found, q, tail),
        diverged=found.diverged.sum(-1),
    )


def tail_of(confidence: float) -> float:
    """The chance that an interval may leave on each side."""
    if not 0 < real("confidence", confidence) < 1:
        raise SettingError(f"confidence must be between 0 and 1, as 0.95 is, not {confidence!r}")
    return (1 - confidence) / 2


def quantile_bounds(found: Recoveries, q: float) -> tuple[Reals, Reals]:
    """Of these replicas' quantile. One that ended early may pass sooner than others did."""
    within_runs = quantile(found.soonest, q)
    soonest = np.where(np.isfinite(within_runs), quantile(found.floor, q), within_runs)
    return soonest, quantile(found.latest, q)


def warn_of_censoring(found: Recoveries, q: float, among: Any = True) -> None:
    soonest, latest = quantile_bounds(found, q)
    cut = found.cells.copy(data=among & (soonest < latest) & (quantile(found.soonest, q) == latest))
    if cut.any():
        warn(
            f"the quantile is not known{places(cut)}: some replicas ended, without a passage, on "
            "less than others needed for theirs. Its interval allows for that. Run more steps."
        )


def agreed(soonest: Reals, latest: Reals) -> Reals:
    """The value, where it is the same whatever the undecided replicas go on to do."""
    return np.where(np.isnan(latest) | (soonest != latest), np.nan, latest)


def quantile(times: Reals, q: float) -> Reals:
    """The inverse of the empirical distribution function. NaN entries do not count."""
    rank = np.ceil(q * _count(times) * (1 - 1e-12)).astype(int)  # 0.07 * 100 is 7
    return _ranked(times, np.maximum(rank, 1))


def lower_limit(found: Recoveries, q: float, tail: float) -> Reals:
    rank = _binomial_quantile(tail, _count(found.floor), q)
    return np.where(rank > 0, _ranked(found.floor, rank), 0.0)


def upper_limit(found: Recoveries, q: float, tail: float) -> Reals:
    count = _count(found.latest)
    rank = _binomial_quantile(1 - tail, count, q) + 1
    return np.where(rank <= count, _ranked(found.latest, rank), np.inf)


def _count(times: Reals) -> Any:
    return np.asarray((~np.isnan(times)).sum(-1))


def _ranked(times: Reals, rank: Any) -> Reals:
    """The rank-th smallest, from 1."""
    index = np.clip(np.asarray(rank) - 1, 0, times.shape[-1] - 1)[..., None]
    return np.take_along_axis(np.sort(times), index, -1)[..., 0]


def _binomial_quantile(chance: float, trials: Any, q: float) -> Any:
    # scipy.stats has this, and takes most of a second to import.
    distinct, inverse = np.unique(trials, return_inverse=True)
    found = [np.searchsorted(bdtr(np.arange(n + 1), n, q), chance) for n in distinct]
    return np.array(found)[inverse].reshape(trials.shape)
