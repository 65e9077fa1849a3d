"""`sweep`: plan, compute, save and report."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import xarray as xr

from .._run.progress import Meter
from .._run.request import Request
from .._run.session import salvage, warn_if_not_replaced
from .._run.signals import Signals
from .._run.simulator import Simulator
from .._spec.checks import flag
from .._spec.description import running
from .._storage import Writer
from .._storage.disk import PathLike
from .axes import Axes, Shard, as_shard, read_axes
from .checks import check_build
from .plan import Plan, resumable
from .reports import Audience, Reports
from .scheduler import Scheduler
from .workers import workers_of


def sweep(
    build: Callable[..., Simulator],
    grid: Mapping[str, Iterable[object]],
    *,
    replicas: int = 1,
    seed: int | None = None,
    out: PathLike | None = None,
    if_exists: Literal["error", "overwrite", "resume"] = "error",
    executor: object = None,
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
    check_build(build)
    axes, common_seed = read_axes(grid), flag("common_seed", common_seed)
    request = Request(replicas=replicas, seed=seed, out=out, if_exists=if_exists, progress=progress)  # type: ignore[arg-type]
    share = None if shard is None else as_shard(shard)
    return run_sweep(build, axes, request, executor, common_seed, Audience(request.out), share)


def run_sweep(
    build: Callable[..., Simulator],
    axes: Axes,
    request: Request,
    executor: object,
    common_seed: bool,
    audience: Audience,
    shard: Shard | None = None,
) -> xr.Dataset:
    """`sweep`, once its arguments are checked."""
    target = Writer(request.out, request.if_exists) if request.out else contextlib.nullcontext()
    with target as writer:
        saved = writer.take_previous() if writer else None
        old = resumable(saved, axes, request, common_seed, shard) if saved else None
        plan = Plan(build, axes, request, common_seed, shard, old)
        return run_plan(plan, writer, executor, audience, request.progress)


def run_plan(
    plan: Plan, writer: Writer | None, executor: object, audience: Audience, progress: bool | None
) -> xr.Dataset:
    """Compute what the plan lacks, and close the writer."""
    workers = workers_of(executor)
    scheduler = Scheduler(plan, workers, Reports(plan, audience))
    simulators = (job.stages[-1].simulator for job in plan.jobs)
    with Signals() as signals, running(*simulators), contextlib.closing(workers):
        _compute(plan, scheduler, writer, signals, progress)
    if writer:
        writer.close()  # now, since a signal may end the process below
    dataset = plan.result()
    if signals.received:
        scheduler.reports.tell_of_interruption()
        if signals.ends_process:
            workers.abandon()
        signals.pass_on(dataset)
    scheduler.reports.give_warnings()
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
