"""Processes that end badly: workers that a cell kills, and a container's first process."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support import large_steps, small
from sweep.cells import build

from spikesim import Observer, SpikesimError, SpikesimWarning, load, sweep
from spikesim._sweep import scheduler

pytestmark = [large_steps, pytest.mark.skipif(sys.platform != "linux", reason="it forks")]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def assert_only_the_killer_fails(executor, cells):
    main = os.getpid()

    class Mortal(Observer):
        def observe(self, model, overlaps):
            if os.getpid() != main:
                time.sleep(0.03)  # so that healthy cells are at work beside it
                if model.d == 11:
                    os.kill(os.getpid(), signal.SIGKILL)
            return {}

    def mortal(d):
        return small(model=build(d).model, observers=[Mortal()], record=[])

    grid = {"d": range(10, 10 + cells)}
    healthy = sweep(mortal, grid, seed=0)
    with pytest.warns(SpikesimWarning, match=f"1 of {cells} cells failed, first d=11: its worker"):
        ds = sweep(mortal, grid, seed=0, executor=executor)
    assert (ds.status == np.where(ds.d == 11, "failed", "completed")[:, None]).all()
    np.testing.assert_array_equal(ds.m1_final.drop_sel(d=11), healthy.m1_final.drop_sel(d=11))


@pytest.mark.slow
def test_a_cell_that_kills_a_pool_s_worker_fails_alone(monkeypatch):
    monkeypatch.setattr(scheduler, "_TRIALS", 2)  # so that a group has to be divided again
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        assert_only_the_killer_fails(pool, 6)
    assert not multiprocessing.active_children()


def test_no_cell_is_blamed_for_a_pool_that_cannot_start():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), os._exit, (1,))
    with pool, pytest.raises(SpikesimError, match="executor is broken") as caught:
        sweep(build, {"d": [10, 20]}, executor=pool)
    assert (caught.value.dataset.status == "unfinished").all()


@pytest.mark.slow
def test_a_cell_that_kills_a_dask_worker_with_threads_fails_alone():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=1,
            threads_per_worker=4,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"allowed_failures": 0},  # fewer workers to start
            **LOOPBACK,
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_only_the_killer_fails(client, 4)


BARE_SCHEDULER = f"""
import sys
sys.modules["spikesim"] = None
from distributed import LocalCluster
options = dict(processes=False, protocol="tcp://", worker_dashboard_address="127.0.0.1:0")
with LocalCluster(n_workers=1, **options, **{LOOPBACK}) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


@pytest.mark.slow
def test_a_dask_scheduler_without_spikesim_is_named():
    distributed, pipe = pytest.importorskip("distributed"), subprocess.PIPE
    command = [sys.executable, "-c", BARE_SCHEDULER]
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child,
        distributed.Client(child.stdout.readline().strip()) as client,
        pytest.raises(SpikesimError, match=r"scheduler cannot read its work. Install") as caught,
    ):
        sweep(build, {"d": [10, 20]}, executor=client)
    assert (caught.value.dataset.status == "unfinished").all()


FIRST_PROCESS = """
import os, signal, sys
from spikesim import Fixed, Model, Observer, Simulator, SphericalSGD, sweep

class Terminated(Observer):
    def observe(self, model, overlaps):
        if overlaps.step.max() > 0:
            os.kill(os.getpid(), signal.SIGTERM)
        return {}

def build(d):
    parts = Model("tanh", d), Fixed(0.3), SphericalSGD(1e-6)
    return Simulator(*parts, steps=10**12, record=[1], observers=[Terminated()])

assert os.getpid() == 1
if sys.argv[1] == "sweep":
    sweep(build, {"d": [10]}, out=sys.argv[2])
else:
    build(10).run(out=sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sweep", "run"])
def test_sigterm_ends_a_container_s_first_process(kind, tmp_path):
    contained = "unshare --user --map-root-user --pid --fork --kill-child"
    if subprocess.run(f"{contained} true", shell=True, capture_output=True).returncode:
        pytest.skip("this system gives users no namespaces")
    command = [*contained.split(), sys.executable, "-c", FIRST_PROCESS, kind, tmp_path / "s.nc"]
    assert subprocess.run(command, timeout=60).returncode == 128 + signal.SIGTERM
    assert (load(tmp_path / "s.nc").status == "unfinished").all()
