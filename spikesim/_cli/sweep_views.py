"""A sweep's result, as plain text and as a default picture."""

import json
import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from .. import analysis
from .._errors import SpikesimWarning
from ..analysis._passages import grid_dimensions
from ..analysis._tuning import tuned_over

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rows = Iterator[tuple[str, str]]

_MOST_ROWS = 40
_MOST_CURVES = 8
_SETTINGS = ("activation", "d", "lam", "eta", "noise", "initializer", "step_size", "batch", "steps")


def describe(ds: xr.Dataset) -> list[str]:
    rows = [*_settings(ds), *_outcomes(ds), *_exponents(ds)]
    return [f"  {name:<12} {text}".rstrip() for name, text in rows] + ["", *_table(ds)]


def _text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _listed(values: list[Any]) -> str:
    words = list(map(_text, values))
    return ", ".join(
        words if len(words) <= 8 else [*words[:3], "...", f"{words[-1]} ({len(words)})"]
    )


def _where(array: xr.DataArray | xr.Dataset, dims: list[str], index: Any) -> str:
    return ", ".join(
        f"{k}={_text(array[k].values[i].item())}" for k, i in zip(dims, index, strict=True)
    )


def _settings(ds: xr.Dataset) -> Rows:
    dims = grid_dimensions(ds)
    yield "sweep", f"{ds.error.size:,} cells of {ds.sizes.get('replica', 1):,} replicas"
    for name in dims:
        yield "", f"{name}: {_listed(ds[name].values.tolist())}"
    built = ds.experiment.values != ""
    shared = []
    for name in (name for name in _SETTINGS if name not in dims):
        values = set(map(_text, ds[name].values[built].tolist()))
        shared += [f"{name} = {values.pop()}"] if len(values) == 1 and values != {"nan"} else []
    yield "in all", ", ".join(shared) or "no setting is the same"
    starts = (json.loads(text)["settings"]["initializer"] for text in ds.experiment.values[built])
    if any(start["settings"].get("sign") == "spike" for start in starts):
        yield "", "PCA's sign is chosen by an oracle that knows the spike, as in the paper"
    note = ds.attrs.get("approximation")
    engines = ", ".join(sorted(set(ds.engine.values.ravel()) - {""}))
    yield "engine", f"{engines} ({'approximate' if note else 'exact'})"
    if note:
        yield "", note
    yield "seed", ds.attrs["seed"] + ", common to all cells" * (ds.attrs["common_seed"] == "true")
    if plugins := json.loads(ds.attrs["plugins"]):
        yield "plugins", ", ".join(f"{name} {version}".strip() for name, version in plugins.items())


def _outcomes(ds: xr.Dataset) -> Rows:
    counts = zip(*np.unique(ds.status.values, return_counts=True), strict=True)
    yield "replicas", ", ".join(f"{count:,} {name}" for name, count in counts)
    if (ds.status == "unfinished").any():
        yield "", "to go on, run the sweep again with if_exists='resume'"
    failed = np.argwhere(ds.error.values != "")
    for index in failed[:5]:
        yield "failed", f"{_where(ds, grid_dimensions(ds), index)}: {ds.error.values[tuple(index)]}"
    if len(failed) > 5:
        yield "", f"and {len(failed) - 5:,} more cells"


def _scales_with_d(ds: xr.Dataset) -> bool:
    """Whether a power law in d can be asked for."""
    return "passed" in ds and ds.sizes.get("d", 0) > 2 and ds.d.dtype.kind in "iuf"


def _exponents(ds: xr.Dataset) -> Rows:
    if not _scales_with_d(ds):
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SpikesimWarning)
        fit = analysis.scaling_exponent(ds)
    dims, fitted = list(map(str, fit.estimate.dims)), np.argwhere(fit.estimate.notnull().values)
    tuning = f"at the best {over}" if (over := tuned_over(ds, None)) else "without tuning"
    for position, index in enumerate(fitted[:_MOST_ROWS]):
        slope, low, high = (fit[k].values[tuple(index)] for k in ("estimate", "low", "high"))
        law = f"median samples ~ d^{slope:.2f} (95%: {low:.2f} to {high:.2f})"
        yield "" if position else "scaling", f"{law} {tuning}  {_where(fit, dims, index)}"
    for warning in caught if len(fitted) else ():
        yield "", str(warning.message)


def _median_final(ds: xr.Dataset) -> xr.DataArray:
    """Over the replicas that did not diverge, in cells where all that began have ended."""
    ds = ds if "replica" in ds.dims else ds.expand_dims("replica")
    finals = ds.m1_final.where(ds.status != "diverged")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a cell without any has the median NaN
        median = finals.median("replica")
    pending = (ds.status == "failed") | ((ds.status == "unfinished") & ds.m1_final.notnull())
    return median.where(~pending.any("replica"))


def _table(ds: xr.Dataset) -> list[str]:
    final = _median_final(ds)
    columns: dict[str, Any] = {"median final m1": (final, _number)}
    if "passed" in ds:
        chance, median = analysis.recovery_probability(ds), analysis.passage_quantile(ds, 0.5)
        recovered = xr.apply_ufunc(
            _fraction,
            chance.recovered,
            chance.replicas,
            chance.undecided,
            vectorize=True,
            output_dtypes=[object],
        )
        own_level = {} if "level" in chance.dims else {"level": (ds.level, _number)}
        columns = (
            own_level
            | {"passed": (recovered, str), "median step": (median.estimate, _steps)}
            | columns
        )
    arrays = xr.broadcast(*(array.reset_coords(drop=True) for array, _ in columns.values()))
    dims = list(map(str, arrays[0].dims))
    rows = [[*dims, *columns]]
    for index in list(np.ndindex(*arrays[0].shape))[:_MOST_ROWS]:
        row = [_text(arrays[0][k].values[i].item()) for k, i in zip(dims, index, strict=True)]
        shown = zip(columns.values(), arrays, strict=True)
        rows.append(row + [show(array.values[index]) for (_, show), array in shown])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["".join(f"  {text:>{n}}" for text, n in zip(row, widths, strict=True)) for row in rows]
    more = arrays[0].size - _MOST_ROWS
    return lines + [f"  and {more:,} more rows: see spikesim.analysis"] * (more > 0)


def _fraction(recovered: int, replicas: int, undecided: int) -> str:
    if undecided == replicas:
        return "-"
    return f"{recovered:,} of {replicas:,}" + (f", {undecided:,} undecided" if undecided else "")


def _number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4g}"


def _steps(value: float) -> str:
    return "-" if math.isnan(value) else "not reached" if value == math.inf else f"{value:,.0f}"


def draw(ds: xr.Dataset, ax: "Axes") -> None:
    """The scaling with d if there is one, or else the chance of recovery, or else the final m₁."""
    from .. import plot
    from ..plot._style import literal

    chosen = {name: 0 for name in grid_dimensions(ds) if ds.sizes[name] == 1}
    if "level" in ds.dims and "level" not in ds.status.dims:
        chosen["level"] = ds.sizes["level"] - 1
    # At most two dimensions can be seen, besides a step size that is minimised over.
    swept = [name for name in ("step_size", "delta") if ds.sizes.get(name, 0) > 1]
    tuned = swept[:1] if _scales_with_d(ds) else []
    free = [name for name in grid_dimensions(ds) if name not in (*chosen, *tuned)]
    free.sort(key=lambda name: (not (name == "d" and _scales_with_d(ds)), -ds.sizes[name]))
    chosen |= dict.fromkeys(free[2:], 0)
    title, ds, free = _where(ds, list(chosen), chosen.values()), ds.isel(chosen), free[:2]
    few_curves = len(free) < 2 or ds.sizes[free[1]] <= _MOST_CURVES

    if not free:
        plot.trajectories(ds, ax=ax)
    elif "passed" not in ds:
        _draw_finals(ds, free, ax)
    elif _scales_with_d(ds) and few_curves and _all_recover(ds):
        plot.scaling(ds, ax=ax)
    else:
        if len(grid_dimensions(ds)) > 2:
            title = ", ".join(filter(None, [title, _where(ds, free[1:], [0])]))
            ds = ds.isel({free[1]: 0})
        shortest = sorted(ds.sizes[name] for name in grid_dimensions(ds))[:-1]
        (plot.recovery_map if shortest and shortest[0] > 4 else plot.recovery_curve)(ds, ax=ax)
    ax.set_title(literal(title), fontsize="medium")


def _all_recover(ds: xr.Dataset) -> bool:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SpikesimWarning)  # the plot will give it
        needed = analysis.samples_to_recover(ds).estimate
    return bool(needed.notnull().any() and not needed.isin([0, np.inf]).any())


def _draw_finals(ds: xr.Dataset, dims: list[str], ax: "Axes") -> None:
    from ..plot._sweeps import draw_values

    final = _median_final(ds).assign_attrs(long_name="median final overlap with the target")
    draw_values(final.to_dataset(name="estimate").assign_attrs(ds.attrs), dims, ax)
