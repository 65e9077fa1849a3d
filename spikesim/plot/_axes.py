"""What plots share: their axes, their text, their marks, and a sweep's dimension as an axis."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter
from matplotlib.transforms import offset_copy

from .._spec.arrays import Reals
from .._spec.errors import SettingError, printable
from ..analysis._cells import as_text
from ..analysis._table import FOR_TEX

DIVERGED, UNCONVERGED = "replicas diverged", "replicas not converged"
_MOST_CURVES, _COLOURS = 20, 10


def axes(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt  # chooses a backend, so not before it is needed

        ax = plt.subplots(figsize=(6.4, 4.2), layout="constrained")[1]
    if isinstance(numbers := ax.xaxis.get_major_formatter(), ScalarFormatter):
        # With all their zeros, steps and step sizes would run into each other in a narrow panel.
        numbers.set_powerlimits((-3, 4))
        numbers.set_useMathText(True)
    return ax


def literal(text: object) -> str:
    """Text from a file or a name, which matplotlib is to show as it is, also through TeX."""
    escapes = FOR_TEX if matplotlib.rcParams["text.usetex"] else {ord("$"): r"\$"}
    return printable(str(text)).translate(escapes)


def meaning(values: xr.DataArray) -> str:
    return literal(values.attrs.get("long_name", values.name))


def mark_approximate(ax: Axes, ds: xr.Dataset) -> None:
    """Say so on the axes, once, if any of the result came from an approximate engine."""
    note = "approximate (diffusion engine)"
    if ds.attrs.get("approximation") and all(text.get_text() != note for text in ax.texts):
        ax.text(0.99, 0.01, note, transform=ax.transAxes, ha="right", va="bottom", size="small")


def mark_diverged(ax: Axes, x: Reals, y: Reals, **style: Any) -> None:
    """Put a cross on these points, with one entry in the legend."""
    _mark(ax, x, y, DIVERGED, marker="x", color="red", **style)


def mark_unconverged(ax: Axes, x: Reals, y: Reals) -> None:
    """Put a square around these points, with one entry in the legend."""
    _mark(ax, x, y, UNCONVERGED, marker="s", color="black", markerfacecolor="none", markersize=9)


def _mark(ax: Axes, x: Reals, y: Reals, text: str, **style: Any) -> None:
    if np.size(x):
        label = None if any(line.get_label() == text for line in ax.lines) else text
        ax.plot(x, y, linestyle="none", label=label, zorder=7, clip_on=False, **style)


def set_value_scale(ax: Axes, better: str) -> None:
    """Logarithmic for a loss: a variable whose low values are good, and all positive."""
    if better == "low" and 0 < ax.dataLim.y0 < np.inf and ax.get_yscale() == "linear":
        ax.set_yscale("log")


def named_cells(
    ds: xr.Dataset, dims: list[str], label: str | None
) -> Iterator[tuple[str | None, xr.Dataset]]:
    """Each combination of these dimensions' values, with its entry for the legend."""
    lengths = [ds.sizes[name] for name in dims]
    if math.prod(lengths) > _MOST_CURVES:
        raise SettingError(
            f"that would be {math.prod(lengths)} curves, and at most {_MOST_CURVES} can be told "
            f"apart: select some of {' or '.join(dims)} with .sel"
        )
    for index in np.ndindex(*lengths):
        cell = ds.isel(dict(zip(dims, index, strict=True)))
        words = [f"{name} = {as_text(cell[name].item(), 4)}" for name in dims]
        yield ", ".join(filter(None, [label, *map(literal, words)])) or None, cell


def legend_entries(ax: Axes, keys: Iterable[str] = ()) -> tuple[list[Artist], list[str]]:
    """The curves first, and then what the marks mean. `keys` are the labels of further marks."""
    last = {*keys, DIVERGED, UNCONVERGED}
    entries = sorted(zip(*ax.get_legend_handles_labels(), strict=True), key=lambda e: e[1] in last)
    return [handle for handle, _ in entries], [label for _, label in entries]


def dashes(number: int) -> dict[str, Any]:
    """The style of that curve, which is dashed once the colours come round again."""
    return {} if number < _COLOURS else {"dashes": (4, 2)}


def legend_clear_of_data(ax: Axes, handles: list[Artist], labels: list[str]) -> None:
    """In a corner that is free, or else below the axes."""
    frame = ax.get_window_extent()
    ax.get_xlim(), ax.get_ylim()  # settles the limits, on which the places of the data depend
    bars = (s for c in ax.collections if isinstance(c, LineCollection) for s in c.get_segments())
    drawn = [line.get_transform().transform(line.get_xydata()) for line in ax.lines]
    drawn += [ax.transData.transform(bar) for bar in bars if len(bar)]
    paths = [Path(points[np.isfinite(points).all(1)]) for points in drawn]
    for corner in "upper left", "lower right", "upper right", "lower left":
        box = ax.legend(handles, labels, fontsize="small", loc=corner).get_window_extent().padded(3)
        hides = (p.intersects_bbox(box, filled=False) for p in paths if len(p))
        if box.width < frame.width and box.height < frame.height and not any(hides):
            return
    below = offset_copy(ax.transAxes, ax.figure, y=-34, units="points")  # type: ignore[arg-type]
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
    for columns in 3, 2, 1:
        legend = ax.legend(
            handles, labels, fontsize="x-small", ncols=columns, bbox_transform=below, **place
        )
        if legend.get_window_extent().width < frame.width:
            return


def _is_numeric(values: xr.DataArray) -> bool:
    return values.dtype.kind in "iuf" and bool(np.isfinite(values).all())


def _is_logarithmic(values: xr.DataArray) -> bool:
    """Whether the values are spaced more evenly in the logarithm."""
    if not _is_numeric(values) or values.size < 2 or values.min() <= 0:
        return False
    rising = np.sort(values.values).astype(float)
    plain, logs = np.diff(rising), np.diff(np.log(rising))
    evener = logs.std() / logs.mean() <= plain.std() / plain.mean()
    return bool(evener and rising[-1] >= 5 * rising[0])


def ordered(estimates: xr.Dataset, name: str) -> xr.Dataset:
    return estimates.sortby(name) if _is_numeric(estimates[name]) else estimates


def positions(values: xr.DataArray) -> Reals:
    return values.values.astype(float) if _is_numeric(values) else np.arange(float(values.size))


def edges(values: xr.DataArray) -> Reals:
    logarithmic = _is_logarithmic(values)
    at = np.log(positions(values)) if logarithmic else positions(values)
    gaps = np.diff(at) if len(at) > 1 else np.array([abs(at[0]) or 1])
    borders = np.concatenate([[at[0] - gaps[0] / 2], at + np.append(gaps, gaps[-1])[: len(at)] / 2])
    return np.exp(borders) if logarithmic else borders


def set_axis(ax: Axes, which: str, values: xr.DataArray) -> None:
    axis = getattr(ax, f"{which}axis")
    axis.set_label_text(", ".join(dict.fromkeys([meaning(values), literal(values.name)])))
    if not _is_numeric(values):
        crowded = which == "x" and len(str(values.values)) > 60
        slant = {"rotation": 30, "ha": "right"} if crowded else {}
        axis.set_ticks(positions(values), [literal(v) for v in values.values], **slant)
    elif _is_logarithmic(values):
        ax.set(**{f"{which}scale": "log"})
        thin_labels(ax)


def thin_labels(ax: Axes) -> None:
    """Matplotlib's labels run into each other on a short logarithmic x axis."""
    low, high = ax.get_xlim()
    if ax.get_xscale() == "log" and 3 < high / low < 100:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())
