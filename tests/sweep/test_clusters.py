"""Sweeps on real pools and loopback clusters."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import xarray as xr
from support import large_steps, small
from sweep.cells import build

from spikesim import (
    SGD,
    Autoencoder,
    Network,
    Observer,
    Pretrained,
    Simulator,
    SpikesimError,
    Table,
    TestLoss,
    Uniform,
    load,
    sweep,
)
from spikesim._model import data
from spikesim._sweep import tasks, workers

pytestmark = large_steps
distributed = pytest.importorskip("distributed")
LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
}


@contextlib.contextmanager
def cluster_of(count, **options):
    with (
        distributed.LocalCluster(n_workers=count, **LOOPBACK | options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield cluster, client


def on_a_table(executor, folder):
    """A sweep of two stages, and for each process the distinct copies of the table that it saw."""
    features = np.random.default_rng(0).standard_normal((60, 8))
    table, unlabelled = Table(features, features.sum(1), test=0.2), Table(features)

    class Copies(Observer):
        def observe(self, model, overlaps):
            vars(data).setdefault("_seen", []).append(model.data)  # or its id could be used again
            (folder / f"{os.getpid()}-{id(model.data)}").touch()
            return {}

    def with_width(width):
        first = Simulator(
            Autoencoder("tanh", 8, width, data=unlabelled), Uniform(), SGD(0.01), steps=50
        )
        parts = Network("tanh", 8, width, data=table), Pretrained(first), SGD(0.01)
        return Simulator(*parts, steps=100, observers=[TestLoss(), Copies()], record=[])

    ds = sweep(with_width, {"width": range(1, 9)}, replicas=2, seed=0, executor=executor)
    processes = [file.name.split("-")[0] for file in folder.iterdir()]
    processes = [pid for pid in processes if pid != str(os.getpid())]
    for file in folder.iterdir():
        file.unlink()
    vars(data).pop("_seen", None)
    return ds.drop_vars("experiment"), processes


@pytest.mark.parametrize("kind", ["pool", pytest.param("dask", marks=pytest.mark.slow)])
def test_a_table_reaches_each_worker_once(kind, tmp_path):
    here, _ = on_a_table(None, tmp_path)
    with contextlib.ExitStack() as stack:
        if kind == "pool":
            pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
            executor = stack.enter_context(pool)
        else:
            executor = stack.enter_context(cluster_of(2))[1]
        there, processes = on_a_table(executor, tmp_path)
    xr.testing.assert_identical(there, here)
    assert (here.status == "completed").all()
    assert 0 < len(processes) == len(set(processes)) <= 2


def test_a_pickled_simulator_holds_its_table_apart():
    features = np.random.default_rng(0).standard_normal((5000, 8))
    model = Network("tanh", 8, data=Table(features, features.sum(1)))
    pickled = tasks.pickled(sim := Simulator(model, Uniform(), SGD(0.01), steps=1))
    assert len(pickled.content) < features.nbytes / 20
    assert pickled.loaded().to_json() == sim.to_json()


FORKING = """
import multiprocessing, os, signal, sys, time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from spikesim import Fixed, Model, Observer, Simulator, SphericalSGD, sweep

folder, steps, main = Path(sys.argv[1]), float(sys.argv[2]), os.getpid()

class Mortal(Observer):
    def observe(self, model, overlaps):
        if os.getpid() != main:
            (folder / f"{os.getpid()}.pid").touch()
            try:
                (folder / "fuse").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            except FileNotFoundError:
                pass
        return {}

def build(d):
    parts = Model("tanh", d), Fixed(0.3), SphericalSGD(1e-6)
    return Simulator(*parts, steps=steps, observers=[Mortal()])

with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
    sweep(build, {"d": [10, 20, 30]}, seed=0, executor=pool, out=folder / "s.nc")
"""
forks = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and reads /proc")


@pytest.fixture
def forking(tmp_path):
    children = []

    def start(steps):
        command = [sys.executable, "-c", FORKING, tmp_path, str(steps)]
        children.append(subprocess.Popen(command, start_new_session=True))
        return children[-1]

    yield start
    for child in children:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/stat") as stat:
        return stat.read().split()[2] != "Z"
    return False


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@forks
def test_a_forked_pool_closes_after_one_of_its_workers_died(forking, tmp_path):
    (tmp_path / "fuse").touch()
    assert forking(10**6).wait(120) == 0
    assert not (tmp_path / "fuse").exists()
    assert (load(tmp_path / "s.nc").status == "completed").all()


@pytest.mark.slow
@forks
@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the script", "to the whole job"])
def test_sigterm_leaves_no_worker_alive(send, forking, tmp_path):
    child = forking(10**13)
    wait_until(lambda: len([*tmp_path.glob("*.pid")]) == 2 and (tmp_path / "s.nc").exists())
    send(child.pid, signal.SIGTERM)
    assert child.wait(60) == -signal.SIGTERM
    wait_until(lambda: not any(is_alive(file.stem) for file in tmp_path.glob("*.pid")), 20)
    assert (load(tmp_path / "s.nc").status == "unfinished").all()


@pytest.mark.slow
def test_an_adaptive_cluster_grows_to_its_maximum():
    class Slow(Observer):
        def observe(self, model, overlaps):
            time.sleep(1)
            return {"thread": np.full(len(overlaps.step), threading.get_native_id())}

    def slow(number):
        return small(observers=[Slow()], record=[])

    with cluster_of(1, processes=False, protocol="tcp://") as (cluster, client):
        cluster.adapt(minimum=1, maximum=8)
        ds = sweep(slow, {"number": range(64)}, seed=0, executor=client)
    assert len(np.unique(ds.thread)) >= 8


def test_a_cluster_is_counted_and_an_empty_one_is_told_of(monkeypatch, caplog):
    monkeypatch.setattr(workers, "_WAIT_SECONDS", 0.0)
    with cluster_of(0, processes=False, protocol="tcp://") as (cluster, client):
        (late := threading.Timer(1, cluster.scale, [5])).start()
        ds = sweep(build, {"d": [10, 20]}, seed=0, executor=client.get_executor())
        late.join()
        client.wait_for_workers(5)
        assert workers.workers_of(client.get_executor()).count() == 5 + 1
    assert "the Dask cluster has no worker" in caplog.text
    xr.testing.assert_identical(ds, sweep(build, {"d": [10, 20]}, seed=0))


def test_a_worker_with_another_version_is_refused():
    pretend = "import spikesim._version as v; v.__version__ = '0.1.9'"
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exec, (pretend, {}))
    with pool, pytest.raises(SpikesimError, match=r"a worker has spikesim 0\.1\.9") as caught:
        sweep(build, {"d": [10]}, executor=pool)
    assert (caught.value.dataset.status == "unfinished").all()
