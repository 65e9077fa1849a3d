"""The same bits on every executor, also when a worker dies."""

import contextlib
import math
import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import attrs
import numpy as np
import pytest
import xarray as xr
from numba.core import event
from support import Adam, large_steps, small
from sweep.cells import Recording, assert_is_the_run, build

from spikesim import (
    Activation,
    FirstPassage,
    FromRun,
    Model,
    Observer,
    SphericalSGD,
    SpikesimError,
    SpikesimWarning,
    load,
    sweep,
)
from spikesim._sweep import scheduler

pytestmark = large_steps


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """Parts that no worker could import, the file that dooms one worker, and the serial result."""
    fuse, parent = tmp_path_factory.mktemp("executors") / "fuse", os.getpid()
    wave = Activation("wave", lambda x: math.sin(x), lambda x: math.cos(x))

    class Fatal(Observer):
        def observe(self, model, overlaps):
            if os.getpid() != parent and overlaps.step.max() > 100_000:
                with contextlib.suppress(FileNotFoundError):
                    fuse.unlink()
                    os.kill(os.getpid(), signal.SIGKILL)
            return {"twice": 2 * overlaps.m1}

    def with_wave(d):
        observers = [Fatal(), FirstPassage(0.4, stop=d == 30)]
        changes = {"optimizer": SphericalSGD(1e-6), "steps": 15_000 * d, "observers": observers}
        return small(model=Model(wave, d), **changes)

    def run(executor):
        return sweep(with_wave, {"d": [10, 20, 30]}, replicas=5, seed=2, executor=executor)

    with ThreadPoolExecutor(1) as serial:
        whole = run(serial)
    for d in whole.d.values:
        assert_is_the_run(whole.sel(d=d), with_wave(d))
    return run, fuse, whole


def test_threads_share_out_the_replicas_of_a_cell(experiment, short_tasks):
    run, _, whole = experiment
    xr.testing.assert_identical(run(None), whole)
    with Recording(8) as executor:
        xr.testing.assert_identical(run(executor), whole)
    assert len({(task.checkpoint.notes["seed"], task.numbers) for task in executor.tasks}) >= 8
    assert any(task.checkpoint.has_begun for task in executor.tasks)


@pytest.mark.slow
def test_processes_one_of_which_is_killed(experiment, short_tasks):
    run, fuse, whole = experiment
    fuse.touch()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        xr.testing.assert_identical(run(executor), whole)
    assert not fuse.exists()
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_dask_cluster_one_of_whose_workers_is_killed(experiment, short_tasks):
    distributed = pytest.importorskip("distributed")
    run, fuse, whole = experiment
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        fuse.touch()
        xr.testing.assert_identical(run(client), whole)
    assert not fuse.exists()


class Elsewhere(Executor):
    """An executor that is not known to share this process. `before` precedes each task."""

    def __init__(self, before=lambda future: None):
        self.before = before

    def submit(self, function, task):
        self.before(future := Future())
        if not future.done():
            future.set_result(function(task))
        return future


def test_workers_need_not_see_the_parent_s_file(tmp_path, short_tasks):
    parent = tmp_path / "parent.nc"
    small(optimizer=Adam(0.01), steps=10).run(3, 0, out=parent)

    def child(n):
        return small(initializer=FromRun(parent), optimizer=Adam(0.01), steps=n)

    here = sweep(child, {"n": [5, 50]}, replicas=3, seed=0)
    assert_is_the_run(here.sel(n=50), child(50))
    assert str(parent) in here.parent.values[0]
    hidden = Elsewhere(lambda _: parent.unlink(missing_ok=True))
    xr.testing.assert_identical(
        sweep(child, {"n": [5, 50]}, replicas=3, seed=0, executor=hidden), here
    )


def test_what_cannot_be_pickled_fails_only_its_cell_and_only_elsewhere():
    class Locked(Observer):
        def __init__(self):
            self._lock = threading.Lock()

    def locked(d):
        return attrs.evolve(build(d), observers=[Locked()] * (d == 10))

    assert (sweep(locked, {"d": [10, 20]}).status == "completed").all()
    with pytest.warns(SpikesimWarning, match="cannot be sent to a worker"):
        ds = sweep(locked, {"d": [10, 20]}, executor=Elsewhere())
    assert ds.status.values.ravel().tolist() == ["failed", "completed"]


def test_an_executor_that_goes_away_leaves_a_sweep_to_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "TASK_SECONDS", math.inf)
    lives, options = [0, 0], {"seed": 0, "out": tmp_path / "s.nc", "if_exists": "resume"}
    mortal = Elsewhere(lambda future: lives.pop() if lives else future.cancel())
    mortal._max_workers = 1
    with pytest.raises(SpikesimError, match="shut down"):
        sweep(build, {"d": [10, 20, 30]}, executor=mortal, **options)
    statuses = load(options["out"]).status.values.ravel().tolist()
    assert statuses == ["completed", "completed", "unfinished"]
    whole = sweep(build, {"d": [10, 20, 30]}, seed=0)
    xr.testing.assert_identical(sweep(build, {"d": [10, 20, 30]}, **options), whole)


@pytest.mark.parametrize("executor", [None, Elsewhere()])
def test_nothing_is_compiled_when_only_numbers_change(executor):
    wave = Activation("wave", lambda x: math.sin(x), lambda x: math.cos(x))

    def with_numbers(d, eta, batch):
        model = Model(wave, d, lam=eta, eta=eta, noise=eta, teacher=f"leaky_relu:slope={eta}")
        return small(model=model, optimizer=SphericalSGD(eta / 100, batch=batch), steps=d)

    sweep(with_numbers, {"d": [5], "eta": [0.1], "batch": [1]}, executor=executor)
    with event.install_recorder("numba:compile") as seen:
        grid = {"d": [10, 20], "eta": np.linspace(0.2, 0.9, 3), "batch": [1, 2]}
        ds = sweep(with_numbers, grid, executor=executor)
    assert (ds.status == "completed").all()
    assert not seen.buffer


def test_one_progress_display_that_reaches_the_end(monkeypatch, short_tasks):
    updates = []
    monkeypatch.setattr("spikesim._run.progress.Meter.update", lambda *shown: updates.append(shown))
    sweep(build, {"d": [10, 20]}, replicas=3, seed=0)
    meters, done, total, _ = zip(*updates, strict=True)
    assert len(set(meters)) == 1
    assert list(done) == sorted(done)
    assert done[-1] == total[-1] == 3 * (100 + 200)
