"""A result's dimensions and settings, and its cells in words."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .._spec.checks import one_of
from .._spec.errors import SettingError
from .._storage.names import headline_of

# What a start used besides this task's labels, in a result of `sample_complexity` since 0.4.0.
START_COSTS = {"unlabelled_samples": "unlabelled", "source_samples": "source labels"}


def is_search(ds: object) -> bool:
    """Whether it is a result of `sample_complexity`."""
    return isinstance(ds, xr.Dataset) and {"needed", "at_least", "steps_spent"} <= set(ds)


def tuning_of(ds: xr.Dataset) -> dict[str, xr.Variable]:
    """Over the cells of a `tuned_sweep`: each best setting, and `at_edge`. Any other has none."""
    if "tuned_for" not in ds.attrs:
        return {}
    names = [*(f"best_{name}" for name in json.loads(ds.attrs["tune"])), "at_edge"]
    return {name: ds.variables[name] for name in names if name in ds.variables}


def judged_by(ds: xr.Dataset) -> str:
    """The variable that views show by default: the one that was tuned for, or the headline."""
    return ds.attrs.get("tuned_for") or headline_of(ds)


# What every view may take for granted, in each kind of result: its variables, and its attributes.
_OF_REPLICAS = "status steps_done prior_samples step time samples"
_SETTINGS = (
    "model activation teacher d initializer optimizer step_size delta step_schedule batch steps"
)
_WHOLE = {
    "run": (f"{_OF_REPLICAS} {_SETTINGS}", "experiment engine seed plugins"),
    "sweep": (f"{_OF_REPLICAS} experiment engine error", "seed plugins"),
    "search": ("estimate low high diverged at_edge experiment error", "tune quantile unit seed"),
}


def kind_of_whole(ds: xr.Dataset, name: object = "this") -> str:
    """Whether it is a "run", a "sweep" or a "search". One that was cut up or joined is refused."""
    kind = "search" if is_search(ds) else "sweep" if "record" in ds.dims else "run"
    variables, attributes = (names.split() for names in _WHOLE[kind])
    if "passed" in ds:
        variables += ["passage_step", "passage_samples", "level"]
    faults = [f"it has no {key}" for key in variables if key not in ds.variables]
    faults += [f"it has no attribute {key}" for key in attributes if key not in ds.attrs]
    if not faults and kind != "search":
        cells = ds.error.dims if kind == "sweep" else ()
        joined = set(ds.status.dims) - {*cells, "replica"}
        faults += [f"it has the further dimension {dim}" for dim in joined]
        if f"{headline_of(ds)}_final" not in ds and _has_values(ds):
            faults.append("it has no final values")
    if not faults and kind == "run":
        absent = (dim for dim in ("replica", "step") if dim not in ds.dims)
        faults += [f"it has no dimension {dim}" for dim in absent]
        faults += [f"it has several values of {key}" for key in _SETTINGS.split() if ds[key].ndim]
    if faults:
        raise SettingError(
            f"{name} is not one whole run or sweep, as spikesim saves them: {faults[0]}. Open it "
            "with xarray.open_dataset, or combine results with spikesim.merge."
        )
    return kind


def _has_values(ds: xr.Dataset) -> bool:
    """A stage that has not begun may have nothing but statuses."""
    return bool((ds.steps_done > 0).any() or ds.status.isin(["completed", "converged"]).any())


def check_has_replicas(ds: object) -> None:
    if not isinstance(ds, xr.Dataset) or not {"status", "steps_done"} <= set(ds.variables):
        raise SettingError(
            f"expected the Dataset of a run or a sweep, not this {type(ds).__name__}. "
            "Read a file with spikesim.load."
        )


def seeks_minimum(ds: xr.Dataset) -> xr.DataArray:
    """For each cell: whether it trains until it has converged, as under LBFGS."""
    # `tolerance` alone would not do: a grid may have that name for something else.
    return text(ds, "step_schedule") == "line search"


def grid_dimensions(ds: xr.Dataset) -> list[str]:
    return [
        str(name) for name in (ds.needed if is_search(ds) else ds.status).dims if name != "replica"
    ]


def dimension(name: str, value: str, ds: xr.Dataset) -> str:
    """The grid dimension that an argument names."""
    if not (known := grid_dimensions(ds)):
        raise SettingError(f"{name}={value!r} needs a sweep, and this result is a single run")
    return one_of(name, value, *known)


def setting(ds: xr.Dataset, name: str, default: xr.DataArray | float) -> xr.DataArray | float:
    """A positive number for each cell, or the default where it is padding, text or missing."""
    if name not in ds or (values := ds[name]).dtype.kind not in "iuf":
        return default
    return values.where(values > 0, default)


def text(ds: xr.Dataset, name: str) -> xr.DataArray:
    """A setting that is text, which is empty for a cell that lacks it."""
    values = ds[name] if name in ds else xr.DataArray("")
    return values if values.dtype.kind == "U" else values.fillna("")


def record_steps(ds: xr.Dataset) -> tuple[xr.DataArray, str]:
    """The records' steps, padded with −1, and their dimension. A selection may have left none."""
    if "step" in ds.dims:
        return ds.step, "step"
    return ds.step if "record" in ds.dims else xr.DataArray([-1], dims="record"), "record"


def over_replicas_of(
    cells: xr.DataArray, ds: xr.Dataset, values: xr.DataArray | float, *more: str
) -> NDArray[Any]:
    """As a NumPy array over the cells, the replicas and the dimensions in `more`."""
    sizes = {dim: ds.sizes[dim] for dim in (*cells.dims, "replica", *more)}
    return xr.DataArray(values).variable.set_dims(sizes).values


def as_text(value: object, digits: int = 6) -> str:
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def cell_name(
    array: xr.DataArray | xr.Dataset, dims: Iterable[object], index: Iterable[int]
) -> str:
    pairs = zip(dims, index, strict=True)
    return ", ".join(f"{name}={as_text(array[name].values.item(i))}" for name, i in pairs)


def places(where: xr.DataArray) -> str:
    """The first few cells at which something is true, to go into a sentence."""
    indices = np.argwhere(where.values)
    first = "; ".join(cell_name(where, where.dims, index) for index in indices[:3])
    more = f" and {len(indices) - 3} more" if len(indices) > 3 else ""
    return f" for {first}{more}" if where.dims else ""
