"""Cut the work into slices short enough for Ctrl-C, and share each among threads."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from .._engines.engine import Engine
from .._engines.tracker import LIVE
from .._spec.arrays import Integers
from .ensemble import Ensemble

SLICE_SECONDS = 0.1
_GROWTH = 8  # from one slice to the next, at most
_WORTH_SHARING_SECONDS = 5e-4
_WORTH_TURNS_SECONDS = 1e-2
_LARGE_STEP_SECONDS, _POLL_SECONDS = 0.01, 0.05
_GRACE_SECONDS = 0.5  # for a step to end, once the run is to stop

Ends = Callable[[Integers], Integers]  # for some replicas, the steps that a slice may take them to


class StepAbandoned(Exception):
    """The run is to stop, and its step was too large to wait for. The state is as before it."""


class Pacer:
    def __init__(
        self,
        engine: Engine,
        ensemble: Ensemble,
        threads: int,
        ends: Ends,
        must_stop: Callable[[], bool],
    ) -> None:
        self._engine, self._ensemble, self._must_stop = engine, ensemble, must_stop
        self._threads = Threads(engine, ensemble, threads, ends)
        self._slice_work = self._replica_work = float(engine.first_work)
        self._last_seconds = 0.0
        self.has_large_steps = engine.first_work <= engine.least_work  # until a slice is timed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.close()

    def advance(self) -> None:
        ensemble, members = self._ensemble, self._ensemble.live()
        threads, members = self._threads, members[:1] if ensemble.one_at_a_time else members
        share = threads.count > 1 and self._last_seconds > _WORTH_SHARING_SECONDS
        least = self._engine.least_work
        fewest = (threads.count if share else 1) * self._engine.group
        count = max(int(self._slice_work / least), fewest)
        if count < len(members):  # even one step for each would take too long
            behind = np.argsort(ensemble.tracker.steps_done[members], kind="stable")
            members = np.sort(members[behind[:count]])
        work = max(int(min(self._replica_work, self._slice_work / len(members))), least)

        def run() -> int:
            if share:
                return threads.together(members, work, self._last_seconds > _WORTH_TURNS_SECONDS)
            return threads.alone(members, work)

        began, may_fail = time.perf_counter(), self._engine.calls_python or self.has_large_steps
        with ensemble.undone_on_error(members) if may_fail else contextlib.nullcontext():
            done = max(self.watched(run) if self.has_large_steps else run(), 1)
        seconds = max(time.perf_counter() - began, 1e-6)

        growth = min(SLICE_SECONDS / seconds, _GROWTH)
        self._replica_work, self._slice_work = done * growth, done * growth * len(members)
        self._last_seconds = seconds
        self.has_large_steps = seconds * least / done > _LARGE_STEP_SECONDS

    def watched(self, run: Callable[[], int]) -> int:
        """`run()`, unless the run is to stop and it goes on for long: then `StepAbandoned`."""
        engine, over = self._engine, threading.Event()

        def job() -> int:
            try:
                return run()
            finally:
                over.set()

        def watch() -> None:
            try:
                while not (over.wait(_POLL_SECONDS) or self._must_stop()):
                    pass
                engine.pausing[0] = not over.is_set()
                over.wait(_GRACE_SECONDS)
            finally:
                if not over.is_set():
                    engine.pausing[0] = engine.abandoned[0] = True

        # Python takes signals on the main thread alone, and not while that is in a kernel.
        here, aside = (job, watch) if engine.calls_python else (watch, job)
        with ThreadPoolExecutor(1, "spikesim") as pool:
            other = pool.submit(aside)
            done = here() or other.result()
        if engine.abandoned[0]:
            raise StepAbandoned
        return done or 0


_SHARES_PER_THREAD = 4
_SHORTEST_TURN = 8  # a turn is at least 1/8 of the slice, since it costs a call from Python


class Threads:
    def __init__(self, engine: Engine, ensemble: Ensemble, threads: int, ends: Ends) -> None:
        self._engine, self._ensemble, self._ends = engine, ensemble, ends
        self.count = threads if engine.takes_threads or not engine.calls_python else 1
        self._pool = ThreadPoolExecutor(self.count, "spikesim")

    def close(self) -> None:
        self._pool.shutdown()

    def alone(self, members: Integers, work: int) -> int:
        """Give each member up to `work` units on this thread. Return the most that any took."""
        tracker, state = self._ensemble.tracker, self._ensemble.state
        return self._engine.advance(tracker, state, members, self._ends(members), work)

    def together(self, members: Integers, work: int, take_turns: bool) -> int:
        """The same on all threads. With `take_turns`, a quicker thread does more of it."""
        shares = self._cut(members, take_turns)
        waiting = deque((share, work, 0) for share in shares)
        least = max(work // _SHORTEST_TURN, 1) if len(shares) > self.count else work
        helpers = min(len(shares), self.count) - 1
        others = [self._pool.submit(self._drain, waiting, least) for _ in range(helpers)]
        try:
            done = self._drain(waiting, least)
        finally:
            others_done = [other.result() for other in others]
        return max([done, *others_done])

    def _cut(self, members: Integers, take_turns: bool) -> list[Integers]:
        count, engine = self.count, self._engine
        if take_turns:
            full_shares = -(-len(members) // engine.full_share)
            count = min(max(count, full_shares), _SHARES_PER_THREAD * count)
        group = engine.group if len(members) > 2 * self.count else 1
        firsts = np.array_split(np.arange(0, len(members), group), count)
        return np.split(members, [share[0] for share in firsts[1:] if len(share)])

    def _drain(self, waiting: deque[tuple[Integers, int, int]], least: int) -> int:
        """Turns get shorter as a share nears its end, so that the threads finish together."""
        tracker, most = self._ensemble.tracker, 0
        while True:
            try:
                share, left, done = waiting.popleft()
            except IndexError:
                return most
            turn = left if left < 2 * least else left // 2
            done += self.alone(share, turn)
            most = max(most, done)
            is_short = tracker.steps_done[share] < self._ends(share)
            going = (tracker.status[share] == LIVE) & is_short
            if left > turn and going.any():
                waiting.append((share[going], left - turn, done))
