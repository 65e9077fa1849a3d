import math

import attrs
import numpy as np
import pytest
import xarray as xr
from support import Adam, AverageWeights, StopAfter, large_steps, small

from spikesim import (
    PCA,
    Activation,
    Every,
    FirstPassage,
    LogSpaced,
    Model,
    PopulationLoss,
    PowerDecay,
    SphericalSGD,
    SpikesimError,
    Transfer,
    load,
    resume,
)
from spikesim._storage import Writer, read

pytestmark = large_steps
PASSAGE = FirstPassage([0.6, 0.4], stop=True, hold=1)
BASE = small(steps=120, record=Every(10), observers=[PASSAGE, PopulationLoss()])
EXPERIMENTS = {
    "reduced": attrs.evolve(
        BASE, initializer=PCA(9), optimizer=SphericalSGD(PowerDecay(0.02, 9, 0.3), batch=2)
    ),
    "dense": attrs.evolve(BASE, engine="dense"),
    "source": attrs.evolve(BASE, initializer=Transfer(0.5, source=small(model=Model("relu", 20)))),
    "stateful": attrs.evolve(BASE, optimizer=Adam(0.005), observers=[PASSAGE, AverageWeights()]),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.nc"


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_interrupted_run_equals_an_uninterrupted_one(name, path, request, monkeypatch):
    sim = EXPERIMENTS[name]
    free = attrs.evolve(sim, observers=[], record=Every(1)).run(5, seed=7)
    level = float(free.m1.max("step").median())
    sim = attrs.evolve(
        sim, observers=[FirstPassage([level, 0.4], stop=True, hold=1), *sim.observers[1:]]
    )
    expected = sim.run(5, seed=7)
    assert {"stopped", "completed"} == set(expected.status.values)

    request.getfixturevalue("tiny_slices")
    monkeypatch.setattr("spikesim._run.pacing.Pacer.__enter__", one_step_at_first)
    attempts = [sim.run(5, seed=7, out=path, max_seconds=0)]
    while (attempts[-1].status == "unfinished").any():
        attempts.append(sim.run(5, out=path, if_exists="resume", hooks=[StopAfter(47)]))
    assert len(attempts) > 3  # a replica that completes has 120 slices of its own
    xr.testing.assert_identical(load(path), expected)
    assert list(path.parent.iterdir()) == [path]


def one_step_at_first(pacer):
    pacer._slice_work = 1
    return pacer


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_extending_and_adding_replicas(name, path):
    sim = EXPERIMENTS[name]
    attrs.evolve(sim, steps=50).run(2, seed=7, out=path)
    xr.testing.assert_identical(sim.run(11, out=path, if_exists="resume"), sim.run(11, seed=7))


def test_an_extension_keeps_the_old_records_and_adds_the_later_ones(path):
    small(steps=100, record=LogSpaced(3)).run(2, seed=1, out=path)
    ds = resume(path, steps=1e6, replicas=3)
    assert list(ds.step) == [0, 1, 10, 100, 1000, 10**6]
    xr.testing.assert_equal(ds, small(steps=1e6, record=ds.step.values).run(3, seed=1))


def test_resuming_adopts_the_stored_seed_and_engine(path):
    first = small(engine="dense", steps=100).run(out=path)
    ds = small().run(out=path, if_exists="resume")
    assert (ds.seed, ds.engine) == (first.seed, "dense")
    assert small(engine="dense").run(seed=first.seed).m1_final == ds.m1_final


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        (
            {"model": Model("tanh", 21, 1.0, 0.5, 0.1)},
            {},
            "model.d was 20 and is now 21; model.eta",
        ),
        ({"initializer": PCA(9)}, {}, "initializer was fixed:m1=0.3 and is now pca:samples=9"),
        ({"optimizer": SphericalSGD(0.01, momentum=0.9)}, {}, "momentum was 0.0 and is now 0.9"),
        ({"optimizer": SphericalSGD(0.02)}, {}, "optimizer.step_size was 0.01 and is now 0.02"),
        ({"observers": [PASSAGE]}, {}, r"observers was \[\] and is now \[first_passage"),
        ({"record": Every(3)}, {}, "record was None"),
        ({"engine": "dense"}, {}, "engine was auto and is now dense"),
        ({"steps": 100}, {}, "steps was 200 and is now 100"),
        ({}, {"seed": 2}, "seed was 1 and is now 2"),
        ({}, {"replicas": 1}, "replicas was 2 and is now 1"),
    ],
)
def test_a_different_experiment_is_refused_with_what_differs(changes, options, message, path):
    small().run(2, seed=1, out=path)
    before = path.read_bytes()
    with pytest.raises(SpikesimError, match=message):
        small(**changes).run(**{"replicas": 2} | options, out=path, if_exists="resume")
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_a_scripts_activation_resumes_only_with_the_same_values(path):
    def experiment(scale, steps):
        return small(
            model=Model(Activation("mine", lambda x: math.tanh(scale * x)), 20), steps=steps
        )

    experiment(1.0, 100).run(seed=1, out=path)
    with pytest.raises(SpikesimError, match="run the script again"):
        resume(path, steps=200)
    with pytest.raises(SpikesimError, match=r"the values of model\.activation have changed"):
        experiment(1.0001, 200).run(out=path, if_exists="resume")
    resumed = experiment(1.0, 200).run(out=path, if_exists="resume")
    assert resumed.m1_final == experiment(1.0, 200).run(seed=1).m1_final


def test_huge_seeds_and_step_counts(path):
    seed, steps = 2**128 - 1, 10**18
    ds = small(steps=steps).run(3, seed=seed, out=path, hooks=[StopAfter(2)])
    assert load(path).seed == str(seed) and load(path).step[-1] == steps
    later = resume(path, max_seconds=0.2)
    assert (later.status == "unfinished").all() and (later.steps_done >= ds.steps_done).all()


@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_kernels_count_past_32_bits(engine, path):
    """Moves a saved run's clock forward, since really getting there takes minutes."""
    leap, options = 2**32 + 2**40, {"engine": engine, "observers": [FirstPassage(0.5)]}
    expected = small(record=[100], **options).run(4, seed=1)
    small(steps=leap + 200, record=[leap + 100], **options).run(
        4, 1, out=path, hooks=[StopAfter(0)]
    )
    saved = read(path).grid
    saved.cells[0].state["steps_done"] += leap
    with Writer(path, "overwrite") as writer:
        writer.write(saved)
    ds = resume(path)
    np.testing.assert_array_equal(ds.m1, expected.m1)
    np.testing.assert_array_equal(ds.passage_step, expected.passage_step + leap)
    assert ds.passed.any()
