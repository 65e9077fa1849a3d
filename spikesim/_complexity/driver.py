"""`sample_complexity`: run the cells' trials as sweeps, log them, and put the answers together."""

import contextlib
import functools
import hashlib
import json
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from .._run import parents
from .._run.progress import LOG_SECONDS
from .._run.request import Request, fresh_seed
from .._run.simulator import Simulator
from .._run.stages import stage_of, stages_of
from .._spec.checks import real
from .._spec.description import describe, differences
from .._spec.errors import SettingError, SpikesimError, SpikesimWarning, notify, warn
from .._spec.migration import upgraded
from .._storage import Saved, Writer
from .._storage.checkpoint import versions
from .._storage.datasets import as_result
from .._storage.disk import PathLike
from .._storage.names import attributes
from .._sweep import axes as ax
from .._sweep.checks import check_build
from .._sweep.driver import run_sweep
from .._sweep.reports import Audience
from .._training.observers import FirstPassage
from ..analysis._cells import places
from ..analysis._estimates import agreed, lower_limit, quantile_bounds, tail_of, upper_limit
from ..analysis._recovery import measured
from ..analysis._tuning import needed_name
from .cells import Cell, Entry, cut_to, entries_of
from .search import MEASURING, Range, read_ranges

_LONG_NAMES = {
    "low": "low end of the interval",
    "high": "high end of the interval",
    "solved": "whether some setting was enough within the steps",
    "at_edge": "whether a better setting may lie where the search could not go",
    "diverged": "replicas that diverged at the best setting",
    "passage_hold": "the FirstPassage's hold",
    "steps_spent": "steps of all replicas, in the search and the measurement",
    "needed": "samples until as many replicas as this one's rank were recovered, or infinity",
    "at_least": "the least that they can be, between the looks or beyond the last",
    "at_most": "the most that they can be",
    "level": "passage level",
    "watched": "the variable that was to reach the level",
    "engine": "engine",
    "error": "why the cell failed, if it did",
    "experiment": "the cell's experiment at an end of the first guess, as JSON",
}


def sample_complexity(
    build: Callable[..., Simulator],
    grid: Mapping[str, Iterable[object]],
    *,
    tune: Mapping[str, tuple[float, float]],
    quantile: float = 0.5,
    replicas: int = 64,
    seed: int | None = None,
    out: PathLike | None = None,
    if_exists: Literal["error", "overwrite", "resume"] = "error",
    executor: Any = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """How many labelled samples training needs to reach a level, with a setting tuned for that.

    The setting is usually the step size. Each combination of the grid's values, or cell, has its
    own search, on a log scale. New replicas then measure the chosen setting, so the luck of the
    search does not enter the estimate. The labels needed mean what they do in
    `analysis.samples_to_recover`.

    Args:
        build: Takes a value for each name in `grid` and `tune`, and returns a `Simulator` with a
            `FirstPassage`. Its `steps` are the most that a replica may take.
        grid: Names, and for each a list of values, as in `sweep`. With {} there is one cell.
        tune: One or two names, and for each a first guess (low, high), which the search may leave.
            A setting that takes no fractions needs two ints, as in {"batch": (1, 64)}.
        quantile: The share of the replicas that must be recovered.
        replicas: The number of independent runs for the estimate. The search takes fewer.
        seed: A cell's answer depends on this and its own values, whatever else is in the grid.
        out: A NetCDF file, in which the work is saved as it goes.
        if_exists: "error", "overwrite", or "resume" to compute only what the file lacks.
        executor: A `concurrent.futures` executor or a Dask `Client`. It never changes the result.
        progress: Whether to report progress. By default long searches do.

    Returns:
        A Dataset over the grid. `estimate` is the number of samples, with a 95% interval from `low`
        to `high`. `best_<name>` is each tuned value, and `steps_spent` is what the cell cost.
        Where a cell is not `solved` the estimate is infinite, and `low` is a bound. An
        `Autoencoder` takes no labels, so its unlabelled samples are counted.

    Example:
        >>> def build(d, delta):
        ...     parts = Model("tanh", d), Fixed(0.1), SphericalSGD(delta=delta)
        ...     return Simulator(*parts, steps=200 * d, observers=[FirstPassage(0.9)])
        >>> ds = sample_complexity(build, {"d": [20, 80]}, tune={"delta": (0.1, 1.0)}, seed=0)
        >>> ds.estimate.dims, ds.best_delta.dims, ds.solved.values
        (('d',), ('d',), array([ True,  True]))
    """
    check_build(build)
    axes = {} if isinstance(grid, Mapping) and not grid else ax.read_axes(grid)
    ranges, q = read_ranges(tune), real("quantile", quantile, 0.001, 0.999)
    _check_names(axes, ranges)
    request = Request(replicas=replicas, seed=seed, out=out, if_exists=if_exists, progress=progress)  # type: ignore[arg-type]
    with Writer(request.out, if_exists) if request.out else contextlib.nullcontext() as writer:
        saved = writer.take_previous() if writer else None
        study = _Study(build, axes, ranges, q, request, saved)
        try:
            study.compute(executor, writer)
        except (KeyboardInterrupt, SpikesimError) as error:
            error.dataset = study.result()  # type: ignore[union-attr]
            raise
    result = study.result()
    _warn_of_gaps(result)
    return result


def _check_names(axes: ax.Axes, ranges: dict[str, Range]) -> None:
    taken = {*_LONG_NAMES, "estimate", "replica", "status", "record"} - {"level"}
    for name in axes:
        if name in ranges:
            raise SettingError(f"{name!r} is in both grid and tune: keep one")
        if name in taken or name.startswith("best_"):
            raise SettingError(f"the grid name {name!r} is a variable of the result. Rename it.")


class _Study:
    def __init__(
        self,
        build: Callable[..., Simulator],
        axes: ax.Axes,
        ranges: dict[str, Range],
        q: float,
        request: Request,
        saved: Saved | None,
    ) -> None:
        self._axes, self._ranges, self._q, self._request = axes, ranges, q, request
        self._cells = [
            Cell(
                ax.spelt(dict(sorted(axes.items())), address),
                functools.partial(build, **ax.arguments(axes, address)),
                ranges,
                q,
                request.replicas,
            )
            for address in ax.addresses(axes)
        ]
        examples = {cell.name: cell.example for cell in self._cells if cell.example}
        if not examples:
            first = self._cells[0]
            raise SettingError(
                f"build failed for every cell, given {', '.join([*axes, *ranges])}: {first.error}"
            ) from first.cause
        for example in examples.values():
            parents.check_spares_parent(stages_of(example), request.out)
        labelled = any(stage_of(e).experiment.problem.objective.labelled for e in examples.values())
        self._unit = "samples" if labelled else "unlabelled_samples"
        self._experiments = {name: describe(example) for name, example in examples.items()}
        self._seed = fresh_seed() if request.seed is None else request.seed
        self._log: dict[str, Entry] = {}
        self._audience = Audience(request.out, sees_cells=False)
        if saved:
            self._resume(saved)

    def _question(self) -> dict[str, object]:
        ranges = {name: [span.low, span.high] for name, span in self._ranges.items()}
        return {"tune": json.dumps(ranges), "quantile": self._q, "unit": self._unit}

    def _resume(self, saved: Saved) -> None:
        path, old = self._request.out, saved.dataset.attrs
        if not (stored := saved.search_log):
            raise SettingError(
                f"cannot resume {path}: it is no file that sample_complexity wrote. "
                "Save to another path."
            )
        asked = self._question() | ({} if self._request.seed is None else {"seed": str(self._seed)})
        changes = [
            f"{k} was {old[k]} and is now {now}" for k, now in asked.items() if old[k] != now
        ]
        names = {cell.name for cell in self._cells}
        for name, then in stored["experiments"].items():
            then = upgraded(then)
            if name not in names:
                changes.append(f"the grid no longer has the cell {name}")
            elif now := self._experiments.setdefault(name, then):
                free = {key: now["settings"][key] for key in ("steps", "record")}
                changes += differences(then | {"settings": then["settings"] | free}, now)
        if changes:
            raise SettingError(
                f"cannot resume {path}, which holds a different experiment: {changes[0]}. The grid "
                "may grow, and replicas and steps may change. Restore the rest, or save to "
                "another path."
            )
        passages = (o for cell in self._cells if cell.example for o in cell.example.observers)
        if saved.version < 4 and any(isinstance(o, FirstPassage) and not o.hold for o in passages):
            raise SettingError(
                f"cannot resume {path}: spikesim 0.3.0 began it, and counted a short stay beyond "
                "the level as a recovery. Finish it with spikesim 0.3.0, or save to another path."
            )
        # With a hold, format 3 has the same trials, but for `at_most`.
        trials = {key: {"at_most": e.get("needed")} | e for key, e in stored["trials"].items()}
        self._seed, self._log = int(old["seed"]), trials if saved.version < 4 else stored["trials"]

    def compute(self, executor: Any, writer: Writer | None) -> None:
        wanted, due = self._request.progress, time.monotonic() + LOG_SECONDS
        while True:
            for cell in self._cells:
                cell.catch_up(self._log)
            if writer:
                log = {"experiments": self._experiments, "trials": self._log}
                writer.write_search(self.result(), log)
            if not (waiting := [cell for cell in self._cells if cell.waiting]):
                break
            # Cells that are ahead wait, so that their next stage is one sweep with the others'.
            stage = min(cell.waiting[0].stage for cell in waiting)
            if wanted or (wanted is None and time.monotonic() > due):
                self._report(stage)
                due = time.monotonic() + LOG_SECONDS
            self._run([c for c in waiting if c.waiting[0].stage == stage], executor, writer)
        if writer:
            writer.discard_rounds()

    def _report(self, stage: int) -> None:
        doing = f"search, stage {stage + 1} of {MEASURING}" if stage < MEASURING else "measuring"
        ahead = sum(not cell.waiting or cell.waiting[0].stage > stage for cell in self._cells)
        spent = sum(cell.steps_spent for cell in self._cells)
        with contextlib.suppress(OSError, ValueError):  # a closed pipe must not end the work
            print(
                f"spikesim: {doing}: {ahead:,} of {len(self._cells):,} cells done, "
                f"{spent:.3g} steps so far",
                file=sys.stderr,
                flush=True,
            )

    def _run(self, cells: list[Cell], executor: Any, writer: Writer | None) -> None:
        """One sweep. Rivals share their random numbers, and each stage has new ones."""
        stage, _, replicas, *_ = cells[0].waiting[0]
        keyed = {cell.key(trial): (cell, trial) for cell in cells for trial in cell.waiting}
        keys = [key for key in keyed if key not in self._log]
        # A sweep takes a cell's seed from its label.
        labels = {f"({keyed[key][0].name})" if stage == MEASURING else key: key for key in keys}
        seed = ax.cell_seed(self._seed, frozenset({("stage", str(stage))}))
        name = hashlib.sha256(json.dumps([seed, keys]).encode()).hexdigest()[:24]

        def build(trial: str) -> Simulator:
            cell, planned = keyed[labels[trial]]
            return cut_to(cell.build(planned.setting), planned)

        request = Request(
            replicas=replicas,
            seed=seed,
            out=writer.round_path(name) if writer else None,
            if_exists="resume",
            progress=False if self._request.progress is False else None,
        )
        axes = ax.read_axes({"trial": list(labels)})
        with warnings.catch_warnings(action="ignore", category=SpikesimWarning):  # of bad settings
            ds = run_sweep(build, axes, request, executor, stage < MEASURING, self._audience)
        errors = dict(zip(keys, ds.error.values.tolist(), strict=True))
        for key, error in errors.items():
            if error:
                keyed[key][0].fail(error)
        if (ds.status == "unfinished").any():  # a signal came, and the user's handler returned
            raise SpikesimError("the search was interrupted")
        if sound := {k: key for k, key in enumerate(keys) if not errors[key]}:
            trials = [keyed[key] for key in sound.values()]
            entries = entries_of(ds.isel(trial=list(sound)), trials, self._unit)
            self._log |= dict(zip(sound.values(), entries, strict=True))

    def result(self) -> xr.Dataset:
        cells, count = self._cells, self._request.replicas
        dims, shape = tuple(self._axes), tuple(map(len, self._axes.values()))

        def over_grid(values: object, *inner: str) -> xr.Variable:
            array = np.array(values)
            return xr.Variable((*dims, *inner), array.reshape(shape + array.shape[1:]))

        def answers(name: str, missing: object, *inner: str) -> xr.Variable:
            return over_grid([c.answer[name] if c.answer else missing for c in cells], *inner)

        coords = {k: (k, ax.coordinate(axis), attributes(k)) for k, axis in self._axes.items()}
        times = {
            k: answers(k, [math.nan] * count, "replica") for k in ("needed", "at_least", "at_most")
        }
        measurement, tail = measured(xr.Dataset(times, coords)), tail_of(0.95)
        estimate = over_grid(np.ravel(agreed(*quantile_bounds(measurement, self._q))))
        low, high = (
            over_grid(np.ravel(limit(measurement, self._q, tail))).where(answers("steps", -1) >= 0)
            for limit in (lower_limit, upper_limit)
        )
        solved = estimate < math.inf
        # A setting that ran out of steps on fewer samples than these may yet be better.
        bound = np.minimum(low, over_grid([cell.least_allowed for cell in cells]))
        at_edge = over_grid([bool(cell.answer) and cell.search.at_edge for cell in cells])
        data = {"estimate": estimate, "low": low.where(estimate != math.inf, bound), "high": high}
        for k, name in enumerate(self._ranges):
            best = over_grid([cell.chosen[k] if cell.answer else math.nan for cell in cells])
            data[f"best_{name}"] = best.astype(float).where(solved)
        texts = [json.dumps(self._experiments[c.name]) if c.example else "" for c in cells]
        data |= {
            "solved": solved,
            "at_edge": solved & (at_edge | (bound < low)),
            "diverged": answers("diverged", 0),
            "passage_hold": answers("passage_hold", 0),
            "steps_spent": over_grid([float(cell.steps_spent) for cell in cells]),
            **times,
            "watched": over_grid([cell.watched for cell in cells]),
            "engine": answers("engine", ""),
            "error": over_grid([cell.error for cell in cells]),
            "experiment": over_grid(texts),
        }
        if "level" not in dims:
            data["level"] = over_grid([cell.level for cell in cells])
        names = _LONG_NAMES | {f"best_{name}": f"best {name}" for name in self._ranges}
        names["estimate"] = needed_name(self._unit, self._q)
        for name, variable in data.items():
            variable.attrs = {"long_name": names[name]}
        notes = versions() | self._question() | {"seed": str(self._seed)}
        rough = (c.answer for c in cells if c.answer and c.answer["engine"] == "diffusion")
        if answer := next(rough, None):
            notes["approximation"] = answer["approximation"]
        return as_result(xr.Dataset(data, coords, notes))


def _warn_of_gaps(result: xr.Dataset) -> None:
    if (failed := result.error != "").any():
        first = result.error.values[failed.values].flat[0]
        warn(
            f"the search failed{places(failed)}: {first.rstrip('.')}. `error` holds each reason, "
            "and if_exists='resume' tries again."
        )
    if result.at_edge.any():
        warn(
            f"the search was at a limit{places(result.at_edge)}, so fewer samples may be enough. "
            "Give every setting the steps for as many samples, and a first guess nearer the best. "
            "Check that build accepts the values next to it."
        )
    if (unsolved := result.estimate == math.inf).any():
        notify(f"no setting was enough{places(unsolved)}, so `low` is a bound. Allow more steps.")
