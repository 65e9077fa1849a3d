"""`summary`: what `spikesim show` prints."""

import contextlib
import json
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .. import analysis
from .._spec.description import label_of
from .._spec.errors import SettingError, SpikesimError, SpikesimWarning, without_long_lists
from .._storage import read
from .._storage.disk import PathLike, resolve
from .._storage.names import headline_of, is_present
from ..analysis._cells import as_text, cell_name, grid_dimensions, is_tuned
from ..analysis._outcomes import has_diverged, median_final, over_replicas, ranked_finals, spelt
from ..analysis._scaling import scales_with_d
from ..analysis._tuning import tuned_over

Row = tuple[str, str]
Rows = Iterator[Row]

_STAGE_KEYS = ("simulator", "source")
_ORACLE = "the start's sign is chosen by an oracle that knows the spike, as in the paper"
_MOST_ROWS = 40
_DATA = "training_set", "spectrum", "clusters", "classes"
_LONG_DECIMAL = re.compile(r"(?<![\w.])\d+\.\d{8,}(e[-+]\d+)?(?![\w.])")
_SETTINGS = ["activation", "d", "width", "lam", "eta", "noise", "initializer"]
_SETTINGS += ["step_size", "batch", "steps"]


class _Text(str):
    """A notebook shows it as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def summary(result: xr.Dataset | PathLike) -> str:
    """What was run and what came of it, in the few lines that `spikesim show` prints.

    Args:
        result: The Dataset of a run, a sweep or `sample_complexity`, or the path of its file. Only
            a file tells how the earlier stages went.

    Example:
        >>> sim = Simulator(Model("tanh", d=100), Uniform(), SphericalSGD(1e-3), steps=100)
        >>> text = summary(sim.run(replicas=4, seed=0))
    """
    in_memory = isinstance(result, xr.Dataset)
    *earlier, ds = [result] if isinstance(result, xr.Dataset) else read(resolve(result)).datasets
    with expecting_whole("this" if in_memory else result):
        lines = (
            _search(ds) if is_tuned(ds) else (_sweep if "record" in ds.dims else _run)(ds, earlier)
        )
    return _Text("\n".join(lines))


@contextlib.contextmanager
def expecting_whole(name: object) -> Iterator[None]:
    """Around a look at a result. One that a user cut up or combined may lack anything."""
    try:
        yield
    except SpikesimError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise SettingError(
            f"{name} is not one whole run or sweep, as spikesim saves them. "
            "Open it with xarray.open_dataset, or combine results with spikesim.merge."
        ) from error


def _aligned(*rows: Row) -> list[str]:
    width = max(12, *(len(name) for name, _ in rows))
    return [f"  {name:<{width}} {_readable(text)}".rstrip() for name, text in rows]


def _readable(text: str) -> str:
    """A part's label has all its numbers, to 15 digits."""
    return _LONG_DECIMAL.sub(lambda number: f"{float(number[0]):.6g}", without_long_lists(text))


def _columns(rows: list[list[str]], count: int, where: str) -> list[str]:
    """A heading and the first of `count` rows."""
    rows = [list(map(_readable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["".join(f"  {text:>{n}}" for text, n in zip(row, widths, strict=True)) for row in rows]
    more = count - _MOST_ROWS
    return [line.rstrip() for line in lines] + [f"  and {more:,} more rows: see {where}"] * (
        more > 0
    )


def _provenance(ds: xr.Dataset, engines: str) -> Rows:
    reason = f", because {ds.attrs['engine_reason']}" if "engine_reason" in ds.attrs else ""
    note = ds.attrs.get("approximation")
    yield "engine", f"{engines} ({'approximate' if note else 'exact'}){reason}"
    if note:
        yield "", note
    if blocked := ds.attrs.get("blocked_law"):
        yield "", blocked
    common = ds.attrs.get("common_seed") == "true"
    yield "seed", ds.attrs["seed"] + ", common to all cells" * common
    if plugins := json.loads(ds.attrs["plugins"]):
        yield "plugins", ", ".join(f"{name} {version}".strip() for name, version in plugins.items())


def _statuses(ds: xr.Dataset) -> Row:
    status = np.where(has_diverged(ds), "diverged", ds.status)[is_present(ds).values]
    counts = zip(*np.unique(status, return_counts=True), strict=True)
    return "replicas", ", ".join(f"{count:,} {name}" for name, count in counts)


def _run(ds: xr.Dataset, earlier: Sequence[xr.Dataset]) -> list[str]:
    """`earlier` has the Datasets of the stages before it, if they are at hand."""
    if ds.status.ndim != 1:
        raise ValueError("it is not one run")
    ds = ds.isel(replica=is_present(ds).values)
    rows = *_run_settings(ds), *_stages(ds, earlier), *_samples(ds), *_run_outcomes(ds)
    return _aligned(*rows, *_run_recoveries(ds))


def earlier_stages(ds: xr.Dataset) -> list[dict[str, Any]]:
    """Their stored descriptions, from the first on."""
    found = [json.loads(ds.attrs["experiment"])]
    while True:
        start = found[0]["settings"]["initializer"]["settings"].values()
        inner = (each for each in start if isinstance(each, dict) and each["is"] == "simulator")
        if not (stage := next(inner, None)):
            return found[:-1]
        found.insert(0, stage)


def _stages(ds: xr.Dataset, earlier: Sequence[xr.Dataset]) -> Rows:
    stages = earlier_stages(ds)
    for number, stage in enumerate(stages):
        own = stage["settings"]
        at_zero = tuple(name for name, value in own["model"]["settings"].items() if value == 0)
        yield f"stage {number}", label_of(own["model"], at_zero)
        start = label_of(own["initializer"], _STAGE_KEYS)
        yield "", f"{own['steps']:,} steps of {label_of(own['optimizer'])} from {start}"
        if len(earlier) == len(stages):
            yield "", "; ".join(text for _, text in _run_outcomes(earlier[number], named=True))


def _samples(ds: xr.Dataset) -> Rows:
    """Only where they are not simply the steps' own."""
    counts = {"labelled": ds.samples, "unlabelled": ds.get("unlabelled_samples")}
    counts["labelled on other tasks"] = ds.get("source_samples")
    listed = [f"{int(v.max()):,} {name}" for name, v in counts.items() if v is not None]
    if "epoch" in ds.coords:
        listed.append(f"{ds.epoch.values[-1]:,.4g} epochs of {ds.set_size.item():,}")
    if len(listed) > 1 or ds.prior_samples.any():
        yield "samples", f"by the last step: {', '.join(listed)}"


def _run_settings(ds: xr.Dataset) -> Rows:
    setting = {name: value.item() for name, value in ds.coords.items() if value.ndim == 0}
    stored = json.loads(ds.attrs["experiment"])["settings"]
    model = [setting["activation"]] * ("labelled" not in setting) + [f"d = {setting['d']:,}"]
    usual = {"noise": 0, "teacher": setting["activation"], "loss": "square", "model": "model"}
    if "width" in setting:
        model.insert(0, f"{setting.pop('model')}, width {setting['width']}")
    if setting["teacher"] in ("none", setting.get("training_set")):
        del setting["teacher"]
    for name in ("lam", "eta", "noise", "noise_dof", "teacher", "loss", *_DATA, "model"):
        value = setting.get(name, usual.get(name))
        if value != usual.get(name) and not (isinstance(value, float) and np.isnan(value)):
            model.append(f"{name} = {value:g}" if isinstance(value, float) else f"{name} = {value}")
    yield "model", ", ".join(model)
    if stored["model"]["settings"].get("activation", {}).get("derivative") == "finite differences":
        yield "", "the derivative is by finite differences, good to about 1e-10"

    stages = len(earlier_stages(ds))
    start = label_of(stored["initializer"], _STAGE_KEYS) if stages else setting["initializer"]
    yield "start", start + f", after stage {stages - 1}" * bool(stages)
    if stored["initializer"]["settings"].get("sign") == "spike":
        yield "", _ORACLE
    schedule = "" if setting["step_schedule"] == "constant" else f", {setting['step_schedule']}"
    size = f"step size {setting['step_size']:g} (delta = {setting['delta']:g}){schedule}"
    sizes = [] if np.isnan(setting["step_size"]) else [size]  # optax keeps its own
    yield "optimizer", ", ".join([setting["optimizer"], *sizes, f"batch {setting['batch']}"])
    records = f"{ds.sizes['step']:,} records"
    yield "steps", f"{setting['steps']:,} (time {ds.time.values[-1]:g}), {records}"
    yield from _provenance(ds, ds.attrs["engine"])


def _run_outcomes(ds: xr.Dataset, named: bool = False) -> Rows:
    yield _statuses(ds)
    if (pending := ds.status.values == "unfinished").any():
        slowest = ds.steps_done.values[pending].min()
        yield "", f"the slowest is at step {slowest:,}: resume to go on"
    finals = ranked_finals(ds, headline_of(ds)).dropna("replica")
    if finals.size:
        low, median, high = map(_number, over_replicas(finals, [0.1, 0.5, 0.9]).values)
        among = f" of the {finals.size:,} that have one" * (finals.size < ds.status.size)
        name = f"{'latest' if pending.any() else 'final'} {spelt(ds, headline_of(ds))}"
        yield name, f"{name}: " * named + f"median {median}, 10% to 90%: {low} to {high}{among}"
    if "population_loss" in ds and "step" in ds.dims and not pending.any():
        losses = ds.population_loss.isel(step=-1).where(~has_diverged(ds), np.inf)
        if losses.notnull().all():
            yield "", f"median population loss {_number(over_replicas(losses, 0.5).item())}"
    if "test_accuracy_final" in ds and ds.test_accuracy_final.notnull().any():
        accuracy = over_replicas(ranked_finals(ds, "test_accuracy"), 0.5).item()
        yield "", f"median test accuracy {_number(accuracy)}"


def _run_recoveries(ds: xr.Dataset) -> Rows:
    if "passed" not in ds:
        return
    yield from _watching(ds)
    chance, median = analysis.recovery_probability(ds), analysis.passage_quantile(ds).estimate
    touches = ds.passage_step.count("replica")
    counts = chance.recovered, chance.undecided, chance.replicas
    others = [name for name in median.dims if name != "level"]  # a passage for each direction
    for index in list(np.ndindex(median.shape))[:_MOST_ROWS]:
        at = dict(zip(median.dims, index, strict=True))
        level, recovered, undecided, begun, step, touched = (
            column.isel(at, missing_dims="ignore").item()
            for column in (ds.level, *counts, median, touches)
        )
        text = f"recovered by {recovered:,} of {ds.status.size:,}"
        if undecided := undecided + ds.status.size - begun:
            text += f" so far, with {undecided:,} undecided"
        else:
            text += f", median step {step:,.0f}" * math.isfinite(step)
            text += f"; {touched - recovered:,} more only touched it" * int(touched > recovered)
        where = cell_name(median, others, [at[name] for name in others])
        yield f"level {level:g}", f"{where}: " * bool(where) + text
    if median.size > _MOST_ROWS:
        yield "", f"and {median.size - _MOST_ROWS:,} more: see spikesim.analysis"


def _watching(ds: xr.Dataset) -> Rows:
    words = []
    if "passage_watched" in ds and not ds.passage_of.ndim:
        words.append(f"of {ds.passage_of.item()}, watched at the records only")
    hold = ds.get("passage_hold", xr.DataArray(0))
    if hold.any() and not hold.ndim:
        words.append(f"held for {hold.item():,} steps")
    if ((ds.status == "stopped") & ~hold.fillna(0).astype(bool)).any():
        words.append("stopped at the first touch, which may not have lasted")
    if words:
        yield "passages", ", ".join(words)


def _sweep(ds: xr.Dataset, earlier: Sequence[xr.Dataset]) -> list[str]:
    stages = [(f"stage {number}", _statuses(stage)[1]) for number, stage in enumerate(earlier)]
    rows = *_sweep_settings(ds), *stages, *_sweep_outcomes(ds), *_watching(ds), *_exponents(ds)
    return [*_aligned(*rows), "", *_table(ds)]


def _listed(values: list[Any]) -> str:
    words = list(map(as_text, values))
    shown = words if len(words) <= 8 else [*words[:3], "...", f"{words[-1]} ({len(words)})"]
    return ", ".join(shown)


def _sweep_settings(ds: xr.Dataset) -> Rows:
    dims = grid_dimensions(ds)
    yield "sweep", f"{ds.error.size:,} cells of {ds.sizes.get('replica', 1):,} replicas"
    for name in dims:
        yield "", f"{name}: {_listed(ds[name].values.tolist())}"
    built = ds.experiment.values != ""
    shared = []
    for name in (name for name in _SETTINGS if name in ds.coords and name not in dims):
        values = set(map(as_text, ds[name].values[built].tolist()))
        shared += [f"{name} = {values.pop()}"] if len(values) == 1 and values != {"nan"} else []
    yield "in all", ", ".join(shared) or "no setting is the same"
    starts = (json.loads(text)["settings"]["initializer"] for text in ds.experiment.values[built])
    if any(start["settings"].get("sign") == "spike" for start in starts):
        yield "", _ORACLE
    yield from _provenance(ds, ", ".join(sorted(set(ds.engine.values.ravel()) - {""})))


def _sweep_outcomes(ds: xr.Dataset) -> Rows:
    yield _statuses(ds)
    if "shard" in ds.attrs:
        yield "", f"this is the shard {ds.attrs['shard']}: join it with the others by merge"
    elif (ds.status == "unfinished").any():
        yield "", "to go on, run the sweep again with if_exists='resume'"
    failed = np.argwhere(ds.error.values != "")
    for index in failed[:5]:
        yield (
            "failed",
            f"{cell_name(ds, grid_dimensions(ds), index)}: {ds.error.values[tuple(index)]}",
        )
    if len(failed) > 5:
        yield "", f"and {len(failed) - 5:,} more cells"


def _exponents(ds: xr.Dataset) -> Rows:
    if not scales_with_d(ds):
        return
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SpikesimWarning)
            fit = analysis.scaling_exponent(ds)
    except SettingError as refusal:
        yield "scaling", str(refusal)
        return
    dims, fitted = list(map(str, fit.estimate.dims)), np.argwhere(fit.estimate.notnull().values)
    over = " and ".join(json.loads(ds.attrs["tune"])) if is_tuned(ds) else tuned_over(ds, None)
    tuning = f"at the best {over}" if over else "without tuning"
    needed = "samples" if is_tuned(ds) else "median samples"
    for position, index in enumerate(fitted[:_MOST_ROWS]):
        slope, low, high = (fit[k].values[tuple(index)] for k in ("estimate", "low", "high"))
        law = f"{needed} ~ d^{slope:.2f} (95%: {low:.2f} to {high:.2f})"
        yield "" if position else "scaling", f"{law} {tuning}  {cell_name(fit, dims, index)}"
    for warning in caught if len(fitted) else ():
        yield "", str(warning.message)


def _table(ds: xr.Dataset) -> list[str]:
    final, columns = median_final(ds, headline_of(ds)), dict[str, Any]()
    if "passed" in ds:
        chance, median = analysis.recovery_probability(ds), analysis.passage_quantile(ds)
        columns = {} if "level" in chance.dims else {"level": (ds.level, _number)}
        columns["recovered"] = _fractions(chance.recovered, chance.replicas, chance.undecided), str
        columns["median step"] = median.estimate, _steps
    if final.diverged.any():
        columns["diverged"] = _fractions(final.diverged, final.replicas, 0), str
    columns[final.estimate.long_name] = final.estimate, _number
    arrays = xr.broadcast(*(array.reset_coords(drop=True) for array, _ in columns.values()))
    dims = list(map(str, arrays[0].dims))
    rows = [[*dims, *columns]]
    for index in list(np.ndindex(*arrays[0].shape))[:_MOST_ROWS]:
        row = [as_text(arrays[0][k].values[i].item()) for k, i in zip(dims, index, strict=True)]
        shown = zip(columns.values(), arrays, strict=True)
        rows.append(row + [show(array.values[index]) for (_, show), array in shown])
    return _columns(rows, arrays[0].size, "spikesim.analysis")


def _search(ds: xr.Dataset) -> list[str]:
    rows = [("search", f"{ds.estimate.long_name}, of {ds.sizes['replica']:,} fresh replicas")]
    for name, (low, high) in json.loads(ds.attrs["tune"]).items():
        rows.append(("tuned", f"{name}, first tried from {low:g} to {high:g}"))
    rows.append(("steps spent", f"{ds.steps_spent.sum().item():,.0f}"))
    rows.append(("seed", ds.attrs["seed"]))
    if note := ds.attrs.get("approximation"):
        rows.append(("approximate", note))
    for index in np.argwhere(ds.error.values != "")[:5]:
        name = cell_name(ds, grid_dimensions(ds), index)
        rows.append(("failed", f"{name}: {ds.error.values[tuple(index)]}"))
    if ds.needed.isnull().any():
        rows.append(("unfinished", "to go on, run it again with if_exists='resume'"))
    table = analysis.table(ds)
    shown = dict.fromkeys(["estimate", "low", "high"], _steps)
    shown |= {name: _number for name in table if name.startswith("best_")}
    cells = [
        [shown.get(name, as_text)(value) for name, value in row.items()]
        for row in table.head(_MOST_ROWS).to_dict("records")
    ]
    lines = _columns([list(table), *cells], len(table), "spikesim.analysis.table")
    return [*_aligned(*rows, *_exponents(ds)), "", *lines]


def _fractions(*counts: Any) -> xr.DataArray:
    return xr.apply_ufunc(_fraction, *counts, vectorize=True, output_dtypes=[object])


def _fraction(some: int, replicas: int, undecided: int) -> str:
    if undecided == replicas:
        return "-"
    return f"{some:,} of {replicas:,}" + (f", {undecided:,} undecided" if undecided else "")


def _number(value: float) -> str:
    return "-" if math.isnan(value) else "diverged" if math.isinf(value) else f"{value:.4g}"


def _steps(value: float) -> str:
    return "-" if math.isnan(value) else "not reached" if value == math.inf else f"{value:,.0f}"
