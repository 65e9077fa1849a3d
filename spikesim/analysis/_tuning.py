"""The samples needed to recover at the best step size, and the power law that they follow."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from .._spec.arrays import Reals
from .._spec.checks import real, whole
from .._spec.errors import SettingError, warn
from ._cells import dimension, grid_dimensions, is_tuned, places
from ._estimates import (
    agreed,
    lower_limit,
    passage_quantile,
    quantile,
    quantile_bounds,
    tail_of,
    upper_limit,
    warn_of_censoring,
)
from ._recovery import LASTING_RECORDS, UNITS, Recoveries, measured, passage_variable, recoveries


def samples_to_recover(
    ds: xr.Dataset,
    probability: float = 0.5,
    *,
    over: str | None = None,
    unit: str = "samples",
    confidence: float = 0.95,
) -> xr.Dataset:
    """The labelled samples by which a fraction of the replicas recovered, at the best step size.

    A large step can touch the level by chance, so run the sweep with
    `FirstPassage(level, hold=steps)`. Without `hold`, the records must show that the best step
    size's passages lasted.

    It warns if the best step size is at an end of the grid. It also warns if a rival was given
    fewer samples than the best needed.

    Args:
        ds: A sweep or a run that has a `FirstPassage`.
        probability: The fraction of all replicas that must have recovered.
        over: The grid dimension to minimise over. By default `step_size` or `delta`, if swept.
        unit: "samples" (labelled), "unlabelled_samples" or "steps".
        confidence: Of the interval, which allows for having picked the best of several.

    Returns:
        What `passage_quantile` does, over the other dimensions. With `over`, also its `best` value,
        and whether that is `at_edge` of the grid.

    Example:
        >>> needed = analysis.samples_to_recover(ds)  # ds is the sweep in `help(analysis)`
        >>> needed.estimate.dims, needed.best.values
        (('d',), array([0.5, 0.5, 0.5]))
    """
    passage_variable(ds, unit)
    probability, over = real("probability", probability, 0, 1, above=True), tuned_over(ds, over)
    if over is None:
        return passage_quantile(ds, probability, unit=unit, confidence=confidence)
    tail, found = tail_of(confidence), _for_tuning(recoveries(ds, unit, (over,)), probability)
    ordered = ds[over].dtype.kind in "iuf"
    tried = found.cells[over].values if ordered else found.cells[over].values.astype(str)
    estimate, index = _least_quantile(found, probability)
    reached = np.isfinite(estimate)
    result = found.labelled(
        f"{UNITS[unit]} until {100 * probability:g}% recover",
        (over,),
        estimate=estimate,
        low=lower_limit(found, probability, tail).min(-1),
        # Any step size may be lucky, so they share the tail. Only the true best matters for `low`.
        high=upper_limit(found, probability, tail / len(tried)).min(-1),
        diverged=np.take_along_axis(found.diverged.sum(-1), index[..., None], -1)[..., 0],
        best=np.where(reached, tried[index], np.nan if ordered else ""),
        at_edge=reached & ordered & np.isin(index, [0, len(tried) - 1]),
    )
    result.best.attrs["long_name"] = f"best {over}"
    warn_of_censoring(found, probability, np.isnan(estimate)[..., None])
    if result.at_edge.any():
        ends = " and ".join(f"{end:g}" for end in np.unique(result.best.values[result.at_edge]))
        warn(
            f"the best {over} is at the edge of the grid ({ends}){places(result.at_edge)}, so "
            f"fewer samples may be enough. Extend the grid of {over} beyond it."
        )
    cut_short = result.at_edge.copy(
        data=reached & (quantile(found.floor, probability).min(-1) < estimate)
    )
    if cut_short.any():
        warn(
            f"some values of {over} ran out of steps before the best one had recovered"
            f"{places(cut_short)}, so they may yet be better. Give them at least as many samples."
        )
    return result


def _for_tuning(found: Recoveries, q: float) -> Recoveries:
    """Only recoveries that are known to last bound the minimum over the last axis but one.

    The others can only turn out later, so they matter only if they are the best.
    """
    if found.latest.shape[-2] == 1:  # there is no choice to be misled in
        return found
    doubtful = np.isfinite(found.latest) & ~found.lasted
    sure = found._replace(latest=np.where(doubtful, np.inf, found.latest))
    unsure = np.isfinite(_least_quantile(found, q)[0]) & np.isnan(_least_quantile(sure, q)[0])
    if unsure.any():
        over = found.cells.dims[-1]
        raise SettingError(
            f"cannot tune {over}{places(found.cells.sum([over]).copy(data=unsure))}: the fastest "
            "replicas were stopped at their first touch of the level, or not followed for long "
            f"after it ({LASTING_RECORDS} records at least), so they may not have stayed there. "
            f"Run with FirstPassage(level, hold=steps), or select one {over} with .sel."
        )
    return sure


def scales_with_d(ds: xr.Dataset) -> bool:
    """Whether a power law in d can be asked for."""
    return (
        ("passed" in ds or is_tuned(ds)) and ds.sizes.get("d", 0) > 2 and ds.d.dtype.kind in "iuf"
    )


def tuned_over(ds: xr.Dataset, over: str | None) -> str | None:
    if over is not None:
        return dimension("over", over, ds)
    return next((name for name in ("step_size", "delta") if name in grid_dimensions(ds)), None)


def _least_quantile(found: Recoveries, q: float) -> tuple[Reals, Any]:
    """The minimum over the last axis but one, and its index there."""
    soonest, latest = quantile_bounds(found, q)
    least = np.nan_to_num(soonest, nan=-1, posinf=np.inf).min(-1)  # an empty cell may hold anything
    index = np.nan_to_num(latest, nan=np.inf, posinf=np.inf).argmin(-1)
    return agreed(least, np.fmin.reduce(latest, -1)), np.asarray(index)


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

    The interval covers sampling error only, not the distance of these d from the limit. It is a
    Bayesian bootstrap over replicas, with one more replica that is as bad for the fit as can be.
    So it holds for any law, and is unbounded where the replicas are too few: at 95% confidence a
    median needs 6, and `probability=0.99` needs 368.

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
        `estimate`, `low`, `high` and `prefactor` over the other dimensions. A d whose result is not
        known is left out of the fit. One at which too few recovered makes the estimate NaN. Both
        cases give a warning.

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
    found = measured(ds, reduced) if is_tuned(ds) else recoveries(ds, unit, reduced)
    if not over:  # as a choice of one
        arrays = "soonest", "latest", "floor"
        found = found._replace(**{name: getattr(found, name)[..., None, :] for name in arrays})
    found = _for_tuning(found, probability)
    needed, best = _least_quantile(found, probability)
    used = ~np.isnan(needed)
    slope, prefactor, weights = _fit(log_x, needed, used)
    _warn_of_few(found, np.isfinite(slope)[..., None] & used, probability, tail)

    slopes = np.empty((2, resamples, *slope.shape))
    for k, (lower, upper) in enumerate(_resampled(found, best, probability, resamples, rng)):
        with np.errstate(invalid="ignore"):
            ends = np.where(weights > 0, [lower, upper], [upper, lower])
            slopes[:, k] = np.where(weights != 0, weights * ends, 0).sum(-1)
    # A resample in which too few recover has no slope. It counts against both ends.
    low = np.quantile(np.where(np.isnan(slopes[0]), -np.inf, slopes[0]), tail, 0, method="lower")
    high = np.quantile(
        np.where(np.isnan(slopes[1]), np.inf, slopes[1]), 1 - tail, 0, method="higher"
    )
    return found.labelled(
        f"exponent of {against} in the {UNITS[unit]} to recover",
        reduced,
        estimate=slope,
        low=np.where(np.isnan(slope), np.nan, low),
        high=np.where(np.isnan(slope), np.nan, high),
        prefactor=prefactor,
    )


def _question(
    ds: xr.Dataset, probability: float | None, over: str | None, unit: str | None
) -> tuple[float, str | None, str]:
    """The arguments with their defaults settled."""
    if not is_tuned(ds):
        passage_variable(ds, unit := "samples" if unit is None else unit)
        return 0.5 if probability is None else probability, tuned_over(ds, over), unit
    if not {"quantile", "unit"} <= ds.attrs.keys():
        raise SettingError("this result has lost its attributes: use keep_attrs=True in xarray")
    own, counted = float(ds.attrs["quantile"]), ds.attrs["unit"]
    if over is not None or probability not in (None, own) or unit not in (None, counted):
        raise SettingError(
            f"this result is tuned already, for the {UNITS[counted]} until {100 * own:g}% recover. "
            "Leave out probability, over and unit, or run sample_complexity with another quantile."
        )
    return own, None, counted


def points_of_fit(
    ds: xr.Dataset, probability: float | None, over: str | None, unit: str | None = None
) -> xr.Dataset:
    """The estimates that `scaling_exponent` fits."""
    probability, over, unit = _question(ds, probability, over, unit)
    if is_tuned(ds):
        return ds[["estimate", "low", "high", "diverged", "at_edge"]]
    return samples_to_recover(ds, probability, over=over, unit=unit)


def _resampled(
    found: Recoveries, best: Any, q: float, resamples: int, rng: np.random.Generator
) -> Iterator[tuple[Reals, Reals]]:
    """Bounds on the logarithm of the tuned quantile, with the replicas given random weights.

    One more replica is put first for the lower bound, and last for the upper. For a single cell
    that gives the exact interval from order statistics.
    """
    times = np.array([found.floor, found.latest])
    order = np.argsort(times)
    with np.errstate(divide="ignore"):
        logs = np.log(np.take_along_axis(times, order, -1))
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
        each = np.take_along_axis(logs[1], last[1], -1)[..., 0]
        chosen = np.take_along_axis(each, best[..., None], -1)[..., 0]
        # The best of several was partly lucky, by about what a rival gains on it in a resample.
        with np.errstate(invalid="ignore"):
            upper = 2 * chosen - each.min(-1)
        yield lower, upper


def _logarithms(x: xr.DataArray, over: str | None) -> Reals:
    if x.name == over:
        raise SettingError(f"{over} cannot be both minimised over and fitted against: set `over`")
    if x.dtype.kind not in "iuf" or x.size < 2 or not (x > 0).all():
        raise SettingError(
            f"a power law needs two or more positive values of {x.name}, not {x.values.tolist()}"
        )
    return np.log(np.sort(x.values))


def _fit(log_x: Reals, y: Reals, used: Any) -> tuple[Reals, Reals, Reals]:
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


def _warn_of_few(found: Recoveries, fitted: Any, q: float, tail: float) -> None:
    counts = (~np.isnan(found.latest)).sum(-1).max(-1)[fitted]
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
