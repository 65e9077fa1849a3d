"""Training as it went: the spread of a variable over replicas, or the neurons of one replica."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from .._spec.arrays import Reals
from .._spec.checks import one_of, real
from .._spec.errors import SettingError
from .._storage.names import better_of, headline_of, is_present
from ..analysis._cells import grid_dimensions, judged_by, tuning_of
from ..analysis._outcomes import (
    chosen_number,
    has_diverged,
    ignores_sign,
    is_unconverged,
    over_replicas,
    ranked_records,
)
from ._axes import (
    axes,
    dashes,
    legend_clear_of_data,
    legend_entries,
    literal,
    mark_approximate,
    mark_diverged,
    mark_unconverged,
    meaning,
    named_cells,
    set_value_scale,
)

CLOCKS = ("step", "time", "samples", "unlabelled_samples", "epoch")
_SYMBOLS = {"m1": "m_1", "m2": "m_2", "q": "q"}  # as the paper writes them
_MOST_IN_LEGEND = 10
_MOST_LINES = 100
_MOST_NUMBERED = 80  # cells of a matrix


def one_run(ds: xr.Dataset) -> xr.Dataset:
    """A run over (replica, step), without the padding of a sweep or of xr.concat."""
    if not isinstance(ds, xr.Dataset) or not {"status", "steps_done", "time"} <= set(ds.variables):
        raise SettingError(
            "expected the whole Dataset of a run, with its status and steps_done, not this "
            f"{type(ds).__name__}. Read a file with spikesim.load."
        )
    if "record" in ds.dims and ds.step.dims == ("record",):  # one cell of a sweep
        ds = ds.isel(record=ds.step.values >= 0).swap_dims(record="step")
    if "step" not in ds.dims or set(ds.status.dims) - {"replica"}:
        raise SettingError(
            f"this plot shows one run, but this has the dimensions {tuple(ds.dims)}: "
            "select one cell with .sel"
        )
    ds = ds if "replica" in ds.dims else ds.expand_dims("replica")
    return ds.isel(step=ds.time.notnull().values, replica=is_present(ds).values)


def clock(ds: xr.Dataset | xr.DataArray, x: str) -> xr.DataArray:
    known = [name for name in CLOCKS if name in ds.coords]
    return ds[one_of("x", x, *known)]


def trajectories(
    ds: xr.Dataset,
    variable: str | None = None,
    *,
    x: str = "step",
    band: float = 0.8,
    paths: int = 0,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """A variable during training: the median over replicas, in a band that holds most of them.

    A sweep has a curve for each cell, with its best setting if it was tuned. A loss has a
    logarithmic axis. `m1` is drawn as its absolute value if the model cannot tell its sign.
    Replicas' ends are shown so:

    - One that was stopped, or that converged, keeps its last value.
    - One that ran out of steps under `LBFGS` puts a square on the curve's end.
    - One that is unfinished ends the curve.
    - One that diverged counts as the worst from then on, and the label says how many did. The band
      leaves the axes where it holds one. A cross ends the curve once half have diverged.

    Args:
        ds: A run, or a sweep of up to 20 cells.
        variable: One with a number for each record. By default as in `analysis.final`.
        x: "step", "time", "samples", "unlabelled_samples" or "epoch".
        band: The fraction of the replicas that the band holds.
        paths: The number of single replicas to add.
        label: For the legend. It may hold mathematics, as matplotlib's labels do.
        ax: The axes to draw on, by default new ones.
        **line: Styles the median's line, as in matplotlib's `plot`.

    Example:
        >>> ax = plot.trajectories(run, "m1", x="time", paths=3)  # run is in `help(plot)`
    """
    is_sweep = isinstance(ds, xr.Dataset) and "record" in ds.dims and "status" in ds
    if not (dims := grid_dimensions(ds) if is_sweep else []):
        ds = one_run(ds)
    if variable in ds.data_vars and "neuron" in ds[variable].dims:
        raise SettingError(f"{variable} has a value for each neuron: draw it with plot.neurons")
    variable = chosen_number(ds, variable or judged_by(ds))
    across, band = meaning(clock(ds, x)), real("band", band, 0, 1)
    cells, ax = list(named_cells(ds, dims, label)), axes(ax)
    for number, (entry, cell) in enumerate(cells):
        if not dims or cell[variable].notnull().any():  # a cell may have failed, or lack it
            _draw_run(ax, one_run(cell), variable, x, band, paths, entry, dashes(number) | line)
    name = meaning(ds[variable])
    if symbol := _SYMBOLS.get(variable):
        symbol = f"$|{symbol}|$" if ignores_sign(ds, variable).all() else f"${symbol}$"
        name = f"{name}, {symbol}" if variable == headline_of(ds) else symbol  # or it is too long
    ax.set(xlabel=across, ylabel=name)
    set_value_scale(ax, better_of(ds, variable))
    mark_approximate(ax, ds)
    handles, labels = legend_entries(ax)
    if (dims or tuning_of(ds)) and handles:
        legend_clear_of_data(ax, handles, labels)
    elif handles:
        ax.legend(handles, labels)
    return ax


def _draw_run(
    ax: Axes,
    ds: xr.Dataset,
    variable: str,
    x: str,
    band: float,
    paths: int,
    label: str | None,
    line: dict[str, Any],
) -> None:
    position, values, mishaps = clock(ds, x).values, ranked_records(ds, variable), _mishaps(ds)
    met = {fate: who for fate, who in mishaps.items() if who.any()}
    counts = (f"{int(who.sum()):,} of {who.size:,} {fate}" for fate, who in met.items())
    if remark := ", ".join([*_tuning(ds), *counts]):
        label = f"{label or 'median'} ({remark})"
    levels = [(1 - band) / 2, 0.5, (1 + band) / 2]
    low, median, high = over_replicas(values, levels, skipna=False).values
    style: dict[str, Any] = {"marker": "o"} if len(position) == 1 else {}
    (curve,) = ax.plot(position, median, label=label, **style | line)
    _draw_band(ax, position, np.array([low, high]), curve.get_color())
    last = np.flatnonzero(np.isfinite(median))[-1:]
    if np.isinf(median).any():
        mark_diverged(ax, position[last], median[last])
    if mishaps["not converged"].any():
        mark_unconverged(ax, position[last], median[last])
    for path in values.values[:paths]:
        ax.plot(position, path, color=curve.get_color(), alpha=0.4, linewidth=0.5)


def _tuning(ds: xr.Dataset) -> list[str]:
    """A tuned cell's best settings, for its label."""
    values = {name: variable.values.item() for name, variable in tuning_of(ds).items()}
    edge = ["at an edge"] if values.pop("at_edge", False) else []
    return [*(literal(f"{k.replace('_', ' ', 1)} {v:.3g}") for k, v in values.items()), *edge]


def _draw_band(ax: Axes, x: Reals, ends: Reals, colour: ColorType) -> None:
    """An infinite end goes far beyond the axes, whose limits follow the finite ones alone."""
    finite, limits = np.isfinite(ends), ax.dataLim.frozen()
    far = 1e3 * max(np.abs(ends[finite]).max(initial=0), 1)
    ax.fill_between(x, *ends.clip(-far, far), color=colour, alpha=0.2, linewidth=0)
    ax.dataLim = limits
    ax.update_datalim(np.column_stack([np.tile(x, 2), ends.ravel()]))
    ax.update_datalim(np.column_stack([x, x]), updatey=False)


def one_replica(
    ds: xr.Dataset, variable: str, replica: int | None, ranks: set[int]
) -> xr.DataArray:
    ds = one_run(ds)
    shaped = (str(k) for k, v in ds.data_vars.items() if v.ndim - 2 in ranks and "step" in v.dims)
    if not (known := [name for name in shaped if "neuron" in ds[name].dims]):
        raise SettingError("this result has no such variable over neurons: use plot.trajectories")
    values = ds[one_of("variable", variable, *known)]
    if replica is not None and replica not in ds.replica.values:
        raise SettingError(f"there is no replica {replica} among the {ds.sizes['replica']} here")
    values = values.isel(replica=0) if replica is None else values.sel(replica=replica)
    for name in set(values.dims) - {"step"}:  # a sweep pads a narrow network to its widest
        values = values.dropna(name, how="all")
    return values.transpose("step", "neuron", ...)


def neurons(
    ds: xr.Dataset,
    variable: str = "overlap",
    *,
    replica: int | None = None,
    x: str = "step",
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """A line for each neuron of one replica, with a colour for each direction or spike.

    Beyond 100 lines, each colour has a band that holds 80% of the neurons, and lines for the two
    that end highest and lowest. Beyond 10 directions, a colour bar takes the legend's place, and
    each has only the neuron that ends furthest from 0.

    Args:
        ds: A network's run, or one cell of a sweep.
        variable: One over neurons, such as "overlap", "spike_overlap", "norm" or "readout".
        replica: By default the first.
        x: "step", "time", "samples", "unlabelled_samples" or "epoch".
        ax: The axes to draw on, by default new ones.
        **line: Styles the lines, as in matplotlib's `plot`.

    Example:
        >>> ax = plot.neurons(network_run, "overlap")  # network_run is in `help(plot)`
    """
    values = one_replica(ds, variable, replica, {1, 2})
    position, by, ax = clock(values, x), values.dims[-1], axes(ax)
    crowded, notes = values[0].size > _MOST_LINES, []
    if crowded and by == "neuron":
        values, by = values.expand_dims("all", -1), "all"
    many = values.sizes[by] > _MOST_IN_LEGEND and by != "neuron"
    scale = ScalarMappable(Normalize(0, values.sizes[by] - 1), "viridis")
    for index, key in enumerate(values[by].values):
        colour = scale.to_rgba(np.array(index)) if many else f"C{index % 10}"
        style: dict[str, Any] = {"color": colour, "linewidth": 1.2} | line
        paths = values.isel({by: index}).values
        if crowded and not many:
            band = np.quantile(paths, [0.1, 0.9], axis=1)
            ax.fill_between(position, *band, color=style["color"], alpha=0.2, linewidth=0)
        drawn = ax.plot(position, _extremes(paths, many) if crowded else paths, **style)
        if 1 < values.sizes[by] <= _MOST_IN_LEGEND and "label" not in line:
            drawn[0].set_label(f"{by} {key}".replace("_", " "))
    if many and "color" not in line:
        bar = ax.figure.colorbar(scale, ax=ax, label=str(by).replace("_", " "))
        bar.locator = MaxNLocator(integer=True)
    if crowded:
        shown = f"the leader for each {by}" if many else "the middle 80%, and the two extremes"
        notes.append(f"{values.sizes['neuron']:,} neurons: {shown}".replace("_", " "))
    if fate := _fate(ds, values):
        notes.append(f"replica {values.replica.item()} {fate}")
    ax.set(xlabel=meaning(position), ylabel=meaning(values))
    if notes:
        ax.set_title("; ".join(notes))
    if ax.get_legend_handles_labels()[1]:
        ax.legend()
    return ax


def _extremes(paths: Reals, leader_only: bool) -> Reals:
    """Of paths over (step, neuron), judged at the last record at which they have values."""
    last = paths[np.flatnonzero(np.isfinite(paths).all(1)).max(initial=0)]
    return paths[:, [np.abs(last).argmax()] if leader_only else [last.argmax(), last.argmin()]]


def overlap_matrix(
    ds: xr.Dataset,
    variable: str = "overlap",
    *,
    replica: int | None = None,
    step: int | None = None,
    ax: Axes | None = None,
    **image: Any,
) -> Axes:
    """The overlaps of one replica's neurons at one step, as a picture with a row for each.

    Args:
        ds: A network's run, or one cell of a sweep.
        variable: "overlap", "spike_overlap", "gram" or "weights".
        replica: By default the first.
        step: A recorded step. By default the one at which the replica ended.
        ax: The axes to draw on, by default new ones.
        **image: Goes to matplotlib's `imshow`.

    Example:
        >>> ax = plot.overlap_matrix(network_run, step=0)  # network_run is in `help(plot)`
    """
    values = one_replica(ds, variable, replica, {2})
    if step is None:
        end = one_run(ds).sel(replica=values.replica.item())
        step, final = int(end.steps_done), end.get(f"{variable}_final", values.isel(step=-1))
        matrix = final.transpose(*values.dims[1:]).values[: values.shape[1], : values.shape[2]]
    elif step in values.step.values:
        matrix = values.sel(step=step).values
    else:
        raise SettingError(f"step {step} was not recorded: choose one of ds.step")
    if not matrix.size or np.isnan(matrix).any():
        raise SettingError(f"this replica has no values at step {step:,}: choose another of either")
    reach, ax = np.abs(matrix).max() or 1.0, axes(ax)
    style: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "aspect": "auto"}
    ax.figure.colorbar(ax.imshow(matrix, **style | image), ax=ax, label=meaning(values))
    for (row, column), value in np.ndenumerate(matrix) if matrix.size <= _MOST_NUMBERED else ():
        colour = "white" if abs(value) > 0.6 * reach else "black"
        ax.text(column, row, f"${round(value, 2) + 0:.2f}$", ha="center", va="center", color=colour)
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    across = str(values.dims[-1]).replace("_", " ")
    remark = f" ({fate})" if (fate := _fate(ds, values)) else ""
    title = f"replica {values.replica.item()}{remark}, step {step:,}"
    ax.set(xlabel=across, ylabel="neuron", title=title)
    return ax


def _mishaps(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    return {"diverged": has_diverged(ds), "not converged": is_unconverged(ds)}


def _fate(ds: xr.Dataset, values: xr.DataArray) -> str:
    """What went wrong with the replica that these values are of, if anything did."""
    mishaps, replica = _mishaps(one_run(ds)), values.replica.item()
    return next((fate for fate, who in mishaps.items() if who.sel(replica=replica)), "")
