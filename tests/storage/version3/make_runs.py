"""How runs.tar.xz was made. It runs only on spikesim 309981e, whose insides it patches."""

import contextlib
import shutil
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np

from spikesim import SpikesimError, Table, sample_complexity, sweep
from spikesim._complexity.driver import _Study
from spikesim._run.ensemble import Ensemble
from spikesim._run.pacing import Pacer
from spikesim._sweep.plan import Job

sys.path.insert(0, str(Path(__file__).parent.parent.parent))
import release3 as samples


@contextlib.contextmanager
def cut_short():
    """Replicas halt after two fifths of their steps."""
    live = Ensemble.live

    def early(self):
        members = live(self)
        return members[self.tracker.steps_done[members] < 0.4 * self.steps + 1]

    def unbegun(self, numbers):
        return numbers.start + np.flatnonzero(~self.cell.begun(numbers))

    with (
        patch.object(Ensemble, "live", early),
        patch.object(Pacer, "advance", lambda self: self._threads.alone(self._ensemble.live(), 1)),
        patch.object(Job, "live", unbegun),
        patch("spikesim._sweep.scheduler.TASK_SECONDS", 1e3),
    ):
        yield


@contextlib.contextmanager
def search_cut_short():
    """The search ends before its third stage."""
    run = _Study._run

    def early(self, cells, *rest):
        if cells[0].waiting[0].stage > 1:
            raise SpikesimError("enough")
        run(self, cells, *rest)

    with patch.object(_Study, "_run", early), contextlib.suppress(SpikesimError):
        yield


def make(scratch):
    size, ends = {"replicas": samples.REPLICAS, "seed": samples.SEED}, {}
    slower = samples.runs(slower=5)
    for name, simulator in samples.runs().items():
        with cut_short():
            simulator.run(**size, out=f"{name}-unfinished.nc")
        copy = shutil.copy(f"{name}-unfinished.nc", scratch)
        ends[name] = samples.ends_of(simulator.run(**size, out=copy, if_exists="resume"))
        ends[f"{name}, with a fifth of the step size"] = samples.ends_of(slower[name].run(**size))
        simulator.run(8, samples.SEED, out=f"{name}.nc")
    np.savez("ends.npz", **ends)
    with cut_short():
        sweep(samples.paper, samples.GRID, **size, out="sweep-unfinished.nc")
    sweep(samples.paper, samples.GRID, **size, out="sweep.nc")
    sweep(samples.paper, samples.GRID, **size, out="shard.nc", shard=(0, 2))
    samples.child_of("neuron.nc").run(8, samples.SEED, out="child.nc")
    table = Table(samples.patients(), "state", test=0.2, standardise=True)
    rates = {"rate": [0.01, 0.02]}
    sweep(lambda rate: samples.on_table(table, rate), rates, seed=1, out="table-sweep.nc")
    start = samples.FromRun("table.nc")
    samples.on_table(table, start=start).run(8, samples.SEED, out="table-child.nc")
    start = samples.Pretrained(samples.on_table(table))
    samples.on_table(table, start=start).run(8, samples.SEED, out="table-staged.nc")
    sample_complexity(samples.generous, **samples.SEARCH, out="search.nc")
    with search_cut_short():
        sample_complexity(samples.generous, **samples.SEARCH, out="search-unfinished.nc")


warnings.simplefilter("ignore")
with (
    tempfile.TemporaryDirectory(prefix="samples") as made,
    tempfile.TemporaryDirectory() as scratch,
    contextlib.chdir(made),
):
    make(scratch)
    with tarfile.open(samples.ARCHIVE, "x:xz") as archive:
        for file in sorted(Path().iterdir()):
            archive.add(file)
