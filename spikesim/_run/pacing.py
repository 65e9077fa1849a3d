"""Cut the work into slices short enough for Ctrl-C."""

import contextlib
import time
from collections.abc import Callable
from typing import Self

import numpy as np

from .._engines.base import Engine
from .ensemble import Ensemble
from .team import Team

SLICE_SECONDS = 0.1
_GROWTH = 8  # from one slice to the next, at most
_WORTH_SHARING_SECONDS = 5e-4
_WORTH_TURNS_SECONDS = 1e-2


class Pacer:
    def __init__(
        self, engine: Engine, ensemble: Ensemble, threads: int, further: Callable[[], int]
    ) -> None:
        self._engine, self._ensemble = engine, ensemble
        self._team = Team(engine, ensemble, threads, further)
        self._total = self._each = float(engine.first_work)
        self._last_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._team.close()

    def advance(self) -> None:
        ensemble, members = self._ensemble, self._ensemble.live()
        team = self._team
        share = team.threads > 1 and self._last_seconds > _WORTH_SHARING_SECONDS
        count = max(int(self._total), team.threads if share else 1)
        if count < len(members):  # even one step for each would take too long
            behind = np.argsort(ensemble.ledger.steps_done[members], kind="stable")
            members = np.sort(members[behind[:count]])
        work = max(int(min(self._each, self._total / len(members))), 1)

        began = time.perf_counter()
        guard = ensemble.undone_on_error if self._engine.calls_python else contextlib.nullcontext
        with guard(members):
            if share:
                done = team.together(members, work, self._last_seconds > _WORTH_TURNS_SECONDS)
            else:
                done = team.alone(members, work)
        done = max(done, 1)
        seconds = max(time.perf_counter() - began, 1e-6)

        growth = min(SLICE_SECONDS / seconds, _GROWTH)
        self._each, self._total = done * growth, done * growth * len(members)
        self._last_seconds = seconds
