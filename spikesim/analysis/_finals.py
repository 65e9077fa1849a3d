"""Quantiles of the values at which replicas ended."""

import numpy as np
import xarray as xr

from .._spec.checks import real
from .._spec.errors import SettingError
from .._storage.names import better_of
from ._cells import check_has_replicas, is_search, judged_by, tuning_of
from ._estimates import order_limits, tail_of
from ._outcomes import (
    chosen_number,
    has_begun,
    has_diverged,
    in_words,
    is_pending,
    is_unconverged,
    over_replicas,
    ranked_finals,
)


def final(
    ds: xr.Dataset, variable: str | None = None, q: float = 0.5, *, confidence: float = 0.95
) -> xr.Dataset:
    """A quantile of a variable's last value, over the replicas of each cell.

    A replica that diverged counts as the worst. An overlap is taken as its absolute value if the
    model cannot tell its sign.

    Args:
        ds: A run or a sweep.
        variable: One with a number for each record. By default the headline, or what a
            `tuned_sweep` was tuned for.
        q: The quantile, which is interpolated as in NumPy.
        confidence: Of the interval, which comes from order statistics and holds for any law. It is
            unbounded if there are too few replicas: at 95%, a median needs 6.

    Returns:
        `estimate`, `low` and `high` over the cells, and the counts `replicas`, `diverged` and
        `unconverged`. The last are those that ran out of steps under `LBFGS`. The estimate is
        infinite if it rests on a replica that diverged, and NaN while one is unfinished or failed.
        A `tuned_sweep` also passes on its best settings and `at_edge`.

    Example:
        >>> overlap = analysis.final(ds, "m1")  # ds is the sweep in `help(analysis)`
        >>> bool(overlap.sel(d=40, delta=0.5).low > 0.9)
        True
    """
    if is_search(ds):
        raise SettingError("a search keeps no final values: use tuned_sweep for those")
    check_has_replicas(ds)
    variable = chosen_number(ds, variable or judged_by(ds))
    return final_quantile(ds, variable, real("q", q, 0, 1), tail_of(confidence))


def final_quantile(ds: xr.Dataset, name: str, q: float = 0.5, tail: float = 0.025) -> xr.Dataset:
    """`final`, for arguments that are known to be sound."""
    ds = ds if "replica" in ds.dims else ds.expand_dims("replica")
    cells, ds = ds.status.count("replica"), ds.reset_coords()
    begun = has_begun(ds)
    values = ranked_finals(ds, name).where(begun & ~(is_pending(ds) & begun).any("replica"))
    values = values.transpose(*cells.dims, "replica")
    low, high = order_limits(values.values, q, tail)
    which = "median" if q == 0.5 else f"{100 * q:g}% quantile of"
    meaning = {"long_name": f"{which} final {in_words(ds, name)}", "better": better_of(ds, name)}
    estimate = over_replicas(values, q).values
    low, high = (np.where(np.isnan(estimate), np.nan, end) for end in (low, high))
    columns = {
        "estimate": (cells.dims, estimate, meaning),
        "low": (cells.dims, low, {"long_name": "low end of the interval"}),
        "high": (cells.dims, high, {"long_name": "high end of the interval"}),
    }
    flags = {"replicas": begun, "diverged": has_diverged(ds), "unconverged": is_unconverged(ds)}
    counts = {key: who.variable.sum("replica") for key, who in flags.items()}
    notes = {key: note for key, note in ds.attrs.items() if key == "approximation"}
    tuning = tuning_of(ds)
    coords = cells.drop_vars(tuning, errors="ignore").coords
    return xr.Dataset({**columns, **counts, **tuning}, coords, notes)
