"""A sweep: recovery, its times or the final values over the grid."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.typing import ColorType

from .. import analysis
from .._spec.arrays import Reals
from .._spec.checks import one_of, real
from .._spec.errors import SettingError, SpikesimWarning
from ..analysis import passage_quantile, recovery_probability, samples_to_recover, scaling_exponent
from ..analysis._cells import START_COSTS, cell_name, grid_dimensions, is_search, judged_by
from ..analysis._outcomes import chosen_number
from ..analysis._scaling import points_of_fit, scales_with_d
from ..theory._neuron.theorems import SampleExponent
from ._axes import (
    axes,
    dashes,
    edges,
    legend_clear_of_data,
    legend_entries,
    literal,
    mark_approximate,
    mark_diverged,
    mark_unconverged,
    meaning,
    named_cells,
    ordered,
    positions,
    set_axis,
    set_value_scale,
    thin_labels,
)
from ._runs import trajectories

_MOST_CURVES_IN_OVERVIEW = 8
_CENSORED = "more than this"
_AT_EDGE = "best setting at an edge"
_OPEN = "interval with no upper end"
_MOST_GROWTH = 10_000
_GROWN = f"off the axes: grew over {_MOST_GROWTH:,} times"
_KEYS = {_CENSORED: "^", _AT_EDGE: "o", _OPEN: ":", _GROWN: "2"}


def final(
    ds: xr.Dataset,
    variable: str | None = None,
    x: str | None = None,
    *,
    q: float = 0.5,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """`analysis.final` against the dimension `x`, with its 95% interval where that is bounded.

    A loss has a logarithmic axis. A cross marks a cell in which replicas diverged, and a square one
    in which some ran out of steps under `LBFGS`. Cells whose outcome is not known leave gaps. A
    loss that has grown over 10,000 times is marked on the top edge, so the others stay readable.

    Without a `label`, the legend of a `tuned_sweep` gives the range of each curve's best settings.
    Hollow points had theirs `at_edge`.

    Args:
        ds: A sweep.
        variable: One with a number for each record. By default as in `analysis.final`.
        x: By default the longest dimension. There is a curve for each combination of the others.
        q: The quantile.
        label: For the legend. It may hold mathematics, as matplotlib's labels do.
        ax: The axes to draw on, by default new ones.
        **line: Styles the lines, as in matplotlib's `plot`.

    Example:
        >>> ax = plot.final(cells, "m1", x="delta")  # cells is the sweep in `help(plot)`
    """
    finals = analysis.final(ds, variable, q)
    x = _along("x", x, finals)
    curves, ax = list(_curves(finals, x, label)), axes(ax)
    ceiling = _ceiling(ds, variable or judged_by(ds), finals.estimate)
    for number, (name, curve) in enumerate(curves):
        at, grown = positions(curve[x]), np.isfinite(curve.estimate) & (curve.estimate > ceiling)
        heights = curve.estimate.where(~grown).values
        style: dict[str, Any] = {"marker": "o", "markersize": 4} | dashes(number) | line
        (drawn,) = ax.plot(at, heights, label=name if label else _with_best(name, curve), **style)
        colour, low, high = drawn.get_color(), curve.low.values, curve.high.values
        bounded = np.isfinite(low) & (high < ceiling)
        ax.vlines(at[bounded], low[bounded], high[bounded], color=colour)
        if grown.any():
            edge: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
            ax.plot(at[grown], np.ones(len(at))[grown], "2", color=colour, markersize=12, **edge)
            _explain(ax, _GROWN)
        _mark_edges(ax, curve, x, heights, colour)
        _mark_mishaps(ax, curve, x, np.where(grown, np.inf, heights))
    set_value_scale(ax, finals.estimate.better)
    return _finished(ax, finals, x)


def _ceiling(ds: xr.Dataset, variable: str, finals: xr.DataArray) -> float:
    """A loss above this is on its way to overflow. If all are, there is nothing for it to hide."""
    start = ds[variable].isel(record=0, missing_dims="ignore").max().item()
    ceiling = _MOST_GROWTH * max(1, start)
    return ceiling if finals.better == "low" and (finals <= ceiling).any() else math.inf


def _with_best(name: str | None, curve: xr.Dataset) -> str | None:
    tuned = (str(key) for key in curve.data_vars if str(key).startswith("best_"))
    ranges = [
        f"{literal(key.replace('_', ' ', 1))} {_span(curve[key], '.3g')}"
        for key in tuned
        if curve[key].notnull().any()
    ]
    return ": ".join(filter(None, [name, ", ".join(ranges)])) or None


def _start_costs(estimates: xr.Dataset) -> list[str]:
    """What the start used besides the labels that are drawn."""
    held = (name for name in START_COSTS if name in estimates.data_vars)
    spent = (name for name in held if (estimates[name] > 0).any())
    return [f"+ {_span(estimates[name], ',.0f')} {START_COSTS[name]}" for name in spent]


def _span(values: xr.DataArray, form: str) -> str:
    ends = (format(end.item(), form) for end in (values.min(), values.max()))
    return " to ".join(dict.fromkeys(ends))


def recovery_curve(
    ds: xr.Dataset,
    x: str | None = None,
    *,
    within: float | xr.DataArray | None = None,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """`analysis.recovery_probability` against the dimension `x`, with its 95% interval.

    Cells whose outcome is not known leave gaps.

    Args:
        ds: A sweep with a `FirstPassage`.
        x: By default the longest dimension. There is a curve for each combination of the others.
        within: Count only recoveries within this many labelled samples.
        label: For the legend. It may hold mathematics, as matplotlib's labels do.
        ax: The axes to draw on, by default new ones.
        **line: Styles the lines, as in matplotlib's `plot`.

    Example:
        >>> ax = plot.recovery_curve(cells, x="delta")  # cells is the sweep in `help(plot)`
    """
    chance = recovery_probability(ds, within=within)
    x, ax = _along("x", x, chance), axes(ax)
    for name, curve in _curves(chance, x, label):
        at, known = positions(curve[x]), curve.where(curve.estimate.notnull())
        style: dict[str, Any] = {"marker": "o", "markersize": 3.5} | line
        (drawn,) = ax.plot(at, known.estimate, label=name, **style)
        ax.fill_between(at, known.low, known.high, color=drawn.get_color(), alpha=0.2, linewidth=0)
        _mark_mishaps(ax, curve, x, known.estimate.values)
    ax.set_ylim(-0.03, 1.03)
    return _finished(ax, chance, x)


def passage_times(
    ds: xr.Dataset,
    x: str | None = None,
    *,
    q: float = 0.5,
    unit: str = "steps",
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """`analysis.passage_quantile` against the dimension `x`, with its 95% interval.

    Where too few replicas passed, a triangle marks the least that the quantile can be.

    Args:
        ds: A sweep with a `FirstPassage`.
        x: By default the longest dimension. There is a curve for each combination of the others.
        q: The quantile.
        unit: "steps", "samples" or "unlabelled_samples".
        label: For the legend. It may hold mathematics, as matplotlib's labels do.
        ax: The axes to draw on, by default new ones.
        **line: Styles the lines, as in matplotlib's `plot`.

    Example:
        >>> ax = plot.passage_times(cells, x="d")  # cells is the sweep in `help(plot)`
    """
    times = passage_quantile(ds, q, unit=unit)
    x, ax = _along("x", x, times), axes(ax)
    for name, curve in _curves(times, x, label):
        _points(ax, curve, x, label=name, **line)
    _set_count_scale(ax, times.estimate)
    return _finished(ax, times, x)


def scaling(
    ds: xr.Dataset,
    probability: float | None = None,
    *,
    against: str = "d",
    over: str | None = None,
    predicted: float | SampleExponent | xr.DataArray | None = None,
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """`analysis.samples_to_recover` on log-log axes, with the fit of `analysis.scaling_exponent`.

    Hollow points had their best step size at the edge of the grid. After `sample_complexity`, the
    legend says what else each start cost. One that would hide some of the data goes below the axes.

    Args:
        ds: A sweep with a `FirstPassage`, or the result of `sample_complexity`.
        probability: The share of the replicas that must have recovered, by default a half.
        against: The dimension on the x axis.
        over: The dimension of step sizes to minimise over, as in `analysis.samples_to_recover`.
        predicted: An exponent, or one for each curve as in `1 + 2 * ds.zeta`. It is drawn dashed
            through the last point.
        label: For the legend. It may hold mathematics, as matplotlib's labels do.
        ax: The axes to draw on, by default new ones.
        **line: Styles the lines, as in matplotlib's `plot`.

    Example:
        >>> ax = plot.scaling(cells, predicted=1)  # cells is the sweep in `help(plot)`
    """
    fit = scaling_exponent(ds, probability, against=against, over=over)
    with warnings.catch_warnings(action="ignore", category=SpikesimWarning):  # the fit gave them
        points = points_of_fit(ds, probability, over)
    if isinstance(predicted, SampleExponent):
        predicted = predicted.value
    if not isinstance(predicted, xr.DataArray):
        slope = math.inf if predicted is None else float(predicted)  # infinite for "never"
        predicted = xr.DataArray(slope if slope == math.inf else real("predicted", slope))
    if not set(predicted.dims) <= set(fit.dims):
        raise SettingError(f"predicted may vary only over {list(fit.dims)}, not {predicted.dims}")
    fitted = {f"{name}_of_fit": fit[name] for name in fit.data_vars}
    joined = points.assign(fitted).assign(predicted_slope=predicted.reset_coords(drop=True))
    ax = axes(ax)
    for name, curve in _curves(joined, against, label):
        slope, low, high, prefactor, is_bent = (float(curve[key]) for key in fitted)
        theory, x = float(curve.predicted_slope), curve[against].values.astype(float)
        text = "no fit" if math.isnan(slope) else f"slope {slope:.2f} [{low:.2f}, {high:.2f}]"
        text += ", not a power law" if is_bent else ""
        text += f", predicted {theory:.3g}" if math.isfinite(theory) else ""
        name = " ".join(filter(None, [name, *_start_costs(curve)]))
        style = {"linestyle": "none", "label": f"{name}: {text}" if name else text} | line
        colour = _points(ax, curve, against, **style)
        ax.plot(x, prefactor * x**slope, color=colour, linewidth=1)
        seen = np.flatnonzero(np.isfinite(curve.estimate.values))
        if math.isfinite(theory) and len(seen):
            through = curve.estimate.values[seen[-1]] * (x / x[seen[-1]]) ** theory
            ax.plot(x, through, color=colour, linewidth=1, linestyle="--")
    _set_count_scale(ax, points.estimate)
    _finished(ax, points, against).set_xscale("log")
    thin_labels(ax)
    legend_clear_of_data(ax, *legend_entries(ax, _KEYS))
    return ax


def recovery_map(
    ds: xr.Dataset,
    x: str | None = None,
    y: str | None = None,
    *,
    within: float | xr.DataArray | None = None,
    ax: Axes | None = None,
    **mesh: Any,
) -> Axes:
    """`analysis.recovery_probability` over two dimensions, as a heat map.

    Cells whose outcome is not known are hatched.

    Args:
        ds: A sweep over two dimensions, with a `FirstPassage`.
        x: The dimension across.
        y: The dimension upwards.
        within: Count only recoveries within this many labelled samples.
        ax: The axes to draw on, by default new ones.
        **mesh: Goes to matplotlib's `pcolormesh`.

    Example:
        >>> ax = plot.recovery_map(cells, x="d", y="delta")  # cells is the sweep in `help(plot)`
    """
    chance = recovery_probability(ds, within=within)
    chance = chance.squeeze([k for k, n in chance.sizes.items() if n == 1 and k not in (x, y)])
    if len(chance.dims) != 2:
        raise SettingError(
            f"recovery_map shows two dimensions, and this has {list(chance.dims)}: select with "
            ".sel, or use recovery_curve"
        )
    names = list(map(str, chance.dims))
    x = one_of("x", x or next(name for name in names if name != y), *names)
    names.remove(x)
    y = one_of("y", y or names[0], *names)
    return _heat_map(chance, x, y, axes(ax), **{"vmin": 0, "vmax": 1} | mesh)


def overview(ds: xr.Dataset, ax: Axes, variable: str | None = None) -> None:
    """For `spikesim plot`: the scaling with d, else the chance of recovery, or a final value."""
    if is_search(ds):
        if variable:
            raise SettingError("a search keeps no records, so leave out --variable")
        return _draw_search(ds, ax)
    if variable := variable or ds.attrs.get("tuned_for"):
        chosen_number(ds, variable)
        ds = ds.drop_vars("passed", errors="ignore")
    chosen = {name: 0 for name in grid_dimensions(ds) if ds.sizes[name] == 1}
    if "level" in ds.dims and "level" not in ds.status.dims:
        chosen["level"] = ds.sizes["level"] - 1
    # At most two dimensions can be seen, besides a step size that is minimised over.
    swept = [name for name in ("step_size", "delta") if ds.sizes.get(name, 0) > 1]
    tuned = swept[:1] if scales_with_d(ds) else []
    free = [name for name in grid_dimensions(ds) if name not in (*chosen, *tuned)]
    free.sort(key=lambda name: (not (name == "d" and scales_with_d(ds)), -ds.sizes[name]))
    chosen |= dict.fromkeys(free[2:], 0)
    title, ds, free = cell_name(ds, list(chosen), chosen.values()), ds.isel(chosen), free[:2]
    few_curves = len(free) < 2 or ds.sizes[free[1]] <= _MOST_CURVES_IN_OVERVIEW

    if not free:
        trajectories(ds, variable, ax=ax)
    elif "passed" not in ds and few_curves:
        final(ds, variable, free[0], ax=ax)
    elif "passed" not in ds:
        _heat_map(analysis.final(ds, variable), free[0], free[1], ax)
    elif scales_with_d(ds) and few_curves and _has_scaling(ds):
        scaling(ds, ax=ax)
    else:
        if len(grid_dimensions(ds)) > 2:
            title = ", ".join(filter(None, [title, cell_name(ds, free[1:], [0])]))
            ds = ds.isel({free[1]: 0})
        shortest = sorted(ds.sizes[name] for name in grid_dimensions(ds))[:-1]
        (recovery_map if shortest and shortest[0] > 4 else recovery_curve)(ds, ax=ax)
    ax.set_title(literal(title), fontsize="medium")


def _draw_search(ds: xr.Dataset, ax: Axes) -> None:
    if scales_with_d(ds):
        scaling(ds, ax=ax)
        return
    if not grid_dimensions(ds):
        raise SettingError("this search has one cell, so there is no curve to draw: use show")
    points = points_of_fit(ds, None, None)
    x = _along("x", None, points)
    for name, curve in _curves(points, x, None):
        if points[x].dtype.kind != "U":
            _points(ax, curve, x, label=" ".join(filter(None, [name, *_start_costs(curve)])))
            continue
        colour = _points(ax, curve, x, label=name, linestyle="none")
        for place, height in enumerate(curve.estimate.where(curve.estimate < np.inf, curve.low)):
            costs = "\n".join(_start_costs(curve.isel({x: place})))
            ax.annotate(costs, (place, height), (5, 3), textcoords="offset points", color=colour)
        ax.margins(x=0.3)
    _set_count_scale(ax, points.estimate)
    _finished(ax, points, x)


def _has_scaling(ds: xr.Dataset) -> bool:
    with warnings.catch_warnings(action="ignore", category=SpikesimWarning):  # the plot gives them
        needed = samples_to_recover(ds).estimate
    return bool(needed.notnull().any() and not needed.isin([0, np.inf]).any())


def _heat_map(estimates: xr.Dataset, x: str, y: str, ax: Axes, **mesh: Any) -> Axes:
    estimates = ordered(ordered(estimates, x), y)
    values = estimates.estimate.transpose(y, x).values
    borders = edges(estimates[x]), edges(estimates[y])
    finite = values[np.isfinite(values)]
    if estimates.estimate.attrs.get("better") == "low" and finite.size and finite.min() > 0:
        mesh["norm"] = LogNorm()
    drawn = ax.pcolormesh(*borders, values, **mesh)
    ax.figure.colorbar(drawn, ax=ax, label=meaning(estimates.estimate))
    if np.isinf(values).any():
        ax.pcolormesh(*borders, np.where(np.isinf(values), 1, np.nan), cmap="gray", vmin=1, vmax=2)
        ax.fill([], [], color="black", label="median diverged")
    if np.isnan(values).any():
        (left, right), (bottom, top) = (along[[0, -1]] for along in borders)
        style: dict[str, Any] = {"hatch": "//", "facecolor": "white", "edgecolor": "grey"}
        # It shows through the cells that have no colour.
        ax.fill_between([left, right], bottom, top, zorder=0, label="not known", **style)
    for name, mark in ("diverged", mark_diverged), ("unconverged", mark_unconverged):
        if name in estimates:
            rows, columns = np.nonzero(estimates[name].transpose(y, x).values)
            mark(ax, positions(estimates[x])[columns], positions(estimates[y])[rows])
    if "at_edge" in estimates.data_vars:
        for row, height in enumerate(positions(estimates[y])):
            cells = estimates.isel({y: row})
            _mark_edges(ax, cells, x, np.full(cells.sizes[x], height), "black")
    if ax.get_legend_handles_labels()[1]:
        ax.legend(fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    set_axis(ax, "x", estimates[x])
    set_axis(ax, "y", estimates[y])
    mark_approximate(ax, estimates)
    return ax


def _along(name: str, value: str | None, estimates: xr.Dataset) -> str:
    sizes = {str(key): size for key, size in estimates.sizes.items()}
    if not sizes:
        raise SettingError("this plot needs a sweep, and this is a single run: use trajectories")
    return one_of(name, value or max(sizes, key=sizes.__getitem__), *sizes)


def _curves(
    estimates: xr.Dataset, x: str, label: str | None
) -> Iterator[tuple[str | None, xr.Dataset]]:
    others = [str(name) for name in estimates.estimate.dims if name != x]
    return ((name, ordered(curve, x)) for name, curve in named_cells(estimates, others, label))


def _points(ax: Axes, curve: xr.Dataset, x: str, **line: Any) -> ColorType:
    """Draw estimates that may be censored, and return their colour."""
    at = positions(curve[x])
    estimate, low, high = (curve[name].values for name in ("estimate", "low", "high"))
    seen, beyond = np.isfinite(estimate), estimate == np.inf
    style: dict[str, Any] = {"marker": "o", "markersize": 4} | line
    (drawn,) = ax.plot(at, np.where(seen, estimate, np.nan), **style)
    colour, bounded = drawn.get_color(), np.isfinite(high)
    ax.vlines(at[seen & bounded], low[seen & bounded], high[seen & bounded], color=colour)
    if (open_ended := seen & ~bounded).any():
        top = 2 * estimate[open_ended]
        ax.vlines(at[open_ended], low[open_ended], top, color=colour, linestyle=":")
        _explain(ax, _OPEN)
    if (beyond := beyond & np.isfinite(low) & (low > 0)).any():
        ax.plot(at[beyond], low[beyond], "^", color=colour, markerfacecolor="none")
        _explain(ax, _CENSORED)
    _mark_edges(ax, curve, x, estimate, colour)
    _mark_mishaps(ax, curve, x, np.where(beyond, low, estimate))
    return colour


def _mark_edges(ax: Axes, curve: xr.Dataset, x: str, heights: Reals, colour: ColorType) -> None:
    if "at_edge" in curve.data_vars and (edge := curve.at_edge.values).any():
        at = positions(curve[x])[edge]
        ax.plot(at, heights[edge], "o", color=colour, markerfacecolor="white", zorder=3)
        _explain(ax, _AT_EDGE)


def _mark_mishaps(ax: Axes, curve: xr.Dataset, x: str, heights: Reals) -> None:
    """The cross for an infinite value goes on the edge of the axes."""
    at, some = positions(curve[x]), curve.diverged.values > 0
    inside, outside = some & np.isfinite(heights), some & np.isinf(heights)
    mark_diverged(ax, at[inside], heights[inside])
    mark_diverged(ax, at[outside], 1.0 * (heights[outside] > 0), transform=ax.get_xaxis_transform())
    if "unconverged" in curve:
        short = (curve.unconverged.values > 0) & np.isfinite(heights)
        mark_unconverged(ax, at[short], heights[short])


def _explain(ax: Axes, text: str) -> None:
    """One entry in the legend for a kind of marker."""
    if all(line.get_label() != text for line in ax.lines):
        ax.plot([], [], _KEYS[text], color="grey", markerfacecolor="none", label=text)


def _set_count_scale(ax: Axes, counts: xr.DataArray) -> None:
    """Logarithmic, with room for a count of 0."""
    if (counts == 0).any():
        ax.set_yscale("symlog")
        return
    if not ax.dataLim.y1 > 0:  # no count is known yet, and the default limits include 0
        ax.set_ylim(1, 10, auto=None)
    ax.set_yscale("log")


def _finished(ax: Axes, estimates: xr.Dataset, x: str) -> Axes:
    at = positions(estimates[x])
    ax.update_datalim(np.column_stack([at, at]), updatey=False)  # so that unknown cells leave gaps
    ax.autoscale_view()
    set_axis(ax, "x", estimates[x])
    ax.set_ylabel(meaning(estimates.estimate))
    mark_approximate(ax, estimates)
    handles, labels = legend_entries(ax, _KEYS)
    if handles:
        ax.legend(handles, labels, fontsize="small")
    return ax
