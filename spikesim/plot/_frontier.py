"""The compute-optimal frontier, and the sizes that lie on it."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm

from .. import analysis
from .._spec.checks import one_of
from ..analysis._frontier import fitted_power
from ._axes import (
    axes,
    legend_clear_of_data,
    legend_entries,
    literal,
    mark_approximate,
    mark_diverged,
    meaning,
    named_cells,
)

_AT_EDGE = "best size at the edge: not fitted"


def frontier(
    ds: xr.Dataset | xr.DataArray,
    variable: str | None = None,
    *,
    over: str,
    cost: xr.DataArray,
    y: str = "value",
    label: str | None = None,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """`analysis.frontier` against the budget, with its fitted power law.

    The frontier is dotted where its best size is at the edge, and so is not fitted. A cross marks
    a budget at which replicas of the best size had diverged. There is a frontier for each
    combination of the other dimensions. A single one is drawn with every size's own curve.

    Args:
        ds: A sweep, or curves of `theory.learning_curve` that `xarray.concat` has joined.
        variable: One with a number for each record. By default the headline.
        over: The dimension of the sizes, such as "d".
        cost: Of each record, such as `ds.d * ds.samples`.
        y: "value" for the best median value, or "size" for the size that gives it.
        label: For the legend. It may hold mathematics, as matplotlib's labels do.
        ax: The axes to draw on, by default new ones.
        **line: Styles the frontier, as in matplotlib's `plot`.

    Example:
        >>> def build(d):
        ...     model = Model("linear", d, spectrum=RandomFeatures(PowerLaw(1.4, 0.7), 4 * d))
        ...     return Simulator(model, Uniform(), SGD(0.1), steps=2000, record=LogSpaced(30))
        >>> sizes = sweep(build, {"d": [8, 16, 32, 64, 128]}, replicas=16, seed=0)
        >>> ax = plot.frontier(sizes, over="d", cost=sizes.d * sizes.samples)
    """
    y = one_of("y", y, "value", "size")
    best = analysis.frontier(ds, variable, over=over, cost=cost)
    shown, budgets = "estimate" if y == "value" else "best", best.budget.values
    cells, ax = list(named_cells(best, list(map(str, best.size_exponent.dims)), label)), axes(ax)
    if len(cells) == 1 and y == "value":
        _draw_sizes(ax, cells[0][1])
        line = {"color": "black"} | line
    for name, cell in cells:
        heights, at_edge = cell[shown].where(np.isfinite).values, cell.at_edge.values
        words = f"slope {fitted_power(cell, y)}" if cell[f"{y}_exponent"].notnull() else "no fit"
        style: dict[str, Any] = {"linewidth": 2, "label": f"{name}: {words}" if name else words}
        (drawn,) = ax.plot(budgets, np.where(at_edge, np.nan, heights), **style | line)
        colour = drawn.get_color()
        ax.plot(budgets, heights, ":", color=colour)
        fitted = cell[f"{y}_prefactor"].item() * budgets ** cell[f"{y}_exponent"].item()
        ax.plot(budgets, np.where(at_edge, np.nan, fitted), "--", color=colour, linewidth=1)
        if y == "value":
            ax.fill_between(budgets, cell.low, cell.high, color=colour, alpha=0.2, linewidth=0)
        some = (cell.diverged.values > 0) & np.isfinite(heights)
        mark_diverged(ax, budgets[some], heights[some])
    if best.at_edge.any() and all(other.get_label() != _AT_EDGE for other in ax.lines):
        ax.plot([], [], ":", color="grey", label=_AT_EDGE)
    is_logarithmic = y == "size" or (best.estimate.better == "low" and ax.dataLim.y0 > 0)
    ax.set(xscale="log", yscale="log" if is_logarithmic else "linear")
    ax.set(xlabel="budget", ylabel=meaning(best[shown]))
    mark_approximate(ax, best)
    legend_clear_of_data(ax, *legend_entries(ax, [_AT_EDGE]))
    return ax


def _draw_sizes(ax: Axes, best: xr.Dataset) -> None:
    """A thin curve for each. A loss that blows up is cut, or it would flatten all the others."""
    sizes, curves = best[best.attrs["over"]], best.by_size.where(np.isfinite).values
    if best.estimate.better == "low":
        curves[curves > 100 * abs(best.estimate.where(np.isfinite)).max().item()] = np.nan
    colours = ScalarMappable(LogNorm(sizes.min().item(), sizes.max().item()), "viridis")
    for size, curve in zip(sizes.values, curves, strict=True):
        ax.plot(best.budget, curve, color=colours.to_rgba(size), linewidth=0.8)
    ax.figure.colorbar(colours, ax=ax, label=literal(sizes.name))
