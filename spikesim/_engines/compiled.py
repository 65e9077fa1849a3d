"""What engines with a compiled kernel share: functions as pointers, and schedules as tables."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._compile.abi import Function
from .._compile.formulas import compiled_formula
from .._compile.jit import inline
from .._compile.simd import Pointer
from .._compile.user_functions import PythonCallback, compile_function
from .._model import functions
from .._model.activation import formula_of
from .._plugins.registry import blame, source_of
from .._spec.arrays import Arrays, Integers, Reals
from .._spec.update_rule import Pieces
from .._training.experiment import Experiment
from .engine import Engine, stops_within
from .tracker import Tracker, count_up_to


class StepSizes(NamedTuple):
    """From step starts[j] on, the step size is sizes[j]·(starts[j]/step)^powers[j]."""

    starts: Integers
    sizes: Reals
    powers: Reals


def step_sizes(pieces: Pieces) -> StepSizes:
    starts, sizes, powers = zip(*pieces, strict=True)
    return StepSizes(np.array(starts, np.int64), np.array(sizes), np.array(powers))


@inline
def fill_step_sizes(rates: StepSizes, first: int, count: int, sizes: Pointer) -> None:
    piece = count_up_to(rates.starts, first) - 1
    for offset in range(count):
        step = first + offset
        if piece + 1 < len(rates.starts) and step >= rates.starts[piece + 1]:
            piece += 1
        sizes[offset] = rates.sizes[piece]
        if rates.powers[piece] != 0:
            sizes[offset] *= math.pow(rates.starts[piece] / step, rates.powers[piece])


def cohorts(tracker: Tracker, members: Integers, stops: Integers) -> Iterator[tuple[Integers, int]]:
    """The members that are at the same step, and so can share lanes, with their earliest stop."""
    steps = tracker.steps_done[members]
    for step in set(steps.tolist()):  # replicas that were added to a run lag behind
        yield members[steps == step], int(stops[steps == step].min())


class CompiledEngine(Engine):
    """Its unit of work is a step, unless it replaces `advance`."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._callbacks: list[PythonCallback] = []
        self._linked: dict[tuple[int, int, type], Function] = {}

    def link(self, function: functions.Function) -> Function:
        """An activation, a loss or a teacher's function, as kernels call it."""
        if formula := formula_of(function):
            return Function(compiled_formula(formula[0]).address, np.array([*formula[1], 0.0]))
        key = id(function.f), id(function.df), type(function)
        if key not in self._linked:
            self._linked[key] = self._link_users(function)
        return self._linked[key]

    def _link_users(self, function: functions.Function) -> Function:
        with blame(function):
            compiled = compile_function(function)
        if isinstance(compiled, Function):
            return compiled
        self.warnings.append(
            f"{source_of(function)} runs in Python, which is as exact but many times slower, "
            f"because numba cannot compile it ({compiled}). For full speed, write it with "
            "only math and NumPy functions."
        )
        self._callbacks.append(callback := PythonCallback(function))
        self.calls_python = True
        return Function(callback.address, np.zeros(1))

    def raise_callback_error(self) -> None:
        for callback in self._callbacks:
            if callback.error:
                with blame(callback.function):
                    raise callback.error

    def run_kernel(
        self, tracker: Tracker, state: Arrays, members: Integers, stops: Integers
    ) -> None:
        """Take each member to its stop."""
        raise NotImplementedError

    def advance(
        self, tracker: Tracker, state: Arrays, members: Integers, ends: Integers, work: int
    ) -> int:
        before = tracker.steps_done[members]
        self.run_kernel(tracker, state, members, stops_within(before, ends, work))
        self.raise_callback_error()
        return int((tracker.steps_done[members] - before).max())
