"""A result's dimensions and settings, and its cells in words."""

from typing import Any

import numpy as np
import xarray as xr

from .._spec.checks import one_of
from .._spec.errors import SettingError


def is_tuned(ds: Any) -> bool:
    """Whether it is a result of `sample_complexity`."""
    return isinstance(ds, xr.Dataset) and {"needed", "at_least", "steps_spent"} <= set(ds)


def grid_dimensions(ds: xr.Dataset) -> list[str]:
    return [
        str(name) for name in (ds.needed if is_tuned(ds) else ds.status).dims if name != "replica"
    ]


def dimension(name: str, value: Any, ds: xr.Dataset) -> str:
    """The grid dimension that an argument names."""
    if not (known := grid_dimensions(ds)):
        raise SettingError(f"{name}={value!r} needs a sweep, and this result is a single run")
    return one_of(name, value, *known)


def setting(ds: xr.Dataset, name: str, default: Any) -> Any:
    """A positive number for each cell. A sweep may pad it or give it names, and .sel drop it."""
    if name not in ds or ds[name].dtype.kind not in "iuf":
        return default
    return ds[name].where(ds[name] > 0, default)


def text(ds: xr.Dataset, name: str) -> xr.DataArray:
    """A setting that is text, which is empty for a cell that lacks it."""
    return ds[name].fillna("") if name in ds else xr.DataArray("")


def record_steps(ds: xr.Dataset) -> tuple[xr.DataArray, str]:
    """The records' steps, padded with −1, and their dimension. A selection may have left none."""
    if "step" in ds.dims:
        return ds.step, "step"
    return ds.step if "record" in ds.dims else xr.DataArray([-1], dims="record"), "record"


def as_text(value: Any, digits: int = 6) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def cell_name(array: xr.DataArray | xr.Dataset, dims: Any, index: Any) -> str:
    pairs = zip(dims, index, strict=True)
    return ", ".join(f"{name}={as_text(array[name].values.item(i))}" for name, i in pairs)


def places(where: xr.DataArray) -> str:
    """The first few cells at which something is true, to go into a sentence."""
    found = np.argwhere(where.values)
    first = "; ".join(cell_name(where, where.dims, index) for index in found[:3])
    more = f" and {len(found) - 3} more" if len(found) > 3 else ""
    return f" for {first}{more}" if where.dims else ""
