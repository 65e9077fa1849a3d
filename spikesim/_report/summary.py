"""`summary`: what `spikesim show` prints."""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .. import analysis
from .._spec.description import label_of
from .._spec.errors import SpikesimWarning, printable, without_long_lists
from .._storage import read
from .._storage.disk import PathLike, resolve
from .._storage.names import headline_of, is_present
from ..analysis._cells import (
    START_COSTS,
    as_text,
    cell_name,
    grid_dimensions,
    is_search,
    kind_of_whole,
    places,
    seeks_minimum,
    setting,
    tuning_of,
)
from ..analysis._estimates import estimated, tail_of
from ..analysis._finals import final_quantile
from ..analysis._frontier import fitted_power, has_lost_sizes, is_frontier
from ..analysis._outcomes import (
    has_diverged,
    is_unconverged,
    measures,
    over_replicas,
    ranked_finals,
    spelt,
)
from ..analysis._passages import UNITS, has_labels, with_passages
from ..analysis._recovery import needed
from ..analysis._scaling import scales_with_d
from ..analysis._tuning import tuned_over

Row = tuple[str, str]
Rows = Iterator[Row]
Report = tuple[list[Row], list[str]]  # and the lines of a table below them

_STAGE_KEYS = ("simulator", "source")
_ORACLE = "the start's sign is chosen by an oracle that knows the spike, as in the paper"
_MOST_ROWS = 40
_DATA = "training_set", "spectrum", "entries", "clusters", "classes"
_LONG_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d{8,}(e[-+]\d+)?(?![\w.])")
_SETTINGS = ["activation", "d", "width", "lam", "eta", "noise", "entries", "initializer"]
_SETTINGS += ["step_size", "batch", "steps"]


class _Text(str):
    """A notebook shows it as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def summary(result: xr.Dataset | PathLike) -> str:
    """What was run and what came of it, in the few lines that `spikesim show` prints.

    Args:
        result: The Dataset of a run, a sweep or `sample_complexity`, or the path of its file. Only
            a file tells how the earlier stages went. That of `analysis.frontier` will do too.

    Example:
        >>> sim = Simulator(Model("tanh", d=100), Uniform(), SphericalSGD(1e-3), steps=100)
        >>> text = summary(sim.run(replicas=4, seed=0))
    """
    if isinstance(result, xr.Dataset) and is_frontier(result):
        return _Text("\n".join(_aligned(*_frontier(result))))
    in_memory = isinstance(result, xr.Dataset)
    *earlier, ds = [result] if isinstance(result, xr.Dataset) else read(resolve(result)).datasets
    kind = kind_of_whole(ds, "this" if in_memory else result)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SpikesimWarning)
        view = _run if kind == "run" else _sweep
        rows, table = _search(ds) if kind == "search" else view(ds, earlier)
    notes = dict.fromkeys(str(w.message) for w in caught if w.category is SpikesimWarning)
    lines = _aligned(*rows, *(("note", note) for note in notes))
    return _Text("\n".join([*lines, "", *table] if table else lines))


def _aligned(*rows: Row) -> list[str]:
    width = max(12, *(len(name) for name, _ in rows))
    return [f"  {name:<{width}} {_readable(text)}".rstrip() for name, text in rows]


def _readable(text: str) -> str:
    """Shorten long numbers and lists, and escape the control characters of users' labels."""
    text = printable(without_long_lists(text)).replace("\n", "\\n")
    return _LONG_DECIMAL.sub(lambda number: f"{float(number[0]):.6g}", text)


def _columns(rows: list[list[str]], count: int, where: str) -> list[str]:
    """A heading and the first of `count` rows."""
    rows = [list(map(_readable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["".join(f"  {text:>{n}}" for text, n in zip(row, widths, strict=True)) for row in rows]
    if count > _MOST_ROWS:
        lines.append(f"  and {count - _MOST_ROWS:,} more rows: see {where}")
    return [line.rstrip() for line in lines]


def _provenance(ds: xr.Dataset, engines: str) -> Rows:
    reason = f", because {ds.attrs['engine_reason']}" if "engine_reason" in ds.attrs else ""
    note = ds.attrs.get("approximation")
    yield "engine", f"{engines} ({'approximate' if note else 'exact'}){reason}"
    if note:
        yield "", note
    if blocked := ds.attrs.get("blocked_law"):
        yield "", blocked
    seed = ds.attrs["seed"]
    yield "seed", f"{seed}, common to all cells" if ds.attrs.get("common_seed") == "true" else seed
    if plugins := json.loads(ds.attrs["plugins"]):
        yield "plugins", ", ".join(f"{name} {version}".strip() for name, version in plugins.items())


def _statuses(ds: xr.Dataset) -> Row:
    status = np.where(is_unconverged(ds), "not converged", ds.status)
    status = np.where(has_diverged(ds), "diverged", status)[is_present(ds).values]
    counts = zip(*np.unique(status, return_counts=True), strict=True)
    return "replicas", ", ".join(f"{count:,} {name}" for name, count in counts)


def _run(ds: xr.Dataset, earlier: Sequence[xr.Dataset]) -> Report:
    """`earlier` has the Datasets of the stages before it, if they are at hand."""
    ds = ds.isel(replica=is_present(ds).values)
    rows = *_run_settings(ds), *_tuning(ds), *_stages(ds, earlier), *_samples(ds), *_probe(ds)
    ds = ds.reset_coords()  # or each operation would compare all the settings
    return [*rows, *_run_outcomes(ds), *_run_recoveries(ds)], []


def earlier_stages(ds: xr.Dataset) -> list[dict[str, Any]]:
    """Their stored descriptions, from the first on."""
    stages = [json.loads(ds.attrs["experiment"])]
    while True:
        start = stages[0]["settings"]["initializer"]["settings"].values()
        inner = (value for value in start if isinstance(value, dict) and value["is"] == "simulator")
        if not (stage := next(inner, None)):
            return stages[:-1]
        stages.insert(0, stage)


def _stages(ds: xr.Dataset, earlier: Sequence[xr.Dataset]) -> Rows:
    stages = earlier_stages(ds)
    for number, stage in enumerate(stages):
        settings = stage["settings"]
        at_zero = tuple(name for name, value in settings["model"]["settings"].items() if value == 0)
        yield f"stage {number}", label_of(settings["model"], at_zero)
        start = label_of(settings["initializer"], _STAGE_KEYS)
        yield "", f"{settings['steps']:,} steps of {label_of(settings['optimizer'])} from {start}"
        if len(earlier) == len(stages):
            yield "", "; ".join(text for _, text in _run_outcomes(earlier[number], named=True))


def _samples(ds: xr.Dataset) -> Rows:
    """The counts of samples, unless the steps and the batch already give them."""
    counts = {"labelled": ds.samples, "unlabelled": ds.get("unlabelled_samples")}
    counts["labelled on other tasks"] = ds.get("source_samples")
    listed = [f"{int(v.max()):,} {name}" for name, v in counts.items() if v is not None]
    if "epoch" in ds.coords and not seeks_minimum(ds):
        listed.append(f"{ds.epoch.values[-1]:,.4g} epochs of {ds.set_size.item():,}")
    if len(listed) > 1 or ds.prior_samples.any():
        yield "samples", f"by the last step: {', '.join(listed)}"


def _span(counts: xr.DataArray) -> str:
    """Of the cells that have such a count."""
    known = counts.values[counts.values > 0]
    return " to ".join(dict.fromkeys(f"{n:,.0f}" for n in (known.min(), known.max())))


def _probe(ds: xr.Dataset) -> Rows:
    if "probe_samples" in ds and (ds.probe_samples > 0).any():
        yield "probe", f"fitted to {_span(ds.probe_samples)} fresh labels at each record"


def _added_neurons(ds: xr.Dataset) -> Rows:
    if "added_neurons" in ds and (ds.added_neurons > 0).any():
        added = _span(ds.added_neurons)
        yield "wider", f"the earlier training had {added} fewer neuron(s). Those start at random"


def _run_settings(ds: xr.Dataset) -> Rows:
    settings = {name: value.item() for name, value in ds.coords.items() if value.ndim == 0}
    stored = json.loads(ds.attrs["experiment"])["settings"]
    model = [f"d = {settings['d']:,}"]
    if "activation" in stored["model"]["settings"]:
        model.insert(0, settings["activation"])
    usual = {"noise": 0, "teacher": settings["activation"], "model": "model"}
    if stored["model"]["settings"].get("loss", "square") == "square":  # a user's Loss is a dict
        usual["loss"] = "square"
    if "width" in settings:
        model.insert(0, f"{settings.pop('model')}, width {settings['width']}")
    if settings["teacher"] in ("none", settings.get("training_set")):
        del settings["teacher"]
    for name in ("lam", "eta", "noise", "noise_dof", "teacher", "loss", *_DATA, "model"):
        value = settings.get(name, usual.get(name))
        if value != usual.get(name) and not (isinstance(value, float) and np.isnan(value)):
            model.append(f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}")
    if "entries" in settings:
        model.append(f"basis = {settings['basis']}")
    yield "model", ", ".join(model)
    if not math.isclose(variance := settings.get("field_variance", 1), 1):
        remedy = "field_variance=1 rescales it"
        yield "", f"the teacher's input has the variance {variance:.3g}. {remedy}"
    if stored["model"]["settings"].get("activation", {}).get("derivative") == "finite differences":
        yield "", "the derivative is by finite differences, good to about 1e-10"

    stages = len(earlier_stages(ds))
    start = label_of(stored["initializer"], _STAGE_KEYS) if stages else settings["initializer"]
    yield "start", f"{start}, after stage {stages - 1}" if stages else start
    if stored["initializer"]["settings"].get("sign") == "spike":
        yield "", _ORACLE
    yield from _added_neurons(ds)
    schedule = "" if settings["step_schedule"] == "constant" else f", {settings['step_schedule']}"
    size = f"step size {settings['step_size']:g} (delta = {settings['delta']:g}){schedule}"
    sizes = [] if np.isnan(settings["step_size"]) else [size]  # optax keeps its own
    records = f"{ds.sizes['step']:,} records"
    if seeks_minimum(ds):
        yield "optimizer", f"{settings['optimizer']}, on all {settings['batch']:,} samples"
        yield "steps", f"at most {settings['steps']:,}, {records}"
    else:
        yield "optimizer", ", ".join([settings["optimizer"], *sizes, f"batch {settings['batch']}"])
        yield "steps", f"{settings['steps']:,} (time {ds.time.values[-1]:g}), {records}"
    yield from _provenance(ds, ds.attrs["engine"])


def _convergence(ds: xr.Dataset) -> Rows:
    if is_unconverged(ds).any():
        yield "", "the steps ran out first, so those values are not the minimum's: allow more steps"
    elif (steps := ds.steps_done.values[ds.status.values == "converged"]).size:
        yield "", f"the slowest to converge took {steps.max():,.0f} steps"


def _run_outcomes(ds: xr.Dataset, named: bool = False) -> Rows:
    yield _statuses(ds)
    yield from _convergence(ds)
    if (pending := ds.status.values == "unfinished").any():
        slowest = ds.steps_done.values[pending].min()
        yield "", f"the slowest is at step {slowest:,}: resume to go on"
    for variable in measures(ds) if headline_of(ds) else ():
        finals = ranked_finals(ds, variable).dropna("replica")
        if finals.size:
            low, median, high = map(_number, over_replicas(finals, [0.1, 0.5, 0.9]).values)
            text = f"median {median}, 10% to 90%: {low} to {high}" if finals.size > 1 else median
            if finals.size < ds.status.size:
                text += f" of the {finals.size:,} that have one"
            name = f"{'latest' if pending.any() else 'final'} {spelt(ds, variable)}"
            yield name, f"{name}: {text}" if named else text


def _answers(ds: xr.Dataset) -> tuple[xr.Dataset, xr.DataArray, xr.DataArray]:
    """For each cell by itself: the chance of recovery, the median passage and the labels needed."""
    is_unlabelled = "unlabelled_samples" in ds and not has_labels(ds).any()
    unit = "unlabelled_samples" if is_unlabelled else "samples"
    times = needed(*with_passages(ds, unit), unit, 0.5)
    samples = estimated(times, 0.5, tail_of(0.95), UNITS[unit]).estimate
    return analysis.recovery_probability(ds), analysis.passage_quantile(ds).estimate, samples


def _run_recoveries(ds: xr.Dataset) -> Rows:
    if "passed" not in ds:
        return
    yield from _watching(ds)
    chance, median, samples = _answers(ds)
    counts = chance.recovered, chance.undecided, chance.replicas, ds.passage_step.count("replica")
    others = [name for name in median.dims if name != "level"]  # a passage for each direction
    for index in list(np.ndindex(median.shape))[:_MOST_ROWS]:
        at = dict(zip(median.dims, index, strict=True))
        level, recovered, undecided, begun, touched, step, count = (
            column.isel(at, missing_dims="ignore").item()
            for column in (ds.level, *counts, median, samples)
        )
        text = f"recovered by {recovered:,} of {ds.status.size:,}"
        if undecided := undecided + ds.status.size - begun:
            text += f" so far, with {undecided:,} undecided"
        elif touched > recovered:
            text += f"; {touched - recovered:,} more only touched it"
        if where := cell_name(median, others, [at[name] for name in others]):
            text = f"{where}: {text}"
        yield f"level {level:g}", text
        if math.isfinite(step) and begun == ds.status.size:
            enough = f"; half need {count:,.0f} {samples.long_name}" if math.isfinite(count) else ""
            yield "", f"median passage at step {step:,.0f}{enough}"
    if median.size > _MOST_ROWS:
        yield "", f"and {median.size - _MOST_ROWS:,} more: see spikesim.analysis"


def _watching(ds: xr.Dataset) -> Rows:
    """What a passage is, in a run or in any cell of a sweep."""
    words = []
    if "passage_watched" in ds:
        pairs = zip(ds.passage_of.values.flat, ds.passage_watched.values.flat, strict=True)
        ways = dict.fromkeys(f"of {name}, watched {when}" for name, when in pairs if when)
        words.append(" or ".join(ways))
    holds = np.unique(setting(ds, "passage_hold", 0))
    if (holds := holds[holds > 0]).size:
        words.append(f"held for {' or '.join(f'{hold:,.0f}' for hold in holds)} steps")
    if any(words):
        yield "passages", ", ".join(filter(None, words))


def _sweep(ds: xr.Dataset, earlier: Sequence[xr.Dataset]) -> Report:
    stages = [(f"stage {number}", _statuses(stage)[1]) for number, stage in enumerate(earlier)]
    rows = *_sweep_settings(ds), *_tuning(ds), *stages, *_sweep_outcomes(ds), *_watching(ds)
    return [*rows, *_exponents(ds)], _table(ds.reset_coords())


def _guesses(ds: xr.Dataset) -> Rows:
    for name, (low, high) in json.loads(ds.attrs["tune"]).items():
        yield "tuned", f"{name}, first tried from {low:g} to {high:g}"


def _tuning(ds: xr.Dataset) -> Rows:
    """Of a `tuned_sweep`. Where it has a grid, the table gives the best settings."""
    if not (tuning := tuning_of(ds)):
        return
    yield from _guesses(ds)
    yield "", f"for the best median final {ds.attrs['tuned_for']}"
    at_edge = tuning.pop("at_edge")
    if any(best.isnull().any() for best in tuning.values()):
        yield "", "a cell whose search has not ended shows the settings of its first guess"
    elif not at_edge.ndim:
        yield "", ", ".join(f"{name} = {best.values.item():.4g}" for name, best in tuning.items())
    if at_edge.any():
        yield "", f"at the edge of the search{places(ds.at_edge)}: a better setting may lie beyond"


def _listed(values: Sequence[object]) -> str:
    words = list(map(as_text, values))
    shown = words if len(words) <= 8 else [*words[:3], "...", f"{words[-1]} ({len(words)})"]
    return ", ".join(shown)


def _first_three(title: str, labels: list[str]) -> Rows:
    yield title, "; ".join(labels[:3]) + (f"; and {len(labels) - 3} more" if labels[3:] else "")


def _sweep_settings(ds: xr.Dataset) -> Rows:
    dims = grid_dimensions(ds)
    yield "sweep", f"{ds.error.size:,} cells of {ds.sizes.get('replica', 1):,} replicas"
    for name in dims:
        yield "", f"{name}: {_listed(ds[name].values.tolist())}"
    built = ds.experiment.values != ""
    shared = []
    for name in (name for name in _SETTINGS if name in ds.coords and name not in dims):
        values = set(map(as_text, ds[name].values[built].tolist()))
        if len(values) == 1 and values != {"nan"}:
            shared.append(f"{name} = {values.pop()}")
    yield "in all", ", ".join(shared) or "no setting is the same"
    optimizers = list(dict.fromkeys(ds.optimizer.values[built])) if "optimizer" in ds.coords else []
    if "optimizer" not in dims and any(name.startswith("optax:") for name in optimizers):
        yield from _first_three("optimizer", optimizers)  # which hold the learning rates
    starts = (json.loads(text)["settings"]["initializer"] for text in ds.experiment.values[built])
    if any(start["settings"].get("sign") == "spike" for start in starts):
        yield "", _ORACLE
    yield from _added_neurons(ds)
    yield from _probe(ds)
    yield from _provenance(ds, ", ".join(sorted(set(ds.engine.values.ravel()) - {""})))


def _sweep_outcomes(ds: xr.Dataset) -> Rows:
    yield _statuses(ds)
    yield from _convergence(ds)
    if "shard" in ds.attrs:
        yield "", f"this is the shard {ds.attrs['shard']}: join it with the others by merge"
    elif (ds.status == "unfinished").any():
        yield "", "to go on, run the sweep again with if_exists='resume'"
    yield from _failures(ds)


def _failures(ds: xr.Dataset) -> Rows:
    failed, dims = np.argwhere(ds.error.values != ""), grid_dimensions(ds)
    for index in failed[:5]:
        yield "failed", f"{cell_name(ds, dims, index)}: {ds.error.values[tuple(index)]}"
    if len(failed) > 5:
        yield "", f"and {len(failed) - 5:,} more cells"


def _exponents(ds: xr.Dataset) -> Rows:
    if not scales_with_d(ds):
        return
    fit = analysis.scaling_exponent(ds)
    dims, fitted = list(map(str, fit.estimate.dims)), np.argwhere(fit.estimate.notnull().values)
    over = " and ".join(json.loads(ds.attrs["tune"])) if is_search(ds) else tuned_over(ds, None)
    if "tuned_for" in ds.attrs:
        tuning = f"when tuned for the final {ds.attrs['tuned_for']}"
    else:
        tuning = f"at the best {over}" if over else "without tuning"
    for position, index in enumerate(fitted[:_MOST_ROWS]):
        slope, low, high = (fit[k].values[tuple(index)] for k in ("estimate", "low", "high"))
        law = f"samples needed ~ d^{slope:.2f} (95%: {low:.2f} to {high:.2f})"
        yield "" if position else "scaling", f"{law} {tuning}  {cell_name(fit, dims, index)}"


def _table(ds: xr.Dataset) -> list[str]:
    finals = [final_quantile(ds, name) for name in measures(ds)]
    columns: dict[str, tuple[xr.DataArray, Callable[[float], str]]] = {}
    if "passed" in ds:
        chance, median, samples = _answers(ds)
        columns = {} if "level" in chance.dims else {"level": (ds.level, _number)}
        columns["recovered"] = _fractions(chance.recovered, chance.replicas, chance.undecided), str
        columns["median passage"] = median, _steps
        columns[f"{samples.long_name} needed"] = samples, _steps
    for name in tuning_of(ds):
        if name != "at_edge":
            columns[name] = ds[name], _number
        elif ds.at_edge.any():
            columns[name] = ds.at_edge, lambda at_edge: "yes" if at_edge else "no"
    if finals[0].diverged.any():
        columns["diverged"] = _fractions(finals[0].diverged, finals[0].replicas, 0), str
    if finals[0].unconverged.any():
        columns["not converged"] = _fractions(finals[0].unconverged, finals[0].replicas, 0), str
    columns |= {final.estimate.long_name: (final.estimate, _number) for final in finals}
    arrays = xr.broadcast(*(array.reset_coords(drop=True) for array, _ in columns.values()))
    dims = list(map(str, arrays[0].dims))
    rows = [[*dims, *columns]]
    for index in list(np.ndindex(*arrays[0].shape))[:_MOST_ROWS]:
        row = [as_text(arrays[0][k].values[i].item()) for k, i in zip(dims, index, strict=True)]
        shown = zip(columns.values(), arrays, strict=True)
        rows.append(row + [show(array.values.item(index)) for (_, show), array in shown])
    return _columns(rows, arrays[0].size, "spikesim.analysis")


def _search_settings(ds: xr.Dataset) -> Rows:
    """The parts, without the settings that are tuned or in the grid."""
    cells = [json.loads(text)["settings"] for text in ds.experiment.values.flat if text]
    tuned = json.loads(ds.attrs["tune"])
    varied = (*tuned, *grid_dimensions(ds))
    if cells and not set(tuned) <= cells[0]["optimizer"]["settings"].keys():
        varied += "step_size", "delta"  # which `build` may work out from what is tuned
    for title, key in ("model", "model"), ("start", "initializer"), ("optimizer", "optimizer"):
        labels = list(dict.fromkeys(label_of(cell[key], varied) for cell in cells))
        yield from _first_three(title, labels)
    observers = (observer["settings"] for cell in cells for observer in cell["observers"])
    passages = [settings for settings in observers if {"level", "hold"} <= settings.keys()]
    levels = list(dict.fromkeys(float(np.ravel(passage["level"])[0]) for passage in passages))
    watched = (
        ds.watched.values.flat if "watched" in ds else (p["of"] or "the headline" for p in passages)
    )
    yield "level", f"{_listed(levels)}, of {' or '.join(dict.fromkeys(filter(None, watched)))}"
    if holds := list(dict.fromkeys(passage["hold"] for passage in passages if passage["hold"])):
        yield "", f"held for {_listed(holds)} steps"


def _search(ds: xr.Dataset) -> Report:
    rows = [("search", f"{ds.estimate.long_name}, of {ds.sizes['replica']:,} fresh replicas")]
    rows += _search_settings(ds)
    rows += _guesses(ds)
    rows.append(("steps spent", f"{ds.steps_spent.sum().item():,.0f}"))
    rows.append(("seed", ds.attrs["seed"]))
    if note := ds.attrs.get("approximation"):
        rows.append(("approximate", note))
    rows += _failures(ds)
    if ds.needed.isnull().any():
        rows.append(("unfinished", "to go on, run it again with if_exists='resume'"))
    table = analysis.table(ds)
    shown = dict.fromkeys(["estimate", "low", "high"], _steps)
    shown |= {name: _steps for name in START_COSTS if name in ds.data_vars}
    shown |= {name: _number for name in table if name.startswith("best_")}
    cells = [
        [shown.get(name, as_text)(value) for name, value in row.items()]
        for row in table.head(_MOST_ROWS).to_dict("records")
    ]
    lines = _columns([list(table), *cells], len(table), "spikesim.analysis.table")
    return [*rows, *_exponents(ds)], lines


def _frontier(ds: xr.Dataset) -> Rows:
    over, dims = ds.attrs["over"], ds.size_exponent.dims
    yield "frontier", f"{ds.estimate.long_name}, over {over} = {_listed(ds[over].values.tolist())}"
    for name in "approximation", "blocked_law":
        if note := ds.attrs.get(name):
            yield "", note
    for index in list(np.ndindex(ds.size_exponent.shape))[:_MOST_ROWS]:
        cell = ds.isel(dict(zip(dims, index, strict=True)))
        fitted = np.atleast_1d(cell.budget)[np.atleast_1d(cell.best.notnull() & ~cell.at_edge)]
        if dims:
            yield "for", cell_name(ds, dims, index)
        if cell.size_exponent.isnull() or not len(fitted):
            yield "exponents", f"not fitted: too few budgets have a best {over} between others"
            if has_lost_sizes(cell):
                yield "", "some of the curves diverge: lower the step size"
            continue
        for name, title in ("value", "value"), ("size", over):
            yield f"best {title}", f"goes as the budget to the power {fitted_power(cell, name)}"
        span = f"{len(fitted)} from {fitted[0]:.3g} to {fitted[-1]:.3g} are fitted"
        yield "budgets", f"{span}; {cell.at_edge.sum().item()} have their best {over} at the edge"
    if (more := ds.size_exponent.size - _MOST_ROWS) > 0:
        yield "", f"and {more:,} more frontiers"


def _fractions(*counts: xr.DataArray | int) -> xr.DataArray:
    return xr.apply_ufunc(_fraction, *counts, vectorize=True, output_dtypes=[object])


def _fraction(some: int, replicas: int, undecided: int) -> str:
    if undecided == replicas:
        return "-"
    return f"{some:,} of {replicas:,}" + (f", {undecided:,} undecided" if undecided else "")


def _number(value: float) -> str:
    return "-" if math.isnan(value) else "diverged" if math.isinf(value) else f"{value:.4g}"


def _steps(value: float) -> str:
    return "-" if math.isnan(value) else "not reached" if value == math.inf else f"{value:,.0f}"
