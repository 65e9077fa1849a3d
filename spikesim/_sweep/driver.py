"""`sweep`: plan, compute, save and report."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import xarray as xr

from .._run.progress import Meter
from .._run.request import Request
from .._run.session import salvage, warn_if_not_replaced
from .._run.signals import Signals
from .._run.simulator import Simulator
from .._spec.checks import flag
from .._spec.description import running
from .._spec.errors import SettingError, notify
from .._storage import Writer
from .._storage.disk import PathLike
from .axes import as_shard, read_axes
from .plan import Plan
from .scheduler import Scheduler
from .workers import workers_of


def sweep(
    build: Callable[..., Simulator],
    grid: Mapping[str, Iterable[Any]],
    *,
    replicas: int = 1,
    seed: int | None = None,
    out: PathLike | None = None,
    if_exists: Literal["error", "overwrite", "resume"] = "error",
    executor: Any = None,
    common_seed: bool = False,
    progress: bool | None = None,
    shard: tuple[int, int] | None = None,
) -> xr.Dataset:
    """Run a `Simulator` for every combination of a grid's values, as one result.

    Each combination is a cell. One that raises gets the status "failed" and a warning, and the
    others go on.

    Args:
        build: Takes a value for each of the grid's names, and returns the cell's `Simulator`.
        grid: Names, and for each a list of numbers, texts or parts.
        replicas: The number of independent runs in each cell.
        seed: A cell's own seed comes from this and its values, whatever else is in the grid.
        out: A NetCDF file, in which the sweep is saved as it goes.
        if_exists: "error", "overwrite", or "resume" to compute only what the file lacks.
        executor: A `concurrent.futures` executor or a Dask `Client`. By default a thread for each
            core. It never changes the result.
        common_seed: Give every cell `seed` itself, for paired comparisons.
        progress: Whether to show a display. By default long sweeps do.
        shard: (index, count): compute only this share, for one job of an array. The index counts
            from 0. `merge` joins the shards.

    Returns:
        A run's Dataset with the grid's dimensions in front, and `record` in place of `step`.

    Example:
        >>> def build(d, delta):
        ...     return Simulator(Model("tanh", d), Uniform(), SphericalSGD(delta=delta), steps=100)
        >>> ds = sweep(build, {"d": [20, 40, 80], "delta": [0.1, 0.2]}, replicas=4, seed=0)
        >>> dict(ds.m1.sizes)
        {'d': 3, 'delta': 2, 'replica': 4, 'record': 101}
    """
    if not callable(build):
        raise SettingError(
            "build must be a function that takes the grid's names and returns a Simulator, "
            f"not {type(build).__name__}"
        )
    axes, common_seed = read_axes(grid), flag("common_seed", common_seed)
    request = Request(replicas=replicas, seed=seed, out=out, if_exists=if_exists, progress=progress)  # type: ignore[arg-type]
    own, path = None if shard is None else as_shard(shard), request.out
    with Writer(path, request.if_exists) if path else contextlib.nullcontext() as writer:
        workers = workers_of(executor)
        plan = Plan(
            build, axes, request, common_seed, own, writer.take_previous() if writer else None
        )
        scheduler = Scheduler(plan, workers)
        simulators = [job.stages[-1].simulator for job in plan.jobs]
        with Signals() as signals, contextlib.closing(workers), running(*simulators):
            _compute(plan, scheduler, writer, signals, request.progress)
    dataset = plan.result()
    if signals.received:
        notify(
            f"interrupted, and saved in {path}. To go on, run it with if_exists='resume'."
            if path
            else "interrupted. With out=, a sweep is saved as it goes and can be resumed."
        )
        if signals.ends_process:
            workers.abandon()
        signals.pass_on(dataset)
    scheduler.reports.give()
    warn_if_not_replaced(writer)
    return dataset


def _compute(
    plan: Plan, scheduler: Scheduler, writer: Writer | None, signals: Signals, progress: bool | None
) -> None:
    meter = Meter(progress, "steps")

    def show_and_save() -> None:
        meter.update(scheduler.total - max(scheduler.left, 0), scheduler.total, scheduler.taken)
        if writer and not signals.received:
            writer.save_if_due(lambda: plan.grid)

    try:
        with contextlib.closing(meter):
            scheduler.run(lambda: bool(signals.received), show_and_save)
        if writer:
            save = writer.save_quickly if signals.received else writer.publish
            save(lambda: plan.grid)
    except Exception as error:
        salvage(error, plan.result, writer, lambda: plan.grid)
        raise
