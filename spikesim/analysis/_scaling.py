"""The power law that the labels needed follow, and whether they follow one."""

import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from .._spec.arrays import Flags, Integers, Reals
from .._spec.checks import whole
from .._spec.errors import SettingError, warn
from ._cells import START_COSTS, dimension, is_search, places
from ._estimates import lower_limit, tail_of, upper_limit
from ._passages import UNITS, Times, with_passages
from ._recovery import measured, needed
from ._tuning import least_quantile, samples_to_recover, tuned_over


def scales_with_d(ds: xr.Dataset) -> bool:
    """Whether a power law in d can be asked for."""
    has_answers = "passed" in ds or is_search(ds)
    return has_answers and ds.sizes.get("d", 0) > 2 and ds.d.dtype.kind in "iuf"


def scaling_exponent(
    ds: xr.Dataset,
    probability: float | None = None,
    *,
    against: str = "d",
    over: str | None = None,
    unit: str | None = None,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
) -> xr.Dataset:
    """The exponent α in samples ≈ prefactor·d^α: how fast the cost of recovery grows with d.

    It is the least-squares slope of log `samples_to_recover` against log d.

    If no straight line meets all the points' intervals, there is a warning, and the exponent's
    interval is widened to hold the slope between any two points.

    Otherwise the interval covers sampling error only, not the distance of these d from the limit.
    It is Rubin's Bayesian bootstrap (doi:10.1214/aos/1176345338) over replicas, with one more
    replica that is as bad for the fit as can be. So it holds for any law, and is unbounded where
    the replicas are too few: at 95% confidence a median needs 6, and `probability=0.99` needs 368.

    Args:
        ds: A sweep that has a `FirstPassage`, or the result of `sample_complexity`. That one has
            its own `probability` and `unit`, and nothing left to tune.
        probability: The fraction of all replicas that must have recovered, by default a half.
        against: The grid dimension to fit against.
        over: The grid dimension to tune, as in `samples_to_recover`.
        unit: "samples" (labelled, the default), "unlabelled_samples" or "steps".
        confidence: Of the interval.
        resamples: How many the bootstrap draws.
        seed: Of the bootstrap.

    Returns:
        `estimate`, `low`, `high`, `prefactor` and `off_power_law` over the other dimensions. A d
        whose result is not known is left out of the fit. One at which too few recovered makes the
        estimate NaN. Both cases give a warning.

    Example:
        >>> fit = analysis.scaling_exponent(ds)  # ds is the sweep in `help(analysis)`
        >>> round(fit.estimate.item())  # the samples grow in proportion to d
        1
    """
    probability, over, unit = _question(ds, probability, over, unit)
    against = dimension("against", against, ds)
    tail = tail_of(confidence)
    resamples = whole("resamples", resamples, 10, 10**6)
    rng = np.random.default_rng(whole("seed", seed, 0, 2**64))
    log_x = _logarithms(ds[against], over)
    points = points_of_fit(ds, probability, over, unit)
    _warn_of_gaps(points.estimate.sortby(against), against)

    reduced = (against, over) if over else (against,)
    if is_search(ds):
        times = measured(ds, reduced)
    else:
        times = needed(*with_passages(ds, unit, reduced), unit, probability)
    if not over:  # as a choice of one
        times = Times._make([*(array[..., None, :] for array in times[:-1]), times.cells])
    least, best = least_quantile(times, probability)
    used = ~np.isnan(least)
    slope, prefactor, weights = _fit(log_x, least, used)
    _warn_of_few(times, np.isfinite(slope)[..., None] & used, probability, tail)

    slopes = np.empty((2, resamples, *slope.shape))
    for k, (lower, upper) in enumerate(_resampled(times, best, probability, resamples, rng)):
        with np.errstate(invalid="ignore"):
            ends = np.where(weights > 0, [lower, upper], [upper, lower])
            slopes[:, k] = np.where(weights != 0, weights * ends, 0).sum(-1)
    # A resample in which too few recover has no slope. It counts against both ends.
    low = np.quantile(np.where(np.isnan(slopes[0]), -np.inf, slopes[0]), tail, 0, method="lower")
    steepest = np.where(np.isnan(slopes[1]), np.inf, slopes[1])
    high = np.quantile(steepest, 1 - tail, 0, method="higher")
    is_bent = np.isfinite(slope) & _misses_a_point(log_x, times, used, probability, tail)
    with np.errstate(invalid="ignore", divide="ignore"):
        between = _slopes(log_x, *2 * [np.log(least)])
    low = np.where(is_bent, np.fmin(low, np.fmin.reduce(between, -1)), low)
    high = np.where(is_bent, np.fmax(high, np.fmax.reduce(between, -1)), high)
    fit = times.labelled(
        f"exponent of {against} in the {UNITS[unit]} to recover",
        reduced,
        estimate=slope,
        low=np.where(np.isnan(slope), np.nan, low),
        high=np.where(np.isnan(slope), np.nan, high),
        prefactor=prefactor,
        off_power_law=is_bent,
    )
    if is_bent.any():
        warn(
            f"the points are not on a power law{places(fit.off_power_law)}: no straight line meets "
            "all their intervals. The exponent's interval is widened to hold the slope between any "
            f"two. Plot them, and fit a range of {against} on which they are straight."
        )
    return fit


def _slopes(log_x: Reals, left: Reals, right: Reals) -> Reals:
    """For every two points, the slope from one's value in `left` to the next one's in `right`."""
    first, second = np.triu_indices(len(log_x), 1)
    return (right[..., second] - left[..., first]) / (log_x[second] - log_x[first])


def _misses_a_point(log_x: Reals, times: Times, used: Flags, q: float, tail: float) -> Flags:
    """Whether every straight line misses some point's interval. The intervals share the tail."""
    tail /= len(log_x)
    with np.errstate(invalid="ignore", divide="ignore"):
        low = np.log(np.where(used, lower_limit(times, q, tail).min(-1), np.nan))
        high = np.log(upper_limit(times, q, tail / times.latest.shape[-2]).min(-1))
        high = np.where(used, high, np.nan)
        # One line meets all the intervals if, and only if, one slope suits every two of them.
        least, most = _slopes(log_x, high, low), _slopes(log_x, low, high)
    return np.fmax.reduce(least, -1) > np.fmin.reduce(most, -1) + 1e-9


def _question(
    ds: xr.Dataset, probability: float | None, over: str | None, unit: str | None
) -> tuple[float, str | None, str]:
    """The arguments with their defaults settled."""
    if not is_search(ds):
        with_passages(ds, unit := "samples" if unit is None else unit)
        return 0.5 if probability is None else probability, tuned_over(ds, over), unit
    if not {"quantile", "unit"} <= ds.attrs.keys():
        raise SettingError("this result has lost its attributes: use keep_attrs=True in xarray")
    q, counted = float(ds.attrs["quantile"]), ds.attrs["unit"]
    if over is not None or probability not in (None, q) or unit not in (None, counted):
        raise SettingError(
            f"this result is tuned already, for the {UNITS[counted]} until {100 * q:g}% recover. "
            "Leave out probability, over and unit, or run sample_complexity with another quantile."
        )
    return q, None, counted


def points_of_fit(
    ds: xr.Dataset, probability: float | None, over: str | None, unit: str | None = None
) -> xr.Dataset:
    """The estimates that `scaling_exponent` fits."""
    probability, over, unit = _question(ds, probability, over, unit)
    if is_search(ds):
        costs = [name for name in START_COSTS if name in ds.data_vars]
        return ds[["estimate", "low", "high", "diverged", "at_edge", *costs]]
    return samples_to_recover(ds, probability, over=over, unit=unit)


def _resampled(
    times: Times, best: Integers, q: float, resamples: int, rng: np.random.Generator
) -> Iterator[tuple[Reals, Reals]]:
    """Bounds on the logarithm of the tuned quantile, with the replicas given random weights.

    One more replica is put first for the lower bound, and last for the upper. For a single cell
    that gives the exact interval from order statistics.
    """
    bounds = np.array([times.low, times.high])
    order = np.argsort(bounds)
    with np.errstate(divide="ignore"):
        logs = np.log(np.take_along_axis(bounds, order, -1))
    present, beyond = ~np.isnan(logs), np.full((*logs.shape[:-1], 1), np.inf)
    logs = np.concatenate([-beyond, np.where(present, logs, np.inf), beyond], -1)
    for _ in range(resamples):
        # Every cell takes the same weights, which keeps the pairing of a sweep with a common seed.
        weights = rng.standard_exponential(order.shape[-1] + 1)
        sums = np.cumsum(weights[order] * present, -1)
        goal, extra = q * (sums[..., -1:] + weights[-1]), weights[-1]
        first = (sums + extra < goal).sum(-1, keepdims=True) + (extra < goal)
        last = (sums < goal).sum(-1, keepdims=True) + 1
        lower = np.take_along_axis(logs[0], first[0], -1)[..., 0].min(-1)
        rivals = np.take_along_axis(logs[1], last[1], -1)[..., 0]
        chosen = np.take_along_axis(rivals, best[..., None], -1)[..., 0]
        # The best of several was partly lucky, by about what a rival gains on it in a resample.
        with np.errstate(invalid="ignore"):
            upper = 2 * chosen - rivals.min(-1)
        yield lower, upper


def _logarithms(x: xr.DataArray, over: str | None) -> Reals:
    if x.name == over:
        raise SettingError(f"{over} cannot be both minimised over and fitted against: set `over`")
    if x.dtype.kind not in "iuf" or x.size < 2 or not (x > 0).all():
        raise SettingError(
            f"a power law needs two or more positive values of {x.name}, not {x.values.tolist()}"
        )
    return np.log(np.sort(x.values))


def _fit(log_x: Reals, y: Reals, used: Flags) -> tuple[Reals, Reals, Reals]:
    """The slope, the prefactor, and the weight of each log y in the slope.

    The first two are NaN unless every y in use is positive and finite.
    """
    with np.errstate(all="ignore"):
        log_y = np.where(used, np.log(np.where((y > 0) & (y < np.inf), y, np.nan)), 0)
        mean_x, mean_y = (used * log_x).sum(-1) / used.sum(-1), log_y.sum(-1) / used.sum(-1)
        centred = used * (log_x - mean_x[..., None])
        weights = centred / (centred**2).sum(-1, keepdims=True)
        slope = np.asarray((weights * log_y).sum(-1))
        return slope, np.exp(mean_y - slope * mean_x), weights


def _warn_of_few(times: Times, fitted: Flags, q: float, tail: float) -> None:
    counts = (~np.isnan(times.latest)).sum(-1).max(-1)[fitted]
    if len(counts) and max(q, 1 - q) ** counts.min() > tail:
        least = math.ceil(math.log(tail, max(q, 1 - q))) if q < 1 else None
        enough = f"{least:,} or more" if least else "probability < 1"
        warn(
            f"the exponent's interval is unbounded: {counts.min():,} replica(s) are too few to "
            f"bound a {100 * q:g}% quantile. Use {enough}."
        )


def _warn_of_gaps(needed: xr.DataArray, against: str) -> None:
    if needed.isnull().any():
        warn(
            f"the fit leaves out the point{places(needed.isnull())}, where cells are unfinished, "
            "failed or cut short. Resume the sweep, or allow more steps."
        )
    if (needed == np.inf).any():
        warn(
            f"no exponent is fitted{places(needed == np.inf)}: too few replicas recovered. Allow "
            f"more steps, or select the other values of {against} with .sel."
        )
    if (needed == 0).any():
        warn(f"no exponent is fitted{places(needed == 0)}: the start is already at the level.")
