import gc
import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers
from support import ROOT

from spikesim._plugins import registry
from spikesim._run import pacing
from spikesim._storage import writer

os.environ["MPLBACKEND"] = "Agg"
# Or idle BLAS threads spin, on the core that the other worker needs.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"
# XLA then compiles in a quarter of the time. A test of bits asks for `optimised_xla`.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"
# The libraries hold millions of objects, which the collector would walk again and again.
gc.set_threshold(50_000)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# Or its examples would hold numbers from whichever modules earlier tests happened to import.
providers.is_local_module_file = lambda path: False


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def fresh_registry(monkeypatch):
    """Plugins that the test registers are forgotten after it."""
    monkeypatch.setattr(registry, "_current", None)


@pytest.fixture(autouse=True, scope="session")
def hearing_ctrl_c():
    """A shell's background job ignores SIGINT, and so would each process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def not_waiting_for_the_disk():
    """No test cuts the power. The processes that tests start still sync their files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)  # which fails too, if the file is closed
        yield


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def optimised_xla(monkeypatch):
    """The JAX engine is compiled as it is for users, here and in the processes that tests start."""
    from spikesim._engines.jax.program import Program

    defaults = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}
    compiled = Program.compiled

    def optimised(program, key, *arguments, **options):
        return compiled(program, (key, "optimised"), *arguments, **defaults | options)

    monkeypatch.setattr(Program, "compiled", optimised)
    monkeypatch.setenv("XLA_FLAGS", "")


@pytest.fixture
def tiny_slices(monkeypatch):
    """One step of one replica at a time, after the first slice."""
    monkeypatch.setattr(pacing, "SLICE_SECONDS", 0.0)


@pytest.fixture
def eager_saves(monkeypatch):
    """A part after every slice."""
    for name in ("FIRST_SAVE_SECONDS", "INCREMENT_SECONDS", "PATIENCE"):
        monkeypatch.setattr(writer, name, 0)


@pytest.fixture(scope="session")
def with_examples(tmp_path_factory):
    """An environment in which pip has installed the example plugins."""
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, *(ROOT / "plugins").glob("spikesim-*")], check=True)
    return {"PYTHONPATH": str(site)}
