"""How engines.tar.xz was made. It runs only on spikesim 045685e, whose insides it patches."""

import contextlib
import shutil
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import attrs
import numpy as np
from spikesim._sweep.job import Job

from spikesim import register, resume, sweep
from spikesim._run.ensemble import Ensemble
from spikesim._run.pacing import Pacer

sys.path.insert(0, str(Path(__file__).parent.parent))
import test_version2_engines as samples


@contextlib.contextmanager
def cut_short():
    """Replicas halt after two fifths of their steps, and a sweep's third cell never begins."""
    live = Ensemble.live

    def early(self):
        members = live(self)
        return members[self.tracker.steps_done[members] < 0.4 * self.steps + 1]

    def unbegun(self, numbers):
        return numbers.start + np.flatnonzero(~self.cell.begun(numbers) & (self.index < 2))

    with (
        patch.object(Ensemble, "live", early),
        patch.object(Pacer, "advance", lambda self: self._threads.alone(self._ensemble.live(), 1)),
        patch.object(Job, "live", unbegun),
        patch("spikesim._sweep.scheduler.PIECE_SECONDS", 1e3),
    ):
        yield


def make(scratch):
    size, ends = {"replicas": samples.REPLICAS, "seed": samples.SEED}, {}
    for name, simulator in samples.RUNS.items():
        with cut_short():
            simulator.run(**size, out=f"{name}-unfinished.nc")
        ends[name] = samples.ends_of(resume(shutil.copy(f"{name}-unfinished.nc", scratch)))
        own = "step_size" if simulator.optimizer.delta is None else "delta"
        fifth = attrs.evolve(simulator.optimizer, **{own: getattr(simulator.optimizer, own) / 5})
        slower = attrs.evolve(simulator, optimizer=fifth).run(**size)
        ends[f"{name}, with a fifth of the step size"] = samples.ends_of(slower)
    with cut_short():
        sweep(samples.adam, samples.ADAM_GRID, **size, out="sweep-unfinished.nc")
    ends["sweep"] = samples.ends_of(sweep(samples.adam, samples.ADAM_GRID, **size))
    np.savez("ends.npz", **ends)
    samples.STAGED.run(**size, out="staged.nc")
    samples.paper(16).run(**size, out="parent.nc")
    samples.child_of("parent.nc").run(**size, out="child.nc")
    sweep(samples.paper, samples.GRID, **size, out="sweep.nc")
    sweep(samples.paper, samples.GRID, **size, out="shard.nc", shard=(0, 2))
    sweep(samples.off_the_sphere, samples.ROUNDED, replicas=2, seed=1, out="rounded.nc")
    sweep(samples.off_the_sphere, {"norm": [1, 2]}, replicas=2, seed=1, out="grid-norm.nc")
    samples.off_the_sphere(observers=[samples.OwnNorm()]).run(2, 1, out="own-norm.nc")


warnings.simplefilter("ignore")
register(samples.Plugin())
with (
    tempfile.TemporaryDirectory(prefix="samples") as made,
    tempfile.TemporaryDirectory() as scratch,
    contextlib.chdir(made),
):
    make(scratch)
    with tarfile.open(samples.ARCHIVE, "x:xz") as archive:
        for file in sorted(Path().iterdir()):
            archive.add(file)
