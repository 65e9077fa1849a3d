"""`tuned_sweep`: a sweep in which each cell has the setting that ends best."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import attrs
import numpy as np
import xarray as xr

from .._run.request import Request
from .._run.simulator import Simulator
from .._run.stages import stage_of
from .._spec.checks import nearest_match
from .._spec.errors import SettingError, SpikesimError, warn
from .._storage import Grid, Saved, Writer
from .._storage.disk import PathLike
from .._sweep import axes as ax
from .._sweep.driver import run_plan
from .._sweep.plan import Plan
from .._training.observers import reads_vectors, variable_name
from ..analysis._cells import places
from ..analysis._outcomes import over_replicas, ranked_finals, recorded_numbers
from .cells import Cell, Entry
from .driver import Study
from .search import COARSE, MEASURING, Outcome, Outcomes, Point, Search, Searching, Trial


def tuned_sweep(
    build: Callable[..., Simulator],
    grid: Mapping[str, Iterable[object]],
    *,
    tune: Mapping[str, tuple[float, float]],
    of: str | None = None,
    replicas: int = 64,
    seed: int | None = None,
    out: PathLike | None = None,
    if_exists: Literal["error", "overwrite", "resume"] = "error",
    executor: object = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """A `sweep` in which each cell has the setting that gives its best median final value.

    The setting is usually the step size. Each cell has its own search, as in `sample_complexity`.
    New replicas then run at the chosen setting, so the result owes nothing to the search's luck.
    A replica that diverges counts as the worst.

    Args:
        build: Takes a value for each name in `grid` and `tune`, and returns a `Simulator`. It may
            raise a `ValueError` for values that the search is not to try.
        grid: Names, and for each a list of values, as in `sweep`. With {} the result is one run.
        tune: One or two names, and for each a first guess (low, high), which the search may leave.
        of: A recorded variable that declares whether high or low is better. By default the
            headline, which is often an overlap.
        replicas: The number of independent runs in each cell. The search takes about 8 times as
            many, over all the settings that it tries.
        seed: A cell's result depends on this and its own values, whatever else is in the grid.
        out: A NetCDF file, in which the work is saved as it goes.
        if_exists: "error", "overwrite", or "resume" to compute only what the file lacks.
        executor: A `concurrent.futures` executor or a Dask `Client`. It never changes the result.
        progress: Whether to report progress. By default long searches do.

    Returns:
        A sweep's Dataset. Its settings also have `best_<name>` for each tuned name, and `at_edge`,
        which is true if a better setting may lie where the search could not go.

    Example:
        >>> def build(steps, delta):
        ...     parts = Model("linear", 50, noise=0.5), Uniform(), SGD(delta=delta)
        ...     return Simulator(*parts, steps=steps, observers=[TestLoss()])
        >>> tune = {"delta": (0.01, 1.0)}
        >>> ds = tuned_sweep(build, {"steps": [200, 2000]}, tune=tune, of="test_loss", seed=0)
        >>> bool(ds.best_delta[0] > ds.best_delta[1])  # a longer run is best with smaller steps
        True
    """
    request = Request(replicas=replicas, seed=seed, out=out, if_exists=if_exists, progress=progress)  # type: ignore[arg-type]
    result = _FinalStudy(build, grid, tune, request, of).run(executor)
    if result.at_edge.any():
        warn(
            f"the search was at a limit{places(result.at_edge)}, so a better setting may lie "
            "beyond it. Give a first guess nearer the best, and check that build accepts the "
            "values next to it."
        )
    return result


class _FinalSearch(Search):
    # Far from the best setting a value is flat and noisy, and does not show the way. No trial
    # fails there either, so the scan always goes beyond the guess.
    _margins = 3 * COARSE, 6 * COARSE
    # On such a plateau, the chance slope of one set of replicas would lead fine moves on and on.
    _most_moves = math.inf, math.inf, 4, 4

    def _descend(self, stage: int, outcomes: Outcomes, spacing: float = 0) -> Searching[Point]:
        """A loss is often best just short of divergence, so the last stage goes on to 4%."""
        for finer in (1, 1 / 2, 1 / 4) if stage == MEASURING - 1 else (spacing,):
            best = yield from super()._descend(stage, outcomes, finer)
        return best

    def _measure(self, point: Point, expected: float, patience: float) -> Searching[bool]:
        """That is left to the sweep."""
        yield from ()
        return True


class _BestFinal:
    """Its cost is the median final value, or minus that where high is better."""

    def __init__(self, cell: Cell, variable: str, sign: int, replicas: int) -> None:
        self._variable, self._sign = variable, sign
        self.search: Search = _FinalSearch(
            cell.ranges.values(), cell.allows, math.inf, 0.5, replicas
        )

    def cut(self, simulator: Simulator, trial: Trial) -> Simulator:
        if any(map(reads_vectors, simulator.observers)):  # it may remember the earlier records
            return simulator
        return attrs.evolve(simulator, record=())

    def entries(self, ds: xr.Dataset, trials: list[tuple[Cell, Trial]]) -> list[Entry]:
        if self._variable not in recorded_numbers(ds):
            raise SettingError(
                f"{self._variable} is not one number for each record, so it cannot be tuned for"
            )
        costs = (self._sign * ranked_finals(ds, self._variable)).fillna(np.inf)
        medians, sound = over_replicas(costs, 0.5).values, (costs < np.inf).sum("replica").values
        lives = np.median(ds.steps_done.values, -1) / ds.steps.values.clip(1)
        rows = zip(medians.tolist(), sound.tolist(), lives.tolist(), strict=True)
        return [{"cost": cost, "sound": count, "life": life} for cost, count, life in rows]

    def outcome(self, simulator: Simulator, entry: Entry) -> Outcome:
        # Among settings that diverge, the one that lasts longest is nearest to a stable one.
        shortfall = 1 - entry["life"] if entry["cost"] == math.inf else 0
        return Outcome(entry["cost"], entry["sound"], shortfall, True)


class _FinalStudy(Study):
    """Its file is a sweep's from the first, whose cells do not begin until the search has ended."""

    _caller, _free, _variables = "tuned_sweep", (), {"at_edge"}
    _stage_name = "stage of the search"  # or a grid called `stage` would repeat its replicas

    def __init__(
        self,
        build: Callable[..., Simulator],
        grid: Mapping[str, Iterable[object]],
        tune: Mapping[str, tuple[float, float]],
        request: Request,
        of: str | None,
    ) -> None:
        super().__init__(build, grid, tune, request)
        self._variable, self._sign = _judged_by(of, self._examples)
        self._stored: Grid | None = None
        self._waiting: Plan | None = None

    def _goal(self, cell: Cell) -> _BestFinal:
        return _BestFinal(cell, self._variable, self._sign, self._replicas)

    def _question(self) -> dict[str, Any]:
        return super()._question() | {"tuned_for": self._variable}

    def _resume(self, saved: Saved) -> None:
        super()._resume(saved)
        # More replicas join the sweep, and do not change the settings that were chosen.
        self._stored, self._replicas = saved.grid, saved.search_log["replicas"]
        self._stored.attributes["seed"] = str(self._seed)  # which a single run keeps in its cell

    def _catch_up(self, writer: Writer | None) -> None:
        super()._catch_up(writer)
        self._so_far()  # refuses a sweep that is too large, before the search and not after it

    def _so_far(self) -> Plan:
        self._waiting = self._waiting or self._plan()
        return self._waiting

    def _save(self, writer: Writer) -> None:
        writer.write(self._so_far().grid)

    def _result(self) -> xr.Dataset:
        return self._so_far().result()

    def _finish(self, executor: object, writer: Writer | None) -> xr.Dataset:
        audience = attrs.evolve(self._audience, sees_cells=True)
        return run_plan(self._plan(), writer, executor, audience, self._request.progress)

    def _plan(self) -> Plan:
        """The sweep at the best settings. A cell that has none yet stands at its first guess."""
        cells = list(zip(ax.addresses(self._axes), self._cells, strict=True))
        by_name = {ax.spelt(self._axes, address): cell for address, cell in cells}
        by_values = {ax.key_of(ax.arguments(self._axes, address)): cell for address, cell in cells}

        def build(**values: object) -> Simulator:
            cell = by_values[ax.key_of(values)]
            if cell.error:
                raise cell.cause or SpikesimError(cell.error)
            return cell.build(cell.goal.search.chosen if cell.is_finished else cell.corner)

        request = attrs.evolve(self._request, seed=self._seed)
        plan = Plan(build, self._axes, request, not self._axes, None, self._stored)
        plan.grid.attributes |= self._question()
        for job in plan.jobs:
            search = by_name[job.name].goal.search
            chosen = search.chosen or [math.nan] * len(self._ranges)
            best = {f"best_{k}": float(v) for k, v in zip(self._ranges, chosen, strict=True)}
            job.cell.settings = job.cell.settings | best | {"at_edge": search.at_edge}
        return plan


def _judged_by(of: str | None, examples: dict[str, Simulator]) -> tuple[str, int]:
    """The variable to tune for, and the sign that makes it a cost."""
    choices = set()
    for cell, simulator in examples.items():
        experiment = stage_of(simulator).experiment
        name = experiment.layout.headline if of is None else variable_name("of", of)
        declared = {array.name: array.better for array in experiment.layout.kept if not array.sizes}
        for observer in experiment.observers:
            declared |= observer.better
        known = [key for key, better in declared.items() if better != "neither"]
        if name not in known:
            raise SettingError(
                f"cannot tune for {name!r}: {f'the cell {cell}' if cell else 'the run'} records no "
                f"such number that says whether high or low is better.{nearest_match(name, known)} "
                f"Add an observer whose `better` declares it, or choose from {', '.join(known)}."
            )
        choices.add((name, 1 if declared[name] == "low" else -1))
    if len(choices) > 1:
        listed = " and ".join(sorted(name for name, _ in choices))
        raise SettingError(f"the cells are judged differently, by {listed}: give one as `of`")
    return choices.pop()
