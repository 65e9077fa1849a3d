"""Closed pipes, shared caches, containers, other people's pools, and requests beyond the limits."""

import multiprocessing
import pickle
import subprocess
import sys

import attrs
import pytest
import xarray as xr
from support import python, script, small

from spikesim import Activation, Model, Simulator, hookimpl, load, register

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
RUN = "run --activation tanh -d 20 --init fixed:m1=0.3 --step-size 5 --steps 2e7 --progress"


@pytest.mark.slow
@linux
@pytest.mark.parametrize("redirection", ["2>&1 | true", "> /dev/full 2>&1", ">&- 2>&-"])
def test_a_display_that_cannot_be_written_does_not_end_the_run(redirection, tmp_path):
    command = f"{sys.executable} -m spikesim {RUN} -o run.nc {redirection}"
    subprocess.run(command, shell=True, cwd=tmp_path, timeout=300)
    assert load(tmp_path / "run.nc").status == "completed"


@pytest.mark.slow
def test_a_simulator_with_a_lambda_goes_through_a_user_s_own_pool():
    sim = small(model=Model(Activation("own", lambda x: x / (1 + x * x)), 20))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (there,) = pool.starmap(Simulator.run, [(sim, 2, 0)])
    xr.testing.assert_identical(there, sim.run(2, 0))
    assert pickle.loads(pickle.dumps(small())) == small()


def test_listeners_are_called_last_registered_first_whatever_hooks_they_have(fresh_registry):
    heard = []

    @attrs.frozen
    class Late:
        name: str

        @hookimpl
        def spikesim_run_end(self):
            heard.append(self.name)

    class Busy(Late):
        @hookimpl
        def spikesim_run_start(self):
            pass

    for listener in Late("first"), Busy("second"), Late("third"):
        register(listener, listener.name)
    small().run(hooks=[Late("own")])
    assert heard == ["own", "third", "second", "first"]


def test_a_wrapper_that_returns_nothing_keeps_the_others_requests(tiny_slices):
    class Wrapper:
        @hookimpl(wrapper=True)
        def spikesim_progress(self):
            yield

    class Stop:
        @hookimpl
        def spikesim_progress(self):
            return True

    assert small(steps=3).run(hooks=[Wrapper()]).status == "completed"
    assert small().run(hooks=[Wrapper(), Stop()]).status == "unfinished"


def test_a_disabled_compiler_is_named():
    result = python("-m", "spikesim", *RUN.split(), env={"NUMBA_DISABLE_JIT": "1"}, check=False)
    assert result.stderr.startswith("spikesim: error: NUMBA_DISABLE_JIT is set")


COMPILING = """
    import numba
    from spikesim._compile import jit
    from kernel import double
    compiled = jit.function_pointer(double, numba.float64(numba.float64))
    print(compiled.ctypes(2.0), not compiled.cache_hits)
"""


@pytest.mark.slow
def test_the_cache_is_hit_mended_and_kept_apart_for_each_processor(tmp_path):
    (tmp_path / "kernel.py").write_text("def double(x):\n    return 2 * x\n")
    cache = tmp_path / "cache"

    def compiles(**more):
        result = script(COMPILING, cwd=tmp_path, env={"NUMBA_CACHE_DIR": str(cache)} | more)
        value, compiled = result.stdout.split()
        assert value == "4.0"
        return compiled == "True", "was damaged" in result.stderr

    assert [compiles(), compiles()] == [(True, False), (False, False)]
    (index,) = cache.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:50])
    assert [compiles(), compiles()] == [(True, True), (False, False)]
    # With an index of its own, no race can put one processor's code under another's entry.
    assert compiles(NUMBA_CPU_NAME="generic") == (True, False)
    assert len([*cache.rglob("*.nbi")]) == 2


@pytest.mark.slow
def test_a_second_process_compiles_no_engine():
    code = """
        from numba.core import event
        from spikesim import SGD, Model, Network, Simulator, SphericalSGD, Uniform
        with event.install_recorder("numba:compile") as seen:
            Simulator(Model("tanh", 50), Uniform(), SphericalSGD(0.001), steps=9).run()
            for engine in "reduced", "dense":
                parts = Network("tanh", 50, 2), Uniform(), SGD(0.01)
                Simulator(*parts, steps=9, engine=engine).run()
        print(len(seen.buffer))
    """
    assert [script(code).stdout.strip() for _ in range(2)][1] == "0"


BEYOND = {
    "run(10**6, observers=[FirstPassage(np.linspace(0.1, 0.9, 1000))], record=[])": "fewer levels",
    "run(1, steps=10**10, record=range(0, 10**10, 200))": "lists more than 10,000,000",
    "run(64, steps=10**10, record=range(0, 10**10, 2000))": "Record less often",
    "run(1, steps=10**10, record=Every(1))": "Record less often",
    "run(10**8)": "replicas must be",
    "run(1, model=Model('tanh', 10**10), engine='dense')": "limit is 4 GB",
    "run(1, model=Network('erf', 10**5, data=Finite(9)), initializer=PCA(10**6, 'random'))": "4 GB",
    "run(1, model=Network('tanh', 100, 10**9))": "width must be",
    "Teacher('tanh', rank=10**9)": "rank must be",
    "run(10**4, model=Network('tanh', 10**6, 4096), record=[])": "limit is 4 GB",
    "run(64, model=Network('tanh', 10**6, 512), observers=[Gram()])": "limit is 4 GB",
    "run(1, model=Network('tanh', 10**7, 2), observers=[Weights()])": "limit is 4 GB",
    "run(1, model=Network('tanh', 1000, data=Finite(10**9)))": "limit is 4 GB",
    "Finite(10**10)": "samples must be",
    "run(1, model=Network('tanh', 10**9), optimizer=SGD(0.1, batch=10**6, repeats=2))": "4 GB",
    "run(1, model=Network('erf', 10**15, 3, lam=[2, 2], eta=[[0.1]] * 2), "
    "initializer=PCA(10**15, components=3))": "in the bulk",
    "Model('erf', 10**9, spectrum=PowerLaw(1.2, blocks_per_decade=None))": "1,000,000 blocks",
    "run(8, model=Network('erf', 10**15, 4096, spectrum=PowerLaw(1.2)))": "limit is 4 GB",
    "Clusters(np.ones((5000, 1)))": "4,096",
    "sweep(lambda n: build(), {'n': range(10**5)}, replicas=100)": "the sweep (100,000 cells",
    "sweep(lambda n: build(), {'n': range(10**10)})": "over 1,000,000 values",
    "sweep(lambda a, b: build(), {'a': range(10**4), 'b': range(10**4)})": "100,000,000 cells",
    "theory.flow(Network('erf', 10**6, 128), Uniform(), np.arange(10**6))": "fewer times",
}


@pytest.mark.slow
@linux
def test_what_is_beyond_a_limit_is_refused_within_a_cap_on_memory_and_processor_time():
    """Attempting any of these would take far more than the caps allow for all of them."""
    result = script(f"""
        import resource, numpy as np
        from spikesim import *
        def build(**changes):
            parts = dict(model=Model("tanh", 20), initializer=Uniform(), optimizer=SGD(0.01))
            return Simulator(**parts | dict(steps=1000) | changes)
        def run(replicas, **changes):
            build(**changes).run(replicas)
        run(1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 400 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(sum(resource.getrusage(0)[:2])) + 20,) * 2)
        for request in {list(BEYOND)!r}:
            try:
                print("accepted", eval(request) and "")
            except SpikesimError as error:
                print(error)
    """)
    for (request, reason), line in zip(BEYOND.items(), result.stdout.splitlines(), strict=True):
        assert reason in line, request
