"""A run stops in the middle of a step that would take long, and keeps the last whole one."""

import signal
import subprocess
import sys
import textwrap
import threading

import attrs
import pytest
import xarray as xr
from support import Heavy, large_steps, network, small

from spikesim import SGD, Finite, FirstPassage, SphericalSGD, load
from spikesim._run import pacing, session

ENDLESS = """
    import signal, sys
    from spikesim import *

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

    class Begun:
        @hookimpl
        def spikesim_progress(self):
            print("begun", flush=True)

    sim = Simulator(Network("relu", 10**5, 256), Uniform(), SGD(1e-3, batch=10**7), steps=5)
    sim.run(1, seed=0, out=sys.argv[1], hooks=[Begun()])
"""
STEPS = {
    "paper": small(optimizer=SphericalSGD(0.01, batch=10**6), steps=4),
    "diffusion": small(optimizer=SphericalSGD(0.5, batch=10**6), steps=4, engine="diffusion"),
    "reduced": network(optimizer=SGD(0.02, batch=10**5, momentum=0.5), steps=4),
    "dense": network(optimizer=SGD(0.02, batch=10**5), steps=4, engine="dense"),
    "finite": network(
        model=attrs.evolve(network().model, data=Finite(10**5)),
        optimizer=SGD(0.02, batch=60_000),
        steps=4,
    ),
    "plugin": network(optimizer=Heavy(0.02, batch=10**5), steps=4, engine="dense"),
    "after a passage": network(
        optimizer=SGD(1.0, batch=30_000), steps=9, observers=[FirstPassage(0.2, stop=True, hold=1)]
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_step_that_would_take_an_hour(number, tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(ENDLESS), tmp_path / "run.nc"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            child.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(1)
            child.send_signal(number)
            assert child.wait(60) == -number
        finally:
            child.kill()
    ds = load(tmp_path / "run.nc")
    assert ds.steps_done == 0 and ds.status == "unfinished"


@pytest.mark.slow
@large_steps
@pytest.mark.parametrize("name", STEPS)
def test_abandoned_steps_leave_no_trace(name, tmp_path, monkeypatch):
    sim, path = STEPS[name], tmp_path / "run.nc"
    whole = sim.run(3, seed=1)
    stop, watched, abandoned = threading.Event(), pacing.Pacer.watched, []

    def stopped_in_every_other_slice(pacer, run):
        if len(abandoned) % 2 == 0:
            stop.set()
        abandoned.append(True)
        done = watched(pacer, run)
        abandoned[-1] = False
        return done

    for constant in "_GRACE_SECONDS", "_POLL_SECONDS", "_LARGE_STEP_SECONDS":
        monkeypatch.setattr(pacing, constant, 0.0)
    monkeypatch.setattr(pacing.Pacer, "watched", stopped_in_every_other_slice)
    monkeypatch.setattr(session._Session, "must_stop", lambda _: stop.is_set())
    for _ in range(4):
        stop.clear()
        sim.run(3, seed=1, out=path, if_exists="resume")
    monkeypatch.undo()
    assert any(abandoned)
    xr.testing.assert_equal(sim.run(3, seed=1, out=path, if_exists="resume"), whole)
