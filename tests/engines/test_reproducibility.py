"""Replica i depends on the seed, i and the experiment, and on nothing else."""

import math

import attrs
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import Adam, AverageWeights, large_steps, script, small

from spikesim import (
    PCA,
    Activation,
    Every,
    FirstPassage,
    LogSpaced,
    Model,
    PowerDecay,
    SphericalSGD,
    SpikeOverlap,
    StudentNoise,
    Transfer,
    Uniform,
)
from spikesim._run import observing, pacing
from spikesim._spec.looks import LOOK_STEPS

pytestmark = large_steps
SWISH = Activation("swish", lambda x: x / (1 + math.exp(-x)))
EXPERIMENTS = {
    "plain": small(
        model=Model("hermite3", 1000), optimizer=SphericalSGD(1e-4), initializer=Uniform()
    ),
    "retries": small(model=Model("gelu", 5, 1.0, 0.5, StudentNoise(1, 3)), initializer=PCA(20)),
    "batch": small(optimizer=SphericalSGD(PowerDecay(0.1, 7, 0.6), batch=11)),
    "plugin": small(model=Model(SWISH, 9, teacher="relu")),
    "source": small(initializer=Transfer(0.8, source=small(model=Model("relu", 20)))),
    "dense": small(engine="dense", initializer=PCA(30), optimizer=SphericalSGD(0.05, batch=2)),
}


def same(first, second, names=("m1_final", "m2_final", "q_final")):
    for name in names:
        np.testing.assert_array_equal(first[name], second[name][: len(first[name])])


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_replica_count_and_threads(name):
    sim = attrs.evolve(EXPERIMENTS[name], steps=6000)
    many = sim.run(75, seed=3, threads=1)
    for replicas, threads in [(1, 1), (2, 2), (3, 1), (9, 2), (40, 3), (75, 2)]:
        same(sim.run(replicas, seed=3, threads=threads), many, ["m1", "m2", "q"])
    assert len(set(many.m1_final.values)) == 75
    assert not np.isin(sim.run(3, seed=4).m1_final, many.m1_final).any()


@given(
    st.sampled_from(sorted(EXPERIMENTS)),
    st.integers(1, 40),
    st.sampled_from([None, Every(1), Every(7), LogSpaced(9)]) | st.lists(st.integers(0, 200)),
)
def test_schedule_and_observers(name, replicas, record):
    sim = attrs.evolve(EXPERIMENTS[name], record=Every(1))
    other = attrs.evolve(sim, record=record, observers=[FirstPassage([0.2, 0.4])]).run(replicas, 1)
    same(sim.run(replicas, 1).sel(step=other.step), other, ["m1", "m2", "q"])


@pytest.mark.parametrize("name", [*EXPERIMENTS, "adam"])
def test_how_the_work_is_sliced(name, request):
    sim = attrs.evolve(EXPERIMENTS.get(name, small(optimizer=Adam(0.01))), steps=30)
    whole = sim.run(5, seed=1)
    request.getfixturevalue("tiny_slices")
    same(sim.run(5, seed=1), whole, ["m1", "m2", "q"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["retries", "batch", "dense", "pausing", "diffusion"])
def test_threads_that_take_turns(name, monkeypatch):
    sim = attrs.evolve(EXPERIMENTS.get(name, EXPERIMENTS["dense"]), steps=3000, record=Every(500))
    if name == "diffusion":
        slow = {"model": Model("tanh", 10**4), "optimizer": SphericalSGD(1e-6), "steps": 1_001_000}
        sim = small(**slow, engine="diffusion")
        # It refuses a hold. The half that are beyond the level at this look have time to settle.
        look = int(LOOK_STEPS[sim.steps > 2 * LOOK_STEPS.astype(float)].max())
        m1 = attrs.evolve(sim, record=[look]).run(150, seed=1).m1.sel(step=look)
        watch = FirstPassage(float(m1.median()), stop=True)
    else:
        m1 = attrs.evolve(sim, record=Every(1)).run(150, seed=1).m1
        watch = FirstPassage(float(m1.max("step").median()), stop=True, hold=1)
    observers = [watch, *[AverageWeights()] * (name == "pausing")]
    sim = attrs.evolve(sim, observers=observers)
    expected = sim.run(150, seed=1, threads=1)
    assert set(expected.status.values) == {"stopped", "completed"}
    monkeypatch.setattr(pacing, "_WORTH_SHARING_SECONDS", -1)
    monkeypatch.setattr(pacing, "_WORTH_TURNS_SECONDS", -1)
    for threads, records_in_a_slice in (2, 10**6), (3, 300):
        monkeypatch.setattr(observing, "RECORDS_AT_ONCE", records_in_a_slice)
        xr.testing.assert_identical(sim.run(150, seed=1, threads=threads), expected)


def test_pausing_for_an_observer_of_vectors():
    sim = small(engine="dense", record=Every(3))
    same(sim.run(3, 1), attrs.evolve(sim, observers=[AverageWeights(), SpikeOverlap()]).run(3, 1))


@pytest.mark.parametrize("name", ["batch", "retries", "dense"])
def test_replicas_that_stop_do_not_disturb_the_others(name):
    sim = attrs.evolve(EXPERIMENTS[name], record=Every(1))
    free = sim.run(70, seed=1)
    level = float(free.m1.max("step").median())
    stopping = attrs.evolve(sim, observers=[FirstPassage(level, stop=True, hold=1)]).run(70, seed=1)
    assert set(stopping.status.values) == {"stopped", "completed"}
    np.testing.assert_array_equal(
        stopping.m1, free.m1.where(free.step <= stopping.steps_done, stopping.m1_final)
    )
    np.testing.assert_array_equal(stopping.q_final, free.q.sel(step=stopping.steps_done))


@pytest.mark.slow
def test_an_unwritable_cache_and_blas_threads_change_no_bit():
    code = """
        import numba.core.caching
        def refuse(self): raise PermissionError("read-only")
        numba.core.caching._CacheLocator.ensure_cache_path = refuse
        from spikesim import PCA, Model, Simulator, SphericalSGD
        model = Model("tanh", 400, 1.0, 0.5)
        ds = Simulator(model, PCA(800), SphericalSGD(1e-3), steps=5, engine="dense").run(1, 0)
        print(ds.m1_final.item().hex())
    """
    sim = small(model=Model("tanh", 400, 1.0, 0.5), initializer=PCA(800), engine="dense", steps=5)
    expected = attrs.evolve(sim, optimizer=SphericalSGD(1e-3)).run(1, 0).m1_final.item()
    assert script(code, env={"OPENBLAS_NUM_THREADS": "1"}).stdout.strip() == expected.hex()


@pytest.mark.slow
def test_a_numba_without_the_internals_that_speed_up_loading_gives_the_same_bits():
    code = """
        import sys
        real = __import__

        def hiding(name, scope=None, *rest, **options):
            importer = (scope or {}).get("__name__", "")
            if name.startswith("numba.core") and importer.startswith("spikesim"):
                raise ImportError(name)
            return real(name, scope, *rest, **options)

        sys.modules["builtins"].__import__ = hiding
        from spikesim import Simulator
        from spikesim._engines.neuron.kernel import advance_narrow
        print(Simulator.from_json(%r).run(1, 0).m1_final.item().hex())
        print(sum(advance_narrow.compiled.stats.cache_hits.values()))
    """
    expected = small().run(1, 0).m1_final.item()
    assert script(code % small().to_json()).stdout.split() == [expected.hex(), "1"]
