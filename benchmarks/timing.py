"""Time things in turns, so that a machine's slow spells fall on all of them."""

import contextlib
import os
import statistics
import time


def race(tasks, rounds=7):
    """{name: median seconds} for {name: function}, after one round to warm up."""
    times = {name: [] for name in tasks}
    for _ in range(rounds + 1):
        for name, task in tasks.items():
            began = time.perf_counter()
            task()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def report(what, ratio, detail=""):
    print(f"{what:<62} {ratio:>9,.{0 if ratio >= 100 else 2}f}x  {detail}", flush=True)


@contextlib.contextmanager
def one_core():
    """Threads that start in here stay on one core, where the system allows it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
