"""An executor of any kind, as a sweep uses it. All that is special to Dask is here."""

import multiprocessing
import sys
import tempfile
import time
import warnings
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any

import attrs
import cloudpickle

from .._model.data import Table, save_table
from .._run.request import usable_cores
from .._spec.errors import SettingError, notify
from .tasks import Outcome, Pickled, Task, advance

_RECOUNT_SECONDS = 2.0
_WAIT_SECONDS = 10.0  # for a cluster's first worker, before saying so


def workers_of(executor: Any) -> "Workers":
    pool = executor.get_executor() if _is_dasks(executor, "client", "Client") else executor
    if _is_dasks(pool, "cfexecutor", "ClientExecutor"):
        return _Cluster(pool)
    if not isinstance(executor, Executor | None):
        raise SettingError(
            "executor must be a concurrent.futures executor or a Dask Client, such as "
            f"ProcessPoolExecutor() or Client(cluster), not {executor!r}"
        )
    return _Processes(executor) if isinstance(executor, ProcessPoolExecutor) else Workers(executor)


def _is_dasks(thing: object, module: str, name: str) -> bool:
    """Without importing Dask."""
    return isinstance(thing, getattr(sys.modules.get(f"distributed.{module}"), name, ()))


class Workers:
    stretch = 1  # of a task's usual time
    backlog = 0  # tasks to keep queued, beyond one for each worker

    def __init__(self, executor: Executor | None) -> None:
        self._owns_executor = executor is None
        self._executor: Any = executor or ThreadPoolExecutor(usable_cores(), "spikesim-sweep")
        self._count = getattr(self._executor, "_max_workers", usable_cores())
        self.in_process = isinstance(self._executor, ThreadPoolExecutor)

    def count(self) -> int:
        """How many tasks can run at once."""
        return self._count

    def submit(self, task: Task) -> Future[Outcome]:
        return self._executor.submit(advance, task)

    def restart(self) -> Future[None] | None:
        """Replace a broken executor, if that can be done. The future shows if the new one works."""
        return None

    def gave_up(self, error: BaseException | None) -> bool:
        """Whether this error says that workers died under a task, though the executor lives."""
        return False

    def unreadable_to(self, error: BaseException | None) -> str | None:
        """Who could not unpickle a task, if this error says so. `advance` itself raises nothing."""
        return "a worker" if isinstance(error, ImportError | AttributeError) else None

    def close(self) -> None:
        """The caller's executor is the caller's to shut down. Our own processes must not linger."""
        if self._owns_executor:
            self._executor.shutdown(wait=not self.in_process, cancel_futures=True)

    def abandon(self) -> None:
        """This process is about to end, without Python's cleaning up."""


class _Processes(Workers):
    """They share our disk, so each reads a table from a file, once."""

    def __init__(self, executor: ProcessPoolExecutor) -> None:
        super().__init__(executor)
        self._files: dict[str, Path] = {}  # of the tables, by name
        self._folder = tempfile.TemporaryDirectory(prefix="spikesim-", ignore_cleanup_errors=True)

    def submit(self, task: Task) -> Future[Outcome]:
        # A fork lacks JAX's threads, and would wait for them for ever.
        if "jax" in sys.modules and self._executor._mp_context.get_start_method() != "spawn":
            self._replace_pool(multiprocessing.get_context("spawn"))
        pickled = task.simulator
        for name in pickled.tables.keys() - self._files.keys():
            file = Path(self._folder.name, f"{len(self._files)}.npz")
            self._files[name] = save_table(pickled.tables[name], file)
        files = {name: self._files[name] for name in pickled.tables}
        return super().submit(attrs.evolve(task, simulator=Pickled(pickled.content, files)))

    def restart(self) -> Future[None]:
        """A pool is of no more use once a worker has died. Put a like one in its place."""
        self._replace_pool(self._executor._mp_context)
        return self._executor.submit(_itself, None)

    def _replace_pool(self, context: BaseContext) -> None:
        super().close()
        # A fork needs no pickle, so the user's initializer may be one that only cloudpickle takes.
        setup = cloudpickle.dumps((self._executor._initializer, self._executor._initargs))
        self._executor = ProcessPoolExecutor(self._count, context, _initialize, (setup,))
        self._owns_executor = True

    def close(self) -> None:
        super().close()
        self._folder.cleanup()

    def abandon(self) -> None:
        for process in list((self._executor._processes or {}).values()):
            process.kill()  # or it would wait for work for ever


class _Cluster(Workers):
    # An adaptive cluster wants a worker for each five seconds of work that is queued.
    stretch, backlog = 13, 32

    def __init__(self, executor: Any) -> None:
        super().__init__(executor)
        self._client, self._recount_due = executor._client, 0.0
        self._tables: dict[str, object] = {}  # Dask's futures of them, by name
        self._notice_due = time.monotonic() + _WAIT_SECONDS

    def count(self) -> int:
        """One more than it has, so that there is always work for it to grow by."""
        if (now := time.monotonic()) > self._recount_due:
            self._count = sum(self._client.nthreads().values())
            self._recount_due = now + _RECOUNT_SECONDS
            if self._count:
                self._notice_due = now + _WAIT_SECONDS
            elif now > self._notice_due:
                self._notice_due = float("inf")
                notify("waiting, since the Dask cluster has no worker. Is it scaled up, or queued?")
        return self._count + 1

    def submit(self, task: Task) -> Future[Outcome]:
        pickled = task.simulator
        for name in pickled.tables.keys() - self._tables.keys():
            # As a future's result, Dask sends it to each worker once, and again if all copies die.
            with warnings.catch_warnings(action="ignore"):  # that the call is large
                self._tables[name] = self._client.submit(_itself, pickled.tables[name], pure=False)
        tables = {name: self._tables[name] for name in pickled.tables}
        bare = attrs.evolve(task, simulator=pickled.content)
        return self._executor.submit(_advance_with, bare, tables, pure=False)

    def gave_up(self, error: BaseException | None) -> bool:
        if killed := _is_dasks(error, "scheduler", "KilledWorker"):
            self._tables.clear()  # Dask may have given up on one of these too
        return killed

    def unreadable_to(self, error: BaseException | None) -> str | None:
        if isinstance(error, RuntimeError) and "deserialization of the task graph" in str(error):
            return "Dask's scheduler"
        return super().unreadable_to(error)

    def close(self) -> None:
        self._tables.clear()


def _initialize(setup: bytes) -> None:
    initializer, arguments = cloudpickle.loads(setup)
    if initializer:
        initializer(*arguments)


def _itself(table: Table | None) -> Table | None:
    return table


def _advance_with(task: Task, tables: dict[str, Table | Path]) -> Outcome:
    return advance(attrs.evolve(task, simulator=Pickled(task.simulator, tables)))
