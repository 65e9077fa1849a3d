"""What an engine declares, and what the driver needs of it."""

import abc
import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._compile import streams
from .._model.bases import Bases, Basis
from .._model.source import Batch, StartSamples
from .._spec.arrays import Arrays, Integers, Reals, Words
from .._training.carrying import End
from .._training.drawing import start_samples
from .._training.experiment import Experiment

if TYPE_CHECKING:  # importing it loads numba
    from .tracker import Tracker

CHUNK = 8  # samples of a batch that a kernel holds at once
ONE_BY_ONE_UP_TO = 2  # so few replicas are quicker one after the other than in mostly empty lanes


class Start(NamedTuple):
    """One replica's parameters at step 0."""

    weights: Reals
    readout: Reals
    bias: Reals
    basis: Basis | None = None  # the optimizer's coordinates, if it has its own
    end: End | None = None  # of the earlier stage, if there is one


class Engine(abc.ABC):
    """Advances replicas. Unless it `replays`, all that it must remember is in the saved state.

    The state is numeric arrays over the replicas, and the tracker holds some of them for kernels.
    A replica's path may not depend on its fellow members, nor on how the work is cut up.
    """

    stream_words: int  # random words that `begin` wants for each replica
    first_work: int  # work, over all members, that takes a few milliseconds at most
    least_work = 1  # for one member: a call that does less is hardly quicker
    calls_python = False  # `advance` may raise, and must stay on one thread
    takes_threads = False  # though it calls Python, since none of that is a user's
    calls_blas = True  # it or its starts use BLAS, which must then be held to one thread
    approximation = ""  # says in what way the law is not exact, if it is not
    # Calls `start_samples` and `begin` for a replica once more. The driver sets it, for replaying.
    draw_again: Callable[[int], object]
    group = 1  # members that a thread advances most cheaply together
    full_share = 1  # members beyond which a thread gains nothing by taking more at once

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.bases, self._rng = Bases(experiment.model.d), streams.new_generator()
        # The driver sets these two before it calls `prepare`.
        self.threads = 1  # how many will call `advance`
        self.first_replica = 0  # the number of the replica in the state's first row
        # Flags that another thread may set. With `pausing`, `advance` may return after the current
        # step. With `abandoned` it may return at once, since the state will be thrown away.
        self.pausing, self.abandoned = np.zeros((2, 1), np.int64)
        self.warnings: list[str] = []
        self.notices: list[str] = []  # added to as it runs, for the driver to pass on

    @abc.abstractmethod
    def prepare(self, tracker: "Tracker", replicas: int) -> None:
        """Compile whatever the other methods will need, so that they are never slow to return."""

    def start_samples(self, words: Words) -> StartSamples | None:
        """The data that a replica's initializer may use, or None for fresh Gaussian samples."""
        model, batch = self.experiment.model, self.experiment.rule.batch
        rng = streams.restore(self._rng, words[:4])
        return start_samples(model, rng, batch, functools.partial(self.set_rows, words))

    def set_rows(self, words: Words, first: int, count: int) -> Batch:
        """Some samples of a replica's finite set, if the engine trains on those."""
        raise NotImplementedError

    def trained_set(self, state: Arrays, replica: int) -> Batch:
        """A finished replica's finite set, if the engine can hand it on to a later stage."""
        raise NotImplementedError

    def take_over(self, earlier_set: Callable[[], Batch]) -> None:
        """Train the next replica that starts on this set of an earlier stage."""
        raise NotImplementedError

    @abc.abstractmethod
    def begin(self, start: Start, words: Words) -> dict[str, Any]:
        """One replica's entries in the state."""

    @abc.abstractmethod
    def record_start(self, tracker: "Tracker", state: Arrays, replica: int) -> None:
        """Tell the tracker of step 0."""

    @abc.abstractmethod
    def advance(
        self, tracker: "Tracker", state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        """Do about `work` units for each member, and take none beyond its step in `ends`.

        Return the most units that any member took. Threads call this at once on different members.
        """


class Allocation(NamedTuple):
    """Something large that an engine holds."""

    what: str
    values: float
    settings: str  # those that the user can lower to make it smaller


class Declaration(NamedTuple):
    """What is known of an engine without importing it, which takes numba a while."""

    name: str  # as `engine=` has it. Several may share one
    refusal: Callable[[Experiment], str | None]  # why it cannot run the experiment
    build: Callable[[Experiment, Any], Engine]  # is also given the `engine=` setting
    memory: Callable[[Experiment, int], Iterable[Allocation]] = lambda experiment, replicas: ()
    state_size: Callable[[Experiment], float] = lambda experiment: 0  # for a replica, if large
    uses_vectors: bool = False  # of length d
    exact: bool = True
    # Of a step, as speed.py estimates it. Of those that accept, the quickest is chosen.
    nanoseconds: Callable[[Experiment], float] = lambda experiment: 0
    # Why "auto" should prefer a later engine, where there is no such estimate.
    why_slower: Callable[[Experiment], str | None] = lambda experiment: None
    # Whether it keeps more of a replica than the state holds. It is then given one replica at a
    # time, and goes on from a saved state by drawing the start again and repeating the steps.
    replays: Callable[[Experiment], bool] = lambda experiment: False
    # Whether this saved state is its own, and not that of an earlier engine of the same name.
    wrote: Callable[[Arrays], bool] = lambda state: False


def stops_within(steps_done: Integers, ends: Integers, work: int) -> Integers:
    """Where members stop, when a unit of work is a step."""
    return steps_done + np.minimum(ends - steps_done, work)
