"""Whatever goes wrong, and whenever, the file opens and the run resumes to the same result."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr
from support import StopAfter, network, small

from spikesim import (
    PCA,
    Every,
    Finite,
    Initializer,
    Model,
    Network,
    Observer,
    Pretrained,
    SpikesimError,
    Transfer,
    hookimpl,
    load,
    resume,
)
from spikesim._run import pacing
from spikesim._storage import disk, writer

SIM = small(steps=60, record=Every(10), engine="dense")
STAGED = network(initializer=Pretrained(network(steps=30)), steps=60, record=Every(10))
both_kinds = pytest.mark.parametrize(
    "sim",
    [
        pytest.param(SIM, id="a neuron"),
        pytest.param(STAGED, id="a network in two stages", marks=pytest.mark.slow),
    ],
)
OPERATIONS = [(disk, "_write"), (os, "fsync"), (os, "replace"), (os, "unlink"), (os, "rmdir")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


@pytest.fixture
def busy_writer(monkeypatch, eager_saves):
    """Six slices, saved as a snapshot and two parts, twice over."""
    advance, save = pacing.Pacer.advance, writer.Writer.save_if_due

    def ten_steps(pacer):
        pacer._slice_work, pacer._replica_work = 1e9, 10
        advance(pacer)

    def third_is_a_snapshot(self, *sources):
        self._snapshot_due *= self._increments < 2
        save(self, *sources)

    monkeypatch.setattr(pacing.Pacer, "advance", ten_steps)
    monkeypatch.setattr(writer.Writer, "save_if_due", third_is_a_snapshot)


def before_each_operation(patch, action):
    """Call action(name, arguments) before every write, sync, rename and delete."""
    for owner, name in OPERATIONS:

        def spy(*arguments, name=name, real=getattr(owner, name), **options):  # noqa: B008
            action(name, arguments)
            return real(*arguments, **options)

        patch.setattr(owner, name, spy)


def check_and_finish(sim, path, expected, at_least=0):
    """Return how far the saved run had come."""
    name = expected.headline
    if path.exists():
        ds = load(path)
        assert ds.steps_done.min() >= at_least
        reached = (expected.step <= ds.steps_done) & ds[f"{name}_final"].notnull()
        np.testing.assert_array_equal(ds[name], expected[name].where(reached))
        assert xr.load_dataset(path).steps_done.max() <= ds.steps_done.max()
        at_least = int(ds.steps_done.min())
    else:
        assert not at_least
    xr.testing.assert_identical(sim.run(2, 1, out=path, if_exists="resume"), expected)
    assert list(path.parent.iterdir()) == [path]
    return at_least


@pytest.mark.slow
@both_kinds
def test_a_crash_before_each_operation(sim, tmp_path, path, busy_writer):
    expected, seen = sim.run(2, 1), []
    live = tmp_path / "live"
    live.mkdir()

    def keep_the_wreck(name, arguments):
        seen.append(name)
        wreck = shutil.copytree(live, tmp_path / f"crash{len(seen):03}")
        if name == "fsync" and (draft := wreck / "run.nc.parts/draft").exists():
            draft.write_bytes(draft.read_bytes()[:1000])  # the write had not reached the disk

    with pytest.MonkeyPatch.context() as patch:
        before_each_operation(patch, keep_the_wreck)
        sim.run(2, 1, out=live / "run.nc")
    assert set(seen) == {name for _, name in OPERATIONS} and seen.count("replace") > 8

    progress = 0
    for wreck in sorted(tmp_path.glob("crash*")):
        progress = check_and_finish(sim, wreck / "run.nc", expected, at_least=progress)
    assert progress == 60


@pytest.mark.slow
@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
@both_kinds
def test_a_full_disk_at_each_operation(sim, lasting, tmp_path, busy_writer):
    expected, messages = sim.run(2, 1), set()
    for victim in itertools.count():
        path, calls = tmp_path / str(victim) / "run.nc", itertools.count()
        path.parent.mkdir()

        def fail(name, arguments, victim=victim, calls=calls):
            call = next(calls)
            if call == victim or (lasting and call > victim):
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch:
            before_each_operation(patch, fail)
            try:
                sim.run(2, 1, out=path)
            except SpikesimError as error:
                messages.add(str(error).replace(str(path), "FILE"))
                assert (
                    error.dataset is not None
                    or not path.exists()
                    or not load(path).steps_done.any()
                )
        check_and_finish(sim, path, expected)
        if next(calls) <= victim:
            break
    (message,) = messages
    assert victim > 40 and message.startswith("cannot save FILE: the disk is full.")


def test_where_a_reader_blocks_replacement_the_parts_carry_the_run(path, busy_writer, monkeypatch):
    def as_on_windows(name, arguments):
        if name == "replace" and arguments[1] == path and list(path.parent.glob("*/*.npz")):
            raise PermissionError(13, "Access is denied")

    with monkeypatch.context() as patch, pytest.raises(SpikesimError, match="Access is denied"):
        before_each_operation(patch, as_on_windows)
        SIM.run(2, 1, out=path)
    assert load(path).identical(SIM.run(2, 1))


WRITER = """
import sys
from spikesim import Finite, Network, Simulator
from spikesim._storage import writer
writer.FIRST_SAVE_SECONDS = writer.INCREMENT_SECONDS = writer.PATIENCE = 0
writer.SNAPSHOT_SECONDS = 0.35
Simulator.from_json(sys.argv[1]).run(8, 1, out=sys.argv[2], if_exists="resume", threads=1)
"""
ENDLESS = small(steps=10**12, record=Every(2_000_000_000))


@pytest.fixture
def start_writer(path):
    children = []

    def start(sim, beyond=0):
        """A writer process, once it has saved more than `beyond` steps."""
        child = subprocess.Popen(
            [sys.executable, "-c", WRITER, sim.to_json(), path],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        children.append(child)
        while not path.exists() or load(path).steps_done.min() <= beyond:
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.02)
        return child

    yield start
    for child in children:
        child.kill()
        child.communicate()


def assert_on_the_true_path(ds):
    steps = ds.steps_done.values
    true = small(steps=steps.max(), record=steps).run(8, 1)
    np.testing.assert_array_equal(ds.m1_final, true.m1.sel(step=ds.steps_done))


@pytest.mark.slow
def test_sigkill_again_and_again_while_another_process_reads(start_writer, path):
    progress = 0
    for reads in [1, 4, 9]:
        child = start_writer(ENDLESS, beyond=progress)
        with xr.open_dataset(path) as held:
            for _ in range(reads):
                assert xr.load_dataset(path).status[0] == "unfinished"
                latest = int(load(path).steps_done.min())
                assert latest >= progress
                progress = latest
            child.kill()
            assert child.wait() == -signal.SIGKILL
            assert held.m1[0, 0] == 0.3
        progress = int(load(path).steps_done.min())
    assert_on_the_true_path(resume(path, hooks=[StopAfter(1)]))
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_says_how_to_resume_and_takes_its_course(number, start_writer, path):
    child = start_writer(ENDLESS)
    child.send_signal(number)
    assert f"To go on: spikesim resume {path}" in child.communicate(timeout=60)[1]
    assert child.returncode == -number
    assert_on_the_true_path(load(path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"initializer": Transfer(1, source=small(model=Model("relu", 20), steps=10**14))},
        {"model": Network("tanh", 20, data=Finite(9)), "initializer": PCA(10**13, "random")},
    ],
    ids=["source task", "PCA of sampled data"],
)
def test_a_signal_abandons_an_endless_initialization(changes, start_writer, path):
    child = start_writer(small(**changes), beyond=-1)
    time.sleep(0.5)
    child.terminate()
    assert child.wait(timeout=60) == -signal.SIGTERM
    ds = load(path)
    assert (ds.status == "unfinished").all() and ds[ds.headline].isnull().all()


def test_a_source_task_goes_on_after_a_time_limit(path):
    sim = small(initializer=Transfer(1, source=small(model=Model("relu", 20), steps=10**14)))
    small(model=Model("relu", 20)).run()  # compiles, which would take the time instead
    assert sim.run(max_seconds=0.5, out=path).status == "unfinished"
    before = load(path, stage=0).steps_done
    resume(path, max_seconds=0.5)
    assert load(path, stage=0).steps_done > before > 0


@pytest.fixture
def ctrl_c():
    """Its usual handler, which a background job lacks."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_a_signal_that_arrives_in_a_finalizer_is_not_lost(ctrl_c):
    outlasted = []

    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    class Slow(Initializer):
        def overlaps(self, model, rng):
            Garbage()
            for _ in range(3000):
                time.sleep(0.01)
            outlasted.append(True)

    with pytest.raises(KeyboardInterrupt) as caught:
        small(initializer=Slow()).run()
    assert not outlasted and caught.value.dataset.status == "unfinished"


def test_a_signal_among_a_source_tasks_starts_ends_its_training(ctrl_c):
    drawn = []

    class Second(Initializer):
        def overlaps(self, model, rng):
            drawn.append(True)
            if len(drawn) == 2:
                signal.raise_signal(signal.SIGINT)
            return 0.3, 0.0

    class Steps(Observer):
        def observe(self, model, overlaps):
            drawn.append(overlaps.step.max())
            return {}

    source = small(model=Model("relu", 20), initializer=Second(), observers=[Steps()])
    with pytest.raises(KeyboardInterrupt):
        small(initializer=Transfer(1, source=source)).run(3)
    assert max(drawn) < source.steps


def test_ctrl_c_without_a_file_still_hands_over_the_work(ctrl_c):
    class PressCtrlC:
        @hookimpl
        def spikesim_progress(self, done):
            if done:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as caught:
        ENDLESS.run(8, 1, hooks=[PressCtrlC()])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_on_the_true_path(caught.value.dataset)


HOLDER = """
import sys, spikesim, xarray
held = xarray.open_dataset(sys.argv[1])
print("open", flush=True)
input()
print(held.m1.values[0, -1].hex(), spikesim.load(sys.argv[1]).seed)
held.close()  # until then, xarray may hand out the file that it has open
print(xarray.load_dataset(sys.argv[1]).seed)
"""


def test_a_file_held_open_elsewhere_is_resumed_and_overwritten_without_harm(path):
    first = small().run(seed=1, out=path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], **pipes) as holder:
        assert holder.stdout.readline() == "open\n"
        assert resume(path, steps=300).steps_done == 300
        small().run(seed=2, out=path, if_exists="overwrite")
        assert holder.communicate("\n")[0].split() == [first.m1_final.item().hex(), "2", "2"]


def test_a_large_share_of_the_records_is_saved_as_a_snapshot(path, monkeypatch, eager_saves):
    monkeypatch.setattr("spikesim._storage.contents.RECORDS_AT_ONCE", 0)
    advance, strides, seen = pacing.Pacer.advance, iter([10, 60, 10, 20]), []

    def stride(pacer):
        seen.append((load(path).steps_done.item(), xr.load_dataset(path).steps_done.item()))
        pacer._slice_work, pacer._replica_work = 1e9, next(strides)
        advance(pacer)

    monkeypatch.setattr(pacing.Pacer, "advance", stride)
    small(steps=100, record=Every(1)).run(1, seed=0, out=path)
    assert seen == [(0, 0), (10, 0), (70, 70), (80, 70)]
