"""The chance of recovery, and quantiles of its times, some of which are censored."""

import numpy as np
import xarray as xr
from scipy.special import bdtr, betaincinv

from .._spec.arrays import Flags, Integers, Reals
from .._spec.checks import real
from .._spec.errors import SettingError, warn
from ._cells import places
from ._passages import UNITS, Times, passages, with_passages
from ._recovery import rank_of, recovered


def recovery_probability(
    ds: xr.Dataset,
    *,
    within: float | xr.DataArray | None = None,
    unit: str = "samples",
    confidence: float = 0.95,
) -> xr.Dataset:
    """The share of the replicas that are recovered at the end, with its Clopper–Pearson interval.

    The interval is from Clopper and Pearson, "The use of confidence or fiducial limits illustrated
    in the case of the binomial" (doi:10.1093/biomet/26.4.404).

    Args:
        ds: A run or a sweep that has a `FirstPassage`.
        within: Ask who is recovered after this many samples, in place of the end. It may vary over
            a sweep, as `100 * ds.d` does. The interval then allows for the looks on both sides.
        unit: Of `within`: "samples" (labelled), "unlabelled_samples" or "steps".
        confidence: Of the interval.

    Returns:
        `estimate`, `low` and `high` over the cells and levels, and the counts `recovered`,
        `diverged`, `undecided` and `replicas`. A replica is undecided if it is unfinished or
        failed, or ended short of the level before `within`. While any is, the estimate is NaN, and
        the interval allows for either outcome.

    Example:
        >>> chance = analysis.recovery_probability(ds)  # ds is the sweep in `help(analysis)`
        >>> chance.sel(d=40, delta=0.5).low.round(2).item()  # 16 of 16 recovered
        0.79
    """
    tail, (ds, cells) = tail_of(confidence), with_passages(ds, unit)
    *flags, times = recovered(ds, cells, unit, None if within is None else _budget(within, cells))
    (sure, possible, least, most), count = (who.sum(-1) for who in flags), _count(times.latest)
    return times.labelled(
        "probability of recovery",
        estimate=np.where((sure == possible) & (count > 0), sure / np.maximum(count, 1), np.nan),
        low=np.where(least > 0, betaincinv(least, count - least + 1, tail), 0.0),
        high=np.where(most < count, betaincinv(most + 1, count - most, 1 - tail), 1.0),
        recovered=sure,
        diverged=times.diverged.sum(-1),
        undecided=possible - sure,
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
    """The fewest steps, or samples, by which a share of all replicas had first passed the level.

    A passage says nothing of later steps. For the labels that it takes to stay beyond the level,
    use `samples_to_recover`.

    Args:
        ds: A run or a sweep that has a `FirstPassage`.
        q: The share. Replicas that never passed, or that diverged, count too.
        unit: "steps", "samples" (labelled) or "unlabelled_samples". Samples include those spent
            before step 0.
        confidence: Of the interval, which comes from order statistics and holds for any law.

    Returns:
        `estimate`, `low` and `high` over cells and levels, and how many `diverged`. The estimate
        is infinite if too few passed, and `low` then says how far they were followed. It is NaN
        if it depends on replicas that are unfinished, failed, or were followed less far than it.

    Example:
        >>> median = analysis.passage_quantile(ds, 0.5)  # ds is the sweep in `help(analysis)`
        >>> dict(median.estimate.sizes)
        {'d': 3, 'delta': 3}
    """
    q, tail = real("q", q, 0, 1, above=True), tail_of(confidence)
    times = passages(*with_passages(ds, unit), unit)
    return estimated(times, q, tail, f"{UNITS[unit]} until {100 * q:g}% have passed")


def estimated(times: Times, q: float, tail: float, long_name: str) -> xr.Dataset:
    """The quantile in each cell, with its interval."""
    warn_of_censoring(times, q)
    return times.labelled(
        long_name,
        estimate=agreed(*quantile_bounds(times, q)),
        low=lower_limit(times, q, tail),
        high=upper_limit(times, q, tail),
        diverged=times.diverged.sum(-1),
    )


def tail_of(confidence: float) -> float:
    """The chance that an interval may leave on each side."""
    if not 0 < real("confidence", confidence) < 1:
        raise SettingError(f"confidence must be between 0 and 1, as 0.95 is, not {confidence!r}")
    return (1 - confidence) / 2


def quantile_bounds(times: Times, q: float) -> tuple[Reals, Reals]:
    """The least and the most that the quantile can be, given that some replicas ended early."""
    within_runs = quantile(times.soonest, q)
    soonest = np.where(np.isfinite(within_runs), quantile(times.floor, q), within_runs)
    return soonest, quantile(times.latest, q)


def warn_of_censoring(times: Times, q: float, among: Flags | bool = True) -> None:
    soonest, latest = quantile_bounds(times, q)
    cut = times.cells.copy(data=among & (soonest < latest) & (quantile(times.soonest, q) == latest))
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
    return _ranked(times, rank_of(q, _count(times)))


def lower_limit(times: Times, q: float, tail: float) -> Reals:
    rank = _binomial_quantile(tail, _count(times.floor), q)
    return np.where(rank > 0, _ranked(times.low, rank), 0.0)


def upper_limit(times: Times, q: float, tail: float) -> Reals:
    count = _count(times.latest)
    rank = _binomial_quantile(1 - tail, count, q) + 1
    return np.where(rank <= count, _ranked(times.high, rank), np.inf)


def order_limits(values: Reals, q: float, tail: float) -> tuple[Reals, Reals]:
    """The same two limits, for values that are all known."""
    count = _count(values)
    lower, upper = _binomial_quantile(tail, count, q), _binomial_quantile(1 - tail, count, q) + 1
    low = np.where(lower > 0, _ranked(values, lower), -np.inf)
    return low, np.where(upper <= count, _ranked(values, upper), np.inf)


def _count(times: Reals) -> Integers:
    return np.asarray((~np.isnan(times)).sum(-1))


def _ranked(times: Reals, rank: Integers) -> Reals:
    """The rank-th smallest, from 1."""
    index = np.clip(np.asarray(rank) - 1, 0, times.shape[-1] - 1)[..., None]
    return np.take_along_axis(np.sort(times), index, -1)[..., 0]


def _binomial_quantile(chance: float, trials: Integers, q: float) -> Integers:
    # scipy.stats has this, and takes most of a second to import.
    distinct, inverse = np.unique(trials, return_inverse=True)
    quantiles = [np.searchsorted(bdtr(np.arange(n + 1), n, q), chance) for n in distinct]
    return np.array(quantiles)[inverse].reshape(trials.shape)
