"""`sample_complexity`: the labels that a method needs at its best setting."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from .._run.request import Request
from .._run.simulator import Simulator
from .._run.stages import stage_of
from .._spec.checks import real
from .._spec.errors import SettingError, notify, warn
from .._storage import Saved, Writer
from .._storage.checkpoint import versions
from .._storage.datasets import as_result
from .._storage.disk import PathLike
from .._storage.names import attributes
from .._sweep import axes as ax
from ..analysis._cells import START_COSTS, places
from ..analysis._estimates import agreed, lower_limit, quantile_bounds, tail_of, upper_limit
from ..analysis._recovery import measured
from ..analysis._tuning import needed_name
from .cells import Cell, saved_errors
from .driver import Study
from .recovery import FewestLabels, passage_of, watched_in
from .sets import SmallestSet, size_name

_LONG_NAMES = {
    "low": "low end of the interval",
    "high": "high end of the interval",
    "solved": "whether some setting was enough within the steps",
    "at_edge": "whether a better setting may lie where the search could not go",
    "diverged": "replicas that diverged at the best setting",
    "passage_hold": "the FirstPassage's hold",
    "unlabelled_samples": "unlabelled samples that the median start used",
    "source_samples": "labelled samples of other tasks that the median start used",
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
_YIELDING = {"level", *START_COSTS}  # variables whose place a grid name may take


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

    A tuned name may set the size of the training set, as in `Finite(n)`. The answer is then the
    smallest set on which enough replicas are recovered at the end of their steps.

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
        `unlabelled_samples` and `source_samples` are what its start used besides those labels.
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
    q = real("quantile", quantile, 0.001, 0.999)
    request = Request(replicas=replicas, seed=seed, out=out, if_exists=if_exists, progress=progress)  # type: ignore[arg-type]
    result = _LabelStudy(build, grid, tune, request, q).run(executor)
    _warn_of_gaps(result)
    return result


class _LabelStudy(Study):
    _caller, _free = "sample_complexity", ("steps", "record")
    _variables = {*_LONG_NAMES, "estimate", "replica", "status", "record"} - _YIELDING

    def __init__(
        self,
        build: Callable[..., Simulator],
        grid: Mapping[str, Iterable[object]],
        tune: Mapping[str, tuple[float, float]],
        request: Request,
        q: float,
    ) -> None:
        super().__init__(build, grid, tune, request)
        self._levels = {name: _level(example, name) for name, example in self._examples.items()}
        self._watched = {name: watched_in(example) for name, example in self._examples.items()}
        problems = (stage_of(example).experiment.problem for example in self._examples.values())
        labelled = any(problem.objective.labelled for problem in problems)
        self._q, self._unit = q, "samples" if labelled else "unlabelled_samples"
        self._goals = {cell: self._new_goal(cell) for cell in self._cells if cell.example}

    def _new_goal(self, cell: Cell) -> FewestLabels | SmallestSet:
        asked = self._q, self._unit, self._replicas
        name = size_name(cell)
        return SmallestSet(cell, name, *asked) if name else FewestLabels(cell, *asked)

    def _goal(self, cell: Cell) -> FewestLabels | SmallestSet:
        return self._goals[cell]

    def _question(self) -> dict[str, Any]:
        return super()._question() | {"quantile": self._q, "unit": self._unit}

    def _resume(self, saved: Saved) -> None:
        super()._resume(saved)
        if saved.version >= 4:
            return
        passages = filter(None, map(passage_of, self._examples.values()))
        if not all(passage.hold for passage in passages):
            raise _needs_release(
                self._request, "counted a short stay beyond the level as a recovery"
            )
        if any(isinstance(goal, SmallestSet) for goal in self._goals.values()):
            raise _needs_release(self._request, "did not seek the smallest set")
        # With a hold, format 3 has the same trials, but for `at_most` and the start's cost.
        unknown = dict.fromkeys(START_COSTS, math.nan)
        self._log = {k: unknown | {"at_most": e.get("needed")} | e for k, e in self._log.items()}

    def _save(self, writer: Writer) -> None:
        writer.write_snapshot([self._result()], {})

    def _result(self) -> xr.Dataset:
        cells, count, goals = self._cells, self._replicas, self._goals
        finished = {cell: goals[cell].answer() for cell in cells if cell.is_finished}
        dims, shape = tuple(self._axes), tuple(map(len, self._axes.values()))

        def over_grid(values: object, *inner: str) -> xr.Variable:
            array = np.array(values)
            return xr.Variable((*dims, *inner), array.reshape(shape + array.shape[1:]))

        def answers(name: str, missing: object, *inner: str) -> xr.Variable:
            values = [finished[c][1][name] if c in finished else missing for c in cells]
            return over_grid(values, *inner)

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
        allowed = [goals[cell].least_allowed if cell in goals else math.inf for cell in cells]
        bound = np.minimum(low, over_grid(allowed))
        at_edge = over_grid([cell in finished and cell.goal.search.at_edge for cell in cells])
        data = {"estimate": estimate, "low": low.where(estimate != math.inf, bound), "high": high}
        for k, name in enumerate(self._ranges):
            best = over_grid([finished[c][0][k] if c in finished else math.nan for c in cells])
            data[f"best_{name}"] = best.astype(float).where(solved)
        texts = [json.dumps(self._experiments[c.name]) if c.example else "" for c in cells]
        data |= {
            "solved": solved,
            "at_edge": solved & (at_edge | (bound < low)),
            **{name: answers(name, math.nan) for name in START_COSTS},
            "diverged": answers("diverged", 0),
            "passage_hold": answers("passage_hold", 0),
            "steps_spent": over_grid([float(cell.steps_spent) for cell in cells]),
            **times,
            "watched": over_grid([self._watched.get(cell.name, "") for cell in cells]),
            "engine": answers("engine", ""),
            "error": over_grid(saved_errors(cells)),
            "experiment": over_grid(texts),
            "level": over_grid([self._levels.get(cell.name, math.nan) for cell in cells]),
        }
        data = {name: variable for name, variable in data.items() if name not in dims}
        names = _LONG_NAMES | {f"best_{name}": f"best {name}" for name in self._ranges}
        names["estimate"] = needed_name(self._unit, self._q)
        for name, variable in data.items():
            variable.attrs = {"long_name": names[name]}
        notes = versions() | self._question() | {"seed": str(self._seed)}
        rough = (entry for _, entry in finished.values() if entry["engine"] == "diffusion")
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
        notify(
            f"no setting was enough{places(unsolved)}, so `low` is a bound. Allow more steps, or a "
            "larger training set."
        )


def _level(simulator: Simulator, name: str) -> float:
    where = f"for {name} " if name else ""
    if not (passage := passage_of(simulator)):
        raise SettingError(
            f"{where}nothing says when the task is learnt: add the observer FirstPassage(level)"
        )
    if np.size(passage.level) > 1:
        raise SettingError(
            "each level has its own best setting, so give FirstPassage one level, and put the "
            "levels in the grid"
        )
    return float(np.ravel(passage.level)[0])


def _needs_release(request: Request, fault: str) -> SettingError:
    return SettingError(
        f"cannot resume {request.out}: spikesim 0.3.0 began it, and {fault}. Finish it with "
        "spikesim 0.3.0, or save to another path."
    )
