"""One call of `Simulator.run`: its file, its signals, its listeners and its display."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import xarray as xr

from .._engines.choice import quicker_approximation
from .._spec.errors import SettingError, SpikesimError, StorageError, notify, warn
from .._spec.part import is_built_in
from .._storage import Checkpoint, Grid, Saved, Writer, to_dataset
from .._storage.checkpoint import versions
from .._storage.datasets import run_dataset
from . import advice, parents, resuming, stages
from .driver import Driver, Supervisor
from .ensemble import Ensemble, Index
from .events import Events, Run
from .progress import Meter
from .request import Request, fresh_seed, usable_cores
from .signals import Signals


def execute(simulator: Any, request: Request) -> xr.Dataset:
    parents.check_spares_parent(stages.stages_of(simulator), request.out)
    with Signals() as signals, contextlib.ExitStack() as stack:
        path, if_exists = request.out, request.if_exists
        writer = stack.enter_context(Writer(path, if_exists)) if path else None
        dataset = _Session(simulator, request, writer, signals).run()
    if signals.received:
        notify(advice.after_signal(simulator, writer))
        signals.pass_on(dataset)
    warn_if_not_replaced(writer)
    return dataset


def salvage(
    error: Exception,
    dataset: Callable[[], xr.Dataset],
    writer: Writer | None,
    source: Callable[[], Grid],
) -> None:
    """Keep what was computed before an error."""
    if isinstance(error, SpikesimError):
        error.dataset = dataset()
        error.add_note("What was computed is in this error's `dataset`.")
    if not writer or isinstance(error, StorageError):
        return
    counts = (s.values.get("steps_done", 0) for cell in source().cells for s in cell.stages)
    with contextlib.suppress(StorageError):
        if not writer.keeps_older_result or any(map(np.any, counts)):
            writer.publish(source)
        if not writer.keeps_older_result:
            error.add_note(f"It is saved in {writer.path}, which can be resumed.")


def warn_if_not_replaced(writer: Writer | None) -> None:
    if writer and writer.keeps_older_result:
        warn(f"nothing was computed, so {writer.path} still holds the older result")


def _plan(
    simulator: Any, request: Request, saved: Saved | None
) -> tuple[list[stages.Stage], Checkpoint]:
    """The stages, and the checkpoint to go on from. A different experiment is refused."""
    seed = fresh_seed() if request.seed is None else request.seed
    if saved:
        assert request.out
        resuming.check_is_run(request.out, saved)
        stored = saved.grid.cells[0]
        simulator, seed = resuming.spelt_as_stored(simulator, stored), int(stored.notes["seed"])
    listed = stages.stages_of(simulator)
    stages.check_sizes(listed, request.replicas)
    new = stages.first_checkpoint(listed, seed, request.replicas)
    if not saved:
        return listed, new
    found = resuming.changes(stored, new)
    if request.seed not in (None, seed):
        found.append(f"seed was {seed} and is now {request.seed}")
    if request.replicas < saved.grid.replicas:
        found.append(f"replicas was {saved.grid.replicas} and is now {request.replicas}")
    if found:
        raise SettingError(
            f"cannot resume {request.out}, which holds a different experiment: {'; '.join(found)}. "
            "Only steps and replicas may grow. Restore the rest, or save to another path."
        )
    return listed, resuming.continued(listed, stored, new, str(request.out))


class _Session(Supervisor):
    def __init__(
        self, simulator: Any, request: Request, writer: Writer | None, signals: Signals
    ) -> None:
        self._began, self.threads = time.monotonic(), request.threads or usable_cores()
        self._request, self._writer, self._signals = request, writer, signals
        saved = writer.take_previous() if writer else None
        self._stages, checkpoint = _plan(simulator, request, saved)
        self._attributes = (saved.grid.attributes if saved else {}) | versions()
        parent = None
        if parents.needs_parent(self._stages, checkpoint, request.replicas):
            parent = parents.read_parent(self._stages)
            parents.check_parent(self._stages, parent, checkpoint, request.replicas)
        elif parents.parent_path(self._stages):
            parents.check_unchanged(checkpoint, lambda: parents.read_parent(self._stages))
        self._driver = Driver(self._stages, checkpoint, range(request.replicas), parent)

        last, ensemble = self._stages[-1], self._driver.ensembles[-1]
        experiment = last.experiment
        parts = (
            experiment.model,
            experiment.initializer,
            experiment.optimizer,
            *experiment.observers,
        )
        if last.engine_reason and not all(map(is_built_in, parts)):
            notify(f"running on the {last.engine.name} engine, because {last.engine_reason}")
        self._reported = ensemble.finished()
        self._meter, self._shown_stage = Meter(request.progress, "steps"), -1
        facts = request.replicas, int(ensemble.notes["seed"]), request.out, last.engine.name
        self._events = Events(Run(last.simulator, *facts, ensemble.steps_taken), request.hooks)

    def run(self) -> xr.Dataset:
        try:
            with contextlib.closing(self._meter):
                self._events.send("run_start")
                self._driver.run(self)
            self._driver.declare_variables()
            if writer := self._writer:
                (writer.save_quickly if self._signals.received else writer.publish)(self._grid)
        except Exception as error:
            if self._driver.checkpoint().has_begun:
                salvage(error, self._dataset, self._writer, self._grid)
            raise
        dataset = self._dataset()
        try:
            self._events.send("run_end", dataset=dataset)
        except SpikesimError as error:
            error.dataset = dataset
            raise
        for message in self._driver.final_warnings:
            warn(message)
        return dataset

    def _grid(self) -> Grid:
        return Grid([self._driver.checkpoint()], self._request.replicas, {}, self._attributes)

    def _dataset(self) -> xr.Dataset:
        grid = self._grid()
        grid.cells[0].values = {name: v.copy() for name, v in grid.cells[0].values.items()}
        return to_dataset(grid)

    def must_stop(self) -> bool:
        allowed = self._request.max_seconds
        out_of_time = allowed is not None and time.monotonic() - self._began >= allowed
        return bool(self._signals.received) or self._events.stop_requested or out_of_time

    def warn(self, message: str) -> None:
        warn(message)

    def notify(self, message: str) -> None:
        notify(message)

    def abandonable(self) -> contextlib.AbstractContextManager[None]:
        return self._signals.abandonable()

    def before_long_wait(self) -> None:
        if self._writer:
            self._writer.save(self._grid)

    def report(self, number: int, ensemble: Ensemble, new: Index) -> None:
        total = ensemble.steps * len(ensemble.numbers)
        done = total - ensemble.steps_left()
        if ensemble is self._driver.ensembles[-1]:
            self._tell_listeners(ensemble, new)
            self._events.send("progress", done=done, total=total)
        if number != self._shown_stage:
            self._shown_stage, stage, count = number, self._stages[number], len(self._stages)
            quicker = quicker_approximation(stage.experiment, stage.engine)
            self._meter.begin(
                f"stage {number + 1} of {count}" if count > 1 else "",
                f"engine={quicker!r} is approximate, but far quicker" if quicker else "",
            )
        self._meter.update(done, total, ensemble.steps_taken())
        if self._writer and not self._signals.received:  # a signal's own save comes next
            self._writer.save_if_due(self._grid)

    def _tell_listeners(self, ensemble: Ensemble, new: Index) -> None:
        events = self._events
        if len(new[0]) and events.wanted("records"):
            events.send("records", records=_only(ensemble.checkpoint(), new))
        newly_ended = np.flatnonzero(ensemble.ended() & ~self._reported)
        self._reported[newly_ended] = True
        if len(newly_ended) and events.wanted("replica_end"):
            status = ensemble.status()
            for replica in newly_ended.tolist():
                events.send("replica_end", replica=replica, status=str(status[replica]))


def _only(run: Checkpoint, index: Index) -> xr.Dataset:
    """These records alone, in the smallest block that holds them, and NaN elsewhere in it."""
    (replicas, rows), (records, columns) = (np.unique(i, return_inverse=True) for i in index)
    blocks = {}
    for name, values in run.values.items():
        if run.variables[name].recorded:
            blocks[name] = np.full((len(replicas), len(records), *values.shape[2:]), np.nan)
            blocks[name][rows, columns] = values[index]
    schedule = {name: values[records] for name, values in run.schedule.items()}
    block = attrs.evolve(run, settings={}, level=None, schedule=schedule, values=blocks)
    return run_dataset(block, replicas)
