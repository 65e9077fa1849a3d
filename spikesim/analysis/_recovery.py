"""When each replica recovered, or what a result tells of that if it has not.

A result's `passage_step` is the first touch of the level. A recovery is a passage that lasts, in a
replica that did not diverge.
"""

import json
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from .._spec.arrays import Flags, Reals
from .._spec.checks import one_of
from .._spec.errors import SettingError
from .._storage.names import headline_of
from ._cells import is_tuned
from ._outcomes import has_begun, has_diverged, is_pending

UNITS = {
    "steps": "SGD steps",
    "samples": "labelled samples",
    "unlabelled_samples": "unlabelled samples",
}
# Without `hold`, a stay is known to last once it was seen at this many records, over this fraction
# of the steps that led to it. Noise that is beyond the level 3/4 of the time gets there 1 in 18.
LASTING_RECORDS, _LASTING_FRACTION = 10, 0.1


class Recoveries(NamedTuple):
    """Arrays whose last axis is the replica. The times are NaN for replicas that tell nothing.

    The recovery within the run's steps is between `soonest` and `latest`, which differ only for
    replicas that have not ended. Were the run longer, it would be at `floor` or later.
    """

    soonest: Reals
    latest: Reals
    floor: Reals
    lasted: Flags  # it was followed for long enough after its recovery to tell
    diverged: Flags
    cells: xr.DataArray  # the other axes, with the coordinates and attributes for an estimate

    def labelled(self, long_name: str, without: tuple[str, ...] = (), **values: Any) -> xr.Dataset:
        """A Dataset over the cells, less the dimensions in `without`."""
        cells = self.cells.sum(without) if without else self.cells
        found = xr.Dataset({k: (cells.dims, v) for k, v in values.items()}, cells.coords)
        found.estimate.attrs["long_name"] = long_name
        for end in "low", "high":
            found[end].attrs["long_name"] = f"{end} end of the interval"
        return found.assign_attrs(self.cells.attrs)


def recoveries(ds: xr.Dataset, unit: str, last: tuple[str, ...] = ()) -> Recoveries:
    """`last` names dimensions to put just before the replica, each sorted."""
    name = passage_variable(ds, unit)
    ds = ds if "replica" in ds.dims else ds.expand_dims("replica")
    ds = ds.sortby(list(last)) if last else ds
    ordered = ds.passage_step.transpose(..., *last, "replica")
    ds = ds.reset_coords()  # or each operation below would compare them all

    diverged, pending, hold = has_diverged(ds), is_pending(ds), _setting(ds, "passage_hold", 0)
    touch = ds.passage_step.where(~diverged)
    step, lasted, short = _lasting(ds, touch, hold > 0)
    time, floor = step, _earliest_step(ds, hold, short)
    if unit != "steps":
        # In a sweep, a cell that spent no unlabelled samples has NaN for them.
        time = ds[name].fillna(0).where(step == touch, _samples_by(ds, step, unit))
        floor = _samples_by(ds, floor, unit)
    floor = time.fillna(floor.where(~diverged, np.inf))
    soonest = time.fillna(floor.where(pending, np.inf))
    latest = time.where((hold > 0) | ~pending).fillna(np.inf)  # or else it may yet fall back

    # Joined runs are padded at the levels that only the others had: NaN, or True in a file.
    counted = ds.passed.notnull() & ((ds.passed == 0) | ds.passage_step.notnull()) & has_begun(ds)
    counted &= ds.get("level_watched", True) & xr.DataArray(ds.get("level", 0)).notnull()
    times = (each.where(counted) for each in (soonest, latest, floor))
    arrays = [a.transpose(*ordered.dims).values for a in (*times, lasted, counted & diverged)]
    cells = ordered.count("replica")
    cells.attrs = {key: text for key, text in ds.attrs.items() if key == "approximation"}
    return Recoveries._make([*arrays, cells])


def measured(ds: xr.Dataset, last: tuple[str, ...] = ()) -> Recoveries:
    """Those of the replicas with which `sample_complexity` measured its chosen settings."""
    ds = (ds.sortby(list(last)) if last else ds).transpose(..., *last, "replica")
    times, cells = ds.needed.values, ds.needed.count("replica")
    cells.attrs = {key: text for key, text in ds.attrs.items() if key == "approximation"}
    floor = ds.at_least.values
    return Recoveries(times, times, floor, np.isfinite(times), np.isinf(floor), cells)


def passage_variable(ds: xr.Dataset, unit: str) -> str:
    """The one that counts in this unit. It refuses what is no result with passages."""
    if is_tuned(ds):
        raise SettingError(
            "this result of sample_complexity holds its estimates already. Give it to "
            "analysis.table, analysis.scaling_exponent or plot.scaling."
        )
    if not isinstance(ds, xr.Dataset) or "status" not in ds:
        raise SettingError(
            f"expected the Dataset of a run or a sweep, not this {type(ds).__name__}. "
            "Read a file with spikesim.load."
        )
    if "passage_step" not in ds:
        raise SettingError(
            "this result has no passage times. Run it with observers=[FirstPassage(level)]."
        )
    name = "passage_step" if one_of("unit", unit, *UNITS) == "steps" else f"passage_{unit}"
    if name not in ds:
        raise SettingError(
            f"this result has no {name}. A run counts unlabelled samples only if it spent some, "
            "as PCA and an Autoencoder do, and a file of format 1 never does."
        )
    return name


def _lasting(ds: xr.Dataset, touch: xr.DataArray, held: Any) -> tuple[Any, Any, Any]:
    """The step of each recovery, whether it is known to last, and who is now short of the level."""
    done, steps = ds.steps_done, _record_steps(ds)
    records, now, level, known = _watched(ds, steps)
    judged = touch.notnull() & np.logical_not(held) & (done > touch)
    completed = judged & (ds.status == "completed")
    if (completed & ~known).any():
        raise SettingError(
            "this Dataset has lost what tells whether its passages lasted: the level, the watched "
            "variable or the experiment. Analyse the whole result, and select afterwards."
        )
    fell, since, seen = _last_stay(records, steps.where((steps >= 0) & (steps < done)), level)
    step = touch.where(~(judged & (fell > touch)), np.minimum(since, done))
    step = step.where(~completed | (now >= level))
    followed = (seen + 1 >= LASTING_RECORDS) & (done - step >= _LASTING_FRACTION * step)
    return step, step.notnull() & (held | (completed & followed)), now < level


def _last_stay(records: xr.DataArray, steps: xr.DataArray, level: Any) -> tuple[Any, ...]:
    """The last recorded step short of the level, the next one, and the records from there on."""
    if level.sizes.get("level", 1) > records.sizes.get("level", 1):  # in turn, to save memory
        each = (_last_stay(records, steps, one) for one in level.transpose("level", ...))
        return tuple(xr.concat(parts, "level") for parts in zip(*each, strict=True))
    along, steps = _record_dimension(steps), steps.where(records.notnull())
    fell = steps.where(records < level).fillna(-1).max(along)
    return fell, steps.where(steps > fell, np.inf).min(along), (steps > fell).sum(along)


def _record_steps(ds: xr.Dataset) -> xr.DataArray:
    """Padded with −1. A selection may have left no records at all."""
    return ds.step if set(ds.dims) & {"step", "record"} else xr.DataArray([-1], dims="record")


def _record_dimension(values: xr.DataArray) -> str:
    return "record" if "record" in values.dims else "step"


def _watched(ds: xr.Dataset, steps: xr.DataArray) -> tuple[Any, Any, Any, Any]:
    """The watched variable's records and latest value, and the level, signed so that it is to rise.

    Last comes whether the Dataset still holds all that this takes.
    """
    names = _text(ds, "passage_of")
    for name in ds.attrs.get("headline", "").split() or [headline_of(ds)]:  # cells may differ
        if f"{name}_final" in ds:
            names = names.where((names != "") | ds[f"{name}_final"].isnull().all("replica"), name)
    records = final = xr.DataArray(np.nan)
    for name in set(names.values.ravel().tolist()):
        records = records.where(names != name, ds.get(name, np.nan))
        final = final.where(names != name, ds.get(f"{name}_final", np.nan))
    at_end, along = steps == ds.steps_done, _record_dimension(steps)
    now = final.fillna(records.where(at_end).max(along))
    known = now.notnull() | (names.isin(list(ds.data_vars)) & at_end.any(along))
    direction, absolute = _sides(ds)
    records, now = (direction * value.where(~absolute, abs(value)) for value in (records, now))
    level = direction * ds.get("level", np.nan)
    return records, now, level, known & level.notnull()


def _sides(ds: xr.Dataset) -> tuple[Any, Any]:
    """1 if a rise was watched for and −1 if a fall, and whether of the absolute value."""
    direction, sign = _text(ds, "passage_direction"), _text(ds, "passage_sign")
    if (direction == "").any():  # older files have them only in the experiment
        experiments = xr.DataArray(ds.get("experiment", ds.attrs.get("experiment", "")))
        read = np.vectorize(_stored_sides, otypes=[object, object])
        stored = xr.apply_ufunc(read, experiments, output_core_dims=[[], []])
        direction = direction.where(direction != "", stored[0])
        sign = sign.where(sign != "", stored[1])
    return xr.where(direction == "fall", -1, 1).where(direction != ""), sign == "ignored"


def _stored_sides(experiment: Any) -> tuple[str, str]:
    known = isinstance(experiment, str) and experiment
    for observer in json.loads(experiment)["settings"]["observers"] if known else ():
        own = observer.get("settings", {})
        if {"level", "below", "absolute"} <= own.keys() and own["below"] is not None:
            return "fall" if own["below"] else "rise", "ignored" if own["absolute"] else "counts"
    return "", ""


def _text(ds: xr.Dataset, name: str) -> xr.DataArray:
    return ds[name].fillna("") if name in ds else xr.DataArray("")


def _setting(ds: xr.Dataset, name: str, default: Any) -> Any:
    """Cells that lack it are padded. A grid may hold names for it, and .sel may drop it."""
    if name not in ds or ds[name].dtype.kind not in "iuf":
        return default
    return ds[name].where(ds[name] > 0, default)


def _earliest_step(ds: xr.Dataset, hold: Any, short: Any) -> Any:
    """At which a recovery can have begun, for a replica that has none yet."""
    done, steps = ds.steps_done + 0.0, _record_steps(ds)
    if not np.any(hold):
        return done + 1
    # A stay beyond the level may have begun, and would be dated back to its beginning.
    up_to_date = (_text(ds, "passage_watched") != "at the records") | (ds.status == "completed")
    last_look = done.where(up_to_date, steps.where(steps <= done).max(_record_dimension(steps)))
    return xr.where((up_to_date & short) | (hold == 0), done + 1, (last_look - hold + 1).clip(0))


def _samples_by(ds: xr.Dataset, step: Any, unit: str) -> Any:
    """The distinct samples that are spent by that step."""
    prior = _setting(ds, f"prior_{unit}", 0)
    from_passers = ((ds[f"passage_{unit}"] - prior) / ds.passage_step).max("replica").fillna(1)
    unused = _setting(ds, "set_size", np.inf) - _setting(ds, "reused_samples", 0)
    new = np.minimum(step * _setting(ds, "batch", from_passers), unused)
    labelled = ds.get("loss", "") != "reconstruction"
    return prior + new * (labelled == (unit == "samples"))
