"""The loop: take each stage in turn, start its replicas, and advance them slice by slice."""

import contextlib
import functools
import time
from collections.abc import Callable

import attrs
import numpy as np

from .._engines.engine import Engine
from .._engines.tracker import DIVERGED, LIVE
from .._spec.arrays import Integers
from .._spec.blas import single_threaded_blas
from .._spec.interruption import MeasurementLeft
from .._spec.looks import NEVER
from .._spec.part import is_built_in
from .._spec.update_rule import moves
from .._storage import Checkpoint
from .._training.earlier import keeps_set
from .._training.population import probe_samples
from . import advice, pacing
from .ensemble import Ensemble, Index
from .first_state import Starts
from .observing import Observing
from .stages import Stage

# How far a stopped replica is followed, unseen, in case it is blowing up.
_FURTHER_SAMPLES, _FURTHER_STEPS = 512, 32


class Supervisor:
    """Whoever the driver works for: a run with its file and listeners, or a piece of a sweep."""

    threads = 1

    def must_stop(self) -> bool:
        raise NotImplementedError

    def is_interrupted(self) -> bool:
        """Whether it must stop so soon that even a slow record is not waited for."""
        return False

    def warn(self, message: str) -> None:
        raise NotImplementedError

    def notify(self, message: str) -> None:
        raise NotImplementedError

    def report(self, number: int, ensemble: Ensemble, new: Index) -> None:
        """The stage of this number has made these records, in a slice or by starting."""

    def before_long_wait(self) -> None:
        """The next report may be a long time coming."""

    def abandonable(self) -> contextlib.AbstractContextManager[None]:
        """A block that a signal may end at once, since its work can simply be done again."""
        return contextlib.nullcontext()


class Driver:
    def __init__(
        self, stages: list[Stage], checkpoint: Checkpoint, numbers: range, parent: Checkpoint | None
    ) -> None:
        """Both checkpoints begin at the first of these replicas. Unneeded stages may be missing."""
        saved = checkpoint.stages
        self.stages = stages[-len(saved) :]
        self._parent = parent
        self.final_warnings: list[str] = []  # to give once the work is safe, since they may raise
        self.ensembles = [
            Ensemble(stage.experiment, stored, numbers, stage.engine.replays(stage.experiment))
            for stage, stored in zip(self.stages, saved, strict=True)
        ]

    def checkpoint(self) -> Checkpoint:
        latest = None
        for ensemble in self.ensembles:
            latest = attrs.evolve(ensemble.checkpoint(), earlier=latest)
        assert latest
        return latest

    def run(self, supervisor: Supervisor) -> None:
        first = last = len(self.stages) - 1
        while first and len(self.ensembles[first].waiting()):
            first -= 1
        for number in range(first, last + 1):
            ensemble = self.ensembles[number]
            if number == last or not ensemble.finished().all():
                self._run_stage(number, supervisor)
            if not ensemble.finished().all():
                return

    def declare_variables(self) -> None:
        """Give each stage that has not begun its observers' variables, without values."""
        for ensemble in self.ensembles:
            if not ensemble.state["started"].any():
                Observing(ensemble).declare_variables()

    def _run_stage(self, number: int, supervisor: Supervisor) -> None:
        stage, ensemble = self.stages[number], self.ensembles[number]
        where = "" if ensemble is self.ensembles[-1] else "in an earlier stage: "
        already_ended, engine = ensemble.finished(), None
        with supervisor.abandonable():
            if not supervisor.must_stop():
                engine = _prepared(stage, ensemble, supervisor.threads)
        if engine is None:
            return
        for warning in engine.warnings:
            supervisor.warn(where + warning)
        observing = Observing(ensemble, supervisor.is_interrupted)
        calls_blas = engine.calls_blas or not is_built_in(stage.experiment.initializer)
        calls_blas = calls_blas or probe_samples(stage.experiment.observers) > 0
        with (
            contextlib.suppress(pacing.StepAbandoned, MeasurementLeft),
            single_threaded_blas() if calls_blas else contextlib.nullcontext(),
            pacing.Pacer(
                engine, ensemble, supervisor.threads, observing.ends, supervisor.must_stop
            ) as pacer,
        ):
            starts, due = self._starts(number, engine), ensemble.due_to_start()
            if len(due) and self._start(number, starts(), observing, supervisor):
                for warning in advice.before_training(ensemble, due):
                    supervisor.warn(where + warning)
            supervisor.report(number, ensemble, _observed(engine, pacer, ensemble, observing))
            while not (ensemble.ended().all() or supervisor.must_stop()):
                if len(ensemble.live()):
                    with observing.whole_or_undone():
                        pacer.advance()
                        new = _observed(engine, pacer, ensemble, observing)
                else:  # the engine takes one replica at a time, and is ready for the next
                    self._start(number, starts(), observing, supervisor)
                    new = _observed(engine, pacer, ensemble, observing)
                while engine.notices:
                    supervisor.notify(where + engine.notices.pop(0))
                supervisor.report(number, ensemble, new)
        if divergence := advice.divergence(ensemble, already_ended):
            self.final_warnings.append(where + divergence)

    def _starts(self, number: int, engine: Engine) -> Callable[[], Starts]:
        """The stage's starts, made when first needed: a resumed run may lack what it began from."""

        @functools.cache
        def starts() -> Starts:
            stage, earlier_set = self.stages[number], None
            if keeps_set(stage.experiment.initializer):
                ensemble = self.ensembles[number - 1]
                self._starts(number - 1, trainer := _prepared(self.stages[number - 1], ensemble, 1))
                earlier_set = functools.partial(trainer.trained_set, ensemble.state)
            earlier = self.ensembles[number - 1].checkpoint() if number else self._parent
            return Starts(stage, engine, self.ensembles[number], earlier, earlier_set)

        engine.draw_again = lambda replica: starts().draw(replica)
        return starts

    def _start(
        self, number: int, starts: Starts, observing: Observing, supervisor: Supervisor
    ) -> bool:
        """Start the replicas that are due. Return whether all did."""
        ensemble = self.ensembles[number]
        if self.stages[number].engine.uses_vectors and not ensemble.one_at_a_time:
            supervisor.before_long_wait()
        report_due = time.monotonic() + pacing.SLICE_SECONDS
        for replica in ensemble.due_to_start().tolist():
            row = None
            with supervisor.abandonable():
                row = None if supervisor.must_stop() else starts.draw(replica)
            if row is None:
                return False
            ensemble.set_row(replica, row | observing.first_state())
            observing.frozen.keep(replica)
            starts.engine.record_start(ensemble.tracker, ensemble.state, replica)
            ensemble.state["started"][replica] = True
            if time.monotonic() > report_due:
                supervisor.report(number, ensemble, observing.catch_up())
                report_due = time.monotonic() + pacing.SLICE_SECONDS
        return True


def _prepared(stage: Stage, ensemble: Ensemble, threads: int) -> Engine:
    engine = stage.engine.build(stage.experiment, stage.simulator.engine)
    engine.threads, engine.first_replica = threads, ensemble.numbers.start
    engine.prepare(ensemble.tracker, len(ensemble.numbers))
    if engine.approximation:
        ensemble.notes["approximation"] = engine.approximation
    return engine


def _observed(
    engine: Engine, pacer: pacing.Pacer, ensemble: Ensemble, observing: Observing
) -> Index:
    """Catch up with the new records and the replicas that have stopped. Return those records."""
    new = observing.catch_up()
    if len(stopped := ensemble.just_stopped()):
        rule = ensemble.experiment.rule
        is_bounded = rule.spherical and not (moves(rule.readout_sizes) or moves(rule.bias_sizes))
        if not (is_bounded or rule.is_lbfgs):  # L-BFGS never lets the loss rise
            _mark_blow_ups(engine, pacer, ensemble, stopped)
        observing.hold_last_values(ensemble.just_stopped())
    return new


def _mark_blow_ups(
    engine: Engine, pacer: pacing.Pacer, ensemble: Ensemble, stopped: Integers
) -> None:
    """Weights that blow up swing through every level on their way, and that is no passage."""
    tracker, never = ensemble.tracker, np.array([0, NEVER])
    unwatched = tracker._replace(levels=np.zeros(0), stop=False)
    unwatched = unwatched._replace(record_steps=never, look_steps=never)
    steps = max(_FURTHER_SAMPLES // ensemble.experiment.rule.batch, _FURTHER_STEPS)
    ends = tracker.steps_done + steps

    def follow() -> int:
        while not engine.pausing[0]:
            going = stopped[((tracker.status == LIVE) & (tracker.steps_done < ends))[stopped]]
            if not len(members := going[:1] if ensemble.one_at_a_time else going):
                break
            engine.advance(unwatched, ensemble.state, members, ends[members], steps)
        return steps

    with ensemble.rows_restored(stopped, always=True):
        tracker.status[stopped] = LIVE
        pacer.watched(follow) if pacer.has_large_steps else follow()
        if engine.pausing[0]:  # so they may not have been followed to the end
            raise pacing.StepAbandoned
        blown = stopped[tracker.status[stopped] == DIVERGED]
    tracker.status[blown], tracker.current[blown] = DIVERGED, np.nan
    tracker.steps_done[blown] += 1
