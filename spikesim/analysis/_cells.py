"""A sweep's dimensions, and its cells in words."""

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
