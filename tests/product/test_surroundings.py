"""What a run makes of its surroundings: a job's cores, a terminal, and listeners' signatures."""

import functools
import os
import subprocess
import sys

import pytest
from support import large_steps, small

from spikesim import SGD, Network, Simulator, SpikesimError, Uniform, hookimpl
from spikesim._run import request
from spikesim._sweep.workers import workers_of

pytestmark = large_steps


@pytest.mark.parametrize(("granted", "threads"), [("3", 3), ("100", 64), ("", 64), ("0", 1)])
def test_a_slurm_job_uses_the_cores_that_it_was_given(granted, threads, monkeypatch):
    monkeypatch.setattr(request, "cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", granted)
    assert request.usable_cores() == workers_of(None).count() == threads


def generator(run):
    yield


async def coroutine(run):
    pass


async def both(run):
    yield


@functools.wraps(generator)
def decorated(run):
    return generator(run)


def listener(function):
    return type("Listener", (), {"spikesim_progress": staticmethod(hookimpl(function))})()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (generator, "is a generator.*`return`"),
        (coroutine, "async def"),
        (both, "async def"),
        (decorated, "returned a generator"),
        (lambda *, done=None: None, "takes done by keyword only"),
    ],
)
def test_a_listener_that_would_not_be_heard_is_refused(function, message):
    with pytest.raises(SpikesimError, match=message):
        small().run(hooks=[listener(function)])


def test_a_hook_s_argument_is_passed_though_it_has_a_default():
    seen = []
    small(steps=9).run(hooks=[listener(lambda total=None, own=1: seen.append((total, own)))])
    assert set(seen) == {(9, 1)}


def test_a_batch_that_needs_whole_vectors_is_named_as_the_cause():
    parts = Network("tanh", 10**9, 2), Uniform(), SGD(1e-9, batch=10**4, repeats=2)
    with pytest.raises(SpikesimError, match="8,192, so `batch` must be at most that"):
        Simulator(*parts, steps=1).run()


COMPILING = """
from spikesim._compile.jit import Kernel

def twice(x):
    return 2 * x

Kernel(twice)(1.0)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_a_wait_for_the_compiler_is_explained_on_a_terminal(tmp_path):
    (script := tmp_path / "script.py").write_text(COMPILING)

    def said(ends, cache):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        subprocess.run([sys.executable, script], stderr=ends[1], env=environment, check=True)
        os.write(ends[1], b"end\n")
        text = b""
        while b"end" not in text:
            text += os.read(ends[0], 4096)
        for end in ends:
            os.close(end)
        return b"compiling" in text

    assert said(os.openpty(), "first")
    assert not said(os.openpty(), "first")  # from the cache
    assert not said(os.pipe(), "second")
