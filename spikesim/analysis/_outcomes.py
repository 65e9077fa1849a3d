"""How replicas ended, and quantiles over them in which those that diverged count as the worst."""

import warnings
from collections.abc import Sequence

import numpy as np
import xarray as xr

from .._spec.checks import one_of
from .._spec.errors import SettingError
from .._storage.names import HOLDING, better_of, headline_of, is_present
from ._cells import record_steps, seeks_minimum

_BLOWN_UP = 1e16  # a step of order 1 is lost in the rounding of a weight this large
_HUGE = 1e300


def has_diverged(ds: xr.Dataset) -> xr.DataArray:
    """Also where the weights blew up short of overflow, which an older file's status omits."""
    return _like_status(ds, (ds.variables["status"] == "diverged") | _blown_up(ds, "_final"))


def _like_status(ds: xr.Dataset, flags: xr.Variable) -> xr.DataArray:
    """Flags are worked out on Variables: an operation on DataArrays compares every setting."""
    status = ds.status
    return xr.DataArray(flags.transpose(*status.dims), status.coords)


def _blown_up(ds: xr.Dataset, suffix: str = "") -> xr.Variable:
    outer, flags = {*ds.variables["status"].dims, "step", "record"}, xr.Variable((), False)
    for name in f"norm{suffix}", f"readout{suffix}", f"bias{suffix}":
        if name in ds.data_vars:
            large = abs(ds.variables[name]) > _BLOWN_UP
            flags = flags | large.any(set(large.dims) - outer)
    return flags


def has_begun(ds: xr.Dataset) -> xr.DataArray:
    """Leaving out replicas that have not begun biases nothing. Leaving out slow ones would."""
    status = ds.variables["status"]
    started = (status != "unfinished") | (ds.variables["steps_done"] > 0)
    for name, values in ds.variables.items():
        if str(name).endswith("_final") and values.dims == status.dims:
            started = started | values.notnull()
    return _like_status(ds, is_present(ds).variable & started)


def is_pending(ds: xr.Dataset) -> xr.DataArray:
    status = ds.variables["status"]
    is_open = (status == "unfinished") | (status == "failed")
    return _like_status(ds, is_open & ~has_diverged(ds).variable)


def is_unconverged(ds: xr.Dataset) -> xr.DataArray:
    """Those that sought a minimum, and ran out of steps first."""
    ran_out = (ds.variables["status"] == "completed") & seeks_minimum(ds).variable
    return _like_status(ds, ran_out & ~has_diverged(ds).variable)


def ignores_sign(ds: xr.Dataset, name: str) -> xr.DataArray:
    """For each cell: whether the variable's absolute value is what measures it."""
    is_headline = name in ds.attrs.get("headline", name).split()
    return xr.DataArray(ds.get("target_sign", "")).isin(["ignored"]) & is_headline


def spelt(ds: xr.Dataset, name: str) -> str:
    """What `ranked_finals` gives, for a heading."""
    ignored = ignores_sign(ds, name)
    if ignored.all():
        return f"|{name}|"
    return f"{name} (|{name}| if even)" if ignored.any() else name


def in_words(ds: xr.Dataset, name: str) -> str:
    """The same for an axis or a table."""
    return spelt(ds, name).replace("_", " ")


def ranked_finals(ds: xr.Dataset, name: str) -> xr.DataArray:
    """The final values, with an infinity on the bad side for the replicas that diverged."""
    ds = ds.reset_coords()  # or each operation would compare all the settings
    return _ranked(ds, name, _finals(ds, name), has_diverged(ds))


def _finals(ds: xr.Dataset, name: str) -> xr.DataArray:
    """An observer's are in the last records. A stopped replica's is the one after its stop."""
    if f"{name}_final" in ds:
        return ds[f"{name}_final"]
    steps, along = record_steps(ds)
    last = (((steps >= 0) & (steps <= ds.steps_done)).sum(along) - 1).clip(0)
    held = np.minimum(last + ds.status.isin(HOLDING), (steps >= 0).sum(along).clip(1) - 1)
    records = ds[name].reset_coords(drop=True).drop_vars(along, errors="ignore")
    return records.isel({along: held}).fillna(records.isel({along: last}))


def recorded_numbers(ds: xr.Dataset) -> list[str]:
    """The variables that have one number for each record."""
    dims = {*ds.status.dims, record_steps(ds)[1]}
    return [str(name) for name in ds.data_vars if set(ds.variables[name].dims) == dims]


def chosen_number(ds: xr.Dataset, name: str) -> str:
    """The name, if it is one of those. An observer's variables appear with the first record."""
    known = recorded_numbers(ds)
    if not known or not (name in known or has_begun(ds).any()):
        raise SettingError(
            f"this result has no records of the variable {name!r}: it has not begun, or they were "
            "cut out"
        )
    return one_of("variable", name, *known)


def measures(ds: xr.Dataset) -> list[str]:
    """The recorded numbers that say how well a run does, with the headline first."""
    judged = (name for name in recorded_numbers(ds) if better_of(ds, name) != "neither")
    return list(dict.fromkeys([headline_of(ds), *judged]))


def ranked_records(ds: xr.Dataset, name: str) -> xr.DataArray:
    """The same for the records. A stopped replica keeps its last value, also in older files."""
    ds = ds.reset_coords()
    values = ds[name].transpose(..., "replica", record_steps(ds)[1])
    is_held = ds.status.isin(HOLDING) & (ds.step > ds.steps_done)
    values = values.fillna(_finals(ds, name).where(is_held))
    lost = has_diverged(ds) & ((ds.step >= ds.steps_done) | _blown_up(ds))
    return _ranked(ds, name, values, lost)


def _ranked(ds: xr.Dataset, name: str, values: xr.DataArray, lost: xr.DataArray) -> xr.DataArray:
    values = values.where(~ignores_sign(ds, name), abs(values))
    worst = {"high": -np.inf, "low": np.inf}.get(better_of(ds, name))
    if worst is None:  # no side is worse, so they widen a band on both, and leave the median alone
        return values.where(~lost, np.inf * (-1.0) ** (lost.cumsum("replica") + 1))
    return values.where(~lost, worst)


def over_replicas(
    ranked: xr.DataArray, q: float | Sequence[float], skipna: bool = True
) -> xr.DataArray:
    """Quantiles, which are infinite where they rest on a replica that diverged."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of an empty cell
        # Interpolating towards an infinity itself would give NaN.
        quantiles = ranked.clip(-_HUGE, _HUGE).quantile(q, "replica", skipna=skipna)
    return quantiles.where(~(abs(quantiles) > 1e-30 * _HUGE), np.copysign(np.inf, quantiles))
