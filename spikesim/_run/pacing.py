"""Cut the work into slices short enough for Ctrl-C, and share each among threads."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from .._engines.base import Engine
from .._engines.tables import Integers
from .ensemble import Ensemble

SLICE_SECONDS = 0.1
_GROWTH = 8  # from one slice to the next, at most
_WORTH_SHARING_SECONDS = 5e-4


class Pacer:
    def __init__(self, engine: Engine, ensemble: Ensemble, threads: int, pause: bool) -> None:
        """With `pause`, no slice takes a replica beyond its next record."""
        self._engine, self._ensemble, self._pause = engine, ensemble, pause
        self._threads = 1 if engine.calls_python else threads
        self._pool = ThreadPoolExecutor(self._threads, "spikesim")
        self._total = self._each = float(engine.first_work)
        self._share = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def advance(self) -> None:
        ensemble, members = self._ensemble, self._ensemble.live()
        count = max(int(self._total), self._threads if self._share else 1)
        if count < len(members):  # even one step for each would take too long
            behind = np.argsort(ensemble.ledger.steps_done[members], kind="stable")
            members = np.sort(members[behind[:count]])
        work = max(int(min(self._each, self._total / len(members))), 1)

        began = time.perf_counter()
        guard = ensemble.undone_on_error if self._engine.calls_python else contextlib.nullcontext
        with guard(members):
            done = max(self._advance_all(members, work), 1)
        seconds = max(time.perf_counter() - began, 1e-6)

        growth = min(SLICE_SECONDS / seconds, _GROWTH)
        self._each, self._total = done * growth, done * growth * len(members)
        self._share = seconds > _WORTH_SHARING_SECONDS

    def _advance_all(self, members: Integers, work: int) -> int:
        size = -(-len(members) // (self._threads if self._share else 1))
        if size > 2:
            size += -size % self._engine.group
        shares = [members[first : first + size] for first in range(0, len(members), size)]
        others = [self._pool.submit(self._advance_share, share, work) for share in shares[1:]]
        try:
            done = self._advance_share(shares[0], work)
        finally:
            others_done = [other.result() for other in others]
        return max([done, *others_done])

    def _advance_share(self, members: Integers, work: int) -> int:
        ensemble = self._ensemble
        if self._pause:
            ends = ensemble.record_steps[ensemble.state["observed"][members]]
        else:
            ends = np.full(len(members), ensemble.steps)
        return self._engine.advance(ensemble.ledger, ensemble.state, members, ends, work)
