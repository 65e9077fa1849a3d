"""What a worker does: advance some replicas of one cell for a short while.

Tasks come back often, with the engine's state. That is what lets any executor be interrupted,
show progress, lose a worker cheaply and share out a long cell, with no channel but its futures.
"""

import functools
import io
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from .._model.data import Table, load_table
from .._run.driver import Driver, Supervisor
from .._run.ensemble import Ensemble, Index
from .._run.pickling import ByValue
from .._run.resuming import on_stored_engines
from .._run.simulator import Simulator
from .._run.stages import stages_of
from .._spec.errors import as_saved
from .._storage import Checkpoint
from .._version import __version__

_WORK_OVER_SETUP = 10

abandoned: set[str] = set()  # sweeps that have ended. Only threads of their own process see this.


class Pickled(NamedTuple):
    """A `Simulator` on its way to another process. Tables are large, and are sent apart."""

    content: bytes
    tables: Mapping[str, Table | Path]  # by name. A path is a file that holds the table

    def loaded(self) -> Simulator:
        tables = {k: _loaded(v) if isinstance(v, Path) else v for k, v in self.tables.items()}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Table:
                return tables[name]

        return Unpickler(io.BytesIO(self.content)).load()


def pickled(simulator: Simulator) -> Pickled:
    tables = {}

    class Pickler(ByValue):
        def persistent_id(self, thing: object) -> str | None:
            if not isinstance(thing, Table):
                return None
            # Boolean classes have the same digest as the numbers 0 and 1.
            name = f"{thing}+" if thing.classes else str(thing)
            tables[name] = thing
            return name

    Pickler(stream := io.BytesIO()).dump(simulator)
    return Pickled(stream.getvalue(), tables)


_loaded = functools.lru_cache(4)(load_table)


@attrs.frozen
class Task:
    sweep: str
    simulator: Any  # or a Pickled one
    numbers: range
    seconds: float
    setup_seconds: float  # what the cell's last task took to get going
    checkpoint: Checkpoint
    parent: Checkpoint | None  # of `FromRun`, whose file workers need not see


@attrs.frozen
class Outcome:
    error: str = ""
    checkpoint: Checkpoint = attrs.Factory(Checkpoint)
    warnings: list[str] = attrs.Factory(list)
    notices: list[str] = attrs.Factory(list)
    setup_seconds: float = 0.0
    version: str = __version__  # the worker's


class _Timer(Supervisor):
    """Ends a task when its time is up, but never before it has taken a step."""

    def __init__(self, task: Task) -> None:
        self._task, self._began = task, time.monotonic()
        self._first: tuple[int, int] | None = None
        self._deadline, self._is_up, self._ended = 0.0, False, 0
        self.setup_seconds = 0.0
        self.warnings: list[str] = []
        self.notices: list[str] = []

    def must_stop(self) -> bool:
        return self._is_up or self.is_interrupted()

    def is_interrupted(self) -> bool:
        return self._task.sweep in abandoned

    def warn(self, message: str) -> None:
        self.warnings.append(message)

    def notify(self, message: str) -> None:
        self.notices.append(message)

    def report(self, number: int, ensemble: Ensemble, new: Index) -> None:
        now, reached = time.monotonic(), (number, ensemble.steps_taken())
        if self._first is None:
            self._first, self.setup_seconds = reached, now - self._began
            # Setup that is slow twice running is not compilation, and will be paid every time.
            recurring = min(self.setup_seconds, self._task.setup_seconds)
            self._deadline = now + max(self._task.seconds, _WORK_OVER_SETUP * recurring)
        # Work that the next task would have to do again is finished first.
        ended, before = int(ensemble.ended().sum()), self._ended
        can_hand_over = ended > before if ensemble.one_at_a_time else not len(ensemble.waiting())
        self._ended = ended
        self._is_up = now > self._deadline and reached > self._first and can_hand_over


def advance(task: Task) -> Outcome:
    try:
        timer, simulator = _Timer(task), task.simulator
        simulator = simulator.loaded() if isinstance(simulator, Pickled) else simulator
        stages = on_stored_engines(stages_of(simulator), task.checkpoint)
        driver = Driver(stages, task.checkpoint, task.numbers, task.parent)
        driver.run(timer)
        checkpoint = driver.checkpoint()
    except (Exception, SystemExit) as error:
        sets = (str(stage.settings.get("training_set")) for stage in task.checkpoint.stages)
        return Outcome(as_saved(error, on_table=any(name.startswith("table") for name in sets)))
    warnings = timer.warnings + driver.final_warnings
    return Outcome("", checkpoint, warnings, timer.notices, timer.setup_seconds)
