"""The population flow: over a plot of trajectories, or on the disc of overlaps."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from .. import theory
from .._model.neuron import Model
from .._run.rebuilding import rebuild
from .._run.simulator import Simulator
from .._spec.arrays import Reals
from .._spec.checks import one_of, whole
from .._spec.errors import SettingError
from .._spec.part import Part
from .._spec.update_rule import rule_of
from .._storage.names import HOLDING, headline_of
from ..analysis._outcomes import has_diverged, ignores_sign, is_unconverged
from ..theory._any_model import is_papers_setting
from ..theory._neuron.basin import destinations
from ..theory._neuron.fixed_points import FixedPoint
from ..theory._neuron.landscape import landscape_of
from ..theory._neuron.law import law_of
from ..theory._state import limit_gram
from ._axes import axes, mark_approximate, mark_diverged, mark_unconverged, meaning
from ._runs import clock, one_replica, one_run

Curve = tuple[str, str, Reals]  # a label, a line style and values
Results = xr.Dataset | Iterable[xr.Dataset] | Mapping[str, xr.Dataset]

_MOST_STARTS, _MOST_NETWORK_STARTS = 11, 5
_VARIABLES = ["m1", "m2", "q", "alignment", "subspace_overlap", "overlap", "spike_overlap"]
_VARIABLES += ["field_alignment", "norm", "gram", "readout", "bias"]
_LOSSES = "population_loss", "test_loss"
_GRID = 200
_MARKS: dict[str, dict[str, Any]] = {
    "optimum": {"marker": "*", "markersize": 13, "markerfacecolor": "gold"},
    "stable": {"marker": "o", "markerfacecolor": "black"},
    "saddle": {"marker": "X", "markersize": 8, "markerfacecolor": "white"},
    "degenerate": {"marker": "o", "fillstyle": "left", "markerfacecoloralt": "white"},
    "unstable": {"marker": "o", "markerfacecolor": "white"},
}


def flow(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    x: str = "step",
    replica: int | None = None,
    simulator: Simulator | None = None,
    model: Any = None,
    **line: Any,
) -> Axes:
    """The path that `theory.flow` predicts from the result's own starts, as a dashed line.

    For a number it is a median over a few starts, to lay over `trajectories`. For a variable over
    neurons it is one replica's, to lay over `neurons`. In the paper's setting the plain flow,
    without the finite-step drift, is added as a dotted line.

    Args:
        ds: A run, or one cell of a sweep. Unless theory knows where its initializer starts, a
            network's must have `Gram()`.
        ax: The axes to draw on, by default new ones.
        variable: One of the model's, or "population_loss". By default the headline.
        x: The horizontal axis, as in `trajectories`. Give both plots the same.
        replica: For a variable over neurons. By default the first.
        simulator: The one that made the result, if a part of it was defined in a script.
        model: Its model alone, if only that was.
        **line: Styles the lines, as in matplotlib's `plot`.

    Example:
        >>> ax = plot.flow(run, plot.trajectories(run))  # run is in `help(plot)`
    """
    ds = one_run(ds)
    model = model or (simulator.model if simulator else _stored(ds, "model"))
    optimizer = simulator.optimizer if simulator else _stored(ds, "optimizer")
    known = [name for name in _VARIABLES if name in ds]
    variable = one_of("variable", variable or headline_of(ds), *known, *_LOSSES)
    position = clock(ds, x)
    if ds.step.values[0] != 0:
        raise SettingError("the flow starts from step 0, which this selection leaves out")

    name = "population_loss" if variable in _LOSSES else variable
    unknown_update = is_papers_setting(model, None) and rule_of(optimizer, model).own_code
    if unknown_update or is_papers_setting(model, optimizer):
        curves = _papers_curves(ds, model, optimizer, name)
    else:
        if name in ds and "neuron" in ds[name].dims:
            ds = ds.sel(replica=[one_replica(ds, name, replica, {1, 2}).replica.item()])
        starts: list[Any] = _starts(ds, _MOST_NETWORK_STARTS)
        if "spectrum" in ds.coords:  # a record does not say how the neurons lie in it
            starts = [simulator.initializer if simulator else _stored(ds, "initializer")]
        elif "overlap" in ds and "gram" not in ds and ds.sizes["neuron"] > 1:
            initializer = simulator.initializer if simulator else _stored(ds, "initializer")
            gram = limit_gram(model, initializer)
            starts = [start.assign(gram=(("neuron", "other_neuron"), gram)) for start in starts]
        flows = [theory.flow(model, start, ds.time, optimizer) for start in starts]
        curves = [("limit of large d", "--", _median(ds, flows, name))]

    fresh, ax = ax is None, axes(ax)
    named = {other.get_label() for other in ax.lines}
    for label, dashes, values in curves:
        style: dict[str, Any] = {"color": "black", "linewidth": 1.2, "linestyle": dashes} | line
        first, *others = ax.plot(position, values.reshape(len(position), -1), **style)
        # One entry in the legend, however many results and neurons there are.
        first.set_label(line.get("label", f"_{label}" if label in named else label))
        for other in others:
            other.set_label(f"_{label}")
    if fresh:
        ylabel = meaning(ds[variable]) if variable in ds else "population loss"
        ax.set(xlabel=meaning(position), ylabel=ylabel)
    ax.legend()
    return ax


def _papers_curves(ds: xr.Dataset, model: Model, optimizer: Part, name: str) -> list[Curve]:
    points = [(start.m1.item(), start.m2.item()) for start in _starts(ds, _MOST_STARTS)]

    def median(optimizer: Part | None) -> Reals:
        paths = {point: theory.flow(model, point, ds.time, optimizer) for point in set(points)}
        flows = []
        for m1, m2 in ((paths[point].m1.values, paths[point].m2.values) for point in points):
            q = np.sqrt(np.maximum(1 - m1**2 - m2**2, 0))
            flows.append({"m1": m1, "m2": m2, "q": q, "norm": np.ones_like(q)})
            if name == "population_loss":
                flows[-1][name] = theory.population_loss(model, m1, m2)
        return _median(ds, flows, name)

    if not is_papers_setting(model, optimizer):
        return [("population flow (drift unknown)", ":", median(None))]
    plain = "population flow", ":", median(None)
    return [plain, ("flow with finite-step drift", "--", median(optimizer))]


def _median(ds: xr.Dataset, flows: list[Any], name: str) -> Reals:
    if name not in flows[0]:
        raise SettingError(f"the flow of this model has no {name}: choose another variable")
    values = np.array([flow[name] for flow in flows])
    return np.median(abs(values) if ignores_sign(ds, name) else values, 0)


def _starts(ds: xr.Dataset, most: int) -> list[xr.Dataset]:
    """A few first records, at evenly spaced quantiles of the headline."""
    first = ds.isel(step=0)
    values = first[name := "alignment" if "alignment" in ds else headline_of(ds)].values
    values = abs(values) if ignores_sign(ds, name) else values
    started = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
    if not len(started):
        raise SettingError("no replica of this result has started, so there is no flow to draw")
    count = min(len(started), most)
    ranks = ((np.arange(count) + 0.5) * len(started) / count).astype(int)
    return [first.isel(replica=index) for index in started[ranks]]


def _stored(ds: xr.Dataset, name: str) -> Any:
    """One part of the experiment, so that the others need not be ones that can be rebuilt."""
    text = ds["experiment"].item() if "experiment" in ds else ds.attrs.get("experiment")
    if not text:
        raise SettingError("this Dataset has lost its `experiment` attribute: pass simulator=")
    try:
        return rebuild(json.loads(text)["settings"][name], Simulator)
    except SettingError as error:
        raise SettingError(
            f"the result's {name} cannot be rebuilt (in Python, pass simulator= to draw its "
            f"flow): {error}"
        ) from None


def phase_portrait(
    model: Model,
    results: Results = (),
    ax: Axes | None = None,
    *,
    paths: int = 5,
    m_star: tuple[float, float] | bool = True,
    legend: bool = True,
) -> Axes:
    """Where training moves one neuron, in the disc of its overlaps (m₁, m₂).

    It shows the lines and the fixed points of the gradient flow, the starts from which that reaches
    the optimum, the spike, and SGD's paths.

    Args:
        model: A `Model`.
        results: A Dataset of its runs, a list of them, or a mapping from labels to them.
        ax: The axes to draw on, by default new ones.
        paths: How many replicas of each to draw, from a dot at the start.
        m_star: The corner of the rectangle of `theory.check_rectangle`. With True it is searched
            for if there is a spike. With False it is left out.
        legend: Whether to add one.

    Example:
        >>> ax = plot.phase_portrait(Model("hermite3", d=1000, lam=1.0, eta=0.45))
    """
    law, paths = law_of(model), whole("paths", paths, 0, 10**7)
    runs = _labelled(results)
    points = theory.fixed_points(model)
    corner = None
    if m_star is True and model.lam:
        with contextlib.suppress(theory.NoAnswerError):  # then there is no rectangle to draw
            corner = theory.check_rectangle(model).m_star
    elif not isinstance(m_star, bool | None):
        corner = theory.check_rectangle(model, m_star).m_star

    if ax is None:
        ax = axes(None)
        figure = ax.get_figure()
        assert isinstance(figure, Figure)
        figure.set_size_inches(7.6 if legend else 5, 4.8)
        figure.set_layout_engine("compressed")  # keeps room for a legend beside square axes
    disc = Circle((0, 0), 1, fill=False, edgecolor="0.3", linewidth=0.8)
    ax.add_patch(disc)
    _draw_field(ax, model, disc)
    if corner:
        left, top = corner
        label = f"$m^*$ = ({left:.2g}, {top:.2g})"
        box = Rectangle((left, -top), 1, 2 * top, fill=False, linestyle="--", label=label)
        box.set(edgecolor="darkgreen", width=1.1 - left, zorder=2)
        ax.add_patch(box).set_clip_path(disc)
    _draw_fixed_points(ax, points, law.one_dimensional)
    if model.lam:
        spike = law.eta1, law.eta2
        ax.plot(*spike, "D", color="purple", markersize=5, label="spike", zorder=6)
    for index, (name, ds) in enumerate(runs):
        _draw_paths(ax, ds, name, paths, f"C{index}")
    ax.set(xlim=(-1.07, 1.07), ylim=(-1.07, 1.07), xlabel="$m_1$", ylabel="$m_2$", aspect="equal")
    ticks = [-1, -0.5, 0, 0.5, 1]
    ax.set(xticks=ticks, yticks=ticks)
    if legend:
        ax.legend(loc="upper left", bbox_to_anchor=(1.02, 1), borderaxespad=0, fontsize="small")
    return ax


def _labelled(results: Results) -> list[tuple[str, xr.Dataset]]:
    named: list[tuple[object, object]]
    if isinstance(results, Mapping) and not isinstance(results, xr.Dataset):
        named = list(results.items())
    elif isinstance(results, Iterable) and not isinstance(results, xr.Dataset | str):
        named = [(None, ds) for ds in results]
    else:
        named = [] if results is None else [(None, results)]
    runs = []
    for name, ds in named:
        if not isinstance(ds, xr.Dataset) or not {"m1", "m2", "status"} <= set(ds.variables):
            raise SettingError(
                f"results must be Datasets from run or load, not {type(ds).__name__} objects"
            )
        ds = one_run(ds)
        default = ds["initializer"].item() if "initializer" in ds.variables else "SGD"
        default = re.sub(r"\d\.\d{5,}", lambda digits: f"{float(digits[0]):.4g}", str(default))
        runs.append((default if name is None else str(name), ds))
    return runs


def _draw_field(ax: Axes, model: Model, disc: Circle) -> None:
    """Draw the basins and the flow's lines."""
    grid = np.linspace(-1, 1, _GRID)
    m1, m2 = np.meshgrid(grid, grid)
    radius = np.hypot(m1, m2)
    # A little beyond the rim, points repeat those just inside, so the shading reaches it.
    near, ends = radius < 1.03, np.full(m1.shape, -1)
    shrink = np.minimum(0.9999 / radius[near], 1)
    ends[near] = destinations(landscape_of(model), shrink * m1[near], shrink * m2[near])
    for shaded, color, label in [
        (ends == 0, "#dcecd9", "basin of the optimum"),
        (ends > 0, "#e6e1f2", "basin of its mirror image"),
    ]:
        if shaded.any():
            shading = ax.contourf(m1, m2, shaded, levels=[0.5, 1.5], colors=[color], zorder=0)
            shading.set_clip_path(disc)
            ax.add_patch(Rectangle((0, 0), 0, 0, color=color, label=label))  # for any legend
    v1, v2 = theory.flow_velocity(model, np.where(radius < 1, m1, np.nan), m2)
    speed = np.maximum(np.hypot(v1, v2), 1e-300)
    v1, v2 = v1 / speed, v2 / speed
    ax.streamplot(grid, grid, v1, v2, color="0.6", linewidth=0.6, arrowsize=0.7, zorder=1)


def _draw_fixed_points(ax: Axes, points: list[FixedPoint], chords: bool) -> None:
    for kind, mark in _MARKS.items():
        chosen = [p for p in points if kind == ("optimum" if p.optimal else p.stability)]
        if not chosen:
            continue
        m1, m2 = np.array([(point.m1, point.m2) for point in chosen]).T
        ax.plot(m1, m2, linestyle="", color="black", label=kind, zorder=5, **mark)
        if chords:
            half = np.sqrt(1 - m1 * m1)
            dashes = "-" if kind in ("optimum", "stable") else ":"
            ax.vlines(m1, -half, half, color="black", linewidth=0.8, linestyle=dashes, zorder=2)


def _draw_paths(ax: Axes, ds: xr.Dataset, label: str, count: int, color: str) -> None:
    for replica in range(min(count, ds.sizes["replica"])):
        run = ds.isel(replica=replica)
        path = np.array([run.m1.values, run.m2.values])
        if run.status.item() in HOLDING:  # it ended between two records
            path = np.column_stack([path, [run.m1_final.item(), run.m2_final.item()]])
        m1, m2 = path[:, np.isfinite(path).all(0)]
        name = label if replica == 0 else None
        ax.plot(m1, m2, color=color, linewidth=1.1, alpha=0.85, label=name, zorder=3)
        ax.plot(m1[:1], m2[:1], ".", color=color, zorder=4)
        if has_diverged(run):
            mark_diverged(ax, m1[-1:], m2[-1:])
        if is_unconverged(run):
            mark_unconverged(ax, m1[-1:], m2[-1:])
    mark_approximate(ax, ds)
