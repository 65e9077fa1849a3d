"""Supply the workers with tasks, take in what comes back, and outlive a worker's death."""

import queue
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait

import numpy as np

from .._run import parents
from .._spec.errors import SettingError, SpikesimError, in_one_line, notify
from .._storage import Checkpoint
from .._storage.datasets import variables_of
from .._version import __version__
from .plan import Job, Plan, mark_failed
from .reports import Reports
from .tasks import Outcome, Pickled, Task, abandoned, pickled
from .workers import Workers

TASK_SECONDS = 0.4
_SECONDS_PER_WORKER = 0.05  # many workers take longer tasks, or this process could not keep up
_POLL_SECONDS = 0.05
_SAME_VERSION = (
    f"Install spikesim {__version__} on every worker, and on a Dask cluster's scheduler too. Then "
    "resume the sweep."
)
_KILLER = (
    "its worker process died, also when nothing else ran. It may run out of memory, or crash in a "
    "part's own code"
)
_TRIALS = 8  # the groups into which suspects are divided

Share = tuple[Job, range]


class Scheduler:
    """A worker that dies takes innocent tasks with it, and nothing says which one was to blame.

    So the lost tasks are tried again in ever smaller groups, while nothing else runs. Only one that
    is lost when it is tried alone fails its cell.
    """

    def __init__(self, plan: Plan, workers: Workers, reports: Reports) -> None:
        self._plan, self._workers, self.reports = plan, workers, reports
        self._name = uuid.uuid4().hex
        self._waiting = deque((job, r) for job in plan.jobs for r in job.blocks())
        self._running: dict[Future[Outcome], Share] = {}
        self._lost: list[Share] = []
        self._suspects: deque[list[Share]] = deque()
        self._on_trial = 0  # the size of the group that runs
        self._returned: queue.SimpleQueue[Future[Outcome]] = queue.SimpleQueue()
        self._dims = {k: v.dims for k, v in variables_of(plan.grid.cells).items()}
        self._pickled: dict[Job, Pickled] = {}
        self.total = sum(
            float(stage.simulator.steps) * len(job.share)
            for job in plan.jobs
            for stage in job.stages
        )
        self.taken, self.left = np.sum([job.steps(job.share) for job in plan.jobs], 0)

    def run(self, must_stop: Callable[[], bool], between: Callable[[], None]) -> None:
        try:
            while self._waiting or self._running or self._lost or self._suspects:
                if must_stop():
                    break
                try:
                    self._supply()
                    self._collect(must_stop)
                except BrokenExecutor as error:
                    self._recover(error, must_stop)
                between()
        finally:
            if self._running:  # each holds only a moment's work, so nobody waits for them
                abandoned.add(self._name)
            for future in self._running:
                future.cancel()

    def _supply(self) -> None:
        count = self._workers.count()
        seconds = max(TASK_SECONDS * self._workers.stretch, count * _SECONDS_PER_WORKER)
        if self._lost or self._suspects or self._on_trial:
            if not self._running:
                self._next_trial(seconds)
            return
        while len(self._waiting) + len(self._running) < count and self._split_largest():
            pass
        # Every worker has one task to run, and one queued.
        while self._waiting and len(self._running) < 2 * count + self._workers.backlog:
            self._submit_next(seconds)

    def _submit_next(self, seconds: float) -> None:
        job, numbers = self._waiting[0]
        if task := self._task(job, numbers, seconds):
            future = self._workers.submit(task)
            self._running[future] = job, numbers
            future.add_done_callback(self._returned.put)
        self._waiting.popleft()

    def _next_trial(self, seconds: float) -> None:
        lost, self._lost = self._lost, []
        if lost and self._on_trial == 1:
            notify(f"the cell {lost[0][0].name} kills its worker, so the sweep goes on without it")
            self._take(*lost[0], Outcome(_KILLER))
        else:
            self._suspects.extendleft(lost[k::_TRIALS] for k in range(min(len(lost), _TRIALS)))
        group = self._suspects.popleft() if self._suspects else []
        self._on_trial = len(group)
        self._waiting.extendleft(group)
        for _ in group:
            self._submit_next(seconds)

    def _split_largest(self) -> bool:
        """Halve the waiting task with the most work left, for a worker that would be idle."""
        divisible = [(job, numbers) for job, numbers in self._waiting if len(job.live(numbers)) > 1]
        if not divisible:
            return False
        job, numbers = max(divisible, key=lambda share: share[0].steps(share[1])[1])
        live = job.live(numbers)
        middle = int(live[len(live) // 2])
        self._waiting.remove((job, numbers))
        self._waiting += [(job, range(numbers.start, middle)), (job, range(middle, numbers.stop))]
        return True

    def _task(self, job: Job, numbers: range, seconds: float) -> Task | None:
        if job.failed:
            self.left -= job.steps(numbers)[1]
            return None
        checkpoint, parent = job.checkpoint(numbers), None
        try:
            if parents.needs_parent(job.stages, checkpoint, len(numbers)):
                parent = self._plan.parent_of(job).rows(numbers)
            if not (self._workers.in_process or job in self._pickled):
                self._pickled[job] = _pickle(job)
        except SpikesimError as error:
            self._take(job, numbers, Outcome(in_one_line(error)))
            return None
        simulator = self._pickled.get(job) or job.stages[-1].simulator
        return Task(self._name, simulator, numbers, seconds, job.setup_seconds, checkpoint, parent)

    def _collect(self, must_stop: Callable[[], bool]) -> None:
        try:
            future = self._returned.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return
        if future not in self._running or must_stop():  # Ctrl-C reaches worker processes too
            return
        try:
            error = future.exception()
        except CancelledError as cancelled:
            error = cancelled
        if isinstance(error, CancelledError):
            raise SpikesimError("the executor was shut down during the sweep. Start it again.")
        if isinstance(error, BrokenExecutor):
            raise error
        if self._workers.gave_up(error):
            self._lost.append(self._running.pop(future))
            return
        if error and (who := self._workers.unreadable_to(error)):
            raise SpikesimError(
                f"{who} cannot read its work. {_SAME_VERSION} It said: {in_one_line(error)}"
            ) from error
        outcome = Outcome(in_one_line(error)) if error else future.result()
        if outcome.version != __version__:
            raise SpikesimError(f"a worker has spikesim {outcome.version}. {_SAME_VERSION}")
        self._take(*self._running.pop(future), outcome)

    def _take(self, job: Job, numbers: range, outcome: Outcome) -> None:
        grid, before, error = self._plan.grid, job.steps(numbers), outcome.error
        if not error:
            try:
                self._admit(outcome.checkpoint)
                job.cell.put(numbers.start, grid.replicas, outcome.checkpoint)
            except SettingError as problem:
                error = str(problem)
        self.reports.note(job, numbers, outcome.warnings)
        self.reports.pass_on(job, outcome.notices)
        job.setup_seconds = outcome.setup_seconds
        after = job.steps(numbers)
        if error or job.failed:
            mark_failed(job.cell, error, self._plan.replicas, grid.replicas)
            after[1] = 0
        elif len(job.live(numbers)):
            self._waiting.appendleft((job, numbers))  # finish cells, rather than begin them all
        self.taken, self.left = np.array([self.taken, self.left]) + after - before
        grid.changed.add(job.index)

    def _admit(self, checkpoint: Checkpoint) -> None:
        for name, variable in checkpoint.variables.items():
            known = self._dims.setdefault(name, variable.dims)
            neurons_aside = {tuple(d for d in v if d != "neuron") for v in (known, variable.dims)}
            if name in self._plan.grid.axes or len(neurons_aside) > 1:
                raise SettingError(
                    f"the variable {name!r} clashes with a grid name, or with another cell's "
                    "variable of other dimensions: rename it"
                )

    def _recover(self, error: BrokenExecutor, must_stop: Callable[[], bool]) -> None:
        probe = self._workers.restart()
        while probe and not (probe.done() or must_stop()):
            wait([probe], _POLL_SECONDS)
        if must_stop():
            return
        if not probe or probe.exception():  # so no cell is to blame
            raise SpikesimError(
                f"the executor is broken ({in_one_line(error)}). Its workers may be running out of "
                "memory, or crashing in a part's own code. A script that starts processes also "
                "needs its work under `if __name__ == '__main__':`."
            ) from error
        if not self._on_trial:
            notify("a worker process died, so the sweep goes on in a new pool")
        self._lost += self._running.values()
        self._running.clear()


def _pickle(job: Job) -> Pickled:
    try:
        return pickled(job.stages[-1].simulator)
    except Exception as error:
        raise SettingError(
            f"its Simulator cannot be sent to a worker ({in_one_line(error)}). Keep open files and "
            "locks out of its parts, or leave out `executor`."
        ) from error
