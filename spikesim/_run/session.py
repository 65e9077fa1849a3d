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
    """A run, from top to bottom. `Driver.run` is its loop."""
    parents.check_spares_parent(stages.stages_of(simulator), request.out)
    with Signals() as signals, contextlib.ExitStack() as stack:
        target = request.out and Writer(request.out, request.if_exists)
        writer = stack.enter_context(target) if target else None
        saved = writer.take_previous() if writer else None
        listed, checkpoint = _plan(simulator, request, saved)
        parent = parents.parent_for(listed, checkpoint, request.replicas)
        driver = Driver(listed, checkpoint, range(request.replicas), parent)
        session = _Session(driver, request, writer, signals, saved)
        try:
            with contextlib.closing(session.meter):
                session.events.send("run_start")
                driver.run(session)
            driver.declare_variables()
            if writer:
                (writer.save_quickly if signals.received else writer.publish)(session.grid)
        except Exception as error:
            if driver.checkpoint().has_begun:
                salvage(error, session.dataset, writer, session.grid)
            raise
        dataset = session.dataset()
        try:
            session.events.send("run_end", dataset=dataset)
        except SpikesimError as error:
            error.dataset = dataset
            raise
        for message in driver.final_warnings:
            warn(message)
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
    if saved:
        listed = resuming.on_stored_engines(listed, stored)
    stages.check_sizes(listed, request.replicas)
    new = stages.first_checkpoint(listed, seed, request.replicas)
    if not saved:
        return listed, new
    changed = resuming.changes(stored, new)
    if request.seed not in (None, seed):
        changed.append(f"seed was {seed} and is now {request.seed}")
    if request.replicas < saved.grid.replicas:
        changed.append(f"replicas was {saved.grid.replicas} and is now {request.replicas}")
    if changed:
        raise SettingError(
            f"cannot resume {request.out}, which holds a different experiment: "
            f"{'; '.join(changed)}. Only steps and replicas may grow. Restore the rest, or save to "
            "another path."
        )
    return listed, resuming.continued(listed, stored, new, str(request.out))


class _Session(Supervisor):
    """Reports to the user, the listeners and the file, and says when the run must stop."""

    def __init__(
        self,
        driver: Driver,
        request: Request,
        writer: Writer | None,
        signals: Signals,
        saved: Saved | None,
    ) -> None:
        self._began, self.threads = time.monotonic(), request.threads or usable_cores()
        self._driver, self._request, self._writer, self._signals = driver, request, writer, signals
        self._attributes = (saved.grid.attributes if saved else {}) | versions()
        last, ensemble = driver.stages[-1], driver.ensembles[-1]
        experiment = last.experiment
        parts = experiment.model, experiment.initializer, experiment.optimizer
        if last.engine_reason and not all(map(is_built_in, (*parts, *experiment.observers))):
            notify(f"running on the {last.engine.name} engine, because {last.engine_reason}")
        self._reported = ensemble.finished()
        self.meter, self._shown_stage = Meter(request.progress, "steps"), -1
        facts = request.replicas, int(ensemble.notes["seed"]), request.out, last.engine.name
        self.events = Events(Run(last.simulator, *facts, ensemble.steps_taken), request.hooks)

    def grid(self) -> Grid:
        return Grid([self._driver.checkpoint()], self._request.replicas, {}, self._attributes)

    def dataset(self) -> xr.Dataset:
        grid = self.grid()
        grid.cells[0].values = {name: v.copy() for name, v in grid.cells[0].values.items()}
        return to_dataset(grid)

    def must_stop(self) -> bool:
        allowed = self._request.max_seconds
        out_of_time = allowed is not None and time.monotonic() - self._began >= allowed
        return bool(self._signals.received) or self.events.stop_requested or out_of_time

    def is_interrupted(self) -> bool:
        return bool(self._signals.received)

    def warn(self, message: str) -> None:
        warn(message)

    def notify(self, message: str) -> None:
        notify(message)

    def abandonable(self) -> contextlib.AbstractContextManager[None]:
        return self._signals.abandonable()

    def before_long_wait(self) -> None:
        if self._writer:
            self._writer.save(self.grid)

    def report(self, number: int, ensemble: Ensemble, new: Index) -> None:
        total = ensemble.steps * len(ensemble.numbers)
        done = total - ensemble.steps_left()
        if ensemble is self._driver.ensembles[-1]:
            self._tell_listeners(ensemble, new)
            self.events.send("progress", done=done, total=total)
        if number != self._shown_stage:
            self._shown_stage = number
            stage, count = self._driver.stages[number], len(self._driver.stages)
            quicker = quicker_approximation(stage.experiment, stage.engine)
            hint = f"engine={quicker!r} is approximate, but far quicker" if quicker else ""
            self.meter.begin(f"stage {number + 1} of {count}" if count > 1 else "", hint)
        self.meter.update(done, total, ensemble.steps_taken())
        if self._writer and not self._signals.received:  # a signal's own save comes next
            self._writer.save_if_due(self.grid)

    def _tell_listeners(self, ensemble: Ensemble, new: Index) -> None:
        events = self.events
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
