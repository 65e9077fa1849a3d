"""When each replica first passed the level, and the form in which all such times are estimated."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from .._spec.arrays import Flags, Reals
from .._spec.checks import one_of
from .._spec.errors import SettingError
from .._spec.looks import LOOK_STEPS
from ._cells import (
    check_has_replicas,
    is_search,
    over_replicas_of,
    record_steps,
    seeks_minimum,
    setting,
    text,
)
from ._outcomes import has_begun, has_diverged, is_pending, is_unconverged
from ._records import ends_short

UNITS = {
    "steps": "steps",
    "samples": "labelled samples",
    "unlabelled_samples": "unlabelled samples",
}


class Times(NamedTuple):
    """Arrays whose last axis is the replica. They are NaN for replicas that tell nothing.

    A time within the run's steps is between `soonest` and `latest`, which differ only for replicas
    that have not ended. Were the run longer, it would be at `floor` or later. `low` and `high` are
    `floor` and `latest` again, widened by the spacing of the steps at which the level was watched.
    """

    soonest: Reals
    latest: Reals
    floor: Reals
    low: Reals
    high: Reals
    diverged: Flags
    cells: xr.DataArray  # the other axes, with the coordinates and attributes for an estimate

    def labelled(
        self, long_name: str, without: tuple[str, ...] = (), **values: ArrayLike
    ) -> xr.Dataset:
        """A Dataset over the cells, less the dimensions in `without`."""
        cells = self.cells.sum(without) if without else self.cells
        result = xr.Dataset({k: (cells.dims, v) for k, v in values.items()}, cells.coords)
        if "unconverged" in self.cells.coords:
            count = self.cells.unconverged.variable.set_dims(dict(self.cells.sizes)).sum(without)
            result = result.drop_vars("unconverged", errors="ignore").assign(unconverged=count)
        result.estimate.attrs["long_name"] = long_name
        for end in "low", "high":
            result[end].attrs["long_name"] = f"{end} end of the interval"
        return result.assign_attrs(self.cells.attrs)


class Spending(NamedTuple):
    """A count of steps or samples, as a function of the step: prior + min(rate · step, most)."""

    prior: Any
    rate: Any
    most: Any  # finite on a training set, whose samples count once

    def by(self, step: Any) -> Any:
        return self.prior + np.minimum(self.rate * step, self.most)

    def last_step_within(self, count: Any) -> Any:
        """It is negative if the start alone costs more, and infinite if no step ever does."""
        left = count - self.prior
        free = (left >= self.most) | (self.rate == 0)
        return np.where(left < 0, -1, np.where(free, np.inf, left // np.maximum(self.rate, 1)))


def has_labels(ds: xr.Dataset) -> xr.DataArray:
    """For each cell: whether its steps spend labelled samples."""
    labelled = text(ds, "labelled")
    # Up to format 3 an autoencoder does not say so. It is the model with no teacher and this loss.
    rebuilds = (text(ds, "loss") == "reconstruction") & (text(ds, "teacher") == "none")
    return (labelled == "yes") | ((labelled == "") & ~rebuilds)


def spending(ds: xr.Dataset, unit: str) -> Spending:
    if unit == "steps":
        return Spending(0, 1, np.inf)
    prior = setting(ds, f"prior_{unit}", 0)
    # Where the batch was dropped from the result, the passages still tell it.
    from_passers = ((ds[f"passage_{unit}"] - prior) / ds.passage_step).max("replica").fillna(1)
    rate = setting(ds, "batch", from_passers) * (has_labels(ds) == (unit == "samples"))
    return Spending(prior, rate, setting(ds, "set_size", np.inf) - setting(ds, "reused_samples", 0))


def with_passages(
    ds: xr.Dataset, unit: str, last: tuple[str, ...] = ()
) -> tuple[xr.Dataset, xr.DataArray]:
    """The result with its coordinates as variables, and its cells, with those in `last` last.

    Anything but a run or a sweep with passages is refused.
    """
    if is_search(ds):
        raise SettingError(
            "this result of sample_complexity holds its estimates already. Give it to "
            "analysis.table, analysis.scaling_exponent or plot.scaling."
        )
    check_has_replicas(ds)
    if "passage_step" not in ds:
        raise SettingError(
            "this result has no passage times. Run it with observers=[FirstPassage(level)]."
        )
    if one_of("unit", unit, *UNITS) != "steps" and f"passage_{unit}" not in ds:
        raise SettingError(
            f"this result has no passage_{unit}. A run counts unlabelled samples only if it spent "
            "some, as PCA and an Autoencoder do, and a file of format 1 never does."
        )
    ds = ds if "replica" in ds.dims else ds.expand_dims("replica")
    ds = ds.sortby(list(last)) if last else ds
    cells = ds.passage_step.transpose(..., *last, "replica").count("replica")
    cells.attrs = {key: note for key, note in ds.attrs.items() if key == "approximation"}
    if seeks_minimum(ds).any():
        cells.coords["unconverged"] = is_unconverged(ds).variable.sum("replica")
    # Or each later operation would compare all the coordinates.
    return ds.drop_indexes(list(ds.xindexes)).reset_coords(), cells


def is_counted(ds: xr.Dataset) -> xr.DataArray:
    """False for the padding of sweeps and of joined runs, and for replicas that have not begun."""
    # Joined runs are padded at the levels that only the others had: NaN, or True in a file.
    counted = ds.passed.notnull() & ((ds.passed == 0) | ds.passage_step.notnull()) & has_begun(ds)
    counted &= ds.get("level_watched", True) & xr.DataArray(ds.get("level", 0)).notnull()
    if "direction" in ds.passed.dims and {"step", "record"} & set(ds.dims):
        # A sweep pads the cells that have fewer directions.
        watched = (ds[name] for name in set(text(ds, "passage_of").values.flat) if name in ds)
        starts = (v.isel(step=0, record=0, missing_dims="ignore", drop=True) for v in watched)
        if exists := [start.notnull() for start in starts if "direction" in start.dims]:
            counted &= (sum(exists) > 0) | (ds.direction == 0)
    return counted


def passages(ds: xr.Dataset, cells: xr.DataArray, unit: str) -> Times:
    """The arguments are as `with_passages` returns them."""
    diverged, spent = has_diverged(ds), spending(ds, unit)
    step = ds.passage_step.where(~diverged)
    # In a sweep, a cell that spent no unlabelled samples has NaN for them.
    time = step if unit == "steps" else ds[f"passage_{unit}"].fillna(0).where(step.notnull())
    unseen = _first_unseen(ds, ds.steps_done + 1.0)
    if np.any(hold := setting(ds, "passage_hold", 0)):  # a stay may have begun, and be dated back
        unseen = unseen.where(ends_short(ds), unseen - hold)
    may_yet_pass = ~diverged & (ds.status != "converged")
    floor = time.fillna(spent.by(unseen.clip(0)).where(may_yet_pass, np.inf))
    soonest = time.fillna(floor.where(is_pending(ds), np.inf))
    low = spent.by(_first_unseen(ds, step)).where(step.notnull(), floor)
    counted, latest = is_counted(ds), time.fillna(np.inf)
    times = (t.where(counted) for t in (soonest, latest, floor, np.minimum(low, floor), latest))
    arrays = [over_replicas_of(cells, ds, t) for t in (*times, counted & diverged)]
    return Times._make([*arrays, cells])


def _first_unseen(ds: xr.Dataset, step: xr.DataArray) -> xr.DataArray:
    """The step after the last one before `step` at which the level was watched."""
    watched = text(ds, "passage_watched")
    if (watched == "").all():
        return step
    before = np.searchsorted(LOOK_STEPS, step.fillna(0)) - 1
    last = step.copy(data=np.where(before < 0, -1, LOOK_STEPS[before]))
    if (at_records := watched == "at the records").any():  # as in formats 2 and 3
        steps, along = record_steps(ds)
        last = last.where(~at_records, steps.where(steps < step, -1).max(along))
    is_end = (step > ds.steps_done) & (ds.status == "completed")
    return step.where((watched == "") | is_end, last + 1)
