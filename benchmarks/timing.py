"""Time two things in turns, so that a machine's slow spells fall on both."""

import contextlib
import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import threadpoolctl


class Task(NamedTuple):
    run: Callable[[], object]
    units: float = 1  # steps, starts or cells: costs are for each of these

    def cost(self):
        began = time.perf_counter()
        self.run()
        return (time.perf_counter() - began) / self.units


def compare(what, first, second, rounds=11):
    """Print first's cost over second's: the median and quartiles over pairs of runs."""
    pairs = [(first.cost(), second.cost()) for _ in range(rounds + 1)][1:]  # one to warm up
    low, ratio, high = statistics.quantiles((a / b for a, b in pairs), method="inclusive")
    costs = " / ".join(duration(statistics.median(side)) for side in zip(*pairs, strict=True))
    report(what, ratio, f"({rounded(low)} to {rounded(high)})  {costs}")


def against_fastest(what, ours, baselines, rounds=7):
    """`baselines` are tasks by name."""
    costs = {name: min(each.cost() for _ in range(3)) for name, each in baselines.items()}
    fastest = min(costs, key=costs.get)
    compare(f"{what}: speed against {fastest}", baselines[fastest], ours, rounds)


def report(what, ratio, detail=""):
    print(f"{what:<66} {rounded(ratio):>7}x  {detail}", flush=True)


def rounded(ratio):
    return f"{ratio:,.{0 if ratio >= 100 else 2}f}"


def duration(seconds):
    units = [(1e-6, 1e9, "ns"), (1e-3, 1e6, "µs"), (1, 1e3, "ms"), (float("inf"), 1, "s")]
    return next(f"{seconds * scale:.3g} {name}" for below, scale, name in units if seconds < below)


@contextlib.contextmanager
def one_core():
    """This thread, and those that it starts, stay on one core, where the system allows it.

    BLAS gets one thread too, or its threads would wait for each other and slow the baselines.
    """
    with threadpoolctl.threadpool_limits(1), contextlib.ExitStack() as undo:
        if hasattr(os, "sched_setaffinity"):
            cores = os.sched_getaffinity(0)
            os.sched_setaffinity(0, {min(cores)})
            undo.callback(os.sched_setaffinity, 0, cores)
        yield
