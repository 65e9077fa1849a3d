"""Share one slice of work among threads, so that none waits long for a slower core."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .._engines.base import Engine
from .._engines.tables import LIVE, Integers
from .ensemble import Ensemble

_SHARES_PER_THREAD = 4
_SHORTEST_TURN = 8  # as a fraction of the slice: each turn costs a call from Python


class Team:
    def __init__(
        self, engine: Engine, ensemble: Ensemble, threads: int, further: Callable[[], int]
    ) -> None:
        """`further()` is how many records a slice may take a replica beyond its next one."""
        self._engine, self._ensemble = engine, ensemble
        self._further_records = further
        self.threads = 1 if engine.calls_python else threads
        self._pool = ThreadPoolExecutor(self.threads, "spikesim")

    def close(self) -> None:
        self._pool.shutdown()

    def alone(self, members: Integers, work: int) -> int:
        """Give each member up to `work` units on this thread. Return the most that any took."""
        ensemble = self._ensemble
        return self._engine.advance(
            ensemble.ledger, ensemble.state, members, self._ends(members), work
        )

    def together(self, members: Integers, work: int, take_turns: bool) -> int:
        """The same on all threads. With `take_turns`, a quicker thread does more of it."""
        shares = self._cut(members, take_turns)
        waiting = deque((share, work, 0) for share in shares)
        least = max(work // _SHORTEST_TURN, 1) if len(shares) > self.threads else work
        helpers = min(len(shares), self.threads) - 1
        others = [self._pool.submit(self._drain, waiting, least) for _ in range(helpers)]
        try:
            done = self._drain(waiting, least)
        finally:
            others_done = [other.result() for other in others]
        return max([done, *others_done])

    def _cut(self, members: Integers, take_turns: bool) -> list[Integers]:
        count, engine = self.threads, self._engine
        if take_turns:
            full_shares = -(-len(members) // engine.full_share)
            count = min(max(count, full_shares), _SHARES_PER_THREAD * count)
        group = engine.group if len(members) > 2 * self.threads else 1
        firsts = np.array_split(np.arange(0, len(members), group), count)
        return np.split(members, [each[0] for each in firsts[1:] if len(each)])

    def _drain(self, waiting: deque[tuple[Integers, int, int]], least: int) -> int:
        """Turns get shorter as a share nears its end, so that the threads finish together."""
        ledger, most = self._ensemble.ledger, 0
        while True:
            try:
                share, left, done = waiting.popleft()
            except IndexError:
                return most
            turn = left if left < 2 * least else left // 2
            done += self.alone(share, turn)
            most = max(most, done)
            going = (ledger.fate[share] == LIVE) & (ledger.steps_done[share] < self._ends(share))
            if left > turn and going.any():
                waiting.append((share[going], left - turn, done))

    def _ends(self, members: Integers) -> Integers:
        ensemble = self._ensemble
        record = ensemble.state["observed"][members] + self._further_records()
        return ensemble.record_steps.take(record, mode="clip")
