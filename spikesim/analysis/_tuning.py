"""The labels needed to recover, at the best step size of a sweep."""

import numpy as np
import xarray as xr

from .._spec.arrays import Integers, Reals
from .._spec.checks import real
from .._spec.errors import warn
from ._cells import dimension, grid_dimensions, places
from ._estimates import (
    agreed,
    estimated,
    lower_limit,
    quantile,
    quantile_bounds,
    tail_of,
    upper_limit,
    warn_of_censoring,
)
from ._passages import UNITS, Times, with_passages
from ._recovery import needed


def samples_to_recover(
    ds: xr.Dataset,
    probability: float = 0.5,
    *,
    over: str | None = None,
    unit: str = "samples",
    confidence: float = 0.95,
) -> xr.Dataset:
    """The labels needed for a share of the replicas to be recovered, at the best step size.

    That is the first count at which this share is beyond the level, and stays so on average until
    twice that step, or the run's end. So a large step that only touches the level does not win.

    It warns if the best step size is at an end of the grid. It also warns if a rival was given
    fewer samples than the best needed.

    Args:
        ds: A sweep or a run that has a `FirstPassage`.
        probability: The fraction of all replicas that must have recovered.
        over: The grid dimension to minimise over. By default `step_size` or `delta`, if swept.
        unit: "samples" (labelled), "unlabelled_samples" or "steps".
        confidence: Of the interval, which allows for having picked the best of several.

    Returns:
        The variables of `passage_quantile`, over the other dimensions. With `over`, also its
        `best` value, and whether that is `at_edge` of the grid.

    Example:
        >>> needed = analysis.samples_to_recover(ds)  # ds is the sweep in `help(analysis)`
        >>> needed.estimate.dims, needed.best.values
        (('d',), array([0.5, 0.5, 0.5]))
    """
    with_passages(ds, unit)
    probability, over = real("probability", probability, 0, 1, above=True), tuned_over(ds, over)
    tail, long_name = tail_of(confidence), needed_name(unit, probability)
    times = needed(*with_passages(ds, unit, (over,) if over else ()), unit, probability)
    if over is None:
        return estimated(times, probability, tail, long_name)
    ordered = ds[over].dtype.kind in "iuf"
    tried = times.cells[over].values if ordered else times.cells[over].values.astype(str)
    estimate, index = least_quantile(times, probability)
    reached = np.isfinite(estimate)
    tuned = times.labelled(
        long_name,
        (over,),
        estimate=estimate,
        low=lower_limit(times, probability, tail).min(-1),
        # Any step size may be lucky, so they share the tail. Only the true best matters for `low`.
        high=upper_limit(times, probability, tail / len(tried)).min(-1),
        diverged=np.take_along_axis(times.diverged.sum(-1), index[..., None], -1)[..., 0],
        best=np.where(reached, tried[index], np.nan if ordered else ""),
        at_edge=reached & ordered & np.isin(index, [0, len(tried) - 1]),
    )
    tuned.best.attrs["long_name"] = f"best {over}"
    warn_of_censoring(times, probability, np.isnan(estimate)[..., None])
    if tuned.at_edge.any():
        ends = " and ".join(f"{end:g}" for end in np.unique(tuned.best.values[tuned.at_edge]))
        warn(
            f"the best {over} is at the edge of the grid ({ends}){places(tuned.at_edge)}, so "
            f"fewer samples may be enough. Extend the grid of {over} beyond it."
        )
    could_be_better = quantile(times.floor, probability).min(-1) < estimate
    cut_short = tuned.at_edge.copy(data=reached & could_be_better)
    if cut_short.any():
        warn(
            f"some values of {over} ran out of steps before the best one had recovered"
            f"{places(cut_short)}, so they may yet be better. Give them at least as many samples."
        )
    return tuned


def needed_name(unit: str, q: float) -> str:
    return f"{UNITS[unit]} until {100 * q:g}% recover"


def tuned_over(ds: xr.Dataset, over: str | None) -> str | None:
    if over is not None:
        return dimension("over", over, ds)
    return next((name for name in ("step_size", "delta") if name in grid_dimensions(ds)), None)


def least_quantile(times: Times, q: float) -> tuple[Reals, Integers]:
    """The minimum over the last axis but one, and its index there."""
    soonest, latest = quantile_bounds(times, q)
    least = np.nan_to_num(soonest, nan=-1, posinf=np.inf).min(-1)  # an empty cell may hold anything
    index = np.nan_to_num(latest, nan=np.inf, posinf=np.inf).argmin(-1)
    return agreed(least, np.fmin.reduce(latest, -1)), np.asarray(index)
