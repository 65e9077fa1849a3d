"""What saving costs: in a run of about a minute, and at ten times the usual size."""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import attrs

from spikesim import Every, Model, Simulator, SphericalSGD, Uniform
from spikesim._storage import Writer

from .timing import Task, compare, report

PAPER = Simulator(Model("hermite3", 1000, 1.0, 0.45), Uniform(), SphericalSGD(1e-7), steps=10**6)


def saved(sim, replicas, folder):
    return sim.run(replicas, 0, out=Path(folder) / "run.nc", if_exists="overwrite", progress=False)


def minute(folder):
    """The share is timed inside the run, since two runs differ by more than saving costs."""
    saved(attrs.evolve(PAPER, steps=10), 100, folder)
    steps = int(60 / Task(lambda: PAPER.run(100, 0, progress=False), PAPER.steps).cost())
    saving, depth = [], []

    def timed(method):
        def call(*arguments):
            depth.append(time.perf_counter())
            method(*arguments)
            began = depth.pop()
            saving.append(0 if depth else time.perf_counter() - began)

        return call

    methods = {name: timed(getattr(Writer, name)) for name in ("save_if_due", "publish")}
    with mock.patch.multiple(Writer, **methods):
        whole = Task(lambda: saved(attrs.evolve(PAPER, steps=steps), 100, folder)).cost()
    detail = f"saving took {sum(saving):.2f} s of {whole:.0f} s, or {sum(saving) / whole:.2%}"
    report("a saved run: time against its computing alone", whole / (whole - sum(saving)), detail)


def recording(records):
    return attrs.evolve(PAPER, steps=100 * records, record=Every(100))


def peak_memory(folder):
    """In a new process: the peak after a tiny run, the peak after a large one, and its size."""

    def peak():
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    saved(recording(1), 8, folder)
    own, size = peak(), saved(recording(5000), 1000, folder).nbytes
    return own, peak(), size


def main():
    with tempfile.TemporaryDirectory() as folder:
        # From a fork server, because a direct child would begin with this process's peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            own, peak, size = pool.submit(peak_memory, folder).result()
        report(
            "1,000 replicas x 5,000 records, saved: memory against the result",
            (peak - own) / size,
            f"{(peak - own) / 1e6:.0f} / {size / 1e6:.0f} MB, beside {own / 1e6:.0f} MB at rest",
        )
        large = Task(lambda: saved(recording(5000), 1000, folder))
        for name, usual in {
            "replicas": Task(lambda: saved(recording(5000), 100, folder)),
            "records": Task(lambda: saved(recording(500), 1000, folder)),
        }.items():
            compare(f"the same: time against a tenth of the {name}", large, usual, rounds=3)
        minute(folder)
